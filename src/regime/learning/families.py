"""The default protocol's families. Each picks the signals that it can use, and fits a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regime.arrays import Floats
from regime.learning.forest import fit_forest, unseen_forest
from regime.learning.logistic import fit_logistic, unseen_logistic
from regime.learning.partition import fit_category, fit_gate, fit_threshold, fit_tree
from regime.learning.training import Training
from regime.runtime.batch import Kind
from regime.runtime.names import split
from regime.runtime.rules import Predictor

_TABULAR: tuple[Kind, ...] = ("number", "category")


def _is_prior(name: str) -> bool:
    return split(name)[0] == "prior"


@dataclass(frozen=True)
class Family(ABC):
    name: str
    level: int  # its class in the lattice

    @abstractmethod
    def usable(self, available: Mapping[str, Kind]) -> tuple[str, ...]:
        """The signals that it would read of those available; none if it does not apply."""

    @abstractmethod
    def fit(self, training: Training, names: Sequence[str]) -> Predictor: ...

    def unseen(self, training: Training, names: Sequence[str]) -> Floats:
        """(n, 3A): each training row's outcomes, as predicted without its inner fold."""
        predicted = np.empty(training.outcomes.shape)
        for others, rows, batch in training.splits:
            predicted[rows] = self.fit(others, names).predict(batch)
        return predicted


@dataclass(frozen=True)
class Learner(Family):
    """A model of signals of some kinds. It sees `prior.*` only if it is of class 3."""

    kinds: tuple[Kind, ...]
    learn: Callable[[Training, Sequence[str]], Predictor]
    shortcut: Callable[[Training, Sequence[str]], Floats] | None = None  # to `unseen`

    def usable(self, available: Mapping[str, Kind]) -> tuple[str, ...]:
        names = tuple(name for name, kind in available.items() if kind in self.kinds)
        if self.level < 3:
            return tuple(name for name in names if not _is_prior(name))
        return names if any(map(_is_prior, names)) else ()

    def fit(self, training: Training, names: Sequence[str]) -> Predictor:
        return self.learn(training, names)

    def unseen(self, training: Training, names: Sequence[str]) -> Floats:
        return self.shortcut(training, names) if self.shortcut else super().unseen(training, names)


@dataclass(frozen=True)
class Gate(Family):
    fallback: Family | None  # None is a fixed action

    def usable(self, available: Mapping[str, Kind]) -> tuple[str, ...]:
        priors = tuple(filter(_is_prior, available))
        if not priors or self.fallback is None:
            return priors
        below = self.fallback.usable(available)
        return priors + below if below else ()

    def fit(self, training: Training, names: Sequence[str]) -> Predictor:
        below = [name for name in names if not _is_prior(name)]

        def fit_fallback(rest: Training) -> Predictor:
            return self.fallback.fit(rest, below) if self.fallback else rest.constant

        return fit_gate(training, list(filter(_is_prior, names)), fit_fallback)


_TREE = Learner("tree", 1, _TABULAR, fit_tree)
LOGISTIC = Learner("logistic", 2, (*_TABULAR, "text"), fit_logistic, unseen_logistic)

# Of two that tie, the earlier is the simpler.
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Learner("category", 1, ("category",), fit_category),
        Learner("threshold", 1, ("number",), fit_threshold),
        _TREE,
        LOGISTIC,
        Learner("forest", 2, _TABULAR, fit_forest, unseen_forest),
        Gate("gate_fixed", 3, None),
        Gate("gate_tree", 3, _TREE),
        Gate("gate_logistic", 3, LOGISTIC),
        Learner("logistic_prior", 3, LOGISTIC.kinds, fit_logistic, unseen_logistic),
    )
}
