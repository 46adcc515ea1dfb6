"""Server-sent events."""

import re
from collections.abc import AsyncGenerator

import aiohttp

_LINE_END = re.compile(rb"\r\n|\r|\n")


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def named(kind: str, data: bytes) -> bytes:
    return b"event: " + kind.encode() + b"\n" + event(data)


async def data_of(stream: aiohttp.StreamReader) -> AsyncGenerator[bytes]:
    """Each event's data. It may span lines, and some servers leave out the blank one that ends it."""
    rest, data = b"", b""
    while True:
        arrived = await stream.readany()
        *lines, rest = _LINE_END.split(rest + (arrived or b"\n\n"))
        for line in lines:
            if line.startswith(b"data:"):
                more = line[5:].strip()
                if data.endswith(b"}") and more.startswith((b"{", b"[DONE]")):
                    yield data
                    data = b""
                data += more
            elif data and not line and data.endswith((b"}", b"]")):
                yield data
                data = b""
        if not arrived:
            if data:
                yield data
            return
