"""Models that do as a test says, and gateways in front of them, all on loopback."""

import asyncio
import json
import math
import threading
import time
import urllib.error
import urllib.request
from contextlib import AsyncExitStack
from types import SimpleNamespace

from aiohttp import web

from regime.gateway.reading import Reader
from regime.gateway.server import running
from regime.gateway.settings import Settings
from support.hosted import LITELLM

PRICES = {"small": [1, 2], "medium": [3, 6], "large": [10, 20]}
USAGE = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
COSTS = {"small": 0.0002, "medium": 0.0006, "large": 0.002}
TOOL_CALL = {"type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}


def usual(model, question):
    """An answer and its margin. Small is unsure of a hard question, and medium of the hardest."""
    unsure = {"small": "hard", "medium": "hardest"}.get(model, "\0") in question
    return f"{model} says so", 0.1 if unsure else 0.9


class Models:
    """An OpenAI-compatible server. It knows the action `small` as `small-model`, and so on."""

    def __init__(self):
        self.answer = usual
        self.faults = {}  # a model's name to a status, or to one of the words in `_chat`
        self.hold = {}  # to a threading.Event that its reply, or its stream's end, waits for
        self.received, self.hung_up = [], []

    def app(self):
        app = web.Application(client_max_size=10**8)
        app.router.add_post("/v1/chat/completions", self._chat)
        return app

    @property
    def asked(self):
        return [request.model for request in self.received]

    async def _chat(self, request):
        body = await request.json()
        model = body["model"].removesuffix("-model")
        self.received.append(SimpleNamespace(model=model, body=body, headers=request.headers))
        fault = self.faults.get(model)
        if "stream_options" in body and not body.get("stream"):
            return _error(400, "stream_options is only allowed when stream is true")
        if "top_logprobs" in body and not body.get("logprobs"):
            return _error(400, "top_logprobs needs logprobs")
        if fault == "refuses logprobs" and body.get("logprobs"):
            return _error(400, "Unsupported parameter: 'logprobs'")
        if fault == "refuses stream_options" and "stream_options" in body:
            return _error(422, "stream_options.include_usage: Extra inputs are not permitted")
        if fault == "Gemini's wrong key":
            return _error(400, "API key not valid. Please pass a valid API key.")
        if fault == "no credit":
            return _error(400, "Your credit balance is too low to access the Anthropic API.")
        if fault == "Gemini's limit":
            details = [{"@type": "google.rpc.RetryInfo", "retryDelay": "38.5s"}]
            return web.json_response([{"error": {"code": 429, "details": details}}], status=429)
        if fault == "filtered":
            return web.json_response({"choices": [{"finish_reason": "content_filter: OTHER"}]})
        if fault == "reasons" and (
            field := next(iter({"max_tokens", "temperature"} & set(body)), 0)
        ):
            instead = " Use 'max_completion_tokens' instead." * (field == "max_tokens")
            return _error(400, f"Unsupported parameter: '{field}' is not supported.{instead}")
        if isinstance(fault, list):  # the very bytes of a stream
            return await _scripted(request, fault)
        if isinstance(fault, int):
            return _error(fault, f"status {fault} for {request.headers.get('authorization')}")
        if meant := {"LiteLLM's wrong key": 401, "LiteLLM's wrong model": 404}.get(fault):
            return web.json_response({"error": LITELLM[meant]}, status=400)
        if fault == "not JSON":
            return web.Response(text="<html>Bad gateway</html>")
        if fault == "no choices":
            return web.json_response({"choices": []})
        if fault == "disconnects":
            request.transport.close()
            return web.Response()
        reply = self._completion(model, body, fault)
        try:
            if body.get("stream"):
                return await self._stream(request, model, body, reply, fault)
            await self._held(model)
        except asyncio.CancelledError:
            self.hung_up.append(model)
            raise
        return web.json_response(reply)

    async def _held(self, model):
        while model in self.hold and not self.hold[model].is_set():
            await asyncio.sleep(0.005)

    def _completion(self, model, body, fault):
        asked = [m["content"] for m in body["messages"] if m["role"] == "user"]
        text, margin = self.answer(model, asked[-1] if isinstance(asked[-1], str) else str(asked))
        message, finish, logprobs = {"role": "assistant", "content": text}, "stop", None
        if body.get("tools") and body["messages"][-1]["role"] != "tool":
            call = {"id": f"call_{len(self.received)}", **TOOL_CALL}
            message, finish = message | {"content": None, "tool_calls": [call]}, "tool_calls"
        elif body.get("logprobs") and fault != "no logprobs":
            chances = [(1 + margin) / 2, (1 - margin) / 2, *[1e-9] * 18]
            top = [{"token": f"t{i}", "logprob": math.log(p)} for i, p in enumerate(chances)]
            token = top[0] | {"token": text, "top_logprobs": top[: body.get("top_logprobs", 0)]}
            logprobs = {"content": [7] if fault == "odd logprobs" else [token]}
        if fault == "no alternatives":
            logprobs["content"][0]["top_logprobs"] = []
        if fault in ("empty", "cut off"):
            message, finish = (
                (message | {"content": ""}, finish) if fault == "empty" else (message, "length")
            )
        choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish}
        reply = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1}
        reply |= {"model": f"{model}-model-2026", "choices": [choice], "vendor": "kept"}
        return reply if fault == "no usage" else reply | {"usage": USAGE}

    async def _stream(self, request, model, body, reply, fault):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(choices, **more):
            chunk = {"id": reply["id"], "object": "chat.completion.chunk", "created": 1}
            chunk |= {"model": reply["model"], "choices": choices, **more}
            data = f": comment\r\ndata: {json.dumps(chunk)}\r\n\r\n".encode()
            for half in (data[:40], data[40:]):  # as a network may cut it
                await response.write(half)
                await asyncio.sleep(0)

        async def delta(part, **more):
            await send([{"index": 0, "delta": part, "finish_reason": None} | more])

        (choice,) = reply["choices"]
        await delta({"role": "assistant"})
        for call in choice["message"].get("tool_calls", ()):
            name, arguments = call["function"].values()
            await delta({"tool_calls": [call | {"index": 0, "function": {"name": name}}]})
            for piece in (arguments[:5], arguments[5:]):
                await delta({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]})
        text = choice["message"]["content"] or ""
        await delta({"content": text[:3]}, logprobs=choice["logprobs"])
        await self._held(model)
        if fault == "breaks off":
            return response
        await delta({"content": text[3:]})
        await delta({}, finish_reason=choice["finish_reason"])
        if body.get("stream_options", {}).get("include_usage"):
            await send([], usage=USAGE)
        await response.write(b"data: [DONE]\n\n")
        return response


