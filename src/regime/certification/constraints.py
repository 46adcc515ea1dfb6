"""What a constraint makes of one row. Every test and every alarm takes it from here."""

from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.goal import Constraint

TIE = 1e-12  # a gain must be more than rounding
_ONE_DRAW = np.ones(1)


class Delivered(NamedTuple):
    """What some rows got, beside what the action that they are compared with would have given."""

    change: Floats  # (n,) in accuracy; or the gain, for a constraint on that
    cost: Floats
    baseline_cost: Floats
    seconds: Floats | None  # (draws, n), since each draw of a random mix is late or not by itself
    shares: Floats = _ONE_DRAW  # (draws,)


def lower_limit(constraint: Constraint) -> float:
    """Return the least that a constraint's figure may be, in the form in which higher is better.

    A limit on the bill is negated. The figure is the mean of the values from `values_and_weights`,
    over the mean of the weights.
    """
    if constraint.figure == "bill_share":
        return -constraint.limit
    if constraint.figure == "gain":
        return constraint.limit + TIE
    return constraint.limit


def values_and_weights(
    constraint: Constraint, delivered: Delivered, inside: Bools | None = None
) -> tuple[Floats, Floats]:
    """Return each row's part in the constraint's figure. Higher is better, so a bill is negated.

    `inside` marks the rows of the constraint's segment, if it has one.
    """
    weights = np.ones(len(delivered.cost))
    if constraint.seconds:
        assert delivered.seconds is not None
        return delivered.shares @ (delivered.seconds <= constraint.seconds), weights
    if constraint.figure == "bill_share":
        return -delivered.cost, delivered.baseline_cost
    if inside is not None:
        weights = weights * inside
    return delivered.change * weights, weights


def by_group(values: Floats, groups: Ints) -> Floats:
    """(..., groups): the sums over the last axis."""
    sums = np.zeros((*values.shape[:-1], groups.max(initial=-1) + 1))
    np.add.at(sums.T, groups, values.T)
    return sums


def margin(constraint: Constraint, delivered: Delivered, inside: Bools | None = None) -> Floats:
    """Return how far each row is on the good side of the limit, in the figure's own unit."""
    values, weights = values_and_weights(constraint, delivered, inside)
    return values - lower_limit(constraint) * weights
