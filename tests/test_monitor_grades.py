"""Grades from a grader, from feedback and from people, on the log of a real gateway."""

import json
import re
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from support.gateway_mock import COSTS, Rig, cascade
from support.monitor_logs import deploy, traffic, write

from regime import InputError
from regime.audit.conversation import answered, as_text
from regime.audit.labels import Label, append
from regime.audit.scale import CORRECT
from regime.gateway.sampling import with_answer
from regime.live.labelling import items_to_label
from regime.live.monitor.watch import Watch
from regime.pipeline.tools import environment

GOAL = {"kind": "max_drop", "limit": 0.01, "baseline": "large"}


def answer(model, question):
    """Small is always sure and wrong. Medium grades."""
    if model == "medium":
        grade = "correct" if "Paris" in question else "incorrect"
        return json.dumps({"reason": "It is known.", "grade": grade}), 0.9
    return {"small": "Lyon", "large": "Paris"}[model], 0.9


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        rig.models.answer = answer
        yield rig


def serve(rig, requests, **settings):
    rig.start(cascade() | {"goal": GOAL}, sample=1, **settings)
    return [rig.chat(f"The capital, {n}?").headers["x-regime-id"] for n in range(requests)]


@pytest.fixture
def monitor(cli, rig):
    """The exit code, and monitor.json."""

    def run(*flags):
        rig.stop()
        code, *_ = cli("monitor", rig.folder / "gateway.yaml", "--out", rig.folder, *flags)
        return code, json.loads((rig.folder / "monitor.json").read_text())

    return run


def test_the_grader_raises_the_alarm_and_is_paid_once(rig, monitor):
    serve(rig, 20, grader="medium")
    assert monitor("--no-grade")[1]["graded"] == rig.models.asked.count("medium") == 0
    for _ in range(2):
        code, found = monitor()
        assert (code, found["status"], found["accuracy_change"]["estimate"]) == (1, "fails", -1)
        assert found["sampled"]["sources"] == {"grader": 20}
        assert rig.models.asked.count("medium") == 40
        assert found["log"]["grading_spend"] == pytest.approx(40 * COSTS["medium"])
        money = found["money"]
        assert money["net_saved"] == pytest.approx(-20 * COSTS["small"] - 40 * COSTS["medium"])


def test_an_action_that_is_never_taken_needs_no_model(rig, monitor, cli):
    wide = cascade(actions=("small", "unused", "large")) | {"goal": GOAL}
    rig.start(wide, sample="100%", grader="medium")
    for number in range(20):
        rig.chat(f"The capital, {number}?")
    assert monitor()[1]["graded"] == 20
    table = rig.folder / "recent.csv"
    assert cli("import", "gateway", rig.folder / "gateway.yaml", "--out", table)[0] == 0
    assert "large.correct" in table.read_text() and "unused" not in table.read_text()


def test_running_again_does_not_lift_the_cap(rig, monitor):
    serve(rig, 60, grader="medium", max_grading_spend=0.03)
    for _ in range(3):
        _, found = monitor()
        assert 0 < rig.models.asked.count("medium") * COSTS["medium"] <= 0.03 + COSTS["medium"]
        assert "Grading stopped at its cap" in found["log"]["warnings"][0]
    assert 0 < found["graded"] < 60 and found["sampled"]["last_graded"] == found["last"]


def test_a_cap_that_cannot_be_kept_buys_nothing(rig, monitor):
    models = {name: rig.entry(name, price=None) for name in COSTS}
    serve(rig, 3, grader="medium", max_grading_spend=1, models=models)
    code, found = monitor()
    assert (code, rig.models.asked.count("medium")) == (2, 0)
    assert "needs the price of medium" in found["log"]["warnings"][0]


def test_a_bare_text_among_a_messages_parts_is_served_and_graded(rig, monitor):
    serve(rig, 0, grader="medium")
    asked = [{"role": role, "content": [f"from {role}"]} for role in ("system", "user")]
    assert rig.chat(messages=asked).status == 200
    assert monitor()[1]["graded"] == 1
    assert "from system" in str(rig.models.received[-1].body)


def test_a_grader_that_fails_is_an_error_and_still_leaves_a_report(rig, monitor):
    serve(rig, 3, grader="medium")
    rig.models.faults["medium"] = 401
    code, found = monitor()
    assert (code, found["requests"], found["graded"]) == (2, 3, 0)
    assert "Grading broke off" in found["log"]["warnings"][0]
    del rig.models.faults["medium"]
    assert monitor()[1]["graded"] == 3


