"""A goal's ladder: policies in the order in which they are tested, the likeliest to pass first.

Everything here is a guess from the learning rows. A bad guess costs money, never validity.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from regime.arrays import Floats, Ints
from regime.runtime.goal import Constraint, Goal
from regime.runtime.policy import Guard, Lottery
from regime.runtime.pricing import Weights
from regime.selection.candidates import Pick, Plan
from regime.selection.crossfit import CrossFit, Shortlist
from regime.selection.picking import candidates
from regime.selection.protection import Rungs, Test, guards
from regime.selection.search import cost_weights
from regime.table.outcomes import Outcomes

_PRICES = 2.0 ** np.arange(-7, 3)  # of a call to the most accurate action, in wrong answers
_SHARES = np.arange(100, 0, -1) / 100  # whole percents, which are easier to read and to check
_RUNGS = 100
_NEVER = 1e9  # seconds, for a call that has no time
_LIKELY = 0.8  # to pass
_SAFE = 0.99
_LEAST_LEAD = 0.001  # in accuracy, over the worst mix
_FEWEST_PERCENT = 5  # a smaller saving is not worth a controller, nor a smaller draw a second rule
_DIFFERING = 0.5  # under a floor: what a score unlike the baseline's costs, in wrong answers


class _Options(NamedTuple):
    """Every fixed action, and then every learned candidate at every price. Against the baseline."""

    picks: list[Pick]
    bill: Floats  # (options,) as a share; under a budget, with room for the test
    change: Floats  # (options,) in accuracy
    variance: Floats  # (options,) of one row's change
    covariance: Floats  # (options, actions) of that with each fixed action's
    rows: Floats  # (3, options, n): each row's change, cost and seconds; for a goal that needs them


def ladder(
    shortlist: Shortlist, outcomes: Outcomes, goal: Goal, steps: int, key: str | None, test: Test
) -> list[Pick]:
    """For each of a range of bills, the best random mix of one option and one fixed action.

    Under a floor the bills fall from the baseline's, and best is surest to keep the floor. Under a
    budget they rise from the cheapest, and best is most accurate. `outcomes` are the learning rows' as
    they were measured.
    """
    rows, floored = shortlist.rows, goal.minimise == "bill"
    options = _options(shortlist, outcomes, goal, steps)
    fixed, share = slice(len(rows.outcomes.actions)), _SHARES[:, None, None]

    mixed = partial(_mixed, fixed=fixed)
    bill, change = mixed(options.bill), mixed(options.change)
    variance = mixed(options.variance, 2) + 2 * share * (1 - share) * options.covariance
    spread = np.sqrt(np.maximum(variance, 1e-12))
    score = (goal.limit + change) / spread if floored else change - spread / len(rows) ** 0.5
    score[1:, fixed][:, np.eye(fixed.stop, dtype=bool)] = -np.inf  # an action mixed with itself
    score[1:_FEWEST_PERCENT, fixed.stop :] = -np.inf

    most = 1 - _FEWEST_PERCENT / 100 if floored else goal.limit
    baseline = outcomes.actions.index(goal.baseline)
    deadlines = [constraint for constraint in goal.constraints if constraint.seconds]
    on_time = np.zeros(score.shape)  # the logarithm of each mix's chance of passing them all
    if deadlines:
        # One late rung ends the test for all after it, so a rung counts only as far as it will pass.
        allowed = np.isfinite(score)
        for deadline in deadlines:
            on_time += _log_chance_on_time(deadline, options, test)
        if floored:
            score = on_time + test.log_chance(score, len(rows))
        else:
            lead = np.maximum(score - score[allowed].min(), _LEAST_LEAD)
            score = on_time + np.log(lead)
        score = np.where(allowed, score, -np.inf)
        bill = np.where(allowed, bill, np.inf)
        if floored and on_time[0, baseline, 0] < np.log(_LIKELY):
            most = bill[allowed].max()  # the baseline may be too slow, so any bill will do

    best = _best_within(bill.ravel(), score.ravel(), most)
    best = best[::-1] if floored else best if len(best) else np.array([bill.argmin()])
    if not floored:
        # A step that is likelier to be late than the last rung would only stand in its way.
        chances = on_time.ravel()[best]
        best = best[chances >= min(chances[-1], np.log(_SAFE))]

    @cache
    def simplest(option: int) -> Pick:
        """A fixed action, if once fitted to all the rows the option takes no other."""
        policy = rows.policy(pick := options.picks[option])
        taken = policy.route(rows.training.batch).action
        return pick if np.ptp(taken) else Pick(Plan.always(policy.actions[taken[0]]), pick.weights)

    def rung(at: int, option: int, action: int) -> Pick:
        plan, weights = simplest(option)
        other = rows.outcomes.actions[action]
        if at == 0 or plan == Plan.always(other):
            return Pick(plan, weights)
        return Pick(plan.mixed(other, Lottery(share=at / 100, key=key)), weights)

    at, option, action = np.unravel_index(best, bill.shape)
    rungs = list(map(rung, at.tolist(), option.tolist(), action.tolist()))
    if not (rungs and any(own.segment for own in goal.constraints)):
        return rungs
    part = _SHARES[at]
    change, cost, _ = (
        part[:, None] * options.rows[:, option] + (1 - part[:, None]) * options.rows[:, action]
    )
    differs = part * (option != baseline) + (1 - part) * (action != baseline)

    def guarded(place: int, guard: Guard) -> Pick:
        plan, weights = rungs[place]
        saves = differs[place] and all(guard.free.values())
        return Pick(
            plan.guarded(goal.baseline, guard) if saves else Plan.always(goal.baseline), weights
        )

    return list(
        starmap(guarded, guards(Rungs(change, cost, differs), goal, outcomes, test).items())
    )


def _mixed(values: Floats, power: int = 1, *, fixed: slice) -> Floats:
    """(shares, options, actions): a figure of each option, mixed with that of each fixed action."""
    share = _SHARES[:, None, None]
    return share**power * values[:, None] + (1 - share) ** power * values[fixed]


def _log_chance_on_time(deadline: Constraint, options: _Options, test: Test) -> Floats:
    """For each mix, the logarithm of its chance of passing this limit on latency."""
    assert deadline.seconds
    late = options.rows[2] > deadline.seconds
    rows = late.shape[1]
    fixed = slice(options.covariance.shape[1])
    share = _SHARES[:, None, None]
    missed = _mixed(late.mean(axis=1), fixed=fixed)
    both_late = late.astype(float) @ late[fixed].T / rows
    square = _mixed(late.mean(axis=1), 2, fixed=fixed) + 2 * share * (1 - share) * both_late
    variance = square - missed**2 + 1 / rows  # as if one more row had been late
    return test.log_chance((1 - missed - deadline.limit) / np.sqrt(variance), rows)


def chances_to_lead(correct: Floats) -> Floats:
    """Roughly each action's chance of being the most accurate in a table that begins with these rows."""
    mean, covariance = correct.mean(axis=0), np.atleast_2d(np.cov(correct.T))
    variance = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    error = np.sqrt((variance + 1 / len(correct)) / len(correct))
    chances = ndtr((mean[:, None] - mean) / error).prod(axis=1) + 1e-12
    return chances / chances.sum()


