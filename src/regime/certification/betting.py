"""A test of a mean that is valid at every number of rows, by betting.

Each row's *slack* is how far inside a limit it is, scaled so that the worst row has −1. We start with
a wealth of 1, and stake a share of it on each row before we see that row. If the true mean slack is
0 or less, no way of staking can make wealth grow on average. So, by Ville's inequality, wealth ever
reaches 1/delta with a chance of delta at most. That is the whole test: the stakes decide only how
soon a true limit passes.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.certificate import Range

_BETS = 300  # a longer table is bet on in this many blocks, for speed alone
_BETS_A_LOOK = 8  # between looks at whether all is won, for speed alone
_HALVINGS = 13  # of the span in which a range's end is looked for
_POWER = 0.8  # the chance of passing at which rows are said to be enough
_IN_SIGHT = 20  # a lead that needs more than this many times the rows is as good as none


class Draws(NamedTuple):
    """Independent draws of a figure: the mean of `value` over that of `weight`. Higher is better."""

    value: Floats
    weight: Floats
    # (value, weight) at their extremes. No draw's slack is below that of the worst of these.
    corners: Sequence[tuple[Floats | float, Floats | float]]
    span: tuple[float, float]  # where the figure must lie
    width: int = 1  # so many neighbours are bet on at one stake, and only their sum need be fair

    @property
    def estimate(self) -> float:
        return float(self.value.sum() / (self.weight.sum() or 1))

    def slack(self, limit: float) -> Floats:
        """Return how far each draw is above the limit, scaled so that the worst possible is −1.

        It is infinite if no draw within its bounds could fall short of the limit. It is then −∞ for
        a draw that falls short anyway.
        """
        worst = np.array([limit * weight - value for value, weight in self.corners]).max(axis=0)
        slack = self.value - limit * self.weight
        certain = np.where(slack < -1e-9, -np.inf, np.inf)  # one that does has passed a cap
        return np.divide(slack, worst, out=certain, where=worst > 0)

    def negated(self) -> "Draws":
        """Return the draws of minus the figure, with which to test a limit from above."""
        corners = [(-value, weight) for value, weight in self.corners]
        span = (-self.span[1], -self.span[0])
        return self._replace(value=-self.value, corners=corners, span=span)


def passes(slack: Floats, delta: float, width: int = 1) -> Bools:
    """For each of several tests, (tests, n): whether its mean slack is shown to be above 0.

    `width` is that of the `Draws`.
    """
    with np.errstate(all="ignore"):  # wealth may reach 0 or infinity; either way it is settled
        passed = slack.sum(axis=1) >= 0  # a lucky start is not enough
        if passed.any():
            passed[passed] = _wins(slack[passed], delta, width)
    return passed


def _wins(slack: Floats, delta: float, width: int) -> Bools:
    """For each test, whether its wealth ever reaches 1/delta."""
    tests, rows = slack.shape
    edges = _block_edges(rows // width) * width
    seen = edges[:-1]
    # All that wealth has no part in is worked out at once, from the rows before each block.
    by_block = np.add.reduceat(slack**2, seen, axis=1).T
    squares = np.vstack((np.ones(tests), by_block[:-1])).cumsum(axis=0)
    boldness = -2 * ((seen + 1) / (rows - seen))[:, None] / squares
    progress = np.full(tests, delta)  # wealth, as a share of what must be won
    best = np.zeros(tests)
    for number, (start, end) in enumerate(pairwise(edges.tolist())):
        # Bolder with more still to win and fewer rows left, after STaR-Bets (arXiv 2505.22422).
        # tanh keeps the stake below the whole wealth.
        stake = np.tanh(np.sqrt(np.log(progress) * boldness[number]))
        # Only a cost above its cap can lose more than all, and then all is lost.
        progress *= np.multiply.reduce(np.maximum(1 + stake * slack.T[start:end], 0))
        best = np.fmax(best, progress)
        if number % _BETS_A_LOOK == 0 and best.min() >= 1:
            break
    return best >= 1


def _block_edges(bundles: int) -> Ints:
    """Where each block starts, and the last ends. The first may hold one bundle more."""
    blocks = min(bundles, _BETS)
    size, longer = divmod(bundles, blocks)
    numbers = np.arange(blocks + 1)
    return numbers * size + np.minimum(numbers, longer)


def ranges(draws: Sequence[Draws], limits: Sequence[float | None], delta: float) -> list[Range]:
    """Return each figure's estimate and range. The ends are the tightest limits that pass the test.

    A figure's own limit, if it has one, is tried first, so that its range agrees with its test.
    """
    sides = [*draws, *(side.negated() for side in draws)]
    shown = np.array([side.span[0] for side in sides])
    doubted = np.array([np.clip(side.estimate, *side.span) for side in sides])
    estimates = doubted[: len(draws)]
    first = np.array(limits, float)
    tried = np.concatenate((first, -first))
    for _ in range(_HALVINGS + 1):
        tried = np.where((shown <= tried) & (tried <= doubted), tried, (shown + doubted) / 2)
        passed = passes(np.array(list(map(Draws.slack, sides, tried))), delta, draws[0].width)
        shown = np.where(passed, tried, shown)
        doubted = np.where(passed, doubted, tried)
        tried = (shown + doubted) / 2
    lows, highs = shown.reshape(2, -1)
    return [
        Range(estimate=estimate + 0.0, low=low + 0.0, high=0.0 - high)
        for estimate, low, high in zip(estimates, lows, highs, strict=True)
    ]


def times_needed(slack: Floats, delta: float, in_sight: float = _IN_SIGHT) -> float | None:
    """Estimate how many times as many rows like these the test needs to pass.

    Returns None if they would never pass, or if it takes more than `in_sight` times as many.
    """
    if np.isinf(slack).any():
        return 0.0 if slack.min() > -np.inf else None
    times = float(rows_to_pass(slack.mean(), slack.std(), delta)) / len(slack)
    return times if times <= in_sight and times < math.inf else None


def rows_to_pass(mean: Floats, spread: Floats, delta: float) -> Floats:
    """About how many slacks of this mean and spread pass four times in five. Infinite if none would."""
    z = NormalDist().inv_cdf(1 - delta) + NormalDist().inv_cdf(_POWER)
    lead = np.where(mean > 0, mean, np.nan)
    # The rows that outweigh the noise, and those that rule out a rare worst case.
    rows = (z * spread / lead) ** 2 + math.log(1 / delta) / np.log1p(lead)
    return np.where(mean > 0, rows, np.inf)


def roughly(count: float | None) -> int | None:
    """Round a count up to two significant digits. None stays None."""
    if count is None:
        return None
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)
