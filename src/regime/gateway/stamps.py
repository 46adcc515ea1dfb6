"""Noticing that files have changed, without reading them."""

from pathlib import Path

from regime.gateway import clocks

_RETRY_SECONDS = 2

_Stamp = tuple[int, ...] | None


class Changes:
    """Watches some files by their sizes and times."""

    def __init__(self, *paths: Path) -> None:
        self._paths = paths
        self._stamps: list[_Stamp] | None = None
        self._retry_at = 0.0

    def changed(self, *, retry: bool = False) -> bool:
        """Return whether the files have changed since the last call. The first call returns True.

        With `retry`, it also returns True every few seconds, so that a refused file is tried again.
        """
        stamps = [_stamp(path) for path in self._paths]
        if stamps == self._stamps and not (retry and clocks.steady() >= self._retry_at):
            return False
        self._stamps = stamps
        self._retry_at = clocks.steady() + _RETRY_SECONDS
        return True

    def forget(self) -> None:
        """Make the next call of `changed` return True."""
        self._stamps = None


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
