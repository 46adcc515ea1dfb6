"""Fetch a study's raw data, which DVC versions. If the source is out of reach, a pulled copy serves."""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

from regime import formats, storage
from regime.errors import InputError, SourceUnavailableError
from regime.pipeline.project import Project
from regime.studies.base import Study


def run(project: Project, study: str) -> None:
    settings = project.params.study(study)
    try:
        _read_source(project, study, settings)
    except SourceUnavailableError as error:
        if not project.fetched(study).exists():
            raise
        if changed := _changed_settings(project, study):
            raise InputError(
                *error.problems,
                f"The stored raw data was read with another {' and '.join(changed)}, so it "
                "cannot stand in. Get the source, or undo that change.",
            ) from error
        settings.check_raw(project.raw(study))
        print(
            f"warning: {error}\nThe stored raw data is used in its place. Once you have the "
            f"source, `dvc repro --force fetch@{study}` reads it and follows its edits.",
            file=sys.stderr,
        )


def is_fetched(project: Project, study: str) -> bool:
    """Whether the stored raw data is what this stage would leave, as far as shows with no download."""
    if not project.fetched(study).exists() or _changed_settings(project, study):
        return False
    try:
        source = project.locate(study)
    except SourceUnavailableError:
        return True
    stored = storage.read_json(project.fetched(study), formats.FETCHED)
    return bool(stored["source"] == _hash_of_source(source))


def _hash_of_source(source: str | None) -> str | None:
    """Return a hash of a local file, or of a folder's names and sizes, which is quick for any size."""
    if source is None or "://" in source:
        return None
    path = Path(source)
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    sizes = sorted((file.name, file.stat().st_size) for file in path.iterdir() if file.is_file())
    return hashlib.sha256(repr(sizes).encode()).hexdigest()


def _changed_settings(project: Project, study: str) -> list[str]:
    """Return the settings that have changed since the stored raw data was read."""
    before = storage.read_json(project.fetched(study), formats.FETCHED)["settings"]
    now = _reading_settings(project, study)
    return sorted(name for name in before | now if before.get(name) != now.get(name))


def _reading_settings(project: Project, study: str) -> dict[str, object]:
    return {"kind": project.params.kind(study), **project.params.study(study).reading_settings}


def _read_source(project: Project, study: str, settings: Study) -> None:
    """Read the source into a scratch folder, which replaces the raw data only once it is whole."""
    source = project.locate(study)
    raw = project.raw(study)
    raw.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=raw.parent) as scratch:
        filling = Path(scratch, "raw")
        filling.mkdir()
        settings.fetch(source, filling)
        record = {
            "format": formats.FETCHED,
            "settings": _reading_settings(project, study),
            "source": _hash_of_source(source),
        }
        storage.write_json(filling / project.fetched(study).name, record)
        shutil.rmtree(raw, ignore_errors=True)
        filling.rename(raw)
