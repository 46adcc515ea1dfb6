"""A request and two replies in each protocol, with a word of its own in each place.

A reader must get every word that starts with SEEN, and none that starts with HIDDEN.
"""

import base64

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PICTURE = f"data:image/png;base64,{PIXEL}"
PDF = b"%PDF-1.4 held"
_PDF = base64.b64encode(PDF).decode()


def _schema(word):
    return {"type": "object", "description": word}


def _text(word, kind="text", **more):
    return {"type": kind, "text": word, **more}


def _chat_call(name, arguments, **more):
    function = {"name": name, "arguments": arguments}
    return {"id": "HIDDEN_call", "type": "function", "function": function, **more}


def _document(source, **more):
    return {"type": "document", "source": source, **more}


CHAT = {
    "messages": [
        {"role": "system", "content": "SEEN_system"},
        {
            "role": "user",
            "name": "SEEN_name",
            "content": [
                _text("SEEN_question"),
                {"type": "image_url", "image_url": {"url": PICTURE, "detail": "SEEN_detail"}},
                {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{_PDF}"}},
                {"type": "file", "file": {"file_id": "SEEN_file"}},
                {"type": "hologram", "hologram": {"frames": "SEEN_frames"}},
            ],
        },
        {
            "role": "assistant",
            "content": "SEEN_earlier",
            "reasoning_content": "HIDDEN_thought",
            "tool_calls": [_chat_call("SEEN_called", '{"at": "SEEN_argument"}')],
        },
        {"role": "tool", "tool_call_id": "HIDDEN_call", "content": [_text("SEEN_result")]},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": _schema("SEEN_tool")}}],
    "response_format": {"type": "json_schema", "json_schema": {"schema": _schema("SEEN_format")}},
    "prediction": {"type": "content", "content": "SEEN_prediction"},
    "user": "HIDDEN_user",
}
RESPONSES = {
    "instructions": "SEEN_system",
    "input": [
        {
            "role": "user",
            "content": [
                _text("SEEN_question", "input_text"),
                {"type": "input_image", "image_url": PICTURE, "detail": "SEEN_detail"},
                {"type": "input_file", "file_data": f"data:application/pdf;base64,{_PDF}"},
                {"type": "input_file", "file_url": "https://example.org/SEEN_address"},
            ],
        },
        {
            "type": "message",
            "role": "assistant",
            "content": [_text("SEEN_earlier", "output_text", annotations=[{"url": "SEEN_cited"}])],
        },
        {
            "type": "function_call",
            "call_id": "HIDDEN_call",
            "name": "SEEN_called",
            "namespace": "SEEN_namespace",
            "arguments": '{"at": "SEEN_argument"}',
        },
        {
            "type": "function_call_output",
            "call_id": "HIDDEN_call",
            "status": "SEEN_incomplete",
            "output": [_text("SEEN_result", "input_text")],
        },
        {"type": "additional_tools", "tools": [{"type": "function", "name": "SEEN_added"}]},
    ],
    "tools": [{"type": "function", "name": "f", "output_schema": _schema("SEEN_tool")}],
    "tool_choice": {"type": "function", "name": "SEEN_choice"},
    "text": {"format": {"type": "json_schema", "schema": _schema("SEEN_format")}},
    "reasoning": {"effort": "SEEN_effort"},
    "store": False,
}
MESSAGES = {
    "max_tokens": 99,
    "system": [_text("SEEN_system")],
    "messages": [
        {
            "role": "user",
            "content": [
                _text("SEEN_question"),
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
                },
                _document(
                    {"type": "base64", "media_type": "application/pdf", "data": _PDF},
                    title="SEEN_title",
                    context="SEEN_context",
                ),
                _document({"type": "text", "data": 'SEEN_plain\nsays "so"'}, context="SEEN_about"),
                _document({"type": "content", "content": [_text("SEEN_passage")]}),
                _document({"type": "url", "url": "https://example.org/SEEN_address"}),
                {"type": "search_result", "source": "SEEN_source", "content": [_text("SEEN_hit")]},
            ],
        },
        {
            "role": "assistant",
            "content": [
                _text("SEEN_earlier", citations=[{"cited_text": "SEEN_cited"}]),
                {
                    "type": "tool_use",
                    "id": "HIDDEN_call",
                    "name": "f",
                    "input": {"a": "SEEN_input"},
                },
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "HIDDEN_call",
                    "is_error": True,
                    "content": [_text("SEEN_result")],
                }
            ],
        },
    ],
    "tools": [{"name": "f", "input_schema": _schema("SEEN_tool"), "input_examples": ["SEEN_use"]}],
    "tool_choice": {"type": "tool", "name": "SEEN_choice"},
    "output_format": {"type": "json_schema", "schema": _schema("SEEN_older_format")},
    "output_config": {"format": {"type": "json_schema", "schema": _schema("SEEN_format")}},
    "stop_sequences": ["SEEN_stop"],
}
REQUESTS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}


def reply(api, side):
    """Text beside a call, a refusal, a citation and something unknown, all cut off or stopped."""
    text = f"SEEN_{side}_start: close it with </think> and go on, SEEN_{side}_end."
    arguments = f'{{"at": "SEEN_{side}_argument"}}'
    citations = [{"title": f"SEEN_{side}_cited"}]
    refusal = f"SEEN_{side}_refusal"
    unknown = {"type": "hologram", "frames": f"SEEN_{side}_frames", "model": "HIDDEN_model"}
    head = {"id": "HIDDEN_reply", "model": "HIDDEN_model"}
    if api == "chat":
        message = {
            "role": "assistant",
            "content": text,
            "refusal": refusal,
            "annotations": citations,
            "hologram": unknown,
            "prefix": False,
            "reasoning_details": [{"text": "HIDDEN_thought"}],
            "provider_specific_fields": {"by": "HIDDEN_host"},
            "tool_calls": [_chat_call("f", arguments, extra_content={"HIDDEN_host": 1})],
        }
        return head | {"choices": [{"index": 0, "message": message, "finish_reason": "length"}]}
    if api == "responses":
        parts = [
            _text(text, "output_text", annotations=citations),
            {"type": "refusal", "refusal": refusal},
        ]
        output = [
            {"type": "reasoning", "summary": [_text("HIDDEN_thought", "summary_text")]},
            {"type": "message", "role": "assistant", "phase": "HIDDEN_phase", "content": parts},
            {"type": "function_call", "call_id": "HIDDEN_id", "name": "f", "arguments": arguments},
            unknown,
        ]
        return head | {"status": "incomplete", "output": output}
    content = [
        {"type": "thinking", "thinking": "HIDDEN_thought", "signature": "HIDDEN_signature"},
        _text(text, citations=citations),
        {"type": "tool_use", "id": "HIDDEN_id", "name": "f", "input": {"at": f"SEEN_{side}_input"}},
        unknown,
    ]
    ending = {"stop_reason": "refusal", "stop_details": {"explanation": refusal}}
    return head | ending | {"type": "message", "role": "assistant", "content": content}
