"""Auditing a goal's grades in pairs, and the controller that the labels certify."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.projects import TO_VERDICT, make_project, run_stages

import regime
from regime.audit.labels import Label
from regime.pipeline import choosing
from regime.pipeline.audit_reports import write_report
from regime.pipeline.audit_rounds import draw
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project

ROWS = 1000
GOAL = {"max_drop": 0.05, "baseline": "large"}
AFTER_LABELS = ("labels", "outcomes", "crossfit", "losses", "select")


def table(grader_finds=0.0):
    """Small gives large's answer on half the rows, and is wrong on a quarter.

    The grader finds that share of its mistakes.
    """
    generator = np.random.default_rng(0)
    kind = generator.choice(["same", "reworded", "wrong"], ROWS, p=[0.5, 0.25, 0.25])
    tier = generator.choice(["vip", "free"], ROWS, p=[0.2, 0.8])
    found = generator.random(ROWS) < grader_finds
    answers = {"same": '{"a":1,"ok":true}', "reworded": "ok", "wrong": "no"}
    return pd.DataFrame(
        {
            "id": [f"q{number}" for number in range(ROWS)],
            "input.text": [f"Question {word:x}" for word in generator.integers(2**60, size=ROWS)],
            "input.tier": tier,
            "small.answer": pd.Series(kind).map(answers),
            "small.correct": 1.0 - ((kind == "wrong") & found),
            "small.cost": 1.0,
            "small.seconds": 3.0,
            "large.answer": '{"ok": true, "a": 1}',
            "large.correct": 1.0,
            "large.cost": 10.0,
            "large.seconds": 1.0,
        }
    )


def configure(root, stages=("losses", "select"), **select):
    study = {"kind": "table", "source": "table.csv", "compare_answers": False}
    return run_stages(make_project(root, "own", study, select={"steps": 1, **select}), stages)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    table().to_csv(root / "table.csv", index=False)
    return configure(root, TO_VERDICT, **GOAL).root


@pytest.fixture
def audit(built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Audit(Project(tmp_path), "own")


def label(audit, part=slice(None), instead=None):
    items = audit.sampled_items().iloc[part]
    truths = np.where(items["answer"].str.contains("ok"), "correct", "incorrect")
    audit.add(
        [
            Label.model_validate(
                {
                    "key": key,
                    "id": row,
                    "answer": answer,
                    "label": instead or truth,
                    "annotator": "a",
                },
                context=audit.scale,
            )
            for key, row, answer, truth in zip(
                items["key"], items["id"], items["answer"], truths, strict=True
            )
        ],
        overwrite=True,
    )


def verdict_of(project):
    return json.loads((project.reports("own") / "verdict.json").read_text())


def grades_behind(verdict):
    """Return whose grades certify a verdict, and how many labels people have given."""
    certificate = verdict["certificate"]
    assert certificate["status"] == "holds"
    return certificate["graded_by"], certificate.get("labels", 0)


def certify(cli):
    code, printed, errors = cli("audit", "certify", "own", "--out", "out")
    assert code == 0, errors
    return regime.Controller.load("out/controller.json"), printed


def share_of_small(controller):
    return controller.file.table.controller.shares["small"]


def test_pairs_are_of_differing_answers_on_rows_that_nothing_learned_from(audit):
    draw(audit, 60)
    items = audit.sampled_items()
    held_out = choosing.choice_for(audit.project, "own").table.held_out.outcomes.ids
    assert len(items) == 60 and items["id"].isin(held_out).all()
    assert (items["id"][::2].to_numpy() == items["id"][1::2].to_numpy()).all()
    assert set(items["answer"]) == {"ok", "no", '{"ok": true, "a": 1}'}  # none is equal as JSON
    assert items["action"][::2].nunique() == 2  # the order hides whose answer is whose
    assert draw(audit, 40).keys()[:60] == items["key"].tolist()


def test_any_number_of_labels_certifies_a_share_that_keeps_the_goal(cli, audit):
    assert verdict_of(audit.project)["against"]["bill_share"]["estimate"] < 0.15
    draw(audit, 300)
    shares = []
    for labelled in (0, 100, 300):
        label(audit, slice(labelled))
        controller, printed = certify(cli)
        shares.append(share_of_small(controller))
        assert controller.certificate.graded_by == "labels"
        assert (controller.certificate.status, controller.certificate.labels) == ("holds", labelled)
        assert controller.certificate.checks[0].found.low >= -0.05
        assert "200 more labels would" in printed and "Certified by people's labels" in printed
    assert 0.05 == shares[0] < shares[1] < shares[2] <= 0.05 / 0.25
    assert (controller.decide(table()) == "small").mean() == pytest.approx(shares[2], abs=0.04)


@pytest.mark.slow
def test_the_forecast_is_near_what_the_labels_then_certify(audit):
    draw(audit, 100)
    label(audit)
    foreseen = write_report(audit)["labels_certify"]["bill_share_then"]
    draw(audit, 200)
    label(audit)
    assert write_report(audit)["labels_certify"]["bill_share"] == pytest.approx(foreseen, abs=0.03)


def test_a_skip_never_earns_a_larger_share(audit):
    draw(audit, 200)
    label(audit)
    honest = write_report(audit)["labels_certify"]
    label(audit, (audit.sampled_items()["answer"] != '{"ok": true, "a": 1}').to_numpy(), "skip")
    skipped = write_report(audit)["labels_certify"]
    assert skipped["counted_against"] == 100 and skipped["share"] < honest["share"]


def test_an_overturned_verdict_gives_way_to_the_labels_controller_and_stays_so(cli, audit):
    project = audit.project
    assert grades_behind(verdict_of(project)) == ("table", 0)
    draw(audit, 200)
    label(audit)
    report = write_report(audit)
    assert (report["verdict_survives"], report["overturned"]) == (False, True)
    assert "goal fails" in report["sentence"]
    certified, _ = certify(cli)

    run_stages(project, AFTER_LABELS)
    delivered = regime.Controller.load(project.reports("own") / "controller.json")
    verdict = verdict_of(project)
    assert share_of_small(delivered) == share_of_small(certified) < 0.2
    assert verdict["overturned"] and verdict["certified"]
    assert verdict["controller"]["id"] == delivered.id
    assert grades_behind(verdict) == ("labels", 200)
    metrics = json.loads((project.reports("own") / "metrics.json").read_text())["own"]
    assert metrics["accuracy_change"] == round(verdict["goal"]["accuracy_change"]["estimate"], 4)

    looser = verdict_of(configure(project.root, **GOAL | {"max_drop": 0.1}))
    assert looser["certificate"]["graded_by"] == "labels"
    assert looser["controller"]["shares"]["small"] == pytest.approx(
        2 * share_of_small(delivered), abs=0.02
    )
    draw(Audit(Project(project.root), "own"), 10, restart=True)
    assert verdict_of(configure(project.root, **GOAL))["overturned"]


@pytest.mark.parametrize(
    ("limits", "most"),
    [({"protect": ["input.tier=vip:2%"]}, 0.08), ({"max_latency": "p90=2s"}, 0.1)],
)
def test_the_labels_controller_keeps_every_floor_and_limit(cli, audit, limits, most):
    draw(audit, 400)
    label(audit)
    assert share_of_small(certify(cli)[0]) > 0.12
    configure(audit.project.root, **GOAL, **limits)
    controller, _ = certify(cli)
    assert 0 < share_of_small(controller) <= most
    assert [check.status for check in controller.certificate.checks] == ["holds", "holds"]


def test_a_new_grader_is_audited_on_the_same_labels(cli, audit):
    draw(audit, 200)
    label(audit)
    before = write_report(audit)
    table(grader_finds=1).to_csv("table.csv", index=False)
    audit = Audit(configure(audit.project.root, TO_VERDICT, **GOAL), "own")
    after = write_report(audit)
    assert (before["estimates"]["kappa"], after["estimates"]["kappa"]) == (0, 1)
    assert after["labels_certify"]["share"] == before["labels_certify"]["share"]

    assert "200 of them are labelled already" in cli("audit", "sample", "own", "--restart")[1]
    assert not verdict_of(run_stages(audit.project, ("select",)))["overturned"]
    certificate = verdict_of(audit.project)["certificate"]
    assert (certificate["graded_by"], certificate["labels"]) == ("table", 200)


@pytest.mark.slow
def test_by_weights_a_flipped_verdict_gives_way_and_a_new_judge_keeps_the_sample(cli, audit):
    root = audit.project.root
    study = {"kind": "table", "source": "table.csv", "compare_answers": False}
    project = make_project(root, "own", study, loss={"cost": 0.005}, select={"steps": 1})
    audit = Audit(run_stages(project, ("losses", "select")), "own")
    assert verdict_of(project)["chosen"]["action"] == "small"
    keys = draw(audit, 400).keys()
    label(audit)
    assert "set `select.max_drop`" in cli("audit", "certify", "own")[2]
    verdict = verdict_of(run_stages(project, ("select",)))
    assert verdict["overturned"] and verdict["chosen"]["action"] == "large"

    table(grader_finds=1).to_csv("table.csv", index=False)
    audit = Audit(run_stages(project, TO_VERDICT), "own")
    outdated = write_report(audit)
    assert "the grader has changed" in outdated["sentence"] and outdated["estimates"] is None
    assert draw(audit, 100, restart=True).keys() == keys
    assert write_report(audit)["estimates"]["kappa"] == 1


def test_under_a_budget_the_labels_measure_the_verdicts_own_controller(cli, audit):
    project = configure(audit.project.root, budget=0.5, baseline="large")
    audit = Audit(project, "own")
    draw(audit, 300)
    label(audit)
    controller, _ = certify(cli)
    share = verdict_of(project)["controller"]["shares"]["small"]
    assert share_of_small(controller) == share
    change = controller.file.table.against.accuracy_change
    assert change.low < -0.25 * share < change.high < 0


def is_delivered_by_labels(project):
    verdict = verdict_of(run_stages(project, ("select",)))
    return verdict["overturned"] and verdict["controller"]["shares"]["small"] < 0.25


@pytest.mark.slow
def test_an_undecided_round_or_a_new_row_does_not_undo_an_overturn(audit):
    for size in range(10, 200, 4):  # the first round that is just enough
        shutil.rmtree(audit.folder, ignore_errors=True)
        draw(audit, size)
        label(audit)
        if write_report(audit)["overturned"]:
            break
    draw(audit, 2)
    label(audit)
    assert is_delivered_by_labels(audit.project)

    grown = pd.concat([table(), table().head(1).assign(id="new", **{"input.text": "Another"})])
    grown.to_csv("table.csv", index=False)
    audit = Audit(configure(audit.project.root, TO_VERDICT, **GOAL), "own")
    assert "the grader has" not in write_report(audit)["sentence"]
    draw(audit, 10, restart=True)
    assert is_delivered_by_labels(audit.project)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows.replace({"small.answer": {'{"a":1,"ok":true}': "no longer"}}),
        lambda rows: rows.assign(group=np.arange(ROWS) // 10),
    ],
)
def test_labels_certify_nothing_once_unpaired_answers_or_groups_have_changed(cli, audit, edit):
    draw(audit, 20)
    label(audit)
    edit(table()).to_csv("table.csv", index=False)
    audit = Audit(configure(audit.project.root, TO_VERDICT, **GOAL), "own")
    assert "--restart" in cli("audit", "certify", "own")[2]
    outdated = write_report(audit)
    assert outdated["verdict_survives"] is None and "out of date" in outdated["sentence"]


def test_a_certificate_counts_as_audited_only_once_the_verdict_has_survived(cli, audit):
    table().replace({"small.answer": {"no": "ok too"}}).to_csv("table.csv", index=False)
    audit = Audit(configure(audit.project.root, TO_VERDICT, **GOAL), "own")
    for size, labelled, audited in ((10, 10, False), (400, 410, True)):
        draw(audit, size)
        label(audit)
        verdict = verdict_of(run_stages(audit.project, ("select",)))
        assert grades_behind(verdict) == ("table", labelled)
        assert verdict["certificate"].get("audited", False) == audited


def test_labels_do_not_vouch_for_answers_that_are_not_on_record(audit):
    table().drop(columns="small.answer").head(200).to_csv("table.csv", index=False)
    audit = Audit(configure(audit.project.root, TO_VERDICT, **GOAL), "own")
    fields = audit.judged[["key", "id", "answer"]].assign(label="correct", annotator="a")
    audit.add([Label.model_validate(row, context=audit.scale) for row in fields.to_dict("records")])
    draw(audit, 200)
    assert verdict_of(run_stages(audit.project, ("select",)))["certificate"]["graded_by"] == "table"


def test_a_model_that_always_gives_the_baselines_answer_needs_no_label(cli, audit):
    table().assign(**{"small.answer": '{"a":1,"ok":true}'}).to_csv("table.csv", index=False)
    configure(audit.project.root, TO_VERDICT, **GOAL)
    assert "Next: regime audit certify" in cli("audit", "sample", "own")[1]
    assert share_of_small(certify(cli)[0]) == 1


def test_a_blank_label_does_not_keep_a_refuted_controller_delivered(audit):
    draw(audit, 200)
    label(audit, slice(199))
    assert write_report(audit)["pending"] == 1 and is_delivered_by_labels(audit.project)


@pytest.mark.slow
def test_a_segment_that_loses_by_the_labels_is_marked(cli, audit):
    rows = table()
    rows["small.answer"] = np.where(rows["input.tier"] == "vip", "no", "ok")
    rows.to_csv("table.csv", index=False)
    audit = Audit(configure(audit.project.root, TO_VERDICT, **GOAL), "own")
    draw(audit, 300)
    label(audit)
    assert "on average only" in certify(cli)[1]
    losing = json.loads(Path("out/verdict.json").read_text())["losing"]
    assert losing == [{"column": "input.tier", "level": "vip"}]
