"""reports/STUDY/sweep.json: what a sweep found, and whether that still holds for the project."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from regime import formats, storage
from regime.pipeline.project import Project
from regime.report.documents.base import Json
from regime.report.documents.paper import PaperVerdict
from regime.report.documents.study import StudySummary
from regime.report.documents.sweep import (
    SweepFile,
    SweptController,
    SweptOutcome,
    SweptSetting,
    WinnerTally,
)
from regime.report.documents.theory import TheoryVerdict
from regime.report.documents.verdict import ReportedVerdict
from regime.report.paper.runs import runs_of
from regime.report.sweeps import Sweep, Winner
from regime.runtime.pricing import Weights

# Appendix F.2: the canonical weights, and then each one moved down and up.
PAPERS_SETTINGS = (
    Weights(),
    *(Weights(correct=value) for value in (0.75, 1.25)),
    *(Weights(risk=value) for value in (0.75, 1.25)),
    *(Weights(cost=value) for value in (0.025, 0.1)),
)


def run_record(experiment: str, weights: Weights, default: Json, paper: Json) -> SweptSetting:
    """Sum up one experiment, from the contents of its two verdict.json files."""
    verdict = ReportedVerdict.read(default)
    delivered = SweptController(
        **dict(_outcome(verdict, certified=verdict.certified)),
        accuracy=verdict.controller.accuracy,
        cost=verdict.controller.cost,
        cost_unit=verdict.cost_unit,
    )
    by_paper = None
    if paper_verdict := PaperVerdict.unless_skipped(paper):
        by_paper = _outcome(paper_verdict, ablations=paper_verdict.ablations)
    return SweptSetting(experiment=experiment, weights=weights, default=delivered, paper=by_paper)


def _outcome(
    verdict: TheoryVerdict, *, certified: bool | None = None, ablations: Collection[str] = ()
) -> SweptOutcome:
    """Return a verdict's winner, and its margin over the best family of any other class."""
    chosen = verdict.chosen
    rival_losses = [
        score.loss
        for family, score in verdict.families.items()
        if score.level != chosen.level and family not in ablations
    ]
    margin = None
    if rival_losses:
        margin = min(rival_losses) - verdict.families[chosen.family].loss
    return SweptOutcome(
        level=chosen.level,
        family=chosen.family,
        loss=chosen.loss,
        margin=margin,
        gain=verdict.gain.estimate,
        certified=certified,
    )


def save(project: Project, study: str, runs: Sequence[SweptSetting], summary: Json) -> SweepFile:
    """Write the study's file. `summary` is that of its first experiment, and tells its set-up."""
    protocols = {"default": _tally([run.default for run in runs])}
    if by_paper := [run.paper for run in runs if run.paper]:
        protocols["paper"] = _tally(by_paper)

    benchmark = None
    departures = []
    if summary["paper"]:
        (first_run,) = runs_of([StudySummary.model_validate(summary)])
        benchmark = first_run.benchmark
        departures = list(first_run.departures)
    if benchmark and {run.weights for run in runs} != set(PAPERS_SETTINGS):
        departures.append("other settings than the paper's seven")

    sweep = SweepFile(
        format=formats.SWEEP,
        study=study,
        benchmark=benchmark,
        departures=tuple(departures),
        made_from=_made_from(project, study, by_paper=bool(by_paper)),
        protocols=protocols,
        runs=list(runs),
    )
    storage.write_json(_path(project, study), sweep.model_dump(mode="json", by_alias=True))
    return sweep


def _tally(outcomes: Sequence[SweptOutcome]) -> WinnerTally:
    """Count the settings that each class wins, and find the smallest margin of any winner."""
    wins = Counter(str(outcome.level) for outcome in outcomes)
    margins = [outcome.margin for outcome in outcomes if outcome.margin is not None]
    return WinnerTally(
        winners=dict(sorted(wins.items())), smallest_margin=min(margins, default=None)
    )


def load(project: Project) -> list[Sweep]:
    """Read the sweep of each study in `run` that has one, by the paper's protocol if that ran."""
    studies = [study for study in project.params.run if _path(project, study).exists()]
    return [_load_one(project, study) for study in studies]


def _load_one(project: Project, study: str) -> Sweep:
    """Read a study's sweep, and note which of its inputs have changed since it ran."""
    stored = SweepFile.model_validate(storage.read_json(_path(project, study), formats.SWEEP))
    by_paper = stored.has_paper_protocol
    winners = []
    for run in stored.runs:
        outcome = run.paper or run.default
        winners.append(Winner(run.weights, outcome.level, outcome.margin))
    return Sweep(
        study,
        "paper" if by_paper else "default",
        winners,
        stored.benchmark,
        stored.departures,
        outdated_by=_changes(stored.made_from, _made_from(project, study, by_paper=by_paper)),
    )


def _changes(then: Mapping[str, str] | None, now: Mapping[str, str]) -> list[str]:
    """Name the parts whose hashes differ."""
    if then is None:  # an earlier release recorded nothing
        return ["the code"]
    return [f"the {part}" for part in now if then.get(part) != now[part]]


def _made_from(project: Project, study: str, *, by_paper: bool) -> dict[str, str]:
    """Hash each thing, other than the weights, that decides which class wins."""
    params = project.params
    step = "paper" if by_paper else "select"
    code = hash_of([project.fingerprints / "code" / f"{step}.json"], params.version)
    made_from = {"table": hash_of([project.table(study, "outcomes")]), "code": code}
    if by_paper:
        recipes = params.paper.model_dump()["families"]
        modules = (project.root / "families").rglob("*") if recipes else ()
        made_from["families"] = hash_of(modules, recipes)
    else:
        made_from["settings"] = hash_of(
            (), params.select.model_dump(include={"steps", "trust", "delta"})
        )
    return made_from


def hash_of(paths: Iterable[Path], settings: object = None) -> str:
    """Hash the contents of those paths that are files, and settings that JSON can hold."""
    combined = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for path in sorted(paths):
        if path.is_file() and "__pycache__" not in path.parts:
            with path.open("rb") as file:
                combined.update(hashlib.file_digest(file, "sha256").digest())
    return combined.hexdigest()[:16]


def _path(project: Project, study: str) -> Path:
    return project.reports(study) / "sweep.json"
