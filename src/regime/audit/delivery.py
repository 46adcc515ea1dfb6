"""The verdict and the controller that people's labels stand behind."""

from dataclasses import dataclass, fields, replace

import numpy as np

from regime.arrays import Ints
from regime.audit.certifying import LabelRound, LabelTest, Passed
from regime.certification.results import Results, Rows
from regime.runtime.certificate import Certificate, Check, Range
from regime.runtime.controller import Controller
from regime.runtime.figures import Summary
from regime.runtime.goal import Segment
from regime.runtime.pairwise import BetterAndWorse
from regime.runtime.policy import Policy
from regime.selection.candidates import Pick, Plan
from regime.selection.choice import ControllerChoice
from regime.selection.evaluation.breakdown import SegmentFigures, losers
from regime.selection.verdict import VerdictFile, amended

_NO_CHANGE = Range(estimate=0, low=0, high=0)
_DIGITS = 12  # rounding to these keeps a change that is at its limit from seeming to break it


@dataclass(frozen=True, kw_only=True)
class SettledChoice(ControllerChoice):
    """A controller that an audit has settled on, in place of the one that the search chose."""

    settled: Policy

    @classmethod
    def of(
        cls, choice: ControllerChoice, pick: Pick, policy: Policy, *, certified: bool
    ) -> "SettledChoice":
        """Return the search's choice with another pick and policy in it."""
        searched = {field.name: getattr(choice, field.name) for field in fields(ControllerChoice)}
        settled = cls(**searched, settled=policy)
        settled = replace(settled, pick=pick, certified=certified, guess=None)
        if choice.request.limit:
            return replace(settled, ladder=[pick], passed=int(certified))
        return replace(settled, withheld=None)

    @property
    def policy(self) -> Policy:
        return self.settled

    def out_of_sample(self) -> list[tuple[Policy, Ints]]:
        """Return the one policy, for every row: it is frozen, so there is no other fit."""
        return [(self.settled, np.arange(len(self.table.outcomes)))]


def always(choice: ControllerChoice, action: str) -> SettledChoice:
    """Return a choice that sends every request to one action, and certifies no saving.

    An audit falls back on this when labels overturn the grades, or certify no mix.
    """
    pick = Pick(Plan.always(action), choice.pick.weights)
    return SettledChoice.of(choice, pick, choice.shortlist.rows.policy(pick), certified=False)


def mix_of(choice: ControllerChoice, test: LabelTest, passed: Passed) -> SettledChoice:
    """Settle on the mix that the labels have passed, or on the baseline if none has."""
    baseline = choice.goal.baseline
    if not passed.percent:
        return always(choice, baseline)
    pick, policy = test.candidate.mixed(passed.percent, baseline, choice.table.draw_key)
    return SettledChoice.of(choice, pick, policy, certified=True)


