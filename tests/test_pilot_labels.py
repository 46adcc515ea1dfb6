"""A pilot whose grader passes everything, and the people who know better."""

import json

import pytest
from support.flight import GOAL, Flight
from support.gateway_mock import Rig

from regime.gateway.orders import Orders
from regime.gateway.settings import Settings

PAIR = {"candidates": ["small"]}


class Flattered(Flight):
    """Small is wrong on some questions and cannot tell which. On the others it says what large says."""

    def answer(self, model, question):
        if model == "medium":
            return json.dumps({"reason": "It reads well.", "grade": "correct"}), 0.9
        text, _ = super().answer(model, question)
        return text, 0.9

    def label(self, monkeypatch, *options, truthfully=True):
        """Label on the page of `regime label`. Returns how many answers it showed."""
        pages = []
        monkeypatch.setattr("regime.audit.page.serve", lambda page, *_, **__: pages.append(page))
        code, _, errors = self.cli("label", self.path, "--annotator", "computed", *options)
        assert not code, errors
        client = pages.pop().test_client()
        items = client.get("/items").json["items"]
        for item in items:
            right = item["answer"] == "Paris" or not truthfully
            sent = {"key": item["key"], "label": "correct" if right else "incorrect"}
            sent["was"] = {"label": item["label"]}
            assert client.post("/label", json=sent, headers={"Origin": "http://localhost"}).json[
                "saved"
            ]
        return len(items)

    def certificate(self):
        route = Settings.load(self.path).each_route()["regime"]
        return Orders.read(route).load(route).certificate


@pytest.fixture
def flight(tmp_path, cli):
    with Rig(tmp_path) as rig:
        yield Flattered(rig, cli)


def test_labels_correct_the_estimate_ring_the_alarm_and_then_alone_certify(flight, monkeypatch):
    flight.start_on_small(GOAL | PAIR)
    flight.hard_in_ten = 3
    flight.look()
    flight.send(400)
    status = flight.look()
    assert (status["stage"], status["accuracy_change"]["estimate"]) == ("serving", 0)

    assert flight.label(monkeypatch, "--size", 2) == 4
    status = flight.look()
    assert (status["stage"], status["accuracy_from"]) == ("serving", "labels")
    assert status["accuracy_change"]["estimate"] == pytest.approx(-0.3, abs=0.08)
    assert status["grader_change"] == 0

    flight.label(monkeypatch, "--size", 40)
    status = flight.look()
    assert status["stage"] == "rolled_back"
    assert "The grader had missed that" in status["events"][-1]["message"]

    flight.reach("testing", each=1200)
    flight.send(400)
    status = flight.look()
    assert (status["stage"], status["graded_by"]) == ("testing", "labels")
    assert "more labels" in status["waiting_for"]


def test_graded_by_labels_it_serves_only_the_share_that_they_certify(flight, monkeypatch):
    flight.start(GOAL | PAIR | {"graded_by": "labels"})
    flight.reach("testing", each=1200)
    flight.send(500)
    status = flight.look()
    assert status["stage"] == "testing" and status["labels"]["wanted"] > 0
    assert f"about {status['labels']['wanted']:,} more labels" in status["waiting_for"]

    assert flight.label(monkeypatch, "--size", 60, truthfully=False) == 120
    trusting = flight.look()
    assert trusting["stage"] == "serving" and trusting["labels"]["certified_share"] > 0.5

    flight.label(monkeypatch, "--reopen")
    status = flight.look()
    assert 0.05 <= status["labels"]["certified_share"] <= 0.05 / 0.3
    assert status["stage"] == "serving" and flight.certificate().graded_by == "labels"
    assert 0 < flight.send(200)["small"] <= 200 * status["labels"]["certified_share"] + 2
    assert "Certified by people&#39;s labels" in (flight.rig.folder / "pilot.html").read_text()


def test_a_controller_that_a_grader_certified_is_not_served_by_labels(flight):
    flight.start_on_small(GOAL | PAIR | {"graded_by": "labels"})
    assert flight.look()["stage"] == "learning" and flight.send(10) == {"large": 10}
