"""Write audit.json, which says whether the verdict survives the audit's labels."""

from regime.pipeline.audit_reports import write_report
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project


def run(project: Project, study: str) -> None:
    write_report(Audit(project, study))
