"""Reads a goal's limits as a user writes them: shares, floors for segments, and deadlines."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator

from regime.errors import InputError
from regime.runtime.names import match_key

Share = float | str  # 0.01, "0.01" or "1%"
Protect = Mapping[str, Share] | Iterable[str] | str
Latency = Mapping[str, float | str] | Iterable[str] | float | str

_SECONDS = {"ms": 0.001, "s": 1, "min": 60}
_SURELY_MILLISECONDS = 100  # nobody waits this many seconds, so a bare number needs its unit
_SURELY_PERCENT = 5  # a budget may be a few times the baseline's bill, but hardly this many


def _not_milliseconds(latency: Any) -> Any:
    """Refuse a bare number so large that it was surely meant as milliseconds."""
    limits = latency.values() if isinstance(latency, dict) else [latency]
    for limit in limits:
        if isinstance(limit, float) and limit >= _SURELY_MILLISECONDS:
            raise ValueError(f"{limit:g} has no unit; write {limit:g}ms or {limit:g}s")
    return latency


# As params.yaml and the gateway's file hold it.
WrittenLatency = Annotated[
    dict[str, float | str] | list[str] | float | str | None, AfterValidator(_not_milliseconds)
]


class Floor(NamedTuple):
    """The most accuracy that a segment may lose."""

    column: str
    level: str | None  # None for each of its levels
    drop: float


class Deadline(NamedTuple):
    """A limit on latency."""

    share: float  # of the requests, that must be answered within it
    seconds: float


def share(name: str, written: Share, example: str, below: float) -> float:
    """Read a share such as 0.01 or 1%. `name` and `example` are for messages.

    A bare number of `below` or more is refused, since it was surely meant as a percentage.
    """
    text = str(written).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{name} {written}: give a share of 0 or more, such as {example}")
    if text.endswith("%"):
        return round(number / 100, 12)
    if number >= below:
        raise InputError(
            f"{name} {written} would be {100 * number:g}%: write {number:g}% or {number / 100:g}"
        )
    return number


def floors(protect: Protect | None) -> tuple[Floor, ...]:
    """Read {"input.topic=law": 0.01}, or texts such as input.topic=law:1% and input.tier:5%."""
    if isinstance(protect, Mapping):
        return tuple(_floor(segment, limit) for segment, limit in protect.items())
    texts = [protect] if isinstance(protect, str) else protect or ()
    parts = (str(text).rpartition(":") for text in texts)
    return tuple(_floor(segment, limit) for segment, _, limit in parts)


def _floor(segment: str, limit: Share) -> Floor:
    from regime.runtime.cells import to_label  # it loads numpy, which reading params.yaml does not

    if not segment:
        raise InputError(
            f"protect {limit}: add the most that it may lose, as in {limit}:1%. Write "
            "input.topic=law:1% for one segment, or input.topic:1% for each level"
        )
    column, has_level, level = str(segment).partition("=")
    drop = share(f"protect {segment}:", limit, "1%", below=1)
    if drop >= 1:
        raise InputError(f"protect {segment}:{limit}: accuracy cannot fall by more than all of it")
    return Floor(match_key(column), to_label(level) if has_level else None, drop)


def deadlines(latency: Latency | None) -> tuple[Deadline, ...]:
    """Read seconds for 95% of requests, {"p50": 1.5}, or texts such as 4s and p50=800ms,p99=10s."""
    if latency is None:
        return ()
    if isinstance(latency, Mapping):
        return tuple(_deadline(str(name), limit) for name, limit in latency.items())
    if isinstance(latency, int | float):
        return (_deadline("p95", latency),)
    texts = ",".join([latency] if isinstance(latency, str) else map(str, latency))
    parts = (part.replace(":", "=").rpartition("=") for part in texts.split(",") if texts)
    return tuple(_deadline(name.strip() or "p95", limit) for name, _, limit in parts)


def _deadline(quantile: str, limit: float | str) -> Deadline:
    """Read a percentile such as p95, and its limit: seconds, or a text with a unit."""
    percent = re.fullmatch(r"p(\d\d?(?:\.\d+)?)", quantile.lower())
    if not (percent and float(percent[1])):
        raise InputError(
            f"max-latency {quantile}={limit}: name a percentile, such as p50, p95 or p99.9"
        )
    if isinstance(limit, str):
        timed = re.fullmatch(r"(\d*\.?\d+) *(ms|s|min)", limit.strip().lower())
        if not timed:
            raise InputError(
                f"max-latency {limit}: give a time with its unit (ms, s or min), such as 4s or 800ms"
            )
        limit = float(timed[1]) * _SECONDS[timed[2]]
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit < math.inf:
        raise InputError(f"max-latency {limit}: give a time above 0, such as 4s")
    return Deadline(round(float(percent[1]) / 100, 12), round(limit, 12))


def overall(max_drop: Share | None, budget: Share | None) -> tuple[str, float] | None:
    """Read the limit on the average, if there is one, as its kind and its size."""
    if max_drop is not None:
        drop = share("max-drop", max_drop, "1%", below=1)
        if drop >= 1:
            raise InputError(f"max-drop {max_drop}: accuracy cannot fall by more than all of it")
        return "max_drop", drop
    if budget is not None:
        return "budget", share("budget", budget, "40%", below=_SURELY_PERCENT)
    return None
