"""`regime audit compare`, and trying a judge or a rubric in the pipeline."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.hosted import READ, WRITTEN, hosting
from support.monitor_logs import deploy, traffic, write
from support.projects import ROOT, TO_OUTCOMES, make_project, run_stages

from regime import InputError
from regime.audit import labels
from regime.audit.scoreboard import Scoreboard
from regime.pipeline.auditing import Audit
from regime.pipeline.checking import check_params
from regime.pipeline.judge_records import judge_in_use
from regime.pipeline.project import Project

ROWS = 18
STRICT = "Be strict: whatever says so is wrong."
PRICES = {"small": 0, "large": 0, "lenient": 10, "exact": 1, "garbled": 1}


def says(body):
    """Small is wrong on every third question. `lenient` passes it, unless told to be strict."""
    model = body["model"]
    prompt = json.dumps(body["messages"])
    if model in ("small", "large"):
        number = int(prompt.partition("Number ")[2].split()[0])
        return f"{model} is {'wrong' if model == 'small' and number % 3 == 0 else 'right'}"
    if model == "garbled":
        return "hmm"
    if "Verdict:" in prompt:
        return json.dumps({"claim": "so", "verdict": "grounded"})
    fails = "small is wrong" in prompt and (model == "exact" or STRICT in prompt)
    if "<first>" in prompt:
        large_is_first = prompt.index("large is") < prompt.index("small is")
        larges_place = "first" if large_is_first else "second"
        return json.dumps({"reason": "so", "better": larges_place if fails else "neither"})
    grade = "incorrect" if fails else "correct"
    return json.dumps({"reason": f"<b>{model}</b> thinks so", "grade": grade})


@pytest.fixture(scope="module")
def server():
    with hosting(*PRICES, says=says) as running:
        yield running


def entries(server):
    priced = {
        name: {"name": name, "base_url": server.url, "price": [price, price]}
        for name, price in PRICES.items()
    }
    return priced | {"unpriced": {"name": "exact", "base_url": server.url, "revision": "2"}}


def label_all(audit):
    """Simulated blind labels of every answer."""
    items = audit.judged.drop_duplicates("key")
    best, worst, *_ = audit.asked.values
    fields = items[["key", "id", "answer"]].assign(
        label=[worst if "wrong" in answer else best for answer in items["answer"]],
        annotator="simulated",
    )
    rows = fields.to_dict("records")
    audit.add([labels.Label.model_validate(row, context=audit.asked) for row in rows])


@pytest.fixture
def all_drawn(monkeypatch):
    """Stands in for a sample, which would need a verdict."""
    monkeypatch.setattr(
        Audit, "chances", lambda audit: pd.Series(1.0, audit.judged["key"].unique())
    )


def questions_project(root, server):
    rows = [{"question": f"Number {number} ?", "answer": "right"} for number in range(ROWS)]
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {"kind": "questions", "source": "q.jsonl", "candidates": ["small", "large"]}
    study["scorer"] = {"grader": "lenient"}
    return make_project(root, "own", study, models=entries(server))


@pytest.fixture(scope="module")
def built(tmp_path_factory, server):
    project = questions_project(tmp_path_factory.mktemp("judges"), server)
    label_all(Audit(run_stages(project, TO_OUTCOMES), "own"))
    return project.root


@pytest.fixture
def project(built, server, all_drawn, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    server.asked.clear()
    return Project(tmp_path / "project")


def edited(project, study=(), **blocks):
    path = project.root / "params.yaml"
    params = json.loads(path.read_text()) | blocks
    params["studies"]["own"].update(study)
    path.write_text(json.dumps(params))
    return Project(project.root)


def scores(project, study="own"):
    board = Scoreboard.load(project.scoreboard(study))
    return {judge.name: judge for judge in board.judges}


def recommended(project, study="own"):
    board = Scoreboard.load(project.scoreboard(study))
    return board.judge(board.recommended.judge).name


def agreements(project, study="own"):
    return {name: round(s.agreement.estimate, 2) for name, s in scores(project, study).items()}


def test_named_judges_are_scored_priced_and_kept_without_being_asked_again(cli, project, server):
    named = ("--judge", "exact", "--judge", "garbled", "--judge", "unpriced")
    code, output, errors = cli("audit", "compare", "own", *named)
    assert code == 0, errors
    assert agreements(project) == {"exact": 1, "unpriced (exact)": 1, "lenient": 0.83, "garbled": 0}
    scored = scores(project)
    assert scored["lenient"].dollars_a_thousand == pytest.approx(10 * (READ + WRITTEN) / 1000)
    assert scored["unpriced (exact)"].dollars_a_thousand is None
    assert scored["garbled"].unusable == 2 * ROWS
    biases = [round(of_action.bias.estimate, 2) for of_action in scored["lenient"].biases.values()]
    assert biases == [-0.33, 0]
    assert recommended(project) == "exact"
    assert "exact (recommended)" in output and "<b>lenient</b> thinks so" in output

    written = project.scoreboard("own").read_bytes()
    server.asked.clear()
    shutil.rmtree(".cache")  # as in a colleague's clone
    run_stages(project, ["compare_judges"])
    assert project.scoreboard("own").read_bytes() == written
    assert cli("audit", "compare", "own", "--judge", "exact")[0] == 0
    assert project.scoreboard("own").read_bytes() == written and not server.asked


def test_a_named_judge_is_asked_only_about_labelled_answers(cli, project, server):
    path = next(Path("labeling/own.grades/labels").iterdir())
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:5]))
    assert cli("audit", "compare", "own", "--judge", "exact")[0] == 0
    assert len(server.asked) == 5


def test_named_judges_share_what_is_left_of_max_spend(cli, project, server):
    one_reply = (READ + WRITTEN) / 1e6
    edited(project, {"max_spend": (10 * 2 * ROWS + 6.5) * one_reply})
    code, output, errors = cli("audit", "compare", "own", "--judge", "exact")
    assert (
        code == 2
        and f"{2 * ROWS - 6} grades are missing" in errors
        and "cannot be recommended" in output
    )
    assert cli("audit", "compare", "own", "--judge", "garbled")[0] == 2
    assert len(server.asked) <= 7
    assert "needs the price" in cli("audit", "compare", "own", "--judge", "unpriced")[2]
    assert cli("audit", "compare", "own", "--judge", "exact", "--max-spend", 1)[0] == 0
    assert scores(project)["exact"].missing == 0


def test_a_tried_rubric_reaches_the_model_and_not_people_and_every_past_judge_is_scored(
    cli, project, server
):
    audit = Audit(project, "own")
    first, shown = judge_in_use(project, "own", audit.scale), audit.rubric
    Path("prompts/strict.md").write_text(STRICT)
    tried = edited(project, judge={"rubric": "prompts/strict.md"})
    assert judge_in_use(tried, "own", audit.scale) == first  # until the stage runs
    run_stages(tried, ["judge"])
    assert Audit(tried, "own").rubric == shown
    run_stages(edited(project, judge={"model": "exact"}), ["judge"])

    server.asked.clear()
    assert cli("audit", "compare", "own", "--judge", "lenient", "--rubric", STRICT)[0] == 0
    assert agreements(project) == {"exact": 1, "lenient with strict.md": 1, "lenient": 0.83}
    assert scores(project)["exact"].in_use and not server.asked


def test_the_judge_of_a_temporary_experiment_is_scored_once_its_copy_is_gone(
    project, tmp_path, monkeypatch
):
    copy = Project(shutil.copytree(project.root, tmp_path / "copy"))
    with monkeypatch.context() as inside:
        inside.setenv("DVC_ROOT", str(project.root))
        run_stages(edited(copy, {"scorer": {"grader": "exact"}}), ["judge"])
    shutil.rmtree(copy.root)
    assert agreements(run_stages(project, ["compare_judges"])) == {"exact": 1, "lenient": 0.83}


def test_a_pairwise_grader_and_a_judge_of_risk_are_compared_apart(cli, project):
    scorer = {"grader": "lenient", "against": "large"}
    both = edited(project, {"scorer": scorer, "risk": "judge", "models": {"judge": "lenient"}})
    for audit in Audit.every(run_stages(both, TO_OUTCOMES), "own"):
        label_all(audit)
    assert cli("audit", "compare", "own", "--rubric", STRICT)[0] == 0
    assert cli("audit", "compare", "own", "--risk", "--judge", "garbled")[0] == 0
    board = Scoreboard.load(both.scoreboard("own"))
    assert [len(judge.mistakes) for judge in board.judges] == [0, ROWS / 3]
    assert board.unscored == ["lenient"]  # which graded by the reference, so other items
    assert [judge.name for judge in board.other.judges] == ["lenient", "garbled"]


def test_an_edit_to_a_tried_rubric_changes_the_judges_fingerprint_alone(project):
    def fingerprints(**judge):
        run_stages(edited(project, judge=judge), ["fingerprint"])
        return {path.name: path.read_text() for path in project.fingerprints.glob("studies/own/*")}

    Path("prompts/strict.md").write_text(STRICT)
    seen = [fingerprints(), fingerprints(rubric="prompts/strict.md")]
    Path("prompts/strict.md").write_text("Be kind.")
    seen += [fingerprints(rubric="prompts/strict.md"), fingerprints(model="exact")]
    assert len({each["judge.json"] for each in seen}) == len(seen)
    assert len({each["generate.json"] for each in seen}) == 1
    assert fingerprints(unscored=1.0) == seen[0]


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        ({"rubric": "labeling/rubric-text.md"}, "keep the file in prompts/"),
        ({"rubric": "prompts/absent.md"}, "there is no file"),
        ({"model": "absent"}, "is not an entry of `models:`"),
        ({"risk_rubric": STRICT}, "both a grader and a judge"),
    ],
)
def test_what_could_not_be_tried_is_refused(project, judge, message):
    with pytest.raises(InputError, match=message):
        run_stages(edited(project, judge=judge), ["check", "fingerprint"])


def test_an_earlier_dvc_yaml_refuses_a_rubric_that_it_would_ignore(project):
    shutil.copy(ROOT / "tests/stored/format-2/questions/dvc.yaml", project.root)
    with pytest.raises(InputError, match="would not ask the judge again"):
        check_params(edited(project, judge={"rubric": STRICT}))


def test_a_tables_judges_are_the_grades_that_it_has_had_and_any_named_model(
    cli, server, all_drawn, tmp_path, monkeypatch
):
    def write_table(rows, wrong_is_graded):
        wrong = pd.Series(range(rows)) % 3 == 0
        columns = {
            "input.text": [f"Number {number} ?" for number in range(rows)],
            "small.answer": wrong.map({True: "small is wrong", False: "small is right"}),
            "small.correct": wrong.map({True: wrong_is_graded, False: 1}),
            "small.cost": 1,
            **{"large.answer": "large is right", "large.correct": 1, "large.cost": 2},
        }
        pd.DataFrame(columns).to_csv("t.csv", index=False)
        run_stages(project, TO_OUTCOMES[:3])

    monkeypatch.chdir(tmp_path)
    study = {"kind": "table", "source": "t.csv"}
    project = make_project(tmp_path, "own", study, models=entries(server))
    write_table(ROWS, wrong_is_graded=1)
    write_table(ROWS + 1, wrong_is_graded=1)  # more rows by the same grader
    write_table(ROWS, wrong_is_graded=0.2)
    label_all(Audit(run_stages(project, TO_OUTCOMES[3:]), "own"))
    assert "add --judge" in cli("audit", "compare", "own", "--rubric", STRICT)[2]
    assert cli("audit", "compare", "own", "--judge", "exact")[0] == 0
    judges = Scoreboard.load(project.scoreboard("own")).judges
    assert [(judge.name, judge.in_use, len(judge.mistakes)) for judge in judges] == [
        ("the table's grader", True, 0),
        ("exact", False, 0),
        ("the table's grader", False, ROWS / 3),
    ]


def test_a_named_model_reads_the_chats_of_a_gateways_log(
    cli, server, all_drawn, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "log", list(traffic(deploy(tmp_path), 12)))
    study = {"kind": "gateway", "source": "log"}
    project = run_stages(make_project(tmp_path, "live", study, models=entries(server)), TO_OUTCOMES)
    label_all(Audit(project, "live"))
    assert cli("audit", "compare", "live", "--judge", "exact")[0] == 0
    scored = scores(project, "live")
    assert scored.keys() == {"exact", "the log's grader"}
    assert scored["exact"].scored == scored["the log's grader"].scored > 0


def test_the_judge_that_an_earlier_release_froze_is_scored_after_it_is_replaced(
    cli, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "tests/stored/format-1/project", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    assert cli("audit", "compare", "mine")[0] == 0
    (released,) = scores(project, "mine").values()

    table = pd.read_csv("data/table.csv", dtype=str, keep_default_na=False)
    table[table.filter(like=".risk").columns] = 0.5
    table.to_csv("data/table.csv", index=False)
    run_stages(project, ["locate", *TO_OUTCOMES[:3], "report"])
    assert scores(project, "mine")["the judge of frame-0.jsonl"].agreement == released.agreement
    assert recommended(project, "mine") == "the judge of frame-0.jsonl"
    assert "Use the judge of frame-0.jsonl" in Path("reports/mine/report.html").read_text()


@pytest.mark.slow
def test_an_experiment_tries_a_rubric_and_reruns_no_answer(shell, server, tmp_path):
    from ruamel.yaml import YAML

    own = questions_project(tmp_path, server).params
    root = tmp_path / "project"
    shell("regime", "init", root, cwd=tmp_path)
    params = YAML().load(root / "params.yaml")
    study = own.studies["own"] | {"source": str(tmp_path / "q.jsonl")}
    params.update(run=["own"], models=own.models, studies={"own": study})
    YAML().dump(params, root / "params.yaml")
    (root / "prompts/strict.md").write_text(STRICT)
    shell("dvc", "repro", cwd=root)
    shell("regime", "audit", "sample", "own", cwd=root)
    label_all(Audit(Project(root), "own"))
    server.asked.clear()
    shell("dvc", "repro", cwd=root)
    page = (root / "reports/own/report.html").read_text()
    assert "&lt;b&gt;lenient&lt;/b&gt; thinks so" in page and not server.asked
    shell("git", "add", "--all", cwd=root)
    shell("git", "commit", "--message", "Label", cwd=root)

    output = shell("dvc", "exp", "run", "--temp", "-S", "judge.rubric=prompts/strict.md", cwd=root)
    assert "Running stage 'judge@own'" in output and "Running stage 'generate" not in output
    compared = shell("regime", "compare", cwd=root)
    assert "lenient with strict.md" in compared and "100.0% (" in compared
    assert "Use lenient with strict.md" in shell("regime", "audit", "compare", "own", cwd=root)
