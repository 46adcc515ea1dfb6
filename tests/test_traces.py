"""What tracers and frameworks really write: read right, or counted with its cause."""

import json

import pytest
from support import trace_writers as write
from support.trace_writers import MODEL, generation, otlp, span

from regime import InputError
from regime.generation import logged
from regime.importers.sources.reading import read
from regime.models.apis import APIS
from regime.pipeline.params import checked
from regime.pipeline.planning.account import account_of
from regime.pipeline.planning.proposal import Proposal
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry, token_counts
from regime.studies.questions import OwnQuestions
from regime.table import limits

SCHEMA = {"type": "object", "properties": {"shelf": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "count_books", "parameters": SCHEMA}}
CALL = {
    "id": "call_1",
    "type": "function",
    "function": {"name": "count_books", "arguments": '{"shelf": 1}'},
}
CALLED = 'count_books({"shelf": 1})'
SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "How full is shelf 1?"}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "content": "40", "tool_call_id": "call_1"}
WITH_TOOL = {"messages": [USER], "tools": [TOOL]}


@pytest.fixture
def saved(tmp_path):
    def save(*records):
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
        return tmp_path / "log.jsonl"

    return save


@pytest.fixture
def only(saved):
    def entry(*records):
        (one,) = read(saved(*records)).entries
        return one

    return entry


@pytest.fixture
def proposed(saved, tmp_path):
    def propose(*records):
        models = {
            key: {"name": name, "base_url": "http://127.0.0.1:9", "price": [1, 1]}
            for key, name in (("small", "s"), ("large", MODEL), ("judge", "j"))
        }
        team = {"models": models, "grader": "judge", "baseline": "large"}
        (tmp_path / "models.yaml").write_text(json.dumps(team))
        return Proposal.of(saved(*records), tmp_path / "models.yaml", {}, None)

    return propose


def sound(count):
    return [generation(f"g{n}", [USER | {"content": f"Shelf {n}?"}], "Full.") for n in range(count)]


def answer(entry):
    return replies.answer(entry.reply["choices"][0])


def attributes(**more):
    return {"metadata": json.dumps({"attributes": more})}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (
            {
                "index": 0,
                "message": {"role": "assistant", "content": "Full."},
                "event.name": "gen_ai.choice",
            },
            "Full.",
        ),
        (
            {
                "content": {"role": "model", "parts": [{"text": "Fu"}, {"text": "ll."}]},
                "finish_reason": 1,
            },
            "Full.",
        ),
        ({"type": "AIMessageChunk", "content": "Full.", "tool_calls": []}, "Full."),
        (
            [
                {"index": 0, "message": {"content": "Full."}},
                {"index": 1, "message": {"content": "No."}},
            ],
            "Full.",
        ),
        (json.dumps(json.dumps({"role": "assistant", "content": "Full."})), "Full."),
        ({"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CALL]}}, CALLED),
        (
            {
                "type": "ai",
                "content": [{"type": "thinking", "thinking": "Hm."}],
                "tool_calls": [{"name": "count_books", "args": {"shelf": 1}}],
            },
            CALLED,
        ),
        ([{"toolCallId": "c", "toolName": "count_books", "input": '{"shelf":1}'}], CALLED),
        ({"type": "function_call", "call_id": "c", **CALL["function"]}, CALLED),
        (
            [
                {
                    "role": "assistant",
                    "parts": [
                        {"type": "Some.TextReasoningContent", "content": {}},
                        {"type": "text", "content": "Full."},
                    ],
                }
            ],
            "Full.",
        ),
    ],
)
def test_an_answer_is_taken_out_of_its_wrapping(only, output, expected):
    assert answer(only(generation("a", WITH_TOOL, output))) == expected


