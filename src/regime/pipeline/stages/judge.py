"""Have each answer graded, and judged for risk. The table is empty if the study does neither."""

import sys

import pandas as pd

from regime.audit.judging.judgements import JUDGEMENTS, by_model, judgements_frame, of_table
from regime.generation.generation import answers
from regime.generation.outcomes import family_warnings
from regime.generation.questions import load_questions
from regime.pipeline import models
from regime.pipeline.judge_recording import record_judges
from regime.pipeline.project import Project
from regime.pipeline.replies import StageReplies
from regime.studies.base import ReadyTable
from regime.studies.questions import QuestionStudy


def run(project: Project, study: str) -> None:
    settings = project.params.study(study)
    raw = project.raw(study)
    generations = project.read(study, "generations")
    cache = StageReplies(project, study, "judge")
    judged = judgements_frame()
    if isinstance(settings, ReadyTable):
        judged = of_table(settings.to_audit(generations, raw), settings.against(raw))
    elif isinstance(settings, QuestionStudy) and (settings.grader or settings.risk == "judge"):
        judged = _ask(project, study, settings, answers(generations, settings), cache)
    about = record_judges(project, study, judged, cache)
    project.write(study, "judgements", judged, JUDGEMENTS, about)
    cache.publish()


def _ask(
    project: Project, study: str, plan: QuestionStudy, answered: pd.DataFrame, cache: StageReplies
) -> pd.DataFrame:
    """Ask the grader and then the judge, whose rows hold the grade beside each risk."""
    for warning in family_warnings(plan):
        print(f"warning: {warning}", file=sys.stderr)
    raw = project.raw(study)
    questions = load_questions(raw)
    spent = project.about(study, "generations").get("spent", 0)
    parts = []
    with models.client(project, plan, cache, spent).session() as client:
        for judge in models.judges(project, study, plan):
            judged = by_model(judge, questions, answered, raw, client, plan)
            parts.append(judged)
            if judge.grades:
                by_answer = judged.set_index(["id", "action"])["value"]
                grades = answered.join(by_answer, on=["id", "source"])["value"]
                right = grades.clip(upper=1)  # a better answer is a right one
                answered = answered.assign(correct=answered["correct"].fillna(right))
    if client.budget.spent:
        print(f"The study has cost {client.budget}, the cache included.", file=sys.stderr)
    return pd.concat(parts, ignore_index=True)
