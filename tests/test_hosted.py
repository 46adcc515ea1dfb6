"""The client against hosted models: dialects, keys, bad replies and spending."""

import json
import socket

import pytest
from support.hosted import KEY, LITELLM, completion, error, hosting
from support.printed import numbers_in

from regime import InputError, storage
from regime.audit.judging.judge import GRADER, NOT_ASKED, Answered, Judge
from regime.generation.cache import Cache
from regime.generation.client import Client
from regime.generation.requests import ModelRequest
from regime.generation.server import command
from regime.generation.settings import Model, Serving, StudyPlan
from regime.generation.spending import Budget, usage
from regime.models.client import proxy_for
from regime.studies.download import read_bytes

PRICE = [10, 100]
EACH = (100 * 10 + 10 * 100) / 1e6  # what a reply of the test server costs at that price


def ask(folder, server, count=8, budget=None, sampling=None, serving=None, **entry):
    model = Model(**{"name": server.models[0], "base_url": server.url, **entry})
    sampling = {"max_tokens": 20, **(sampling or {})}
    requests = [ModelRequest(model, f"question {n}", sampling=sampling) for n in range(count)]
    with Client(Cache(folder), Serving(**serving or {}), folder, budget).session() as client:
        return client.ask(requests, "test")


def test_openai_refuses_nothing_that_a_chat_model_is_sent(tmp_path):
    with hosting("gpt") as server:
        replies = ask(tmp_path, server)
    assert len(server.asked) == len(server.paid) == 8 and replies[0]["model"] == "gpt-2024-07-18"
    assert server.asked[0]["logprobs"] and server.asked[0]["temperature"] == 0


def test_a_reasoning_models_dialect_is_learnt_once_and_told(tmp_path, capsys):
    with hosting("o3") as server:
        ask(tmp_path, server)
    assert (len(server.asked), len(server.paid)) == (8 + 3, 8)
    assert server.paid[-1].keys() == {"model", "messages", "max_completion_tokens"}
    assert "no logprobs, max_completion_tokens for max_tokens" in capsys.readouterr().err


def test_a_refusal_of_one_input_does_not_change_how_the_others_are_sent(tmp_path):
    faults = [None, error(403, "You are not allowed to request logprobs from this model")]
    with hosting("gpt", faults=faults) as server:
        ask(tmp_path, server, serving={"concurrency": 1})
    assert sum("logprobs" not in body for body in server.paid) == 1


@pytest.mark.parametrize("name", ["lax", "o3"])
def test_samples_are_asked_singly_where_n_is_ignored_or_refused(tmp_path, name):
    with hosting(name, says=lambda body: str(body["seed"])) as server:
        (reply,) = ask(tmp_path, server, 1, sampling={"n": 4, "temperature": 0.7})
    assert len({choice["message"]["content"] for choice in reply["choices"]}) == 4
    assert reply["usage"]["prompt_tokens"] == 400


@pytest.mark.parametrize(
    ("entry", "faults", "cause"),
    [
        ({"name": "typo"}, [], "`typo` does not exist"),
        ({"options": {"top_k": 1}}, [], "Unrecognized request arguments supplied: top_k"),
        ({}, [error(429, "You exceeded your quota", code="insufficient_quota")], "quota"),
        ({}, [(400, {"error": LITELLM[401]})], "401, it wants a key"),
        ({}, [(400, {"error": LITELLM[404]})], "404, .*Invalid model name"),
    ],
)
def test_one_trial_request_stops_a_batch_with_the_cause(tmp_path, entry, faults, cause):
    with hosting("gpt", faults=faults) as server, pytest.raises(InputError, match=cause):
        ask(tmp_path, server, **entry)
    assert len(server.asked) == 1


def test_a_model_that_only_thinks_is_stopped_with_advice(tmp_path):
    thinking = {"message": {"content": "<think>yes or no"}, "finish_reason": "length"}
    with (
        hosting("gpt", says=lambda _: thinking) as server,
        pytest.raises(InputError, match="ran out of tokens"),
    ):
        ask(tmp_path, server)
    assert len(server.paid) == 3


