"""Langfuse's observations: exported, from its API, or within a trace that was downloaded."""

import re
from typing import Any

from regime.importers.sources.logs.call import LoggedCall
from regime.importers.sources.logs.rebuilding import rebuilt
from regime.importers.sources.row import Row
from regime.importers.sources.shape import Entry, Nesting, Shape
from regime.models.conversation import Json

_MODEL = ("provided_model_name", "model")
_NO_CHAT_MODEL = re.compile(r"embed|rerank|moderation|whisper|dall-e|\btts\b", re.IGNORECASE)


def observations(document: Json) -> list[Json]:
    """Take the observations out of a downloaded trace.

    A download lists them twice, and the list within its trace may lack their texts.
    """
    trace = document["trace"] if isinstance(document.get("trace"), dict) else document
    listed = document.get("observations") or trace.get("observations")
    if not (isinstance(listed, list) and all(isinstance(item, dict) for item in listed)):
        return []
    if not (listed and _is_observation(Row(listed[0]))):
        return []
    session = Row(trace).get("session_id")
    return [
        observation | {"sessionId": session} if session else observation for observation in listed
    ]


def _is_observation(row: Row) -> bool:
    return row.has("trace_id", "type", "start_time")


def _is_chat(row: Row) -> bool:
    """Whether an observation is a chat. Older SDKs log embeddings as generations too."""
    if row.text("type").upper() != "GENERATION":
        return False
    return not _NO_CHAT_MODEL.search(row.text("model", "provided_model_name"))


def _has_failed(row: Row) -> bool:
    return row.text("level").upper() == "ERROR"


def _token_counts(row: Row) -> Any:
    if row.text("usage.unit", "unit").upper() not in ("", "TOKENS"):  # such as characters
        return None
    flat_counts = {"input": row.get("input_usage"), "output": row.get("output_usage")}
    return row.json("usage_details", "usage") or (flat_counts["input"] and flat_counts)


def _generation(row: Row) -> Entry:
    call = LoggedCall(
        row,
        request=("input",),
        settings=("model_parameters",),
        reply=("output",),
        metadata="metadata",
        attributes="metadata.attributes",
        usage=_token_counts(row),
        model=row.text(*_MODEL),
        failed=_has_failed(row),
        id=row.text("id"),
        group=row.text("session_id"),
        trace=row.text("trace_id"),
        start=row.get("start_time"),
        end=row.get("end_time"),
    )
    return rebuilt(call)


def _parent(observation: Json) -> object:
    parent = observation.get("parentObservationId") or observation.get("parent_observation_id")
    return parent if observation.get("input") else None


def _is_bare(row: Row) -> bool:
    if row.get(*_MODEL) or _has_failed(row):
        return False
    return not row.number("usage_details.input", "usage.input", "input_usage")


SHAPE = Shape(
    "a Langfuse export",
    _is_observation,
    _generation,
    logged=True,
    is_request=_is_chat,
    nesting=Nesting(
        id=lambda record: record.get("id"),
        parent=_parent,
        is_bare=_is_bare,
    ),
)
