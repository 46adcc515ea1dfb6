"""What the labels of single answers say of the losses, the judge and the verdict.

Each estimate is the judge's figure, corrected by the judge's errors on the labelled answers. An
answer's *sign* is how it counts in a figure: positive if its loss is added, negative if subtracted.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Floats
from regime.audit import statistics
from regime.audit.sample import CONTROLLER, AnswerSample
from regime.audit.scale import CORRECT, Scale
from regime.certification import betting
from regime.certification.betting import Draws
from regime.certification.constraints import lower_limit
from regime.runtime.certificate import Check, Range, Status, worst
from regime.runtime.goal import Constraint, Goal

_ROUNDING = 1e-12  # a change of accuracy that is exactly at its limit must pass


class Estimate(NamedTuple):
    """A figure that labels have corrected, with the draws from which its range is found."""

    value: float  # the judge's figure, plus its errors weighted by inverse probability
    draws: Draws

    @classmethod
    def of_equal_chances(
        cls, judged: float, shifts: Floats, bounds: Floats, drawn: int
    ) -> "Estimate":
        """Estimate from the first `drawn` items of a random order. See `statistics.corrected`."""
        if np.isnan(shifts).all():
            least, most = judged + bounds.sum(axis=1)
            nothing = np.zeros(1)
            return cls(judged, Draws(nothing, nothing, [(-1.0, 1.0), (1.0, 1.0)], (least, most)))
        items = len(shifts)
        rank = np.arange(items) / items
        draws = statistics.corrected(judged, shifts, bounds, np.ones(items), rank, drawn)
        return cls(judged + items * float(np.nanmean(shifts)), draws)


def interval(estimate: Estimate, limit: float | None, delta: float) -> Range:
    """Return the estimate's range. An audit may decide either way, so each end has half of `delta`."""
    (ends,) = betting.ranges([estimate.draws], [limit], delta / 2)
    value = estimate.value
    return Range(estimate=value, low=min(ends.low, value), high=max(ends.high, value))


def check(constraint: Constraint, estimate: Estimate, delta: float) -> Check:
    """Test a constraint: it holds or fails only if the whole range is on one side of its limit."""
    ends = interval(estimate, lower_limit(constraint), delta)
    rounding = _ROUNDING if constraint.figure == "accuracy_change" else 0
    status: Status = "unknown"
    if constraint.allows(ends.low + rounding):
        status = "holds"
    elif ends.high < constraint.limit:
        status = "fails"
    return Check(**dict(constraint), status=status, found=ends)


def confusion(scale: Scale, judge_loss: pd.Series, label: pd.Series, weight: pd.Series) -> Floats:
    """Return weighted shares of some answers, by the judge's label (rows) and the audit's (columns).

    The last row is the answers that the judge left unscored, whose loss is NaN.
    """
    losses = np.array([scale.loss(grade.value) for grade in scale.grades])
    nearest = np.abs(judge_loss.to_numpy()[:, None] - losses).argmin(axis=1)
    judged_as = np.where(judge_loss.isna(), -1, nearest)
    # On a scale that lacks "better", a better answer is a correct one.
    labelled_as = pd.Index(scale.values).get_indexer(label).clip(min=0)
    counts = np.zeros((len(losses) + 1, len(losses)))
    np.add.at(counts, (judged_as, labelled_as), weight)
    return counts / counts.sum()


