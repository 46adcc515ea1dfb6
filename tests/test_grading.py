"""How answers are compared and graded: JSON, tools, and better answers that offset worse ones."""

import json
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from support import monitor_logs
from support.flight import Flight
from support.gateway_mock import Rig
from support.hosted import hosting
from support.projects import TO_OUTCOMES, TO_VERDICT, make_project, run_stages

import regime
from regime.audit.judging import comparer
from regime.audit.judging.judge import COMPARER, GRADER, Answered, Judge
from regime.audit.labels import Label, append
from regime.audit.scale import AS_GOOD
from regime.generation.settings import Model
from regime.live.labelling import items_to_label
from regime.live.monitor.watch import Watch
from regime.live.sample import mark
from regime.live.store import GradeStore, batch_name
from regime.live.table import conditions, sample_table
from regime.pipeline.audit_reports import write_report
from regime.pipeline.audit_rounds import draw
from regime.pipeline.auditing import Audit
from regime.report.decision import decide
from regime.report.documents.verdict import ReportedVerdict
from regime.report.monitor_words import figures
from regime.report.notes.monitor import monitor_file
from regime.runtime.certificate import Certificate
from regime.runtime.files import ControllerFile
from regime.runtime.pairwise import as_scores
from regime.runtime.scoring import canonical, score
from regime.table.agreement import comparison, with_agreements

TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Finds an order."}}]
QUALITY = {"Poor": 0, "Fine": 1, "Good": 1, "Best": 2}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"a": 1, "b": [2, {"d": null, "c": true}]}', '{"b":[2,{"c":true,"d":null}],\n "a":1}'),
        ('{"city": "Zürich/ZH"}', r'{"city": "Z\u00fcrich\/ZH"}'),
        ('```JSON\n{"a": 1}\n```', '{"a":1}'),
        ("[100, 0.5, 0]", "[1e2, 0.50, -0.0]"),
        ('f({"a": 1, "b": 2})\ng({})', 'f({"b":2.0,"a":1})\ng({ })'),
        ('f({\n"a": 1\n})', 'f({"a": 1})'),
    ],
)
def test_answers_that_are_equal_as_json_are_equal(one, other):
    assert canonical(one) == canonical(other) == canonical(canonical(one))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("[true]", "[1]"),
        ('["1"]', "[1]"),
        ("[1, 2]", "[2, 1]"),
        ('{"a": "x y"}', '{"a": "x  y"}'),
        ("[0.1]", "[0.10000000000000000001]"),
        (f"[{10**40}]", f"[{10**40 + 1}]"),
        ("[1e400]", "[1e401]"),
        ('{"a": 1, "a": 2}', '{"a": 2}'),
        (r'["\ud83d"]', r'["\ud83e"]'),
        ("3.10", "3.1"),
        ('Here: {"a": 1}', '{"a": 1}'),
        ('f({"a": 1})', 'g({"a": 1})'),
        ("[" * 9000 + "]" * 9000, "[1e99999999999999999999]"),
    ],
    ids=lambda text: text[:20],
)
def test_answers_that_only_look_alike_are_not(one, other):
    assert canonical(one).encode() != canonical(other).encode()


def test_the_json_scorer_gives_a_share_of_the_fields():
    gold = ['{"name": "Ada", "born": {"year": 1815, "city": "London"}, "alive": false}']
    right = '{"alive": false, "born": {"city": "London", "year": 1815}, "name": "Ada"}'
    assert score(right, gold, "json") == score(right, gold, "normalised") == 1
    assert score(right.replace("false", "0"), gold, "json") == 3 / 4
    assert score(right.replace("{", '{"made": "up", ', 1), gold, "json") == 4 / 5
    assert score("Ada", gold, "json") == 0


