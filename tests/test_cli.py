import json
import re
import sys

import pytest
from support import simulated
from support.projects import ROOT

from regime.report.alternatives import lower_hull


def test_help_loads_nothing_heavy(shell, tmp_path):
    code = "import sys; from regime.cli import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = set(shell(sys.executable, "-c", code, cwd=tmp_path).split())
    assert "typer" in loaded and not loaded & {"sklearn", "pandas", "great_expectations", "numpy"}


def test_select_then_decide_and_the_page_in_a_browser(cli, page, tmp_path):
    name = "<img src=x onerror=alert(1)>$[red]$"
    table = simulated.cascade(500, 0).rename(columns=lambda column: column.replace("defer", name))
    table.to_csv(tmp_path / "t.csv", index=False)
    code, said, _ = cli(
        "select", tmp_path / "t.csv", "--out", tmp_path, "--require-certified", "--jobs", 1
    )
    assert code == 0 and "Call direct first" in said and name in said

    (tmp_path / "new.csv").write_text(
        "ID;direct.margin;input.length;input.topic\n007;-2,5;0;a\n8;2,5;;zz\n"
    )
    assert (
        cli("decide", tmp_path / "controller.json", tmp_path / "new.csv")[1]
        == f"id,action\n007,{name}\n8,direct\n"
    )

    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    gain = json.loads((tmp_path / "verdict.json").read_text())["gain"]["estimate"]
    assert page.inner_text("h1") == said.splitlines()[0] and "--jobs 1" in page.inner_text("footer")
    assert f"{gain:+.3f}" in page.inner_text("#gain") and name in page.inner_text(".answer")
    page.locator("#cost").press("End")
    assert page.inner_text("#cost-weight") == "1" and f"{gain:+.3f}" not in page.inner_text("#gain")
    assert len(requested) == 1 and page.locator("img").count() == 0


def test_require_certified_exits_1_and_bad_input_2(cli, tmp_path):
    simulated.noise(60, 0).to_parquet(table := tmp_path / "t.parquet")
    code, said, _ = cli("select", table, "--out", tmp_path, "--require-certified", "--jobs", 1)
    assert code == 1 and "Best single action" in said
    for arguments in ([tmp_path / "absent.csv"], [table, "--weights", "1"], [table, "--auto-pick"]):
        code, _, errors = cli("select", *arguments)
        assert code == 2 and re.fullmatch(r"error: .+\n", errors)


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_verdict(cli, tmp_path):
    from distributed import LocalCluster

    simulated.cascade(40, 0).to_parquet(table := tmp_path / "t.parquet")
    select = "select", table, "--protocol", "paper", "--out"
    assert cli(*select, tmp_path / "here", "--jobs", 1)[0] == 0
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert cli(*select, tmp_path / "there", "--cluster", cluster.scheduler_address)[0] == 0
        assert cluster.scheduler.n_tasks > 1
    here, there = (tmp_path / place / "verdict.json" for place in ("here", "there"))
    assert here.read_text() == there.read_text()


def test_the_static_mix_leaves_out_dominated_actions():
    assert lower_hull([(0, 1), (1, 0.4), (2, 0.38), (3, 0.2), (4, 0.3)]) == [
        (0, 1),
        (1, 0.4),
        (3, 0.2),
    ]


def test_the_tutorial_runs_as_written(shell, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    said, blocks = (
        "",
        re.findall(
            r"```(bash|python|text)\n(.*?)```",
            (ROOT / "docs/guides/evaluation-logs.md").read_text(),
            re.S,
        ),
    )
    for language, code in blocks:
        if language == "text":
            assert set(code.splitlines()) <= {"", *said.splitlines()}, said
        else:
            said = shell(
                *(["bash", "-ec"] if language == "bash" else ["python", "-c"]), code, cwd=tmp_path
            )
    promised = re.search(r"--max-drop 1%\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert set(promised.splitlines()) <= {line for _, code in blocks for line in code.splitlines()}