@dataclass(frozen=True)
class AuditRound:
    """The evidence of a sample of single answers, at the end of one round."""

    sample: AnswerSample
    number: int  # of the round, from 1
    truth: pd.Series  # by key: the mean blind label's loss, for drawn items that have one
    total_delta: float

    @property
    def drawn(self) -> int:
        return self.sample.design.rounds[self.number - 1]

    @property
    def delta(self) -> float:
        return statistics.round_delta(self.total_delta, self.number)

    @cached_property
    def chance(self) -> Floats:
        """Each item's chance of being labelled. Skipped items are taken to be like the others."""
        return self.sample.probabilities(self.drawn) * len(self.truth) / self.drawn

    def estimate(self, judged: float, signs: pd.Series, weight: float) -> Estimate:
        """Return the figure `judged`, corrected by the labels.

        The figure must depend on the answers' losses through one term: `weight` × the sum of
        `signs` × loss, divided by the number of rows.
        """
        sample = self.sample
        stakes = signs * weight / sample.design.rows
        least_loss = sample.design.least_loss

        def shifts_if(true_loss: pd.Series | float) -> Floats:
            """Return what each item would add to the figure, were this its true loss."""
            errors = true_loss - sample.answers["judge"]
            return sample.by_item(stakes * errors).to_numpy(float)

        labelled_loss = sample.answers["key"].map(self.truth).clip(lower=least_loss)
        shifts = shifts_if(labelled_loss)
        bounds = np.sort([shifts_if(least_loss), shifts_if(1)], axis=0)
        sizes, rank = sample.items[["size", "rank"]].to_numpy().T
        draws = statistics.corrected(judged, shifts, bounds, sizes, rank, self.drawn)
        return Estimate(judged + float(np.nansum(shifts / self.chance)), draws)

    def range(self, estimate: Estimate, limit: float | None = None) -> Range:
        return interval(estimate, limit, self.delta)

    def loss(self, action: str) -> Estimate:
        """Estimate the mean loss of an action, or of the CONTROLLER."""
        design = self.sample.design
        judged = design.controller_loss if action == CONTROLLER else design.losses[action]
        return self.estimate(judged, self.sample.signs(action), design.weight)

    def gain(self, rival: str) -> Estimate:
        """Estimate how much less the controller loses than this fixed action."""
        design = self.sample.design
        judged = design.losses[rival] - design.controller_loss
        return self.estimate(judged, self._contrast(rival), design.weight)

    def accuracy_change(self) -> Estimate:
        """Estimate the controller's accuracy less that of the goal's baseline."""
        design = self.sample.design
        assert design.goal and design.accuracy_change is not None
        contrast = self._contrast(design.goal.baseline)
        return self.estimate(design.accuracy_change, contrast, float(design.kind == CORRECT.name))

    def bias(self, action: str) -> Estimate:
        """Estimate the judge's mean risk, or the grader's share of incorrect answers, less the labels'."""
        return self.estimate(0.0, self.sample.signs(action), -1.0)

    @cached_property
    def checks(self) -> list[Check]:
        """A check of each constraint that a label can move.

        No label moves a bill, and only a label of correctness moves accuracy.
        """
        design = self.sample.design
        return [
            check(constraint, self._estimate_of(constraint), self.delta)
            for constraint in (design.goal or Goal.beating(design.rivals)).constraints
            if constraint.figure == "gain" or design.goal_at_stake
        ]

    def survives(self) -> bool | None:
        """Whether the verdict survives the labels, or None while they leave that open."""
        status = worst(["holds", *(limit.status for limit in self.checks)])
        return None if status == "unknown" else status == "holds"

    def labels_needed(self) -> int | None:
        """Estimate how many more labels would decide. None once every item is drawn."""
        undecided = [
            (self._estimate_of(constraint).draws, constraint.limit)
            for constraint in self.checks
            if constraint.status == "unknown"
        ]
        delta = statistics.round_delta(self.total_delta, self.number + 1)
        left = len(self.sample.items) - self.drawn
        return statistics.labels_needed(undecided, self.drawn, left, delta)

    def leader(self) -> str:
        """Return the rival action that the labels put furthest ahead of what was chosen."""
        return min(self.checks, key=lambda rival: rival.found.high if rival.found else 0).against

    def confusion(self, labels: pd.DataFrame) -> Floats:
        """Estimate the judge's confusion matrix, over all judged answers."""
        weight = pd.Series(1 / self.chance, self.sample.items.index)
        pairs = self.sample.answers.merge(labels[labels["key"].isin(self.truth.index)], on="key")
        shares = pairs["key"].map(weight / labels.groupby("key").size())
        judge_loss = pairs["judge"].where(pairs["scored"])
        return confusion(self.sample.design.scale, judge_loss, pairs["label"], shares)

    def _estimate_of(self, constraint: Constraint) -> Estimate:
        return (
            self.gain(constraint.against) if constraint.figure == "gain" else self.accuracy_change()
        )

    def _contrast(self, rival: str) -> pd.Series:
        """Return each answer's sign in the rival's loss less the controller's."""
        return self.sample.signs(rival) - self.sample.signs(CONTROLLER)
