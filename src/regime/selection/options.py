"""What a ladder's rungs are mixed from: every fixed action, and every candidate at every price.

Each such *option* is measured against the baseline, on learning rows that it was not fitted to.

A *price* is what a call to the most accurate action is worth, in wrong answers. *Under max_drop*,
the goal is the least bill that keeps the overall accuracy.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats
from regime.runtime.goal import Goal
from regime.runtime.pricing import Weights
from regime.selection.candidates import Pick, Plan
from regime.selection.crossfit import EXTRA_COST, MEASURED, CrossFit, Shortlist
from regime.selection.picking import candidates
from regime.selection.search import cost_weights
from regime.table.outcomes import Outcomes

_PRICES = 2.0 ** np.arange(-7, 3)  # of a call to the most accurate action, in wrong answers
_NEVER = 1e9  # seconds, for a call that has no time
# Under max_drop, what a score unlike the baseline's costs, in wrong answers. Each such row is noise in
# the test, even where it is a win, so a policy that avoids them gets further.
_DIFFERING = 0.5
# Under a budget, the test must rule out a rare dear call, and so allows for about three in the held-out
# rows. That is this many in the learning rows, which are fewer.
_RARE_DEAR_CALLS = 2


class RungOptions(NamedTuple):
    """The options' figures. The fixed actions come first, in the table's order."""

    picks: list[Pick]
    bill: Floats  # (options,) as a share of the baseline's; under a budget, with room for the test
    change: Floats  # (options,) in accuracy
    variance: Floats  # (options,) of one row's change
    covariance: Floats  # (options, actions) of that change with each fixed action's
    # (options, n) each. They cover the candidates only if the goal protects segments or has deadlines.
    change_by_row: Floats
    cost_by_row: Floats
    seconds_by_row: Floats

    @property
    def fixed_count(self) -> int:
        return self.covariance.shape[1]


class _Moments(NamedTuple):
    extra_cost: Floats
    change: Floats
    variance: Floats
    covariance: Floats


def rung_options(shortlist: Shortlist, outcomes: Outcomes, goal: Goal, steps: int) -> RungOptions:
    """Measure every option. `outcomes` are those of the shortlist's rows, as they were measured."""
    row_count = len(shortlist.rows)
    baseline = outcomes.actions.index(goal.baseline)
    mean_cost = outcomes.cost.mean(axis=0)
    call_cost = outcomes.source_cost
    call_seconds = _call_seconds(outcomes)
    fixed_change = (outcomes.correct - outcomes.correct[:, [baseline]]).T
    fixed_centred = fixed_change - fixed_change.mean(axis=1, keepdims=True)

    def moments_of(change_by_row: Floats, change: Floats, extra_cost: Floats) -> _Moments:
        variance = change_by_row.var(axis=1) + 1 / row_count  # as if one more row had been lost
        return _Moments(extra_cost, change, variance, change_by_row @ fixed_centred.T / row_count)

    picks = [Pick.always(action) for action in outcomes.actions]
    fixed = moments_of(fixed_change, fixed_change.mean(axis=1), mean_cost - mean_cost[baseline])
    fixed.variance[baseline] = 0
    moments = [fixed]
    by_row = [np.array([fixed_change, call_cost.T[: len(picks)], call_seconds.T[: len(picks)]])]

    # Under max_drop, the shortlist's risk is how far an answer's score is from the baseline's.
    risk_weight = _DIFFERING if goal.minimise == "bill" else 0.0
    traced = bool(goal.beyond_the_average)
    prices = cost_weights(shortlist.rows, _PRICES) if shortlist.chains else ()
    for price in prices:
        weights = Weights(1, risk_weight, float(price))
        crossfit = CrossFit(shortlist, weights, baseline, traced=traced)
        effects, plans, _ = candidates(crossfit, steps)
        change_by_row, change = _changes_in_accuracy(crossfit, effects)
        if traced:
            cost_by_row = np.ascontiguousarray(crossfit.along(effects, call_cost))
            seconds_by_row = crossfit.along(effects, call_seconds)
            by_row.append(np.array([change_by_row, cost_by_row, seconds_by_row]))
            # The effects' costs include the fines for late calls, so the real ones are summed anew.
            extra_cost = cost_by_row.mean(axis=1) - mean_cost[baseline]
        else:
            extra_cost = effects[EXTRA_COST].mean(axis=1, dtype=float)
        moments.append(moments_of(change_by_row, change, extra_cost))
        picks += [Pick(make_plan(), weights) for make_plan in plans]

    extra_cost, change, variance, covariance = map(np.concatenate, zip(*moments, strict=True))
    if goal.minimise != "bill":
        caps = dict(zip(outcomes.sources, call_cost.max(axis=0), strict=True))
        dearest = [_dearest_path(pick.plan, caps, outcomes.actions) for pick in picks]
        extra_cost += _RARE_DEAR_CALLS / row_count * np.array(dearest)
    bill = 1 + extra_cost / (mean_cost[baseline] or 1)
    return RungOptions(picks, bill, change, variance, covariance, *np.concatenate(by_row, axis=1))


def _changes_in_accuracy(crossfit: CrossFit, effects: Floats) -> tuple[Floats, Floats]:
    """Return each candidate's measured change on each row, and the estimate of its mean change.

    An effect includes the weight on differing from the baseline, which this takes back out.
    """
    penalty = crossfit.weights.risk
    by_row = effects[MEASURED] / (1 - penalty * np.sign(effects[MEASURED]))
    estimate = crossfit.blend(effects).mean(axis=1) + penalty * np.abs(by_row).mean(axis=1)
    return by_row, estimate


def _call_seconds(outcomes: Outcomes) -> Floats:
    """(n, sources). In a table without times, every call takes none."""
    if outcomes.seconds is None:
        return np.zeros_like(outcomes.source_cost)
    return np.nan_to_num(outcomes.seconds, nan=_NEVER)


def _dearest_path(plan: Plan, caps: Mapping[str, float], actions: Sequence[str]) -> float:
    """Return the most that one request can cost under this plan."""
    bills = []
    for move in plan.moves:
        answers = [move.answer] if isinstance(move.answer, str) else move.among or actions
        for action in answers:
            bills.append(sum(caps[source] for source in sorted({*move.needs, action})))
    return max(bills)
