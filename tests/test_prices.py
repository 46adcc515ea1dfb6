"""A model's prices: from its entry, from its provider's list, or from both."""

import math
import socket

import pytest
from genai_prices import Usage, calc_price, data_snapshot
from genai_prices.data import providers

from regime.gateway.conditions import measured
from regime.gateway.orders import terms_of
from regime.gateway.settings import Settings
from regime.generation.settings import StudyPlan
from regime.models.apis import APIS
from regime.runtime import price_list, rates, replies
from regime.runtime.endpoints import ModelEntry
from regime.runtime.price_notes import price_notes

OPENAI = "https://api.openai.com/v1"
PROXY = "http://127.0.0.1:4000/v1"
ADDRESSES = {
    "openai": OPENAI,
    "anthropic": "https://api.anthropic.com/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "x-ai": "https://api.x.ai/v1",
}


def usage(read, written=0, tier=None, **details):
    counts = {"prompt_tokens": read, "completion_tokens": written}
    return counts | {"prompt_tokens_details": details, "service_tier": tier}


def sol(**entry):
    return ModelEntry(**{"name": "gpt-6-sol", "base_url": OPENAI} | entry)


@pytest.mark.parametrize(
    "provider", [each for each in providers if each.id in ADDRESSES], ids=lambda p: p.id
)
def test_a_listed_model_costs_what_the_library_says(provider):
    entries = [ModelEntry(name=m.id, base_url=ADDRESSES[provider.id]) for m in provider.models]
    priced = [entry for entry in entries if entry.price]
    assert len(priced) > len(entries) / 2
    for entry in priced:
        for read in (10_000, 300_000):
            hits = read // 2 if entry.rates.cache_read else 0
            tokens = Usage(input_tokens=read, cache_read_tokens=hits, output_tokens=500)
            expected = calc_price(tokens, entry.name, provider_id=provider.id).total_price
            cost = entry.cost(usage(read, 500, cached_tokens=hits))
            assert cost == pytest.approx(float(expected)), (entry.name, read)


@pytest.mark.parametrize(
    "entry",
    [{}, {"price": [2, 10]}, {"price": [2, 10], "name": "openai/gpt-6-sol", "base_url": PROXY}],
)
def test_cached_input_is_not_charged_in_full(entry):
    cost = sol(**entry).cost(usage(10_000, 100, cached_tokens=9_000))
    assert cost == pytest.approx((1_000 * 2 + 9_000 * 0.2 + 100 * 10) / 1e6)


def test_what_the_user_gave_stands_and_the_rest_is_in_proportion():
    assert sol(price=[1, 4]).rates.price == pytest.approx((1, 4, 0.1, 1.25))
    assert sol(price=[2, 10, 2, 2]).cost(usage(1000, cached_tokens=1000)) == pytest.approx(0.002)
    assert sol(price=[0, 0]).cost(usage(300_000, 10, "priority", cached_tokens=5)) == 0
    assert math.isnan(sol(price=None).cost(usage(10)))
    changed = sol(tiers={"priority": 3}, long_context={"above": 1000, "input": 5})
    assert changed.cost(usage(2000, tier="priority")) == pytest.approx(2000 * 2 * 5 * 3 / 1e6)


@pytest.mark.parametrize(
    ("name", "provider", "tier", "multiplier"),
    [
        ("gpt-5.5", "openai", "priority", 2.5),
        ("gpt-6-sol", "openai", "fast", 2),
        ("gpt-6-sol", "openai", "flex", 0.5),
        ("claude-opus-5", "anthropic", "fast", 2),
    ],
)
def test_a_tier_costs_what_that_model_charges_for_it(name, provider, tier, multiplier):
    entry = ModelEntry(name=name, base_url=ADDRESSES[provider], price=[1, 1])
    assert entry.cost(usage(500, 500, tier)) == pytest.approx(multiplier / 1000)


def test_a_write_for_12_hours_costs_twice_the_input_in_either_protocol():
    lengths = {"ttl_12h_tokens": 600, "ttl_30m_tokens": 400}
    details = {"cached_tokens": 0, "cache_write_tokens": 1000}
    details["cache_write_tokens_details"] = lengths
    counts = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": details}
    response = {"status": "completed", "output": [], "usage": counts}
    chat = {"choices": [], "usage": usage(1000, **details)}
    for reply in (chat, APIS["responses"].completion(response)):
        stored = replies.trimmed(reply, every_position=False)
        for billed in (replies.billed(reply), stored["usage"]):
            assert sol().cost(billed) == pytest.approx((600 * 4 + 400 * 2.5) / 1e6)


@pytest.mark.parametrize(
    "entry",
    [
        {"base_url": PROXY},
        {"base_url": None},
        {"name": "no-such-model"},
        {"name": "deepseek-chat", "base_url": "https://api.deepseek.com/v1"},  # by the hour
    ],
)
def test_no_price_is_guessed(entry):
    assert sol(**entry).price is None


def test_what_has_no_price_is_said_once(caplog):
    rates._warn_once.cache_clear()
    entry = ModelEntry(name="ours", base_url=PROXY, price=[2, 10])
    entry.cost(usage(1000, tier="default", cached_tokens=0))
    assert not caplog.messages
    for _ in range(2):
        assert entry.cost(usage(1000, tier="turbo", cached_tokens=900)) == pytest.approx(0.002)
    about_cache, about_tier = caplog.messages
    assert "ours has no price for cached input" in about_cache
    assert "'turbo'" in about_tier


def test_the_notes_name_what_was_filled_in_and_what_differs():
    models = {"listed": sol(), "whole": sol(price=[2, 10, 0.2, 2.5]), "old": sol(price=[4, 10])}
    listed, completed, differing = price_notes(models)
    assert list(models["listed"].rates.price) == [2, 10, 0.2, 2.5]
    assert list(models["old"].rates.price) == pytest.approx([4, 10, 0.4, 5])
    assert listed.startswith("listed ") and "[2, 10, 0.2, 2.5]" in listed and "OpenAI" in listed
    assert completed.startswith("old ") and "[4, 10, 0.4, 5]" in completed
    assert differing.startswith("old ") and "[4, 10]" in differing and "OpenAI" in differing


def test_the_list_changes_nothing_that_a_running_pilot_remembers():
    def remembered(address):
        models = {
            "small": {"name": "gpt-6-luna", "base_url": address, "price": [0.1, 0.5]},
            "large": {"name": "gpt-6-sol", "base_url": address, "price": [2, 10]},
        }
        pilot = {"baseline": "large", "budget": "40%"}
        route = Settings.model_validate({"models": models, "pilot": pilot})
        return terms_of(route), measured(route.models["large"])

    assert remembered(OPENAI) == remembered(None)  # a model without an address is on no list


def test_a_study_with_no_prices_is_in_dollars_only_if_every_model_is_listed():
    def plan(small):
        return StudyPlan.model_validate({"candidates": {"small": small, "large": sol()}})

    assert plan(sol(name="gpt-6-luna")).in_dollars
    assert not plan({"name": "Qwen/Qwen3-8B"}).in_dollars


def test_only_the_bundled_list_is_read(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    downloaded = data_snapshot.DataSnapshot(providers=[], from_auto_update=True)
    monkeypatch.setattr(data_snapshot, "_custom_snapshot", downloaded)
    price_list._bundled_snapshot.cache_clear()
    assert sol().price == (2, 10, 0.2, 2.5)
