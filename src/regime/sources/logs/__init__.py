"""Production logs. Each container has a module, which says where a record keeps a call's pieces.

`rebuilding` reads those pieces in whatever dialect they are, so any pair of the two works.
"""

from collections.abc import Iterable, Iterator
from typing import Any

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
_WRAPPERS = {
    "resourceSpans": opentelemetry.spans,
    "batches": opentelemetry.spans,
    "observations": langfuse.observations,
    "trace": lambda record: langfuse.observations(record) or opentelemetry.spans(record),
    "child_runs": langsmith.runs,
    "runs": langsmith.runs,
    "events": braintrust.spans,
}


def unwrapped(records: Iterable[Any]) -> Iterator[Any]:
    """Replace each document that holds a trace by its records. Anything else passes."""
    fields = _WRAPPERS.keys()
    for record in records:
        if not isinstance(record, dict) or fields.isdisjoint(record):
            yield record
            continue
        within = (_WRAPPERS[field](record) for field in fields if field in record)
        yield from next(filter(None, within), [record])
