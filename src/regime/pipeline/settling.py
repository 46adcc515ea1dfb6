"""What a study delivers, once its audits have had their say."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regime.audit import delivery, findings
from regime.audit.certifying import LabelTest, label_rounds
from regime.audit.delivery import LabelFigures
from regime.audit.pair_checks import VerdictCheck
from regime.audit.pair_findings import is_overturned
from regime.audit.pair_sample import PairSample
from regime.audit.sample import AnswerSample
from regime.audit.scale import CORRECT
from regime.errors import InputError
from regime.pipeline import frozen_pairs
from regime.pipeline.auditing import Audit
from regime.report.notes.audit import how_to_restart
from regime.report.notes.verdict import verdict_file
from regime.runtime.controller import Controller
from regime.selection.choice import ControllerChoice
from regime.selection.verdict import VerdictFile, amended, conclude
from regime.theory.diagnostics import Measurements


class Settlement(NamedTuple):
    """The controller to deliver, and what the audits say of it."""

    choice: ControllerChoice
    by_labels: LabelFigures | None = None
    overturned: bool = False  # an audit has refuted the grades behind the search's choice
    labels: int = 0  # that have been set against those grades
    confirmed: bool = False  # the choice has survived them
    all_labelled: bool = False  # people's labels have replaced every grade that it rests on

    def conclude(self, measured: Measurements) -> tuple[VerdictFile, Controller]:
        """Return the verdict and the controller, with the audits' part in their certificate."""
        conclusion = conclude(self.choice, measured)
        controller = conclusion.controller
        verdict = verdict_file(conclusion).model_copy(update={"overturned": self.overturned})
        if self.by_labels:
            return self.by_labels.restate(self.choice, verdict, controller)
        if not self.labels:
            return verdict, controller
        audited: dict[str, object] = {"labels": self.labels, "audited": self.confirmed}
        if self.all_labelled:
            audited |= {"graded_by": "labels", "grader": None}
        assert controller.file.table
        certificate = verdict.certificate.model_copy(update=audited)
        return amended(verdict, controller, certificate, controller.file.table)


def settle(audits: list[Audit], choice: ControllerChoice) -> Settlement:
    """Settle on the search's choice, unless an audit has overturned the grades on which it rests."""
    under_a_goal = choice.request.limit is not None  # which no label of risk can move
    relevant = [audit for audit in audits if audit.scale is CORRECT or not under_a_goal]
    begun = [audit for audit in relevant if audit.folder.exists()]
    labels = sum(map(_auditing_labels, begun))
    unfinished = [audit for audit in begun if not _has_every_label(audit, choice)]
    for audit in unfinished:
        if replacement := _in_place_of(audit, choice):
            return replacement._replace(overturned=True, labels=labels)
    every_audit_begun = len(begun) == len(relevant)
    of_grades = any(audit.scale is CORRECT for audit in begun)
    return Settlement(
        choice,
        labels=labels,
        confirmed=every_audit_begun and all(_confirms(audit, choice) for audit in unfinished),
        all_labelled=every_audit_begun and of_grades and not unfinished,
    )


def by_labels(audit: Audit, choice: ControllerChoice) -> Settlement:
    """Settle on the controller that the audit's labels certify, whatever they say of the verdict."""
    name = audit.study + audit.option
    if not choice.request.limit:
        raise InputError(
            "labels certify a limit on accuracy, by mixing a controller with the baseline. In "
            "params.yaml, set `select.max_drop`; then run `dvc repro`, and audit the grades"
        )
    if audit.sample is None:
        raise InputError(f"there is no sample yet: run `regime audit sample {name}`")
    if choice.goal.kind == "budget":
        return _under_a_budget(audit, choice)
    test = frozen_pairs.label_test(audit, choice)
    if not test:
        raise InputError(
            "the audit's sample is not of today's answers, groups, baseline or kind of goal. "
            + how_to_restart(name)
        )
    return _mix(audit, choice, test)


def _auditing_labels(audit: Audit) -> int:
    """Count the labels that the audit has set against today's judge.

    A sample of single answers has none once its judge is replaced. A sample of pairs keeps all.
    """
    sample = audit.sample
    if isinstance(sample, AnswerSample) and sample.regraded_share(audit.judged):
        return 0
    return len(audit.coverage.truth)


