"""What the second release stored opens whole: controllers, verdicts, a gateway's log and projects.

The release itself wrote tests/stored/format-2/. When a test here fails, mend the code. The ends of
intervals, wording and what a new `select` picks are free to change, and are not compared.
"""

import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.gateway_mock import Rig
from support.released import AUDITED, ESTIMATED, assert_holds, assert_keeps, read, read_yaml

import regime

STORED = Path(__file__).parent / "stored" / "format-2"
VERDICTS, GATEWAY = STORED / "verdicts", STORED / "gateway"
TO_OUTCOMES = ("locate", "fetch", "generate", "judge", "features", "labels", "outcomes")


@pytest.fixture
def ok(cli):
    """Run a command that must succeed. Returns its output."""

    def run(*arguments):
        code, printed, errors = cli(*arguments)
        assert code == 0, errors
        return printed

    return run


DECIDED = read(STORED / "decisions.json")


def controller_file(name):
    return STORED / "controllers" / f"{name}.json"


@pytest.fixture(scope="module")
def inputs():
    return pd.read_parquet(STORED / "inputs.parquet")


@pytest.fixture(params=["as stored", "saved again"])
def load(request, tmp_path):
    """Each controller is fresh, since a mix that takes turns counts them from its loading."""

    def load(name):
        path = controller_file(name)
        if request.param == "saved again":
            regime.Controller.load(path).save(path := tmp_path / "again.json")
        return regime.Controller.load(path)

    return load


@pytest.mark.parametrize("name", DECIDED)
def test_a_controller_is_and_says_what_it_did(name, load):
    controller, was = load(name), DECIDED[name]
    for attribute in ("id", "family", "rules", "steps", "cost_unit"):
        assert getattr(controller, attribute) == was[attribute], attribute
    for attribute in ("actions", "sources", "signals"):
        assert getattr(controller, attribute) == tuple(was[attribute]), attribute
    assert {key: getattr(controller.weights, key) for key in was["weights"]} == was["weights"]
    goal = controller.goal
    terms = goal and {"kind": goal.kind, "limit": goal.limit, "baseline": goal.baseline}
    assert terms == was["goal"]


@pytest.mark.parametrize("name", DECIDED)
def test_a_controller_decides_as_it_did_together_and_one_by_one(name, load, inputs):
    decisions = DECIDED[name]["decisions"].split()
    assert load(name).decide(inputs).tolist() == decisions
    assert list(map(load(name).decide_one, inputs.to_dict("records"))) == decisions


@pytest.mark.parametrize("name", DECIDED)
def test_a_controller_takes_the_steps_that_it_did_seeing_only_what_has_run(name, load, inputs):
    controller = load(name)

    def known(row, ran):
        sources = {"input", *ran}
        return {key: row[key] for key in row if set(key.split(".")[0].split("+")) <= sources}

    def path_of(row):
        ran = []
        while (step := controller.step(known(row, ran), ran)).run:
            ran.append(step.run)
        return " ".join([*ran, ">", step.answer])

    assert list(map(path_of, inputs.to_dict("records"))) == DECIDED[name]["paths"].split(", ")


def test_answers_still_stand_in_for_their_agreement(inputs):
    answers = inputs.drop(columns=inputs.filter(like=".agree"))
    decided = regime.Controller.load(controller_file("agree")).decide(answers)
    assert decided.tolist() == DECIDED["agree"]["decisions"].split()


@pytest.mark.parametrize("name", DECIDED)
def test_the_command_prints_the_decisions_that_it_did(name, ok):
    printed = ok("decide", controller_file(name), STORED / "inputs.parquet")
    rows = [f"{row:03},{action}" for row, action in enumerate(DECIDED[name]["decisions"].split())]
    assert printed.splitlines() == ["id,action", *rows]


EVALUATED = (
    "controller family n loss accuracy risk cost shares paths weights cost_unit "
    "best_fixed gain against goal fixed deployed"
)
each_verdict = pytest.mark.parametrize("name", ["weights", "max_drop", "budget", "best_guess"])


@each_verdict
def test_an_evaluation_has_the_point_estimates_that_it_did(name, ok, tmp_path):
    was = read(VERDICTS / name / "evaluation.json")
    against = ["--against", VERDICTS / "weights/controller.json"] if was["deployed"] else []
    controller = VERDICTS / name / "controller.json"
    ok("evaluate", controller, VERDICTS / "fresh.csv", *against, "--out", tmp_path)
    assert_keeps(read(tmp_path / "evaluation.json"), was, EVALUATED)


