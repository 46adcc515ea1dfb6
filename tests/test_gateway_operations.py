"""Starting, guarding, reloading and stopping a gateway, and the slim install."""

import http.client
import json
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from aiohttp import web
from hatchling.builders.wheel import WheelBuilder
from support.gateway_mock import Rig, asking, cascade, until
from support.projects import ROOT

from regime import Controller, select
from regime.gateway.deployment import Deployment
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.delenv("REGIME_API_KEY", raising=False)
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def refusal(rig, cli, monkeypatch):
    """What `regime serve` says instead of starting. It never really listens."""

    async def listen(_):
        raise OSError(98, "would have listened")

    def run(controller=None, *flags, **settings):
        monkeypatch.setattr(web.TCPSite, "start", listen)
        code, _, said = cli("serve", rig.write(controller, **settings), *flags)
        assert code == 2
        return said

    return run


@contextmanager
def process(rig, path, regime=("-m", "regime")):
    command = [sys.executable, *regime, "serve", str(path), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as served:
        try:
            rig.url = re.search(r"http://127\.0\.0\.1:\d+/v1", served.stderr.readline())[0]
            yield served
        finally:
            served.kill()


def connect(rig):
    return http.client.HTTPConnection(urlsplit(rig.url).netloc, timeout=60)


@pytest.mark.parametrize(
    ("controller", "cause"),
    [
        (cascade(actions=("small", "huge")), "has the action huge, and `models` does not"),
        (cascade("small.confidence"), "small.confidence, which the gateway cannot compute"),
        (
            cascade("samples.modal_share", run=["samples"]),
            "runs the probe samples",
        ),
        (cascade("small.question_cosine"), "small.question_cosine"),
        ({"format": 1}, "damaged, or no controller"),
    ],
)
def test_a_controller_that_cannot_be_served_is_refused(refusal, controller, cause):
    assert cause in refusal(controller)


def test_only_the_models_that_it_can_reach_are_needed(refusal):
    goal = {"kind": "budget", "limit": 0.5, "baseline": "huge"}
    wide = cascade(actions=("small", "huge", "large")) | {"goal": goal}
    assert "would have listened" in refusal(wide)
    assert "huge, which `sample` must run" in refusal(wide, sample="2%")
    last = wide["stages"][-1]
    last["answer"] = {"kind": "constant", "outcomes": [0, 1, 0.5, *[0] * 6]}
    assert "has the action huge" in refusal(wide)
    last["among"] = ["small", "large"]
    assert "would have listened" in refusal(wide)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fallback": "other"}, "fallback: other is not one of small"),
        ({"grader": "large", "keep_text": "none"}, "the grader reads prompts"),
        ({"grader": {"name": "gpt-4o"}}, "grader: must be a name under `models`"),
        ({"models": {"small": {"name": "a", "price": 5}}}, "price: must be [input, output]"),
        ({"sample": "some"}, "such as 2% or 0.02"),
        ({"sample": 2}, "sample: Input should be less than or equal to 1"),
        ({"limits": {"timout": 3}}, "limits.timout: unknown setting"),
        ({"models": {"small": "a", "large": "b"}}, "models.small: needs a base_url"),
        ({"api_key_env": "AN_UNSET_VARIABLE"}, "is not set"),
        ({"log": "controller.json"}, "log: cannot write"),
        ({"format": 99}, "upgrade Regime"),
    ],
)
def test_a_bad_file_is_refused(refusal, settings, cause):
    assert cause in refusal(**settings)


@pytest.mark.parametrize(
    ("evidence", "cause"),
    [
        ({"columns": ["small.margin", "small.entropy"]}, "imported margin over options"),
        ({"reference": {"small.margin": {"edges": [0.3, 4.5]}}}, "values such as 4.5"),
    ],
)
def test_a_signal_that_meant_something_else_in_training_is_refused(rig, refusal, evidence, cause):
    served = Controller.load(rig.write().with_name("controller.json")).id
    verdict = rig.folder / "verdict.json"
    verdict.write_text(json.dumps({"format": 1, "controller": {"id": served}} | evidence))
    assert cause in refusal()
    assert "would have listened" in refusal(trust_signals=["small.margin"])
    assert "would have listened" in refusal(cascade(above=0.7))  # it is not this one's verdict


def test_a_real_verdict_tells_an_imported_margin_from_a_studys(rig, refusal):
    margin = np.random.default_rng(0).random(120)
    outcomes = {"small.correct": margin > 0.3, "small.cost": 1, "large.correct": 1, "large.cost": 9}
    table = pd.DataFrame({"small.margin": margin} | outcomes)

    def selected(table):
        verdict = select(table, steps=1, jobs=1)
        assert verdict.controller.signals == ("small.margin",)
        (rig.folder / "verdict.json").write_text(json.dumps(verdict.to_dict()))
        return verdict.controller.to_dict()

    imported = table.assign(**{"small.entropy": np.arange(120) % 2})
    assert "imported margin over options" in refusal(selected(imported))
    assert not Deployment(Settings.load(rig.write(selected(table)))).unchecked


