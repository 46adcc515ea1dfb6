"""Weight studies: each experiment's metrics, Table 7, its chart, and progress in a log."""

import json
import subprocess
import sys
import threading
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pytest
from support.projects import TO_OUTCOMES, clone, make_project, run_stages

from regime import InputError, progress, storage
from regime.paper.families import pools
from regime.pipeline import sweep_results
from regime.pipeline.experiments import _run
from regime.pipeline.stages import index
from regime.report import experiments
from regime.report.sweeps import Sweep, Winner, table_7, weights_figure
from regime.runtime.pricing import Weights
from regime.selection.spreads import _spread

LEVELS = (2, 2, 1, 1, 2, 2, 2)
MARGINS = (0.03, 0.02, 0.005, 0.01, 0.04, 0.05, 0.06)
SWEEP = Sweep("mine", "paper", list(map(Winner, sweep_results.PAPERS_SETTINGS, LEVELS, MARGINS)))


def test_table_7_counts_the_winners_and_takes_the_least_margin():
    (row,) = table_7([SWEEP]).rows
    texts = [cell.text for cell in row.cells]
    assert texts == ["mine", "Π2", "Π2: 5, Π1: 2", "0.0050", "Π1/Π2 boundary"]
    assert [row.record[f"pi{level}_wins"] for level in range(4)] == [0, 2, 5, 0]


def test_each_panel_shows_the_settings_that_differ_in_its_weight_alone():
    correct, risk, cost = (
        {series.name[:2]: series.points for series in panel.legend}
        for panel in weights_figure([SWEEP]).panels
    )
    assert correct == {"Π1": [(1.25, 0.005)], "Π2": [(0.75, 0.02), (1, 0.03)]}
    assert risk == {"Π1": [(0.75, 0.01)], "Π2": [(1, 0.03), (1.25, 0.04)]}
    assert cost == {"Π2": [(0.025, 0.05), (0.05, 0.03), (0.1, 0.06)]}


def test_compare_counts_each_result_once_among_the_runs_that_are_like_the_latest(tmp_path):
    def run(name, risk, level, table="new", cart=True):
        """Its params.yaml has been edited since its stages ran."""
        verdict = {"weights": {"risk": risk}, "chosen": {"class": level}, "margin": 0.01}
        storage.write_json(tmp_path / "reports/mine/paper/verdict.json", verdict)
        ran_with = {"params.yaml": {"loss": {"risk": risk}, "paper": {"cart": cart}}}
        stage = {"deps": [{"path": "outcomes.parquet", "md5": table}], "params": ran_with}
        storage.write_json(tmp_path / "dvc.lock", {"stages": {"paper@mine": stage}})
        metrics = {"class": 0, "loss": 0.5, "gain": 0.0}
        metrics |= {"paper_class": level, "paper_loss": 0.4, "paper_margin": 0.01}
        data = {
            "params": {"params.yaml": {"data": {"loss": {"risk": 9}, "paper": {"cart": cart}}}},
            "metrics": {"metrics.json": {"data": {"mine": metrics}}},
        }
        return _run(tmp_path, {"rev": "workspace", "name": name, "data": data}, {})

    runs = [run("a", 3, 2, table="old"), run("b", 4, 0, cart=False)]
    runs += [run("c", 1, 2), run("d", 1, 2), run("e", 2, 1)]
    assert experiments.winners(runs)[1][3:] == ["Π0", "0.5000", "0.0000", "Π2", "0.4000", "0.0100"]
    (sweep,), (note,) = experiments.sweeps_among(runs)
    assert [(winner.weights.risk, winner.level) for winner in sweep.winners] == [(1, 2), (2, 1)]
    assert note.endswith("those of e: a, b.")


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "KMEANS", pools.KMEANS[:1])
    monkeypatch.setattr(pools, "INSTANCE", (pools.SELECTIVE,))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    # In one process, joblib notes a function's code only in the first folder that remembers it.
    monkeypatch.setattr("joblib.memory._FUNCTION_HASHES", WeakKeyDictionary())
    project = make_project(tmp_path, "synthetic", {"rows": 60})
    return run_stages(project, (*TO_OUTCOMES, "crossfit", "paper", "losses", "select", "metrics"))


