"""One model at one address. Retries are a study's, and fallbacks the gateway's."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson

from regime.models import errors
from regime.models.api import Api
from regime.models.conversation import Json
from regime.models.errors import CallError

_LOOPBACK = re.compile(r"localhost|::1|127\.[\d.]+")


class Answer(NamedTuple):
    reply: Json  # as a chat completion, with any logprobs that we asked for
    native: Json  # in its own protocol
    raw: bytes


class Endpoint:
    def __init__(self, http: aiohttp.ClientSession, url: str, key: str | None) -> None:
        self.url, self._http, self._key = url, http, key
        self._host = urlsplit(url).hostname or ""
        self._proxy = proxy_for(url)  # once: aiohttp's trust_env would take a thread for every call

    async def models(self, api: Api) -> dict[str, str | None]:
        """The owner of each model that the server lists; empty if it will not say."""
        with suppress(
            CallError, aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError
        ):
            async with await self.send(api, "GET", "/models") as response:
                listed = orjson.loads(await response.read())["data"]
                return {model["id"]: model.get("owned_by") for model in listed}
        return {}

    async def open(
        self, api: Api, body: Json, headers: Mapping[str, str] = {}
    ) -> aiohttp.ClientResponse:
        """A model's response, still to be read."""
        return await self.send(api, "POST", api.path, for_host(body, self._host), headers)

    async def send(
        self,
        api: Api,
        method: str,
        path: str,
        body: Json | None = None,
        headers: Mapping[str, str] = {},
    ) -> aiohttp.ClientResponse:
        """A response that succeeded, or else CallError."""
        response = await self._http.request(
            method,
            self.url + path,
            data=None if body is None else _encoded(body),
            headers={"content-type": "application/json", **api.headers(self._key), **headers},
            proxy=self._proxy,
            allow_redirects=False,
        )
        if response.status in (200, 201, 204):
            return response
        async with response:
            raise self._error(response, await response.read())

    async def read(self, api: Api, response: aiohttp.ClientResponse) -> Answer:
        async with response:
            raw = await response.read()
        try:
            reply = _decoded(raw)
        except ValueError:
            reply = None
        if isinstance(reply, dict) and reply.get("error"):
            raise self._error(response, raw)
        try:
            return Answer(cast(Json, api.completion(reply)), reply, raw)
        except (AttributeError, LookupError, TypeError) as error:
            raise CallError(200, "its reply is unusable: it is malformed") from error

    def without_key(self, said: str) -> str:
        """A server's words may quote the key that it was sent."""
        if not self._key:
            return said
        return re.sub(rf"(?<![^\W_]){re.escape(self._key)}(?![^\W_])", "[key]", said)

    def _error(self, response: aiohttp.ClientResponse, raw: bytes) -> CallError:
        said = self.without_key(raw.decode(errors="replace"))
        return errors.error(response.status, response.headers, said)


def for_host(body: Json, host: str) -> Json:
    """OpenRouter would pick a provider that has no logprobs, and drop them in silence."""
    if host != "openrouter.ai" or not body.get("logprobs"):
        return body
    return body | {"provider": {"require_parameters": True, **(body.get("provider") or {})}}


def proxy_for(url: str) -> str | None:
    """The environment's proxy, if any. A model on loopback is always reached directly."""
    parts = urlsplit(url)
    direct = _LOOPBACK.fullmatch(parts.hostname or "") or proxy_bypass(parts.netloc)
    return None if direct else getproxies().get(parts.scheme)


def _encoded(body: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(body)
    except TypeError:
        # It refuses keys that are numbers, as in YAML's logit_bias, and half an emoji.
        return json.dumps(body).encode()


def _decoded(raw: bytes) -> Any:
    try:
        return orjson.loads(raw)
    except ValueError:  # it refuses -Infinity, and half of an emoji where a reply was cut off
        return json.loads(json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace"))
