"""The gateway in Responses and Messages, with their makers' clients unchanged."""

import json
import threading

import agents
import anthropic
import openai
import pandas as pd
import pytest
from support.gateway_mock import PRICES, Rig, cascade, staged, until
from support.projects import TO_OUTCOMES, make_project, run_stages
from support.protocol_mock import LOGPROBS, Providers

from regime import InputError
from regime.audit.conversation import as_text, turns
from regime.importers.sources.reading import read
from regime.models.apis import APIS
from regime.models.errors import CallError

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CHATTY = cascade("small.chars", 12)  # reads no logprobs
BY_LENGTH = staged(((), ("input.words", "<=", 1), "small"), ((), None, "large"))
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
CONVERSATION = {
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}},
                {"type": "text", "text": "Where is this?"},
            ],
        },
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [
                {
                    "id": "c1",
                    "type": "function",
                    "function": {"name": "look", "arguments": '{"at": 1}'},
                }
            ],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Oslo"},
        {"role": "user", "content": "And is it cold there?"},
    ],
    "max_tokens": 99,
    "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
}
both = pytest.mark.parametrize("api", ["responses", "messages"])
streams = pytest.mark.parametrize("stream", [False, True])


def answer(model, question):
    """Small has less to say, and is less sure, when a question is hard."""
    return ("No", 0.1) if model == "small" and "hard" in question else (f"{model} says so", 0.9)


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, Providers()) as rig:
        rig.models.answer = answer
        yield rig


def gpt(rig, key="caller"):
    return openai.OpenAI(base_url=rig.url, api_key=key, max_retries=0)


def claude(rig, key="caller"):
    return anthropic.Anthropic(base_url=rig.url.removesuffix("/v1"), api_key=key, max_retries=0)


def ask(rig, api, given, stream=False, key="caller", **more):
    """The final reply, as the client puts it together."""
    if api == "responses":
        client, more = gpt(rig, key).responses, {"input": given} | more
    else:
        said = [{"role": "user", "content": given}] if isinstance(given, str) else given
        client, more = claude(rig, key).messages, {"messages": said, "max_tokens": 99} | more
    if not stream:
        return client.create(**{"model": "regime"} | more)
    with client.stream(**{"model": "regime"} | more) as events:
        return events.get_final_response() if api == "responses" else events.get_final_message()


def text(reply):
    return reply.output_text if hasattr(reply, "output") else reply.content[-1].text


@both
@streams
def test_a_cascade_answers_in_the_callers_protocol_and_pays_for_the_cache(rig, api, stream):
    models = {name: rig.entry(name, price=[*price, 0.5, 4]) for name, price in PRICES.items()}
    rig.start(cascade() if api == "responses" else CHATTY, models=models, sample=1)
    easy, hard = (ask(rig, api, question, stream) for question in ("easy", "hard"))
    assert (text(easy), text(hard)) == ("small says so", "large says so")
    assert hard.usage.output_tokens == easy.usage.output_tokens == 50
    if api == "responses":
        assert not easy.output[0].content[0].logprobs + hard.output[0].content[0].logprobs
    small, large = (
        (10 * fresh + 60 * 0.5 + 30 * 4 + 50 * out) / 1e6 for fresh, out in ((1, 2), (10, 20))
    )
    assert [own["cost"] for own in rig.log()] == pytest.approx([small, small + large])
    if api == "responses":  # of the discarded answer and the sample, nothing is left
        assert set(rig.models.stored) == {easy.id, hard.id}
        assert [name.split("_")[1] for name in rig.models.deleted] == ["small"]


@both
def test_a_replay_gives_what_the_model_gave(rig, api):
    rig.start(cascade("small.chars", 0))
    more = {
        "reasoning": {"effort": "low"},
        "tools": [{"type": "function", "name": "w", "parameters": SCHEMA}],
    }
    if api == "messages":
        more = {"thinking": {"type": "adaptive"}, "tools": [{"name": "w", "input_schema": SCHEMA}]}
    thought, call = (
        getattr(reply := ask(rig, api, "easy", True, **more), "output", None) or reply.content
    )
    assert "stream" not in rig.models.received[0].body
    if api == "responses":
        assert (thought.summary[0].text, call.arguments) == ("Hm.", '{"city": "Oslo"}')
        events = list(gpt(rig).responses.create(model="regime", input="easy", stream=True, **more))
        assert [own.sequence_number for own in events] == list(range(len(events)))
    else:
        assert (thought.thinking, thought.signature, call.input) == (
            "Hm.",
            "sig_small_1",
            {"city": "Oslo"},
        )


