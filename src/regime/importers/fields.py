"""A file's columns, and the fields nested in them, found by name or dotted path."""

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


class Fields:
    """Letter case does not matter, and a number in a path picks from a list: `choices.0.text`."""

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
        return next((name for name in names if name in self), None)

    def column(self, name: str, flag: str) -> pd.Series:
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
        """The columns' cells, joined by slashes. None may be empty."""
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
        """From 0 to 1; NaN where there is none."""
        values, (worst, best) = self.numbers(name, flag), scale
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
        """Every column, with nested ones by their paths in the first row that has them."""
        return [
            path
            for name, column in self.table.items()
            for path in _paths(str(name), next(iter(column.dropna()), None))
        ]

    def ignored(self) -> list[str]:
        used = {".".join(name.split(".")[:n]) for name in self.used for n in range(1, 9)}
        return [name for name in self.names() if match_key(name) not in used]

    def listing(self) -> str:
        return f"it has {listed(self.names())}"

    def _find(self, key: str) -> pd.Series | None:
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

    def _refuse(self, cells: pd.Series, problem: str, way_on: str) -> None:
        if cells.empty:
            return
        rows = "row" + "s" * (len(cells) > 1) + " " + listed(cells.index.astype(str).tolist(), 5)
        problem = problem.replace("{cell}", repr(cells.tolist()[0])[:60])
        raise InputError(f"{self.path}, {rows}: {problem}; {way_on}")


def _table(path: Path, numeric: Numeric, damaged: list[Damaged]) -> pd.DataFrame:
    """Also from one object that holds each model's results by input, as SWE-bench's leaderboard has."""
    with suppress(AttributeError):  # then it is a table like any other
        if by_model := read_object(path):
            rows = [
                {"model": model, "id": ident} | dict(result.items())
                for model, results in by_model.items()
                for ident, result in results.items()
            ]
            return pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object)
    return read_table(path, numeric, damaged)


def _label(cells: pd.Series) -> pd.Series:
    """An accent is one spelling, whether it is stored with its letter or after it, as macOS does."""
    labels = cells.str.strip().fillna("")
    if labels.str.contains(r"[^\x00-\x7f]").any():
        return labels.str.normalize("NFC")
    return labels


def listed(names: Sequence[str], most: int = 40) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def says_dollars(column: str) -> bool:
    return bool(_DOLLARS.search(column.lower()))


def signal_name(column: str) -> str:
    """With no dots, for what comes before a signal's last dot says who must be paid for it."""
    return match_key(column).removeprefix("input.").replace(".", "_")


def _at(value: Any, steps: Sequence[str]) -> Any:
    if not steps:
        return value
    if isinstance(value, list | np.ndarray) and steps[0].isdecimal():
        return _at(value[int(steps[0])], steps[1:]) if int(steps[0]) < len(value) else None
    if isinstance(value, dict):
        by_key = {match_key(key): own for key, own in value.items()}
        for cut in range(len(steps), 0, -1):  # a key may itself have dots
            if (key := ".".join(steps[:cut])) in by_key:
                return _at(by_key[key], steps[cut:])
    return None


def _paths(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, own in value.items():
            yield from _paths(f"{name}.{key}", own)
    else:
        yield name
