"""How running gateways tell a pilot, and each other, that they are there and what is amiss.

Each keeps one small file in the log's folder. It holds no key, and no words of a caller's.
"""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway import clocks
from regime.gateway.settings import Settings

_FOLDER = "gateways"
_BEAT_SECONDS = 2
_ALIVE_SECONDS = 20  # ten beats, since a busy machine may miss a few
_FORGOTTEN_SECONDS = 3600  # after which a killed gateway's file is deleted


class Beat(BaseModel):
    """What one gateway's file says."""

    format: int = formats.PILOT
    trouble: list[str]  # of the whole gateway
    routes: dict[str, list[str]]  # each route that it serves, with that route's own trouble
    refusal: str | None = None  # why it has not taken up the changes to its file
    watching_only: list[str] = []  # the routes for which it cannot afford a full sample


class Heart:
    """Writes one gateway's heartbeat file, and reads the others'. It uses the disk."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._path = log / _FOLDER / f"{secrets.token_hex(6)}.json"
        self._last: Beat | None = None
        self._due = 0.0
        self._alive: list[Beat] = []

    def beat(self, beat: Beat) -> None:
        """Write the heartbeat and read the other gateways', if it has changed or is due."""
        if beat == self._last and clocks.steady() < self._due:
            return
        self._last = beat
        self._due = clocks.steady() + _BEAT_SECONDS
        with suppress(OSError):  # the log reports the disk
            storage.write_json(self._path, beat.model_dump())
        self._alive = list(_alive(self._log))

    def replicas(self, route_name: str) -> int:
        """Count the gateways that serve a route, with this one."""
        return max(sum(route_name in beat.routes for beat in self._alive), 1)

    @property
    def has_company(self) -> bool:
        """Whether another gateway is running on this log."""
        return len(self._alive) > 1

    def stop(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def trouble(route: Settings) -> list[str]:
    """Return why gateways that are running now cannot log, sample or follow this route's pilot, as clauses."""
    clauses: set[str] = set()
    for beat in _alive(route.log):
        clauses.update(beat.trouble, beat.routes.get(route.name, ()))
    return sorted(clauses)


def is_served(route: Settings) -> bool:
    return any(route.name in beat.routes for beat in _alive(route.log))


def refusals(route: Settings) -> list[str]:
    """Return why gateways that are running now have refused the changes to their file, as clauses."""
    causes = {beat.refusal for beat in _alive(route.log) if beat.refusal}
    return [f"a gateway has refused the changes to its file: {cause}" for cause in sorted(causes)]


def watching_only(route: Settings) -> bool:
    """Return whether a running gateway has only the money that is kept for watching."""
    return any(route.name in beat.watching_only for beat in _alive(route.log))


def _alive(log: Path) -> Iterator[Beat]:
    """Yield the beats of the gateways that are running, and delete those long dead."""
    now = clocks.disk_now(log)
    for path in log.glob(f"{_FOLDER}/*.json"):
        with suppress(OSError, InputError, ValidationError):  # its gateway has just stopped
            # A time in the future is from before the clock was set back.
            silence = abs(now - path.stat().st_mtime)
            if silence > _FORGOTTEN_SECONDS:
                path.unlink()
            elif silence < _ALIVE_SECONDS:
                yield Beat.model_validate(storage.read_json(path, formats.PILOT))
