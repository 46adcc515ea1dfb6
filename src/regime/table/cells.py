"""What a cell means, however it was typed. Training and deciding share these rules."""

import math
import re
from contextlib import suppress

import numpy as np
import pandas as pd

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING = frozenset(("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>"))
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}(\s\d{3})+(\.\d+)?")


def to_number(cell: object) -> float:
    """NaN for a missing cell. Raises ValueError for one that is neither a number nor yes/no."""
    if cell is None or cell is pd.NA:
        return math.nan
    text = str(cell).strip().lower().replace("−", "-")
    if text in _MISSING:
        return math.nan
    if _SPACED_THOUSANDS.fullmatch(text):
        text = "".join(text.split())
    return _TRUTH[text] if text in _TRUTH else float(text)


def to_label(cell: object) -> str:
    """A category's name; empty for a missing cell."""
    return "" if cell is None or cell is pd.NA or cell != cell else str(cell).strip()


def to_numbers(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The column as floats, and the cells that could not be read (NaN among the floats)."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float), column.iloc[:0]
    text = column.astype("string")
    with suppress(ValueError):  # plain numbers, the usual case, need no look at each cell
        return text.astype("double[pyarrow]").astype(float), column.iloc[:0]
    codes, cells = pd.factorize(text, use_na_sentinel=False)
    values, unread = np.full(len(cells), np.nan), np.zeros(len(cells), dtype=bool)
    for position, cell in enumerate(cells):
        try:
            values[position] = to_number(cell)
        except ValueError:
            unread[position] = True
    return pd.Series(values[codes], index=column.index), column[unread[codes]]


def to_labels(column: pd.Series) -> pd.Series:
    """`to_label` of every cell."""
    return column.astype("string").str.strip().fillna("").astype(str)


def inert(text: str) -> str:
    """Text that a spreadsheet will show, and not run as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else text
