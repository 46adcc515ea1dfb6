"""The gateway's speed beside a bare relay and a LiteLLM proxy, its memory, and its slim install.

python benchmarks/gateway.py --litellm PATH/bin/litellm [speed] [memory] [hung] [streams] [slim]

Each server is one process on loopback, in front of a model that answers at once with 20 tokens.
"""

import argparse
import asyncio
import json
import math
import os
import resource
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web
from gateway_rig import HOST, ask, free_port, message, posted, serve, server, whole

from regime.gateway.reading import Reader

PARTS = ("speed", "memory", "hung", "streams", "slim")
TOKENS, AT_ONCE, ROUNDS, SECONDS = 20, 32, 3, 2
REQUESTS, STREAMS = 100_000, 1000
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM starts only with one, so the gateway checks it too
QUESTION = "Which of these is the likeliest cause of the symptoms that are described above? " * 4
# Call small, and escalate to large unless its margin is above 0.5.
CASCADE = {
    "format": 2,
    "family": "chain",
    "actions": ["small", "large"],
    "weights": [1, 1, 0.05],
    "needs": ["small"],
    "signals": {"small.margin": "number"},
    "stages": [
        {
            "run": ["small"],
            "stop_if": {"signal": "small.margin", "test": ">", "value": 0.5},
            "answer": "small",
        },
        {"answer": "large"},
    ],
}


def request(model: str = "regime", question: str = QUESTION, **more: object) -> bytes:
    body = {"model": model, "messages": [{"role": "user", "content": question}], **more}
    return posted(body, f"authorization: Bearer {KEY}\r\n")


def completion(chances: list[float] | None) -> bytes:
    top = [{"token": " word", "logprob": math.log(p), "bytes": [*b" word"]} for p in chances or ()]
    logprobs = {"content": [top[0] | {"top_logprobs": top}] * TOKENS} if top else None
    said = {"role": "assistant", "content": " word" * TOKENS}
    choice = {"index": 0, "message": said, "logprobs": logprobs, "finish_reason": "stop"}
    usage = {"prompt_tokens": 80, "completion_tokens": TOKENS, "total_tokens": 80 + TOKENS}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "small"}
    return whole(head | {"choices": [choice], "usage": usage})


async def model(port: int) -> None:
    """It ends no stream until STREAMS of them are open."""
    plain = completion(None)
    sure, unsure = completion([0.9, *[0.02] * 4]), completion([0.3, *[0.1] * 4])
    all_open = asyncio.Barrier(STREAMS)

    def event(**choice: object) -> bytes:
        return f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n".encode()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while b"include_usage" not in (body := (await message(reader))[1]):
                wanted = b"top_logprobs" in body
                writer.write((unsure if b"Hard:" in body else sure) if wanted else plain)
            writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n" + event(delta={}))
            await all_open.wait()
            for _ in range(TOKENS):
                await asyncio.sleep(0.1)
                writer.write(event(delta={"content": " word"}))
            writer.write(event(delta={}, finish_reason="stop") + b"data: [DONE]\n\n")
        writer.close()

    await (await asyncio.start_server(answer, HOST, port, backlog=4096)).serve_forever()


async def relay(port: int, upstream: int) -> None:
    """The least that a proxy on aiohttp can do, with a line of log for each request."""
    url, headers = (
        f"http://{HOST}:{upstream}/v1/chat/completions",
        {"content-type": "application/json"},
    )

    async def forward(asked: web.BaseRequest) -> web.Response:
        async with http.post(url, data=await asked.read(), headers=headers) as reply:
            print(time.time(), reply.status)
            return web.Response(body=await reply.read(), headers=headers)

    async with aiohttp.ClientSession() as http:
        runner = web.ServerRunner(web.Server(forward))
        await runner.setup()
        await web.TCPSite(runner, HOST, port).start()
        await asyncio.Event().wait()


