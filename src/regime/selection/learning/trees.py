"""scikit-learn's regression trees, as plain arrays.

A remembered tree is read back without scikit-learn, whose import takes longer than all the fits.
"""

from typing import Any, NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints


class Tree(NamedTuple):
    """Arrays by node. A leaf's children are -1."""

    children_left: Ints
    children_right: Ints
    feature: Ints
    threshold: Floats
    value: Floats  # (nodes, targets)

    @property
    def node_count(self) -> int:
        return len(self.feature)


def best_first_tree(features: Floats, targets: Floats, leaves: int, leaf_rows: int) -> Tree:
    """Grow a tree of at most so many `leaves`, by always making the split that explains most."""
    from sklearn.tree import DecisionTreeRegressor

    learner = DecisionTreeRegressor(
        max_leaf_nodes=leaves,
        min_samples_leaf=leaf_rows,
        min_impurity_decrease=1e-9,
        random_state=0,
    )
    return _fitted(learner, features, targets)


def random_trees(
    features: Floats, targets: Floats, seen: Bools, depth: int, leaf_rows: int, most_rows: int
) -> list[Tree]:
    """Grow an extremely randomised tree for each row of `seen`, (trees, n), from the rows that it marks."""
    from sklearn.tree import ExtraTreeRegressor

    random = np.random.RandomState(0)
    trees = []
    for marked in seen:
        rows = random.permutation(np.flatnonzero(marked))[:most_rows]
        learner = ExtraTreeRegressor(
            max_depth=depth, min_samples_leaf=leaf_rows, max_features=0.5, random_state=random
        )
        trees.append(_fitted(learner, features[rows], targets[rows]))
    return trees


def _fitted(learner: Any, features: Floats, targets: Floats) -> Tree:
    from sklearn import config_context

    # Checking the same arguments for every tree would take longer than growing it.
    with config_context(skip_parameter_validation=True):
        tree = learner.fit(features, targets, check_input=False).tree_
    arrays = tree.children_left, tree.children_right, tree.feature, tree.threshold
    return Tree(*arrays, tree.value[:, :, 0])
