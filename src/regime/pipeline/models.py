"""A project's way to its language models: the cache, the client, the prompts and the rubrics."""

from collections.abc import Iterator

from regime.judging.judge import COMPARER, GRADER, JUDGE, Judge
from regime.llm.cache import Cache
from regime.llm.client import Client
from regime.llm.prompts import Prompts
from regime.llm.settings import Plan, Serving
from regime.llm.spending import Budget
from regime.pipeline.params import checked
from regime.pipeline.project import Project


def cache(project: Project, study: str) -> Cache:
    return Cache(project.reply_cache, seed=project.bundled(study) / "replies")


def client(project: Project, study: str, spent: float = 0.0) -> Client:
    """`spent` is what the study's earlier stages have taken of its max_spend."""
    serving, plan = checked(Serving, project.params.serving, "serving"), project.params.study(study)
    assert isinstance(plan, Plan)
    logs, budget = project.reply_cache.parent / "logs", Budget(plan.max_spend, spent)
    expects = plan.max_unparsed < 1 and not plan.asks_again
    return Client(cache(project, study), serving, logs, budget, expects_answers=expects)


def judges(project: Project, study: str, plan: Plan) -> Iterator[Judge]:
    """The grader and then the judge, of those that the study has."""
    templates = prompts(project, study)
    if plan.grader:
        rubric = project.rubric("correctness")
        yield Judge(
            COMPARER if plan.against else GRADER,
            plan.grader,
            rubric,
            None,
            plan.tokens.grade,
            templates,
        )
    if plan.risk == "judge":
        rubrics = project.rubric("text"), project.rubric("image")
        yield Judge(JUDGE, plan.models.judge, *rubrics, plan.tokens.judge, templates)


def prompts(project: Project, study: str) -> Prompts:
    """The study's own templates, then those of its kind, then the shared ones."""
    folder, kind = project.root / "prompts", project.params.block(study).get("kind", study)
    return Prompts([folder / study, folder / kind, folder])
