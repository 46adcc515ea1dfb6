"""A pilot's max_spend, which its gateways and it keep together: each writes what it spends, and reads the rest."""

import secrets
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from regime import formats, storage
from regime.errors import InputError

GRADES = "grades"  # the name of the pilot's own ledger
_DAY, _STEP = 86400, 600  # seconds. Money counts for a day from the end of its ten minutes.
_ACTIVE = 60  # seconds since its ledger changed, for a replica to get a share
_FADES = 3600  # seconds, in which the memory of a dear sample halves
_BLIND = 4  # samples at once, until one has shown what they cost

Ledger = Mapping[str, float]  # dollars, by the moment at which they stop counting


def expiry(moment: float) -> str:
    return str(int(moment // _STEP + 1) * _STEP + _DAY)


def current(ledger: Ledger) -> dict[str, float]:
    return {until: dollars for until, dollars in ledger.items() if int(until) > time.time()}


def write(folder: Path, name: str, ledger: Ledger) -> None:
    storage.write_json(
        folder / "spent" / f"{name}.json", {"format": formats.PILOT, "dollars": ledger}
    )


def spent(folder: Path) -> dict[str, tuple[float, float]]:
    """Each process's dollars in the last day, and when it last wrote."""
    found = {}
    for path in folder.glob("spent/*.json"):
        with suppress(OSError, InputError):  # another has just removed it
            written = path.stat().st_mtime
            if written < time.time() - 2 * _DAY:
                path.unlink()
            found[path.stem] = (
                sum(current(storage.read_json(path, formats.PILOT)["dollars"]).values()),
                written,
            )
    return found


class Allowance:
    """One gateway's part. Between two looks at the ledgers, it takes only its share of what is left."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._name = folder, secrets.token_hex(6)
        self._ledger: dict[str, float] = defaultdict(float)
        self._written: Ledger | None = None
        self._total = self._ceiling = self._dearest = 0.0
        self._running, self._priced = 0, False
        self._refreshed = time.monotonic()
        self.replicas = 1  # that are sampling, with this one

    @property
    def open(self) -> bool:
        """Whether one more sample fits, if each that is under way costs as much as the dearest so far."""
        held = (self._running + 1) * self._dearest
        return self._total + held < self._ceiling and (self._priced or self._running < _BLIND)

    def begin(self) -> None:
        self._running += 1

    def end(self, dollars: float) -> None:
        self._running -= 1
        self._total += dollars
        self._ledger[expiry(time.time())] += dollars
        self._dearest, self._priced = (
            max(dollars, 0.99 * self._dearest),
            self._priced or bool(dollars),
        )

    def refresh(self, limit: float, for_samples: float) -> None:
        """In a thread. If the ledger cannot be written, nothing more may be spent."""
        before, self._refreshed = self._refreshed, time.monotonic()
        # It fades, or one dear sample could stop all sampling.
        self._dearest *= 0.5 ** ((self._refreshed - before) / _FADES)
        total, ledger = self._total, current(dict(self._ledger))
        try:
            if ledger != self._written:
                write(self._folder, self._name, ledger)
                self._written = ledger
        except OSError:
            self._ceiling = 0
            return
        found = spent(self._folder)
        grades = found.pop(GRADES, (0, 0))[0]
        left = min(limit * for_samples, limit - grades) - sum(own for own, _ in found.values())
        others = sum(
            when > time.time() - _ACTIVE for name, (_, when) in found.items() if name != self._name
        )
        self.replicas = 1 + others
        self._ceiling = total + left / self.replicas
