"""The part of pilot.json for a route of tasks."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from regime.gateway.cache_costs import unpriced_caches
from regime.gateway.orders import Orders, baseline_controller
from regime.gateway.settings import Settings
from regime.gateway.task_segments import TaskSegment
from regime.live.pilot.lease import Lease
from regime.live.pilot.tasks import outcomes
from regime.live.pilot.tasks.memory import TaskBooks, TaskMemory
from regime.live.pilot.tasks.plan import SegmentPlan
from regime.live.pilot.tasks.store import TaskStore
from regime.live.status import RouteStatus, ServedSegment, TaskArm, TaskCounts
from regime.runtime.certificate import Range

Plans = Mapping[str, SegmentPlan]  # by segment

OUT_OF_MONEY = "max_spend does not pay for the next grade"
_DISAGREEMENT = 0.5  # a label that is further than this from a grade overrules it
_MOST_POINTS = 400  # of the saving's chart
_TOKEN_BILL = 1e-12  # dollars, so that the segments count alike before any task has a cost


def shares_of(plans: Plans, baseline: str, books: TaskBooks) -> dict[str, float]:
    """Return each model's share of the new tasks, if the segments come as they have."""
    shares: dict[str, float] = defaultdict(float)
    for weight, plan in _weighted_plans(plans, books.drawn_share):
        for model, allotment in plan.allotted.items():
            shares[model] += weight * allotment.share
    candidates = {model: share for model, share in shares.items() if share}
    return candidates | {baseline: 1 - sum(candidates.values())}


