"""OpenTelemetry's spans: in OTLP's JSON, from Grafana Tempo, or as an SDK or Phoenix writes them."""

from typing import Any

from regime.importers.sources.chats import events
from regime.importers.sources.logs.attributes import REQUESTS
from regime.importers.sources.logs.call import LoggedCall
from regime.importers.sources.logs.rebuilding import rebuilt
from regime.importers.sources.otlp import plain_fields, plain_value
from regime.importers.sources.row import Row, decoded
from regime.importers.sources.shape import Entry, Nesting, Shape
from regime.models.conversation import Json

# By the attribute in which a convention says what a span is, the values for a call of a model.
# They are in lower case. The first that a span has decides, since an agent's span repeats the messages of its calls.
_CALLS = {
    "openinference.span.kind": ("llm",),
    "ai.operationId": tuple(
        f"ai.{operation}".lower()
        for kind in ("Text", "Object")
        for operation in (f"generate{kind}.doGenerate", f"stream{kind}.doStream")
    ),
    "gen_ai.operation.name": ("chat", "generate_content"),
    "llm.request.type": ("chat", "completion"),
}
_ADK_REQUEST = "gcp.vertex.agent.llm_request"
_ADK_EVENT = "gcp.vertex.agent.event_id"
_MESSAGES = "gen_ai.input.messages"
_UNNAMED_CALLS = ("gen_ai.prompt.0.content", _ADK_REQUEST)
_TELLING = frozenset({*_CALLS, *_UNNAMED_CALLS, _ADK_EVENT, _MESSAGES})
# Attributes that some instruments put on a span's events instead.
_ON_EVENTS = (
    "gen_ai.input.",
    "gen_ai.output.",
    "gen_ai.system_",
    "gen_ai.prompt",
    "gen_ai.completion",
)
_ERRORS = ("2", "STATUS_CODE_ERROR", "ERROR")


def spans(document: Json) -> list[Json]:
    """Return the spans of a batch. Tempo has older names for its levels."""
    if isinstance(document.get("trace"), dict):
        document = document["trace"]
    resources = decoded(document.get("resourceSpans") or document.get("batches"))
    if not isinstance(resources, list):
        return []
    return [
        span
        for resource in resources
        if isinstance(resource, dict)
        for scope in resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ()
        for span in scope.get("spans") or ()
    ]


def _is_call(span: Row) -> bool:
    attributes = _telling_attributes(span)
    # Google's ADK has a second span for each call, without its messages.
    if _ADK_EVENT in attributes and attributes.keys().isdisjoint((_ADK_REQUEST, _MESSAGES)):
        return False
    for name, values in _CALLS.items():
        if name in attributes:
            return str(plain_value(attributes[name])).lower() in values
    return any(plain_value(attributes.get(name, "{}")) != "{}" for name in _UNNAMED_CALLS)


def _telling_attributes(span: Row) -> Json:
    """Return those that say what a span is. Outside OTLP, they may be nested."""
    pairs = decoded(span.record.get("attributes"))
    if isinstance(pairs, list):
        return {pair["key"]: pair.get("value") for pair in pairs if pair["key"] in _TELLING}
    attributes = {name: span.get(f"attributes.{name}") for name in _TELLING}
    if span.text("span_kind").upper() == "LLM":  # where Phoenix keeps it
        attributes["openinference.span.kind"] = "LLM"
    return {name: value for name, value in attributes.items() if value is not None}


def _with_plain_attributes(records: list[Json]) -> Json:
    (span,) = records
    span_events = [(event.get("name", ""), _attributes(event)) for event in _events(span)]
    on_events = {
        key: value
        for _, attributes in span_events
        for key, value in attributes.items()
        if key.startswith(_ON_EVENTS)
    }
    if turns := events.turns(span_events):
        on_events.setdefault(_MESSAGES, turns)
    if choices := events.choices(span_events):
        on_events.setdefault("gen_ai.output.messages", choices)
    return span | {"attributes": on_events | _attributes(span)}


def _events(span: Json) -> list[Json]:
    listed = decoded(span.get("events"))
    return listed if isinstance(listed, list) else []


def _attributes(holder: Json) -> Json:
    """Return the attributes of a span or an event. OTLP lists them as pairs."""
    attributes = decoded(holder.get("attributes")) or {}
    return plain_fields(attributes) if isinstance(attributes, list) else attributes


def _span(row: Row) -> Entry:
    row.get("events")  # which were read as attributes
    status = row.text("status.code", "status.status_code", "status_code")
    call = LoggedCall(
        row,
        attributes="attributes",
        failed=bool(row.get("attributes.error.type")) or status.upper() in _ERRORS,
        id=row.text("spanId", "context.span_id"),
        trace=row.text("traceId", "context.trace_id"),
        start=row.get("startTimeUnixNano", "start_time"),
        end=row.get("endTimeUnixNano", "end_time"),
    )
    return rebuilt(call)


def _id(span: Json) -> Any:
    return span.get("spanId") or Row(span).get("span_id", "context.span_id")


def _parent(span: Json) -> Any:
    parent = span.get("parentSpanId") or span.get("parent_span_id") or span.get("parent_id")
    pairs = span.get("attributes")
    if parent and isinstance(pairs, list):
        in_attributes = any(pair["key"].startswith(REQUESTS) for pair in pairs)
        in_events = any(events.is_turn(event.get("name")) for event in _events(span))
        return parent if in_attributes or in_events else None
    return parent


SHAPE = Shape(
    "OpenTelemetry spans",
    lambda row: row.has("attributes") and (row.has("spanId") or row.has("context.span_id")),
    _span,
    logged=True,
    is_request=_is_call,
    join=_with_plain_attributes,
    nesting=Nesting(id=_id, parent=_parent),
)
