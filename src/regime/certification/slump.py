"""An alarm for a model whose latest tasks succeed far less often than its own earlier ones.

It needs few tasks on the baseline, so it is quick when a candidate has most of the traffic. It tries
each task as the moment of the fall, with a likelihood ratio between the tasks before and after.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from regime.arrays import Bools, Floats, Ints

_STEEP_FALL = 0.05  # in the share that succeeds; it listens only for a larger one
_THRESHOLD = 12  # of the log likelihood ratio
_WATCHED = 5000  # of the candidate's latest tasks, among which the fall may begin
_FEWEST_CONTROLS = 10  # outcomes on the baseline on each side, before they can explain a fall
_COLLAPSE = 0.3  # a fall so large that it is laid on the candidate, unless the baseline explains it
_STANDARD_ERRORS = 3  # by which a smaller fall must exceed the baseline's


class Slump(IntEnum):
    NONE = 0
    SUSPECTED = 1  # the baseline's tasks cannot tell yet whether all tasks have turned harder
    CERTAIN = 2


class _Split(NamedTuple):
    """Counts of tasks on each side of each moment that is tried."""

    before: Floats
    failed_before: Floats
    after: Floats
    failed_after: Floats

    @property
    def rate_before(self) -> Floats:
        return self.failed_before / np.maximum(self.before, 1)

    @property
    def rate_after(self) -> Floats:
        return self.failed_after / np.maximum(self.after, 1)

    @property
    def rise(self) -> Floats:
        """How much the share that fails has risen, from before each moment to after it."""
        return self.rate_after - self.rate_before

    @property
    def variance(self) -> Floats:
        """The variance of `rise`."""
        return _variance(self.failed_before, self.before) + _variance(self.failed_after, self.after)


def slump_of(outcome: Floats, on_candidate: Bools, on_baseline: Bools) -> Slump:
    """Say whether the candidate's tasks have begun to fail much more, and whether it is to blame.

    The tasks are in order, and `outcome` is NaN where there is none.

    Failures must have risen both among the outcomes, and among all the tasks. The first alone rises
    if failures are reported sooner than successes, and the second if more outcomes are reported.
    """
    known = ~np.isnan(outcome)
    failure = np.where(known, 1 - outcome, 0)
    moments = np.flatnonzero(on_candidate & (failure > 0))[-_WATCHED:]
    if not len(moments):
        return Slump.NONE
    of_outcomes = _split(failure, on_candidate & known, moments)
    of_tasks = _split(failure, on_candidate, moments)
    reported_share = known[on_candidate].mean()
    evidence = np.minimum(
        _evidence(of_outcomes, _STEEP_FALL), _evidence(of_tasks, _STEEP_FALL * reported_share)
    )

    strongest = evidence.argmax()
    if evidence[strongest] < _THRESHOLD:
        return Slump.NONE
    moment = moments[[strongest]]
    candidate = _split(failure, on_candidate & known, moment)
    return _blame(candidate, _split(failure, on_baseline & known, moment))


def _blame(candidate: _Split, controls: _Split) -> Slump:
    """Decide whether the candidate caused its fall, by the baseline's tasks (`controls`).

    It is no slump if the baseline fell over half as far. It is certain if the fall is huge, or
    clearly beyond the baseline's.
    """
    has_controls = np.minimum(controls.before, controls.after) >= _FEWEST_CONTROLS
    excess = candidate.rise - controls.rise
    error = np.sqrt(candidate.variance + controls.variance)
    if has_controls and controls.rise > candidate.rise / 2:
        return Slump.NONE
    has_collapsed = candidate.rise - 2 * np.sqrt(candidate.variance) > _COLLAPSE
    if has_collapsed or (has_controls and excess > _STANDARD_ERRORS * error):
        return Slump.CERTAIN
    return Slump.SUSPECTED


def _variance(failed: Floats, tasks: Floats) -> Floats:
    """Return the variance of a rate of failure, smoothed so that it is never 0."""
    rate = (failed + 1) / (tasks + 2)
    return rate * (1 - rate) / (tasks + 2)


def _split(failure: Floats, chosen: Bools, moments: Ints) -> _Split:
    """Count the `chosen` tasks and their failures, before each moment and from it onwards."""
    tasks = np.append(0.0, chosen.cumsum())
    failed = np.append(0.0, (failure * chosen).cumsum())
    return _Split(
        before=tasks[moments],
        failed_before=failed[moments],
        after=tasks[-1] - tasks[moments],
        failed_after=failed[-1] - failed[moments],
    )


def _evidence(split: _Split, tolerated: float) -> Floats:
    """Return the log likelihood ratio of the rise that is seen, against one of `tolerated`."""
    excess = np.maximum(split.rise - tolerated, 0)
    later_share = split.after / (split.before + split.after)
    before = _divergence(split.rate_before, split.rate_before + excess * later_share)
    after = _divergence(split.rate_after, split.rate_after - excess * (1 - later_share))
    return split.before * before + split.after * after


def _divergence(seen: Floats, supposed: Floats) -> Floats:
    """Return the Kullback-Leibler divergence of the rate that is seen from the one supposed."""
    seen = seen.clip(0, 1)  # against rounding
    supposed = supposed.clip(1e-9, 1 - 1e-9)
    divergence: Floats = rel_entr(seen, supposed) + rel_entr(1 - seen, 1 - supposed)
    return divergence
