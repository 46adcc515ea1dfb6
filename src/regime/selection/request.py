"""What a team asks of the selection, checked before any work is done."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regime.errors import InputError
from regime.runtime import limits
from regime.runtime.conditions import cut_short
from regime.runtime.goal import Goal
from regime.runtime.limits import Deadline, Floor, Latency, Protect, Share
from regime.runtime.names import match_key
from regime.runtime.pricing import Weights
from regime.selection import promises
from regime.selection.candidates import MOST_STEPS
from regime.table.outcomes import Outcomes


@dataclass(frozen=True)
class Request:
    weights: Weights
    limit: tuple[str, float] | None = None  # "max_drop" or "budget", and its size
    trust: tuple[str, ...] = ()
    delta: float = 0.05
    steps: int = MOST_STEPS
    baseline: str | None = None
    best_guess: bool = False
    cost_unit: float | None = None
    floors: tuple[Floor, ...] = ()
    deadlines: tuple[Deadline, ...] = ()

    @classmethod
    def parse(
        cls,
        weights: str | Iterable[float] | None = None,
        *,
        max_drop: Share | None = None,
        budget: Share | None = None,
        trust: str | Iterable[str] = (),
        protect: Protect | None = None,
        max_latency: Latency | None = None,
        **options: Any,
    ) -> "Request":
        asked = cls(Weights() if weights is None else Weights.parse(weights), **options)
        asked = replace(
            asked, floors=limits.floors(protect), deadlines=limits.deadlines(max_latency)
        )
        problems = [*delta_problems(asked.delta), *unit_problems(asked.cost_unit)]
        has_goal = max_drop is not None or budget is not None
        if asked.steps not in range(1, MOST_STEPS + 1):
            problems.append(f"steps {asked.steps!r}: give a whole number from 1 to {MOST_STEPS}")
        if max_drop is not None and budget is not None:
            problems.append(
                "give one goal: max-drop (the least bill) or budget (the most accuracy). "
                "In params.yaml, set the other to null"
            )
        if has_goal and weights is not None:
            problems.append(
                "a goal cannot be mixed with weights: it finds the cost weight for you, and counts "
                "accuracy alone. Give no weights (in params.yaml, leave `loss` at its defaults: "
                "correct 1, risk 1, cost 0.05), or drop the goal"
            )
        if asked.best_guess and not has_goal:
            problems.append("best-guess belongs to a goal: add max-drop or budget")
        for name, given in (("protect", asked.floors), ("max-latency", asked.deadlines)):
            if given and not has_goal:
                problems.append(f"{name} belongs to a goal: add max-drop or budget")
        if problems:
            raise InputError(*problems)
        limit = limits.overall(max_drop, budget)
        return replace(
            asked, limit=limit, trust=(trust,) if isinstance(trust, str) else tuple(trust)
        )

    def on(self, outcomes: Outcomes) -> tuple[Outcomes, "Request"]:
        """The table as it is searched, and this request in its terms. Refuses what it cannot give.

        The baseline is today's model, if the table names one.
        """
        floors, today = promises.resolved(self.floors, outcomes), outcomes.conditions.baseline
        protected = [floor.column for floor in floors]
        outcomes = (
            outcomes.without_leaks((*self.trust, *protected)).as_categories(protected).by_id()
        )
        if self.deadlines:
            outcomes.require_times(outcomes.sources)
        asked = replace(
            self,
            floors=floors,
            baseline=self.baseline or (today if today in outcomes.actions else None),
        )
        asked.named_baseline(outcomes.actions)
        if goal := asked.goal(outcomes):
            asked._check(goal, outcomes)
        return outcomes, asked

    def _check(self, goal: Goal, outcomes: Outcomes) -> None:
        right = dict(zip(outcomes.actions, outcomes.correct.sum(axis=0), strict=True))
        floored = any(own.figure == "accuracy_change" for own in goal.constraints)
        for action, count in outcomes.conditions.cut_short.items():
            might_lead = not self.baseline and right.get(action, 0) + count >= right[goal.baseline]
            if floored and (action == goal.baseline or might_lead):
                raise InputError(cut_short(action, count))
        cost = outcomes.cost.mean(axis=0)
        if not (full := cost[outcomes.actions.index(goal.baseline)]):
            raise InputError(
                f"the baseline, {goal.baseline}, costs nothing in this table, so there is no bill to "
                f"cut: add a {goal.baseline}.cost column, or name another baseline"
            )
        if goal.kind == "budget" and cost.min() > full * goal.limit * (1 + 1e-9):
            raise InputError(
                f"no controller can meet a budget of {100 * goal.limit:g}%: even the cheapest action, "
                f"{outcomes.actions[cost.argmin()]}, costs {100 * cost.min() / full:.3g}% as much as "
                f"{goal.baseline}"
            )

    def named_baseline(self, actions: Sequence[str]) -> str | None:
        if self.baseline is None:
            return None
        for action in actions:
            if match_key(action) == match_key(self.baseline):
                return action
        raise InputError(
            f"baseline {self.baseline!r}: the table has no such action; it has {', '.join(actions)}"
        )

    def goal(self, outcomes: Outcomes) -> Goal | None:
        """Against the most accurate action unless one is named."""
        if self.limit is None:
            return None
        baseline = self.named_baseline(outcomes.actions) or most_accurate(outcomes)
        more = promises.constraints(self.floors, self.deadlines, outcomes, baseline)
        return Goal.of(*self.limit, baseline).adding(more)


def most_accurate(outcomes: Outcomes) -> str:
    """Of two that tie, the cheaper."""
    means = -outcomes.correct.mean(axis=0), outcomes.cost.mean(axis=0)
    return min(zip(*means, outcomes.actions, strict=True))[2]


def delta_problems(delta: float) -> list[str]:
    return [] if 0 < delta < 1 else [f"delta {delta}: must be between 0 and 1"]


def unit_problems(cost_unit: float | None) -> list[str]:
    if cost_unit is None or 0 < cost_unit < math.inf:
        return []
    return [f"cost-unit {cost_unit}: give the dollars that a cost of 1 stands for, above 0"]
