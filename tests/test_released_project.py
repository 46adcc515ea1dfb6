"""A project that the first release made, with its stage files, labels and cache, still runs.

DVC reruns only what has changed, so after an upgrade any stage may meet the release's files.
"""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML
from stored.surface import verdict_keys

import regime

STORED = Path(__file__).parent / "stored" / "format-1"
PROJECT = STORED / "project"


def stages_of(root):
    stages = YAML(typ="safe").load(root / "dvc.yaml")["stages"]
    return {name: entry.get("do", entry) for name, entry in stages.items()}


def outputs_of(stage):
    listed = [out for kind in ("outs", "metrics", "plots") for out in stage.get(kind, ())]
    return {out if isinstance(out, str) else next(iter(out)) for out in listed}


STAGES = stages_of(PROJECT)
TO_OUTCOMES = ("locate", "fetch", "generate", "judge", "features", "labels", "outcomes")


def read(path):
    return json.loads(Path(path).read_bytes())


def figures(document, above=()):
    """Every value by its path."""
    if not isinstance(document, dict | list):
        return {above: document}
    parts = document.items() if isinstance(document, dict) else enumerate(document)
    return {path: v for key, part in parts for path, v in figures(part, (*above, key)).items()}


def assert_holds(path, released):
    """The table has every released column, unchanged. It may have gained others."""
    was = pd.read_parquet(released)
    pd.testing.assert_frame_equal(pd.read_parquet(path)[was.columns], was, check_dtype=False)


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Move to a copy of the project. Runs stages as its dvc.yaml does, but in this process."""
    shutil.copytree(PROJECT, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(*names, study="mine"):
        for name in names:
            outputs = [Path(out.replace("${item}", study)) for out in outputs_of(STAGES[name])]
            for path in outputs:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            code, _, errors = cli(*shlex.split(STAGES[name]["cmd"].replace("${item}", study))[1:])
            assert code == 0, errors
            assert [path for path in outputs if not path.exists()] == []

    return run


def test_the_pipeline_keeps_every_released_output():
    today = stages_of(Path(__file__).parent.parent)
    was, now = (set().union(*map(outputs_of, own.values())) for own in (STAGES, today))
    assert now >= was


# select, audit and report have tests below. quality and crossfit are slow, and left out.
@pytest.mark.parametrize("stage", [*TO_OUTCOMES[2:], "losses", "paper", "index"])
def test_a_stage_writes_its_outputs_from_the_files_of_the_release(stage, run):
    run(stage)


def test_select_reads_the_released_cross_fit_and_losses_and_writes_every_key(run):
    run("select", "audit")
    was, now = (read(root / "reports/mine/verdict.json") for root in (PROJECT, Path()))
    assert verdict_keys(was) - verdict_keys(now) == set()
    for action, fixed in was["fixed"].items():
        assert now["fixed"][action]["loss"] == pytest.approx(fixed["loss"])
    was, now = (read(root / "reports/mine/metrics.json")["mine"] for root in (PROJECT, Path()))
    assert set(was) <= set(now)
    controller = regime.Controller.load("reports/mine/controller.json")
    assert set(controller.decide(pd.read_csv("data/table.csv"))) == {"direct", "defer"}


def test_the_table_and_its_labels_give_the_outcomes_that_they_did(run):
    shutil.rmtree("data/work")
    run(*TO_OUTCOMES)
    path = "data/work/mine/outcomes.parquet"
    assert_holds(path, PROJECT / path)


def test_the_audit_reports_the_counts_and_estimates_that_it_did(run, cli):
    Path("reports/mine/audit.json").unlink()
    assert cli("audit", "report", "mine")[0] == 0
    was, now = (figures(read(root / "reports/mine/audit.json")) for root in (PROJECT, Path()))
    del was["sentence",], was["format",], was["labels_needed",]
    was = {path: value for path, value in was.items() if path[-1] not in ("low", "high")}
    assert {path: now.get(path, "absent") for path in was} == pytest.approx(was)


def test_the_audit_goes_on_from_its_sample_and_keeps_its_labels_and_notes(run, cli):
    labels = Path("labeling/mine/labels/simulated-a.jsonl")
    latest = pd.read_json(labels, lines=True, dtype=False).drop_duplicates("key", keep="last")
    assert cli("audit", "sample", "mine", "--size", 5)[0] == 0
    assert cli("audit", "export", "mine", "sheet.csv")[0] == 0
    sheet = pd.read_csv("sheet.csv", dtype=str)[["key"]]
    assert len(sheet) == 50 and set(latest["key"]) < set(sheet["key"])

    # What is known already, notes and all, is not stored again: only the five new ones are.
    filled = sheet.merge(latest[["key", "label", "note"]], how="left").fillna({"label": "grounded"})
    filled.to_csv("filled.csv", index=False)
    assert cli("audit", "import", "mine", "filled.csv", "--annotator", "simulated-a")[0] == 0
    before, after = ((root / labels).read_bytes().splitlines() for root in (PROJECT, Path()))
    assert after[:-5] == before
    run("audit")
    assert read("reports/mine/audit.json")["labelled"] == 49


def test_the_pages_show_released_verdicts_of_both_protocols(run):
    shutil.copyfile(STORED / "verdicts/paper.json", "reports/mine/paper/verdict.json")
    run("report", "index")
    summary, paper = read("data/summary/mine.json"), read(STORED / "verdicts/paper.json")
    assert summary["default"]["gain"] == read(PROJECT / "reports/mine/verdict.json")["gain"]
    assert summary["paper"]["families"] == paper["families"]
    page = Path("reports/mine/report.html").read_text(encoding="utf-8")
    assert "0.34" in page and paper["chosen"]["family"] in page  # 0.34 is the controller's cut
    for plot in STAGES["report"]["plots"]:
        ((path, axes),) = plot.items()
        assert {axes["x"], axes["y"]} <= set(pd.read_csv(path.replace("${item}", "mine")))


@pytest.fixture
def questions(run):
    """Its params.yaml names no endpoint, and a command for the server that does not exist."""
    shutil.copytree(STORED / "questions", ".", dirs_exist_ok=True)


def test_the_cache_answers_a_whole_study_without_a_server(run, questions):
    run(*TO_OUTCOMES, study="asked")
    assert_holds("data/work/asked/outcomes.parquet", STORED / "questions/outcomes.parquet")


def test_without_the_cache_that_study_needs_a_server(run, questions, cli):
    shutil.rmtree(".cache")
    run("locate", "fetch", study="asked")
    code, _, errors = cli("stage", "generate", "asked")
    assert code == 2 and "no-such-server" in errors
