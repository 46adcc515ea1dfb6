"""What the third release stored opens whole: pilots, holders, labels, controllers and a project.

The release itself wrote tests/stored/format-3/, whose make.py says what each file holds. When a
test here fails, mend the code. The ends of intervals and wording are free to change.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.gateway_mock import COSTS, Rig, asking
from support.released import AUDITED, ESTIMATED, assert_holds, assert_keeps, read, read_yaml
from support.released_pilot import RIGHT, STORED, StoredPilot, unpack, unpack_gateway

import regime

PILOTS = ("learning", "testing", "serving", "rolled_back", "feedback", "labelling")
each_pilot = pytest.mark.parametrize("pilot", PILOTS, indirect=True)


def stored_pilots(*names):
    return pytest.mark.parametrize("pilot", names, indirect=True)


@pytest.fixture
def ok(cli):
    """Run a command that must succeed."""

    def run(*arguments):
        code, _, errors = cli(*arguments)
        assert not code, errors

    return run


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def pilot(request, rig, ok):
    return StoredPilot(request.param, rig, ok)


@each_pilot
def test_a_pilot_goes_on_in_its_stage_with_its_controller_books_and_events(pilot):
    released = pilot.released
    for _ in range(2):  # the second look reads what today's code saved
        status = pilot.look()
        assert status.keys() >= released.keys()
        if status["stage"] == "lapsed":
            # Only samples that nobody grades may cost a serving pilot its lease.
            assert released["stage"] == "serving"
            assert released["ungraded"] and not pilot.graded_before
            assert status["resumes"] == released["controller"]
        else:
            assert_keeps(status, released, "stage controller rules")
        assert_keeps(status, released, "baseline max_spend requests spend sampling baseline_bill")
        assert status["events"][: len(released["events"])] == released["events"]


@stored_pilots("testing", "serving", "rolled_back", "feedback", "labelling")
def test_a_pilot_that_owes_its_grader_nothing_calls_no_model(pilot):
    assert_keeps(pilot.look(), pilot.released, "grading net_saved ungraded")
    assert pilot.rig.models.asked == []


@stored_pilots("learning")
def test_waiting_samples_are_graded_and_no_reply_in_the_journal_is_bought_again(pilot):
    status = pilot.look()
    assert pilot.released["ungraded"] > 0
    assert status["ungraded"] == 0

    needed = []
    for sample in pilot.records("sample"):
        number = sample["prompt"]["messages"][0]["content"].removeprefix("Question ")
        answers = {call["answer"] for call in sample["calls"]}
        if len(answers) > 1:
            needed += [f"{number} {answer}" for answer in answers]
    assert sorted(pilot.graded_before + pilot.graded_now) == sorted(needed)
    assert status["grading"] == pytest.approx(len(needed) * COSTS["medium"])


@stored_pilots("feedback")
def test_pending_feedback_completes_the_grades_of_waiting_samples(pilot):
    """The release had feedback on each served answer. That on the other answers comes now."""
    pilot.look()
    half_graded = {record["id"] for record in pilot.records("feedback") if not record["action"]}
    pilot.rig.serve(pilot.file)
    for sample in pilot.records("sample"):
        for call in sample["calls"]:
            if sample["id"] in half_graded and call["action"] != sample["action"]:
                grade = {"action": call["action"], "correct": int(call["answer"] == RIGHT)}
                assert pilot.rig.send("/v1/feedback", grade | {"id": sample["id"]}).status == 200
    pilot.rig.stop()

    status = pilot.look()
    assert pilot.released["ungraded"] > 0
    assert (status["stage"], status["ungraded"], status["counts"]) == ("serving", 0, {})


@stored_pilots("testing")
def test_a_ladder_under_test_passes_without_being_learned_again(pilot):
    pilot.look()
    pilot.rig.serve(pilot.file)
    pilot.rig.state.random.seed(0)
    for number in range(200):
        assert pilot.rig.chat(f"Question {10_000 + number}").status == 200
    pilot.rig.stop()

    status = pilot.look()
    assert status["stage"] == "serving"
    assert [event["kind"] for event in status["events"]].count("ladder") == 1


@each_pilot
def test_a_gateway_serves_what_the_pilot_names_and_adds_to_its_log(pilot):
    released_log = {path: path.read_bytes() for path in Path("log").glob("gateway-*.jsonl")}
    controller = pilot.look()["controller"]
    pilot.rig.serve(pilot.file)
    reply = pilot.rig.send("/v1/chat/completions", asking("Question 5") | {"model": pilot.route})
    pilot.rig.stop()
    assert (reply.status, reply.headers["x-regime-controller"]) == (200, controller)
    assert pilot.look()["requests"] == pilot.released["requests"] + 1
    assert {path: path.read_bytes() for path in released_log} == released_log


@each_pilot
def test_a_gateway_that_is_upgraded_before_its_pilot_answers(pilot):
    pilot.rig.serve(pilot.file)
    reply = pilot.rig.send("/v1/chat/completions", asking("Question 5") | {"model": pilot.route})
    assert (reply.status, reply.json["choices"][0]["message"]["content"]) == (200, RIGHT)


@each_pilot
def test_the_monitor_counts_every_request_under_its_controller(pilot, cli):
    code, _, errors = cli("monitor", pilot.file, "--no-grade", "--out", "today")
    assert code in (0, 1), errors  # 1 says that the goal fails
    report = read("today/monitor.json")
    counted = {part["controller"]: part["requests"] for part in (report, *report["others"])}
    served = pd.DataFrame(pilot.records("request"))["controller"].value_counts()
    assert counted == served.to_dict()


@stored_pilots("learning", "testing", "serving", "rolled_back", "feedback")
def test_the_samples_become_a_table_with_their_grades(pilot, ok):
    ok("import", "gateway", pilot.file, "--out", "table.parquet")
    table = pd.read_parquet("table.parquet").set_index("id")
    samples = {sample["id"]: sample for sample in pilot.records("sample")}
    assert len(table) >= len(samples) - pilot.released["ungraded"]
    for request, row in table.iterrows():
        for call in samples[request]["calls"]:
            assert row[f"{call['action']}.correct"] == (call["answer"] == RIGHT)


@pytest.fixture
def labelling_page(ok, monkeypatch):
    """Run `regime label` with these options. Returns the items that its page would show."""
    pages = []
    monkeypatch.setattr("regime.audit.page.serve", lambda page, *_, **__: pages.append(page))

    def items(*options):
        ok("label", "gateway.yaml", "--no-browser", *options)
        return pages.pop().test_client().get("/items").json["items"]

    return items


@each_pilot
def test_the_labelling_page_shows_sampled_answers(pilot, labelling_page):
    items = labelling_page("--annotator", "simulated-b", "--size", 3)
    answers = {
        (sample["prompt"]["messages"][0]["content"], call["answer"])
        for sample in pilot.records("sample")
        for call in sample["calls"]
    }
    shown = {(re.search(r"Question \d+", item["question"])[0], item["answer"]) for item in items}
    assert len({question for question, _ in shown}) == 3
    assert shown <= answers


@stored_pilots("labelling")
@pytest.mark.parametrize("annotator", ["simulated-a", "simulated-b"])
def test_a_labelling_round_goes_on_for_its_annotator_and_a_colleague(
    pilot, annotator, labelling_page
):
    """The pilot awaits more answers than the round has, so a new round would be longer."""
    items = read("round.json")["items"]
    unlabelled = {item["key"] for item in items if not item["label"]}
    shown = {item["key"] for item in labelling_page("--annotator", annotator)}
    assert unlabelled <= shown <= {item["key"] for item in items}


@stored_pilots("labelling")
def test_the_labels_of_that_round_are_the_grades_in_a_table(pilot, ok):
    ok("import", "gateway", pilot.file, "--partial", "--out", "table.parquet")
    table = pd.read_parquet("table.parquet").set_index("id")
    labelled = {item["id"] for item in read("round.json")["items"] if item["label"]}
    small_is_worse = table["small.correct"] < table["large.correct"]
    assert set(table.index[small_is_worse]) == labelled


@pytest.mark.parametrize(("holder", "ease"), [("small", 0.1), ("large", 0.9)])
def test_a_tools_result_goes_to_the_model_that_called_it_under_the_release(holder, ease, rig):
    rig.serve(unpack_gateway("holders.tar.xz", rig))
    headers = {"x-regime-signals": json.dumps({"input.ease": ease})}
    reply = rig.send("/v1/chat/completions", read("follow-ups.json")[holder], headers)
    assert reply.headers["x-regime-action"] == holder
    # On this signal, the controller itself takes the other model.
    assert rig.chat("easy", headers).headers["x-regime-action"] != holder


DECIDED = read(STORED / "decisions.json")
each_controller = pytest.mark.parametrize("name", DECIDED)


@pytest.fixture(scope="module")
def inputs():
    return pd.read_parquet(STORED / "inputs.parquet")


@pytest.fixture(params=["as stored", "saved again"])
def load(request, tmp_path):
    """Each controller is fresh, since a mix that takes turns counts them from its loading."""

    def load(name):
        path = STORED / "controllers" / f"{name}.json"
        if request.param == "saved again":
            regime.Controller.load(path).save(tmp_path / "again.json")
            path = tmp_path / "again.json"
        return regime.Controller.load(path)

    return load


@each_controller
def test_a_controller_is_and_promises_what_it_did(name, load):
    controller = load(name)
    released = DECIDED[name]
    for attribute in ("id", "family", "rules", "steps", "cost_unit"):
        assert getattr(controller, attribute) == released[attribute], attribute
    for attribute in ("actions", "sources", "signals"):
        assert getattr(controller, attribute) == tuple(released[attribute]), attribute
    promises = {
        "goal": controller.goal.model_dump(mode="json"),
        "certificate": controller.certificate.model_dump(mode="json"),
    }
    assert_keeps(promises, released, "goal certificate")


@each_controller
def test_a_controller_decides_as_it_did_together_and_one_by_one(name, load, inputs):
    decisions = DECIDED[name]["decisions"].split()
    assert load(name).decide(inputs).tolist() == decisions
    assert list(map(load(name).decide_one, inputs.to_dict("records"))) == decisions


@each_controller
def test_a_controller_takes_the_steps_that_it_did_seeing_only_what_has_run(name, load, inputs):
    controller = load(name)

    def path_of(row):
        ran = []
        while True:
            known = {key: row[key] for key in row if key.split(".")[0] in ("input", *ran)}
            step = controller.step(known, ran)
            if not step.run:
                return " ".join([*ran, ">", step.answer])
            ran.append(step.run)

    assert list(map(path_of, inputs.to_dict("records"))) == DECIDED[name]["paths"].split(", ")


@pytest.fixture
def released_project(tmp_path, monkeypatch):
    """Move to a copy of the project. Returns another copy, which stays as it was released."""
    for name in ("released", "today"):
        unpack("project.tar.xz", tmp_path / name)
    monkeypatch.chdir(tmp_path / "today")
    return tmp_path / "released"


@pytest.fixture
def run_stages(released_project, ok):
    """Run stages by the commands in the project's dvc.yaml, but in this process."""
    stages = read_yaml("dvc.yaml")["stages"]

    def run(*names):
        for name in names:
            command = stages[name].get("do", stages[name])["cmd"]
            ok(*shlex.split(command.replace("${item}", "mine"))[1:])

    return run


