"""What a study delivers, once its audits have had their say."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from regime import formats, storage
from regime.audit import delivery, findings
from regime.audit.certifying import LabelTest, label_rounds
from regime.audit.delivery import LabelFigures
from regime.audit.pair_findings import is_overturned
from regime.audit.pair_sample import PairSample
from regime.audit.sample import Sample
from regime.audit.scale import CORRECT
from regime.errors import InputError
from regime.pipeline.auditing import Audit
from regime.runtime.controller import Controller
from regime.selection.choice import Choice
from regime.selection.dilution import Candidate
from regime.selection.verdict import VerdictFile, amended, conclude
from regime.theory.diagnostics import Measurements


class Settlement(NamedTuple):
    choice: Choice
    by_labels: LabelFigures | None = None
    overturned: bool = False  # an audit has refuted the grades behind the search's choice
    labels: int = 0  # that have audited those grades
    all_labelled: bool = False  # people's labels have replaced every grade

    def conclude(self, measured: Measurements) -> tuple[VerdictFile, Controller]:
        choice = self.choice
        verdict, controller = conclude(choice, measured)
        verdict = verdict.model_copy(update={"overturned": self.overturned})
        if self.by_labels:
            return self.by_labels.restate(choice, verdict, controller)
        if not self.labels:
            return verdict, controller
        audited: dict[str, object] = {"labels": self.labels}
        if self.all_labelled:
            audited |= {"graded_by": "labels", "grader": None}
        assert controller.file.table
        certificate = verdict.certificate.model_copy(update=audited)
        return amended(verdict, controller, certificate, controller.file.table)


def settle(audits: list[Audit], choice: Choice) -> Settlement:
    """The search's choice, unless an audit has overturned the grades on which it rests."""
    under_a_goal = choice.request.limit is not None
    relevant = [audit for audit in audits if audit.scale is CORRECT or not under_a_goal]
    begun = [audit for audit in relevant if audit.folder.exists()]
    labels = sum(map(_auditing_labels, begun))
    unfinished = [audit for audit in begun if audit.coverage.unlabelled]
    if begun and not unfinished and len(begun) == len(relevant):
        return Settlement(choice, labels=labels, all_labelled=True)
    for audit in unfinished:
        if instead := _in_place_of(audit, choice):
            return instead._replace(overturned=True, labels=labels)
    return Settlement(choice, labels=labels)


def by_labels(audit: Audit, choice: Choice) -> Settlement:
    """The controller that the audit's labels certify, whatever they say of the verdict."""
    sample = audit.sample
    study = audit.study
    if not choice.request.limit or audit.scale is not CORRECT:
        raise InputError(
            "labels certify a limit on accuracy, by mixing a controller with the baseline. In "
            "params.yaml, set `select.max_drop`; then run `dvc repro`, and audit the grades"
        )
    if sample is None:
        raise InputError(f"there is no sample yet: run `regime audit sample {study}{audit.option}`")
    if choice.goal.kind == "budget":
        return _under_a_budget(audit, choice)
    if not (test := label_test(audit, choice)):
        raise InputError(
            "the audit's sample is not of today's answers, baseline or kind of goal. Labels are kept "
            f"when you run: regime audit sample {study}{audit.option} --restart"
        )
    return _mix(audit, choice, test)


def label_test(audit: Audit, choice: Choice) -> LabelTest | None:
    """None unless the sample has a candidate that today's table and goal can still test."""
    sample = audit.sample
    if not isinstance(sample, PairSample) or not sample.fits(audit.judged):
        return None
    frozen = sample.design.goal
    if (frozen.kind, choice.goal.kind) != ("max_drop", "max_drop"):
        return None
    outcomes = choice.table.outcomes
    # Labels may have made another action the most accurate, but nobody has asked for that one.
    request = replace(choice.request, baseline=choice.request.baseline or frozen.baseline)
    candidate = _load_candidate(audit, sample.design.number)
    fits = (
        candidate.actions == outcomes.actions
        and candidate.policy.signals.keys() <= choice.table.rows.batch.columns.keys()
        and sample.rows["id"].isin(outcomes.ids).all()
    )
    goal = request.goal(outcomes) if fits else None
    if not goal or goal.baseline != frozen.baseline:
        return None
    # The frozen delta may hold a share for naming the baseline; a stricter one today is obeyed.
    delta = min(sample.design.delta, request.delta)
    better_offsets = outcomes.conditions.better_offsets
    design = sample.design.model_copy(update={"delta": delta, "better_offsets": better_offsets})
    return LabelTest(replace(sample, design=design), candidate, goal, choice.table)