def test_new_tables_of_json_agree_as_json_and_stored_scorers_decide_as_they_did():
    answers = {"a": '{"x": 1, "y": 2}', "b": '{"y": 2, "x": 1}'}
    table = pd.DataFrame({f"{model}.answer": [answer] for model, answer in answers.items()})
    table = table.assign(**{"a.correct": 1, "b.correct": 1})
    assert with_agreements(table)["a+b.agree"].all() and comparison(table).scorer == "json"
    a, b = ({"choices": [{"message": {"content": text}}]} for text in answers.values())
    for scorer, agree in {"json": 1, "normalised": 0, "caseless": 0, None: 0}.items():
        assert regime.signals("b", b, earlier={"a": a}, scorer=scorer)["a+b.agree"] == agree


@pytest.mark.parametrize("form", [GRADER, COMPARER])
def test_the_grader_sees_the_tools_and_judges_one_step(form):
    def prompt(**terms):
        item = Answered("Refund my order.", "look_up({})", today="No.", terms=terms)
        return Judge(form, Model(name="judge")).requests(item)[0].prompt

    assert "Finds an order." in prompt(tools=TOOLS) and "next step" in prompt(tools=TOOLS)
    formatted = prompt(response_format={"type": "json_object"})
    assert "json_object" in formatted and "next step" not in formatted
    # The replies that earlier releases cached are found by these very bytes.
    assert mark(prompt()) == {"grade": "af497443", "compare": "46c1d548"}[form.template]


def test_the_grader_is_told_of_a_tool_that_failed():
    result = {"role": "tool", "content": "404", "extra": {"is_error": True}}
    item = Answered([{"role": "user", "content": "Refund it."}, result], "It is not there.")
    assert "[the tool failed]\n404" in Judge(GRADER, Model(name="judge")).requests(item)[0].prompt


def test_better_is_earned_only_in_every_showing():
    def label(*places):
        return comparer.outcome([(place, "") for place in places])[0]

    assert label("first", "second") == label("first", "second", "first") == "better"
    assert label("first", "neither") == label("first", "second", "neither") == "correct"
    assert label("first", "first") == label("first", "second", "second") == "incorrect"


def test_a_tables_scores_never_overstate_a_change_and_are_exact_for_one_rival():
    grades = np.array([(1, *row) for row in product([0, 0.5, 1, 1.5, 2], repeat=2)])
    scores = as_scores(grades, better_offsets=True)
    assert scores.min() >= 0 and scores.max() <= 1
    assert (scores - scores[:, :1] <= grades - 1).all()
    pair = as_scores(grades[:, :2], better_offsets=True)
    assert (pair[:, 1] - pair[:, 0] == grades[:, 1] - 1).all()


def compare(prompt):
    """A perfect grader of the answers in QUALITY."""
    shown = re.findall(r"<(?:first|second)>\n(\w+)", prompt)
    lead = QUALITY.get(shown[0], 1) - QUALITY.get(shown[1], 1)
    better = {1: "first", 0: "neither", -1: "second"}[int(np.sign(lead))]
    return json.dumps({"reason": "So.", "better": better})


def equal_model(number):
    """Better than "Fine" on a tenth of the requests, and worse on a tenth."""
    return {0: "Best", 1: "Poor"}.get(number % 10, "Fine")


def study(root, url, rows, scorer, answer=None):
    questions = [{"question": f"Question {n}", "answer": answer} for n in range(rows)]
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, questions)))
    prices = {"small": 1, "large": 10, "judge": 1}
    models = {key: {"name": key, "base_url": url, "price": [p, p]} for key, p in prices.items()}
    block = {"kind": "questions", "source": "q.jsonl", "candidates": ["small", "large"]}
    goal = {"max_drop": 0.08, "baseline": "large"}
    return make_project(root, "own", block | {"scorer": scorer}, models=models, select=goal)


def asked(body):
    return str(body["messages"][-1]["content"])


