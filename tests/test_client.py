import json
import math
import subprocess
import sys
import time

import psutil
import pytest
from support import replay
from support.projects import TO_OUTCOMES, make_project, run_stages
from support.replay import replaying

from regime import InputError, storage
from regime.audit.judging.judge import JUDGE
from regime.generation.cache import Cache
from regime.generation.client import Client
from regime.generation.requests import ModelRequest
from regime.generation.settings import Model, Serving

SMALL = Model(name="small")


def ask(folder, count, *servers, prompt="question", **serving):
    settings = Serving(
        endpoints={"small": [server.url for server in servers]}, **{"concurrency": 4, **serving}
    )
    with Client(Cache(folder), settings, folder).session() as client:
        return client.ask(
            [ModelRequest(SMALL, f"{prompt} {number}") for number in range(count)], "test"
        )


def study(root, url, questions, **settings):
    rows = [{"question": text, "answer": "yes", "choices": ["yes", "no"]} for text in questions]
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    models = {"direct": "small", "defer": "large", "judge": "other"}
    serving = {"endpoints": dict.fromkeys(models.values(), url), "concurrency": 2}
    return make_project(
        root,
        "own",
        {"kind": "questions", "source": "q.jsonl", "models": models, **settings},
        serving=serving,
    )


def says_yes(choice, prompt):
    verdict = "Claim: cut o" if "mumble" in prompt else "Claim: it is.\nVerdict: grounded"
    choice["message"]["content"] = (
        verdict if "Verdict:" in prompt else "hmm" if "mumble" in prompt else "Yes."
    )


