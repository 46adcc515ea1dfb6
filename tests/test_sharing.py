"""No request is paid for twice: through a real DVC remote, with a server that counts."""

import json
import re
import shutil

import monitor_logs
import pandas as pd
import pytest
from projects import TO_OUTCOMES, make_project, run_stages
from replay import replaying
from ruamel.yaml import YAML

from regime import InputError
from regime.pipeline.project import Project

ROWS = 4
ROLES = {"direct": "small", "defer": "large", "judge": "other"}
STUDY = {"kind": "questions", "models": ROLES, "risk": "judge", "actions": ["direct", "defer"]}
NO_SERVER = {"command": ["no-such-server"]}


def says(choice, prompt):
    choice["message"]["content"] = (
        "Claim: so.\nVerdict: grounded" if "Verdict:" in prompt else "Yes"
    )


def write_questions(path, *more):
    texts = [*(f"Is {number} small?" for number in range(ROWS)), *more]
    rows = ({"question": text, "answer": "yes", "choices": ["yes", "no"]} for text in texts)
    path.write_text("\n".join(map(json.dumps, rows)))


def served_by(server):
    return {"endpoints": dict.fromkeys(ROLES.values(), server.url), "concurrency": 1, "retries": 0}


def append(path, text):
    path.write_text(path.read_text() + text)


def ran(output):
    return set(re.findall(r"Running stage '(\w+)", output))


@pytest.fixture
def server():
    with replaying(*ROLES.values(), edit=says) as server:
        yield server


@pytest.fixture
def author(server, cli, dvc, shell, tmp_path):
    """A project from `regime init` that has been judged, committed and pushed."""
    root = tmp_path / "author"
    assert cli("init", root)[0] == 0
    write_questions(tmp_path / "private.jsonl")
    params = YAML().load(root / "params.yaml")
    params["studies"] = {"mine": STUDY | {"source": str(tmp_path / "private.jsonl")}}
    params["serving"] = served_by(server)
    YAML().dump(params, root / "params.yaml")
    (root / ".dvc/config").write_text(
        f"[core]\nanalytics = false\ncheck_update = false\nremote = shared\n"
        f"""['remote "shared"']\nurl = {tmp_path / "remote"}\n"""
    )
    dvc("repro", "judge", cwd=root)
    shell("sh", "-c", "git add -A && git commit -qm run && dvc push", cwd=root)
    assert len(server.asked) == 3 * ROWS  # the two models agree, so the judge is asked once
    server.asked.clear()
    return root


def colleague_of(author, shell):
    (author.parent / "private.jsonl").unlink()
    root = author.parent / "colleague"
    shell("git", "clone", "-q", author, root, cwd=author)
    shell("dvc", "pull", "--allow-missing", cwd=root)
    return root


def test_after_a_pull_only_new_requests_need_a_model(author, server, dvc, shell):
    root = colleague_of(author, shell)
    append(root / "prompts/judge.j2", "Be strict.\n")
    assert dvc("repro", "judge", cwd=root) == {"fingerprint", "locate", "fetch", "judge"}
    assert [body["model"] for body in server.asked] == ["other"] * ROWS

    # The workspace now holds the replies of neither run, and only DVC's cache has the author's.
    shell("git", "checkout", "prompts", cwd=root)
    for folder in (".cache", "data/work/mine/replies"):
        shutil.rmtree(root / folder)
    server.asked.clear()
    project = run_stages(Project(root), ["generate", "judge"])
    assert server.asked == []
    for name in ("generations", "judgements"):
        ours = project.table("mine", name).read_bytes()
        assert ours == Project(author).table("mine", name).read_bytes()


