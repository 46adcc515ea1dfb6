"""The pilot beside real gateways, from an empty folder."""

import json
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from flight import GOAL, Flight
from gateway_mock import COSTS, Rig, cascade, until
from monitor_logs import write

from regime import InputError
from regime.audit.labels import Label, append
from regime.audit.scale import CORRECT
from regime.gateway.settings import Settings
from regime.live.labelling import items_to_label
from regime.monitor.watch import Watch
from regime.pilot.saved import awaited_by
from regime.pipeline.tools import environment


@pytest.fixture
def flight(tmp_path, cli):
    with Rig(tmp_path) as rig:
        yield Flight(rig, cli)


def test_it_learns_serves_and_goes_back(flight, cli, request):
    flight.start()
    assert flight.send(600) == {"large": 600}
    assert flight.look()["stage"] == "learning"
    assert flight.send(1200) == {"large": 1200}
    found = flight.look()
    assert found["stage"] == "serving"
    assert found["bill_share"] == pytest.approx(0.4, abs=0.08)
    assert flight.send(100)["small"] == pytest.approx(70, abs=10)

    found, folder = flight.look(), flight.rig.folder
    paid = sum(COSTS[name] for name in flight.rig.models.asked)
    assert found["net_saved"] == pytest.approx(flight.sent * COSTS["large"] - paid)
    differing = sum(
        len({c["answer"] for c in own["calls"]}) > 1 for own in flight.records("sample")
    )
    assert 0 < flight.rig.models.asked.count("medium") <= 2 * differing

    assert not cli("import", "gateway", flight.path, "--no-grade", "--out", folder / "t.parquet")[0]
    table = pd.read_parquet(folder / "t.parquet")
    change = (table["small.correct"] - table["large.correct"]).mean()
    assert change == pytest.approx(-0.3, abs=0.06)

    flight.lapses = True
    found = flight.reach("rolled_back", each=1200)
    assert flight.send(20) == {"large": 20}
    assert [event["kind"] for event in found["events"]][-2:] == ["serve", "alarm"]

    page = request.getfixturevalue("page")  # only now, since it runs an event loop of its own
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((folder / "pilot.html").as_uri())
    assert page.inner_text("h1") == "Back on large, and learning again."
    assert "a loss of over 5 points" in page.inner_text("main")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_feedback_alone_earns_a_saving_on_one_route_of_two(flight):
    (flight.rig.folder / "c.json").write_text(json.dumps(cascade()))
    own = GOAL | {"candidates": ["small"]}
    flight.start(
        None, grader=None, routes={"large": {"pilot": own}, "app": {"controller": "c.json"}}
    )
    assert flight.send(10, model="app") == {"small": 7, "large": 3}
    flight.send(100, model="large")
    assert "/v1/feedback" in flight.look("large")["waiting_for"]
    told = set()

    def tell():
        new = [own for own in flight.records("sample") if own["id"] not in told]
        told.update(own["id"] for own in new)
        said = (
            {"kind": "feedback", "id": own["id"], "time": own["time"], "action": call["action"]}
            | {"correct": float(call["answer"] == "Paris")}
            for own in new
            for call in own["calls"]
        )
        write(flight.rig.folder / "log", said)

    found = flight.reach("serving", each=1000, name="large", before=tell)
    assert (found["requests"], found["grading"]) == (flight.sent - 10, 0)
    assert "medium" not in flight.rig.models.asked


def test_replicas_and_the_grader_share_max_spend(flight):
    flight.start(GOAL | {"max_spend": 0.09})
    for _ in range(4):
        flight.send(150)
        found = flight.look()
        flight.rig.serve(flight.path)
    extra = sum(COSTS[name] for name in flight.rig.models.asked) - flight.sent * COSTS["large"]
    assert 0.03 < extra <= 0.06  # the last third is kept for watching
    assert found["spent_today"] == pytest.approx(extra)

    def waits_for_money():
        flight.send(20)  # a restarted gateway learns from its requests what a sample would cost
        return "max_spend" in flight.look()["waiting_for"]

    until(waits_for_money)


