"""The test server's Responses and Messages. It refuses what the references say that the real ones refuse.

Each model stands for a provider of its own: it knows only what it stored or signed itself.
"""

import asyncio
import itertools
import json
import math
from types import SimpleNamespace

from aiohttp import web

from support.gateway_mock import Models

LOGPROBS = "message.output_text.logprobs"
RESPONSES_FIELDS = {
    "model", "input", "instructions", "include", "top_logprobs", "store", "metadata", "stream", "tools",
    "tool_choice", "parallel_tool_calls", "text", "reasoning", "temperature", "top_p", "max_output_tokens",
    "previous_response_id", "conversation", "prompt_cache_key",
}  # fmt: skip
MESSAGES_FIELDS = {
    "model", "messages", "system", "max_tokens", "stream", "tools", "tool_choice", "thinking",
    "output_config", "stop_sequences", "metadata", "temperature", "mcp_servers",
}  # fmt: skip
ARGUMENTS = '{"city": "Oslo"}'
TOOL_TURNS = 2  # results that a model wants before it answers


class RefusedError(Exception):
    pass


def need(condition, message, status=400):
    if not condition:
        raise RefusedError(status, message)


class Providers(Models):
    def __init__(self):
        super().__init__()
        self.stored, self.deleted, self.searches = {}, [], []
        self._numbers = itertools.count()

    def app(self):
        app = super().app()
        app.router.add_post("/v1/responses", self._served(self._respond))
        app.router.add_post("/v1/messages", self._served(self._message))
        app.router.add_post("/v1/messages/count_tokens", self._count)
        app.router.add_post("/v1/conversations", self._converse)
        app.router.add_route("*", "/v1/responses/{id}", self._kept)
        return app

    def _served(self, answer):
        async def handle(request):
            body = await request.json()
            model = body["model"].removesuffix("-model")
            self.received.append(SimpleNamespace(model=model, body=body, headers=request.headers))
            fault = self.faults.get(model)
            try:
                need(not isinstance(fault, int), "It failed.", fault)
                reply, events = answer(model, body, request.headers)
            except RefusedError as refusal:
                status, message = refusal.args
                error = {"error": {"type": "invalid_request_error", "message": message}}
                shaped = error | {"type": "error"} if answer == self._message else error
                return web.json_response(shaped, status=status)
            await self._held(model)
            if not body.get("stream"):
                return web.json_response(reply)
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            for event in itertools.islice(
                events, {"breaks off": 4, "breaks at once": 1}.get(fault)
            ):
                await response.write(
                    f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
                )
                await asyncio.sleep(0)
            return response

        return handle

    def _name(self, kind, model):
        return f"{kind}_{model}_{next(self._numbers)}"

    def _respond(self, model, body, _):
        need(not (odd := body.keys() - RESPONSES_FIELDS), f"Unknown parameter: {odd}.")
        need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below its minimum")
        wanted = LOGPROBS in body.get("include", ())
        need(
            not (wanted and self.faults.get(model) == "refuses logprobs"),
            "logprobs are not supported",
        )
        items = body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        if previous := body.get("previous_response_id"):
            known = model in previous and previous in self.stored
            need(known, f"Response with id '{previous}' not found.", 404)
            items = [*self.stored[previous]["history"], *items]
        for item in items:
            kind = item.get("type", "message")
            need(
                "tool_calls" not in item and item.get("role") != "tool",
                "Unknown parameter: tool_calls",
            )
            if kind in ("reasoning", "item_reference"):
                need(model in item["id"], f"Item with id '{item['id']}' not found.", 404)
            elif kind == "function_call_output":
                calls = [
                    call.get("call_id") for call in items if call.get("type") == "function_call"
                ]
                need(item["call_id"] in calls, "No tool call found for function call output")
            elif isinstance(parts := item.get("content"), list):
                need(
                    all(p["type"].startswith(("input_", "output_")) for p in parts),
                    "Invalid content type",
                )
        functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
        need(
            all("name" in tool for tool in functions),
            "Missing required parameter: 'tools[0].name'.",
        )
        self.searches += [model] * (len(functions) < len(body.get("tools", ())))

        asked = [item["content"] for item in items if item.get("role") == "user"][-1]
        text, margin = self.answer(
            model, asked if isinstance(asked, str) else asked[-1].get("text", "")
        )
        output = []
        if body.get("reasoning", {}).get("effort", "none") != "none":
            summary = [{"type": "summary_text", "text": "Hm."}]
            output.append({"type": "reasoning", "id": self._name("rs", model), "summary": summary})
        if (
            functions
            and sum(item.get("type") == "function_call_output" for item in items) < TOOL_TURNS
        ):
            ids = {"id": self._name("fc", model), "call_id": self._name("call", model)}
            output.append(
                {
                    "type": "function_call",
                    "name": functions[0]["name"],
                    "arguments": ARGUMENTS,
                    **ids,
                }
            )
        else:
            chances = [(1 + margin) / 2, (1 - margin) / 2, *[1e-9] * 18][
                : body.get("top_logprobs", 0)
            ]
            top = [{"token": "t", "bytes": [], "logprob": math.log(p)} for p in chances]
            tokens = [{"token": text, "bytes": [], "logprob": -0.1, "top_logprobs": top}] * wanted
            part = {"type": "output_text", "text": text, "annotations": [], "logprobs": tokens}
            head = {"type": "message", "id": self._name("msg", model), "role": "assistant"}
            output.append(head | {"status": "completed", "content": [part]})
        usage = {"input_tokens": 100, "output_tokens": 50, "total_tokens": 150}
        usage["input_tokens_details"] = {"cached_tokens": 60, "cache_write_tokens": 30}
        usage["output_tokens_details"] = {"reasoning_tokens": 20}
        reply = {
            "id": self._name("resp", model),
            "object": "response",
            "created_at": 1,
            "error": None,
        }
        reply |= {
            "model": f"{model}-model-2026",
            "status": "completed",
            "output": output,
            "usage": usage,
        }
        reply |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        if body.get("store", True):
            self.stored[reply["id"]] = {"reply": reply, "history": [*items, *output]}
        numbered = (
            event | {"sequence_number": at} for at, event in enumerate(_response_events(reply))
        )
        return reply, numbered

    def _message(self, model, body, headers):
        need("anthropic-version" in headers, "anthropic-version: header is required")
        need("authorization" not in headers, "Invalid bearer token", 401)
        need("max_tokens" in body, "max_tokens: Field required")
        need(not (odd := body.keys() - MESSAGES_FIELDS), f"{odd}: Extra inputs are not permitted")
        need(
            model != "large" or "temperature" not in body,
            "`temperature` is deprecated for this model.",
        )
        need(
            all("input_schema" in t or "type" in t for t in body.get("tools", ())),
            "input_schema: Field required",
        )
        asked, calls, results = "", [], 0
        for message in body["messages"]:
            need(message["role"] in ("user", "assistant"), f"Unexpected role {message['role']}")
            blocks = message["content"]
            if isinstance(blocks, str):
                blocks = [{"type": "text", "text": blocks}]
            for block in blocks:
                need(block["type"] != "image_url", "Input tag 'image_url' does not match")
                need(block.get("text") != "", "text content blocks must be non-empty")
                need(
                    model in block.get("signature", model),
                    "Invalid `signature` in `thinking` block",
                )
                calls += [block["id"]] if block["type"] == "tool_use" else []
                if block["type"] == "tool_result":
                    need(block["tool_use_id"] in calls, "unexpected `tool_use_id`")
                    results += 1
                elif block["type"] == "text" and message["role"] == "user":
                    asked = block["text"]
        functions = [tool for tool in body.get("tools", ()) if "input_schema" in tool]
        self.searches += [model] * (len(functions) < len(body.get("tools", ())))

        content, stop = [{"type": "text", "text": self.answer(model, asked)[0]}], "end_turn"
        if functions and results < TOOL_TURNS:
            call = {"id": self._name("toolu", model), "name": functions[0]["name"]}
            content, stop = (
                [{"type": "tool_use", **call, "input": json.loads(ARGUMENTS)}],
                "tool_use",
            )
        if body.get("thinking", {"type": "disabled"})["type"] != "disabled":
            content.insert(
                0, {"type": "thinking", "thinking": "Hm.", "signature": self._name("sig", model)}
            )
        usage = {
            "input_tokens": 10,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 30,
        }
        reply = {
            "id": self._name("msg", model),
            "type": "message",
            "role": "assistant",
            "content": content,
        }
        reply |= {"model": f"{model}-model-2026", "stop_reason": stop, "stop_sequence": None}
        reply["usage"] = usage | {"output_tokens": 50}
        return reply, _message_events(reply)

    async def _count(self, request):
        return web.json_response({"input_tokens": len((await request.json())["model"])})

    async def _converse(self, _):
        return web.json_response(
            {"id": self._name("conv", "any"), "object": "conversation", "created_at": 1}
        )

    async def _kept(self, request):
        if (name := request.match_info["id"]) not in self.stored:
            return web.json_response({"error": {"message": "Response not found."}}, status=404)
        if request.method == "GET":
            return web.json_response(self.stored[name]["reply"])
        del self.stored[name]
        self.deleted.append(name)
        return web.json_response({"id": name, "object": "response", "deleted": True})


