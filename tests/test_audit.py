import html
import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from support import audit_world, simulated
from support.printed import line_with, numbers_in
from support.projects import ROOT, TO_OUTCOMES, TO_VERDICT, make_project, run_stages

from regime import InputError, storage
from regime.audit import labels, statistics
from regime.audit.estimates import AuditRound
from regime.audit.page import create_app
from regime.certification import betting
from regime.pipeline.audit_reports import write_report
from regime.pipeline.audit_rounds import draw
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project

MARKUP = "=<img src=x onerror=\"document.title='ran'\">"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A user's own table, whose judge thinks every answer very risky: abstaining wins."""
    root = tmp_path_factory.mktemp("audited")
    table = simulated.cascade(150, 0).assign(**{"direct.risk": 1.0, "defer.risk": 1.0})
    table["input.text"] = [f"question {row}" for row in table.index]
    table["direct.answer"], table["defer.answer"] = MARKUP + "a", MARKUP + "b"
    table.to_csv(root / "t.csv", index=False)
    return run_stages(
        make_project(root, "own", {"kind": "table", "source": "t.csv"}), TO_VERDICT
    ).root


@pytest.fixture
def audit(built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Audit(Project(tmp_path), "own")


def label_all(cli, name, label, annotator="ann"):
    assert cli("audit", "export", "own", name)[0] == 0
    pd.read_csv(name).assign(label=label).to_csv(name, sep=";", index=False, encoding="cp1252")
    return cli("audit", "import", "own", name, "--annotator", annotator)


def import_counts(printed):
    """Return how many labels an import added, already knew, and found blank."""
    return numbers_in(line_with("added", printed))


def test_intervals_cover_the_truth_with_a_biased_judge():
    assert audit_world.simulate(150)["covered"].min() >= 0.93


def test_intervals_cover_real_human_labels(public_data):
    assert audit_world.hide_real_labels(public_data / "judges", 100)["covered"].mean() >= 0.93


def test_repeated_looks_rarely_mislead_and_a_census_is_exact():
    sample, truth = audit_world.population(0.3)
    known = pd.Series(truth, sample.items.index)
    gain = truth[::2].mean() - truth[sample.answers["taken"] > 0].mean()
    misled = 0
    for seed in range(40):
        drawn = replace(
            sample,
            design=sample.design.model_copy(update={"seed": seed, "rounds": [50, 100, 150, 200]}),
        )
        looks = [
            AuditRound(drawn, number, known[drawn.keys(50 * number)], 0.05)
            for number in (1, 2, 3, 4)
        ]
        ranges = (look.range(look.gain("direct")) for look in looks)
        misled += any(not found.low <= gain <= found.high for found in ranges)
    assert misled <= 3
    census = AuditRound(sample.extended(len(truth)), 1, known, 0.05)
    assert list(dict(census.range(census.gain("direct"))).values()) == pytest.approx([gain] * 3)


def test_each_draw_of_a_priority_sample_is_unbiased_and_within_its_corners():
    random = np.random.default_rng(0)
    sizes = random.choice([1.0, 2, 5], 30)
    shifts, bounds = (sizes == 1) * random.random(30), np.array([np.zeros(30), np.ones(30)])
    draws = [
        statistics.corrected(0, shifts, bounds, sizes, statistics.ranks(sizes, seed), 25)
        for seed in range(4000)
    ]
    by_step = np.mean([own.value for own in draws], axis=0)
    assert by_step.reshape(5, 5).mean(axis=1) == pytest.approx(shifts.sum(), rel=0.12)
    assert all(
        (d.corners[0][0] <= d.value).all() and (d.value <= d.corners[1][0]).all() for d in draws
    )


def test_agreement_on_every_label_still_leaves_an_interval():
    rank, bounds = np.arange(1000) / 1000, np.array([np.zeros(1000), np.full(1000, 0.001)])
    shifts = np.where(rank < 0.05, 0.0, np.nan)
    draws = statistics.corrected(0, shifts, bounds, np.ones(1000), rank, 50)
    assert betting.ranges([draws], [None], 0.025)[0].high > 2.5 / 50


def test_kappa():
    assert statistics.kappa(np.array([[20, 5], [10, 15]])) == pytest.approx(0.4)
    assert statistics.kappa(np.array([[9, 0], [0, 0]])) is None


def test_labels_flip_a_verdict_and_correct_the_table_without_feeding_back(cli, audit):
    assert "unaudited" in cli("audit", "report", "own")[1]
    cli("audit", "sample", "own", "--size", 60)
    assert import_counts(label_all(cli, "a.csv", " Grounded")[1]) == [60, 0, 0]
    before = write_report(audit)
    assert (before["labelled"], before["verdict_survives"]) == (60, False)
    assert before["estimates"]["bias"]["direct"]["low"] > 0.5

    run_stages(audit.project, TO_VERDICT[4:])
    table = storage.read_parquet(audit.project.table("own", "outcomes"))
    assert (table[["direct.risk", "defer.risk"]] == 0).sum().sum() == 60
    assert write_report(audit) == before
    _, printed, _ = cli("audit", "import", "own", "a.csv", "--annotator", "ann")
    assert import_counts(printed) == [0, 60, 0]
    run_stages(audit.project, ["quality", "audit"])
    run_stages(
        make_project(
            audit.project.root, "own", audit.project.params.block("own"), paper={"enabled": False}
        ),
        ["paper", "report"],
    )
    page = (audit.project.reports("own") / "report.html").read_text()
    assert "flips" in before["sentence"]
    assert before["sentence"] in html.unescape(page)


@pytest.mark.parametrize("goal", [None, 0.1])
def test_a_controller_of_several_steps_is_audited_path_by_path(cli, goal, tmp_path, monkeypatch):
    """The judge sees no risk anywhere, and every wrong answer is truly contradicted."""
    table = simulated.three_sizes(400, 0).assign(**{"id": range(400), "input.text": "Which?"})
    table.loc[::40, "large.correct"] = table.loc[::40, "small.correct"] = 0
    for model in ("small", "medium", "large"):
        table[f"{model}.risk"] = 0.0
        table[f"{model}.answer"] = model + table[f"{model}.correct"].map({1: " right", 0: " wrong"})
    table.to_csv(tmp_path / "t.csv", index=False)
    study = {"kind": "table", "source": "t.csv"}
    project = run_stages(
        make_project(tmp_path, "own", study, select={"max_drop": goal}), TO_VERDICT
    )
    verdict = json.loads((project.reports("own") / "verdict.json").read_bytes())
    assert verdict["chosen"]["steps"] > 1

    monkeypatch.chdir(tmp_path)
    cli("audit", "sample", "own", "--size", 1200)
    cli("audit", "export", "own", "a.csv")
    sheet = pd.read_csv("a.csv")
    sheet["label"] = np.where(sheet["answer"].str.endswith("right"), "grounded", "contradicted")
    sheet.to_csv("a.csv", index=False)
    assert cli("audit", "import", "own", "a.csv", "--annotator", "computed")[0] == 0

    found, weights = write_report(Audit(project, "own")), verdict["weights"]
    decided = project.read("own", "decisions")
    right = [table.at[int(row.id), f"{row.action}.correct"] for row in decided.itertuples()]
    right, spent = (np.average(v, weights=decided["share"]) for v in (right, decided["spent"]))
    assert right < 1 and decided["spent"].max() >= 1 + 4
    loss = (weights["correct"] + weights["risk"]) * (1 - right) + weights["cost"] * spent
    assert found["estimates"]["controller_loss"]["estimate"] == pytest.approx(loss)
    assert found["estimates"]["bias"]["small"]["estimate"] == pytest.approx(
        table["small.correct"].mean() - 1
    )
    assert found["verdict_survives"] and ("its goal" in found["sentence"]) == bool(goal)


def test_rounds_add_up_and_annotators_are_compared(cli, audit):
    first = draw(audit, 6).keys()
    label_all(cli, "a.csv", "contradicted")
    undecided = write_report(audit)
    assert (undecided["verdict_survives"], undecided["pending"]) == (None, 0)
    assert undecided["labels_needed"] in numbers_in(undecided["sentence"])
    assert draw(audit, 94).keys()[:6] == first and write_report(audit)["pending"] == 94
    label_all(cli, "b.csv", ["contradicted"] * 98 + ["skip"] * 2, "bo")
    found = write_report(audit)
    assert (found["verdict_survives"], found["labelled"], found["skipped"]) == (True, 98, 2)
    assert found["agreement"] == [
        {"annotators": ["ann", "bo"], "items": 6, "agreed": 1, "kappa": None}
    ]
    assert "The verdict survives" in cli("audit", "report", "own")[1]


def test_sampling_warns_when_there_are_no_answers_to_read(cli, audit):
    assert cli("audit", "sample", "own", "--size", 5)[2] == ""
    pd.read_csv("t.csv").drop(columns=["direct.answer", "defer.answer"]).to_csv("t.csv")
    run_stages(audit.project, TO_VERDICT)
    assert (
        "5 sampled items have no answer"
        in cli("audit", "sample", "own", "--size", 5, "--restart")[2]
    )


def test_a_regenerated_answer_makes_its_label_stale(cli, audit):
    draw(audit, 20)
    label_all(cli, "a.csv", "grounded")
    pd.read_csv("t.csv").assign(**{"direct.answer": "new", "defer.answer": "newer"}).to_csv(
        "t.csv", index=False
    )
    run_stages(audit.project, TO_OUTCOMES)
    found = write_report(Audit(audit.project, "own"))
    assert (found["stale"], found["labelled"], found["verdict_survives"]) == (20, 0, None)
    assert audit.project.read("own", "labels").empty


def test_review_labels_correct_the_table_but_enter_no_estimate(audit):
    draw(audit, 10)
    item = audit.suspicious_items(1).iloc[0]
    audit.add(
        [
            labels.Label(
                **item[["key", "id", "answer"]], label="grounded", annotator="ann", mode="review"
            )
        ]
    )
    run_stages(audit.project, ["labels"])
    assert item["correct"] == 1 and len(audit.project.read("own", "labels")) == 1
    assert (write_report(audit)["reviewed"], write_report(audit)["estimates"]) == (1, None)


def test_an_answer_seen_in_review_gives_its_reviewer_no_blind_label(cli, audit):
    draw(audit, 10)
    label_all(cli, "a.csv", "grounded")
    before = write_report(audit)["estimates"]
    shown = audit.suspicious_items(300)[["key", "id", "answer"]].to_dict("records")
    audit.add([labels.Label(**item, label="", annotator="ann", mode="review") for item in shown])
    label_all(cli, "b.csv", "contradicted")
    assert write_report(audit)["estimates"] == before
    assert labels.corrections(labels.current(audit.folder)).tolist() == [1] * 10

    draw(audit, 5)
    label_all(cli, "c.csv", "contradicted")
    found = write_report(audit)
    assert [found[n] for n in ("labelled", "seen_in_review", "pending")] == [10, 5, 0]
    assert "leaves out 5 sampled answers" in found["sentence"]
    label_all(cli, "d.csv", "contradicted", "bo")
    found = write_report(audit)
    assert (found["annotators"], found["seen_in_review"]) == ({"ann": 10, "bo": 15}, 0)


def test_an_export_is_blind_and_inert_and_one_bad_row_changes_nothing(cli, audit):
    draw(audit, 4)
    code, _, errors = label_all(cli, "a.csv", ["grounded", "fine", "", "4"])
    assert code == 2 and re.findall(r"row \d", errors) == ["row 3", "row 5"]
    assert labels.current(audit.folder).empty
    sheet = pd.read_csv("a.csv", sep=";")
    assert list(sheet) == ["key", "question", "answer", "image", "label", "note"] and sheet[
        "answer"
    ][0].startswith("'=")
    assert "exists" in cli("audit", "export", "own", "a.csv")[2]
    assert "annotator" in cli("audit", "import", "own", "a.csv", "--annotator", "../x")[2]


def test_label_studio_accepts_the_export_and_its_own_export_comes_back(cli, audit, tmp_path):
    from label_studio_sdk.label_interface import LabelInterface

    draw(audit, 3)
    cli("audit", "export", "own", "tasks.json")
    interface, tasks = (
        LabelInterface((tmp_path / "tasks-config.xml").read_text()),
        json.loads((tmp_path / "tasks.json").read_text()),
    )
    interface.validate()
    result = [
        {
            "from_name": "label",
            "to_name": "answer",
            "type": "choices",
            "value": {"choices": ["unverifiable"]},
        }
    ]
    assert all(map(interface.validate_task, tasks)) and interface.validate_region(result[0])
    done = [
        task | {"id": 9 - n, "annotations": [{"result": result, "was_cancelled": n == 0}]}
        for n, task in enumerate(tasks)
    ]
    (tmp_path / "done.json").write_text(json.dumps(done))
    _, printed, _ = cli("audit", "import", "own", "done.json", "--annotator", "ann")
    assert import_counts(printed) == [2, 0, 1]

    other = [result[0] | {"value": {"choices": ["grounded"]}}]
    both = [{"completed_by": 1, "result": result}, {"completed_by": 2, "result": other}]
    (tmp_path / "two.json").write_text(json.dumps([tasks[0] | {"annotations": both}]))
    command = ("audit", "import", "own", "two.json", "--user", "1=ann", "--user", "2=bo")
    output = cli(*command)[1]
    assert import_counts(output) == [2, 0, 0]
    assert "ann (1), bo (1)" in output
    assert write_report(audit)["agreement"][0]["agreed"] == 0
    cli(*command[:4], "--user", "2=ann", "--user", "1=bo")
    assert numbers_in(line_with("corrected", cli(*command)[1])) == [2]
    assert import_counts(cli(*command, "--overwrite")[1]) == [2, 0, 0]


def test_a_label_of_an_earlier_sample_can_be_reopened(cli, audit, monkeypatch):
    pages = []
    monkeypatch.setattr("regime.audit.page.serve", lambda page, *_, **__: pages.append(page))
    reopen = ("audit", "label", "own", "--annotator", "Ann", "--reopen")
    assert "no blind label by Ann" in cli(*reopen)[1]
    earlier = set(draw(audit, 3).keys())
    label_all(cli, "a.csv", "grounded")
    assert not earlier <= set(draw(audit, 3, restart=True).keys())
    cli(*reopen)
    client = pages.pop().test_client()
    assert {item["key"] for item in client.get("/items").json["items"]} == earlier
    sent = {"key": min(earlier), "label": "contradicted"}
    client.post("/label", json=sent, headers={"Origin": "http://localhost"})
    assert sorted(audit.current_labels["label"]) == ["contradicted", "grounded", "grounded"]


def test_the_page_is_blind_and_takes_labels_only_from_itself(audit):
    draw(audit, 3)
    client = create_app(
        audit.sampled_items(), audit.project.raw("own"), audit.folder, "", "ann", "blind"
    ).test_client()
    item = client.get("/items").json["items"][0]
    assert item["label"] == "" and not re.search("direct|defer|contradicted", json.dumps(item))
    sent = {"key": item["key"], "label": "grounded", "note": ""}
    assert (
        client.post("/label", json=sent, headers={"Origin": "http://other.example"}).status_code
        == 403
    )
    assert client.get("/items", headers={"Host": "other.example"}).status_code == 400
    assert (
        client.post(
            "/label", json=sent | {"label": "x"}, headers={"Origin": "http://localhost"}
        ).status_code
        == 400
    )
    assert labels.current(audit.folder).empty


@contextmanager
def labelling(port):
    command = [
        sys.executable,
        "-m",
        "regime",
        "audit",
        "label",
        "own",
        "--annotator",
        "ann",
        "--no-browser",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1]
        finally:
            server.kill()


def test_labelling_by_keyboard_survives_a_reload_and_a_killed_server(audit, page):
    draw(audit, 4)
    questions = audit.sampled_items()["question"]

    def press(key, then_shows):
        page.keyboard.press(key)
        expect(page.locator("#question")).to_have_text(questions[then_shows])

    with labelling(0) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#answer")).to_contain_text(MARKUP)
        press("1", 1)
        press("ArrowLeft", 0)
        press("3", 1)
        page.keyboard.type("nsee 1 and 2\n")
        press("2", 2)
        page.reload()
        expect(page.locator("#count")).to_have_text("2 of 4")
    press("1", 2)
    expect(page.locator("#problem")).to_contain_text("Not saved")
    with labelling(port):
        press("s", 3)
        page.keyboard.press("1")
        expect(page.locator("#done")).to_be_visible()
    given = labels.current(audit.folder)
    assert given["label"].tolist() == ["contradicted", "unverifiable", "skip", "grounded"]
    assert given["note"].tolist() == ["", "see 1 and 2", "", ""] and page.title() != "ran"


def test_labels_of_format_1_still_open_and_newer_ones_are_refused(tmp_path):
    stored = (ROOT / "tests/stored/labels-1.jsonl").read_text()
    storage.write_text(tmp_path / "labels/test.jsonl", stored)
    assert labels.corrections(labels.current(tmp_path)).to_dict() == {"k0123456789abcde": 1}
    storage.write_text(tmp_path / "labels/test.jsonl", stored.replace('"format":1', '"format":3'))
    with pytest.raises(InputError, match="line 1: is of a newer format"):
        labels.current(tmp_path)
