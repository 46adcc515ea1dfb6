"""What callers get when something goes wrong around a pilot."""

import json
import os
import shutil
import stat
import threading
from contextlib import closing

import pandas as pd
import pytest
from support.flight import GOAL, Flight
from support.gateway_mock import COSTS, Rig, until
from support.gateway_piloted import HOUR, Clock
from support.monitor_logs import write

from regime import storage
from regime.audit.labels import Label, append
from regime.audit.scale import CORRECT
from regime.live.grades import Grades
from regime.live.labelling import items_to_label
from regime.live.monitor.watch import Watch
from regime.live.outcomes import SampleComparison
from regime.live.pilot import running
from regime.live.sample import LoggedSample

TWO_MODELS = GOAL | {"candidates": ["small"]}


@pytest.fixture
def flight(tmp_path, cli):
    with Rig(tmp_path) as rig:
        yield Flight(rig, cli)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def kinds(status):
    return [event["kind"] for event in status["events"]]


def reword(flight):
    """Small is still right, but in other words, so that its answers need grades."""

    def answer(model, question):
        text, margin = flight.answer(model, question)
        return f"{text}." if model == "small" else text, margin

    flight.rig.models.answer = answer


def test_callers_get_the_baseline_while_the_grader_is_down_and_the_controller_after(flight, clock):
    reword(flight)
    flight.start_on_small()
    flight.send(40)
    before = flight.look()
    assert (before["stage"], before["watching"]) == ("serving", True)

    flight.rig.models.faults["medium"] = 401
    flight.send(40)
    down = flight.look(code=2)
    assert (down["stage"], down["watching"]) == ("serving", False)
    assert "401" in down["not_watching"]
    assert flight.rig.metrics()['pilot_watching{route="regime"}'] == 0

    clock.wait(HOUR + 1)
    assert flight.send(5) == {"large": 5}
    lapsed = flight.look(code=2)
    assert (lapsed["stage"], lapsed["resumes"]) == ("lapsed", before["controller"])
    assert flight.send(5) == {"large": 5}

    del flight.rig.models.faults["medium"]
    back = flight.look()
    assert (back["stage"], back["watching"], back["ungraded"]) == ("serving", True, 0)
    assert back["controller"] == before["controller"]
    assert flight.send(5) == {"small": 5}
    assert kinds(back)[-3:] == ["outage", "lapse", "resume"]


def test_a_lapse_while_the_pilot_was_away_is_among_its_events(flight, clock):
    flight.start_on_small()
    flight.look()
    clock.wait(2 * HOUR)
    assert flight.send(5) == {"large": 5}
    assert kinds(flight.look())[-2:] == ["lapse", "resume"]
    assert flight.send(5) == {"small": 5}


def test_it_lapses_when_max_spend_is_used_up_and_resumes_the_next_day(flight, clock):
    flight.start_on_small()
    flight.send(100)
    spent = flight.look()["spent_today"]
    flight.write(GOAL | {"max_spend": spent}, controller="small.json")
    until(lambda: flight.rig.state.settings.pilot.max_spend == spent)
    status = flight.look()
    assert (status["watching"], status["sample_rate"]) == (False, 0)
    assert "max_spend" in status["not_watching"]
    clock.wait(HOUR + 1)
    assert flight.look()["stage"] == "lapsed"
    assert flight.send(5) == {"large": 5}

    clock.wait(24 * HOUR)
    flight.settle()
    until(lambda: flight.look()["stage"] == "serving")
    assert flight.send(5) == {"small": 5}


def test_learning_leaves_money_for_watching(flight):
    models = {name: flight.rig.entry(name) for name in COSTS}
    models["tiny"] = models["small"] | {"name": "tiny-model", "price": [0.1, 0.1]}
    flight.start_on_small(GOAL | {"max_spend": 0.3}, models=models)
    for _ in range(6):
        flight.send(100)
        status = flight.look()
    assert 0.15 < status["spent_today"] < 0.25
    assert status["watching"]
    until(lambda: "keeps $0.10 for watching" in flight.look()["waiting_for"])
    flight.send(300)
    assert any("x-regime-sampled" in reply for reply in flight.replies[-300:])


def test_answers_that_cannot_be_graded_ring_the_alarm(flight):
    flight.start_on_small()
    flight.lapses = True

    def answer(model, question):
        shrugs = model == "medium" and "Dijon" in question
        return ("Who can say?", 0.9) if shrugs else flight.answer(model, question)

    flight.rig.models.answer = answer
    flight.send(100)
    assert flight.look()["stage"] == "rolled_back"


