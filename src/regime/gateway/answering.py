"""The parts of a reply that come from the gateway and not from a model."""

from functools import cache
from typing import cast
from urllib.parse import quote

import orjson

from regime.gateway.asking import Asked
from regime.gateway.records import Request, bill
from regime.gateway.settings import ROUTED
from regime.models.api import Api
from regime.models.client import Answer
from regime.models.conversation import Json

EVENTS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx holds the events back
}


def receipt(record: Request, *, streaming: bool = False) -> dict[str, str]:
    """The headers that say which model answered, why, and at what cost."""
    ended = record["calls"][:-1] if streaming else record["calls"]
    unpriced = any(call["cost"] is None and not call["error"] for call in ended)
    headers = {
        "x-regime-id": record["id"],
        "x-regime-controller": record["controller"],
        "x-regime-cost": "nan" if unpriced else f"{bill(ended):.12f}".rstrip("0").rstrip("."),
        "x-regime-path": ",".join(_safe(call["action"]) for call in record["calls"]),
    }
    if record["action"]:
        headers["x-regime-action"] = _safe(record["action"])
    if record["fallback"]:
        headers["x-regime-fallback"] = record["fallback"]
    if record["sampled"]:
        headers["x-regime-sampled"] = "true"
    return headers


def abstention(record: Request, asked: Asked, said: str) -> Answer:
    about = {"id": record["id"], "time": record["time"], "model": ROUTED}
    return answer_of(asked.api, asked.api.abstention(said, asked.body, about))


def answer_of(api: Api, reply: Json) -> Answer:
    return Answer(cast(Json, api.completion(reply)), reply, orjson.dumps(reply))


@cache
def _safe(action: str) -> str:
    """A name as a header can hold it."""
    return quote(action, safe="/:+@ ()")
