"""Checks an outcome table and types its cells. Every problem is reported at once, with its column and row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Floats
from regime.errors import InputError
from regime.runtime.names import COST_UNIT, TEXT, split
from regime.table.cells import to_labels, to_numbers
from regime.table.columns import Columns, canonical_names
from regime.table.limits import check_size

if TYPE_CHECKING:
    from pandera.pandas import DataFrameSchema

_ROWS_NAMED = 10  # for each problem of a column; the rest are only counted
_Failures = dict[tuple[str, str], pd.Series]  # the cells at fault, by column and reason
_REASONS = {"not_nullable": "is missing", "field_uniqueness": "is used by another row too"}


class _Range(NamedTuple):
    holds: Callable[[Any], Any]  # on an array or a series; false where a value is missing
    error: str


_SHARE = _Range(lambda values: (values >= 0) & (values <= 1), "is not between 0 and 1")
_COST = _Range(
    lambda values: np.isfinite(values) & (values >= 0), "is not a finite cost of 0 or more"
)
_UNIT = _Range(
    lambda values: np.isfinite(values) & (values > 0), "is not a number of dollars above 0"
)


def outcome_schema(frame: pd.DataFrame) -> DataFrameSchema:
    """Return the schema that a cleaned table with these columns must meet."""
    import pandera.pandas as pa  # a sound table needs none, and starts sooner without

    rules = {"id": pa.Column(unique=True), "group": pa.Column()}
    for name, allowed in _ranges(frame, Columns.parse(frame.columns)).items():
        rules[name] = pa.Column(float, pa.Check(allowed.holds, error=allowed.error))
    return pa.DataFrameSchema({name: rule for name, rule in rules.items() if name in frame})


def _ranges(frame: pd.DataFrame, columns: Columns) -> dict[str, _Range]:
    """Return what each of the frame's columns of outcomes may hold."""
    ranges = {
        f"{action}.{field}": _SHARE for action in columns.actions for field in ("correct", "risk")
    }
    ranges |= {f"{source}.cost": _COST for source in columns.actions + columns.probes}
    ranges[COST_UNIT] = _UNIT
    return {name: allowed for name, allowed in ranges.items() if name in frame}


def clean(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with canonical names and typed cells, or raise all that is wrong with it.

    Outcomes and numeric signals become floats; other signals become text, empty where missing.
    A pandas `category` stays one, so that cleaning again cannot turn its levels into numbers.
    """
    frame = frame.set_axis(canonical_names(frame.columns), axis="columns")
    columns = Columns.parse(frame.columns)
    check_size(rows=len(frame), columns=len(frame.columns), actions=len(columns.actions))
    problems = list(_shape_problems(frame, columns))
    rows = frame.index
    typed, failures = _typed(frame.reset_index(drop=True), columns)
    problems += _cell_problems(failures, typed, rows)
    if COST_UNIT in typed and all(name != COST_UNIT for name, _ in failures):
        problems += _unit_problems(typed[COST_UNIT].to_numpy(), rows)
    if problems:
        raise InputError(*problems)
    return typed


def _typed(frame: pd.DataFrame, columns: Columns) -> tuple[pd.DataFrame, _Failures]:
    """Return the frame with each column read as its type, and the cells that are not allowed."""
    by_name = {str(name): column for name, column in frame.items()}
    failures: _Failures = {}

    sound = True
    for name in {"id", "group"}.intersection(by_name):
        by_name[name] = by_name[name].astype("string").replace("", pd.NA)
        sound &= not by_name[name].hasnans and (name == "group" or by_name[name].is_unique)
    for name, allowed in _ranges(frame, columns).items():
        if by_name[name].dtype != float:
            by_name[name], unread = to_numbers(by_name[name])
            if len(unread):
                failures[name, "is not a number or yes/no"] = unread
                # Named once, as unreadable, and not again as missing.
                by_name[name].loc[unread.index] = 1.0
        sound &= bool(allowed.holds(by_name[name].to_numpy()).all())
    for name in columns.signals + columns.priors + columns.oracles:
        by_name[name], stray = _signal(name, by_name[name])
        if stray is not None:
            failures[name, "is text in a column of numbers"] = stray
    typed = pd.DataFrame(by_name)

    if not sound:  # pandera takes longer than all the rest, so it is only asked for the details
        failures |= _schema_failures(typed)
    return typed, failures


def _cell_problems(failures: _Failures, typed: pd.DataFrame, rows: pd.Index) -> Iterator[str]:
    """Put failures in words. `rows` has the numbers by which the user knows the rows."""
    for (name, reason), cells in failures.items():
        for position, cell in cells.iloc[:_ROWS_NAMED].items():
            where = f"row {rows[position]}"
            if "id" in typed and name != "id" and pd.notna(typed["id"].iloc[position]):
                where += f" (id {typed['id'].iloc[position]!r})"
            shown = "the value" if pd.isna(cell) else repr(cell)
            yield f"column {name}, {where}: {shown} {reason}"
        if len(cells) > _ROWS_NAMED:
            yield f"column {name}: in {len(cells) - _ROWS_NAMED} more rows it {reason}"


def _schema_failures(typed: pd.DataFrame) -> _Failures:
    """Validate the table with pandera, and return the cells at fault by column and reason."""
    from pandera.errors import SchemaErrors

    failures = {}
    try:
        outcome_schema(typed).validate(typed, lazy=True, inplace=True)
    except SchemaErrors as errors:
        for (name, check), cases in errors.failure_cases.groupby(["column", "check"], sort=False):
            cells = cases.set_index(cases["index"].astype(int))["failure_case"].sort_index()
            failures[name, _REASONS.get(check, check)] = cells
    return failures


def _signal(name: str, column: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """Return a signal as numbers or as labels, and the stray text in one that is mostly numbers."""
    if name == TEXT or column.dtype.kind == "M":
        return to_labels(column), None
    if isinstance(column.dtype, pd.CategoricalDtype):
        return to_labels(column).astype("category"), None
    if column.dtype == float and not np.isinf(column.to_numpy()).any():
        return column, None
    numbers, unread = to_numbers(column)
    values = numbers.to_numpy()
    known = values[~np.isnan(values)]
    # A tenth or more of text among whole numbers makes a category, such as 1, 2, 3, many.
    if len(unread) and 9 * len(unread) >= len(known) and (known % 1 == 0).all():
        return to_labels(column), None
    return pd.Series(np.where(np.isfinite(values), values, np.nan)), unread


def _unit_problems(units: Floats, rows: pd.Index) -> Iterator[str]:
    """Yield a problem if the rows do not all have the same cost unit."""
    other = np.flatnonzero(~np.isclose(units, units[:1], rtol=1e-9, atol=0))
    if len(other):
        yield (
            f"column {COST_UNIT}, row {rows[other[0]]}: {units[other[0]]} differs from row {rows[0]}'s "
            f"{units[0]}. It is the dollars that a cost of 1 stands for, so all rows must share it"
        )


def _shape_problems(frame: pd.DataFrame, columns: Columns) -> Iterator[str]:
    """Yield what is wrong with the table as a whole: no action, a risk of no action, or no rows."""
    if not columns.actions:
        headers = ", ".join(map(repr, frame.columns[:8])) or "none"
        yield f"no action: name a column <action>.correct, such as direct.correct (found {headers})"
    for name in columns.ignored:
        owner, field = split(name)
        if owner and field == "risk":
            yield f"column {name}: there is no {owner}.correct to declare that action"
    if frame.empty:
        yield "the table has no rows"
