"""Braintrust's spans."""

from typing import Any

from regime.importers.sources.logs.call import LoggedCall, conversation_id
from regime.importers.sources.logs.rebuilding import rebuilt
from regime.importers.sources.row import Row, decoded
from regime.importers.sources.shape import Entry, Nesting, Shape
from regime.models.conversation import Json


def spans(page: Json) -> list[Json]:
    """Return the spans of a page of its API."""
    events = page["events"]
    if isinstance(events, list) and all(
        isinstance(e, dict) and "span_attributes" in e for e in events
    ):
        return events
    return []


def _span(row: Row) -> Entry:
    call = LoggedCall(
        row,
        request=("input",),
        settings=("metadata", "metadata.invocation_params"),
        reply=("output",),
        attributes="metadata",
        usage=row.json("metrics"),
        model=row.text("metadata.model", "model", "input.model"),
        failed=bool(row.get("error")),
        id=row.text("id", "span_id"),
        group=conversation_id(row, "metadata"),
        trace=row.text("root_span_id"),
        start=row.get("metrics.start"),
        end=row.get("metrics.end"),
    )
    entry = rebuilt(call)
    roles = [message["role"] for message in entry.messages]
    # Its wrapper of Anthropic's client puts the system prompt after the turns.
    system_is_last = roles[-1:] == ["system"] and roles[0] != "system"
    if system_is_last and row.text("metadata.provider").lower() == "anthropic":
        entry.messages.insert(0, entry.messages.pop())
    return entry


def _is_call(row: Row) -> bool:
    """Whether a span is the application's call of a model. A scorer's calls do not count."""
    about = row.json("span_attributes") or {}
    is_scorers = str(about.get("purpose")).lower() == "scorer"
    return str(about.get("type")).lower() == "llm" and not is_scorers


def _parent(span: Json) -> Any:
    parents = decoded(span.get("span_parents"))
    return parents[0] if isinstance(parents, list) and parents else None


SHAPE = Shape(
    "a Braintrust export",
    lambda row: row.has("span_attributes", "span_id"),
    _span,
    logged=True,
    is_request=_is_call,
    nesting=Nesting(id=lambda span: span.get("span_id"), parent=_parent),
)
