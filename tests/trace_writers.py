"""Write a call of a model in each dialect and into each container, without the product's code."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

MODEL = "big-1"
READ, CACHED, WRITTEN = 100, 60, 20  # tokens; those cached are among those read


class Use(NamedTuple):
    id: str
    name: str
    arguments: dict
    result: str = ""


class Said(NamedTuple):
    role: str
    text: str
    uses: tuple[Use, ...] = ()


@dataclass
class Exchange:
    system: str
    turns: list[Said]
    answer: Said
    tools: dict[str, dict]  # each one's schema, by its name
    temperature: float
    limit: int


class Written(NamedTuple):
    request: dict
    reply: Any


def chat_message(said):
    calls = [
        {
            "id": use.id,
            "type": "function",
            "function": {"name": use.name, "arguments": json.dumps(use.arguments)},
        }
        for use in said.uses
    ]
    return {"role": said.role, "content": said.text or None} | (
        {"tool_calls": calls} if calls else {}
    )


def chat_messages(call):
    messages = [{"role": "system", "content": call.system}] if call.system else []
    for said in call.turns:
        messages.append(chat_message(said))
        messages += [
            {"role": "tool", "tool_call_id": use.id, "content": use.result} for use in said.uses
        ]
    return messages


def chat_tools(call):
    return [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in call.tools.items()
    ]


def chat(call):
    request = {"messages": chat_messages(call), "tools": chat_tools(call)}
    usage = {
        "prompt_tokens": READ,
        "completion_tokens": WRITTEN,
        "prompt_tokens_details": {"cached_tokens": CACHED},
    }
    reply = {"choices": [{"index": 0, "message": chat_message(call.answer)}], "usage": usage}
    return Written(request | {"temperature": call.temperature, "max_tokens": call.limit}, reply)


def responses(call):
    def items(said):
        kind = "output_text" if said.role == "assistant" else "input_text"
        if said.text:
            yield {
                "type": "message",
                "role": said.role,
                "content": [{"type": kind, "text": said.text}],
            }
        for use in said.uses:
            yield {
                "type": "function_call",
                "id": f"fc_{use.id}",
                "call_id": use.id,
                "name": use.name,
                "arguments": json.dumps(use.arguments),
            }

    sent = []
    for said in call.turns:
        sent += items(said)
        sent += [
            {"type": "function_call_output", "call_id": use.id, "output": use.result}
            for use in said.uses
        ]
    tools = [{"type": "function", **tool["function"]} for tool in chat_tools(call)]
    request = {"instructions": call.system, "input": sent, "tools": tools}
    usage = {
        "input_tokens": READ,
        "output_tokens": WRITTEN,
        "input_tokens_details": {"cached_tokens": CACHED},
    }
    output = [{"type": "reasoning", "summary": []}, *items(call.answer)]
    reply = {"object": "response", "status": "completed", "output": output, "usage": usage}
    return Written(
        request | {"temperature": call.temperature, "max_output_tokens": call.limit}, reply
    )


def in_parts(call, text, use_part, result_part, results_role):
    """Return the turns and the answer, each as a role and its parts."""

    def parts(said):
        return [*([text(said.text)] if said.text else []), *map(use_part, said.uses)]

    turns = []
    for said in call.turns:
        turns.append((said.role, parts(said)))
        if said.uses:
            turns.append((results_role, list(map(result_part, said.uses))))
    return turns, parts(call.answer)


def anthropic(call):
    turns, answer = in_parts(
        call,
        lambda text: {"type": "text", "text": text},
        lambda use: {"type": "tool_use", "id": use.id, "name": use.name, "input": use.arguments},
        lambda use: {"type": "tool_result", "tool_use_id": use.id, "content": use.result},
        "user",
    )
    request = {
        "system": call.system,
        "messages": [{"role": role, "content": parts} for role, parts in turns],
        "tools": [{"name": name, "input_schema": schema} for name, schema in call.tools.items()],
        "temperature": call.temperature,
        "max_tokens": call.limit,
    }
    usage = {
        "input_tokens": READ - CACHED,
        "cache_read_input_tokens": CACHED,
        "output_tokens": WRITTEN,
    }
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, *answer]
    return Written(
        request,
        {
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": "end_turn",
            "usage": usage,
        },
    )


def gemini(call):
    """Its calls have no ids, and a result is an object."""
    turns, answer = in_parts(
        call,
        lambda text: {"text": text},
        lambda use: {"functionCall": {"name": use.name, "args": use.arguments}},
        lambda use: {"functionResponse": {"name": use.name, "response": json.loads(use.result)}},
        "user",
    )
    declared = [
        {"name": name, "parameters": schema | {"type": "OBJECT"}}
        for name, schema in call.tools.items()
    ]
    request = {
        "contents": [
            {"role": role.replace("assistant", "model"), "parts": parts} for role, parts in turns
        ],
        "tools": [{"functionDeclarations": declared}] if declared else [],
        "generationConfig": {"temperature": call.temperature, "maxOutputTokens": call.limit},
    }
    if call.system:
        request["systemInstruction"] = {"parts": [{"text": call.system}]}
    usage = {
        "promptTokenCount": READ,
        "cachedContentTokenCount": CACHED,
        "candidatesTokenCount": WRITTEN - 5,
        "thoughtsTokenCount": 5,
    }
    content = {"role": "model", "parts": [{"text": "Hm.", "thought": True}, *answer]}
    return Written(
        request,
        {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage},
    )


def converse(call):
    turns, answer = in_parts(
        call,
        lambda text: {"text": text},
        lambda use: {"toolUse": {"toolUseId": use.id, "name": use.name, "input": use.arguments}},
        lambda use: {
            "toolResult": {"toolUseId": use.id, "content": [{"json": json.loads(use.result)}]}
        },
        "user",
    )
    specs = [
        {"toolSpec": {"name": name, "inputSchema": {"json": schema}}}
        for name, schema in call.tools.items()
    ]
    cache_point = {"cachePoint": {"type": "default"}}
    request = {
        "system": [{"text": call.system}, cache_point] if call.system else [],
        "messages": [{"role": role, "content": parts} for role, parts in turns],
        "toolConfig": {"tools": [*specs, cache_point]},
        "inferenceConfig": {"temperature": call.temperature, "maxTokens": call.limit},
    }
    usage = {
        "inputTokens": READ - CACHED,
        "cacheReadInputTokens": CACHED,
        "outputTokens": WRITTEN,
        "totalTokens": READ + WRITTEN,
    }
    content = [{"reasoningContent": {"reasoningText": {"text": "Hm."}}}, *answer]
    message = {"role": "assistant", "content": content}
    return Written(request, {"output": {"message": message}, "usage": usage})


def langchain(call):
    def message(kind, **fields):
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "schema", "messages", kind],
            "kwargs": fields,
        }

    def spoken(said, **more):
        calls = [
            {"name": use.name, "args": use.arguments, "id": use.id, "type": "tool_call"}
            for use in said.uses
        ]
        kind = {"user": "HumanMessage", "assistant": "AIMessage", "system": "SystemMessage"}[
            said.role
        ]
        return message(kind, content=said.text, tool_calls=calls, **more)

    sent = [message("SystemMessage", content=call.system)] if call.system else []
    for said in call.turns:
        sent.append(spoken(said))
        sent += [
            message("ToolMessage", content=use.result, tool_call_id=use.id) for use in said.uses
        ]
    usage = {
        "input_tokens": READ,
        "output_tokens": WRITTEN,
        "total_tokens": READ + WRITTEN,
        "input_token_details": {"cache_read": CACHED},
    }
    generation = {"text": call.answer.text, "message": spoken(call.answer, usage_metadata=usage)}
    return Written(chat(call).request | {"messages": [sent]}, {"generations": [[generation]]})


def vercel(call):
    turns, answer = in_parts(
        call,
        lambda text: {"type": "text", "text": text, "providerOptions": {"openai": {"itemId": "i"}}},
        lambda use: {
            "type": "tool-call",
            "toolCallId": use.id,
            "toolName": use.name,
            "input": use.arguments,
        },
        lambda use: {
            "type": "tool-result",
            "toolCallId": use.id,
            "toolName": use.name,
            "output": {"type": "json", "value": json.loads(use.result)},
        },
        "tool",
    )
    request = {
        "system": call.system,
        "messages": [{"role": role, "content": parts} for role, parts in turns],
        "tools": [
            json.dumps({"type": "function", "name": name, "inputSchema": schema})
            for name, schema in call.tools.items()
        ],
        "temperature": call.temperature,
        "maxOutputTokens": call.limit,
    }
    usage = {"inputTokens": READ, "cachedInputTokens": CACHED, "outputTokens": WRITTEN}
    return Written(request, {"content": answer, "finishReason": "stop", "usage": usage})


def genai(call):
    """OpenTelemetry's own messages."""
    turns, answer = in_parts(
        call,
        lambda text: {"type": "text", "content": text},
        lambda use: {
            "type": "tool_call",
            "id": use.id,
            "name": use.name,
            "arguments": use.arguments,
        },
        lambda use: {"type": "tool_call_response", "id": use.id, "response": use.result},
        "tool",
    )
    opening = [("system", [{"type": "text", "content": call.system}])] if call.system else []
    sent = [{"role": role, "parts": parts} for role, parts in (*opening, *turns)]
    reply = [{"role": "assistant", "parts": answer, "usage": chat(call).reply["usage"]}]
    return Written(chat(call).request | {"messages": sent}, reply)


