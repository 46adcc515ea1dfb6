"""What a team asks of the selection, checked before any work is done."""

import math
from collections.abc import Iterable, Iterator, Sequence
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

_ROUNDING = 1e-9  # a budget of exactly the cheapest action's bill can be met


@dataclass(frozen=True)
class SelectionRequest:
    """The options of `regime.select`. It has a goal if `limit` is set, and goes by weights if not."""

    weights: Weights
    limit: tuple[str, float] | None = None  # "max_drop" or "budget", and its size
    trust: tuple[str, ...] = ()  # signals that are read although they look like leaks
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
    ) -> "SelectionRequest":
        """Read the options as a user writes them, and refuse those that do not go together."""
        request = cls(
            weights=Weights() if weights is None else Weights.parse(weights),
            floors=limits.floors(protect),
            deadlines=limits.deadlines(max_latency),
            **options,
        )
        problems = [*delta_problems(request.delta), *unit_problems(request.cost_unit)]
        if request.steps not in range(1, MOST_STEPS + 1):
            problems.append(f"steps {request.steps!r}: give a whole number from 1 to {MOST_STEPS}")
        if max_drop is not None and budget is not None:
            problems.append(
                "give one goal: max-drop (the least bill) or budget (the most accuracy). "
                "In params.yaml, set the other to null"
            )
        if max_drop is None and budget is None:
            for option in request._options_of_a_goal():
                problems.append(f"{option} belongs to a goal: add max-drop or budget")
        elif weights is not None:
            problems.append(
                "a goal cannot be mixed with weights: it finds the cost weight for you, and counts "
                "accuracy alone. Give no weights (in params.yaml, leave `loss` at its defaults: "
                "correct 1, risk 1, cost 0.05), or drop the goal"
            )
        if problems:
            raise InputError(*problems)
        limit = limits.overall(max_drop, budget)
        trusted = (trust,) if isinstance(trust, str) else tuple(trust)
        return replace(request, limit=limit, trust=trusted)

    def on(self, outcomes: Outcomes) -> tuple[Outcomes, "SelectionRequest"]:
        """Return the table as it is searched, and this request in that table's terms.

        If the request names no baseline and the table names today's model, that is the baseline.
        Refuses a request that the table cannot answer.
        """
        floors = promises.resolved(self.floors, outcomes)
        protected = [floor.column for floor in floors]
        todays_model = outcomes.conditions.baseline
        outcomes = outcomes.without_leaks((*self.trust, *protected))
        outcomes = outcomes.as_categories(protected).by_id()
        if self.deadlines:
            outcomes.require_times(outcomes.sources)

        if todays_model not in outcomes.actions:
            todays_model = None
        request = replace(self, floors=floors, baseline=self.baseline or todays_model)
        request.named_baseline(outcomes.actions)  # refuses one that the table lacks
        if goal := request.goal(outcomes):
            request._refuse_answers_cut_short(goal, outcomes)
            _refuse_impossible_bill(goal, outcomes)
        return outcomes, request

    def named_baseline(self, actions: Sequence[str]) -> str | None:
        """Return the baseline as the table spells it, or None if none was named."""
        if self.baseline is None:
            return None
        for action in actions:
            if match_key(action) == match_key(self.baseline):
                return action
        raise InputError(
            f"baseline {self.baseline!r}: the table has no such action; it has {', '.join(actions)}"
        )

    def goal(self, outcomes: Outcomes) -> Goal | None:
        """Return the goal, or None by weights. The baseline is by default the most accurate action."""
        if self.limit is None:
            return None
        baseline = self.named_baseline(outcomes.actions) or most_accurate(outcomes)
        further = promises.constraints(self.floors, self.deadlines, outcomes, baseline)
        return Goal.of(*self.limit, baseline).adding(further)

    def _options_of_a_goal(self) -> Iterator[str]:
        """Yield the names of the options that are set, and mean nothing without a goal."""
        if self.best_guess:
            yield "best-guess"
        if self.floors:
            yield "protect"
        if self.deadlines:
            yield "max-latency"

    def _refuse_answers_cut_short(self, goal: Goal, outcomes: Outcomes) -> None:
        """Refuse a limit on accuracy if the baseline's answers were cut short.

        The limit would be too easy to keep. If no baseline was named, the same goes for any action
        that might have been the most accurate.
        """
        if not any(constraint.figure == "accuracy_change" for constraint in goal.constraints):
            return
        right = dict(zip(outcomes.actions, outcomes.correct.sum(axis=0), strict=True))
        for action, count in outcomes.conditions.cut_short.items():
            might_lead = not self.baseline and right.get(action, 0) + count >= right[goal.baseline]
            if action == goal.baseline or might_lead:
                raise InputError(cut_short(action, count))


def _refuse_impossible_bill(goal: Goal, outcomes: Outcomes) -> None:
    """Refuse a goal whose baseline is free, or whose budget even the cheapest action exceeds."""
    cost = outcomes.cost.mean(axis=0)
    baseline_cost = cost[outcomes.actions.index(goal.baseline)]
    if not baseline_cost:
        raise InputError(
            f"the baseline, {goal.baseline}, costs nothing in this table, so there is no bill to "
            f"cut: add a {goal.baseline}.cost column, or name another baseline"
        )
    if goal.kind == "budget" and cost.min() > baseline_cost * goal.limit * (1 + _ROUNDING):
        raise InputError(
            f"no controller can meet a budget of {100 * goal.limit:g}%: even the cheapest action, "
            f"{outcomes.actions[cost.argmin()]}, costs {100 * cost.min() / baseline_cost:.3g}% as "
            f"much as {goal.baseline}"
        )


def most_accurate(outcomes: Outcomes) -> str:
    """Return the most accurate action. Of two that tie, it is the cheaper."""
    accuracy = outcomes.correct.mean(axis=0)
    cost = outcomes.cost.mean(axis=0)
    _, _, action = min(zip(-accuracy, cost, outcomes.actions, strict=True))
    return action


def delta_problems(delta: float) -> list[str]:
    if 0 < delta < 1:
        return []
    return [f"delta {delta}: must be between 0 and 1"]


def unit_problems(cost_unit: float | None) -> list[str]:
    if cost_unit is None or 0 < cost_unit < math.inf:
        return []
    return [f"cost-unit {cost_unit}: give the dollars that a cost of 1 stands for, above 0"]
