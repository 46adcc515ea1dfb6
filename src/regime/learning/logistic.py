"""Π2: logistic regressions of every action's outcomes, on numbers, categories and words.

What makes an input hard for one model mostly makes it hard for the others. So each coefficient is
a part that the targets share, plus a smaller one of the target's own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from regime.arrays import Bools, Floats, Ints
from regime.learning.training import Training
from regime.runtime.encodings import NumberEncoding, Sparse, dense, encoded
from regime.runtime.names import sources_of
from regime.runtime.predictors import Constant, Logistic, expit
from regime.runtime.stored import compact

_PENALTY = {"category": 20.0, "text": 5.0}  # as that many rows that say nothing
_PASSES = {"category": 1, "text": 8}  # a category's levels do not overlap, so one solves it
# Standard errors by which a score must follow the outcomes out of fold. Words make a controller
# large, and let it recognise its own training rows, so they must earn more.
_TELLING = {"category": 1.5, "text": 2.5}
_LOG_ODDS = 4.0  # a probability near a half moves its log-odds this many times as far
_MOST_STEPS = 25
_LONGEST_STEP, _SETTLED = 4.0, 0.1  # in log-odds
# Prior variances of a coefficient, in squared log-odds.
_FREE = 100.0  # an intercept's
_SHARED = 0.2  # the part that all actions' correctness shares
_OWN_SOURCE = 0.5  # an action's own part, for a signal of that action
_OTHER_SOURCE = 0.02  # and for any other signal
_OF_SCORES = 0.5, 0.05  # shared and own, for the score of a category or a text
_MOST_NUMBERS = 48


class Score(NamedTuple):
    unseen: Floats  # (n, T) on each training row, from a fit that did not see it
    coefficients: Floats  # (features, T) from all rows


def label_scores(training: Training, name: str) -> list[Score]:
    """What the signal says of all actions together, and what it says of each apart from that.

    The first is much the easier to learn, so they get weights of their own. Only those are given
    that hold on unseen rows.
    """
    return training.once(("scores", name), lambda: _scores(training, name))


def _scores(training: Training, name: str) -> list[Score]:
    encoding, targets = training.encoding(name), training.targets
    folds = training.coarse_folds
    found = encoded(training.batch, name, encoding)
    assert isinstance(found, Sparse) and not isinstance(encoding, NumberEncoding)
    if not encoding.width or not folds.any():
        return []
    features = sparse.csr_array(
        (found.values, (found.rows, found.columns)), (len(training), encoding.width), np.float32
    )
    # Costs are left to the other signals, which halves the work on words.
    learned = np.flatnonzero(targets.field < (2 if encoding.kind == "text" else 3))
    seen = folds[:, None] != np.arange(folds.max() + 2)  # the last fit leaves no fold out
    fits = ridge_fits(
        features,
        targets.values[:, learned],
        seen,
        _PENALTY[encoding.kind],
        _PASSES[encoding.kind],
    )
    unseen = (features @ fits.reshape(encoding.width, -1)).reshape(*seen.shape, len(learned))
    unseen = unseen[np.arange(len(folds)), folds].astype(float)

    correct = (targets.field == 0) / max((targets.field == 0).sum(), 1)
    together = np.outer(correct, targets.field == 0)
    apart = np.diag(targets.field < 3) - together
    scores = []
    for part in (together, apart):
        score = unseen @ part[learned]
        truth = (targets.values - targets.values.mean(axis=0)) @ part
        agreement = ((score - score.mean(axis=0)) * truth).sum(axis=1)
        if agreement.sum() > _TELLING[encoding.kind] * np.linalg.norm(
            np.bincount(training.groups, agreement)
        ):
            scores.append(Score(_LOG_ODDS * score, _LOG_ODDS * fits[:, -1] @ part[learned]))
    return scores


def ridge_fits(
    features: sparse.csr_array, targets: Floats, seen: np.ndarray, penalty: float, passes: int
) -> Floats:
    """(m, F, T): ridge regressions of T centred targets, on each of F sets of rows at once.

    `features` is (n, m), `targets` (n, T) and `seen` (n, F). By conjugate gradients.
    """
    mask = seen[:, :, None].astype(np.float32)
    centred = mask * (targets[:, None] - (seen.T @ targets) / seen.sum(axis=0)[:, None])
    transposed = features.T.tocsr()

    def times(matrix: sparse.csr_array, block: Floats) -> Floats:
        return (matrix @ block.reshape(len(block), -1)).reshape(matrix.shape[0], *block.shape[1:])

    def dot(one: Floats, other: Floats) -> Floats:
        return np.einsum("mft,mft->ft", one, other) + np.float32(1e-20)

    diagonal = times(transposed.power(2), mask) + penalty
    residual = times(transposed, centred.astype(np.float32))
    solution, direction = np.zeros_like(residual), residual / diagonal
    size = dot(residual, direction)
    for _ in range(passes):
        moved = times(transposed, mask * times(features, direction)) + penalty * direction
        step = size / dot(direction, moved)
        solution += step * direction
        residual -= step * moved
        scaled = residual / diagonal
        size, before = dot(residual, scaled), size
        direction = scaled + size / before * direction
    return solution


class Prior(NamedTuple):
    """Variances of the coefficients, in squared log-odds."""

    shared: Floats  # (d,)
    own: Floats  # (T, d)
    sharing: Bools  # (T,) the targets that have the shared part


def fit_pooled(
    features: Floats, targets: Floats, prior: Prior, folds: Ints
) -> tuple[Floats, Floats]:
    """The (T, d) coefficients, and each row's (T, n) probabilities had its fold been left out.

    `features` is (T, d, n), the first all ones; `targets` is (T, n) in [0, 1]. A fold is left out
    by one Newton step away from the fit to all rows, which costs far less than a fit of its own.
    """
    rate = targets.mean(axis=1, keepdims=True)
    # A target that is seldom 0 or 1, such as a cost, says more a row than a coin does.
    weight = rate * (1 - rate) / targets.var(axis=1, keepdims=True)
    coefficients = np.zeros(features.shape[:2])
    coefficients[:, :1] = np.log(rate / (1 - rate))
    log_odds = _log_odds(coefficients, features)
    for _ in range(_MOST_STEPS):
        probability = expit(log_odds)
        curvature = probability * (1 - probability)
        weighted = features * (weight * curvature)[:, None]
        response = (weight * (curvature * log_odds + targets - probability))[..., None]
        hessian, moment = weighted @ features.mT, features @ response
        step = _solve(hessian, moment, prior) - coefficients
        moved = _log_odds(step, features)
        length = np.abs(moved).max()
        share = _LONGEST_STEP / max(length, _LONGEST_STEP)
        coefficients, log_odds = coefficients + share * step, log_odds + share * moved
        if length < _SETTLED:
            break

    held_out = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    parts = [features.take(rows, axis=2) for rows in held_out]
    pairs = list(zip(held_out, parts, strict=True))
    without = _solve(
        hessian - np.array([weighted.take(rows, axis=2) @ part.mT for rows, part in pairs]),
        moment - np.array([part @ response[:, rows] for rows, part in pairs]),
        prior,
    )
    for (rows, part), own in zip(pairs, without, strict=True):
        log_odds[:, rows] = _log_odds(own, part)
    return coefficients, expit(log_odds)


def _solve(hessian: Floats, moment: Floats, prior: Prior) -> Floats:
    """The (..., T, d) posterior means, of Gaussian likelihoods (..., T, d, d) and (..., T, d, 1)."""
    eye = np.eye(len(prior.shared))
    covariance = np.linalg.inv(hessian + eye / prior.own[:, None])
    pull = (prior.sharing[:, None] / prior.own)[..., None]  # of the shared part, on each target
    alone, follows = covariance @ moment, covariance * pull.mT
    precision = (pull * (eye - follows)).sum(axis=-3, keepdims=True) + eye / prior.shared
    shared = np.linalg.solve(precision, (pull * alone).sum(axis=-3, keepdims=True))
    return (alone + follows @ shared)[..., 0]


def _log_odds(coefficients: Floats, features: Floats) -> Floats:
    return (coefficients[:, None] @ features)[:, 0]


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
