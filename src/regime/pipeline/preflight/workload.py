"""How many requests a study has still to send to each of its models."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from regime.audit.judging.judge import COMPARER, NOT_ASKED, Judge
from regime.audit.judging.judgements import to_judge
from regime.generation.generation import Generation, answers
from regime.generation.questions import Question, load_questions
from regime.generation.settings import Model
from regime.pipeline import models
from regime.pipeline.project import Project
from regime.pipeline.prompting import prompts_of
from regime.pipeline.replies import StageReplies
from regime.pipeline.stages.fetch import is_fetched
from regime.studies.questions import QuestionStudy

_SHOWINGS = 3  # the most that a grader needs to compare two answers


@dataclass(frozen=True)
class Work:
    """The requests that one model has still to answer, in one role."""

    model: Model
    requests: int | None  # at most; None if the source must be read to tell


@dataclass(frozen=True)
class Workload:
    """All that one study has still to ask."""

    study: str
    rows: int | None
    has_raw: bool  # so the source is not needed
    work: list[Work]  # a model in two roles is listed twice


def workload_of(project: Project, study: str) -> Workload:
    """Count a study's requests: from its questions and replies if it has them, or else its size."""
    settings = project.params.study(study)
    has_raw = is_fetched(project, study)
    rows = min(filter(None, [settings.published_rows, settings.limit]), default=None)
    if not isinstance(settings, QuestionStudy):
        return Workload(study, rows, has_raw, [])
    if not has_raw:
        return Workload(study, rows, has_raw, list(_all_work(project, study, settings, rows)))
    questions = load_questions(project.raw(study))
    work = list(_work_left(project, study, settings, questions))
    return Workload(study, len(questions), has_raw, work)


def _all_work(
    project: Project, study: str, plan: QuestionStudy, rows: int | None
) -> Iterator[Work]:
    """Yield the work of a study that has not begun. `rows` is None if its size is unknown."""
    for source in _sources(plan):
        yield Work(plan.model_of(source), rows)
    for judge in models.judges(project, study, plan):
        requests_a_row = len(plan.answering) * _requests_an_answer(judge)
        yield Work(judge.model, None if rows is None else rows * requests_a_row)


def _work_left(
    project: Project, study: str, plan: QuestionStudy, questions: list[Question]
) -> Iterator[Work]:
    """Yield the work of a study whose raw data is here, less what its stored replies cover."""
    raw = project.raw(study)
    client = models.client(project, plan, StageReplies(project, study, "generate"))
    stored = Generation(questions, plan, prompts_of(project, study), raw, client).stored()
    unanswered = _unanswered(plan, questions, stored)
    for source in _sources(plan):
        yield Work(plan.model_of(source), unanswered[source])

    judge_replies = StageReplies(project, study, "judge")
    for judge in models.judges(project, study, plan):
        unjudged = sum(unanswered[action] for action in plan.answering)
        if stored is not None:
            _, items = to_judge(judge, questions, answers(stored, plan), raw, plan)
            judgements = judge.cached(items, judge_replies, models.serving_of(project))
            unjudged += sum(judgement.reason == NOT_ASKED for judgement in judgements)
        yield Work(judge.model, unjudged * _requests_an_answer(judge))


def _unanswered(
    plan: QuestionStudy, questions: list[Question], stored: pd.DataFrame | None
) -> Counter[str]:
    """Count, for each action and probe, the questions that it has still to be asked."""
    answered = set()
    dropped = set()
    if stored is not None:
        answered = set(zip(stored["id"], stored["source"], strict=True))
        dropped = set(stored["id"][stored["rejected"].notna()])
    counts = Counter[str]()
    for question in questions:
        if question.id in dropped:
            continue
        needless = {"context": bool(question.context), "blind": not question.image}
        for source in _sources(plan):
            if not needless.get(source) and (question.id, source) not in answered:
                counts[source] += 1
    return counts


def _sources(plan: QuestionStudy) -> list[str]:
    """Return the name of each call that a question may take: actions, probes and retrieval."""
    sources = [*plan.answering, *plan.probes]
    if plan.retrieves:
        sources.append("context")
    return sources


def _requests_an_answer(judge: Judge) -> int:
    return _SHOWINGS if judge.form is COMPARER else 1
