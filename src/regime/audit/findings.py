"""What an audit shows of a verdict, and audit.json's figures for a sample of single answers.

`report.notes.audit` puts the findings into words.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import pandas as pd

from regime.arrays import Floats
from regime.audit import statistics
from regime.audit.coverage import LabelCoverage
from regime.audit.estimates import AuditRound, Estimate
from regime.audit.sample import CONTROLLER, AnswerSample
from regime.audit.scale import RISK
from regime.runtime.certificate import Range
from regime.runtime.goal import Goal, Segment

# Labels that enter the table move a threshold a little. Past this share of rows, it is another controller.
_REFITTED = 0.05
# Of a round: once so much has labels, it may overturn a verdict, though not yet confirm one.
ENOUGH_TO_OVERTURN = 0.5


class Changed(Enum):
    """What has changed since a sample was drawn, and so put it out of date."""

    ANSWERS = auto()
    ANSWERS_OR_GROUPS = auto()
    JUDGE = auto()  # or the grader
    GOAL = auto()
    WEIGHTS = auto()


class TodaysChoice(NamedTuple):
    """What the search chooses now, which may not be what was sampled."""

    chosen: str
    goal: Goal | None
    weights: dict[str, float]
    rerouted: float  # the share of rows that it decides differently

    def differs_from(self, chosen: str) -> bool:
        """Whether it is another controller than the sampled one, whose family is `chosen`."""
        return self.chosen != chosen or self.decides_differently

    @property
    def decides_differently(self) -> bool:
        """Whether it decides too many rows differently to be the sampled controller, refitted."""
        return self.rerouted > _REFITTED


@dataclass(frozen=True)
class AccuracyChange:
    """By the labels, the change of accuracy against a goal's baseline."""

    change: Range
    goal: Goal
    held_out: bool  # it is of the held-out rows, and not of the whole table
    compared: bool  # the grades compare each answer with the baseline's


@dataclass(frozen=True)
class BrokenFloor:
    """By the labels, a segment loses more on the held-out rows than its floor allows."""

    segment: Segment
    change: Range
    limit: float  # the least change that is allowed


@dataclass(frozen=True)
class Contest:
    """Without a goal, the chosen controller is set against the fixed actions."""

    chosen: str  # its family
    leader: str | None  # the best of those by the labels; None if the controller surely beats all


@dataclass(frozen=True)
class RiskUnderAGoal:
    """The labels are of risk, which a goal does not count."""


class RoundOutcome(NamedTuple):
    """What a finished round shows of the verdict that was sampled."""

    survives: bool | None
    finding: AccuracyChange | BrokenFloor | Contest | RiskUnderAGoal
    goal_at_stake: bool
    labels_needed: int | None


class AuditState(Enum):
    """How an audit bears on today's verdict."""

    OUT_OF_DATE = auto()
    OVERTURNED = auto()  # and so the search has chosen another controller since
    OF_AN_EARLIER_CONTROLLER = auto()
    UNFINISHED = auto()
    FINISHED = auto()  # a round is, and it is of today's controller


@dataclass(frozen=True)
class AuditConclusion:
    """What an audit that has labels comes to."""

    coverage: LabelCoverage
    outcome: RoundOutcome | None  # None until a round is finished
    today: TodaysChoice
    sampled_family: str
    outdated_by: Changed | None
    overturned: bool  # labels have overturned this verdict, or an earlier one
    estimates: dict[str, Any] | None  # under their keys in audit.json
    floors_untested: bool = False  # single answers test only the average
    yet_to_clear_itself: bool = False  # pairs overturned an earlier verdict, and not this one

    @property
    def state(self) -> AuditState:
        if self.outdated_by:
            return AuditState.OUT_OF_DATE
        if self.today.differs_from(self.sampled_family):
            if self.outcome and self.outcome.survives is False:
                return AuditState.OVERTURNED
            return AuditState.OF_AN_EARLIER_CONTROLLER
        if not self.outcome or (self.coverage.pending and self.outcome.survives is None):
            return AuditState.UNFINISHED
        return AuditState.FINISHED

    def figures(self) -> dict[str, Any]:
        """Return all of audit.json but its sentence."""
        figures = self.coverage.document()
        figures["overturned"] = self.overturned
        figures["estimates"] = self.estimates
        if self.state is AuditState.UNFINISHED:
            figures["labels_needed"] = len(self.coverage.pending)
        elif self.state is AuditState.FINISHED and self.outcome:
            figures["verdict_survives"] = self.outcome.survives
            figures["labels_needed"] = self.outcome.labels_needed
        return figures


def latest_look(
    coverage: LabelCoverage, sample: AnswerSample, delta: float
) -> tuple[AuditRound, bool]:
    """Return the round that speaks for the audit, and whether it is finished.

    Confirming a verdict part-way would spend confidence unaccounted for. A round that overturns it
    part-way counts as finished. A decision stands until a later round decides again.
    """
    truth = coverage.scale.loss(coverage.truth)

    def look(number: int) -> AuditRound:
        drawn = coverage.drawn[: sample.design.rounds[number - 1]]
        return AuditRound(sample, number, truth[truth.index.isin(drawn)], delta)

    def is_finished(round_: AuditRound) -> bool:
        if coverage.pending.isdisjoint(coverage.drawn[: round_.drawn]):
            return len(round_.truth) > 0
        return len(round_.truth) >= ENOUGH_TO_OVERTURN * round_.drawn and round_.survives() is False

    looks = [look(number) for number in range(1, len(sample.design.rounds) + 1)]
    finished = [round_ for round_ in reversed(looks) if is_finished(round_)]
    if not finished:
        return looks[-1], False
    decided = (round_ for round_ in finished if round_.survives() is not None)
    return next(decided, finished[0]), True