def test_a_killed_pilot_pays_for_nothing_twice_and_a_second_is_refused(flight, cli):
    flight.start()
    flight.send(200)
    graded, stuck = [], threading.Event()

    def answer(model, question):
        if len(graded) == 20 and "medium" not in flight.rig.models.hold:
            flight.rig.models.hold["medium"] = stuck
        graded.append(question)
        return flight.answer(model, question)

    flight.rig.models.answer = answer
    command = [sys.executable, "-m", "regime", "pilot", "gateway.yaml"]
    with subprocess.Popen(command, cwd=flight.rig.folder, env=environment()) as first:
        until(lambda: len(graded) >= 28)
        code, _, said = cli("pilot", flight.path, "--once", "--out", flight.rig.folder)
        first.send_signal(signal.SIGKILL)
    assert code == 2
    assert "another pilot is running" in said
    stuck.set()
    found, cut_off = flight.look(), 8
    assert len(graded) - len(set(graded)) <= cut_off
    assert found["grading"] == pytest.approx(len(set(graded)) * COSTS["medium"])
    assert (found["ungraded"], found["requests"]) == (0, 200)


def test_a_new_model_is_sampled_and_a_new_goal_starts_afresh(flight):
    flight.start()
    flight.send(20)
    flight.look()
    tiny = {"name": "tiny-model", "base_url": flight.rig.upstream, "price": [0.1, 0.1]}
    flight.write(models={name: flight.rig.entry(name) for name in COSTS} | {"tiny": tiny})
    found = flight.look()
    assert "tiny" in found["events"][-1]["message"]
    until(lambda: "tiny" in flight.rig.state.routes["regime"].steering.drawer.plan.models)
    assert flight.send(40) == {"large": 40}
    assert "tiny" in flight.rig.models.asked
    flight.write(GOAL | {"max_drop": "1%"})
    assert "has changed" in flight.look()["events"][-1]["message"]


def test_it_begins_from_a_controller_only_if_that_is_certified_for_its_goal(flight, cli):
    hard = [number % 10 < 3 for number in range(1000)]
    table = pd.DataFrame({"small.correct": [1 - own for own in hard], "large.correct": 1})
    table = table.assign(**{"small.margin": 0.1 + 0.8 * table["small.correct"]})
    table.assign(**{f"{k}.cost": COSTS[k] for k in ("small", "large")}).to_csv(
        path := flight.rig.folder / "t.csv", index=False
    )
    cli("select", path, "--max-drop", "3%", "--steps", "1", "--out", flight.rig.folder)
    flight.start(controller="controller.json")
    assert flight.send(20)["small"] >= 10
    assert flight.look()["stage"] == "serving"
    flight.rig.stop()
    flight.sent = 0
    flight.rig.serve(
        flight.write(GOAL | {"max_drop": "1%"}, controller="controller.json", log="other")
    )
    assert flight.rig.chat("Question 5").headers["x-regime-action"] == "large"
    assert "not certified for this goal" in flight.look()["events"][-1]["message"]


