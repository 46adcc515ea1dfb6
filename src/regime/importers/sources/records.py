"""The records of a file or a folder, one at a time, so that a log may be larger than memory."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from regime.table.files import (
    UNREADABLE,
    Damaged,
    cut_short,
    format_of,
    is_spaced,
    not_text,
    opened,
    text_of,
)
from regime.table.json_files import JSON_ENDINGS, Record, head_of, json_records
from regime.table.reading import table_in, take_notes
from regime.table.text import PROSE

__all__ = ["Damaged", "Record", "records"]

IsExport = Callable[[Record], bool]

_ENDINGS = (*JSON_ENDINGS, ".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".traj")
# Where a document keeps its records, if it is too large to be read whole.
_NESTED = {
    "resourceSpans": "resourceSpans.item.scopeSpans.item.spans.item",
    "data": "data.item",
    "events": "events.item",  # Braintrust
    "runs": "runs.item",  # LangSmith
}
_PARQUET_BATCH = 1000  # rows


def records(
    source: Path, is_export: IsExport, notes: list[str] | None = None
) -> Iterator[Record | Damaged]:
    """Yield each record of a file, or of a folder's files.

    `is_export` tells by its header whether a program wrote a CSV file, which is then streamed.
    What a user must be told of how a file was read is added to `notes`.
    """
    for path in _files(source):
        with opened(path) as file:
            for record in _file_records(file, path, is_export, notes):
                if isinstance(record, Damaged):
                    yield Damaged(f"{path}: {record.problem}")
                elif isinstance(page := record.get("data"), list) and _is_page(record, page):
                    yield from page
                else:
                    yield record


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    visible = source.rglob("[!.]*")
    return sorted(path for path in visible if path.suffix.lower() in _ENDINGS and path.is_file())


def _file_records(
    file: IO[bytes], path: Path, is_export: IsExport, notes: list[str] | None
) -> Iterator[Record | Damaged]:
    ending = format_of(path)
    if ending == ".parquet":
        yield from _parquet_rows(file)
        return
    if ending != ".xlsx":
        with text_of(file) as text:
            head = head_of(text)
            if ending in JSON_ENDINGS or head.startswith(("{", "[")):
                for _, record in json_records(text, ending, _NESTED):
                    yield record
                return
            header = next(csv.reader(head.splitlines()[:1]), [])
            if is_export(dict.fromkeys(header, "")):
                yield from _exported_rows(text, is_spaced(header))
                return
    yield from _sheet_rows(file, path, notes)


def _parquet_rows(file: IO[bytes]) -> Iterator[Record]:
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(file).iter_batches(_PARQUET_BATCH):
        yield from map(_without_nulls, batch.to_pylist(maps_as_pydicts="lossy"))


def _exported_rows(text: IO[str], spaced: bool) -> Iterator[Record | Damaged]:
    """Stream the rows of a CSV file that a program wrote. A bad line does not stop it."""
    rows = csv.reader(text, strict=True, skipinitialspace=spaced)
    header = next(filter(None, rows))
    while True:
        line = rows.line_num + 1
        try:
            cells = next(rows)
        except StopIteration:
            return
        except EOFError:
            yield cut_short(line)
            return
        except csv.Error as error:
            yield Damaged(f"line {line} is not CSV ({error}); mend or remove it")
            continue
        if not any(map(str.strip, cells)):
            continue
        if any(UNREADABLE in cell for cell in cells):
            yield not_text(line)
        elif len(cells) < len(header) or any(cells[len(header) :]):
            yield Damaged(f"line {line} has {len(cells)} cells, and the header has {len(header)}")
        else:
            yield dict(zip(header, cells, strict=False))


def _sheet_rows(file: IO[bytes], path: Path, notes: list[str] | None) -> list[Record]:
    """Read whole a table that a person may have saved."""
    frame = table_in(file, format_of(path), encodings=PROSE)
    if notes is not None:
        notes += [f"{path.name}: {note}" for note in take_notes(frame)]
    frame = frame.astype(object)
    rows: list[Record] = frame.where(frame.notna(), None).to_dict("records")
    return rows


def _is_page(value: Record, page: list[Any]) -> bool:
    """Whether it is an API's page of records, and not a conversation or a question's own `data`."""
    asks = value.keys() & {"question", "messages", "prompt", "instruction", "input"}
    are_records = all(isinstance(item, dict) and "role" not in item for item in page)
    return bool(page) and are_records and not asks


def _without_nulls(value: Any) -> Any:
    """Drop the null fields, since Parquet gives every object the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
