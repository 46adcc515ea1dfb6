"""DVC's experiments, each with its studies' metrics and the parameters that it changed."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from regime.errors import InputError
from regime.pipeline.params import flattened
from regime.pipeline.tools import dvc, git
from regime.report.decision import audits_of, in_brief
from regime.report.experiments import Experiment, PaperResult
from regime.report.sentences import Document
from regime.report.sweeps import Winner
from regime.runtime.pricing import Weights


def runs(root: Path, *, all_commits: bool = False) -> Iterator[Experiment]:
    """The workspace, and then each commit with its experiments, the oldest of those first."""
    shown = dvc(root, "exp", "show", "--json", *["--all-commits"] * all_commits)
    workspace, *commits = json.loads(shown)
    yield _run(root, workspace, commits[0] if commits else workspace)
    for commit in commits:
        yield _run(root, commit, commit)
        for experiment in reversed(commit.get("experiments") or ()):
            state = (experiment.get("executor") or {}).get("state", "success")
            yield _run(root, experiment["revs"][0], commit, state)


def _run(
    root: Path, revision: dict[str, Any], commit: dict[str, Any], state: str = "success"
) -> Experiment:
    params = _read(revision, "params").get("params.yaml", {})
    committed = _read(commit, "params").get("params.yaml", {})
    changed = flattened(params).items() - flattened(committed).items()
    metrics: dict[str, Any] = {}
    if state == "success":  # one that has not finished still holds the results that it started from
        for by_study in _read(revision, "metrics").values():
            metrics |= by_study
    rev = revision["rev"]
    return Experiment(
        name=revision.get("name") or (rev if rev == "workspace" else rev[:7]),
        state=state,
        changed=dict(sorted(changed)),
        metrics=metrics,
        overturned=[study for study in metrics if _overturned(root, rev, study)],
        on_average=[study for study in metrics if _has_a_losing_segment(root, rev, study)],
        paper=_paper_results(
            root, rev, [study for study in metrics if "paper_class" in metrics[study]]
        ),
    )


def _paper_results(root: Path, revision: str, studies: Sequence[str]) -> dict[str, PaperResult]:
    """Read each verdict, and what dvc.lock says that it was made from.

    params.yaml cannot tell either, since it may have been edited after the stage ran.
    """
    lock = _stored(root, revision, "dvc.lock") if studies else None
    if not lock:
        return {}
    stages = YAML(typ="safe").load(lock).get("stages", {})
    results = {}
    for study in studies:
        stage = stages.get(f"paper@{study}")
        verdict = json.loads(_stored(root, revision, f"reports/{study}/paper/verdict.json") or "{}")
        if not stage or "chosen" not in verdict:
            continue
        hashes = {dep["path"]: dep.get("md5") for dep in stage["deps"]}
        settings = stage["params"]["params.yaml"] | {"loss": None}
        made_from = json.dumps([hashes, settings], sort_keys=True, default=str)
        weights = Weights(**verdict["weights"])
        winner = Winner(weights, verdict["chosen"]["class"], verdict["margin"])
        results[study] = PaperResult(winner, made_from)
    return results


def _overturned(root: Path, revision: str, study: str) -> bool:
    """Whether an audit has overturned the run's grades, and no labels certify it in their place."""
    text = _stored(root, revision, f"reports/{study}/audit.json")
    if text is None or not any(
        in_brief(audit)["overturned"] for audit in audits_of(json.loads(text))
    ):
        return False
    return _verdict(root, revision, study).get("certificate", {}).get("graded_by") != "labels"


def _has_a_losing_segment(root: Path, revision: str, study: str) -> bool:
    verdict = _verdict(root, revision, study)
    return bool(verdict.get("losing") or verdict.get("probably_losing"))


def _verdict(root: Path, revision: str, study: str) -> Document:
    return json.loads(_stored(root, revision, f"reports/{study}/verdict.json") or "{}")


def _stored(root: Path, revision: str, path: str) -> str | None:
    """Return a file's text in that run, or None if it has not been made, or not committed."""
    try:
        if revision == "workspace":
            return (root / path).read_text(encoding="utf-8")
        return git(root, "show", f"{revision}:./{path}")
    except (OSError, InputError):
        return None


def _read(revision: dict[str, Any], kind: str) -> dict[str, Any]:
    files = (revision.get("data") or {}).get(kind) or {}
    return {path: file["data"] for path, file in files.items() if "data" in file}
