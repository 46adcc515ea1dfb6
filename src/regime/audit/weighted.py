"""Means and bounds from labels that were drawn with unequal chances, several to a question.

A bound supposes that one more question, as heavy as the heaviest, went as badly as it could. It is
then a quantile of the beta distribution that has the mean and the variance of the Bayesian
bootstrap. With equal chances and one yes or no to a question, that is Clopper and Pearson's bound.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from regime.arrays import Floats
from regime.runtime.certificate import Range

CONFIDENCE = 0.95


@dataclass(frozen=True)
class QuestionMeans:
    """One value and one weight for each question, since its answers are not independent."""

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, values: pd.Series, labelled: pd.DataFrame) -> "QuestionMeans":
        """Average the answers' values by question, leaving out NaN.

        Both arguments are by key, and `labelled` has each answer's `id` and `chance`.
        """
        values = values.dropna()
        rows = labelled.index.get_indexer(values.index)
        questions, _ = pd.factorize(labelled["id"].to_numpy()[rows])
        weights = 1 / labelled["chance"].to_numpy()[rows]
        totals = np.bincount(questions, weights * values.to_numpy(float))
        question_weights = np.bincount(questions, weights).astype(float)
        return cls(totals / question_weights, question_weights)

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def at_most(self, highest: float, confidence: float = CONFIDENCE) -> float:
        """Return an upper bound on the mean, where no value can exceed `highest`."""
        lowest = self.values.min()
        if np.isclose(lowest, highest):
            return highest
        scaled = np.append((self.values - lowest) / (highest - lowest), 1.0)
        shares = np.append(self.weights, self.weights.max())
        shares = shares / shares.sum()
        mean = shares @ scaled
        variance = shares**2 @ (scaled - mean) ** 2 * len(scaled) / (len(scaled) + 1)
        concentration = mean * (1 - mean) / variance - 1
        quantile = betaincinv(concentration * mean, concentration * (1 - mean), confidence)
        return float(lowest + (highest - lowest) * quantile)

    def interval(self, lowest: float, highest: float) -> Range:
        """Return the mean and a two-sided interval, for values that lie between these ends."""
        each_end = (1 + CONFIDENCE) / 2
        low = -replace(self, values=-self.values).at_most(-lowest, each_end)
        return Range(estimate=self.mean, low=low, high=self.at_most(highest, each_end))

    def repeated(self, times: int) -> "QuestionMeans":
        """Return what so many times the labels would show, if they went the same way."""
        return QuestionMeans(np.tile(self.values, times), np.tile(self.weights, times))
