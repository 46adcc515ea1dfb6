"""Checks a stored sample of pairs, and its candidate, against today's outcome table.

`audit.pair_sample` defines both terms.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from pydantic import ValidationError

from regime import formats, storage
from regime.audit.certifying import LabelTest
from regime.audit.pair_rows import GradedRows, pair_rows
from regime.audit.pair_sample import PairSample
from regime.certification.results import Rows
from regime.errors import InputError
from regime.pipeline.auditing import Audit
from regime.selection.choice import ControllerChoice
from regime.selection.dilution import Candidate
from regime.studies.base import ReadyTable


def graded_rows(audit: Audit, rows: Rows) -> GradedRows:
    """Put these rows beside what the audit's grader saw and said of their answers."""
    project = audit.project
    study = project.params.study(audit.study)
    standing: set[str] = set()
    if isinstance(study, ReadyTable):
        table = project.read(audit.study, "outcomes")
        by_a_grader = study.to_audit(table, project.raw(audit.study))
        standing = set(table["id"]) - set(by_a_grader["id"])
    return GradedRows(rows, audit.judged, standing)


def still_describes(audit: Audit, sample: PairSample, choice: ControllerChoice) -> bool:
    """Whether today's table would give the sample's rows the same groups and the same answers.

    Rows without a pair count too: they were tested as losing nothing.
    """
    table = choice.table.rows
    goal = sample.design.goal
    has_rows = sample.rows["id"].isin(table.outcomes.ids).all()
    if not (has_rows and sample.fits(audit.judged) and goal.baseline in table.outcomes.actions):
        return False
    candidate = _load_candidate(audit, sample)
    if candidate and not candidate.can_decide(table):
        return False
    graded = graded_rows(audit, sample.rows_in(table))
    policy = candidate.policy if candidate else None
    today = pair_rows(graded, goal.on_average, policy, choice.policy, leans=False)
    return _tested_part(today).equals(_tested_part(sample.rows))


def label_test(audit: Audit, choice: ControllerChoice) -> LabelTest | None:
    """Return the test of the sample's candidate, or None if today's table or goal rules it out."""
    sample = audit.sample
    if not isinstance(sample, PairSample) or choice.goal.kind != "max_drop":
        return None
    candidate = _load_candidate(audit, sample)
    if not (candidate and still_describes(audit, sample, choice)):
        return None
    outcomes = choice.table.outcomes
    baseline = sample.design.goal.baseline
    # Labels may have made another action the most accurate, but nobody has asked for that one.
    request = replace(choice.request, baseline=choice.request.baseline or baseline)
    goal = request.goal(outcomes)
    if not goal or goal.baseline != baseline:
        return None
    # The frozen delta may hold a share for naming the baseline; a stricter one today is obeyed.
    delta = min(sample.design.delta, request.delta)
    better_offsets = outcomes.conditions.better_offsets
    design = sample.design.model_copy(update={"delta": delta, "better_offsets": better_offsets})
    return LabelTest(replace(sample, design=design), candidate, goal, choice.table)


def save_candidate(audit: Audit, number: int, candidate: Candidate) -> None:
    document = {"format": formats.AUDIT_SAMPLE, "candidate": candidate.model_dump(mode="json")}
    storage.write_json(_candidate_file(audit, number), document, indent=None)


def _load_candidate(audit: Audit, sample: PairSample) -> Candidate | None:
    """Read the sample's candidate. A sample that was drawn under a budget has none."""
    if sample.design.goal.kind != "max_drop":
        return None
    path = _candidate_file(audit, sample.design.number)
    try:
        return Candidate.model_validate(storage.read_json(path, formats.AUDIT_SAMPLE)["candidate"])
    except (KeyError, ValidationError) as error:
        raise InputError(f"{path}: damaged; restore it from git") from error


def _candidate_file(audit: Audit, number: int) -> Path:
    return audit.folder / f"candidate-{number}.json"


def _tested_part(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that a certificate by labels rests on.

    A grade matters only where no label can replace it.
    """
    part = rows[["id", "group", "baseline_key", "candidate_key"]].astype(str)
    for whose in ("baseline", "candidate"):
        part[whose] = rows[f"{whose}_grade"].where(rows[f"{whose}_key"] == "").astype(float)
    return part
