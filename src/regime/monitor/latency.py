"""Whether requests are answered in time. Every request shows that, so it needs no sample and no grade."""

from functools import cached_property

import numpy as np

from regime.monitor.document import Fall, moment
from regime.monitor.judging import Series, Trial
from regime.monitor.measures import LATEST
from regime.monitor.traffic import Traffic
from regime.runtime.certificate import Check, Range, Status
from regime.runtime.goal import Constraint

_SINGLY, _BLOCK = 50_000, 10  # later requests are tested in blocks, for memory alone


class Timeliness:
    """It answers as an `Assessment` does. A request that got no answer is late."""

    def __init__(self, traffic: Traffic, constraint: Constraint, delta: float, among: int) -> None:
        self.constraint, self._delta, self._among = constraint, delta, among
        times, seconds = np.asarray(traffic.times), np.asarray(traffic.seconds)
        # A caller who left in good time says nothing.
        told = ~(np.asarray(traffic.left, bool) & (seconds <= constraint.seconds))
        order = np.argsort(times[told], kind="stable")
        self._times, self._late = times[told][order], (seconds[told] > constraint.seconds)[order]
        self.reason = None if len(order) else "It has answered no request yet."

    @property
    def status(self) -> Status:
        return self._trial.status if self._trial else "unknown"

    @property
    def check(self) -> Check:
        found = None
        if self._trial:
            late = self._trial.best.band(self._delta)
            found = Range(**{k: min(1 + own[0], 1) for k, own in late._asdict().items()})
        return Check(**dict(self.constraint), status=self.status, found=found)

    @property
    def fall(self) -> Fall | None:
        if not (trial := self._trial) or trial.fall is None:
            return None
        since = self._times >= trial.best.time[trial.fall]
        return Fall(
            since=moment(trial.best.time[trial.fall]),
            alarm=None if trial.alarm is None else moment(trial.best.time[trial.alarm]),
            requests=since.sum(),
            estimate=1 - self._late[since].mean(),
            latest=1 - self._late[-LATEST:].mean(),
            of=self.constraint,
        )

    @property
    def graded_needed(self) -> None:
        return None

    @cached_property
    def _trial(self) -> Trial | None:
        if self.reason:
            return None
        number = np.arange(len(self._times))
        block = np.minimum(number, _SINGLY + (number - _SINGLY) // _BLOCK)
        series = Series.of(self._times, block, -1.0 * self._late, 1.0)
        return Trial(series, series, self.constraint.limit - 1, self._delta, self._among)
