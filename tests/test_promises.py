"""Floors for segments, and limits on latency: from the table to the gateway's monitor."""

import json
import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from support import harness, monitor_logs, promise_worlds
from support.hosted import hosting
from support.projects import TO_OUTCOMES, TO_VERDICT, make_project, run_stages
from support.promise_worlds import world

import regime
from regime import Controller
from regime.live.monitor.watch import Watch
from regime.report import monitor_words, page, tables, terminal
from regime.report.decision import decide
from regime.report.documents.study import StudySummary
from regime.report.documents.verdict import ReportedEvaluation, ReportedVerdict
from regime.report.notes.monitor import monitor_file
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Constraint, Segment

GOAL = {"max_drop": 0.05, "baseline": "large"}


def words(verdict):
    said = decide(ReportedVerdict.read(verdict.to_dict()))
    return " ".join([said.asked, said.standing.sentence, *said.warnings, *said.remarks])


def cascade(rows=1500):
    """Small knows when it is wrong, but asking it first makes a third of the requests slow."""
    random = np.random.default_rng(0)
    easy, hint = random.random(rows) < 0.7, random.random(rows) < 0.5
    small = {"small.correct": easy, "small.cost": 1, "small.margin": easy + 0.0, "small.seconds": 2}
    large = {
        "large.correct": 1,
        "large.cost": 10,
        "large.seconds": 3,
        "large.first_token_seconds": 0.5,
    }
    return pd.DataFrame({"input.kind": np.where(easy & hint, "plain", "other"), **small, **large})


@pytest.mark.parametrize("name", ["a segment of 20% loses 6 points", "small is late on 10.0%"])
def test_certificates_keep_every_constraint_and_would_not_without_its_test(name, monkeypatch):
    certified, false = promise_worlds.false_certificates(name, range(12), (1500,))
    assert certified > 0.5 and false <= 1 / 12
    monkeypatch.setattr(
        "regime.certification.betting.passes", lambda slack, *_: np.ones(len(slack), bool)
    )
    monkeypatch.setattr(
        "regime.selection.protection.PlannedTest.lacks", lambda _, mean, *more: 0 * mean
    )
    assert promise_worlds.false_certificates(name, range(3), (1500,))[1] == 1


def late_obstacles(verdict):
    """Return the share and the seconds of each limit on latency that stands in the way."""
    constraints = [obstacle["constraint"] for obstacle in verdict.to_dict()["obstacles"]]
    return [(limit["limit"], limit["seconds"]) for limit in constraints if limit.get("seconds")]


def test_a_losing_segment_is_named_unasked_and_many_small_sound_ones_are_not():
    table = world(3000, 0, loss=0.3).assign(**{"input.shop": np.arange(3000) % 40})
    table["input.shop"] = "s" + table["input.shop"].astype(str)
    verdict = regime.select(table, max_drop=0.05, baseline="large")
    found = verdict.to_dict()
    assert found["losing"] == [{"column": "input.topic", "level": "law"}]
    assert "--protect input.topic=law:5%" in words(verdict)
    topics = [own for own in found["segments"] if own["column"] == "input.topic"]
    assert sum(own["rows"] for own in topics) == found["measured_on"] and topics[0]["limit"] is None
    assert found["latency"] == {"p50": 1, "p95": 1, "baseline_p50": 2, "baseline_p95": 2}
    assert not any(name.endswith(".seconds") for name in found["columns"])


def test_a_fragile_segment_and_an_unseen_one_stay_on_the_baseline_while_others_save(tmp_path):
    verdict = regime.select(world(2000, 0, loss=0.5), **GOAL, protect={"input.topic": 0.03})
    verdict.save(tmp_path)
    controller, found = Controller.load(tmp_path / "controller.json"), verdict.to_dict()
    assert verdict.certified and found["against"]["bill_share"]["estimate"] < 0.25
    topics = pd.DataFrame({"input.topic": ["law", "new", None, "t1"], "small.noise": 0.5})
    assert controller.decide(topics).tolist() == ["large", "large", "large", "small"]
    assert [controller.decide_one(row) for row in topics.to_dict("records")] == ["large"] * 3 + [
        "small"
    ]
    assert found["kept_on_baseline"] == [{"column": "input.topic", "level": "law"}]
    assert "Kept on large" in words(verdict)
    assert "input.topic=law" in (tmp_path / "report.html").read_text()
    fresh = regime.evaluate(controller, world(2000, 1, loss=0.5)).to_dict()
    assert fresh["certified"] and fresh["segments"][0]["accuracy_change"]["low"] == 0


