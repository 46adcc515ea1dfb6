"""What a pilot tells its gateways, in one file of the log's folder; and what they do until it has."""

import json
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from pydantic import Field, ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.conditions import comparing, identity
from regime.gateway.log import CONTROLLERS
from regime.gateway.records import Share
from regime.gateway.sessions import digest
from regime.gateway.settings import Settings
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Goal
from regime.runtime.limits import Deadline, Floor
from regime.runtime.policy import Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.stored import Stored, unless_empty

FAST = 0.5  # the rate while there is much to learn. The rows cost the same, and the saving comes sooner.
LEARNING_ROWS = 500  # samples that the first controllers are learned from
FIRST_TEST = 1000  # further samples, on which they are tested
FOR_WATCHING = 1 / 3  # of max_spend, which learning may not use
# A grader reads each answer with its prompt and a rubric, and gives reasons: twice a call's tokens.
_TOKENS_OF_A_GRADE = 2
_MOST_GRADING_RATIO = 100  # so that a baseline which is nearly free does not make it endless


class SegmentOrders(Stored):
    """How the new tasks of one segment are shared out."""

    shares: dict[str, Share] = Field(default_factory=dict)  # of new tasks, by candidate
    # The chances that a task's transcript is kept, on a candidate and on the baseline.
    reading: Share = 0
    baseline_reading: Share = 0


class TaskOrders(Stored):
    """The orders for each segment, where the promise is for whole tasks."""

    segments: dict[str, SegmentOrders]
    unseen: SegmentOrders  # for a task of any other segment
    fingerprints: dict[str, str]  # of the candidates, as they were tested

    def of(self, segment: str) -> SegmentOrders:
        return self.segments.get(segment, self.unseen)


class Orders(Stored):
    """Which controller a route's gateways serve, until when, and what they sample."""

    format: int = formats.PILOT
    terms: str  # that the controller was certified under
    controller: str | None  # its id; None for the baseline
    run: tuple[str, ...]  # the models that a sample runs
    # The gateways together draw `quota` samples at `rate`, and then go on at `after`.
    rate: float = Field(ge=0, le=1)
    quota: int = 0
    after: float = Field(default=0, ge=0, le=1)
    tasks: TaskOrders | None = unless_empty()  # where the promise is for whole tasks

    written: float = 0  # seconds since 1970
    # The controller may serve until then. Where it needs a lease, None is one that has lapsed.
    lease_until: float | None = None
    # Dollars of max_spend that only watching may use.
    kept_for_watching: float = Field(default=0, ge=0)
    # Dollars of grades that a sample needs, for each dollar of the baseline's call on it.
    grading_ratio: float = Field(default=0, ge=0)
    # By model: what the baseline really costs, for each dollar that the model's tokens would at its price.
    corrections: dict[str, float] = Field(default_factory=dict)

    # For /metrics.
    stage: str = "learning"
    watching: bool = False
    alarms: int = 0

    @classmethod
    def read(cls, route: Settings) -> Self | None:
        """Return the pilot's latest orders, if it has written any. Raises InputError if damaged."""
        path = orders_path(route)
        try:
            modified = path.stat().st_mtime
        except FileNotFoundError:
            return None
        document = storage.read_json(path, formats.PILOT)
        if document["format"] == 1:
            document = _from_format_1(document, route, modified)
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise InputError(f"{path}: damaged; the pilot's next look writes it again") from error

    @classmethod
    def first(cls, route: Settings) -> Self:
        """Return what gateways do without orders for this goal: serve the baseline, and gather rows."""
        kept_for_watching = FOR_WATCHING * route.asked.max_spend if needs_lease(route) else 0.0
        return cls(
            terms=terms_of(route),
            controller=None,
            run=route.candidates,
            rate=FAST,
            quota=LEARNING_ROWS + FIRST_TEST,
            kept_for_watching=kept_for_watching,
            grading_ratio=careful_grading_ratio(route),
        )

    def write(self, route: Settings) -> None:
        storage.write_json(orders_path(route), self.model_dump(mode="json"))

    def load(self, route: Settings) -> Controller:
        """Load the ordered controller. Raises InputError if its file holds another."""
        if not self.controller:
            return baseline_controller(route)
        path = kept_path(route, self.controller)
        if route.controller and not path.exists():
            path = route.controller
        controller = Controller.load(path)
        if controller.id != self.controller:
            raise InputError(f"{path}: is not controller {self.controller}, which was ordered")
        return controller


def _from_format_1(document: dict[str, Any], route: Settings, modified: float) -> dict[str, Any]:
    """Upgrade orders of format 1. They had no lease, so one runs from when their file was written."""
    first = Orders.first(route)
    upgraded = document | {
        "format": formats.PILOT,
        "written": modified,
        "kept_for_watching": first.kept_for_watching,
        "grading_ratio": first.grading_ratio,
    }
    upgraded.pop("for_samples", None)
    if document.get("controller"):
        upgraded["stage"] = "serving"
        if needs_lease(route):
            upgraded["lease_until"] = modified + route.lease_seconds
    return upgraded


