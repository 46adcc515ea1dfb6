"""Small files that change exactly when the code or the prompts that a stage uses change.

DVC follows no imports, and cannot pick a study's own prompts or module. So this stage depends on
all of them, and the other stages on what it writes in data/fingerprints/:

    code/STEP.json             the files that a step imports
    studies/STUDY/code.json    the files that the study's kind imports
    studies/STUDY/generate.json and judge.json    the prompts and rubrics of those stages
"""

import hashlib
import pkgutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from regime import formats, storage
from regime.generation.settings import Model, Serving, StudyPlan
from regime.pipeline import models, stages
from regime.pipeline.imports import PACKAGE, files_used_by
from regime.pipeline.install import require_same_code
from regime.pipeline.project import Project
from regime.pipeline.prompting import prompts_of


def run(project: Project, _: str) -> None:
    modules = {
        f"code/{step.name}": f"{stages.__name__}.{step.name}"
        for step in pkgutil.iter_modules(stages.__path__)
    }
    for study in project.params.run:
        modules[f"studies/{study}/code"] = f"regime.studies.{project.params.kind(study)}"
        _write(project, f"studies/{study}/generate", _of_generating(project, study))
        _write(project, f"studies/{study}/judge", _of_judging(project, study))
    used = {name: files_used_by(module) for name, module in modules.items()}
    every_file: set[Path] = set().union(*used.values())
    require_same_code(project, every_file)
    contents = {path: path.read_bytes() for path in every_file}
    for name, files in used.items():
        by_name = {path.relative_to(PACKAGE).as_posix(): contents[path] for path in files}
        _write(project, name, by_name)


def _of_generating(project: Project, study: str) -> dict[str, str]:
    """Return the texts that shape the study's answers, by name."""
    plan = project.params.study(study)
    if not isinstance(plan, StudyPlan):
        return {}
    templates = prompts_of(project, study).sources(plan.templates)
    return templates | _shaping(models.serving_of(project), plan.answerers.values())


def _of_judging(project: Project, study: str) -> dict[str, str]:
    """Return the texts that shape the study's judgements, by name."""
    plan = project.params.study(study)
    if not isinstance(plan, StudyPlan):
        return {}
    texts: dict[str, str] = {}
    for judge in models.judges(project, study, plan):
        texts |= judge.prompts.sources([judge.form.template])
        texts[f"rubrics of {judge.form.template}.j2"] = repr([judge.rubric, judge.image_rubric])
        texts |= _shaping(models.serving_of(project), [judge.model])
    # The stage does not depend on `judge`, or a new risk for unscored answers would rerun it.
    tried = project.params.judge.model_dump(exclude={"unscored"}, exclude_none=True)
    if texts and tried:
        texts["what is tried"] = repr(tried)
    return texts


def _shaping(serving: Serving, asked: Iterable[Model]) -> dict[str, str]:
    """Return the arguments of these models' servers that change replies, as a chat template does."""
    return {f"arguments of {model.name}": repr(serving.shaping(model)) for model in asked}


def _write(project: Project, name: str, contents: Mapping[str, str | bytes]) -> None:
    """Write a fingerprint: a hash of each of these texts or files, by its name."""
    hashes = {}
    for part, content in sorted(contents.items()):
        encoded = content.encode() if isinstance(content, str) else content
        hashes[part] = hashlib.sha256(encoded).hexdigest()[:16]
    document = {"format": formats.FINGERPRINT, "sha256": hashes}
    storage.write_json(project.fingerprints / f"{name}.json", document)
