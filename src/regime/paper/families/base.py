"""The one interface of the paper's families, and the fixed actions (Π0)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from regime.arrays import Floats, Ints

Predict = Callable[[Any], Ints]  # from some rows' features to their actions


@dataclass(frozen=True)
class Inputs:
    """What is known of some rows when deciding."""

    features: Any  # (n, d), dense or sparse
    priors: Any  # (n, p), for Π3 alone

    def __len__(self) -> int:
        return int(self.features.shape[0])

    def take(self, rows: Ints) -> "Inputs":
        return Inputs(self.features[rows], self.priors[rows])


@dataclass(frozen=True)
class TrainingRows:
    """Rows to learn from: their inputs, and what each action did on them."""

    inputs: Inputs
    losses: Floats  # (n, actions)
    correct: Floats  # (n, actions)

    def __len__(self) -> int:
        return len(self.losses)

    def take(self, rows: Ints) -> "TrainingRows":
        return TrainingRows(self.inputs.take(rows), self.losses[rows], self.correct[rows])


@dataclass(frozen=True)
class Family(ABC):
    """A way to learn a controller from training rows."""

    name: str
    level: int  # its class in the lattice

    @property
    def identity(self) -> object:
        """What its remembered results are filed under."""
        return self

    @abstractmethod
    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        """Learn from training rows, and return the function that predicts actions."""


@dataclass(frozen=True)
class FixedAction(Family):
    """Π0."""

    action: int | None = None  # None: the best one on the training rows

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        action = best_action(evidence.losses) if self.action is None else self.action
        return lambda inputs: np.full(len(inputs), action)


@dataclass(frozen=True)
class Learner(Family):
    """Π1 and Π2. `learn` is handed features alone, so it cannot see a prior."""

    learn: Callable[[Any, Floats, Floats], Predict]  # of features, losses and correctness
    standardise: bool = True

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        features = evidence.inputs.features
        if not features.shape[1]:
            return FixedAction(self.name, self.level).fit(evidence)
        if not self.standardise:
            predict_unscaled = self.learn(features, evidence.losses, evidence.correct)
            return lambda inputs: predict_unscaled(inputs.features)
        scale = StandardScaler().fit(features).transform
        predict = self.learn(scale(features), evidence.losses, evidence.correct)
        return lambda inputs: predict(scale(inputs.features))


def best_action(losses: Floats) -> int:
    """Return the action of lowest mean loss. The first wins a tie."""
    return int(losses.mean(axis=0).round(12).argmin())
