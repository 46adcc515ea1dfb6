"""A user's file as a frame, however it was saved. Libraries decode it and find its dialect."""

import csv
import json
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
from charset_normalizer import from_bytes

from regime.errors import InputError, printable
from regime.table.limits import check_size
from regime.table.sheets import Numeric, read_delimited, read_workbook

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what people and Windows save
_JSON = (".json", ".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv", ".txt", "")
_IMPORT = "`regime import` turns evaluation logs into a table"


def read_table(path: Path, numeric: Numeric | None = None) -> pd.DataFrame:
    """Cells of a text file stay text. The index is the row number that messages should quote.

    `numeric` says which columns the caller may read as numbers; by default, an outcome table's.
    The others stay as typed, and nothing in them is a reason to refuse the file.
    """
    try:
        return parse_table(path.read_bytes(), str(path), numeric)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def parse_table(content: bytes, name: str, numeric: Numeric | None = None) -> pd.DataFrame:
    """`name` gives the format, by its ending."""
    try:
        # Headers are quoted in every kind of output, so their control codes stop here.
        return _parse(content, Path(name).suffix.lower(), numeric).rename(columns=printable)
    except InputError as error:
        raise InputError(*(f"{name}: {problem}" for problem in error.problems)) from error
    except (ValueError, OSError, KeyError, BadZipFile, csv.Error, RecursionError) as error:
        raise InputError(f"{name}: cannot be read ({' '.join(str(error).split())})") from error


def json_rows(content: bytes) -> dict[int, dict[str, Any]]:
    """The objects of a JSON array by position, or of JSON Lines by line, whatever the file's name."""
    text = decode(content)
    if text.lstrip().startswith("["):
        place, rows = "item", dict(enumerate(_parsed(text, 1), start=1))
    elif text.lstrip().partition("\n")[0].strip() == "{":
        raise InputError(f"is one JSON object, and not a list of rows. {_IMPORT}")
    else:
        lines = enumerate(text.split("\n"), start=1)
        place, rows = "line", {n: _parsed(line, n) for n, line in lines if line.strip()}
    for number, row in rows.items():
        if not isinstance(row, dict):
            raise InputError(f"{place} {number} is not a JSON object; write one object a row")
    return rows


def decode(content: bytes) -> str:
    return content.decode(encoding_of(content))


def encoding_of(content: bytes, *, whole: bool = True) -> str:
    """Of a file, or of its start, which may end inside a character."""
    if not whole and not content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        content = content.rstrip(bytes(range(128, 256)))
    best = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if best is None:
        raise InputError("is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return "utf_8_sig" if best.encoding in ("utf_8", "ascii") else best.encoding


def _parse(content: bytes, suffix: str, numeric: Numeric | None) -> pd.DataFrame:
    if suffix == ".parquet":
        return _parquet(content)
    if suffix == ".xlsx":
        return read_workbook(content, numeric)
    if suffix in _JSON:
        return _json_table(content)
    if suffix in _DELIMITED:
        return read_delimited(decode(content), numeric)
    raise InputError(
        f"{suffix} is not read; save it as CSV, TSV, JSON, JSONL, parquet or xlsx. {_IMPORT}"
    )


def _parquet(content: bytes) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pq.ParquetFile(pa.BufferReader(content))
    check_size(rows=file.metadata.num_rows, columns=len(file.schema_arrow))
    frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame = frame.drop(columns="__index_level_0__", errors="ignore")
    # Parquet itself remembers only categories of text.
    for column in (file.schema_arrow.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame.set_axis(range(1, len(frame) + 1))


def _parsed(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {first_line + error.lineno - 1} is not JSON ({error.msg}, column {error.colno}); "
            "mend or remove it"
        ) from error


def _json_table(content: bytes) -> pd.DataFrame:
    rows = json_rows(content)
    # Before the frame is built: rows that each bring a new key take the square of their number.
    check_size(rows=len(rows), columns=len({key for row in rows.values() for key in row}))
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
