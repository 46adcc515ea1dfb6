"""Measures the premises of the paper's diagnostics on the table that a choice was made from.

*Direct* is the cheapest action that answers, unless the table names one `direct`.
`regime.theory.diagnostics` has the theorems themselves.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from regime.arrays import Floats, Ints
from regime.parallel import one_thread
from regime.runtime.pricing import unpaid
from regime.selection import split
from regime.selection.choice import ControllerChoice
from regime.table.outcomes import Outcomes
from regime.theory.diagnostics import Diagnostics, Measurements, least_trusted

_CELL_ROWS = 3  # as in the paper's routers, a smaller cell takes the best fixed action


@dataclass(frozen=True)
class FallbackFigures:
    """Whether direct's least trusted answers are wrong often enough to hand them to this action."""

    action: str
    break_even: float  # the share of them that must be wrong
    tail_precision: float  # the share that is
    clears: bool
    gain_over_direct: float


@dataclass(frozen=True)
class PointFigures:
    """What knowing every outcome would gain over the best fixed action, after paying for some sources."""

    needs: list[str]
    oracle_gain: float


@dataclass(frozen=True)
class Premises:
    """What the theory takes for granted, as measured. Both ceilings are over the best fixed action."""

    fallbacks: list[FallbackFigures]
    partition_ceiling: float  # out of fold, where the paper's is in sample
    instance_ceiling: float | None  # the paper's is over direct
    points: list[PointFigures]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def measure_signals(outcomes: Outcomes) -> Measurements:
    """Fit the models that the diagnostics need: whether direct is right, and clusters of the rows.

    This is the slow part, and it depends on no weight.
    """
    from regime.theory.measurements import feature_block, measure

    groups = outcomes.groups if outcomes.grouped else None
    direct_correct = outcomes.correct[:, outcomes.direct]
    with one_thread():  # only now, since that import brings thread pools of its own
        return measure(feature_block(outcomes.signals), direct_correct, groups)


def premises(
    choice: ControllerChoice, measured: Measurements, diagnostics: Diagnostics
) -> Premises:
    """Measure what handing over, partitioning and each set of calls could gain on this table."""
    losses = choice.losses
    outcomes = choice.table.outcomes
    folds = split.folds(outcomes.groups)
    partition_gains = [cross_fitted_gain(losses, cells, folds) for cells in measured.cells.values()]

    instance_ceiling = None
    if diagnostics.instance_ceiling is not None:
        mean_losses = losses.mean(axis=0)
        best_fixed_over_direct = float(mean_losses[outcomes.direct] - mean_losses.min())
        instance_ceiling = max(diagnostics.instance_ceiling - best_fixed_over_direct, 0.0)

    points = dict.fromkeys(reader.needs for reader in choice.shortlist.readers)
    return Premises(
        fallbacks=_fallbacks(choice, measured.score, diagnostics),
        partition_ceiling=max([0.0, *partition_gains]),
        instance_ceiling=instance_ceiling,
        points=[PointFigures(list(needs), _oracle_gain(choice, needs)) for needs in points],
    )


def cross_fitted_gain(losses: Floats, cells: Ints, folds: Ints) -> float:
    """Return a partition's gain over the best fixed action, with each cell's action chosen out of fold."""
    cell_count = int(cells.max()) + 1
    realised = np.empty(len(losses))
    for fold in range(split.FOLDS):
        train = folds != fold
        test = np.flatnonzero(folds == fold)
        totals = np.column_stack(
            [np.bincount(cells[train], loss, cell_count) for loss in losses[train].T]
        )
        large_enough = np.bincount(cells[train], minlength=cell_count) >= _CELL_ROWS
        action_of_cell = np.where(large_enough, totals.argmin(axis=1), totals.sum(axis=0).argmin())
        realised[test] = losses[test, action_of_cell[cells[test]]]
    return float(losses.mean(axis=0).min() - realised.mean())


def _oracle_gain(choice: ControllerChoice, needs: tuple[str, ...]) -> float:
    """Return the gain over the best fixed action of choosing in hindsight, once `needs` ran."""
    outcomes = choice.table.outcomes
    weights = choice.weights
    ran = np.isin(outcomes.sources, needs)
    still_to_pay = unpaid(outcomes.cost, ran[: len(outcomes.actions)])
    from_here = weights.loss(outcomes.correct, outcomes.risk, still_to_pay)
    oracle_loss = from_here.min(axis=1) + weights.cost * (outcomes.source_cost @ ran)
    return float(choice.losses.mean(axis=0).min() - oracle_loss.mean())


def _fallbacks(
    choice: ControllerChoice, score: Floats | None, diagnostics: Diagnostics
) -> list[FallbackFigures]:
    """Return the figures of every action but direct, unless a wrong answer loses no more than a right one."""
    loss_right = diagnostics.loss_right
    loss_wrong = diagnostics.loss_wrong
    precision = diagnostics.tail_precision
    if score is None or precision is None or loss_right is None or loss_wrong is None:
        return []
    if loss_wrong <= loss_right:
        return []
    outcomes = choice.table.outcomes
    losses = choice.losses
    tail = least_trusted(score, diagnostics.q)
    fallbacks = []
    for index, action in enumerate(outcomes.actions):
        if index == outcomes.direct:
            continue
        break_even = float((losses[:, index].mean() - loss_right) / (loss_wrong - loss_right))
        saved = (losses[tail, outcomes.direct] - losses[tail, index]).sum() / len(losses)
        fallbacks.append(
            FallbackFigures(action, break_even, precision, precision > break_even, float(saved))
        )
    return fallbacks
