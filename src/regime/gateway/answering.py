"""The parts of a reply that come from the gateway and not from a model."""

from functools import cache
from typing import cast
from urllib.parse import quote

from regime.gateway.asking import Asked
from regime.gateway.records import Call, Request, bill
from regime.gateway.settings import ROUTED
from regime.models.api import Api
from regime.models.client import Answer
from regime.models.conversation import Json

EVENTS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx holds the events back
}


def first_headers(record: Request) -> dict[str, str]:
    """Return the headers that are known before any model is called."""
    return {"x-regime-id": record["id"], "x-regime-controller": record["controller"]}


def receipt(record: Request, *, streaming: bool = False) -> dict[str, str]:
    """Return the headers that say which model answered, why, and at what cost.

    While `streaming`, the last call is not over, so its cost is left out.
    """
    calls = record["calls"]
    headers = first_headers(record)
    headers["x-regime-cost"] = _dollars(calls[:-1] if streaming else calls)
    headers["x-regime-path"] = ",".join([_safe(call["action"]) for call in calls])
    if record["action"]:
        headers["x-regime-action"] = _safe(record["action"])
    if record["fallback"]:
        headers["x-regime-fallback"] = record["fallback"]
    if record["sampled"]:
        headers["x-regime-sampled"] = "true"
    return headers


def abstention(record: Request, asked: Asked, words: str) -> Answer:
    """Make the answer with which the gateway abstains, in the caller's protocol."""
    about = {"id": record["id"], "time": record["time"], "model": ROUTED}
    return answer_of(asked.api, asked.api.abstention(words, asked.body, about))


def answer_of(api: Api, reply: Json) -> Answer:
    """Pair a reply in its own protocol with its form as a chat completion."""
    return Answer(cast(Json, api.completion(reply)), reply)


def _dollars(calls: list[Call]) -> str:
    """Write what these calls cost, or "nan" if one that succeeded has no known cost."""
    for call in calls:
        if call["cost"] is None and not call["error"]:
            return "nan"
    return f"{bill(calls):.12f}".rstrip("0").rstrip(".")


@cache
def _safe(action: str) -> str:
    """Escape a name so that a header can hold it."""
    return quote(action, safe="/:+@ ()")