def test_broken_streams_ring_the_alarm_with_no_sample_at_all(flight):
    flight.start_on_small(GOAL | {"max_spend": 0})
    for _ in range(20):  # never three in a row, or the gateway would rest the model
        flight.rig.models.faults["small"] = "breaks off"
        flight.send(2, stream=True, logged=False)
        del flight.rig.models.faults["small"]
        flight.send(1, stream=True, logged=False)
    flight.settle()
    assert not flight.records("sample")
    assert flight.look()["stage"] == "rolled_back"


@pytest.mark.parametrize(("waited", "stage"), [(5, "rolled_back"), (0, "serving")])
def test_a_caller_who_gave_up_is_a_loss_unless_the_baseline_was_no_quicker(flight, waited, stage):
    flight.start_on_small()
    flight.send(40)
    flight.look()
    request = flight.records("request")[0] | {"sampled": False, "action": None, "seconds": waited}
    request |= {"status": 499, "error": "cancelled"}
    write(flight.log, (request | {"id": f"{number:032x}"} for number in range(40)))
    assert flight.look()["stage"] == stage


def test_callers_who_gave_up_early_are_late(flight):
    flight.start_on_small(GOAL | {"max_latency": "100s"})
    flight.send(40)
    assert flight.look()["latency"]["limits"][0]["share"] == 1
    request = flight.records("request")[0] | {"sampled": False, "action": None, "seconds": 0}
    request |= {"status": 499, "error": "cancelled"}
    write(flight.log, (request | {"id": f"{number:032x}"} for number in range(40)))
    assert flight.look()["stage"] == "rolled_back"


@pytest.mark.parametrize("status", [400, 500])
def test_one_prompt_that_the_grader_chokes_on_holds_up_no_other(flight, monkeypatch, status):
    monkeypatch.setattr("regime.live.pilot.buying._RETRIES", 0)
    reword(flight)
    flight.start()
    models = flight.rig.models

    class Faults(dict):
        def get(self, model):
            chokes = model == "medium" and "Poison" in str(models.received[-1].body)
            return status if chokes else None

    models.faults = Faults()
    until(lambda: flight.send(1, "Poison") and flight.records("sample"))
    flight.send(30)
    found = flight.look()
    assert (found["ungraded"], found["watching"]) == (0, True)
    assert (
        found["counts"]["samples never got their grades, and count against the cheaper model"] == 1
    )


@pytest.mark.parametrize("fault", [400, "empty", "no usage"])
def test_a_grader_that_grades_nothing_is_an_outage_and_its_calls_are_booked(
    flight, monkeypatch, fault
):
    monkeypatch.setattr("regime.live.pilot.buying._RETRIES", 0)
    reword(flight)
    flight.start_on_small()
    flight.send(60, "Patient 4711")
    flight.rig.models.faults["medium"] = fault
    status = flight.look(code=2)
    asked = flight.rig.models.asked.count("medium")
    assert "4711" not in json.dumps(status)
    assert (
        status["spent_today"] - status["sampling"]
        >= asked * COSTS["medium"] * (fault != 400) - 1e-9
    )
    flight.look(code=2)
    assert flight.rig.models.asked.count("medium") == asked + 1  # a probe
    assert (status["stage"], status["watching"]) == ("serving", False)
    assert status["ungraded"] == len(flight.records("sample"))
    del flight.rig.models.faults["medium"]
    assert flight.look()["accuracy_change"]["estimate"] == 0


def test_whatever_holds_words_of_prompts_is_for_its_owner_alone(flight):
    umask = os.umask(0o022)
    try:
        flight.start()

        def answer(model, question):
            wrong = model == "small" and "refund" in question
            return ("Dijon", 0.9) if wrong else flight.answer(model, question)

        flight.hard_in_ten = 0
        flight.rig.models.answer = answer
        for _ in range(4):
            flight.send(150, "refund wombat")
            flight.send(200, "opening hours")
        flight.look()
    finally:
        os.umask(umask)
    files = [path for path in flight.rig.folder.rglob("*") if path.is_file()]
    worded = [path for path in files if b"wombat" in path.read_bytes()]
    assert any(path.name.startswith("ladder") for path in worded)
    assert not [path for path in worded if path.stat().st_mode & stat.S_IROTH]


def test_corrected_feedback_counts_and_the_latest_word_wins_across_replicas(flight):
    flight.start_on_small(TWO_MODELS, grader=None)
    flight.lapses = True
    flight.send(100)
    samples = flight.records("sample")
    flight.tell(samples, large=1, small=1)  # by mistake
    assert flight.look()["accuracy_change"]["estimate"] == 0

    earlier = {"kind": "feedback", "time": 1, "action": "small", "correct": 0}
    write(flight.log, (earlier | {"id": sample["id"]} for sample in samples), "z")
    assert flight.look()["stage"] == "serving"
    flight.tell(samples, small=0)
    assert flight.look()["stage"] == "rolled_back"