def _response_events(reply):
    yield {
        "type": "response.created",
        "response": reply | {"status": "in_progress", "output": [], "usage": None},
    }
    for index, item in enumerate(reply["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(
            item["type"], {}
        )
        yield {"type": "response.output_item.added", "item": item | blank, **at}
        for piece in (ARGUMENTS[:5], ARGUMENTS[5:]) if "arguments" in item else ():
            yield {"type": "response.function_call_arguments.delta", "delta": piece, **at}
        for part in item.get("content", ()):
            at["content_index"] = 0
            yield {
                "type": "response.content_part.added",
                "part": part | {"text": "", "logprobs": []},
                **at,
            }
            for piece, tokens in ((part["text"][:3], part["logprobs"]), (part["text"][3:], [])):
                yield {
                    "type": "response.output_text.delta",
                    "delta": piece,
                    "logprobs": tokens,
                    **at,
                }
            yield {"type": "response.content_part.done", "part": part, **at}
        yield {"type": "response.output_item.done", "item": item, "output_index": index}
    yield {"type": "response.completed", "response": reply}


def _message_events(reply):
    begun = {"content": [], "stop_reason": None, "usage": reply["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": reply | begun}
    yield {"type": "ping"}
    for index, block in enumerate(reply["content"]):
        fields = [name for name in ("text", "thinking", "signature") if name in block]
        blank = dict.fromkeys(fields, "") or {"input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        pieces = [(f"{name}_delta", name, block[name]) for name in fields]
        pieces = pieces or [
            ("input_json_delta", "partial_json", p) for p in (ARGUMENTS[:5], ARGUMENTS[5:])
        ]
        for kind, field, piece in pieces:
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": kind, field: piece},
            }
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 50}}
    yield {"type": "message_stop"}
