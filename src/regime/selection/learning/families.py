"""The default protocol's families. Each picks the signals that it can use, and fits a predictor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from regime.arrays import Floats
from regime.runtime.batch import Kind
from regime.runtime.names import split
from regime.runtime.rules import Predictor
from regime.selection.learning.forest import fit_forest, unseen_forest
from regime.selection.learning.logistic import fit_logistic, unseen_logistic
from regime.selection.learning.partition import fit_category, fit_gate, fit_threshold, fit_tree
from regime.selection.learning.training import Training
from regime.theory.lattice import INSTANCE_LEVEL, PARTITION, PRIOR_GATED

_TABULAR: tuple[Kind, ...] = ("number", "category")
_EVERY_KIND: tuple[Kind, ...] = (*_TABULAR, "text")


@dataclass(frozen=True)
class PredictorFamily(ABC):
    """A way to predict every action's outcomes from some signals."""

    name: str
    level: int  # its class in the lattice

    @abstractmethod
    def usable(self, available: Mapping[str, Kind]) -> tuple[str, ...]:
        """Return the signals that it would read of those available; none if it does not apply."""

    @abstractmethod
    def fit(self, training: Training, names: Sequence[str]) -> Predictor:
        """Fit a predictor to the signals of these names."""

    def unseen(self, training: Training, names: Sequence[str]) -> Floats:
        """(n, 3A): predict each training row's outcomes from a fit that leaves its fold out."""
        predicted = np.empty(training.outcomes.shape)
        for others, rows, batch in training.splits:
            predicted[rows] = self.fit(others, names).predict(batch)
        return predicted


@dataclass(frozen=True)
class LearnedFamily(PredictorFamily):
    """A family that fits one predictor to all the signals of some kinds. Only class 3 sees `prior.*`."""

    kinds: tuple[Kind, ...]
    learn: Callable[[Training, Sequence[str]], Predictor]
    # A way to get `unseen` without a fit for each fold, if it has one.
    quick_unseen: Callable[[Training, Sequence[str]], Floats] | None = None

    def usable(self, available: Mapping[str, Kind]) -> tuple[str, ...]:
        names = tuple(name for name, kind in available.items() if kind in self.kinds)
        if self.level < PRIOR_GATED:
            return tuple(name for name in names if not _is_prior(name))
        return names if any(map(_is_prior, names)) else ()

    def fit(self, training: Training, names: Sequence[str]) -> Predictor:
        return self.learn(training, names)

    def unseen(self, training: Training, names: Sequence[str]) -> Floats:
        if self.quick_unseen:
            return self.quick_unseen(training, names)
        return super().unseen(training, names)


@dataclass(frozen=True)
class GatedFamily(PredictorFamily):
    """A family in which the extremes of a prior decide, and `fallback` decides the rest.

    A prior is a `prior.*` signal: outside knowledge that needs no labels.
    """

    fallback: PredictorFamily | None  # None is a fixed action

    def usable(self, available: Mapping[str, Kind]) -> tuple[str, ...]:
        priors = tuple(filter(_is_prior, available))
        if not priors or self.fallback is None:
            return priors
        for_fallback = self.fallback.usable(available)
        return priors + for_fallback if for_fallback else ()

    def fit(self, training: Training, names: Sequence[str]) -> Predictor:
        priors = [name for name in names if _is_prior(name)]
        others = [name for name in names if not _is_prior(name)]

        def fit_fallback(ungated: Training) -> Predictor:
            if self.fallback is None:
                return ungated.constant
            return self.fallback.fit(ungated, others)

        return fit_gate(training, priors, fit_fallback)


def logistic_family(level: int) -> str:
    """Name the logistic family that may read all that a family of this class may."""
    return "logistic_prior" if level == PRIOR_GATED else "logistic"


def _is_prior(name: str) -> bool:
    return split(name)[0] == "prior"


_TREE = LearnedFamily("tree", PARTITION, _TABULAR, fit_tree)
_LOGISTIC = LearnedFamily("logistic", INSTANCE_LEVEL, _EVERY_KIND, fit_logistic, unseen_logistic)

# From the simplest up: of two that tie, the earlier wins.
FAMILIES: dict[str, PredictorFamily] = {
    family.name: family
    for family in (
        LearnedFamily("category", PARTITION, ("category",), fit_category),
        LearnedFamily("threshold", PARTITION, ("number",), fit_threshold),
        _TREE,
        _LOGISTIC,
        LearnedFamily("forest", INSTANCE_LEVEL, _TABULAR, fit_forest, unseen_forest),
        GatedFamily("gate_fixed", PRIOR_GATED, None),
        GatedFamily("gate_tree", PRIOR_GATED, _TREE),
        GatedFamily("gate_logistic", PRIOR_GATED, _LOGISTIC),
        LearnedFamily("logistic_prior", PRIOR_GATED, _EVERY_KIND, fit_logistic, unseen_logistic),
    )
}
