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

from regime.llm.cache import Cache
from regime.llm.client import Client
from regime.llm.requests import Request
from regime.llm.settings import Model, Serving

REPLY = (Path(__file__).parent.parent / "tests" / "recorded" / "chat.json").read_text()
MODEL = Model(name=json.loads(REPLY)["model"])
TEXT_REQUESTS, IMAGE_BYTES = 5000, 500_000


def serve(listening: socket.socket) -> None:
    async def answer(request: web.Request) -> web.Response:
        await request.read()
        models = json.dumps({"data": [{"id": MODEL.name}]})
        return web.json_response(text=REPLY if request.method == "POST" else models)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    web.run_app(app, sock=listening, print=None)


def main() -> None:
    listening = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=serve, args=(listening,), daemon=True).start()
    serving = Serving(endpoints={MODEL.name: [f"http://127.0.0.1:{listening.getsockname()[1]}"]})
    with (
        tempfile.TemporaryDirectory() as name,
        Client(Cache(Path(name)), serving, Path(name)).session() as client,
    ):
        start = time.perf_counter()
        client.ask(
            [Request(MODEL, f"question {number}") for number in range(TEXT_REQUESTS)], "text"
        )
        print(f"{TEXT_REQUESTS / (time.perf_counter() - start):.0f} text requests a second")
        for count in (200, 2000):
            images = [Path(name, f"{count}-{number}.png") for number in range(count)]
            for image in images:
                image.write_bytes(os.urandom(IMAGE_BYTES))
            client.ask([Request(MODEL, "question", image=image) for image in images], "images")
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
            print(f"{count} images, {count * IMAGE_BYTES / 1e6:.0f} MB: peak memory {peak:.0f} MB")


if __name__ == "__main__":
    main()
