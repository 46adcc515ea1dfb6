"""What an operator has: pins, alert rules, and a limit on how long logs are kept."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import gateway_piloted
from support.gateway_mock import cascade, until
from support.gateway_piloted import ALWAYS_SMALL, DAY, GOAL, HOUR

from regime import Controller, InputError
from regime.gateway import clocks, gauges, heartbeats, pins
from regime.gateway.orders import folder_of, kept_path
from regime.gateway.retention import Sweeper
from regime.live.status import Stage

rig = gateway_piloted.rig
clock = gateway_piloted.clock

DEPLOY = Path(__file__).parent.parent / "deploy"


def test_a_pin_reaches_every_replica_and_outlasts_restarts_lapses_and_lives(rig, cli, clock):
    rig.launch()
    rig.order(rate=1, quota=100)
    first = rig.state
    rig.serve(rig.path)
    session = {"x-regime-session": "one"}
    assert not cli("pin", rig.path, "large")[0]
    until(lambda: first.first.pinned and rig.state.first.pinned)
    assert (rig.answerer("easy", session), rig.stage(), rig.draws(3)) == ("large", "pinned", 0)
    assert not cli("unpin", rig.path)[0]
    until(lambda: rig.answerer() == "small")

    cli("pin", rig.path, "medium")
    until(lambda: rig.answerer("easy", session) == "medium")
    clock.wait(2 * HOUR)
    shutil.rmtree(folder_of(rig.route))
    rig.restart()
    assert rig.answerer() == rig.answerer(web_search_options={}) == "medium"
    last = max(rig.log(), key=lambda request: request["time"])
    assert last["held"] == "pinned"
    assert Controller.load(kept_path(rig.route, last["controller"])).rules == ["always: medium"]


def test_a_route_without_a_pilot_is_pinned_to_a_model_or_an_earlier_controller(rig, cli):
    rig.start(fallback=None)
    path = rig.folder / "gateway.yaml"
    earlier = rig.state.first.deployment.id
    session = {"x-regime-session": "one"}
    assert rig.answerer("hard", session) == "large"
    cli("pin", path, "small")
    until(lambda: rig.answerer("hard", session) == "small")

    cli("pin", path, "large")
    until(lambda: rig.answerer() == "large")
    rig.models.faults["large"] = 500
    assert rig.chat().status == 502  # and not the model that the pin took out of service
    rig.models.faults.clear()

    (rig.folder / "controller.json").write_text(json.dumps(ALWAYS_SMALL))
    cli("unpin", path)
    until(lambda: rig.answerer("hard") == "small")
    cli("pin", path, earlier)
    until(lambda: rig.answerer("hard") == "large")
    assert rig.answerer("easy", session) == "small"


def test_a_wrong_pin_is_refused_with_the_choices(rig, cli):
    rig.configure(None, routes={"app": {"pilot": GOAL}, "chat": {"pilot": GOAL}})
    servable = rig.keep(ALWAYS_SMALL)
    unservable = rig.keep(cascade(actions=("small", "huge")))
    for target in ("tiny", "../app", unservable):
        code, _, errors = cli("pin", rig.path, target, "--route", "app")
        assert code == 2
        assert errors.endswith(f"small, medium, large, or one of the controllers {servable}\n")
    for arguments in (("pin", rig.path, "large"), ("unpin", rig.path, "--route", "other")):
        code, _, errors = cli(*arguments)
        assert (code, "app, chat" in errors) == (2, True)
    assert pins.read_pin(rig.route) is None
    assert "No gateway serves" in cli("pin", rig.path, "large", "--route", "app")[1]
    assert "was not pinned" in cli("unpin", rig.path, "--route", "chat")[1]
    assert pins.read_pin(rig.route).target == "large"


def test_a_damaged_pin_means_the_baseline(rig, cli):
    rig.launch()
    rig.order()
    cli("pin", rig.path, "medium")
    pins.pin_path(rig.route).write_text("{")
    until(lambda: rig.answerer() == "large")
    assert rig.metrics()["controller_refused"]
    until(lambda: "cannot follow the pin" in str(heartbeats.trouble(rig.route)))
    cli("unpin", rig.path)
    until(lambda: rig.answerer() == "small")


@pytest.fixture
def promtool():
    program = shutil.which("promtool") or shutil.which("promtool", path=Path(sys.executable).parent)
    if not program and not os.environ.get("CI"):
        pytest.skip("promtool is not installed; `make promtool` gets it on Debian and Ubuntu")
    assert program, "`make promtool` did not get promtool"

    def run(*arguments, text=None):
        done = subprocess.run(
            [program, *arguments], input=text, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def test_prometheus_accepts_the_rules_their_tests_and_a_gateways_metrics(rig, promtool):
    promtool("check", "rules", DEPLOY / "alerts.yml")
    promtool("test", "rules", DEPLOY / "alerts_test.yml")
    rig.launch()
    rig.order(rate=1, quota=1)
    rig.draws(2)
    promtool("check", "metrics", text=rig.send("/metrics").text)


def test_every_rule_is_tested_and_names_only_series_that_a_gateway_has(rig):
    rig.launch()
    rig.order(alarms=2)
    assert (rig.gauge("pilot_alarms_total"), rig.gauge("pilot_max_spend_dollars")) == (2, 20)
    assert Stage.__args__ == gauges.STAGES
    series = {f"regime_{name}".partition("{")[0] for name in rig.metrics()}
    (group,) = YAML().load(DEPLOY / "alerts.yml")["groups"]
    tests = YAML().load(DEPLOY / "alerts_test.yml")["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    for rule in group["rules"]:
        assert set(re.findall(r"regime_\w+", rule["expr"])) <= series
        fires = {"exp_alerts" in case for case in cases if case["alertname"] == rule["alert"]}
        assert fires == {False, True}


def aged(path, seconds, text="a prompt's words"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - seconds,) * 2)
    return path


def test_old_files_with_prompts_go_and_labels_stay(tmp_path):
    going = ["gateway-1.jsonl", "grades/grades-1.json", "grades/round-1.json"]
    going += ["grades/replies/replies.jsonl", "pilot/app/journal/replies.jsonl"]
    staying = ["grades/labels/ann.jsonl", "grades/.lock", "pilot/app/state.json", "notes.txt"]
    for name in going + staying:
        aged(tmp_path / name, 2 * DAY)
    young = aged(tmp_path / "gateway-2.jsonl", 60)
    batch = {"spent": 1.5, "grades": {"key": [1, "a prompt's words"]}}
    todays = aged(tmp_path / "grades/grades-2.json", 2 * HOUR, json.dumps(batch))
    Sweeper(tmp_path).sweep(HOUR)
    assert [name for name in going + staying if (tmp_path / name).exists()] == staying
    assert young.exists()
    assert json.loads(todays.read_text()) == {"spent": 1.5, "grades": {}}


def test_a_clock_that_jumps_forward_deletes_nothing_early(tmp_path, clock, monkeypatch):
    path = aged(tmp_path / "gateway-1.jsonl", 60)
    sweeper = Sweeper(tmp_path)
    clock.wall += 400 * DAY
    sweeper.sweep(DAY)
    monkeypatch.setattr(clocks, "disk_now", lambda _: time.time())  # it has jumped too
    sweeper.sweep(DAY)
    assert path.exists()
    clock.wait(DAY)
    sweeper.sweep(DAY)
    assert not path.exists()


def test_a_busy_gateway_forgets_a_prompt_after_a_short_keep_logs(rig):
    def is_kept():
        rig.chat("later")
        pattern = ["grep", "--recursive", "--quiet", "my secret", rig.folder / "log"]
        return subprocess.run(pattern, check=False).returncode == 0

    rig.start(keep_logs="2s", keep_text="all")
    until(lambda: rig.chat("my secret") and is_kept())
    until(lambda: not is_kept())
    assert not rig.metrics()["log_lost_total"]


def test_keep_logs_needs_a_unit(rig):
    with pytest.raises(InputError, match="30 has no unit; write 30d"):
        rig.configure(keep_logs=30)
