"""When a task is finished, which outcome it has, and what it would have cost on the baseline."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Floats
from regime.certification.tasks import DrawnTasks
from regime.gateway.orders import fingerprint
from regime.gateway.settings import Settings
from regime.live.pilot.tasks.memory import TaskMemory
from regime.live.pilot.tasks.store import CLOCK_SLACK, key_of
from regime.live.pilot.tasks.trial import SegmentTasks
from regime.runtime.certificate import GradedBy

_IDLE = 0.25  # of a lease without a request, after which a task is finished
PATIENCE = 0.5  # of a lease after its last request, for which its outcome is pending
_LONGEST_PENDING = 86_400  # seconds from its start, or a task that never ends would hold up sealing
_MOST_PENDING = 100_000  # of the latest tasks, so that a look's work is bounded
_NEIGHBOURS = 200  # the baseline's tasks, whose mean cost is set against one of a candidate
_NO_ARM = -1  # of a model that has left the file


def grading_of(route: Settings) -> str:
    """Name what gives outcomes beside people. Another grader has another name."""
    return fingerprint(route.models[route.grader]) if route.grader else "feedback"


def source_of(route: Settings, memory: TaskMemory) -> GradedBy:
    """Name the least trusted source whose outcomes count."""
    if route.asked.graded_by == "labels" or memory.refuted == grading_of(route):
        return "labels"
    if route.grader:
        return "grader"
    return "feedback" if memory.goes_by_feedback else "labels"


def idle_seconds(route: Settings) -> float:
    """Return how long a task must have had no request, to count as finished."""
    return min(_IDLE * route.lease_seconds, route.limits.session_idle)


def with_outcomes(
    tasks: pd.DataFrame, route: Settings, source: GradedBy, labels: Mapping[str, float], now: float
) -> pd.DataFrame:
    """Add to a store's tasks the columns that say how each stands now.

    - `key`: the name of its transcript, for grades and labels.
    - `idle`: it has had no request for long. `finished`: it is idle, or has feedback.
    - `heard`: a source that counts has scored it. `heard_until`: the time that this vouches for.
    - `labelled`: a person has scored it. `correction`: the label, less the feedback or the grade.
    - `outcome`: its score, or NaN. A task that ended in an error and has no score gets 0.
    - `counted`: the tests use it, because it was drawn to be read or all feedback counts.
    - `expects_outcome`: it should have been scored, so silence about it means something.
    - `pending`: the tests still wait for its outcome. `awaited`: it is ready to be graded.
    """
    keys = [key_of(*task) for task in zip(tasks["id"], tasks["requests"], strict=True)]
    tasks = tasks.assign(key=pd.Series(keys, index=tasks.index, dtype=str))
    silence = now - tasks["last"]
    # An answer does not finish a task, since it may only ask what the user meant.
    idle = silence > idle_seconds(route)
    # Feedback on a task that then went on counts only once the task is idle.
    went_on = tasks["last"] > tasks["feedback_time"] + CLOCK_SLACK
    feedback = tasks["feedback"].mask(went_on & ~idle)
    finished = idle | feedback.notna()
    graded = tasks["graded_requests"] == tasks["requests"]

    label = pd.Series([labels.get(key, np.nan) for key in keys], index=tasks.index, dtype=float)
    reported = feedback.fillna(tasks["grade"].where(graded))
    score = label if source == "labels" else label.fillna(reported)
    # Feedback is news when it comes, however old its task is, and however long its session lives on.
    by_feedback = (source != "labels") & label.isna() & feedback.notna()
    heard_until = tasks["last"].mask(by_feedback, tasks["feedback_time"])
    broke = idle & (tasks["ending"] == "error")
    # The outcome of a task that a pin or a lapse moved is not its own model's.
    outcome = score.mask(score.isna() & broke, 0).mask(tasks["moved"])
    counted = tasks["read"] | (source == "feedback")
    grader_is_done = graded & (source == "grader")
    unsettled = counted & outcome.isna() & ~tasks["moved"] & ~grader_is_done
    young = now - tasks["began"] < max(_LONGEST_PENDING, route.lease_seconds)
    young &= np.arange(len(tasks)) >= len(tasks) - _MOST_PENDING
    return tasks.assign(
        heard=score.notna(),
        heard_until=heard_until,
        labelled=label.notna(),
        correction=label - reported,
        feedback=feedback.mask(tasks["moved"]),
        outcome=outcome,
        idle=idle,
        finished=finished,
        counted=counted,
        pending=unsettled & young & (silence < PATIENCE * route.lease_seconds),
        expects_outcome=counted & finished & ~tasks["moved"] & ~(broke & score.isna()),
        awaited=unsettled & finished,
    )


def as_segment(tasks: pd.DataFrame, models: Sequence[str], source: GradedBy) -> SegmentTasks:
    """Turn tasks with outcomes into the arrays that the tests read. `models` names the arms."""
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
    return SegmentTasks(
        drawn=drawn,
        began=tasks["began"].to_numpy(),
        counted=tasks["counted"].to_numpy(bool),
        cost=tasks["cost"].where(_has_its_own_cost(tasks)).to_numpy(float),
        ended=(tasks["finished"] | (tasks["ending"] == "answer")).to_numpy(bool),
        idle=tasks["idle"].to_numpy(bool),
        feedback=tasks["feedback"].to_numpy(float),
    )


class Savings(NamedTuple):
    dollars: Floats  # on each task
    variance: Floats  # each task's part of the variance of their sum


def savings(tasks: pd.DataFrame) -> Savings:
    """Compare each task of one segment with the baseline's tasks of about its time.

    Both are what was really paid, so caches and extra steps count. Without a comparison it saves 0.
    """
    costs = tasks["cost"].to_numpy()
    comparable = _has_its_own_cost(tasks).to_numpy()
    control = tasks["on_baseline"].to_numpy() & comparable
    tried = comparable & ~control
    width = min(_NEIGHBOURS, int(control.sum()))
    if not width:
        return Savings(np.zeros(len(tasks)), np.zeros(len(tasks)))
    running_total = np.append(0, costs[control].cumsum())
    # Each task has a window of `width` of the baseline's tasks around it.
    start = np.clip(control.cumsum() - width // 2, 0, control.sum() - width)
    on_baseline = (running_total[start + width] - running_total[start]) / width

    # Each task's own cost on the baseline is unknown, and each control's luck is repeated on others.
    windows = np.bincount(start[tried], minlength=control.sum())
    stands_for = np.convolve(windows, np.ones(width) / width)[: control.sum()]
    variance = tried * costs[control].var()
    variance[control] = stands_for**2 * costs[control].var()
    return Savings(np.where(tried, on_baseline - costs, 0), variance)


def _has_its_own_cost(tasks: pd.DataFrame) -> pd.Series:
    """Mark the tasks whose cost is whole, and was paid to the model that they were drawn for."""
    return (tasks["unpriced"] == 0) & ~tasks["moved"]


def _by_arm(documents: pd.Series, models: Sequence[str]) -> Floats:
    """Turn a JSON object for each task, keyed by model, into a matrix with a column for each arm."""
    rows = [_in_order(document, tuple(models)) for document in documents]
    return np.array(rows, float).reshape(len(documents), len(models))


@lru_cache(maxsize=50_000)
def _in_order(document: str, models: tuple[str, ...]) -> tuple[float, ...]:
    by_model = json.loads(document)
    return tuple(by_model.get(model, 0) for model in models)
