"""Resting a model that keeps failing, so that callers do not each wait for it.

Requests pass over a *resting* model. A *probe* here is a background call that tests whether it has
recovered.
"""

import time

_FAILURES_TO_REST = 3  # in a row
# Seconds until the next probe. Each one that fails doubles it.
_FIRST_REST = 1.0
_LONGEST_REST = 30.0
_HUNG_AFTER = 2  # times its slowest recent reply: a caller who gives up later counts as a failure
_LEAST_SLOWEST = 0.5  # seconds, so that giving up within one never counts
_FADES = 0.99  # with each reply, so that one slow reply does not count for ever


class Health:
    """How one model has fared lately, in one protocol."""

    def __init__(self) -> None:
        self.probing = False
        self.has_answered = False
        self._failures = 0  # in a row
        self._rest_seconds = _FIRST_REST
        self._probe_at = 0.0  # by the monotonic clock
        self._slowest_seconds = _LEAST_SLOWEST

    @property
    def resting(self) -> bool:
        return self._failures >= _FAILURES_TO_REST

    @property
    def wants_probe(self) -> bool:
        return self.resting and not self.probing and time.monotonic() >= self._probe_at

    def answered(self, seconds: float = 0) -> None:
        """Note that the model replied, in so many seconds, which ends any rest."""
        self.has_answered = True
        self._failures = 0
        self._rest_seconds = _FIRST_REST
        self._slowest_seconds = max(seconds, _FADES * self._slowest_seconds, _LEAST_SLOWEST)

    def abandoned(self, seconds: float) -> None:
        """Note that a caller gave up after so many seconds. An unusually long wait is a failure."""
        if seconds > _HUNG_AFTER * self._slowest_seconds:
            self.failed()

    def failed(self) -> None:
        """Count a failure, and set the time of the next probe. A resting model's wait doubles."""
        if self.resting:
            self._rest_seconds = min(2 * self._rest_seconds, _LONGEST_REST)
        self._failures += 1
        self._probe_at = time.monotonic() + self._rest_seconds
