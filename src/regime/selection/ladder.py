"""Builds a goal's ladder: policies in the order in which they are tested, the likeliest to pass first.

Each rung is a *mix*: a random draw gives a share of the requests to one option (see options.py), and the
rest to one fixed action. A figure of every mix is an array (shares, options, actions).

Everything here is a guess from the learning rows. A bad guess costs money, never validity.

*Under max_drop*, the goal is the least bill that keeps the overall accuracy. *Under a budget*, it is
the most accuracy for a bill. A mix's *merit* is the score that ranks it against mixes of a like
bill.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from regime.arrays import Floats, Ints
from regime.runtime.goal import Constraint, Goal
from regime.runtime.policy import Lottery
from regime.selection.candidates import LearningRows, Pick, Plan
from regime.selection.crossfit import Shortlist
from regime.selection.options import RungOptions, rung_options
from regime.selection.protection import PlannedTest, Rungs, guards
from regime.table.outcomes import Outcomes

# The option's share, in whole percents, which are easier to read and to check. It falls from 100%, so
# its index is the percent that the fixed action gets.
_SHARES = np.arange(100, 0, -1) / 100
_SHARE = _SHARES[:, None, None]
_MOST_RUNGS = 100
_FEWEST_PERCENT = 5  # a smaller saving is not worth a controller, nor a smaller draw a second rule
_DIGITS = 9  # bills and merits that agree this far are tied

# Under a deadline.
_BASELINE_ON_TIME = 0.8  # with a smaller chance to pass than this, the baseline may be too slow
_SURELY_ON_TIME = 0.99  # a rung with this chance to pass stands in no other's way
_LEAST_LEAD = 0.001  # in accuracy, over the worst mix, so that every lead has a logarithm


class _Mixes(NamedTuple):
    """Some mixes, by their indices."""

    percent_drawn: Ints  # to the fixed action
    option: Ints
    action: Ints


def ladder(
    shortlist: Shortlist,
    outcomes: Outcomes,
    goal: Goal,
    steps: int,
    key: str | None,
    test: PlannedTest,
) -> list[Pick]:
    """Return the best mix for each of a range of bills.

    Under max_drop the bills fall from the baseline's, and the best is the surest to keep the floor. Under
    a budget they rise from the cheapest, and the best is the most accurate.

    `outcomes` are those of the shortlist's rows, as they were measured. `key` is what the mixes draw by.
    """
    options = rung_options(shortlist, outcomes, goal, steps)
    if goal.minimise == "bill":
        mixes = _mixes_under_a_floor(options, outcomes, goal, test)
    else:
        mixes = _mixes_under_a_budget(options, outcomes, goal, test)
    rungs = _as_picks(mixes, options, shortlist.rows, key)
    if rungs and goal.protected:
        return _guarded(rungs, mixes, options, outcomes, goal, test)
    return rungs


def chances_to_lead(correct: Floats) -> Floats:
    """Estimate each action's chance of being the most accurate in a table that begins with these rows."""
    rows = len(correct)
    accuracy = correct.mean(axis=0)
    covariance = np.atleast_2d(np.cov(correct.T))
    # Of the difference between each pair of actions.
    variance = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    error = np.sqrt((variance + 1 / rows) / rows)
    chances = ndtr((accuracy[:, None] - accuracy) / error).prod(axis=1) + 1e-12  # none is 0
    return chances / chances.sum()


def _mixes_under_a_floor(
    options: RungOptions, outcomes: Outcomes, goal: Goal, test: PlannedTest
) -> _Mixes:
    """Return the mixes that are surest to keep the floor, the dearest first."""
    bill = _mixed(options.bill, options)
    lead = (goal.limit + _mixed(options.change, options)) / _spread(options)
    merit = _without_pointless(lead, options)
    highest_bill = 1 - _FEWEST_PERCENT / 100

    on_time = _log_chance_on_time(goal, options, test)
    if on_time is not None:
        # One late rung ends the test for all after it, so a rung counts only as far as it will pass.
        allowed = np.isfinite(merit)
        merit = np.where(allowed, on_time + test.log_chance(merit, len(outcomes)), -np.inf)
        bill = np.where(allowed, bill, np.inf)
        baseline = outcomes.actions.index(goal.baseline)
        if on_time[0, baseline, 0] < np.log(_BASELINE_ON_TIME):
            highest_bill = bill[allowed].max()  # to be on time, any bill will do

    best = _best_within(bill.ravel(), merit.ravel(), highest_bill)
    return _Mixes(*np.unravel_index(best[::-1], bill.shape))


def _mixes_under_a_budget(
    options: RungOptions, outcomes: Outcomes, goal: Goal, test: PlannedTest
) -> _Mixes:
    """Return the most accurate mixes, the cheapest first. If none is within the budget, the cheapest."""
    bill = _mixed(options.bill, options)
    standard_error = _spread(options) / len(outcomes) ** 0.5
    merit = _without_pointless(_mixed(options.change, options) - standard_error, options)

    on_time = _log_chance_on_time(goal, options, test)
    if on_time is not None:
        # One late rung ends the test for all after it, so a rung counts only as far as it will pass.
        allowed = np.isfinite(merit)
        lead = np.maximum(merit - merit[allowed].min(), _LEAST_LEAD)
        merit = np.where(allowed, on_time + np.log(lead), -np.inf)
        bill = np.where(allowed, bill, np.inf)

    best = _best_within(bill.ravel(), merit.ravel(), goal.limit)
    if not len(best):
        best = np.array([bill.argmin()])
    if on_time is not None:
        # A rung that is likelier to be late than the last one would only stand in its way.
        chances = on_time.ravel()[best]
        best = best[chances >= min(chances[-1], np.log(_SURELY_ON_TIME))]
    return _Mixes(*np.unravel_index(best, bill.shape))


