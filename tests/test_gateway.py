"""What a caller sees: the official client, through the controller, to mock models."""

import json
import threading

import openai
import pytest
from pydantic import BaseModel
from support.gateway_mock import COSTS, USAGE, Rig, asking, cascade, staged, until

import regime
from regime.models.apis import CHAT

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "strict": True,
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
        },
    }
]
LADDER = staged(
    (["small"], ("small.margin", ">", 0.5), "small"),
    (["medium"], ("medium.margin", ">", 0.5), "medium"),
    ([], None, "large"),
    actions=("small", "medium", "large"),
)
BY_LENGTH = cascade("input.words", 3, run=(), actions=("large", "small"))


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture(scope="module")
def client():
    with openai.OpenAI(api_key="callers-key", max_retries=0) as client:
        yield lambda rig: client.with_options(base_url=rig.url)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("question", "path"),
    [("easy", ["small"]), ("hard", ["small", "medium"]), ("hardest", ["small", "medium", "large"])],
)
def test_a_request_pays_for_its_own_path_only(rig, client, question, path, stream):
    rig.start(LADDER)
    raw = client(rig).chat.completions.with_raw_response.create(**asking(question), stream=stream)
    choices = [part.choices[0] for part in (raw.parse() if stream else [raw.parse()])]
    said = "".join((c.delta if stream else c.message).content or "" for c in choices)

    assert said == f"{path[-1]} says so"
    assert not any(choice.logprobs for choice in choices)
    assert rig.models.asked == path == raw.headers["x-regime-path"].split(",")
    assert raw.headers["x-regime-action"] == path[-1]
    (record,) = rig.log()
    assert record["id"] == raw.headers["x-regime-id"]
    assert record["controller"] == regime.Controller.load(rig.folder / "controller.json").id
    assert record["cost"] == pytest.approx(sum(COSTS[model] for model in path))
    assert [(c["action"], c["model"], c["output_tokens"]) for c in record["calls"]] == [
        (model, f"{model}-model-2026", 50) for model in path
    ]
    assert record["signals"]["small.margin"] == pytest.approx(0.9 if question == "easy" else 0.1)
    still_streaming = COSTS["large"] * (stream and "large" in path)
    assert float(raw.headers["x-regime-cost"]) == pytest.approx(record["cost"] - still_streaming)


def test_bodies_are_forwarded_untouched_but_for_model_and_logprobs(rig):
    rig.start()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2_000_000}}
    body = asking([{"type": "text", "text": "hard é 日本"}, image])
    body |= {"seed": 2**63 - 1, "stop": None, "vendor": {"x": [1.5, None]}, "tool_choice": "none"}
    reply = rig.send("/v1/chat/completions", body)

    first, second = (request.body for request in rig.models.received)
    assert first == body | {"model": "small-model", "logprobs": True, "top_logprobs": 5}
    assert second == body | {"model": "large-model"}
    assert reply.json["vendor"] == "kept"
    assert rig.log()[0]["signals"]["input.words"] == 3


