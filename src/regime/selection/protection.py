"""Forecasts the held-out test, and decides which segments each rung keeps on the baseline.

`PlannedTest` forecasts any constraint's test. ladder.py uses it to rank mixes when the goal has a
deadline. `guards` uses it to find the protected segments whose floors a rung would not pass. A
rung's *guard* keeps those segments on the baseline.

A *slack* is how far inside a constraint's limit a row is. Like the ladder, all this is a guess from
the learning rows. A bad guess costs money, never validity.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from regime.arrays import Bools, Floats, Ints
from regime.certification.betting import rows_to_pass
from regime.runtime.goal import Goal
from regime.runtime.policy import Guard
from regime.selection.promises import levels_of
from regime.table.outcomes import Outcomes

_LEAST_SAVING = 0.01  # of the bill. A guarded rung that saves less is not worth a test
_ROUNDING = 1e-9


class PlannedTest(NamedTuple):
    """What is known beforehand of the test on the held-out rows."""

    rows: int
    delta: float
    largest_group: int

    def lacks(self, mean: Floats, variance: Floats, seen: Floats | int, learned: int) -> Floats:
        """Estimate the rows that a constraint needs to pass, as a multiple of the test's rows.

        Above 1, the test will have too few. The constraint's slack had this mean and variance on
        `seen` of the `learned` rows. That mean is itself in doubt, which counts as more variance.
        """
        rows_in_test = seen * self.rows / learned
        spread = np.sqrt(variance * (1 + self.rows / learned))
        size = self.largest_group
        with np.errstate(divide="ignore"):
            return rows_to_pass(mean / size, spread / size, self.delta) / rows_in_test

    def log_chance(self, lead: Floats, learned: int) -> Floats:
        """Estimate the log of the chance that each mix passes one constraint on the held-out rows.

        The ladder ranks its mixes by this when the goal has a deadline. The constraint is a
        deadline or the limit on overall accuracy, never a segment's floor.

        `lead` is how far inside the limit each mix was on the `learned` rows, in standard
        deviations of one row.
        """
        expected = lead * np.sqrt(self.rows / self.largest_group) + ndtri(self.delta)
        return log_ndtr(expected / np.sqrt(1 + self.rows / learned))


class Rungs(NamedTuple):
    """What each rung does on each learning row, with no segment kept back."""

    change: Floats  # (rungs, n) in accuracy
    cost: Floats  # (rungs, n)
    differs: Floats  # (rungs,) the share of requests that a random draw does not give the baseline


def guards(rungs: Rungs, goal: Goal, outcomes: Outcomes, test: PlannedTest) -> dict[int, Guard]:
    """Return the guard of each rung that is still worth testing, by the rung's number and in order.

    The first failure ends the test. So the rungs before the one that is likely to be the last share its
    guard, which makes them surer to pass than it is.
    """
    protection = _Protection(rungs, goal, outcomes, test)
    if goal.minimise == "bill":
        worth_testing, kept = protection.under_a_floor()
    else:
        worth_testing, kept = protection.under_a_budget()
    return {int(rung): protection.guard(kept[rung]) for rung in worth_testing}


class _Protection:
    """A ladder against the goal's floors. `kept`, (rungs, segments), marks what stays on the baseline."""

    def __init__(self, rungs: Rungs, goal: Goal, outcomes: Outcomes, test: PlannedTest) -> None:
        self._rungs = rungs
        self._limit = goal.limit
        self._test = test
        self._baseline_cost = outcomes.cost[:, outcomes.actions.index(goal.baseline)]
        self._segments = [floor.segment for floor in goal.constraints if floor.segment]
        self._floors = np.array([floor.limit for floor in goal.constraints if floor.segment])
        self._inside = np.array([outcomes.inside(segment) for segment in self._segments])
        columns = dict.fromkeys(segment.column for segment in self._segments)
        self._levels = {column: levels_of(column, outcomes) for column in columns}

    def under_a_floor(self) -> tuple[Ints, Bools]:
        """Plan the guards for the least bill: return the rungs worth testing, and `kept`.

        A rung is worth testing if, with its guard, it costs less than every rung before it.
        """
        kept = _too_doubtful(self._rungs, self._inside, self._floors, self._test)
        bill, change = self._bill_and_change(kept)
        guarded = self._rungs._replace(change=change)
        every_row = np.ones((1, change.shape[1]), bool)
        doubtful = _too_doubtful(guarded, every_row, np.array([-self._limit]), self._test)[:, 0]
        # The likely last is the cheapest rung that should pass overall; if none should, the cheapest.
        last = int(np.where(doubtful, bill + bill.max(), bill).argmin())
        kept[:last] |= kept[last]

        bill, _ = self._bill_and_change(kept)
        to_beat = 1 - _LEAST_SAVING
        if bill[0] > 1:  # a deadline makes the ladder start above the baseline's bill
            to_beat = bill[0] + _ROUNDING
        lowest_before = np.minimum.accumulate(np.append(to_beat, bill))[:-1]
        return np.flatnonzero(bill < lowest_before), kept

    def under_a_budget(self) -> tuple[Ints, Bools]:
        """Plan the guards for the most accuracy: return the rungs worth testing, and `kept`.

        The ladder ends at the most accurate rung within the budget, and all rungs take its guard.
        An earlier rung is dropped if it would need to keep more segments on the baseline.
        """
        kept = _too_doubtful(self._rungs, self._inside, self._floors, self._test)
        bill, change = self._bill_and_change(kept)
        affordable = bill <= max(self._limit, bill.min())
        last = int(np.where(affordable, change.mean(axis=1), -np.inf).argmax())
        must_keep_more = (kept & ~kept[last]).any(axis=1)
        kept[:] = kept[last]
        return np.flatnonzero(~must_keep_more[: last + 1]), kept

    def guard(self, kept: Bools) -> Guard:
        """Return the guard that keeps these segments on the baseline, and any level that is new."""
        kept_levels = {
            (segment.column, segment.level)
            for segment, is_kept in zip(self._segments, kept, strict=True)
            if is_kept
        }
        free = {}
        for column, levels in self._levels.items():
            free[column] = tuple(level for level in levels if (column, level) not in kept_levels)
        return Guard(free=free)

    def _bill_and_change(self, kept: Bools) -> tuple[Floats, Floats]:
        """Return each guarded rung's share of the bill, and its change in accuracy on each row."""
        free = ~(kept @ self._inside)
        cost = np.where(free, self._rungs.cost, self._baseline_cost)
        return cost.sum(axis=1) / self._baseline_cost.sum(), self._rungs.change * free


def _too_doubtful(rungs: Rungs, inside: Bools, floors: Floats, test: PlannedTest) -> Bools:
    """(rungs, segments): whether the test will have too few rows to pass the segment's floor.

    `inside` is (segments, n). A floor is a change of accuracy, so it is negative.
    """
    seen = np.maximum(inside.sum(axis=1), 1)
    mean = rungs.change @ inside.T / seen
    mean_square = rungs.change**2 @ inside.T / seen
    differs = rungs.differs[:, None]
    can_break = differs + floors > 0
    # The test scales a slack by its worst case, in which every request that differs is lost.
    worst = np.maximum(differs + floors, _ROUNDING)
    one_more_loss = differs**2 / seen
    variance = (mean_square - mean**2 + one_more_loss) / worst**2
    lacks = test.lacks((mean - floors) / worst, variance, seen, inside.shape[1])
    return (lacks > 1) & can_break
