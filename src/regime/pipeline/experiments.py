"""DVC's experiments, each with its studies' metrics and the parameters that it changed."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from regime.errors import InputError
from regime.pipeline.params import flattened
from regime.pipeline.tools import dvc, git
from regime.report.documents.audit import ReportedAudit
from regime.report.documents.study import StudyMetrics
from regime.report.experiments import Experiment, PaperResult
from regime.report.sweeps import Winner
from regime.runtime.pricing import Weights

_Entry = dict[str, Any]  # a revision, as `dvc exp show --json` prints it
_WORKSPACE = "workspace"
_SHORT_HASH = 7  # characters, as git shows a commit


def runs(root: Path, *, all_commits: bool = False) -> Iterator[Experiment]:
    """Yield the workspace, and then each commit with its experiments, the oldest of those first."""
    flags = ["--all-commits"] if all_commits else []
    workspace, *commits = json.loads(dvc(root, "exp", "show", "--json", *flags))
    head = commits[0] if commits else workspace
    yield _run(root, workspace, head)
    for commit in commits:
        yield _run(root, commit, commit)
        for experiment in reversed(commit.get("experiments") or ()):
            state = (experiment.get("executor") or {}).get("state", "success")
            yield _run(root, experiment["revs"][0], commit, state)


@dataclass(frozen=True)
class _Revision:
    """The project's files as they are in a commit, an experiment or the workspace."""

    root: Path
    name: str

    def text(self, path: str) -> str | None:
        """Return a file's text, or None if it has not been made, or not committed."""
        try:
            if self.name == _WORKSPACE:
                return (self.root / path).read_text(encoding="utf-8")
            return git(self.root, "show", f"{self.name}:./{path}")
        except (OSError, InputError):
            return None

    def report(self, study: str, name: str) -> dict[str, Any]:
        """Return one of a study's JSON files, which any release may have written. Empty if none."""
        return json.loads(self.text(f"reports/{study}/{name}") or "{}")


def _run(root: Path, entry: _Entry, commit: _Entry, state: str = "success") -> Experiment:
    """Read one run. Its parameters are compared with those of `commit`."""
    changed = flattened(_params(entry)).items() - flattened(_params(commit)).items()
    # A run that has not finished still holds the results that it started from.
    metrics = _metrics(entry) if state == "success" else {}
    revision = _Revision(root, entry["rev"])
    short_name = _WORKSPACE if revision.name == _WORKSPACE else revision.name[:_SHORT_HASH]
    with_paper = [study for study in metrics if metrics[study].paper_class is not None]
    return Experiment(
        name=entry.get("name") or short_name,
        state=state,
        changed=dict(sorted(changed)),
        metrics=metrics,
        overturned=[study for study in metrics if _is_overturned(revision, study)],
        on_average=[study for study in metrics if _has_a_losing_segment(revision, study)],
        paper=_paper_results(revision, with_paper),
    )


def _params(entry: _Entry) -> dict[str, Any]:
    return _files(entry, "params").get("params.yaml", {})


def _metrics(entry: _Entry) -> dict[str, StudyMetrics]:
    metrics = {}
    for by_study in _files(entry, "metrics").values():
        for study, figures in by_study.items():
            metrics[study] = StudyMetrics.model_validate(figures)
    return metrics


def _files(entry: _Entry, kind: str) -> dict[str, Any]:
    """Return the contents of each file of parameters or of metrics that DVC could read, by path."""
    files = (entry.get("data") or {}).get(kind) or {}
    return {path: file["data"] for path, file in files.items() if "data" in file}


def _paper_results(revision: _Revision, studies: Sequence[str]) -> dict[str, PaperResult]:
    """Read each study's verdict under the paper's protocol, and what dvc.lock says it was made from.

    params.yaml cannot tell either, since it may have been edited after the stage ran.
    """
    lock = revision.text("dvc.lock") if studies else None
    if not lock:
        return {}
    stages = YAML(typ="safe").load(lock).get("stages", {})
    results = {}
    for study in studies:
        stage = stages.get(f"paper@{study}")
        verdict = revision.report(study, "paper/verdict.json")
        if not stage or "chosen" not in verdict:
            continue
        hashes = {dep["path"]: dep.get("md5") for dep in stage["deps"]}
        settings = stage["params"]["params.yaml"] | {"loss": None}  # all but the weights
        made_from = json.dumps([hashes, settings], sort_keys=True, default=str)
        weights = Weights(**verdict["weights"])
        winner = Winner(weights, verdict["chosen"]["class"], verdict["margin"])
        results[study] = PaperResult(winner, made_from)
    return results


def _is_overturned(revision: _Revision, study: str) -> bool:
    """Whether an audit has overturned the run's grades, and no labels certify it in their place."""
    stored_audit = revision.report(study, "audit.json")
    if not stored_audit:
        return False
    if not any(
        audit.overturns_verdict for audit in ReportedAudit.model_validate(stored_audit).parts
    ):
        return False
    certificate = revision.report(study, "verdict.json").get("certificate", {})
    return certificate.get("graded_by") != "labels"


def _has_a_losing_segment(revision: _Revision, study: str) -> bool:
    verdict = revision.report(study, "verdict.json")
    return bool(verdict.get("losing") or verdict.get("probably_losing"))