def test_a_table_and_its_labels_give_the_outcomes_that_they_did(released_project, run_stages):
    shutil.rmtree("data/work")
    run_stages("check", "locate", "fetch", "generate", "judge", "features", "outcomes")
    path = "data/work/mine/outcomes.parquet"
    assert_holds(path, released_project / path)


@pytest.mark.parametrize("stage", ["quality", "crossfit", "paper"])
def test_a_stage_writes_its_outputs_from_the_released_files(stage, run_stages):
    declared = read_yaml("dvc.yaml")["stages"][stage]["do"]["outs"][0]
    name = declared if isinstance(declared, str) else next(iter(declared))
    output = Path(name.replace("${item}", "mine"))
    output.rename("released-output")
    run_stages(stage)
    assert output.exists()


def test_select_reads_the_released_files(released_project, run_stages):
    shutil.rmtree("reports")
    run_stages("select")
    released = read(released_project / "reports/mine/verdict.json")
    today = read("reports/mine/verdict.json")
    assert_keeps(today, released, "n actions cost_unit")
    assert_keeps(today["goal"], released["goal"], "kind limit baseline")
    for action, figures in released["fixed"].items():
        assert_keeps(today["fixed"][action], figures, "accuracy risk cost")


def test_the_report_has_the_released_verdict_and_audit(released_project, run_stages):
    Path("data/summary/mine.json").unlink()
    Path("reports/mine/audit.json").unlink()
    run_stages("report", "index")
    verdict = read(released_project / "reports/mine/verdict.json")
    assert_keeps(read("data/summary/mine.json")["default"], verdict, "n gain certified")
    assert Path("reports/index.html").exists()

    released = read(released_project / "reports/mine/audit.json")
    today = read("reports/mine/audit.json")
    assert_keeps(today, released, f"{AUDITED} agreement")
    assert_keeps(today["estimates"], released["estimates"], ESTIMATED)


def test_the_audit_goes_on_from_its_sample(released_project, ok):
    path = "labeling/mine.grades/sample.json"
    released_keys = list(read(released_project / path)["probabilities"])
    ok("audit", "sample", "mine", "--size", 5)
    ok("audit", "export", "mine", "sheet.csv")
    keys = set(pd.read_csv("sheet.csv", dtype=str)["key"])
    assert keys > set(released_keys)
    assert len(keys) == len(released_keys) + 5
