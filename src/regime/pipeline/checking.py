"""Checking all of params.yaml at once.

This stands apart from `Project`, which every stage imports, so that a stage that only asks a
model does not depend on the code of the selection.
"""

from regime.errors import InputError
from regime.generation.settings import Serving, StudyPlan
from regime.pipeline.params import checked, named_as_parameters
from regime.pipeline.project import Project
from regime.runtime.names import ABSTAIN
from regime.runtime.pricing import Weights
from regime.selection.request import SelectionRequest


def check_params(project: Project) -> None:
    """Find a wrong parameter now, rather than in whichever stage would meet it."""
    params = project.params
    request = request_of(project, Weights(**params.loss.model_dump()))
    checked(Serving, params.serving, "serving")
    for name in params.run:
        study = params.study(name)
        if isinstance(study, StudyPlan):
            with named_as_parameters():
                request.named_baseline((*study.answering, ABSTAIN))
    check_tried_judge(project)


def check_tried_judge(project: Project) -> None:
    """Refuse a model or a rubric under `judge` that would change nothing."""
    params = project.params
    tried = params.judge.model_dump(exclude={"unscored"}, exclude_none=True)
    if not tried:
        return
    plans = [study for study in map(params.study, params.run) if isinstance(study, StudyPlan)]
    with_grader = [plan for plan in plans if plan.grader]
    where = f"params.yaml: judge.{next(iter(tried))}"
    if not with_grader and not any(plan.risk == "judge" for plan in plans):
        raise InputError(
            f"{where}: no study in `run` has a model that judges. To try one on a table's "
            "labelled answers, run `regime audit compare STUDY --judge MODEL`"
        )
    if "risk_rubric" in tried and not any(plan.risk == "judge" for plan in with_grader):
        raise InputError(
            "params.yaml: judge.risk_rubric is for a study with both a grader and a judge; "
            "use judge.rubric"
        )
    if (project.root / "dvc.yaml").exists() and not project.runs_step("compare_judges"):
        raise InputError(
            f"{where}: this dvc.yaml would not ask the judge again. "
            "Replace it with that of a new project from `regime init`"
        )


def request_of(project: Project, weights: Weights) -> SelectionRequest:
    """Return what `select` is asked. Weights at their defaults give way to a goal."""
    changed_weights = None if weights == Weights() else weights
    with named_as_parameters():
        return SelectionRequest.parse(changed_weights, **project.params.select.model_dump())
