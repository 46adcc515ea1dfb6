"""A simulated provider whose models work with a tool, and a caller that runs their loops.

A task takes several steps with the tool, and all must be right.
"""

import json
import random
import re
from collections.abc import Mapping
from typing import Any

import aiohttp
from aiohttp import web

from support.caching_provider import CachingProvider, Message, Meter, Price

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
