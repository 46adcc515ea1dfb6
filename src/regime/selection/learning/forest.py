"""Π2: a small forest of extremely randomised trees, for interactions and effects that turn."""

from collections.abc import Sequence

import numpy as np

from regime.arrays import Bools, Floats
from regime.memory import remembered
from regime.runtime.encodings import TextEncoding, dense
from regime.runtime.predictors import Constant, Forest
from regime.runtime.stored import compact
from regime.selection.learning.training import INNER_FOLDS, Training
from regime.selection.learning.trees import random_trees

# Small, since the whole forest is stored in the controller's file and run on every request.
_TREES = 16
_DEPTH = 8
_LEAF_ROWS = 10
_TREE_ROWS = 4000  # a tree of this depth gains little from more


def fit_forest(training: Training, names: Sequence[str]) -> Forest | Constant:
    """Fit to these signals. The result is a constant if there is nothing to learn, or from."""
    targets = training.targets
    codes = {
        name: encoding
        for name, encoding in training.encodings(names).items()
        if not isinstance(encoding, TextEncoding)
    }
    features = dense(training.batch, codes).astype(np.float32)
    if not targets.values.size or not features.size or not training.folds.any():
        return training.constant

    seen = _seen(training)
    trees = remembered(random_trees, features, targets.values, seen, _DEPTH, _LEAF_ROWS, _TREE_ROWS)
    # The trees' nodes are numbered in one sequence, and a leaf is its own child.
    roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.column_stack((tree.children_left, tree.children_right))
        children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs))
    return Forest(
        codes=codes,
        roots=roots,
        feature=np.concatenate([np.maximum(tree.feature, 0) for tree in trees]),
        threshold=compact(np.concatenate([tree.threshold for tree in trees])),
        children=np.vstack(children),
        value=np.vstack([tree.value for tree in trees]).round(6),
        readout=targets.readout,
    )


def unseen_forest(training: Training, names: Sequence[str]) -> Floats:
    """(n, 3A): predict each training row by the half of the trees that did not see it."""
    forest = fit_forest(training, names)
    if isinstance(forest, Constant):
        return forest.predict(training.batch)
    leaves = forest.leaves(dense(training.batch, forest.codes))
    unseen = leaves.T[~_seen(training).T].reshape(len(training), -1)
    return forest.readout(forest.value[unseen.T].mean(axis=0))


def _seen(training: Training) -> Bools:
    """(trees, n): mark the rows that each tree learns from. Pairs of trees split the folds between them."""
    random = np.random.default_rng(0)
    folds = min(training.folds.max() + 1, INNER_FOLDS)
    halves = np.array([random.permutation(folds) % 2 == 0 for _ in range(_TREES // 2)])
    return np.vstack((halves, ~halves))[:, training.folds]
