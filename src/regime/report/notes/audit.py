"""The sentence that audit.json stores: what people's labels say of the verdict."""

from collections.abc import Iterator
from typing import Any

from regime.audit.coverage import LabelCoverage
from regime.audit.findings import (
    AccuracyChange,
    AuditConclusion,
    AuditState,
    BrokenFloor,
    Changed,
    Contest,
    RiskUnderAGoal,
    RoundOutcome,
    TodaysChoice,
)
from regime.runtime.certificate import Range

_EXACT = 0.0005  # of accuracy: a narrower range is not shown


def unaudited_file(coverage: LabelCoverage) -> dict[str, Any]:
    """Return audit.json for an audit that has no blind label yet."""
    sentence = f"The {coverage.scale.judge} is unaudited: no sampled answer has a label yet."
    if coverage.judged.empty:
        sentence = "This study has no judge, so there is nothing to audit."
    return coverage.document() | {"sentence": sentence}


def audit_file(conclusion: AuditConclusion, study: str) -> dict[str, Any]:
    """Return audit.json: the figures, with their sentence. `study` is the study's name in a command."""
    sentences = [*_of_the_state(conclusion, study), *_caveats(conclusion)]
    return conclusion.figures() | {"sentence": " ".join(sentences)}


def how_to_restart(study: str) -> str:
    return f"To audit today's verdict, with the labels kept, run `regime audit sample {study} --restart`."


def _of_the_state(conclusion: AuditConclusion, study: str) -> Iterator[str]:
    """Say how the audit bears on today's verdict."""
    outcome = conclusion.outcome
    today = conclusion.today
    match conclusion.state:
        case AuditState.OUT_OF_DATE:
            assert conclusion.outdated_by
            yield _out_of_date(conclusion.outdated_by, conclusion.coverage.scale.judge)
            if outcome and outcome.survives is False:
                yield f"It overturned the verdict of that time: {_finding(outcome)}."
            yield how_to_restart(study)
        case AuditState.OVERTURNED:
            assert outcome
            yield f"The audit overturned the verdict: {_finding(outcome)}."
        case AuditState.OF_AN_EARLIER_CONTROLLER:
            yield _of_an_earlier_controller(today)
            if outcome:
                yield f"Of the earlier one: {_finding(outcome)}."
            yield how_to_restart(study)
        case AuditState.UNFINISHED:
            pending = len(conclusion.coverage.pending)
            wanted = "label or skip" if pending == 1 else "labels or skips"
            yield f"The verdict needs {pending} more {wanted}, to finish the round."
        case AuditState.FINISHED:
            assert outcome
            yield _of_verdict(outcome)
            if today.rerouted:
                yield (
                    f"The controller has been refitted since, and decides {today.rerouted:.1%} of the "
                    "rows differently."
                )


def _caveats(conclusion: AuditConclusion) -> Iterator[str]:
    coverage = conclusion.coverage
    if coverage.spoiled:
        yield (
            f"This leaves out {len(coverage.spoiled)} sampled answers that were first seen in review. "
            f"The {coverage.scale.judge} is likeliest to be wrong on those: have another annotator label them."
        )
    if conclusion.yet_to_clear_itself:
        yield "An earlier verdict was overturned, and this one has not cleared itself."
    if conclusion.floors_untested:
        yield "That is of the average: this audit does not test the segments' floors."


def _out_of_date(changed: Changed, judge: str) -> str:
    subject = {
        Changed.ANSWERS: "answers have",
        Changed.ANSWERS_OR_GROUPS: "answers or groups have",
        Changed.JUDGE: f"the {judge} has",
        Changed.GOAL: "the goal has",
        Changed.WEIGHTS: "the weights have",
    }[changed]
    return f"The audit is out of date: {subject} changed since its sample was drawn."


def _of_an_earlier_controller(today: TodaysChoice) -> str:
    difference = "is of another kind"
    if today.decides_differently:
        difference = f"decides {today.rerouted:.0%} of the rows differently"
    return f"The audit is of an earlier controller. Today's, chosen again with any labels, {difference}."


def _of_verdict(outcome: RoundOutcome) -> str:
    finding = _finding(outcome)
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


def _finding(outcome: RoundOutcome) -> str:
    """Word what a finished round shows, as a clause."""
    finding = outcome.finding
    match finding:
        case RiskUnderAGoal():
            return "its goal is set in accuracy and money, which no label of risk can move"
        case AccuracyChange():
            return _accuracy_change(finding)
        case BrokenFloor():
            return _broken_floor(finding)
        case Contest():
            return _contest(finding, outcome.survives)


def _accuracy_change(finding: AccuracyChange) -> str:
    goal = finding.goal
    quality = "quality beside today's answers" if finding.compared else "accuracy"
    rows = "the held-out rows" if finding.held_out else "these rows"
    figure = (
        f"by the audit's labels, {quality} on {rows} changes by {_points(finding.change)} "
        f"against always {goal.baseline}"
    )
    if goal.kind == "max_drop":
        return f"{figure}, and the goal allows a fall of {100 * goal.limit:g}"
    return f"no grade can break a budget, and {figure}"


def _broken_floor(floor: BrokenFloor) -> str:
    return (
        f"by the audit's labels, {floor.segment.column}={floor.segment.level} changes by "
        f"{_points(floor.change)} on the held-out rows, and its floor allows a fall of "
        f"{-100 * floor.limit:g}"
    )


def _contest(contest: Contest, survives: bool | None) -> str:
    chosen = "the controller"
    if contest.chosen.startswith("always@"):
        chosen = contest.chosen.replace("@", " ")
    if survives:
        return f"by the audit's labels, {chosen} is still ahead of every other fixed action"
    if survives is False:
        return f"by the audit's labels, always {contest.leader} is ahead of {chosen}"
    return f"{chosen} and always {contest.leader} are too close"


def _points(change: Range) -> str:
    """Word a change of accuracy in percentage points, with its range unless that is tiny."""
    text = f"{100 * change.estimate:+.1f} points"
    if change.high - change.low > _EXACT:
        text += f" ({100 * change.low:+.1f} to {100 * change.high:+.1f})"
    return text
