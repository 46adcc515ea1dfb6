"""What all requests share."""

import asyncio
import itertools
import logging
import math
import random
import secrets
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace

import aiohttp

from regime.gateway import retention
from regime.gateway.asking import Asked
from regime.gateway.conversations import Conversations
from regime.gateway.deployment import Deployment
from regime.gateway.drawing import Drawer
from regime.gateway.failures import Failure, Refusal
from regime.gateway.holders import Holders
from regime.gateway.log import Writer
from regime.gateway.metrics import Metrics
from regime.gateway.records import Call, Held, Request
from regime.gateway.room import Room
from regime.gateway.route import FromFile, Route
from regime.gateway.sessions import digest
from regime.gateway.settings import ROUTED, Settings
from regime.gateway.steering import Continuity, Steering
from regime.gateway.upstream import Upstream
from regime.models.api import Api
from regime.models.conversation import Json

_QUIET_SECONDS = 60  # before a warning is repeated
_DELETE_RETRIES = 2  # a second apart, since a reply may not have been stored yet

_say = logging.getLogger("regime")


class State:
    """A running gateway's routes, models, log and memory of conversations."""

    def __init__(self, settings: Settings, http: aiohttp.ClientSession) -> None:
        self.settings = settings
        self._http = http
        limits = settings.limits
        self.started = time.time()
        self.room = Room(limits)
        self.samples = self.room.samples
        self.log = Writer(settings.log, private=settings.keep_text != "none")
        self.continuities: dict[str, Continuity] = {}  # of each route that has ever had a pilot
        self.routes: dict[str, Route] = {}
        self.upstreams: dict[str, Upstream] = {}
        self.take_up(settings, self.routes_for(settings), self.upstreams_for(settings))
        self.file_refusal: str | None = None  # why the file's latest changes do not apply
        self.retention_failing = False
        self.conversations = Conversations(settings.log, limits.sessions, limits.session_idle)
        self.tickets = itertools.count()  # of a random mix that takes turns
        self.holders = Holders(settings.log)
        self.without_references: set[str] = set()  # models that refused another's stored answer
        self.metrics = Metrics()
        self.random = random.Random()
        self.probes: set[asyncio.Task[None]] = set()
        self.deletions: set[asyncio.Task[None]] = set()
        self._quiet_until: dict[str, float] = {}

    @property
    def first(self) -> Route:
        """The first route, which stands for the gateway where a request names no route."""
        return next(iter(self.routes.values()))

    def record(
        self,
        route: Route | None,
        deployment: Deployment,
        held: Held | None,
        *,
        rate: float = 0.0,
        stream: bool = False,
    ) -> Request:
        """Begin the record of a request that has just come. Without a route, it names a model itself."""
        name = route.name if route else ROUTED
        record = Request(
            kind="request",
            id=secrets.token_hex(16),
            time=round(time.time(), 3),
            controller=deployment.id,
            session=None,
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
        if route and held:
            record["held"] = held
        return record

    def report(self, failure: Failure) -> None:
        """Tell the terminal of a fallback, where a wrong address is seen at once."""
        self.warn(f"Falling back: {failure}.")

    def action_named(self, model: str) -> str:
        """Return the action for a model's name in a request. Raises a 404 if there is none."""
        if model not in self._named:
            known = ", ".join((*self.routes, *self.settings.models))
            raise Refusal(404, "model_not_found", f"The models here are {known}.")
        return self._named[model]

    async def holder(self, names: Sequence[str]) -> str | None:
        """Return the model that holds the first of these names that is known, if it is still served."""
        action = await self.holders.find(list(map(digest, names)))
        return action if action in self.upstreams else None

    async def publish(self, *, conversations: bool) -> None:
        """Wait until any replicas can read the new holders, and if asked, the `conversations`."""
        journal = self.conversations.journal
        if not journal.shared:
            return
        if conversations:
            await asyncio.gather(self.holders.publish(), journal.publish())
        else:
            await self.holders.publish()

    def probe(self, action: str, asked: Asked) -> None:
        """Test in the background whether a resting model has recovered, if a test is due.

        It is sent a copy of this request, or a greeting if the request cannot be repeated.
        """
        upstream = self.upstreams[action]
        health = upstream.health[asked.api]
        calls: list[Call] = []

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
            greeting = asked.api.request({"messages": [{"role": "user", "content": "Say hello."}]})
            _start(ask(greeting if asked.unrepeatable else asked.body), self.probes)

    def discard(self, action: str, api: Api, path: str) -> None:
        """Delete an answer that its provider has stored, and that the caller never got."""

        async def delete(retries: int) -> None:
            try:
                await self.upstreams[action].pass_on(api, "DELETE", path)
                self.metrics.count("discarded_total", action, "deleted")
            except Refusal as refusal:
                if retries and refusal.status != 405:  # a 405 is from a server that cannot delete
                    await asyncio.sleep(1)
                    return await delete(retries - 1)
                self.metrics.count("discarded_total", action, refusal.code)
                self.warn(f"{action} did not delete a discarded answer ({refusal.code}).")

        _start(delete(_DELETE_RETRIES), self.deletions)

    async def identify(self, *deployments: Deployment) -> None:
        """Find out which models' servers are vLLM, for controllers that set request fields."""
        upstreams = set()
        for deployment in deployments:
            if deployment.controller.file.conditions.request:
                upstreams.update([self.upstreams[name] for name in deployment.models])
        unknown = [upstream for upstream in upstreams if not upstream.identified]
        await asyncio.gather(*(upstream.identify() for upstream in unknown))

    def routes_for(self, settings: Settings) -> dict[str, Route]:
        """Make the routes of these settings, or raise InputError. Those that serve are not changed."""
        return {
            name: Route(route, self._source(route)) for name, route in settings.each_route().items()
        }

    def upstreams_for(self, settings: Settings) -> dict[str, Upstream]:
        """Make the models of these settings. One that has left the file stays, for the requests in hand."""
        return self.upstreams | {
            action: Upstream(action, entry, self._http, settings.limits)
            for action, entry in settings.models.items()
            if action not in self.upstreams or entry != self.settings.models.get(action)
        }

    def take_up(
        self, settings: Settings, routes: dict[str, Route], upstreams: dict[str, Upstream]
    ) -> None:
        """Serve the next request by these settings."""
        self.settings = settings
        self.routes = routes
        self.upstreams = upstreams
        self.log.file_seconds = retention.SLACK * (settings.keep_logs or math.inf)
        # Callers may also name a model as its server does.
        self._named = {entry.name: action for action, entry in reversed(settings.models.items())}
        self._named |= {action: action for action in settings.models}

    def _source(self, route: Settings) -> FromFile | Steering:
        """Make what supplies a route's controller, and carry over what must outlast a change of the file."""
        if route.pilot:
            if route.name not in self.continuities:
                self.continuities[route.name] = Continuity(Drawer(route, self.room))
            return Steering(route, self.continuities[route.name])
        before = self.routes.get(route.name)
        if before and isinstance(before.source, FromFile):
            return FromFile(route, before.source)
        return FromFile(route)

    def warn(self, message: str) -> None:
        """Tell the terminal, at most once a minute for each message."""
        now = time.monotonic()
        if now >= self._quiet_until.get(message, 0):
            self._quiet_until[message] = now + _QUIET_SECONDS
            _say.warning("%s", message)


def _start(work: Coroutine[None, None, None], among: set[asyncio.Task[None]]) -> None:
    """Start a task in the background, and keep it in a set until it is done."""
    task = asyncio.create_task(work)
    among.add(task)
    task.add_done_callback(among.discard)