def test_numbers_can_be_a_protected_category_under_a_budget():
    table = world(2000, 0, loss=0.5)
    table["input.tier"] = np.where(table.pop("input.topic") == "law", 1, 2)
    verdict = regime.select(table, budget=0.5, baseline="large", protect="input.tier=1:1%")
    assert verdict.certified and verdict.controller.step({"input.tier": 1.0}).answer == "large"


def test_a_limit_on_latency_turns_a_cascade_into_a_router():
    free, timed = (regime.select(cascade(), **GOAL, **more) for more in ({}, {"max_latency": "4s"}))
    assert free.to_dict()["latency"]["p95"] == 5 and free.controller.sources == ("small",)
    assert timed.certified and timed.to_dict()["latency"]["p95"] == 3
    assert timed.to_dict()["against"]["bill_share"]["estimate"] < 0.75
    (on_time,) = (check for check in timed.controller.certificate.checks if check.seconds)
    assert (on_time.limit, on_time.seconds, on_time.status) == (0.95, 4, "holds")
    assert all(part in words(timed) for part in ("95%", "within 4 s", "first token"))


def test_the_verdict_says_what_stands_in_the_way():
    slow = regime.select(cascade(), **GOAL, max_latency={"p50": 1})
    assert not slow.certified and slow.to_dict()["certificate"]["status"] == "fails"
    assert late_obstacles(slow) == [(0.5, 1)]
    assert "50%" in words(slow).partition("in the way")[2]
    few = regime.select(world(300, 0, share=0.5), **GOAL, protect={"input.topic": 0.0005})
    assert not few.certified
    rows_needed = max(obstacle["rows_needed"] for obstacle in few.to_dict()["obstacles"])
    assert rows_needed > 300 and f"{rows_needed:,} rows" in words(few)
    assert all(own["constraint"]["segment"] for own in few.to_dict()["obstacles"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--protect", "input.subject=law:1%"], "no such category. It has input.topic"),
        (["--protect", "input.topic=art:1%"], "no row has that level. It has law, t1"),
        (["--protect", "input.topic=law"], "add the most that it may lose"),
        (["--protect", "input.topic:5"], "write 5% or 0.05"),
        (["--max-latency", "4"], "with its unit"),
        (["--max-latency", "median=4s"], "name a percentile"),
        (["--max-latency", "4s"], "lacks small.seconds. It has times for large alone"),
    ],
)
def test_a_promise_that_cannot_be_made_is_refused_with_what_there_is(tmp_path, cli, flags, cause):
    world(100, 0).drop(columns="small.seconds").to_csv(table := tmp_path / "t.csv", index=False)
    code, _, said = cli("select", table, "--max-drop", "3%", *flags, "--out", tmp_path)
    assert code == 2 and cause in " ".join(said.split())


def test_a_project_takes_both_from_its_parameters(tmp_path):
    world(1500, 0, loss=0.5).to_csv(tmp_path / "t.csv", index=False)
    select = GOAL | {"protect": ["input.topic=law:1%"], "max_latency": "p50=1500ms"}
    run_stages(
        make_project(tmp_path, "t", {"kind": "table", "source": "t.csv"}, select=select), TO_VERDICT
    )
    metrics = json.loads((tmp_path / "reports/t/metrics.json").read_text())["t"]
    assert (
        metrics["certified"] and metrics["asked"] == "max_drop 0.05, input.topic=law:0.01, p50=1.5s"
    )


def test_a_study_times_the_attempt_that_answered_and_its_cache_keeps_that(tmp_path):
    (tmp_path / "q.jsonl").write_text('{"question": "Well?", "answer": "Yes"}')
    busy = (429, {"error": {"message": 'wait, "retryDelay": "1.5s"'}})
    with hosting("a", "b", faults=[busy], delay=0.05) as server:
        models = {name: {"name": name, "base_url": server.url} for name in "ab"}
        study = {
            "kind": "questions",
            "source": "q.jsonl",
            "candidates": ["a", "b"],
            "scorer": "normalised",
        }
        project = make_project(tmp_path, "own", study, models=models)
        first = run_stages(project, TO_OUTCOMES).read("own", "outcomes")["a.seconds"][0]
    assert 0.05 <= first < 1.5
    assert run_stages(project, TO_OUTCOMES).read("own", "outcomes")["a.seconds"][0] == first


