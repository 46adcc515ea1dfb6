"""What one segment's tasks prove, and the shares that follow. It touches no file and no clock."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools, Floats
from regime.certification import allowance
from regime.certification.tasks import BASELINE, Comparison, DrawnTasks, LossTest, has_fallen

_CORRECTABLE = 20_000  # of the latest tasks. Older ones are sealed, so a look's work is bounded.
_SEALED_AT_ONCE = 1000
_COSTED_ON = 2000  # of an arm's latest tasks
# Of delta, for the tests that a life opens first. With floors, each segment opens its own.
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
    cost: Floats  # dollars; NaN until it has finished, or if a call has no price

    def __getitem__(self, chosen: slice) -> Self:
        return type(self)(
            self.drawn[chosen], self.began[chosen], self.counted[chosen], self.cost[chosen]
        )

    def latest_costs(self, arm: int, after: float = -1) -> Floats:
        known = (self.drawn.arm == arm) & (self.began > after) & ~np.isnan(self.cost)
        return self.cost[np.flatnonzero(known)[-_COSTED_ON:]]


class OpenTest(BaseModel):
    test: LossTest
    after: float  # it counts the tasks that began later

    def comparison(self, tasks: SegmentTasks, arm: int) -> Comparison:
        return Comparison.of(tasks.drawn, arm, tasks.counted & (tasks.began > self.after))


class Allotment(NamedTuple):
    share: float
    bound: float  # on its loss a task
    loss: float  # estimated
    error: float  # that estimate's standard error; infinite before any outcome
    cost: float  # of a task, as a share of the baseline's
    fallen: bool  # its alarm rings, so its test must be opened afresh


class TaskTrial(BaseModel):
    """In each method, `models` names the arms, with the baseline first."""

    tests: dict[str, OpenTest] = {}  # by candidate
    sealed: int = 0  # tasks

    def open(self, candidates: Collection[str], alpha: float, after: float) -> None:
        """Begin these candidates' tests afresh. They share `alpha`."""
        for model in candidates:
            self.tests[model] = OpenTest(test=LossTest(alpha=alpha / len(candidates)), after=after)

    def seal(self, tasks: SegmentTasks, models: Sequence[str]) -> None:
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
    ) -> dict[str, Allotment]:
        """Share out the next tasks among the candidates that `price_ratios` names."""
        if not price_ratios:
            return {}
        baseline_costs = tasks.latest_costs(BASELINE)
        figures = []
        fallen = []
        for model, by_price in price_ratios.items():
            arm = models.index(model)
            opened = self.tests[model]
            compared = opened.comparison(tasks, arm)
            loss = opened.test.loss(compared)
            paid = tasks.latest_costs(arm, opened.after)
            cost = allowance.relative_cost(paid, baseline_costs, by_price)
            figures.append((*loss, *cost))
            fallen.append(has_fallen(compared, loss.bound))
        bounds, losses, errors, costs, cost_errors = np.array(figures).T
        seen = self.sealed + len(tasks.began)
        prospects = allowance.Prospects(bounds, losses, errors, costs, cost_errors, seen)
        shares = _shares(prospects, goal)
        return {
            model: Allotment(
                share=float(shares[at]),
                bound=float(bounds[at]),
                loss=float(losses[at]),
                error=float(errors[at]),
                cost=float(costs[at]),
                fallen=fallen[at],
            )
            for at, model in enumerate(price_ratios)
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
