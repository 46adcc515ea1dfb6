"""A gateway serves a pilot's controller only while that is watched."""

import errno
import json
import os
import shutil
import time

import pytest
from support import gateway_piloted
from support.gateway_mock import PRICES, cascade, until
from support.gateway_piloted import ALWAYS_SMALL, BUDGET, GOAL, HOUR

from regime import Controller, InputError
from regime.gateway import heartbeats, steering
from regime.gateway.bill import BillWatch
from regime.gateway.log import Writer
from regime.gateway.orders import folder_of, kept_path, orders_path, terms_of
from regime.gateway.purse import Purse
from regime.gateway.route import Route
from regime.runtime.endpoints import ModelEntry

rig = gateway_piloted.rig
clock = gateway_piloted.clock


def backdate(path, seconds):
    moment = path.stat().st_mtime - seconds
    os.utime(path, (moment, moment))


def test_a_lease_lapses_and_is_renewed(rig, clock):
    rig.launch()
    rig.order()
    clock.wait(HOUR - 600)
    assert (rig.answerer(), rig.stage(), rig.gauge("pilot_watching")) == ("small", "serving", 1)
    assert 0 < rig.gauge("pilot_lease_left_seconds") <= 600
    clock.wait(600)
    assert (rig.answerer(), rig.stage(), rig.gauge("pilot_watching")) == ("large", "lapsed", 0)
    rig.order()
    assert rig.answerer() == "small"

    requests = rig.log()
    assert [request.get("held") for request in requests] == [None, "lapsed", None]
    baseline = kept_path(rig.route, requests[1]["controller"])
    assert Controller.load(baseline).rules == ["always: large"]
    assert baseline.stat().st_mode & 0o077 == 0


def test_neither_a_clock_set_back_nor_the_same_orders_nor_an_edit_prolong_a_lease(rig, clock):
    rig.launch()
    orders = rig.order()
    clock.steady += HOUR
    assert rig.answerer() == "large"
    rig.order(lease_until=orders.lease_until, alarms=1)
    assert rig.answerer() == "large"
    rig.configure(fallback="medium")
    until(lambda: rig.state.settings.fallback)
    assert (rig.answerer(), rig.stage()) == ("large", "lapsed")


@pytest.mark.parametrize(("age", "answerer"), [(60, "small"), (HOUR, "large"), (-HOUR, "large")])
def test_on_starting_a_lease_runs_from_the_files_time(rig, age, answerer):
    rig.launch()
    rig.order(lease_until=time.time() + 100 * HOUR)
    backdate(orders_path(rig.route), age)
    rig.restart()
    assert rig.answerer() == answerer


def test_orders_of_format_1_get_a_lease(rig, clock):
    rig.configure()
    orders = {"format": 1, "terms": terms_of(rig.route), "controller": rig.keep(ALWAYS_SMALL)}
    orders |= {"run": ["small", "large"], "rate": 0, "for_samples": 0.5}
    folder_of(rig.route).mkdir(parents=True)
    orders_path(rig.route).write_text(json.dumps(orders))
    rig.serve(rig.path)
    assert rig.answerer() == "small"
    clock.wait(HOUR)
    assert rig.answerer() == "large"


def test_without_usable_orders_the_baseline_serves(rig):
    rig.launch()
    path = orders_path(rig.route)
    for spoil in (path.unlink, lambda: path.write_text("{"), lambda: rig.order(lease_until=None)):
        rig.order()
        assert rig.answerer() == "small"
        spoil()
        until(lambda: rig.answerer() == "large")


def test_a_starting_controller_serves_for_one_lease_in_all(rig, monkeypatch):
    start = rig.folder / "start.json"
    start.write_text(json.dumps(ALWAYS_SMALL))
    monkeypatch.setattr(steering, "starting_controller", lambda _: Controller.load(start))
    rig.launch(controller="start.json")
    assert rig.answerer() == "small"
    folder = folder_of(rig.route)
    backdate(folder / "first-start", HOUR)
    rig.restart()
    assert (rig.answerer(), rig.stage()) == ("large", "lapsed")

    rig.stop()
    shutil.rmtree(folder)
    rig.serve(rig.path)
    assert rig.answerer() == "small"
    (folder / "state.json.damaged-1").touch()
    until(lambda: rig.answerer() == "large")
    shutil.rmtree(folder)
    rig.tick(), rig.tick()
    assert rig.answerer() == "large"


@pytest.mark.parametrize("trouble", ["cannot write its log", "too little left of max_spend"])
def test_a_gateway_that_cannot_log_or_sample_lapses_by_itself(rig, clock, monkeypatch, trouble):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    rig.launch()
    rig.order()
    with monkeypatch.context() as disk:
        if "log" in trouble:
            disk.setattr(Writer, "_append", full)
        else:
            Purse(rig.route).settle("grades", 20)
        assert rig.answerer() == "small"
        until(lambda: not rig.gauge("pilot_watching"))
        until(lambda: trouble in str(heartbeats.trouble(rig.route)))
        clock.wait(HOUR)
        rig.order()
        assert (rig.answerer(), rig.stage()) == ("large", "lapsed")
    Purse(rig.route).settle("grades", 0)
    until(lambda: rig.answerer() == "small")


