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

SESSION = "x-regime-session"
SIGNALS = "x-regime-signals"
_MOST_STATE_NAMES = 8  # the newest in a history, which are all that is looked up
_MOST_LEVELS = 250  # of nesting, so that no reader of a body or of the log runs out of stack


@dataclass(frozen=True)
class Asked:
    """A caller's request, with what the gateway has read from it."""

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
        if self.acts:
            return "side_effects"
        return "state" if self.state else None

    @property
    def has_one_try(self) -> bool:
        """Whether another model may not take over from a call that fails.

        That is so if a provider would act on the request, or if only one model has what it needs.
        """
        return self.acts or bool(self.state and not self.api.may_leave_state(self.body))

    @property
    def answered_tool(self) -> tuple[str, str] | None:
        """The id of the tool call whose result the request brings, and the user's question then.

        None if no tool's result follows the last answer.
        """
        messages = self.messages
        for index in reversed(range(len(messages))):
            role = messages[index].get("role")
            if role == "assistant":
                break
            if role == "tool":
                question = message_signals(messages[:index])[TEXT]
                return str(messages[index].get("tool_call_id")), question
        return None

    def but(self, body: Json) -> "Asked":
        """Return the same request with another body."""
        return replace(self, body=body)


def bad(message: str) -> Refusal:
    """Make a 400 for a request that the gateway itself cannot read."""
    return Refusal(400, "invalid_request", message)


def json_object(raw: bytes | str, what: str = "The body") -> Json:
    """Parse a JSON object, or raise a 400 that says `what` is wrong."""
    try:
        document = wire.loads(raw)
    except ValueError as error:
        raise bad(f"{what} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise bad(f"{what} must be a JSON object.")
    # A level takes two brackets, so a short text need not be searched.
    if len(raw) > 2 * _MOST_LEVELS and wire.is_deeper_than(document, _MOST_LEVELS):
        raise bad(f"{what} is not valid JSON: it is nested over {_MOST_LEVELS} levels deep.")
    return document


def read(api: Api, raw: bytes, request: web.BaseRequest) -> Asked:
    """Parse and check a request's body. Raises a 400 if it is malformed."""
    body = json_object(raw)
    if not isinstance(body.get("model"), str):
        raise bad('`model` is missing; "regime" lets the controller choose.')
    try:
        api.check(body)
        messages = api.messages(body)
        state = api.state(body)[:_MOST_STATE_NAMES]
        acts = api.acts(body)
    except ValueError as error:
        raise bad(str(error)) from error
    except MISSHAPEN as error:
        raise bad("One of its messages, or a part of one, is malformed.") from error
    passed_on = {
        name: ",".join(request.headers.getall(name))
        for name in api.passed_on
        if name in request.headers
    }
    return Asked(api, body, messages, passed_on, state, acts, len(raw))


def input_signals(
    asked: Asked, headers: Mapping[str, str], deployment: Deployment
) -> dict[str, Any]:
    """Return the signals of a request's messages, overridden by those in its caller's header.

    A signal that the controller needs and the caller omits raises a 400. Under a pilot it is None.
    """
    try:
        signals = message_signals(asked.messages)
    except InputError as error:
        raise bad(f"{error}.") from error
    if SIGNALS in headers:
        signals |= _callers_signals(headers[SIGNALS], (*deployment.from_callers, *signals))
    if deployment.settings.pilot:  # whose callers never agreed to send what it has learned from
        return dict.fromkeys(deployment.from_callers) | signals
    if missing := [name for name in deployment.from_callers if name not in signals]:
        example = wire.dumps(dict.fromkeys(missing, "...")).decode()
        raise bad(
            f"The controller reads {', '.join(missing)}. Send the header {SIGNALS}: {example}, "
            "with null where there is no value."
        )
    return signals


def _callers_signals(header: str, known_names: Sequence[str]) -> dict[str, Any]:
    """Read the header of signals. A name that matches a known one takes its spelling."""
    spellings = {match_key(name): name for name in known_names}
    signals = {}
    for name, value in json_object(header, SIGNALS).items():
        key = match_key(name)
        if split(key)[0] not in CALLERS_CHANNELS or isinstance(value, list | dict):
            raise bad(f"{SIGNALS}: {name} must be named input.<name>, and be a number or text.")
        if isinstance(value, int | float) and abs(value) > sys.float_info.max:
            raise bad(f"{SIGNALS}: {name} is too large a number.")
        signals[spellings.get(key, name)] = value
    return signals