@pytest.mark.slow
def test_experiments_and_commits_share_what_any_of_them_paid_for(author, server, shell):
    root = colleague_of(author, shell)
    rerun = ("-S", "+studies.mine.max_rejected=0.5", "judge")
    assert {"generate", "judge"} <= ran(shell("dvc", "exp", "run", "--temp", *rerun, cwd=root))
    assert server.asked == []

    pinned = ("-S", "studies.mine.models.defer={name: large, revision: v2}", "judge")
    shell("dvc", "exp", "run", "--queue", "--name", "pinned", *pinned, cwd=root)
    shell("dvc", "exp", "run", "--run-all", cwd=root)
    assert [body["model"] for body in server.asked] == ["large"] * ROWS
    server.asked.clear()

    # The experiment's replies are in no folder of the workspace, but in DVC's cache.
    shutil.rmtree(root / ".cache")
    assert "generate" in ran(shell("dvc", "exp", "run", *pinned, cwd=root))
    shell("sh", "-c", "git reset -q --hard && rm -r .cache && dvc repro --force judge", cwd=root)
    assert server.asked == []


@pytest.mark.slow
def test_a_rerun_that_fails_keeps_what_was_pulled_and_what_it_bought(author, server, shell):
    root = colleague_of(author, shell)
    generations = root / "data/work/mine/generations.parquet"
    pulled = generations.read_bytes()
    append(root / "prompts/answer.j2", "Think first.\n")
    server.fails = lambda count: count > 3
    with pytest.raises(AssertionError, match="requests are left"):
        shell("dvc", "repro", "judge", cwd=root)
    assert generations.read_bytes() == pulled

    server.fails = lambda count: False
    server.asked.clear()
    shell("sh", "-c", "dvc checkout --force --allow-missing && dvc repro judge", cwd=root)
    assert len(server.asked) == 2 * ROWS - 3


def pulled_project(root, server, **study):
    """One whose stages have run, and that has since lost its source, its cache and its server."""
    write_questions(root / "q.jsonl", "OVERFLOW")
    usual = STUDY | {"source": "q.jsonl", "max_rejected": 0.5}
    run_stages(make_project(root, "mine", usual, serving=served_by(server)), TO_OUTCOMES)
    (root / "q.jsonl").unlink()
    shutil.rmtree(root / ".cache")
    return make_project(root, "mine", usual | study, serving=NO_SERVER)


def test_a_rerun_from_the_outputs_alone_adds_no_file_and_remembers_rejections(server, tmp_path):
    project = pulled_project(tmp_path, server, max_unparsed=0.1)
    files = {path: path.read_bytes() for path in project.work("mine").rglob("*.parquet")}
    run_stages(project, ["locate", *TO_OUTCOMES])
    assert {path: path.read_bytes() for path in project.work("mine").rglob("*.parquet")} == files


@pytest.mark.parametrize("change", [{"limit": 2}, {"source": "typo.jsonl"}])
def test_pulled_raw_data_never_stands_in_for_other_data(change, server, tmp_path):
    project = pulled_project(tmp_path, server, **change)
    with pytest.raises(InputError, match=f"read with another {next(iter(change))}"):
        run_stages(project, ["locate", "fetch"])
    assert project.fetched("mine").exists()


def test_a_smaller_run_keeps_the_replies_of_a_larger_one(server, tmp_path):
    run_stages(pulled_project(tmp_path, server, actions=["direct"]), TO_OUTCOMES)
    shutil.rmtree(tmp_path / ".cache")
    study = STUDY | {"source": "q.jsonl", "max_rejected": 0.5}
    project = run_stages(make_project(tmp_path, "mine", study, serving=NO_SERVER), TO_OUTCOMES)
    assert "defer.correct" in project.read("mine", "outcomes")


def test_a_gateways_study_reruns_without_its_log(tmp_path):
    monitor_logs.write(tmp_path / "log", monitor_logs.traffic(monitor_logs.deploy(tmp_path), 20))
    project = make_project(tmp_path, "live", {"kind": "gateway", "source": "log"})
    run_stages(project, ["locate", *TO_OUTCOMES])
    outcomes = project.read("live", "outcomes")
    about = project.about("live", "outcomes")
    shutil.rmtree(tmp_path / "log")
    run_stages(project, ["locate", *TO_OUTCOMES])
    pd.testing.assert_frame_equal(project.read("live", "outcomes"), outcomes)
    assert project.about("live", "outcomes") == about