def test_a_request_that_cannot_be_sampled_stays_on_the_baseline(flight):
    flight.start()
    reply = flight.rig.chat("Question 5", web_search_options={})
    assert reply.headers["x-regime-fallback"] == "side_effects"
    flight.rig.stop()
    assert flight.rig.models.asked == ["large"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"pilot": {"baseline": "large"}}, "give one goal"),
        ({"pilot": GOAL | {"baseline": "huge"}}, "huge is not one of small, medium, large"),
        ({"pilot": GOAL | {"candidates": ["large"]}}, "no model to try beside large"),
        ({"pilot": GOAL | {"protect": {"small.margin": "1%"}}}, "a signal of the callers'"),
        ({"pilot": GOAL | {"max_latency": 500}}, "500 has no unit; write 500ms"),
        ({"pilot": GOAL | {"max_latency": {"p50": 800}}}, "800 has no unit; write 800ms"),
        ({"pilot": None}, "give one, or a `pilot`"),
        ({"routes": {"app": {"fallback": "large"}}}, "routes.app: give it a `controller`"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(flight, given, said):
    with pytest.raises(InputError, match=said):
        Settings.load(flight.write(**given))


@pytest.mark.slow
def test_the_demonstration_saves_and_goes_back(shell, tmp_path):
    demo = Path(__file__).parent.parent / "examples" / "pilot_demo.py"
    said = shell(sys.executable, demo, "--requests", 4000, cwd=tmp_path)
    assert re.search("serving.*worse version.*rolled_back", said, re.S)


def test_a_model_that_is_down_is_named_and_stops_nothing_and_is_no_fallback(flight):
    flight.start()
    flight.rig.models.faults["small"] = 400
    flight.send(100)
    found = flight.look()
    assert found["sample_rate"] == 0.5
    assert "calls to small failed (http_400)" in str(found["counts"])
    flight.rig.models.faults = {"large": 429}
    assert flight.rig.chat("Question 5").status == 429


def test_a_misspelt_protected_signal_stops_it(flight):
    flight.start(GOAL | {"protect": {"input.teir": "5%"}})
    flight.send(300)
    found = flight.look()
    assert (found["sample_rate"], found["stage"]) == (0, "learning")
    assert "no caller sends input.teir" in found["waiting_for"]


def test_a_controller_that_has_become_dearer_than_the_baseline_is_given_up(flight):
    flight.start_on_small()
    assert flight.look()["stage"] == "serving"
    models = {name: flight.rig.entry(name) for name in COSTS}
    flight.write(models=models | {"small": flight.rig.entry("small", price=[20, 40])})
    flight.look()
    until(lambda: flight.rig.state.settings.models["small"].price == (20, 40))
    assert "Its bill has come to" in str(flight.reach("rolled_back", each=400)["events"])


def test_peoples_labels_alone_earn_a_saving(flight):
    flight.start(GOAL | {"candidates": ["small"]}, grader=None)
    flight.send(1400)
    assert "regime label" in flight.look()["waiting_for"]
    watch, awaited = Watch.open([flight.path]), awaited_by(Settings.load(flight.path))
    items = items_to_label(watch.logs, "test", 1000, awaited=awaited)
    assert set(items.groupby("id").size()) == {2}  # only where the answers differ
    given = items[["key", "id", "answer"]].assign(annotator="test")
    given["label"] = given["answer"].map({"Paris": "correct", "Dijon": "incorrect"})
    made = [Label.model_validate(row, context=CORRECT) for row in given.to_dict("records")]
    append(watch.logs.store.folder, made)
    assert flight.look()["stage"] == "serving"


@pytest.mark.slow
def test_a_new_model_that_is_nearly_as_good_at_a_tenth_of_the_price_takes_over_plainly(flight):
    flight.start(GOAL | {"max_drop": "3%"})
    flight.reach("serving", each=1800)

    def answer(model, question):
        if model == "tiny":
            return "Dijon" if int(question.split()[-1]) % 101 == 0 else "Paris, of course", 0.9
        return flight.answer(model, question)

    flight.rig.models.answer = answer
    tiny = {"name": "tiny-model", "base_url": flight.rig.upstream, "price": [1, 2]}
    models = {name: flight.rig.entry(name) for name in COSTS} | {"tiny": tiny}
    flight.write(GOAL | {"max_drop": "3%"}, models=models)
    until(lambda: "tiny" in flight.rig.state.settings.models)
    for _ in range(20):
        flight.look()
        if flight.send(500)["tiny"] > 250:
            break
    paths = Counter(reply["x-regime-path"] for reply in flight.replies[-500:])
    assert paths["tiny"] > 250
    assert paths.keys() <= {"tiny", "large"}