def test_a_log_folder_that_takes_no_grades_still_leaves_a_report(rig, monitor):
    serve(rig, 3, grader="medium")
    (rig.folder / "log/grades").touch()
    code, found = monitor()
    assert (code, rig.models.asked.count("medium")) == (2, 0)
    assert "Grading broke off" in found["log"]["warnings"][0]


def test_a_reply_that_holds_no_grade_is_a_loss_and_not_bought_again(rig, monitor):
    serve(rig, 3, grader="medium")
    rig.stop()
    rig.models.answer = lambda *asked: (
        ("Who can say?", 0.9) if "capital" in asked[1] else answer(*asked)
    )
    for _ in range(2):
        _, found = monitor()
        assert found["accuracy_change"]["estimate"] == -1
        assert rig.models.asked.count("medium") == 6 + 1  # and a probe
        assert "On 3 sampled requests, the grader's reply held no grade" in found["warnings"][0]


def test_feedback_counts_once_it_covers_the_baseline_too(rig, monitor):
    ids = serve(rig, 5)
    for about in ids:
        rig.send("/v1/feedback", {"id": about, "correct": 1})
    for about in ids[:3]:
        rig.send("/v1/feedback", {"id": about, "action": "large", "correct": 0.5})
    _, found = monitor()
    assert found["sampled"]["sources"] == {"feedback": 3}
    assert found["accuracy_change"]["estimate"] == 0.5
    assert "2 with feedback on the caller's answer alone" in found["warnings"][0]


def test_labels_from_the_page_overrule_the_grader(rig, monitor, request):
    serve(rig, 3, grader="medium")
    assert monitor()[1]["accuracy_change"]["estimate"] == -1
    page = request.getfixturevalue("page")  # only now, since it runs an event loop of its own
    command = [sys.executable, "-m", "regime", "label", "gateway.yaml", "--size", "2"]
    command += ["--port", "0", "--no-browser", "--annotator", "test"]
    with subprocess.Popen(
        command, cwd=rig.folder, env=environment(), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            page.goto(re.search(r"http\S+", server.stdout.readline())[0])
            for item in range(1, 5):
                expect(page.locator("#place")).to_contain_text(f"Item {item}", timeout=30_000)
                assert not re.search("small|large", page.inner_text("body"))
                with page.expect_response("**/label"):
                    page.keyboard.press("1")
        finally:
            server.send_signal(signal.SIGTERM)
    _, found = monitor()
    assert found["sampled"]["sources"] == {"people": 2, "grader": 1}
    assert found["accuracy_change"]["estimate"] == pytest.approx(-1 / 3)


def test_labelling_goes_in_rounds_that_resume_and_are_shared(tmp_path):
    controller = deploy(tmp_path)

    def arrive(first, count):
        write(tmp_path / "log", traffic(controller, count, first=first))

    def opened(annotator, size=None, **options):
        watch = Watch.open([tmp_path / "gateway.yaml"])
        return items_to_label(watch.logs, annotator, size, **options)

    def give(items, annotator, label):
        given = items[["key", "id", "answer"]].assign(annotator=annotator, label=label)
        made = [Label.model_validate(row, context=CORRECT) for row in given.to_dict("records")]
        append(tmp_path / "log/grades", made)

    def numbers(items):
        return [int(request, 16) for request in items["id"].unique()]

    arrive(0, 10)
    first = opened("ana", 3)
    give(first.head(3), "ana", "skip")
    arrive(10, 2)
    assert numbers(first) == numbers(opened("ana")) == numbers(opened("bo", 3)) == [9, 8, 7]
    give(first, "bo", "skip")
    assert numbers(opened("bo", 3)) == [11, 10, 6]  # skipped ones take no place in it
    assert numbers(opened("ana", 3)) == [9, 8, 7]
    for _ in range(2):
        assert numbers(opened("cy", 2, new=True)) == [5, 4]
    assert numbers(opened("bo")) == [11, 10, 6] and numbers(opened("di")) == [9, 8, 7]
    assert numbers(opened("ed", new=True)) == [3, 2, 1, 0]
    with pytest.raises(InputError, match="without --new"):
        opened("fay", new=True)


def test_the_log_keeps_a_refusal_and_the_text_beside_a_call():
    called = {
        "content": "One moment.",
        "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}],
    }
    for message, answer, shown in (
        (called, "f({})", "One moment.\n[Calls f]\n{}"),
        ({"content": None, "refusal": "No."}, "No.", "[Refuses]\nNo."),
    ):
        reply = {"choices": [{"message": message}]}
        logged = with_answer({"action": "small", "error": None}, {"small": reply})
        assert logged["answer"] == answer
        assert as_text(answered(answer, [logged["reply"]])) == shown
