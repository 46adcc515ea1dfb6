"""audit.json for a sample of single answers, and the sentence that it comes to."""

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
from regime.runtime.goal import Goal

# Labels that enter the table move a threshold a little. Past this share of rows, it is another controller.
_REFITTED = 0.05
# Of a round: once so much has labels, it may overturn a verdict, though not yet confirm one.
ENOUGH_TO_OVERTURN = 0.5
_EXACT = 0.0005  # of accuracy: a narrower range is not shown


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
        return self.chosen != chosen or self.rerouted > _REFITTED


class RoundOutcome(NamedTuple):
    """What a finished round shows of the verdict that was sampled."""

    survives: bool | None
    finding: str  # a clause
    goal_at_stake: bool
    labels_needed: int | None


def unaudited(coverage: LabelCoverage) -> dict[str, Any]:
    """Return audit.json for an audit that has no blind label yet."""
    sentence = f"The {coverage.scale.judge} is unaudited: no sampled answer has a label yet."
    if coverage.judged.empty:
        sentence = "This study has no judge, so there is nothing to audit."
    return coverage.document() | {"sentence": sentence}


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
    coverage: LabelCoverage, sample: AnswerSample, delta: float, today: TodaysChoice, study: str
) -> dict[str, Any]:
    """Return audit.json. `study` is the study's name in a command.

    The estimates are of the study as it was sampled.
    """
    look, finished = latest_look(coverage, sample, delta)
    design = sample.design
    outcome = None
    if finished:
        survives = look.survives()
        needed = look.labels_needed() if survives is None else None
        outcome = RoundOutcome(survives, _finding(look), design.goal_at_stake, needed)
    outdated_by = what_changed(sample, coverage, today)
    document = concluded(coverage, outcome, today, design.chosen, outdated_by, study)
    document["overturned"] = safe_action(coverage, sample, delta) is not None
    # After a regrading, the estimates would be an earlier judge's under the name of today's.
    regraded = sample.regraded_share(coverage.judged)
    document["estimates"] = None if regraded else _estimates(look, coverage.blind)
    return document


def concluded(
    coverage: LabelCoverage,
    outcome: RoundOutcome | None,
    today: TodaysChoice,
    chosen: str,
    outdated_by: Changed | None,
    study: str,
) -> dict[str, Any]:
    """Return audit.json with its sentence, and without its estimates.

    `outcome` is None until a round is finished. `chosen` is the family that was sampled.
    """
    document = coverage.document()
    pending = len(coverage.pending)
    restart = how_to_restart(study)
    if outdated_by:
        sentences = [_out_of_date(outdated_by, coverage.scale.judge)]
        if outcome and outcome.survives is False:
            sentences.append(f"It overturned the verdict of that time: {outcome.finding}.")
        sentences.append(restart)
    elif outcome and outcome.survives is False and today.differs_from(chosen):
        sentences = [f"The audit overturned the verdict: {outcome.finding}."]
    elif today.differs_from(chosen):
        sentences = [_of_an_earlier_controller(outcome, today), restart]
    elif not outcome or (pending and outcome.survives is None):
        document["labels_needed"] = pending
        wanted = "label or skip" if pending == 1 else "labels or skips"
        sentences = [f"The verdict needs {pending} more {wanted}, to finish the round."]
    else:
        document["verdict_survives"] = outcome.survives
        document["labels_needed"] = outcome.labels_needed
        sentences = [_of_verdict(outcome)]
        if today.rerouted:
            sentences.append(
                f"The controller has been refitted since, and decides {today.rerouted:.1%} of the "
                "rows differently."
            )
    if coverage.spoiled:
        sentences.append(
            f"This leaves out {len(coverage.spoiled)} sampled answers that were first seen in review. "
            f"The {coverage.scale.judge} is likeliest to be wrong on those: have another annotator label them."
        )
    return document | {"sentence": " ".join(sentences)}


def how_to_restart(study: str) -> str:
    return f"To audit today's verdict, with the labels kept, run `regime audit sample {study} --restart`."


def goal_finding(change: Range, goal: Goal, rows: str, *, compared: bool) -> str:
    """Word the change of accuracy that the labels show on these `rows`, as a clause."""
    quality = "quality beside today's answers" if compared else "accuracy"
    figure = (
        f"by the audit's labels, {quality} on {rows} changes by {points(change)} "
        f"against always {goal.baseline}"
    )
    if goal.kind == "max_drop":
        return f"{figure}, and the goal allows a fall of {100 * goal.limit:g}"
    return f"no grade can break a budget, and {figure}"


def points(change: Range) -> str:
    """Word a change of accuracy in percentage points, with its range unless that is tiny."""
    text = f"{100 * change.estimate:+.1f} points"
    if change.high - change.low > _EXACT:
        text += f" ({100 * change.low:+.1f} to {100 * change.high:+.1f})"
    return text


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


def _out_of_date(changed: Changed, judge: str) -> str:
    subject = {
        Changed.ANSWERS: "answers have",
        Changed.ANSWERS_OR_GROUPS: "answers or groups have",
        Changed.JUDGE: f"the {judge} has",
        Changed.GOAL: "the goal has",
        Changed.WEIGHTS: "the weights have",
    }[changed]
    return f"The audit is out of date: {subject} changed since its sample was drawn."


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


def _of_verdict(outcome: RoundOutcome) -> str:
    finding = outcome.finding
    needed = outcome.labels_needed
    if outcome.survives:
        head = "The goal still holds" if outcome.goal_at_stake else "The verdict survives"
        return f"{head}: {finding}."
    if outcome.survives is not None:
        head = "The goal fails" if outcome.goal_at_stake else "The verdict flips"
        return f"{head}: {finding}."
    if needed is None:
        return f"The verdict is undecided with every answer sampled: {finding}."
    if outcome.goal_at_stake:
        return f"The goal needs about {needed} more labels before it can be said to hold or fail: {finding}."
    return f"The verdict needs about {needed} more labels before it can be said to survive or flip."


def _of_an_earlier_controller(outcome: RoundOutcome | None, today: TodaysChoice) -> str:
    difference = "is of another kind"
    if today.rerouted > _REFITTED:
        difference = f"decides {today.rerouted:.0%} of the rows differently"
    sentence = f"The audit is of an earlier controller. Today's, chosen again with any labels, {difference}."
    return f"{sentence} Of the earlier one: {outcome.finding}." if outcome else sentence


def _finding(look: AuditRound) -> str:
    """Word what a finished round shows, as a clause."""
    design = look.sample.design
    if design.goal and design.scale is RISK:
        return "its goal is set in accuracy and money, which no label of risk can move"
    if design.goal:
        change = look.range(look.accuracy_change(), -design.goal.limit)
        return goal_finding(change, design.goal, "these rows", compared=design.compared)
    chosen = "the controller"
    if design.chosen.startswith("always@"):
        chosen = design.chosen.replace("@", " ")
    survives = look.survives()
    if survives:
        return f"by the audit's labels, {chosen} is still ahead of every other fixed action"
    if survives is False:
        return f"by the audit's labels, always {look.leader()} is ahead of {chosen}"
    return f"{chosen} and always {look.leader()} are too close"
