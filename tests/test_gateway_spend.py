"""max_spend, the quota and the room for samples; and what a pilot's sample records."""

import http.client
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from support import gateway_piloted
from support.gateway_mock import COSTS, asking, until
from support.gateway_piloted import DAY, GOAL, HOUR

from regime.gateway import clocks, orders
from regime.gateway.purse import Cost, Purse

rig = gateway_piloted.rig
clock = gateway_piloted.clock

EVERY = {"rate": 1, "quota": 1000}


@pytest.fixture
def route(rig):
    rig.configure()
    return rig.route


def test_reservations_made_at_once_never_pass_the_ceiling(route):
    with ThreadPoolExecutor(8) as pool:
        grants = pool.map(lambda n: Purse(route).reserve(str(n), 1, ceiling=10), range(40))
    assert sum(grants) == Purse(route).spent() == 10


def test_settling_is_idempotent_and_a_released_hold_stays_released(route):
    purse = Purse(route)
    with purse.account() as account:
        assert account.reserve_sample("a", Cost(2, 3), ceiling=6)
        assert not account.reserve_sample("b", Cost(1, 1), ceiling=6)
    assert (purse.spent(), purse.committed()) == (2, 5)
    assert purse.reserve("grades", 4, ceiling=6)
    purse.release_grades(["a", "unknown"])
    for _ in range(2):
        purse.settle("grades", 0.5)
        with purse.account() as account:
            account.settle_sample("a", Cost(1, 3))
    assert purse.spent() == purse.committed() == 1.5


@pytest.mark.parametrize("step", [-3 * DAY, 3 * DAY])
def test_money_counts_for_a_day_whatever_the_wall_clock_does(route, clock, step):
    Purse(route).settle("grades", 1)
    clock.wall += step
    clock.wait(DAY - HOUR)
    assert Purse(route).spent() == 1
    clock.wait(2 * HOUR)
    assert Purse(route).spent() == 0


@pytest.mark.parametrize(("down", "left"), [(20 * HOUR, 4 * HOUR), (-9 * DAY, DAY)])
def test_across_a_reboot_the_wall_clock_counts_within_a_day(route, clock, monkeypatch, down, left):
    Purse(route).settle("grades", 1)
    monkeypatch.setattr(clocks, "boot", lambda: "another")
    clock.wall += down
    assert Purse(route).spent() == 1
    clock.wait(left - HOUR)
    assert Purse(route).spent() == 1
    clock.wait(2 * HOUR)
    assert Purse(route).spent() == 0


def test_a_lost_purse_is_made_good_and_counts_nothing_twice(route, clock):
    running = Purse(route)
    running.settle("grades", 1)
    clock.wait(20 * HOUR)
    running.path.unlink()
    assert Purse(route).spent() == 1
    running.path.write_bytes(b"damaged" * 100)
    assert Purse(route).spent() == running.spent() == 1
    shutil.rmtree(route.log)
    Purse(route).settle("more", 2)
    assert running.spent() == Purse(route).spent() == 3
    clock.wait(5 * HOUR)
    assert running.spent() == 2


def test_with_every_record_damaged_the_limit_counts_as_used_for_a_day(route, clock):
    purse = Purse(route)
    purse.settle("grades", 1)
    for path in (purse.path, purse.copy_path):
        path.write_bytes(b"damaged" * 100)
    assert Purse(route).spent() == route.asked.max_spend
    clock.wait(DAY + HOUR)
    assert Purse(route).spent() == 0


def test_ledgers_of_format_1_are_entered_once(route, clock):
    now = int(time.time())
    ledger = orders.folder_of(route) / "spent" / "grades.json"
    ledger.parent.mkdir(parents=True)
    dollars = {now - HOUR: 1, now + HOUR: 2, now + 9 * DAY: 4}
    ledger.write_text(json.dumps({"format": 1, "dollars": dollars}))
    assert Purse(route).spent() == Purse(route).spent() == 6
    clock.wait(DAY + HOUR)
    assert Purse(route).spent() == 0


def test_a_burst_on_replicas_stays_within_max_spend_and_skips_few(rig):
    rig.launch(GOAL | {"max_spend": 0.05})
    rig.order(**EVERY)
    rig.draws(2)
    rig.models.hold["large"] = threading.Event()
    for _ in range(2):
        rig.serve(rig.path)
        rig.draws(60, "long " * 200, at_once=30)
    rig.models.hold["large"].set()
    until(lambda: not rig.state.samples)
    rig.draws(25)
    shutil.rmtree(orders.folder_of(rig.route))
    rig.restart()
    rig.order(**EVERY)
    rig.draws(5)

    samples = rig.log("sample")
    paid = rig.models.asked.count("large") * COSTS["large"]
    assert 0.035 < paid <= 0.05
    assert Purse(rig.route).spent() == pytest.approx(paid)
    assert sum(bool(sample["skipped"]) for sample in samples) <= 4  # one for each gateway