@streams
@pytest.mark.parametrize("chained", [False, True])
def test_the_agents_sdk_keeps_its_model_through_a_tool_loop(rig, stream, chained):
    @agents.function_tool
    def weather(city: str) -> str:
        return f"cold in {city}"

    async def run():
        async with openai.AsyncOpenAI(base_url=rig.url, api_key="caller") as client:
            settings = agents.ModelSettings(reasoning={"effort": "low"})
            model = agents.OpenAIResponsesModel("regime", client)
            agent = agents.Agent("a", tools=[weather], model=model, model_settings=settings)
            more = {
                "auto_previous_response_id": chained,
                "run_config": agents.RunConfig(tracing_disabled=True),
            }
            if not stream:
                return await agents.Runner.run(agent, "hard", **more)
            result = agents.Runner.run_streamed(agent, "hard", **more)
            assert [own async for own in result.stream_events()]
            return result

    rig.start(cascade("small.chars", 5))  # which would pass the last turn on
    assert rig.run(run()).final_output == "No"
    assert rig.models.asked == ["small"] * 3


@streams
@pytest.mark.parametrize("thinking", ["adaptive", "disabled"])
def test_a_tool_loop_in_messages_survives_restarts(rig, stream, thinking):
    said = [{"role": "user", "content": "easy"}]
    more = {"tools": [{"name": "w", "input_schema": SCHEMA}], "thinking": {"type": thinking}}
    rig.start(BY_LENGTH)
    while (reply := ask(rig, "messages", said, stream, **more)).stop_reason == "tool_use":
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "cold"}
        said += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]
        rig.stop()
        rig.start(staged(((), None, "large")))
    assert rig.models.asked == ["small"] * 3


def test_a_second_replica_knows_the_holder_and_no_other_model_is_asked(rig):
    rig.start(BY_LENGTH, sample=1)
    one = gpt(rig)
    rig.start(BY_LENGTH, sample=1)
    first = one.responses.create(model="regime", input="easy")
    later = {"previous_response_id": first.id}
    assert text(ask(rig, "responses", "and a long one", **later)) == "small says so"
    referred = [
        {"type": "item_reference", "id": first.output[0].id},
        {"role": "user", "content": "a b"},
    ]
    for _ in range(2):  # large refuses small's stored answer, and is not asked a second time
        assert text(ask(rig, "responses", referred)) == "small says so"
    assert gpt(rig).responses.retrieve(first.id).id == first.id
    rig.models.faults["small"] = 500
    with pytest.raises(openai.InternalServerError):
        ask(rig, "responses", "and a long one", **later)
    assert sorted(str(own["skipped"]) for own in rig.log("sample")) == [
        "None",
        *["state"] * 3,
        "unanswered",
    ]
    assert rig.models.asked.count("large") == 2


def test_state_from_elsewhere_goes_to_the_baseline_first_and_is_counted(rig):
    rig.start(
        BY_LENGTH | {"goal": {"kind": "max_drop", "limit": 0.1, "baseline": "large"}},
        fallback="medium",
    )
    elsewhere = openai.OpenAI(base_url=rig.upstream, api_key="k").responses.create(
        model="small-model", input="a"
    )
    assert gpt(rig).responses.retrieve(elsewhere.id).id == elsewhere.id
    assert text(ask(rig, "responses", "b", previous_response_id=elsewhere.id)) == "small says so"
    assert rig.models.asked[1] == "large"
    for _ in range(4):  # which rests no model
        with pytest.raises(openai.NotFoundError, match="resp_none"):
            ask(rig, "responses", "b", previous_response_id="resp_none")
    made = gpt(rig).conversations.create()
    assert {text(ask(rig, "responses", "b", conversation=made.id)) for _ in range(2)} == {
        "large says so"
    }
    assert [own["fallback"] for own in rig.log()] == ["unknown_state"] * 6 + [None]


