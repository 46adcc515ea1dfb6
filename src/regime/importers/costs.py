"""Works out what each call cost, in one unit for all actions, and what that unit is worth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from regime.errors import InputError
from regime.importers.log import CACHE_TOKENS, TOKENS, Log
from regime.table.cells import to_numbers

# Dollars a million tokens: input, output, and optionally cache reads and cache writes.
Price = Sequence[float]
_PER_MILLION = 1e-6


@dataclass(frozen=True)
class ScaledCosts:
    """Each call's cost, scaled so that the cheapest action that is not free averages 1."""

    scaled: dict[str, pd.Series]  # by action
    unit: float | None  # the dollars that 1 stands for
    notes: list[str]
    warnings: list[str]


def work_out_costs(
    logs: Sequence[Log],
    costs: Mapping[str, float],
    prices: Mapping[str, Price],
    dollars: bool | None,
) -> ScaledCosts:
    """Cost each action's calls by its stated cost, or else its price, or else its log's own costs.

    `dollars` is the user's word on their unit. Without it, they are dollars if prices or logs say so.
    """
    stated = [log for log in logs if log.name in costs]
    priced = [log for log in logs if log.name in prices and log.name not in costs]
    rest = [log for log in logs if log.name not in {*costs, *prices}]
    logged = [log for log in rest if _has_costs(log)]
    uncosted = [log for log in rest if not _has_costs(log)]
    if uncosted and (stated or priced or logged):
        raise InputError(*(_lacks(log, "has no cost, and other actions do") for log in uncosted))
    if uncosted:
        return _all_free(logs)

    # A bare number is in whatever unit the log's own costs are; zero is in any.
    has_bare_numbers = any(costs[log.name] for log in stated)
    seem_dollars = all(log.dollars for log in logged) if logged else not has_bare_numbers
    in_dollars = seem_dollars if dollars is None else dollars
    per_token = _PER_MILLION if seem_dollars or in_dollars else 1.0
    by_action = {log.name: pd.Series(float(costs[log.name]), log.records.index) for log in stated}
    by_action |= {log.name: _billed(log, prices[log.name]) * per_token for log in priced}
    by_action |= {log.name: _logged(log) for log in logged}

    means = pd.Series({log.name: by_action[log.name].mean() for log in logs})
    unit = means[means > 0].min() if means.any() else 1.0  # a free action cannot be the unit
    in_dollars = in_dollars and bool(means.any())

    notes = list(filter(None, (_cache_note(log, prices[log.name]) for log in priced)))
    mean_costs = ", ".join(f"{name} {mean / unit:.3g}" for name, mean in means.items())
    notes.append(f"Mean costs: {mean_costs}.")
    if in_dollars:
        notes.append(_unit_note(unit, bool(priced), bool(logged), has_bare_numbers))
    elif means.any() and dollars is None:
        notes.append("Costs are not taken as dollars. If they are, add --dollars to see bills.")
    warnings = []
    if priced and per_token == 1 and dollars is None:
        warnings.append(
            "prices were taken for one token, in the unit of the other actions' costs. If those "
            "are dollars a call, and prices are dollars a million tokens, add --dollars."
        )
    scaled = {name: cost / unit for name, cost in by_action.items()}
    return ScaledCosts(scaled, float(unit) if in_dollars else None, notes, warnings)


def _has_costs(log: Log) -> bool:
    return "cost" in log.records and bool(log.records["cost"].notna().any())


def _all_free(logs: Sequence[Log]) -> ScaledCosts:
    note = "No costs: every action is taken to be free. Give --cost or --price."
    warnings = [f"{log}: {log.cost_gap}" for log in logs if log.cost_gap]
    return ScaledCosts({}, None, [note], warnings)


def _unit_note(unit: float, has_prices: bool, has_logged: bool, has_bare_numbers: bool) -> str:
    """Say what a cost of 1 is in dollars, and on what assumptions."""
    assumptions = []
    if has_prices:
        assumptions.append("prices as dollars a million tokens")
    if has_logged:
        assumptions.append("the logged costs as dollars")
    if has_bare_numbers:
        assumptions.append("--cost as dollars a call")
    amount = np.format_float_positional(unit, 3, fractional=False, trim="-")
    return f"A cost of 1 is ${amount}, taking {' and '.join(assumptions)} (--no-dollars if not)."


def _billed(log: Log, price: Price) -> pd.Series:
    """Return each call's tokens times their prices."""
    tokens = log.records.reindex(columns=TOKENS).astype(float)
    lacking = tokens.isna().any(axis="columns")
    if lacking.any():
        which = f"{lacking.sum():,} inputs, such as {lacking.idxmax()!r},"
        raise InputError(_lacks(log, f"{which} have no token counts"))
    bill = tokens @ list(price[:2])
    for kind, cache_price in zip(CACHE_TOKENS, price[2:], strict=False):
        bill += _count(log, kind) * (cache_price - price[0])
    return bill


def _cache_note(log: Log, price: Price) -> str | None:
    """Return a note if some of a log's tokens went through a cache that `price` has no rate for."""
    unpriced = sum(_count(log, kind).sum() for kind in CACHE_TOKENS[len(price) - 2 :])
    if not unpriced:
        return None
    return (
        f"{log.name}: {unpriced / log.records['input_tokens'].sum():.0%} of its input tokens went "
        f"through a cache, and are billed as any input; --price {log.name}=IN,OUT,READ,WRITE prices them."
    )


def _count(log: Log, kind: str) -> pd.Series:
    """Return each call's tokens of this kind, with 0 where the log has none."""
    return log.records.reindex(columns=[kind])[kind].astype(float).fillna(0)


def _logged(log: Log) -> pd.Series:
    """Return the log's own costs. Every call must have one."""
    cost = to_numbers(log.records["cost"])[0]
    lacking = ~(np.isfinite(cost) & (cost >= 0))
    if lacking.any():
        which = f"{lacking.sum():,} inputs, such as {lacking.idxmax()!r},"
        cell = log.records["cost"][lacking].iloc[0]
        example = "" if pd.isna(cell) else f" (it has {str(cell)!r})"
        raise InputError(_lacks(log, f"{which} have no cost of 0 or more{example}"))
    return cost


def _lacks(log: Log, problem: str) -> str:
    """Word a problem with a log's costs, with the flags that would mend it."""
    counted = log.records.reindex(columns=TOKENS).notna().all(axis=None)
    price = f" or --price {log.name}=IN,OUT" if counted else ""
    return f"{log}: {problem}; give --cost {log.name}=COST (0 if it is free){price}. {log.cost_gap}".strip()
