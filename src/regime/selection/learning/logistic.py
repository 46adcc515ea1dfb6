"""Π2: logistic regressions of every action's outcomes, on numbers, categories and words.

What makes an input hard for one model mostly makes it hard for the others. So each coefficient is
a part that the targets share, plus a smaller one that is specific to the target.

In shapes, n is the number of rows, T that of targets, and d that of coefficients for each target.

A *target* is one outcome that varies, such as an action's correctness. A category or a text enters
as a few *scores* (see signal_scores.py). `Prior` is a Bayesian prior, and no `prior.*` signal.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.encodings import dense
from regime.runtime.names import sources_of
from regime.runtime.predictors import Constant, Logistic, expit
from regime.runtime.stored import compact
from regime.selection.learning.signal_scores import SignalScore, signal_scores
from regime.selection.learning.training import CORRECTNESS, Training

_MOST_NUMBERS = 48  # the strongest numeric signals. A fit's time grows with the square of this

# Newton's method, with steps measured in log-odds.
_MOST_STEPS = 25
_LONGEST_STEP = 4.0  # a longer one may overshoot, where a signal separates the outcomes
_SETTLED = 0.1

# Prior variances of a coefficient, in squared log-odds.
_FREE = 100.0  # an intercept's
_PINNED = 1e-9  # the shared part of the intercepts, which have nothing in common
_SHARED = 0.2  # the part that all actions' correctness shares
_SAME_SOURCE = 0.5  # an action's specific part, for a signal of that action
_OTHER_SOURCE = 0.02  # and for any other signal
_SCORE_SHARED = 0.5  # for the score of a category or a text
_SCORE_SPECIFIC = 0.05
_CHANCE_SPREAD = 2  # slopes differ beyond chance once their variance is this many times the noise


class Prior(NamedTuple):
    """Variances of the coefficients, in squared log-odds."""

    shared: Floats  # (d,)
    specific: Floats  # (T, d)
    sharing: Bools  # (T,) the targets that have the shared part


class _NumericSignal(NamedTuple):
    features: Floats  # (width, n)
    strength: Floats  # (width,) the largest squared z-score against any target
    spread: Floats  # (width,) the variance of its slopes over the actions, beyond chance
    from_action: Bools  # (T,) whether the target's action is one of its sources


class _Fit(NamedTuple):
    numbers: list[str]
    scores: list[tuple[str, SignalScore]]  # each with the name of its signal
    coefficients: Floats  # (T, d): the intercept, the numbers, the scores
    unseen: Floats  # (T, n)


def fit_logistic(training: Training, names: Sequence[str]) -> Logistic | Constant:
    """Fit to these signals. The result is a constant if none of them says anything."""
    fit = _fit(training, names)
    if fit is None:
        return training.constant
    # A score is linear in its signal's features, so its weight folds into their coefficients.
    first_score = fit.coefficients.shape[1] - len(fit.scores)
    of_scored: dict[str, Floats] = {}
    for (name, score), weight in zip(fit.scores, fit.coefficients.T[first_score:], strict=True):
        of_scored[name] = of_scored.get(name, 0.0) + score.coefficients * weight
    of_numbers = fit.coefficients.T[1:first_score]
    return Logistic(
        codes=training.encodings([*fit.numbers, *of_scored]),
        intercept=compact(fit.coefficients[:, 0]),
        coefficients=np.vstack([of_numbers, *of_scored.values()]).round(6),
        readout=training.targets.readout,
    )


def unseen_logistic(training: Training, names: Sequence[str]) -> Floats:
    """(n, 3A): predict each training row's outcomes as if its fold had been left out."""
    fit = _fit(training, names)
    if fit is None:
        return training.constant.predict(training.batch)
    return training.targets.readout(fit.unseen.T)


