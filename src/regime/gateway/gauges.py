"""The present state of a gateway, as the values of its metrics."""

import time
from collections.abc import Iterator

from regime.gateway.records import Held
from regime.gateway.route import Route
from regime.gateway.state import State
from regime.gateway.steering import Steering

STAGES = ("learning", "testing", "serving", "rolled_back", "lapsed", "pinned")
_STAGE_WHILE: dict[Held, str] = {
    "lapsed": "lapsed",
    "pinned": "pinned",
    "over_budget": "rolled_back",
}

Reading = tuple[tuple[str, ...], float]  # a metric's name with its labels, and its value


def readings(state: State) -> Iterator[Reading]:
    """Yield each metric that is a present state, and not a count."""
    routes = state.routes.values()
    yield ("log_lost_total",), state.log.lost
    files = (state.log, state.holders, state.conversations.journal)
    yield ("log_failing",), any(file.failing for file in files)
    yield ("retention_failing",), state.retention_failing
    yield ("file_refused",), bool(state.file_refusal)
    yield ("controller_refused",), any(route.refused for route in routes)
    yield ("signal_contradicted",), any(route.deployment.live.contradiction for route in routes)
    for action, upstream in state.upstreams.items():
        yield ("resting", action), upstream.resting
    for route in routes:
        yield ("controller_info", route.deployment.id), 1
        yield ("pinned", route.name), bool(route.pinned)
        if route.steering:
            yield from _of_a_pilot(route, route.steering, state.started)


def _of_a_pilot(route: Route, steering: Steering, started: float) -> Iterator[Reading]:
    """Yield the metrics of a piloted route: its stage, alarms, spending and lease."""
    name = route.name
    orders = steering.standing.orders
    deployment, held = route.serving()
    stage = _stage(steering, held)
    for candidate in STAGES:
        yield ("pilot_stage", name, candidate), candidate == stage
    yield ("pilot_watching", name), steering.watching and held != "pinned"
    serves_tasks = steering.tasks.active and bool(orders.tasks) and stage == "serving"
    departs = serves_tasks or deployment is not steering.baseline
    yield ("pilot_controller_serving", name), not held and departs
    yield ("pilot_over_budget", name), held == "over_budget"
    yield ("pilot_alarms_total", name), orders.alarms
    yield ("pilot_spend_dollars", name), steering.drawer.spent
    yield ("pilot_max_spend_dollars", name), route.settings.asked.max_spend
    yield ("pilot_orders_age_seconds", name), max(time.time() - (orders.written or started), 0)
    yield ("pilot_lease_seconds", name), steering.lease_seconds
    if (seconds := steering.lease_left) is not None:
        yield ("pilot_lease_left_seconds", name), seconds


def _stage(steering: Steering, held: Held | None) -> str:
    """Return the stage to report: the pilot's, unless a pin, lapse or overspend overrides it."""
    if held:
        return _STAGE_WHILE[held]
    orders = steering.standing.orders
    if orders.stage != "pinned":
        return orders.stage
    return "serving" if orders.controller else "learning"  # the pilot has yet to see the unpin
