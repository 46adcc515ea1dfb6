"""From an outcome table to the paper's verdict.json."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from threadpoolctl import threadpool_limits

from regime import formats
from regime.arrays import Floats
from regime.errors import InputError
from regime.memory import remembered
from regime.paper import validation
from regime.paper.families import pools
from regime.paper.families.base import Evidence, Family, Inputs, best_action
from regime.paper.validation import (
    FOLDS,
    Fold,
    cross_validate,
    inner_losses,
    outer_folds,
    over_folds,
    over_seeds,
    picked,
)
from regime.runtime.names import TEXT, sources_of
from regime.table.loss import Losses
from regime.table.outcomes import Outcomes, cost_warnings
from regime.theory.diagnostics import Measurements, diagnose
from regime.theory.measurements import best_scorer, feature_block, measure

_FEWEST_ROWS = 2 * FOLDS
_COVERAGES = (0.2, 0.3, 0.4)
_OVERLAP_STATISTICS = [
    f"oracle.{name}"
    # The paper's block has the count twice.
    for name in (
        "overlap",
        "overlap_count",
        "overlap_count",
        "overlap_share",
        "length_ratio",
        "tfidf_cosine",
    )
]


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
) -> dict[str, Any]:
    """The paper's verdict on a table.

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
    evidence = Evidence(inputs, losses.matrix, outcomes.correct)

    # Each group is remembered apart, so that adding a family does not refit the boosted trees.
    # The added ones go first, so that a faulty one fails early.
    added_parts = [
        cross_validate(evidence, [family], jobs, f"The folds of {family.name}") for family in added
    ]
    contenders = [*papers, *added]
    parts = np.hstack([cross_validate(evidence, papers, jobs), *added_parts])
    families = _scores(contenders, parts)
    if ablations:
        ablation_parts = cross_validate(evidence, ablations, jobs, "The ablations' folds")
        families |= _scores(ablations, ablation_parts)

    def loss_of(name: str) -> float:
        return float(families[name]["loss"])

    classes = {
        str(level): min((f.name for f in contenders if f.level == level), key=loss_of)
        for level in sorted({family.level for family in contenders})
    }
    winner, runner_up = sorted(classes.values(), key=loss_of)[:2]
    loss = loss_of(winner)
    best_fixed = outcomes.actions[best_action(losses.matrix)]

    with threadpool_limits(1):
        measured = remembered(measure, features, outcomes.correct[:, outcomes.direct])
    theory = partial(_diagnose, outcomes, losses.matrix, measured)
    return {
        "format": formats.VERDICT,
        "protocol": "paper",
        "n": len(outcomes),
        "actions": list(outcomes.actions),
        "weights": losses.weights._asdict(),
        "chosen": _chosen(outcomes, winner, families[winner], best_fixed),
        "best_fixed": best_fixed,
        "gain": {"estimate": families[classes["0"]]["loss"] - loss, "low": None, "high": None},
        "certified": None,
        "rows_needed": None,
        "classes": classes,
        "margin": families[runner_up]["loss"] - loss,
        "families": families,
        "seeds": list(validation.SEEDS),
        "added": [family.name for family in added],
        "ablations": [family.name for family in ablations],
        **theory(),
        "coverages": {str(q): theory(q)["predicted_class"] for q in _COVERAGES}
        if coverages
        else None,
        "auto_pick": _auto_pick(outcomes, features, evidence, contenders, parts, jobs)
        if auto_pick
        else None,
        "oracle": _rationale_oracle(outcomes, evidence, jobs) if pool == "aokvqa" else None,
        "notes": [
            *outcomes.notes,
            *cost_warnings(outcomes, losses.weights),
            *_notes(outcomes, pool),
        ],
    }


def _scores(families: Sequence[Family], parts: Floats) -> dict[str, dict[str, Any]]:
    return {f.name: {"class": f.level, **over_seeds(parts[:, i])} for i, f in enumerate(families)}


def _diagnose(
    outcomes: Outcomes, losses: Floats, measured: Measurements, q: float = 0.3
) -> dict[str, Any]:
    right = outcomes.correct[:, outcomes.direct]
    return diagnose(measured, losses, right, outcomes.direct, outcomes.actions, q=q)


