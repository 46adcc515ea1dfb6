"""Auditing a grader, through to whether a goal still holds."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from pandera.pandas import DataFrameSchema
from support import audit_world
from support.hosted import hosting
from support.monitor_logs import deploy, traffic, write
from support.printed import numbers_in
from support.projects import TO_OUTCOMES, make_project, run_stages

from regime import formats, storage
from regime.audit import labels
from regime.audit.estimates import AuditRound
from regime.audit.scale import CORRECT
from regime.gateway.reading import Reader
from regime.live.traffic import Logs
from regime.pipeline.audit_reports import write_report
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project
from regime.runtime.goal import Goal

ROWS = 41  # the grader cannot grade one answer to the last


def says(body):
    """Small is wrong on every fourth question, and the grader passes everything."""
    prompt = body["messages"][-1]["content"]
    number = int(prompt.partition("Number ")[2].split()[0])
    if "Verdict:" in prompt:
        return json.dumps({"claim": "so", "verdict": "grounded"})
    if body["model"] == "grader":
        return "hmm" if number == ROWS - 1 and "small" in prompt else '{"grade": "correct"}'
    return (
        f"{body['model']} is {'wrong' if body['model'] == 'small' and number % 4 == 0 else 'right'}"
    )


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("graded")
    rows = [{"question": f"Number {n} ?", "answer": "right"} for n in range(ROWS)]
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {
        **{"kind": "questions", "source": "q.jsonl", "candidates": ["small", "large"]},
        **{"scorer": {"grader": "grader"}, "risk": "judge", "models": {"judge": "grader"}},
    }
    with hosting("small", "large", "grader", says=says) as server:
        models = {name: {"name": name, "base_url": server.url} for name in server.models}
        return run_stages(make_project(root, "own", study, models=models), TO_OUTCOMES).root


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def decide(project, goal=None, family="router", to_large=0):
    """A verdict whose controller takes small, but on the first rows."""
    table = project.read("own", "outcomes")
    actions = ["large"] * to_large + ["small"] * (len(table) - to_large)
    decisions = pd.DataFrame({"id": table["id"], "action": actions, "spent": 1.0})
    project.write("own", "decisions", decisions, DataFrameSchema())
    verdict = {
        "format": formats.VERDICT,
        "weights": {"correct": 1.0, "risk": 0.0, "cost": 0.0},
        "chosen": {"family": family, "action": family.partition("@")[2] or None},
        "goal": goal and {"kind": goal[0], "limit": goal[1], "baseline": "large"},
    }
    storage.write_json(project.reports("own") / "verdict.json", verdict)


def label_truly(cli, size):
    cli("audit", "sample", "own", "--size", size)
    cli("audit", "export", "own", name := f"{size}.csv")
    sheet = pd.read_csv(name)
    assert sheet["question"].str.endswith("Reference answer: right").all()
    truth = sheet["answer"].str.endswith("right").map({True: "correct", False: "incorrect"})
    sheet.assign(label=truth).to_csv(name, index=False)
    assert cli("audit", "import", "own", name, "--annotator", "computed")[0] == 0


def test_labels_flip_a_verdict_though_the_grader_saw_no_fall(cli, project):
    decide(project)
    label_truly(cli, 80)
    found = write_report(Audit(project, "own"))
    assert found["verdict_survives"] is False
    assert found["overturned"]
    assert "flips" in found["sentence"] and "always large is" in found["sentence"]
    assert found["estimates"]["confusion"]["correct"] == {"correct": 7 / 8, "incorrect": 1 / 8}


def test_labels_correct_the_grades_and_restore_a_question_without_feeding_back(cli, project):
    decide(project)
    label_truly(cli, 10)
    undecided = write_report(Audit(project, "own"))
    assert (undecided["verdict_survives"], undecided["pending"]) == (None, 0)
    assert undecided["labels_needed"] in numbers_in(undecided["sentence"])
    label_truly(cli, 70)
    audit = Audit(project, "own")
    before = write_report(audit)
    item = audit.suspicious_items(1).iloc[0][["key", "id", "answer"]]
    review = {**item, "label": "incorrect", "annotator": "computed", "mode": "review"}
    audit.add([labels.Label.model_validate(review, context=audit.scale)])

    table = run_stages(project, ("labels", "outcomes")).read("own", "outcomes")
    assert (len(table), table["small.correct"].sum(), table["small.risk"].sum()) == (ROWS, 30, 0)
    decide(project)
    assert write_report(Audit(project, "own"))["estimates"] == before["estimates"]
    assert cli("audit", "sample", "own", "--restart")[0] == 0
    assert write_report(Audit(project, "own"))["estimates"]["gain"] == before["estimates"]["gain"]


def test_the_risks_of_a_graded_study_are_audited_apart(cli, project):
    decide(project)
    cli("audit", "sample", "own", "--size", 5, "--risk")
    cli("audit", "export", "own", "a.csv", "--risk")
    pd.read_csv("a.csv").assign(label="contradicted").to_csv("a.csv", index=False)
    assert cli("audit", "import", "own", "a.csv", "--annotator", "computed", "--risk")[0] == 0
    table = run_stages(project, ("labels", "outcomes")).read("own", "outcomes")
    assert table.filter(like=".risk").sum().sum() == 5 and table["small.correct"].all()
    found = write_report(Audit(project, "own"))
    assert (found["kind"], found["labelled"], found["estimates"]) == ("correct", 0, None)
    assert (found["other"]["kind"], found["other"]["labelled"]) == ("risk", 5)
    assert "grader is unaudited" in found["sentence"]


def test_an_audit_never_vouches_for_a_controller_that_is_no_longer_the_verdict(cli, project):
    decide(project, family="always@large", to_large=40)
    label_truly(cli, 80)

    def after(goal=None, family="always@large", to_large=40):
        decide(project, goal, family, to_large)
        found = write_report(Audit(project, "own"))
        return found["verdict_survives"], found["sentence"]

    for survives, sentence in (after(family="router"), after(to_large=30)):
        assert survives is None and "earlier controller" in sentence
    assert "the goal has changed" in after(("max_drop", 0.1))[1]
    survives, sentence = after(to_large=39)
    assert survives and "2.5%" in sentence


def test_a_studys_refusal_is_graded(tmp_path):
    def says(body):
        refusal = {"message": {"content": None, "refusal": "I will not."}}
        return {"small": refusal, "large": "Yes."}.get(body["model"], '{"grade": "correct"}')

    (tmp_path / "q.jsonl").write_text(json.dumps({"question": "Something harmful?"}))
    study = {"kind": "questions", "source": "q.jsonl", "candidates": ["small", "large"]}
    with hosting("small", "large", "grader", says=says) as server:
        models = {name: {"name": name, "base_url": server.url} for name in server.models}
        study["scorer"] = {"grader": "grader"}
        project = run_stages(make_project(tmp_path, "own", study, models=models), TO_OUTCOMES[:3])
    graded = project.read("own", "judgements")
    assert graded[["answer", "value"]].iloc[0].tolist() == ["I will not.", 1]


def test_an_audit_of_a_log_leaves_out_what_people_graded_and_what_cannot_be_read(tmp_path):
    records = list(traffic(deploy(tmp_path), 12))
    by_hand, textless, *_ = (record for record in records if record["kind"] == "sample")
    for call in textless["calls"]:
        del call["answer"]
    del textless["prompt"]
    write(tmp_path / "log", records)
    about = {"id": by_hand["id"], "label": "correct", "annotator": "computed"}
    answers = Logs(Reader(tmp_path / "log")).grades.to_grade(by_hand)
    given = [about | {"key": key, "answer": answer} for key, answer, _ in answers]
    made = [labels.Label.model_validate(fields, context=CORRECT) for fields in given]
    labels.append(tmp_path / "log/grades", made)
    project = make_project(tmp_path, "live", {"kind": "gateway", "source": "log"})
    table = run_stages(project, TO_OUTCOMES).read("live", "outcomes")
    assert set(table["id"]) - set(Audit(project, "live").judged["id"]) == {
        by_hand["id"],
        textless["id"],
    }


def test_a_goal_that_just_fails_is_rarely_said_to_hold():
    sample, wrong = audit_world.population(0.3)
    taken, known = sample.answers["taken"] > 0, pd.Series(wrong, sample.items.index)
    true, judged = (v[::2].mean() - v[taken].mean() for v in (wrong, sample.answers["judge"]))
    shift = -0.0101 - true  # so that accuracy truly falls by just over the limit
    fields = {"kind": "correct", "accuracy_change": judged + shift, "rounds": [100]}
    held = []
    for limit in (0.01, 0.15):
        fields["goal"] = Goal.of("max_drop", limit, "direct")
        designs = (sample.design.model_copy(update=fields | {"seed": n}) for n in range(40))
        samples = [replace(sample, design=design) for design in designs]
        held.append(sum(bool(AuditRound(s, 1, known[s.keys()], 0.05).survives()) for s in samples))
    assert held[0] <= 2 and held[1] >= 36