@both
def test_what_a_provider_does_is_never_done_twice(rig, api):
    search = (
        {"type": "web_search"}
        if api == "responses"
        else {"type": "web_search_20250305", "name": "s"}
    )
    rig.start(CHATTY, sample=1, limits={"timeout": 0.3})
    assert text(ask(rig, api, "hard", tools=[search])) == "large says so"
    rig.models.hold["large"] = threading.Event()
    with pytest.raises(
        (openai.InternalServerError, anthropic.InternalServerError), match="timeout"
    ):
        ask(rig, api, "hard", tools=[search])
    assert [own["fallback"] for own in rig.log()] == ["side_effects"] * 2
    assert rig.models.searches == ["large"] * 2


@both
def test_a_stream_falls_back_until_its_first_words_and_then_ends_in_an_error(rig, api):
    rig.start(BY_LENGTH)
    rig.models.faults["small"] = "breaks at once"
    assert text(ask(rig, api, "easy", True)) == "large says so"
    until(lambda: api == "messages" or rig.models.deleted)
    rig.models.faults["small"] = "breaks off"
    with pytest.raises((openai.APIError, anthropic.APIError), match="broke off"):
        ask(rig, api, "easy", True)


def test_keys_and_errors_are_in_each_protocols_own_form(rig, monkeypatch):
    monkeypatch.setenv("REGIME_API_KEY", "ours")
    monkeypatch.setenv("THEIRS", "theirs")
    models = {name: rig.entry(name, api_key_env="THEIRS") for name in PRICES}
    rig.start(BY_LENGTH, models=models, limits={"body_mb": 0.01})
    ask(rig, "responses", "easy", key="ours")
    ask(
        rig,
        "messages",
        "easy",
        key="ours",
        extra_headers={"anthropic-beta": "b", "x-other": "ours"},
    )
    first, second = (own.headers for own in rig.models.received)
    assert (first["authorization"], second["x-api-key"], second["anthropic-beta"]) == (
        "Bearer theirs",
        "theirs",
        "b",
    )
    assert "ours" not in str([*first.values(), *second.values()])
    assert claude(rig, "ours").messages.count_tokens(
        model="regime", messages=[{"role": "user", "content": "a"}]
    ).input_tokens == len("large-model")
    assert claude(rig, "ours").models.list().data[0].id == "regime"

    def refused(given="easy", key="ours", **more):
        with pytest.raises(anthropic.APIStatusError) as caught:
            ask(rig, "messages", given, key=key, **more)
        assert caught.value.body["type"] == "error"
        return caught.value.body["error"]["type"]

    assert refused(key="wrong") == "authentication_error"
    assert refused("long" * 9000) == "request_too_large"
    assert refused(model="huge") == "not_found_error"
    assert refused([{"role": "user", "content": [7]}]) == "invalid_request_error"
    rig.models.faults = dict.fromkeys(PRICES, 429)
    assert refused() == "rate_limit_error"
    with pytest.raises(openai.BadRequestError, match="cannot be routed"):
        ask(rig, "responses", "easy", key="ours", background=True)


def test_one_conversation_has_the_same_signals_and_page_in_all_three(rig):
    rig.start(BY_LENGTH, keep_text="all")
    for api in APIS.values():
        assert (
            rig.send(f"/v1{api.path}", api.request(CONVERSATION | {"model": "regime"})).status
            == 200
        )
    chat, *others = rig.log()
    assert chat["signals"]["input.turns"] == 2
    for own in others:
        assert own["signals"] == chat["signals"]
        assert as_text(turns(own["prompt"]["messages"])) == as_text(
            turns(chat["prompt"]["messages"])
        )
        assert {key: own["prompt"][key] for key in ("max_tokens", "response_format")} == {
            key: CONVERSATION[key] for key in ("max_tokens", "response_format")
        }


