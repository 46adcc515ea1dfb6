"""What a caller asks for. Only what the gateway itself reads is checked; the rest is the model's."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from aiohttp import web

from regime.errors import InputError
from regime.gateway.deployment import CALLERS_CHANNELS, Deployment
from regime.gateway.failures import MISSHAPEN, Refusal
from regime.models import wire
from regime.models.api import Api
from regime.models.conversation import Json
from regime.runtime.names import TEXT, match_key, split
from regime.runtime.signals import message_signals

SESSION, SIGNALS = "x-regime-session", "x-regime-signals"
_NEWEST = 8  # of the names in a history, that are looked up
_MOST_LEVELS = 250  # of nesting, so that no reader of a body or of the log runs out of stack


@dataclass(frozen=True)
class Asked:
    api: Api
    body: Json
    messages: list[Json]  # as chat completions have them
    headers: Mapping[str, str]  # of the caller's, that go upstream
    state: Sequence[str] = ()  # names of what it builds on, which only one model has
    acts: bool = False  # a provider would do something for it, such as search
    size: int = 0  # of the body as it came, in bytes
    copy: bool = False  # for a sample or a probe, so nothing of it is to be stored

    @property
    def unrepeatable(self) -> str | None:
        """Why it cannot be tried on other models, in a word for the log."""
        return "side_effects" if self.acts else "state" if self.state else None

    @property
    def has_one_try(self) -> bool:
        """Whether a call that fails may not be made again on another model."""
        return self.acts or bool(self.state and not self.api.may_leave_state(self.body))

    @property
    def answered_tool(self) -> tuple[str, str] | None:
        """If it is a turn of a tool loop: the id of the call whose result it brings, and the question then."""
        turns = self.messages
        for at in reversed(range(len(turns))):
            if turns[at].get("role") == "assistant":
                break
            if turns[at].get("role") == "tool":
                return str(turns[at].get("tool_call_id")), message_signals(turns[:at])[TEXT]
        return None

    def but(self, body: Json) -> "Asked":
        return replace(self, body=body)


def bad(message: str) -> Refusal:
    return Refusal(400, "invalid_request", message)


def json_object(raw: bytes | str, what: str = "The body") -> Json:
    try:
        document = wire.loads(raw)
    except ValueError as error:
        raise bad(f"{what} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise bad(f"{what} must be a JSON object.")
    if len(raw) > 2 * _MOST_LEVELS and wire.is_deeper_than(document, _MOST_LEVELS):
        raise bad(f"{what} is not valid JSON: it is nested over {_MOST_LEVELS} levels deep.")
    return document


def read(api: Api, raw: bytes, request: web.BaseRequest) -> Asked:
    body = json_object(raw)
    if not isinstance(body.get("model"), str):
        raise bad('`model` is missing; "regime" lets the controller choose.')
    try:
        api.check(body)
        messages, state, acts = api.messages(body), api.state(body)[:_NEWEST], api.acts(body)
    except ValueError as error:
        raise bad(str(error)) from error
    except MISSHAPEN as error:
        raise bad("One of its messages, or a part of one, is malformed.") from error
    passed_on = {
        name: ",".join(own) for name in api.passed_on if (own := request.headers.getall(name, ()))
    }
    return Asked(api, body, messages, passed_on, state, acts, len(raw))


def input_signals(
    asked: Asked, headers: Mapping[str, str], deployment: Deployment
) -> dict[str, Any]:
    """Those of the messages, and the caller's own, which win."""
    try:
        found = message_signals(asked.messages)
    except InputError as error:
        raise bad(f"{error}.") from error
    given = json_object(headers[SIGNALS], SIGNALS) if SIGNALS in headers else {}
    spelt = {match_key(name): name for name in (*deployment.from_callers, *found)} if given else {}
    for name, value in given.items():
        if split(match_key(name))[0] not in CALLERS_CHANNELS or isinstance(value, list | dict):
            raise bad(f"{SIGNALS}: {name} must be named input.<name>, and be a number or text.")
        if isinstance(value, int | float) and abs(value) > sys.float_info.max:
            raise bad(f"{SIGNALS}: {name} is too large a number.")
        found[spelt.get(match_key(name), name)] = value
    if deployment.settings.pilot:  # whose callers never agreed to send what it has learned from
        return dict.fromkeys(deployment.from_callers) | found
    if missing := [name for name in deployment.from_callers if name not in found]:
        example = wire.dumps(dict.fromkeys(missing, "...")).decode()
        raise bad(
            f"The controller reads {', '.join(missing)}. Send the header {SIGNALS}: {example}, "
            "with null where there is no value."
        )
    return found
