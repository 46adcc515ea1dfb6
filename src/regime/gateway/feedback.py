"""Checking and logging a caller's grade of an answer, or of a whole task."""

import re
import time
from typing import Any

from regime.gateway import tasks
from regime.gateway.asking import bad
from regime.gateway.failures import Refusal
from regime.gateway.records import Feedback
from regime.gateway.state import State
from regime.models.conversation import Json

_REQUEST_ID = re.compile(r"[0-9a-f]{32}")
_FIELDS = ("id", "session", "correct", "action")


def record(state: State, body: Json) -> Json:
    """Log a caller's feedback, and return the reply to it. Raises Refusal if it cannot be logged.

    Its id is not looked up, since another replica may have answered that request.
    """
    if unknown := [field for field in body if field not in _FIELDS]:
        raise bad(f"Feedback has id or session, correct and action, but no {unknown[0]}.")
    subjects = _subjects(state, body)
    correct = body.get("correct")
    if not (isinstance(correct, int | float) and 0 <= correct <= 1):
        raise bad("`correct` must be a number from 0 to 1.")
    action = body.get("action")
    _check_action(state, action)
    if state.log.failing:
        raise Refusal(503, "log_failing", "The log cannot be written; send this again later.")

    now = round(time.time(), 3)
    for subject in subjects:
        line = Feedback(
            kind="feedback", id=subject, time=now, action=action, correct=float(correct)
        )
        state.log.write(line)
    state.metrics.count("feedback_total")
    subject_field = "id" if body.get("session") is None else "session"
    return {subject_field: body[subject_field], "recorded": True}


def _subjects(state: State, body: Json) -> list[str]:
    """Return the log's ids for what is graded: a request, or a task's session."""
    request_id = body.get("id")
    if body.get("session") is not None:
        if request_id is not None or body.get("action") is not None:
            raise bad("Feedback on a `session` is on its whole task, with no id or action.")
        return tasks.sessions_named(body["session"], state.settings)
    if not (isinstance(request_id, str) and _REQUEST_ID.fullmatch(request_id)):
        raise bad("`id` must be the reply's x-regime-id header.")
    return [request_id]


def _check_action(state: State, action: Any) -> None:
    """Raise a 400 if feedback names an action that no model or controller here has."""
    if action is None:
        return
    actions = list(state.upstreams)
    for route in state.routes.values():
        actions += route.deployment.controller.actions
    if action not in actions:
        raise bad(f"`action` must be one of {', '.join(dict.fromkeys(actions))}, or left out.")
