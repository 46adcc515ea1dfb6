"""Calls one server for a study: with its key, with retries, and knowing which errors end them."""

import asyncio
import os
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp

from regime.generation.settings import Model
from regime.models.apis import APIS
from regime.models.client import Endpoint
from regime.models.errors import CallError
from regime.runtime import replies
from regime.runtime.replies import Reply

_VLLM_KEY = "VLLM_API_KEY"
_LONGEST_PAUSE = 60.0  # seconds
_FIRST_PAUSE = (0.4, 0.6)  # seconds, drawn so that retries do not come together; it then doubles
_LONGEST_REASON = 600  # characters, since a server may answer with a whole page
_MAY_PASS = (200, 408, 409, 429)  # statuses, as do all from 500; a 200 has its error in the body


class RefusedError(Exception):
    """This request is at fault. `field` is the one that the server blames, if it says."""

    def __init__(self, reason: str, field: str = "") -> None:
        super().__init__(reason)
        self.field = field


class ServerError(Exception):
    """No request will get through."""


class _PassingError(Exception):
    """Another attempt may get through."""

    def __init__(self, reason: str, wait: float | None = None, *, throttled: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.wait = wait  # the seconds that the server asks for
        self.throttled = throttled


class Connection:
    """One model at one address."""

    def __init__(self, http: aiohttp.ClientSession, url: str, model: Model, retries: int) -> None:
        self.url = url
        self.fault: str | None = None  # why the client has given this server up
        self.api = APIS[model.api]
        self._model = model
        self._retries = retries
        self._key = model.api_key()
        self._variable = model.api_key_env  # that holds the key
        if not (model.api_key_env or model.base_url):  # a vLLM server of the user's own
            self._key = os.environ.get(_VLLM_KEY, "").strip()
            self._variable = _VLLM_KEY
        self.endpoint = Endpoint(http, url, self._key)
        self._answered = 0  # requests so far
        self._resume_at = 0.0  # when a rate limit lets requests go again

    async def complete(self, body: Mapping[str, Any], bill: Callable[[Any], None]) -> Reply:
        """Send a request and return its completion, retrying faults that may pass.

        `bill` gets the usage of every attempt that may be charged for. Raises RefusedError if the
        request is at fault, and ServerError if the server is, or if the retries run out.
        """
        failures = 0
        while True:
            pause = self._resume_at - time.monotonic()
            if pause > 0:
                await asyncio.sleep(pause)
            answered = self._answered
            try:
                reply = await self._attempt(body, bill)
            except _PassingError as error:
                if failures >= self._retries:
                    raise ServerError(self._shown(error.reason)) from None
                pause = error.wait or 2**failures * random.uniform(*_FIRST_PAUSE)
                pause = min(pause, _LONGEST_PAUSE)
                if error.throttled:  # the limit is on all our requests, so all of them wait
                    self._resume_at = max(self._resume_at, time.monotonic() + pause)
                await asyncio.sleep(pause)
                # A rate limit that lets others through is a queue, not a failure.
                if not (error.throttled and self._answered > answered):
                    failures += 1
            else:
                self._answered += 1
                return reply

    async def _attempt(self, body: Mapping[str, Any], bill: Callable[[Any], None]) -> Reply:
        """Send the request once, bill it, and return the reply with the `seconds` that it took."""
        start = time.perf_counter()  # of this attempt alone, so with no wait of ours and no retry
        try:
            response = await self.endpoint.open(self.api, self.api.request(body))
            reply = (await self.endpoint.read(self.api, response)).reply
        except CallError as error:
            if error.status == 200:
                bill(error.usage)
            raise self._error(error) from None
        except TimeoutError:
            bill(None)  # a provider may charge for it
            raise _PassingError("no reply within serving.timeout") from None
        except aiohttp.ClientError as error:
            # A proxy's address may hold a password, and these errors repeat it.
            hidden = isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.InvalidURL)
            raise _PassingError(type(error).__name__ if hidden else str(error)) from None
        bill(replies.billed(reply))
        if fault := self._unreadable(reply):
            raise _PassingError(f"its reply is unusable: {fault}")
        return {**reply, "seconds": round(time.perf_counter() - start, 4)}

    def _unreadable(self, reply: Reply) -> str | None:
        """Say why later stages could not read a reply, so that it is never cached. None if they can."""
        try:
            for choice in replies.trimmed(reply, every_position=False)["choices"]:
                replies.answer(choice)
                replies.margin(choice)
                replies.mean_logprob(choice)
        except (AttributeError, KeyError, OverflowError, TypeError):
            return "its message, logprobs or usage are malformed"
        if self._model.price and not self._model.cost(reply.get("usage")) >= 0:  # so NaN
            return "it has no token counts, so its cost is unknown"
        return None

    def _error(self, error: CallError) -> Exception:
        """Sort a failed call by what is at fault: the request, the server, or the moment."""
        status = error.status
        reason = f"{status}, {error.message}"
        if error.of_the_request:
            blamed = f"{error.field} {error.message}"
            our_names = [
                name for name, place in self.api.renamed.items() if "." in place and place in blamed
            ]
            return RefusedError(
                self._shown(error.message), self._shown(" ".join([error.field, *our_names]))
            )
        if status == 401:  # its message may quote a part of the key
            if self._key:
                return ServerError(f"401, it refuses the key in {self._variable}")
            return ServerError(f"401, it wants a key; set {self._variable or 'api_key_env'}")
        if status in _MAY_PASS or status >= 500:
            if status == 200:
                reason = error.message
            return _PassingError(reason, error.wait, throttled=status == 429)
        if status == 404:
            reason += f", at {self.api.path}. Check the model's `name`, `base_url` and `api`"
        return ServerError(self._shown(reason))

    def _shown(self, reason: str) -> str:
        """Make a server's words fit for a log or the cache: one short line, without the key."""
        return " ".join(self.endpoint.without_key(reason).split())[:_LONGEST_REASON]
