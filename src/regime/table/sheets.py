"""Grids of cells, from delimited text or a workbook: where the table is, and its header."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import pandas as pd

from regime.errors import InputError
from regime.runtime.names import TEXT, match_key, split
from regime.table.cells import with_decimal_points
from regime.table.files import is_spaced
from regime.table.limits import check_bytes, check_rows, check_size

Numeric = Callable[[str], bool]  # of a header, as `match_key` spells it

_TOP_ROWS = 30  # the header is among these
_SNIFFED = 200_000  # characters
_KEPT_AS_TYPED = ("id", "group", "key", TEXT)
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n])"(?:[^"]++|"")*+(?:"|\Z)')
# What a failed formula leaves. #N/A is not among them: it is how a sheet says "missing".
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!")


class _CsvDialect(NamedTuple):
    delimiter: str
    spaced: bool
    width: int  # the most cells in any of the top rows


def read_delimited(text: str, numeric: Numeric | None) -> pd.DataFrame:
    if not text or text.isspace():
        raise InputError("is empty")
    dialect = _dialect(text)
    cells = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=dialect.delimiter,
        skipinitialspace=dialect.spaced,
        header=None,
        names=range(dialect.width),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
    )
    table = _under_header(cells)
    return with_decimal_points(table, _numeric_positions(table.columns, numeric), dialect.delimiter)


def check_delimited_rows(lines: IO[str]) -> None:
    """Refuse a text of too many rows, without keeping any."""
    dialect = _dialect(lines.read(_SNIFFED))
    lines.seek(0)
    rows = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=dialect.spaced)
    check_rows(rows, spare=_TOP_ROWS)


def _dialect(text: str) -> _CsvDialect:
    import clevercsv

    # Quoted cells are blanked out, so a line is a row and prose cannot pass for a dialect.
    outline = _QUOTED_CELL.sub("x", text[:_SNIFFED])
    top = list(islice(io.StringIO(outline, newline=""), _TOP_ROWS))
    detected = clevercsv.Detector().detect(
        "".join(top), delimiters=[",", ";", "\t", "|"], method="consistency"
    )
    delimiter = (detected and detected.delimiter) or ","
    rows = list(csv.reader(top, delimiter=delimiter))
    width = max(map(len, rows))
    check_size(columns=width)
    header = next((row for row in rows if 2 * len(row) > width), [])
    return _CsvDialect(delimiter, is_spaced(header), width)


def read_workbook(content: bytes, numeric: Numeric | None) -> pd.DataFrame:
    from openpyxl import load_workbook
    from openpyxl.utils import get_column_letter

    with ZipFile(io.BytesIO(content)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
    book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets = {sheet.title: _grid(sheet) for sheet in book.worksheets}
    title = _sheet_with_table({title: cells for title, cells in sheets.items() if cells.size})
    cells = sheets[title]
    header = _header_row(cells)
    if failed := [
        f"sheet {title!r}, cell {get_column_letter(position + 1)}{row + 1}: its formula gave "
        f"{cell}; mend or empty the cell"
        for position in _numeric_positions(cells.iloc[header], numeric)
        for row, cell in cells[position].iloc[header:].items()
        if cell in _FORMULA_ERRORS
    ]:
        more = [f"{len(failed) - 10:,} more formulas failed"] if len(failed) > 10 else []
        raise InputError(*failed[:10], *more)
    table = _under_header(cells)
    return with_decimal_points(table, _numeric_positions(table.columns, numeric), ";")


def _grid(sheet: Any) -> pd.DataFrame:
    """A sheet's cells as text, without the empty ones that only formatting keeps."""
    sheet.reset_dimensions()  # some writers state them wrongly
    rows = []
    for values in sheet.values:
        row = list(map(_typed, values))
        while row and not row[-1]:
            row.pop()
        rows.append(row)
        check_size(rows=len(rows), columns=len(row))
    width = max(map(len, rows), default=0)
    return pd.DataFrame([row + [""] * (width - len(row)) for row in rows], dtype=str)


def _typed(value: object) -> str:
    if value is None or value == "#N/A":
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _sheet_with_table(filled: dict[str, pd.DataFrame]) -> str:
    """The one sheet that could be the table, among notes and covers. Never a guess."""
    grids = [title for title, cells in filled.items() if ((cells != "").sum(axis=1) > 1).sum() > 1]
    declaring = [t for t in grids if _declares_action(filled[t].iloc[_header_row(filled[t])])]
    titles = declaring or grids or list(filled)
    if not titles:
        raise InputError("is empty")
    if len(titles) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, titles))} could each be the table; save one by itself"
        )
    return titles[0]


def _numeric_positions(headers: Iterable[str], numeric: Numeric | None) -> list[int]:
    keys = [match_key(header) for header in headers]
    if numeric:
        return [position for position, key in enumerate(keys) if numeric(key)]
    # Among signals and outcomes, a column with no owner is ignored.
    owned = any(all(split(key)) for key in keys)
    return [
        position
        for position, (key, (owner, field)) in enumerate(zip(keys, map(split, keys), strict=True))
        if key not in _KEPT_AS_TYPED
        and field not in ("answer", "question", "note")
        and (owner or key in ("cost_unit", "correct", "risk") or not owned)
    ]


def _declares_action(row: Iterable[str]) -> bool:
    return any(match_key(cell).endswith(".correct") for cell in row)


def _header_row(cells: pd.DataFrame) -> int:
    """The first row that fills more than half as many cells as the fullest: a title does not."""
    rows: Sequence[Sequence[str]] = cells.head(_TOP_ROWS).to_numpy().tolist()
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    declares = (i for i, row in enumerate(rows) if _declares_action(row))
    return next(declares, next((i for i, n in enumerate(filled) if 2 * n > max(filled)), 0))


def _under_header(cells: pd.DataFrame) -> pd.DataFrame:
    header = _header_row(cells)
    names = cells.iloc[header].str.strip()
    body = cells.iloc[header + 1 :].set_axis(range(header + 2, len(cells) + 1))
    blank = body.apply(lambda column: column.str.strip() == "")
    unnamed = (names == "").to_numpy()
    spilled = ~blank.loc[:, unnamed & (unnamed[::-1].cumprod()[::-1] > 0)].all(axis=1)
    if spilled.any():
        raise InputError(f"row {spilled.idxmax()} has more cells than the header has names")
    body = body.mask(blank).loc[~blank.all(axis=1), ~unnamed]
    return body.set_axis(names[~unnamed].tolist(), axis=1)