def test_a_key_goes_to_its_own_model_and_nowhere_else(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VLLM_API_KEY", "another")
    with hosting("gpt", key=KEY) as server:
        with pytest.raises(InputError, match="401, it wants a key; set api_key_env"):
            ask(tmp_path, server)
        assert server.keys == {None}
        with pytest.raises(InputError, match="MINE is not set"):
            ask(tmp_path, server, api_key_env="MINE")
        monkeypatch.setenv("MINE", f"{KEY}-old")
        with pytest.raises(InputError, match="401, it refuses the key in MINE") as refusal:
            ask(tmp_path, server, api_key_env="MINE")
        monkeypatch.setenv("MINE", KEY)
        server.faults = [None, error(400, f"The prompt of {KEY} is too long")]
        ask(tmp_path, server, api_key_env="MINE")
    stored = "".join(storage.read_parquet(path).to_csv() for path in tmp_path.glob("*.parquet"))
    assert "[key]" in stored and KEY not in stored + str(refusal.value) + capsys.readouterr().err


def test_an_address_a_key_or_a_price_asks_nothing_again_but_a_setting_does(tmp_path):
    with hosting("gpt") as server:
        ask(tmp_path, server, 1)
        ask(tmp_path, server, 1, base_url=f"{server.url}/other", api_key_env="UNSET", price=PRICE)
        ask(tmp_path, server, 1, serving={"arguments": {"gpt": ["--max-model-len", "9"]}})
        assert len(server.asked) == 1
        ask(tmp_path, server, 1, options={"reasoning_effort": "low"})
        for switch in ("true", "false"):
            words = ["--default-chat-template-kwargs", f'{{"enable_thinking": {switch}}}']
            ask(tmp_path, server, 1, serving={"arguments": {"gpt": words}})
    assert len(server.asked) == 4


def test_bad_replies_with_status_200_are_retried_and_never_cached(tmp_path, monkeypatch):
    monkeypatch.setattr("regime.generation.connection._LONGEST_PAUSE", 0)
    good = completion({"model": "gpt"}, "Yes.")
    bad = [
        good | {"choices": []},
        good | {"usage": None},
        completion({"model": "gpt"}, {"message": {"content": 5}}),
        completion({"model": "gpt"}, {"message": {"content": ""}, "logprobs": {"content": [{}]}}),
        completion({"model": "gpt"}, {"message": {"content": ""}, "finish_reason": "abort"}),
        json.dumps(good).encode()[:50],
        {"error": {"message": "busy", "code": 502}},
    ]
    for body in bad:
        with (
            hosting("gpt", faults=[(200, body)]) as server,
            pytest.raises(InputError, match=r"unusable|busy"),
        ):
            ask(tmp_path, server, 1, price=PRICE, serving={"retries": 0})
    with hosting("gpt", faults=[(200, body) for body in bad]) as server:
        assert (
            ask(tmp_path, server, 1, price=PRICE, serving={"retries": 9})[0]["choices"][0][
                "message"
            ]["content"]
            == "Yes."
        )


def test_nothing_is_paid_for_once_replies_cannot_be_stored(tmp_path, monkeypatch):
    write, room = storage.write_parquet, iter([True])

    def fills_up(*arguments, **settings):
        if not next(room, False):
            raise OSError(28, "No space left on device")
        write(*arguments, **settings)

    monkeypatch.setattr(storage, "write_parquet", fills_up)
    monkeypatch.setattr("regime.generation.cache._FLUSH_SECONDS", 0)
    for most in (40, 1):  # full during the batch, and then from the start
        with hosting("gpt", delay=0.05) as server, pytest.raises(InputError, match="No space"):
            ask(tmp_path, server, 100, serving={"concurrency": 1})
        assert len(server.paid) <= most


def test_spending_stops_at_the_limit_and_resumes_where_it_stopped(tmp_path, capsys):
    with hosting("gpt") as server:
        for _ in range(2):  # a rerun gets no fresh allowance
            with pytest.raises(InputError, match=r"max_spend.*70 requests are left"):
                ask(tmp_path, server, 100, Budget(30.5 * EACH), price=PRICE)
            assert len(server.paid) == 30
        estimates = [line for line in capsys.readouterr().err.splitlines() if "estimate" in line]
        assert numbers_in(estimates[0].partition("estimate")[2])[:3] == [99, 0.20, 0.30]
        ask(tmp_path, server, 100, budget := Budget(100 * EACH), price=PRICE)
        ask(tmp_path, server, 100, Budget(0), price=PRICE)  # what is paid for stays usable
    assert len(server.paid) == 100 and budget.spent == pytest.approx(100 * EACH)


def test_a_reply_cached_with_only_its_total_can_be_priced():
    reply = completion({"model": "m", "logprobs": True}, "Yes.") | {"usage": {"total_tokens": 9}}
    assert Model(name="m", price=[1e6, 2e6]).cost(usage(reply)) == 8 + 2


def test_grading_stands_alone_under_a_cap(tmp_path):
    def says(body):
        right = "<answer>\nParis" in body["messages"][0]["content"]
        return json.dumps({"reason": "so", "grade": "correct" if right else "incorrect"})

    asked = [{"role": "user", "content": "Capital of France?"}]
    items = [Answered(asked, answer) for answer in ("Paris", "Paris", "Lyon", "Marseille")]
    with hosting("gpt", says=says) as server:
        model = Model(name="gpt", base_url=server.url, price=PRICE)
        some = Judge(GRADER, model).within(items, Cache(tmp_path), Budget(2 * EACH))
        rest = Judge(GRADER, model).within(
            items, Cache(tmp_path), Budget(EACH, counts_cached=False)
        )
    assert [g.label for g in some] == ["correct", "correct", "incorrect", ""] and some[
        -1
    ].reason == NOT_ASKED
    assert rest[-1].label == "incorrect" and len(server.paid) == 3


@pytest.mark.parametrize(
    ("said", "correct"),
    [
        ('{"reason": "It is not correct.", "grade": "incorrect"}', 0),
        ('```json\n{"reason": "", "grade": "Correct"}\n```', 1),
        ('<think>"incorrect"?</think>{"grade": "correct"}', 1),
        ("They agree.\n**Grade:** correct", 1),
        ("Incorrect.", 0),
        ("It is not correct", None),
        ('The answer says {"grade": "correct"}, but it is wrong', None),
        ('{"reason": "correct, I think", "grade": "maybe"}', None),
        ({"message": {"content": "correct"}, "finish_reason": "length"}, None),
        ("", None),
    ],
)
def test_a_grade_is_read_or_left_unusable(said, correct):
    assert GRADER.scale.values.get(GRADER.read(completion({"model": "m"}, said)).label) == correct


def test_a_proxy_is_used_for_downloads_and_hosts_but_never_for_loopback(tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with hosting("proxy") as proxy, hosting("gpt") as server, socket.socket() as closed:
        monkeypatch.setenv("http_proxy", proxy.url)
        ask(tmp_path, server, 1)
        closed.bind(("127.0.0.1", 0))
        assert b"proxy" in read_bytes(f"http://127.0.0.1:{closed.getsockname()[1]}/questions")
    assert not proxy.asked and proxy_for("http://models.example/v1") == proxy.url


def test_a_started_server_gets_a_context_that_fits_unless_it_is_given_one():
    assert command(Model(name="m"), Serving(), 1)[-2:] == ["--max-model-len", "auto"]
    assert "auto" not in command(Model(name="m"), Serving(command=["x", "--max-model-len=9"]), 1)


def test_a_scorer_that_is_no_rule_is_shown_the_graders_form():
    with pytest.raises(ValueError, match=r"or \{grader: MODEL\}"):
        StudyPlan.model_validate({"scorer": "grader"})
