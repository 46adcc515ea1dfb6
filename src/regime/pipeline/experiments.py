"""DVC's experiments, each with its studies' metrics and the parameters that it changed."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from regime.pipeline.params import flattened
from regime.pipeline.tools import dvc


def runs(root: Path, *, all_commits: bool = False) -> Iterator[dict[str, Any]]:
    """The workspace, and then each commit with its experiments, the oldest of those first."""
    shown = dvc(root, "exp", "show", "--json", *["--all-commits"] * all_commits)
    workspace, *commits = json.loads(shown)
    yield _run(workspace, commits[0] if commits else workspace)
    for commit in commits:
        yield _run(commit, commit)
        for experiment in reversed(commit.get("experiments") or ()):
            state = (experiment.get("executor") or {}).get("state", "success")
            yield _run(experiment["revs"][0], commit, state)


def _run(
    revision: dict[str, Any], commit: dict[str, Any], state: str = "success"
) -> dict[str, Any]:
    params, before = (_read(own, "params").get("params.yaml", {}) for own in (revision, commit))
    changed = flattened(params).items() - flattened(before).items()
    metrics = {k: v for file in _read(revision, "metrics").values() for k, v in file.items()}
    return {
        "name": revision.get("name")
        or revision["rev"][: None if revision["rev"] == "workspace" else 7],
        "state": state,
        "changed": dict(sorted(changed)),
        # One that has not finished still holds the results that it started from.
        "studies": metrics if state == "success" else {},
    }


def _read(revision: dict[str, Any], kind: str) -> dict[str, Any]:
    files = (revision.get("data") or {}).get(kind) or {}
    return {path: file["data"] for path, file in files.items() if "data" in file}
