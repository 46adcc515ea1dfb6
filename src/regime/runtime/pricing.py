"""What outcomes are worth, and what a row pays: every source once, wherever it is priced."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.errors import InputError

_ROUNDING = 1e-9


class Weights(NamedTuple):
    """What a wrong answer, a unit of risk and a unit of cost each lose."""

    correct: float = 1.0
    risk: float = 1.0
    cost: float = 0.05

    @classmethod
    def parse(cls, written: str | Iterable[float]) -> "Weights":
        """Read weights from three numbers, or from text such as `1,1,0.05`."""
        try:
            numbers = written.split(",") if isinstance(written, str) else written
            correct, risk, cost = map(float, numbers)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"weights {written!r}: give three numbers (correct, risk, cost), such as 1,1,0.05"
            ) from error
        weights = cls(correct, risk, cost)
        if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            raise InputError(f"weights {written!r}: each must be 0 or more, and one above 0")
        return weights

    def loss(self, correct: Floats, risk: Floats, cost: Floats) -> Floats:
        return self.correct * (1 - correct) + self.risk * risk + self.cost * cost


def unpaid(cost: Floats, ran: Bools) -> Floats:
    """Return what each source still costs: nothing, if it has run. Sources are on the last axis."""
    return cost * ~ran


def spent(cost: Floats, ran: Bools, action: Ints) -> Floats:
    """Return each row's bill for the sources that `ran` and for its action.

    `cost` is (rows, sources) with the actions first; `ran` is the same, or (sources,) for all rows.
    """
    return (cost * (ran | (np.arange(cost.shape[1]) == action[:, None]))).sum(axis=1)


def loss_coefficients(weights: Weights, ran: Bools) -> Floats:
    """Return the (3A, A) matrix that turns outcomes into each action's loss from here on.

    `ran` says which of the A actions have run. The constant `weights.correct` is left out.
    """
    identity = np.eye(len(ran))
    return np.vstack(
        (-weights.correct * identity, weights.risk * identity, weights.cost * unpaid(identity, ran))
    )


def tie(weights: Weights) -> float:
    """Return the gap below which two losses count as equal. The earlier action then wins."""
    return _ROUNDING * max(weights.correct, weights.risk)


def cheapest(losses: Floats, weights: Weights) -> np.ndarray:
    """Return the action of least loss, along the last axis."""
    return (losses <= losses.min(axis=-1, keepdims=True) + tie(weights)).argmax(axis=-1)