@pytest.mark.slow
def test_an_equal_model_passes_a_study_unless_losses_alone_count(tmp_path):
    def says(body):
        if body["model"] == "judge":
            return compare(asked(body))
        number = int(re.findall(r"Question (\d+)", asked(body))[0])
        return equal_model(number) if body["model"] == "small" else "Fine"

    def verdict_of(url, **counting):
        scorer = {"grader": "judge", "against": "large", **counting}
        project = run_stages(study(tmp_path, url, 800, scorer), TO_VERDICT)
        return project, json.loads((project.reports("own") / "verdict.json").read_text())

    with hosting("small", "large", "judge", says=says) as server:
        _, strict = verdict_of(server.url, better_offsets=False)
        earlier = regime.Controller.load(tmp_path / "reports/own/controller.json")
        project, verdict = verdict_of(server.url)
    assert strict["against"]["bill_share"]["estimate"] > 0.3
    assert "better_offsets" not in strict["certificate"]
    assert verdict["certified"] and verdict["against"]["bill_share"]["estimate"] < 0.11
    shares = verdict["certificate"]["better_and_worse"]
    assert shares == pytest.approx({"better": 0.1, "worse": 0.1}, abs=0.03)
    assert f"better on {shares['better']:.1%}" in str(decide(ReportedVerdict.read(verdict)))

    again = regime.evaluate(earlier, tmp_path / "data/work/own/outcomes.parquet").to_dict()
    assert again["fixed"]["small"]["accuracy"] == pytest.approx(0.9, abs=0.03)

    audit = Audit(project, "own")
    draw(audit, 160)
    labels = {"Best": "better", "Poor": "incorrect"}
    audit.add([label(item, labels[item.answer]) for item in audit.sampled_items().itertuples()])
    report = write_report(audit)
    assert report["verdict_survives"]
    assert report["estimates"]["goal"]["accuracy_change"]["estimate"] == pytest.approx(0)


def spells_json(body):
    if body["model"] == "judge":
        return json.dumps({"reason": "So.", "grade": "correct"})
    return {"small": '```json\n{"b":2,"a":1}\n```', "large": '{"a": 1, "b": 2}'}[body["model"]]


@pytest.mark.parametrize(("against", "grades"), [("large", 0), (None, 4)])
def test_a_study_buys_no_grade_for_another_spelling(tmp_path, against, grades):
    with hosting("small", "large", "judge", says=spells_json) as server:
        project = study(tmp_path, server.url, 4, {"grader": "judge", "against": against})
        table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")
    assert sum(body["model"] == "judge" for body in server.paid) == grades
    assert table[["small.correct", "large.correct", "small+large.agree"]].all(axis=None)
    assert project.about("own", "outcomes")["conditions"]["scorer"] == "json"


def test_a_study_scores_by_field(tmp_path):
    with hosting("small", "large", says=spells_json) as server:
        project = study(tmp_path, server.url, 4, "json", answer={"a": 1, "b": 3})
        table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")
    assert (table["small.correct"] == 0.5).all()


def label(item, word):
    fields = {"key": item.key, "id": item.id, "answer": item.answer, "label": word}
    return Label.model_validate(fields | {"annotator": "ann"}, context=AS_GOOD)


def log_answers(folder, requests, small, large="Fine", controller=None, **settings):
    """Small serves every request. `small` gives its answer from the request's number."""
    deployed = monitor_logs.deploy(folder, against="large", **settings)
    if controller:
        stored = controller(regime.Controller.load(folder / "controller.json"))
        stored.save(folder / "controller.json")
        deployed = stored.id
        stored.save(folder / "log/controllers" / deployed / "controller.json")
    records = monitor_logs.traffic(deployed, requests, easy=1e9)
    records = [record for record in records if record["kind"] != "feedback"]
    for record in records:
        for call in record["calls"] if record["kind"] == "sample" else ():
            call["answer"] = small(int(record["id"], 16)) if call["action"] == "small" else large
    monitor_logs.write(folder / "log", records)
    return [folder / "gateway.yaml"]


def label_a_round(files, size):
    logs = Watch.open(files).logs
    words = {"Best": "better", "Poor": "incorrect", "Good": "correct"}
    items = items_to_label(logs, "ann", size).itertuples()
    append(logs.store.folder, [label(item, words[item.answer]) for item in items])


