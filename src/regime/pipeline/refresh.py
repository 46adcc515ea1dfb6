"""Bringing the reports up to date through DVC, and saying what reran and why."""

import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from regime.pipeline.project import Project
from regime.pipeline.tools import dvc

_RAN = re.compile(r"Running stage '(.+)':|Stage '(.+)' is cached")
_POLL_SECONDS = 0.5


def refresh(root: Path) -> list[str]:
    """One line for each stage that reran."""
    Project(root).check()
    before = _lock(root)
    ran = _RAN.findall(dvc(root, "repro"))
    after = _lock(root)
    return [
        f"{run or restored}: {_why(before.get(run or restored), after[run or restored])}"
        + (" (restored from the run cache)" if restored else "")
        for run, restored in ran
    ]


def changes(root: Path) -> Iterator[None]:
    """Yield at once, and then after each change to parameters, labels or prompts."""

    def state() -> dict[Path, int]:
        watched = [root / "params.yaml", *root.glob("labeling/**/*"), *root.glob("prompts/**/*")]
        try:
            return {path: path.stat().st_mtime_ns for path in watched}
        except FileNotFoundError:  # an editor is halfway through saving
            return {}

    seen = None
    while True:
        # Taken before the work, so that an edit made meanwhile is not missed.
        if (now := state()) != seen:
            seen = now
            yield
        time.sleep(_POLL_SECONDS)


def _lock(root: Path) -> dict[str, Any]:
    path = root / "dvc.lock"
    return dict(YAML(typ="safe").load(path)["stages"]) if path.exists() else {}


def _why(before: Mapping[str, Any] | None, after: Mapping[str, Any]) -> str:
    if before is None:
        return "it had never run"
    old, new = (
        dict(_flat(entry.get("params", {}).get("params.yaml", {}))) for entry in (before, after)
    )
    reasons = [
        f"{name} went from {old.get(name)} to {new.get(name)}"
        for name in sorted(old | new)
        if old.get(name) != new.get(name)
    ]
    reasons += [
        f"{dep['path']} changed"
        for dep in after.get("deps", ())
        if dep not in before.get("deps", ())
    ]
    return "; ".join(reasons) or "its outputs were missing or edited"


def _flat(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in block.items():
        yield from (
            _flat(value, f"{prefix}{name}.")
            if isinstance(value, Mapping)
            else [(prefix + name, value)]
        )
