"""`regime pilot`: each route's looks, once or for ever. No route's trouble holds up another."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from pydantic import ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.orders import baseline_controller, folder_of, kept_path
from regime.gateway.purse import Purse
from regime.gateway.settings import Pilot, Settings
from regime.gateway.tasks import has_tasks
from regime.live.pilot.look import look
from regime.live.pilot.tasks.look import look_at_tasks
from regime.live.status import PilotFile, RouteStatus
from regime.live.traffic import readable_controller
from regime.runtime.controller import Controller

_PAUSE = 2  # seconds between a route's looks
_LONGEST_LOOK = 10  # seconds of grading, so that the orders and the page stay fresh
_LOOKS_A_LEASE = 4  # at least, so that a short lease does not lapse between two of them

# Puts a route's goal into words. `report` has the words, and lies above the pilot.
GoalSpeller = Callable[[Pilot, RouteStatus], str]


class Report(NamedTuple):
    document: PilotFile
    controllers: dict[str, Controller]  # by route, for the page to describe
    problems: list[str]  # what has gone wrong, and may pass


class RoutePilot:
    """One route's looks, under a lock that keeps a second pilot out."""

    def __init__(self, route: Settings, rubric: str, spell_goal: GoalSpeller | None) -> None:
        self.route = route  # replaced whenever the file is read again
        self.status = _stored_status(route)
        self.problems: list[str] = []
        self.retired = False
        self._rubric = rubric
        self._spell_goal = spell_goal
        self._purse = Purse(route)
        self._lock = FileLock(folder_of(route) / ".lock", timeout=0, thread_local=False)
        self._hold_the_lock()

    def run(self, looked: threading.Event, *, once: bool) -> None:
        """Look once, or until retired, setting `looked` after each look. Call it in a thread of its own."""
        try:
            if once:
                self._look(math.inf)
            while not (once or self.retired):
                often_enough = self.route.lease_seconds / _LOOKS_A_LEASE
                unfinished = self._look(min(_LONGEST_LOOK, often_enough))
                looked.set()
                if not unfinished:
                    time.sleep(min(_PAUSE, often_enough))
        finally:
            self._lock.release()

    def _look(self, seconds: float) -> bool:
        """Look once, and store the status. Returns whether there is more to do at once.

        Any error is recorded in `problems` and in the status, and is not raised.
        """
        route = self.route
        try:
            self._hold_the_lock()
            look_at = look_at_tasks if has_tasks(route) else look
            result = look_at(route, self._rubric, self._purse, seconds)
            self.status = self._for_readers(route, result.status)
            self.problems = result.problems
            storage.write_json(_status_path(route), self.status.model_dump(mode="json"))
        except Exception as error:  # whatever it is, the next look may get through
            self._fail(error)
            return False
        return result.unfinished

    def _for_readers(self, route: Settings, status: RouteStatus) -> RouteStatus:
        """Add the goal in words, and leave out any charts that would show a saving at a wrong price."""
        if self._spell_goal:
            status = status.model_copy(update={"goal": self._spell_goal(route.asked, status)})
        if status.unpriced_caches:
            status = status.model_copy(update={"history": [], "bills": []})
        return status

    def _fail(self, error: Exception) -> None:
        """Record that a look has failed. Nothing has renewed the lease, so the status says that too."""
        foreseen = isinstance(error, InputError | OSError)
        self.problems = [str(error) if foreseen else f"a look failed: {error!r}"]
        status = self.status
        if not status:
            return
        # An unforeseen error may quote a prompt, and anyone may read the status.
        cause = " ".join(str(error).split()) if foreseen else type(error).__name__
        changes = {
            "time": time.time(),
            "watching": False,
            "not_watching": f"its looks fail ({cause})",
        }
        if status.stage == "serving" and (status.lease_until or math.inf) <= time.time():
            changes |= {"stage": "lapsed", "resumes": status.controller, "bill_share": 1.0}
            with suppress(InputError):
                changes["controller"] = baseline_controller(self.route).id
        self.status = status.model_copy(update=changes)

    def _hold_the_lock(self) -> None:
        """Take the route's lock, or take it again if someone has deleted its file with the memory.

        The system lets go of it when the process ends.
        """
        if self._lock.is_locked and Path(self._lock.lock_file).exists():
            return
        self._lock.release(force=True)
        folder_of(self.route).mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"another pilot is running for the route {self.route.name}; stop that one first"
            ) from None