async def load(port: int, sent: bytes, at_once: int, seconds: float, most: float) -> list[float]:
    """Each request's seconds."""
    took: list[float] = []
    end = time.perf_counter() + seconds

    async def caller() -> None:
        connection = await asyncio.open_connection(HOST, port)
        while (start := time.perf_counter()) < end and len(took) < most:
            await ask(connection, sent)
            took.append(time.perf_counter() - start)
        connection[1].close()

    await asyncio.gather(*(caller() for _ in range(at_once)))
    return took


def measure(port: int, sent: bytes, process: psutil.Process) -> tuple[float, float, float]:
    """Median milliseconds one at a time; then requests a second and CPU milliseconds for each."""
    alone = asyncio.run(load(port, sent, 1, SECONDS / 2, math.inf))
    start, used = time.perf_counter(), sum(process.cpu_times()[:2])
    count = len(asyncio.run(load(port, sent, AT_ONCE, SECONDS, math.inf)))
    seconds, cpu = time.perf_counter() - start, sum(process.cpu_times()[:2]) - used
    return 1000 * statistics.median(alone), count / seconds, 1000 * cpu / count


def speed(folder: Path, upstream: int, direct: psutil.Process, litellm: Path | None) -> None:
    with ExitStack() as stack:
        ours, bare, theirs = free_port(), free_port(), free_port()
        gateway = stack.enter_context(server(serve(ours), ours, folder, REGIME_API_KEY=KEY))
        command = [sys.executable, Path(__file__).resolve(), "--relay", bare, upstream]
        rivals = {
            "no proxy": (upstream, request("small"), direct),
            "bare relay": (
                bare,
                request("small"),
                stack.enter_context(server(command, bare, folder)),
            ),
            "regime, a named model": (ours, request("small"), gateway),
            "regime, one call read": (ours, request(), gateway),
            "regime, two calls": (ours, request(question=f"Hard: {QUESTION}"), gateway),
        }
        if litellm:
            route = {
                "model": "openai/small",
                "api_base": f"http://{HOST}:{upstream}/v1",
                "api_key": "-",
            }
            config = {"model_list": [{"model_name": "small", "litellm_params": route}]}
            (folder / "litellm.yaml").write_text(json.dumps(config))
            command = [litellm.resolve(), "--config", "litellm.yaml", "--telemetry", "False"]
            command += ["--host", HOST, "--port", theirs]
            variables = {"LITELLM_MASTER_KEY": KEY, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            proxy = server(command, theirs, folder, "/health/liveliness", **variables)
            rivals["LiteLLM"] = theirs, request("small"), stack.enter_context(proxy)
        for port, sent, _ in rivals.values():
            asyncio.run(load(port, sent, AT_ONCE, 60, 100))  # to warm up
        rounds = [[measure(*rival) for rival in rivals.values()] for _ in range(ROUNDS)]

    medians = {
        name: [statistics.median(figures) for figures in zip(*own, strict=True)]
        for name, *own in zip(rivals, *rounds, strict=True)
    }
    print(f"{'':24}{'added ms':>10}{'requests/s':>12}{'CPU ms':>9}{'× LiteLLM':>11}{'by CPU':>8}")
    for name, (alone, rate, cpu) in medians.items():
        line = f"{name:24}{alone - medians['no proxy'][0]:10.2f}{rate:12.0f}{cpu:9.2f}"
        if rival := medians.get("LiteLLM"):
            line += f"{rate / rival[1]:11.1f}{rival[2] / cpu:8.1f}"
        print(line)


def megabytes(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 1e6:.1f}"


def memory(folder: Path) -> None:
    port, sizes, count = free_port(), [], 0
    before = sum(1 for _ in Reader(folder))
    with server(serve(port), port, folder) as gateway:
        for _ in range(10):
            count += len(asyncio.run(load(port, request(), AT_ONCE, math.inf, REQUESTS / 10)))
            sizes.append(megabytes(gateway))
    print(f"MB after each tenth of {count:,} requests: {', '.join(sizes)}")
    start, records = time.process_time(), sum(1 for _ in Reader(folder))
    each = 1e6 * (time.process_time() - start) / records
    print(f"{records - before:,} were logged; reading takes {each:.1f} s of CPU a million")


def hung(folder: Path) -> None:
    """Small takes connections and never answers. The timeout is 2 s."""
    settings = json.loads((folder / "gateway.yaml").read_text())
    with socket.create_server((HOST, 0), backlog=4096) as silent:
        settings["models"]["small"]["base_url"] = f"http://{HOST}:{silent.getsockname()[1]}/v1"
        settings |= {"controller": "../controller.json", "limits": {"timeout": 2, "drain": 1}}
        (own := folder / "hung").mkdir()
        (own / "gateway.yaml").write_text(json.dumps(settings))
        with server(serve(port := free_port()), port, own, REGIME_API_KEY=KEY):
            waits = asyncio.run(load(port, request(), AT_ONCE, 20, math.inf))
            named = asyncio.run(load(port, request("large"), AT_ONCE, 5, math.inf))
    ours, theirs = (1000 * statistics.quantiles(own, n=100)[-1] for own in (waits, named))
    print(
        f"one model hung: {sum(wait > 1 for wait in waits)} of {len(waits):,} requests waited for it; "
        f"99% took under {ours:.0f} ms, against {theirs:.0f} ms for the other by name"
    )


def streams(folder: Path) -> None:
    async def hold(port: int, gateway: psutil.Process) -> None:
        connections = [await asyncio.open_connection(HOST, port) for _ in range(STREAMS)]
        for _, writer in connections:
            writer.write(request(question=f"Hard: {QUESTION}", stream=True))
        for reader, _ in connections:
            await reader.readuntil(b"data: ")
        size, complete = megabytes(gateway), 0
        for reader, writer in connections:
            complete += (await reader.readuntil(b"[DONE]")).count(b" word") == TOKENS
            writer.close()
        print(f"{STREAMS:,} streams open at once: {size} MB; {complete:,} arrived whole")

    port = free_port()
    with server(serve(port), port, folder) as gateway:
        asyncio.run(asyncio.wait_for(hold(port, gateway), 120))


def slim(folder: Path) -> None:
    root, venv = Path(__file__).resolve().parent.parent, folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)

    def size() -> float:
        return sum(path.lstat().st_blocks for path in venv.rglob("*")) * 512 / 1e6

    empty, clean = size(), os.environ | {"PYTHONPATH": ""}
    install = [venv / "bin/pip", "install", "-q", "-c", root / "constraints.txt", root / "slim"]
    subprocess.run(install, check=True, capture_output=True, env=clean)
    print(f"slim install: {size() - empty:.1f} MB on disk, in an environment of {empty:.1f} more")

    async def once(port: int) -> None:
        await ask(await asyncio.open_connection(HOST, port), request())

    took, used = [], []
    for _ in range(5):
        port, start = free_port(), time.perf_counter()
        with server(serve(port, [venv / "bin/regime"]), port, folder, PYTHONPATH="") as gateway:
            asyncio.run(once(port))
            took.append(time.perf_counter() - start)
            used.append(sum(gateway.cpu_times()[:2]))
    print(
        f"start to first answer: {statistics.median(took):.2f} s ({statistics.median(used):.2f} s of CPU)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=" ".join(PARTS))
    parser.add_argument("--litellm", type=Path, help="its executable, in an environment of its own")
    parser.add_argument("--model", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--relay", type=int, nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    if given.model or given.relay:
        asyncio.run(model(given.model) if given.model else relay(*given.relay))
        return

    port = free_port()
    print(f"load average at the start: {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        entry = {"base_url": f"http://{HOST}:{port}/v1", "price": [1, 2]}
        models = {action: {"name": action} | entry for action in CASCADE["actions"]}
        settings = {"controller": "controller.json", "models": models, "fallback": "large"}
        (folder / "gateway.yaml").write_text(json.dumps(settings))
        (folder / "controller.json").write_text(json.dumps(CASCADE))
        command = [sys.executable, Path(__file__).resolve(), "--model", port]
        with server(command, port, folder) as direct:
            if "speed" in given.parts:
                speed(folder, port, direct, given.litellm)
            for part in (memory, hung, streams, slim):
                if part.__name__ in given.parts:
                    part(folder)


if __name__ == "__main__":
    main()
