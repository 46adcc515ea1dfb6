"""Reads whole columns as numbers or as labels, by the rules that a controller applies to one cell."""

from contextlib import suppress

import numpy as np
import pandas as pd

from regime.errors import InputError
from regime.runtime.cells import LONGEST_RESPELT, to_label, to_number

_GROUPING = "[. \u00a0\u202f]"
_COMMA_NUMBER = rf"[-+]?(\d+,\d+|\d{{1,3}}({_GROUPING}\d{{3}})+,\d+)([eE][-+]?\d+)?"
_POINT_NUMBER = r"[-+]?\d*\.\d+([eE][-+]?\d+)?"
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


def to_numbers(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the column as floats, and the cells that could not be read (NaN among the floats)."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float), column.iloc[:0]
    text = column.astype("string")
    with suppress(ValueError):  # plain numbers, the usual case, need no look at each cell
        text.iloc[:100].astype("double[pyarrow]")  # a long column of words is slow to fail
        return text.astype("double[pyarrow]").astype(float), column.iloc[:0]
    codes, cells = pd.factorize(text, use_na_sentinel=False)
    values = np.full(len(cells), np.nan)
    unread = np.zeros(len(cells), dtype=bool)
    for position, cell in enumerate(cells):
        try:
            values[position] = to_number(cell)
        except ValueError:
            unread[position] = True
    return pd.Series(values[codes], index=column.index), column[unread[codes]]


def to_labels(column: pd.Series) -> pd.Series:
    """Return `to_label` of every cell."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _spelt(column.cat.codes.to_numpy(), column.cat.categories, column)
    text = column.astype("string")
    short = text.str.len().le(LONGEST_RESPELT).to_numpy(bool, na_value=True)
    if short.all():
        codes, cells = pd.factorize(text)
        return _spelt(codes, cells, column)
    # Prose is only stripped, which needs no look at each cell.
    labels = text.str.strip().fillna("")
    short = labels.str.len().to_numpy(int) <= LONGEST_RESPELT
    if short.any():
        labels[short] = to_labels(labels[short]).array
    return labels.astype(str)


def _spelt(codes: np.ndarray, cells: pd.Index, like: pd.Series) -> pd.Series:
    """Return the label of the cell that each code points to. A code of -1 is a missing cell."""
    labels = pd.Index([*map(to_label, cells.tolist()), ""], dtype=str)
    return pd.Series(labels.take(codes), index=like.index, name=like.name)


def with_decimal_points(frame: pd.DataFrame, positions: list[int], delimiter: str) -> pd.DataFrame:
    """Turn decimal commas into points, in the columns at these positions.

    Refuses a table in which 1,234 or 1.234 could mean two things.
    """
    numeric = {position: frame.iloc[:, position].str.strip() for position in positions}
    commas = {position: cells for position, cells in numeric.items() if _has_decimal_commas(cells)}
    if not commas:
        return frame
    cells = pd.concat(commas.values()).dropna()
    with_comma = cells[cells.str.contains(",", regex=False)]
    points = pd.concat(numeric.values()).dropna()
    points = points[points.str.fullmatch(_POINT_NUMBER)]
    if len(points) or (delimiter != ";" and with_comma.str.fullmatch(_THOUSANDS).all()):
        other = ""
        if len(points):
            other = f", and row {points.index[0]} has {points.iloc[0]!r}"
        raise InputError(
            f"row {with_comma.index[0]} has {with_comma.iloc[0]!r}{other}: a decimal mark or a "
            "thousands separator? Save the numbers with one decimal mark and no separators."
        )
    frame = frame.copy()
    for position, column in commas.items():
        frame.isetitem(position, column.str.replace(".", "").str.replace(",", "."))
    return frame


def _has_decimal_commas(column: pd.Series) -> bool:
    """Whether some cells hold a comma, and each of them reads as a number with a decimal comma."""
    has_comma = column.str.contains(",", regex=False, na=False)
    if not has_comma.any():
        return False
    return bool(column[has_comma].str.fullmatch(_COMMA_NUMBER, na=False).all())
