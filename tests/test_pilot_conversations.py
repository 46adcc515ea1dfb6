"""A pilot tests a conversation as one draw, under the policy that is served, at its true cost."""

import asyncio
import itertools
import json
from dataclasses import replace

import conversations as benchmark
import numpy as np
import pandas as pd
import pytest
from caching_provider import Meter
from conversations import CHATS, LIVES, MAX_DROP, PRICES, as_samples, losses_served
from flight import Flight
from gateway_mock import staged
from gateway_piloted import BUDGET, GOAL, rig  # noqa: F401

from regime import Controller
from regime.certification.trend import Series
from regime.gateway.bill import BillWatch
from regime.gateway.orders import kept_path
from regime.gateway.reading import Place
from regime.gateway.settings import Pilot
from regime.live.ledger import Ledger
from regime.live.sample import Sample, rewarming
from regime.pilot import learning
from regime.pilot.conversations import ConversationBook
from regime.pilot.labelled import LabelledSamples
from regime.pilot.ladder import Ladder, Rung
from regime.pilot.life import Life
from regime.pilot.pairing import PairedSample, SamplePair
from regime.pilot.replay import Replay
from regime.pilot.trial import LadderTrial, Tally
from regime.runtime.conditions import Conditions
from regime.runtime.endpoints import ModelEntry
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Goal
from regime.runtime.policy import Stage
from regime.runtime.pricing import Weights
from regime.runtime.scope import Habit, Scope

LARGE = ModelEntry(name="large", price=PRICES["large"])


def chats(count, turns, wrong=False):
    turn = np.tile(np.arange(turns), count)
    return as_samples(turn, np.resize(wrong, len(turn)))


def trial_of_small(turns):
    ladder = Ladder(
        number=1,
        goal=Goal.of("max_drop", MAX_DROP, "large"),
        actions=("small", "large"),
        caps={"small": 1, "large": 10},
        rungs=[Rung(family="fixed", weights=Weights(1, 0, 0), stages=[Stage(answer="small")])],
        scope=Scope(turns=turns, seconds=60),
    )
    return LadderTrial(ladder, Tally.empty(ladder, 0.7), 0.05)


def passes(samples, turns):
    trial = trial_of_small(turns)
    trial.add(samples)
    return trial.climb.furthest is not None


# The policy that is served.


@pytest.mark.parametrize("asked", [GOAL, BUDGET], ids=["max_drop", "budget"])
def test_a_replay_picks_the_models_that_a_gateway_does(rig, asked):  # noqa: F811
    scope = Scope(turns=3, seconds=600)
    is_easy = ("input.hard", "<=", 0.5)
    router = staged(((), is_easy, "small"), ((), None, "large"))
    rig.launch(asked | {"per": "answer"})
    policy = Controller.load(kept_path(rig.route, rig.keep(router))).policy
    scoped = ControllerFile.of(policy, "chain", conditions=Conditions(scope=scope))
    Controller(scoped).save(rig.folder / "scoped.json")
    rig.order(json.loads((rig.folder / "scoped.json").read_text()))
    turns = [
        (number, turn, hard, bool(turn) and number % 3 == turn)
        for number, hardness in enumerate(itertools.product((0, 1), repeat=4))
        for turn, hard in enumerate(hardness)
    ]
    served = []
    for number, _, hard, brings_a_result in turns:
        headers = {"x-regime-session": str(number), "x-regime-signals": f'{{"input.hard": {hard}}}'}
        messages = [{"role": "user", "content": "easy"}]
        if brings_a_result:
            messages.append({"role": "tool", "tool_call_id": "call", "content": "42"})
        served.append(rig.answerer(headers=headers, messages=messages))

    _, _, hard, tied = map(np.array, zip(*turns, strict=True))
    samples = replace(chats(16, 4), tied=tied, signals=pd.DataFrame({"input.hard": hard}))
    habit = Habit.of(Goal.of(*rig.route.asked.limit, "large"), scope)
    answers = Replay(samples, policy.actions, habit, policy.signals).answers(policy)
    assert served == [samples.models[at] for at in answers.argmax(axis=1)]
    assert served != [samples.models[at] for at in hard]


