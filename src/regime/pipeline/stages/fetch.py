"""A study's raw data, which DVC versions."""

import shutil
import tempfile
from pathlib import Path

from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    project.work(study).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=project.work(study)) as scratch:
        filling = Path(scratch, "raw")
        filling.mkdir()
        project.params.study(study).fetch(project.locate(study), filling)
        shutil.rmtree(project.raw(study), ignore_errors=True)
        filling.rename(project.raw(study))
