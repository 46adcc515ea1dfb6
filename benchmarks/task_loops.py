"""Tool loops through a real gateway and pilot: the saving that is stated, against the provider's ledger.

python benchmarks/task_loops.py [--tasks 3000]

The provider is simulated, and keeps a prefix cache for each model. A task must take several steps
with a tool, and all must be right. A second meter is charged as if the baseline ran every task.
"""

import argparse
import asyncio
import json
import random
import re
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

import aiohttp
from aiohttp import web
from caching_provider import CachingProvider, Message, Meter, Price

from regime.gateway.orders import Orders
from regime.gateway.server import running
from regime.gateway.settings import Settings
from regime.pilot.running import Fleet

PRICES = {
    "small": Price(0.4, 2, 0.04, 0.5),
    "large": Price(2, 10, 0.2, 2.5),
    "judge": Price(0.01, 0.01, 0.01, 0.01),
}
EXTRA_STEPS = {"small": 1}  # that a model takes beyond what its task needs
INSTRUCTIONS = "Use the tool until the work is done. " * 200
TOOL = {
    "name": "work",
    "parameters": {"type": "object", "properties": {"step": {"type": "string"}}},
}
_CALL = "CALL "
_PAUSE_SECONDS = 1000  # after each hundred tasks, so that those without feedback count as finished


def job(number: int, steps: int) -> str:
    return f"Job {number} takes {steps} steps."


def work(step: str) -> str:
    return f"RESULT {step} " + "of the tool. " * 100


