"""Whether the code that runs is the code that DVC hashes."""

import site
import sys
from collections.abc import Iterable
from pathlib import Path

from regime.errors import InputError
from regime.pipeline.imports import PACKAGE
from regime.pipeline.project import Project

_SOURCE = Path("src", "regime")
_REMEDY = (
    'In this checkout, run `pip install -e .`; an extra needs the -e too, as in `-e ".[gpu]"`.'
)


def require_editable(project: Project) -> None:
    """Refuse to run a checkout's pipeline with an installed copy of Regime."""
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    is_copy = PACKAGE.parent.resolve() in {Path(folder).resolve() for folder in folders}
    if is_copy and (project.root / _SOURCE).is_dir():
        raise InputError(
            f"the stages would run the copy in {PACKAGE}, and ignore edits to {_SOURCE}. {_REMEDY}"
        )


def require_queued_code(project: Project) -> None:
    """In an experiment's copy of a checkout, refuse code that was edited since it was queued.

    It compares the modules that are loaded, since following their imports would take far longer.
    """
    if project.root.resolve() == project.workspace.resolve():
        return
    if not (project.root / _SOURCE).is_dir():
        return
    modules = [
        Path(module.__file__)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == PACKAGE.name and module.__file__
    ]
    data = [path for path in PACKAGE.rglob("*.*") if not path.suffix.startswith(".py")]
    require_same_code(project, [path for path in (*modules, *data) if path.is_file()])


def require_same_code(project: Project, files: Iterable[Path]) -> None:
    """Refuse if one of these running files differs from the project's file of that name."""
    for running in sorted(files):
        hashed = _SOURCE / running.relative_to(PACKAGE)
        path = project.root / hashed
        if not path.exists() or path.read_bytes() == running.read_bytes():
            continue
        if project.root.resolve() != project.workspace.resolve():
            raise InputError(
                f"{hashed} has changed since this experiment was queued, and experiments run the "
                "workspace's code. Queue it again."
            )
        raise InputError(f"the stages would run {running}, which differs from {hashed}. {_REMEDY}")
