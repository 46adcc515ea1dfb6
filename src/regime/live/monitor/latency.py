"""Whether requests are answered in time. Every request shows that, so it needs no sample and no grade."""

from functools import cached_property

import numpy as np

from regime.certification.trend import Series, Trend
from regime.live.monitor.document import Fall
from regime.live.monitor.measures import LATEST_SESSIONS
from regime.live.period import moment
from regime.live.traffic import Traffic
from regime.runtime.certificate import Check, Range, Status
from regime.runtime.goal import Constraint

# The first so many requests are tested one by one, and later ones in blocks, only to save memory.
_SINGLY = 50_000
_BLOCK = 10


class Timeliness:
    """Tests a controller's requests against one limit on latency. One with no answer is late.

    It has the same properties as an `Assessment`, so that the monitor can treat the two alike.
    """

    def __init__(self, traffic: Traffic, constraint: Constraint, delta: float, alarms: int) -> None:
        """`alarms` is the number of tests that share `delta`."""
        self.constraint = constraint
        self._delta = delta
        self._alarms = alarms
        seconds = np.asarray(traffic.seconds)
        timed = ~np.isnan(seconds)
        times = np.asarray(traffic.times)[timed]
        order = np.argsort(times, kind="stable")
        self._times = times[order]
        self._late = (seconds[timed] > constraint.seconds)[order]
        self.reason = None if len(order) else "It has answered no request yet."

    @property
    def status(self) -> Status:
        return self._trend.status if self._trend else "unknown"

    @property
    def check(self) -> Check:
        """The limit with its status, and the share of requests that were on time."""
        on_time = None
        if self._trend:
            # The series is -1 for a late request, so 1 more is the share that was on time.
            estimate, low, high = (min(1 + end[0], 1) for end in self._trend.best.band(self._delta))
            on_time = Range(estimate=estimate, low=low, high=high)
        return Check(**dict(self.constraint), status=self.status, found=on_time)

    @property
    def fall(self) -> Fall | None:
        """The stretch of late requests that raised the alarm, or looks as if it will, if any."""
        trend = self._trend
        if not trend or trend.fall is None:
            return None
        since = self._times >= trend.best.time[trend.fall]
        return Fall(
            since=moment(trend.best.time[trend.fall]),
            alarm=None if trend.alarm is None else moment(trend.best.time[trend.alarm]),
            requests=since.sum(),
            estimate=1 - self._late[since].mean(),
            latest=1 - self._late[-LATEST_SESSIONS:].mean(),
            of=self.constraint,
        )

    @property
    def graded_needed(self) -> None:
        return None

    @cached_property
    def _trend(self) -> Trend | None:
        """The test of the share on time against the limit. None if there is no request yet."""
        if self.reason:
            return None
        number = np.arange(len(self._times))
        block = np.minimum(number, _SINGLY + (number - _SINGLY) // _BLOCK)
        series = Series.of(self._times, block, -1.0 * self._late, 1.0)
        return Trend(series, series, self.constraint.limit - 1, self._delta, self._alarms)
