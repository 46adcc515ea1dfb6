"""The log: what it keeps, the sample, feedback, and reading it back."""

import json
import shutil
import threading

import pytest
from support.gateway_mock import COSTS, Rig, cascade, until

import regime
from regime.gateway import log
from regime.gateway.reading import Reader

THREE = cascade(actions=("small", "medium", "abstain", "large"))


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def feedback(number):
    return {"kind": "feedback", "id": str(number), "time": 0.0, "action": None, "correct": 1.0}


@pytest.mark.parametrize("stream", [False, True])
def test_a_sample_runs_every_other_action_once_and_delays_nobody(rig, stream):
    rig.start(THREE, sample=1, grader="large")
    rig.models.hold["medium"] = threading.Event()
    reply = rig.chat("hard", stream=stream)
    assert (reply.status, reply.headers["x-regime-sampled"]) == (200, "true")
    assert "top_logprobs" not in reply.text
    rig.models.hold["medium"].set()

    (sample,), (request,) = rig.log("sample"), rig.log()
    assert sorted(rig.models.asked) == ["large", "medium", "small"]
    assert (sample["id"], sample["action"], sample["skipped"]) == (request["id"], "large", None)
    assert {c["action"]: (c["answer"], c["background"]) for c in sample["calls"]} == {
        model: (f"{model} says so", model == "medium") for model in COSTS
    }
    assert sample["cost"] == request["cost"] == pytest.approx(COSTS["small"] + COSTS["large"])
    assert sample["background_cost"] == pytest.approx(COSTS["medium"])
    margins = [sample["signals"][f"{model}.margin"] for model in COSTS]
    assert margins == pytest.approx([0.1, 0.9, 0.9])
    assert sample["signals"]["small+large.agree"] == 0
    assert sample["signals"]["input.text"] == sample["prompt"]["messages"][0]["content"] == "hard"


def test_every_sampled_request_is_accounted_for(rig):
    rig.start(THREE, sample=1, limits={"samples": 1, "drain": 0.1})
    rig.models.faults["medium"] = 500
    rig.chat()
    until(lambda: rig.metrics().get('samples_total{result="incomplete"}'))
    rig.models.hold["large"] = threading.Event()
    rig.chat(), rig.chat()
    rig.models.faults |= {"small": 400, "large": 400}
    rig.chat()

    samples = {sample["id"]: sample for sample in rig.log("sample")}
    first, *_ = ordered = [samples[request["id"]] for request in rig.log()]
    assert [sample["skipped"] for sample in ordered] == [
        None,
        "shutdown",
        "overloaded",
        "unanswered",
    ]
    assert [call["error"] for call in first["calls"]] == [None, "http_500", None]


def test_the_sample_is_drawn_whatever_the_path(rig):
    rig.start(sample=0.3)
    rig.state.random.seed(0)
    for question in ("easy", "hard") * 100:
        rig.chat(question)
    requests = rig.log()
    assert {request["sample_rate"] for request in requests} == {0.3}
    assert all(18 <= sum(r["sampled"] for r in requests[kind::2]) <= 42 for kind in (0, 1))
    assert {r["id"] for r in requests if r["sampled"]} == {s["id"] for s in rig.log("sample")}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, set()),
        ({"grader": "large"}, {"sample"}),
        ({"keep_text": "sampled"}, {"sample"}),
        ({"keep_text": "all"}, {"request", "sample"}),
    ],
)
def test_text_is_kept_only_where_the_file_allows(rig, settings, kept, stream):
    rig.start(cascade(kinds={"input.text": "text"}), sample=1, **settings)
    rig.chat("a hard secret", stream=stream)
    for kind in ("request", "sample"):
        written = json.dumps(rig.log(kind))
        assert ("secret" in written) == ("large says so" in written) == (kind in kept)


def test_feedback_is_checked_and_recorded(rig):
    rig.start()
    about = {"id": rig.chat().headers["x-regime-id"]}
    for good in ({"correct": True}, {"correct": 0.5, "action": "large"}):
        assert rig.send("/v1/feedback", about | good).status == 200
    for bad in (
        {},
        {"correct": 2},
        {"correct": "1"},
        {"correct": 1, "action": "other"},
        {"correct": 1, "action": []},
        {"correct": 1, "id": "chatcmpl-1"},
        {"correct": 1, "model": "large"},
    ):
        assert rig.send("/v1/feedback", about | bad).status == 400
    assert [(r["id"], r["action"], r["correct"]) for r in rig.log("feedback")] == [
        (about["id"], None, 1.0),
        (about["id"], "large", 0.5),
    ]


def test_the_controller_and_its_verdict_are_kept_beside_the_log(rig):
    rig.write()
    served = regime.Controller.load(rig.folder / "controller.json").id
    (rig.folder / "verdict.json").write_text(
        json.dumps({"format": 1, "controller": {"id": served}})
    )
    rig.start()
    reader = Reader(rig.folder / "log")
    kept = until(lambda: reader.controller_folder(served))
    assert regime.Controller.load(kept / "controller.json").id == served
    until((kept / "verdict.json").exists)
    assert reader.controller_folder("another") is None


def test_the_reader_skips_and_counts_what_is_damaged(tmp_path):
    with log.Writer(tmp_path / "a") as one, log.Writer(tmp_path / "b") as other:
        one.write(feedback(1))
        other.write(feedback(2))
    (path,) = (tmp_path / "a").iterdir()
    good = path.read_bytes()
    shutil.copy(path, tmp_path)  # an earlier copy of the same file
    damaged = [b"\0\xff", b"[1]", b"{}", b'{"format": 1, "kind": "request"}', b'{"format": "1"}']
    path.write_bytes(b"\n".join(damaged) + b"\n" + good + good[:20])

    reader = Reader(tmp_path)
    assert sorted(record["id"] for record in reader) == ["1", "2"]
    assert (reader.damaged, reader.unfinished) == (len(damaged), 1)

    path.write_bytes(good + b'{"format": 99}\n')
    with pytest.raises(regime.InputError, match="upgrade Regime"):
        list(reader)
    with pytest.raises(regime.InputError, match="no such folder"):
        Reader(tmp_path / "absent")


def test_the_writer_goes_on_in_a_new_file_when_its_own_is_moved(tmp_path):
    with log.Writer(tmp_path / "log") as writer:
        writer.write(feedback(1))
        until(lambda: list(Reader(tmp_path)))
        (tmp_path / "log").rename(tmp_path / "archive")
        writer.write(feedback(2))
    assert [record["id"] for record in Reader(tmp_path / "log")] == ["2"]