@pytest.mark.parametrize(
    "output",
    [
        {"envelope": {"body": "Full."}},
        '{"envelope": {"body": "Full."}}',
        "ChatCompletion(id='c', choices=[])",
        '{"choices": [{"message": {"content": "Fu',
        'data: {"choices": []}\n\ndata: [DONE]',
        {"role": "assistant", "content": [{"type": "hologram", "of": "a shelf"}]},
        {"role": "assistant", "content": ""},
        '{"created": 1, "choices": [{"message": {"content": "Fu',
        '{"content": "Full.", "role": "assistant", "tool_ca',
        "<generator object Agent.run.<locals>.stream at 0x7f00>",
        "<truncated due to size exceeding limit>",
        "[REDACTED]",
        {"choices": [{"message": {"content": "Let me see."}, "finish_reason": "tool_calls"}]},
        [CALLING, RESULT, {"role": "assistant", "content": "Full."}],
    ],
)
def test_an_answer_that_is_not_understood_never_stands(saved, output):
    reading = read(saved(generation("odd", WITH_TOOL, output)))
    assert reading.entries[0].reply is None
    assert (
        "1 have an answer that is not used" in reading.notes[1]
        and "request odd" in reading.notes[1]
    )


def test_json_is_the_answer_where_it_was_asked_for(only):
    written = '{"role": "clerk", "content": "Full."}'
    schema = {"type": "object", "properties": {"role": {}, "content": {}}}
    assert (
        answer(only(generation("a", [USER], written, metadata={"response_format": schema})))
        == written
    )
    asking = USER | {"content": "How full? Answer in JSON."}
    assert answer(only(generation("a", [asking], {"full": True}))) == '{"full": true}'


def test_a_reply_of_responses_gives_back_what_the_tracer_left_out_of_the_request(only):
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Full."}],
    }
    tools = [{"type": "function", **TOOL["function"]}]
    reply = {"object": "response", "instructions": "Be brief.", "tools": tools, "output": [said]}
    for sent in ([USER], [SYSTEM, USER]):
        entry = only(generation("a", sent, reply))
        assert (entry.messages, entry.request, answer(entry)) == (
            [SYSTEM, USER],
            {"tools": [TOOL]},
            "Full.",
        )
    with pytest.raises(InputError, match="kept by the provider"):
        only(generation("a", [USER], reply | {"previous_response_id": "resp_1"}))


@pytest.mark.parametrize(
    "more",
    [
        {
            "metadata": {
                "tools": [
                    json.dumps({"type": "function", "name": "count_books", "inputSchema": SCHEMA})
                ]
            }
        },
        attributes(
            model_request_parameters={
                "function_tools": [{"name": "count_books", "parameters_json_schema": SCHEMA}]
            }
        ),
        {
            "toolDefinitions": {"count_books": json.dumps({"parameters": json.dumps(SCHEMA)})},
            "metadata": {"tools": ["a tag"]},
        },
        {"modelParameters": {"tools": json.dumps([{"function_declarations": [TOOL["function"]]}])}},
        {"input": [USER, {"role": "tool", "content": TOOL}]},
    ],
)
def test_tools_are_found_wherever_a_framework_left_them(only, more):
    entry = only(generation("a", [USER], CALLING) | more)
    assert (entry.messages, entry.request) == ([USER], {"tools": [TOOL]})


