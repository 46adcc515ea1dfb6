"""What a candidate loses a task against the baseline: a bound that is valid at all times, and an alarm.

Each task runs on one model, drawn with known chances. Among the tasks of one candidate and of the
baseline, let q be the candidate's chance. A task's *contrast* is its outcome less a centre that
was fixed beforehand, times q on the baseline, and times -(1 - q) on the candidate. Its mean is
q (1 - q) times the candidate's loss, however hard that day's tasks are. docs/why/tasks.md has the rest.

An *arm* is a model that a task may be drawn for. A task is *pending* while its outcome may yet
come, and *silent* if it has none. Each sum is kept under two *readings*: with silent tasks as
failures, and as successes. Tasks that can change no more are *sealed* into stored sums.
"""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools, Floats, Ints
from regime.certification import alarms

BASELINE = 0  # its arm; the candidates' follow
# A stake b is best for a bound that lies about b / 4 above the estimate.
_STAKES = 0.9 / 2.0 ** np.arange(6)
_FIRST_WEALTH = np.array([0.15, 0.25, 0.3, 0.2, 0.07, 0.03])
# A task without an outcome is read as a failure in every arm, and again as a success in every arm.
_READINGS = np.array([0.0, 1.0])
_FOR_SILENCE = 0.02  # of a test's alpha, for the bound on how many successes go unreported
_SILENCE_STAKES = 3 / 3.0 ** np.arange(5)
_NEWTON_STEPS = 4
_BLOCK = 50  # tasks between two places at which the bound is worked out
_LEAST_ERRORS = 1.5  # standard errors, by which the bound always lies above the estimate
_FIRST_SQUARES = 0.25  # as of one task, so that a few alike do not seem certain
_CENTRED_ON = 2000  # tasks
_WATCHED = 5000  # of the latest tasks, that the alarm hears


@dataclass(frozen=True)
class DrawnTasks:
    """In the order in which they began."""

    arm: Ints
    chances: Floats  # (tasks, arms): of running on each arm and being counted
    outcome: Floats  # from 0 to 1; NaN if it has none
    pending: Bools  # its outcome may yet come, so it counts as the worst case
    centres: Floats  # (tasks, readings)

    def __len__(self) -> int:
        return len(self.arm)

    def __getitem__(self, chosen: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))


class Comparison(NamedTuple):
    """The tasks of one candidate and of the baseline, in order."""

    on_baseline: Bools
    outcome: Floats
    pending: Bools
    contrast: Floats  # (readings, tasks)
    weight: Floats  # q (1 - q)

    @classmethod
    def of(cls, tasks: DrawnTasks, candidate: int, counted: Bools) -> Self:
        """Take the `counted` tasks of the candidate and the baseline, and find their contrasts.

        A task that could not have run on both is left out. A pending one counts as the worst case
        for the candidate.
        """
        ran = (tasks.arm == BASELINE) | (tasks.arm == candidate)
        either = (tasks.chances[:, BASELINE] > 0) & (tasks.chances[:, candidate] > 0)
        rows = np.flatnonzero(counted & ran & either)
        chance = tasks.chances[rows, candidate]
        chance /= chance + tasks.chances[rows, BASELINE]
        on_baseline = tasks.arm[rows] == BASELINE
        pending = tasks.pending[rows]
        outcome = np.where(pending, np.nan, tasks.outcome[rows])
        read = _read_both_ways(np.where(pending, on_baseline, outcome))
        contrast = (read - tasks.centres.take(rows, axis=0).T) * (chance - ~on_baseline)
        return cls(on_baseline, outcome, pending, contrast, chance * (1 - chance))

    @property
    def reported(self) -> Floats:
        """For each task, its outcome if it ran on the baseline and has one, or else 0."""
        return np.where(self.on_baseline & ~np.isnan(self.outcome), self.outcome, 0)

    @property
    def silent(self) -> Floats:
        """For each task, 1 if it ran on the baseline and has no outcome, or else 0."""
        return (self.on_baseline & np.isnan(self.outcome)).astype(float)


def centres_after(outcomes: Floats) -> Floats:
    """Return the mean of the latest outcomes under each reading, as the centres for later tasks.

    Centres affect only the bound's width.
    """
    latest = _read_both_ways(outcomes[-_CENTRED_ON:])
    centres: Floats = (latest.sum(axis=1) + 0.5) / (latest.shape[1] + 1)
    return centres


def part_of_delta(number: int, first: float) -> float:
    """Return the share of delta for the tests that are opened `number`-th, counting from 1.

    The first get the share `first`, and all the shares add up to 1.
    """
    if number == 1:
        return first
    return (1 - first) / (number * (number - 1))


class _Sums(NamedTuple):
    """Each has a first axis, for the places at which the test may end."""

    log_wealth: Floats  # (ends, readings, stakes)
    contrast: Floats  # (ends, readings)
    squares: Floats  # of the contrasts
    weight: Floats
    reported: Floats  # the baseline's outcomes, added up
    silent: Floats  # the baseline's tasks without one


class Loss(NamedTuple):
    """What a candidate loses a task."""

    bound: float
    estimate: float  # it leaves out the pending tasks, and proves nothing
    error: float  # the estimate's standard error; infinite before any outcome
    kind_estimate: float = 0  # with missing outcomes read the other way, which suits the candidate


