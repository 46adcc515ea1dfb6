"""What all requests share."""

import asyncio
import itertools
import logging
import random
import secrets
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace

import aiohttp
from cachetools import TTLCache

from regime.gateway.asking import Asked
from regime.gateway.deployment import Deployment
from regime.gateway.failures import Failure, Refusal
from regime.gateway.holders import Holders
from regime.gateway.log import Writer
from regime.gateway.metrics import Metrics
from regime.gateway.records import Call, Request
from regime.gateway.route import Route, stamp
from regime.gateway.sessions import Draws, digest
from regime.gateway.settings import ROUTED, Settings
from regime.gateway.upstream import Upstream
from regime.models.api import Api
from regime.models.conversation import Json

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
        self.holders = Holders(settings.log)
        self.metrics = Metrics()
        self.random = random.Random()
        self.samples: set[asyncio.Task[None]] = set()
        self.probes: set[asyncio.Task[None]] = set()
        self.deletions: set[asyncio.Task[None]] = set()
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
        """Tell the terminal too, where a wrong address is seen at once."""
        self._warn(f"Falling back: {failure}.")

    def action_named(self, model: str) -> str:
        if model not in self._named:
            known = ", ".join((*self.routes, *self.settings.models))
            raise Refusal(404, "model_not_found", f"The models here are {known}.")
        return self._named[model]

    async def holder(self, names: Sequence[str]) -> str | None:
        found = await self.holders.find(list(map(digest, names)))
        return found if found in self.upstreams else None

    def probe(self, action: str, asked: Asked) -> None:
        """Try a resting model on a request that it would have had, while nobody waits for it."""
        upstream, api, calls = self.upstreams[action], asked.api, list[Call]()
        health = upstream.health[api]

        async def ask(body: Json) -> None:
            try:
                with suppress(Failure):
                    await upstream.ask(replace(asked, body=body, copy=True), calls, logprobs=False)
                    _say.info("%s answers again.", action)
            finally:
                health.probing = False
                self.metrics.calls(calls, "probe")

        if health.wants_probe:
            health.probing = True
            greeting = api.request({"messages": [{"role": "user", "content": "Say hello."}]})
            _start(ask(greeting if asked.unrepeatable else asked.body), self.probes)

    def discard(self, action: str, api: Api, path: str) -> None:
        """Delete an answer that its provider has stored, and that the caller never got."""

        async def delete(tries: int) -> None:
            try:
                await self.upstreams[action].pass_on(api, "DELETE", path)
                self.metrics.count("discarded_total", action, "deleted")
            except Refusal as refusal:
                if tries and refusal.status != 405:  # it may not have been stored yet
                    await asyncio.sleep(1)
                    return await delete(tries - 1)
                self.metrics.count("discarded_total", action, refusal.code)
                self._warn(f"{action} did not delete a discarded answer ({refusal.code}).")

        _start(delete(2), self.deletions)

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
        self._named = {entry.name: action for action, entry in reversed(settings.models.items())}
        self._named |= {action: action for action in settings.models}

    def _warn(self, message: str) -> None:
        """Once a minute for each."""
        if (now := time.monotonic()) >= self._quiet_until.get(message, 0):
            self._quiet_until[message] = now + 60
            _say.warning("%s", message)


def _start(work: Coroutine[None, None, None], among: set[asyncio.Task[None]]) -> None:
    among.add(task := asyncio.create_task(work))
    task.add_done_callback(among.discard)
