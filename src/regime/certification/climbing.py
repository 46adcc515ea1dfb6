"""The test of a ladder that stays valid however often it is looked at.

For each rung and constraint, bettors stake fixed shares of their wealth on each conversation's slack.
If the rung breaks the constraint, their wealth ever reaches 1/level with a chance of `level` at most. A
rung that passes hands its level on to the next. docs/why/pilot.md has the argument.

A *slack* is how far inside a limit a row is, scaled so that the worst is −1. A rung's *level* is
the part of delta that its test may spend. A *life* is the pilot's whole run, whose ladders share
one delta.
"""

import math
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, model_validator

from regime.arrays import Bools, Floats, Ints
from regime.certification import alarms, sequential
from regime.certification.constraints import Delivered, by_group
from regime.runtime.certificate import Range
from regime.runtime.stored import Matrix, Vector

# The best stake is about a slack's mean over its mean square. Any would be valid.
STAKES = np.array([0.8, 0.45, 0.25, 0.14, 0.07])
_FIRST_LADDER = 0.7  # of a life's delta. Most of a life is spent on the first ladder
_FIRST_RUNG = 0.8  # of a ladder's delta. The others share the rest, so as to get past a bad rung
_DOUBT = 2  # standard errors beyond a limit, at which a rung seems to break it
_FAR = 0.01  # a further slack, or about a point of accuracy, at which it clearly does
_FEWEST_TO_GIVE_UP = 200  # rows
# A pass survives corrections that cost it no more than one row, from best to worst, can.
_FORGIVEN = math.log1p(STAKES.max()) - math.log1p(-STAKES.max())


def ladder_share(number: int, unspent: float) -> float:
    """The share of a life's delta for its `number`-th ladder, out of the share that is `unspent`."""
    if number == 1:
        return unspent * _FIRST_LADDER
    return unspent / number  # which shrinks only as 1/number², and never runs out


def rung_shares(rungs: int, share: float, first: float = _FIRST_RUNG) -> Floats:
    """A ladder's `share` of delta, split among its rungs."""
    if rungs == 1:
        return np.array([share])
    return share * np.append(first, np.full(rungs - 1, (1 - first) / (rungs - 1)))


def bets(slack: Floats) -> Floats:
    """(..., stakes, n): the log of what each bettor's wealth is multiplied by, on each row."""
    return np.log1p(slack[..., None, :] * STAKES[:, None])


def pooled(wealth: Floats, axis: int = -1) -> Floats:
    """The log of the bettors' mean wealth, from the log of each one's."""
    return np.logaddexp.reduce(wealth, axis=axis) - math.log(len(STAKES))


class RungRows(NamedTuple):
    """What one rung did on a run of samples."""

    slack: Floats  # (constraints, n), as the certifier has it
    shortfall: Floats  # (constraints, conversations), as an alarm has it
    delivered: Delivered
    weight: Floats  # the requests that each row stands for; 0 where the rung did not run
    groups: Ints  # each row's conversation
    part: Floats  # of its conversation's bet: one over the most turns, or 0 beyond the scope
    void: Bools  # the rung should have run and did not, which counts as the worst

    def for_betting(self) -> Floats:
        """(constraints, conversations): sum each conversation's slacks into one, of −1 at worst.

        A row counts as 0 if the rung did not run on it, or as the worst if it should have run
        (`void`).
        """
        # An infinite slack is that of a limit that cannot be missed. Bills count up to their caps.
        slack = np.where(np.isposinf(self.slack), 1, self.slack.clip(min=-1))
        slack = np.where(self.weight > 0, slack, 0)
        slack = np.where(self.void, -1, slack)
        # Two replicas may give the same number to turns that come at once.
        return by_group(slack * self.part, self.groups).clip(min=-1)


