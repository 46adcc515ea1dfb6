"""Runs the paper's protocol on an outcome table: every family is cross-validated, and the best wins."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from regime import formats
from regime.arrays import Floats
from regime.errors import InputError
from regime.memory import remembered
from regime.paper import validation
from regime.paper.families import pools
from regime.paper.families.base import Family, Inputs, TrainingRows, best_action
from regime.paper.features import rationale_blocks, textvqa_inputs
from regime.paper.validation import (
    FOLDS,
    Fold,
    SeedLosses,
    cross_validate,
    inner_losses,
    inner_picks,
    outer_folds,
    over_folds,
)
from regime.runtime.names import TEXT, sources_of
from regime.table.loss import Losses
from regime.table.outcomes import CostImbalance, Outcomes, cost_imbalance
from regime.theory import lattice
from regime.theory.diagnostics import RIGHT_FROM, Diagnosis, Measurements, diagnose
from regime.theory.measurements import best_scorer, feature_block, measure

_FEWEST_ROWS = 2 * FOLDS
_COVERAGES = (0.2, 0.3, 0.4)  # the values of q at which the paper checks its prediction


@dataclass(frozen=True)
class PaperResults:
    """The verdict's figures, and the facts that its notes state. `report.notes.paper` words those."""

    figures: dict[str, Any]  # under their keys in verdict.json
    reading_notes: tuple[str, ...]  # `Outcomes.notes`
    cost_imbalance: CostImbalance | None
    ignored_text: bool
    ignored_groups: bool
    has_signals: bool


@dataclass(frozen=True)
class _Standing:
    """How one family did in cross-validation."""

    name: str
    level: int
    losses: SeedLosses

    @property
    def loss(self) -> float:
        return self.losses.loss

    def to_dict(self) -> dict[str, Any]:
        return {"class": self.level, **asdict(self.losses)}


def evaluate(
    outcomes: Outcomes,
    losses: Losses,
    *,
    pool: str = "canonical",
    added: Sequence[Family] = (),
    auto_pick: bool = False,
    baselines: bool = False,
    cart: bool = False,
    coverages: bool = False,
    jobs: int = -1,
) -> PaperResults:
    """Work out the paper's verdict on a table.

    The `added` families compete with the pool's, and lose a tie. The ablations that `baselines` and
    `cart` ask for are reported, but cannot be chosen.
    """
    if len(outcomes) < _FEWEST_ROWS:
        raise InputError(
            f"too few rows: the table has {len(outcomes)}, and {FOLDS} folds need {_FEWEST_ROWS}"
        )
    pools.check_names([family.name for family in added])
    ablations: list[Family] = []
    if pool == "textvqa":
        inputs = textvqa_inputs(outcomes)
        features = feature_block(outcomes.signals.select_dtypes(float))
        papers = pools.textvqa(outcomes.direct, outcomes.actions.index("ocr"))
    else:
        features = feature_block(outcomes.signals)
        inputs = Inputs(features, feature_block(outcomes.priors))
        papers = pools.canonical(outcomes.direct, has_prior=bool(inputs.priors.size))
        if cart:
            ablations += pools.CART
        if baselines:
            ablations += pools.BASELINES
    evidence = TrainingRows(inputs, losses.matrix, outcomes.correct)

    # Each group is remembered apart, so that adding a family does not refit the boosted trees.
    # The added ones go first, so that a faulty one fails early.
    added_parts = [
        cross_validate(evidence, [family], jobs, f"The folds of {family.name}") for family in added
    ]
    contenders = [*papers, *added]
    parts = np.hstack([cross_validate(evidence, papers, jobs), *added_parts])
    standings = _standings(contenders, parts)
    reported = list(standings)
    if ablations:
        ablation_parts = cross_validate(evidence, ablations, jobs, "The ablations' folds")
        reported += _standings(ablations, ablation_parts)

    best_by_class = {
        level: _best([standing for standing in standings if standing.level == level])
        for level in sorted({standing.level for standing in standings})
    }
    winner, runner_up = sorted(best_by_class.values(), key=lambda standing: standing.loss)[:2]
    gain = best_by_class[lattice.FIXED].loss - winner.loss
    best_fixed = outcomes.actions[best_action(losses.matrix)]

    with threadpool_limits(1):
        measured = remembered(measure, features, outcomes.correct[:, outcomes.direct])
    theory = partial(_diagnose, outcomes, losses.matrix, measured)
    by_coverage = nested = oracle = None
    if coverages:
        by_coverage = {str(q): theory(q).predicted_class for q in _COVERAGES}
    if auto_pick:
        nested = _auto_pick(outcomes, features, evidence, contenders, parts, jobs)
    if pool == "aokvqa":
        oracle = _rationale_oracle(outcomes, evidence, jobs)
    figures = {
        "format": formats.VERDICT,
        "protocol": "paper",
        "n": len(outcomes),
        "actions": list(outcomes.actions),
        "weights": losses.weights._asdict(),
        "chosen": _chosen(outcomes, winner, best_fixed),
        "best_fixed": best_fixed,
        "gain": {"estimate": gain, "low": None, "high": None},
        "certified": None,
        "rows_needed": None,
        "classes": {str(level): best.name for level, best in best_by_class.items()},
        "margin": runner_up.loss - winner.loss,
        "families": {standing.name: standing.to_dict() for standing in reported},
        "seeds": list(validation.SEEDS),
        "added": [family.name for family in added],
        "ablations": [family.name for family in ablations],
        **theory().to_dict(),
        "coverages": by_coverage,
        "auto_pick": nested,
        "oracle": oracle,
    }
    return PaperResults(
        figures,
        reading_notes=outcomes.notes,
        cost_imbalance=cost_imbalance(outcomes, losses.weights),
        ignored_text=TEXT in outcomes.signals and pool != "textvqa",
        ignored_groups=outcomes.grouped,
        has_signals=bool(outcomes.signals.size),
    )


