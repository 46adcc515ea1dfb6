"""Each protocol's throughput beside chat's, and the gateway's memory. python benchmarks/protocols.py

The model answers at once with 20 tokens, and every reply has new ids, which the gateway must remember.
"""

import asyncio
import itertools
import json
import math
import statistics
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gateway import AT_ONCE, CASCADE, QUESTION, TOKENS, completion, load, megabytes
from gateway_rig import HOST, free_port, message, posted, serve, server, whole

from regime.models.apis import APIS

ROUNDS, SECONDS, ID = 5, 1.5, "0123456789ab"
STOPS = {"by_length": "small.chars", "by_margin": "small.margin"}


def response(logprobs: bool) -> bytes:
    top = [
        {"token": " word", "logprob": math.log(p), "bytes": [*b" word"]} for p in (0.9, *[0.02] * 4)
    ]
    tokens = [top[0] | {"top_logprobs": top}] * TOKENS * logprobs
    part = {"type": "output_text", "text": " word" * TOKENS, "annotations": [], "logprobs": tokens}
    item = {"id": f"msg_{ID}", "type": "message", "role": "assistant", "content": [part]}
    usage = {"input_tokens": 80, "output_tokens": TOKENS, "total_tokens": 80 + TOKENS}
    return whole(
        {
            "id": f"resp_{ID}",
            "model": "small",
            "status": "completed",
            "output": [item],
            "usage": usage,
        }
    )


async def model(port: int) -> None:
    said = {
        "type": "message",
        "id": f"msg_{ID}",
        "role": "assistant",
        "model": "small",
        "stop_reason": "end_turn",
    }
    said |= {
        "content": [{"type": "text", "text": " word" * TOKENS}],
        "usage": {"input_tokens": 80, "output_tokens": TOKENS},
    }
    replies = {
        b"/v1/chat/completions": (completion(None), completion([0.9, *[0.02] * 4])),
        b"/v1/responses": (response(False), response(True)),
        b"/v1/messages": (whole(said),),
        b"/health": (whole({}),),
    }
    numbers = itertools.count()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head, body = await message(reader)
                reply = replies[head.split()[1]][b"top_logprobs" in body]
                writer.write(reply.replace(ID.encode(), b"%012x" % next(numbers)))
        writer.close()

    await (await asyncio.start_server(answer, HOST, port)).serve_forever()


def main(folder: Path) -> None:
    upstream, port = free_port(), free_port()
    entry = {"base_url": f"http://{HOST}:{upstream}/v1", "price": [1, 2]}
    for route, signal in STOPS.items():
        (folder / f"{route}.json").write_text(json.dumps(CASCADE).replace("small.margin", signal))
    settings = {"models": {name: {"name": name} | entry for name in CASCADE["actions"]}}
    settings["routes"] = {route: {"controller": f"{route}.json"} for route in STOPS}
    (folder / "gateway.yaml").write_text(json.dumps(settings))

    def request(api: str, name: str) -> bytes:
        body = APIS[api].request(
            {"model": name, "messages": [{"role": "user", "content": QUESTION}]}
        )
        body.pop("store", None)
        return posted(body, path=APIS[api].path)

    def rate(sent: bytes) -> float:
        return len(asyncio.run(load(port, sent, AT_ONCE, SECONDS, math.inf))) / SECONDS

    with (
        server([sys.executable, Path(__file__).resolve(), upstream], upstream, folder),
        server(serve(port), port, folder) as gateway,
    ):
        for name in ("small", *STOPS):
            apis = [api for api in APIS if APIS[api].gives_logprobs or name != "by_margin"]
            rounds = [[rate(request(api, name)) for api in apis] for _ in range(ROUNDS)]
            for at, api in enumerate(apis):
                own, share = (
                    statistics.median(r[at] / (r[0] if of else 1) for r in rounds) for of in (0, 1)
                )
                print(f"{name:10}{api:10}{own:7,.0f} a second, {share:.0%} of chat's")
        for api in ("responses", "messages"):
            sizes = []
            for _ in range(5):
                asyncio.run(load(port, request(api, "by_length"), AT_ONCE, math.inf, 20_000))
                sizes.append(megabytes(gateway))
            print(f"{api}: MB after each 20,000 more requests: {', '.join(sizes)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(model(int(sys.argv[1])))
    else:
        with tempfile.TemporaryDirectory() as name:
            main(Path(name))
