"""Turns signals into the features that a predictor uses.

`encode` is for many rows. `encode_one` and `times` give the same for one, without numpy's overhead.
"""

from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property
from math import isnan
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from regime.arrays import Floats, Ints
from regime.runtime.batch import Batch, Row, words
from regime.runtime.stored import Stored, Vector


class Sparse(NamedTuple):
    """The features that are not zero."""

    rows: Ints
    columns: Ints
    values: Floats


class NumberEncoding(Stored):
    """A value's rank as a normal score, because log-probabilities and lengths are very skewed.

    A missing value scores 0, and raises a flag if any training value was missing.
    """

    kind: Literal["number"] = "number"
    knots: Vector
    scores: Vector
    flags_missing: bool

    @model_validator(mode="after")
    def _knots_rise(self) -> Self:
        if not 0 < len(self.knots) == len(self.scores) or (self.knots[1:] <= self.knots[:-1]).any():
            raise ValueError("the knots must rise, with one score each")
        return self

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, values: Floats) -> Floats:
        missing = np.isnan(values)
        scores = np.where(missing, 0.0, np.interp(values, self.knots, self.scores))
        return np.column_stack((scores, missing)) if self.flags_missing else scores[:, None]

    def encode_one(self, value: float) -> list[float]:
        """Return what `encode` does, for one value."""
        if isnan(value):
            return [0.0, 1.0][: self.width]
        knots, scores = self._as_lists
        above = bisect_right(knots, value)
        if 0 < above < len(knots):
            slope = (scores[above] - scores[above - 1]) / (knots[above] - knots[above - 1])
            score = slope * (value - knots[above - 1]) + scores[above - 1]
        else:
            score = scores[-1 if above else 0]
        return [score, 0.0] if self.flags_missing else [score]

    @cached_property
    def _as_lists(self) -> tuple[list[float], list[float]]:
        return self.knots.tolist(), self.scores.tolist()


class CategoryEncoding(Stored):
    """One indicator a level. A rare or unseen level raises none."""

    kind: Literal["category"] = "category"
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, labels: np.ndarray) -> Sparse:
        position = self._position
        columns = np.array([position.get(label, -1) for label in labels], dtype=int)
        rows = np.flatnonzero(columns >= 0)
        return Sparse(rows, columns[rows], np.ones(len(rows)))

    def encode_one(self, label: str) -> list[float]:
        features = [0.0] * self.width
        if label in self._position:
            features[self._position[label]] = 1.0
        return features

    def times(self, label: str, coefficients: Floats) -> Floats | float:
        """Return one label's features times their coefficients."""
        return coefficients[self._position[label]] if label in self._position else 0.0

    @cached_property
    def _position(self) -> dict[str, int]:
        return {level: position for position, level in enumerate(self.levels)}


class TextEncoding(Stored):
    """The words of a text, weighted by rarity and scaled to unit length."""

    kind: Literal["text"] = "text"
    words: tuple[str, ...]
    rarity: Vector

    @model_validator(mode="after")
    def _one_rarity_a_word(self) -> Self:
        if len(self.rarity) != self.width or (self.rarity <= 0).any():
            raise ValueError("each word needs a rarity above 0")
        return self

    @property
    def width(self) -> int:
        return len(self.words)

    def encode(self, texts: list[set[str]]) -> Sparse:
        columns_by_row = [self._known(text) for text in texts]
        columns = np.array([column for row in columns_by_row for column in row], dtype=int)
        rows = np.repeat(np.arange(len(columns_by_row)), [len(row) for row in columns_by_row])
        values = self.rarity[columns]
        return Sparse(rows, columns, values / np.sqrt(np.bincount(rows, values**2))[rows])

    def times(self, text: str, coefficients: Floats) -> Floats | float:
        """Return one text's features times their coefficients."""
        columns = np.array(self._known(words(text)), dtype=int)
        values = self.rarity[columns]
        if not len(values):
            return 0.0
        return values @ coefficients[columns] / (values @ values) ** 0.5

    def _known(self, text: set[str]) -> list[int]:
        """Return the positions of a text's words that are in the vocabulary, in rising order."""
        position = self._position
        return sorted([position[word] for word in text if word in position])

    @cached_property
    def _position(self) -> dict[str, int]:
        return {word: position for position, word in enumerate(self.words)}


Encoding = Annotated[NumberEncoding | CategoryEncoding | TextEncoding, Field(discriminator="kind")]
Tabular = Annotated[NumberEncoding | CategoryEncoding, Field(discriminator="kind")]


def encoded(batch: Batch, name: str, encoding: Encoding) -> Floats | Sparse:
    """Return one signal's features. They are worked out once for each batch."""
    if isinstance(encoding, TextEncoding):
        return batch.once(encoding, lambda: encoding.encode(batch.words))
    return batch.once(encoding, lambda: encoding.encode(batch.columns[name]))


def dense(batch: Batch, encodings: Mapping[str, Encoding]) -> Floats:
    """Return the signals' features side by side: (rows, features)."""
    width = sum(encoding.width for encoding in encodings.values())
    features = np.zeros((batch.rows, width))
    start = 0
    for name, encoding in encodings.items():
        block = encoded(batch, name, encoding)
        if isinstance(block, Sparse):
            features[block.rows, start + block.columns] = block.values
        else:
            features[:, start : start + encoding.width] = block
        start += encoding.width
    return features


def dense_one(row: Row, encodings: Mapping[str, Tabular]) -> list[float]:
    """Return what `dense` does, for one row."""
    return [
        feature
        for name, encoding in encodings.items()
        for feature in encoding.encode_one(row[name])
    ]
