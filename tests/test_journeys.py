"""`dvc repro`, `dvc exp run` and an audit, from `regime init` to the last page, for each kind of study."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import monitor_logs
import pandas as pd
import pytest
from hosted import hosting
from playwright.sync_api import expect
from projects import ROOT
from ruamel.yaml import YAML

from regime.pipeline.tools import environment

ROWS = 90
TOOL = {"type": "function", "function": {"name": "look_up", "description": "Finds a number."}}
AFTER_SELECT = {"select", "index"}


def small_says(number):
    """In the three simulated studies small is wrong on half the rows, and its grades hide that."""
    return f"{number} is {bool(number % 2)}"


def benchmark(root, _):
    shutil.copytree(ROOT / "data/bundled/shapes", root / "data/bundled/mine")
    return {"kind": "shapes", "source": "data/bundled/mine/questions.jsonl", "limit": 40}


def questions(root, server):
    asked = [{"role": "system", "content": "Be brief."}]
    rows = (
        {"messages": [*asked, {"role": "user", "content": f"Number {n} ?"}], "tools": [TOOL]}
        for n in range(ROWS)
    )
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {"kind": "questions", "source": "q.jsonl", "candidates": ["small", "large"]}
    return study | {"scorer": {"grader": "grader"}}


def table(root, _):
    numbers = pd.Series(range(ROWS))
    columns = {"input.text": numbers.map("Number {} ?".format)}
    for name, cost, says in (("small", 1, small_says), ("large", 5, "All of {} is True".format)):
        columns |= {f"{name}.correct": 1, f"{name}.cost": cost, f"{name}.answer": numbers.map(says)}
    pd.DataFrame(columns).assign(**{"small.correct": numbers > 0}).to_csv(
        root / "t.csv", index=False
    )
    return {"kind": "table", "source": "t.csv"}


def gateway(root, _):
    records = list(monitor_logs.traffic(monitor_logs.deploy(root), ROWS))
    for record in records:
        number = int(record["id"], 16)
        if record["kind"] == "feedback":
            record["correct"] = float(number > 0 or record["action"] == "large")
        if record["kind"] == "sample":
            asked = [{"role": "user", "content": f"Number {number} ?"}]
            record["prompt"] = {"messages": asked, "tools": [TOOL]}
            record["calls"][0]["answer"] = small_says(number)
            record["calls"][1]["answer"] = f"All of {number} is True"
    monitor_logs.write(root / "log", records)
    return {"kind": "gateway", "source": "log"}


def says(body):
    number = int(re.search(r"Number (\d+)", str(body["messages"]))[1])
    if body["model"] == "grader":
        wrong = number == 0 and "False" in str(body["messages"])
        return json.dumps({"grade": "incorrect" if wrong else "correct"})
    return small_says(number) if body["model"] == "small" else f"All of {number} is True"


@contextmanager
def labelling(root):
    command = ["regime", "audit", "label", "mine", "--annotator", "ana", "--no-browser"]
    with subprocess.Popen(
        [*command, "--port", "0"], cwd=root, env=environment(), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield re.search(r"http\S+", server.stdout.readline())[0]
        finally:
            server.kill()


def ran(output):
    return set(re.findall(r"Running stage '(\w+)", output))


@pytest.mark.parametrize(
    ("kind", "in_full"),
    [
        (questions, False),
        *(
            pytest.param(kind, True, marks=pytest.mark.slow)
            for kind in (questions, benchmark, table, gateway)
        ),
    ],
)
def test_the_three_uses_by_weights_and_by_a_goal(
    kind, in_full, shell, dvc, cli, page, tmp_path, monkeypatch
):
    """The first run starts every stage in a process of its own. `in_full`, so do the reruns.

    Only then is the goal audited too, which test_audit_grades.py does more quickly.
    """
    root, graded = tmp_path / "project", kind is not benchmark
    assert cli("init", root)[0] == 0
    monkeypatch.chdir(root)
    params = YAML().load(root / "params.yaml")
    with hosting("small", "large", "grader", says=says) as server:
        params["studies"] = {"mine": kind(root, server)}
        params["models"] = {
            name: {"name": name, "base_url": server.url, "price": [price, price]}
            for name, price in (("small", 1), ("large", 5), ("grader", 1))
        }
        YAML().dump(params, root / "params.yaml")
        shell("dvc", "repro", cwd=root)
    shell("sh", "-c", "git add -A && git commit -qm results", cwd=root)

    def rerun(*arguments):
        if in_full:
            return ran(shell("dvc", *arguments, cwd=root))
        return dvc(*arguments, cwd=root)

    def audit(*arguments):
        code, said, errors = cli("audit", arguments[0], "mine", *arguments[1:])
        assert code == 0, errors
        return said

    def label_truly(name):
        audit("export", name)
        sheet = pd.read_csv(name)
        right = sheet["answer"].str.endswith("True" if graded else "yes")
        good, bad = ("correct", "incorrect") if graded else ("grounded", "contradicted")
        sheet.assign(label=right.map({True: good, False: bad})).to_csv(name, index=False)
        audit("import", name, "--annotator", "computed")

    def pages_say(sentence):
        page.goto((root / "reports/index.html").as_uri())
        assert sentence in page.inner_text("main")
        page.click("h2 a")
        assert sentence in page.inner_text(".answer") and page.locator("#audit").is_visible()
        assert page.inner_text("time") <= datetime.now(UTC).date().isoformat()
        page.click("text=All studies")
        expect(page.locator("h1")).to_contain_text("study by study")

    pages_say("is unaudited")
    asks = {
        "weights": (["loss.cost=0.02"], AFTER_SELECT | {"paper"}),
        "goal": (["select.max_drop=0.2"], AFTER_SELECT),
    }
    for name, (changes, reruns) in asks.items():
        if name == "goal":  # back to the grades as the grader gave them
            shell("sh", "-c", "git reset -q --hard && git clean -qfd && dvc checkout -f", cwd=root)
        tried = rerun("exp", "run", "-n", name, *(f"-S{change}" for change in changes))
        assert tried == {"check", *reruns}
        if name == "goal" and not in_full:
            continue

        audit("sample", "--size", 500)
        if name == "weights":
            with labelling(root) as address:
                page.goto(address)
                shown = {benchmark: "Answer only yes or no", table: "Number"}.get(
                    kind, "Finds a number."
                )
                expect(page.locator("#item")).to_contain_text(shown, timeout=30_000)
                page.keyboard.press("s")
                expect(page.locator("#count")).to_contain_text("1 skipped")
        label_truly(tmp_path / f"{name}.csv")
        said = audit("report")
        assert said.startswith("The goal fails" if name == "goal" else "The verdict flips") or (
            not graded and said.startswith("The verdict")
        )

        after_labels = rerun("repro")
        assert "select" in after_labels and not after_labels & {"generate", "judge"}
        found = json.loads((root / "reports/mine/audit.json").read_text())
        pages_say(found["sentence"])
        if graded:
            outcomes = pd.read_parquet(root / "data/work/mine/outcomes.parquet")
            assert found["overturned"] and page.locator(".bad").count() == 1
            verdict = json.loads((root / "reports/mine/verdict.json").read_text())
            assert verdict["certificate"]["graded_by"] == "labels"
            assert verdict["controller"]["shares"]["small"] <= (0.4 if name == "goal" else 1)
            # Under a goal, only the held-out pairs were drawn.
            assert outcomes["small.correct"].mean() == pytest.approx(
                0.5, abs=0.3 * (name == "goal")
            )

    code, said, _ = cli("compare")
    lines = [words for words in map(str.split, said.splitlines()) if words[:1] == ["mine"]]
    rows = {words[1]: words for words in reversed(lines)}  # the judges' table comes second
    assert code == 0 and max(map(len, said.splitlines())) <= 120
    assert (rows["weights"][2], rows["goal"][2]) == ("weights", "max_drop")
    assert rows["weights"][4] == rows["goal"][4] and "–" not in (*rows["weights"], *rows["goal"])
