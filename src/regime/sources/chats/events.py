"""OpenTelemetry's older convention, in which each message is an event of its span."""

from collections.abc import Iterable

from regime.models.conversation import Json
from regime.sources.chats import parts
from regime.sources.row import decoded

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE = "gen_ai.choice"
_BODY = "gen_ai.event.content"  # Azure's instruments keep the whole event there, as JSON

Event = tuple[str, Json]  # its name and its attributes


def is_turn(name: object) -> bool:
    return name in _ROLES


def turns(events: Iterable[Event]) -> list[Json]:
    """Return the request's messages; none if the events were recorded without their texts."""
    messages = [_message(_ROLES[name], _body(fields)) for name, fields in events if is_turn(name)]
    was_recorded = any(message["content"] for message in messages)
    return messages if was_recorded else []


def choices(events: Iterable[Event]) -> list[Json]:
    return [_choice(_body(fields)) for name, fields in events if name == _CHOICE]


def _body(attributes: Json) -> Json:
    body = decoded(attributes.get(_BODY))
    return body if isinstance(body, dict) else attributes


def _message(role: str, body: Json) -> Json:
    content = body.get("content")
    message = {"role": role, "content": parts.in_text(content, role) or content}
    if calls := body.get("tool_calls"):
        message["tool_calls"] = calls
    if role == "tool":
        message["tool_call_id"] = body.get("tool_call_id") or body.get("id")
    return message


def _choice(body: Json) -> Json:
    message = decoded(body.get("message"))
    is_message = isinstance(message, dict) and message.keys() & {"role", "content", "tool_calls"}
    if not is_message:  # Strands gives only its content
        message = {"content": body.get("message") or body.get("content")}
    return {
        "message": _message("assistant", body | message),
        "finish_reason": body.get("finish_reason"),
    }
