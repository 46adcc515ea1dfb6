"""Π2: models that decide input by input. Names and settings are the paper's."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression

from regime.arrays import Floats, Ints
from regime.memory import remembered
from regime.paper.families.base import Predict
from regime.paper.families.binning import binner

_BOOSTING = {"max_iter": 200, "learning_rate": 0.05, "random_state": 42}
_LEAST_WEIGHT = 0.001  # so that every copy of a row counts, even that of its worst action


def hgbc(features: Floats, losses: Floats, correct: Floats, *, depth: int) -> Predict:
    """Fit boosted trees that classify each row's action, weighted by what the action saves."""
    copies, actions, weights = replicate(features, losses)
    to_bins = binner(copies, weights)
    model = HistGradientBoostingClassifier(max_depth=depth, **_BOOSTING)
    model.fit(to_bins(copies), actions, weights)
    return lambda unseen: model.predict(to_bins(unseen))


def mozannar(features: Floats, losses: Floats, correct: Floats, *, strength: float) -> Predict:
    """Fit Mozannar and Sontag's cost-sensitive softmax, as a weighted logistic regression."""
    model = LogisticRegression(C=strength, max_iter=2000)
    return model.fit(*replicate(features, losses)).predict


def narasimhan(features: Floats, losses: Floats, correct: Floats, *, depth: int) -> Predict:
    """Fit Narasimhan's plug-in rule: predict each action's loss, and take the least."""
    models = [
        HistGradientBoostingRegressor(max_depth=depth, **_BOOSTING).fit(features, loss)
        for loss in losses.T
    ]
    return lambda unseen: np.argmin([model.predict(unseen) for model in models], axis=0)


def selective(features: Floats, losses: Floats, correct: Floats) -> Predict:
    """Fit a model of each action's correctness, and take the action of least expected loss.

    An action's expected loss weighs its mean loss when right and when wrong by the predicted
    chances.
    """
    models = [
        remembered(_correctness, features, column) if np.ptp(column) else None
        for column in correct.T
    ]

    def expected(unseen: Floats, action: int) -> Floats:
        loss = losses[:, action]
        right = correct[:, action]
        model = models[action]
        if model is None:
            return np.full(len(unseen), loss.mean())
        loss_if_wrong = np.average(loss, weights=1 - right)
        loss_if_right = np.average(loss, weights=right)
        return np.asarray(model.predict_proba(unseen) @ (loss_if_wrong, loss_if_right))

    actions = range(len(models))
    return lambda unseen: np.argmin([expected(unseen, action) for action in actions], axis=0)


def balanced_logistic(
    features: Any, losses: Floats, correct: Floats, *, strength: float
) -> Predict:
    """The paper's TextVQA router: a classifier of each row's best action, blind to the stakes."""
    best = losses.argmin(axis=1)
    if not np.ptp(best):
        return lambda unseen: np.full(unseen.shape[0], best[0])
    model = LogisticRegression(C=strength, max_iter=1000, class_weight="balanced")
    return model.fit(features, best).predict


def replicate(features: Floats, losses: Floats) -> tuple[Floats, Ints, Floats]:
    """Copy each row for each action, weighted by what that action saves on the worst one."""
    rows, actions = losses.shape
    weights = losses.max(axis=1, keepdims=True) - losses + _LEAST_WEIGHT
    return features.repeat(actions, axis=0), np.tile(np.arange(actions), rows), weights.ravel()


def _correctness(features: Floats, right: Floats) -> Any:
    """Fit a logistic model of whether an action is right. Grades may lie between 0 and 1."""
    model = LogisticRegression(C=0.3, max_iter=2000)
    if np.isin(right, (0, 1)).all():
        return model.fit(features, right)
    # A soft label is a wrong copy and a right copy of its row.
    return model.fit(
        np.vstack((features, features)),
        np.repeat((0, 1), len(features)),
        np.append(1 - right, right),
    )
