"""Applies the paper's theorems to one table. docs/why/theory.md says what each figure means.

*Direct* is the paper's name for the cheapest action that answers. The *fallback* is what its least trusted
answers are handed to.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from regime.arrays import Floats, Ints
from regime.runtime.names import ABSTAIN
from regime.theory import bounds

RIGHT_FROM = 0.5  # the theory knows only right and wrong, so a score from here up counts as right
_ANATOMY_CELLS = 4  # as in the paper's Figure 4
_CLASSES_COMPARED = 3  # Π0 to Π2


@dataclass(frozen=True)
class Measurements:
    """What the signals say, whatever the weights. measurements.py makes them."""

    alpha: float | None  # None if direct is always right or always wrong, or nothing varies
    score: Floats | None  # (n,) the out-of-fold probability that direct is right
    cells: dict[int, Ints]  # for each number of KMeans cells, each row's cell


@dataclass(frozen=True)
class Diagnostics:
    """The theorems' figures. One that cannot be measured on this table is None."""

    residual_mass: float
    oracle_gain: float
    residual_bound: float
    alpha: float | None
    alpha_min: float | None
    beta: float | None
    n_min: int | None
    n_lower_bound: int | None
    tail_precision: float | None
    partition_ceiling: float
    instance_ceiling: float | None
    selection_bound: float
    loss_right: float | None  # direct's mean loss where it is right
    loss_wrong: float | None
    fallback: str
    q: float
    delta: float


@dataclass(frozen=True)
class CellFigures:
    """One cell of a partition, in Theorem 3's terms."""

    share: float
    action: str
    gap: float
    gain: float
    rows_needed: int | None


@dataclass(frozen=True)
class Diagnosis:
    """The theory's part of verdict.json, in both protocols."""

    predicted_class: int
    regime: str
    diagnostics: Diagnostics
    anatomy: list[CellFigures]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def diagnose(
    measured: Measurements,
    losses: Floats,
    direct_correct: Floats,
    direct: int,
    actions: tuple[str, ...],
    *,
    q: float = 0.3,
    delta: float = 0.05,
) -> Diagnosis:
    """Predict the class of controller that these losses, (n, actions), and signals support."""
    rows = len(losses)
    mean_losses = losses.mean(axis=0)
    largest_loss = float(losses.max())
    fallback = _fallback(mean_losses, direct, actions)
    is_right = direct_correct >= RIGHT_FROM
    loss_right = _mean_if_any(losses[is_right, direct])
    loss_wrong = _mean_if_any(losses[~is_right, direct])

    alpha_min = beta = n_min = n_lower_bound = instance_ceiling = tail_precision = None
    if loss_right is not None and loss_wrong is not None:
        alpha_min = bounds.break_even_auc(loss_right, loss_wrong, float(mean_losses[fallback]))
        if measured.alpha is not None and measured.score is not None:
            beta = bounds.auc_margin(measured.alpha, alpha_min)
            n_min = bounds.n_min(measured.alpha, beta, q, delta)
            n_lower_bound = bounds.n_lower_bound(alpha_min, beta, q, delta)
            instance_ceiling = bounds.instance_ceiling(beta, loss_right, loss_wrong, q)
            tail_precision = float((~is_right[least_trusted(measured.score, q)]).mean())

    residual = bounds.residual(losses)
    partitions = {count: bounds.anatomy(losses, cells) for count, cells in measured.cells.items()}
    partition_ceiling = max(map(bounds.partition_gain, partitions.values()), default=0.0)
    predicted_class, regime = bounds.predict_class(
        rows, residual, n_min, partition_ceiling, instance_ceiling or 0.0
    )
    training_rows = rows * 4 / 5  # in each of the paper's five folds
    diagnostics = Diagnostics(
        residual_mass=residual.mass,
        oracle_gain=residual.oracle_gain,
        residual_bound=residual.bound,
        alpha=measured.alpha,
        alpha_min=alpha_min,
        beta=beta,
        n_min=n_min,
        n_lower_bound=n_lower_bound,
        tail_precision=tail_precision,
        partition_ceiling=partition_ceiling,
        instance_ceiling=instance_ceiling,
        selection_bound=bounds.selection_bound(largest_loss, _CLASSES_COMPARED, training_rows),
        loss_right=loss_right,
        loss_wrong=loss_wrong,
        fallback=actions[fallback],
        q=q,
        delta=delta,
    )
    anatomy = [
        CellFigures(
            share=cell.share,
            action=actions[cell.action],
            gap=cell.gap,
            gain=cell.share * cell.gap,
            rows_needed=bounds.cell_sample_bound(cell, largest_loss, len(actions), delta),
        )
        for cell in partitions.get(_ANATOMY_CELLS, [])
    ]
    return Diagnosis(predicted_class, regime, diagnostics, anatomy)


def least_trusted(score: Floats, q: float) -> Ints:
    """Return the share q of the rows that have the lowest scores."""
    return lowest_first(score)[: max(int(q * len(score)), 1)]


def lowest_first(score: Floats) -> Ints:
    """Return the rows in order of score. Ties fall at random, not by table order."""
    return np.lexsort((np.random.default_rng(0).random(len(score)), score))


def _fallback(mean_losses: Floats, direct: int, actions: tuple[str, ...]) -> int:
    """Return the index of abstaining.

    If the table lacks it, return that of the best action but direct.
    """
    if ABSTAIN in actions:
        return actions.index(ABSTAIN)
    others = [action for action in range(len(actions)) if action != direct]
    return min(others, key=lambda action: mean_losses[action])


def _mean_if_any(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None
