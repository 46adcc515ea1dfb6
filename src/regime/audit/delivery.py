"""The verdict and the controller that people's labels stand behind."""

from dataclasses import dataclass, fields, replace

import numpy as np

from regime.arrays import Ints
from regime.audit.certifying import LabelRound, LabelTest, Passed
from regime.certification.results import Results, Rows
from regime.evaluation.breakdown import SegmentFigures, losers
from regime.runtime.certificate import Check, Range
from regime.runtime.controller import Controller
from regime.runtime.goal import Segment
from regime.runtime.pairwise import BetterAndWorse
from regime.runtime.policy import Policy
from regime.selection.candidates import Pick, Plan
from regime.selection.choice import Choice
from regime.selection.verdict import VerdictFile, amended

_NO_CHANGE = Range(estimate=0, low=0, high=0)


@dataclass(frozen=True, kw_only=True)
class SettledChoice(Choice):
    """A controller that an audit has settled on, in place of the one that the search chose."""

    settled: Policy

    @classmethod
    def of(cls, choice: Choice, pick: Pick, policy: Policy, *, certified: bool) -> "SettledChoice":
        searched = {field.name: getattr(choice, field.name) for field in fields(Choice)}
        settled = replace(
            cls(**searched, settled=policy), pick=pick, certified=certified, guess=None
        )
        if choice.request.limit:
            return replace(settled, ladder=[pick], passed=int(certified))
        return replace(settled, withheld=None)

    @property
    def policy(self) -> Policy:
        return self.settled

    def out_of_sample(self) -> list[tuple[Policy, Ints]]:
        """It is frozen, so there is no other fit."""
        return [(self.settled, np.arange(len(self.table.outcomes)))]


def always(choice: Choice, action: str) -> SettledChoice:
    """The single action that is safe once the grades are overturned. It certifies no saving."""
    pick = Pick(Plan.always(action), choice.pick.weights)
    return SettledChoice.of(choice, pick, choice.shortlist.rows.policy(pick), certified=False)


def mix_of(choice: Choice, test: LabelTest, passed: Passed) -> SettledChoice:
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
        self, choice: Choice, verdict: VerdictFile, controller: Controller
    ) -> tuple[VerdictFile, Controller]:
        """Put these figures, and the labels' certificate, in place of the grader's."""
        summary = controller.file.table
        assert summary
        checks = [self._checked(choice.policy, check) for check in verdict.certificate.checks]
        by_segment = {check.segment: check.found for check in checks if check.segment}
        change = self._change(choice.policy, None, None)
        if choice.goal.kind == "max_drop":
            change = checks[0].found or change
        changes = self.evidence.changes
        certificate = verdict.certificate.model_copy(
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

        baseline = Results.always(choice.baseline, choice.table.outcomes)
        accuracy = float(np.clip(baseline.correct.mean() + change.estimate, 0, 1))
        loss = summary.controller.loss
        loss += choice.weights.correct * (summary.controller.accuracy - accuracy)
        point = summary.controller.model_copy(update={"accuracy": accuracy, "loss": loss})
        against = summary.against.model_copy(update={"accuracy_change": change})
        summary = summary.model_copy(update={"controller": point, "against": against})

        segments = []
        for figures in verdict.segments or ():
            segment = Segment(column=figures.column, level=figures.level)
            there = by_segment.get(segment) or self._change(choice.policy, segment, None)
            segments.append(figures.model_copy(update={"accuracy_change": there}))
        losing, probably_losing = self._losers(choice, segments)
        restated = {
            "segments": segments or None,
            "losing": losing,
            "probably_losing": probably_losing,
            "by_labels": True,
        }
        verdict = verdict.model_copy(update=restated)
        return amended(verdict, controller, certificate, summary)

    def _losers(
        self, choice: Choice, segments: list[SegmentFigures]
    ) -> tuple[list[Segment], list[Segment]]:
        """Of the segments that have labels and no floor. The mix loses a share of the candidate's loss."""
        changes = {}
        ranges = []
        for figures in segments:
            segment = Segment(column=figures.column, level=figures.level)
            draws = self.evidence.changes.draws(self.rows.outcomes.inside(segment))
            if figures.limit is None and draws.weight.any():
                changes[segment] = draws
                ranges.append(
                    Range(**{end: value / self.share for end, value in figures.accuracy_change})
                )
        if choice.goal.kind != "max_drop" or not changes or self.share <= choice.goal.limit:
            return [], []
        return losers(changes, ranges, choice.goal.limit / self.share, self.evidence.delta)

    def _better_and_worse(self, choice: Choice) -> BetterAndWorse | None:
        changes = self.evidence.changes
        labelled = changes.least[changes.group < changes.labelled]
        conditions = choice.table.outcomes.conditions
        if conditions.better_offsets and conditions.against == choice.baseline and len(labelled):
            return BetterAndWorse.of(self.share * labelled)
        return None

    def _checked(self, policy: Policy, check: Check) -> Check:
        """The labels' ladder has passed every limit."""
        if check.figure != "accuracy_change":
            return check.model_copy(update={"status": "holds"})
        change = self._change(policy, check.segment, check.limit)
        return check.model_copy(update={"status": "holds", "found": change})

    def _change(self, policy: Policy, segment: Segment | None, limit: float | None) -> Range:
        if segment and policy.guard and policy.guard.keeps(segment):
            return _NO_CHANGE
        inside = self.rows.outcomes.inside(segment) if segment else None
        undiluted_limit = None if limit is None else limit / self.share
        undiluted = self.evidence.changes.range(undiluted_limit, self.evidence.delta, inside)
        return Range(**{end: round(self.share * value, 12) for end, value in undiluted})