def extend_history(books: TaskBooks, plans: Plans) -> None:
    """Add the net saving so far to the chart's points, and thin them out if they are too many."""
    earlier = [(requests, saved) for requests, saved in books.history if requests < books.requests]
    if len(earlier) > _MOST_POINTS:
        spacing = 2 * books.requests / _MOST_POINTS
        last_in_stretch = {requests // spacing: (requests, saved) for requests, saved in earlier}
        earlier = list(last_in_stretch.values())
    books.history = [*earlier, (books.requests, _saved(books, plans) - _overhead(books))]


def status(
    store: TaskStore, plans: Plans, orders: Orders, lease: Lease, spent_today: float
) -> RouteStatus:
    """Describe the route as it stands at the end of a look."""
    route = store.route
    memory = store.saved
    books = memory.books
    asked = route.asked
    kind, limit = asked.limit
    source = outcomes.source_of(route, memory)
    serving = memory.stage == "serving"
    served_plans = plans if serving else {}
    shares = shares_of(served_plans, asked.baseline, books)
    change: Range | None = _accuracy_change(served_plans, books.drawn_share)
    if memory.pinned not in (None, asked.baseline):  # nothing is known of what is pinned
        shares = {}
        change = None
    counts = _counts(plans, asked.baseline, memory)
    saved = _saved(books, plans)
    baseline_bill = books.spend + saved
    net_saved = saved - _overhead(books)
    return RouteStatus(
        time=round(time.time(), 3),
        stage=memory.stage,
        per="task",
        tasks=counts,
        watching=orders.watching,
        not_watching="an operator has pinned the route" if memory.pinned else lease.not_watching,
        watched_until=lease.watched_until,
        lease=route.lease_seconds,
        lease_until=lease.until,
        pinned=memory.pinned,
        baseline=asked.baseline,
        max_drop=limit if kind == "max_drop" else None,
        budget=limit if kind == "budget" else None,
        graded_against=None,
        graded_by=source,
        grader=route.models[route.grader].name if route.grader and source == "grader" else None,
        controller=baseline_controller(route).id,
        rules=[f"{share:.1%} of new tasks run on {model}" for model, share in shares.items()],
        shares=shares,
        bill_share=_bill_share(served_plans, books.drawn_share),
        accuracy_change=change,
        graded=counts.with_outcome,
        segments=list(_segments(route, plans)) if serving else [],
        requests=books.requests,
        spend=books.spend,
        sampling=books.sampling,
        grading=books.grading,
        baseline_bill=baseline_bill,
        net_saved=net_saved,
        net_bill_share=1 - net_saved / baseline_bill if baseline_bill else None,
        unpriced_caches=unpriced_caches(books.answers, asked.baseline, route.models),
        untested_share=books.outside / max(books.requests, 1),
        history=books.history if books.requests else [],
        spent_today=spent_today,
        max_spend=asked.max_spend,
        sample_rate=0,
        sampled_models=(),
        waiting_for=_waiting_for(route, memory, counts, lease),
        ungraded=counts.pending,
        counts=dict(memory.counts),
        events=memory.events,
    )


def _saved(books: TaskBooks, plans: Plans) -> float:
    """Return the dollars saved over the whole life, before the pilot's overhead."""
    return books.saved + sum(plan.saved for plan in plans.values())


def _overhead(books: TaskBooks) -> float:
    return books.sampling + books.grading


def _weighted_plans(plans: Plans, drawn_share: float) -> Iterator[tuple[float, SegmentPlan]]:
    """Yield each segment's share of all the tasks, with its plan."""
    total = sum(plan.recent_tasks for plan in plans.values())
    for plan in plans.values():
        part = plan.recent_tasks / total if total else 1 / len(plans)
        yield drawn_share * part, plan


def _bill_share(plans: Plans, drawn_share: float) -> float:
    """Forecast what new tasks will cost. A segment of long loops counts for its part of the bill."""
    baseline_bill = 0.0
    saved = 0.0
    for plan in plans.values():
        segment_bill = plan.recent_bill or _TOKEN_BILL
        baseline_bill += segment_bill
        allotments = plan.allotted.values()
        saved_share = sum(allotment.share * (1 - allotment.cost) for allotment in allotments)
        saved += segment_bill * saved_share
    return 1 - drawn_share * saved / baseline_bill if baseline_bill else 1


def _accuracy_change(plans: Plans, drawn_share: float = 1) -> Range:
    """Estimate how the plans change the share of tasks that succeed.

    The low end is proved. The high end is two standard errors above the estimate.
    """
    estimate = low = high = 0.0
    for weight, plan in _weighted_plans(plans, drawn_share):
        for allotment in plan.allotted.values():
            share = weight * allotment.share
            loss = min((allotment.loss + allotment.kind_loss) / 2, allotment.bound)
            estimate -= share * loss
            low -= share * allotment.bound
            high += share * min(2 * allotment.error - min(allotment.kind_loss, loss), 1)
    return Range(estimate=estimate, low=low, high=high)


def _segments(route: Settings, plans: Plans) -> Iterator[ServedSegment]:
    """Yield the evidence for each level that a floor protects, over the segments that have it."""
    levels = {segment: TaskSegment.named(segment).levels for segment in plans}
    for column, protected, drop in route.asked.floors:
        seen = {by_column[column] for by_column in levels.values() if column in by_column}
        if protected is not None:
            seen &= {protected}
        for level in sorted(seen):
            within = {name: plans[name] for name in plans if levels[name].get(column) == level}
            samples = sum(len(_known_outcomes(plan.tasks)) for plan in within.values())
            change = _accuracy_change(within) if samples else None
            yield ServedSegment(
                column=column, level=level, max_drop=drop, samples=samples, change=change
            )


def _known_outcomes(tasks: pd.DataFrame) -> pd.Series:
    return tasks["outcome"][tasks["counted"]].dropna()


def _counts(plans: Plans, baseline: str, memory: TaskMemory) -> TaskCounts:
    """Count the unsealed tasks by how they stand, and describe each model in each segment."""
    books = memory.books
    totals: Counter[str] = Counter()
    arms = []
    for segment, plan in plans.items():
        tasks = plan.tasks
        totals["latest"] += len(tasks)
        totals["with_outcome"] += len(_known_outcomes(tasks))
        totals["pending"] += int(tasks["pending"].sum())
        totals["labelled"] += int(tasks["labelled"].sum())
        totals["overruled"] += int((tasks["correction"].abs() > _DISAGREEMENT).sum())
        is_missing = tasks["counted"] & tasks["outcome"].isna() & ~tasks["pending"]
        totals["missing"] += int(is_missing.sum())
        for model in dict.fromkeys((baseline, *plan.allotted, *tasks["model"].unique())):
            arms.append(_arm(segment, plan, model, baseline))
    variance = books.saved_variance + sum(plan.saved_variance for plan in plans.values())
    return TaskCounts(
        arms=arms,
        doubted=memory.doubted,
        undrawable_share=1 - books.drawn_share,
        saving_error=math.sqrt(variance),
        **totals,
    )


def _arm(segment: str, plan: SegmentPlan, model: str, baseline: str) -> TaskArm:
    """Describe one model's tasks in one segment."""
    tasks = plan.tasks[plan.tasks["model"] == model]
    known = _known_outcomes(tasks)
    allotment = plan.allotted.get(model)
    share = plan.shares.get(model, 0.0)
    if model == baseline:
        share = 1 - plan.candidate_share
    return TaskArm(
        **TaskSegment.named(segment)._asdict(),
        model=model,
        share=share,
        tasks=len(tasks),
        with_outcome=len(known),
        success=known.mean() if len(known) else None,
        cost=tasks["cost"].mean() if len(tasks) else None,
        most_lost=allotment.bound if allotment else None,
    )


def _waiting_for(route: Settings, memory: TaskMemory, counts: TaskCounts, lease: Lease) -> str:
    """Say what the pilot most needs in order to go on."""
    if memory.pinned:
        return "`regime unpin`"
    if memory.stage == "rolled_back":
        return "a model's rest to end" if memory.resting else "a faster candidate"
    if lease.not_watching == OUT_OF_MONEY:
        return "money: raise max_spend, or wait until what it has spent is 24 hours old"
    if lease.not_watching:
        return "watching to resume"
    if memory.books.undrawable and not memory.books.drawn:
        return "tasks that can run on any model"
    if route.asked.graded_by == "labels" or memory.refuted == outcomes.grading_of(route):
        return "people's labels of tasks: run `regime label`"
    if not (memory.has_outcomes or route.grader):
        return (
            "outcomes of tasks: post them to /v1/feedback, name a `grader`, or run `regime label`"
        )
    if counts.missing > counts.with_outcome:
        return "more outcomes. Most tasks get none, which keeps the shares small"
    return "more tasks, each of which narrows a bound"