def _chosen(
    outcomes: Outcomes, name: str, score: dict[str, Any], best_fixed: str
) -> dict[str, Any]:
    read = {
        source for signal in outcomes.signals for source in sources_of(signal, outcomes.actions)
    }
    named = {"direct": outcomes.actions[outcomes.direct], "best_fixed": best_fixed}
    return {
        "class": score["class"],
        "family": name,
        "needs": [source for source in outcomes.sources if source in read and score["class"]],
        "action": None if score["class"] else named.get(name, name),
        "loss": score["loss"],
    }


def _auto_pick(
    outcomes: Outcomes,
    features: Floats,
    evidence: Evidence,
    families: Sequence[Family],
    parts: Floats,
    jobs: int,
) -> dict[str, Any]:
    """Appendix F.3. The pick's refit on a fold's training rows is the one already in `parts`."""
    work = partial(_inner_fold, outcomes, features)
    results = list(over_folds(work, outer_folds(evidence, families), jobs, "Auto-pick"))
    inner, viable = (np.array(part) for part in zip(*results, strict=True))
    excluded = ~viable[:, None] & np.array([family.level == 2 for family in families])
    return {
        "unrestricted": picked(families, parts, inner),
        "restricted": picked(families, parts, np.where(excluded, np.inf, inner)),
        "folds_restricted": int((~viable).sum()),
    }


def _inner_fold(outcomes: Outcomes, features: Floats, fold: Fold) -> tuple[Floats, bool]:
    """Each family's inner loss, and whether the training rows' diagnostic allows Π2."""
    seen = outcomes.take(fold.train)
    alpha, score = remembered(
        best_scorer, features[fold.train], seen.correct[:, seen.direct] >= 0.5
    )
    theory = _diagnose(seen, fold.evidence.losses[fold.train], Measurements(alpha, score, {}))
    needed = theory["diagnostics"]["n_min"]
    return inner_losses(fold), needed is not None and len(seen) >= needed


def _rationale_oracle(outcomes: Outcomes, evidence: Evidence, jobs: int) -> dict[str, Any]:
    """Table 4."""

    def best(inputs: Inputs, families: Sequence[Family]) -> dict[str, Any]:
        scores = _scores(families, cross_validate(replace(evidence, inputs=inputs), families, jobs))
        name = min(scores, key=lambda name: scores[name]["loss"])
        return {"family": name, **scores[name]}

    features, fires = evidence.inputs.features, outcomes.oracles[["oracle.fires"]].to_numpy(float)
    rows = {
        name: best(Inputs(np.hstack((features, block)), fires), pools.INSTANCE)
        for name, block in rationale_blocks(outcomes.oracles).items()
    }
    rows["rationale gate"] = best(Inputs(features, fires), [pools.rationale_gate(outcomes.direct)])
    return {"deployable": False, "fires": float(fires.mean()), "rows": rows}


def _notes(outcomes: Outcomes, pool: str) -> Iterator[str]:
    if TEXT in outcomes.signals and pool != "textvqa":
        yield f"The paper's protocol ignores free text: {TEXT} was not used."
    if outcomes.grouped:
        yield "The paper's protocol ignores groups, so related rows can fall in different folds."
    if not outcomes.signals.size:
        yield "The table has no signals, so every family is a fixed action."


def textvqa_inputs(outcomes: Outcomes) -> Inputs:
    """Numbers as they are; each word of a `*.tags` column as an indicator. OCR confidence is first."""

    def block(signals: pd.DataFrame) -> sparse.csr_matrix:
        numbers = signals.select_dtypes(float).fillna(0).to_numpy()
        tags: Iterable[str] = (name for name in signals if name != TEXT and name.endswith(".tags"))
        words = [
            CountVectorizer(analyzer=str.split, binary=True).fit_transform(signals[t]) for t in tags
        ]
        return sparse.hstack([sparse.csr_matrix(numbers), *words], format="csr")

    return Inputs(block(outcomes.signals), block(outcomes.priors))


def rationale_blocks(oracles: pd.DataFrame) -> dict[str, Floats]:
    """Table 4's ever richer views of the gold rationales, each to be added to the signals."""
    words = TfidfVectorizer(
        max_features=200, ngram_range=(1, 2), min_df=3, max_df=0.9, stop_words="english"
    )
    return {
        "overlap flag": oracles[["oracle.overlap"]].to_numpy(float),
        "overlap statistics": oracles[_OVERLAP_STATISTICS].to_numpy(float),
        "rationale TF-IDF": np.asarray(words.fit_transform(oracles["oracle.rationales"]).toarray()),
    }
