"""A conversation's turns. Each is recognised by itself, since tracers mix dialects in one list."""

import json
from typing import Any

from regime.importers.sources.chats import bedrock, langchain, numbered, parts
from regime.importers.sources.chats.pairing import ROLES, paired
from regime.importers.sources.row import decoded
from regime.models.conversation import Json, as_chat
from regime.runtime import replies

_OTHER_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "ai", "model"), "assistant"),
    **dict.fromkeys(("observation", "function"), "tool"),
}
# What training, storage and frameworks add to a message. So does any key with a dot.
_NOT_SENT = frozenset(
    {"weight", "loss_weight", "id", "type", "status", "finish_reason", "index", "metadata"}
    | {"providerOptions", "providerMetadata", "experimental_providerMetadata"}
)
_SENT = ("role", "content", "name", "tool_calls", "tool_call_id", "cache_control")
_SAYING = frozenset({"content", "parts", "tool_calls", "function_call", "refusal"})
_NOT_A_LIST = "its `messages` must be a JSON list of objects"


def is_turn(value: Any) -> bool:
    """Whether this is a message in some dialect, or an item of Responses."""
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("role"), str):
        return not _SAYING.isdisjoint(value)
    is_item = "type" in value and "call_id" in value
    return (
        is_item
        or value.keys() >= {"from", "value"}
        or isinstance(value.get("parts"), list)
        or langchain.is_message(value)
        or numbered.is_openinference(value)
    )


def messages(turns: Any, system: Any = None) -> list[Json]:
    """Return turns in any dialect as chat messages. Raise ValueError for a malformed turn."""
    if isinstance(turns, list) and len(turns) == 1 and _is_batch(turns[0]):
        turns = turns[0]  # LangChain logs a batch of one
    if not isinstance(turns, list):
        raise ValueError(_NOT_A_LIST)
    chat = as_chat(filter(None, map(_item, turns)))
    return paired([*_opening(system, chat), *chat])


def without_bookkeeping(chat: list[Json]) -> list[Json]:
    """Keep only what any model is sent. A framework's own record of a turn has much else."""
    return [
        {
            key: value
            for key, value in message.items()
            if key in _SENT and (value or key == "content")
        }
        for message in chat
    ]


def _is_batch(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, str) for item in value)


def _opening(system: Any, chat: list[Json]) -> list[Json]:
    """Return the system prompt as a message, unless the turns have it already."""
    if not system:
        return []
    if isinstance(system, dict):
        system = system.get("parts") or [system]
    opening = as_chat(filter(None, [_message({"role": "system", "content": system})]))
    present = [replies.content(turn) for turn in chat if turn["role"] in ("system", "developer")]
    return [message for message in opening if replies.content(message) not in present]


def _item(turn: Any) -> Json | None:
    """Return what the adapters read, or None for a turn that holds only reasoning."""
    if isinstance(turn, list) and len(turn) == 2:
        turn = {"role": turn[0], "content": turn[1]}
    if not isinstance(turn, dict):
        raise ValueError(_NOT_A_LIST)
    if "from" in turn:
        turn = _from_sharegpt(turn)
    elif numbered.is_openinference(turn):
        turn = numbered.from_openinference(turn)
    elif langchain.is_message(turn):
        turn = langchain.message(turn)
    elif "parts" in turn and not turn.get("role"):
        turn = turn | {"role": "user"}  # as Gemini takes it
    elif "role" not in turn and "type" in turn:
        return turn  # an item of Responses
    return _message(turn)


def _from_sharegpt(turn: Json) -> Json:
    if turn["from"] != "function_call":
        return {"role": turn["from"], "content": turn.get("value")}
    called = decoded(turn.get("value"))
    calls = called if isinstance(called, list) else [called]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _message(turn: Json) -> Json | None:
    message = {key: value for key, value in turn.items() if key not in _NOT_SENT and "." not in key}
    if "content_parts" in turn:  # a stored completion fills what a message lacks with nulls
        message = {key: value for key, value in message.items() if value is not None}
    if message.get("function_call"):
        message["tool_calls"] = message.get("tool_calls") or [message["function_call"]]
        del message["function_call"]
    if message.get("tool_calls"):
        message["tool_calls"] = list(map(parts.call, decoded(message["tool_calls"])))
    if message.get("tool_calls") == []:  # which servers refuse
        del message["tool_calls"]
    message["role"] = _role(message)
    if message["role"] == "tool" and "event.name" in turn:
        message.setdefault("tool_call_id", turn.get("id"))

    listed = message.pop("parts", None) or message.pop("content_parts", None)
    content = listed or message.get("content")
    if message["role"] not in ("system", "developer", "user", "assistant") and not listed:
        content = _result(content)
    if content is not None:
        message["content"] = _content(content)
    only_reasoned = content and not message["content"] and not message.get("tool_calls")
    return None if only_reasoned else message


def _role(message: Json) -> str:
    role = message.get("role")
    if not isinstance(role, str):
        raise ValueError("each message needs a `role`")
    known = _OTHER_ROLES.get(role.lower(), role.lower())
    if known in ROLES:
        return known
    # Some frameworks put an agent's name there, or a tool's.
    return "assistant" if message.get("tool_calls") else role


def _result(content: Any) -> Any:
    """Read a tool's result. It may be any data, which a model is sent as JSON."""
    if content is None:
        return ""
    in_parts = isinstance(content, list) and content and all(map(parts.is_known, content))
    if in_parts or isinstance(content, str):
        return content
    return json.dumps(content, ensure_ascii=False)


def _content(content: Any) -> Any:
    if isinstance(content, str):
        return content
    if isinstance(content, int | float):
        return json.dumps(content)
    if parts.is_known(content):
        content = [content]
    if not isinstance(content, list) or not all(isinstance(part, dict | str) for part in content):
        raise ValueError("each message needs text or a list of parts as its `content`")
    blocks = [parts.block(part) for part in content if not bedrock.is_cache_point(part)]
    return [block for block in blocks if not parts.is_reasoning(block)] or None
