"""Reading a server's error, in any of the shapes that real servers send, into a `CallError`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from regime.models import wire

OF_THE_REQUEST = (400, 413, 415, 422)  # a 401 or a 404 is about our key or our model's name
# Errors whose status misleads: the status, words in the body, and what it means.
_MISLEADING = (
    (400, '"no_db_connection"', 401),  # LiteLLM, which would look a strange key up in a database
    (400, "Please pass a valid API key", 401),  # Gemini
    (400, "Invalid model name passed in", 404),  # LiteLLM
    (400, "credit balance is too low", 402),  # Anthropic
    (400, "API usage limits", 402),  # Anthropic, at an account's or a workspace's limit on spending
    (400, "billing_hard_limit_reached", 402),  # OpenAI
    (429, "insufficient_quota", 402),  # OpenAI
    (403, "logprobs", 400),  # OpenAI's reasoning models
    (403, "moderation", 400),  # OpenRouter
)
# An error that comes after the headers has a kind in place of a status. The first match counts.
_STATUS_OF_KIND = (
    (re.compile("authentication|invalid_api_key"), 401),
    (re.compile("billing|insufficient_quota"), 402),
    (re.compile("permission"), 403),
    (re.compile("not_found_error|model_not_found"), 404),
    (re.compile("request_too_large"), 413),
    (re.compile("rate_?limit|too_many_requests", re.I), 429),
    (re.compile("overloaded|slow_down"), 529),
    (re.compile("timeout"), 504),
    (re.compile("^invalid_|BadRequest|context_length|content_filter|policy|image|residency"), 400),
)
_KIND = re.compile(r"[A-Za-z_]{1,60}")  # a plain word, and so no quotation of a key
_NO_PROVIDER = "can handle the requested parameters"  # OpenRouter, under require_parameters
# A 404 that is about what a request refers to, and not about our address or our model's name.
_UNKNOWN_STATE = re.compile(
    r"(response|item|conversation)\b.{0,120}not found|response_not_found", re.I
)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini sends no Retry-After
_LONGEST_WAIT = 86400  # seconds: a day, whatever a header says


@dataclass
class CallError(Exception):
    """A server's answer that is no completion. `status` is what it means, or 200 if it is broken."""

    status: int
    message: str
    body: str = ""
    field: str = ""  # of the request, if the server blames one
    wait: float = 0  # seconds, if it asks for any
    usage: Mapping[str, Any] | None = None  # a broken reply may still be charged for
    unknown_state: bool = False
    kind: str = ""  # the server's own word for it, by which a client decides what to do
    was_accepted: bool = False  # it came after status 200, so the model may have begun to act

    @property
    def of_the_request(self) -> bool:
        """Whether the fault is in the request, and not with the model or our account."""
        return self.status in OF_THE_REQUEST or self.unknown_state


def error(status: int, headers: Mapping[str, str], body: str) -> CallError:
    """Read an error that came as a whole response."""
    fields = _fields(body)
    was_accepted = status == 200  # as OpenRouter sends an error that came after its headers
    if was_accepted:
        status = _implied_status(fields) or 500
    return _call_error(status, fields, body, _wait(headers, body), was_accepted=was_accepted)


def in_stream(document: Mapping[str, Any]) -> CallError:
    """Read an error that came as an event. `document` is as it would have come with a status."""
    body = wire.dumps(document).decode()
    fields = _fields(body)
    status = _implied_status(fields) or 200
    return _call_error(status, fields, body, _wait({}, body), was_accepted=True)


def _fields(body: str) -> Mapping[str, Any]:
    """Return the error's own object, out of whatever its server wraps it in."""
    wrapped: Any = body
    with suppress(ValueError):
        wrapped = wire.loads(body)
    if isinstance(wrapped, list) and wrapped:  # Gemini
        wrapped = wrapped[0]
    if isinstance(wrapped, dict):
        wrapped = wrapped.get("error", wrapped)
    return wrapped if isinstance(wrapped, dict) else {"message": wrapped}


def _kinds(fields: Mapping[str, Any]) -> list[str]:
    """Return the server's words for the error, the most exact first."""
    words = (fields.get("code"), fields.get("type"))
    return [word for word in words if isinstance(word, str) and _KIND.fullmatch(word)]


def _implied_status(fields: Mapping[str, Any]) -> int | None:
    """Return the status that an error's code or type stands for, if that is known."""
    code = str(fields.get("code"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    for kind in _kinds(fields):
        for pattern, status in _STATUS_OF_KIND:
            if pattern.search(kind):
                return status
    return None


def _call_error(
    status: int, fields: Mapping[str, Any], body: str, wait: float, *, was_accepted: bool
) -> CallError:
    """Make a CallError from an error's fields, and correct a status that is known to mislead."""
    message = str(fields.get("message") or fields)
    blamed_field = str(fields.get("param") or "")
    if status == 404 and _NO_PROVIDER in body:
        status = 400
        blamed_field = "logprobs"
    for sent_status, words, meant_status in _MISLEADING:
        if status == sent_status and words in body:
            status = meant_status
            break
    return CallError(
        status,
        message,
        body,
        blamed_field,
        wait,
        unknown_state=status == 404 and bool(_UNKNOWN_STATE.search(message)),
        kind=next(iter(_kinds(fields)), ""),
        was_accepted=was_accepted,
    )


def _wait(headers: Mapping[str, str], body: str) -> float:
    """Return the seconds for which the server asks us to wait, or 0."""
    for name, unit in (("Retry-After-Ms", 1e-3), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            return min(max(0, float(headers[name]) * unit), _LONGEST_WAIT)
    delay = _RETRY_DELAY.search(body)
    return min(float(delay[1]), _LONGEST_WAIT) if delay else 0
