"""The lease and the stage of a route of tasks, and the events that tell of a change in either."""

import math
import time

from regime.gateway.orders import needs_lease
from regime.gateway.settings import Settings
from regime.live.period import dated, moment
from regime.live.pilot.lease import Lease
from regime.live.pilot.tasks import outcomes
from regime.live.pilot.tasks.memory import TaskMemory
from regime.live.status import Stage

# In the candidates' share of the tasks, which moves a little at every look.
_NEWSWORTHY_CHANGE = 0.1


def renew_lease(
    route: Settings, memory: TaskMemory, trouble: str | None, *, has_grader: bool
) -> Lease:
    """Work out the lease, which runs from the last moment up to which outcomes have been coming.

    `trouble` says what keeps the pilot from watching in this look, if anything does.
    """
    now = time.time()
    watched_until = now
    if trouble and memory.watched_until:
        watched_until = memory.watched_until
    if not needs_lease(route):
        return Lease(watched_until, until=None, not_watching=trouble)

    not_watching = trouble
    if silent_since := memory.flow.silent_since:
        watched_until = min(watched_until, silent_since)
        patience = route.lease_seconds  # feedback and labels may come in one batch for each lease
        if has_grader:
            patience = outcomes.PATIENCE * route.lease_seconds
        if not trouble and memory.flow.silent_seconds(now) > patience:
            not_watching = f"no task has had an outcome since {dated(moment(silent_since))}"
    return Lease(watched_until, watched_until + route.lease_seconds, not_watching)


def oversee(
    route: Settings, memory: TaskMemory, lease: Lease, pin: str | None, candidate_share: float
) -> None:
    """Set the stage, and record an event for each thing that has changed since the last look.

    `candidate_share` is the share of new tasks that the plans give to the candidates.
    """
    stage = _stage(memory, pin, lease, candidate_share)
    _announce_pin(memory, pin)
    _announce_lease(route, memory, lease, stage)
    if stage == "serving":
        _announce_share(memory, candidate_share, route.asked.baseline)
    elif stage == "rolled_back":
        memory.announced_share = 0
    memory.stage = stage
    memory.pinned = pin
    memory.not_watching = lease.not_watching
    memory.watched_until = lease.watched_until


def _stage(memory: TaskMemory, pin: str | None, lease: Lease, candidate_share: float) -> Stage:
    if pin:
        return "pinned"
    if lease.lapsed:
        return "lapsed"
    if candidate_share:
        return "serving"
    if memory.resting or memory.too_slow:
        return "rolled_back"
    return "learning"


def _announce_pin(memory: TaskMemory, pin: str | None) -> None:
    if pin and pin != memory.pinned:
        memory.say("pin", f"Pinned to {pin}. Callers get that until `regime unpin`.")
    elif memory.pinned and not pin:
        memory.say("pin", "Unpinned. The pilot chooses again what callers get.")


def _announce_lease(route: Settings, memory: TaskMemory, lease: Lease, stage: Stage) -> None:
    """Record that watching has stopped or resumed, or that the lease has run out."""
    if lease.not_watching and not memory.not_watching:
        memory.say("outage", f"It is not watching: {lease.not_watching}.")

    last_lease_end = (memory.watched_until or math.inf) + route.lease_seconds
    lapsed_between_looks = lease.until and last_lease_end < time.time()
    was_interrupted = memory.not_watching or memory.stage == "lapsed"
    if stage == "lapsed" and memory.stage != "lapsed":
        memory.say("lapse", f"The lease has run out, so new tasks get {route.asked.baseline}.")
    elif stage == memory.stage == "serving" and lapsed_between_looks:
        memory.say("lapse", f"The lease ran out at {dated(moment(last_lease_end))}, until now.")
    elif was_interrupted and not lease.not_watching:
        memory.say("resume", "It is watching again.")


def _announce_share(memory: TaskMemory, share: float, baseline: str) -> None:
    change = share - memory.announced_share
    if abs(change) < _NEWSWORTHY_CHANGE:
        return
    news = f"{share:.0%} of new tasks now go to other models than {baseline}."
    if change > 0:
        memory.say("serve", news)
    else:
        memory.say("change", f"Only {news}")
    memory.announced_share = share
