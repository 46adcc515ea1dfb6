"""Streamed replies beside a bare relay, and how the gateway's CPU time grows with sizes.

python benchmarks/gateway_streams.py [streams] [sizes]

Each server is one process on loopback. The controller picks its model from the input, so every
stream is relayed as it comes. The model takes the shape of its reply from the request's `user`.
"""

import argparse
import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import psutil
from aiohttp import web
from gateway_rig import HOST, free_port, message, posted, serve, server, whole

from regime.models.apis import APIS

PARTS = ("streams", "sizes")
TOKENS = 200  # in a streamed reply, each in an event of its own
PAUSE = 0.002  # seconds between two events, so that each arrives alone
CALLERS = 8
ROUNDS = 3
ENOUGH_CPU = 0.4  # seconds for one figure, since the clock ticks in hundredths
ALWAYS_SMALL = {
    "format": 2,
    "family": "chain",
    "actions": ["small", "large"],
    "weights": [1, 1, 0.05],
    "needs": [],
    "signals": {},
    "stages": [{"answer": "small"}],
}
_WORD = "word "
_SHAPE = re.compile(rb'"user": ?"(\d+) (\d+) ([\d.]+)"')
_LAST_CHUNK = b"0\r\n\r\n"


class Shape(NamedTuple):
    """The sizes of a request and of its reply."""

    turns: int = 1
    question_words: int = 10
    events: int = 1
    event_words: int = 1
    pause: float = 0
    stream: bool = True


GROWTHS: dict[str, Callable[[int], Shape]] = {
    "one event, 0.5 to 5 MB": lambda times: Shape(event_words=100_000 * times),
    "1,000 to 10,000 events": lambda times: Shape(events=1000 * times),
    "one question, 0.5 to 5 MB": lambda times: Shape(question_words=100_000 * times, stream=False),
    "500 to 5,000 turns": lambda times: Shape(turns=500 * times, stream=False),
    "a whole reply, 0.5 to 5 MB": lambda times: Shape(event_words=100_000 * times, stream=False),
}


def request(api: str, shape: Shape) -> bytes:
    question = {"role": "user", "content": _WORD * shape.question_words}
    answer = {"role": "assistant", "content": "Go on."}
    messages = [question, answer] * (shape.turns - 1) + [question]
    body = APIS[api].request({"model": "regime", "messages": messages})
    body["stream"] = shape.stream
    body["user"] = f"{shape.events} {shape.event_words} {shape.pause}"
    return posted(body, path=APIS[api].path)


def reply(api: str, text: str) -> dict[str, Any]:
    return APIS[api].abstention(text, {}, {"id": "1", "time": 1, "model": "small"})


@cache
def whole_reply(api: str, words: int) -> bytes:
    return whole(reply(api, _WORD * words))


@cache
def chunks(api: str, count: int, words: int) -> list[bytes]:
    """A stream's events in HTTP's chunks, with `count` of them that carry text."""
    text = _WORD * words
    asked = {"stream_options": {"include_usage": True}}
    events = APIS[api].replay(reply(api, text * count), asked).split(b"\n\n")[:-1]
    at = next(at for at, event in enumerate(events) if _WORD.encode() in event)
    events[at : at + 1] = [events[at].replace((text * count).encode(), text.encode())] * count
    return [b"%x\r\n%b\n\n\r\n" % (len(event) + 2, event) for event in events]


async def model(port: int) -> None:
    by_path = {f"/v1{api.path}".encode(): name for name, api in APIS.items()}

    async def answer(head: bytes, body: bytes, writer: asyncio.StreamWriter) -> None:
        if not (shape := _SHAPE.search(body[-300:])):
            writer.write(whole({}))
            return
        api = by_path[head.split()[1]]
        if not re.search(rb'"stream": ?true', body[-300:]):
            writer.write(whole_reply(api, int(shape[2])))
            return
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        stream = chunks(api, int(shape[1]), int(shape[2]))
        if pause := float(shape[3]):
            for chunk in stream[:-1]:
                writer.write(chunk)
                await asyncio.sleep(pause)
            stream = stream[-1:]
        writer.write(b"".join((*stream, _LAST_CHUNK)))

    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await answer(*await message(reader), writer)
        writer.close()

    await (await asyncio.start_server(connected, HOST, port)).serve_forever()


