"""What a route's goal allows: each segment's limits, the shares that need no evidence, and delta."""

from collections.abc import Collection, Mapping
from statistics import fmean

from regime.certification.allowance import CONTROL
from regime.certification.tasks import part_of_delta
from regime.gateway.settings import Settings
from regime.gateway.task_segments import TaskSegment
from regime.live.pilot.tasks.memory import TaskMemory
from regime.live.pilot.tasks.trial import (
    FIRST_PART,
    FIRST_PART_WITH_FLOORS,
    WITH_TOOLS_PART,
    TaskGoal,
)


def candidates_of(route: Settings) -> list[str]:
    """Return the models that may take tasks from the baseline."""
    return [model for model in route.candidates if model != route.asked.baseline]


def segment_goal(route: Settings, levels: Mapping[str, str]) -> TaskGoal:
    """Return the goal of the segment that has these levels, with the floors that cover it.

    Each segment keeps the overall goal by itself, so any mix of segments does.
    """
    kind, limit = route.asked.limit
    drops = [
        floor.drop
        for floor in route.asked.floors
        if floor.column in levels and floor.level in (None, levels[floor.column])
    ]
    if kind == "budget":
        return TaskGoal(max_drop=min(drops, default=None), budget=limit)
    return TaskGoal(max_drop=min([limit, *drops]))


def price_ratios(route: Settings, memory: TaskMemory, *, with_tools: bool) -> dict[str, float]:
    """Return each candidate that may have tasks now, with its price over the baseline's."""

    def price(model: str) -> float:
        input_and_output = (route.models[model].price or ())[:2]
        return sum(input_and_output)

    barred = {*memory.resting, *memory.too_slow}
    if with_tools:
        barred |= {model for model, screening in memory.screenings.items() if screening.failed_at}
    baseline_price = price(route.asked.baseline)
    return {
        model: price(model) / baseline_price if baseline_price else 1.0
        for model in candidates_of(route)
        if model not in barred
    }


def unproved_shares(route: Settings, memory: TaskMemory) -> dict[str, float]:
    """Return the shares that the cheaper candidates may have without any evidence.

    They keep every limit on a drop even if all their tasks fail. Under a budget, they are no larger
    than the list prices say is needed to meet it.
    """
    kind, limit = route.asked.limit
    drops = [floor.drop for floor in route.asked.floors]
    if kind == "max_drop":
        drops.append(limit)
    ratios = price_ratios(route, memory, with_tools=True)
    cheaper = [model for model in ratios if ratios[model] < 1]
    allowed = min([*drops, 1 - CONTROL])
    if kind == "budget" and cheaper:
        saving = 1 - fmean(ratios[model] for model in cheaper)
        allowed = min(allowed, max(1 - limit, 0) / saving)
    return {model: allowed / len(cheaper) for model in cheaper}


def open_tests(
    route: Settings, memory: TaskMemory, segment: str, candidates: Collection[str], after: float
) -> None:
    """Begin these candidates' tests in a segment, on the tasks that begin later than `after`.

    Each opening spends the next part of delta, so all the tests of a life err with at most delta.
    """
    if TaskSegment.named(segment).with_tools:
        spent = memory.with_tools
        delta = WITH_TOOLS_PART * route.asked.delta
    else:
        spent = memory.without_tools
        delta = (1 - WITH_TOOLS_PART) * route.asked.delta
    if not spent.openings:
        spent.first_part = FIRST_PART_WITH_FLOORS if route.asked.floors else FIRST_PART
    spent.openings += 1
    alpha = part_of_delta(spent.openings, spent.first_part) * delta
    memory.trials[segment].open(candidates, alpha, after)
