"""Three simulated models, a grader and their users, so that the tutorials run with no network.

Questions are sums. Each is easy, middling or hard, and a model mostly knows when one is beyond it.
"""

import asyncio
import csv
import json
import math
import random
import re
from pathlib import Path
from typing import Any

import aiohttp
import typer
from aiohttp import web

MIX = (0.65, 0.2, 0.15)  # of easy, middling and hard questions
ACCURACY = {"small": (0.96, 0.3, 0.1), "medium": (0.97, 0.95, 0.2), "large": (0.97, 0.96, 0.9)}
PRICES = {"small": (0.1, 0.4), "medium": (0.4, 1.6), "large": (2.5, 10)}
USAGE = {"prompt_tokens": 400, "completion_tokens": 100}
LAPSES = 0.3  # of a degraded model's answers, which are wrong however sure it is

app = typer.Typer(add_completion=False)


def question(number: int) -> str:
    draw = random.Random(number)
    return f"What is {draw.randrange(10_000)} + {draw.randrange(10_000)}?"


def truth(text: str) -> int:
    return sum(map(int, re.findall(r"(\d+) \+ (\d+)", text)[0]))


def answer(model: str, asked: str, degraded: bool = False) -> tuple[int, float]:
    """A model's answer, and the margin that it shows."""
    own = random.Random(f"{model} {asked}")
    shared = random.Random(asked)
    (chance,) = shared.choices(ACCURACY[model], MIX)
    margin = 0.9 if own.random() < (0.95 if chance > 0.5 else 0.01) else 0.2
    right = shared.random() < chance and not (degraded and own.random() < LAPSES)
    return truth(asked) + (0 if right else own.randint(1, 2)), margin


@app.command()
def table(path: Path, rows: int = 500) -> None:
    """Write the outcome table that a study of the three models would."""
    records = []
    for asked in map(question, range(-rows, 0)):
        record = {}
        for model, (read, written) in PRICES.items():
            given, record[f"{model}.margin"] = answer(model, asked)
            record[f"{model}.correct"] = int(given == truth(asked))
            tokens = read * USAGE["prompt_tokens"] + written * USAGE["completion_tokens"]
            record[f"{model}.cost"] = tokens / 1e6
        records.append(record)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)


@app.command()
def log(path: Path, requests: int = 5000) -> None:
    """Write what LiteLLM would have logged, with large answering every request."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for number, asked in enumerate(map(question, range(-requests, 0))):
            message = {"role": "assistant", "content": str(answer("large", asked)[0])}
            record = {
                "id": f"chatcmpl-{number}",
                "call_type": "acompletion",
                "status": "success",
                "startTime": 1767261600.0 + number,
                "endTime": 1767261602.0 + number,
                "model": "large",
                "messages": [{"role": "user", "content": asked}],
                "response": {
                    "choices": [{"message": message, "finish_reason": "stop"}],
                    "usage": USAGE,
                },
            }
            print(json.dumps(record), file=file)


def grade(asked: str) -> dict[str, str]:
    """Of one answer, or of two side by side."""
    given = re.findall(r"<(?:answer|first|second)>\s*(\S*)", asked)
    right = [own == str(truth(asked)) for own in given]
    if len(right) == 1:
        return {"grade": "correct" if right[0] else "incorrect"}
    return {"better": "neither" if right[0] == right[1] else "first" if right[0] else "second"}


@app.command()
def models(port: int = 8081) -> None:
    """Serve the models and the grader, as OpenAI's API would."""
    degraded: set[str] = set()

    async def chat(request: web.Request) -> web.Response:
        body = await request.json()
        model, asked, logprobs = body["model"], body["messages"][-1]["content"], None
        if model == "grader":
            text = json.dumps({"reason": "Added up.", **grade(asked)})
        else:
            given, margin = answer(model, asked, model in degraded)
            text, chances = str(given), ((1 + margin) / 2, max(1 - margin, 1e-9) / 2)
            top = [
                {"token": t, "logprob": math.log(p)}
                for t, p in zip((text, "0"), chances, strict=True)
            ]
            logprobs = {"content": [top[0] | {"top_logprobs": top}]}
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}
        name = f"{model}-{2 if model in degraded else 1}"
        return web.json_response({"model": name, "choices": [choice], "usage": USAGE})

    async def degrade(request: web.Request) -> web.Response:
        degraded.add(request.match_info["model"])
        return web.Response()

    server = web.Application()
    server.add_routes(
        [web.post("/v1/chat/completions", chat), web.post("/degrade/{model}", degrade)]
    )
    web.run_app(server, host="127.0.0.1", port=port, print=None)


@app.command()
def degrade(model: str, port: int = 8081) -> None:
    """Replace a model with a worse version, as its host might."""
    asyncio.run(_post(port, f"/degrade/{model}", [{}]))


@app.command()
def traffic(requests: int, first: int = 0, port: int = 8080) -> None:
    """Ask the gateway the questions from number `first` on."""
    bodies = [
        {"model": "regime", "messages": [{"role": "user", "content": question(number)}]}
        for number in range(first + 10**6, first + 10**6 + requests)
    ]
    asyncio.run(_post(port, "/v1/chat/completions", bodies))


async def _post(port: int, path: str, bodies: list[dict[str, Any]]) -> None:
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http:
        for _ in range(120):  # the server may still be starting
            try:
                async with http.get("/health"):
                    break
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.5)
        for body in bodies:
            async with http.post(path, json=body, raise_for_status=True) as response:
                await response.read()
    await asyncio.sleep(1)  # for the gateway's last lines to reach its log


if __name__ == "__main__":
    app()