def flattened(value, prefix):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: leaf
        for name, inner in items
        for key, leaf in flattened(inner, f"{prefix}.{name}").items()
    }


def openinference_message(message):
    calls = [
        {"tool_call": {"id": call["id"], "function": call["function"]}}
        for call in message.get("tool_calls", ())
    ]
    return {"message": message | {"tool_calls": calls}}


def openinference(call):
    """As Phoenix gives its messages back, in lists."""
    sent = [
        flattened(openinference_message(message)["message"], "message")
        for message in chat_messages(call)
    ]
    answer = flattened(openinference_message(chat_message(call.answer))["message"], "message")
    reply = chat(call).reply | {"choices": [{"message": answer}]}
    return Written(chat(call).request | {"messages": sent}, reply)


DIALECTS = (chat, responses, anthropic, gemini, converse, langchain, vercel, genai, openinference)


def openinference_attributes(call):
    llm = {
        "model_name": MODEL,
        "invocation_parameters": json.dumps(
            {"temperature": call.temperature, "max_tokens": call.limit}
        ),
        "input_messages": list(map(openinference_message, chat_messages(call))),
        "output_messages": [openinference_message(chat_message(call.answer))],
        "tools": [{"tool": {"json_schema": json.dumps(tool)}} for tool in chat_tools(call)],
        "token_count": {
            "prompt": READ,
            "completion": WRITTEN,
            "prompt_details": {"cache_read": CACHED},
        },
    }
    return {"openinference.span.kind": "LLM"} | flattened(llm, "llm")


