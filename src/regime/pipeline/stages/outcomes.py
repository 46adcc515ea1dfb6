"""The outcome table. An audit's labels replace the judge's and the grader's here."""

import sys

import pandas as pd

from regime.audit.scale import CORRECT, RISK, Scale
from regime.errors import InputError
from regime.judging.judgements import biases
from regime.judging.scores import lost_credit, shares_in_words, with_grades, with_scores
from regime.llm.outcomes import conditions, counts, outcome_table, warnings
from regime.llm.questions import load_questions, notes_on_source
from regime.pipeline.departures import departures_of
from regime.pipeline.project import Project
from regime.runtime.names import ABSTAIN
from regime.studies.base import TableStudy
from regime.studies.questions import QuestionStudy
from regime.table.schema import clean, outcome_schema


def run(project: Project, study: str) -> None:
    settings = project.params.study(study)
    unscored = project.params.judge.unscored
    table, features, judgements, labels = (
        project.read(study, name) for name in ("generations", "features", "judgements", "labels")
    )
    counted = {}
    warned = []
    grades, regraded = _corrected(judgements, labels, CORRECT)
    if isinstance(settings, QuestionStudy):
        raw = project.raw(study)
        generations = table
        counted = counts(generations, settings)
        warned = [*notes_on_source(raw), *warnings(generations, settings)]
        table = outcome_table(generations, features, settings, grades if settings.grader else None)
        if table.empty:
            raise InputError("no question has a usable grade for every answer")
        made = conditions(load_questions(raw), generations, table, settings)
        warned += biases(judgements, settings.against)
        if settings.grader:
            counted["answers with no usable grade"] = int(grades.isna().sum())
            counted["questions left out for lack of a grade"] = len(features) - len(table)
    else:
        assert isinstance(settings, TableStudy)
        made = settings.conditions(table, project.raw(study))
        if made.against:
            table = with_grades(table, made.against)
        if regraded:
            _fill(table, grades, CORRECT)
    if made.against:
        if made.better_offsets:
            print(*shares_in_words(table, made.against), sep="\n", file=sys.stderr)
            warned += lost_credit(table)
        table = with_scores(table, better_offsets=made.better_offsets)
    if len(grades):
        counted["answers whose grade comes from the audit's labels"] = regraded

    risks, labelled = _corrected(judgements, labels, RISK)
    if len(risks):
        _fill(table, risks.fillna(unscored), RISK)
        counted[f"answers left unscored, and given a risk of {unscored:g}"] = int(
            risks.isna().sum()
        )
        counted["answers whose risk comes from the audit's labels"] = labelled
    if adds_abstain := settings.abstain and f"{ABSTAIN}.correct" not in table:
        table[f"{ABSTAIN}.correct"] = 0.0

    for what, count in counted.items():
        if count:
            print(f"{count:,} {what}", file=sys.stderr)
    about = {
        "counts": counted,
        "abstain_added": adds_abstain,
        "warnings": warned,
        "conditions": made.model_dump(mode="json"),
        "models": settings.model_names,
        "pool": settings.pool,
        "paper_name": settings.paper_name,
        "paper_models": settings.has_paper_models,
    }
    if settings.paper_name and isinstance(settings, QuestionStudy):
        about["departures"] = list(departures_of(project, study, settings))
    table = clean(table)
    project.write(study, "outcomes", table, outcome_schema(table), about)


def _corrected(
    judgements: pd.DataFrame, labels: pd.DataFrame, scale: Scale
) -> tuple[pd.Series, int]:
    """One kind of judgement by id and action, and how many of them come from labels."""
    judged, labelled = (
        frame[frame["kind"] == scale.name].set_index(["id", "action"])["value"]
        for frame in (judgements, labels)
    )
    return labelled.combine_first(judged), len(labelled)


def _fill(table: pd.DataFrame, values: pd.Series, scale: Scale) -> None:
    for action, own in values.unstack().items():
        judged, column = table["id"].map(own), f"{action}.{scale.name}"
        table[column] = judged.fillna(table[column]) if column in table else judged
