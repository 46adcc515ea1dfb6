"""The gateway's HTTP interface, and the guards in front of it."""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from aiohttp import web
from aiohttp.typedefs import Handler

from regime.gateway import asking, compression, feedback, gauges, passing, placement
from regime.gateway.exchange import Exchange
from regime.gateway.failures import Refusal
from regime.gateway.room import MB
from regime.gateway.settings import ROUTED
from regime.gateway.state import State
from regime.models.api import Api
from regime.models.apis import APIS, CHAT, MESSAGES, RESPONSES

_ANSWERING = {f"/v1{api.path}": api for api in APIS.values()}
_COUNTING = ("/v1/messages/count_tokens", "/v1/responses/input_tokens")

_Handle = Callable[[State, web.Request, Api, bytes], Awaitable[web.StreamResponse]]


class Interface:
    """The handlers of the gateway's paths. `key` is what callers must send, if anything."""

    def __init__(self, state: State, key: str | None) -> None:
        self._state = state
        self._limits = state.settings.limits
        self._key = key.encode() if key else None
        self._started = int(time.time())
        self._room = state.room
        self.in_flight = 0
        self.draining = False

    def app(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], handler_args={"auto_decompress": False})
        app.add_routes(web.post(path, self._reading(_answer)) for path in _ANSWERING)
        app.add_routes(web.post(path, self._reading(passing.count)) for path in _COUNTING)
        app.router.add_post("/v1/conversations", self._reading(passing.create_conversation))
        for path in passing.STORED:
            methods = ["GET", "DELETE"]
            if "conversations" in path:
                methods.append("POST")
            handler = self._reading(passing.stored)
            app.add_routes(web.route(method, f"/v1{path}", handler) for method in methods)
        app.router.add_post("/v1/feedback", self._feedback)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.+}", self._models)
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._metrics)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Admit and count each request, and turn a refusal into a response in its protocol."""
        self.in_flight += 1
        try:
            if request.path != "/health":
                self._admit(request)
            response = await handler(request)
        except web.HTTPException as error:
            response = self._rejected(request, _not_served(request, error.status))
        except Refusal as refusal:
            response = self._rejected(request, refusal)
            if refusal.code == "overloaded" and request.path in _ANSWERING:
                self._log_shed(refusal)
        finally:
            self.in_flight -= 1
        if self.draining:
            response.force_close()
        return response

    def _log_shed(self, refusal: Refusal) -> None:
        """Log a request that was turned away for overload. It is unread, so no sample is run."""
        state = self._state
        deployment, held = state.first.serving()
        route = state.first if len(state.routes) == 1 else None  # or its route is not known
        rate = route.settings.sample if route and not route.steering else 0.0
        record = state.record(route, deployment, held, rate=rate)
        record["status"] = refusal.status
        record["error"] = refusal.code
        state.log.write(record)

    def _rejected(self, request: web.Request, refusal: Refusal) -> web.Response:
        self._state.metrics.count("rejected_total", refusal.code)
        return refusal.response(_spoken(request))

    def _admit(self, request: web.Request) -> None:
        """Raise Refusal if a request lacks the key, comes from a web page, or is one too many."""
        if self._key:
            if not self._has_key(request, self._key):
                message = "Send the gateway's key, as Authorization: Bearer KEY, or as x-api-key."
                raise Refusal(401, "invalid_api_key", message, {"www-authenticate": "Bearer"})
        elif "origin" in request.headers:
            # Any web page that its user opens can reach a loopback port, and spend their money.
            raise Refusal(403, "browser", "A gateway with no key does not answer web pages.")
        is_full = self.in_flight > self._limits.requests
        if is_full and request.path not in ("/metrics", "/v1/models"):
            raise _overloaded(f"{self._limits.requests} requests at once (limits.requests)")

    @staticmethod
    def _has_key(request: web.Request, key: bytes) -> bool:
        def is_key(offered: str) -> bool:
            return hmac.compare_digest(offered.strip().encode(errors="surrogateescape"), key)

        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and is_key(token):
            return True
        return is_key(request.headers.get("x-api-key", ""))

    async def _body(self, request: web.Request) -> bytes:
        """Read and decompress a body, or raise Refusal if it is too large, too slow or corrupt.

        Its length is added to `Room.callers_bytes`, and whoever calls this must subtract it again.
        """
        limits = self._limits
        parts = []
        size = 0
        try:
            self._check_size(request.content_length or 0, request.content_length or 0)
            has_arrived = request.content.is_eof()  # as most have, and a timer is costly
            async with nullcontext() if has_arrived else asyncio.timeout(limits.timeout):
                while part := await request.content.readany():
                    self._check_size(size + len(part), len(part))
                    parts.append(part)
                    size += len(part)
                    self._room.callers_bytes += len(part)
            raw = b"".join(parts)
            encoding = request.headers.get("content-encoding")
            if raw and encoding:
                raw = compression.unpacked(raw, encoding, int(limits.body_mb * MB) + 1)
                self._check_size(len(raw), len(raw) - size)
                self._room.callers_bytes += len(raw) - size
        except BaseException as error:
            self._room.callers_bytes -= size
            if isinstance(error, TimeoutError):
                raise Refusal(408, "slow_body", "The body did not arrive in time.") from error
            if isinstance(error, web.RequestPayloadError):
                raise asking.bad("The body cannot be decoded.") from error
            raise
        return raw

    def _check_size(self, body_bytes: int, new_bytes: int) -> None:
        """Refuse a body that is too large, or whose newest bytes do not fit beside the others'."""
        limits = self._limits
        if body_bytes > limits.body_mb * MB:
            message = f"The body is over {limits.body_mb:g} MB (limits.body_mb)."
            raise Refusal(413, "body_too_large", message)
        if not self._room.make_way(new_bytes):
            raise _overloaded(f"{limits.bodies_mb:g} MB of requests at once (limits.bodies_mb)")

    def _reading(self, handle: _Handle) -> Handler:
        """Make a handler that reads the body, which counts against the limits until the reply is over."""

        async def handler(request: web.Request) -> web.StreamResponse:
            raw = await self._body(request)
            try:
                return await handle(self._state, request, _spoken(request), raw)
            finally:
                self._room.callers_bytes -= len(raw)

        return handler

    async def _feedback(self, request: web.Request) -> web.Response:
        raw = await self._body(request)
        self._room.callers_bytes -= len(raw)
        return web.json_response(feedback.record(self._state, asking.json_object(raw)))

    async def _models(self, request: web.Request) -> web.Response:
        """List the routes and models that a caller may name, or describe one."""
        names = (*self._state.routes, *self._state.settings.models)
        listed = {name: self._model_entry(name, _spoken(request)) for name in names}
        name = request.match_info.get("name")
        if name is None:
            page = {"object": "list", "data": list(listed.values()), "has_more": False}
            return web.json_response(page)
        if name not in listed:
            raise Refusal(404, "model_not_found", f"The models here are {', '.join(listed)}.")
        return web.json_response(listed[name])

    def _model_entry(self, name: str, api: Api) -> dict[str, object]:
        if api is MESSAGES:
            started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._started))
            return {"id": name, "type": "model", "display_name": name, "created_at": started}
        return {"id": name, "object": "model", "created": self._started, "owned_by": ROUTED}

    async def _health(self, _: web.Request) -> web.Response:
        health: dict[str, object] = {
            "status": "draining" if self.draining else "ok",
            "controller": self._state.first.deployment.id,
        }
        if self._state.settings.routes:
            routes = self._state.routes
            health["routes"] = {name: route.deployment.id for name, route in routes.items()}
        return web.json_response(health, status=503 if self.draining else 200)

    async def _metrics(self, _: web.Request) -> web.Response:
        state = self._state
        present = dict(gauges.readings(state))
        present["requests_in_flight",] = self.in_flight - 1  # less this one
        headers = {"content-type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=state.metrics.text(present), headers=headers)


async def _answer(state: State, request: web.Request, api: Api, raw: bytes) -> web.StreamResponse:
    asked = asking.read(api, raw, request)
    if api is RESPONSES and asked.body.get("conversation"):
        asked = await placement.settled(state, asked)
    return await Exchange(state, request, asked).run()


def _spoken(request: web.Request) -> Api:
    """Return the protocol that a request is in, and in which its caller reads an error."""
    if api := _ANSWERING.get(request.path):
        return api
    if "/messages" in request.path or "anthropic-version" in request.headers:
        return MESSAGES
    if request.path.startswith(("/v1/responses", "/v1/conversations")):
        return RESPONSES
    return CHAT


def _not_served(request: web.Request, status: int) -> Refusal:
    message = f"{request.method} {request.path} is not served. Use POST {', '.join(_ANSWERING)}."
    if "/v1/v1/" in request.path:
        message += " Anthropic's clients take a base URL without /v1."
    return Refusal(status, "unknown_route", message)


def _overloaded(limit: str) -> Refusal:
    return Refusal(429, "overloaded", f"This gateway takes {limit}.", {"retry-after": "1"})
