"""What the search chooses for a study, by the weights or the goal in force."""

from collections.abc import Iterator
from contextlib import contextmanager

from regime.memory import memory_in, remembering
from regime.parallel import one_thread
from regime.pipeline import searches
from regime.pipeline.checking import request_of
from regime.pipeline.project import Project
from regime.selection.choice import ControllerChoice, SplitTable, choose
from regime.selection.diagnostics import measure_signals
from regime.table.loss import Losses
from regime.theory.diagnostics import Measurements


@contextmanager
def fitting(project: Project) -> Iterator[None]:
    """Open a block in which fits run on one thread, and those of earlier runs are reused."""
    with one_thread(), remembering(memory_in(project.workspace / ".cache" / "select")):
        yield


def choice_for(project: Project, study: str) -> ControllerChoice:
    """Choose a controller from the searches that `crossfit` stored. No audit has a say here."""
    request = request_of(project, Losses.load(project.table(study, "losses")).weights)
    outcomes, request = searches.outcomes_for(project, study, request)
    searched, _ = searches.load(project, study)
    return choose(SplitTable(outcomes, searched), request)


def measurements_for(project: Project, study: str, choice: ControllerChoice) -> Measurements:
    """Return the signals' measurements: as stored, unless the request reads them in another way."""
    _, measured = searches.load(project, study)
    if measured is None or choice.request.trust or choice.request.floors:
        return measure_signals(choice.table.outcomes)
    return measured
