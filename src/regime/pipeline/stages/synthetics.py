"""One of the paper's controlled experiments, with its figure. No weight has a say in them."""

from regime import formats, storage
from regime.errors import InputError
from regime.paper import synthetics
from regime.pipeline.project import Project
from regime.report.charts.synthetics import panels_of
from regime.report.documents.paper import ControlledResults
from regime.report.figure_files import as_svg


def run(project: Project, name: str) -> None:
    if name not in project.params.synthetics:
        raise InputError(f"params.yaml: {name!r} is not listed under synthetics")
    experiment = getattr(synthetics, name)
    result = {"format": formats.SYNTHETICS, **experiment()}
    storage.write_json(project.synthetics / f"{name}.json", result)
    panels = panels_of(ControlledResults.model_validate({name: result}))
    storage.write_text(project.synthetics / f"{name}.svg", as_svg(panels))