def test_a_conversation_is_sampled_whole_or_not_at_all(rig):  # noqa: F811
    rig.launch()
    rig.order(rate=0.5, quota=1000)
    rig.state.random.seed(0)
    for number in range(12):
        for _turn in range(3):
            rig.draws(1, headers={"x-regime-session": str(number)})
    sampled = pd.DataFrame(rig.log()).groupby("session")["sampled"].sum()
    assert set(sampled) == {0, 3}


def test_the_search_leaves_out_a_router_whose_changes_of_model_cost_more_than_they_save():
    samples = chats(250, 2, wrong=[False, True])
    samples = replace(samples, signals=pd.DataFrame({"input.hard": samples.turn}))
    asked = Pilot(baseline="large", max_drop=MAX_DROP, trust=["input.hard"])

    def routes(rewarming):
        costly = replace(samples, rewarming=np.tile([0.0, rewarming], (len(samples), 1)))
        return bool(learning.learn(costly, asked, 1, Scope(turns=2, seconds=60)).signals)

    assert routes(rewarming=0)
    assert not routes(rewarming=12)


# The test.


def test_a_few_long_conversations_pass_nothing():
    assert passes(chats(400, 5), turns=5)
    assert not passes(chats(40, 50), turns=50)


def test_later_turns_that_go_wrong_count_unless_the_baseline_has_them():
    last_is_wrong = chats(400, 5, wrong=[False] * 4 + [True])
    assert not passes(last_is_wrong, turns=5)
    assert passes(last_is_wrong, turns=4)


@pytest.mark.parametrize(("rewarming", "within"), [(0, True), (9, False)])
def test_a_budget_counts_the_whole_of_a_cold_call_to_the_baseline(rewarming, within):
    samples = chats(600, 2)
    samples = replace(
        samples,
        signals=pd.DataFrame({"input.hard": samples.turn}),
        cost=np.where(samples.turn[:, None], [0.1, 1.0], [1.0, 10.0]),
        rewarming=np.outer(samples.turn, [0, rewarming]),
    )
    router = Controller(
        ControllerFile.model_validate(
            staged(((), ("input.hard", "<=", 0.5), "small"), ((), None, "large"))
        )
    )
    ladder = Ladder(
        number=1,
        goal=Goal.of("budget", 0.9, "large"),
        actions=("small", "large"),
        caps={"small": 1, "large": 10},
        rungs=[Rung(family="chain", weights=Weights(1, 0, 0), stages=router.policy.stages)],
        scope=Scope(turns=2, seconds=60),
    )
    trial = LadderTrial(ladder, Tally.empty(ladder, 0.7), 0.05)
    trial.add(samples)
    (rung,) = trial.climb.rungs
    assert (rung.estimate.bill_share <= 0.9) == within
    assert (rung.peak.min() > 1) == within


def test_a_ladders_caps_allow_for_a_cold_cache():
    samples = chats(250, 2, wrong=[False, True])
    samples = replace(
        samples,
        signals=pd.DataFrame({"input.hard": samples.turn}),
        rewarming=np.outer(samples.turn, [0, 1]),
    )
    asked = Pilot(baseline="large", max_drop=MAX_DROP, trust=["input.hard"])
    assert learning.learn(samples, asked, 1, Scope(turns=2, seconds=60)).caps["large"] == 11


def test_a_correction_counts_the_whole_conversation_again():
    before = chats(50, 3)
    after = replace(before, correct=before.correct.copy())
    after.correct[4, 0] = 0
    corrected = trial_of_small(3)
    receipt = corrected.add(before)
    corrected.correct(before.take(slice(3, 6)), after.take(slice(3, 6)), receipt)
    right = trial_of_small(3)
    right.add(after)
    assert corrected.climb.rungs[0].wealth == pytest.approx(right.climb.rungs[0].wealth)