def test_only_what_is_missing_is_asked_and_a_full_cache_needs_no_server(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    with replaying("small") as server:
        first = ask(tmp_path, 5, server)
        ask(tmp_path, 8, server)
    assert len(server.asked) == 8 and server.keys == {"Bearer secret"}
    assert server.asked[0]["top_k"] == 0 and server.asked[0]["repetition_penalty"] == 1
    assert ask(tmp_path, 5, command=["no-such-server"]) == first
    with pytest.raises(InputError, match=r"pip install .*gpu"):
        ask(tmp_path, 9, command=["no-such-server"])


def test_the_key_covers_all_that_decides_a_reply(tmp_path):
    for name, content in (("a.png", b"1"), ("b.png", b"2"), ("copy.png", b"1")):
        (tmp_path / name).write_bytes(content)
    models = [
        SMALL,
        Model(name="small", revision="v2"),
        Model(name="small", image_options={"tiles": 2}),
    ]
    others = [
        {"system": "s"},
        {"sampling": {"max_tokens": 2}},
        *({"image": path} for path in tmp_path.iterdir()),
    ]
    keys = [ModelRequest(model, "q").key for model in models] + [
        ModelRequest(SMALL, "q", **other).key for other in others
    ]
    assert len(set(keys)) == len(keys) - 1  # the copy is the same image


def test_passing_faults_are_retried_and_a_crash_loses_no_reply(tmp_path):
    with replaying("small", fails=lambda count: count % 4 == 0) as flaky:
        assert len(ask(tmp_path, 10, flaky, prompt="other")) == 10
    with (
        replaying("small", fails=lambda count: count > 6) as dying,
        pytest.raises(InputError, match="4 requests are left"),
    ):
        ask(tmp_path, 10, dying, concurrency=1, retries=1)
    with replaying("small") as server:
        ask(tmp_path, 10, server)
    assert len(server.asked) == 4


def test_replicas_share_the_work_and_cover_for_a_dead_one(tmp_path):
    with (
        replaying("small") as one,
        replaying("small") as two,
        replaying("small", fails=lambda _: True) as dead,
    ):
        assert len(ask(tmp_path, 40, one, two, dead, retries=0)) == 40
    assert one.asked and two.asked and len(one.asked) + len(two.asked) == 40


def test_the_wrong_model_stops_the_stage(tmp_path):
    with replaying("large") as server, pytest.raises(InputError, match="serves large, not small"):
        ask(tmp_path, 1, server)


def test_servers_are_started_one_at_a_time_and_always_stopped(tmp_path):
    started = tmp_path / "started"
    serving = Serving(
        command=[
            sys.executable,
            replay.__file__,
            str(started),
            "{model}",
            "{port}",
        ]
    )

    def alive():
        return [psutil.pid_exists(int(pid)) for pid in started.read_text().split()]

    with (
        pytest.raises(KeyboardInterrupt),
        Client(Cache(tmp_path), serving, tmp_path).session() as client,
    ):
        for name, prompt in (("small", "a"), ("small", "b"), ("large", "a")):
            client.ask([ModelRequest(Model(name=name), prompt)], "test")
        assert alive() == [False, True]
        raise KeyboardInterrupt
    assert alive() == [False, False]
    with pytest.raises(InputError, match=r"exited while starting.*out of memory"):
        ask(tmp_path, 1, command=[sys.executable, "-c", "exit('out of memory')"])


def test_a_killed_stage_resumes_from_what_it_had_stored(tmp_path):
    with replaying("small", edit=says_yes, delay=0.05) as server:
        project = run_stages(
            study(tmp_path, server.url, [f"q{n}" for n in range(400)], actions=["direct"]),
            ["fetch"],
        )
        with subprocess.Popen(
            [sys.executable, "-m", "regime", "stage", "generate", "own"], cwd=tmp_path
        ) as stage:
            while stage.poll() is None and not list(project.reply_cache.glob("*.parquet")):
                time.sleep(0.05)
            stage.kill()
        stored = sum(
            len(storage.read_parquet(path)) for path in project.reply_cache.glob("*.parquet")
        )
        time.sleep(0.2)  # the requests in flight at the kill
        server.delay, before = 0, len(server.asked)
        run_stages(project, ["generate"])
    assert 0 < stored < 400 and len(server.asked) - before == 400 - stored


def test_deleting_the_rejections_asks_for_those_alone_again(tmp_path):
    with replaying("small", "large", edit=says_yes) as server:
        project = study(tmp_path, server.url, ["OVERFLOW", "q"], max_rejected=0.5)
        run_stages(project, ("fetch", "generate"))
        before = len(server.asked)
        for folder in (project.reply_cache, project.replies("own", "generate")):
            next(folder.glob("*-rejected.parquet")).unlink()
        run_stages(project, ("generate",))
    assert server.asked[before:] and all("OVERFLOW" in str(body) for body in server.asked[before:])


def test_rejected_unparsed_and_unscored_are_counted_and_never_defaulted(tmp_path):
    questions = ["OVERFLOW", "mumble", *(f"q{n}" for n in range(8))]
    with replaying("small", "large", "other", edit=says_yes) as server:
        with pytest.raises(InputError, match="rejected requests for 1 of 10"):
            run_stages(study(tmp_path, server.url, questions), TO_OUTCOMES)
        with pytest.raises(InputError, match="1 of 9 answers of direct cannot be parsed"):
            run_stages(
                study(tmp_path, server.url, questions, max_rejected=0.2, max_unparsed=0),
                TO_OUTCOMES,
            )
        project = run_stages(
            study(tmp_path, server.url, questions, max_rejected=0.2, risk="judge"), TO_OUTCOMES
        )
    assert (
        sum(body["model"] == "other" for body in server.asked) == 9
    )  # equal answers are judged once
    run_stages(project, TO_OUTCOMES)  # the server is gone; even its rejection is remembered

    table = storage.read_parquet(project.table("own", "outcomes")).set_index("id")
    assert "1" not in table.index and table.loc["2", ["defer.correct", "defer.risk"]].tolist() == [
        0,
        0.5,
    ]
    assert table.loc["3", ["defer.correct", "defer.risk"]].tolist() == [1, 0]
    assert list(storage.read_meta(project.table("own", "outcomes"))["counts"].values()) == [
        1,
        1,
        1,
        1,
        3,
        0,
    ]
    assert project.read("own", "judgements")["value"].isna().sum() == 3


def test_label_probabilities_are_read_where_the_label_begins():
    def token(text, **others):
        top = [{"token": f" {name}", "logprob": math.log(p)} for name, p in others.items()]
        return {"token": text, "logprob": 0, "top_logprobs": top}

    tokens = [
        token("Claim: it is"),
        token(" grounded", grounded=1),
        token("\nVerdict:"),
        token(" contr", contr=0.5, c=0.1, un=0.4),
        token("adicted"),
    ]
    choice = {
        "message": {"content": "".join(t["token"] for t in tokens)},
        "logprobs": {"content": tokens},
    }
    verdict = JUDGE.read({"choices": [choice]})
    assert (verdict.reason, verdict.label) == ("it is grounded", "contradicted")
    assert list(verdict.chances.values()) == pytest.approx([0, 0.4, 0.6])
