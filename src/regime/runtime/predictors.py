"""The instance-level predictors (Π2), and the constant one (Π0).

A predictor gives outcomes, never losses: for A actions, A correctnesses, A risks and A costs.
`predict` is for many rows. `predict_one` gives the same for one, without numpy's overhead.
"""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from regime.arrays import Floats
from regime.runtime.batch import Batch, Kind, Row
from regime.runtime.encodings import (
    CategoryEncoding,
    Encoding,
    NumberEncoding,
    Sparse,
    Tabular,
    TextEncoding,
    dense,
    dense_one,
    encoded,
)
from regime.runtime.stored import IntMatrix, IntVector, Matrix, Stored, Vector

Reads = set[tuple[str, Kind]]
_ROWS_AT_ONCE = 4096  # keeps the walk through the trees in the processor's cache


class Constant(Stored):
    """The same outcomes are expected of every input, so one action is always best."""

    kind: Literal["constant"] = "constant"
    outcomes: Vector

    @property
    def reads(self) -> Reads:
        return set()

    @property
    def width(self) -> int:
        return len(self.outcomes)

    def predict(self, batch: Batch) -> Floats:
        return np.tile(self.outcomes, (batch.rows, 1))

    def predict_one(self, row: Row) -> Floats:
        return self.outcomes


class Readout(Stored):
    """The affine map from targets in [0, 1] back to outcomes."""

    offset: Vector  # (3A,)
    matrix: Matrix  # (targets, 3A)

    def __call__(self, targets: Floats) -> Floats:
        return self.offset + targets @ self.matrix

    def takes(self, targets: int) -> bool:
        return self.matrix.shape == (targets, len(self.offset))


class Logistic(Stored):
    """One logistic regression a target, on numbers, categories and words together."""

    kind: Literal["logistic"] = "logistic"
    codes: dict[str, Encoding]
    intercept: Vector  # (targets,)
    coefficients: Matrix  # (features, targets): the numbers' first, then the others'
    readout: Readout

    @model_validator(mode="after")
    def _one_row_a_feature(self) -> Self:
        shape = sum(encoding.width for encoding in self.codes.values()), len(self.intercept)
        if self.coefficients.shape != shape or not self.readout.takes(shape[1]):
            raise ValueError("the coefficients do not match the signals")
        return self

    @property
    def reads(self) -> Reads:
        return {(name, encoding.kind) for name, encoding in self.codes.items()}

    @property
    def width(self) -> int:
        return len(self.readout.offset)

    def predict(self, batch: Batch) -> Floats:
        numbers, slopes, labels = self._blocks
        log_odds = self.intercept + dense(batch, numbers) @ slopes
        for name, encoding, coefficients in labels:
            features = encoded(batch, name, encoding)
            assert isinstance(features, Sparse)
            for target, of_target in enumerate(coefficients.T):
                terms = features.values * of_target[features.columns]
                log_odds[:, target] += np.bincount(features.rows, terms, batch.rows)
        return self.readout(expit(log_odds))

    def predict_one(self, row: Row) -> Floats:
        numbers, slopes, labels = self._blocks
        log_odds = self.intercept + np.array(dense_one(row, numbers)) @ slopes
        for name, encoding, coefficients in labels:
            log_odds += encoding.times(row[name], coefficients)
        return self.readout(expit(log_odds))

    @cached_property
    def _blocks(
        self,
    ) -> tuple[
        dict[str, NumberEncoding], Floats, list[tuple[str, CategoryEncoding | TextEncoding, Floats]]
    ]:
        """The numbers and their coefficients, then each other signal with its own."""
        numbers = {}
        labels = {}
        for name, encoding in self.codes.items():
            if isinstance(encoding, NumberEncoding):
                numbers[name] = encoding
            else:
                labels[name] = encoding
        widths = [sum(encoding.width for encoding in numbers.values())]
        widths += [encoding.width for encoding in labels.values()]
        slopes, *others = np.split(self.coefficients, np.cumsum(widths)[:-1])
        return numbers, slopes, list(zip(labels, labels.values(), others, strict=True))


class Forest(Stored):
    """A forest of regression trees, with the nodes of all trees end to end. A leaf is its own child."""

    kind: Literal["forest"] = "forest"
    codes: dict[str, Tabular]
    roots: IntVector  # (trees,)
    feature: IntVector  # (nodes,)
    threshold: Vector  # (nodes,)
    children: IntMatrix  # (nodes, 2): at most the threshold, above it
    value: Matrix  # (nodes, targets)
    readout: Readout

    @model_validator(mode="after")
    def _nodes_agree(self) -> Self:
        nodes = len(self.value)
        width = sum(encoding.width for encoding in self.codes.values())
        parent = np.arange(nodes)[:, None]
        if not (
            self.children.shape == (nodes, 2)
            and self.feature.shape == self.threshold.shape == (nodes,)
            and self.readout.takes(self.value.shape[1])
            and len(self.roots)
            and ((self.roots >= 0) & (self.roots < nodes)).all()
            and ((self.feature >= 0) & (self.feature < width)).all()
            and ((self.children >= parent) & (self.children < nodes)).all()  # so every walk ends
        ):
            raise ValueError("the nodes do not make trees")
        return self

    @property
    def reads(self) -> Reads:
        return {(name, encoding.kind) for name, encoding in self.codes.items()}

    @property
    def width(self) -> int:
        return len(self.readout.offset)

    def predict(self, batch: Batch) -> Floats:
        parts = np.array_split(dense(batch, self.codes), 1 + batch.rows // _ROWS_AT_ONCE)
        means = [self.value[self.leaves(part)].mean(axis=0) for part in parts]
        return self.readout(np.vstack(means))

    def predict_one(self, row: Row) -> Floats:
        features = dense_one(row, self.codes)
        nodes = self._as_lists
        leaves = []
        for node in self.roots.tolist():
            while True:
                feature, threshold, (low, high) = nodes[node]
                following = high if features[feature] > threshold else low
                if following == node:
                    break
                node = following
            leaves.append(node)
        return self.readout(self.value.take(leaves, axis=0).sum(axis=0) / len(leaves))

    def leaves(self, features: Floats) -> np.ndarray:
        """Return the leaf that each row reaches in each tree: (trees, rows)."""
        rows = np.arange(len(features))
        node = np.repeat(self.roots[:, None], len(rows), axis=1)
        while True:
            above = features[rows, self.feature[node]] > self.threshold[node]
            following = self.children[node, above.astype(int)]
            if np.array_equal(following, node):
                return node
            node = following

    @cached_property
    def _as_lists(self) -> list[tuple[int, float, list[int]]]:
        parts = self.feature.tolist(), self.threshold.tolist(), self.children.tolist()
        return list(zip(*parts, strict=True))


def expit(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)  # which cannot overflow
