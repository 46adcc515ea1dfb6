"""Noticing edits of the gateway's file, and dropping the evidence that they void.

A new baseline, grader, floor, delta or source of outcomes voids every test. A new or changed
candidate voids only its own. A new limit or price voids none.
"""

import json
from collections.abc import Collection, Mapping

from regime.gateway.orders import fingerprint
from regime.gateway.sessions import digest
from regime.gateway.settings import Settings
from regime.live.pilot.tasks import outcomes
from regime.live.pilot.tasks.limits import candidates_of, open_tests
from regime.live.pilot.tasks.memory import TaskMemory
from regime.live.pilot.tasks.screening import Screening
from regime.runtime.certificate import GradedBy


def notice_edits(route: Settings, memory: TaskMemory, now: float) -> None:
    """Compare the file with what the pilot remembers of it, and begin again what must be."""
    terms = _terms(route, outcomes.source_of(route, memory))
    fingerprints = {model: fingerprint(route.models[model]) for model in candidates_of(route)}
    changed = [
        model for model in fingerprints if fingerprints[model] != memory.fingerprints.get(model)
    ]
    # The first feedback changes the source, but nothing has rested on another yet.
    is_first_feedback = not memory.has_outcomes and memory.terms == _terms(route, "labels")
    if terms != memory.terms and not is_first_feedback:
        _drop_all_tests(memory, now)
    elif changed:
        _reopen_tests(route, memory, changed, now)

    for trial in memory.trials.values():  # forget the candidates that have left the file
        trial.tests = {model: test for model, test in trial.tests.items() if model in fingerprints}
    memory.screenings = {
        model: Screening() if model in changed else memory.screenings[model]
        for model in fingerprints
    }
    memory.resting = _without(memory.resting, changed)
    memory.terms = terms
    memory.fingerprints = fingerprints


def _terms(route: Settings, source: GradedBy) -> str:
    """Return a digest of everything that all the tests depend on."""
    baseline = (route.asked.baseline, fingerprint(route.models[route.asked.baseline]))
    grader = route.grader and fingerprint(route.models[route.grader])
    protected = sorted(f"{floor.column}={floor.level}" for floor in route.asked.floors)
    return digest(json.dumps([baseline, grader, protected, route.asked.delta]), source)


def _drop_all_tests(memory: TaskMemory, now: float) -> None:
    if memory.terms:  # there are none at the first look
        news = "The baseline, the floors, delta or the source of outcomes has changed."
        memory.say("change", f"{news} Every test begins again.")
    memory.trials = {}
    memory.since = now


def _reopen_tests(route: Settings, memory: TaskMemory, changed: list[str], now: float) -> None:
    memory.say("change", f"In the file, {', '.join(changed)} is new or has changed.")
    memory.since = now
    for segment, trial in memory.trials.items():
        open_tests(route, memory, segment, changed, now)
        trial.resting = _without(trial.resting, changed)


def _without(resting: Mapping[str, float], models: Collection[str]) -> dict[str, float]:
    return {model: until for model, until in resting.items() if model not in models}