@dataclass(frozen=True)
class LabelFigures:
    """A controller's changes of accuracy by people's labels."""

    evidence: LabelRound
    rows: Rows  # in the order of the evidence
    share: float  # of the requests, that get what the evidence is of
    labels: int

    def restate(
        self, choice: ControllerChoice, verdict: VerdictFile, controller: Controller
    ) -> tuple[VerdictFile, Controller]:
        """Return the verdict and the controller, with the labels' figures and certificate."""
        checks = [self._checked(choice.policy, check) for check in verdict.certificate.checks]
        change = self._change(choice.policy, None, None)
        if choice.goal.kind == "max_drop":
            change = checks[0].found or change
        certificate = self._certificate(choice, verdict.certificate, checks)
        assert controller.file.table
        summary = _with_change(controller.file.table, choice, change)
        verdict = self._with_segments(choice, verdict, checks)
        return amended(verdict, controller, certificate, summary)

    def _certificate(
        self, choice: ControllerChoice, by_grader: Certificate, checks: list[Check]
    ) -> Certificate:
        """Return the grader's certificate, rewritten as one that holds by people's labels."""
        changes = self.evidence.changes
        return by_grader.model_copy(
            update={
                "status": "holds",
                "checks": tuple(checks),
                "rows": int((changes.group < changes.labelled).sum()),
                "rows_needed": None,
                "graded_by": "labels",
                "grader": None,
                "labels": self.labels,
                "better_and_worse": self._better_and_worse(choice),
            }
        )

    def _with_segments(
        self, choice: ControllerChoice, verdict: VerdictFile, checks: list[Check]
    ) -> VerdictFile:
        """Return the verdict with each segment's change of accuracy by the labels."""
        checked = {check.segment: check.found for check in checks if check.segment}
        segments = []
        for figures in verdict.segments or ():
            segment = Segment(column=figures.column, level=figures.level)
            change = checked.get(segment) or self._change(choice.policy, segment, None)
            segments.append(figures.model_copy(update={"accuracy_change": change}))
        losing, probably_losing = self._losers(choice, segments)
        return verdict.model_copy(
            update={
                "segments": segments or None,
                "losing": losing,
                "probably_losing": probably_losing,
                "by_labels": True,
            }
        )

    def _losers(
        self, choice: ControllerChoice, segments: list[SegmentFigures]
    ) -> tuple[list[Segment], list[Segment]]:
        """Return the segments that lose too much, and those that probably do.

        Only those with labels and no floor are looked at. The labels are of the candidate, and the
        mix loses a share of its loss, so figures and limit are divided by that share.
        """
        changes = {}
        ranges = []
        for figures in segments:
            segment = Segment(column=figures.column, level=figures.level)
            draws = self.evidence.changes.draws(self.rows.outcomes.inside(segment))
            if figures.limit is None and draws.weight.any():
                changes[segment] = draws
                undiluted = {end: value / self.share for end, value in figures.accuracy_change}
                ranges.append(Range(**undiluted))
        if choice.goal.kind != "max_drop" or not changes or self.share <= choice.goal.limit:
            return [], []
        return losers(changes, ranges, choice.goal.limit / self.share, self.evidence.delta)

    def _better_and_worse(self, choice: ControllerChoice) -> BetterAndWorse | None:
        """Return how often the mix's answer is better than the baseline's, and how often worse.

        Return None without labels, or unless the grades compare answers with the baseline's and a
        better one offsets a worse one.
        """
        changes = self.evidence.changes
        labelled = changes.least[changes.group < changes.labelled]
        conditions = choice.table.outcomes.conditions
        if conditions.better_offsets and conditions.against == choice.baseline and len(labelled):
            return BetterAndWorse.of(self.share * labelled)
        return None

    def _checked(self, policy: Policy, check: Check) -> Check:
        """Restate a check. It holds, because the labels' ladder has passed every limit."""
        if check.figure != "accuracy_change":
            return check.model_copy(update={"status": "holds"})
        change = self._change(policy, check.segment, check.limit)
        return check.model_copy(update={"status": "holds", "found": change})

    def _change(self, policy: Policy, segment: Segment | None, limit: float | None) -> Range:
        """Return the mix's change of accuracy, in one segment or on all rows."""
        if segment and policy.guard and policy.guard.keeps(segment):
            return _NO_CHANGE
        inside = self.rows.outcomes.inside(segment) if segment else None
        undiluted_limit = None if limit is None else limit / self.share
        undiluted = self.evidence.changes.range(undiluted_limit, self.evidence.delta, inside)
        return Range(**{end: round(self.share * value, _DIGITS) for end, value in undiluted})


def _with_change(summary: Summary, choice: ControllerChoice, change: Range) -> Summary:
    """Return the summary with the accuracy and the loss that this change of accuracy implies."""
    baseline = Results.always(choice.baseline, choice.table.outcomes)
    accuracy = float(np.clip(baseline.correct.mean() + change.estimate, 0, 1))
    loss = summary.controller.loss
    loss += choice.weights.correct * (summary.controller.accuracy - accuracy)
    point = summary.controller.model_copy(update={"accuracy": accuracy, "loss": loss})
    against = summary.against.model_copy(update={"accuracy_change": change})
    return summary.model_copy(update={"controller": point, "against": against})
