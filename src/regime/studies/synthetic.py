"""A small study made from the paper's generator."""

from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from regime.paper.generator import WEAK_CLUSTERS, draw
from regime.studies.base import ReadyTable

# For each other action: how often it is right, and its cost.
_OTHERS = {"retrieve": (0.55, 2.0), "defer": (0.75, 2.3)}
# A risk is the mean of two coin flips, so it is 0, 0.5 or 1, as a judge's is.
_RISK_IF_RIGHT = 0.05
_RISK_IF_WRONG = 0.5


class Synthetic(ReadyTable):
    """The inputs of the paper's E.3, with drawn outcomes for its constant losses, so that weights matter."""

    # The number of rows to draw.
    rows: PositiveInt = 400
    # The seed of the draw.
    seed: NonNegativeInt = 42
    # How much the features say about whether direct is correct.
    smooth: float = 1.6
    # How much the prior says about whether direct is correct.
    prior_strength: float = 1.5

    def read(self, source: str | None) -> pd.DataFrame:
        random = np.random.default_rng(self.seed)
        drawn = draw(random, self.rows, self.smooth, WEAK_CLUSTERS, self.prior_strength)
        table = pd.DataFrame(drawn.features, columns=[f"input.x{i}" for i in range(1, 7)])
        table.insert(0, "id", [f"s{row}" for row in range(self.rows)])
        table["prior.z"] = drawn.prior
        outcomes = {"direct": (drawn.right, 1.0)}
        for action, (rate, cost) in _OTHERS.items():
            outcomes[action] = (random.random(self.rows) < rate, cost)
        for action, (right, cost) in outcomes.items():
            table[f"{action}.correct"] = right.astype(float)
            mean_risk = np.where(right, _RISK_IF_RIGHT, _RISK_IF_WRONG)
            table[f"{action}.risk"] = random.binomial(2, mean_risk) / 2
            table[f"{action}.cost"] = cost
        return table

    def to_audit(self, table: pd.DataFrame, raw: Path) -> pd.DataFrame:
        """Return no row: these risks were drawn, and no judge gave them."""
        return table.head(0)


STUDY = Synthetic