def test_a_models_options_apply_as_in_a_study(rig):
    small = rig.entry("small", options={"temperature": None, "logprobs": None})
    large = rig.entry("large", options={"temperature": 0, "top_logprobs": 3})
    rig.start(BY_LENGTH, models={"small": small, "large": large}, sample=1)
    assert rig.chat(model="large", temperature=1).status == rig.chat(temperature=1).status == 200
    rig.stop()
    sent = [
        [r.body.get(key) for key in ("temperature", "top_logprobs")] for r in rig.models.received
    ]
    assert sent == [[0, None], [None, None], [0, 3]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("question", ["easy", "hard"])
@pytest.mark.parametrize("top", [0, 2, 12])
def test_a_caller_gets_the_logprobs_that_it_asked_for(rig, client, question, top, stream):
    rig.start(sample=1)  # so that the last call has ours added too
    wanted = asking(question) | {"logprobs": True, "top_logprobs": top}
    if stream:
        with client(rig).chat.completions.stream(**wanted) as events:
            reply = events.get_final_completion()
    else:
        reply = client(rig).chat.completions.create(**wanted)
    (token,) = reply.choices[0].logprobs.content
    assert len(token.top_logprobs) == top


@pytest.mark.parametrize("question", ["easy", "hard"])
def test_a_stream_has_usage_only_if_asked(rig, client, question):
    rig.start()
    create = client(rig).chat.completions.create
    assert all(c.choices and not c.usage for c in create(**asking(question), stream=True))
    *_, last = create(**asking(question), stream=True, stream_options={"include_usage": True})
    assert last.usage.model_dump(exclude_none=True) == USAGE


def test_the_last_call_streams_as_it_comes(rig, client):
    rig.start()
    rig.models.hold["large"] = rest = threading.Event()
    stream = client(rig).chat.completions.create(**asking("hard"), stream=True)
    pieces = (chunk.choices[0].delta.content or "" for chunk in stream)
    assert next(filter(None, pieces)) == "lar"
    rest.set()
    assert "".join(pieces) == "ge says so"


def test_structured_output_is_parsed_and_an_abstention_is_its_refusal(rig, client):
    class City(BaseModel):
        name: str

    rig.start(cascade(actions=("small", "abstain")), abstain="Ask a person.")
    rig.models.answer = lambda _, question: ('{"name": "Oslo"}', 0.1 if "hard" in question else 0.9)
    chat = client(rig).chat.completions
    assert (
        chat.parse(**asking("easy"), response_format=City).choices[0].message.parsed.name == "Oslo"
    )
    assert chat.parse(**asking("hard"), response_format=City).choices[0].message.refusal
    assert chat.create(**asking("hard")).choices[0].message.content == "Ask a person."
    with chat.stream(**asking("hard")) as events:
        assert events.get_final_completion().choices[0].message.content == "Ask a person."
    assert [(r["action"], r["cost"]) for r in rig.log()[1:]] == [("abstain", COSTS["small"])] * 3


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "controller", [cascade("small.tool_calls"), BY_LENGTH], ids=["read", "unread"]
)
def test_a_tool_loop_stays_with_its_model(rig, client, controller, stream):
    rig.start(controller)
    chat, wanted = client(rig).chat.completions, asking("weather?") | {"tools": TOOLS}
    if stream:
        with chat.stream(**wanted) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = chat.create(**wanted).choices[0].message
    (call,) = message.tool_calls
    assert json.loads(call.function.arguments) == {"city": "Oslo"}

    wanted["messages"] += [
        message.model_dump(),
        {"role": "tool", "tool_call_id": call.id, "content": "rain"},
    ]
    assert chat.create(**wanted).choices[0].message.content == "small says so"
    assert [record["route"] for record in rig.log()] == ["controller", "session"]


def test_a_session_keeps_its_model_over_a_failed_turn_and_moves_only_up(rig):
    rig.start()

    def action(question, session):
        return rig.chat(question, {"x-regime-session": session}).headers["x-regime-action"]

    assert [action("hard", "bo"), action("easy", "bo")] == ["large"] * 2
    assert rig.models.asked == ["small", "large", "large"]
    assert action("easy", "ann@example.org") == "small"
    rig.models.faults["small"] = 500
    assert action("easy", "ann@example.org") == "large"
    rig.models.faults.clear()
    turns = [action(question, "ann@example.org") for question in ("easy", "hard", "easy")]
    assert turns == ["small", "large", "large"]
    sessions = [record["session"] for record in rig.log()]
    assert len(set(sessions)) == 2
    assert "ann" not in str(sessions)


@pytest.mark.parametrize("limits", [{"sessions": 1}, {"session_idle": 1e-9}])
def test_sessions_are_forgotten_at_the_limits(rig, limits):
    rig.start(limits=limits)
    for question, session in (("easy", "a"), ("easy", "b"), ("hard", "a")):
        reply = rig.chat(question, {"x-regime-session": session})
    assert reply.headers["x-regime-action"] == "large"


