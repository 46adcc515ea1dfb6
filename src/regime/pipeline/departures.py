"""How a benchmark's run departs from the paper's set-up, outside the study's own block."""

import hashlib
from collections.abc import Iterator

from regime.audit.scale import RISK
from regime.generation.settings import StudyPlan
from regime.pipeline.models import serving_of
from regime.pipeline.params import JudgeParams
from regime.pipeline.project import Project
from regime.pipeline.prompting import prompts_of, rubric_of, tried_rubric

# The texts as they ship, by `_hash`. A checkout holds no other copy to compare an edited one with.
_PROMPTS = {
    "answer.j2": "927a4f27cfda2d78",
    "context.j2": "ad2f78b9907577d7",
    "folio/context.j2": "8a6b56c94ac115ac",
    "folio/system.j2": "42e82b56569eb3ef",
    "hallusionbench/context.j2": "67e0f307cfc4bd0c",
    "judge.j2": "f9b40d9e77797d2f",
    "system.j2": "5b1fd485b20663a6",
    "verify.j2": "f1b4e88a5f67f470",
}
_IMAGE_RUBRIC = "852ede3c9821af1a"  # every benchmark that the paper judges has images


def departures_of(project: Project, study: str, plan: StudyPlan) -> Iterator[str]:
    """Yield each departure from the paper, in words that follow "it has"."""
    is_judged = plan.risk == "judge"
    templates = set(plan.templates)
    if is_judged:
        templates.add("judge")
    kind = project.params.kind(study)
    for name, text in sorted(prompts_of(project, study).sources(templates).items()):
        shipped = _PROMPTS.get(f"{kind}/{name}") or _PROMPTS.get(name)
        if shipped and _hash(text) != shipped:
            yield f"an edited {name}"
    if is_judged and tried_rubric(project, plan, RISK):
        yield "another rubric"
    elif is_judged and _hash(rubric_of(project, "image")) != _IMAGE_RUBRIC:
        yield "an edited rubric"
    if is_judged and project.params.judge.unscored != JudgeParams().unscored:
        yield f"a risk of {project.params.judge.unscored:g} for unscored answers"
    serving = serving_of(project)
    for role, model in plan.used.items():
        if arguments := serving.shaping(model):
            yield f"{role} served with {' '.join(arguments)}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:16]
