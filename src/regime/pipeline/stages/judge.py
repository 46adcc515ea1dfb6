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
from regime.studies.gateway import GatewayLog
from regime.studies.questions import QuestionStudy


def run(project: Project, study: str) -> None:
    settings, generations = project.params.study(study), project.read(study, "generations")
    judged = judgements_frame()
    if isinstance(settings, ReadyTable):
        source = project.locate(study) or ""
        against = settings.conditions(source).against if isinstance(settings, GatewayLog) else None
        judged = of_table(settings.to_audit(generations, Path(source)), against)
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
            grading = judge.scale is CORRECT
            asked = given.dropna(subset="answer") if grading else given  # an empty one is wrong
            against = plan.against if grading else None
            parts.append(by_model(judge, questions, asked, raw, client, plan.max_unparsed, against))
            if grading:
                by_answer = parts[-1].set_index(["id", "action"])["value"]
                grades = given.join(by_answer, on=["id", "source"])["value"]
                given = given.assign(correct=given["correct"].fillna(grades))
    if client.budget.spent:
        print(f"The study has cost {client.budget}, the cache included.", file=sys.stderr)
    return pd.concat(parts, ignore_index=True)