def test_one_dear_request_pauses_drawing_and_does_not_end_it(rig, clock):
    rig.launch(GOAL | {"max_spend": 0.05})
    rig.order(**EVERY)
    assert rig.draws(1, max_tokens=4000) == 1
    assert rig.draws(10) == 0
    assert rig.draws(45) == 5
    assert rig.draws(1, max_tokens=4000) == 1
    assert rig.draws(1) == 0
    clock.wait(600)
    until(lambda: rig.steering.drawer.offer().rate)
    assert rig.draws(1) == 1
    skipped = [sample["skipped"] for sample in rig.log("sample")]
    assert skipped == ["no_room", *[None] * 5, "no_room", None]


def test_what_is_kept_for_watching_buys_only_the_baseline_at_the_slow_rate(rig):
    rig.launch(GOAL | {"max_spend": 1, "candidates": []})
    Purse(rig.route).settle("grades", 0.6)
    until(lambda: rig.gauge("pilot_spend_dollars"))
    run = ("small", "medium", "large")
    rig.order(run=run, kept_for_watching=0.4, after=0, **EVERY)
    assert rig.draws(3) == 0
    rig.order(run=run, kept_for_watching=0.4, after=1, grading_ratio=2, **EVERY)
    assert rig.draws(3) == 3

    samples = rig.log("sample")
    assert [list(sample["run"]) for sample in samples] == [["large"]] * 3
    assert "medium" not in rig.models.asked
    purse = Purse(rig.route)
    assert purse.committed() - purse.spent() == pytest.approx(3 * 2 * COSTS["large"])
    purse.release_grades(sample["id"] for sample in samples)
    assert purse.committed() == pytest.approx(0.6 + 3 * COSTS["large"])


def test_a_quota_outlasts_edits_and_restarts_and_is_all_that_an_absent_pilot_gets(rig, clock):
    rig.launch()
    rig.order(rate=1, quota=5, after=1)
    clock.wait(HOUR)
    rig.tick()
    assert rig.draws(2) == 2
    rig.configure(fallback="medium")
    until(lambda: rig.state.settings.fallback)
    assert rig.draws(1) == 1
    rig.restart()
    assert rig.draws(10) == 2


def test_a_restart_does_not_renew_the_first_quota(rig, monkeypatch):
    monkeypatch.setattr(orders, "FAST", 1)
    monkeypatch.setattr(orders, "LEARNING_ROWS", 1)
    monkeypatch.setattr(orders, "FIRST_TEST", 2)
    rig.launch()
    assert rig.draws(5) == 3
    rig.restart()
    assert rig.draws(5) == 0


def test_a_call_that_is_cut_off_counts_at_its_estimate_and_a_refused_one_does_not(rig):
    rig.launch(limits={"drain": 0.05})
    rig.order(**EVERY)
    rig.models.faults["large"] = 429
    rig.draws(1)
    rig.models.faults.clear()
    rig.models.hold["large"] = threading.Event()
    rig.chat(max_tokens=100)
    until(lambda: rig.models.asked.count("large") == 2)
    assert rig.log("sample")[-1]["skipped"] == "shutdown"
    assert Purse(rig.route).spent() == pytest.approx((150 * 10 + 100 * 20) / 1e6)


def test_samples_bodies_give_way_to_callers(rig):
    rig.launch(limits={"body_mb": 1, "bodies_mb": 1})
    rig.order(**EVERY)
    rig.models.hold["large"] = threading.Event()
    replies = [rig.chat("x" * 200_000) for _ in range(5)]
    assert ["x-regime-sampled" in reply.headers for reply in replies] == [True] + [False] * 4
    until(lambda: "large" in rig.models.asked)
    assert rig.chat("x" * 900_000).status == 200
    rig.models.hold["large"].set()
    assert rig.log("sample")[0]["skipped"] == "no_room"


def summary(sample):
    fields = ("action", "error", "background", "broke_off")
    return [tuple(map(call.get, fields)) for call in sample["calls"]]


def test_a_broken_stream_is_sampled_and_background_calls_stream_too(rig):
    rig.launch()
    rig.order(**EVERY)
    rig.models.faults["small"] = "breaks off"
    rig.draws(1, stream=True)
    rig.order(None, **EVERY)
    rig.draws(1, stream=True)

    served, background = rig.log("sample")
    assert (served["skipped"], served["error"], background["error"]) == (None, "broken_reply", None)
    assert summary(served) == [("small", "broken_reply", False, True), ("large", None, True, None)]
    assert summary(background)[1] == ("small", "broken_reply", True, True)
    assert served["calls"][1]["answer"] == "large says so"
    assert served["seconds"] == rig.log()[0]["seconds"]


def test_a_call_that_a_hang_up_cancelled_is_made_again(rig):
    rig.launch()
    rig.order(**EVERY)
    rig.models.hold["small"] = threading.Event()
    caller = http.client.HTTPConnection(urlsplit(rig.url).netloc)
    caller.request("POST", "/v1/chat/completions", json.dumps(asking("easy")))
    until(lambda: rig.models.asked)
    caller.close()
    until(lambda: rig.models.hung_up)
    rig.models.hold["small"].set()

    (sample,) = rig.log("sample")
    assert (sample["skipped"], sample["error"], sample["action"]) == (None, "cancelled", None)
    assert summary(sample) == [
        ("small", "cancelled", False, None),
        ("small", None, True, None),
        ("large", None, True, None),
    ]