@pytest.mark.parametrize(
    ("sent", "more", "expected"),
    [
        (USER, {}, [USER]),
        ("Call [REDACTED].", {}, [{"role": "user", "content": "Call [REDACTED]."}]),
        (
            [USER | {"content": '[{"text": "How full?"}]'}],
            attributes(**{"llm.request.type": "chat"}),
            [{"role": "user", "content": [{"type": "text", "text": "How full?"}]}],
        ),
        (
            {"contents": USER["content"], "config": {"system_instruction": "Be brief."}},
            {},
            [SYSTEM, USER],
        ),
        ({"args": [], "kwargs": {"messages": [USER]}}, {}, [USER]),
        (
            {"args": ["x"]},
            attributes(**{"llm.prompts": json.dumps([USER["content"]])}),
            [{"role": "user", "content": [{"type": "text", "text": USER["content"]}]}],
        ),
        ("system: Be brief.\nuser: How full is shelf 1?", {}, [SYSTEM, USER]),
        (
            [USER],
            {"modelParameters": {"system": "openai.responses", "instructions": "null"}},
            [USER],
        ),
        ([USER | {"event.name": "gen_ai.user.message", "created_at": 1}], attributes(a=1), [USER]),
        ([USER, {"role": "assistant", "content": "Full."}], {}, [USER]),
        (
            [USER, CALLING, {"role": "count_books", "content": "40", "additional_kwargs": {}}],
            {},
            [USER, CALLING, RESULT],
        ),
        (
            [
                USER,
                {"role": "tool", "content": json.dumps([CALL])},
                {"role": "tool", "content": "40"},
            ],
            attributes(**{"llm.request.type": "chat"}),
            [USER, CALLING, RESULT],
        ),
    ],
)
def test_turns_are_rebuilt_as_the_model_got_them(only, sent, more, expected):
    assert only(generation("a", sent, "Full.", **more)).messages == expected


def test_calls_under_their_items_ids_are_tied_to_their_results(only):
    calls = [CALLING | {"tool_calls": [CALL | {"id": f"fc_{n}"}]} for n in (1, 2)]
    results = [RESULT | {"tool_call_id": f"call_{n}"} for n in (1, 2)]
    _, calling, *tied = only(generation("a", [USER, *calls, *results], "Full.")).messages
    assert [call["id"] for call in calling["tool_calls"]] == [
        result["tool_call_id"] for result in tied
    ]


def test_placeholders_are_not_sent_and_real_settings_are(only):
    unset = {
        "max_tokens": -1,
        "max_completion_tokens": "null",
        "stop_sequences": '{"arrayValue":{}}',
        "top_p": "",
        "reasoning_effort": "None",
    }
    real = {"temperature": 0, "presence_penalty": -1, "seed": 2**63 - 1}
    assert only(generation("a", [USER], "Full.", modelParameters=unset | real)).request == real
    assert only(generation("a", [USER], "Full.", modelParameters={"stop": "\n"})).request == {
        "stop": "\n"
    }


ATTACHMENT = {"type": "image_url", "image_url": {"url": {"type": "braintrust_attachment"}}}
GAP = {f"gen_ai.prompt.{n}.{key}": value for n in (0, 5) for key, value in USER.items()}


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"input": [RESULT]}, "result does not follow its call"),
        (
            {"input": [USER, CALLING, RESULT | {"tool_call_id": "other"}]},
            "result does not follow its call",
        ),
        ({"input": [USER, CALLING, USER, RESULT]}, "lacks its result"),
        ({"input": [USER | {"role": "narrator"}]}, 'turn 1 is by "narrator"'),
        ({"input": [USER | {"content": [{"type": "hologram"}]}]}, "part of an unknown kind"),
        ({"input": [USER, {"role": "user", "blocks": ["a"]}]}, "has no content"),
        ({"input": '{"content": "role"}'}, "no dialect that Regime knows"),
        ({"input": '[{"role": "user", "content": "How fu'}, "no dialect that Regime knows"),
        ({"input": None, **attributes(**GAP)}, "turns are missing"),
        ({"modelParameters": {"temperature": 70}}, "temperature is 70"),
        ({"modelParameters": {"response_format": "<class 'Shelf'>"}}, "response_format is"),
        ({"output": CALLING}, "tools were not logged"),
        ({"input": "<truncated due to size exceeding limit>"}, "withholds"),
        ({"input": [SYSTEM, USER | {"content": "[REDACTED]"}]}, "withholds"),
        ({"input": [USER | {"content": [ATTACHMENT]}]}, "withholds"),
        (attributes(**{"ai.response.object": '{"full": true}'}), "schema of their answer"),
    ],
)
def test_a_faulty_request_is_left_out_and_shown(saved, odd, cause):
    reading = read(saved(*sound(1), generation("odd", [USER], "Full.") | odd))
    assert [entry.id for entry in reading.entries] == ["g0"]
    assert cause in reading.notes[1] and "For example, request odd" in reading.notes[1]


