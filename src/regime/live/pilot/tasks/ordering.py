"""The orders for a route of tasks: each model's share of them, and how many are read.

A task is *read* if the gateway keeps its transcript, so that it can be graded or labelled.
"""

import time
from collections.abc import Mapping

import pandas as pd

from regime.gateway.orders import FAST, FOR_WATCHING, Orders, SegmentOrders, TaskOrders, terms_of
from regime.gateway.purse import Purse
from regime.gateway.settings import Settings
from regime.live.pilot.lease import Lease
from regime.live.pilot.tasks import screening
from regime.live.pilot.tasks.limits import unproved_shares
from regime.live.pilot.tasks.memory import TaskMemory
from regime.live.pilot.tasks.plan import SegmentPlan
from regime.runtime.certificate import GradedBy

_DAY = 86_400
# Of the tasks. With fewer, a fall would go unnoticed for long, and people could not check feedback.
_LEAST_READING = 0.05
# The baseline's tasks that are read, for each of the candidates'. More would add little.
_CONTROLS_EACH = 3
_LEAST_CONTROL_READING = 0.1  # as a share of the chance that a candidate's task is read


def reading_chance(route: Settings, source: GradedBy, tasks: pd.DataFrame, purse: Purse) -> float:
    """Return the chance that a candidate's task is read.

    With a grader, all are read until only the money kept for watching is left. That must last a day.
    """
    if source == "feedback":
        return _LEAST_READING
    max_spend = route.asked.max_spend
    spent = purse.spent()
    has_paid_for_grades = source == "grader" and spent and (tasks["graded_requests"] > 0).any()
    if not has_paid_for_grades or spent < (1 - FOR_WATCHING) * max_spend:
        return 1.0
    affordable = FOR_WATCHING * max_spend / _daily_cost_of_reading_all(tasks, spent)
    return min(max(affordable, _LEAST_READING), 1)


def _daily_cost_of_reading_all(tasks: pd.DataFrame, spent_today: float) -> float:
    """Estimate the dollars that grading every task would take in a day, at the last day's pace."""
    now = time.time()
    today = tasks[tasks["began"] > now - _DAY]
    graded_today = max(int((today["graded_requests"] > 0).sum()), 1)
    first_began = today["began"].to_numpy().min(initial=now)
    seconds = max(now - first_began, 1)
    cost_of_a_grade = spent_today / graded_today
    return float(cost_of_a_grade * max(len(today), 1) * _DAY / seconds)


def make_orders(
    route: Settings,
    memory: TaskMemory,
    plans: Mapping[str, SegmentPlan],
    lease: Lease,
    reading: float,
) -> Orders:
    """Turn the segments' plans into orders. `reading` is the `reading_chance`."""
    tested_segments = {
        segment: _segment_orders(plan.shares, reading)
        for segment, plan in plans.items()
        if segment in memory.trials
    }
    samples_wanted = {
        model: screening.SAMPLES - progress.samples
        for model, progress in memory.screenings.items()
        if progress.samples < screening.SAMPLES and not progress.failed_at
    }
    return Orders(
        terms=terms_of(route),
        controller=None,
        run=(route.asked.baseline, *samples_wanted),
        rate=FAST,
        quota=max(samples_wanted.values(), default=0),
        kept_for_watching=FOR_WATCHING * route.asked.max_spend,
        tasks=TaskOrders(
            segments=tested_segments,
            unseen=_segment_orders(unproved_shares(route, memory), reading),
            fingerprints=memory.fingerprints,
        ),
        written=round(time.time(), 3),
        lease_until=lease.until,
        stage=memory.stage,
        watching=not (lease.not_watching or memory.pinned),
        alarms=memory.alarms,
    )


def _segment_orders(shares: dict[str, float], reading: float) -> SegmentOrders:
    """Order the candidates' shares, and have enough of the baseline's tasks read to compare with."""
    candidate_share = sum(shares.values())
    controls_wanted = _CONTROLS_EACH * candidate_share / (1 - candidate_share)
    control_reading = min(max(controls_wanted, _LEAST_CONTROL_READING), 1)
    return SegmentOrders(
        shares={model: share for model, share in shares.items() if share},
        reading=reading,
        baseline_reading=reading * control_reading,
    )
