"""A project's prompts and rubrics."""

from pathlib import Path
from typing import Literal, NamedTuple

from regime.audit.scale import RISK, Scale
from regime.errors import InputError
from regime.llm.prompts import RUBRIC, Prompts
from regime.llm.settings import Plan
from regime.pipeline.project import Project
from regime.table.text import read_prose

_WORDS_IN_A_NAME = 5


class TriedRubric(NamedTuple):
    """A rubric that a model is given in place of the project's. People still see the project's."""

    name: str
    text: str

    @classmethod
    def of(cls, file_or_text: str, folder: Path, where: str) -> "TriedRubric":
        """`where` names the parameter or the option. A file's path is relative to `folder`."""
        words = file_or_text.split()
        if not names_a_file(file_or_text):
            opening = " ".join(words[:_WORDS_IN_A_NAME])
            ellipsis = "…" if len(words) > _WORDS_IN_A_NAME else ""
            return cls(f'"{opening}{ellipsis}"', file_or_text.strip())
        path = folder / file_or_text
        if not path.is_file():
            raise InputError(f"{where}: there is no file {file_or_text!r}")
        text = read_prose(path).strip()
        if not text:
            raise InputError(f"{where}: {file_or_text} is empty")
        return cls(path.name, text)


def names_a_file(rubric: str) -> bool:
    """A lone word is taken for a file, so that a mistyped path is never sent as a rubric."""
    return len(rubric.split()) <= 1 or rubric.endswith((".md", ".txt"))


def prompts_of(project: Project, study: str) -> Prompts:
    """Return the study's own templates, then those of its kind, then the shared ones."""
    folder = project.root / "prompts"
    return Prompts([folder / study, folder / project.params.kind(study), folder])


def rubric_of(project: Project, name: Literal["image", "text", "correctness"]) -> str:
    """Return what a judge or a grader is told, and annotators too. A grader has one by default."""
    path = project.labeling(f"rubric-{name}.md")
    if name != "correctness":
        return read_prose(path).strip()
    if not path.exists():
        return RUBRIC
    return read_prose(path).strip() or RUBRIC


def tried_rubric(project: Project, plan: Plan, scale: Scale) -> TriedRubric | None:
    """Return the rubric that params.yaml has a study's judge on this scale follow, if any."""
    key = "risk_rubric" if scale is RISK and plan.grader else "rubric"
    file_or_text = getattr(project.params.judge, key)
    if file_or_text is None:
        return None
    where = f"params.yaml: judge.{key}"
    is_tracked = (project.root / file_or_text).is_relative_to(project.root / "prompts")
    if names_a_file(file_or_text) and (not is_tracked or ".." in Path(file_or_text).parts):
        raise InputError(
            f"{where}: keep the file in prompts/, where DVC notices an edit to it, "
            f"and name it as prompts/{Path(file_or_text).name}"
        )
    return TriedRubric.of(file_or_text, project.root, where)
