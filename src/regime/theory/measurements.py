"""The slow half of the diagnostics, which needs models but no weights."""

import warnings

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, KFold
from sklearn.preprocessing import StandardScaler

from regime.arrays import Bools, Floats, Ints
from regime.runtime.names import TEXT
from regime.theory.diagnostics import RIGHT_FROM, Measurements

_MOST_LEVELS = 100  # so that a column of ids or prose cannot swamp the block
_LARGEST = 1e100  # its square is still finite
_FITTED_ROWS = 10_000  # more would not move an AUC or a centre
# The paper's settings.
_STRENGTHS = (0.01, 0.05, 0.1, 0.3, 1.0)
_CELL_COUNTS = (2, 3, 4, 5, 6, 8)
_FOLDS = 5
_SEED = 42


def feature_block(signals: pd.DataFrame) -> Floats:
    """(n, d): the signals as numbers. A missing one is 0, categories are one-hot, and text is left out."""
    blocks = [np.empty((len(signals), 0))]
    for name, column in signals.items():
        if column.dtype.kind == "f":
            blocks.append(column.fillna(0).clip(-_LARGEST, _LARGEST).to_numpy()[:, None])
        elif name != TEXT:
            levels = sorted(column.value_counts().index[:_MOST_LEVELS])
            blocks.append(pd.Index(levels).get_indexer(column)[:, None] == np.arange(len(levels)))
    return np.hstack(blocks)


def measure(features: Floats, direct_correct: Floats, groups: Ints | None = None) -> Measurements:
    """Measure how well the features predict that direct is right, and cluster the rows by them."""
    alpha, score = best_scorer(features, direct_correct >= RIGHT_FROM, groups)
    return Measurements(alpha, score, _cells(features))


def best_scorer(
    features: Floats, right: Bools, groups: Ints | None = None
) -> tuple[float | None, Floats | None]:
    """Return α and its scores: the best out-of-fold AUC of five logistic models of "direct is right"."""
    if right.all() or not right.any() or not np.ptp(features, axis=0).any():
        return None, None
    splitter = KFold if groups is None else GroupKFold
    folds = splitter(_FOLDS, shuffle=True, random_state=_SEED)
    scores = np.empty((len(_STRENGTHS), len(right)))
    for rows, test in folds.split(features, groups=groups):
        train = _sample(rows)
        if len(set(right[train])) == 1:
            scores[:, test] = right[train[0]]
            continue
        scale = StandardScaler().fit(features[train]).transform
        seen = scale(features[train])
        unseen = scale(features[test])
        for score, strength in zip(scores, _STRENGTHS, strict=True):
            model = LogisticRegression(C=strength, max_iter=2000).fit(seen, right[train])
            score[test] = model.predict_proba(unseen)[:, 1]
    areas = [float(roc_auc_score(right, score)) for score in scores]
    # Digits past single precision vary with the processor, and would change dvc.lock.
    return max(areas), scores[np.argmax(areas)].astype(np.float32).astype(float)


def fit_kmeans(features: Floats, k: int, seed: int = _SEED) -> KMeans:
    """Cluster with the paper's settings, for its diagnostics and its routers alike."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than cells
        return KMeans(k, n_init=10, random_state=seed).fit(features)


def _cells(features: Floats) -> dict[int, Ints]:
    """Cluster the rows once for each number of cells, and return each row's cell by that number."""
    if not np.ptp(features, axis=0).any():
        return {}
    scaled = StandardScaler().fit_transform(features)
    seen = scaled[_sample(np.arange(len(scaled)))]
    return {k: fit_kmeans(seen, k).predict(scaled) for k in _CELL_COUNTS if k <= len(seen)}


def _sample(rows: Ints) -> Ints:
    if len(rows) <= _FITTED_ROWS:
        return rows
    return np.random.default_rng(0).choice(rows, _FITTED_ROWS, replace=False)
