"""The loss of each action on each row."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime import storage
from regime.arrays import Floats
from regime.table.outcomes import Outcomes
from regime.table.weights import Weights


@dataclass(frozen=True)
class Losses:
    weights: Weights
    matrix: Floats  # (n, actions)

    @classmethod
    def of(cls, outcomes: Outcomes, weights: Weights) -> "Losses":
        return cls(weights, weights.loss(outcomes.correct, outcomes.risk, outcomes.cost))

    def save(self, path: Path, actions: tuple[str, ...]) -> None:
        frame = pd.DataFrame(self.matrix, columns=list(actions))
        storage.write_parquet(path, frame, loss_schema(actions), {"weights": list(self.weights)})

    @classmethod
    def load(cls, path: Path) -> "Losses":
        weights = Weights.parse(storage.read_meta(path)["weights"])
        return cls(weights, storage.read_parquet(path).to_numpy(float))


def loss_schema(actions: Iterable[str]) -> pa.DataFrameSchema:
    return pa.DataFrameSchema(
        {action: pa.Column(float, [pa.Check.ge(0), pa.Check(np.isfinite)]) for action in actions},
        checks=pa.Check(lambda frame: len(frame) > 0, error="has no rows"),
        strict=True,
        ordered=True,
    )
