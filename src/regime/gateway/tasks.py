"""Whole tasks in a gateway: whether a route has them, each one's draw, and what the log says.

A task's *draw* is made at its first request. It picks at random the model for the whole task, and
whether the task is *read*, which means that its transcript is logged for grading.
"""

import logging
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from regime.gateway.asking import SESSION, Asked, bad
from regime.gateway.conversations import Conversation
from regime.gateway.failures import MISSHAPEN
from regime.gateway.orders import Orders, SegmentOrders, TaskOrders, fingerprint, folder_of
from regime.gateway.records import Request, TaskDraw, TaskStep
from regime.gateway.references import since_the_last_reference
from regime.gateway.sessions import digest, session_of
from regime.gateway.settings import Settings
from regime.gateway.task_bill import TaskBillWatch
from regime.gateway.task_segments import TaskSegment
from regime.models.conversation import Json

# A route has tasks once this share of its latest requests are later steps of one.
_STEPS_SHARE = 0.05
_FEWEST_TASKS = 5  # that those are steps of, while it has seen fewer requests than _LATEST
_LATEST = 1000  # requests
_SAME_DRAW_SECONDS = 60
_INSTRUCTIONS = ("system", "developer")

_say = logging.getLogger("regime")


def has_tasks(route: Settings) -> bool:
    """Whether a piloted route's promise is for whole tasks."""
    if route.asked.per:
        return route.asked.per == "task"
    return _marker(route).exists()


def sessions_named(name: object, settings: Settings) -> list[str]:
    """Return the log's ids for a caller's session name, one for each route that may have tasks.

    Raises a 400 if the name is no text, or if there is no such route.
    """
    if not (isinstance(name, str) and name.strip()):
        raise bad(f"`session` must be the text that its task sent as {SESSION}.")
    routes = settings.each_route()
    sessions = [
        session_of(name.strip(), route.name)
        for route in routes.values()
        if route.pilot and route.pilot.per != "answer"
    ]
    if not sessions:
        raise bad("No pilot here promises whole tasks. Send the reply's x-regime-id as `id`.")
    return sessions


class _LaterStep(NamedTuple):
    number: int  # among the route's requests
    session: str