class LossTest(BaseModel):
    """One candidate against the baseline. It holds the sums of the tasks that can change no more."""

    alpha: float
    least_bound: float = 1
    log_wealth: list[list[float]] = [[0.0] * len(_STAKES)] * len(_READINGS)
    contrast: list[float] = [0.0] * len(_READINGS)
    squares: list[float] = [0.0] * len(_READINGS)
    weight: float = 0
    reported: float = 0
    silent: float = 0

    def seal(self, tasks: Comparison) -> None:
        """Add these tasks to the stored sums for good, and keep the least bound that they prove."""
        if not len(tasks.weight):
            return
        sums = self._sums(tasks)
        self.least_bound = self._least_bound(sums)
        for name, values in sums._asdict().items():
            setattr(self, name, values[-1].tolist())

    def loss(self, tasks: Comparison) -> Loss:
        """Bound and estimate the candidate's loss, from the sealed tasks and these."""
        bound = self._least_bound(self._sums(tasks)) if len(tasks.weight) else self.least_bound
        settled = (~tasks.pending).astype(float)
        weight = self.weight + tasks.weight @ settled
        if not weight:
            return Loss(bound, 0, math.inf)
        reported = self.reported + tasks.reported.sum() + 1
        weight *= reported / (reported + self.silent + tasks.silent @ settled)
        estimates = np.clip((self.contrast + tasks.contrast @ settled) / weight, -1, 1)
        estimate = estimates.max()
        variance = (self.squares + tasks.contrast**2 @ settled).max() + _FIRST_SQUARES
        error = math.sqrt(variance) / weight
        # An early proof does not stand against later tasks.
        bound = max(bound, min(estimate + _LEAST_ERRORS * error, 1))
        return Loss(float(bound), float(estimate), float(error), float(estimates.min()))

    def _least_bound(self, sums: _Sums) -> float:
        """Return the lowest bound on the loss that was proved at any point so far.

        The bound is widened for successes that go unreported. The test may end at any point, since
        a pending task can only raise the bound.
        """
        informed = (sums.weight > 0) & (sums.reported > 0)
        sums = _Sums(*(values[informed] for values in sums))
        reported_loss = _least_rejected(sums, (1 - _FOR_SILENCE) * self.alpha).max(axis=1)
        unreported = _most_unreported(sums, _FOR_SILENCE * self.alpha)
        bounds = np.maximum(reported_loss, 0) * (1 + unreported)
        return float(bounds.min(initial=self.least_bound))

    def _sums(self, tasks: Comparison) -> _Sums:
        """Add up the sealed sums and these tasks, to the end of each block of them."""
        starts = np.arange(0, len(tasks.weight), _BLOCK)
        starts = np.union1d(starts, np.flatnonzero(tasks.pending)[:1])

        def totals(values: Floats) -> Floats:
            return np.moveaxis(np.add.reduceat(values, starts, axis=-1), -1, 0).cumsum(axis=0)

        won = np.log(1 - tasks.contrast[:, None] * _STAKES[:, None])
        return _Sums(
            log_wealth=self.log_wealth + totals(won),
            contrast=self.contrast + totals(tasks.contrast),
            squares=self.squares + totals(tasks.contrast**2),
            weight=self.weight + totals(tasks.weight),
            reported=self.reported + totals(tasks.reported),
            silent=self.silent + totals(tasks.silent),
        )


def loses_more_than(tasks: Comparison, bound: float) -> bool:
    """Whether the latest tasks ring the alarm that the candidate loses more than `bound` a task.

    It is slow to ring while few tasks run on the baseline.
    """
    latest = np.flatnonzero(~tasks.pending)[-_WATCHED:]
    beyond_bound = tasks.contrast.take(latest, axis=1) - bound * tasks.weight[latest]
    _, highest = alarms.advance(alarms.quiet(len(_READINGS)), np.maximum(beyond_bound, -1))
    return bool(highest.max() >= alarms.SAMPLES_THRESHOLD)


def _read_both_ways(outcomes: Floats) -> Floats:
    """(readings, tasks): fill in the missing outcomes, once as failures and once as successes."""
    return np.where(np.isnan(outcomes), _READINGS[:, None], outcomes)


def _least_rejected(sums: _Sums, alpha: float) -> Floats:
    """(ends, readings): return an upper bound on the loss, the least that the bets rule out.

    That is the loss at which their wealth would be 1 / alpha. The log of the wealth is convex in
    the loss, so Newton's steps from above never go below the root.
    """
    lead = sums.log_wealth + np.log(_FIRST_WEALTH * alpha)
    slopes = sums.weight[:, None, None] * _STAKES
    loss: Floats = (-lead / slopes).min(axis=-1)
    for _ in range(_NEWTON_STEPS):
        wealth = np.exp(lead + slopes * loss[..., None])
        total = wealth.sum(axis=-1)
        loss = loss - np.log(total) * total / (wealth * slopes).sum(axis=-1)
    return loss


def _most_unreported(sums: _Sums, alpha: float) -> Floats:
    """Bound the baseline's silent tasks for each success that is reported, since all may be successes.

    If their ratio is r, exp(a * reported - b * silent) cannot grow on average where
    exp(a) - 1 = r (1 - exp(-b)). Each stake b thus bounds a, and so r.
    """
    needed = math.log(len(_SILENCE_STAKES) / alpha)
    exponents = (needed + _SILENCE_STAKES * sums.silent[:, None]) / sums.reported[:, None]
    ratios = np.expm1(np.minimum(exponents, 50)) / -np.expm1(-_SILENCE_STAKES)  # short of overflow
    least: Floats = ratios.min(axis=1)
    return least
