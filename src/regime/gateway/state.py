"""What all requests share."""

import asyncio
import itertools
import logging
import random
import secrets
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
from cachetools import TTLCache

from regime.errors import InputError
from regime.gateway.asking import repeatable
from regime.gateway.deployment import Deployment
from regime.gateway.failures import Failure
from regime.gateway.log import Writer
from regime.gateway.metrics import Metrics
from regime.gateway.records import Call, Request
from regime.gateway.sessions import Draws, digest
from regime.gateway.settings import Settings
from regime.gateway.streams import Json
from regime.gateway.upstream import Upstream

_WATCH_SECONDS = 0.5

_say = logging.getLogger("regime")


class State:
    def __init__(self, settings: Settings, http: aiohttp.ClientSession) -> None:
        self.settings, limits = settings, settings.limits
        self._stamps = _stamps(settings.controller)
        self.deployment = Deployment(settings)
        self.refused = False  # whether controller.json has since become one that cannot serve
        self.upstreams = {
            action: Upstream(action, entry, http, limits)
            for action, entry in settings.models.items()
        }
        # Callers may also name a model as its server does.
        self.named = {entry.name: action for action, entry in reversed(settings.models.items())}
        self.named |= {action: action for action in settings.models}
        self.sessions: TTLCache[str, str] = TTLCache(limits.sessions, limits.session_idle)
        self.draws = Draws(limits.sessions, limits.session_idle)
        self.log = Writer(settings.log, private=settings.keep_text != "none")
        self.metrics = Metrics()
        self.random = random.Random()
        self.samples: set[asyncio.Task[None]] = set()
        self.probes: set[asyncio.Task[None]] = set()
        self._callers_send = set(self.deployment.from_callers)
        self._quiet_until: dict[str, float] = {}

    def record(self, *, routed: bool, session: str | None = None, stream: bool = False) -> Request:
        """For a request that has just come."""
        rate = self.settings.sample if routed else 0.0
        return Request(
            kind="request",
            id=secrets.token_hex(16),
            time=round(time.time(), 3),
            controller=self.deployment.id,
            session=digest(session) if session else None,
            route="controller" if routed else "direct",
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

    async def identify(self, deployment: Deployment) -> None:
        if deployment.controller.file.conditions.request:
            waiting = (self.upstreams[name] for name in deployment.models)
            await asyncio.gather(*(own.identify() for own in waiting if not own.identified))

    async def watch(self) -> None:
        """Take up each new controller.json. A request in hand keeps the one that it began with."""
        for round_ in itertools.count(1):
            if round_.bit_count() == 1 and round_ > 8:  # a server may start later than we do
                await self.identify(self.deployment)
            with suppress(OSError):  # the log reports the disk, and we try again
                await asyncio.to_thread(self.deployment.keep)
            await asyncio.sleep(_WATCH_SECONDS)
            stamps = await asyncio.to_thread(_stamps, self.settings.controller)
            if stamps != self._stamps:
                self._stamps = stamps
                await self._reload()

    async def _reload(self) -> None:
        old = self.deployment
        try:
            new = await asyncio.to_thread(Deployment, self.settings)
            if unsent := sorted(set(new.from_callers) - self._callers_send):
                raise InputError(
                    f"it reads {', '.join(unsent)}, which callers have not had to send; "
                    "restart the gateway once they do"
                )
        except Exception as error:  # whatever is in the file, the old controller must serve on
            self.refused = True
            self.metrics.count("reloads_total", "refused")
            _say.error("Refused the new controller, and kept %s: %s", old.id, error)
            return
        await self.identify(new)
        self.deployment, self.refused = new, False
        if new.id != old.id:
            self.metrics.count("reloads_total", "taken")
            _say.info("Now serving controller %s.", new.id)


def _stamps(controller: Path) -> list[tuple[int, ...] | None]:
    def stamp(path: Path) -> tuple[int, ...] | None:
        try:
            found = path.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns

    return [stamp(controller), stamp(controller.with_name("verdict.json"))]
