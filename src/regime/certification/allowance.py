"""Decides what share of an agent's tasks each candidate model gets. The baseline gets the rest.

A candidate's *loss* is how much less often its tasks succeed than the baseline's, and its *bound*
is the most that this can be. Shares keep a limit if the sum of share times bound is within it. That
limit is the *allowance*, and keeping it alone makes the shares safe.

The rest of this file guesses which of the safe shares will save the most, and can only cost money.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from regime.arrays import Floats

CONTROL = 0.03  # of the tasks, that stay on the baseline whatever is proved
_GUESSES = 400
_SPREAD = 0.47  # of an outcome
_USUAL_LOSS = 0.08  # of a candidate, before any task
_LOSS_DOUBT = 0.15
_COST_SPREAD = 1.0  # of a task's cost, over its mean
_PRICE_IS_WORTH = 2  # tasks, as evidence of what a task costs
_BOUND_ERRORS = 2.7  # standard errors, by which a bound lies above its estimate
_BUDGET_ERRORS = 2  # standard errors of a cost, kept in hand under a budget
_FORESIGHT = 4  # it plans for so many times the tasks that there have been
_LEAST_FORESIGHT = 10_000  # tasks
# The allowance goes by a power of each candidate's chance of being the best. The power falls from 3
# to 1: at first it is too small to spread, and later a mistaken favourite costs more than a search.
_EARLY_FOCUS = 2
_FOCUS_FADES = 5000  # tasks
_TINY = 1e-9


@dataclass(frozen=True)
class Prospects:
    """What is known of each candidate."""

    bound: Floats  # on its loss a task
    loss: Floats  # estimated
    error: Floats  # that estimate's standard error
    cost: Floats  # of a task, as a share of the baseline's
    cost_error: Floats  # its standard error, as a share of it
    tasks: int  # so far, on all arms


def relative_cost(costs: Floats, baseline_costs: Floats, by_price: float) -> tuple[float, float]:
    """Estimate a task's cost as a share of the baseline's, and the relative error of that estimate.

    `by_price` is the share that the prices suggest. It stands in until tasks have run.
    """
    if not baseline_costs.sum():
        return by_price, _COST_SPREAD
    count = len(costs) + _PRICE_IS_WORTH
    cost = (costs.sum() / baseline_costs.mean() + _PRICE_IS_WORTH * by_price) / count
    variance = _relative_variance(costs) / count
    variance += _relative_variance(baseline_costs) / len(baseline_costs)
    return float(cost), float(np.sqrt(variance))


def within_drop(prospects: Prospects, max_drop: float) -> Floats:
    """Return each candidate's share of the tasks, for the least bill that loses at most `max_drop`.

    It averages one safe plan for each candidate, and favours those likeliest to save most in the
    end.
    """
    losses, costs = _guesses(prospects)
    bounds = np.maximum(prospects.bound, _TINY)
    most = 1 - CONTROL
    # What each would be allowed later on, were it given the whole allowance until then.
    ahead = max(_FORESIGHT * prospects.tasks, _LEAST_FORESIGHT)
    later = np.minimum(max_drop / bounds, most) + np.zeros_like(losses)
    for _ in range(3):
        precision = prospects.error**-2 + ahead * later * (1 - later / 2) / 2 / _SPREAD**2
        later_bounds = losses + _BOUND_ERRORS / np.sqrt(precision + _TINY)
        later = np.minimum(max_drop / np.clip(later_bounds, _TINY, 1), most)
    savings = later * (1 - costs)
    worthwhile = savings.max(axis=1) > 0
    if not worthwhile.any():
        return np.zeros(len(bounds))
    focus = 1 + _EARLY_FOCUS / (1 + prospects.tasks / _FOCUS_FADES)
    wins = np.bincount(savings.argmax(axis=1)[worthwhile], minlength=len(bounds)) ** focus
    plans = [
        _plan_around(candidate, bounds, 1 - prospects.cost, max_drop)
        for candidate in range(len(bounds))
    ]
    shares: Floats = worthwhile.mean() * (wins / wins.sum()) @ np.array(plans)
    return shares


def within_budget(prospects: Prospects, budget: float) -> Floats:
    """Return each candidate's share of the tasks, for the least loss within the budget.

    If no shares fit the budget, it returns those with the least bill.
    """
    losses, _ = _guesses(prospects)
    careful_costs = prospects.cost * (1 + _BUDGET_ERRORS * np.minimum(prospects.cost_error, 1))
    plans = _plans_within(careful_costs, budget)
    if not len(plans):
        cheapest = np.arange(len(careful_costs)) == prospects.cost.argmin()
        return (1 - CONTROL) * (cheapest & (prospects.cost < 1))
    shares: Floats = plans[(losses @ plans.T).argmin(axis=1)].mean(axis=0)
    return shares


def scaled_to_keep(shares: Floats, bounds: Floats, max_drop: float) -> Floats:
    """Lower all the shares alike, until the bounds prove them safe."""
    at_stake = float(shares @ bounds)
    if at_stake <= max_drop:
        return shares
    return shares * max_drop / at_stake


def _relative_variance(costs: Floats) -> float:
    """Estimate the variance of a task's cost over its squared mean.

    While tasks are few, it stays near a usual value.
    """
    if not costs.sum():
        return _COST_SPREAD**2
    squares = float(((costs / costs.mean() - 1) ** 2).sum())
    return (squares + _PRICE_IS_WORTH * _COST_SPREAD**2) / (len(costs) + _PRICE_IS_WORTH)


@cache
def _noise(candidates: int) -> Floats:
    """Return the normal noise for `_guesses`.

    It is fixed, so the same evidence gives the same shares.
    """
    return np.random.default_rng(0).standard_normal((2, _GUESSES, candidates))


def _guesses(prospects: Prospects) -> tuple[Floats, Floats]:
    """Draw losses and costs that the evidence leaves likely, each (guesses, candidates)."""
    loss_noise, cost_noise = _noise(len(prospects.bound))
    measured = prospects.error**-2
    precision = measured + 1 / _LOSS_DOUBT**2
    likeliest = (measured * prospects.loss + _USUAL_LOSS / _LOSS_DOUBT**2) / precision
    losses = likeliest + loss_noise / np.sqrt(precision)
    return losses, prospects.cost * np.exp(cost_noise * prospects.cost_error)


def _plan_around(candidate: int, bounds: Floats, savings: Floats, max_drop: float) -> Floats:
    """Return the safe shares that save most, with this candidate and at most one other."""
    most = 1 - CONTROL
    best: Floats = np.zeros(len(bounds))
    best[candidate] = min(max_drop / bounds[candidate], most)
    for other in range(len(bounds)):
        pair = _filling_pair(candidate, other, bounds, max_drop)
        if pair is not None and pair @ savings > best @ savings:
            best = pair
    return best


def _plans_within(costs: Floats, budget: float) -> Floats:
    """(plans, candidates): list the extreme ways to share out tasks with a bill within the budget.

    Each uses at most two candidates. The shares of least loss are always among them.
    """
    most = 1 - CONTROL
    extra_costs = costs - 1
    plans: list[Floats] = []
    for candidate, alone in enumerate(np.eye(len(costs))):
        if most * extra_costs[candidate] <= budget - 1:
            plans.append(most * alone)
            if budget < 1:
                plans.append((budget - 1) / extra_costs[candidate] * alone)
        pairs = (
            _filling_pair(candidate, other, extra_costs, budget - 1) for other in range(candidate)
        )
        plans += [pair for pair in pairs if pair is not None]
    if budget >= 1:
        plans.append(np.zeros(len(costs)))
    return np.array(plans)


def _filling_pair(one: int, other: int, prices: Floats, total: float) -> Floats | None:
    """Split all tasks but `CONTROL` between two candidates, so that shares × prices is `total`.

    Returns None if no split does that. `prices` are bounds on loss, or extra costs.
    """
    most = 1 - CONTROL
    if prices[one] == prices[other]:
        return None
    share = (total - most * prices[other]) / (prices[one] - prices[other])
    if not 0 < share < most:
        return None
    shares = np.zeros(len(prices))
    shares[one] = share
    shares[other] = most - share
    return shares
