"""What the labels of a sample of pairs say of the verdict that was frozen with it.

These figures are of the held-out rows: they say what labelling every pair there would show.
`pair_sample` defines *pair*, *reach*, *look* and *lean*.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.audit import statistics
from regime.audit.estimates import Estimate, check, interval
from regime.audit.findings import ENOUGH_TO_OVERTURN
from regime.audit.pair_sample import PairSample
from regime.runtime.certificate import Check, Range, worst

# The pairs from which a range leans on the grader. A grader's error may be twice a row's loss, and
# with fewer pairs, allowing for that costs more than the grader saves.
_ENOUGH_TO_LEAN = 200


@dataclass(frozen=True)
class VerdictCheck:
    """The evidence of a sample of pairs on its verdict, at the end of one round."""

    sample: PairSample
    truth: pd.Series  # by key, the labels' grade
    number: int  # of the look, from 1
    reach: int  # the number of groups that had been drawn by then
    finished: bool

    @classmethod
    def latest(
        cls, sample: PairSample, truth: pd.Series, pending: Collection[str]
    ) -> "VerdictCheck":
        """Return the check of the last round that confirmed or overturned the verdict.

        If none did, return that of the last finished round, or else of the first round.
        """
        looks = sample.looks("verdict") or [0]
        settled = sample.reach("verdict", set(sample.keys()) - set(pending))
        finished = []
        for number, reach in enumerate(looks, 1):
            look = cls(sample, truth, number, reach, finished=True)
            if 0 < reach <= settled or look._overturns_part_way():
                finished.append(look)
        if not finished:
            return cls(sample, truth, 1, looks[0], finished=False)
        decided = (look for look in reversed(finished) if look.survives() is not None)
        return next(decided, finished[-1])

    @property
    def delta(self) -> float:
        return statistics.round_delta(self.sample.design.delta, self.number)

    @cached_property
    def checks(self) -> list[Check]:
        """A check of each limit on accuracy. Any may overturn the verdict, so they share delta."""
        estimates = self._by_limit
        limits = self.sample.design.goal.constraints
        return [
            check(limits[place], estimate, self.delta / len(estimates))
            for place, estimate in estimates.items()
        ]

    @property
    def accuracy_change(self) -> Range:
        """The verdict's change of accuracy on all the held-out rows, by the labels."""
        overall = [limit for limit in self.checks if not limit.segment]
        if overall and overall[0].found:
            return overall[0].found
        return interval(self._estimate(np.ones(len(self.sample.rows), bool)), None, self.delta)

    @property
    def by_grader(self) -> float:
        """The same change, by the grader alone."""
        return float(self.sample.design.departs * self.sample.graded("verdict").mean())

    def survives(self) -> bool | None:
        """Whether the verdict survives the labels, or None while they leave that open."""
        status = worst(["holds", *(limit.status for limit in self.checks)])
        return status == "holds" if self.finished and status != "unknown" else None

    def labels_needed(self) -> int | None:
        """Estimate how many more labels would decide. None once every pair is drawn."""
        drawn = len(self.sample.keys())
        limits = self.sample.design.goal.constraints
        undecided = [
            (estimate.draws, limits[place].limit)
            for (place, estimate), checked in zip(self._by_limit.items(), self.checks, strict=True)
            if checked.status == "unknown"
        ]
        delta = statistics.round_delta(self.sample.design.delta, self.number + 1)
        left = len(self.sample.needed - set(self.sample.keys()))
        return statistics.labels_needed(undecided, drawn, left, delta / len(self.checks))

    def _overturns_part_way(self) -> bool:
        """Whether enough of the round has labels, and those already overturn the verdict."""
        pairs = [pair for pair in self.sample.pairs["verdict"] if pair.group < self.reach]
        labelled = sum(all(key in self.truth.index for key in pair.keys) for pair in pairs)
        return labelled >= max(ENOUGH_TO_OVERTURN * len(pairs), 1) and self.survives() is False

    @cached_property
    def _by_limit(self) -> dict[int, Estimate]:
        """An estimate for each limit on accuracy, by the limit's place in the goal."""
        floors_by_row = self.sample.rows["floors"]
        estimates = {}
        for place in sorted(set().union(*floors_by_row)):
            inside = np.array([place in floors for floors in floors_by_row])
            estimates[place] = self._estimate(inside)
        return estimates

    def _estimate(self, inside: Bools) -> Estimate:
        """Estimate the change of accuracy on these rows: the grader's, corrected by the labels.

        With few pairs drawn, its range ignores the grader's grades of the rows that have a pair.
        """
        graded = self.sample.graded("verdict")
        corrected = self._corrected(inside, graded)
        if self._pairs_drawn >= _ENOUGH_TO_LEAN:
            return corrected
        unaided = self._corrected(inside, np.where(self._has_pair, 0, graded))
        return Estimate(corrected.value, unaided.draws)

    def _corrected(self, inside: Bools, guess: Floats) -> Estimate:
        """Estimate the change on these rows. `guess` stands for a row's change until it has labels."""
        sample = self.sample
        group = sample.rows["group"].to_numpy()
        stake = sample.design.departs * inside / inside.sum()
        paired = self._paired_groups

        def errors(truth: pd.Series) -> Floats:
            """(2, pairs): the least and the most that each pair's labels add to the figure."""
            ends = sample.scores("verdict", truth)
            return np.array([np.bincount(group, stake * (end - guess))[paired] for end in ends])

        no_labels = self.truth.iloc[:0]
        bounds = errors(no_labels)
        least, most = errors(self.truth)
        shifts = np.where((least == most) & (paired < self.reach), least, np.nan)
        return Estimate.of_equal_chances(float(stake @ guess), shifts, bounds, self._pairs_drawn)

    @cached_property
    def _paired_groups(self) -> Ints:
        return np.array([pair.group for pair in self.sample.pairs["verdict"]], int)

    @property
    def _has_pair(self) -> Bools:
        return self.sample.rows["group"].isin(self._paired_groups).to_numpy()

    @property
    def _pairs_drawn(self) -> int:
        return int((self._paired_groups < self.reach).sum())