@pytest.mark.parametrize(
    ("fault", "named"),
    [(None, "Holds"), ("law", "input.topic=law loses at most 15 points"), ("slow", "within 4 s")],
)
def test_the_monitor_watches_every_constraint_and_names_the_one_that_fails(tmp_path, fault, named):
    monitor_logs.deploy(tmp_path, ("max_drop", 0.1))
    plain = Controller.load(tmp_path / "controller.json")
    law = Segment(column="input.topic", level="law")
    floor = Constraint(figure="accuracy_change", against="large", limit=-0.15, segment=law)
    limit = Constraint(figure="on_time", against="large", limit=0.95, seconds=4)
    controller = Controller(
        ControllerFile.of(plain.policy, "chain", goal=plain.goal.adding([floor, limit]))
    )
    controller.save(tmp_path / "controller.json")
    records = list(monitor_logs.traffic(controller.id, 2000))
    for record in records:
        inside = int(record["id"], 16) % 12 == 0
        if record["kind"] == "feedback":
            record["correct"] *= not (fault == "law" and inside and record["action"] == "small")
        else:
            record["signals"] = record["signals"] | {"input.topic": "law" if inside else "art"}
        if record["kind"] == "request" and fault == "slow" and inside:
            record["seconds"] = 9.0
    monitor_logs.write(tmp_path / "log", records)
    found = monitor_file(Watch.open([tmp_path / "gateway.yaml"]).assess())
    statuses = [check.status for check in found.certificate.checks]
    assert statuses == ["holds", *("fails" if fault == own else "holds" for own in ("law", "slow"))]
    said = monitor_words.how_sure(found)
    assert named in f"{said.label} {said.sentence}" and len(monitor_words.constraints(found)) == 4


def four_topics(lost):
    """Large is always right. Small loses this share of law's rows, and a hundredth of the others'."""
    random = np.random.default_rng(0)
    topic = np.tile(["law", *["art", "maths", "music"] * 3], 150)
    small = random.random(len(topic)) > np.where(topic == "law", lost, 0.01)
    columns = {"small.correct": small, "small.cost": 1, "large.correct": 1, "large.cost": 10}
    return pd.DataFrame({"input.topic": topic, "small.noise": random.random(len(topic)), **columns})


@pytest.mark.parametrize(("lost", "adverb"), [(0.3, "clearly"), (0.1, "probably"), (0.01, None)])
def test_a_certificate_is_not_all_clear_while_a_segment_loses(lost, adverb, capsys):
    controller = regime.select(four_topics(0.01).iloc[::2], **GOAL).controller
    fresh = four_topics(lost).assign(**{"small.noise": np.linspace(2, 3, 1500)})
    evaluation = regime.evaluate(controller, fresh.assign(id=range(-1500, 0)))
    terminal.show_evaluation(ReportedEvaluation.of(evaluation.figures))
    printed = capsys.readouterr().out
    assert evaluation.certified
    assert (", on average only" in printed) == bool(adverb)
    marks = re.findall(r"input.topic=(\w+) \((\w+) loses\)", printed)
    assert marks == ([("law", adverb)] if adverb else [])


def test_the_index_shows_a_losing_segment_as_the_report_does():
    verdict = regime.select(four_topics(0.3), **GOAL).to_dict()
    results = page.ReportContents("study", ReportedVerdict.read(verdict))
    summary = {"study": "study", "about": {}, "default": verdict, "paper": None}
    summary["decision"] = json.loads(json.dumps(asdict(results.decision)))
    index = page.render_index([StudySummary.model_validate(summary)], ())
    for shown in (page.render(results), index):
        assert 'class="card standing caution"' in shown
        assert "But input.topic=law clearly loses more." in shown
        assert "input.topic=law:5%" in shown


def timed_models(rows=1000):
    """Small is faster, and a little worse."""
    random = np.random.default_rng(0)
    small = {"small.correct": random.random(rows) > 0.08, "small.cost": 1, "small.seconds": 0.3}
    large = {"large.correct": 1, "large.cost": 10, "large.seconds": 0.5}
    return pd.DataFrame({"small.noise": random.random(rows), **small, **large})


def test_a_baseline_that_is_later_than_it_seemed_does_not_stop_faster_mixes():
    table = timed_models()
    learning = harness.fit(table).learning
    table.loc[learning[::60], "large.seconds"] = 2
    table.loc[table.index.difference(learning)[::22], "large.seconds"] = 2
    choice = harness.choose(harness.fit(table, abstain=False), **GOAL, max_latency="1s")
    assert choice.certified
    assert harness.point(choice).shares["small"] > 0.3


def test_a_limit_on_latency_that_only_the_baseline_meets_is_named_as_the_obstacle():
    table = timed_models().assign(**{"small.correct": 1, "small.seconds": 3})
    table.loc[harness.fit(table).learning[:3], "large.seconds"] = 2
    verdict = regime.select(table, **GOAL, max_latency="p99=1s")
    assert not verdict.certified
    assert late_obstacles(verdict) == [(0.99, 1)]
    assert "99%" in words(verdict).partition("in the way")[2]
    assert "larger drop" not in words(verdict)
    document = ReportedVerdict.read(verdict.to_dict())
    header, *rows = tables.comparison(document, document.controller)
    assert [row[header.index("latency p95")] for row in rows] == ["0.5 s", "3 s"]
