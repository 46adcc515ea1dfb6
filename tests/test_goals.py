"""Selecting for a goal."""

import json

import numpy as np
import pandas as pd
import pytest
from support import harness, simulated

import regime
from regime.runtime.files import ControllerFile
from regime.selection.verdict import controller_of

TABLE = simulated.priced(1500, 1500, 0.15, 0.9)


@pytest.fixture(scope="module")
def split():
    return harness.fit(TABLE, abstain=False)


def test_a_floor_is_certified_and_its_figures_are_the_files_on_rows_that_it_never_saw(
    split, tmp_path
):
    verdict = regime.select(TABLE, max_drop="4%", cost_unit=1e-4)
    verdict.controller.save(path := tmp_path / "controller.json")
    document, stored, unseen = (
        verdict.to_dict(),
        regime.Controller.load(path),
        TABLE.drop(split.learning),
    )
    goal = document["goal"]
    assert verdict.certified and (goal["kind"], goal["limit"], goal["baseline"]) == (
        "max_drop",
        0.04,
        "large",
    )
    assert goal["accuracy_change"]["low"] >= -0.04 and "abstain" not in document["actions"]
    assert (document["learned_from"], document["measured_on"]) == (600, 900)
    assert json.loads(path.read_text())["certificate"] == document["certificate"]
    assert (stored.goal.limit, stored.goal.baseline, stored.cost_unit) == (0.04, "large", 1e-4)

    # Walked many times over, so that a random mix's draws average out.
    walked = harness.walk(stored, pd.concat([unseen] * 21).sample(frac=1, random_state=0))
    assert goal["bill_share"]["estimate"] == pytest.approx(
        walked["cost"].mean() / unseen["large.cost"].mean(), rel=0.01
    )
    change = walked["correct"].mean() - unseen["large.correct"].mean()
    assert goal["accuracy_change"]["estimate"] == pytest.approx(change, abs=0.006)
    assert document["controller"]["shares"] == pytest.approx(
        walked["action"].value_counts(normalize=True).to_dict(), abs=0.01
    )
    assert goal["bill_share"]["estimate"] < 0.95
    assert document["controller"]["accuracy"] == pytest.approx(
        TABLE["large.correct"].mean() + goal["accuracy_change"]["estimate"]
    )


def test_a_looser_floor_costs_less_and_a_larger_budget_buys_accuracy(split):
    tight, loose = (harness.point(harness.choose(split, max_drop=drop)) for drop in (0.04, 0.1))
    poor, rich = (harness.choose(split, budget=share) for share in (0.3, 0.7))
    assert loose.cost < tight.cost and harness.point(poor).accuracy < harness.point(rich).accuracy
    bill = controller_of(poor).certificate.checks[0].found
    assert poor.certified and 0.2 < bill.estimate <= bill.high <= 0.3


def test_a_ladder_starts_next_to_the_baseline_or_at_the_cheap_end(split):
    def bills(chosen):
        policies = map(chosen.shortlist.rows.policy, chosen.ladder)
        return [-chosen.on_held_out(p).draws("bill_share", "large").estimate for p in policies]

    floor, budget = (
        bills(harness.choose(split, max_drop=0.04)),
        bills(harness.choose(split, budget=0.6)),
    )
    assert floor[0] > 0.9 and floor[-1] == pytest.approx(0.1) == budget[0] and budget[-1] > 0.5


def test_where_only_the_baseline_is_safe_the_best_guess_is_named_and_delivered_on_request():
    table = simulated.priced(300, 0, 0, 0).drop(columns="small.margin")
    # Small is a little ahead, which so few rows cannot tell from chance.
    table["small.correct"], table["large.correct"] = table.index < 252, table.index >= 60
    safe, guess = (
        regime.select(table, max_drop=0.0005, baseline="large", best_guess=wish)
        for wish in (False, True)
    )
    named = safe.to_dict()["best_guess"]
    assert safe.controller.rules == ["always: large"] and not safe.certified and not guess.certified
    assert named["bill_share"]["estimate"] < 0.95
    assert safe.to_dict()["rows_needed"] == named["rows_needed"] > 300
    assert guess.to_dict()["goal"]["bill_share"] == named["bill_share"]
    assert guess.controller.rules != safe.controller.rules
    assert guess.controller.certificate.status == "unknown"


@pytest.mark.parametrize("text", [False, True])
def test_without_signals_a_random_mix_is_the_answer_even_in_one_step(text, tmp_path):
    table = TABLE.drop(columns="small.margin")
    table = table.assign(**{"input.text": table.index.map("question {}".format)}) if text else table
    chosen = harness.choose(harness.fit(table, abstain=False), budget=0.5, steps=1)
    controller_of(chosen).save(tmp_path / "mix.json")
    mix = regime.Controller.load(tmp_path / "mix.json")
    walked = harness.walk(mix, table)
    assert mix.family == "mix" and walked["action"].tolist() == mix.decide(table).tolist()
    assert 0.44 < walked["cost"].mean() / table["large.cost"].mean() <= 0.51


