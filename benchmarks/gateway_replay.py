"""A ladder's test rows through the gateway, against the controller itself on the same rows.

python benchmarks/gateway_replay.py FOLDER/medmcqa.parquet ...

A stand-in for the models turns each row's stored signals and cost back into a reply. The gateway
sees only those replies, and computes signals and dollars from them as it does in production.
"""

import asyncio
import json
import math
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gateway_rig import HOST, ask, free_port, message, posted, serve, server, whole
from support import harness

import regime
from regime.gateway.reading import Reader

TRAINING_ROWS, MAX_DROP = 500, 0.03
PRICE = (
    1e-4  # dollars a million input tokens: so small that a whole number all but makes up any cost
)


def completion(row: dict[str, Any], model: str) -> dict[str, Any]:
    answer = row.get(f"{model}.answer", "x")
    # Quoted, because a stored answer is cut from a longer reply, and may be empty or end in a space.
    text, margin = "" if pd.isna(answer) else f'"{answer}"', row.get(f"{model}.margin", 0.5)
    top = [
        {"token": "x", "logprob": math.log(p)} for p in ((1 + margin) / 2, (1 - margin) / 2) if p
    ]
    logprob = max(row.get(f"{model}.logprob", -1.0), -9999.0)  # as servers send minus infinity
    token = {"token": text, "logprob": logprob, "top_logprobs": top}
    choice = {"message": {"content": text}, "logprobs": {"content": [token]}}
    usage = {
        "prompt_tokens": round(row[f"{model}.cost"] * 1e6 / PRICE),
        "completion_tokens": row.get(f"{model}.tokens", 1),
    }
    return {"model": model, "choices": [choice | {"finish_reason": "stop"}], "usage": usage}


async def replay(rows: list[dict[str, Any]], models: tuple[str, ...], folder: Path) -> list[str]:
    """The action that answered each row."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError):
            while body := json.loads((await message(reader))[1]):
                writer.write(whole(completion(rows[body["seed"]], body["model"])))

    async with await asyncio.start_server(answer, HOST, 0) as upstream:
        url = f"http://{HOST}:{upstream.sockets[0].getsockname()[1]}/v1"
        entries = {name: {"name": name, "base_url": url, "price": [PRICE, 0]} for name in models}
        settings = {"controller": "controller.json", "models": entries, "scorer": "exact"}
        (folder / "gateway.yaml").write_text(json.dumps(settings))
        actions, port = [], free_port()
        with server(serve(port), port, folder):
            connection = await asyncio.open_connection(HOST, port)
            for number, row in enumerate(rows):
                messages = [{"role": "user", "content": row["input.text"]}]
                own = json.dumps({"input.task": row.get("input.task")})
                body = {"model": "regime", "messages": messages, "seed": number}
                head = await ask(connection, posted(body, f"x-regime-signals: {own}\r\n"))
                actions += re.findall(r"x-regime-action: (.+)\r", head.decode())
    return actions


def compare(path: Path) -> bool:
    table = pd.read_parquet(path)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    train, test = table[:TRAINING_ROWS], table[TRAINING_ROWS:]
    verdict = regime.select(train, max_drop=MAX_DROP, best_guess=True, cost_unit=1.0, jobs=1)
    controller = verdict.controller
    with tempfile.TemporaryDirectory() as name:
        controller.save(Path(name, "controller.json"))
        actions = asyncio.run(replay(test.to_dict("records"), controller.actions, Path(name)))
        logged = [record for record in Reader(Path(name)) if record["kind"] == "request"]

    left = Counter(record["fallback"] for record in logged if record["fallback"])
    kept = np.array([not record["fallback"] for record in logged])
    differ = int((controller.decide(test) != np.array(actions))[kept].sum())
    bill = math.fsum(record["cost"] for record in logged if not record["fallback"])
    stated = math.fsum(harness.walk(controller, test)["cost"][kept])
    print(
        f"{path.stem}: {len(test):,} rows, {controller.family}, {controller.steps} steps, "
        f"{len(controller.signals)} signals; "
        f"left its path: {dict(left)}; of the others, {differ} actions differ; "
        f"bill ${bill:.9f} against ${stated:.9f}"
    )
    return not differ and math.isclose(bill, stated, rel_tol=1e-6)


if __name__ == "__main__":
    agreed = [compare(Path(path)) for path in sys.argv[1:]]
    sys.exit(0 if agreed and all(agreed) else 1)
