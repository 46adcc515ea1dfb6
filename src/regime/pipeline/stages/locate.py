"""Write a link to a local source, or a file with the address of a remote one.

DVC cannot take a dependency's path from `studies.<name>`. It can hash this link, so an edit to a
local source reruns the study.
"""

from pathlib import Path

from regime import storage
from regime.errors import SourceUnavailableError
from regime.pipeline.checking import check_params
from regime.pipeline.project import Project

# A log grows. A benchmark's folder is too large to hash for an edit that never comes.
_KINDS_OF_LOG = ("gateway", "questions")


def run(project: Project, study: str) -> None:
    check_params(project)  # also where dvc.yaml has no stage for that, or this one is run alone
    watched = _to_watch(project, study)
    with storage.atomic(project.source(study)) as scratch:
        if watched:
            scratch.symlink_to(watched)
        else:
            scratch.write_text(f"{project.params.block(study).get('source')}\n", encoding="utf-8")


def _to_watch(project: Project, study: str) -> Path | None:
    """Return the local file or log whose edits must rerun the study."""
    try:
        source = project.locate(study)
    except SourceUnavailableError:
        if project.fetched(study).exists():  # it was pulled, and `fetch` will see if that suffices
            return None
        raise
    if source is None:
        return None
    path = Path(source)
    is_log = project.params.kind(study) in _KINDS_OF_LOG and path.is_dir()
    return path if is_log or path.is_file() else None
