"""An operator's word on what a route serves, which outranks its controller and its pilot."""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.deployment import Deployment
from regime.gateway.log import CONTROLLERS
from regime.gateway.orders import as_file_name, baseline_controller, conditions_of, kept_path
from regime.gateway.settings import Settings
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.stored import Stored


class Pin(Stored):
    format: int = formats.PILOT
    target: str  # a model's key, or a controller's id
    time: float


def pin_path(route: Settings) -> Path:
    """Return a pin's file. It is outside the pilot's folder, so that it outlasts a new pilot."""
    return route.log / "pins" / f"{as_file_name(route.name)}.json"


def read_pin(route: Settings) -> Pin | None:
    """Return the route's pin, if it has one. Raises InputError if that is damaged."""
    path = pin_path(route)
    if not path.exists():
        return None
    try:
        return Pin.model_validate(storage.read_json(path, formats.PILOT))
    except ValidationError as error:
        raise InputError(f"{path}: damaged; run `regime pin` or `regime unpin`") from error


def write_pin(route: Settings, target: str) -> None:
    """Pin the route. Raises InputError, with the choices, if the target cannot be served."""
    pin = Pin(target=target, time=round(time.time(), 3))
    try:
        pinned_deployment(route, pin)
    except InputError as error:
        raise InputError(*error.problems, _choices(route)) from error
    storage.write_json(pin_path(route), pin.model_dump())


def pinned_controller(route: Settings, pin: Pin) -> Controller:
    """Return the controller that a pin names, or make one that always takes the pinned model."""
    if pin.target in route.models:
        return _always(route, pin.target)
    if pin.target not in _kept_ids(route):
        raise InputError(f"{pin.target} is no model, and no controller that is kept in {route.log}")
    return Controller.load(kept_path(route, pin.target))


def pinned_deployment(route: Settings, pin: Pin) -> Deployment:
    """Return what a gateway serves under this pin. Raises InputError if it cannot."""
    controller = pinned_controller(route, pin)
    kept = route.model_copy(update={"controller": kept_path(route, controller.id)})
    deployment = Deployment(kept, controller)  # an older format's verdict is kept there too
    if not route.pilot and deployment.from_callers:
        unsent = set(deployment.from_callers) - set(Deployment(route).from_callers)
        if unsent:
            raise InputError(
                f"{pin.target} reads {', '.join(sorted(unsent))}, which callers do not have to send"
            )
    return deployment


def _always(route: Settings, model: str) -> Controller:
    """Make a controller that always takes one model. It has the route's goal, and no certificate."""
    if route.pilot and model == route.pilot.baseline:
        return baseline_controller(route)
    actions = tuple(key for key in route.models if key != route.grader)
    goal = None
    conditions = Conditions()
    with suppress(InputError):  # a damaged controller.json may be the reason for the pin
        if route.pilot:
            actions = route.candidates
            goal = Goal.of(*route.pilot.limit, route.pilot.baseline)
            conditions = conditions_of(route)
        elif route.controller:
            usual = Controller.load(route.controller)
            actions = usual.actions
            goal = usual.goal
            conditions = usual.file.conditions.model_copy(update={"models": {}})
    policy = Policy(
        [Stage(answer=model)], tuple(dict.fromkeys((*actions, model))), Weights(1, 0, 0)
    )
    return Controller(ControllerFile.of(policy, "fixed", goal=goal, conditions=conditions))


def _kept_ids(route: Settings) -> list[str]:
    return sorted(path.parent.name for path in route.log.glob(f"{CONTROLLERS}/*/controller.json"))


def _choices(route: Settings) -> str:
    """Return a phrase that lists the models and controllers to which this route can be pinned."""
    servable = []
    for controller_id in _kept_ids(route):
        with suppress(InputError):
            pinned_deployment(route, Pin(target=controller_id, time=0))
            servable.append(controller_id)
    models = (key for key in route.models if key != route.grader)
    choices = f"pin one of the models {', '.join(models)}"
    if servable:
        choices += f", or one of the controllers {', '.join(servable)}"
    return choices
