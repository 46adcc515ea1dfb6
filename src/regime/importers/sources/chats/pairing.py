"""Tie each tool's result to its call, as servers require."""

from regime.models.conversation import Json
from regime.runtime import replies

ROLES = ("system", "developer", "user", "assistant", "tool")
_ITEM_ID = "fc_"  # in Responses, a call has this id beside the one that its result names


def paired(chat: list[Json]) -> list[Json]:
    """Return the messages with each tool's result tied to its call.

    A result that fits no call is left as it is, for the checks to refuse.
    """
    tied: list[Json] = []
    waiting: list[Json] = []
    for position, message in enumerate(_with_parallel_calls_joined(chat)):
        if message.get("tool_calls"):
            waiting = _with_ids(message["tool_calls"], position)
            message = message | {"tool_calls": list(waiting)}
        elif call := _answered(message, waiting):
            waiting.remove(call)
            message = message | {"role": "tool", "tool_call_id": call["id"]}
        tied.append(message)
    return tied


def _with_parallel_calls_joined(chat: list[Json]) -> list[Json]:
    """Put the calls of one answer into one message. Some tracers give each a message of its own."""
    joined: list[Json] = []
    for message in chat:
        last = joined[-1] if joined else {}
        if not (last.get("tool_calls") and message["role"] == "assistant"):
            joined.append(message)
            continue
        calls = [*last["tool_calls"], *(message.get("tool_calls") or ())]
        text = replies.content(last) + replies.content(message)
        joined[-1] = last | {"content": text or None, "tool_calls": calls}
    return joined


def _with_ids(calls: list[Json], position: int) -> list[Json]:
    # Nine letters and digits, which is what Mistral's models take.
    return [
        call | {"id": call.get("id") or f"call{position:03}{number:02}"}
        for number, call in enumerate(calls)
    ]


def _answered(message: Json, waiting: list[Json]) -> Json | None:
    """Return the call that a message answers: by its id, by the tool's name, or by its turn."""
    if message["role"] not in ROLES:  # LangChain's JavaScript puts the tool's name there
        return _by_id(message.get("tool_call_id"), waiting) or _by_name(message["role"], waiting)
    if message["role"] != "tool" or not waiting:
        return None
    call_id = message.get("tool_call_id")
    if not call_id:
        return _by_name(message.get("name"), waiting) or waiting[0]
    if call := _by_id(call_id, waiting) or _by_name(call_id, waiting):
        return call
    return waiting[0] if str(waiting[0]["id"]).startswith(_ITEM_ID) else None


def _by_id(call_id: object, calls: list[Json]) -> Json | None:
    return next((call for call in calls if call["id"] == call_id), None)


def _by_name(name: object, calls: list[Json]) -> Json | None:
    named = (call for call in calls if name and call.get("function", {}).get("name") == name)
    return next(named, None)
