"""What a gateway does beside answering: it follows its files, and looks after the log's folder."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ruamel.yaml import YAMLError

from regime.errors import InputError
from regime.gateway import clocks, retention
from regime.gateway.deployment import Deployment
from regime.gateway.heartbeats import Beat, Heart
from regime.gateway.route import FromFile, Route
from regime.gateway.settings import Settings
from regime.gateway.stamps import Changes
from regime.gateway.state import State
from regime.gateway.steering import Circumstances

_TICK = 0.25  # seconds, so that a pin or new orders are followed well within one
_IDENTIFY_WAIT = 0.4  # seconds for which a new controller waits for a server to say what it is
_FIRST_IDENTIFY = 8  # seconds until servers are asked again; each time doubles it
_LONGEST_SWEEP = 600  # seconds between two
_NEEDS_A_RESTART = ("log", "keep_text", "limits", "api_key_env")

_say = logging.getLogger("regime")


class Upkeep:
    """The gateway's background tasks, each of which repeats until `stop`."""

    def __init__(self, state: State) -> None:
        self._state = state
        settings = state.settings
        self._file = Changes(settings.path) if settings.path else None
        self._heart = Heart(settings.log)
        self._sweeper = retention.Sweeper(settings.log)
        self._swept = -float(_LONGEST_SWEEP)
        self._identify_after = _FIRST_IDENTIFY
        self._tasks: set[asyncio.Task[None]] = set()
        self._paying: set[str] = set()  # the routes whose purse a task keeps in step
        self._announced: dict[str, tuple[str, str | None]] = {}

    async def start(self) -> None:
        """Make the routes ready for their first request, and go on until `stop`."""
        # First, since a long journal takes a while, and the routes' orders would be stale by then.
        await self._state.conversations.journal.read_all()
        for route in self._state.routes.values():
            await self._prepare(route)
            self._announced[route.name] = _summary(route)
        await self._state.identify(*(route.deployment for route in self._state.routes.values()))
        await self._beat()
        await self._state.conversations.journal.greet()
        self._repeat(self._beat, _TICK)
        self._repeat(self._state.conversations.journal.catch_up, _TICK)
        self._repeat(self._follow, _TICK)
        self._repeat(self._sweep, _TICK)
        self._repeat(self._identify_later, 0)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._state.conversations.journal.close()
        for name in self._paying:
            await self._state.continuities[name].drawer.sync()
        for route in self._state.routes.values():
            route.keep()
        self._heart.stop()

    def _repeat(self, step: Callable[[], Awaitable[None]], pause: float) -> None:
        async def forever() -> None:
            while True:
                await asyncio.sleep(pause)
                await self._guarded(step)

        self._tasks.add(asyncio.create_task(forever()))

    async def _guarded(self, step: Callable[[], Awaitable[None]]) -> None:
        """Run a step, and survive any error in it, or the gateway would follow no later pin."""
        try:
            await step()
        except Exception as error:
            self._state.metrics.count("upkeep_errors_total")
            self._state.warn(f"The gateway's upkeep failed, and goes on: {error!r}")

    async def _prepare(self, route: Route) -> None:
        """Read a route's files, and under a pilot begin to keep its purse in step."""
        await asyncio.to_thread(route.refresh)
        if not route.steering:
            return
        drawer = route.steering.drawer
        self._steer(route)
        if route.name not in self._paying:
            self._paying.add(route.name)
            self._repeat(drawer.keep_in_step, 0)
            await drawer.sync()
            self._steer(route)

    async def _follow(self) -> None:
        """Take up any change to the gateway's file, and then to each route's own files."""
        await self._guarded(self._reread)
        routes = self._state.routes.values()
        await asyncio.gather(*(self._guarded(partial(self._update, route)) for route in routes))

    async def _update(self, route: Route) -> None:
        """Take up a route's new pin, orders or controller. A request in hand keeps what it began with."""
        await asyncio.to_thread(route.refresh)
        self._steer(route)
        if isinstance(route.source, FromFile):
            await self._reload(route.source)
        summary = _summary(route)
        if summary != self._announced.get(route.name):
            self._announced[route.name] = summary
            controller, held = summary
            why = f" ({held})" if held else ""
            _say.info("Now serving controller %s as %s%s.", controller, route.name, why)
            self._state.metrics.count("reloads_total", "taken")
            self._identify(route.deployment)

    def _steer(self, route: Route) -> None:
        if route.steering:
            circumstances = Circumstances(
                log_failing=self._state.log.failing,
                file_refused=bool(self._state.file_refusal),
                replicas=self._heart.replicas(route.name),
            )
            route.steering.steer(circumstances)

    async def _reload(self, source: FromFile) -> None:
        """Serve a route's controller file anew if it has changed, unless it is refused."""
        try:
            new = await asyncio.to_thread(source.changed)
        except Exception as error:  # whatever is in the file, the old controller must serve on
            self._state.metrics.count("reloads_total", "refused")
            _say.error("Refused the new controller, and kept %s: %s", source.deployment.id, error)
            return
        if new:
            await asyncio.wait([self._identify(new)], timeout=_IDENTIFY_WAIT)
            source.deployment = new

    def _identify(self, deployment: Deployment) -> asyncio.Task[None]:
        """Ask servers what they are, in the background, since a server that hangs must not hold up a pin."""
        task = asyncio.create_task(self._guarded(partial(self._state.identify, deployment)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _identify_later(self) -> None:
        """Wait, twice as long each time, and then ask the unidentified servers what they are.

        A server may start later than the gateway.
        """
        await asyncio.sleep(self._identify_after)
        self._identify_after *= 2
        await self._state.identify(*(route.deployment for route in self._state.routes.values()))

    async def _reread(self) -> None:
        """Take up a change to the gateway's file, or say why not."""
        state = self._state
        refused = state.file_refusal
        if not self._file:
            return
        changed = await asyncio.to_thread(self._file.changed, retry=bool(refused))
        if not changed:
            return
        try:
            settings = await asyncio.to_thread(self._changed_settings)
            if settings:
                await self._take_up(settings)
        except Exception as error:  # whatever is in the file
            state.file_refusal = _without_secrets(error)
            if state.file_refusal != refused:
                state.metrics.count("reloads_total", "refused")
                _say.error("Refused the changes to %s: %s", state.settings.path, error)
        else:
            state.file_refusal = None

    def _changed_settings(self) -> Settings | None:
        """Load the gateway's file, and return its settings as far as they apply without a restart.

        Returns None if nothing has changed, or if no route has a pilot before or after. Raises
        InputError if a pilot would need a change that only a restart can make.
        """
        running = self._state.settings
        assert running.path
        written = Settings.load(running.path)
        fixed = {key: getattr(running, key) for key in _NEEDS_A_RESTART}
        if _described(written) == _described(running):
            return None
        if not (_has_a_pilot(running) or _has_a_pilot(written)):
            _say.warning("The changes to %s need a restart, since it has no pilot.", running.path)
            return None
        if _has_a_pilot(written):
            if written.log != running.log:
                raise InputError("a new `log` needs a restart")
            if running.keep_text == "none" and written.keep_text != "none":
                raise InputError(
                    "it was started with `keep_text: none`, so a pilot needs a restart"
                )
        if waiting := [key for key, value in fixed.items() if getattr(written, key) != value]:
            _say.warning("A change to %s needs a restart.", " or ".join(waiting))
        return written.model_copy(update=fixed)

    async def _take_up(self, settings: Settings) -> None:
        """Build the routes and models of new settings, and then switch the gateway over to them."""
        state = self._state
        upstreams = state.upstreams_for(settings)
        routes = await asyncio.to_thread(state.routes_for, settings)
        for route in routes.values():
            await asyncio.to_thread(route.refresh)
        state.take_up(settings, routes, upstreams)
        state.file_refusal = None
        _say.info("Took up the changes to %s.", settings.path)
        for route in routes.values():
            self._steer(route)
        for route in routes.values():
            await self._guarded(partial(self._prepare, route))

    async def _beat(self) -> None:
        """Write the gateway's heartbeat, and learn from the others' whether it has replicas."""
        state = self._state
        trouble = []
        if state.log.failing:
            trouble.append("a gateway cannot write its log")
        routes = {name: route.trouble() for name, route in state.routes.items()}
        watching_only = [
            name
            for name, route in state.routes.items()
            if route.steering and not route.steering.drawer.can_learn
        ]
        beat = Beat(
            trouble=trouble, routes=routes, refusal=state.file_refusal, watching_only=watching_only
        )
        await asyncio.to_thread(self._heart.beat, beat)
        state.conversations.journal.has_company = self._heart.has_company

    async def _sweep(self) -> None:
        """Delete what is older than `keep_logs`, if that is due."""
        keep_seconds = self._state.settings.keep_logs
        if keep_seconds is None:
            self._state.retention_failing = False
            return
        if clocks.steady() - self._swept < min(retention.SLACK * keep_seconds, _LONGEST_SWEEP):
            return
        self._swept = clocks.steady()
        await asyncio.to_thread(self._sweeper.sweep, keep_seconds)
        self._state.retention_failing = self._sweeper.failing


def _summary(route: Route) -> tuple[str, str | None]:
    deployment, held = route.serving()
    return deployment.id, held


def _described(settings: Settings) -> dict[str, object]:
    return {name: route.model_dump() for name, route in settings.each_route().items()}


def _has_a_pilot(settings: Settings) -> bool:
    return any(route.pilot for route in settings.each_route().values())


def _without_secrets(error: Exception) -> str:
    """Return a reason that others may read. A parser's words may quote a key that was pasted in."""
    if isinstance(error.__cause__, YAMLError):
        return "it is not valid YAML"
    if isinstance(error, InputError):
        return "; ".join(error.problems)
    return f"it cannot be read ({type(error).__name__})"
