"""The HTTP client for one model's server. A study adds retries to it, and the gateway fallbacks."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from regime.models import errors, logprobs, wire
from regime.models.api import Api
from regime.models.apis import CHAT
from regime.models.conversation import Json
from regime.models.errors import CallError

_LOOPBACK = re.compile(r"localhost|::1|127\.[\d.]+")


class Answer(NamedTuple):
    """A model's reply, in each form that is needed."""

    reply: Json  # as a chat completion, with any logprobs that we asked for
    native: Json  # in its own protocol
    raw: bytes = b""  # the same, if it came whole


class Endpoint:
    """One server's base URL, with the key for it."""

    def __init__(self, http: aiohttp.ClientSession, url: str, key: str | None) -> None:
        self.url = url
        self._http = http
        self._key = key
        self._host = urlsplit(url).hostname or ""
        self._proxy = proxy_for(url)  # once: aiohttp's trust_env would take a thread for every call
        self._wants_bearer = False  # even in a protocol that has a header of its own for the key

    async def models(self, api: Api) -> dict[str, str | None]:
        """Return the owner of each model that the server lists, or nothing if it will not say."""
        with suppress(
            CallError, aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError
        ):
            async with await self.send(api, "GET", "/models") as response:
                listed = wire.loads(await response.read())["data"]
                return {model["id"]: model.get("owned_by") for model in listed}
        return {}

    async def open(
        self, api: Api, body: Json, headers: Mapping[str, str] = {}
    ) -> aiohttp.ClientResponse:
        """Call the model, and return its response, which is still to be read."""
        return await self.send(api, "POST", api.path, for_host(body, self._host), headers)

    async def send(
        self,
        api: Api,
        method: str,
        path: str,
        body: Json | None = None,
        headers: Mapping[str, str] = {},
    ) -> aiohttp.ClientResponse:
        """Send any request, and return its response. Raises CallError if its status is an error."""
        data = None if body is None else wire.dumps(body)
        bearer = self._wants_bearer
        all_headers = self._headers(api, bearer) | {**headers}
        try:
            return await self._request(method, path, data, all_headers)
        except CallError as error:
            if not (error.status == 401 and api.key_header and self._key):
                raise
        # vLLM reads only a bearer token, and other servers only the protocol's own header.
        all_headers = self._headers(api, not bearer) | {**headers}
        response = await self._request(method, path, data, all_headers)
        self._wants_bearer = not bearer
        return response

    def _headers(self, api: Api, bearer: bool) -> dict[str, str]:
        headers = {"content-type": "application/json", **api.fixed_headers}
        if self._key and api.key_header and not bearer:
            headers[api.key_header] = self._key
        elif self._key:
            headers["authorization"] = f"Bearer {self._key}"
        return headers

    async def _request(
        self, method: str, path: str, data: bytes | None, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        response = await self._http.request(
            method,
            self.url + path,
            data=data,
            headers=headers,
            proxy=self._proxy,
            allow_redirects=False,
        )
        if response.status in (200, 201, 204):
            return response
        async with response:
            raise self._error(response, await response.read())

    async def read(
        self, api: Api, response: aiohttp.ClientResponse, *, hide_logprobs: bool = False
    ) -> Answer:
        """Read a whole reply. Raises CallError if it is no answer.

        With `hide_logprobs`, those that can be taken out cheaply are only in the answer's `reply`.
        """
        try:
            raw = await response.read()
        finally:
            response.release()
        parts = logprobs.separated(raw) if hide_logprobs and api is CHAT else None
        if parts:
            answer = self._checked(api, response, parts.reply, parts.raw)
            choice = answer.reply["choices"][0] | {"logprobs": parts.logprobs}
            return Answer(answer.reply | {"choices": [choice]}, answer.native, answer.raw)
        try:
            reply = wire.loads_reply(raw, exact_fractions=not api.gives_logprobs)
        except ValueError:
            reply = None
        return self._checked(api, response, reply, raw)

    def _checked(
        self, api: Api, response: aiohttp.ClientResponse, reply: Any, raw: bytes
    ) -> Answer:
        """Return a parsed reply as an Answer. Raises CallError if it is an error or malformed."""
        if isinstance(reply, dict) and reply.get("error"):
            raise self._error(response, raw)
        try:
            return Answer(cast(Json, api.completion(reply)), reply, raw)
        except (AttributeError, LookupError, TypeError) as error:
            raise CallError(200, "its reply is unusable: it is malformed") from error

    def without_key(self, text: str) -> str:
        """Blank out our key in a text of the server's, which may quote it."""
        if not self._key:
            return text
        return re.sub(rf"(?<![^\W_]){re.escape(self._key)}(?![^\W_])", "[key]", text)

    def _error(self, response: aiohttp.ClientResponse, raw: bytes) -> CallError:
        body = self.without_key(raw.decode(errors="replace"))
        return errors.error(response.status, response.headers, body)


def for_host(body: Json, host: str) -> Json:
    """Add what this host needs. OpenRouter would pick a provider that drops logprobs in silence."""
    if host != "openrouter.ai" or not body.get("logprobs"):
        return body
    return body | {"provider": {"require_parameters": True, **(body.get("provider") or {})}}


def proxy_for(url: str) -> str | None:
    """Return the environment's proxy, if any. A model on loopback is always reached directly."""
    parts = urlsplit(url)
    direct = _LOOPBACK.fullmatch(parts.hostname or "") or proxy_bypass(parts.netloc)
    return None if direct else getproxies().get(parts.scheme)
