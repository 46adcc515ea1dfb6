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
        """Return whether the files differ from the last time. The first time, they do.

        With `retry`, they also do every few seconds: what kept them from use may have passed.
        """
        stamps = [_stamp(path) for path in self._paths]
        if stamps == self._stamps and not (retry and clocks.steady() >= self._retry_at):
            return False
        self._stamps = stamps
        self._retry_at = clocks.steady() + _RETRY_SECONDS
        return True

    def forget(self) -> None:
        self._stamps = None


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