def _mixed(values: Floats, options: RungOptions, power: int = 1) -> Floats:
    """Mix a figure of each option with that of each fixed action. A second moment has a `power` of 2."""
    fixed = values[: options.fixed_count]
    return _SHARE**power * values[:, None] + (1 - _SHARE) ** power * fixed


def _mixed_square(squares: Floats, products: Floats, options: RungOptions) -> Floats:
    """Return each mix's second moment, from the options' and their `products` with the fixed actions."""
    return _mixed(squares, options, power=2) + 2 * _SHARE * (1 - _SHARE) * products


def _spread(options: RungOptions) -> Floats:
    """Return the standard deviation of one row's change in accuracy under each mix. It is never 0."""
    variance = _mixed_square(options.variance, options.covariance, options)
    return np.sqrt(np.maximum(variance, 1e-12))


def _without_pointless(merit: Floats, options: RungOptions) -> Floats:
    """Rule out, in place, an action mixed with itself and a tiny draw before a learned candidate.

    Their merit becomes −∞.
    """
    fixed = options.fixed_count
    merit[1:, :fixed][:, np.eye(fixed, dtype=bool)] = -np.inf  # an action mixed with itself
    merit[1:_FEWEST_PERCENT, fixed:] = -np.inf  # a tiny draw in front of a learned candidate
    return merit


def _log_chance_on_time(goal: Goal, options: RungOptions, test: PlannedTest) -> Floats | None:
    """Return the log of each mix's chance of passing all the deadlines, or None if there are none."""
    deadlines = [constraint for constraint in goal.constraints if constraint.seconds]
    if not deadlines:
        return None
    return np.sum([_log_chance_of(deadline, options, test) for deadline in deadlines], axis=0)


def _log_chance_of(deadline: Constraint, options: RungOptions, test: PlannedTest) -> Floats:
    """Return the log of each mix's chance of passing the test of one deadline."""
    assert deadline.seconds
    late = options.seconds_by_row > deadline.seconds
    rows = late.shape[1]
    share_late = late.mean(axis=1)
    both_late = late.astype(float) @ late[: options.fixed_count].T / rows
    mean = _mixed(share_late, options)
    mean_square = _mixed_square(share_late, both_late, options)
    variance = mean_square - mean**2 + 1 / rows  # as if one more row had been late
    return test.log_chance((1 - mean - deadline.limit) / np.sqrt(variance), rows)


def _best_within(bill: Floats, merit: Floats, highest_bill: float) -> Ints:
    """Return the indices of the best mixes at evenly spaced limits on the bill, the cheapest first.

    The best at a limit has the most merit of those within it. Each mix is listed once.
    """
    by_bill = np.argsort(bill.round(_DIGITS), kind="stable")
    merit = merit[by_bill].round(_DIGITS)
    best_cheaper = np.append(-np.inf, np.maximum.accumulate(merit)[:-1])
    frontier = by_bill[merit > best_cheaper]
    count = _MOST_RUNGS if highest_bill >= bill.min() else 0
    limits = np.linspace(bill.min(), highest_bill, count) + 1e-9
    return frontier[np.unique(np.searchsorted(bill[frontier], limits) - 1)]


def _as_picks(
    mixes: _Mixes, options: RungOptions, rows: LearningRows, key: str | None
) -> list[Pick]:
    """Turn each mix into a pick: its option's plan, behind a random draw if it needs one."""
    simplified = {
        option: _simplified(options.picks[option], rows)
        for option in dict.fromkeys(mixes.option.tolist())
    }
    picks = []
    for percent_drawn, option, action in np.column_stack(mixes).tolist():
        plan, weights = simplified[option]
        drawn_action = rows.outcomes.actions[action]
        if percent_drawn and plan != Plan.always(drawn_action):
            plan = plan.mixed(drawn_action, Lottery(share=percent_drawn / 100, key=key))
        picks.append(Pick(plan, weights))
    return picks


def _simplified(pick: Pick, rows: LearningRows) -> Pick:
    """Replace a pick by a fixed action if, once fitted to all the rows, it takes no other."""
    policy = rows.policy(pick)
    taken = policy.route(rows.training.batch).action
    if np.ptp(taken):
        return pick
    return Pick(Plan.always(policy.actions[taken[0]]), pick.weights)


def _guarded(
    rungs: list[Pick],
    mixes: _Mixes,
    options: RungOptions,
    outcomes: Outcomes,
    goal: Goal,
    test: PlannedTest,
) -> list[Pick]:
    """Make each rung keep some protected segments on the baseline.

    They are those whose floors it, or the likely last rung, might not pass (see `guards`). Rungs
    that are then not worth testing are dropped.
    """
    share = _SHARES[mixes.percent_drawn]
    baseline = outcomes.actions.index(goal.baseline)

    def by_rung(by_option: Floats) -> Floats:
        of_option = share[:, None] * by_option[mixes.option]
        return of_option + (1 - share[:, None]) * by_option[mixes.action]

    differs = share * (mixes.option != baseline) + (1 - share) * (mixes.action != baseline)
    unguarded = Rungs(by_rung(options.change_by_row), by_rung(options.cost_by_row), differs)
    guarded = []
    for number, guard in guards(unguarded, goal, outcomes, test).items():
        plan, weights = rungs[number]
        if differs[number] and all(guard.free.values()):
            guarded.append(Pick(plan.guarded(goal.baseline, guard), weights))
        else:  # every request would go to the baseline
            guarded.append(Pick(Plan.always(goal.baseline), weights))
    return guarded
