"""Check every parameter, before anything slow runs or any result is replaced."""

from regime.pipeline.checking import check_params
from regime.pipeline.install import require_editable
from regime.pipeline.project import Project


def run(project: Project, _: str) -> None:
    require_editable(project)
    check_params(project)
    if project.params.paper.enabled and project.params.paper.families:
        from regime.pipeline.families import added_families  # which imports scikit-learn

        added_families(project)