def save_candidate(audit: Audit, number: int, candidate: Candidate) -> None:
    document = {"format": formats.AUDIT_SAMPLE, "candidate": candidate.model_dump(mode="json")}
    storage.write_json(_candidate_file(audit, number), document, indent=None)


def _load_candidate(audit: Audit, number: int) -> Candidate:
    path = _candidate_file(audit, number)
    try:
        return Candidate.model_validate(storage.read_json(path, formats.AUDIT_SAMPLE)["candidate"])
    except (KeyError, ValidationError) as error:
        raise InputError(f"{path}: damaged; restore it from git") from error


def _candidate_file(audit: Audit, number: int) -> Path:
    return audit.folder / f"candidate-{number}.json"


def _auditing_labels(audit: Audit) -> int:
    """The labels that the audit has set against today's judge. A sample of pairs always does so."""
    sample = audit.sample
    if isinstance(sample, Sample) and sample.regraded(audit.judged):
        return 0
    return len(audit.coverage.truth)


def _mix(audit: Audit, choice: Choice, test: LabelTest) -> Settlement:
    coverage = audit.coverage
    passed = test.passed(coverage.truth, coverage.pending)
    mix = delivery.mix_of(replace(choice, goal=test.goal), test, passed)
    if not passed.percent:
        return Settlement(mix, labels=len(coverage.truth))
    return Settlement(
        mix, LabelFigures(passed.by, test.rows, passed.percent / 100, len(coverage.truth))
    )


def _under_a_budget(audit: Audit, choice: Choice) -> Settlement:
    """No grade can break a budget, so the labels only measure the verdict's accuracy."""
    sample = audit.sample
    if choice.goal.protected or not choice.certified:
        raise InputError(
            "a mix with the baseline would break the budget, so labels cannot certify what the verdict "
            "does not, nor a floor. To certify accuracy by labels, set `select.max_drop`"
        )
    decisions = audit.project.read(audit.study, "decisions")
    if (
        not isinstance(sample, PairSample)
        or not sample.fits(audit.judged)
        or sample.rerouted(decisions)
    ):
        raise InputError(
            "the audit's sample is not of today's controller. Labels are kept when you run: "
            f"regime audit sample {audit.study}{audit.option} --restart"
        )
    coverage = audit.coverage
    rounds = label_rounds(sample, "verdict", coverage.truth, coverage.pending)
    latest = max(rounds, key=lambda round_: round_.changes.labelled)
    rows = sample.rows_in(choice.table.rows)
    return Settlement(
        choice, LabelFigures(latest, rows, sample.design.departs, len(coverage.truth))
    )


def _in_place_of(audit: Audit, choice: Choice) -> Settlement | None:
    """What to deliver if this audit has overturned the grades, and otherwise None."""
    sample = audit.sample
    safe = None
    if isinstance(sample, Sample):
        safe = findings.safe_action(audit.coverage, sample, choice.request.delta)
        if safe is None:
            return None
    elif sample is None or not is_overturned(audit.coverage, sample):
        return None

    goal = choice.goal
    if goal.kind == "max_drop":
        test = label_test(audit, choice)
        return (
            _mix(audit, choice, test)
            if test
            else Settlement(delivery.always(choice, goal.baseline))
        )
    if goal.kind == "budget" and not goal.protected:
        return None  # its certificate rests on no grade
    same_weights = isinstance(sample, Sample) and sample.design.weights == choice.weights._asdict()
    if goal.kind == "gain" and same_weights and safe in choice.table.outcomes.actions:
        return Settlement(delivery.always(choice, str(safe)))
    # The labels name nothing that is safe for this goal, so the choice only loses its certificate.
    return Settlement(replace(choice, certified=False))
