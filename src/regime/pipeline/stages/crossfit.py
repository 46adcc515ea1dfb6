"""Run the default protocol's searches, which depend on no weight and no limit.

`select` then chooses from what they found, so a new weight or limit needs no new search.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from regime.errors import InputError
from regime.parallel import one_thread
from regime.pipeline import searches
from regime.pipeline.checking import request_of
from regime.pipeline.project import Project
from regime.progress import tracked
from regime.runtime.pricing import Weights
from regime.selection.choice import SplitTable
from regime.selection.diagnostics import measure_signals
from regime.selection.request import most_accurate


def run(project: Project, study: str) -> None:
    # Only the table can show that a baseline or a trusted signal is wrong, so ask before searching.
    searches.outcomes_for(project, study, request_of(project, Weights()))
    by_weights = _split(project, study, goal=False, searched={})
    # Each step adds its result to `searched`, which the two splits share.
    steps: list[Callable[[], object]] = [
        by_weights.shortlist,
        partial(by_weights.shortlist, every_row=True),
    ]
    with suppress(InputError):  # without abstaining there may be just one action, and no goal
        for_goals = _split(project, study, goal=True, searched=by_weights.searched)
        baseline = for_goals.outcomes.conditions.baseline or most_accurate(for_goals.outcomes)
        steps += [for_goals.shortlist, partial(for_goals.shortlist, floor=baseline)]
    for search in tracked(steps, "Searches", len(steps)):
        with one_thread():
            search()
    measured = measure_signals(by_weights.outcomes)
    searches.save(project, study, by_weights.searched, measured, len(by_weights.outcomes))


def _split(project: Project, study: str, *, goal: bool, searched: searches.Searches) -> SplitTable:
    """Return the table to search, for a goal or for weights, less signals that look like leaks."""
    outcomes = searches.outcomes_of(project, study, goal=goal)
    return SplitTable(outcomes.without_leaks(()).by_id(), searched)
