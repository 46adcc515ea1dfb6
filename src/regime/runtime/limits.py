"""A goal's limits as a user writes them: shares, floors for segments, and deadlines."""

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


def _not_milliseconds(given: Any) -> Any:
    for limit in given.values() if isinstance(given, dict) else [given]:
        if isinstance(limit, float) and limit >= 100:
            raise ValueError(f"{limit:g} has no unit; write {limit:g}ms or {limit:g}s")
    return given


# As params.yaml and the gateway's file hold it.
WrittenLatency = Annotated[
    dict[str, float | str] | list[str] | float | str | None, AfterValidator(_not_milliseconds)
]


class Floor(NamedTuple):
    column: str
    level: str | None  # None for each of its levels
    drop: float


class Deadline(NamedTuple):
    share: float  # of the requests, that must be answered within it
    seconds: float


def share(name: str, given: Share, example: str, below: float) -> float:
    """A bare number of `below` or more was surely meant as a percentage."""
    text = str(given).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{name} {given}: give a share of 0 or more, such as {example}")
    if text.endswith("%"):
        return round(number / 100, 12)
    if number >= below:
        raise InputError(
            f"{name} {given} would be {100 * number:g}%: write {number:g}% or {number / 100:g}"
        )
    return number


def floors(given: Protect | None) -> tuple[Floor, ...]:
    """From {"input.topic=law": 0.01}, or from texts such as input.topic=law:1% and input.tier:5%."""
    from regime.runtime.cells import to_label  # it loads numpy, which reading params.yaml does not

    texts = [given] if isinstance(given, str) else given or ()
    pairs = (
        given.items()
        if isinstance(given, Mapping)
        else (str(t).rpartition(":")[::2] for t in texts)
    )
    found = []
    for name, limit in pairs:
        if not name:
            raise InputError(
                f"protect {limit}: add the most that it may lose, as in {limit}:1%. Write "
                "input.topic=law:1% for one segment, or input.topic:1% for each level"
            )
        column, named, level = str(name).partition("=")
        if (drop := share(f"protect {name}:".rstrip(), limit, "1%", below=1)) >= 1:
            raise InputError(f"protect {name}:{limit}: accuracy cannot fall by more than all of it")
        found.append(Floor(match_key(column), to_label(level) if named else None, drop))
    return tuple(found)


def deadlines(given: Latency | None) -> tuple[Deadline, ...]:
    """From seconds for 95% of requests, {"p50": 1.5}, or texts such as 4s and p50=800ms,p99=10s."""
    if given is None:
        return ()
    if isinstance(given, Mapping):
        return tuple(_deadline(str(name), limit) for name, limit in given.items())
    if isinstance(given, int | float):
        return (_deadline("p95", given),)
    texts = ",".join([given] if isinstance(given, str) else map(str, given))
    parts = (part.replace(":", "=").rpartition("=") for part in texts.split(",") if texts)
    return tuple(_deadline(name.strip() or "p95", limit) for name, _, limit in parts)


def _deadline(quantile: str, limit: float | str) -> Deadline:
    percent = re.fullmatch(r"p(\d\d?(?:\.\d+)?)", quantile.lower())
    if not (percent and float(percent[1])):
        raise InputError(
            f"max-latency {quantile}={limit}: name a percentile, such as p50, p95 or p99.9"
        )
    if isinstance(limit, str):
        if not (timed := re.fullmatch(r"(\d*\.?\d+) *(ms|s|min)", limit.strip().lower())):
            raise InputError(
                f"max-latency {limit}: give a time with its unit (ms, s or min), such as 4s or 800ms"
            )
        limit = float(timed[1]) * _SECONDS[timed[2]]
    if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit < math.inf:
        raise InputError(f"max-latency {limit}: give a time above 0, such as 4s")
    return Deadline(round(float(percent[1]) / 100, 12), round(limit, 12))


def overall(max_drop: Share | None, budget: Share | None) -> tuple[str, float] | None:
    """The limit on the average, by its kind and size."""
    if max_drop is None:
        return None if budget is None else ("budget", share("budget", budget, "40%", below=5))
    if (drop := share("max-drop", max_drop, "1%", below=1)) >= 1:
        raise InputError(f"max-drop {max_drop}: accuracy cannot fall by more than all of it")
    return "max_drop", drop
