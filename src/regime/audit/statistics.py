"""Prediction-powered inference under priority sampling, as pure functions.

Each item gets the rank u / size, with u uniform, and a sample is the m lowest ranks. With τ the
next rank, an item's probability is min(1, size × τ), and weighting by its inverse is unbiased
(Duffield, Lund and Thorup, 2007). A larger m extends the sample, so rounds add up.
"""

import math
from collections.abc import Sequence

import numpy as np

from regime.arrays import Floats
from regime.certification import betting
from regime.certification.betting import Draws


def ranks(sizes: Floats, seed: int) -> Floats:
    return np.random.default_rng(seed).random(len(sizes)) / sizes


def probabilities(sizes: Floats, rank: Floats, drawn: int) -> Floats:
    """Each item's probability of being among the first `drawn`."""
    if drawn >= len(sizes):
        return np.ones(len(sizes))
    return np.minimum(1, sizes * np.partition(rank, drawn)[drawn])


def round_delta(delta: float, number: int) -> float:
    """The share of delta that look 1, 2, ... may spend. All the shares add up to delta."""
    return delta * 6 / (math.pi * number) ** 2


def corrected(
    judged: float, shifts: Floats, bounds: Floats, sizes: Floats, rank: Floats, drawn: int
) -> Draws:
    """The judge's figure plus its error, once for each labelled draw, for the certifier to bet on.

    For every item: `shifts` is what its true label adds to the figure (NaN if it has none), and
    `bounds`, (2, items), the least and the most that it could add.

    Given the earlier draws and the next rank τ, each item that is left comes next with a chance in
    proportion to size / (1 − size × τ). The earlier shifts, plus this one over its chance, then have
    the true total as their mean (Des Raj, 1956).
    """
    order = np.argsort(rank)[:drawn]
    size, stratum = np.unique(sizes, return_inverse=True)
    came = stratum[order, None] == np.arange(len(size))  # (drawn, strata)
    left = np.bincount(stratum) - (came.cumsum(axis=0) - came)
    hazard = size / np.maximum(1 - size * rank[order, None], 1e-12)
    scale = np.where(left > 0, (left * hazard).sum(axis=1, keepdims=True) / hazard, 0)  # 1 / chance

    shift, labelled = np.nan_to_num(shifts[order]), ~np.isnan(shifts[order])
    before = judged + (shift.cumsum() - shift) / labelled.mean()  # skips are like the others
    extremes = np.array(
        [(bounds[0, stratum == s].min(), bounds[1, stratum == s].max()) for s in range(len(size))]
    )
    value = before + shift * scale[came]
    least = before + (scale * np.minimum(extremes[:, 0], 0)).min(axis=1)
    most = before + (scale * np.maximum(extremes[:, 1], 0)).max(axis=1)
    low, high = judged + np.where(np.isnan(shifts), bounds, shifts).sum(axis=1)
    corners = [(least[labelled], 1.0), (most[labelled], 1.0)]
    return Draws(value[labelled], np.ones(labelled.sum()), corners, (low, high))


def labels_needed(
    undecided: Sequence[tuple[Draws, float]], drawn: int, left: int, delta: float
) -> int | None:
    """About how many more would decide these limits, if the estimates held. None if none is `left`."""
    if left <= 0:
        return None

    def labels(draws: Draws, limit: float) -> float:
        times = betting.times_needed(draws.slack(limit), delta / 2)
        return math.inf if times is None else times * drawn

    to_survive = max(labels(draws, limit) for draws, limit in undecided)
    to_flip = min(labels(draws.negated(), -limit) for draws, limit in undecided)
    more = min(to_survive, to_flip, drawn + left) - drawn
    return min(10 * max(math.ceil(more / 10), 1), left)


def kappa(confusion: Floats) -> float | None:
    """Cohen's. None where both sides always give one and the same label."""
    shares = confusion / confusion.sum()
    by_chance = float(shares.sum(axis=0) @ shares.sum(axis=1))
    return (
        None
        if math.isclose(by_chance, 1)
        else (float(shares.trace()) - by_chance) / (1 - by_chance)
    )
