"""Cached input in a gateway's log, as the monitor and the pilot count it."""

import json

import numpy as np
import pytest
from conversations import as_samples
from flight import Flight
from gateway_mock import Rig
from monitor_logs import deploy, traffic, write

from regime.gateway.settings import Settings
from regime.pilot.life import Life
from regime.pilot.memory import Memory

OPENAI = "https://api.openai.com/v1"
NAMES = {"small": "gpt-6-luna", "large": "gpt-6-sol"}
PRICES = {"small": [0.1, 0.5], "large": [2, 10]}
DUE = {"small": (40 * 0.1 + 360 * 0.01 + 50) / 1e6, "large": (40 * 2 + 360 * 0.2 + 1000) / 1e6}


def charged_in_full(record):
    """Return a request with 90% of its input cached, as logged at a price of two numbers."""
    if record["kind"] == "feedback":
        return record
    for call in record["calls"]:
        price = PRICES[call["action"]]
        call["price"] = price
        call["cached"] = {"cached_tokens": 360}
        call["cost"] = (400 * price[0] + 100 * price[1]) / 1e6
    return record | {"cost": sum(call["cost"] for call in record["calls"])}


def monitored(cli, folder):
    cli("monitor", folder / "gateway.yaml", "--out", folder)
    return json.loads((folder / "monitor.json").read_text())


def log_in_full(folder, names, goal=("max_drop", 0.03), requests=20, sample=0):
    models = {key: {"name": names[key], "base_url": OPENAI, "price": PRICES[key]} for key in names}
    controller = deploy(folder, goal, models=models)
    records = list(map(charged_in_full, traffic(controller, requests, sample=sample)))
    write(folder / "log", records)
    return records


def test_an_old_log_is_priced_again(cli, tmp_path):
    records = log_in_full(tmp_path, NAMES)
    spend = sum(DUE[call["action"]] for record in records for call in record["calls"])
    document = monitored(cli, tmp_path)
    assert document["spend"] == pytest.approx(spend)
    assert document["money"]["saved"] == pytest.approx(20 * DUE["large"] - spend)


def test_no_saving_is_stated_without_the_caches_price(cli, tmp_path):
    log_in_full(tmp_path, NAMES | {"large": "on-no-list"}, ("budget", 0.9), 200, sample=1)
    document = monitored(cli, tmp_path)
    assert document["status"] == "unknown"
    assert "Cached input has no price" in document["reason"]
    assert document["certificate"]["checks"][0]["found"] is None
    assert document["money"]["saved"] is None
    assert document["bill_share"] is None
    assert any("large has no price for cached input" in line for line in document["warnings"])


@pytest.fixture
def caching_rig(tmp_path, monkeypatch):
    """Its models report that all their input was read from a cache."""

    def all_cached(reply):
        usage = reply["usage"]
        return usage | {"prompt_tokens_details": {"cached_tokens": usage["prompt_tokens"]}}

    monkeypatch.setattr("regime.runtime.replies.billed", all_cached)
    with Rig(tmp_path) as rig:
        yield rig


def test_a_new_log_is_discounted_once(caching_rig, cli):
    rig = caching_rig
    rig.start(
        models={key: rig.entry(key, price=PRICES[key]) | {"name": NAMES[key]} for key in NAMES}
    )
    rig.chat("easy")
    (call,) = rig.log()[0]["calls"]
    due = (call["input_tokens"] * 0.01 + call["output_tokens"] * 0.5) / 1e6
    assert call["cost"] == pytest.approx(due)
    assert monitored(cli, rig.folder)["spend"] == pytest.approx(due)


def test_a_pilots_page_states_no_saving_without_the_caches_price(caching_rig, cli):
    flight = Flight(caching_rig, cli)
    flight.start()
    flight.send(5)
    status = flight.look()
    assert "large" in status["unpriced_caches"]
    assert not (status["history"] or status["bills"])
    assert status["net_saved"] is status["bill_share"] is status["net_bill_share"] is None
    assert caching_rig.metrics()['unpriced_cached_tokens_total{action="large"}'] >= 500
    assert "has no price for cached input" in (caching_rig.folder / "pilot.html").read_text()


def test_a_pilots_events_state_no_bill_without_the_caches_price():
    samples = as_samples(np.zeros(1500, int), np.zeros(1500, bool))
    models = {name: {"name": name, "price": [1, 1]} for name in samples.models}
    pilot = {"baseline": "large", "max_drop": 0.03}
    route = Settings.model_validate({"models": models, "pilot": pilot})
    life = Life(route, Memory(), lambda ids: samples.take(np.array(ids, int)))
    life.knows_prices = False
    life.notice()
    start = 0
    while not life.controller:
        batch = samples.take(slice(start, start + life.room))
        assert len(batch)
        start += len(batch)
        life.take(batch, 0.0)
        life.decide()
        assert "bill" not in life.plan().waiting
    assert "bill" not in life.memory.events[-1].message


def test_a_file_without_prices_is_not_left_half_priced():
    def prices(large, **settings):
        models = {key: {"name": NAMES[key], "base_url": OPENAI} for key in NAMES}
        models["large"]["name"] = large
        loaded = Settings.model_validate({"controller": "c.json", "models": models} | settings)
        return [bool(entry.price) for entry in loaded.models.values()]

    assert prices("gpt-6-sol") == [True, True]
    assert prices("on-no-list") == [False, False]
    with pytest.raises(ValueError, match="the price of large"):
        prices("on-no-list", pilot={"baseline": "small", "budget": "50%"})
