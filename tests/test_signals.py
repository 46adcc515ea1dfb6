"""Signals, answers and costs from replies, with no server."""

import json
import math
import subprocess
import sys

import pytest
from pydantic import ValidationError
from support.replay import RECORDED

import regime
from regime import InputError
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry
from regime.runtime.scoring import is_correct, parse

ASKED = [{"role": "user", "content": "Is it so?"}]


def completion(content, tokens=None, finish="stop", **message):
    """`tokens` are pairs of a text and its probability; the rest of the mass is one other's."""
    listed = [
        {
            "token": text,
            "logprob": math.log(p),
            "top_logprobs": [
                {"token": text, "logprob": math.log(p)},
                {"token": "other", "logprob": math.log(1 - p)},
            ],
        }
        for text, p in tokens or ()
    ]
    choice = {
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish,
        "logprobs": {"content": listed} if tokens else None,
    }
    return {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def test_signals_of_a_recorded_reply():
    tokens = RECORDED["chat"]["choices"][0]["logprobs"]["content"]
    second, best = sorted(math.exp(other["logprob"]) for other in tokens[0]["top_logprobs"])[-2:]
    written = [token["logprob"] for token in tokens if token["token"] != "<|im_end|>"]
    expected = {"direct.margin": best - second, "direct.logprob": sum(written) / len(written)}
    assert regime.signals("direct", RECORDED["chat"]) == pytest.approx(expected)


def test_any_model_has_signals():
    parts = [{"type": "image_url", "image_url": {}}, {"type": "text", "text": "And of France?"}]
    messages = [*ASKED, {"role": "assistant", "content": None}, {"role": "user", "content": parts}]
    models = ["gpt-4.1", "Command R+"]
    found = regime.signals(
        models[1], completion("Paris."), messages=messages, earlier={models[0]: completion("paris")}
    )
    assert found["gpt-4.1+Command R+.agree"] == found["Command R++gpt-4.1.agree"] == 1
    assert (found["input.text"], found["input.turns"]) == ("And of France?", 2)
    assert (found["Command R+.chars"], found["Command R+.tokens"]) == (6, 3)
    assert math.isnan(found["gpt-4.1.margin"]) and math.isnan(found["gpt-4.1.logprob"])


THOUGHT = [("<think>", 0.99), ("yes", 0.99), (" or no", 0.99), ("</think>", 0.99), ("\n\n", 0.99)]


@pytest.mark.parametrize(
    "reply",
    [
        completion("<think>yes or no</think>\n\nno", [*THOUGHT, ("no", 0.7)]),
        completion("yes or no</think>\n\nno", [*THOUGHT[1:], ("no", 0.7)]),
        completion("\n\nno", [*THOUGHT, ("no", 0.7)], reasoning="yes or no"),
        completion("no", [("no", 0.7)], reasoning_content="yes or no"),
    ],
)
def test_a_thinking_models_answer_and_signals_follow_its_reasoning(reply):
    for form in (reply, replies.trimmed(reply, every_position=False)):
        found = regime.signals("m", form)
        assert [found["m.margin"], found["m.logprob"]] == pytest.approx([0.4, math.log(0.7)])
        assert parse(replies.text(form["choices"][0]), "choice", ["yes", "no"]) == "no"


@pytest.mark.parametrize("message", [("<think>yes or no", {}), (None, {"reasoning": "yes or no"})])
def test_reasoning_that_was_cut_off_is_no_answer(message):
    reply = completion(message[0], THOUGHT[:3], "length", **message[1])
    found = regime.signals("m", reply)
    assert found["m.chars"] == 0 and found["m.cut_off"] == 1 and math.isnan(found["m.margin"])


def test_calls_of_tools_agree_by_name_and_arguments():
    def calling(arguments):
        call = {"id": arguments, "function": {"name": "add", "arguments": arguments}}
        return completion(None, finish="tool_calls", tool_calls=[call])

    earlier = {"same": calling('{"b":2, "a":1}'), "other": calling('{"a": 1, "b": "2"}')}
    found = regime.signals("m", calling('{"a": 1, "b": 2}'), earlier=earlier)
    assert (found["same+m.agree"], found["other+m.agree"], found["m.tool_calls"]) == (1, 0, 1)


@pytest.mark.parametrize("reply", ["yes", {"choices": []}, {"error": {"message": "busy"}}])
def test_what_is_no_completion_is_refused(reply):
    with pytest.raises(InputError, match="must be a chat completion"):
        regime.signals("m", reply)


@pytest.mark.parametrize(
    ("text", "choices", "answer"),
    [
        ("No, but yes", ["yes", "no"], "no"),
        ("I know nothing", ["yes", "no"], None),
        ("A hot dog.", ["hot", "hot dog", "dog"], "hot dog"),
        ("a T-shirt", ["t-shirt", "hat"], "t-shirt"),
        ("It is C++.", ["C", "C++"], "C++"),
        ("It cannot be true", ["true", "false", "uncertain"], "uncertain"),
        ("That is a hard one: B", "ABCD", "B"),
        ("A hard one. I'd say (c)", "ABCD", "C"),
        ("I think J", "ABCDEFGHIJ", "J"),
        ("A is right, not B", "ABCD", "A"),
        ("The answer is A given that B fails", "ABCD", "A"),
        ("A good question", "ABCD", None),
        ("5.", ["-5", "5"], "5"),
        ("It is −5.", ["5", "-5"], "-5"),
        ("2.5", ["2", "5"], None),
    ],
)
def test_a_choice_is_parsed_or_left_unparsed(text, choices, answer):
    assert parse(text, "choice", list(choices)) == answer


@pytest.mark.parametrize(
    ("text", "gold", "right"),
    [
        (" The Nile.", "nile", True),
        ("a.", "A", True),
        ("Vitamin A", "vitamin", False),
        ("-5", "5", False),
        ("3.5", "3-5", False),
        ("1,000.", "1000", True),
        (".5", "0.5", True),
        ("COVID-19", "covid 19", True),
        ("C", "C#", False),
        ("≤.", "≤", True),
    ],
)
def test_normalising_drops_only_what_means_nothing(text, gold, right):
    assert is_correct(parse(text, "normalised"), [gold], "normalised") is right
    assert not is_correct(parse(text, "exact"), [gold], "exact")


def test_a_cost_counts_cached_and_reasoning_tokens_and_is_never_a_default():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    cached = usage | {"prompt_tokens_details": {"cached_tokens": 400}}
    plain, cheaper = (ModelEntry(name="m", price=price) for price in ([2, 10], [2, 10, 0.5]))
    assert plain.cost(usage) == plain.cost(cached) == pytest.approx(0.003)
    assert cheaper.cost(cached) == pytest.approx(0.0024)
    assert plain.cost(usage | {"total_tokens": 1300}) == pytest.approx(0.005)
    assert math.isnan(plain.cost(None)) and math.isnan(ModelEntry(name="m").cost(usage))


@pytest.mark.parametrize(
    "entry",
    [
        {"api_key_env": "sk-SECRET"},
        {"base_url": "https://me:SECRET@example.org/v1"},
        {"base_url": "https://example.org/v1?key=SECRET"},
        {"api_key": "SECRET"},
    ],
)
def test_a_key_in_an_entry_is_refused_without_being_repeated(entry):
    with pytest.raises(ValidationError) as refusal:
        ModelEntry(name="m", **entry)
    assert "SECRET" not in str(refusal.value)


def test_live_signals_load_nothing_heavy():
    code = "import regime, sys, json; regime.signals; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"regime.generation", "pandas", "onnxruntime", "openai"} & set(loaded)
