"""Whole tasks in a gateway: whether a route has them, each one's draw, and what the log says of it."""

import json
import logging
import math
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from regime.gateway.asking import SESSION, Asked, bad
from regime.gateway.conversations import Conversation
from regime.gateway.failures import MISSHAPEN
from regime.gateway.orders import SegmentOrders, TaskOrders, fingerprint, folder_of
from regime.gateway.records import Request, TaskDraw, TaskStep
from regime.gateway.references import since_the_last_reference
from regime.gateway.sessions import digest, session_of
from regime.gateway.settings import Settings
from regime.models.conversation import Json
from regime.runtime.cells import to_label
from regime.runtime.names import match_key

# A route has tasks once this share of its latest requests are later steps of one.
_STEPS_SHARE = 0.05
_FEWEST_STEPS = 3
_LATEST = 1000  # requests
_SAME_DRAW_SECONDS = 60
_INSTRUCTIONS = ("system", "developer")

_say = logging.getLogger("regime")


def has_tasks(route: Settings) -> bool:
    """Whether a piloted route's promise is for whole tasks."""
    if route.asked.per:
        return route.asked.per == "task"
    return _marker(route).exists()


def segment_of(route: Settings, signals: Mapping[str, Any]) -> str:
    """Name the protected levels of a task with these signals, as JSON. Each such set is tested apart."""
    spelt_alike = {match_key(name): value for name, value in signals.items()}
    levels = {}
    for floor in route.asked.floors:
        level = to_label(spelt_alike.get(match_key(floor.column)))
        if floor.level in (None, level):
            levels[floor.column] = level
    return json.dumps(levels, sort_keys=True)


def sessions_named(name: object, settings: Settings) -> list[str]:
    """Return what feedback on a session is about, on each route that may have tasks. Raises Refusal."""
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


class TaskDrawer:
    """One piloted route's. `refresh` uses the disk, and so runs in a thread."""

    def __init__(self, route: Settings) -> None:
        self.active = route.asked.per == "task"
        self._route = route
        self._fingerprints = {model: fingerprint(route.models[model]) for model in route.candidates}
        self._requests = 0
        self._steps: deque[int] = deque()  # the numbers of the latest requests that were steps
        self._unannounced = False  # it has found tasks, and the marker does not say so yet

    def notice(self, asked: Asked) -> None:
        """Turn to tasks if the traffic is tool loops, or builds on one model's state."""
        if self.active or self._route.asked.per:
            return
        self._requests += 1
        if not _is_mid_task(asked):
            return
        self._steps.append(self._requests)
        while self._steps[0] <= self._requests - _LATEST:
            self._steps.popleft()
        if len(self._steps) >= max(_FEWEST_STEPS, _STEPS_SHARE * min(self._requests, _LATEST)):
            self._unannounced = True
            self.active = True
            _say.info("%s has tool loops or state, so it promises whole tasks.", self._route.name)

    def refresh(self) -> None:
        """Tell the pilot and the other replicas, or learn it from them."""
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
        opens = conversation.opening == record["id"] and not _is_mid_task(asked)
        if opens and held != "pinned":
            segment = segment_of(self._route, signals)
            conversation.task = self._draw(conversation, segment, orders, lapsed=bool(held))
        if conversation.task:
            record["task"] = conversation.task

    def model_for(self, record: Request, calling: str | None) -> str | None:
        """Return a request's model, or None under a pin. `calling` called the tool that it answers."""
        held = record.get("held")
        if held == "pinned":
            return None
        task = record.get("task")
        model = task["model"] if task else calling
        age = record["time"] - task["began"] if task else math.inf
        # A session that never ends must not outlast a lapse for ever.
        outlasts_a_lapse = held and age > self._route.lease_seconds
        if model in self._fingerprints and not outlasts_a_lapse:
            return model
        return self._route.asked.baseline

    def _draw(
        self, conversation: Conversation, segment: str, orders: TaskOrders | None, *, lapsed: bool
    ) -> TaskDraw:
        ordered = SegmentOrders()
        shares = {}
        if orders:
            ordered = orders.segments.get(segment, orders.unseen)
            shares = {
                model: share
                for model, share in ordered.shares.items()
                if not lapsed
                and orders.fingerprints.get(model) == self._fingerprints.get(model, "")
            }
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


def _is_mid_task(asked: Asked) -> bool:
    return bool(asked.state or asked.answered_tool)


def _luck(conversation: Conversation, purpose: str) -> float:
    """From 0 to 1. Two replicas that open one session at once draw alike, and a later use draws anew."""
    period = str(conversation.began // _SAME_DRAW_SECONDS)
    drawn = digest(conversation.session, period, purpose)
    return int(drawn, 16) / (1 << 4 * len(drawn))


def _marker(route: Settings) -> Path:
    """An empty file, which a gateway makes once it has met tasks."""
    return folder_of(route) / "has-tasks"
