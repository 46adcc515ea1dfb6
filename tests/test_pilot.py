"""The pilot beside real gateways, from an empty folder."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import aiohttp
import pandas as pd
import pytest
from gateway_mock import COSTS, Rig, asking, cascade, until
from monitor_logs import write

from regime import InputError
from regime.audit.labels import Label, append
from regime.audit.scale import CORRECT
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.monitor.labelling import items_to_label
from regime.monitor.watch import Watch
from regime.pilot.looks import saved_for
from regime.pipeline.tools import environment

GOAL = {"baseline": "large", "max_drop": "5%"}


class Flight:
    """Small knows when a question is hard, until it `lapses`. Medium grades."""

    def __init__(self, rig, cli):
        self.rig, self.cli, self.sent, self.lapses = rig, cli, 0, False
        rig.models.answer = self.answer

    def answer(self, model, question):
        if model == "medium":
            grade = "incorrect" if "Dijon" in question else "correct"
            return json.dumps({"reason": "It is known.", "grade": grade}), 0.9
        number = int(question.split()[-1])
        hard = model == "small" and number % 10 < 3
        wrong = hard or (model == "small" and self.lapses)
        return "Dijon" if wrong else "Paris", 0.1 if hard else 0.9

    def write(self, pilot=GOAL, **settings):
        models = {name: self.rig.entry(name) for name in COSTS}
        given = {"models": models, "grader": "medium", "pilot": pilot} | settings
        self.path = self.rig.folder / "gateway.yaml"
        self.path.write_text(json.dumps({key: own for key, own in given.items() if own}))
        return self.path

    def start(self, pilot=GOAL, **settings):
        self.rig.serve(self.write(pilot, **settings))
        self.rig.state.random.seed(0)

    def send(self, requests, **body):
        """Returns how many each model answered."""

        async def run():
            async with aiohttp.ClientSession() as http:
                for number in range(self.sent, self.sent + requests):
                    asked = asking(f"Question {number}") | body
                    async with http.post(f"{self.rig.url}/chat/completions", json=asked) as reply:
                        answered[reply.headers["x-regime-action"]] += 1
            while self.rig.state.samples:
                await asyncio.sleep(0.01)

        answered = Counter()
        self.rig.run(run())
        self.sent += requests
        until(lambda: len(self.records("request")) >= self.sent and self.unlogged() == 0)
        return answered

    def unlogged(self):
        return sum(own["sampled"] for own in self.records("request")) - len(self.records("sample"))

    def records(self, kind):
        return [own for own in Reader(self.rig.folder / "log") if own["kind"] == kind]

    def look(self, name="regime", code=0):
        ended, _, said = self.cli("pilot", self.path, "--once", "--out", self.rig.folder)
        assert (ended or 0) == code, said
        found = json.loads((self.rig.folder / "pilot.json").read_text())["routes"][name]
        until(lambda: self.rig.state.routes[name].deployment.id == found["controller"])
        return found

    def reach(self, stage, each=700, name="regime", before=lambda: None):
        for _ in range(8):
            self.send(each, model=name)
            before()
            if (found := self.look(name))["stage"] == stage:
                return found
        raise AssertionError(found)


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
    assert "no longer true that its accuracy is at most 5 points below" in page.inner_text("main")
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
    flight.start(GOAL | {"max_spend": 0.02})
    for _ in range(2):
        flight.send(200)
        found = flight.look()
        flight.rig.serve(flight.path)
    extra = sum(COSTS[name] for name in flight.rig.models.asked) - flight.sent * COSTS["large"]
    assert 0.01 < extra <= 0.02
    assert found["spent_today"] == pytest.approx(extra)
    assert "max_spend" in found["waiting_for"]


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
    until(lambda: "tiny" in flight.rig.state.routes["regime"].orders.run)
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
    flight.start()
    flight.reach("serving", each=1800)
    models = {name: flight.rig.entry(name) for name in COSTS}
    flight.write(models=models | {"small": flight.rig.entry("small", price=[20, 40])})
    flight.look()
    until(lambda: flight.rig.state.settings.models["small"].price == (20, 40))
    assert "Its bill has come to" in flight.reach("rolled_back", each=400)["events"][-1]["message"]


def test_peoples_labels_alone_earn_a_saving(flight):
    flight.start(GOAL | {"candidates": ["small"]}, grader=None)
    flight.send(1400)
    assert "regime label" in flight.look()["waiting_for"]
    watch, awaited = Watch.open([flight.path]), saved_for(Settings.load(flight.path)).waiting
    items = items_to_label(watch.logs, watch.grades, "test", 1000, awaited=list(awaited))
    assert set(items.groupby("id").size()) == {2}  # only where the answers differ
    given = items[["key", "id", "answer"]].assign(annotator="test")
    given["label"] = given["answer"].map({"Paris": "correct", "Dijon": "incorrect"})
    made = [Label.model_validate(row, context=CORRECT) for row in given.to_dict("records")]
    append(watch.grades.folder, made)
    assert flight.look()["stage"] == "serving"
