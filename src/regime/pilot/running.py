"""`regime pilot`: each route's looks, once or for ever, under a lock that keeps a second pilot out."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.orders import folder_of
from regime.gateway.settings import Settings
from regime.pilot.looks import Look
from regime.pilot.status import PilotFile, RouteStatus

_PAUSE = 2  # seconds between looks


def looks(
    path: Path, names: list[str], rubric: str, *, once: bool
) -> Iterator[tuple[PilotFile, list[InputError]]]:
    """After each round, every piloted route's status, and what went wrong that may pass."""
    settings = Settings.load(path)
    with ExitStack() as locks:
        held: set[str] = set()
        while True:
            routes, problems = _piloted(settings, names), list[InputError]()
            for name in sorted(routes.keys() - held):
                _lock(routes[name], locks)
                held.add(name)
            for route in routes.values():
                (look := Look(route, rubric)).run()
                problems += filter(None, [look.broken])
            yield _statuses(settings), problems
            if once:
                return
            time.sleep(_PAUSE)
            try:
                settings = Settings.load(path).model_copy(update={"log": settings.log})
            except (
                InputError
            ) as error:  # it may be half written, and a gateway keeps the old one too
                yield _statuses(settings), [error]


def _piloted(settings: Settings, names: list[str]) -> dict[str, Settings]:
    found = {name: own for name, own in settings.each_route().items() if own.pilot}
    if not found:
        raise InputError(
            f"{settings.path}: has no pilot. Add one, such as `pilot: {{baseline: large, max_drop: 3%, max_spend: 20}}`"
        )
    if unknown := [name for name in names if name not in found]:
        raise InputError(f"--route {unknown[0]}: the routes with a pilot are {', '.join(found)}")
    for own in found.values():
        if own.grader and not own.models[own.grader].base_url:
            raise InputError(f"{settings.path}: the grader, {own.grader}, needs a base_url")
    return {name: found[name] for name in names or found}


def _lock(route: Settings, locks: ExitStack) -> None:
    """The system lets go of it when the process ends, however it ends."""
    folder_of(route).mkdir(parents=True, exist_ok=True)
    try:
        locks.enter_context(FileLock(folder_of(route) / ".lock", timeout=0))
    except Timeout:
        raise InputError(
            f"another pilot is running for the route {route.name}; stop that one first"
        ) from None


def _statuses(settings: Settings) -> PilotFile:
    """Other processes' routes too."""
    paths = {
        name: folder_of(own) / "status.json"
        for name, own in settings.each_route().items()
        if own.pilot
    }
    stored = {
        name: storage.read_json(path, formats.PILOT)
        for name, path in paths.items()
        if path.exists()
    }
    return PilotFile(routes={name: RouteStatus.model_validate(own) for name, own in stored.items()})
