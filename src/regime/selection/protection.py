"""Which protected segments each rung keeps on the baseline: those that would not pass their test.

Like the ladder, this is a guess from the learning rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from regime.arrays import Bools, Floats
from regime.certification.betting import rows_to_pass
from regime.runtime.goal import Goal
from regime.runtime.policy import Guard
from regime.table.outcomes import Outcomes

_LEAST_SAVING = 0.01


class Test(NamedTuple):
    """What is known of the test to come."""

    rows: int
    delta: float
    largest_group: int

    def lacks(self, mean: Floats, variance: Floats, seen: Floats | int, learned: int) -> Floats:
        """How many times its rows a slack needs, that has these moments on `seen` of the learning rows.

        The mean is itself in doubt, by as much as if the test had fewer rows.
        """
        rows, size = seen * self.rows / learned, self.largest_group
        doubt = variance * (1 + self.rows / learned)
        with np.errstate(divide="ignore"):
            return rows_to_pass(mean / size, np.sqrt(doubt) / size, self.delta) / rows

    def log_chance(self, lead: Floats, learned: int) -> Floats:
        """Of passing, for a slack whose mean was `lead` standard deviations on `learned` rows."""
        expected = lead * np.sqrt(self.rows / self.largest_group) + ndtri(self.delta)
        return log_ndtr(expected / np.sqrt(1 + self.rows / learned))


class Rungs(NamedTuple):
    """What each rung does on each learning row, with no segment kept back."""

    change: Floats  # (rungs, n) in accuracy
    cost: Floats  # (rungs, n)
    differs: Floats  # (rungs,) the share of requests that a random draw does not give the baseline


def guards(rungs: Rungs, goal: Goal, outcomes: Outcomes, test: Test) -> dict[int, Guard]:
    """The rungs that are still worth testing, in order, each with its guard.

    The first failure ends the test, so the rungs before the likely last share its guard. They are
    then surer to pass than it is.
    """
    floors = [own for own in goal.constraints if own.segment]
    inside = np.array([outcomes.inside(own.segment) for own in floors if own.segment])
    limits, count = np.array([own.limit for own in floors]), len(outcomes)
    kept = _too_doubtful(rungs, inside, limits, test)
    full = outcomes.cost[:, outcomes.actions.index(goal.baseline)]

    def figures(kept: Bools) -> tuple[Floats, Floats]:
        free = ~(kept @ inside)
        return np.where(free, rungs.cost, full).sum(axis=1) / full.sum(), rungs.change * free

    bill, change = figures(kept)
    if goal.minimise == "bill":
        whole = Rungs(change, rungs.cost, rungs.differs)
        likely = ~_too_doubtful(whole, np.ones((1, count), bool), np.array([-goal.limit]), test)[
            :, 0
        ]
        last = int(np.where(likely, bill, bill + bill.max()).argmin())
        kept[:last] |= kept[last]
        bill = figures(kept)[0]
        before = np.minimum.accumulate(
            np.append(max(1 - _LEAST_SAVING, bill[0] * (bill[0] > 1) + 1e-9), bill)
        )
        order = np.flatnonzero(bill < before[:-1])
    else:
        within = bill <= max(goal.limit, bill.min())
        last = int(np.where(within, change.mean(axis=1), -np.inf).argmax())
        order = np.flatnonzero(~(kept & ~kept[last]).any(axis=1)[: last + 1])
        kept[:] = kept[last]
    segments = [own.segment for own in floors if own.segment]
    seen = {own.column: sorted(set(outcomes.labels(own.column))) for own in segments}

    def guard(held: Sequence[bool]) -> Guard:
        back = {(own.column, own.level) for own, hold in zip(segments, held, strict=True) if hold}
        return Guard(
            free={c: tuple(v for v in own if (c, v) not in back) for c, own in seen.items()}
        )

    return {int(at): guard(kept[at]) for at in order}


def _too_doubtful(rungs: Rungs, inside: Bools, limits: Floats, test: Test) -> Bools:
    """(rungs, segments)"""
    seen = np.maximum(inside.sum(axis=1), 1)
    mean, square = (own @ inside.T / seen for own in (rungs.change, rungs.change**2))
    differs = rungs.differs[:, None]
    worst = np.maximum(differs + limits, 1e-9)
    variance = (square - mean**2 + differs**2 / seen) / worst**2
    lacks = test.lacks((mean - limits) / worst, variance, seen, inside.shape[1])
    return (lacks > 1) & (differs + limits > 0)
