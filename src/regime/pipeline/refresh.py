"""Bringing the reports up to date through DVC, and saying what reran and why."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from regime import storage
from regime.errors import InputError
from regime.pipeline.checking import check_params
from regime.pipeline.params import flattened
from regime.pipeline.project import Project
from regime.pipeline.tools import dvc, environment

# What `dvc repro` prints of a stage that it runs, and of one that it restores from its run cache.
_RAN = re.compile(r"Running stage '(.+)':|Stage '(.+)' is cached")
_POLL_SECONDS = 0.5
_CLOCK_SECONDS = 2  # file systems round a file's time by up to this


class Disturbed(Exception):
    """A watched file changed while the stages ran, so the reports are not up to date."""


class _Checkpoint(NamedTuple):
    """The text of dvc.lock at a moment when no watched file had changed, to roll back to."""

    lock: str | None
    time: float


def refresh(root: Path, progress: Callable[[str], None] = lambda stage: None) -> list[str]:
    """Run `dvc repro`, and return a line for each stage that reran, which says why it did.

    `progress` is called with each stage's name as it starts.

    DVC records a stage's parameters and inputs when it ends. So a file that is saved during the run
    would be recorded with the old file's result, in dvc.lock and in the run cache. In that case
    those records are undone, and Disturbed is raised.
    """
    files = _watched(root)
    check_params(Project(root))
    before = _lock(root)
    trusted = _checkpoint(root)
    reruns: list[tuple[str, bool]] = []  # each stage, and whether the run cache supplied it
    try:
        for line in _repro(root):
            for started, restored in _RAN.findall(line):
                reruns.append((started or restored, bool(restored)))
                if not started:
                    continue
                progress(started)
                checkpoint = _checkpoint(root)
                if _watched(root) == files:
                    trusted = checkpoint
    finally:
        disturbed = _watched(root) != files
        if disturbed:
            _forget_since(root, trusted)
    if disturbed:
        raise Disturbed

    after = _lock(root)
    lines = []
    for stage, was_restored in reruns:
        if stage == "check" and not was_restored:  # it reruns after any change of a parameter
            continue
        how = " (restored from the run cache)" if was_restored else ""
        lines.append(f"{stage}: {_why(before.get(stage), after[stage])}{how}")
    return lines


def changes(root: Path) -> Iterator[None]:
    """Yield at once, and then after each change to parameters, labels or prompts."""
    seen = None
    while True:
        # Taken before the work, so that an edit made meanwhile is not missed.
        now = _watched(root)
        if now != seen:
            seen = now
            yield
        time.sleep(_POLL_SECONDS)


def _watched(root: Path) -> dict[Path, int]:
    """Return the time at which each file of parameters, labels or prompts was last saved."""
    paths = [root / "params.yaml", *root.glob("labeling/**/*"), *root.glob("prompts/**/*")]
    try:
        return {path: path.stat().st_mtime_ns for path in paths if path.is_file()}
    except FileNotFoundError:  # an editor is halfway through saving
        return {}


def _repro(root: Path) -> Iterator[str]:
    """Run `dvc repro`, and yield its lines as it prints them."""
    command = [sys.executable, "-m", "dvc", "repro"]
    with subprocess.Popen(
        command, cwd=root, env=environment(), stdout=subprocess.PIPE, text=True
    ) as process:
        yield from process.stdout or ()
    if process.returncode:
        raise InputError("`dvc repro` failed; its reason is above")


def _checkpoint(root: Path) -> _Checkpoint:
    path = root / "dvc.lock"
    return _Checkpoint(path.read_text(encoding="utf-8") if path.exists() else None, time.time())


def _forget_since(root: Path, checkpoint: _Checkpoint) -> None:
    """Put dvc.lock back as it was at the checkpoint, and drop later entries of the run cache."""
    if checkpoint.lock is None:
        (root / "dvc.lock").unlink(missing_ok=True)
    else:
        storage.write_text(root / "dvc.lock", checkpoint.lock)
    for run in (root / dvc(root, "cache", "dir").strip()).glob("runs/*/*/*"):
        if run.stat().st_mtime >= checkpoint.time - _CLOCK_SECONDS:
            run.unlink()
            if not any(run.parent.iterdir()):
                run.parent.rmdir()  # DVC fails on an empty one


def _lock(root: Path) -> dict[str, Any]:
    """Return each stage's entry in dvc.lock."""
    path = root / "dvc.lock"
    return dict(YAML(typ="safe").load(path)["stages"]) if path.exists() else {}


def _why(before: Mapping[str, Any] | None, after: Mapping[str, Any]) -> str:
    """Word how a stage's entry in dvc.lock has changed."""
    if before is None:
        return "it had never run"
    old = _parameters(before)
    new = _parameters(after)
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


def _parameters(entry: Mapping[str, Any]) -> dict[str, str]:
    return flattened(entry.get("params", {}).get("params.yaml", {}))
