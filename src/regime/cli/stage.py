"""`regime stage`: what dvc.yaml calls."""

import gc
import importlib
import pkgutil
from types import ModuleType
from typing import Annotated

import typer

from regime.errors import InputError

app = typer.Typer()

_STEPS_WITHOUT_A_STUDY = ("check", "fingerprint", "index", "synthetics")


@app.command()
def stage(
    steps: Annotated[str, typer.Argument(help="A stage's steps, with commas between.")],
    study: Annotated[str, typer.Argument(help="The study; `check` and `index` take none.")] = "",
) -> None:
    """Run one pipeline stage. dvc.yaml calls this; you want `dvc repro`."""
    from regime.pipeline import stages
    from regime.pipeline.install import require_queued_code
    from regime.pipeline.project import Project
    from regime.progress import heartbeat

    names = [module.name for module in pkgutil.iter_modules(stages.__path__)]
    project = Project.here()
    for name in steps.split(","):
        if name not in names:
            raise InputError(f"there is no stage {name!r}; the stages are {', '.join(names)}")
        if name not in _STEPS_WITHOUT_A_STUDY:
            project.params.block(study)  # refuses a study that params.yaml lacks
        module = _import_quickly(f"{stages.__name__}.{name}")
        require_queued_code(project)
        with heartbeat(f"{name} {study}".strip()):
            module.run(project, study)
    require_queued_code(project)  # a step imports more as it runs


def _import_quickly(name: str) -> ModuleType:
    """Import a module without collecting garbage. A short step is mostly imports, which make none."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.enable()
    return module