def needs_lease(route: Settings) -> bool:
    """Return whether the route must go back to the baseline when its pilot stops watching.

    It must, unless the goal is a budget alone, which the baseline itself would break.
    """
    pilot = route.asked
    return pilot.budget is None or bool(pilot.floors or pilot.deadlines)


def careful_grading_ratio(route: Settings) -> float:
    """Estimate `Orders.grading_ratio` from the prices alone, as if every answer needed a grade."""
    if not route.grader:
        return 0
    grader_price = sum((route.models[route.grader].price or ())[:2])
    baseline_price = sum((route.models[route.asked.baseline].price or ())[:2])
    if not baseline_price:
        return 0
    ratio = len(route.candidates) * _TOKENS_OF_A_GRADE * grader_price / baseline_price
    return min(ratio, _MOST_GRADING_RATIO)


def orders_path(route: Settings) -> Path:
    return folder_of(route) / "orders.json"


def kept_path(route: Settings, controller_id: str) -> Path:
    """Return where a controller that has served is kept, beside the log."""
    return route.log / CONTROLLERS / controller_id / "controller.json"


def folder_of(route: Settings) -> Path:
    """Return the folder of a route's pilot."""
    return route.log / "pilot" / as_file_name(route.name)


def as_file_name(name: str) -> str:
    """Escape a route's name, so that it names no other folder and no hidden file."""
    escaped = quote(name, safe="").replace("..", "%2E%2E")
    return escaped.replace(".", "%2E", 1) if name.startswith(".") else escaped


def terms_of(route: Settings) -> str:
    """Return a digest of the goal, the baseline and the grading, and under a budget the prices.

    A certificate holds only while this stays the same.
    """
    pilot = route.asked
    goal = (
        pilot.baseline,
        pilot.limit,
        sorted(pilot.floors, key=str),
        sorted(pilot.deadlines),
        pilot.delta,
    )
    graded = route.against, fingerprint(route.models[pilot.baseline])
    prices = {}
    if pilot.budget is not None:
        prices = {key: route.models[key].price for key in route.candidates}
    terms: list[object] = [goal, graded, prices]
    if pilot.graded_by == "labels":  # only then, so that the terms of running pilots stay the same
        terms.append(pilot.graded_by)
    return digest(json.dumps(terms, sort_keys=True, default=str))


def fingerprint(model: ModelEntry) -> str:
    """Return a digest of the parts of an entry that bear on its answers."""
    return digest(json.dumps(identity(model), sort_keys=True, default=str))


def conditions_of(route: Settings) -> Conditions:
    """Return the conditions that all a pilot's controllers share, since they share their samples."""
    start = Controller.load(route.controller).file.conditions if route.controller else Conditions()
    scorer, choices = comparing(start, route)
    against = route.against or start.against
    return Conditions(
        by_regime=True, request=start.request, scorer=scorer, choices=choices, against=against
    )


def baseline_controller(route: Settings) -> Controller:
    """Make the controller that always takes the baseline.

    Its goal is no loss of accuracy, even if the pilot's goal is a budget.
    """
    pilot = route.asked
    policy = Policy([Stage(answer=pilot.baseline)], route.candidates, Weights(1, 0, 0))
    goal = Goal.of("max_drop", 0, pilot.baseline)
    # It needs no newer format, and logs and books know it by an id that its format is part of.
    stored = ControllerFile.of(
        policy, "fixed", format=3, goal=goal, conditions=conditions_of(route)
    )
    return Controller(stored)


def starting_controller(route: Settings) -> Controller | None:
    """Return the route's own controller, if it is certified for the pilot's goal or a stricter one."""
    pilot = route.pilot
    if not (route.controller and pilot) or pilot.per == "task":
        return None
    controller = Controller.load(route.controller)
    goal = controller.goal
    certificate = controller.certificate
    if not (goal and certificate and certificate.status == "holds"):
        return None
    if certificate.graded_against and route.better_offsets not in (
        None,
        certificate.better_offsets,
    ):
        return None
    if pilot.graded_by == "labels" and certificate.graded_by != "labels":
        return None
    kind, limit = pilot.limit
    is_as_strict = (
        goal.baseline == pilot.baseline
        and goal.kind == kind
        and goal.limit <= limit
        and all(_meets_deadline(goal, deadline) for deadline in pilot.deadlines)
        and all(_meets_floor(goal, controller.policy, floor) for floor in pilot.floors)
    )
    return controller if is_as_strict else None


def _meets_deadline(goal: Goal, deadline: Deadline) -> bool:
    share, seconds = deadline
    return any(
        constraint.seconds and constraint.seconds <= seconds and constraint.limit >= share
        for constraint in goal.constraints
    )


def _meets_floor(goal: Goal, policy: Policy, floor: Floor) -> bool:
    """Return whether each of a floor's segments is either kept on the baseline, or certified."""
    column, wanted_level, max_drop = floor
    free_levels = policy.guard.free.get(column) if policy.guard else None
    if free_levels is None:
        return False
    certified_levels = {
        constraint.segment.level
        for constraint in goal.constraints
        if constraint.segment
        and constraint.segment.column == column
        and -constraint.limit <= max_drop
    }
    return all(level in certified_levels for level in free_levels if wanted_level in (None, level))
