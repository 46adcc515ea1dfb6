"""What a caller asks for. Only what the gateway itself reads is checked; the rest is the model's."""

from collections.abc import Mapping
from typing import Any

import orjson

from regime.errors import InputError
from regime.gateway.deployment import CALLERS_CHANNELS, Deployment
from regime.gateway.failures import Refusal
from regime.gateway.streams import Json
from regime.models.dialect import TOKEN_LIMITS
from regime.runtime.names import match_key, split
from regime.runtime.signals import message_signals

SESSION, SIGNALS = "x-regime-session", "x-regime-signals"
_READ = {
    "stream": (bool, "true or false"),
    "stream_options": (dict, "an object"),
    "tools": (list, "a list"),
    "logprobs": (bool, "true or false"),
    "top_logprobs": (int, "a whole number"),
}
_CALLERS_TOOLS = ("function", "custom")  # the provider runs any other kind itself
_ACTS = ("web_search_options", "search_parameters", "plugins", "mcp_servers", "data_sources")
_STORES = ("store", "metadata")


def bad(message: str) -> Refusal:
    return Refusal.of(400, "invalid_request", message)


def json_object(raw: bytes | str, what: str = "The body") -> Json:
    try:
        given = orjson.loads(raw)
        if len(raw) > 500:
            orjson.dumps([given])  # as the log nests it: orjson reads deeper than it writes
    except (ValueError, TypeError) as error:
        raise bad(f"{what} is not valid JSON: {error}.") from error
    if not isinstance(given, dict):
        raise bad(f"{what} must be a JSON object.")
    return given


def chat_body(raw: bytes) -> Json:
    body = json_object(raw)
    if not isinstance(body.get("model"), str):
        raise bad('`model` is missing; "regime" lets the controller choose.')
    messages = body.get("messages")
    if not (isinstance(messages, list) and messages and all(isinstance(m, dict) for m in messages)):
        raise bad("`messages` must be a list of chat messages.")
    for key, (kind, words) in _READ.items():
        if not isinstance(body.get(key), kind | None):
            raise bad(f"`{key}` must be {words}.")
    return body


def input_signals(body: Json, headers: Mapping[str, str], deployment: Deployment) -> dict[str, Any]:
    """Those of the messages, and the caller's own, which win."""
    try:
        found = message_signals(body["messages"])
    except InputError as error:
        raise bad(f"{error}.") from error
    given = json_object(headers[SIGNALS], SIGNALS) if SIGNALS in headers else {}
    spelt = {match_key(name): name for name in (*deployment.from_callers, *found)} if given else {}
    for name, value in given.items():
        if split(match_key(name))[0] not in CALLERS_CHANNELS or isinstance(value, list | dict):
            raise bad(f"{SIGNALS}: {name} must be named input.<name>, and be a number or text.")
        found[spelt.get(match_key(name), name)] = value
    if deployment.settings.pilot:  # whose callers never agreed to send what it has learned from
        return dict.fromkeys(deployment.from_callers) | found
    if missing := [name for name in deployment.from_callers if name not in found]:
        example = orjson.dumps(dict.fromkeys(missing, "...")).decode()
        raise bad(
            f"The controller reads {', '.join(missing)}. Send the header {SIGNALS}: {example}, "
            "with null where there is no value."
        )
    return found


def answered_tool(body: Json) -> str | None:
    """The id of the tool call whose result this request brings, if it is a turn of a tool loop."""
    last = body["messages"][-1]
    return str(last.get("tool_call_id")) if last.get("role") == "tool" else None


def repeatable(body: Json) -> Json | None:
    """The request without what it would store. None if a provider would act on it, as by searching."""
    tools = body.get("tools") or ()
    ours = all(isinstance(t, dict) and t.get("type", "function") in _CALLERS_TOOLS for t in tools)
    if not ours or any(body.get(name) is not None for name in _ACTS):
        return None
    return {name: value for name, value in body.items() if name not in _STORES}


def token_limit(body: Json) -> Any:
    return next(filter(None, map(body.get, TOKEN_LIMITS)), None)
