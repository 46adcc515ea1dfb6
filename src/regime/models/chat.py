"""The protocol of chat completions, as the servers that speak it really do."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import orjson

from regime.runtime import replies

PATH = "/chat/completions"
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
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini sends no Retry-After


class Choice(TypedDict):
    message: dict[str, Any]
    finish_reason: NotRequired[str | None]
    logprobs: NotRequired[dict[str, Any] | None]


class Completion(TypedDict):
    """What `completion` vouches for. A server's further fields are kept."""

    choices: list[Choice]
    usage: NotRequired[dict[str, Any] | None]


@dataclass
class CallError(Exception):
    """A server's answer that is no completion. `status` is what it means, or 200 if it is broken."""

    status: int
    message: str
    body: str = ""
    field: str = ""  # of the request, if the server blames one
    wait: float = 0  # seconds, if it asks for any
    usage: Mapping[str, Any] | None = None  # a broken reply may still be charged for

    @property
    def of_the_request(self) -> bool:
        return self.status in OF_THE_REQUEST


def authorised(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def for_host(body: dict[str, Any], host: str) -> dict[str, Any]:
    """OpenRouter would pick a provider that has no logprobs, and drop them in silence."""
    if host != "openrouter.ai" or not body.get("logprobs"):
        return body
    return body | {"provider": {"require_parameters": True, **(body.get("provider") or {})}}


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
    return CallError(status, message, body, field, _wait(headers, body))


def completion(reply: Any) -> Completion:
    """Raises CallError for a body that came with status 200 and is none."""
    choices = reply.get("choices") if isinstance(reply, dict) else None
    for choice in choices if isinstance(choices, list) else ():
        # Gemini gives "content_filter: WHY", and no message.
        if isinstance(choice, dict) and str(choice.get("finish_reason")).startswith(
            "content_filter"
        ):
            choice["finish_reason"] = "content_filter"
            choice["message"] = choice.get("message") or {"role": "assistant", "content": None}
    if fault := replies.fault(reply):
        usage = replies.billed(reply) if isinstance(reply, dict) else None
        raise CallError(200, f"its reply is unusable: {fault}", usage=usage)
    checked: Completion = reply
    return checked


def _wait(headers: Mapping[str, str], body: str) -> float:
    for name, unit in (("Retry-After-Ms", 1e-3), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            return min(max(0, float(headers[name]) * unit), 86400)
    return float(delay[1]) if (delay := _RETRY_DELAY.search(body)) else 0
