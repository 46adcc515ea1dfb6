"""What a container says about one call of a model."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from regime.sources.row import Row

_LATEST_SECOND = 1e11  # since 1970; a larger time is in milliseconds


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
    seconds: float | None = None


def seconds_between(start: Any, end: Any) -> float | None:
    """Each is a number of seconds or milliseconds, or a time as ISO 8601 writes it."""
    with suppress(TypeError, ValueError):
        units_a_second = 1000 if float(start) > _LATEST_SECOND else 1
        return round((float(end) - float(start)) / units_a_second, 4)
    with suppress(TypeError, ValueError):
        duration = datetime.fromisoformat(str(end)) - datetime.fromisoformat(str(start))
        return round(duration.total_seconds(), 4)
    return None


def conversation_id(row: Row, metadata: str) -> str:
    """Return the id that an application gave its conversation."""
    names = ("session_id", "thread_id", "conversation_id")
    return row.text(*(f"{metadata}.{name}" for name in names))
