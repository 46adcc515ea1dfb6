"""When a task is finished, which outcome it has, and what it would have cost on the baseline."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from regime.arrays import Floats
from regime.certification.tasks import DrawnTasks
from regime.gateway.settings import Settings
from regime.pilot.tasks.memory import TaskMemory
from regime.pilot.tasks.store import key_of
from regime.pilot.tasks.trial import SegmentTasks
from regime.runtime.certificate import GradedBy

IDLE = 0.25  # of a lease without a request, after which a task is finished
PATIENCE = 0.5  # of a lease after its last request, for which its outcome is pending
_NEIGHBOURS = 200  # the baseline's tasks, whose mean cost is set against one of a candidate
_NO_ARM = -1  # of a model that has left the file


def source_of(route: Settings, memory: TaskMemory) -> GradedBy:
    """Name the least trusted source whose outcomes count."""
    if route.asked.graded_by == "labels":
        return "labels"
    if route.grader:
        return "grader"
    return "feedback" if memory.heard_feedback else "labels"


def with_outcomes(
    tasks: pd.DataFrame, route: Settings, source: GradedBy, labels: Mapping[str, float], now: float
) -> pd.DataFrame:
    """Add to a store's tasks the columns that say how each stands now."""
    keys = [key_of(*task) for task in zip(tasks["id"], tasks["requests"], strict=True)]
    tasks = tasks.assign(key=pd.Series(keys, index=tasks.index, dtype=str))
    silence = (now - tasks["last"]) / route.lease_seconds
    idle = silence > IDLE
    graded = tasks["graded_requests"] == tasks["requests"]

    heard = pd.Series([labels.get(key, np.nan) for key in keys], index=tasks.index, dtype=float)
    if source != "labels":
        heard = heard.fillna(tasks["feedback"]).fillna(tasks["grade"].where(graded))
    broke = idle & (tasks["ending"] == "error")
    # The outcome of a task that a pin or a lapse moved is not its own model's.
    outcome = heard.mask(heard.isna() & broke, 0).mask(tasks["moved"])
    finished = idle | (tasks["ending"] == "answer") | heard.notna()
    awaited = outcome.isna() & ~tasks["moved"] & ~(graded & (source == "grader"))
    counted = tasks["read"] | (source == "feedback")
    # A task that went on after its grade is graded again only once it has really stopped.
    settled_down = idle | (tasks["graded_requests"] == 0)
    return tasks.assign(
        heard=heard.notna(),
        outcome=outcome,
        finished=finished,
        counted=counted,
        pending=awaited & counted & (silence < PATIENCE),
        awaited=awaited & counted & finished & settled_down,
    )


def silent_since(tasks: pd.DataFrame) -> float | None:
    """Return when the first task ended, of those after which no task has had an outcome."""
    latest_heard = tasks["last"][tasks["heard"]].to_numpy().max(initial=0)
    unheard = tasks["last"][tasks["counted"] & tasks["finished"] & (tasks["last"] > latest_heard)]
    return float(unheard.min()) if len(unheard) else None


def as_segment(tasks: pd.DataFrame, models: Sequence[str], source: GradedBy) -> SegmentTasks:
    chances = _by_arm(tasks["chances"], models)
    if source != "feedback":
        chances *= _by_arm(tasks["reading"], models)
    arms = {model: arm for arm, model in enumerate(models)}
    drawn = DrawnTasks(
        arm=tasks["model"].map(arms).fillna(_NO_ARM).to_numpy(int),
        chances=chances,
        outcome=tasks["outcome"].to_numpy(float),
        pending=tasks["pending"].to_numpy(bool),
        centres=tasks[["failure_centre", "success_centre"]].to_numpy(float),
    )
    cost = tasks["cost"].where(tasks["finished"] & _has_its_own_cost(tasks))
    counted = tasks["counted"].to_numpy(bool)
    return SegmentTasks(drawn, tasks["began"].to_numpy(), counted, cost.to_numpy(float))


def savings(tasks: pd.DataFrame) -> Floats:
    """Return the dollars saved on each task of one segment, against the baseline's of about its time.

    Both are what was really paid, so caches and extra steps count. Without a comparison it is 0.
    """
    costs = tasks["cost"].to_numpy()
    comparable = _has_its_own_cost(tasks).to_numpy()
    control = tasks["on_baseline"].to_numpy() & comparable
    width = min(_NEIGHBOURS, int(control.sum()))
    if not width:
        return np.zeros(len(tasks))
    running = np.append(0, costs[control].cumsum())
    start = np.clip(control.cumsum() - width // 2, 0, control.sum() - width)
    instead = (running[start + width] - running[start]) / width
    return np.where(comparable & ~control, instead - costs, 0)


def _has_its_own_cost(tasks: pd.DataFrame) -> pd.Series:
    return (tasks["unpriced"] == 0) & ~tasks["moved"]


def _by_arm(documents: pd.Series, models: Sequence[str]) -> Floats:
    rows = [_in_order(document, tuple(models)) for document in documents]
    return np.array(rows, float).reshape(len(documents), len(models))


@lru_cache(maxsize=50_000)
def _in_order(document: str, models: tuple[str, ...]) -> tuple[float, ...]:
    by_model = json.loads(document)
    return tuple(by_model.get(model, 0) for model in models)
