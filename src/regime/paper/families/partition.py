"""Π1: cells from KMeans or CART, each taking its action of lowest mean training loss."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from regime.arrays import Floats, Ints
from regime.memory import remembered
from regime.paper.families.base import Predict, best_action
from regime.theory.measurements import fit_kmeans

_CELL_ROWS = 3  # a smaller cell takes the best fixed action


def kmeans(features: Floats, losses: Floats, correct: Floats, *, k: int, seed: int = 42) -> Predict:
    """Cluster the rows into k cells, and return a predictor of each cell's best action."""
    model = remembered(fit_kmeans, features, min(k, len(features)), seed)
    actions = _cell_actions(model.labels_, k, losses)
    return lambda unseen: actions[model.predict(unseen)]


def cart(
    features: Any, losses: Floats, correct: Floats, *, depth: int, leaf: int = 5, seed: int = 42
) -> Predict:
    """Grow a tree that classifies rows by best action, and give each leaf its least-loss action."""
    tree = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=leaf, random_state=seed)
    tree.fit(features, losses.argmin(axis=1))
    actions = _cell_actions(tree.apply(features), tree.tree_.node_count, losses)
    return lambda unseen: actions[tree.apply(unseen)]


def _cell_actions(cells: Ints, count: int, losses: Floats) -> Ints:
    """Return the action of each of `count` cells, from the cell that each training row is in."""
    actions = []
    for cell in range(count):
        inside = losses[cells == cell]
        actions.append(best_action(inside if len(inside) >= _CELL_ROWS else losses))
    return np.array(actions)
