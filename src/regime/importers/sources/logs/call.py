"""What a container says about one call of a model."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from regime.importers.sources.row import Row

_LATEST_SECOND = 1e11  # since 1970; a larger time is in thousandths, millionths or billionths


@dataclass(frozen=True)
class LoggedCall:
    """Pieces that have a dialect are given as paths in the row, the likeliest first."""

    row: Row
    request: tuple[str, ...] = ()  # a whole body, a list of turns, or a text
    settings: tuple[str, ...] = ()  # further objects with settings
    reply: tuple[str, ...] = ()
    metadata: str = ""  # the application's own, where a framework may have left tools
    attributes: str = ""  # a span's
    usage: Any = None
    model: str = ""  # that was asked
    model_answered: bool = False  # the container knows that this is the one that answered
    failed: bool = False
    id: str = ""
    group: str = ""
    trace: str = ""
    start: Any = None
    end: Any = None


def seconds_between(start: Any, end: Any) -> float | None:
    """Return the seconds between two times, each counted from 1970 or written in ISO 8601.

    Raise ValueError for anything else.
    """
    if start is None or end is None:
        return None
    seconds = _seconds_since_1970(end) - _seconds_since_1970(start)
    if not 0 <= seconds < math.inf:
        raise ValueError("the end is not after the start")
    return round(seconds, 4)


def _seconds_since_1970(time: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        count = float(time)
        while _LATEST_SECOND < count < math.inf:
            count /= 1000
        return count
    moment = datetime.fromisoformat(str(time).strip().removesuffix(" UTC"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def conversation_id(row: Row, metadata: str) -> str:
    """Return the id that an application gave its conversation."""
    names = ("session_id", "thread_id", "conversation_id")
    return row.text(*(f"{metadata}.{name}" for name in names))
