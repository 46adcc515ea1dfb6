"""Finds a file's columns, and the fields nested in them, by name or by dotted path."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from regime.errors import InputError
from regime.importers.log import as_text
from regime.runtime.names import match_key
from regime.table.cells import to_numbers
from regime.table.files import Damaged, skipped_lines
from regime.table.json_files import read_object
from regime.table.reading import read_table, take_notes
from regime.table.sheets import Numeric

Scale = tuple[float, float]  # the worst score and the best

_DOLLARS = re.compile(r"usd|dollar|\$")
_DEEPEST_PATH = 8  # steps; the parents of a field that was read count as read, down to here


class Fields:
    """A user's table, whose columns are asked for by name.

    Letter case does not matter, and a number in a path picks from a list: `choices.0.text`. Each
    reader takes the `flag` that named the column, for its messages.
    """

    def __init__(self, path: Path, numeric: Iterable[str] = ()) -> None:
        keys = set(map(match_key, numeric))
        self.path = path
        damaged: list[Damaged] = []
        table = _table(path, keys.__contains__, damaged)
        self.warnings = [f"{path}: {line}" for line in take_notes(table) + skipped_lines(damaged)]
        self.table = table.rename(columns=match_key)
        self.used: set[str] = set()
        if self.table.empty:
            raise InputError(f"{path}: has no rows")

    def __contains__(self, name: str) -> bool:
        return self._find(match_key(name)) is not None

    def first(self, *names: str) -> str | None:
        """Return the first of these names that the file has, if any."""
        return next((name for name in names if name in self), None)

    def column(self, name: str, flag: str) -> pd.Series:
        """Return a column as it is, and note that it was used."""
        column = self._find(match_key(name))
        if column is None:
            raise InputError(f"{self.path}: has no column {name}, for {flag}; {self.listing()}")
        self.used.add(match_key(name))
        return column

    def text(self, name: str, flag: str) -> pd.Series:
        column = self.column(name, flag)
        if isinstance(column.dtype, pd.StringDtype):
            return column.astype("string")
        return pd.Series(map(as_text, column), column.index, dtype="string")

    def labels(self, names: Sequence[str], flag: str) -> pd.Series:
        """Return the columns' cells, joined by slashes. None may be empty."""
        parts = [_label(self.text(name, flag)) for name in names]
        for name, part in zip(names, parts, strict=True):
            self._refuse(part[part == ""], f"{name} is empty", "fill it in, or remove the row")
        if len(parts) == 1:
            return parts[0]
        # Escaped, so that a/b and c stay apart from a and b/c.
        first, *others = (part.str.replace("%", "%25").str.replace("/", "%2F") for part in parts)
        return first.str.cat(others, sep="/")

    def numbers(self, name: str, flag: str) -> pd.Series:
        values, unread = to_numbers(self.column(name, flag))
        self._refuse(unread, f"{name} {{cell}} is not a number", f"mend it, or change {flag}")
        return values

    def scores(self, name: str, flag: str, scale: Scale) -> pd.Series:
        """Return a column of scores, scaled to run from 0 to 1; NaN where there is none."""
        values = self.numbers(name, flag)
        worst, best = scale
        scores = (values - worst) / (best - worst)
        self._refuse(
            values[scores.notna() & ~scores.between(0, 1)],
            f"{name} {{cell}} is not from {worst:g} to {best:g}",
            f"the column runs from {values.min():g} to {values.max():g}. Give the best possible "
            "score, as in --scale 10, or the worst and best, as in --scale 1,5; empty a cell that "
            "means unscored, and remove a row of totals",
        )
        return scores

    def names(self) -> list[str]:
        """List every column, with nested ones by their paths in the first row that has them."""
        return [
            path
            for name, column in self.table.items()
            for path in _paths(str(name), next(iter(column.dropna()), None))
        ]

    def ignored(self) -> list[str]:
        """List the columns that nothing has read."""
        used: set[str] = set()
        for name in self.used:
            steps = name.split(".")
            used.update(".".join(steps[:depth]) for depth in range(1, _DEEPEST_PATH + 1))
        return [name for name in self.names() if match_key(name) not in used]

    def listing(self) -> str:
        return f"it has {listed(self.names())}"

    def _find(self, key: str) -> pd.Series | None:
        """Return the column at a path, if any. A header may have dots, so the longest is tried first."""
        steps = key.split(".")
        for cut in range(len(steps), 0, -1):
            header = ".".join(steps[:cut])
            if header not in self.table:
                continue
            column = self.table[header]
            if isinstance(column, pd.DataFrame):
                raise InputError(f"{self.path}: has two columns named {header}; rename one")
            if cut == len(steps):
                return column
            nested = pd.Series([_at(cell, steps[cut:]) for cell in column], column.index, object)
            if nested.notna().any() or key in map(match_key, self.names()):
                return nested
        return None

    def _refuse(self, cells: pd.Series, problem: str, remedy: str) -> None:
        """Raise an error that names the rows of these cells, if there are any.

        `{cell}` in `problem` stands for the first of them.
        """
        if cells.empty:
            return
        noun = "rows" if len(cells) > 1 else "row"
        rows = f"{noun} {listed(cells.index.astype(str).tolist(), most=5)}"
        problem = problem.replace("{cell}", repr(cells.tolist()[0])[:60])
        raise InputError(f"{self.path}, {rows}: {problem}; {remedy}")


def _table(path: Path, numeric: Numeric, damaged: list[Damaged]) -> pd.DataFrame:
    """Read a table, or one object of each model's results by input, as SWE-bench's leaderboard has."""
    with suppress(AttributeError):  # then it is a table like any other
        if by_model := read_object(path):
            rows = [
                {"model": model, "id": input_id} | dict(result.items())
                for model, results in by_model.items()
                for input_id, result in results.items()
            ]
            return pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object)
    return read_table(path, numeric, damaged)


def _label(cells: pd.Series) -> pd.Series:
    """Strip the cells, and spell each accent one way: macOS stores it after its letter."""
    labels = cells.str.strip().fillna("")
    if labels.str.contains(r"[^\x00-\x7f]").any():
        return labels.str.normalize("NFC")
    return labels


def listed(names: Sequence[str], most: int = 40) -> str:
    """Join the first names with commas, and count the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def says_dollars(column: str) -> bool:
    """Whether a column's name says that it is in dollars, as `cost_usd` does."""
    return bool(_DOLLARS.search(column.lower()))


def signal_name(column: str) -> str:
    """Return a column's name with no dots, since what precedes a signal's last dot is its source."""
    return match_key(column).removeprefix("input.").replace(".", "_")


def _at(value: Any, steps: Sequence[str]) -> Any:
    """Return what lies at a path inside a JSON value, or None."""
    if not steps:
        return value
    if isinstance(value, list | np.ndarray) and steps[0].isdecimal():
        position = int(steps[0])
        return _at(value[position], steps[1:]) if position < len(value) else None
    if isinstance(value, dict):
        by_key = {match_key(key): member for key, member in value.items()}
        for cut in range(len(steps), 0, -1):  # a key may itself have dots
            key = ".".join(steps[:cut])
            if key in by_key:
                return _at(by_key[key], steps[cut:])
    return None


def _paths(name: str, value: Any) -> Iterator[str]:
    """Yield the dotted path of each innermost field of a value."""
    if isinstance(value, dict) and value:
        for key, member in value.items():
            yield from _paths(f"{name}.{key}", member)
    else:
        yield name
