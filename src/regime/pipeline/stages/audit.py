"""Does the verdict survive the audit's labels?"""

from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    Audit(project, study).report()
