"""The paper's Appendix E: three experiments whose truth is known."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from regime.paper.families import instance, partition
from regime.paper.families.base import Family, Inputs, Learner, TrainingRows
from regime.paper.families.gated import Gate, Thresholds, out_of_fold
from regime.paper.families.pools import BEST_FIXED
from regime.paper.generator import STRONG_CLUSTERS, WEAK_CLUSTERS, SyntheticRows, draw
from regime.parallel import run_jobs
from regime.theory.bounds import viability_threshold
from regime.theory.lattice import INSTANCE_LEVEL, PARTITION, PRIOR_GATED

# The paper's settings.
_SEEDS = (42, 73, 104)
_DIRECT = 0
_DEFER = 2
_OTHER_LOSSES = (0.55, 0.32, 0.70)  # of retrieve, defer and abstain
_MARGINS = (0.05, 0.1, 0.2)  # E.1's values of β
_RELIABLE = 0.95  # E.1's rate of right signs, 1 − δ
_SMOOTH_BESIDE_A_PRIOR = 1.6  # in E.3

_LOGISTIC = Learner("mozannar_1", INSTANCE_LEVEL, partial(instance.mozannar, strength=1))
_TAILS = Thresholds(low=-1, below=_DEFER, high=1, above=_DIRECT)
_GATE = Gate("gate", PRIOR_GATED, _TAILS, _LOGISTIC, fewest_rows=10)

_Cell = tuple[int, float]  # of an experiment's grid: the rows, and the strength of a signal


def bernstein(alpha: float = 0.75, q: float = 0.3, runs: int = 4000) -> dict[str, Any]:
    """E.1: how often the estimated tail precision falls on the right side of break-even."""
    sizes = [20, 30, 50, 80, 130, 200, 320, 500, 800, 1300, 2000, 3200, 5000, 8000]
    curves = []
    for beta in _MARGINS:
        random = np.random.default_rng(0)
        rates = []
        for rows in sizes:
            tail_rows = max(int(q * rows), 1)
            precision = random.binomial(tail_rows, alpha, runs) / tail_rows
            rates.append(float((precision > alpha - beta).mean()))
        # The curves are not monotone, so the crossing is where one stays reliable.
        crossing = next(rows for index, rows in enumerate(sizes) if min(rates[index:]) >= _RELIABLE)
        n_min = viability_threshold(alpha, beta, q)
        curves.append({"beta": beta, "n_min": n_min, "crossing": crossing, "rates": rates})
    return {"rows": sizes, "curves": curves}


def phases() -> dict[str, Any]:
    """E.2: Π1 against Π2, as a smooth signal grows beside a fixed cluster structure."""
    return _grid(phase_cell, (150, 300, 600, 1200, 2400, 4800), (0, 0.5, 1, 1.6, 2.4, 3.5))


def prior() -> dict[str, Any]:
    """E.3: Π3 against the lower classes, as its prior says more."""
    return _grid(prior_cell, (300, 600, 1200, 2400, 4800), (0, 0.5, 1, 1.5, 2.5, 4))


def phase_cell(cell: _Cell) -> dict[str, Any]:
    """Run E.2 at one number of rows and one strength of the smooth signal."""
    rows, smooth = cell
    return _contest(cell, lambda random: draw(random, rows, smooth, STRONG_CLUSTERS))


def prior_cell(cell: _Cell) -> dict[str, Any]:
    """Run E.3 at one number of rows and one strength of the prior."""
    rows, strength = cell

    def generate(random: np.random.Generator) -> SyntheticRows:
        return draw(random, rows, _SMOOTH_BESIDE_A_PRIOR, WEAK_CLUSTERS, strength)

    return _contest(cell, generate, gates=(_GATE,))


def _grid(
    work: Callable[[_Cell], dict[str, Any]], sizes: tuple[int, ...], strengths: tuple[float, ...]
) -> dict[str, Any]:
    """Run an experiment at every pair of a size and a strength, on all cores."""
    cells = list(product(sizes, strengths))
    return {"cells": list(run_jobs(work, cells, jobs=-1, description="Cells"))}


def _contest(
    cell: _Cell,
    generate: Callable[[np.random.Generator], SyntheticRows],
    gates: tuple[Family, ...] = (),
) -> dict[str, Any]:
    """Compare one family of each class by flat five-fold loss, averaged over three data sets.

    The lower class wins a tie.
    """
    rows, strength = cell
    by_seed = []
    for seed in _SEEDS:
        drawn = generate(np.random.default_rng(seed))
        losses = np.column_stack((~drawn.right, np.tile(_OTHER_LOSSES, (rows, 1))))
        evidence = TrainingRows(Inputs(drawn.features, drawn.prior[:, None]), losses, 1 - losses)
        kmeans = Learner("kmeans_4", PARTITION, partial(partition.kmeans, k=4, seed=seed))
        families = (BEST_FIXED, kmeans, _LOGISTIC, *gates)  # in the order of their classes
        decided = (out_of_fold(family, evidence, folds=5, seed=seed) for family in families)
        by_seed.append([losses[np.arange(rows), actions].mean() for actions in decided])
    means = np.mean(by_seed, axis=0).round(6)
    by_class = {str(level): loss for level, loss in enumerate(means.tolist())}
    return {"rows": rows, "strength": strength, "losses": by_class, "winner": int(means.argmin())}
