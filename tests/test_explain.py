"""`regime explain`, on the log of a real gateway."""

import pytest
from support.gateway_mock import Rig, cascade, until


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def explain(rig, cli):
    def run(*replies):
        rig.stop()
        file = rig.folder / "gateway.yaml"
        results = [cli("explain", file, reply.headers["x-regime-id"]) for reply in replies]
        assert not any(code for code, _, _ in results), results
        return [printed for _, printed, _ in results]

    return run


def test_a_cascade_is_followed_step_by_step_without_the_prompt(rig, explain):
    rig.start(sample=1, keep_text="all")
    easy, hard = explain(rig.chat("easy secret"), rig.chat("hard secret"))
    assert "small.margin was 0.9, which meets `small.margin > 0.5`, so it chose small" in easy
    assert "small.margin was 0.1, which does not meet `small.margin > 0.5`" in hard
    assert "answered by large" in hard
    assert "drawn for the sample" in easy
    assert "secret" not in easy + hard


def test_a_failure_a_named_model_and_a_conversation_each_give_their_reason(rig, explain):
    rig.start()
    session = {"x-regime-session": "one"}
    rig.chat("hard", session)
    stayed = rig.chat("easy", session)
    named = rig.chat(model="small")
    rig.models.faults["small"] = 500
    stayed, named, failed = explain(stayed, named, rig.chat())
    assert "conversation or a tool loop, which stayed with large" in stayed
    assert "The caller named the model" in named
    assert "left the controller's path (http_500)" in failed
    assert "small failed (http_500)" in failed
    assert "small.margin" not in failed


def test_a_random_draw_is_told_from_a_reply_that_was_read(rig, explain):
    mix = cascade()
    mix["stages"].insert(0, {"run": [], "stop_if": {"share": 0.5}, "answer": "small"})
    rig.start(mix)
    explained = explain(*(rig.chat(f"easy {number}") for number in range(8)))
    read = [record["signals"].get("small.margin") is not None for record in rig.log()]
    assert 0 < sum(read) < 8
    assert ["was not one of them" in text for text in explained] == read
    assert ["this was one of them" not in text for text in explained] == read


def test_a_pin_is_named(rig, explain, cli):
    rig.start()
    assert not cli("pin", rig.folder / "gateway.yaml", "medium")[0]
    until(lambda: rig.chat().headers["x-regime-action"] == "medium")
    (pinned,) = explain(rig.chat())
    assert "An operator had pinned the route" in pinned


def test_an_unknown_id_is_refused(rig, cli):
    rig.start()
    code, _, errors = cli("explain", rig.folder / "gateway.yaml", "f" * 32)
    assert code == 2
    assert "has no request" in errors