async def relay(port: int, upstream: int) -> None:
    """It copies bytes, and reads no event."""

    async def forward(asked: web.BaseRequest) -> web.StreamResponse:
        url = f"http://{HOST}:{upstream}{asked.path}"
        async with http.post(url, data=await asked.read()) as streamed:
            response = web.StreamResponse()
            await response.prepare(asked)
            async for piece in streamed.content.iter_any():
                await response.write(piece)
        return response

    async with aiohttp.ClientSession() as http:
        runner = web.ServerRunner(web.Server(forward))
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
        await asyncio.Event().wait()


async def call(port: int, sent: bytes, shape: Shape, times: int) -> list[float]:
    """Send a request so many times. Return the seconds until each reply's first word."""
    reader, writer = await asyncio.open_connection(HOST, port, limit=100_000_000)
    waits = []
    for _ in range(times):
        start = time.perf_counter()
        writer.write(sent)
        if shape.stream:
            received = await reader.readuntil(_WORD.encode())
            waits.append(time.perf_counter() - start)
            received += await reader.readuntil(b"\r\n" + _LAST_CHUNK)
        else:
            received = b"".join(await message(reader))
        if b"broke off" in received or len(received) < shape.events * shape.event_words * len(
            _WORD
        ):
            raise RuntimeError(received[-500:])
    writer.close()
    return waits


def cpu_seconds(port: int, proxy: psutil.Process, api: str, shape: Shape, callers: int) -> float:
    """Return the proxy's CPU time for one request."""
    sent = request(api, shape)

    async def together(times: int) -> None:
        await asyncio.gather(*(call(port, sent, shape, times) for _ in range(callers)))

    asyncio.run(together(1))  # to warm up
    start = sum(proxy.cpu_times()[:2])
    count = 0
    while (used := sum(proxy.cpu_times()[:2]) - start) < ENOUGH_CPU:
        asyncio.run(together(2))
        count += 2 * callers
    return used / count


def streams(proxies: dict[str, tuple[int, psutil.Process]]) -> None:
    paced = Shape(events=TOKENS, pause=PAUSE)
    at_once = Shape(events=TOKENS)
    print(f"A streamed reply of {TOKENS} tokens, in ms")
    print(f"{'':24}{'first word':>12}{'CPU, paced':>12}{'CPU, at once':>14}")
    for api in APIS:
        for name, (port, proxy) in proxies.items():
            waits = asyncio.run(call(port, request(api, Shape()), Shape(), 200))
            line = f"{api:11}{name:13}{1000 * statistics.median(waits):12.2f}"
            line += f"{1000 * cpu_seconds(port, proxy, api, paced, CALLERS):12.2f}"
            print(f"{line}{1000 * cpu_seconds(port, proxy, api, at_once, CALLERS):14.2f}")


def sizes(port: int, gateway: psutil.Process) -> None:
    print(f"The gateway's CPU at ten times the size, as a multiple; the median of {ROUNDS} rounds")
    print(f"{'':28}{''.join(f'{api:>11}' for api in APIS)}")

    def growth(api: str, shape_of: Callable[[int], Shape]) -> float:
        small, large = (cpu_seconds(port, gateway, api, shape_of(times), 1) for times in (1, 10))
        return large / small

    for name, shape_of in GROWTHS.items():
        medians = (statistics.median(growth(api, shape_of) for _ in range(ROUNDS)) for api in APIS)
        print(f"{name:28}{''.join(f'{median:11.1f}' for median in medians)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=" ".join(PARTS))
    parser.add_argument("--model", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--relay", type=int, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if arguments.model or arguments.relay:
        asyncio.run(model(arguments.model) if arguments.model else relay(*arguments.relay))
        return

    upstream, relay_port, port = (free_port() for _ in range(3))
    script = [sys.executable, Path(__file__).resolve()]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        entry = {"name": "small", "base_url": f"http://{HOST}:{upstream}/v1", "price": [1, 2]}
        settings = {"controller": "controller.json", "models": {"small": entry}}
        (folder / "gateway.yaml").write_text(json.dumps(settings))
        (folder / "controller.json").write_text(json.dumps(ALWAYS_SMALL))
        with (
            server([*script, "--model", upstream], upstream, folder),
            server([*script, "--relay", relay_port, upstream], relay_port, folder) as bare,
            server(serve(port), port, folder) as gateway,
        ):
            if "streams" in arguments.parts:
                streams({"bare relay": (relay_port, bare), "regime": (port, gateway)})
            if "sizes" in arguments.parts:
                sizes(port, gateway)


if __name__ == "__main__":
    main()
