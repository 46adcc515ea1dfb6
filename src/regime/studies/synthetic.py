"""The paper's generator for its experiments E.2 and E.3, and a small study made from it."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt
from scipy.special import expit

from regime.arrays import Bools, Floats
from regime.studies.base import ReadyTable

WEAK_CLUSTERS = (0.3, 0.3, 0.3, -0.3)
_CLUSTER_SHARES = (0.35, 0.25, 0.2, 0.2)
_DIRECTION = np.array([0.3, 0.3, 0.3, 0.3, 0.6, 0.7]) / 1.1
# For each other action: how often it is right, and its cost.
_OTHERS = {"retrieve": (0.55, 2.0), "defer": (0.75, 2.3)}


class Draw(NamedTuple):
    features: Floats  # (n, 6)
    prior: Floats  # (n,) independent of the features
    right: Bools  # (n,) whether direct is


def draw(
    random: np.random.Generator,
    rows: int,
    smooth: float,
    bumps: tuple[float, ...],
    prior_strength: float | None = None,
) -> Draw:
    """The order of the draws is the paper's; a run with no prior draws none."""
    cluster = random.choice(4, rows, p=_CLUSTER_SHARES)
    features = 2 * np.eye(4, 6)[cluster] + random.normal(size=(rows, 6))
    signal = features @ _DIRECTION + random.normal(scale=0.3, size=rows)
    prior = np.zeros(rows) if prior_strength is None else random.normal(size=rows)
    log_odds = smooth * signal + np.array(bumps)[cluster] + (prior_strength or 0) * prior
    return Draw(features, prior, random.random(rows) < expit(log_odds))


class Synthetic(ReadyTable):
    """E.3's inputs, with drawn outcomes in place of its constant losses so that weights matter."""

    rows: PositiveInt = 400
    seed: NonNegativeInt = 42
    smooth: float = 1.6  # how much the features say of direct's correctness
    prior_strength: float = 1.5  # how much the prior does

    def read(self, source: str | None) -> pd.DataFrame:
        random = np.random.default_rng(self.seed)
        drawn = draw(random, self.rows, self.smooth, WEAK_CLUSTERS, self.prior_strength)
        table = pd.DataFrame(drawn.features, columns=[f"input.x{i}" for i in range(1, 7)])
        table.insert(0, "id", [f"s{row}" for row in range(self.rows)])
        table["prior.z"] = drawn.prior
        outcomes = {"direct": (drawn.right, 1.0)} | {
            action: (random.random(self.rows) < rate, cost)
            for action, (rate, cost) in _OTHERS.items()
        }
        for action, (right, cost) in outcomes.items():
            table[f"{action}.correct"] = right.astype(float)
            table[f"{action}.risk"] = random.binomial(2, np.where(right, 0.05, 0.5)) / 2
            table[f"{action}.cost"] = cost
        return table


STUDY = Synthetic
