"""Score every judge that the study has had, on its labels."""

from regime.pipeline.comparing import write_scoreboard
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    write_scoreboard(project, study)
