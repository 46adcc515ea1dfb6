"""Prediction-powered inference under priority sampling, as pure functions.

Each item gets the rank u / size, with u uniform, and a sample is the m lowest ranks. With τ the
next rank, an item's probability is min(1, size × τ), and weighting by its inverse is unbiased
(Duffield, Lund and Thorup, 2007). A larger m extends the sample, so rounds add up.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats

_UNSEEN_ERRORS = 2  # as in Bonett and Price's interval for paired proportions


class Estimate(NamedTuple):
    value: float
    error: float  # the standard error; 0 only if every label that matters is known
    spread: float  # the judge's mean squared error on one item, for planning

    def interval(self, delta: float) -> tuple[float, float]:
        reach = NormalDist().inv_cdf(1 - delta / 2) * self.error
        return self.value - reach, self.value + reach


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


def corrected(judged: float, shifts: Floats, stakes: Floats, chance: Floats) -> Estimate:
    """The judge's figure plus its error, estimated from the labelled items.

    For every item: `shifts` is what its true label adds to the figure (NaN if it has none),
    `stakes` what an error of 1 would add, and `chance` its probability of having been labelled.
    """
    known = ~np.isnan(shifts)
    weighted = shifts[known] / chance[known]
    variance = ((1 - chance[known]) * weighted**2).sum()
    # Few labels may show few errors or none, though more exist: allow for some that were not seen.
    informative = known & (stakes != 0)
    # They hide best among rarely drawn items, so each probability gets its own allowance.
    for stratum in np.unique(chance[stakes != 0]):
        own = chance == stratum
        unseen = _UNSEEN_ERRORS / ((informative & own).sum() + _UNSEEN_ERRORS)
        variance += unseen * exposure(stakes[own], chance[own])
    squares = ((shifts[informative] / stakes[informative]) ** 2).sum()
    spread = (squares + _UNSEEN_ERRORS) / (informative.sum() + _UNSEEN_ERRORS)
    return Estimate(judged + float(weighted.sum()), math.sqrt(variance), float(spread))


def exposure(stakes: Floats, chance: Floats) -> float:
    """The estimate's variance if the judge were off by 1 on every item."""
    return float(((1 - chance) / chance * stakes**2).sum())


def kappa(confusion: Floats) -> float | None:
    """Cohen's. None where both sides always give one and the same label."""
    shares = confusion / confusion.sum()
    by_chance = float(shares.sum(axis=0) @ shares.sum(axis=1))
    return (
        None
        if math.isclose(by_chance, 1)
        else (float(shares.trace()) - by_chance) / (1 - by_chance)
    )
