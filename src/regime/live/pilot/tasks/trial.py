"""What one segment's tasks prove, and the shares that follow. It touches no file and no clock."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools, Floats
from regime.certification import allowance
from regime.certification.slump import Slump, slump_of
from regime.certification.tasks import BASELINE, Comparison, DrawnTasks, LossTest, loses_more_than

_CORRECTABLE = 20_000  # of the latest tasks. Older ones are sealed, once they are not pending.
_SEALED_AT_ONCE = 1000  # tasks, at the fewest
_COSTED_ON = 2000  # of an arm's latest tasks
_HOPELESS_LOSS = 0.4  # a task. It must be lost even at two standard errors below the estimate
WITH_TOOLS_PART = 0.8  # of delta, for the tasks that offer tools. The others have the rest.
# Of either part, for the tests that are opened first. With floors, each segment opens its own.
FIRST_PART = 0.95
FIRST_PART_WITH_FLOORS = 0.3


class TaskGoal(NamedTuple):
    max_drop: float | None  # the strictest of the goal and this segment's floors
    budget: float | None = None


@dataclass(frozen=True)
class SegmentTasks:
    """The tasks that are not sealed yet, in order."""

    drawn: DrawnTasks
    began: Floats  # seconds
    counted: Bools  # by a draw that was made before it ran
    cost: Floats  # dollars so far; NaN if a call has no price
    ended: Bools  # its cost is likely to be whole
    idle: Bools  # it has had no request for long
    feedback: Floats  # NaN if it has none. A task that is not counted may have some too.

    def __getitem__(self, chosen: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def latest_costs(self, arm: int, after: float = -1) -> Floats:
        """Return the costs of an arm's latest tasks, among those that began later than `after`.

        A running task counts at the usual cost, or at its cost so far if that is more. Leaving it out
        would hide a runaway, which never ends.
        """
        known = (self.drawn.arm == arm) & (self.began > after) & ~np.isnan(self.cost)
        latest = np.flatnonzero(known)[-_COSTED_ON:]
        costs = self.cost[latest]
        ended = self.ended[latest]
        usual = costs[ended].mean() if ended.any() else 0
        return np.where(ended, costs, np.maximum(costs, usual))


class OpenTest(BaseModel):
    """One candidate's running test in one segment."""

    test: LossTest
    after: float  # it counts the tasks that began later

    def comparison(self, tasks: SegmentTasks, arm: int) -> Comparison:
        return Comparison.of(tasks.drawn, arm, tasks.counted & (tasks.began > self.after))

    def slump(self, tasks: SegmentTasks, arm: int, bound: float) -> Slump:
        """Say whether the candidate has got worse: than its proved `bound`, or than it was before."""
        recent = tasks.began > self.after
        # To the alarm, an idle task without an outcome is missing. A model may fail by falling silent.
        impatient = replace(tasks.drawn, pending=tasks.drawn.pending & ~tasks.idle)
        if loses_more_than(Comparison.of(impatient, arm, tasks.counted & recent), bound):
            return Slump.CERTAIN
        on_candidate = recent & (tasks.drawn.arm == arm)
        on_baseline = recent & (tasks.drawn.arm == BASELINE)
        counted = tasks.counted
        return max(
            slump_of(tasks.drawn.outcome, on_candidate & counted, on_baseline & counted),
            slump_of(tasks.feedback, on_candidate, on_baseline),
        )


class Allotment(NamedTuple):
    """One candidate's share of a segment's next tasks, and the figures behind it."""

    share: float
    bound: float  # on its loss a task
    loss: float  # estimated
    error: float  # that estimate's standard error; infinite before any outcome
    cost: float  # of a task, as a share of the baseline's
    kind_loss: float = 0  # estimated, with missing outcomes read in the candidate's favour
    slump: Slump = Slump.NONE  # if it is certain, its test must be opened afresh

    @property
    def is_hopeless(self) -> bool:
        """Whether it fails so often that a safe share of it would save next to nothing."""
        return self.loss - 2 * self.error > _HOPELESS_LOSS


class TaskTrial(BaseModel):
    """The candidates' tests in one segment.

    In each method, `models` names the arms, with the baseline first.
    """

    tests: dict[str, OpenTest] = {}  # by candidate
    sealed: int = 0  # tasks
    resting: dict[str, float] = {}  # until when each hopeless candidate gets no task

    def open(self, candidates: Collection[str], alpha: float, after: float) -> None:
        """Begin these candidates' tests afresh. They share `alpha`."""
        for model in candidates:
            self.tests[model] = OpenTest(test=LossTest(alpha=alpha / len(candidates)), after=after)

    def seal(self, tasks: SegmentTasks, models: Sequence[str]) -> None:
        """Fold these tasks into every test for good, so that they need not be kept."""
        for model, opened in self.tests.items():
            opened.test.seal(opened.comparison(tasks, models.index(model)))
        self.sealed += len(tasks.began)

    def sealable(self, tasks: SegmentTasks) -> int:
        """Count the oldest tasks that are due to be sealed. None of them is pending."""
        first_pending = int(np.append(tasks.drawn.pending, True).argmax())
        due = min(len(tasks.began) - _CORRECTABLE, first_pending)
        return due if due >= _SEALED_AT_ONCE else 0

    def allot(
        self,
        tasks: SegmentTasks,
        models: Sequence[str],
        goal: TaskGoal,
        price_ratios: Mapping[str, float],
        *,
        watched: bool = True,
    ) -> dict[str, Allotment]:
        """Share out the next tasks among the candidates that `price_ratios` names.

        No proof is used while the segment is not `watched`, or while a slump is suspected.
        """
        if not price_ratios:
            return {}
        baseline_costs = tasks.latest_costs(BASELINE)
        figures = []
        slumps = []
        for model, price_ratio in price_ratios.items():
            arm = models.index(model)
            opened = self.tests[model]
            loss = opened.test.loss(opened.comparison(tasks, arm))
            paid = tasks.latest_costs(arm, opened.after)
            cost = allowance.relative_cost(paid, baseline_costs, price_ratio)
            slump = opened.slump(tasks, arm, loss.bound)
            if slump == Slump.SUSPECTED or not watched:
                loss = loss._replace(bound=1)
            figures.append((*loss, *cost))
            slumps.append(slump)
        bounds, losses, errors, kind_losses, costs, cost_errors = np.array(figures).T
        seen = self.sealed + len(tasks.began)
        prospects = allowance.Prospects(bounds, losses, errors, costs, cost_errors, seen)
        shares = _shares(prospects, goal)
        return {
            model: Allotment(
                share=float(shares[index]),
                bound=float(bounds[index]),
                loss=float(losses[index]),
                error=float(errors[index]),
                cost=float(costs[index]),
                kind_loss=float(kind_losses[index]),
                slump=slumps[index],
            )
            for index, model in enumerate(price_ratios)
        }


def _shares(prospects: allowance.Prospects, goal: TaskGoal) -> Floats:
    if goal.budget is None:
        assert goal.max_drop is not None
        shares = allowance.within_drop(prospects, goal.max_drop)
    else:
        shares = allowance.within_budget(prospects, goal.budget)
    if goal.max_drop is None:
        return shares
    return allowance.scaled_to_keep(shares, prospects.bound, goal.max_drop)
