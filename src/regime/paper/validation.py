"""The paper's cross-validation: five folds by five seeds, neither stratified nor grouped.

A fold's *part* is its test rows' share of the mean loss over all rows, so a seed's parts add up to its loss.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from joblib import Memory
from sklearn.model_selection import KFold

from regime.arrays import Floats, Ints
from regime.memory import in_use, remembering
from regime.paper.families.base import Family, TrainingRows
from regime.paper.families.gated import out_of_fold
from regime.parallel import run_jobs

SEEDS = (42, 73, 104, 135, 166)
FOLDS = 5
_DIGITS = 12  # losses that agree this far are tied
Result = TypeVar("Result")


@dataclass(frozen=True)
class Fold:
    """One outer fold, with all that a worker needs for it."""

    evidence: TrainingRows
    families: Sequence[Family]
    seed: int
    train: Ints
    test: Ints


@dataclass(frozen=True)
class SeedLosses:
    """A family's pooled loss under each seed, with their mean and spread."""

    loss: float
    sd: float
    by_seed: list[float]

    @classmethod
    def of(cls, parts: Floats) -> "SeedLosses":
        """Add up one family's column of `cross_validate` by seed, and summarise the seeds."""
        by_seed = parts.reshape(len(SEEDS), FOLDS).sum(axis=1)
        return cls(
            loss=round(float(by_seed.mean()), _DIGITS),
            sd=round(float(by_seed.std()), _DIGITS),
            by_seed=by_seed.round(_DIGITS).tolist(),
        )


def outer_folds(evidence: TrainingRows, families: Sequence[Family]) -> list[Fold]:
    return [
        Fold(evidence, families, seed, train, test)
        for seed in SEEDS
        for train, test in KFold(FOLDS, shuffle=True, random_state=seed).split(evidence.losses)
    ]


def decide_fold(fold: Fold) -> Ints:
    """(families, test rows): the actions taken. Families get the test rows' inputs, never their outcomes."""
    seen = fold.evidence.take(fold.train)
    unseen = fold.evidence.inputs.take(fold.test)
    return np.array([family.fit(seen)(unseen) for family in fold.families])


def inner_losses(fold: Fold) -> Floats:
    """(families,): each one's pooled out-of-fold loss within the fold's training rows."""
    seen = fold.evidence.take(fold.train)
    actions = [
        out_of_fold(family, seen, folds=FOLDS, seed=fold.seed + 1) for family in fold.families
    ]
    return seen.losses[np.arange(len(seen)), actions].mean(axis=1)


def over_folds(
    work: Callable[[Fold], Result], folds: Sequence[Fold], jobs: int, description: str
) -> Iterator[Result]:
    """Run `work` on each fold in parallel.

    If a cache is in use, results that it holds are reused.
    """
    return run_jobs(
        partial(_with_memory, in_use(), work), folds, jobs=jobs, description=description
    )


def _with_memory(memory: Memory | None, work: Callable[[Fold], Result], fold: Fold) -> Result:
    """Run `work` on a fold, or read its result from the cache `memory` if that has it."""
    if memory is None:
        return work(fold)
    families = [family.identity for family in fold.families]
    key = (work, families, replace(fold, families=()))
    with remembering(memory):
        result: Result = memory.cache(_worked, ignore=["work", "fold"])(key, work, fold)
    return result


def _worked(key: object, work: Callable[[Fold], Result], fold: Fold) -> Result:
    """Run `work`.

    joblib caches this by `key` alone, since an added family's bytes differ between runs.
    """
    return work(fold)


def cross_validate(
    evidence: TrainingRows,
    families: Sequence[Family],
    jobs: int,
    description: str = "The paper's folds",
) -> Floats:
    """(outer folds, families): the test rows' part of the mean loss over all rows."""
    folds = outer_folds(evidence, families)
    decided = over_folds(decide_fold, folds, jobs, description)
    totals = [
        evidence.losses[fold.test, actions].sum(axis=1)
        for fold, actions in zip(folds, decided, strict=True)
    ]
    return np.array(totals) / len(evidence)


def inner_picks(inner: Floats) -> Ints:
    """Return the family of lowest `inner` loss, (outer folds, families), in each fold. The first wins a tie."""
    return inner.round(_DIGITS).argmin(axis=1)
