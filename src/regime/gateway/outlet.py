"""The stream of events to one caller, which gets a ping whenever it has long been silent."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress

from aiohttp import web

from regime.gateway.answering import EVENTS
from regime.gateway.failures import Refusal
from regime.gateway.settings import Limits
from regime.models.api import Api

_BUFFERED_BYTES = 16_384  # that an empty connection surely takes without a wait


class Outlet:
    """A caller's stream. It opens with the first words or ping, and errors are events from then on."""

    def __init__(
        self, request: web.Request, api: Api, limits: Limits, first_headers: Mapping[str, str]
    ) -> None:
        """`first_headers` are those that are known before any model has answered."""
        self.began = time.monotonic()
        self._request = request
        self._api = api
        self._limits = limits
        self._response = web.StreamResponse(headers={**first_headers, **EVENTS})
        self._last_written = self.began
        self._timer: asyncio.TimerHandle | None = None
        self._ping: asyncio.Task[None] | None = None
        self._deadline = asyncio.timeout(limits.stream)

    @property
    def is_open(self) -> bool:
        return self._response.prepared

    @asynccontextmanager
    async def kept_alive(self) -> AsyncIterator[None]:
        """Ping the caller during the block. Raises Refusal if no answer begins within `limits.stream`."""
        self._ping_later(self._limits.ping)
        try:
            async with self._deadline:
                yield
        except TimeoutError as error:
            message = f"No answer began within {self._limits.stream:g} s (limits.stream)."
            raise Refusal(504, "timeout", message) from error
        finally:
            self._stop_pinging()

    def answer_begins(self, headers: Mapping[str, str]) -> None:
        """Add the answer's headers, unless a ping has opened the stream, and cancel the deadline.

        From here on, the call to the model enforces `limits.stream` itself.
        """
        self._deadline.reschedule(None)
        if not self.is_open:
            self._response.headers.update(headers)

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Send events. A caller that stops reading is cut off, or it would hold a model's connection."""
        transport = self._request.transport
        is_quick = (
            len(data) < _BUFFERED_BYTES and transport and not transport.get_write_buffer_size()
        )
        try:
            # A timer for each event would cost more than the event.
            async with nullcontext() if is_quick else asyncio.timeout(self._limits.timeout):
                if not self.is_open:
                    await self._response.prepare(self._request)
                if last:
                    await self._response.write_eof(data)
                elif data:
                    await self._response.write(data)
                    self._last_written = time.monotonic()
        except TimeoutError:
            if transport:
                transport.abort()
            raise ConnectionResetError from None

    async def close(self, data: bytes) -> web.StreamResponse:
        self._stop_pinging()
        await self.write(data, last=True)
        return self._response

    def _ping_later(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._ping_if_silent)

    def _ping_if_silent(self) -> None:
        due_in = self._last_written + self._limits.ping - time.monotonic()
        if due_in > 0:
            self._ping_later(due_in)
        else:
            self._ping = asyncio.create_task(self._send_ping())

    async def _send_ping(self) -> None:
        with suppress(ConnectionError):  # the request's own task is cancelled for that
            await self.write(self._api.ping)
            self._ping_later(self._limits.ping)

    def _stop_pinging(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._ping:
            self._ping.cancel()
