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

_TINY = 1e-12  # in place of a divisor of 0, for an item that is certain to be drawn
_LABELS_STEP = 10  # the labels needed are rounded up to this, since they are a rough guess


def ranks(sizes: Floats, seed: int) -> Floats:
    """Draw each item's rank. A larger item tends to get a lower one, and so is drawn sooner."""
    return np.random.default_rng(seed).random(len(sizes)) / sizes


def probabilities(sizes: Floats, rank: Floats, drawn: int) -> Floats:
    """Return each item's probability of being among the first `drawn`."""
    if drawn >= len(sizes):
        return np.ones(len(sizes))
    return np.minimum(1, sizes * np.partition(rank, drawn)[drawn])


def round_delta(delta: float, number: int) -> float:
    """Return the share of delta that round 1, 2, ... may spend. All the shares add up to delta."""
    return delta * 6 / (math.pi * number) ** 2


def corrected(
    judged: float, shifts: Floats, bounds: Floats, sizes: Floats, rank: Floats, drawn: int
) -> Draws:
    """Return the judge's figure plus its error, once for each labelled draw, to be bet on.

    For every item: `shifts` is what its true label adds to the figure (NaN if it has none), and
    `bounds`, (2, items), the least and the most that it could add.

    Given the earlier draws and the next rank τ, each item that is left comes next with a chance in
    proportion to size / (1 − size × τ). The earlier shifts, plus this one over its chance, then have
    the true total as their mean (Des Raj, 1956).
    """
    order = np.argsort(rank)[:drawn]
    # Items of one size form a stratum. The arrays of this paragraph are (drawn, strata).
    size, stratum = np.unique(sizes, return_inverse=True)
    strata = np.arange(len(size))
    came_from = stratum[order, None] == strata
    left = np.bincount(stratum) - (came_from.cumsum(axis=0) - came_from)
    hazard = size / np.maximum(1 - size * rank[order, None], _TINY)
    inverse_chance = np.where(left > 0, (left * hazard).sum(axis=1, keepdims=True) / hazard, 0)

    shift = np.nan_to_num(shifts[order])
    labelled = ~np.isnan(shifts[order])
    before = judged + (shift.cumsum() - shift) / labelled.mean()  # skips are like the others
    value = before + shift * inverse_chance[came_from]

    # What each draw could have been, had any other item come, with any label.
    least_shift = np.array([bounds[0, stratum == number].min() for number in strata])
    most_shift = np.array([bounds[1, stratum == number].max() for number in strata])
    least = before + (inverse_chance * np.minimum(least_shift, 0)).min(axis=1)
    most = before + (inverse_chance * np.maximum(most_shift, 0)).max(axis=1)
    low, high = judged + np.where(np.isnan(shifts), bounds, shifts).sum(axis=1)
    corners = [(least[labelled], 1.0), (most[labelled], 1.0)]
    return Draws(value[labelled], np.ones(labelled.sum()), corners, (low, high))


def labels_needed(
    undecided: Sequence[tuple[Draws, float]], drawn: int, left: int, delta: float
) -> int | None:
    """Estimate how many more labels would decide these limits, if the estimates held.

    Every limit must pass for the verdict to survive, and one failure flips it. None if no item is
    `left` to draw.
    """
    if left <= 0:
        return None

    def labels(draws: Draws, limit: float) -> float:
        times = betting.times_needed(draws.slack(limit), delta / 2)
        return math.inf if times is None else times * drawn

    to_survive = max(labels(draws, limit) for draws, limit in undecided)
    to_flip = min(labels(draws.negated(), -limit) for draws, limit in undecided)
    more = min(to_survive, to_flip, drawn + left) - drawn
    steps = max(math.ceil(more / _LABELS_STEP), 1)
    return min(_LABELS_STEP * steps, left)


def kappa(confusion: Floats) -> float | None:
    """Return Cohen's kappa, or None where both sides always give one and the same label."""
    shares = confusion / confusion.sum()
    by_chance = float(shares.sum(axis=0) @ shares.sum(axis=1))
    if math.isclose(by_chance, 1):
        return None
    return (float(shares.trace()) - by_chance) / (1 - by_chance)