def openllmetry_attributes(call):
    def numbered(message):
        return message | {
            "tool_calls": [{"id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
        }

    gen_ai = {
        "request": {"model": MODEL, "temperature": call.temperature, "max_tokens": call.limit},
        "prompt": list(map(numbered, chat_messages(call))),
        "completion": [numbered(chat_message(call.answer))],
        "usage": {
            "prompt_tokens": READ,
            "completion_tokens": WRITTEN,
            "cache_read_input_tokens": CACHED,
        },
    }
    functions = [
        {"name": name, "parameters": json.dumps(schema)} for name, schema in call.tools.items()
    ]
    llm = {
        "request": {"type": "chat", "functions": functions},
        "usage": {"total_tokens": READ + WRITTEN},
    }
    return flattened(gen_ai, "gen_ai") | flattened(llm, "llm")


def vercel_attributes(call):
    request = vercel(call).request
    opening = [{"role": "system", "content": call.system}] if call.system else []
    calls = [
        {"toolCallId": use.id, "toolName": use.name, "input": json.dumps(use.arguments)}
        for use in call.answer.uses
    ]
    return {
        "ai.operationId": "ai.streamText.doStream",
        "ai.model.id": MODEL,
        "ai.prompt.messages": json.dumps([*opening, *request["messages"]]),
        "ai.prompt.tools": request["tools"],
        "ai.settings.temperature": call.temperature,
        "ai.settings.maxOutputTokens": call.limit,
        "ai.response.text": call.answer.text,
        "ai.response.toolCalls": json.dumps(calls),
    } | flattened(vercel(call).reply["usage"], "ai.usage")


def genai_attributes(call):
    written = genai(call)
    gen_ai = {
        "operation.name": "chat",
        "request": {"model": MODEL, "temperature": call.temperature, "max_tokens": call.limit},
        "input.messages": json.dumps(written.request["messages"]),
        "output.messages": json.dumps([{"role": "assistant", "parts": written.reply[0]["parts"]}]),
        "tool.definitions": json.dumps(chat_tools(call)),
        "usage": {
            "input_tokens": READ,
            "output_tokens": WRITTEN,
            "cache_read.input_tokens": CACHED,
        },
    }
    return flattened(gen_ai, "gen_ai")


CONVENTIONS = (
    openinference_attributes,
    openllmetry_attributes,
    vercel_attributes,
    genai_attributes,
)


def azure_events(call):
    """Return the name and the attributes of each event."""
    bodies = [(f"gen_ai.{message['role']}.message", message) for message in chat_messages(call)]
    bodies.append(("gen_ai.choice", {"index": 0, "message": chat_message(call.answer)}))
    return [(name, {"gen_ai.event.content": json.dumps(body)}) for name, body in bodies]


def strands_events(call):
    request, reply = converse(call)
    opening = [{"role": "system", "content": request["system"]}] if call.system else []
    events = []
    for message in (*opening, *request["messages"]):
        role = "tool" if "toolResult" in message["content"][0] else message["role"]
        events.append((f"gen_ai.{role}.message", {"content": json.dumps(message["content"])}))
    answer = json.dumps(reply["output"]["message"]["content"])
    return [*events, ("gen_ai.choice", {"finish_reason": "end_turn", "message": answer})]


def span_with_events(call, events, name="a", **more):
    attributes = {k: v for k, v in genai_attributes(call).items() if not k.endswith(".messages")}
    listed = [{"name": event, "attributes": otlp_pairs(fields)} for event, fields in events]
    return span(name, attributes, events=listed, **more)


def generation(name, sent, output, **more):
    """One of Langfuse's observations."""
    times = {"startTime": "2026-03-01T09:00:00Z", "endTime": "2026-03-01T09:00:02Z"}
    about = {"id": name, "traceId": f"t-{name}", "type": "GENERATION", "model": MODEL}
    return about | times | {"input": sent, "output": output} | more


def otlp_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(otlp_value, value))}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def otlp_pairs(attributes):
    return [{"key": key, "value": otlp_value(value)} for key, value in attributes.items()]