def test_peoples_labels_correct_what_the_grader_said(flight):
    reword(flight)
    flight.start_on_small()
    flight.send(100)
    assert flight.look()["stage"] == "serving"
    logs = Watch.open([flight.path]).logs
    items = items_to_label(logs, "test")[["key", "id", "answer"]].assign(annotator="test")
    items["label"] = items["answer"].map({"Paris": "correct", "Paris.": "incorrect"})
    labels = [Label.model_validate(row, context=CORRECT) for row in items.to_dict("records")]
    append(logs.store.folder, labels)
    assert flight.look()["stage"] == "rolled_back"


def test_after_an_outage_of_feedback_it_resumes_and_learns_nothing_again(flight, clock):
    reword(flight)
    flight.start_on_small(TWO_MODELS | {"lease": "1h"}, grader=None)
    flight.send(100)
    assert flight.look()["watching"]
    clock.wait(2 * HOUR)
    assert flight.look()["stage"] == "lapsed"
    ungraded = len(flight.records("sample"))
    assert flight.send(40) == {"large": 40}
    flight.tell(flight.records("sample")[ungraded:], large=1, small=1)
    status = flight.look()
    assert (status["stage"], status["ungraded"]) == ("serving", 0)
    assert "alarm" not in kinds(status)


@pytest.mark.parametrize("loss", ["a full queue", "deleted logs"])
def test_dropping_samples_that_nobody_graded_renews_no_lease(flight, clock, monkeypatch, loss):
    monkeypatch.setattr("regime.live.pilot.look.BACKLOG", 20)
    monkeypatch.setattr("regime.live.pilot.taking.BACKLOG", 20)
    flight.start_on_small(TWO_MODELS | {"lease": "1h"}, grader=None)
    flight.lapses = True
    stages = []
    for _ in range(5):
        flight.send(24)
        if loss == "deleted logs":
            flight.look()
            for path in flight.log.glob("gateway-*.jsonl"):
                path.unlink()
        clock.wait(0.4 * HOUR)
        stages.append(flight.look()["stage"])
    assert stages == ["serving", "serving", "lapsed", "lapsed", "lapsed"]


def test_a_stream_of_only_reasoning_is_wrong_in_the_test_as_it_is_for_its_caller(flight):
    flight.start(TWO_MODELS)
    choice = {"index": 0, "delta": {"reasoning_content": "Hmm"}, "finish_reason": "length"}
    flight.rig.models.faults["small"] = [f"data: {json.dumps({'choices': [choice]})}\n\n"]
    flight.send(10, stream=True)
    comparison = SampleComparison(LoggedSample.of(flight.records("sample")[0]), "large")
    assert comparison.correct(["small"], Grades()).correct == {"small": 0, "large": 1}


@pytest.mark.parametrize("name", ["state.json", "samples-2.sqlite"])
@pytest.mark.parametrize("damage", [b"{ cut", b'{"format": 2, "memory": 7}'])
def test_a_damaged_memory_is_set_aside_and_keeps_its_books(flight, name, damage):
    reword(flight)
    flight.start_on_small()
    flight.send(60)
    before = flight.look()
    (flight.log / "pilot/regime" / name).write_bytes(damage)
    after = flight.look()
    assert after["stage"] == "learning"
    assert "set aside" in after["events"][0]["message"]
    assert damage in [path.read_bytes() for path in flight.log.glob("pilot/regime/*.damaged*")]
    for key in ("requests", "spend", "sampling", "grading", "spent_today"):
        assert after[key] == pytest.approx(before[key])
    assert flight.send(5) == {"large": 5}


def test_a_memory_of_a_newer_release_is_left_alone(flight):
    flight.start()
    flight.look()
    state = flight.log / "pilot/regime/state.json"
    state.write_text('{"format": 99}')
    assert not flight.look(code=2)["watching"]
    assert state.read_text() == '{"format": 99}'


def test_deleting_the_memory_does_not_forget_the_days_spend(flight):
    flight.start()
    flight.send(60)
    spent = flight.look()["spent_today"]
    graded = flight.rig.models.asked.count("medium")
    shutil.rmtree(flight.log / "pilot")
    assert flight.look()["spent_today"] == pytest.approx(spent)
    assert flight.rig.models.asked.count("medium") == graded


def test_a_clock_that_steps_back_buys_no_grade_twice(flight, clock):
    flight.start()
    for step in (HOUR, -HOUR, 0):
        clock.step(step)
        flight.send(40)
        status = flight.look()
    graded = [str(call.body) for call in flight.rig.models.received if call.model == "medium"]
    assert len(graded) == len(set(graded)) > 0
    assert status["grading"] == pytest.approx(len(graded) * COSTS["medium"])


