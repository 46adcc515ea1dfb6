"""The paper's nested auto-pick as a plain scikit-learn loop: the yardstick for speed and gain.

It shares no code with Regime, so that speeding Regime up cannot move it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray as Array
from sklearn.cluster import KMeans
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

# Training features, losses and correctness, and test features, to the test rows' actions.
Family = Callable[[Array, Array, Array, Array], Array]


def direct(x: Array, losses: Array, correct: Array, test: Array) -> Array:
    return np.zeros(len(test), dtype=int)


def best_fixed(x: Array, losses: Array, correct: Array, test: Array) -> Array:
    return np.full(len(test), losses.mean(axis=0).argmin())


def kmeans(k: int, x: Array, losses: Array, correct: Array, test: Array) -> Array:
    scale = StandardScaler().fit(x).transform
    cells = KMeans(k, n_init=10, random_state=42).fit(scale(x))
    inside = (losses[cells.labels_ == cell] for cell in range(k))
    actions = [(own if len(own) >= 3 else losses).mean(axis=0).argmin() for own in inside]
    return np.array(actions)[cells.predict(scale(test))]


def boosted(depth: int, x: Array, losses: Array, correct: Array, test: Array) -> Array:
    scale, (rows, actions) = StandardScaler().fit(x).transform, losses.shape
    weight = (losses.max(axis=1, keepdims=True) - losses + 0.001).ravel()
    model = HistGradientBoostingClassifier(
        max_iter=200, learning_rate=0.05, max_depth=depth, random_state=42
    )
    model.fit(scale(x).repeat(actions, axis=0), np.tile(np.arange(actions), rows), weight)
    return model.predict(scale(test))


def selective(x: Array, losses: Array, correct: Array, test: Array) -> Array:
    scale = StandardScaler().fit(x).transform
    expected = np.tile(losses.mean(axis=0), (len(test), 1))
    for action, right in enumerate(correct.T >= 0.5):
        if 0 < right.mean() < 1:
            model = LogisticRegression(C=0.3, max_iter=2000).fit(scale(x), right)
            when = [losses[~right, action].mean(), losses[right, action].mean()]
            expected[:, action] = model.predict_proba(scale(test)) @ when
    return expected.argmin(axis=1)


FIXED = (direct, best_fixed)
POOL: tuple[Family, ...] = (
    *FIXED,
    *(partial(kmeans, k) for k in (4, 5, 6, 8)),
    *(partial(boosted, depth) for depth in (3, 4)),
    selective,
)


def auto_pick(x: Array, losses: Array, correct: Array, seed: int, toll: Array | int = 0) -> Family:
    """`toll` is what reading `x` adds to each loss. The paper charges none."""

    def inner_loss(family: Family) -> float:
        paid = losses if family in FIXED else losses + toll
        return sum(
            paid[test, family(x[train], paid[train], correct[train], x[test])].sum()
            for train, test in KFold(5, shuffle=True, random_state=seed).split(x)
        )

    return min(POOL, key=inner_loss)
