"""Build the outcome table. An audit's labels replace the judge's and the grader's here."""

import sys
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from regime.audit.judging.judgements import biases
from regime.audit.judging.pairwise_scores import (
    lost_credit,
    shares_in_words,
    with_grades,
    with_scores,
)
from regime.audit.scale import CORRECT, RISK, Scale
from regime.errors import InputError
from regime.generation.outcomes import conditions, counts, outcome_table, warnings
from regime.generation.questions import load_questions, notes_on_source
from regime.pipeline.departures import departures_of
from regime.pipeline.project import Project
from regime.runtime.conditions import Conditions
from regime.runtime.names import ABSTAIN
from regime.studies.base import TableStudy
from regime.studies.questions import QuestionStudy
from regime.table.schema import clean, outcome_schema


class _Corrected(NamedTuple):
    """One kind of judgement, with labels in the judge's place wherever there are any."""

    values: pd.Series  # by id and action
    labelled: int  # how many come from labels


@dataclass
class _Draft:
    """The outcome table while it is built, with what its footer will say of it."""

    table: pd.DataFrame
    conditions: Conditions
    counts: dict[str, int] = field(default_factory=dict)  # by the words that follow each
    warnings: list[str] = field(default_factory=list)


def run(project: Project, study: str) -> None:
    settings = project.params.study(study)
    judgements = project.read(study, "judgements")
    labels = project.read(study, "labels")

    grades = _corrected(judgements, labels, CORRECT)
    if isinstance(settings, QuestionStudy):
        draft = _of_questions(project, study, settings, grades)
        draft.warnings += biases(judgements, settings.against)
    else:
        assert isinstance(settings, TableStudy)
        draft = _of_table(project, study, settings, grades)
    _score_pairwise_grades(draft)
    if len(grades.values):
        draft.counts["answers whose grade comes from the audit's labels"] = grades.labelled
    _add_risks(draft, _corrected(judgements, labels, RISK), project.params.judge.unscored)
    adds_abstain = settings.abstain and f"{ABSTAIN}.correct" not in draft.table
    if adds_abstain:
        draft.table[f"{ABSTAIN}.correct"] = 0.0

    for what, count in draft.counts.items():
        if count:
            print(f"{count:,} {what}", file=sys.stderr)
    about = {
        "counts": draft.counts,
        "abstain_added": adds_abstain,
        "warnings": draft.warnings,
        "conditions": draft.conditions.model_dump(mode="json"),
        "models": settings.model_names,
        "pool": settings.pool,
        "paper_name": settings.paper_name,
        "paper_models": settings.has_paper_models,
    }
    if settings.paper_name and isinstance(settings, QuestionStudy):
        about["departures"] = list(departures_of(project, study, settings))
    table = clean(draft.table)
    project.write(study, "outcomes", table, outcome_schema(table), about)


def _of_questions(
    project: Project, study: str, settings: QuestionStudy, grades: _Corrected
) -> _Draft:
    """Start the table of a study that asked models, from their answers, signals and grades."""
    raw = project.raw(study)
    generations = project.read(study, "generations")
    features = project.read(study, "features")
    table = outcome_table(
        generations, features, settings, grades.values if settings.grader else None
    )
    if table.empty:
        raise InputError("no question has a usable grade for every answer")
    draft = _Draft(
        table,
        conditions(load_questions(raw), generations, table, settings),
        counts(generations, settings),
        [*notes_on_source(raw), *warnings(generations, settings)],
    )
    if settings.grader:
        draft.counts["answers with no usable grade"] = int(grades.values.isna().sum())
        draft.counts["questions left out for lack of a grade"] = len(features) - len(table)
    return draft


def _of_table(project: Project, study: str, settings: TableStudy, grades: _Corrected) -> _Draft:
    """Start from the table that the study brought, with any grades that labels have changed."""
    table = project.read(study, "generations")
    made_under = settings.conditions(table, project.raw(study))
    if made_under.against:
        table = with_grades(table, made_under.against)
    if grades.labelled:
        _fill(table, grades.values, CORRECT)
    return _Draft(table, made_under)


def _score_pairwise_grades(draft: _Draft) -> None:
    """If answers were compared with one action's, turn those grades into scores from 0 to 1."""
    against = draft.conditions.against
    if not against:
        return
    better_offsets = draft.conditions.better_offsets
    if better_offsets:
        print(*shares_in_words(draft.table, against), sep="\n", file=sys.stderr)
        draft.warnings += lost_credit(draft.table)
    draft.table = with_scores(draft.table, better_offsets=better_offsets)


def _add_risks(draft: _Draft, risks: _Corrected, unscored: float) -> None:
    """Write the risks into the table, and count those that are unscored or come from labels.

    An answer that the judge left unscored gets the risk `unscored`.
    """
    if risks.values.empty:
        return
    _fill(draft.table, risks.values.fillna(unscored), RISK)
    missing = int(risks.values.isna().sum())
    draft.counts[f"answers left unscored, and given a risk of {unscored:g}"] = missing
    draft.counts["answers whose risk comes from the audit's labels"] = risks.labelled


def _corrected(judgements: pd.DataFrame, labels: pd.DataFrame, scale: Scale) -> _Corrected:
    def values_in(frame: pd.DataFrame) -> pd.Series:
        return frame[frame["kind"] == scale.name].set_index(["id", "action"])["value"]

    labelled = values_in(labels)
    return _Corrected(labelled.combine_first(values_in(judgements)), len(labelled))


def _fill(table: pd.DataFrame, values: pd.Series, scale: Scale) -> None:
    """Write values, by id and action, into the table. A cell that has none keeps what it held."""
    for action, by_id in values.unstack().items():
        column = f"{action}.{scale.name}"
        judged = table["id"].map(by_id)
        table[column] = judged.fillna(table[column]) if column in table else judged