def test_init_stops_where_much_of_a_file_fails(proposed):
    faulty = [generation(f"f{n}", [RESULT], "Full.") for n in range(6)]
    assert len(proposed(*sound(30), *faulty).reading.entries) == 30
    for records in ([*sound(12), *faulty], [*sound(1), *faulty[:2]]):
        with pytest.raises(
            InputError, match=r"(?s)would not stand for this traffic.*request f0: turn 1"
        ):
            proposed(*records)


def test_spans_around_a_call_are_no_requests_and_take_no_place_in_the_sample(saved):
    records = []
    for n, call in enumerate(sound(20)):
        records += [
            generation(f"handler{n}", "Shelf?", "Full.", model=None),
            call | {"parentObservationId": f"around{n}"},
            generation(f"around{n}", {"prompt": "Shelf?"}, "Full."),
        ]
    reading = read(saved(*records), limit=10)
    assert [entry.id[0] for entry in reading.entries] == ["g"] * 10
    assert reading.requests == 20 and "40 spans around a call" in reading.notes[1]


def test_a_call_that_two_instruments_traced_is_one_request(only):
    traced = write.as_values({"messages": [USER]}, "Full.")
    silent = {"gen_ai.operation.name": "chat"}
    assert (
        only(otlp(span("outer", traced), span("inner", traced, parentSpanId="outer"))).id == "inner"
    )
    assert (
        only(otlp(span("outer", traced), span("inner", silent, parentSpanId="outer"))).id == "outer"
    )


def test_a_malformed_span_costs_only_itself(saved):
    whole = span("a", write.as_values({"messages": [USER]}, "Full."))
    broken = [otlp(whole | {"attributes": [None]}), {"batches": [{"scopeSpans": [1]}]}]
    reading = read(saved(otlp(whole), *broken))
    assert len(reading.entries) == 1 and "2 damaged lines" in reading.notes[1]


def test_braintrusts_system_prompt_returns_to_the_top_and_its_scorers_are_skipped(only):
    metadata = {"provider": "anthropic", "prompt": {"id": "kept-by-braintrust"}}
    scorer = write.braintrust("b", [USER], "1") | {
        "span_attributes": {"type": "llm", "purpose": "scorer"}
    }
    assert only(
        write.braintrust("a", [USER, SYSTEM], "Full.", metadata=metadata), scorer
    ).messages == [SYSTEM, USER]


@pytest.mark.parametrize(
    ("asked", "answering", "author"),
    [
        ("big-1", "tiny-0125", "tiny-0125"),
        ("big-1", "big-1-mini-2026-01-01", "big-1-mini-2026-01-01"),
        ("big-1-2025-01-01", "big-1-2026-01-01", "big-1-2026-01-01"),
        ("big-1", "big-1-2026-01-01", "big-1"),
        ("host/big-1-latest", "big-1-20260101", "host/big-1-latest"),
        ("us.maker.big-1.5-20260101-v1:0", "big-1.5-20260101", "us.maker.big-1.5-20260101-v1:0"),
    ],
)
def test_an_answer_is_by_the_model_that_the_reply_names(only, asked, answering, author):
    reply = {"model": answering, "choices": [{"message": {"content": "Full."}}]}
    assert (
        only({"request": {"model": asked, "messages": [USER]}, "response": reply}).model == author
    )


def test_another_models_answers_do_not_stand_beside_unnamed_ones(proposed):
    tokens = {"usageDetails": {"input": 1, "output": 1}}
    records = [
        record | tokens | {"model": model}
        for record, model in zip(sound(2), ("tiny", None), strict=True)
    ]
    assert proposed(*records).answered_by is None