def test_a_running_pilot_outlives_a_full_disk_and_another_routes_hung_grader(flight, monkeypatch):
    monkeypatch.setattr(running, "_PAUSE", 0.05)
    routes = {"one": {"pilot": TWO_MODELS}, "two": {"pilot": TWO_MODELS, "grader": None}}
    flight.start(None, routes=routes)
    flight.send(40, model="one")
    flight.rig.models.hold["medium"] = threading.Event()
    write_text = storage.write_text

    def full(path, *arguments, **options):
        if path.name == "state.json":
            raise OSError(28, "No space left on device")
        write_text(path, *arguments, **options)

    with closing(running.Fleet(flight.path, [], "Is it right?").for_ever()) as reports:

        def two():
            return next(reports).document.routes.get("two")

        until(lambda: two() and "medium" in flight.rig.models.asked)
        flight.send(7, model="two")
        until(lambda: (status := two()) and status.requests == 7)
        monkeypatch.setattr(storage, "write_text", full)
        until(lambda: "No space left" in (two().not_watching or ""))
        monkeypatch.setattr(storage, "write_text", write_text)
        until(lambda: two().watching)
        flight.rig.models.hold["medium"].set()


def test_an_edit_that_the_gateway_refuses_is_named_and_burns_no_samples(flight):
    flight.start()
    flight.look()
    keyed = flight.rig.entry("small", api_key_env="NO_SUCH_KEY")
    flight.write(models={name: flight.rig.entry(name) for name in COSTS} | {"tiny": keyed})
    until(lambda: flight.rig.state.file_refusal)
    status = until(lambda: (seen := flight.look())["sample_rate"] == 0 and seen)
    assert "NO_SUCH_KEY" in status["waiting_for"]
    flight.send(20)
    assert not flight.records("sample")


def test_a_pin_loses_nothing(flight, cli):
    flight.start_on_small()
    flight.send(40)
    before = flight.look()
    assert not cli("pin", flight.path, "large")[0]
    until(lambda: flight.send(1) == {"large": 1})
    pinned = flight.look()
    assert (pinned["stage"], pinned["pinned"], pinned["bill_share"]) == ("pinned", "large", 1)
    assert pinned["resumes"] == before["controller"]
    assert not cli("pin", flight.path, "small")[0]
    assert flight.look()["accuracy_change"] is None  # nothing has measured it as pinned
    assert not cli("unpin", flight.path)[0]
    until(
        lambda: flight.send(1) and flight.replies[-1]["x-regime-controller"] == before["controller"]
    )
    after = flight.look()
    assert (after["stage"], after["controller"]) == ("serving", before["controller"])


def test_the_pilot_the_monitor_and_the_import_give_the_same_figures(flight, cli):
    flight.start_on_small(max_grading_spend=0.01)

    def answer(model, question):
        if model == "medium" and "Nice" in question:
            return "Who can say?", 0.9
        if model == "small":
            number = int(question.split()[-1])
            return {0: "Dijon", 1: "Nice", 2: "Paris."}.get(number % 60, "Paris"), 0.9
        return flight.answer(model, question)

    flight.rig.models.answer = answer
    flight.send(500)
    status = flight.look()
    assert status["stage"] == "serving"
    assert status["grading"] > 0.01  # which max_grading_spend does not count
    assert not cli("monitor", flight.path, "--out", flight.rig.folder)[0]
    monitor = json.loads((flight.rig.folder / "monitor.json").read_text())
    assert monitor["accuracy_change"]["estimate"] < 0
    assert status["accuracy_change"] == pytest.approx(monitor["accuracy_change"])
    assert status["graded"] == monitor["graded"]
    assert status["spend"] == pytest.approx(monitor["spend"])
    assert status["baseline_bill"] == pytest.approx(monitor["money"]["baseline"])
    for key in ("sampling", "grading", "net_saved"):
        assert status[key] == pytest.approx(monitor["money"][key])

    table = flight.rig.folder / "rows.parquet"
    assert not cli("import", "gateway", flight.path, "--out", table)[0]
    rows = pd.read_parquet(table)
    change = (rows["small.correct"] - rows["large.correct"]).mean()
    assert change == pytest.approx(status["accuracy_change"]["estimate"])


def test_the_monitor_words_a_new_pilots_goal_as_it_was_asked(flight, cli):
    flight.start()
    flight.send(20)
    flight.look()
    code, printed, _ = cli("monitor", flight.path, "--out", flight.rig.folder)
    assert not code
    assert "earlier release" not in printed
    assert "at most 5 points" in " ".join(printed.split())
