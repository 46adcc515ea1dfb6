"""The gateway in front of models that misbehave as real ones are reported to."""

import json
import socket
import threading

import pytest
from support.gateway_mock import COSTS, Rig, asking, cascade, staged, until

from regime.gateway.health import Health
from regime.models import client, errors
from regime.models.apis import CHAT
from regime.runtime.endpoints import ModelEntry

ALWAYS_SMALL = staged(((), None, "small"))


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def chunk(finish=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("empty", "empty_reply"),
        ("filtered", "empty_reply"),
        ("cut off", "cut_off"),
        ("no alternatives", "no_logprobs"),
        ("no credit", "http_402"),
    ],
)
def test_an_unusable_reply_is_never_confident_even_with_no_fallback(rig, fault, reason):
    rig.start(fallback=None)
    rig.models.faults["small"] = fault
    headers = rig.chat().headers
    assert (headers["x-regime-action"], headers["x-regime-fallback"]) == ("large", reason)


def test_a_reply_that_stops_at_the_callers_own_limit_is_whole(rig):
    rig.start()
    rig.models.faults["small"] = "cut off"
    assert [rig.chat(max_tokens=n).headers["x-regime-action"] for n in (50, 51)] == [
        "small",
        "large",
    ]


def test_an_empty_last_reply_gives_way_to_any_other_and_is_sent_if_all_are_empty(rig):
    rig.start()
    rig.models.faults["large"] = "empty"
    assert rig.chat("hard").json["choices"][0]["message"]["content"] == "small says so"
    rig.models.faults["small"] = "empty"
    assert rig.chat().status == 200


def test_an_entrys_limit_on_tokens_is_a_ceiling(rig):
    rig.start(models={name: rig.entry(name, options={"max_tokens": 300}) for name in COSTS})
    for limit in ({"max_completion_tokens": 5}, {"max_tokens": 900}):
        rig.chat(**limit)
    sent = [{k: v for k, v in own.body.items() if "max" in k} for own in rig.models.received]
    assert sent == [{"max_tokens": 5}, {"max_tokens": 300}]


def test_geminis_delay_reaches_the_caller(rig):
    rig.start()
    rig.models.faults |= dict.fromkeys(COSTS, "Gemini's limit")
    assert rig.chat().headers["retry-after"] == "39"


def test_a_model_is_sent_what_it_takes_once_it_has_said_so(rig):
    rig.start()
    rig.models.faults["large"] = "reasons"
    for _ in range(2):
        rig.models.received.clear()
        assert rig.chat("hard", max_tokens=9, temperature=0).status == 200
    small, large = (request.body for request in rig.models.received)
    assert (small["max_tokens"], large["max_completion_tokens"]) == (9, 9)
    assert "temperature" in small and "temperature" not in large


def test_a_hung_model_is_rested_while_nobody_waits_and_comes_back(rig):
    rig.start(limits={"timeout": 0.3})
    rig.models.hold["small"] = hung = threading.Event()
    reasons = [rig.chat().headers["x-regime-fallback"] for _ in range(6)]
    assert reasons == ["timeout"] * 3 + ["resting"] * 3
    assert rig.metrics()['resting{action="small"}'] == 1
    hung.set()
    until(lambda: rig.chat().headers["x-regime-action"] == "small")


def test_a_resting_model_is_still_asked_if_no_other_can_answer(rig):
    rig.start()
    rig.models.faults |= {"small": 500, "large": 500}
    assert [rig.chat().status for _ in range(4)] == [502] * 4
    del rig.models.faults["small"]
    assert rig.chat().headers["x-regime-action"] == "small"


@pytest.mark.parametrize(
    "stream",
    [
        [chunk(role="assistant", content="")],
        [chunk("stop", role="assistant", content=""), "data: [DONE]\n\n"],
        [(": keep-alive\n\n",)],
        [(chunk(content=""),)],
        [chunk(role="assistant"), 'data: {"error": {"message": "overloaded"}}\n\n'],
    ],
)
def test_a_stream_that_has_said_nothing_falls_back(rig, stream):
    rig.start(ALWAYS_SMALL, limits={"timeout": 0.3})
    rig.models.faults["small"] = stream
    reply = rig.chat(stream=True)
    assert reply.headers["x-regime-action"] == "large" and reply.text.count('"role"') == 1


def test_an_endless_stream_ends(rig):
    rig.start(ALWAYS_SMALL, limits={"stream": 0.3})
    rig.models.faults["small"] = [(chunk(content="and "),)]
    assert "broke off (small: timeout)" in rig.chat(stream=True).text


def test_a_caller_that_stops_reading_is_let_go(rig):
    rig.start(ALWAYS_SMALL, limits={"timeout": 0.5})
    rig.models.faults["small"] = [(chunk(content="x" * 1_000_000),)]
    body = json.dumps(asking("hi") | {"stream": True})
    with socket.create_connection(("127.0.0.1", int(rig.url.split(":")[2][:-3]))) as caller:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        until(lambda: any('status="499"' in name for name in rig.metrics()))


def called(ident, name, arguments, **more):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"id": ident, "function": function, **more}])


