"""What an audit shows of a verdict, and audit.json's figures, for a sample of pairs."""

from typing import Any

import numpy as np

from regime.audit import findings
from regime.audit.coverage import LabelCoverage
from regime.audit.estimates import confusion
from regime.audit.findings import (
    AccuracyChange,
    AuditConclusion,
    BrokenFloor,
    Changed,
    RoundOutcome,
    TodaysChoice,
)
from regime.audit.items import ANOTHER_JUDGE
from regime.audit.pair_checks import VerdictCheck
from regime.audit.pair_sample import PairSample
from regime.audit.scale import AS_GOOD, CORRECT
from regime.certification import betting
from regime.certification.betting import Draws
from regime.runtime.certificate import Range


def is_overturned(coverage: LabelCoverage, sample: PairSample) -> bool:
    """Whether labels have overturned a verdict, and no later one has cleared itself.

    A later one must survive its audit. If a new grader chose it, it need only seem to meet the goal.
    """
    check = VerdictCheck.latest(sample, coverage.truth, coverage.pending)
    survives = check.survives()
    if survives is not None:
        return not survives
    design = sample.design
    seems_sound = all(limit.found and limit.allows(limit.found.estimate) for limit in check.checks)
    return design.overturned_before and not (design.new_grader and check.finished and seems_sound)


def pair_findings(
    coverage: LabelCoverage, sample: PairSample, today: TodaysChoice, *, describes: bool
) -> AuditConclusion:
    """Conclude an audit of pairs.

    The verdict's figures are of the study as it was sampled; the grader's, of today's grader.
    `describes` says whether the sample's rows still have their answers and groups.
    """
    design = sample.design
    check = VerdictCheck.latest(sample, coverage.truth, coverage.pending)
    outcome = None
    if check.finished:
        survives = check.survives()
        needed = check.labels_needed() if survives is None else None
        outcome = RoundOutcome(survives, _finding(check), bool(check.checks), needed)
    changed = None
    overturned = is_overturned(coverage, sample)
    if not describes:
        changed = Changed.ANSWERS_OR_GROUPS
    elif today.goal != design.goal:
        changed = Changed.GOAL
    elif overturned and sample.regraded_share(coverage.judged) > ANOTHER_JUDGE:
        changed = Changed.JUDGE
    estimates = {
        "of": "pairs",
        "round": check.number,
        "labels": len(coverage.truth),
        "confidence": 1 - check.delta,
        "chosen": design.chosen,
        "goal": findings.goal_figures(design.goal, check.accuracy_change, check.by_grader),
        **_of_the_grader(coverage, sample, check.delta),
    }
    return AuditConclusion(
        coverage,
        outcome,
        today,
        sampled_family=design.chosen,
        outdated_by=changed,
        overturned=overturned,
        estimates=estimates,
        yet_to_clear_itself=overturned and not (outcome and outcome.survives is False),
    )


def _finding(check: VerdictCheck) -> AccuracyChange | BrokenFloor:
    """Return what a finished round shows. It is of a segment if only floors are broken."""
    design = check.sample.design
    broken = next((limit for limit in check.checks if limit.status == "fails"), None)
    if broken and broken.segment and broken.found:
        return BrokenFloor(broken.segment, broken.found, broken.limit)
    return AccuracyChange(
        check.accuracy_change, design.goal, held_out=True, compared=design.compared
    )


def _of_the_grader(coverage: LabelCoverage, sample: PairSample, delta: float) -> dict[str, Any]:
    """Estimate the grader's confusion and its bias, on the answers that are in pairs."""
    scale = AS_GOOD if sample.design.better_offsets else CORRECT
    best = sample.best_grade
    chances = sample.chances()
    answers = coverage.judged[coverage.judged["key"].isin(coverage.truth.index)]
    distinct = answers.drop_duplicates("key")[["key", "loss"]]
    labels = coverage.blind[["key", "label"]].merge(distinct, on="key")
    weight = labels["key"].map(1 / chances / labels.groupby("key").size())
    shares = confusion(scale, labels["loss"], labels["label"], weight)

    errors = answers["key"].map(coverage.truth).clip(upper=best) - answers["value"].clip(upper=best)
    bias = {
        action: _mean_error(of_action.to_numpy(), delta).model_dump()
        for action, of_action in errors.dropna().groupby(answers["action"], sort=False)
    }
    return findings.confusion_figures(shares, list(scale.values)) | {"bias": bias}


def _mean_error(errors: np.ndarray, delta: float) -> Range:
    draws = Draws(errors.clip(-1, 1), np.ones(len(errors)), [(-1.0, 1.0), (1.0, 1.0)], (-1, 1))
    return betting.ranges([draws], [None], delta / 2)[0]
