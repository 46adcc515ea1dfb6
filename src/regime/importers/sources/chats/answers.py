"""A logged reply in any dialect, as a chat completion."""

from typing import Any

from regime.importers.sources.chats import parts
from regime.importers.sources.chats.turns import is_turn, messages
from regime.importers.sources.chats.usage import usage
from regime.importers.sources.row import Row
from regime.importers.sources.shape import FaultyError, excerpt
from regime.models.api import Api
from regime.models.apis import MESSAGES, RESPONSES
from regime.models.conversation import Json
from regime.models.errors import CallError
from regime.runtime import replies

UNKNOWN = "it is in no dialect that Regime knows"
# The objects in which dialects keep the facts about a reply, where "" is the reply itself.
_HOLDERS = (
    *("", "choices.0.", "candidates.0.", "message.", "output.", "llm_output."),
    *("response_metadata.", "kwargs.", "kwargs.response_metadata."),
    *("generations.0.0.generation_info.", "generations.0.generation_info."),
    *("generations.0.0.message.", "generations.0.0.message.kwargs."),
    *(
        "generations.0.0.message.response_metadata.",
        "generations.0.0.message.kwargs.response_metadata.",
    ),
)
_STOPS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("tool_call", "tool_calls", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("content_filter", "safety", "refusal", "recitation"), "content_filter"),
    **dict.fromkeys(("content_filtered", "guardrail_intervened"), "content_filter"),  # Bedrock
    "2": "length",  # Vertex numbers its reasons
}
_FAILED = ("error", "abort")


def is_reply(value: Any) -> bool:
    """Whether this is a reply in some dialect, rather than a text or an application's data."""
    return isinstance(value, dict | list) and bool(_adapter(value) or _turns(value))


def completion(reply: Any, counts: Any = None, stop: str = "") -> Json | None:
    """Return None for a call that failed. Raises FaultyError for an object of no known shape.

    `counts` and `stop` are what the tracer noted. The reply's own go before them.
    """
    if reply is None:
        return None
    if isinstance(reply, str | int | float):
        reply = {"role": "assistant", "content": reply}
    if api := _adapter(reply):
        return _by_adapter(api, reply, counts)
    turns = _turns(reply)
    if not turns:
        raise FaultyError(UNKNOWN, excerpt(reply))
    first = reply[0] if isinstance(reply, list) else reply
    facts = _Facts(first if isinstance(first, dict) else {})
    stop = str(facts.get("finish_reason", "stop_reason") or stop).lower().replace("-", "_")
    if stop in _FAILED:
        return None
    billed = usage(facts.get("usage", "usage_metadata", "token_usage")) or usage(counts)
    if billed and (tier := facts.get("service_tier")):
        billed["service_tier"] = tier
    return {
        "model": facts.get("model", "model_version", "model_name"),
        "choices": [{"message": _one_message(turns), "finish_reason": _STOPS.get(stop, "stop")}],
        "usage": billed,
    }


class _Facts:
    """What a reply says about itself, wherever its dialect keeps that."""

    def __init__(self, reply: Json) -> None:
        self._row = Row(reply)
        self._holders = [path for path in _HOLDERS if not path or self._row.has(path[:-1])]

    def get(self, *names: str) -> Any:
        return self._row.get(*(holder + name for name in names for holder in self._holders))


def _adapter(reply: Any) -> Api | None:
    if not isinstance(reply, dict):
        return None
    if isinstance(reply.get("output"), list) and reply.keys() & {"object", "status"}:
        return RESPONSES
    # A tracer that has added `tool_calls` has taken them out of the content.
    if isinstance(reply.get("content"), list) and "stop_reason" in reply:
        return None if reply.get("tool_calls") else MESSAGES
    return None


def _by_adapter(api: Api, reply: Json, counts: Any) -> Json | None:
    try:
        whole: Json = dict(api.completion(reply))
    except CallError:
        return None
    if not (whole["usage"] or {}).get("prompt_tokens"):
        whole["usage"] = (
            usage(reply.get("usage")) or usage(reply.get("usage_metadata")) or usage(counts)
        )
    return whole


def _turns(reply: Any) -> list[Json]:
    """Return the messages within a reply's wrappings; none if it is no reply."""
    if isinstance(reply, list):
        return _listed_turns(reply)
    if not isinstance(reply, dict):
        return []
    if "parts" in reply and is_turn(reply):
        return [reply | {"role": reply.get("role") or "assistant"}]
    if is_turn(reply):
        return [reply]
    for name in ("choices", "candidates", "generations"):
        if isinstance(reply.get(name), list) and reply[name]:
            return _alternative(reply[name][0])
    for name in ("message", "messages", "output", "content"):
        if turns := _turns(reply.get(name)):
            return turns
    row = Row(reply)
    if row.has("tool_calls") or row.has("text", "finish_reason"):
        text = reply.get("content") or reply.get("text")
        return [{"role": "assistant", "content": text, "tool_calls": row.json("tool_calls")}]
    if reply.keys() == {"output"} and isinstance(reply["output"], str):  # as LangSmith wraps a text
        return [{"role": "assistant", "content": reply["output"]}]
    return []


def _alternative(choice: Any) -> list[Json]:
    """Read one choice, candidate or generation of a reply."""
    if isinstance(choice, list) and choice:
        choice = choice[0]
    if not isinstance(choice, dict):
        return []
    message = choice.get("message") or choice.get("content")
    if isinstance(message, dict):
        return _turns(message) or [{"role": "assistant"} | message]
    if isinstance(choice.get("text"), str):
        return [{"role": "assistant", "content": choice["text"]}]
    return []


def _listed_turns(items: list[Any]) -> list[Json]:
    if not items or not all(isinstance(item, dict) for item in items):
        return []
    if "message" in items[0] and items[0].keys() & {"index", "finish_reason"}:
        return _alternative(items[0])
    if not all(is_turn(item) or parts.is_known(item) for item in items):
        return []
    are_choices = all("finish_reason" in item for item in items)
    if are_choices and "tool" not in str(items[0]["finish_reason"]):
        items = items[:1]
    return [item if is_turn(item) else {"role": "assistant", "content": [item]} for item in items]


def _one_message(turns: list[Json]) -> Json:
    """Join a reply's messages into one, since a model may speak more than once in it."""
    spoken = messages(turns)
    if others := {message["role"] for message in spoken} - {"assistant"}:
        raise FaultyError(
            "it holds turns that are not the model's", f"one has the role {min(others)}"
        )
    texts = [_text(message.get("content")) for message in spoken]
    whole: Json = dict(spoken[0]) if spoken else {"role": "assistant"}
    whole["content"] = "".join(texts) or None
    if calls := [call for message in spoken for call in message.get("tool_calls") or ()]:
        whole["tool_calls"] = calls
    if refusal := "".join(map(_refusal, spoken)):
        whole["refusal"] = refusal
    return whole


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content or ""
    for part in content:
        if part.get("type") not in ("text", "refusal"):
            raise FaultyError("it has a part that is neither a text nor a call", excerpt(part))
    return "".join(replies.content({"content": [part]}) for part in content)


def _refusal(message: Json) -> str:
    holders = message["content"] if isinstance(message.get("content"), list) else []
    return "".join(str(holder.get("refusal") or "") for holder in (message, *holders))
