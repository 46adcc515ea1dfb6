"""Resting a model that keeps failing, so that callers do not each wait for it."""

import time

_FAILURES = 3  # in a row
_FIRST_REST, _LONGEST_REST = 1.0, 30.0  # seconds until the next probe; each failed one doubles it


class Health:
    def __init__(self) -> None:
        self._failures, self._rest, self._probe_at = 0, _FIRST_REST, 0.0
        self._slowest = _FIRST_REST / 2  # of late, in seconds
        self.probing = self.has_answered = False

    @property
    def resting(self) -> bool:
        return self._failures >= _FAILURES

    @property
    def wants_probe(self) -> bool:
        return self.resting and not self.probing and time.monotonic() >= self._probe_at

    def answered(self, seconds: float = 0) -> None:
        self._failures, self._rest, self.has_answered = 0, _FIRST_REST, True
        self._slowest = max(seconds, 0.99 * self._slowest, _FIRST_REST / 2)

    def abandoned(self, seconds: float) -> None:
        """Callers may give up on a hung model before the timeout does."""
        if seconds > 2 * self._slowest:
            self.failed()

    def failed(self) -> None:
        if self.resting:
            self._rest = min(2 * self._rest, _LONGEST_REST)
        self._failures += 1
        self._probe_at = time.monotonic() + self._rest