@pytest.mark.parametrize("text", [False, True])
def test_a_mix_with_a_cascade_draws_once_an_input_before_any_call(text):
    table = TABLE.assign(**{"input.text": TABLE.index.map("question {}".format)}) if text else TABLE
    chosen = harness.choose(harness.fit(table, abstain=False), max_drop=0.04)
    rung = next(
        r
        for r in chosen.ladder
        if r.plan.level and 0.2 < getattr(r.plan.moves[0].stop_if, "share", 0) < 0.8
    )
    policy = chosen.shortlist.rows.policy(rung)

    def loaded():
        return regime.Controller(ControllerFile.of(policy, rung.plan.family))

    walked, decided = harness.walk(loaded(), table), loaded().decide(table).tolist()
    assert (
        walked["action"].tolist()
        == decided
        == list(map(loaded().decide_one, table.to_dict("records")))
    )
    assert (walked["ran"] == ()).mean() == pytest.approx(policy.lottery.share, abs=0.03)
    assert "at random" in loaded().rules[0] and loaded().rules[1] == "run small"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": "5%"}, "even the cheapest action, small, costs 10% as much as large"),
        ({"max_drop": 0.01, "weights": (1, 1, 0.1)}, "cannot be mixed with weights"),
        ({"max_drop": 0.01, "budget": 0.4}, "one goal"),
        ({"max_drop": 1}, "write 1% or 0.01"),
        ({"max_drop": "150%"}, "more than all of it"),
        ({"budget": "lots"}, "such as 40%"),
        ({"budget": 0.4, "baseline": "gpt"}, "no such action; it has small, large"),
        ({"best_guess": True}, "belongs to a goal"),
        ({"trust": ["small.hint"]}, "no such signal; none looks like a leak"),
        ({"steps": 4}, "from 1 to 3"),
        ({"cost_unit": 0}, "above 0"),
        ({"budget": 0.4, "protocol": "paper"}, "default protocol"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, cause):
    with pytest.raises(regime.InputError, match=cause):
        regime.select(TABLE.head(50), **options)


def test_a_budget_is_spent_even_when_it_is_many_times_the_baselines_bill(split):
    chosen = harness.choose(split, budget=4, baseline="small")
    assert chosen.certified and 3 < controller_of(chosen).certificate.checks[0].found.estimate <= 4


@pytest.mark.parametrize("sampled", [50_000, 500])
def test_reworded_questions_are_not_learned_by_heart(sampled, monkeypatch):
    monkeypatch.setattr("regime.table.rewordings._SAMPLED_TEXTS", sampled)
    document = regime.select(simulated.reworded(1200, 0), max_drop=0.02, baseline="large").to_dict()
    assert document["groups"] == pytest.approx(300, abs=5)
    assert 0.15 * document["controller"]["shares"]["small"] <= 0.02


@pytest.mark.parametrize(
    ("column", "trust", "used"),
    [
        ("input.best_model", (), False),
        ("input.best_model", "Input.Best_Model", True),
        ("small.hint", (), False),
        ("small.margin", (), True),
    ],
)
def test_a_likely_leak_is_left_out_unless_trusted_or_computed_from_a_reply(column, trust, used):
    table = simulated.three_sizes(400, 0).filter(regex=r"(small|large)\.co")
    verdict = regime.select(
        table.assign(**{column: table["small.correct"]}), max_drop=0.03, trust=trust
    )
    (note,) = (note for note in verdict.to_dict()["notes"] if "suspiciously" in note)
    assert (column in verdict.controller.signals) == used == (f"--trust {column}" not in note)


def test_answers_are_compared_unless_that_is_turned_off():
    random = np.random.default_rng(0)
    answers = {
        name: np.where(random.random(800) < 0.8, 0, random.integers(1, 50, 800)) for name in "ab"
    }
    table = pd.DataFrame({"large.correct": np.ones(800), "large.cost": 20})
    for name, given in answers.items():
        table = table.assign(
            **{f"{name}.answer": given, f"{name}.correct": given == 0, f"{name}.cost": 1}
        )
    compared, plain = (
        regime.select(table, max_drop=0.02, **wish) for wish in ({}, {"compare_answers": False})
    )
    assert compared.controller.signals == ("a+b.agree",) and not plain.controller.signals
    assert compared.to_dict()["controller"]["cost"] < 0.6 * plain.to_dict()["controller"]["cost"]
