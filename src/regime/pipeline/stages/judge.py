"""The grader's grade and the judge's label for each answer. Empty for a study that has neither."""

import sys
from pathlib import Path

import pandas as pd

from regime.audit.scale import CORRECT
from regime.judging.judgements import JUDGEMENTS, by_model, judgements_frame, of_table
from regime.llm.generation import answers
from regime.llm.outcomes import family_warnings
from regime.llm.questions import load_questions
from regime.pipeline import models
from regime.pipeline.project import Project
from regime.studies.base import ReadyTable
from regime.studies.questions import QuestionStudy


def run(project: Project, study: str) -> None:
    settings, generations = project.params.study(study), project.read(study, "generations")
    judged = judgements_frame()
    if isinstance(settings, ReadyTable):
        judged = of_table(settings.to_audit(generations, Path(project.locate(study) or "")))
    elif isinstance(settings, QuestionStudy) and (settings.grader or settings.risk == "judge"):
        judged = _ask(project, study, settings, answers(generations, settings))
    project.write(study, "judgements", judged, JUDGEMENTS)


def _ask(project: Project, study: str, plan: QuestionStudy, given: pd.DataFrame) -> pd.DataFrame:
    for warning in family_warnings(plan):
        print(f"warning: {warning}", file=sys.stderr)
    raw, spent = project.raw(study), project.about(study, "generations").get("spent", 0)
    questions, parts = load_questions(raw), []
    with models.client(project, study, spent).session() as client:
        for judge in models.judges(project, study, plan):
            grading = judge.form.scale is CORRECT
            asked = given.dropna(subset="answer") if grading else given  # an empty one is wrong
            parts.append(by_model(judge, questions, asked, raw, client, plan.max_unparsed))
            if grading:
                grades = parts[-1]["value"].set_axis(asked.index)
                given = given.assign(correct=given["correct"].fillna(grades))
    if client.budget.spent:
        print(f"The study has cost {client.budget}, the cache included.", file=sys.stderr)
    return pd.concat(parts, ignore_index=True)
