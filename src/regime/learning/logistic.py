"""Π2: logistic regressions of every action's outcomes, on numbers, categories and words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats
from regime.learning.labels import Score, label_scores
from regime.learning.pooled import Prior, fit_pooled
from regime.learning.training import Training
from regime.runtime.encodings import dense
from regime.runtime.names import sources_of
from regime.runtime.predictors import Constant, Logistic, expit
from regime.runtime.stored import compact

# Prior variances of a coefficient, in squared log-odds.
_FREE = 100.0  # an intercept's
_SHARED = 0.2  # the part that all actions' correctness shares
_OWN_SOURCE = 0.5  # an action's own part, for a signal of that action
_OTHER_SOURCE = 0.02  # and for any other signal
_OF_SCORES = 0.5, 0.05  # shared and own, for the score of a category or a text
_MOST_NUMBERS = 48


class _Number(NamedTuple):
    features: Floats  # (width, n)
    strength: Floats  # (width,) the largest squared z-score against any target
    spread: Floats  # (width,) the variance of its slopes over the actions, beyond chance
    owners: Floats  # (T,) whether the target's action is one of its sources


class _Fit(NamedTuple):
    numbers: list[str]
    scores: list[tuple[str, Score]]
    coefficients: Floats  # (T, d): the intercept, the numbers, the scores
    unseen: Floats  # (T, n)


def fit_logistic(training: Training, names: Sequence[str]) -> Logistic | Constant:
    if (fit := _fit(training, names)) is None:
        return training.constant
    first_score = fit.coefficients.shape[1] - len(fit.scores)
    labels: dict[str, Floats] = {}
    for (name, score), weight in zip(fit.scores, fit.coefficients.T[first_score:], strict=True):
        labels[name] = labels.get(name, 0.0) + score.coefficients * weight
    return Logistic(
        codes=training.encodings([*fit.numbers, *labels]),
        intercept=compact(fit.coefficients[:, 0]),
        coefficients=np.vstack([fit.coefficients.T[1:first_score], *labels.values()]).round(6),
        readout=training.targets.readout,
    )


def unseen_logistic(training: Training, names: Sequence[str]) -> Floats:
    if (fit := _fit(training, names)) is None:
        return training.constant.predict(training.batch)
    return training.targets.readout(fit.unseen.T)


def _fit(training: Training, names: Sequence[str]) -> _Fit | None:
    targets = training.targets
    if not targets.values.size:
        return None
    numbers = {n: _number(training, n) for n in names if training.batch.kind(n) == "number"}
    labels = [name for name in names if name not in numbers]
    ranked = sorted(numbers, key=lambda name: -numbers[name].strength.max())[:_MOST_NUMBERS]
    numbers = {n: own for n, own in numbers.items() if n in ranked and own.strength.any()}
    scores = [(name, score) for name in labels for score in label_scores(training, name)]
    if not numbers and not scores:
        return None

    count, sharing = len(targets.field), targets.field == 0
    columns = [np.ones(len(training)), *(row for own in numbers.values() for row in own.features)]
    shared, apart = [1e-9], [np.full(count, _FREE)]
    for own in numbers.values():
        for strength, spread in zip(own.strength, own.spread, strict=True):
            relevance = _relevance(strength, len(numbers) * count)
            shared.append(_SHARED * relevance)
            other = np.where(sharing, max(_OTHER_SOURCE, spread), _SHARED)
            apart.append(relevance * (other + _OWN_SOURCE * own.owners))
    shared += [_OF_SCORES[0]] * len(scores)
    apart += [np.where(sharing, _OF_SCORES[1], _OF_SCORES[0])] * len(scores)

    features = np.empty((count, len(shared), len(training)))
    features[:, : len(columns)] = columns
    for at, (_, score) in enumerate(scores, len(columns)):
        features[:, at] = score.unseen.T
    prior = Prior(np.array(shared), np.array(apart).T, sharing)
    values = np.ascontiguousarray(targets.values.T)
    return _Fit(list(numbers), scores, *fit_pooled(features, values, prior, training.folds))


def _relevance(strength: float, looks: int) -> float:
    """About the chance that a signal says anything, so that useless ones do not blur the rest."""
    return float(expit(np.array(strength / 2 - np.log(looks))))


def _number(training: Training, name: str) -> _Number:
    def measure() -> _Number:
        targets = training.targets
        features = dense(training.batch, training.encodings([name])).T
        centred = features - features.mean(axis=1, keepdims=True)
        size = np.where(np.ptp(features, axis=1) > 0, (centred**2).sum(axis=1), np.inf)[:, None]
        variance = targets.values.var(axis=0)
        covariance = centred @ targets.values
        strength = (covariance**2 / size / variance).max(axis=1)
        sources = sources_of(name, training.actions)
        owners = np.array([training.actions[action] in sources for action in targets.action])
        # Where the actions' slopes plainly differ, as specialists' do, each needs room for its own.
        others = (targets.field == 0) & ~owners
        slopes, noise = (covariance / size / variance)[:, others], 1 / (size * variance)[:, others]
        spread = np.zeros(len(features))
        if others.sum() > 1:
            spread = slopes.var(axis=1, ddof=1) - 2 * noise.mean(axis=1)
        elif others.any():
            spread = slopes[:, 0] ** 2 - 2 * noise[:, 0]
        return _Number(features, strength, spread, owners)

    return training.once(("number", name), measure)
