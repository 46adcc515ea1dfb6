"""Reads delimited text or a workbook as a grid of cells, and finds the table and its header in it.

To *declare an action* is to have a cell that ends in `.correct`, which marks the header.
"""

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
_SNIFFED = 200_000  # characters, from which the dialect is guessed
_FORMULAS_NAMED = 10  # of those that failed; the rest are only counted
_KEPT_AS_TYPED = ("id", "group", "key", TEXT)
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\n])"(?:[^"]++|"")*+(?:"|\Z)')
# What a failed formula leaves. #N/A is not among them: it is how a sheet says "missing".
_FORMULA_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!")


class _CsvDialect(NamedTuple):
    delimiter: str
    spaced: bool
    width: int  # the most cells in any of the top rows


def read_delimited(text: str, numeric: Numeric | None) -> pd.DataFrame:
    """Return the table in a CSV or TSV text, with its cells as text."""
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
    """Guess a delimited text's dialect from its top rows."""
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
    """Return the table in an .xlsx file, with its cells as text."""
    from openpyxl import load_workbook

    with ZipFile(io.BytesIO(content)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))
    book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets = {sheet.title: _grid(sheet) for sheet in book.worksheets}
    title = _sheet_with_table({title: cells for title, cells in sheets.items() if cells.size})
    cells = sheets[title]
    _refuse_failed_formulas(title, cells, numeric)
    table = _under_header(cells)
    return with_decimal_points(table, _numeric_positions(table.columns, numeric), ";")


def _refuse_failed_formulas(title: str, cells: pd.DataFrame, numeric: Numeric | None) -> None:
    from openpyxl.utils import get_column_letter

    header = _header_row(cells)
    failed = [
        f"sheet {title!r}, cell {get_column_letter(position + 1)}{row + 1}: its formula gave "
        f"{cell}; mend or empty the cell"
        for position in _numeric_positions(cells.iloc[header], numeric)
        for row, cell in cells[position].iloc[header:].items()
        if cell in _FORMULA_ERRORS
    ]
    if len(failed) > _FORMULAS_NAMED:
        failed[_FORMULAS_NAMED:] = [f"{len(failed) - _FORMULAS_NAMED:,} more formulas failed"]
    if failed:
        raise InputError(*failed)


def _grid(sheet: Any) -> pd.DataFrame:
    """Return a sheet's cells as text, without the empty ones that only formatting keeps."""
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
    """Return a workbook's cell as its user would have typed it."""
    if value is None or value == "#N/A":
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _sheet_with_table(filled: dict[str, pd.DataFrame]) -> str:
    """Return the title of the one sheet that could be the table. With several, refuse to guess."""
    grids = [title for title, cells in filled.items() if ((cells != "").sum(axis=1) > 1).sum() > 1]
    declaring = [
        title for title in grids if _declares_action(filled[title].iloc[_header_row(filled[title])])
    ]
    titles = declaring or grids or list(filled)
    if not titles:
        raise InputError("is empty")
    if len(titles) > 1:
        raise InputError(
            f"the sheets {', '.join(map(repr, titles))} could each be the table; save one by itself"
        )
    return titles[0]


def _numeric_positions(headers: Iterable[str], numeric: Numeric | None) -> list[int]:
    """Return the positions of the columns that may be read as numbers."""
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
    """Return the position of the first row that declares an action.

    Failing that, it is the first that fills more than half as many cells as the fullest row, which a
    title does not.
    """
    rows: Sequence[Sequence[str]] = cells.head(_TOP_ROWS).to_numpy().tolist()
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    for position, row in enumerate(rows):
        if _declares_action(row):
            return position
    return next((position for position, count in enumerate(filled) if 2 * count > max(filled)), 0)


def _under_header(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the rows under the header, numbered as in a spreadsheet, less blank rows and unnamed columns."""
    header = _header_row(cells)
    names = cells.iloc[header].str.strip()
    body = cells.iloc[header + 1 :].set_axis(range(header + 2, len(cells) + 1))
    blank = body.apply(lambda column: column.str.strip() == "")
    unnamed = (names == "").to_numpy()
    past_last_name = unnamed[::-1].cumprod()[::-1] > 0
    spilled = ~blank.loc[:, past_last_name].all(axis=1)
    if spilled.any():
        raise InputError(f"row {spilled.idxmax()} has more cells than the header has names")
    body = body.mask(blank).loc[~blank.all(axis=1), ~unnamed]
    return body.set_axis(names[~unnamed].tolist(), axis=1)