def test_a_named_model_is_called_directly(rig, client):
    rig.start(sample=1)
    for name in ("small", "small-model"):
        assert rig.chat("hard", model=name).headers["x-regime-action"] == "small"
    assert not any("logprobs" in request.body for request in rig.models.received)
    rig.models.faults["small"] = 503
    assert rig.chat(model="small").status == 502
    with pytest.raises(openai.NotFoundError, match="regime, small"):
        client(rig).chat.completions.create(**asking("easy") | {"model": "other"})
    assert [m.id for m in client(rig).models.list()] == ["regime", "small", "medium", "large"]
    assert client(rig).models.retrieve("regime").id == "regime"
    assert {(record["route"], record["sampled"]) for record in rig.log()} == {("direct", False)}


def test_a_caller_sends_its_own_signals(rig):
    rig.start(cascade("input.tier", 1, run=()))

    def ask(given):
        return rig.chat(headers={"x-regime-signals": given})

    assert ask('{"input.tier": 2}').headers["x-regime-action"] == "small"
    assert ask('{"Input.Tier": 0}').headers["x-regime-action"] == "large"
    assert ask('{"input.tier": null}').status == 200
    assert rig.metrics()['missing_signals_total{signal="input.tier"}'] == 1
    for given, cause in [
        ("{}", "reads input.tier"),
        ("tier=2", "not valid JSON"),
        ('{"input.tier": "gold"}', "not a number"),
        ('{"input.tier": 2, "small.margin": 1}', "must be named input."),
    ]:
        reply = ask(given)
        assert reply.status == 400
        assert cause in reply.json["error"]["message"]
    assert len(rig.models.asked) == 3


@pytest.mark.parametrize("pair", ["small+medium", "medium+small"])
def test_two_models_agree_by_the_files_scorer(rig, pair):
    actions = ("small", "medium", "large")
    rig.start(cascade(f"{pair}.agree", run=actions[:2], actions=actions), choices=["yes", "no"])
    said = {"small": "Yes.", "medium": "I would say {}", "large": "no"}
    rig.models.answer = lambda model, question: (said[model].format(question), 0.9)
    assert rig.chat("yes").headers["x-regime-action"] == "small"
    assert rig.chat("no").headers["x-regime-action"] == "large"
    assert not any("logprobs" in request.body for request in rig.models.received)


def test_a_random_mix_keeps_its_shares(rig):
    mix = staged(([], None, "small"), ([], None, "large"))
    mix["stages"][0]["stop_if"] = {"share": 0.25}
    rig.start(mix)
    for _ in range(40):
        rig.chat()
    assert len(rig.models.asked) == 40
    assert 8 <= rig.models.asked.count("small") <= 12


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("controller", [cascade(), BY_LENGTH], ids=["read", "unread"])
def test_a_failed_model_goes_to_the_fallback(rig, controller, stream):
    rig.start(controller)
    faults = {status: f"http_{status}" for status in (401, 404, 429, 500, 503)}
    faults |= {
        "not JSON": "broken_reply",
        "no choices": "broken_reply",
        "disconnects": "unreachable",
        "LiteLLM's wrong key": "http_401",
        "LiteLLM's wrong model": "http_404",
        "Gemini's wrong key": "http_401",
    }
    for fault, reason in faults.items():
        rig.models.faults["small"] = fault
        reply = rig.chat(stream=stream)
        assert (reply.status, reply.headers["x-regime-action"]) == (200, "large")
        assert reply.headers["x-regime-fallback"] == reason
        rig.state.upstreams["small"].health[CHAT].answered()  # or it would be rested
    assert rig.metrics()['fallbacks_total{reason="broken_reply"}'] == 2
    for record, reason in zip(rig.log(), faults.values(), strict=True):
        assert record["fallback"] == reason
        assert [call["error"] for call in record["calls"]] == [reason, None]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("no logprobs", "no_logprobs"),
        ("refuses logprobs", "no_logprobs"),
        ("odd logprobs", "broken_reply"),
    ],
)
def test_a_reply_that_cannot_be_judged_is_not_accepted(rig, fault, reason, caplog):
    rig.start()
    rig.models.faults["small"] = fault
    headers = rig.chat().headers
    assert (headers["x-regime-action"], headers["x-regime-fallback"]) == ("large", reason)
    rig.chat()
    assert caplog.messages.count(f"Falling back: small: {reason}.") == 1