def test_feedback_on_one_turn_brings_back_its_whole_conversation(rig, cli, monkeypatch):  # noqa: F811
    flight = Flight(rig, cli)
    flight.start_on_small()
    flight.hard_in_ten = 1
    for number in range(12):
        for turn in range(2):
            rig.chat(f"Question {1 - turn}", {"x-regime-session": str(number)})
    flight.settle()
    flight.look()
    corrected = []
    monkeypatch.setattr(Life, "correct", lambda _, before, *__: corrected.append(before))
    later = next(sample for sample in flight.records("sample") if "turn" in sample)
    flight.tell([later], small=1, large=1)
    flight.look()
    assert [samples.ids.tolist() for samples in corrected] == [[later["opening"], later["id"]]]


def test_conversations_leave_whole_and_in_the_order_of_their_openings():
    book = ConversationBook()
    scope = Scope(turns=2, seconds=60)
    place = Place("log", 0)
    book.hold({"id": "short", "time": 0}, place)
    book.hold({"id": "long", "time": 1}, place)
    book.hold({"id": "more", "time": 2, "opening": "long", "turn": 1, "age": 1}, place)
    assert not book.release(scope, set(), now=30)
    assert list(book.release(scope, set(), now=70)) == ["short", "long", "more"]
    book.hold({"id": "single", "time": 70}, place)
    assert list(book.release(Scope(), set(), now=70)) == ["single"]


def test_the_monitor_weighs_a_conversation_by_its_turns_and_counts_it_as_one_draw():
    session = np.append(np.arange(900), np.full(100, 900))
    change = -1.0 * (session == 900)
    grouped = Series.of(np.arange(1000.0), session, change, 1.0).band(0.05)
    apart = Series.of(np.arange(1000.0), np.arange(1000), change, 1.0).band(0.05)
    assert grouped.estimate == apart.estimate == pytest.approx(-0.1)
    assert grouped.low < apart.low - 0.1


@pytest.mark.slow
def test_rare_long_conversations_break_the_goal_only_if_turns_are_tested_apart():
    def broken(**how):
        world = LIVES["1 in 500 has 60 turns"]
        lives = (losses_served(world, seed, 1500, **how) for seed in range(20))
        return sum(max(losses, default=0) > MAX_DROP for losses in lives)

    assert broken() <= 1
    assert broken(turn_by_turn=True) >= 5


# The bill.


def logged(meter, model, messages, **fields):
    """A request's record, as a gateway would write it."""
    before = meter.total
    tokens = meter.charge(model, messages)
    call = {
        "action": model,
        "error": None,
        "cost": meter.total - before,
        "seconds": 1,
        "input_tokens": sum(tokens),
        "output_tokens": 100,
        "price": PRICES[model],
        "cached": {"cached_tokens": tokens.read, "cache_write_tokens": tokens.written},
    }
    usual = {"id": "id", "time": 0, "controller": "c", "session": None, "route": "controller"}
    usual |= {"error": None, "signals": {}, "sample_rate": 1, "action": model}
    return usual | {"calls": [call], "cost": call["cost"]} | fields


def two_turns(meter, number, first, second):
    messages = [{"role": "user", "content": f"{number} " + "line " * 4000}]
    opening = logged(meter, first, messages)
    messages.append({"role": "user", "content": "And then?"})
    history = opening["calls"][0]["input_tokens"]
    fields = {"opening": "id", "turn": 1, "history_tokens": history, "moved": first != second}
    return [opening, logged(meter, second, messages, **fields)]