def fit_pooled(
    features: Floats, targets: Floats, prior: Prior, folds: Ints
) -> tuple[Floats, Floats]:
    """Return the (T, d) coefficients, and each row's (T, n) probabilities had its fold been left out.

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
        hessian = weighted @ features.mT
        moment = features @ response
        step = _solve(hessian, moment, prior) - coefficients
        moved = _log_odds(step, features)
        length = np.abs(moved).max()
        damping = _LONGEST_STEP / max(length, _LONGEST_STEP)
        coefficients = coefficients + damping * step
        log_odds = log_odds + damping * moved
        if length < _SETTLED:
            break

    # Take each fold's part out of the last step's sums, and solve again.
    fold_rows = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    by_fold = [(rows, features.take(rows, axis=2)) for rows in fold_rows]
    fold_hessians = np.array([weighted.take(rows, axis=2) @ part.mT for rows, part in by_fold])
    fold_moments = np.array([part @ response[:, rows] for rows, part in by_fold])
    without_each = _solve(hessian - fold_hessians, moment - fold_moments, prior)
    for (rows, part), without_fold in zip(by_fold, without_each, strict=True):
        log_odds[:, rows] = _log_odds(without_fold, part)
    return coefficients, expit(log_odds)


def _solve(hessian: Floats, moment: Floats, prior: Prior) -> Floats:
    """Return the (..., T, d) posterior means of Gaussian likelihoods, (..., T, d, d) and (..., T, d, 1).

    Given the shared part, the targets are independent. So it is solved for first, with them eliminated.
    """
    eye = np.eye(len(prior.shared))
    covariance = np.linalg.inv(hessian + eye / prior.specific[:, None])
    pull = (prior.sharing[:, None] / prior.specific)[..., None]  # of the shared part on each target
    alone = covariance @ moment  # each target's coefficients, if the shared part were 0
    follows = covariance * pull.mT  # and how they move with it
    precision = (pull * (eye - follows)).sum(axis=-3, keepdims=True) + eye / prior.shared
    shared = np.linalg.solve(precision, (pull * alone).sum(axis=-3, keepdims=True))
    return (alone + follows @ shared)[..., 0]


def _log_odds(coefficients: Floats, features: Floats) -> Floats:
    return (coefficients[:, None] @ features)[:, 0]


def _fit(training: Training, names: Sequence[str]) -> _Fit | None:
    """Fit to those of the signals that say something. Returns None if none does, or nothing varies."""
    targets = training.targets
    if not targets.values.size:
        return None
    numeric_names = [name for name in names if training.batch.kind(name) == "number"]
    numbers = _strongest(training, numeric_names)
    scores = []
    for name in names:
        if name not in numeric_names:
            scores += [(name, score) for score in signal_scores(training, name)]
    if not numbers and not scores:
        return None

    # The intercept and the numbers are the same for every target. A score differs between them.
    common = [np.ones(len(training))]
    for number in numbers.values():
        common.extend(number.features)
    features = np.empty((len(targets.field), len(common) + len(scores), len(training)))
    features[:, : len(common)] = common
    for place, (_, score) in enumerate(scores, len(common)):
        features[:, place] = score.unseen.T

    prior = _prior(list(numbers.values()), len(scores), sharing=targets.field == CORRECTNESS)
    values = np.ascontiguousarray(targets.values.T)
    coefficients, unseen = fit_pooled(features, values, prior, training.folds)
    return _Fit(list(numbers), scores, coefficients, unseen)


def _prior(numbers: Sequence[_NumericSignal], score_count: int, sharing: Bools) -> Prior:
    """Return the prior variances of the coefficients: the intercept, these numbers, and the scores.

    Only correctness has a shared part. A risk or a cost gets that variance for its specific part
    instead.
    """
    target_count = len(sharing)
    shared = [_PINNED]
    specific = [np.full(target_count, _FREE)]
    for number in numbers:
        for strength, spread in zip(number.strength, number.spread, strict=True):
            relevance = _relevance(strength, comparisons=len(numbers) * target_count)
            for_any_signal = np.where(sharing, max(_OTHER_SOURCE, spread), _SHARED)
            shared.append(_SHARED * relevance)
            specific.append(relevance * (for_any_signal + _SAME_SOURCE * number.from_action))
    shared += [_SCORE_SHARED] * score_count
    specific += [np.where(sharing, _SCORE_SPECIFIC, _SCORE_SHARED)] * score_count
    return Prior(np.array(shared), np.array(specific).T, sharing)


def _relevance(strength: float, comparisons: int) -> float:
    """Estimate the chance that a signal says anything, so that useless ones do not blur the rest."""
    return float(expit(np.array(strength / 2 - np.log(comparisons))))


def _strongest(training: Training, names: Sequence[str]) -> dict[str, _NumericSignal]:
    """Return the numeric signals that follow some target most closely, in the order of `names`."""
    numbers = {
        name: training.once(("number", name), partial(_measure_number, training, name))
        for name in names
    }
    strongest = sorted(numbers, key=lambda name: -numbers[name].strength.max())[:_MOST_NUMBERS]
    return {
        name: number
        for name, number in numbers.items()
        if name in strongest and number.strength.any()
    }


def _measure_number(training: Training, name: str) -> _NumericSignal:
    """Measure how well a numeric signal predicts, and how its slope varies between actions."""
    targets = training.targets
    features = dense(training.batch, training.encodings([name])).T
    centred = features - features.mean(axis=1, keepdims=True)
    varies = np.ptp(features, axis=1) > 0
    squares = np.where(varies, (centred**2).sum(axis=1), np.inf)[:, None]
    variance = targets.values.var(axis=0)
    covariance = centred @ targets.values
    strength = (covariance**2 / squares / variance).max(axis=1)

    sources = sources_of(name, training.actions)
    from_action = np.array([training.actions[action] in sources for action in targets.action])
    # Where the other actions' slopes plainly differ, as specialists' do, each needs room for its own.
    others = (targets.field == CORRECTNESS) & ~from_action
    slopes = (covariance / squares / variance)[:, others]
    noise = 1 / (squares * variance)[:, others]
    if others.sum() > 1:
        spread = slopes.var(axis=1, ddof=1) - _CHANCE_SPREAD * noise.mean(axis=1)
    elif others.any():
        spread = slopes[:, 0] ** 2 - _CHANCE_SPREAD * noise[:, 0]
    else:
        spread = np.zeros(len(features))
    return _NumericSignal(features, strength, spread, from_action)
