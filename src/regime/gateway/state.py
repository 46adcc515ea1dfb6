"""What all requests share."""

import asyncio
import itertools
import logging
import random
import secrets
import time
from contextlib import suppress

import aiohttp
from cachetools import TTLCache

from regime.gateway.asking import repeatable
from regime.gateway.deployment import Deployment
from regime.gateway.failures import Failure
from regime.gateway.log import Writer
from regime.gateway.metrics import Metrics
from regime.gateway.records import Call, Request
from regime.gateway.route import Route, stamp
from regime.gateway.sessions import Draws, digest
from regime.gateway.settings import ROUTED, Settings
from regime.gateway.streams import Json
from regime.gateway.upstream import Upstream

_WATCH_SECONDS = 0.25

_say = logging.getLogger("regime")


class State:
    def __init__(self, settings: Settings, http: aiohttp.ClientSession) -> None:
        self.settings, self._http, limits = settings, http, settings.limits
        self._stamp = stamp(settings.path)
        self.routes = {name: Route(own) for name, own in settings.each_route().items()}
        self.upstreams: dict[str, Upstream] = {}
        self._connect(settings)
        self.sessions: TTLCache[str, str] = TTLCache(limits.sessions, limits.session_idle)
        self.draws = Draws(limits.sessions, limits.session_idle)
        self.log = Writer(settings.log, private=settings.keep_text != "none")
        self.metrics = Metrics()
        self.random = random.Random()
        self.samples: set[asyncio.Task[None]] = set()
        self.probes: set[asyncio.Task[None]] = set()
        self._quiet_until: dict[str, float] = {}

    @property
    def first(self) -> Route:
        """It stands for the gateway where a request names no route."""
        return next(iter(self.routes.values()))

    def record(
        self, route: Route | None, session: str | None = None, *, stream: bool = False
    ) -> Request:
        """For a request that has just come. Without a route, it names a model itself."""
        rate, name = (route.rate, route.name) if route else (0.0, ROUTED)
        record = Request(
            kind="request",
            id=secrets.token_hex(16),
            time=round(time.time(), 3),
            controller=(route or self.first).deployment.id,
            session=digest(session, *[name] * (name != ROUTED)) if session else None,
            route="controller" if route else "direct",
            stream=stream,
            sample_rate=rate,
            sampled=self.random.random() < rate,  # before anything about the request is known
            signals={},
            calls=[],
            action=None,
            fallback=None,
            status=500,
            error="internal",
            cost=0.0,
            seconds=0.0,
        )
        if name != ROUTED:
            record["name"] = name
        if route and route.settings.pilot:
            record["piloted"] = True
        return record

    def report(self, failure: Failure) -> None:
        """Tell the terminal too, once a minute for each kind, where a wrong address is seen at once."""
        if (now := time.monotonic()) >= self._quiet_until.get(str(failure), 0):
            self._quiet_until[str(failure)] = now + 60
            _say.warning("Falling back: %s.", failure)

    def probe(self, action: str, body: Json) -> None:
        """Try a resting model on a request that it would have had, while nobody waits for it."""
        upstream, calls = self.upstreams[action], list[Call]()

        async def ask(copy: Json) -> None:
            try:
                with suppress(Failure):
                    await upstream.ask(copy, calls, logprobs=False)
                    _say.info("%s answers again.", action)
            finally:
                upstream.health.probing = False
                self.metrics.calls(calls, "probe")

        if upstream.health.wants_probe:
            upstream.health.probing = True
            greeting = {"messages": [{"role": "user", "content": "Say hello."}]}
            self.probes.add(task := asyncio.create_task(ask(repeatable(body) or greeting)))
            task.add_done_callback(self.probes.discard)

    async def identify(self, *deployments: Deployment) -> None:
        studied = (own for own in deployments if own.controller.file.conditions.request)
        waiting = {self.upstreams[name] for own in studied for name in own.models}
        await asyncio.gather(*(own.identify() for own in waiting if not own.identified))

    async def watch(self) -> None:
        """Take up each new controller. A request in hand keeps the one that it began with."""
        for round_ in itertools.count(1):
            await asyncio.sleep(_WATCH_SECONDS)
            if round_.bit_count() == 1 and round_ > 16:  # a server may start later than we do
                await self.identify(*(route.deployment for route in self.routes.values()))
            if any(route.settings.pilot for route in self.routes.values()):
                await self._reread()
            for route in self.routes.values():
                await self._reload(route)
                await asyncio.to_thread(route.keep)

    async def _reload(self, route: Route) -> None:
        old = route.deployment
        try:
            new = await asyncio.to_thread(route.changed)
        except Exception as error:  # whatever is in the file, the old controller must serve on
            self.metrics.count("reloads_total", "refused")
            _say.error("Refused the new controller, and kept %s: %s", old.id, error)
            return
        if new:
            await self.identify(new)
            route.deployment = new
        if new and new.id != old.id:
            self.metrics.count("reloads_total", "taken")
            _say.info("Now serving controller %s as %s.", new.id, route.name)

    async def _reread(self) -> None:
        """A pilot's models, prices and goals may change while it runs. The rest of the file needs a restart."""
        path, before = self.settings.path, self._stamp
        self._stamp = await asyncio.to_thread(stamp, path)
        if not path or self._stamp == before:
            return

        def read() -> tuple[Settings, dict[str, Route]]:
            kept = {key: getattr(self.settings, key) for key in ("log", "keep_text", "limits")}
            settings = Settings.load(path).model_copy(update=kept)
            each = settings.each_route().items()
            return settings, {name: Route(own, self.routes.get(name)) for name, own in each}

        try:
            settings, routes = await asyncio.to_thread(read)
            self._connect(settings)
        except Exception as error:
            self.metrics.count("reloads_total", "refused")
            _say.error("Refused the changes to %s: %s", path, error)
            return
        self.settings, self.routes = settings, routes
        _say.info("Took up the changes to %s.", path)

    def _connect(self, settings: Settings) -> None:
        """One that has left the file stays, for the requests in hand."""
        self.upstreams = self.upstreams | {
            action: Upstream(action, entry, self._http, settings.limits)
            for action, entry in settings.models.items()
            if action not in self.upstreams or entry != self.settings.models.get(action)
        }
        # Callers may also name a model as its server does.
        self.named = {entry.name: action for action, entry in reversed(settings.models.items())}
        self.named |= {action: action for action in settings.models}