def _standings(families: Sequence[Family], parts: Floats) -> list[_Standing]:
    return [
        _Standing(family.name, family.level, SeedLosses.of(column))
        for family, column in zip(families, parts.T, strict=True)
    ]


def _best(standings: Sequence[_Standing]) -> _Standing:
    """Return the one of lowest loss. The first wins a tie."""
    return min(standings, key=lambda standing: standing.loss)


def _diagnose(
    outcomes: Outcomes, losses: Floats, measured: Measurements, q: float = 0.3
) -> Diagnosis:
    direct_correct = outcomes.correct[:, outcomes.direct]
    return diagnose(measured, losses, direct_correct, outcomes.direct, outcomes.actions, q=q)


def _chosen(outcomes: Outcomes, winner: _Standing, best_fixed: str) -> dict[str, Any]:
    """Describe the winner. A fixed action needs no source, and any other family reads them all."""
    needs = []
    action = None
    if winner.level == lattice.FIXED:
        roles = {"direct": outcomes.actions[outcomes.direct], "best_fixed": best_fixed}
        action = roles.get(winner.name, winner.name)
    else:
        read = set().union(*(sources_of(signal, outcomes.actions) for signal in outcomes.signals))
        needs = [source for source in outcomes.sources if source in read]
    return {
        "class": winner.level,
        "family": winner.name,
        "needs": needs,
        "action": action,
        "loss": winner.loss,
    }


def _auto_pick(
    outcomes: Outcomes,
    features: Floats,
    evidence: TrainingRows,
    families: Sequence[Family],
    parts: Floats,
    jobs: int,
) -> dict[str, Any]:
    """Appendix F.3: pick a family by inner folds, with and without the diagnostic's veto on Π2.

    The pick's refit on a fold's training rows is the one already in `parts`.
    """
    work = partial(_inner_fold, outcomes, features)
    results = list(over_folds(work, outer_folds(evidence, families), jobs, "Auto-pick"))
    inner = np.array([losses for losses, _ in results])
    viable = np.array([is_viable for _, is_viable in results])
    is_instance_level = np.array([family.level == lattice.INSTANCE_LEVEL for family in families])
    vetoed = ~viable[:, None] & is_instance_level
    return {
        "unrestricted": _picked(families, parts, inner),
        "restricted": _picked(families, parts, np.where(vetoed, np.inf, inner)),
        "folds_restricted": int((~viable).sum()),
    }


def _picked(families: Sequence[Family], parts: Floats, inner: Floats) -> dict[str, Any]:
    """Return the loss of taking each fold's lowest `inner` loss, and how often that takes what."""
    picks = inner_picks(inner)
    classes = Counter(str(families[pick].level) for pick in picks)
    names = Counter(families[pick].name for pick in picks)
    return {
        **asdict(SeedLosses.of(parts[np.arange(len(picks)), picks])),
        "classes": dict(sorted(classes.items())),
        "families": dict(names.most_common()),
    }


def _inner_fold(outcomes: Outcomes, features: Floats, fold: Fold) -> tuple[Floats, bool]:
    """Return each family's inner loss, and whether the training rows' diagnostic allows Π2."""
    seen = outcomes.take(fold.train)
    is_right = seen.correct[:, seen.direct] >= RIGHT_FROM
    alpha, score = remembered(best_scorer, features[fold.train], is_right)
    theory = _diagnose(seen, fold.evidence.losses[fold.train], Measurements(alpha, score, {}))
    n_min = theory.diagnostics.n_min
    return inner_losses(fold), n_min is not None and len(seen) >= n_min


def _rationale_oracle(outcomes: Outcomes, evidence: TrainingRows, jobs: int) -> dict[str, Any]:
    """Table 4: what gold rationales would add, as more features and as a gate."""

    def best(inputs: Inputs, families: Sequence[Family]) -> dict[str, Any]:
        parts = cross_validate(replace(evidence, inputs=inputs), families, jobs)
        winner = _best(_standings(families, parts))
        return {"family": winner.name, **winner.to_dict()}

    features = evidence.inputs.features
    fires = outcomes.oracles[["oracle.fires"]].to_numpy(float)
    rows = {
        name: best(Inputs(np.hstack((features, block)), fires), pools.INSTANCE)
        for name, block in rationale_blocks(outcomes.oracles).items()
    }
    rows["rationale gate"] = best(Inputs(features, fires), [pools.rationale_gate(outcomes.direct)])
    return {"deployable": False, "fires": float(fires.mean()), "rows": rows}
