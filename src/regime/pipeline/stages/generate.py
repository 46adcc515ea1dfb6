"""Run every action on every input."""

import json
import sys

from regime.audit.judging.judgements import answered
from regime.generation.client import Client, Trial
from regime.generation.generation import GENERATIONS, Generation
from regime.generation.questions import Question, load_questions
from regime.generation.spending import money
from regime.pipeline import models
from regime.pipeline.params import named_as_parameters
from regime.pipeline.project import Project
from regime.pipeline.prompting import prompts_of
from regime.pipeline.replies import StageReplies
from regime.runtime import replies
from regime.runtime.limits import deadlines, floors
from regime.studies.base import TableStudy
from regime.studies.questions import QuestionStudy
from regime.table.schema import clean, outcome_schema

_DOLLAR_DIGITS = 10  # so that the order in which replies came does not change the stored sum


def run(project: Project, study: str) -> None:
    settings = project.params.study(study)
    cache = StageReplies(project, study, "generate")
    if isinstance(settings, TableStudy):
        table = clean(settings.table(project.raw(study)).iloc[: settings.limit])
        project.write(study, "generations", table, outcome_schema(table))
    else:
        assert isinstance(settings, QuestionStudy)
        _ask(project, study, settings, cache)
    cache.publish()


def _ask(project: Project, study: str, settings: QuestionStudy, cache: StageReplies) -> None:
    """Ask the study's models every question, and store the generations with what they cost.

    Each model and the grader are first tried on one question, to estimate what the rest will cost.
    """
    raw = project.raw(study)
    questions = load_questions(raw)
    goal = project.params.select
    with named_as_parameters():  # before anything is paid for
        settings.check_goal(questions, floors(goal.protect), deadlines(goal.max_latency))
    _warn_if_untracked(project)
    with models.client(project, settings, cache).session() as client:
        generation = Generation(questions, settings, prompts_of(project, study), raw, client)
        tried = generation.trials()
        spent_before = client.budget.spent
        grading_estimate = _try_grader(project, study, settings, tried, client)
        spent_on_grading = client.budget.spent - spent_before  # the judge stage counts that
        answering_estimate = sum(trial.estimate for _, trial in tried)
        _show_estimate(answering_estimate, grading_estimate, client)
        generations = generation.run()
    about = {}
    spent = round(client.budget.spent - spent_on_grading, _DOLLAR_DIGITS)
    if spent:
        about["spent"] = spent
        print(
            f"The answers have cost {money(spent)}, those in the cache included.", file=sys.stderr
        )
    project.write(study, "generations", generations, GENERATIONS, about)


def _try_grader(
    project: Project,
    study: str,
    settings: QuestionStudy,
    tried: list[tuple[Question, Trial]],
    client: Client,
) -> float:
    """Try the grader on one answer, before the rest are paid for. Return what grading may cost."""
    if not settings.grader or not tried:
        return 0
    question, first_trial = tried[0]
    _, last_trial = tried[-1]
    todays_reply = json.loads(question.reply) if question.reply else last_trial.reply
    grader = next(models.judges(project, study, settings))
    answer = _answer_in(first_trial.reply)
    item = answered(grader.form, question, answer, project.raw(study), _answer_in(todays_reply))
    requests = grader.requests(item)
    if not requests:
        return 0

    client.trial(requests[:1], "grader")
    reply = json.loads(client.cached(requests[:1])[0] or "{}")
    if reason := replies.rejection(reply):
        print(f"warning: the grader refused its trial request: {reason}", file=sys.stderr)
        return 0
    if not (reply and settings.grader.price):
        return 0
    ungraded_model = settings.answerers.get(settings.against or "")  # its answers are the reference
    answers = sum(trial.left + 1 for _, trial in tried if trial.request.model != ungraded_model)
    return settings.grader.cost(reply["usage"]) * len(requests) * answers


def _answer_in(reply: replies.Reply) -> str:
    return replies.answer_or_refusal(reply["choices"][0]).strip()


def _show_estimate(answering: float, grading: float, client: Client) -> None:
    """Print the dollars still to be spent, and warn if they would exceed max_spend."""
    more = answering + grading
    if not more:
        return
    budget = client.budget
    share = f", {money(grading)} of it for grading" if grading else ""
    print(f"Estimate: about {money(more)} more{share}. Spent so far: {budget}.", file=sys.stderr)
    if budget.limit is not None and budget.spent + more > budget.limit:
        print("warning: that is over max_spend, at which the study will stop", file=sys.stderr)


def _warn_if_untracked(project: Project) -> None:
    """Warn if dvc.yaml is from an earlier release, and does not track `models:` or the replies."""
    path = project.root / "dvc.yaml"
    if not path.exists():
        return
    stages = path.read_text(encoding="utf-8")
    if project.params.models and "models" not in stages:
        print(
            "warning: dvc.yaml does not track `models:`, so a change there reruns nothing. Add "
            "`models` to the params of its stages generate, judge, features and outcomes.",
            file=sys.stderr,
        )
    elif "/replies/generate" not in stages:
        print(
            "warning: dvc.yaml does not track the replies, so a colleague's rerun would pay for "
            "them again. Replace it with that of a new project from `regime init`.",
            file=sys.stderr,
        )
