"""Production logs. Each container has a module, which says where a record keeps a call's pieces.

`rebuilding` reads those pieces in whatever dialect they are, so any pair of the two works.
"""

from collections.abc import Callable, Iterable, Iterator

from regime.sources.logs import (
    batches,
    braintrust,
    langfuse,
    langsmith,
    opentelemetry,
    plain,
)
from regime.sources.logs.plain import exchange
from regime.sources.logs.prompts import conversation
from regime.sources.records import Damaged, Record
from regime.sources.shape import MALFORMED, excerpt

__all__ = ["SHAPES", "conversation", "exchange", "unwrapped"]

SHAPES = (
    *batches.SHAPES,
    plain.LITELLM,
    langfuse.SHAPE,
    langsmith.SHAPE,
    braintrust.SHAPE,
    opentelemetry.SHAPE,
    plain.REQUESTS,
)
# By the field that may hold records: what returns them, or nothing if the field is something else.
_WRAPPERS: dict[str, Callable[[Record], list[Record]]] = {
    "resourceSpans": opentelemetry.spans,
    "batches": opentelemetry.spans,
    "observations": langfuse.observations,
    "trace": lambda record: langfuse.observations(record) or opentelemetry.spans(record),
    "child_runs": langsmith.runs,
    "runs": langsmith.runs,
    "events": braintrust.spans,
}


def unwrapped(records: Iterable[Record | Damaged]) -> Iterator[Record | Damaged]:
    """Replace each document that holds a trace by its records. Anything else passes."""
    fields = _WRAPPERS.keys()
    for record in records:
        if not isinstance(record, dict) or fields.isdisjoint(record):
            yield record
            continue
        try:
            within = _within(record)
        except MALFORMED:
            yield Damaged(f"a trace is malformed: {excerpt(record)}")
        else:
            yield from within


def _within(document: Record) -> list[Record]:
    for field, records_in in _WRAPPERS.items():
        if field in document and (within := records_in(document)):
            return within
    return [document]