class WeightedSums(BaseModel):
    """Sums for a change in accuracy and a bill, each row weighted by the requests it stands for."""

    rows: int = 0
    weight: float = 0
    heaviest: float = 1
    change: float = 0
    change_squares: float = 0
    cost: float = 0
    baseline_cost: float = 0

    def add(self, delivered: Delivered, weight: Floats, groups: Ints, sign: int = 1) -> None:
        """Add these rows to the sums. A `sign` of −1 takes them back out."""
        change = by_group(weight * delivered.change, groups)
        self.rows += sign * int(np.count_nonzero(weight))
        self.weight += sign * float(weight.sum())
        self.heaviest = float(by_group(weight, groups).max(initial=self.heaviest))
        self.change += sign * float(change.sum())
        self.change_squares = max(self.change_squares + sign * float(change @ change), 0)
        self.cost += sign * float(weight @ delivered.cost)
        self.baseline_cost += sign * float(weight @ delivered.baseline_cost)

    @property
    def bill_share(self) -> float:
        if not self.baseline_cost:
            return 1.0
        return self.cost / self.baseline_cost

    def accuracy_change(self, delta: float) -> Range:
        """Return the mean change, in a range that holds at all times at once."""
        if not self.rows:
            return Range(estimate=0, low=-1, high=1)
        mean = self.change / self.weight
        radius = sequential.radius(np.array(self.change_squares / self.heaviest**2), delta)
        half = float(radius) * self.heaviest / self.weight
        return Range(estimate=mean, low=max(mean - half, -1), high=min(mean + half, 1))


class RungTally(BaseModel):
    """All that the test keeps of one rung."""

    share: float  # of the life's delta, before any is handed on to it
    passed: bool = False
    passed_with: float = 0  # the log wealth that it needed then
    refuted: bool = False  # its alarm has rung
    set_aside: bool = False  # it may not serve, even if it has passed
    seen: int = 0
    wealth: Matrix  # (constraints, stakes), as logs
    peak: Vector  # (constraints,) the highest that the pooled wealth has been
    squares: Vector  # (constraints,) of the slacks
    weighted: Vector  # (constraints,) the slacks, weighted, with no cap on a bill
    weighted_squares: Vector
    alarm: Matrix  # (constraints, the alarm's stakes)
    estimate: WeightedSums = WeightedSums()
    # With each row counting once, as in the test. A few rows at a slow rate cannot swamp it.
    unweighted: WeightedSums = WeightedSums()

    @model_validator(mode="after")
    def _keep_the_poorer_test(self) -> Self:
        """Migrate a stored tally that tests each constraint twice: on every turn, and on first turns."""
        constraints = len(self.weighted)
        if len(self.peak) > constraints:
            self.wealth = np.minimum(self.wealth[:constraints], self.wealth[constraints:])
            self.peak = np.minimum(self.peak[:constraints], self.peak[constraints:])
            self.squares = self.squares[constraints:]
        return self

    @classmethod
    def empty(cls, share: float, constraints: int) -> Self:
        return cls(
            share=share,
            wealth=np.zeros((constraints, len(STAKES))),
            peak=np.zeros(constraints),
            squares=np.zeros(constraints),
            weighted=np.zeros(constraints),
            weighted_squares=np.zeros(constraints),
            alarm=alarms.quiet(constraints),
        )

    def add(self, rows: RungRows) -> None:
        """Bet on new rows, add them to the sums, and refute the rung if they ring its alarm."""
        slack = rows.for_betting()
        wealth = self.wealth[..., None] + bets(slack).cumsum(axis=-1)
        self.wealth = wealth[..., -1].copy()
        self.seen += int(np.count_nonzero((rows.weight > 0) | rows.void))
        self._count(rows, slack, 1)
        if not self.passed:
            self.peak = np.maximum(self.peak, pooled(wealth, axis=-2).max(axis=-1))
        self.peak = np.maximum(self.peak, pooled(self.wealth))
        self.alarm, highest = alarms.advance(self.alarm, rows.shortfall)
        self.refuted |= bool(highest.max() >= alarms.SAMPLES_THRESHOLD)

    def replace(self, before: RungRows, after: RungRows) -> None:
        """Correct the tally for rows that were added as `before`, and have since been graded as `after`."""
        old_slack = before.for_betting()
        new_slack = after.for_betting()
        gained = bets(new_slack).sum(axis=-1) - bets(old_slack).sum(axis=-1)
        # It is not known which bettor made the peak, so the one who gains least is taken to have.
        self.wealth = self.wealth + gained
        self.peak = np.maximum(self.peak + gained.min(axis=-1).clip(max=0), pooled(self.wealth))
        self._count(before, old_slack, -1)
        self._count(after, new_slack, 1)

    def _count(self, rows: RungRows, slack: Floats, sign: int) -> None:
        """Add these rows to the sums behind the estimates. A `sign` of −1 takes them back out."""
        uncapped = np.where(np.isfinite(rows.slack), rows.slack, rows.slack.clip(-1, 1))
        weighted = by_group(uncapped * rows.weight, rows.groups)
        self.squares = (self.squares + sign * (slack**2).sum(axis=1)).clip(min=0)
        self.weighted = self.weighted + sign * weighted.sum(axis=1)
        squares = self.weighted_squares + sign * (weighted**2).sum(axis=1)
        self.weighted_squares = squares.clip(min=0)
        self.estimate.add(rows.delivered, rows.weight, rows.groups, sign)
        self.unweighted.add(rows.delivered, 1.0 * (rows.weight > 0), rows.groups, sign)

    def _at_best(self) -> float:
        """Return an optimistic total of the weighted slack, for the constraint that is doing worst.

        Below 0, the rung falls short by more than noise explains.
        """
        return float((self.weighted + _DOUBT * np.sqrt(self.weighted_squares)).min())

    @property
    def doubted(self) -> bool:
        """Whether it seems to break the goal on the traffic that its rows stand for."""
        return self._at_best() < -1e-9

    @property
    def clearly_broken(self) -> bool:
        """Whether it seems to break the goal by a further margin, beyond that of `doubted`."""
        return self._at_best() < -_FAR * self.estimate.weight

    @property
    def suspected(self) -> bool:
        """Whether its latest rows look worse than the goal allows."""
        return alarms.halfway(self.alarm, alarms.SAMPLES_THRESHOLD)

    @property
    def undecided(self) -> bool:
        """Whether it is still worth testing."""
        if self.passed or self.refuted or self.set_aside:
            return False
        return self.seen < _FEWEST_TO_GIVE_UP or not self.doubted