@pytest.mark.parametrize("fresh", [0, 7])
def test_a_logged_call_costs_what_a_live_one_does(only, fresh):
    model = ModelEntry.model_validate({"name": "m", "price": [3, 15, 0.3, 3.75]})
    counts = {
        "input_tokens": fresh,
        "output_tokens": 9,
        "cache_read_input_tokens": 500,
        "cache_creation_input_tokens": 300,
    }
    counts["cache_creation"] = {"ephemeral_1h_input_tokens": 200, "ephemeral_5m_input_tokens": 100}
    reply = {
        "role": "assistant",
        "content": [{"type": "text", "text": "Full."}],
        "stop_reason": "end_turn",
        "usage": counts,
    }
    live = model.cost(APIS["messages"].completion(reply)["usage"])
    assert live == pytest.approx((fresh * 3 + 9 * 15 + 500 * 0.3 + 100 * 3.75 + 200 * 6) / 1e6)
    metrics = {"prompt_tokens": fresh + 800, "completion_tokens": 9, "prompt_cached_tokens": 500}
    metrics |= {"prompt_cache_creation_5m_tokens": 100, "prompt_cache_creation_1h_tokens": 200}
    for record in (
        {"request": {"model": "m", "messages": [USER]}, "response": reply},
        generation("a", [USER], "Full.", usageDetails=counts),
        generation(
            "a",
            [USER],
            "Full.",
            usageDetails=counts | {"total": fresh + 809, "total_tokens": fresh + 809},
        ),
        write.braintrust("a", [USER], "Full.", metrics=metrics),
    ):
        assert model.cost(only(record).reply["usage"]) == live


def test_embeddings_endless_counts_and_milliseconds_mislead_nothing(only):
    times = {"startTime": 1767261600000, "endTime": 1767261601500}
    endless = {"input": 5, "output": float("inf")}
    entry = only(
        generation("a", [USER], "Full.", usageDetails=endless, **times),
        generation("b", "A text to embed.", None, model="text-embedding-3-small"),
    )
    assert (entry.seconds, entry.reply["usage"]) == (1.5, {})


def test_what_langfuse_counts_apart_is_counted_once(only):
    counts = {
        "input": 40,
        "input_cache_read": 60,
        "output": 5,
        "output_reasoning": 15,
        "total": 120,
    }
    assert token_counts(
        only(generation("a", [USER], "Full.", usageDetails=counts)).reply["usage"]
    ) == (100, 20)


def episode(task, field="traj"):
    said = {"role": "assistant", "content": "It holds 40.", "tool_calls": None, "cost": 0.1}
    turns = [SYSTEM, USER, CALLING, RESULT, said, {"role": "user", "content": "Bye. ###STOP###"}]
    return {"task_id": task, "reward": 1.0, field: turns}


@pytest.mark.parametrize("columns", [{}, {"question": "traj"}])
def test_a_trajectory_becomes_the_turns_that_the_agent_answered(saved, columns):
    entries = read(
        saved(*(episode(task) | {"tools": [TOOL]} for task in (0, 1, 0))), columns
    ).entries
    assert [entry.messages for entry in entries] == [
        [SYSTEM, USER],
        [SYSTEM, USER, CALLING, RESULT],
    ] * 3
    assert list(map(answer, entries)) == [CALLED, "It holds 40."] * 3
    assert [entry.group[-1] for entry in entries] == list("001100")
    assert all(entry.request == {"tools": [TOOL]} for entry in entries)


def test_a_trajectory_without_definitions_is_offered_every_tool_that_the_file_calls(saved):
    renewing = json.loads(json.dumps(episode(1)).replace("count_books", "renew"))
    reading = read(saved(episode(0), renewing), limit=1, shuffle=False)
    assert [tool["function"]["name"] for tool in reading.entries[0].request["tools"]] == [
        "count_books",
        "renew",
    ]
    assert "lack their tools' definitions" in reading.notes[1]


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        (episode(0, "history"), "trajectory=history"),
        ({"dialogue": [SYSTEM, USER]}, "messages=dialogue"),
        ({"sent": {"model": "m", "messages": [USER]}}, "request=sent"),
        (
            {"ticket": "How full?", "modelOutput": "A much longer text than the prompt."},
            "question=ticket",
        ),
        ({"trace_id": "t", "input": "How full is it?"}, "Export the calls"),
        ({"state": json.dumps({"a": "b c"}), "at": "2026-01-01"}, "No field looks like a prompt"),
    ],
)
def test_the_advice_names_only_what_a_model_could_be_asked(saved, record, advice):
    with pytest.raises(InputError, match=advice):
        read(saved(record))


