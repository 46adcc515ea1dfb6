"""The client's requests a second, and its memory, against a server that answers at once.

python benchmarks/client.py
"""

import json
import multiprocessing
import os
import resource
import socket
import tempfile
import time
from pathlib import Path

from aiohttp import web

from regime.generation.cache import Cache
from regime.generation.client import Client
from regime.generation.requests import ModelRequest
from regime.generation.settings import Model, Serving
from regime.generation.spending import Budget

REPLY = (Path(__file__).parent.parent / "tests" / "recorded" / "chat.json").read_text()
IMAGE_BYTES = 500_000


def serve(listening: socket.socket) -> None:
    async def answer(request: web.Request) -> web.Response:
        await request.read()
        return web.json_response(text=REPLY)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    web.run_app(app, sock=listening, print=None)


def peak() -> str:
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"


def main() -> None:
    listening = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=(listening,), daemon=True).start()
    address = f"http://127.0.0.1:{listening.getsockname()[1]}"
    model = Model(name=json.loads(REPLY)["model"], base_url=address, price=(1, 1))
    with (
        tempfile.TemporaryDirectory() as name,
        Client(Cache(Path(name)), Serving(), Path(name), Budget(1000)).session() as client,
    ):

        def ask(count: int, images: bool) -> None:
            paths = [Path(name, f"{count}-{n}.png") if images else None for n in range(count)]
            for path in filter(None, paths):
                path.write_bytes(os.urandom(IMAGE_BYTES))
            requests = [
                ModelRequest(
                    model, f"{count}: question {n}", image=path, sampling={"max_tokens": 32}
                )
                for n, path in enumerate(paths)
            ]
            start, cpu = time.perf_counter(), time.process_time()
            client.ask_json(requests, "benchmark")
            rate, cpu_rate = (
                count / (time.perf_counter() - start),
                count / (time.process_time() - cpu),
            )
            what = f"images ({count * IMAGE_BYTES / 1e6:.0f} MB)" if images else "texts"
            print(f"{count} {what}: {rate:.0f} a second, {cpu_rate:.0f} a CPU second, {peak()}")

        for count, images in ((100, True), (1000, True), (2000, False), (20000, False)):
            ask(count, images)


if __name__ == "__main__":
    main()
