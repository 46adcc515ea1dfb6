"""What a pilot tells its gateways, in one file of the log's folder; and what they do until it has."""

import json
from pathlib import Path
from typing import Self
from urllib.parse import quote

from pydantic import Field, ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.conditions import comparing, identity
from regime.gateway.log import CONTROLLERS
from regime.gateway.sessions import digest
from regime.gateway.settings import Settings
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.stored import Stored

FAST = 0.5  # the rate while there is much to learn. The rows cost the same, and the saving comes sooner.
LEARNING_ROWS, FIRST_TEST = 500, 1000


class Orders(Stored):
    format: int = formats.PILOT
    terms: str  # that the controller was certified under
    controller: str | None  # its id; None for the baseline
    run: tuple[str, ...]  # the models that a sample runs
    # A gateway draws `quota` samples at `rate`, and then at `after`, so a pilot that is away costs little.
    rate: float = Field(ge=0, le=1)
    quota: int = 0
    after: float = Field(default=0, ge=0, le=1)
    for_samples: float = 0.5  # the share of max_spend; grades need the rest

    @classmethod
    def read(cls, route: Settings) -> Self:
        """The pilot's latest. Before its first look, or if the goal has changed since, they are to learn."""
        terms, path = terms_of(route), folder_of(route) / "orders.json"
        if path.exists():
            try:
                given = cls.model_validate(storage.read_json(path, formats.PILOT))
            except ValidationError as error:
                raise InputError(
                    f"{path}: damaged; the pilot's next look writes it again"
                ) from error
            if given.terms == terms:
                return given
        start = None if path.exists() else starting_controller(route)
        return cls(
            terms=terms,
            controller=start.id if start else None,
            run=route.candidates,
            rate=FAST,
            quota=LEARNING_ROWS + FIRST_TEST,
            for_samples=0.5 if route.grader else 1,
        )

    def write(self, route: Settings) -> None:
        storage.write_json(folder_of(route) / "orders.json", self.model_dump(mode="json"))

    def load(self, route: Settings) -> Controller:
        if not self.controller:
            return baseline_controller(route)
        kept = route.log / CONTROLLERS / self.controller / "controller.json"
        return Controller.load(kept if kept.exists() else route.controller or kept)


def folder_of(route: Settings) -> Path:
    return route.log / "pilot" / as_file_name(route.name)


def as_file_name(name: str) -> str:
    return quote(name, safe="").replace("..", "%2E%2E").replace(".", "%2E", name.startswith("."))


def terms_of(route: Settings) -> str:
    """A digest of all that a certificate is void without."""
    pilot = route.asked
    goal = (
        pilot.baseline,
        pilot.limit,
        sorted(pilot.floors, key=str),
        sorted(pilot.deadlines),
        pilot.delta,
    )
    graded = route.against, fingerprint(route.models[pilot.baseline])
    prices = {key: route.models[key].price for key in route.candidates if pilot.budget is not None}
    return digest(json.dumps([goal, graded, prices], sort_keys=True, default=str))


def fingerprint(model: ModelEntry) -> str:
    return digest(json.dumps(identity(model), sort_keys=True, default=str))


def conditions_of(route: Settings) -> Conditions:
    """The same for every controller of a pilot, since each is tested on the others' samples."""
    start = Controller.load(route.controller).file.conditions if route.controller else Conditions()
    scorer, choices = comparing(start, route)
    against = route.against or start.against
    return Conditions(
        by_regime=True, request=start.request, scorer=scorer, choices=choices, against=against
    )


def baseline_controller(route: Settings) -> Controller:
    """It loses nothing, which is all that it promises, even under a budget."""
    pilot = route.asked
    policy = Policy([Stage(answer=pilot.baseline)], route.candidates, Weights(1, 0, 0))
    goal = Goal.of("max_drop", 0, pilot.baseline)
    return Controller(
        ControllerFile.of(policy, "fixed", goal=goal, conditions=conditions_of(route))
    )


def starting_controller(route: Settings) -> Controller | None:
    """The route's own, if it is certified for the pilot's goal or a stricter one."""
    if not (route.controller and (pilot := route.pilot)):
        return None
    controller = Controller.load(route.controller)
    goal, found, guard = controller.goal, controller.certificate, controller.policy.guard
    if not (goal and found and found.status == "holds"):
        return None
    kind, limit = pilot.limit
    met = [goal.baseline == pilot.baseline and goal.kind == kind and goal.limit <= limit]
    for share, seconds in pilot.deadlines:
        met.append(
            any(c.seconds and c.seconds <= seconds and c.limit >= share for c in goal.constraints)
        )
    for column, level, drop in pilot.floors:
        floors = (c.segment for c in goal.constraints if c.segment and -c.limit <= drop)
        held = {own.level for own in floors if own.column == column}
        free = guard.free.get(column) if guard else None
        met.append(free is not None and all(own in held for own in free if level in (None, own)))
    return controller if all(met) else None
