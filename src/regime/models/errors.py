"""A server's errors, as the servers really send them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

OF_THE_REQUEST = (400, 413, 415, 422)  # a 401 or a 404 is about our key or our model's name
# Errors whose status misleads: the status, words in the body, and what it means.
_MEANT = (
    (400, '"no_db_connection"', 401),  # LiteLLM, which would look a strange key up in a database
    (400, "Please pass a valid API key", 401),  # Gemini
    (400, "Invalid model name passed in", 404),  # LiteLLM
    (400, "credit balance is too low", 402),  # Anthropic
    (429, "insufficient_quota", 402),  # OpenAI
    (403, "logprobs", 400),  # OpenAI's reasoning models
    (403, "moderation", 400),  # OpenRouter
)
_NO_PROVIDER = "can handle the requested parameters"  # OpenRouter, under require_parameters
# A 404 that is about what a request refers to, and not about our address or our model's name.
_UNKNOWN_STATE = re.compile(
    r"(response|item|conversation)\b.{0,120}not found|response_not_found", re.I
)
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini sends no Retry-After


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

    @property
    def of_the_request(self) -> bool:
        return self.status in OF_THE_REQUEST or self.unknown_state


def error(status: int, headers: Mapping[str, str], body: str) -> CallError:
    said: Any = body
    with suppress(ValueError):
        said = orjson.loads(body)
    said = said[0] if isinstance(said, list) and said else said  # as Gemini wraps it
    said = said.get("error", said) if isinstance(said, dict) else said
    said = said if isinstance(said, dict) else {"message": said}
    message, field = str(said.get("message") or said), str(said.get("param") or "")
    if status == 200:  # as OpenRouter sends an error that came after its headers
        status = said["code"] if isinstance(said.get("code"), int) else 500
    if status == 404 and _NO_PROVIDER in body:
        status, field = 400, "logprobs"
    status = next(
        (meant for given, words, meant in _MEANT if given == status and words in body), status
    )
    unknown = status == 404 and bool(_UNKNOWN_STATE.search(message))
    return CallError(status, message, body, field, _wait(headers, body), unknown_state=unknown)


def in_stream(said: Mapping[str, Any] | None) -> CallError:
    """An error that came as an event, and so has a kind in place of a status."""
    kind, message = (str((said or {}).get(key) or "") for key in ("code", "message"))
    kind = kind or str((said or {}).get("type"))
    if kind.startswith(("invalid_", "context_length")):
        return CallError(400, message)
    return CallError(429 if kind.startswith("rate_limit") else 200, "the stream is broken")


def _wait(headers: Mapping[str, str], body: str) -> float:
    for name, unit in (("Retry-After-Ms", 1e-3), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            return min(max(0, float(headers[name]) * unit), 86400)
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else 0
