"""A weight sweep as named DVC experiments. They run in copies, so the workspace keeps its weights."""

import json
from collections.abc import Mapping, Sequence
from itertools import product

from regime.errors import InputError
from regime.pipeline import sweep_results
from regime.pipeline.imports import PACKAGE
from regime.pipeline.project import Project
from regime.pipeline.queueing import run_experiments
from regime.pipeline.stages import check, index
from regime.pipeline.sweep_results import PAPERS_SETTINGS, hash_of
from regime.pipeline.tools import dvc, git
from regime.report.documents.base import Json
from regime.report.documents.sweep import SweepFile
from regime.runtime.pricing import Weights

_GOALS = {"max_drop": "0.01,0.03", "budget": "0.3,0.5"}  # with values that one might try
_INPUT_FOLDERS = ("families", "labeling", "prompts")


def settings(grid: Mapping[str, str | None], current: Weights) -> list[Weights]:
    """Return every combination of the grid's weights; with none, the paper's seven settings."""
    if not any(grid.values()):
        return list(PAPERS_SETTINGS)
    axes = []
    for name, now in current._asdict().items():
        written = grid[name] or str(now)
        try:
            axes.append([float(value) for value in written.split(",")])
        except ValueError as error:
            raise InputError(
                f"--{name} {grid[name]!r}: give numbers with commas between"
            ) from error
    return list(dict.fromkeys(map(Weights.parse, product(*axes))))


def sweep(
    project: Project, named: Sequence[str], tried: Sequence[Weights], jobs: int | None = None
) -> list[SweepFile]:
    """Sweep the named studies, or all in `run`. Returns each one's sweep.json.

    Only settings that have no finished experiment are run, so an interrupted sweep resumes.
    """
    _check(project, named)
    studies = [study for study in project.params.run if study in named or not named]
    _prepare(project, studies)

    prefix = studies[0] if len(studies) == 1 else "sweep"
    state = _fingerprint(project, studies)
    names = {f"{prefix}-{_spelt(weights)}-{state}": weights for weights in tried}
    # The workspace's weights need no new fits, so they go last, while the slowest one ends.
    current = Weights(**project.params.loss.model_dump())
    in_order = sorted(names, key=lambda name: names[name] == current)
    overrides = {name: _overrides(names[name], studies) for name in in_order}
    commits = run_experiments(project.root, overrides, jobs)

    def read(name: str, path: str) -> Json:
        document: Json = json.loads(git(project.root, "show", f"{commits[name]}:./{path}"))
        return document

    documents = []
    for study in studies:
        runs = [
            sweep_results.run_record(
                name,
                weights,
                read(name, f"reports/{study}/verdict.json"),
                read(name, f"reports/{study}/paper/verdict.json"),
            )
            for name, weights in names.items()
        ]
        summary = read(next(iter(names)), f"data/summary/{study}.json")
        documents.append(sweep_results.save(project, study, runs, summary))
    index.after_sweep(project)
    return documents


def _check(project: Project, named: Sequence[str]) -> None:
    """Refuse a sweep that could not run, or whose experiments would lack some input."""
    if not project.params.run:
        raise InputError("params.yaml: `run` lists no study to sweep")
    for study in named:
        project.params.block(study)
        if study not in project.params.run:
            raise InputError(f"params.yaml: add {study} to `run` before sweeping it")
    for goal, values in _GOALS.items():
        if getattr(project.params.select, goal) is not None:
            raise InputError(
                f"params.yaml: select.{goal} sets a goal, which takes the place of the weights that "
                "a sweep varies. Set it to null, or vary the goal: "
                f"dvc exp run --queue -S 'select.{goal}={values}' && dvc exp run --run-all"
            )
    check.run(project, "")
    untracked = git(project.root, "ls-files", "--others", "--exclude-standard", *_INPUT_FOLDERS)
    if untracked:
        raise InputError(
            "experiments would leave out these untracked files; `git add` them: "
            + ", ".join(untracked.splitlines())
        )


def _prepare(project: Project, studies: Sequence[str]) -> None:
    """Run what no weight changes, once, so that no experiment calls a model or searches."""
    stages = [f"{stage}@{study}" for study in studies for stage in ("crossfit", "quality")]
    if project.params.synthetics:
        stages.append("synthetics")
    dvc(project.root, "repro", *stages, echo=True)


def _overrides(weights: Weights, studies: Sequence[str]) -> list[str]:
    """Return an experiment's parameters.

    It has only the swept studies in `run`, or it would show the others' old results.
    """
    losses = [f"++loss.{name}={value!r}" for name, value in weights._asdict().items()]
    return [*losses, f"run={json.dumps(list(studies))}"]


def _spelt(weights: Weights) -> str:
    """Spell weights for an experiment's name, as in c1-r1-k0.05."""
    letters = zip("crk", weights, strict=True)
    return "-".join(f"{letter}{value!r}".removesuffix(".0") for letter, value in letters)


def _fingerprint(project: Project, studies: Sequence[str]) -> str:
    """Hash all inputs but the weights, so that no experiment on other data or code is reused."""
    files = [project.root / "dvc.yaml", *PACKAGE.rglob("*")]
    files += [project.table(study, "outcomes") for study in studies]
    for folder in _INPUT_FOLDERS:
        files += (project.root / folder).rglob("*")
    params = project.params.model_dump(include={"select", "paper", "version"})
    return hash_of(files, [studies, params])[:6]
