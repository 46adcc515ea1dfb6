"""A task's transcript, put together from the log, for the grader and for the labelling page."""

import time
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd

from regime.audit import labels
from regime.audit.judging.judge import Answered
from regime.errors import InputError
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.generation.conversations import transcript
from regime.generation.prompts import RUBRIC
from regime.live.pilot.tasks import outcomes
from regime.live.pilot.tasks.store import TaskStore, store_path
from regime.live.store import GradeStore
from regime.runtime import replies

_ROUND = 100  # tasks that are offered for labelling, by default
_WHOLE_TASK = (
    "The question is the transcript of a whole task, with its calls of tools and their results. "
    "The answer is its last turn. Grade the whole task, and not that turn alone."
)
_USUAL_RUBRIC = (
    "- correct: the task did all that the user asked, and nothing that matters in it is false.\n"
    "- incorrect: it failed, stopped before it was done, or claims what its tools did not show."
)


class Transcript(NamedTuple):
    messages: list[dict[str, Any]]  # but for the last
    last: dict[str, Any]
    tools: list[Any]

    @property
    def answer(self) -> str:
        return replies.answer_or_refusal({"message": self.last})

    def for_the_grader(self) -> Answered:
        # Under the name `tools`, the grader would be told to judge one step.
        terms = {"offered": self.tools} if self.tools else {}
        return Answered(self.messages, self.answer, terms=terms)


def task_rubric(rubric: str) -> str:
    """Return the grader's rubric for whole tasks. The default one, for single answers, is replaced."""
    return f"{_WHOLE_TASK}\n\n{_USUAL_RUBRIC if rubric == RUBRIC else rubric}"


def read_transcript(store: TaskStore, reader: Reader, task_id: str) -> Transcript | None:
    """Put a task's transcript together from the log.

    Return None if any of it is missing, since a part could not be graded fairly.
    """
    messages = []
    tools = []
    has_its_opening = False
    for place in store.steps(task_id):
        if not (record := reader.at(place)):
            return None
        step = record.get("step")
        if step and "messages" not in step:
            return None
        if step:
            has_its_opening |= step["opens"]
            messages += step["messages"]
            tools += step.get("tools", [])
    if not has_its_opening:
        return None
    return Transcript(messages[:-1], messages[-1], tools)


def tasks_to_label(
    route: Settings, annotator: str, size: int | None, *, reopen: bool
) -> pd.DataFrame:
    """Return the newest finished tasks that nobody has labelled; or with `reopen`, the annotator's own.

    Nothing about a task but its time puts it here.
    """
    if not store_path(route).exists():
        raise InputError(f"no task has been read yet; run `regime pilot --once {route.path}` first")
    reader = Reader(route.log)
    current = GradeStore([route.log]).labels()
    with closing(TaskStore(route)) as store:
        tasks = outcomes.with_outcomes(store.tasks(), route, "labels", {}, time.time())
        offered = tasks["read"] & tasks["finished"] & ~tasks["key"].isin(current["key"])
        if reopen:
            offered = tasks["key"].isin(labels.keys_labelled(current, annotator))
        newest_first = tasks.loc[offered, ["id", "key"]].to_numpy()[::-1]
        items = (
            _item(task_id, key, task)
            for task_id, key in newest_first
            if (task := read_transcript(store, reader, task_id))
        )
        return pd.DataFrame(islice(items, size or _ROUND))


def _item(task_id: str, key: str, task: Transcript) -> dict[str, Any]:
    """Describe a task as the labelling page shows it."""
    return {
        "id": task_id,
        "key": key,
        "question": transcript(task.messages),
        "request": {"messages": task.messages, "tools": task.tools},
        "answer": task.answer,
        "replies": [{"message": task.last}],
    }