def test_the_advice_on_trajectories_can_be_followed(saved):
    assert len(read(saved(episode(0, "history")), {"trajectory": "history"}).entries) == 2


def test_a_later_system_turn_keeps_its_place_in_messages(only):
    later = {"role": "system", "content": [{"type": "text", "text": "Now in Welsh."}]}
    entry = only({"request": {"model": "m", "system": "Be brief.", "messages": [USER, later]}})
    sent = APIS["messages"].request({"messages": entry.messages})
    assert (sent["messages"][-1], sent["system"]) == (
        later,
        [{"type": "text", "text": "Be brief."}],
    )


@pytest.fixture
def todays_answers(saved, tmp_path):
    def standing(records, small="s", columns=None):
        """Return the ids whose answers stand for large's, in a study that was written by hand."""
        models = {
            key: ModelEntry.model_validate({"name": name, "base_url": "http://127.0.0.1:9"})
            for key, name in (("small", small), ("large", MODEL))
        }
        keys = {"candidates": list(models), "answered_by": "large", "scorer": "normalised"}
        study = checked(OwnQuestions, keys, "studies", "mine", context=models)
        questions = study.questions(read(saved(*records), columns), "log.jsonl", tmp_path)
        return list(logged.standing(questions, study))

    return standing


def by_models(*names):
    return [record | {"model": name} for record, name in zip(sound(len(names)), names, strict=True)]


def test_the_answers_of_a_model_that_is_not_listed_never_stand(todays_answers):
    with pytest.raises(InputError, match=r"answers are by tiny, and large is big-1.*key"):
        todays_answers(by_models("tiny", "tiny"))


def test_a_snapshots_answers_stand_unless_it_is_another_candidate(todays_answers):
    records = by_models("big-1-0125", "us.maker.big-1-20260101-v1:0", "big-1@001", "big-1-mini")
    assert todays_answers(records) == ["g0", "g1", "g2"]
    assert todays_answers(records, small="big-1-0125") == ["g1", "g2"]


def test_a_reference_is_not_taken_for_the_answer_of_a_call_that_failed(todays_answers):
    answered, failed = (record | {"gold": "Full."} for record in sound(2))
    records = [answered, failed | {"level": "error"}]
    assert todays_answers(records, columns={"answer": "gold"}) == ["g0"]


def test_init_says_when_it_cannot_tell_whose_the_answers_are(proposed):
    assert "names no model" in " ".join(account_of(proposed(episode(0)), max_spend=None))
    assert proposed(episode(0) | {"model_name": "tiny"}).answered_by is None


def test_one_of_several_answers_does_not_stand_at_the_price_of_all(saved):
    both = [{"role": "assistant", "content": text} for text in ("Full.", "Empty.")]
    reading = read(saved(generation("a", [USER], both, modelParameters={"n": 2})))
    assert reading.entries[0].reply is None and "one of several" in reading.notes[1]


@pytest.mark.parametrize(
    ("counts", "tokens_read"),
    [
        ({"input": 400, "output": 8, "unit": "CHARACTERS"}, None),
        ({"prompt_tokens": 100, "completion_tokens": 2, "cache_read_input_tokens": 80}, 100),
        ({"prompt_tokens": None, "completion_tokens": 2, "cached_input_tokens": 80}, None),
    ],
)
def test_todays_model_is_billed_only_by_a_true_count_of_tokens(only, counts, tokens_read):
    usage = only(generation("a", [USER], "Full.", usage=counts)).reply["usage"]
    assert usage.get("prompt_tokens") == tokens_read