class TaskDrawer:
    """Assigns one piloted route's tasks to models. `refresh` uses the disk, so runs in a thread."""

    def __init__(self, route: Settings) -> None:
        self.active = route.asked.per == "task"
        self.bill: TaskBillWatch | None = None  # while a budget is the gateway's to watch
        self._route = route
        self._fingerprints = {model: fingerprint(route.models[model]) for model in route.candidates}
        self._requests = 0
        self._steps: deque[_LaterStep] = deque()  # among the latest requests
        self._unannounced = False  # it has found tasks, and the marker does not say so yet

    def notice(self, asked: Asked, record: Request, orders: Orders) -> None:
        """Count a request, and switch the route to whole tasks once enough are later steps of one.

        A later step brings a tool's result, or builds on one model's state. Nothing switches if the
        gateway's file sets `per`.
        """
        if self.active or self._route.asked.per:
            return
        self._requests += 1
        # A stored prompt is state too, but a request that opens on one is no later step.
        if not (asked.answered_tool or (asked.state and "turn" in record)):
            return
        self._steps.append(_LaterStep(self._requests, record["session"] or ""))
        while self._steps[0].number <= self._requests - _LATEST:
            self._steps.popleft()
        # The change ends what the pilot has learned, so a few loops after a restart are not enough.
        is_young = orders.stage == "learning"
        has_several = len({step.session for step in self._steps}) >= _FEWEST_TASKS
        among = min(self._requests, _LATEST) if is_young and has_several else _LATEST
        if len(self._steps) >= _STEPS_SHARE * among:
            self._unannounced = True
            self.active = True
            _say.info("%s has tool loops or state, so it promises whole tasks.", self._route.name)

    def refresh(self) -> None:
        """Write the file that tells the pilot and replicas that the route has tasks, or read it."""
        if self._unannounced:
            with suppress(OSError):  # the log reports the disk, and we try again
                _marker(self._route).parent.mkdir(parents=True, exist_ok=True)
                _marker(self._route).touch()
                self._unannounced = False
        elif has_tasks(self._route):
            self.active = True
        elif not self._unannounced:  # as it may have become meanwhile
            self.active = False

    def join(
        self,
        conversation: Conversation,
        record: Request,
        asked: Asked,
        signals: Mapping[str, Any],
        orders: TaskOrders | None,
    ) -> None:
        """Note a request's task in its record. If it opens one, draw that."""
        held = record.get("held")
        opens = conversation.opening == record["id"] and not (asked.state or asked.answered_tool)
        if opens and held != "pinned":
            segment = TaskSegment.of(self._route, signals, with_tools=offers_tools(asked))
            conversation.task = self._draw(conversation, segment.name, orders, lapsed=bool(held))
        if conversation.task:
            record["task"] = conversation.task

    def model_for(
        self,
        conversation: Conversation,
        record: Request,
        calling: str | None,
        orders: TaskOrders | None,
    ) -> str | None:
        """Return the model for a request on a route with tasks, or None under a pin.

        It is usually the model that was drawn for the task. It is the baseline if the task has left
        that model, or has outlasted a lease and that model is no longer ordered.

        `calling` is the model that called the tool whose result the request brings.
        """
        held = record.get("held")
        if held == "pinned":
            return None
        baseline = self._route.asked.baseline
        task = conversation.task
        if not task:
            return calling if calling in self._fingerprints and orders and not held else baseline
        model = task["model"]
        was_moved = conversation.model not in (None, model)
        if was_moved or model not in self._fingerprints:
            return baseline
        if record["time"] - task["began"] <= self._route.lease_seconds:
            return model
        # A session that never ends must not outlast a lapse or an alarm for ever.
        return (
            model if model in self._shares(task["segment"], orders, lapsed=bool(held)) else baseline
        )

    def _shares(self, segment: str, orders: TaskOrders | None, *, lapsed: bool) -> dict[str, float]:
        """Return the candidates that may have tasks now, with their shares."""
        if lapsed or not orders:
            return {}
        dearer = self.bill.dearer if self.bill else ()
        return {
            model: share
            for model, share in orders.of(segment).shares.items()
            if orders.fingerprints.get(model) == self._fingerprints.get(model, "")
            and model not in dearer
        }

    def _draw(
        self, conversation: Conversation, segment: str, orders: TaskOrders | None, *, lapsed: bool
    ) -> TaskDraw:
        """Pick a new task's model by the ordered shares, and whether its transcript is kept."""
        ordered = orders.of(segment) if orders else SegmentOrders()
        shares = self._shares(segment, orders, lapsed=lapsed)
        baseline = self._route.asked.baseline
        chances = shares | {baseline: max(1 - sum(shares.values()), 0.0)}
        reading = dict.fromkeys(shares, ordered.reading) | {baseline: ordered.baseline_reading}

        luck = _luck(conversation, "model")
        model = baseline
        for candidate, share in shares.items():
            luck -= share
            if luck < 0:
                model = candidate
                break
        return TaskDraw(
            id=conversation.opening,
            began=conversation.began,
            segment=segment,
            baseline=baseline,
            model=model,
            chances=chances,
            reading=reading,
            read=_luck(conversation, "read") < reading[model] and self._route.keeps_text(True),
        )


def offers_tools(asked: Asked) -> bool:
    return bool(asked.body.get("tools") or asked.body.get("functions"))


def step_of(task: TaskDraw, asked: Asked, reply: Json, *, opens: bool) -> TaskStep:
    """Describe an answered request of a task, with what it adds to the transcript if that is read."""
    message = reply["choices"][0]["message"]
    step = TaskStep(opens=opens, calls_a_tool=bool(message.get("tool_calls")))
    if not task["read"]:
        return step
    with suppress(*MISSHAPEN):  # then its task has no transcript, and is counted as that
        chat = asked.api.as_chat(asked.body if opens else since_the_last_reference(asked.body))
        messages = chat["messages"] if opens else _since_the_last_answer(chat["messages"])
        step["messages"] = [*messages, {"role": "assistant"} | message]
        if opens and chat.get("tools"):
            step["tools"] = chat["tools"]
    return step


def _since_the_last_answer(messages: list[Json]) -> list[Json]:
    answers = [at for at, message in enumerate(messages) if message.get("role") == "assistant"]
    later = messages[max(answers, default=-1) + 1 :]
    return [message for message in later if message.get("role") not in _INSTRUCTIONS]


def _luck(conversation: Conversation, purpose: str) -> float:
    """Return a number from 0 to 1, as a hash of the session, its opening minute and `purpose`.

    So two replicas that open one session at once draw alike, and a later use of it draws anew.
    """
    period = str(conversation.began // _SAME_DRAW_SECONDS)
    drawn = digest(conversation.session, period, purpose)
    return int(drawn, 16) / (1 << 4 * len(drawn))


def _marker(route: Settings) -> Path:
    """Return the path of the empty file that a gateway makes once it has met tasks."""
    return folder_of(route) / "has-tasks"
