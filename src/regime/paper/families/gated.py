"""Π3: a prior decides where it is confident, and a lower class decides elsewhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold

from regime.arrays import Bools, Floats, Ints
from regime.paper.families.base import Family, Inputs, TrainingRows, best_action

UNGATED = -1  # in place of an action, for a row that is left to the fallback
_TAILS = (0.1, 0.2, 0.3, 0.4, 0.5)  # the shares of the rows that a tuned gate may take, at each end
_INNER_FOLDS = 3


class Thresholds(NamedTuple):
    """Two thresholds on one prior, and the action beyond each. An infinite one gates nothing."""

    column: int = 0
    low: float = -np.inf
    below: int = UNGATED  # the action under `low`
    high: float = np.inf
    above: int = UNGATED  # the action at `high` and over

    def __call__(self, inputs: Inputs) -> Ints:
        prior = prior_column(inputs, self.column)
        return np.select([prior < self.low, prior >= self.high], [self.below, self.above], UNGATED)


@dataclass(frozen=True)
class Gate(Family):
    """A gate with set thresholds. The fallback learns from the ungated rows, or from all if they are few."""

    thresholds: Thresholds
    fallback: Family
    fewest_rows: int = 30

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        ungated = np.flatnonzero(self.thresholds(evidence.inputs) == UNGATED)
        for_fallback = evidence.take(ungated) if len(ungated) >= self.fewest_rows else evidence
        fall_back = self.fallback.fit(for_fallback)

        def predict(inputs: Inputs) -> Ints:
            gated = self.thresholds(inputs)
            return np.where(gated == UNGATED, fall_back(inputs), gated)

        return predict


@dataclass(frozen=True)
class TunedGate(Family):
    """A gate whose prior, thresholds, actions and fallback are all chosen on the training rows."""

    fallbacks: tuple[Family, ...]

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        rows = np.arange(len(evidence))
        options = _threshold_options(evidence)
        gated = [thresholds(evidence.inputs) for thresholds in options]
        gates = []
        losses = []
        for fallback in self.fallbacks:
            otherwise = out_of_fold(fallback, evidence, folds=_INNER_FOLDS, seed=0)
            for thresholds, gated_action in zip(options, gated, strict=True):
                action = np.where(gated_action == UNGATED, otherwise, gated_action)
                gates.append(Gate(self.name, self.level, thresholds, fallback))
                losses.append(evidence.losses[rows, action].mean())
        return gates[np.argmin(losses)].fit(evidence)


@dataclass(frozen=True)
class QuantileGate(Family):
    """The paper's OCR gate: `action` above a quantile of the first prior, tuned by inner folds."""

    action: int
    fallbacks: tuple[Family, ...]
    quantiles: tuple[float, ...]

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        folds = list(KFold(_INNER_FOLDS, shuffle=True, random_state=0).split(evidence.losses))

        def inner_loss(option: tuple[float, Family]) -> float:
            fold_losses = []
            for train, test in folds:
                predict = self._fit_at(*option, evidence.take(train))
                actions = predict(evidence.inputs.take(test))
                fold_losses.append(evidence.losses[test, actions].mean())
            return sum(fold_losses)

        quantile, fallback = min(product(self.quantiles, self.fallbacks), key=inner_loss)
        return self._fit_at(quantile, fallback, evidence)

    def _fit_at(
        self, quantile: float, fallback: Family, evidence: TrainingRows
    ) -> Callable[[Inputs], Ints]:
        high = float(np.quantile(prior_column(evidence.inputs, 0), quantile))
        thresholds = Thresholds(high=high, above=self.action)
        return Gate(self.name, self.level, thresholds, fallback).fit(evidence)


@dataclass(frozen=True)
class GivenPriors(Family):
    """No gate: a lower family that is simply handed the priors as more features."""

    inner: Family

    def fit(self, evidence: TrainingRows) -> Callable[[Inputs], Ints]:
        predict = self.inner.fit(replace(evidence, inputs=_with_priors(evidence.inputs)))
        return lambda inputs: predict(_with_priors(inputs))


def _with_priors(inputs: Inputs) -> Inputs:
    blocks = inputs.features, inputs.priors
    if sparse.issparse(inputs.features):
        return Inputs(sparse.hstack(blocks, "csr"), inputs.priors)
    return Inputs(np.hstack(blocks), inputs.priors)


def out_of_fold(family: Family, evidence: TrainingRows, *, folds: int, seed: int) -> Ints:
    """Return each row's action, as the family decides it without that row's fold."""
    actions = np.empty(len(evidence), dtype=int)
    for train, test in KFold(folds, shuffle=True, random_state=seed).split(actions):
        actions[test] = family.fit(evidence.take(train))(evidence.inputs.take(test))
    return actions


def prior_column(inputs: Inputs, column: int) -> Floats:
    values = inputs.priors[:, [column]]
    return np.ravel(values.toarray() if sparse.issparse(values) else values)


def _threshold_options(evidence: TrainingRows) -> list[Thresholds]:
    """Return the thresholds to try on each prior, with the best action for each tail."""

    def action_for(tail: Bools) -> int:
        return best_action(evidence.losses[tail]) if tail.any() else UNGATED

    options = []
    for column in range(evidence.inputs.priors.shape[1]):
        prior = prior_column(evidence.inputs, column)
        # A threshold at the second lowest value is how an indicator's zeros get gated.
        second = np.unique(prior)[1:2]
        lows = [-np.inf, *np.unique([*np.quantile(prior, _TAILS), *second])]
        highs = [np.inf, *np.unique([*np.quantile(prior, 1 - np.array(_TAILS)), prior.max()])]
        for low, high in product(lows, highs):
            if low <= high:
                below = action_for(prior < low)
                above = action_for(prior >= high)
                options.append(Thresholds(column, low, below, high, above))
    return options
