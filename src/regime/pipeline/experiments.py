"""DVC's experiments, each with its studies' metrics and the parameters that it changed."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from regime.errors import InputError
from regime.pipeline.params import flattened
from regime.pipeline.tools import dvc, git
from regime.report.decision import audits_of, in_brief


def runs(root: Path, *, all_commits: bool = False) -> Iterator[dict[str, Any]]:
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
) -> dict[str, Any]:
    params, before = (_read(own, "params").get("params.yaml", {}) for own in (revision, commit))
    changed = flattened(params).items() - flattened(before).items()
    metrics = {k: v for file in _read(revision, "metrics").values() for k, v in file.items()}
    return {
        "name": revision.get("name")
        or revision["rev"][: None if revision["rev"] == "workspace" else 7],
        "state": state,
        "changed": dict(sorted(changed)),
        "doubted": [study for study in metrics if _doubted(root, revision["rev"], study)],
        # One that has not finished still holds the results that it started from.
        "studies": metrics if state == "success" else {},
    }


def _doubted(root: Path, revision: str, study: str) -> bool:
    """Whether an audit has overturned the grades that the run's certificate takes as true."""
    path = f"reports/{study}/audit.json"
    try:
        at_hand = revision == "workspace"
        text = (root / path).read_bytes() if at_hand else git(root, "show", f"{revision}:./{path}")
    except (OSError, InputError):  # it has not been made, or not committed
        return False
    return any(in_brief(audit)["doubted"] for audit in audits_of(json.loads(text)))


def _read(revision: dict[str, Any], kind: str) -> dict[str, Any]:
    files = (revision.get("data") or {}).get(kind) or {}
    return {path: file["data"] for path, file in files.items() if "data" in file}