def test_an_entrys_options_are_respelt_and_leave_the_callers_format(rig):
    options = {"reasoning_effort": "low", "verbosity": "low", "max_tokens": 20}
    rig.start(BY_LENGTH, models={name: rig.entry(name, options=options) for name in PRICES})
    form = {"type": "json_schema", "schema": SCHEMA}
    ask(rig, "responses", "easy", text={"format": form | {"name": "n"}}, include=[LOGPROBS])
    ask(rig, "messages", "easy", output_config={"format": form})
    first, second = (own.body for own in rig.models.received)
    assert (first["text"].keys(), first["max_output_tokens"]) == ({"format", "verbosity"}, 20)
    assert (second["output_config"], second["max_tokens"]) == (
        {"format": form, "effort": "low"},
        20,
    )


def test_a_controller_that_needs_logprobs_is_not_served_without_them(rig):
    with pytest.raises(InputError, match="`api: messages` has none"):
        rig.start(models={name: rig.entry(name, api="messages") for name in PRICES})
    rig.start()
    assert text(ask(rig, "messages", "easy")) == "large says so"
    assert (rig.log()[0]["fallback"], rig.models.asked) == ("no_logprobs", ["large"])


@both
@streams
def test_an_abstention_is_a_reply_or_a_refusal(rig, api, stream):
    rig.start(staged(((), None, "abstain"), actions=("large", "abstain")), abstain="No idea.")
    assert text(ask(rig, api, "easy", stream)) == "No idea."
    form = {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}
    if api == "responses":
        assert ask(rig, api, "easy", stream, text=form).output[0].content[0].refusal == "No idea."
    else:
        assert (
            ask(rig, api, "easy", stream, output_config=form).stop_details.explanation == "No idea."
        )


@both
def test_a_grader_in_that_protocol_grades_its_samples(rig, cli, api):
    def grading(model, question):
        grade = "correct" if "large says" in question else "incorrect"
        return (
            (json.dumps({"reason": "So.", "grade": grade}), 0.9)
            if model == "medium"
            else answer(model, question)
        )

    rig.models.answer = grading
    rig.start(
        BY_LENGTH,
        models={name: rig.entry(name, api=api) for name in PRICES},
        sample=1,
        grader="medium",
    )
    for stream in (False, True):
        ask(rig, api, "easy", stream)
    thought = {"type": "thinking", "thinking": "", "signature": "large"}
    ask(
        rig,
        "messages",
        [{"role": "assistant", "content": [thought]}, {"role": "user", "content": "a"}],
    )
    rig.stop()
    stored = set(rig.models.stored)
    assert not cli(
        "import", "gateway", rig.folder / "gateway.yaml", "--out", rig.folder / "t.parquet"
    )[0]
    table = pd.read_parquet(rig.folder / "t.parquet")
    assert (table["small.correct"].tolist(), table["large.correct"].tolist()) == ([0, 0], [1, 1])
    assert set(rig.models.stored) == stored


@both
def test_a_log_of_it_is_studied_on_models_that_speak_only_it(rig, tmp_path, api):
    def logged(number):
        asked = [*CONVERSATION["messages"][:-1], {"role": "user", "content": f"easy {number}"}]
        body = APIS[api].request(CONVERSATION | {"model": "large-model", "messages": asked})
        if api == "messages":
            body["system"][0]["cache_control"], body["thinking"] = (
                {"type": "ephemeral"},
                {"type": "adaptive"},
            )
        return {"request": body, "response": rig.send(f"/v1/{api}", body).json}

    rig.start()
    (tmp_path / "log.jsonl").write_text("\n".join(json.dumps(logged(n)) for n in range(4)))
    sent, stored = rig.models.received[-1].body, set(rig.models.stored)
    rig.models.received.clear()
    study = {"kind": "questions", "source": str(tmp_path / "log.jsonl"), "answered_by": "large"}
    study |= {"candidates": ["small", "large"], "scorer": {"grader": "medium", "against": "large"}}
    models = {name: rig.entry(name, api=api) for name in PRICES}
    project = make_project(tmp_path / "p", "mine", study, models=models)
    rig.models.answer = lambda model, _: (
        json.dumps({"reason": "So.", "better": "neither"}) if model == "medium" else "Yes",
        0.9,
    )
    run_stages(project, TO_OUTCOMES)
    table = project.read("mine", "outcomes")
    assert table["small.correct"].tolist() == [1] * 4
    assert (table["large.cost"] / table["small.cost"]).tolist() == pytest.approx([10] * 4)
    assert ("small.margin" in table) == (api == "responses")
    same = {
        "input",
        "messages",
        "system",
        "thinking",
        "text",
        "output_config",
        "max_tokens",
        "max_output_tokens",
    } & sent.keys()
    again = [
        own.body
        for own in rig.models.received
        if own.model == "small" and "easy 3" in str(own.body)
    ]
    assert {key: again[-1][key] for key in same} == {key: sent[key] for key in same}
    assert "large" not in rig.models.asked
    assert set(rig.models.stored) == stored


