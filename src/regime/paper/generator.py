"""The paper's generator of inputs for its experiments E.2 and E.3."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from regime.arrays import Bools, Floats

# The paper's constants.
STRONG_CLUSTERS = (1.5, 1.5, 1.5, -1.0)  # what each cluster adds to the log-odds of being right
WEAK_CLUSTERS = (0.3, 0.3, 0.3, -0.3)
_CLUSTER_SHARES = (0.35, 0.25, 0.2, 0.2)
_DIRECTION = np.array([0.3, 0.3, 0.3, 0.3, 0.6, 0.7]) / 1.1  # of the smooth signal; of length 1
_SIGNAL_NOISE = 0.3


class SyntheticRows(NamedTuple):
    features: Floats  # (n, 6)
    prior: Floats  # (n,) independent of the features
    right: Bools  # (n,) whether direct is right


def draw(
    random: np.random.Generator,
    rows: int,
    smooth: float,
    bumps: tuple[float, ...],
    prior_strength: float | None = None,
) -> SyntheticRows:
    """Draw rows in four clusters, where direct's log-odds of being right are a sum of three parts.

    They are `smooth` times a linear signal, the cluster's bump, and `prior_strength` times the prior.
    The order of the random draws is the paper's, so a run with no prior draws none.
    """
    clusters = len(_CLUSTER_SHARES)
    cluster = random.choice(clusters, rows, p=_CLUSTER_SHARES)
    centres = 2 * np.eye(clusters, len(_DIRECTION))
    features = centres[cluster] + random.normal(size=(rows, len(_DIRECTION)))
    signal = features @ _DIRECTION + random.normal(scale=_SIGNAL_NOISE, size=rows)
    prior = np.zeros(rows) if prior_strength is None else random.normal(size=rows)
    log_odds = smooth * signal + np.array(bumps)[cluster] + (prior_strength or 0) * prior
    return SyntheticRows(features, prior, random.random(rows) < expit(log_odds))
