"""Reads a user's file as a frame, however it was saved. Libraries decode it and find its dialect."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd

from regime.errors import InputError, printable
from regime.table.files import Damaged, format_of, opened, read_whole, text_of
from regime.table.json_files import (
    JSON_ENDINGS,
    check_json_size,
    head_of,
    json_records,
    whole_records,
)
from regime.table.limits import check_bytes, check_size, scan
from regime.table.sheets import Numeric, check_delimited_rows, read_delimited, read_workbook
from regime.table.text import TABLES, UNICODE, encoding_of

_DELIMITED = (".csv", ".tsv", ".txt", "")
_IMPORT = "`regime import` turns evaluation logs into a table"
_NOTES = "reading_notes"  # in a frame's `attrs`
_EXAMPLE_LETTERS = 15  # on each side of one that is not ASCII


def read_table(
    path: Path, numeric: Numeric | None = None, damaged: list[Damaged] | None = None
) -> pd.DataFrame:
    """Read a file as a frame, indexed by the row numbers that messages should quote.

    Cells of a text file stay text. `numeric` says which columns the caller may read as numbers; by
    default, an outcome table's. The others stay as typed, and nothing in them is a reason to refuse
    the file. Damaged lines of JSON are added to `damaged`. Without that list they are refused.
    """
    with opened(path) as file:
        return table_in(file, format_of(path), numeric, damaged)


def parse_table(content: bytes, name: str, numeric: Numeric | None = None) -> pd.DataFrame:
    """Read a download as `read_table` reads a file. The ending of `name` gives the format."""
    with opened(name, content) as file:
        return table_in(file, format_of(name), numeric)


def table_in(
    file: IO[bytes],
    ending: str,
    numeric: Numeric | None = None,
    damaged: list[Damaged] | None = None,
    encodings: Sequence[str] = TABLES,
) -> pd.DataFrame:
    """Read an open file as a frame, in the format that `ending` names."""
    if ending == ".parquet":
        frame = _parquet(file)
    elif ending == ".xlsx":
        scan(file)
        frame = read_workbook(file.read(), numeric)
    elif ending in JSON_ENDINGS:
        frame = _json_table(file, ending, damaged)
    elif ending in _DELIMITED:
        frame = _delimited(file, numeric, encodings)
    else:
        raise InputError(
            f"{ending} is not read; save it as CSV, TSV, JSON, JSONL, parquet or xlsx. {_IMPORT}"
        )
    # Headers are quoted in every kind of output, so their control codes stop here.
    return frame.rename(columns=printable)


def take_notes(frame: pd.DataFrame) -> list[str]:
    """Remove and return what a user must be told of how this frame was read."""
    return list(frame.attrs.pop(_NOTES, ()))


def _delimited(file: IO[bytes], numeric: Numeric | None, encodings: Sequence[str]) -> pd.DataFrame:
    """Read a CSV or TSV file that is within the limits, and leave a note if it was not Unicode."""
    if scan(file, row_marks=b"\n\r"):
        with text_of(file) as lines:
            check_delimited_rows(lines)
        file.seek(0)
    encoding = encoding_of(file.read(), encodings)
    with text_of(file, encoding) as lines:
        text = read_whole(lines)
    frame = read_delimited(text, numeric)
    if encoding not in UNICODE and not text.isascii():
        frame.attrs[_NOTES] = [_code_page_note(text, encoding)]
    return frame


def _code_page_note(text: str, encoding: str) -> str:
    first = next(position for position, letter in enumerate(text) if not letter.isascii())
    example = text[max(0, first - _EXAMPLE_LETTERS) : first + _EXAMPLE_LETTERS]
    return (
        f"The file is not Unicode, so it was read as {encoding.replace('cp', 'Windows-')}, as in "
        f"{example!r}. If those letters are wrong, save it as UTF-8."
    )


def _parquet(file: IO[bytes]) -> pd.DataFrame:
    """Read a parquet file, once its footer shows that it is within the limits."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(file)
    check_size(rows=metadata.num_rows, columns=len(metadata.schema.to_arrow_schema()))
    check_bytes(sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups)))
    file.seek(0)
    parquet = pq.ParquetFile(pa.BufferReader(file.read()))
    frame = parquet.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame = frame.drop(columns="__index_level_0__", errors="ignore")
    # Parquet itself remembers only categories of text.
    for column in (parquet.schema_arrow.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame.set_axis(range(1, len(frame) + 1))


def _json_table(file: IO[bytes], ending: str, damaged: list[Damaged] | None) -> pd.DataFrame:
    """Read a list of objects, or JSON Lines, as a row for each."""
    check_json_size(file)
    # Where damage is refused, it cannot pass for a code page.
    encoding = None
    if damaged is None:
        file.seek(0)
        encoding = encoding_of(file.read(), TABLES)
    with text_of(file, encoding) as text:
        head = head_of(text)
        rows = whole_records(json_records(text, ending), damaged)
    if len(rows) == 1 and head.partition("\n")[0].strip() == "{":
        raise InputError(f"is one JSON object, and not a list of rows. {_IMPORT}")
    # Before the frame is built: rows that each bring a new key take the square of their number.
    check_size(rows=len(rows), columns=len(set(chain.from_iterable(rows.values()))))
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