class Agent(CachingProvider):
    """A model calls the tool once a step, and then says whether it has slipped. `judge` grades that."""

    def __init__(self, slips: Mapping[str, float]) -> None:
        super().__init__(PRICES, self.behave)
        self.slips = dict(slips)
        self.helpless: set[str] = set()  # models that never call the tool
        self.models_of: dict[str, set[str]] = {}  # by job
        self.graded: list[str] = []
        self._threads: dict[str | None, list[Message]] = {}

    def behave(self, model: str, messages: list[Message]) -> str:
        text = " ".join(message["content"] for message in messages)
        if model == "judge":
            self.graded.append(text)
            grade = "incorrect" if "It went wrong" in text else "correct"
            return json.dumps({"reason": "So it says.", "grade": grade})
        asked = re.search(r"Job (\d+) takes (\d+) steps", text)
        assert asked
        self.models_of.setdefault(asked[1], set()).add(model)
        if model in self.helpless:
            return "It went wrong."
        done = text.count("RESULT")
        if done < int(asked[2]) + EXTRA_STEPS.get(model, 0):
            return f"{_CALL}{asked[1]}_{done}"
        flawless = (1 - self.slips.get(model, 0)) ** int(asked[2])
        slipped = random.Random(f"{model} {asked[1]}").random() > flawless
        return "It went wrong." if slipped else "It is done."

    def _reply(self, prefix: str, body: Mapping[str, Any], **fields: Any) -> web.Response:
        """Spell a step as a call of the tool, in the request's protocol."""
        if not (step := re.search(rf'"{_CALL}(\w+)"', json.dumps(fields))):
            return super()._reply(prefix, body, **fields)
        call_id = f"call_{step[1]}"
        arguments = {"step": step[1]}
        function = {"name": "work", "arguments": json.dumps(arguments)}
        if prefix == "chatcmpl":
            calls = [{"id": call_id, "type": "function", "function": function}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
            fields["choices"] = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
        elif prefix == "resp":
            names = {"id": f"fc_{step[1]}", "call_id": call_id}
            fields["output"] = [{"type": "function_call", **names, **function}]
        else:
            fields["content"] = [
                {"type": "tool_use", "id": call_id, "name": "work", "input": arguments}
            ]
            fields["stop_reason"] = "tool_use"
        return super()._reply(prefix, body, **fields)

    async def _responses(self, request: web.Request) -> web.Response:
        """The provider reads only `content`, and a tool's result has `output`."""
        body = await request.json()
        for item in body["input"] if isinstance(body["input"], list) else ():
            item.setdefault("content", item.get("output"))
        return await super()._responses(_Parsed(body))  # type: ignore[arg-type]

    async def _messages(self, request: web.Request) -> web.Response:
        """Anthropic's tool runner sends only what is new in its thread."""
        body = await request.json()
        earlier = self._threads.get((body.get("thread") or {}).get("previous_message_id"), [])
        body["messages"] = [*earlier, *body["messages"]]
        response = await super()._messages(_Parsed(body))  # type: ignore[arg-type]
        reply = json.loads(response.text or "")
        answer = {"role": "assistant", "content": reply["content"]}
        self._threads[reply["id"]] = [*body["messages"], answer]
        return response


class _Parsed:
    def __init__(self, body: dict[str, Any]) -> None:
        self._body = body

    async def json(self) -> dict[str, Any]:
        return self._body


def model_entries(base_url: str) -> dict[str, dict[str, Any]]:
    return {
        name: {"name": name, "base_url": base_url, "price": list(price)}
        for name, price in PRICES.items()
    }


async def run_task(
    http: aiohttp.ClientSession, url: str, number: int, steps: int, headers: Mapping[str, str]
) -> bool:
    """Return whether it succeeded."""
    messages = _opening(number, steps)
    tools = [{"type": "function", "function": TOOL}]
    while True:
        body = {"model": "regime", "messages": messages, "tools": tools}
        async with http.post(f"{url}/chat/completions", json=body, headers=headers) as response:
            message = (await response.json())["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"] == "It is done."
        call_id = message["tool_calls"][0]["id"]
        result = work(call_id.removeprefix("call_"))
        messages += [message, {"role": "tool", "tool_call_id": call_id, "content": result}]


def charge_the_baseline(meter: Meter, number: int, steps: int) -> None:
    messages = _opening(number, steps)
    for step in range(steps + 1):
        meter.charge("large", messages)
        result = {"role": "tool", "content": work(f"{number}_{step}")}
        messages += [{"role": "assistant", "content": ""}, result]


def _opening(number: int, steps: int) -> list[dict[str, Any]]:
    return [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": job(number, steps)},
    ]


class SkippingClock:
    def __init__(self) -> None:
        self.skipped = 0.0
        self._real = time.time

    def __call__(self) -> float:
        return self._real() + self.skipped


async def measure(folder: Path, tasks: int, graded: bool, clock: SkippingClock) -> str:
    agent = Agent({"small": 0.012, "large": 0.01})
    baseline = Meter(PRICES)
    lengths = random.Random(0)
    provider = web.AppRunner(agent.app())
    await provider.setup()
    await web.TCPSite(provider, "127.0.0.1", 0).start()
    path = folder / "gateway.yaml"
    settings = {
        "models": model_entries(f"http://127.0.0.1:{provider.addresses[0][1]}/v1"),
        "pilot": {"baseline": "large", "max_drop": "3%", "candidates": ["small"]},
        "grader": "judge" if graded else None,
    }
    path.write_text(json.dumps(settings))

    async def one(number: int) -> None:
        steps = lengths.randint(1, 7)
        charge_the_baseline(baseline, number, steps)
        name = f"task-{number}"
        succeeded = await run_task(http, url, number, steps, {"x-regime-session": name})
        if not graded:
            outcome = {"session": name, "correct": int(succeeded)}
            (await http.post(f"{url}/feedback", json=outcome)).release()

    async with running(Settings.load(path)) as (url, state), aiohttp.ClientSession() as http:
        route = state.routes["regime"]
        assert route.steering
        for first in range(0, tasks, 100):
            for batch in range(first, first + 100, 20):
                await asyncio.gather(*map(one, range(batch, batch + 20)))
            await asyncio.sleep(0.5)  # for the log to be written
            clock.skipped += _PAUSE_SECONDS
            report = await asyncio.to_thread(Fleet(path, [], "Was it done?").once)
            assert not report.problems, report.problems
            while route.steering.standing.orders != Orders.read(route.settings):
                await asyncio.sleep(0.05)
    await provider.cleanup()
    status = report.document.routes["regime"]
    return (
        f"outcomes from {status.graded_by}: per {status.per}, shares {status.shares}; the bill is stated "
        f"as {status.net_bill_share:.1%}, and the ledger's is {agent.meter.total / baseline.total:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=3000)
    options = parser.parse_args()
    for graded in (False, True):
        with tempfile.TemporaryDirectory() as folder, patch("time.time", SkippingClock()) as clock:
            print(asyncio.run(measure(Path(folder), options.tasks, graded, clock)), flush=True)


if __name__ == "__main__":
    main()