@each_verdict
def test_a_verdict_is_still_read_as_that_of_the_controller_beside_it(name, tmp_path):
    path, table = VERDICTS / name / "controller.json", VERDICTS / "table.csv"
    beside = regime.evaluate(path, table).to_dict()
    was = read(VERDICTS / name / "verdict.json")["controller"]
    assert beside["controller"] == was["id"]
    assert_keeps(beside, was, "cost shares paths")
    # Only the verdict can tell that this is the table which the controller was made from.
    alone = regime.evaluate(shutil.copy(path, tmp_path), table).to_dict()
    assert set(beside["notes"]) - set(alone["notes"])


WATCHED = (
    "controller serving watched baseline certified first last requests later_turns shares "
    "promised_shares spend money graded sampled accuracy_change bill_share gain promised "
    "table_accuracy volunteered compared models failures"
)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """Move to a copy of the gateway's folder, whose file names this test's own server."""
    shutil.copytree(GATEWAY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with Rig(tmp_path) as rig:
        file = Path("gateway.yaml")
        file.write_text(file.read_text().replace("http://127.0.0.1:8081", rig.upstream))
        yield rig


def test_the_log_gives_the_counts_spend_and_estimates_that_it_did_with_no_new_grade(rig, ok):
    ok("monitor", "gateway.yaml", "--out", "again")
    was, now = read("watch/monitor.json"), read("again/monitor.json")
    assert_keeps(now, was, f"{WATCHED} log")
    for before, after in zip(was["others"], now["others"], strict=True):
        assert_keeps(after, before, WATCHED)
    assert rig.models.asked == []


def test_the_log_gives_the_table_that_it_did_with_no_new_grade(rig, ok):
    ok("import", "gateway", "gateway.yaml", "--out", "again.parquet")
    assert_holds("again.parquet", "imported.parquet")
    assert rig.models.asked == []


def test_the_gateway_serves_from_its_file_and_adds_to_its_log(rig, ok):
    was = read("watch/monitor.json")
    settings = read_yaml("gateway.yaml")
    rig.start(read(settings.pop("controller")), **settings)
    reply = rig.chat("easy")
    assert (reply.status, reply.headers["x-regime-action"]) == (200, "small")
    assert reply.headers["x-regime-controller"] == was["controller"]
    rig.stop()

    ok("monitor", "gateway.yaml", "--no-grade", "--out", "again")
    now = read("again/monitor.json")
    assert (now["requests"], now["graded"]) == (was["requests"] + 1, was["graded"])
    for path in filter(Path.is_file, (GATEWAY / "log").rglob("*")):
        assert path.relative_to(GATEWAY).read_bytes() == path.read_bytes(), path.name


LABELING = {"questions": Path("labeling/mine.grades"), "table": Path("labeling/mine")}
each_project = pytest.mark.parametrize("project", LABELING)


@pytest.fixture
def run(project, ok, tmp_path, monkeypatch):
    """Move to a copy of the project. Runs stages as its dvc.yaml does, but in this process."""
    shutil.copytree(STORED / project, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    stages = read_yaml("dvc.yaml")["stages"]

    def run(*names):
        for name in names:
            stage = stages[name].get("do", stages[name])
            listed = [out for kind in ("outs", "metrics", "plots") for out in stage.get(kind, ())]
            named = (out if isinstance(out, str) else next(iter(out)) for out in listed)
            outputs = [Path(out.replace("${item}", "mine")) for out in named]
            for path in outputs:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            ok(*shlex.split(stage["cmd"].replace("${item}", "mine"))[1:])
            assert [path for path in outputs if not path.exists()] == []

    return run


# The other stages have tests below.
@each_project
@pytest.mark.parametrize(
    "stage", [*TO_OUTCOMES[2:], "quality", "crossfit", "losses", "paper", "index"]
)
def test_a_stage_writes_its_outputs_from_the_files_of_the_release(stage, run):
    run(stage)


@each_project
def test_select_reads_the_released_files_and_the_audit_reads_its_new_verdict(project, run):
    run("select", "audit")
    was, now = (read(root / "reports/mine/verdict.json") for root in (STORED / project, Path()))
    assert_keeps(now, was, "n actions cost_unit")
    for action, fixed in was["fixed"].items():
        assert_keeps(now["fixed"][action], fixed, "accuracy risk cost")
    goal = regime.Controller.load("reports/mine/controller.json").goal
    asked = was["goal"] and (was["goal"]["kind"], was["goal"]["limit"])
    assert (goal and (goal.kind, goal.limit)) == asked
    assert_audit_stands(project)


@each_project
def test_the_pages_show_the_released_verdict(project, run):
    if project == "questions":  # the test below has its audit with labels
        shutil.copyfile("aside/audit-unlabelled.json", "reports/mine/audit.json")
    run("report", "index")
    was = read("reports/mine/verdict.json")
    assert_keeps(read("data/summary/mine.json")["default"], was, "n gain certified")


@pytest.mark.parametrize("project", ["questions"])
def test_the_pages_show_a_released_audit_of_grades(run):
    run("report", "index")


@pytest.mark.parametrize("project", ["questions"])
def test_the_cache_answers_a_whole_study_without_a_server(project, run):
    """Its params.yaml names no endpoint, and a command for the server that does not exist."""
    shutil.rmtree("data/work")
    shutil.rmtree(LABELING[project])
    run(*TO_OUTCOMES)
    path = "data/work/mine/outcomes.parquet"
    assert_holds(path, STORED / project / path)


@pytest.mark.parametrize("project", ["questions"])
def test_without_the_cache_that_study_needs_a_server(run, cli):
    shutil.rmtree(".cache")
    code, _, errors = cli("stage", "generate", "mine")
    assert code == 2 and "no-such-server" in errors


@pytest.mark.parametrize("project", ["questions"])
def test_labels_of_grades_correct_the_table_as_they_did(run):
    shutil.copyfile("aside/labels-labelled.parquet", "data/work/mine/labels.parquet")
    for stages in (["outcomes"], ["labels", "outcomes"]):
        run(*stages)
        assert_holds("data/work/mine/outcomes.parquet", "aside/outcomes-labelled.parquet")


@pytest.mark.parametrize("project", ["table"])
def test_a_table_and_its_labels_of_risk_give_the_outcomes_that_they_did(project, run):
    shutil.rmtree("data/work")
    run(*TO_OUTCOMES)
    path = "data/work/mine/outcomes.parquet"
    assert_holds(path, STORED / project / path)


def assert_audit_stands(project):
    was, now = (read(root / "reports/mine/audit.json") for root in (STORED / project, Path()))
    assert_keeps(now, was, f"{AUDITED} agreement")
    assert_keeps(now["estimates"], was["estimates"], ESTIMATED)


@each_project
def test_the_audit_has_the_counts_and_point_estimates_that_it_did(project, run):
    run("audit")
    assert_audit_stands(project)


@pytest.mark.parametrize("project", LABELING)
def test_the_command_reports_that_audit_too(project, run, ok):
    Path("reports/mine/audit.json").unlink()
    ok("audit", "report", "mine")
    assert_audit_stands(project)


@pytest.mark.parametrize(("project", "label"), [("questions", "correct"), ("table", "grounded")])
def test_the_audit_goes_on_from_its_sample_and_keeps_its_labels_and_notes(project, label, run, ok):
    was, labels = read("reports/mine/audit.json"), LABELING[project] / "labels/simulated-a.jsonl"
    latest = pd.read_json(labels, lines=True, dtype=False).drop_duplicates("key", keep="last")
    ok("audit", "sample", "mine", "--size", 5)
    ok("audit", "export", "mine", "sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str)[["key"]]
    assert len(sheet) == was["sampled"] + 5 and set(latest["key"]) < set(sheet["key"])

    # What is known already, notes and all, is not stored again: only the five new ones are.
    filled = sheet.merge(latest[["key", "label", "note"]], how="left").fillna({"label": label})
    filled.to_csv("filled.csv", index=False)
    ok("audit", "import", "mine", "filled.csv", "--annotator", "simulated-a")
    before, after = ((at / labels).read_bytes().splitlines() for at in (STORED / project, Path()))
    assert after[:-5] == before
    run("audit")
    assert read("reports/mine/audit.json")["labelled"] == was["labelled"] + 5