def _has_every_label(audit: Audit, choice: ControllerChoice) -> bool:
    """Whether labels have replaced every judgement that the choice rests on.

    They cannot replace the grade of an answer that is not on record.
    """
    if audit.coverage.unlabelled:
        return False
    if audit.scale is not CORRECT:
        return True
    unverifiable = frozen_pairs.graded_rows(audit, choice.table.rows).unverifiable
    relied_on = np.isin(choice.table.outcomes.actions, [*choice.policy.reachable, choice.baseline])
    return not unverifiable[:, relied_on].any()


def _confirms(audit: Audit, choice: ControllerChoice) -> bool:
    """Whether the very controller that the search has chosen has survived this audit."""
    sample = audit.sample
    coverage = audit.coverage
    if sample is None or coverage.blind.empty:
        return False
    today = audit.today(sample)
    if today.differs_from(sample.design.chosen):
        return False
    if isinstance(sample, PairSample):
        survives = VerdictCheck.latest(sample, coverage.truth, coverage.pending).survives()
        same_goal = today.goal == sample.design.goal
        return bool(survives and same_goal and frozen_pairs.still_describes(audit, sample, choice))
    look, finished = findings.latest_look(coverage, sample, choice.request.delta)
    if not (finished and look.survives()):
        return False
    return findings.what_changed(sample, coverage, today) is None


def _mix(audit: Audit, choice: ControllerChoice, test: LabelTest) -> Settlement:
    """Settle on the largest mix of the candidate with the baseline that the labels certify."""
    coverage = audit.coverage
    labels = len(coverage.truth)
    passed = test.passed(coverage.truth, coverage.pending)
    mix = delivery.mix_of(replace(choice, goal=test.goal), test, passed)
    if not passed.percent:
        return Settlement(mix, labels=labels)
    return Settlement(mix, LabelFigures(passed.by, test.rows, passed.percent / 100, labels))


def _under_a_budget(audit: Audit, choice: ControllerChoice) -> Settlement:
    """Keep the choice, with its accuracy measured by the labels. No grade can break a budget."""
    name = audit.study + audit.option
    if choice.goal.protected or not choice.certified:
        raise InputError(
            "a mix with the baseline would break the budget, so labels cannot certify what the verdict "
            "does not, nor a floor. To certify accuracy by labels, set `select.max_drop`"
        )
    sample = audit.sample
    if not (
        isinstance(sample, PairSample)
        and sample.design.goal.baseline == choice.goal.baseline
        and not audit.today(sample).rerouted
        and frozen_pairs.still_describes(audit, sample, choice)
    ):
        raise InputError(f"the audit's sample is not of today's controller. {how_to_restart(name)}")
    coverage = audit.coverage
    if coverage.blind.empty:
        raise InputError(f"no sampled answer has a label yet: run `regime audit label {name}`")
    rounds = label_rounds(sample, "verdict", coverage.truth, coverage.pending)
    latest = max(rounds, key=lambda round_: round_.changes.labelled)
    rows = sample.rows_in(choice.table.rows)
    figures = LabelFigures(latest, rows, sample.design.departs, len(coverage.truth))
    return Settlement(choice, figures)


def _in_place_of(audit: Audit, choice: ControllerChoice) -> Settlement | None:
    """Return what to deliver if this audit has overturned the grades, and otherwise None."""
    sample = audit.sample
    safe_action = None
    if isinstance(sample, AnswerSample):
        safe_action = findings.safe_action(audit.coverage, sample, choice.request.delta)
        if safe_action is None:
            return None
    elif sample is None or not is_overturned(audit.coverage, sample):
        return None

    goal = choice.goal
    if goal.kind == "max_drop":
        if test := frozen_pairs.label_test(audit, choice):
            return _mix(audit, choice, test)
        return Settlement(delivery.always(choice, goal.baseline))
    if goal.kind == "budget" and not goal.protected:
        return None  # its certificate rests on no grade
    same_weights = (
        isinstance(sample, AnswerSample) and sample.design.weights == choice.weights._asdict()
    )
    if goal.kind == "gain" and same_weights and safe_action in choice.table.outcomes.actions:
        return Settlement(delivery.always(choice, str(safe_action)))
    # The labels name nothing that is safe for this goal, so the choice only loses its certificate.
    return Settlement(replace(choice, certified=False))
