"""What the search chooses for a study, by the weights or the goal in force."""

from collections.abc import Iterator
from contextlib import contextmanager

from regime.memory import memory_in, remembering
from regime.parallel import one_thread
from regime.pipeline import searches
from regime.pipeline.checking import request_of
from regime.pipeline.project import Project
from regime.selection.choice import Choice, SplitTable, choose
from regime.selection.diagnostics import measure_signals
from regime.table.loss import Losses
from regime.theory.diagnostics import Measurements


@contextmanager
def fitting(project: Project) -> Iterator[None]:
    """Within it, a fit that an earlier run has made is not made again."""
    with one_thread(), remembering(memory_in(project.workspace / ".cache" / "select")):
        yield


def choice_for(project: Project, study: str) -> Choice:
    request = request_of(project, Losses.load(project.table(study, "losses")).weights)
    outcomes, request = searches.outcomes_for(project, study, request)
    searched, _ = searches.load(project, study)
    return choose(SplitTable(outcomes, searched), request)


def measurements_for(project: Project, study: str, choice: Choice) -> Measurements:
    """Those that `crossfit` stored, unless the request reads the signals in another way."""
    _, measured = searches.load(project, study)
    if measured is None or choice.request.trust or choice.request.floors:
        return measure_signals(choice.table.outcomes)
    return measured
