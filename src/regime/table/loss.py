"""The loss of each action on each row."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime import formats, storage
from regime.arrays import Floats
from regime.runtime.pricing import Weights
from regime.table.outcomes import Outcomes


@dataclass(frozen=True)
class Losses:
    """Each action's loss on each row under some weights, as the pipeline stores it."""

    weights: Weights
    matrix: Floats  # (n, actions)

    @classmethod
    def of(cls, outcomes: Outcomes, weights: Weights) -> "Losses":
        return cls(weights, weights.loss(outcomes.correct, outcomes.risk, outcomes.cost))

    def save(self, path: Path, actions: tuple[str, ...]) -> None:
        frame = pd.DataFrame(self.matrix, columns=list(actions))
        storage.write_parquet(
            path,
            frame,
            loss_schema(actions),
            {"weights": list(self.weights)},
            version=formats.LOSSES,
        )

    @classmethod
    def load(cls, path: Path) -> "Losses":
        weights = Weights.parse(storage.read_meta(path, formats.LOSSES)["weights"])
        return cls(weights, storage.read_parquet(path, formats.LOSSES).to_numpy(float))


def loss_schema(actions: Iterable[str]) -> pa.DataFrameSchema:
    return pa.DataFrameSchema(
        {action: pa.Column(float, [pa.Check.ge(0), pa.Check(np.isfinite)]) for action in actions},
        checks=pa.Check(lambda frame: len(frame) > 0, error="has no rows"),
        strict=True,
        ordered=True,
    )