def test_one_round_of_labels_does_not_count_every_equal_answer(tmp_path):
    files = log_answers(tmp_path, 800, lambda n: {0: "Poor", 4: "Good"}.get(n % 8, "Fine"))
    assert monitor_file(Watch.open(files).assess()).accuracy_change is None
    label_a_round(files, 40)
    watch = Watch.open(files)
    assert monitor_file(watch.assess()).accuracy_change.estimate == pytest.approx(-1 / 8, abs=0.005)
    table, _ = sample_table(watch.logs)
    assert table["small.correct"].mean() == pytest.approx(7 / 8, abs=0.005)


def certified_by_losses(controller):
    certificate = Certificate(
        status="holds", delta=0.05, checks=(), rows=500, graded_against="large"
    )
    stored = ControllerFile.of(
        controller.policy, "chain", goal=controller.goal, certificate=certificate
    )
    return regime.Controller(stored)


@pytest.mark.parametrize(
    ("settings", "change"),
    [({}, 0), ({"better_offsets": False}, -0.1), ({"controller": certified_by_losses}, -0.1)],
)
def test_the_monitor_and_an_import_count_as_was_promised(tmp_path, settings, change):
    files = log_answers(tmp_path, 100, equal_model, **settings)
    label_a_round(files, 20)
    watch = Watch.open(files)
    report = monitor_file(watch.assess())
    assert report.accuracy_change.estimate == pytest.approx(change)
    assert ("better on 10.0% and worse on 10.0%" in str(figures(report))) == (change == 0)
    table, _ = sample_table(watch.logs)
    assert (table["small.correct"] - table["large.correct"]).mean() == pytest.approx(change)
    assert conditions(watch.logs, watch.gateways[0]).better_offsets == (change == 0)


def test_a_grade_that_is_keyed_by_the_written_text_is_found_and_not_bought_again(tmp_path):
    written = ['{"b":2,"a":1}', '{"b":3,"a":1}']
    reference = '{ "a": 1, "b": 2 }'
    files = log_answers(tmp_path, 2, written.__getitem__, reference)
    key = f"{1:032x}-{mark(written[1])}-vs-{mark(reference)}"
    GradeStore([tmp_path / "log"]).add(batch_name(), "judge", 0.5, {key: (0.0, "So.")})
    watch = Watch.open(files)
    equal, differing = watch.logs.samples
    assert watch.logs.grades.keys(equal) == {}
    assert watch.logs.grades.keys(differing) == {"small": key}
    report = monitor_file(watch.assess())
    assert (report.accuracy_change.estimate, report.money.grading) == (-0.5, 0.5)


@pytest.fixture
def flight(tmp_path, cli):
    def answer(model, question):
        if model == "medium":
            return compare(question), 0.9
        number = int(question.split()[-1])
        return equal_model(number) if model == "small" else "Fine", 0.9

    with Rig(tmp_path) as rig:
        flight = Flight(rig, cli)
        rig.models.answer = answer
        yield flight


@pytest.mark.slow
def test_a_pilot_serves_an_equal_model_and_shows_both_shares(flight):
    flight.start({"baseline": "large", "max_drop": "8%", "candidates": ["small"]}, against="large")
    for _ in range(12):
        flight.send(700)
        status = flight.look()
        if status["shares"].get("small", 0) > 0.9 and "better_and_worse" in status:
            break
    assert status["better_offsets"] and status["shares"]["small"] > 0.9
    assert status["better_and_worse"]["better"] > 0
    assert "; better on" in (flight.rig.folder / "pilot.html").read_text()


def test_a_pilot_that_counted_losses_alone_goes_on_so_until_it_is_told(flight):
    flight.start_on_small(against="large")
    assert flight.look()["better_offsets"]
    path = flight.log / "pilot/regime/state.json"
    state = json.loads(path.read_text())
    del state["memory"]["better_offsets"]  # as an earlier release left it
    path.write_text(json.dumps(state))
    status = flight.look()
    assert status["stage"] == "serving" and "better_offsets" not in status
    flight.write(controller="small.json", against="large", better_offsets=True)
    status = flight.look()
    assert status["stage"] != "serving" and status["better_offsets"]
