"""Clocks that stay true when someone sets the wall clock."""

import secrets
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path


def steady() -> float:
    """Return the seconds on a clock that nobody can set. On Linux it also counts a suspend."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


@cache
def boot() -> str:
    """Return a name that processes share only if their `steady` clocks agree."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return secrets.token_hex(16)
    with suppress(OSError):  # a container may have its clock offset
        name += Path("/proc/self/timens_offsets").read_text()
    return " ".join(name.split())


def disk_now(folder: Path) -> float:
    """Return the time that a file written now would get, which a network disk takes from its server."""
    probe = folder / ".now"
    try:
        probe.touch()
        return probe.stat().st_mtime
    except OSError:
        return time.time()