def span(name, attributes, **more):
    return {"traceId": f"t-{name}", "spanId": name, "attributes": otlp_pairs(attributes)} | more


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def tempo(*spans):
    return {"batches": [{"instrumentationLibrarySpans": [{"spans": list(spans)}]}]}


def download(*observations):
    without_texts = [observation | {"input": None, "output": None} for observation in observations]
    return {
        "trace": {"sessionId": "s", "observations": without_texts},
        "observations": list(observations),
    }


def braintrust(name, sent, output, **more):
    about = {
        "id": name,
        "span_id": name,
        "span_attributes": {"type": "llm"},
        "metadata": {"model": MODEL},
    }
    return about | {"input": sent, "output": output} | more


def as_values(request, reply):
    return {
        "openinference.span.kind": "LLM",
        "llm.model_name": MODEL,
        "input.value": json.dumps(request),
        "output.value": json.dumps(reply),
    }


# Each gives the records that hold a request's body and its reply.
CONTAINERS = {
    "plain": lambda request, reply: [{"request": request, "response": reply}],
    "litellm": lambda request, reply: [
        {
            "call_type": "acompletion",
            "startTime": 1,
            "model": MODEL,
            "proxy_server_request": request,
            "response": reply,
        }
    ],
    "openai batch": lambda request, reply: [
        {"custom_id": "a", "body": request},
        {"custom_id": "a", "response": {"status_code": 200, "body": reply}},
    ],
    "langfuse": lambda request, reply: [generation("a", request, reply)],
    "langfuse download": lambda request, reply: [
        download(generation("a", json.dumps(request), json.dumps(reply)))
    ],
    "langsmith": lambda request, reply: [{"run_type": "llm", "inputs": request, "outputs": reply}],
    "braintrust": lambda request, reply: [{"events": [braintrust("a", request, reply)]}],
    "otlp": lambda request, reply: [otlp(span("a", as_values(request, reply)))],
    "tempo": lambda request, reply: [tempo(span("a", as_values(request, reply)))],
}
# Each gives the record that holds a span's attributes.
SPAN_CONTAINERS = {
    "otlp": lambda attributes: otlp(span("a", attributes)),
    "tempo": lambda attributes: tempo(span("a", attributes)),
    "sdk": lambda attributes: {"context": {"span_id": "a"}, "attributes": attributes},
    "langfuse": lambda attributes: generation(
        "a", None, None, metadata=json.dumps({"attributes": attributes})
    ),
    "braintrust": lambda attributes: braintrust("a", None, None, metadata=attributes),
}
