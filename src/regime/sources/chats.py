"""Requests and replies as logs and training sets write them, in the form of chat completions."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from regime.models.apis import MESSAGES
from regime.models.conversation import Json, as_call, as_chat, as_tool
from regime.runtime import replies
from regime.sources.row import Row, decoded

# The fields of a request that shape its reply. The others say how to deliver or to store it.
FORM = ("response_format", "tool_choice", "parallel_tool_calls")
_WHOLE = ("max_tokens", "max_completion_tokens", "seed")
_REAL = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_OTHERS = (
    "stop",
    "reasoning_effort",
    "verbosity",
    "logit_bias",
    "web_search_options",
    "thinking",
    "cache_control",
)
_ALSO = {
    "tool_choice": ("function_call",),
    "reasoning_effort": ("reasoning.effort", "output_config.effort"),
    "verbosity": ("text.verbosity",),
    "stop": ("stop_sequences",),
    "max_tokens": ("max_output_tokens",),
}
_ROLES = {
    **dict.fromkeys(("human", "humanmessage"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "ai", "aimessage", "aimessagechunk", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "toolmessage"), "tool"),
    "systemmessage": "system",
}
# What training and storage add to a message.
_NOT_SENT = ("weight", "loss_weight", "id", "type", "status", "finish_reason")
_STOPS = {
    "max_tokens": "length",
    "max_output_tokens": "length",
    "end_turn": "stop",
    "tool_call": "tool_calls",
    "tool_use": "tool_calls",
}


def request(row: Row, *places: str) -> Json:
    """The tools and settings that stand at any of these paths, of which "" is the record itself."""

    def at(*names: str) -> list[str]:
        return [f"{place}.{name}".lstrip(".") for place in places for name in names]

    found: Json = {"tools": tools(row.json(*at("tools", "functions")))}
    for name in (*FORM, *_OTHERS):
        found[name] = row.json(*at(name, *_ALSO.get(name, ())))
    for name in (*_WHOLE, *_REAL):
        number = row.number(*at(name, *_ALSO.get(name, ())))
        if number is not None and math.isfinite(number):  # Langfuse writes Infinity for no limit
            found[name] = int(number) if name in _WHOLE or number.is_integer() else number
    if isinstance(choice := found["tool_choice"], dict) and "function" not in choice:
        named = {"type": "function", "function": {"name": choice.get("name")}}
        kind = {"any": "required", "auto": "auto", "none": "none"}.get(choice.get("type", ""))
        found["tool_choice"] = named if "name" in choice else kind or choice
    if isinstance(form := row.json(*at("text.format")), dict) and not found["response_format"]:
        schema = {key: own for key, own in form.items() if key != "type"}
        found["response_format"] = {"type": form.get("type")} | (
            {"json_schema": schema} if schema else {}
        )
    if isinstance(form := row.json(*at("output_config.format")), dict):
        found |= MESSAGES.settings({"output_config": {"format": form}})
    if isinstance(parallel := found["parallel_tool_calls"], str):
        found["parallel_tool_calls"] = parallel.lower() == "true"
    if not found["tools"]:  # servers refuse these alone
        found |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
    return {name: value for name, value in found.items() if value is not None}


def tools(given: Any) -> list[Json]:
    if given is None:
        return []
    if not isinstance(given, list) or not all(isinstance(tool, dict) for tool in given):
        raise ValueError("its `tools` must be a JSON list of objects")
    return list(map(as_tool, given))


def messages(given: Any, system: Any = None) -> list[Json]:
    """Raises ValueError for a malformed one."""
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], list):
        given = given[0]  # LangChain logs a batch of one
    if not isinstance(given, list):
        raise ValueError("its `messages` must be a JSON list of objects")
    opening = [{"role": "system", "content": system}] if system else []
    return list(_with_call_ids(as_chat(map(_message, (*opening, *given)))))


def completion(given: Any, usage: Any = None) -> Json | None:
    """A logged reply, with the better of its own token counts and these. None if there is none."""
    counts = _usage(usage)
    if isinstance(given, dict):
        row = Row(given)
        counts = _usage(row.json("usage", "usage_metadata", "llm_output.token_usage")) or counts
        if first := row.json("choices.0", "generations.0.0", "generations.0"):
            given = Row(first).get("message", "text")
            stop = Row(first).get("finish_reason", "generation_info.finish_reason")
        else:
            stop = row.get("finish_reason", "stop_reason", "incomplete_details.reason")
            given = row.json("messages", "message", "output") or given
    else:
        first = given[0] if isinstance(given, list) and given else None
        stop = first.get("finish_reason") if isinstance(first, dict) else None
    if isinstance(given, dict) and not given.keys() & {"role", "kwargs", "tool_calls"}:
        return None
    if given is None:
        return None
    items = given if isinstance(given, list) else [given]
    items = [{"content": item} if isinstance(item, str | int | float) else item for item in items]
    said = messages([item if "type" in item else {"role": "assistant", **item} for item in items])
    if not said:
        return None
    if isinstance(items[0].get("type"), str) and len(said) > 1:
        # Responses may speak more than once.
        calls = [call for own in said for call in own.get("tool_calls") or ()]
        whole = {"role": "assistant", "content": "".join(map(replies.content, said))}
        said = [whole | ({"tool_calls": calls} if calls else {})]
    choice = {"message": said[0], "finish_reason": _STOPS.get(str(stop), stop or "stop")}
    return {"choices": [choice], "usage": counts}


def _usage(given: Any) -> Json:
    """Some count cached tokens among those read, and some apart. The total tells, or the name."""
    row = Row(given if isinstance(given := decoded(given), dict) else {})
    read = row.number("prompt_tokens", "input_tokens", "input")
    written = row.number("completion_tokens", "output_tokens", "output")
    if not read or written is None:
        return {}
    details = ("prompt_tokens_details", "input_tokens_details")
    apart = row.number("cache_read_input_tokens", "input_cached_tokens", "input_cache_read") or 0
    stored = row.number("cache_creation_input_tokens", "input_cache_creation") or 0
    among = row.number(
        *(f"{own}.cached_tokens" for own in details),
        "input_token_details.cache_read",
        "cache_read.input_tokens",
    )
    total = row.number("total_tokens", "total")
    if total is None or total >= read + apart + stored + written:
        read += apart + stored
    stored = stored or row.number(*(f"{own}.cache_write_tokens" for own in details)) or 0
    cached = {"cached_tokens": int(among or apart), "cache_write_tokens": int(stored)}
    counts = {"prompt_tokens": int(read), "completion_tokens": int(written)}
    return counts | {"total_tokens": int(total or read + written), "prompt_tokens_details": cached}


def _message(given: Any) -> Json:
    """Out of the wrappings of ShareGPT, LangChain and OpenTelemetry."""
    if isinstance(given, list) and len(given) == 2:
        given = {"role": given[0], "content": given[1]}
    if not isinstance(given, dict):
        raise ValueError("its `messages` must be a JSON list of objects")
    if "from" in given:
        given = {"role": given["from"], "content": given.get("value")}
        if given["role"] == "function_call":
            called = decoded(given["content"])
            calls = called if isinstance(called, list) else [called]
            given = {"role": "assistant", "content": None, "tool_calls": calls}
    elif "kwargs" in given or given.get("type") in (*_ROLES, "system", "tool"):
        inner = given.get("kwargs") or given.get("data") or given
        kept = {key: inner[key] for key in ("tool_calls", "tool_call_id") if inner.get(key)}
        kind = inner.get("role") or (given["id"][-1] if "kwargs" in given else given["type"])
        given = {"role": kind, "content": inner.get("content"), **kept}
    elif "role" not in given and "type" in given:
        return given  # an item of Responses
    stored = "content_parts" in given  # which fills what a message lacks with nulls
    message = {
        k: v for k, v in given.items() if k not in _NOT_SENT and (v is not None or not stored)
    }
    for other in ("parts", "content_parts"):
        if parts := message.pop(other, None):
            message["content"] = parts
    given_back = message.get("role") in ("tool", "function") and not _in_parts(
        message.get("content")
    )
    if isinstance(message.get("content"), int | float) or (
        given_back and isinstance(message.get("content"), dict | list)
    ):
        message["content"] = json.dumps(message["content"], ensure_ascii=False)
    content, role = message.get("content"), message.get("role")
    readable = isinstance(content, str | None) or (
        isinstance(content, list) and all(isinstance(part, dict) for part in content)
    )
    if not isinstance(role, str) or not readable:
        raise ValueError(
            "each message needs a `role`, and text or a list of parts as its `content`"
        )
    message["role"] = _ROLES.get(role.lower(), role.lower())
    if message.get("function_call"):
        message["tool_calls"] = [message.pop("function_call")]
    if message.get("tool_calls"):
        message["tool_calls"] = list(map(_call, message["tool_calls"]))
    return message


def _in_parts(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(own, dict) and "type" in own for own in content
    )


def _call(call: Any) -> Json:
    if not isinstance(call, dict):
        raise ValueError("a call of a tool must be a JSON object, with its name and arguments")
    inner = call.get("function") or call
    if "custom" in call or ("function" in call and isinstance(inner.get("arguments"), str)):
        return call
    return as_call({**inner, "type": "function_call", "id": call.get("id")})


def _with_call_ids(chat: list[Json]) -> Iterator[Json]:
    """Older forms have none, and servers want each result tied to its call."""
    waiting: list[str] = []
    for at, message in enumerate(chat):
        if calls := message.get("tool_calls"):
            # Nine letters and digits, which is what Mistral's models take.
            calls = [c | {"id": c.get("id") or f"call{at:03}{n:02}"} for n, c in enumerate(calls)]
            message, waiting = message | {"tool_calls": calls}, [call["id"] for call in calls]
        elif message["role"] == "tool" and not message.get("tool_call_id"):
            with suppress(IndexError):
                message = message | {"tool_call_id": waiting.pop(0)}
        yield message
