"""The records of a file or a folder, one at a time, so that a log may be larger than memory."""

import csv
import gzip
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import ijson

from regime.errors import InputError
from regime.sources.row import decoded
from regime.table.reading import encoding_of, parse_table

Record = dict[str, Any]
_JSON = (".json", ".jsonl", ".ndjson", ".log")
_ENDINGS = (*_JSON, ".csv", ".tsv", ".parquet", ".xlsx", ".gz")
_HEAD = 2**20  # bytes, by which a file's encoding and layout are known
# Where a document keeps its records, if it is too large to be read whole.
_NESTED = {"resourceSpans": "resourceSpans.item.scopeSpans.item.spans.item", "data": "data.item"}


@dataclass(frozen=True)
class Damaged:
    """A line that holds no record."""

    problem: str


def records(source: Path, is_export: Callable[[Record], bool]) -> Iterator[Record | Damaged]:
    """`is_export` tells by its header a CSV file that a program wrote, which is read as it comes."""
    files = [source]
    if source.is_dir():
        found = (path for path in source.rglob("[!.]*") if path.suffix.lower() in _ENDINGS)
        files = sorted(path for path in found if path.is_file())
    for path in files:
        try:
            with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
                for value in _values(file, path, is_export):
                    yield from _unwrapped(value, path)
        except InputError:
            raise
        except (OSError, EOFError, ValueError, RecursionError, csv.Error, ijson.JSONError) as error:
            reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
            raise InputError(f"{path}: cannot be read ({reason})") from error


def _values(file: Any, path: Path, is_export: Callable[[Record], bool]) -> Iterator[Any]:
    name = re.sub(r"(?i)\.gz$", "", str(path))
    ending = Path(name).suffix.lower()
    if ending == ".parquet":
        import pyarrow.parquet as pq

        for batch in pq.ParquetFile(file).iter_batches(1000):
            yield from map(_without_nulls, batch.to_pylist(maps_as_pydicts="lossy"))
        return
    if ending != ".xlsx":
        head = file.read(_HEAD)
        file.seek(0)
        encoding = encoding_of(head, whole=len(head) < _HEAD)
        start = head.decode(encoding, errors="ignore").lstrip()
        text = io.TextIOWrapper(file, encoding, newline="")
        if ending in _JSON or start.startswith(("{", "[")):
            yield from _json(text, start, path)
            return
        header = start.partition("\n")[0]
        if is_export(dict.fromkeys(next(csv.reader([header]), ()), "")):
            csv.field_size_limit(2**31 - 1)
            yield from csv.DictReader(text)
            return
    frame = parse_table(file.read(), name).astype(object)
    yield from frame.where(frame.notna(), None).to_dict("records")


def _json(text: io.TextIOWrapper, start: str, path: Path) -> Iterator[Any]:
    """JSON Lines, a list, or documents one after another."""
    if not _in_lines(start, path):
        nested = re.search(rf'^\{{[^\[{{]*"({"|".join(_NESTED)})"\s*:\s*\[', start)
        large, paged = len(start) > _HEAD / 4, '"has_more"' in start
        prefix = (
            "item"
            if start.startswith("[")
            else _NESTED[nested[1]]
            if nested and large and not paged
            else ""
        )
        if start.startswith("[") and not large:
            # Python's own reader also takes the NaN that it writes.
            yield from json.load(text)
            return
        utf8 = SimpleNamespace(read=lambda size: text.read(size).encode())  # all that ijson reads
        yield from ijson.items(utf8, prefix, multiple_values=True, use_float=True)
        return
    for number, line in enumerate(text, start=1):
        try:
            if line := line.strip().lstrip("\ufeff"):
                yield json.loads(line)
        except json.JSONDecodeError as error:
            where = f"{error.msg}, column {error.colno}"
            yield Damaged(f"{path}: line {number} is not JSON ({where}); mend or remove it")


def _in_lines(start: str, path: Path) -> bool:
    first, ends, _ = start.partition("\n")
    try:
        return isinstance(json.loads(first), dict)
    except ValueError:  # a damaged line, or the start of a document
        opens = start.startswith("[") or first.rstrip().endswith(("{", "[", ","))
        return not start or bool(ends and not opens and path.suffix.lower() != ".json")


def _unwrapped(value: Any, path: Path) -> Iterator[Record | Damaged]:
    """Out of the pages of an API, and out of OpenTelemetry's batches."""
    if isinstance(value, Damaged):
        yield value
    elif not isinstance(value, dict):
        yield Damaged(f"{path}: {str(value)[:40]!r} is not a JSON object; write one object a row")
    elif isinstance(resources := decoded(value.get("resourceSpans")), list):
        for scope in (scope for own in resources for scope in own.get("scopeSpans", ())):
            yield from scope.get("spans", ())
    elif isinstance(page := value.get("data"), list) and page and _is_page(value, page):
        yield from page
    else:
        yield value


def _is_page(value: Record, page: list[Any]) -> bool:
    """Of records. One of messages is a conversation, and a question's `data` is its own."""
    asks = value.keys() & {"question", "messages", "prompt", "instruction", "input"}
    return not asks and all(isinstance(item, dict) and "role" not in item for item in page)


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object the keys of all the others."""
    if isinstance(value, dict):
        return {key: _without_nulls(own) for key, own in value.items() if own is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