def test_an_anthropic_batch_is_joined_with_its_results(tmp_path):
    params = APIS["messages"].request(CONVERSATION | {"model": "m"})
    said = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Yes"}]}
    said |= {
        "stop_reason": "max_tokens",
        "usage": {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": 2},
    }
    (tmp_path / "in.jsonl").write_text(json.dumps({"custom_id": "a", "params": params}))
    (tmp_path / "out.jsonl").write_text(
        json.dumps({"custom_id": "a", "result": {"type": "succeeded", "message": said}})
    )
    (entry,) = read(tmp_path).entries
    assert as_text(turns(entry.messages)) == as_text(turns(CONVERSATION["messages"]))
    assert (entry.reply["usage"]["prompt_tokens"], entry.reply["choices"][0]["finish_reason"]) == (
        10,
        "length",
    )


def test_a_result_with_a_picture_and_a_remark_stays_with_its_model(rig):
    rig.start(BY_LENGTH, keep_text="all")
    said, tools = [{"role": "user", "content": "easy"}], [{"name": "w", "input_schema": SCHEMA}]
    reply = ask(rig, "messages", said, tools=tools)
    picture = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    }
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": [picture]}
    remark = {"type": "text", "text": "and be quick about it"}
    said += [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [result, remark]},
    ]
    ask(rig, "messages", said, tools=tools)
    assert rig.models.asked == ["small"] * 2
    assert (
        rig.log()[1]["prompt"]["messages"][2]["content"]
        == CONVERSATION["messages"][1]["content"][:1]
    )


@pytest.mark.parametrize(
    ("api", "body"),
    [
        (
            "responses",
            {
                "input": [
                    {
                        "type": "additional_tools",
                        "tools": [{"type": "mcp", "authorization": "secret"}],
                    }
                ]
            },
        ),
        ("responses", {"input": "a", "tools": [{"type": "mcp", "authorization": "secret"}]}),
        ("messages", {"mcp_servers": [{"authorization_token": "secret"}]}),
        ("messages", {"thread": {"type": "create"}}),
        ("messages", {"max_tokens": 0}),
    ],
)
def test_what_may_not_be_repeated_is_known_and_its_tokens_are_not_logged(api, body):
    body = {"messages": [{"role": "user", "content": "a"}]} | body
    assert APIS[api].acts(body)
    assert "secret" not in str(APIS[api].as_chat(body))


def test_an_error_event_that_blames_the_request_is_no_failure_of_the_model():
    error = {"code": "invalid_prompt", "message": "Not that."}
    event = json.dumps({"type": "response.failed", "response": {"error": error}}).encode()
    with pytest.raises(CallError) as caught:
        APIS["responses"].assembly({}, text=False).add(event)
    assert (caught.value.of_the_request, caught.value.message) == (True, "Not that.")


def test_a_stated_saving_allows_for_the_cache_that_the_baseline_would_have_used(rig, cli):
    models = {
        name: rig.entry(name, price=[one, two, one / 10, one])
        for name, (one, two) in PRICES.items()
    }
    rig.start(
        BY_LENGTH | {"goal": {"kind": "max_drop", "limit": 0.1, "baseline": "large"}}, models=models
    )
    ask(rig, "messages", "easy")
    (call,) = rig.log()[0]["calls"]
    assert call["cached"] == {"cached_tokens": 60, "cache_write_tokens": 30}
    cli("monitor", rig.folder / "gateway.yaml", "--out", rig.folder)
    money = json.loads((rig.folder / "monitor.json").read_text())["money"]
    assert money["baseline"] == pytest.approx(10 * call["cost"])