@pytest.mark.parametrize(
    ("start", "end", "seconds"),
    [
        (1767261600 * 10**6, 1767261602 * 10**6, 2),
        (str(1767261600 * 10**9), str(1767261602 * 10**9), 2),
        ("2026-01-01 10:00:00 UTC", "2026-01-01T10:00:02", 2),
        ("01/02/2026 10:00", "01/02/2026 10:01", None),
        ("2026-01-01T10:00:02Z", "2026-01-01T10:00:00Z", None),
    ],
)
def test_a_calls_duration_is_read_or_its_loss_is_counted(saved, start, end, seconds):
    reading = read(saved(generation("a", [USER], "Full.", startTime=start, endTime=end)))
    assert reading.entries[0].seconds == seconds
    assert ("1 have no duration" in " ".join(reading.notes)) == (seconds is None)


def test_a_spans_kind_is_read_in_any_letter_case(only):
    traced = write.as_values({"messages": [USER]}, "Full.") | {"openinference.span.kind": "llm"}
    assert only(otlp(span("a", traced))).messages == [USER]
    capitals = write.braintrust("a", [USER], "Full.", span_attributes={"type": "LLM"})
    assert only(capitals).messages == [USER]


def test_embeddings_are_no_chats_in_langfuses_bulk_export(only):
    embedding = generation("b", "A text.", None, model=None, provided_model_name="Text-Embedding-3")
    assert only(*sound(1), embedding | {"usage": {"input": 3}}).id == "g0"


def test_tools_that_were_called_and_not_logged_are_counted(saved):
    reading = read(saved(generation("a", [USER, CALLING, RESULT], "Full.")))
    assert "1 called tools in earlier turns, but have none logged" in reading.notes[1]


@pytest.mark.parametrize(
    "record",
    [
        episode(0, "history") | {"trajectory": [{"action": "ls", "observation": "a"}]},
        episode(0, "messages") | {"trajectory_format": "mini-swe-agent-1"},
    ],
)
def test_a_folder_of_swe_agents_episodes_becomes_their_turns(tmp_path, record):
    (tmp_path / "task.traj").write_text(json.dumps(record, indent=2))
    assert list(map(answer, read(tmp_path).entries)) == [CALLED, "It holds 40."]


def test_an_episode_without_an_answer_is_counted(saved):
    reading = read(saved(episode(0), {"task_id": 1, "traj": [SYSTEM, USER]}))
    assert "1 were left out, because the agent answered no turn" in " ".join(reading.notes)


def test_counts_that_pandas_made_fractions_are_kept(only):
    counts = {"input_tokens": 40.0, "cache_read_input_tokens": 60.0, "output_tokens": 5.0}
    reply = {"content": [{"type": "text", "text": "Full."}], "stop_reason": "end_turn"}
    entry = only(generation("a", [USER], reply | {"usage": counts}))
    assert token_counts(entry.reply["usage"]) == (100, 5)


@pytest.mark.parametrize("asked", [{"request": "sent"}, {"messages": "sent.messages"}])
def test_a_reply_that_columns_names_is_by_its_own_model(saved, asked):
    reply = {"model": "tiny", "choices": [{"message": {"content": "Full."}}]}
    record = {"sent": {"model": MODEL, "messages": [USER]}, "got": reply}
    assert read(saved(record), asked | {"reply": "got"}).entries[0].model == "tiny"


def test_an_unknown_object_is_no_answer_to_a_request_that_columns_names(saved):
    record = {"sent": {"model": MODEL, "messages": [USER]}, "got": {"status": 200, "data": "a"}}
    reading = read(saved(record), {"request": "sent", "reply": "got"})
    assert reading.entries[0].reply is None and "not used" in reading.notes[1]


def test_a_large_page_of_spans_is_not_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_LINE", 300_000)
    spans = [write.braintrust(f"s{n}", [USER], "Full. " * 9000) for n in range(9)]
    (tmp_path / "page.json").write_text(json.dumps({"events": spans}))
    assert read(tmp_path / "page.json", limit=1).requests == 9
