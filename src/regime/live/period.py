"""Times as users give them, and as they are shown."""

import math
import re
import time
from datetime import UTC, datetime
from typing import NamedTuple

from regime.errors import InputError

_AGO = re.compile(r"(\d+(?:\.\d+)?)([hd])")
_SECONDS_IN = {"h": 3600, "d": 86400}


class Period(NamedTuple):
    """Seconds since 1970, from `since` up to but without `until`."""

    since: float = -math.inf
    until: float = math.inf
    slides: bool = False  # `since` was given as how long ago

    @classmethod
    def parse(cls, since: object = None, until: object = None) -> "Period":
        """Read the options `since` and `until`, each a date, a time or an age such as `30d`."""
        start = _seconds("since", since, -math.inf)
        end = _seconds("until", until, math.inf)
        if start >= end:
            raise InputError(f"since {since} is not before until {until}")
        return cls(start, end, slides=bool(_AGO.fullmatch(str(since).strip())))


ALWAYS = Period()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def dated(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M} UTC"


def _seconds(option: str, written: object, default: float) -> float:
    """Parse an option's date, time or age, as seconds since 1970."""
    if written is None:
        return default
    text = str(written).strip()
    if ago := _AGO.fullmatch(text):
        return time.time() - float(ago[1]) * _SECONDS_IN[ago[2]]
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{option} {written}: give a date or a time in UTC (2026-03-01, 2026-03-01T14:30), "
            "or how long ago (30d, 12h)"
        ) from None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