def test_the_metrics_hold_the_papers_result_only_where_it_ran(project):
    def metrics():
        return json.loads((project.reports("synthetic") / "metrics.json").read_text())["synthetic"]

    paper = storage.read_json(project.reports("synthetic") / "paper/verdict.json")
    expected = [paper["chosen"]["class"], paper["chosen"]["loss"], paper["margin"]]
    shown = [metrics()[f"paper_{key}"] for key in ("class", "loss", "margin")]
    assert shown == pytest.approx(expected, abs=5e-5)

    # A new weight refits no tree of the default protocol, so it need not even import their library.
    make_project(project.root, "synthetic", {"rows": 60}, paper={"enabled": False})
    code = (
        "import sys; from regime.cli.stage import stage; "
        "stage('paper,losses,select,metrics', 'synthetic'); assert 'sklearn' not in sys.modules"
    )
    before = metrics()
    subprocess.run([sys.executable, "-c", code], cwd=project.root, check=True)
    assert metrics() == {key: value for key, value in before.items() if "paper" not in key}


def test_a_sweep_of_an_earlier_table_is_kept_and_marked(project, capsys):
    reports = project.reports("synthetic")
    verdicts = (
        storage.read_json(reports / name) for name in ("verdict.json", "paper/verdict.json")
    )
    runs = [sweep_results.run_record("a", Weights(), *verdicts)]
    sweep_results.save(project, "synthetic", runs, {"paper": None})
    index.after_sweep(project)
    assert "out of date" not in (project.reports("paper") / "table-7.tex").read_text()

    changed = run_stages(make_project(project.root, "synthetic", {"rows": 70}), TO_OUTCOMES)
    index.after_sweep(changed)
    assert "out of date, as the table changed" in capsys.readouterr().err
    assert "out of date" in (project.reports("paper") / "table-7.tex").read_text()


def test_levels_that_tie_are_stored_in_one_order_so_that_a_rerun_gives_the_same_controller():
    levels = np.array([*"hgfedcba" * 10, *"z" * 11], dtype=object)
    assert _spread("category", levels, np.arange(len(levels))).levels == tuple("zabcdefgh")


def test_a_log_hears_of_progress_while_one_item_is_slow(monkeypatch):
    lines = []
    heard = threading.Event()

    def log(line):
        lines.append(line)
        if "1 of 2" in line:
            heard.set()

    monkeypatch.setattr(progress, "SECONDS_BETWEEN_COUNTS", 0.01)
    monkeypatch.setattr(progress, "_log", log)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    for item in progress.tracked("ab", "Folds", 2):
        assert item == "a" or heard.wait(60)
    assert lines[0] == "Folds: 0 of 2" and lines[-1].startswith("Folds: 2 of 2")


@pytest.mark.slow
def test_the_pipeline_sends_a_projects_own_family_to_a_cluster(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(pools, "INSTANCE", (pools.SELECTIVE,))
    (tmp_path / "families").mkdir()
    module = "from sklearn.svm import SVR\nclass Mine(SVR): pass\n"
    (tmp_path / "families/mine.py").write_text(module)

    def verdict(cluster):
        paper = {"families": {"mine": {"estimator": "families.mine.Mine"}}}
        project = make_project(tmp_path, "synthetic", {"rows": 60}, paper=paper, cluster=cluster)
        run_stages(project, (*TO_OUTCOMES, "paper"))
        return (project.reports("synthetic") / "paper/verdict.json").read_text()

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        there = verdict(cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 1
    assert there == verdict(None)
    with pytest.raises(InputError, match=r"params\.yaml: cluster .* no Dask scheduler"):
        verdict("no-such-scheme://")


@pytest.mark.slow
def test_each_experiment_of_a_sweep_carries_its_own_results(shell, tmp_path):
    def edit(params):
        params["run"] = ["synthetic", "other"]
        params["studies"]["synthetic"]["rows"] = 40
        params["studies"]["other"] = {"kind": "synthetic", "rows": 40, "seed": 1}

    root = clone(tmp_path, shell, edit)
    shell("regime", "sweep", "--cost", "0.01,0.2", cwd=root)
    table = pd.read_csv(root / "reports/paper/table-7.csv")
    assert table[["study", "settings"]].values.tolist() == [["synthetic", 2], ["other", 2]]
    assert (root / "reports/paper/figure-weights.png").exists()

    runs = storage.read_json(root / "reports/other/sweep.json")["runs"]
    names = [run["experiment"] for run in runs]
    refs = shell("git", "for-each-ref", "--format=%(refname)", "refs/exps", cwd=root).split()
    for path in ("plots/frontier.csv", "report.html", "metrics.json"):
        of_sweep = (ref for ref in refs if ref.endswith(tuple(names)))
        texts = {shell("git", "show", f"{ref}:reports/other/{path}", cwd=root) for ref in of_sweep}
        assert len(texts) == 2
    compared = shell("regime", "compare", cwd=root)
    assert all(f"{run['paper']['loss']:.4f}" in compared for run in runs) and "Table 7" in compared
