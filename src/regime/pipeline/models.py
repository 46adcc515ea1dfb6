"""A project's way to its language models: the client, the grader and the judge."""

from collections.abc import Iterator
from dataclasses import replace

from regime.audit.judging.judge import COMPARER, GRADER, JUDGE, Judge
from regime.audit.scale import CORRECT, RISK, Scale
from regime.errors import InputError
from regime.generation.cache import Cache
from regime.generation.client import Client
from regime.generation.settings import Serving, StudyPlan
from regime.generation.spending import Budget
from regime.pipeline.params import checked
from regime.pipeline.project import Project
from regime.pipeline.prompting import TriedRubric, prompts_of, rubric_of, tried_rubric


def serving_of(project: Project) -> Serving:
    return checked(Serving, project.params.serving, "serving")


def client(project: Project, plan: StudyPlan, cache: Cache, spent: float = 0.0) -> Client:
    """Return a study's client. `spent` is what its earlier stages have taken of its max_spend."""
    return Client(
        cache,
        serving_of(project),
        logs=project.logs,
        budget=Budget(plan.max_spend, spent),
        expects_answers=plan.max_unparsed < 1 and not plan.asks_again,
    )


def judges(project: Project, study: str, plan: StudyPlan) -> Iterator[Judge]:
    """Yield the grader and then the judge, of those that the study has."""
    if plan.grader:
        yield judge_of(project, study, plan, CORRECT)
    if plan.risk == "judge":
        yield judge_of(project, study, plan, RISK)


def judge_of(project: Project, study: str, plan: StudyPlan, scale: Scale) -> Judge:
    """Return the study's judge of risk or its grader, with any rubric that is being tried."""
    prompts = prompts_of(project, study)
    if scale is RISK:
        judge = Judge(
            JUDGE,
            plan.models.judge,
            rubric=rubric_of(project, "text"),
            image_rubric=rubric_of(project, "image"),
            tokens=plan.tokens.judge,
            prompts=prompts,
        )
    elif plan.grader:
        form = COMPARER if plan.against else GRADER
        rubric = rubric_of(project, "correctness")
        judge = Judge(form, plan.grader, rubric, tokens=plan.tokens.grade, prompts=prompts)
    else:
        raise InputError(f"{study} no longer has a grader in params.yaml; run `dvc repro` first")
    return following(judge, tried_rubric(project, plan, scale))


def following(judge: Judge, rubric: TriedRubric | None) -> Judge:
    """Return the judge with this rubric for every question, with an image or without."""
    if rubric is None:
        return judge
    prompts = judge.prompts.adding_rubric()
    return replace(judge, rubric=rubric.text, image_rubric=None, prompts=prompts)