class Fleet:
    """The pilots of one gateway's file, which may change while they run."""

    def __init__(
        self, path: Path, names: list[str], rubric: str, spell_goal: GoalSpeller | None = None
    ) -> None:
        """Look after the routes of these `names`; with none, every route that has a pilot.

        Without `spell_goal`, each status has the goal's figures but not its words.
        """
        self._path = path
        self._names = names
        self._rubric = rubric
        self._spell_goal = spell_goal
        self._settings = Settings.load(path)
        self._file_problem: str | None = None
        routes = _piloted(self._settings, names)
        self._pilots = {
            name: RoutePilot(route, rubric, spell_goal) for name, route in routes.items()
        }
        self._looked = threading.Event()

    def once(self) -> Report:
        """Do one look at every route, with no limit on time, and report on them."""
        threads = [self._start(pilot, once=True) for pilot in self._pilots.values()]
        for thread in threads:
            thread.join()
        return self._report()

    def for_ever(self) -> Iterator[Report]:
        """Look at each route again and again, and yield a report after each look."""
        for pilot in self._pilots.values():
            self._start(pilot, once=False)
        try:
            while True:
                if self._looked.wait(_PAUSE):
                    self._looked.clear()
                    yield self._report()
                self._reread()
        finally:
            for pilot in self._pilots.values():
                pilot.retired = True

    def _start(self, pilot: RoutePilot, *, once: bool) -> threading.Thread:
        # All is saved as it goes, so the process may end in the middle of a look.
        thread = threading.Thread(target=lambda: pilot.run(self._looked, once=once), daemon=True)
        thread.start()
        return thread

    def _reread(self) -> None:
        """Read the gateway's file again, and start or retire pilots to match it.

        If the file cannot be used, the routes go on as they were, as they do in a gateway.
        """
        try:
            settings = Settings.load(self._path).model_copy(update={"log": self._settings.log})
            piloted = {name for name, route in settings.each_route().items() if route.pilot}
            for name in self._pilots.keys() - piloted:
                self._pilots.pop(name).retired = True
            self._settings = settings
            still_named = [name for name in self._names if name in piloted]
            for name, route in _piloted(settings, still_named or self._names).items():
                if name not in self._pilots:
                    self._pilots[name] = RoutePilot(route, self._rubric, self._spell_goal)
                    self._start(self._pilots[name], once=False)
                self._pilots[name].route = route
        except (InputError, OSError) as error:
            if str(error) != self._file_problem:
                self._looked.set()
            self._file_problem = str(error)
        else:
            self._file_problem = None

    def _report(self) -> Report:
        """Gather every piloted route's status, including those that other processes look after."""
        statuses = {}
        controllers = {}
        problems = [self._file_problem] if self._file_problem else []
        for name, route in self._settings.each_route().items():
            if pilot := self._pilots.get(name):
                problems += [f"{name}: {problem}" for problem in pilot.problems]
            status = pilot.status if pilot else _stored_status(route)
            if not (route.pilot and status):
                continue
            statuses[name] = status
            if controller := readable_controller(
                kept_path(route, status.resumes or status.controller)
            ):
                controllers[name] = controller
        return Report(PilotFile(routes=statuses), controllers, problems)


def _piloted(settings: Settings, names: list[str]) -> dict[str, Settings]:
    """Return the named routes, or all that have a pilot, having checked that a pilot can run them."""
    routes = {name: route for name, route in settings.each_route().items() if route.pilot}
    if not routes:
        raise InputError(
            f"{settings.path}: has no pilot. Add one, such as "
            "`pilot: {baseline: large, max_drop: 3%, max_spend: 20}`"
        )
    if unknown := [name for name in names if name not in routes]:
        raise InputError(f"--route {unknown[0]}: the routes with a pilot are {', '.join(routes)}")
    for route in routes.values():
        if route.grader and not route.models[route.grader].base_url:
            raise InputError(f"{settings.path}: the grader, {route.grader}, needs a base_url")
    return {name: routes[name] for name in names or routes}


def _stored_status(route: Settings) -> RouteStatus | None:
    """Read the status of a route's last look. None before its first look by this release."""
    with suppress(InputError, ValidationError):
        return RouteStatus.model_validate(storage.read_json(_status_path(route), formats.PILOT))
    return None


def _status_path(route: Settings) -> Path:
    return folder_of(route) / "status.json"
