"""Any conversation, written in any dialect into any container, is read back as the same request."""

import json
from itertools import count

import pytest
import trace_writers as write
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from trace_writers import Exchange, Said, Use

from regime.runtime import replies
from regime.runtime.endpoints import token_counts
from regime.sources.reading import read

SCHEMA = {"type": "object", "properties": {"shelf": {"type": "integer"}}}
NAMES = ("count_books", "renewLoan")
# Texts that could be taken for something else.
AWKWARD = (
    '{"a": 1}',
    "[1, 2]",
    '[{"a": 1}]',
    '{"text": "a", "content": "b"}',
    "42",
    " a\n",
    "user: a",
)
TEXTS = st.text(min_size=1, max_size=8).filter(str.strip) | st.sampled_from(AWKWARD)
OBJECTS = st.dictionaries(
    st.sampled_from(["shelf", "type", "text", "a.b"]), st.integers() | TEXTS, max_size=2
)
LONG = Exchange(
    "Be brief.",
    [
        Said("user", "Count."),
        *(
            Said(
                "assistant",
                "",
                (
                    Use(f"a{n}", NAMES[0], {"shelf": n}, "{}"),
                    Use(f"b{n}", NAMES[1], {}, '{"n": 1}'),
                ),
            )
            for n in range(4)
        ),
        Said("system", "Now in Welsh."),
        Said("user", "And?"),
    ],
    Said("assistant", "Once more.", (Use("c", NAMES[0], {"shelf": 9}),)),
    dict.fromkeys(NAMES, SCHEMA),
    0.5,
    99,
)


@st.composite
def exchanges(draw):
    tools = draw(st.lists(st.sampled_from(NAMES), unique=True))
    ids = count()

    def answer(texts):
        names = draw(st.lists(st.sampled_from(tools), max_size=3)) if tools else []
        uses = [
            Use(
                f"call_{next(ids)}",
                name,
                draw(OBJECTS),
                json.dumps(draw(OBJECTS), ensure_ascii=False),
            )
            for name in names
        ]
        return Said("assistant", draw(texts | st.just("") if uses else texts), tuple(uses))

    turns = [Said("user", draw(TEXTS))]
    for _ in range(draw(st.integers(0, 3))):
        turns.append(answer(TEXTS))
        if not turns[-1].uses or draw(st.booleans()):
            turns.append(Said("user", draw(TEXTS)))
    # A tracer that keeps only an answer's text cannot tell an object in it from its own wrapping.
    last = answer(TEXTS.filter(lambda text: "{" not in text))
    temperature = draw(st.sampled_from([0, 0.3, 2]))
    return Exchange(
        draw(TEXTS | st.just("")),
        turns,
        last,
        dict.fromkeys(tools, SCHEMA),
        temperature,
        draw(st.integers(1, 9999)),
    )


def gist(messages):
    """What a model reads. Ids are told by their order, since some dialects have none."""
    ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    return [
        (
            message["role"],
            replies.content(message),
            replies.tool_calls({"message": message}),
            ids.index(message["tool_call_id"]) if message["role"] == "tool" else None,
            message.keys() - {"role", "content", "tool_calls", "tool_call_id"},
        )
        for message in messages
    ]


def assert_read_back(path, records, call):
    path.write_text("\n".join(map(json.dumps, records)))
    (entry,) = read(path).entries
    assert gist(entry.messages) == gist(write.chat_messages(call))
    tools = {"tools": write.chat_tools(call)} if call.tools else {}
    assert entry.request == tools | {"temperature": call.temperature, "max_tokens": call.limit}
    answer = entry.reply["choices"][0]
    assert replies.content(answer["message"]) == call.answer.text
    assert replies.tool_calls(answer) == replies.tool_calls(
        {"message": write.chat_message(call.answer)}
    )
    assert token_counts(entry.reply["usage"]) == (write.READ, write.WRITTEN)
    assert entry.reply["usage"]["prompt_tokens_details"]["cached_tokens"] == write.CACHED
    assert entry.model == write.MODEL


quickly = settings(max_examples=5, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.mark.parametrize("dialect", write.DIALECTS)
@quickly
@given(call=exchanges())
@example(call=LONG)
def test_a_body_in_any_dialect_is_read_from_any_container(tmp_path, dialect, call):
    request, reply = dialect(call)
    for container in write.CONTAINERS.values():
        records = container(request | {"model": write.MODEL}, reply)
        assert_read_back(tmp_path / "log.jsonl", records, call)


@pytest.mark.parametrize("convention", write.CONVENTIONS)
@quickly
@given(call=exchanges())
@example(call=LONG)
def test_attributes_in_any_convention_are_read_from_any_container(tmp_path, convention, call):
    for container in write.SPAN_CONTAINERS.values():
        assert_read_back(tmp_path / "log.jsonl", [container(convention(call))], call)


@pytest.mark.parametrize("events", [write.azure_events, write.strands_events])
@quickly
@given(call=exchanges())
@example(call=LONG)
def test_messages_are_read_from_a_spans_events(tmp_path, events, call):
    outer = write.span_with_events(call, events(call), "outer")
    inner = write.span_with_events(call, events(call), "inner", parentSpanId="outer")
    assert_read_back(tmp_path / "log.jsonl", [write.otlp(outer, inner)], call)