class Climb(BaseModel):
    """The tallies of a ladder's rungs, in order."""

    rungs: list[RungTally]

    @classmethod
    def empty(cls, rungs: int, constraints: int, share: float) -> Self:
        shares = rung_shares(rungs, share)
        return cls(rungs=[RungTally.empty(part, constraints) for part in shares.tolist()])

    @property
    def furthest(self) -> int | None:
        """The last rung that has passed, and has not been set aside since."""
        standing = (at for at, rung in enumerate(self.rungs) if rung.passed and not rung.set_aside)
        return max(standing, default=None)

    def pass_rungs(self, tested: Collection[int], delta: float) -> None:
        """Pass each rung just `tested` whose wealth has been enough on every constraint.

        A rung that is doubted or refuted does not pass. One that has passed hands its level on to
        the next.
        """
        handed_on = 0.0
        for number, rung in enumerate(self.rungs):
            level = rung.share * delta + handed_on
            if number in tested and not rung.passed and rung.peak.min() >= -math.log(level):
                rung.passed = not (rung.doubted or rung.refuted)
                rung.passed_with = -math.log(level)
            handed_on = level if rung.passed else 0.0

    def revoke_passes(self) -> None:
        """After a correction, take back each pass that the rung's own rows no longer bear out."""
        for rung in self.rungs:
            if rung.peak.min() < rung.passed_with - _FORGIVEN:
                rung.passed = False

    def rows_to_pass(self, delta: float, optimism: float) -> Floats:
        """Estimate how many more rows each rung needs; infinite if it would never pass.

        Each slack's mean is taken to be `optimism` standard errors better than it has been.
        """
        rungs = self.rungs
        seen = np.array([max(rung.seen, 1) for rung in rungs])[:, None, None]
        wealth = np.array([rung.wealth for rung in rungs])
        spread = np.sqrt(np.array([rung.squares for rung in rungs]) + 1)[..., None]
        growth = ((wealth + optimism * spread * STAKES) / seen).clip(min=1e-12).max(axis=-1)
        peak = np.array([rung.peak for rung in rungs])

        # (starts, rungs): what each rung needs, if it is handed the shares from a start onwards.
        onwards = np.triu(np.ones((len(rungs), len(rungs)), bool))
        levels = (onwards * np.array([rung.share * delta for rung in rungs])).cumsum(axis=1)
        threshold = -np.log(np.where(onwards, levels, 1))[..., None]
        needed = np.where(peak >= threshold, 1, (threshold - pooled(wealth)) / growth).max(axis=-1)
        needed[:, [not rung.undecided for rung in rungs]] = np.inf
        needed[:, [rung.passed for rung in rungs]] = 0
        # A rung is handed those shares only once every rung between has passed too.
        in_turn = np.maximum.accumulate(np.where(onwards, needed, 0), axis=1)
        return np.asarray(np.where(onwards, in_turn, np.inf).min(axis=0))