def test_a_slow_model_times_out(rig):
    rig.start(limits={"timeout": 1})
    rig.models.hold["small"] = threading.Event()
    assert rig.chat().headers["x-regime-fallback"] == "timeout"
    until(lambda: rig.models.hung_up == ["small"])


def test_when_the_fallback_is_down_a_reply_in_hand_answers_or_else_an_error(rig, monkeypatch):
    monkeypatch.setenv("LARGE_KEY", "upstream-secret")
    models = {"small": rig.entry("small"), "large": rig.entry("large", api_key_env="LARGE_KEY")}
    rig.start(models=models)
    rig.models.faults["large"] = 401
    reply = rig.chat("hard")
    assert reply.json["choices"][0]["message"]["content"] == "small says so"
    assert rig.models.asked == ["small", "large"]

    rig.models.faults["small"] = 500
    reply = rig.chat()
    assert reply.status == 502
    assert "upstream-secret" not in reply.text
    rig.models.faults["large"] = 429
    reply = rig.chat()
    assert (reply.status, reply.headers["retry-after"]) == (429, "7")
    assert [(r["action"], r["status"]) for r in rig.log()] == [
        ("small", 200),
        (None, 502),
        (None, 429),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_goes_on_to_the_next_model_and_comes_back_if_all_refuse(rig, stream):
    rig.start()
    rig.models.faults["small"] = 400
    assert rig.chat(stream=stream).headers["x-regime-action"] == "large"
    rig.models.faults["large"] = 400
    reply = rig.chat(stream=stream)
    assert (reply.status, reply.json["error"]["type"]) == (400, "upstream")
    rig.models.faults["small"] = 429
    assert rig.chat(stream=stream).status == 429  # trying again would work


def test_an_error_that_comes_back_does_not_quote_our_key(rig, monkeypatch):
    monkeypatch.setenv("KEY", "upstream-secret")
    rig.start(models={name: rig.entry(name, api_key_env="KEY") for name in COSTS})
    rig.models.faults |= {"small": 400, "large": 400}
    assert rig.chat().json["error"]["message"] == "status 400 for Bearer [key]"


def test_a_server_that_refuses_our_count_of_a_streams_tokens_still_streams(rig):
    rig.start()
    rig.models.faults["large"] = "refuses stream_options"
    reply = rig.chat("hard", stream=True)
    assert (reply.status, reply.headers["x-regime-path"]) == (200, "small,large")
    assert reply.text.endswith("[DONE]\n\n")
    assert (
        rig.chat(model="large", stream=True, stream_options={"include_usage": True}).status == 422
    )


def test_a_stream_that_breaks_off_is_an_error_and_no_short_answer(rig, client):
    rig.start()
    rig.models.faults["large"] = "breaks off"
    with pytest.raises(openai.APIError, match="broke off"):
        list(client(rig).chat.completions.create(**asking("hard"), stream=True))
    assert rig.log()[0]["error"] == "broken_reply"


def test_an_unknown_cost_is_never_zero(rig):
    rig.start()
    rig.models.faults["small"] = "no usage"
    assert rig.chat().headers["x-regime-cost"] == "nan"
    assert rig.metrics()['unpriced_calls_total{action="small"}'] == 1
    assert rig.log()[0]["calls"][0]["cost"] is None
