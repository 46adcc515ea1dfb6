"""The paper's theorems, as formulas. docs/why/theory.md explains them.

`losses` is always (n, actions). *Direct* is the cheapest action that answers, and q is the share of
its answers that are handed over to a *fallback*. α is the AUC with which signals predict that
direct is right. α_min is the α at which handing over breaks even, and β is α − α_min.
"""

import math
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats, Ints
from regime.theory import lattice

_ROUNDING = 1e-12
# Corollary 1's thresholds, below which nothing is left for a controller to gain.
_NEGLIGIBLE_MASS = 0.02
_NEGLIGIBLE_GAIN = 0.005


class Residual(NamedTuple):
    """What the best fixed action leaves to be gained."""

    mass: float  # P(R): the share of rows on which some action beats the best fixed one
    oracle_gain: float  # what always taking the best action would gain
    bound: float  # Theorem 1: no controller gains more


class Cell(NamedTuple):
    """One region g of a partition."""

    share: float  # p_g
    action: int  # the best action inside it
    gap: float  # γ_g: that action's lead over the best fixed one, inside the cell
    variance: float  # the largest of any action's loss, inside the cell


def residual(losses: Floats) -> Residual:
    """Theorem 1: how much any controller can gain over the best fixed action."""
    best_fixed = losses.mean(axis=0).argmin()
    lead = losses[:, best_fixed] - losses.min(axis=1)
    mass = float((lead > _ROUNDING).mean())
    return Residual(mass, float(lead.mean()), mass * float(lead.max()))


def break_even_auc(right: float, wrong: float, fallback: float) -> float:
    """Lemma 1's α_min, from direct's mean loss when right and when wrong, and the fallback's."""
    if abs(wrong - right) <= _ROUNDING:
        return 1.0
    return min(max((fallback - right) / (wrong - right), 0.0), 1.0)


def auc_margin(alpha: float, alpha_min: float) -> float:
    """Lemma 1's β."""
    return alpha - alpha_min


def viability_threshold(alpha: float, beta: float, q: float = 0.3, delta: float = 0.05) -> float:
    """Theorem 2's n_min before rounding; infinite without a positive margin."""
    if beta <= 0:
        return math.inf
    return 2 * alpha * (1 - alpha) * math.log(2 / delta) / (q * beta**2)


def n_min(alpha: float, beta: float, q: float = 0.3, delta: float = 0.05) -> int | None:
    """Theorem 2: the rows that suffice to know the sign of an instance-level gain."""
    if beta > 0:
        return math.ceil(viability_threshold(alpha, beta, q, delta))
    return None


def n_lower_bound(alpha_min: float, beta: float, q: float = 0.3, delta: float = 0.05) -> int | None:
    """Proposition 1, with its proof's constant: no test needs fewer rows. None outside its range."""
    if not (0 < beta <= min(alpha_min, 1 - alpha_min) / 2 and delta < 1 / 8):
        return None
    return math.ceil(alpha_min * (1 - alpha_min) * math.log(1 / (4 * delta)) / (2 * q * beta**2))


def instance_ceiling(beta: float, right: float, wrong: float, q: float = 0.3) -> float:
    """Return C_Π2: the most that deciding input by input can gain over always taking direct.

    `right` and `wrong` are direct's mean loss when it is right, and when it is wrong.
    """
    return q * max(beta, 0.0) * max(wrong - right, 0.0)


def anatomy(losses: Floats, cells: Ints) -> list[Cell]:
    """Theorem 3's terms for each cell of a partition."""
    fixed = int(losses.mean(axis=0).argmin())
    terms = []
    for cell in np.unique(cells):
        inside = losses[cells == cell]
        means = inside.mean(axis=0)
        best = int(means.argmin()) if means[fixed] - means.min() > _ROUNDING else fixed
        gap = float(means[fixed] - means[best])
        variance = float(inside.var(axis=0).max())
        terms.append(Cell(len(inside) / len(losses), best, gap, variance))
    return terms


def partition_gain(cells: list[Cell]) -> float:
    """Theorem 3's Σ p_g γ_g. Its largest value over some partitions is the ceiling C_Π1."""
    return sum(cell.share * cell.gap for cell in cells)


def cell_sample_bound(
    cell: Cell, largest_loss: float, actions: int, delta: float = 0.05, folds: int = 5
) -> int | None:
    """Theorem 3: rows after which a router does no worse than the fixed action in this cell."""
    if cell.gap <= 0:
        return None
    occupancy = 8 * math.log(2 / delta)
    spread = 16 * cell.variance + 8 / 3 * largest_loss * cell.gap
    concentration = spread * math.log(4 * actions / delta) / cell.gap**2
    return math.ceil(folds / (folds - 1) * max(occupancy, concentration) / cell.share)


def selection_bound(
    largest_loss: float, classes: int, training_rows: float, folds: int = 5
) -> float:
    """Theorem 4: how far the class that inner cross-validation picks may trail the best one."""
    return 4 * largest_loss * math.sqrt(math.log(2 * classes) / (training_rows / folds))


def predict_class(
    rows: int,
    left: Residual,
    needed: int | None,
    partition: float,
    instance: float,
) -> tuple[int, str]:
    """Corollary 1: return the class of controller that the table supports, and its regime.

    The regime says what limits the class: little to gain (`residual`), weak signals (`marginless`),
    too few rows (`variance`), or none of these (`viable`). `needed` is n_min, or None where β ≤ 0.
    `partition` and `instance` are the ceilings on those two classes' gains.
    """
    little_to_gain = left.oracle_gain < _NEGLIGIBLE_GAIN and partition < _NEGLIGIBLE_GAIN
    if left.mass < _NEGLIGIBLE_MASS and little_to_gain:
        return lattice.FIXED, "residual"
    coarse = lattice.PARTITION if partition > 0 else lattice.FIXED
    if needed is None:
        return coarse, "marginless"
    if rows < needed:
        return coarse, "variance"
    if instance >= partition and instance > 0:
        return lattice.INSTANCE_LEVEL, "viable"
    return coarse, "viable"