def test_a_lapse_moves_sessions_and_tool_loops_and_leaves_only_the_fallback(rig, clock):
    rig.launch(fallback="medium")
    rig.order()
    session = {"x-regime-session": "one"}
    call = rig.chat("Weather?", session, tools=[{"type": "function"}]).json["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "Rain"}
    loop = [{"role": "user", "content": "Weather?"}, call, result]
    assert rig.answerer(messages=loop) == "small"
    clock.wait(HOUR)
    assert rig.answerer("And then?", session) == rig.answerer(messages=loop) == "large"

    rig.models.faults["large"] = 500
    assert rig.answerer() == "medium"
    rig.models.faults["medium"] = 500
    assert rig.chat().status == 502


def test_under_a_budget_the_gateway_watches_the_bill_while_the_pilot_is_away(rig, clock):
    rig.launch(BUDGET)
    rig.order(cascade(), lease_until=None)
    clock.wait(2 * HOUR)
    rig.tick()
    rig.draws(110, "easy", at_once=4)
    rig.tick()
    assert rig.answerer() == "small"
    rig.draws(300, "hard", at_once=4)
    until(lambda: rig.gauge("pilot_over_budget"))
    assert rig.answerer() == "large"
    rig.order(cascade(), lease_until=None)
    assert rig.answerer() == "small"
    assert rig.log()[-2]["held"] == "over_budget"


@pytest.mark.parametrize(
    ("usual", "dear", "wordier", "over"),
    [(0.4, 1.1, 1, False), (0.7, 0.1, 1, True), (0.7, 0.1, 2, False)],
)
def test_the_bill_allows_for_one_dear_request_and_for_a_wordier_baseline(
    usual, dear, wordier, over
):
    watch = BillWatch()
    entry = ModelEntry(name="large", price=(1, 1))
    for tokens, share in [(1000, usual)] * 200 + [(10**7, dear)]:
        cost = share * tokens / 1e6
        call = {"action": "small", "error": None, "cost": cost}
        call |= {"input_tokens": tokens, "output_tokens": 0}
        request = {"action": "small", "cost": cost, "calls": [call]}
        watch.add(request, "large", entry, {"small": wordier})
    watch.judge(0.5)
    assert watch.over_budget == over


def test_a_refused_edit_is_told_and_draws_no_fast_samples(rig):
    rig.launch()
    models = {name: rig.entry(name) for name in PRICES}
    models["tiny"] = rig.entry("small", api_key_env="NO_SUCH_KEY")
    rig.configure(GOAL | {"candidates": ["small", "tiny"]}, models=models)
    (clause,) = until(lambda: heartbeats.refusals(rig.route))
    assert "refused the changes to its file" in clause
    assert "NO_SUCH_KEY" in clause
    assert rig.metrics()["file_refused"]
    rig.order(None, run=("small", "large", "tiny"), rate=1, quota=100)
    assert rig.draws(5) == 0

    rig.path.write_text("api_key_env: sk-one\napi_key_env: sk-two\n")
    until(lambda: "not valid YAML" in str(heartbeats.refusals(rig.route)))
    assert "sk-" not in str(heartbeats.refusals(rig.route))
    rig.configure()
    until(lambda: not heartbeats.refusals(rig.route))
    assert not rig.metrics()["file_refused"]


def test_a_dead_gateways_trouble_is_forgotten(rig):
    rig.configure()
    heartbeats.Heart(rig.route.log).beat(heartbeats.Beat(trouble=["it is ill"], routes={}))
    assert heartbeats.trouble(rig.route) == ["it is ill"]
    (path,) = rig.route.log.glob("gateways/*")
    backdate(path, 60)
    assert heartbeats.trouble(rig.route) == []


def test_a_route_goes_from_pilot_to_controller_and_back(rig):
    (rig.folder / "own.json").write_text(json.dumps(ALWAYS_SMALL))
    rig.launch()
    rig.configure(None, controller="own.json")
    until(lambda: rig.answerer() == "small")
    rig.configure()
    until(lambda: rig.answerer() == "large")
    until(lambda: rig.draws(1))


def test_a_first_pilot_is_refused_aloud_where_no_text_is_kept(rig):
    rig.start()
    rig.configure()
    (clause,) = until(lambda: heartbeats.refusals(rig.route))
    assert "needs a restart" in clause
    assert rig.metrics()["file_refused"]


def test_one_routes_errors_stop_no_other(rig, monkeypatch):
    rig.launch(None, routes={"good": {"pilot": GOAL}, "bad": {"pilot": GOAL}})
    refresh = Route.refresh
    monkeypatch.setattr(
        Route, "refresh", lambda route: (route.name == "bad" and 1 / 0) or refresh(route)
    )
    until(lambda: rig.metrics()["upkeep_errors_total"])
    rig.order()
    assert rig.answerer(model="good") == "small"


def test_a_lease_is_a_length_of_time(rig):
    for written, seconds in [("90s", 90), ("30m", 1800), ("2d", 172800), (45, 45), (None, 86400)]:
        rig.configure(GOAL | {"lease": written})
        assert rig.route.lease_seconds == seconds
    rig.configure(GOAL | {"lease": None}, grader="medium")
    assert rig.route.lease_seconds == HOUR
    for wrong in (0, "-1h", "soon", True):
        with pytest.raises(InputError, match=r"pilot\.lease"):
            rig.configure(GOAL | {"lease": wrong})
