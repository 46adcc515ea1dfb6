"""Counting down to a time that a pilot has set, on a machine whose clock may be wrong or may jump."""

import math
import time
from pathlib import Path

from regime.gateway import clocks

_JITTER = 5  # seconds by which a file may seem to come from the future, with no clock set back


class Countdown:
    """A countdown that ends at `until` by the wall clock, and no later than a lease after its file was written."""

    def __init__(self, until: float, file: Path) -> None:
        self.until = until
        now = clocks.steady()
        self._written = now - _age(file)
        self._ends = now + until - time.time()

    def seconds_left(self, lease_seconds: float) -> float:
        by_steady_clock = min(self._ends, self._written + lease_seconds) - clocks.steady()
        return min(by_steady_clock, self.until - time.time())


def renewed(countdown: Countdown | None, until: float, file: Path) -> Countdown:
    """Return a countdown to `until`: the one that is running, if it has that end, or a new one.

    So rewriting the file with the same time does not extend a lease.
    """
    if countdown and countdown.until == until:
        return countdown
    return Countdown(until, file)


def _age(file: Path) -> float:
    """Return the seconds since a file was written; infinitely many, if that cannot be known."""
    try:
        modified = file.stat().st_mtime
    except OSError:
        return math.inf
    age = clocks.disk_now(file.parent) - modified
    if age < -_JITTER:
        return math.inf
    return max(age, 0)
