"""Whether a figure holds or fails over all the traffic so far, however often it is looked at.

Requests are gathered into *sessions*, such as conversations, and each session is one independent
draw. A *floor* here is the least that any figure may be.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats, Ints
from regime.certification import sequential
from regime.certification.betting import roughly
from regime.runtime.certificate import Status

_WINS_IN_FULL = 2  # a session's win counts in full up to this many times the usual requests
# The alarm looks for a bad stretch that began at any time. Of its wealth, this much bets from the
# first session, and half of the rest joins within so many sessions.
_FROM_THE_FIRST = 0.1
_HALF_WITHIN = 5000
_SUSPICIOUS = math.log(100)  # of a latest stretch: too little for the alarm, too much for "holds"
_TINY = 1e-300  # the least reach, so that it can divide


class Band(NamedTuple):
    """The mean so far, and an interval that holds at all times at once."""

    estimate: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Series:
    """One value for each session, the oldest first: the mean of its requests. Higher is better.

    A session is one draw, and weighs as much as it has requests, so each figure is for the average answer.
    """

    time: Floats
    requests: Ints
    value: Floats
    reach: Floats  # no value so far could have been further from zero

    @classmethod
    def of(cls, time: Floats, session: Ints, value: Floats, reach: Floats | float) -> "Series":
        """Gather requests, which are in order of time, into their sessions.

        A session stands at its latest turn: an old session that has just gone wrong is news.
        """
        _, from_the_end, numbered = np.unique(session[::-1], return_index=True, return_inverse=True)
        session = numbered[::-1]
        last_turn = len(time) - 1 - from_the_end
        order = np.argsort(last_turn)
        requests = np.bincount(session)

        def session_means(values: Floats | float) -> Floats:
            return (np.bincount(session, np.broadcast_to(values, time.shape)) / requests)[order]

        reach_so_far = np.maximum.accumulate(np.maximum(session_means(reach), _TINY))
        return cls(time[last_turn[order]], requests[order], session_means(value), reach_so_far)

    def __len__(self) -> int:
        return len(self.value)

    @property
    def mean(self) -> float:
        return float(np.average(self.value, weights=self.requests))

    def slack(self, floor: float) -> Floats:
        """Return how far each session is above the floor, scaled to be at most 1.

        A very long session counts in full where it loses, but its win cannot blind the alarm.
        """
        usual = self.requests.cumsum() / np.arange(1, len(self) + 1)
        longest = np.minimum(np.maximum.accumulate(self.requests), _WINS_IN_FULL * usual)
        slack = (self.value - floor) / (self.reach + abs(floor))
        return np.minimum(slack * self.requests / longest, 1)

    def band(self, delta: float, at: Ints | None = None) -> Band:
        """Return the band after each of the sessions `at`; by default, after the last."""
        at = np.array([len(self) - 1]) if at is None else at
        sums = self.value * self.requests
        requests = self.requests.cumsum()[at]
        reach = self.reach[at]
        largest = reach * np.maximum.accumulate(self.requests)[at]
        mean = sums.cumsum()[at] / requests
        squares = np.square(sums).cumsum()[at] / largest / largest
        half = sequential.radius(squares, delta) * largest / requests
        return Band(mean, np.maximum(mean - half, -reach), np.minimum(mean + half, reach))


@dataclass(frozen=True)
class Trend:
    """Whether the mean stays at or above `floor`.

    Where the missing grades may not be missing by chance, `best` has them at their best and `worst`
    at their worst. Otherwise the two are the same. Where any of several trends may raise the alarm,
    they share `delta` for that; they need not for "holds", which takes all of them.
    """

    best: Series
    worst: Series
    floor: float
    delta: float
    among: int = 1  # how many trends share delta for the alarm
    from_the_first: float = _FROM_THE_FIRST

    @property
    def status(self) -> Status:
        """Whether the mean is shown to keep the floor (`holds`), or the alarm has rung (`fails`).

        Otherwise it is `unknown`. A suspicious latest stretch also turns `holds` into `unknown`.
        """
        if self.alarm is not None:
            return "fails"
        above = self.worst.band(self.delta).low[0] >= self.floor
        return "holds" if above and self.fall is None else "unknown"

    @cached_property
    def alarm(self) -> int | None:
        """The session at which it was shown to fail."""
        at = int(sequential.first_alarm(self._wealth, self.delta / self.among))
        return None if at < 0 else at

    @cached_property
    def fall(self) -> int | None:
        """Where the stretch began that raised the alarm, or that looks as if it will."""
        slack = self.best.slack(self.floor)
        if self.alarm is not None:
            return sequential.worst_stretch(slack[: self.alarm + 1])[0]
        start, won = sequential.worst_stretch(slack)
        return start if won >= _SUSPICIOUS else None

    def more_needed(self) -> int | None:
        """Estimate how many more requests like these would settle the status.

        None if it is too many to say.
        """
        series = self.best
        like = series.slack(self.floor)[self.fall :]
        if like.mean() < 0:
            more = sequential.more_to_fail(self._wealth[:, -1], like, self.delta / self.among)
        else:
            largest = float(series.reach[-1] * series.requests.max())
            slack = (series.mean - self.floor) * series.requests.mean() / largest
            square = np.square(series.value * series.requests / largest).mean()
            more = sequential.more_to_hold(slack, square, len(series), self.delta)
        if more is None:
            return None
        return roughly(more * series.requests.mean())

    @cached_property
    def _wealth(self) -> Floats:
        """(stakes, sessions): the log wealth of the bets that the mean is below the floor."""
        after = np.arange(len(self.best)) + float(_HALF_WITHIN)
        starts = (1 - self.from_the_first) * _HALF_WITHIN / (after * (after + 1))
        starts[0] += self.from_the_first
        return sequential.wealth(self.best.slack(self.floor), starts)