@pytest.mark.parametrize(
    ("stream", "answer"),
    [
        ([called("a", "f", "{}", index=0), called("b", "g", "{}", index=0)], "f({})\ng({})"),
        ([called("a", "f", '{"x"'), called("a", "f", ": 1}")], 'f({"x": 1})'),
        ([called("a", "f", {"x": 1})], 'f({"x": 1})'),
        ([chunk(content=[{"type": "text", "text": "in"}]), chunk(content=" parts")], "in parts"),
        (['data: {"choices":\ndata: [{"delta": {"content": "two lines"}}]}\n\n'], "two lines"),
        ([chunk(content=word).replace("\n\n", end) for word, end in ("a\n", "b\r")], "ab"),
    ],
)
def test_a_sample_has_a_streamed_answer_whole_however_it_was_cut(rig, stream, answer):
    rig.start(ALWAYS_SMALL, sample=1, keep_text="sampled")
    rig.models.faults["small"] = [*stream, chunk("stop"), "data: [DONE]\n\n"]
    rig.chat(stream=True)
    assert rig.log("sample")[0]["calls"][0]["answer"] == answer
    assert all(path.stat().st_mode & 0o077 == 0 for path in rig.folder.glob("log/*.jsonl"))


def test_a_sample_stores_nothing_and_has_no_provider_act_again(rig):
    rig.start(sample=1)
    for effect in ({"store": True}, {"web_search_options": {}}, {"tools": [{"type": "mcp"}]}):
        rig.chat(**effect)
    skipped = [sample["skipped"] for sample in rig.log("sample")]
    assert sorted(skipped, key=str) == [None, "side_effects", "side_effects"]
    stored = [own.model for own in rig.models.received if "store" in own.body]
    assert stored == ["small"] and sorted(rig.models.asked) == ["large"] * 3 + ["small"]


def test_a_last_call_that_nothing_reads_is_streamed(rig):
    rig.start(
        staged((("small",), ("small.margin", ">", 0.5), "small"), (("large",), None, "large"))
    )
    rig.chat("hard", stream=True)
    assert [own.body.get("stream") for own in rig.models.received] == [None, True]


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("opener", ["story {}", "hello"])
def test_a_mix_draws_for_each_conversation(rig, keyed, opener):
    mix = staged(
        ((), None, "small"), ((), None, "large"), kinds={"input.text": "text"} if keyed else {}
    )
    mix["stages"][0]["stop_if"] = {"share": 0.5, "key": "input.text" if keyed else None}
    rig.start(mix)
    models = []
    for number in range(60):
        messages, took = [], []
        for text in (opener.format(number), f"about {number}", "continue"):
            messages.append({"role": "user", "content": text})
            took.append(rig.chat(messages=messages).headers["x-regime-action"])
            messages.append({"role": "assistant", "content": "So."})
        assert len(set(took[opener == "hello" :])) == 1
        models.append(took[-1])
    assert 18 <= models.count("small") <= 42


def test_requests_that_share_their_examples_draw_apart(rig):
    mix = staged(((), None, "small"), ((), None, "large"))
    mix["stages"][0]["stop_if"] = {"share": 0.5}
    rig.start(mix)
    examples = [{"role": role, "content": "2"} for role in ("user", "assistant") * 3]
    for number in range(60):
        rig.chat(messages=[*examples, {"role": "user", "content": str(number)}])
    assert 18 <= rig.models.asked.count("small") <= 42


def test_a_model_that_callers_give_up_on_is_rested():
    health = Health()
    health.answered(5)
    for waited in (9, 9, 9, 11, 11):
        health.abandoned(waited)
    assert not health.resting
    health.abandoned(11)
    assert health.resting


def test_a_value_that_is_refused_is_no_reason_to_drop_another(rig):
    rig.start(ALWAYS_SMALL)
    rig.models.faults["small"] = "reasons"
    assert rig.chat(temperature=1.5).status == 200
    rig.models.faults.clear()
    rig.chat(temperature=0.2)
    assert rig.models.received[-1].body["temperature"] == 0.2


def test_half_an_emoji_is_answered_and_logged_and_options_may_have_numbers_as_keys(rig):
    rig.models.answer = lambda *_: ("so \ud83d", 0.9)
    rig.start(keep_text="all")
    rig.state.upstreams["small"]._entries[CHAT].options["logit_bias"] = {50256: -100}
    assert rig.chat().status == 200 and rig.log()[0]["calls"][0]["answer"] == "so ?"


def test_cache_writes_long_contexts_and_tiers_are_priced():
    entry = ModelEntry(name="m", price=(2, 10, 0.2, 2.5), long_context={"above": 1000})
    details = {"cached_tokens": 500, "cache_write_tokens": 400}
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": details}
    assert entry.cost(usage) == pytest.approx((200 + 100 + 1000 + 100) / 1e6)
    longer = usage | {"prompt_tokens": 1100, "service_tier": "flex"}
    assert entry.cost(longer) == pytest.approx((2 * 1500 + 1.5 * 100) / 2e6)


def test_openrouter_must_give_the_logprobs_that_are_asked_for():
    sent = client.for_host({"logprobs": True, "provider": {"sort": "price"}}, "openrouter.ai")
    assert sent["provider"] == {"require_parameters": True, "sort": "price"}
    said = '{"error": {"message": "No endpoints found that can handle the requested parameters."}}'
    assert (error := errors.error(404, {}, said)).of_the_request and error.field == "logprobs"


def test_a_controller_that_retrieves_is_not_served_by_the_plain_model(rig):
    models = {name: rig.entry("small") for name in ("direct", "retrieve")}
    controller = cascade("direct.margin", run=("direct",), actions=("direct", "retrieve"))
    with pytest.raises(ValueError, match="retrieves nothing"):
        rig.start(controller, models=models, fallback=None)


def test_a_search_is_not_repeated_when_its_connection_drops(rig):
    rig.start()
    rig.models.faults["large"] = "disconnects"
    assert (rig.chat(web_search_options={}).status, rig.models.asked) == (502, ["large"])
