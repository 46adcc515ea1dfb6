"""One model at one address. Retries are a study's, and fallbacks the gateway's."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson

from regime.models import chat

_LOOPBACK = re.compile(r"localhost|::1|127\.[\d.]+")


class Endpoint:
    def __init__(self, http: aiohttp.ClientSession, url: str, key: str | None) -> None:
        self.url, self._http, self._key = url, http, key
        self._host = urlsplit(url).hostname or ""
        self._settings: dict[str, Any] = {
            "headers": {
                "content-type": "application/json",
                **(chat.authorised(key) if key else {}),
            },
            "proxy": proxy_for(url),  # once: aiohttp's trust_env would take a thread for every call
            "allow_redirects": False,
        }

    async def models(self) -> dict[str, str | None]:
        """The owner of each model that the server lists; empty if it will not say."""
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError):
            async with self._http.get(f"{self.url}/models", **self._settings) as response:
                listed = orjson.loads(await response.read())["data"]
                return {model["id"]: model.get("owned_by") for model in listed}
        return {}

    async def open(self, body: Mapping[str, Any]) -> aiohttp.ClientResponse:
        """A response of status 200, still to be read; or else CallError."""
        data = _encoded(chat.for_host(dict(body), self._host))
        response = await self._http.post(self.url + chat.PATH, data=data, **self._settings)
        if response.status == 200:
            return response
        async with response:
            raise self._error(response, await response.read())

    async def read(self, response: aiohttp.ClientResponse) -> tuple[chat.Completion, bytes]:
        """The completion, and the bytes that it came as."""
        async with response:
            raw = await response.read()
        try:
            reply = _decoded(raw)
        except ValueError:
            reply = None
        if isinstance(reply, dict) and reply.get("error"):
            raise self._error(response, raw)
        return chat.completion(reply), raw

    def without_key(self, said: str) -> str:
        """A server's words may quote the key that it was sent."""
        if not self._key:
            return said
        return re.sub(rf"(?<![^\W_]){re.escape(self._key)}(?![^\W_])", "[key]", said)

    def _error(self, response: aiohttp.ClientResponse, raw: bytes) -> chat.CallError:
        said = self.without_key(raw.decode(errors="replace"))
        return chat.error(response.status, response.headers, said)


def proxy_for(url: str) -> str | None:
    """The environment's proxy, if any. A model on loopback is always reached directly."""
    parts = urlsplit(url)
    direct = _LOOPBACK.fullmatch(parts.hostname or "") or proxy_bypass(parts.netloc)
    return None if direct else getproxies().get(parts.scheme)


def _encoded(body: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(body)
    except (
        TypeError
    ):  # it refuses keys that are numbers, as in YAML's logit_bias, and half an emoji
        return json.dumps(body).encode()


def _decoded(raw: bytes) -> Any:
    try:
        return orjson.loads(raw)
    except ValueError:  # it refuses -Infinity, and half of an emoji where a reply was cut off
        return json.loads(json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace"))
