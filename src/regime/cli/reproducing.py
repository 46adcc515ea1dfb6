"""`regime reproduce`, which checks this machine and then runs the paper's studies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from regime.errors import InputError, printable

if TYPE_CHECKING:
    from regime.pipeline.params import Params
    from regime.pipeline.preflight.survey import Survey
    from regime.pipeline.preflight.workload import Workload

app = typer.Typer()

_PAPERS_STUDIES = ["sms_spam", "folio", "hallusionbench", "aokvqa", "textvqa"]
_PAPERS_PARTS = ("enabled", "auto_pick", "baselines", "cart", "coverages")


@app.command()
def reproduce(
    studies: Annotated[
        list[str] | None,
        typer.Argument(help="Studies of params.yaml, to add to `run`.", show_default="the paper's"),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Only check and estimate. Nothing is downloaded.")
    ] = False,
) -> None:
    """Check that this machine can run the paper's studies, and then run them, with the appendices."""
    from regime.pipeline.checking import check_params
    from regime.pipeline.preflight.survey import Survey
    from regime.pipeline.project import Project
    from regime.pipeline.tools import dvc

    project = Project.here()
    check_params(project)
    # `dvc push` and the tables leave out a study that is no longer in `run`.
    kept = [study for study in project.params.run if not _is_example(project.params, study)]
    survey = Survey(project, list(dict.fromkeys([*kept, *(studies or _PAPERS_STUDIES)])))
    for line in _estimates(survey):
        typer.echo(printable(line))
    if problems := survey.problems():
        raise InputError(*problems)
    typer.echo("Nothing is missing.")
    if check:
        return
    changes = [f"run=[{','.join(survey.studies)}]"]
    changes += [f"++paper.{part}=true" for part in _PAPERS_PARTS]
    dvc(project.root, "exp", "run", *(f"--set-param={change}" for change in changes), echo=True)
    typer.echo("Open reports/index.html. To keep and share the replies, commit and run `dvc push`.")


def _is_example(params: Params, study: str) -> bool:
    """Whether the study is one of the two that ship in `run`, with no reply that was paid for."""
    is_bundled = params.block(study) == {"source": "data/bundled/shapes/questions.jsonl"}
    return study == "synthetic" == params.kind(study) or (study == "shapes" and is_bundled)


def _estimates(survey: Survey) -> Iterator[str]:
    """Yield lines on the requests, downloads, disk and memory that the studies will take."""
    from regime.pipeline.preflight.gpu import GB

    for workload in survey.workloads:
        yield from _requests(workload)
    for name, weights in survey.weights.items():
        if weights.whole_bytes:
            lacking = (weights.lacking_bytes or 0) / GB
            yield f"{name}: {weights.whole_bytes / GB:.1f} GB of weights, {lacking:.1f} GB to download"
    for folder, size in survey.disk_bytes.items():
        yield f"Disk: about {size / GB:.1f} GB more in {folder}"
    yield f"RAM: about {survey.ram_bytes / GB:.0f} GB"
    if survey.has_own_command:
        yield "The GPU and vLLM are not checked, since serving.command is your own."
    elif survey.gpu_bytes:
        yield f"GPU memory: about {survey.gpu_bytes / GB:.1f} GB, for one model at a time"


def _requests(workload: Workload) -> Iterator[str]:
    if workload.rows is None:
        yield f"{workload.study}: its rows and requests are not known until its source is read"
        return
    by_model: dict[str, int] = {}
    for work in workload.work:
        by_model[work.model.name] = by_model.get(work.model.name, 0) + (work.requests or 0)
    yield f"{workload.study}: up to {workload.rows:,} rows"
    for name, requests in by_model.items():
        if requests:
            yield f"  at most {requests:,} requests to {name}"
        else:
            yield f"  every reply of {name} is stored"
