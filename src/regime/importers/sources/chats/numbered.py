"""OpenInference and OpenLLMetry, which spread messages over a span's numbered attributes."""

from typing import Any

from regime.importers.sources.chats import parts
from regime.importers.sources.row import Row, decoded, nested
from regime.importers.sources.shape import FaultyError
from regime.models.conversation import Json

_NO_CONTENT = ("null", "None")  # as OpenLLMetry writes it beside calls


def is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and any(str(key).isdecimal() for key in value)


def in_order(value: Any) -> list[Any]:
    """Return a list, or the values of an object whose keys are numbers."""
    if is_numbered(value):
        return [value[key] for key in sorted(filter(str.isdecimal, value), key=int)]
    return value or []


def check_complete(turns: Json) -> None:
    """Refuse a span that has lost some of its messages.

    A span keeps only so many attributes, and drops the others without a word.
    """
    numbers = sorted(int(key) for key in turns if key.isdecimal())
    first = min(numbers[0], 1)  # some keep 0 for a system prompt
    if numbers != list(range(first, first + len(numbers))):
        detail = f"it has {len(numbers)} turns, numbered from {numbers[0]} to {numbers[-1]}"
        raise FaultyError("some of their turns are missing", detail)


def is_openinference(turn: Json) -> bool:
    is_wrapped = turn.keys() == {"message"} and isinstance(turn["message"], dict)
    return is_wrapped or "message.role" in turn


def from_openinference(turn: Json) -> Json:
    fields = nested(turn)["message"]
    contents = [nested(part)["message_content"] for part in in_order(fields.get("contents"))]
    calls = [nested(call).get("tool_call", call) for call in in_order(fields.get("tool_calls"))]
    if name := fields.get("function_call_name"):
        calls.append({"name": name, "arguments": fields.get("function_call_arguments_json")})
    # A call may be listed among the contents too.
    blocks = [_block(content) for content in contents if content.get("type") != "tool_use"]
    message = {"role": fields.get("role"), "content": blocks or fields.get("content")}
    if calls:
        message["tool_calls"] = calls
    if call_id := fields.get("tool_call_id"):
        message |= {"role": "tool", "tool_call_id": call_id}
    return message


def _block(content: Json) -> Json:
    if url := Row(content).get("image.image.url", "image.url"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "text"} | content


def from_openllmetry(turn: Json) -> Json:
    """Read a message as OpenLLMetry logs it.

    It writes a list of parts as JSON in a text. Koog writes calls so too, under any role.
    """
    message = dict(turn)
    if "tool_calls" in turn:
        message["tool_calls"] = in_order(turn["tool_calls"])
        if turn.get("content") in _NO_CONTENT:
            message["content"] = None
    if listed := parts.in_text(turn.get("content"), turn.get("role")):
        return message | {"content": listed}
    content = decoded(turn.get("content"))
    if not (isinstance(content, list) and content):
        return message
    if all(isinstance(call, dict) and call.keys() >= {"id", "function"} for call in content):
        return message | {"role": "assistant", "content": None, "tool_calls": content}
    return message