def test_only_loopback_is_served_without_a_key(refusal, monkeypatch):
    for host in ("0.0.0.0", "::", "", "gateway.example"):
        assert "Set REGIME_API_KEY" in refusal(None, "--host", host)
    for host in ("127.0.0.1", "::1", "localhost"):
        assert "would have listened" in refusal(None, "--host", host)
    monkeypatch.setenv("REGIME_API_KEY", "secret")
    assert "would have listened" in refusal(None, "--host", "0.0.0.0")


def test_callers_need_the_key_and_it_goes_no_further(rig, monkeypatch):
    monkeypatch.setenv("REGIME_API_KEY", "callers-key")
    monkeypatch.setenv("LARGE_KEY", "upstream-key")
    models = {"small": rig.entry("small"), "large": rig.entry("large", api_key_env="LARGE_KEY")}
    rig.start(models=models, keep_text="all")
    for given in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer é"}):
        assert rig.chat(headers=given).status == rig.send("/metrics", None, given).status == 401
    assert rig.send("/health").status == 200
    assert (
        rig.chat("hard", {"authorization": "Bearer callers-key", "api-key": "callers-key"}).status
        == 200
    )

    sent = [request.headers for request in rig.models.received]
    assert [headers.get("authorization") for headers in sent] == [None, "Bearer upstream-key"]
    assert "callers-key" not in str(sent)
    assert "-key" not in str(rig.log())


def test_a_web_page_cannot_use_a_gateway_that_has_no_key(rig):
    rig.start()
    assert rig.chat(headers={"origin": "https://example.org"}).status == 403


def test_a_malformed_request_reaches_no_model(rig):
    rig.start()
    nested = json.dumps(asking("easy"))[:-1] + ', "x": ' + "[" * 300 + "]" * 300 + "}"
    changes = [{"model": None}, {"messages": []}, {"messages": [{}]}, {"stream": "yes"}]
    changes += [{"messages": [{"role": "user", "content": 3}]}, {"top_logprobs": "3"}]
    for body in (b"{", b"\xff", b"[]", nested.encode(), *(asking("easy") | c for c in changes)):
        reply = rig.send("/v1/chat/completions", body)
        assert (reply.status, reply.json["error"]["code"]) == (400, "invalid_request")
    assert rig.send("/v1/embeddings", {}).json["error"]["code"] == "unknown_route"
    assert not rig.models.asked


def test_an_oversized_body_is_refused_before_it_is_read(rig):
    rig.start(limits={"body_mb": 0.001})
    connection = connect(rig)
    connection.request("POST", "/v1/chat/completions", headers={"content-length": "1001"})
    assert connection.getresponse().status == 413
    connection = connect(rig)
    connection.request("POST", "/v1/chat/completions", iter([b" " * 600] * 2))
    assert connection.getresponse().status == 413
    assert rig.chat().status == 200


@pytest.mark.parametrize("limits", [{"requests": 1}, {"body_mb": 0.0001, "bodies_mb": 0.0001}])
def test_overload_is_refused_at_once_and_passes(rig, limits):
    rig.start(limits=limits)
    rig.models.hold["small"] = threading.Event()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(rig.chat)
        until(lambda: rig.models.asked)
        second = rig.chat()
        assert (second.status, second.headers["retry-after"]) == (429, "1")
        assert rig.metrics()['rejected_total{reason="overloaded"}'] == 1
        rig.models.hold["small"].set()
    assert first.result().status == rig.chat().status == 200


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_cancels_the_call(rig, stream):
    rig.start()
    rig.models.hold["large"] = threading.Event()
    connection = connect(rig)
    connection.request(
        "POST", "/v1/chat/completions", json.dumps(asking("hard") | {"stream": stream})
    )
    if stream:
        connection.sock.recv(1)
    until(lambda: "large" in rig.models.asked)
    connection.close()
    until(lambda: rig.models.hung_up == ["large"])
    (record,) = rig.log()
    assert (record["status"], record["calls"][-1]["error"]) == (499, "cancelled")


def test_a_new_controller_is_taken_up_and_a_bad_one_is_not(rig):
    rig.start()
    path, old = rig.folder / "controller.json", rig.state.first.deployment.id
    for bad in ('{"format": 2, "fam', cascade("small.confidence"), cascade("input.tier", run=())):
        refused = rig.metrics().get('reloads_total{result="refused"}', 0)
        path.write_text(bad if isinstance(bad, str) else json.dumps(bad))
        until(lambda was=refused: rig.metrics().get('reloads_total{result="refused"}', 0) > was)
        assert rig.chat().headers["x-regime-controller"] == old
    assert rig.metrics()["controller_refused"] == 1

    rig.models.received.clear()
    rig.models.hold["small"] = threading.Event()
    with ThreadPoolExecutor() as pool:
        begun = pool.submit(rig.chat)
        until(lambda: rig.models.asked)
        path.write_text(json.dumps(cascade(above=0.99)))
        until(lambda: rig.send("/health").json["controller"] != old)
        rig.models.hold["small"].set()
    assert begun.result().headers["x-regime-action"] == "small"
    assert rig.chat().headers["x-regime-action"] == "large"
    assert rig.metrics()["controller_refused"] == 0