def safe_action(coverage: LabelCoverage, sample: AnswerSample, delta: float) -> str | None:
    """Return the single action to deliver, if labels have overturned a verdict on these grades."""
    design = sample.design
    if coverage.blind.empty:
        return design.safe_action
    look, finished = latest_look(coverage, sample, delta)
    survives = look.survives() if finished else None
    if survives is None:
        return design.safe_action
    return None if survives else look.leader()


def findings(
    coverage: LabelCoverage, sample: AnswerSample, delta: float, today: TodaysChoice
) -> AuditConclusion:
    """Conclude an audit of single answers. The estimates are of the study as it was sampled."""
    look, finished = latest_look(coverage, sample, delta)
    design = sample.design
    outcome = None
    if finished:
        survives = look.survives()
        needed = look.labels_needed() if survives is None else None
        outcome = RoundOutcome(survives, _finding(look), design.goal_at_stake, needed)
    # After a regrading, the estimates would be an earlier judge's under the name of today's.
    regraded = sample.regraded_share(coverage.judged)
    return AuditConclusion(
        coverage,
        outcome,
        today,
        sampled_family=design.chosen,
        outdated_by=what_changed(sample, coverage, today),
        overturned=safe_action(coverage, sample, delta) is not None,
        estimates=None if regraded else _estimates(look, coverage.blind),
        floors_untested=bool(today.goal and today.goal.protected),
    )


def confusion_figures(shares: Floats, names: list[str]) -> dict[str, Any]:
    """Return audit.json's `confusion` and `kappa`, from the shares of `estimates.confusion`."""
    by_judge = zip((*names, "unscored"), shares.tolist(), strict=True)
    scored = shares[:-1]
    return {
        "confusion": {judge: dict(zip(names, row, strict=True)) for judge, row in by_judge},
        "kappa": statistics.kappa(scored) if scored.any() else None,
    }


def goal_figures(goal: Goal, change: Range, by_judge: float) -> dict[str, Any]:
    """Return audit.json's `goal`: the change of accuracy by the labels, and by the judge."""
    return {
        "kind": goal.kind,
        "limit": goal.limit,
        "baseline": goal.baseline,
        "accuracy_change": {"judge": by_judge} | change.model_dump(),
    }


def what_changed(
    sample: AnswerSample, coverage: LabelCoverage, today: TodaysChoice
) -> Changed | None:
    """Return what has put the sample out of date, if anything has."""
    judged = coverage.judged
    if set(sample.answers["key"]) != set(judged["key"][judged["sampleable"]]):
        return Changed.ANSWERS
    if sample.regraded_share(judged):
        return Changed.JUDGE
    if (today.goal and today.goal.on_average) != sample.design.goal:
        return Changed.GOAL
    # Under a goal, the weights are only the search's own means of reaching it.
    if today.goal is None and today.weights != sample.design.weights:
        return Changed.WEIGHTS
    return None


def _estimates(look: AuditRound, blind: pd.DataFrame) -> dict[str, Any]:
    """Return audit.json's `estimates`: each figure by the labels, beside the judge's."""
    design = look.sample.design

    def shown(estimate: Estimate, limit: float | None = None, **more: float) -> dict[str, float]:
        return more | look.range(estimate, limit).model_dump()

    goal = None
    if design.goal and design.accuracy_change is not None:
        change = look.range(look.accuracy_change(), -design.goal.limit)
        goal = goal_figures(design.goal, change, design.accuracy_change)
    return {
        "round": look.number,
        "labels": len(look.truth),
        "confidence": 1 - look.delta,
        "chosen": design.chosen,
        "weights": design.weights,
        "goal": goal,
        **confusion_figures(look.confusion(blind), list(design.scale.values)),
        "bias": {
            action: shown(look.bias(action)) for action in look.sample.answers["action"].unique()
        },
        "controller_loss": shown(look.loss(CONTROLLER), judge=design.controller_loss),
        "loss": {
            action: shown(look.loss(action), judge=loss) for action, loss in design.losses.items()
        },
        "gain": {
            rival: shown(look.gain(rival), 0, judge=design.losses[rival] - design.controller_loss)
            for rival in design.rivals
        },
    }


def _finding(look: AuditRound) -> AccuracyChange | Contest | RiskUnderAGoal:
    """Return what a finished round shows."""
    design = look.sample.design
    if design.goal and design.scale is RISK:
        return RiskUnderAGoal()
    if design.goal:
        change = look.range(look.accuracy_change(), -design.goal.limit)
        return AccuracyChange(change, design.goal, held_out=False, compared=design.compared)
    return Contest(design.chosen, leader=None if look.survives() else look.leader())
