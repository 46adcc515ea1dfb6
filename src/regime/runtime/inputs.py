"""Reads a controller's signals from what a caller passes: a dict, or a data frame."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from regime.errors import InputError
from regime.runtime.batch import Batch, Kind, Row
from regime.runtime.cells import same_answer, to_label, to_number
from regime.runtime.names import match_key

_SHOWN = 10  # unreadable cells of a column


class Spelling:
    """Spells live values as a controller's levels are spelt. Format 1 may have 1.0 where a value is 1."""

    def __init__(self, levels: Iterable[tuple[str, str]]) -> None:
        self._exact = set(levels)
        self._respelt = {(name, to_label(level)): level for name, level in sorted(self._exact)}

    def __call__(self, name: str, cell: object) -> str:
        if type(cell) is str and (name, cell) in self._exact:
            return cell
        label = to_label(cell)
        if (name, label) in self._exact:
            return label
        return self._respelt.get((name, label), label)


def read_row(signals: Mapping[str, Any], kinds: Mapping[str, Kind], spell: Spelling) -> Row:
    """Return one input's signals of these kinds, typed as in training."""
    try:
        cells = [signals[name] for name in kinds]  # spelt exactly, as they nearly always are
    except KeyError:
        cells = _look_up(signals, kinds, signals.__getitem__, same_answer)
    row: dict[str, Any] = {}
    for (name, kind), cell in zip(kinds.items(), cells, strict=True):
        if kind != "number":
            row[name] = spell(name, cell)
            continue
        try:
            number = cell if type(cell) is float else to_number(cell)
        except ValueError as error:
            raise InputError(f"{name}: {cell!r} is not a number") from error
        row[name] = number if math.isfinite(number) else math.nan  # as in training
    return row


def read_frame(frame: Any, kinds: Mapping[str, Kind], spell: Spelling) -> Batch:
    """Return a pandas DataFrame's signals of these kinds, without importing pandas."""

    def compare(one: Any, other: Any) -> Any:
        return one.astype(object).combine(other.astype(object), same_answer)

    typed = {}
    problems = []
    columns = _look_up(frame.columns, kinds, frame.__getitem__, compare)
    for (name, kind), column in zip(kinds.items(), columns, strict=True):
        if kind == "number":
            typed[name], unread = _numbers(name, column)
            problems += unread[:_SHOWN]
        else:
            typed[name] = np.array([spell(name, cell) for cell in column.array], dtype=object)
    if problems:
        raise InputError(*problems)
    return Batch(typed, len(frame))


def _numbers(name: str, column: Any) -> tuple[np.ndarray, list[str]]:
    """Return a column as floats, NaN where not finite, and a problem for each unreadable cell."""
    problems = []
    if column.dtype.kind in "fiub":
        numbers = column.to_numpy(float, na_value=np.nan)
    else:
        numbers = np.full(len(column), np.nan)
        for position, (row, cell) in enumerate(column.items()):
            try:
                numbers[position] = to_number(cell)
            except ValueError:
                problems.append(f"column {name}, row {row}: {cell!r} is not a number")
    return np.where(np.isfinite(numbers), numbers, np.nan), problems


def _look_up(
    headers: Iterable[Any],
    names: Iterable[str],
    get: Callable[[Any], Any],
    compare: Callable[[Any, Any], Any],
) -> list[Any]:
    """Return the value of each named signal, under any spelling of its header.

    An agreement may be named in either order. If it is absent, `compare` works it out from the answers.
    """
    by_key: dict[str, list[Any]] = {}
    for header in headers:
        by_key.setdefault(match_key(header), []).append(header)
    values = []
    problems = []
    for name in names:
        key = match_key(name)
        pairs = _pairs(key.removesuffix(".agree")) if key.endswith(".agree") else []
        spellings = [key, *(f"{other}+{one}.agree" for one, other in pairs)]
        matching = next((by_key[spelling] for spelling in spellings if spelling in by_key), [])
        answers = [[by_key.get(f"{source}.answer", []) for source in pair] for pair in pairs]
        if len(matching) == 1:
            values.append(get(matching[0]))
        elif matching:
            problems.append(f"column {name}: appears more than once")
        elif both := next((pair for pair in answers if all(pair)), None):
            values.append(compare(get(both[0][0]), get(both[1][0])))
        else:
            problems.append(f"column {name}: missing, and the controller reads it")
    if problems:
        raise InputError(*problems)
    return values


def _pairs(owner: str) -> list[tuple[str, str]]:
    """List every way to read `a+b` as two names, since a name may have a plus of its own."""
    return [(owner[:at], owner[at + 1 :]) for at, letter in enumerate(owner) if letter == "+"]