def test_sigterm_finishes_the_requests_in_hand(rig):
    rig.models.hold["large"] = threading.Event()
    with process(rig, rig.write(sample=1)) as served, ThreadPoolExecutor() as pool:
        replies = [pool.submit(rig.chat, "hard", stream=stream) for stream in (False, True)]
        until(lambda: rig.models.asked.count("large") == 2)
        served.send_signal(signal.SIGTERM)
        assert any("Stopping, with 2 requests" in line for line in served.stderr)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(rig.url).port))
        rig.models.hold["large"].set()
        assert [reply.result().status for reply in replies] == [200, 200]
        assert replies[1].result().text.endswith("data: [DONE]\n\n")
        assert served.wait(60) == 0
    assert len(rig.log()) == len(rig.log("sample")) == 2


def test_sigterm_is_not_lost_on_a_busy_loop(rig):
    """Wake-ups fill the pipe by which asyncio would hear of the signal."""
    script = """
import asyncio, signal
from regime.gateway.upkeep import Upkeep

async def sweep(_):
    for _ in range(10_000):
        asyncio.get_running_loop().call_soon_threadsafe(int)
    signal.raise_signal(signal.SIGTERM)
    await asyncio.Future()

Upkeep._sweep = sweep
import regime.__main__
"""
    command = [sys.executable, "-c", script, "serve", str(rig.write()), "--port", "0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert "Stopping, with 0 requests" in done.stderr


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process, on Linux")
def test_a_full_disk_stops_no_answer_and_a_kill_leaves_whole_lines(rig):
    with process(rig, rig.write()) as served:
        reader = Reader(rig.folder / "log")
        rig.chat()
        until(lambda: list(reader))
        # Like a full disk, this takes half of the next line and refuses the rest.
        room = int(reader.files[0].stat().st_size * 1.5)
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(served.pid, resource.RLIMIT_FSIZE, (room, most))
        lost = [rig.chat() for _ in range(3)]
        assert [reply.status for reply in lost] == [200] * 3
        until(lambda: (now := rig.metrics())["log_lost_total"] == 3 and now["log_failing"])
        grade = {"id": lost[0].headers["x-regime-id"], "correct": 1}
        assert rig.send("/v1/feedback", grade).status == 503

        resource.prlimit(served.pid, resource.RLIMIT_FSIZE, (most, most))
        rig.chat()
        until(lambda: sum(record["kind"] == "request" for record in reader) == 2)
        assert not rig.metrics()["log_failing"]
    assert sum(record["records"] for record in rig.log("lost")) == 3


def test_the_slim_wheel_serves_and_points_other_commands_to_the_full_install(rig):
    full, slim = (
        tomllib.loads((ROOT / path).read_text())["project"]
        for path in ("pyproject.toml", "slim/pyproject.toml")
    )
    assert all(slim[key] == full[key] for key in ("version", "requires-python", "scripts"))
    assert set(slim["dependencies"]) < set(full["dependencies"])

    (wheel,) = WheelBuilder(str(ROOT / "slim")).build(
        directory=str(rig.folder), versions=["standard"]
    )
    shutil.unpack_archive(wheel, rig.folder / "site", "zip")
    left_out = set(full["dependencies"]) - set(slim["dependencies"])
    hidden = [re.match(r"[\w.-]+", wanted)[0].replace("-", "_") for wanted in left_out]
    regime = [
        "-c",
        f"import sys; sys.path.insert(0, {str(rig.folder / 'site')!r}); "
        f"sys.modules.update(dict.fromkeys({[*hidden, 'sklearn', 'PIL']})); "
        "import regime.__main__",
    ]
    with process(rig, rig.write(), regime):
        assert rig.chat("hard").headers["x-regime-action"] == "large"
        path = rig.folder / "gateway.yaml"
        subprocess.run([sys.executable, *regime, "pin", path, "small"], check=True)
        until(lambda: rig.chat("hard").headers["x-regime-action"] == "small")
        subprocess.run([sys.executable, *regime, "unpin", path], check=True)
        until(lambda: rig.chat("hard").headers["x-regime-action"] == "large")
    command = [sys.executable, *regime, "select", "table.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("error: regime select: the slim install only serves")


def test_it_says_on_starting_that_a_bare_controllers_gain_cannot_be_watched(rig, caplog):
    caplog.set_level("INFO")
    rig.start(cascade() | {"goal": {"kind": "max_drop", "limit": 0.01, "baseline": "large"}})
    assert "cannot tell drift" in caplog.text and "watch the gain" not in caplog.text
    rig.start()
    assert "watch the gain" in caplog.text