def _best_within(bill: Floats, score: Floats, most: float) -> Ints:
    """The mixes that score best within each of `_RUNGS` bills up to `most`, the cheapest first."""
    order = np.argsort(bill.round(9), kind="stable")
    score = score[order].round(9)
    records = order[score > np.append(-np.inf, np.maximum.accumulate(score)[:-1])]
    levels = np.linspace(bill.min(), most, _RUNGS if most >= bill.min() else 0)
    return records[np.unique(np.searchsorted(bill[records], levels + 1e-9) - 1)]


def _options(shortlist: Shortlist, outcomes: Outcomes, goal: Goal, steps: int) -> _Options:
    rows, traced = shortlist.rows, bool(goal.beyond_the_average)
    baseline, count = outcomes.actions.index(goal.baseline), len(rows)
    fixed = (outcomes.correct - outcomes.correct[:, [baseline]]).T
    centred = fixed - fixed.mean(axis=1, keepdims=True)
    # Under a floor, `risk` here is whether an answer's score differs from the baseline's. Each such
    # row is noise in the test, even where it is a win, so a policy that avoids them gets further.
    penalty = _DIFFERING * (goal.minimise == "bill")

    def moments(measured: Floats, expected: Floats, extra: Floats) -> tuple[Floats, ...]:
        return extra, expected, measured.var(axis=1) + 1 / count, measured @ centred.T / count

    cost = outcomes.cost.mean(axis=0)
    picks = [Pick(Plan.always(action), Weights(1, 0, 0)) for action in outcomes.actions]
    found = [moments(fixed, fixed.mean(axis=1), cost - cost[baseline])]
    found[0][2][baseline] = 0
    seconds = outcomes.source_cost * 0 if outcomes.seconds is None else outcomes.seconds
    each = outcomes.source_cost, np.nan_to_num(seconds, nan=_NEVER)
    by_row = [np.array([fixed, *(own.T[: len(fixed)] for own in each)])]
    for price in cost_weights(rows, _PRICES) if shortlist.chains else ():
        crossfit = CrossFit(shortlist, Weights(1, penalty, float(price)), baseline, traced=traced)
        effects, makers, _ = candidates(crossfit, steps)
        # Take the weight on differing back out, to leave the change in accuracy.
        measured = effects[0] / (1 - penalty * np.sign(effects[0]))
        expected = crossfit.blend(effects).mean(axis=1) + penalty * np.abs(measured).mean(axis=1)
        extra = effects[2].mean(axis=1, dtype=float)
        if traced:
            by_row.append(np.array([measured, *(crossfit.along(effects, own) for own in each)]))
            extra = by_row[-1][1].mean(axis=1) - cost[baseline]
        found.append(moments(measured, expected, extra))
        picks += [Pick(make(), crossfit.weights) for make in makers]
    extra, change, variance, covariance = map(np.concatenate, zip(*found, strict=True))
    if goal.minimise != "bill":
        # The test must rule out a rare dear call, and so allows for about three in the held-out rows.
        caps = dict(zip(outcomes.sources, outcomes.source_cost.max(axis=0), strict=True))
        extra += [2 / count * _dearest(pick.plan, caps, outcomes.actions) for pick in picks]
    bill = 1 + extra / (cost[baseline] or 1)
    return _Options(picks, bill, change, variance, covariance, np.concatenate(by_row, axis=1))


def _dearest(plan: Plan, caps: Mapping[str, float], actions: Sequence[str]) -> float:
    return max(
        sum(caps[source] for source in sorted({*move.needs, action}))
        for move in plan.moves
        for action in ([move.answer] if isinstance(move.answer, str) else move.among or actions)
    )
