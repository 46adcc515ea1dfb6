"""The real thing: DVC, in scratch copies of this checkout."""

import compileall
import json
import shutil
import sys
import time
import zipfile
from contextlib import suppress

import pandas as pd
import psutil
import pytest
import simulated
from projects import ROOT, TO_VERDICT, make_project, run_stages
from ruamel.yaml import YAML

from regime import InputError, storage
from regime.pipeline import refresh
from regime.pipeline.checking import check_params
from regime.pipeline.sweeping import settings
from regime.pipeline.tools import environment
from regime.runtime.pricing import Weights


def clone(folder, shell, edit):
    for name in shell("git", "ls-files", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    (folder / "dvc.lock").unlink()  # DVC would parse other studies' entries after every stage
    params = YAML().load(folder / "params.yaml")
    params["synthetics"] = []
    edit(params)
    YAML().dump(params, folder / "params.yaml")
    shell("sh", "-c", "git init -q && git add -A && git commit -qm start", cwd=folder)
    return folder


def cut_off_during_a_stage(command, folder):
    """As a power cut would: DVC's worker dies too."""
    with psutil.Popen(command, cwd=folder, env=environment()) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                if any("losses,select" in " ".join(member.cmdline()) for member in family):
                    break
            time.sleep(0.1)
        assert process.poll() is None
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def test_dvc_repro_gives_the_papers_row_for_sms_spam(public_data, shell, tmp_path):
    def edit(params):
        params["run"] = ["sms_spam"]
        params["studies"]["sms_spam"]["source"] = str(public_data / "sms_spam/SMSSpamCollection")

    shell("dvc", "repro", cwd=clone(tmp_path, shell, edit))
    table = pd.read_parquet(tmp_path / "data/work/sms_spam/outcomes.parquet")
    paper = storage.read_json(tmp_path / "reports/sms_spam/paper/verdict.json")
    assert table.filter(like=".correct").mean().round(4).tolist() == [0.9910, 0.9811, 0.9758, 0]
    assert (
        paper["n"],
        round(paper["diagnostics"]["residual_mass"], 3),
        paper["predicted_class"],
    ) == (1114, 0.009, 0)
    best = {name: round(paper["families"][name]["loss"], 4) for name in paper["classes"].values()}
    assert best == {"direct": 0.0590, "kmeans_4": 0.0590, "selective": 0.0591}
    assert "paper: 0.0591" in (tmp_path / "reports/index.html").read_text()
    assert [path.name for path in (tmp_path / "data/summary").iterdir()] == ["sms_spam.json"]


def only_synthetic(params):
    params["run"], params["paper"]["enabled"] = ["synthetic"], False


def test_a_wrong_parameter_stops_an_experiment_before_it_replaces_anything(dvc, shell, tmp_path):
    root = clone(tmp_path, shell, only_synthetic)
    for change, named in (("select.max_drop=much", "select.max_drop"), ("+selct.steps=1", "selct")):
        with pytest.raises(AssertionError, match=f"error: params.yaml: {named}") as refused:
            dvc("exp", "run", "-S", change, cwd=root)
        assert "after the stages ['check']:" in str(refused.value)
        assert shell("git", "diff", "--name-only", cwd=root).split() == ["params.yaml"]
        shell("git", "checkout", "params.yaml", cwd=root)


def test_runs_by_weights_are_measured_against_the_baseline_of_a_goal(tmp_path):
    """At this price abstaining is the best single action, and has no bill to take a share of."""
    project = make_project(tmp_path, "synthetic", {"rows": 60}, loss={"cost": 5.0})
    run_stages(project, TO_VERDICT)
    metrics = json.loads((project.reports("synthetic") / "metrics.json").read_text())["synthetic"]
    best = project.read("synthetic", "outcomes").filter(like=".correct").mean().max()
    assert (metrics["bill_share"], metrics["accuracy_change"]) == (0, round(-best, 4))


def test_a_baseline_that_no_model_has_is_refused_before_any_is_asked(tmp_path):
    study = {"kind": "questions", "candidates": ["small", "large"], "scorer": "normalised"}
    models = {name: {"name": name} for name in study["candidates"]}
    project = make_project(tmp_path, "own", study, models=models, select={"baseline": "big"})
    with pytest.raises(InputError, match=r"select\.baseline 'big'.*small, large"):
        run_stages(project, ["locate"])


@pytest.mark.slow
def test_a_killed_sweep_resumes(shell, tmp_path):
    shell("dvc", "repro", cwd=clone(tmp_path, shell, only_synthetic))
    params = (tmp_path / "params.yaml").read_text()
    sweep = ("regime", "sweep", "synthetic", "--cost", "0.01,0.5")
    cut_off_during_a_stage(sweep, tmp_path)
    shell(*sweep, cwd=tmp_path)
    runs = storage.read_json(tmp_path / "reports/synthetic/sweep.json")["runs"]
    assert (
        runs[0]["default"]["gain"] != runs[1]["default"]["gain"]
        and (tmp_path / "params.yaml").read_text() == params
    )


@pytest.mark.slow
def test_a_project_from_the_wheel_runs_and_shares_its_data_through_a_remote(shell, tmp_path):
    shell(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    compileall.compile_dir(tmp_path / "installed", quiet=1)  # as pip would, and every stage gains
    wheel, project = {"PYTHONPATH": str(tmp_path / "installed")}, tmp_path / "project"
    simulated.cascade(100, 0).to_csv(tmp_path / "t.csv", index=False)
    shell("regime", "init", "project", "--table", "t.csv", cwd=tmp_path, **wheel)
    said = shell("regime", "report", cwd=project, **wheel)
    assert "Reran select@mine: it had never run" in said and "Asked for:" in said

    shell("dvc", "remote", "add", "-d", "shared", tmp_path / "remote", cwd=project)
    shell(
        "sh",
        "-c",
        "git add -A && git commit -qm results && dvc push && git clone -q . ../colleague",
        cwd=project,
    )
    shell("dvc", "pull", "--allow-missing", cwd=tmp_path / "colleague")
    raw = "data/work/mine/raw/table.parquet"
    assert (tmp_path / "colleague" / raw).read_bytes() == (project / raw).read_bytes()

    simulated.cascade(100, 1).to_csv(project / "data/table.csv", index=False)
    assert "fetch@mine" in json.loads(shell("dvc", "status", "--json", cwd=project))


@pytest.mark.parametrize(
    ("params", "study", "named"),
    [
        ({"loss": {"rsik": 1}}, {}, "loss.rsik: unknown parameter"),
        ({"loss": {"risk": "high"}}, {}, "loss.risk"),
        ({"serving": {"concurency": 1}}, {}, "serving.concurency"),
        ({"run": ["absent"]}, {}, "no studies.absent"),
        ({"select": {"budget": 40}}, {}, "select.budget 40"),
        ({"select": {"steps": 9}}, {}, "select.steps 9"),
        ({"format": 2}, {}, "newer"),
        ({}, {"rows": -1}, "studies.synthetic.rows"),
        ({}, {"kind": "base"}, "no kind of study"),
    ],
)
def test_a_wrong_parameter_is_named(params, study, named, tmp_path):
    with pytest.raises(InputError, match=named):
        check_params(make_project(tmp_path, "synthetic", study, **params))


def test_watching_survives_a_half_typed_file_and_says_why_it_reran(cli, tmp_path, monkeypatch):
    good = (make_project(tmp_path, "synthetic", {}).root / "params.yaml").read_text()
    edits = iter(["run: [synth", good])

    def fake_repro(root):
        risk = 0.75 if (root / "dvc.lock").exists() else 1
        (root / "dvc.lock").write_text(
            json.dumps(
                {"stages": {"losses": {"params": {"params.yaml": {"loss": {"risk": risk}}}}}}
            )
        )
        return ["Running stage 'losses':"]

    def edit_instead_of_sleeping(seconds):
        if (text := next(edits, None)) is None:
            raise KeyboardInterrupt
        (tmp_path / "params.yaml").write_text(text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(refresh, "_repro", fake_repro)
    monkeypatch.setattr("regime.cli.project._show_decisions", lambda root: None)
    monkeypatch.setattr(refresh.time, "sleep", edit_instead_of_sleeping)
    _, said, errors = cli("report", "--watch")
    assert "error: params.yaml" in errors and "Reran losses: loss.risk went from 1 to 0.75" in said


def test_a_sweep_is_the_papers_seven_settings_or_the_users_grid():
    nothing = dict.fromkeys(Weights._fields)
    assert len(set(settings(nothing, Weights(2, 2, 2)))) == 7
    assert settings(nothing | {"risk": "0,1"}, Weights(2, 2, 2)) == [(2, 0, 2), (2, 1, 2)]