def test_a_cold_cache_is_charged_to_the_change_of_model_and_not_to_the_baseline():
    ledger = Ledger()
    meter = Meter(PRICES)
    always_large = Meter(PRICES)
    for number, first in enumerate(["large", "small", "small"]):
        warm = two_turns(always_large, number, "large", "large")
        cold = two_turns(meter, number, first, "large")
        for record in cold:
            ledger.add_request(record)
    stated = ledger.baseline_bill(ledger.account("c"), "large", LARGE)
    assert stated == pytest.approx(always_large.total, rel=0.001)
    _, dearer_by = rewarming([Sample.of(record) for record in warm])
    assert warm[1]["cost"] * (1 + dearer_by["large"]) == pytest.approx(cold[1]["cost"])


@pytest.mark.parametrize(
    ("expiry", "some_stay", "over"), [(300, True, True), (300, False, True), (0, True, False)]
)
def test_a_gateway_sets_its_bill_against_a_baseline_as_warm_as_it_would_be(expiry, some_stay, over):
    watch = BillWatch()
    meter = Meter(PRICES, expiry)
    always_large = Meter(PRICES, expiry)
    for number in range(400):
        second = "small" if some_stay and number % 10 == 0 else "large"
        two_turns(always_large, number, "large", "large")
        for record in two_turns(meter, number, "small", second):
            watch.add(record, "large", LARGE, {})
    watch.judge(0.7)
    assert watch.over_budget == over == (meter.total > 0.7 * always_large.total)


def test_a_sampled_change_of_model_does_not_discount_the_baseline_twice():
    ledger = Ledger()
    meter = Meter(PRICES)
    always_large = Meter(PRICES)
    for number in range(40):
        warm = two_turns(always_large, number, "large", "large")
        served = two_turns(meter, number, ["large", "small"][number % 2], "small")
        for record, beside in zip(served, warm, strict=True):
            ledger.add_request(record)
            calls = [record["calls"][0] | {"background": False}]
            if record["action"] == "small":
                calls.append(beside["calls"][0] | {"background": True})
            ledger.add_sample(record | {"calls": calls, "skipped": None, "background_cost": 0})
    stated = ledger.baseline_bill(ledger.account("c"), "large", LARGE)
    assert stated == pytest.approx(always_large.total, rel=0.001)


def test_a_baseline_that_only_samples_find_cold_is_priced_as_callers_found_it():
    ledger = Ledger()
    meter = Meter(PRICES)
    prompt = [{"role": "system", "content": "line " * 4000}]
    meter.charge("large", prompt)
    for _ in range(30):
        ledger.add_request(warm := logged(meter, "large", prompt))
    sample = logged(meter, "small", prompt, skipped=None, background_cost=0)
    (cold,) = logged(Meter(PRICES), "large", prompt)["calls"]
    sample["calls"] = [sample["calls"][0] | {"background": False}, cold | {"background": True}]
    ledger.add_sample(sample)
    assert cold["cost"] * ledger.warmth("large", LARGE) == pytest.approx(warm["cost"])


@pytest.mark.slow
def test_the_stated_saving_is_the_providers():
    result = asyncio.run(benchmark.bills(CHATS["some chats turn hard"], 6, 300))
    assert result.status.stage == "serving"
    assert result.stated_saving == pytest.approx(result.true_saving, abs=0.03)


# People's labels.


def test_labels_count_a_conversation_whole_and_as_one_bet():
    def labelled(conversations, turns, unlabelled=()):
        ids = [f"{number}-{turn}" for number in range(conversations) for turn in range(turns)]
        samples = [
            PairedSample(name, at, name.split("-")[0], "c", {}, SamplePair([name], "", 1), 0)
            for at, name in enumerate(ids)
        ]
        keys = ["", *(name for name in ids if name not in unlabelled)]
        labels = pd.DataFrame({"key": keys, "correct": 1.0, "annotator": "simulated"})
        return LabelledSamples(samples, labels, [ids], 1.0)

    floors = Goal.of("max_drop", MAX_DROP, "large").constraints
    assert labelled(300, 1).certified(floors, [100], 0.05, 1) == 100
    assert labelled(30, 10).certified(floors, [100], 0.05, 10) == 0
    assert len(labelled(3, 2, unlabelled=["2-1"]).counted) == 4