async def _scripted(request, pieces):
    """A piece that is a 1-tuple is sent again and again."""
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for piece in pieces:
        while isinstance(piece, tuple):
            await response.write(piece[0].encode())
            await asyncio.sleep(0.01)
        await response.write(piece.encode())
    return response


def _error(status, message):
    error = {"error": {"message": message, "type": "upstream", "code": status}}
    return web.json_response(error, status=status, headers={"retry-after": "7"})


def staged(*stages, actions=("small", "large"), kinds=None):
    """controller.json from stages of (sources to run, condition for stopping, answer)."""
    conditions = [stop for _, stop, _ in stages if stop]
    return {
        "format": 2,
        "family": "chain",
        "actions": actions,
        "weights": [1, 1, 0.05],
        "needs": [source for run, _, _ in stages for source in run],
        "signals": {signal: "number" for signal, _, _ in conditions} | (kinds or {}),
        "stages": [
            {
                "run": run,
                "stop_if": stop and dict(zip(("signal", "test", "value"), stop, strict=True)),
                "answer": answer,
            }
            for run, stop, answer in stages
        ],
    }


def cascade(signal="small.margin", above=0.5, run=("small",), actions=("small", "large"), **more):
    """The first action if the signal is above the threshold, or else the last."""
    stages = (run, (signal, ">", above), actions[0]), ((), None, actions[-1])
    return staged(*stages, actions=actions, **more)


class Rig:
    """One `Models` and the gateways of a test, on an event loop in another thread."""

    def __init__(self, folder, models=None):
        self.folder, self.models = folder, models or Models()
        self._loop, self._gateways = asyncio.new_event_loop(), AsyncExitStack()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        async def start():
            self._runner = web.AppRunner(
                self.models.app(), handler_cancellation=True, shutdown_timeout=0.01
            )
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", 0).start()
            return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

        self._thread.start()
        self.upstream = self.run(start())
        return self

    def __exit__(self, *_):
        for event in self.models.hold.values():
            event.set()
        self.stop()
        self.run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def entry(self, name, **more):
        return {"name": f"{name}-model", "base_url": self.upstream, "price": PRICES[name], **more}

    def write(self, controller=None, **settings):
        """Write controller.json and gateway.yaml, and return the second's path."""
        (self.folder / "controller.json").write_text(json.dumps(controller or cascade()))
        models = {name: self.entry(name) for name in PRICES}
        defaults = {"controller": "controller.json", "models": models, "fallback": "large"}
        path = self.folder / "gateway.yaml"
        path.write_text(json.dumps(defaults | settings))
        return path

    def start(self, controller=None, **settings):
        self.serve(self.write(controller, **settings))

    def serve(self, path):
        gateway = running(Settings.load(path))
        self.url, self.state = self.run(self._gateways.enter_async_context(gateway))

    def stop(self):
        self.run(self._gateways.aclose())

    def log(self, kind="request"):
        """Stop the gateway, and return its records of one kind."""
        self.stop()
        reader = Reader(self.folder / "log")
        records = [record for record in reader if record["kind"] == kind]
        assert (reader.damaged, reader.unfinished) == (0, 0)
        return records

    def send(self, path, body=None, headers=None):
        """GET, or POST a document or bytes. An error's reply is returned like any other."""
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        request = urllib.request.Request(self.url.removesuffix("/v1") + path, data, headers or {})
        try:
            response = urllib.request.urlopen(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read().decode()
        is_json = "json" in response.headers.get("content-type", "")
        document = json.loads(text) if is_json else None
        return SimpleNamespace(
            status=response.status, headers=response.headers, text=text, json=document
        )

    def chat(self, question="easy", headers=None, **body):
        return self.send("/v1/chat/completions", asking(question) | body, headers)

    def metrics(self):
        lines = self.send("/metrics").text.splitlines()
        pairs = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name.removeprefix("regime_"): float(value) for name, _, value in pairs}


def asking(question):
    return {"model": "regime", "messages": [{"role": "user", "content": question}]}


def until(condition):
    """Wait for something that another thread or process is about to do."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
