"""The certifier, by simulation against a known truth. Each simulation is shown to be able to fail."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import certificate_worlds, harness, simulated

import regime
from regime.certification import betting
from regime.certification.certifier import Evidence, WorstCase, rungs_passed
from regime.certification.results import Rows
from regime.runtime.goal import Constraint, Goal
from regime.runtime.policy import Lottery, Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.rules import Condition
from regime.selection import choice
from regime.selection.candidates import readable_signals
from regime.selection.verdict import controller_of
from regime.table.outcomes import load_outcomes

DELTA = 0.05


def within(share, runs):
    """At most delta, give or take the simulation's own error."""
    return share <= DELTA + 2.5 * (DELTA * (1 - DELTA) / runs) ** 0.5


def on_the_limit(rows, lost, won, runs=3000):
    """Slack for a model that loses and wins such shares of the rows, and sits just on its floor."""
    luck, limit = np.random.default_rng(rows).random((runs, rows)), lost - won
    return (limit - (luck < lost) + (luck > 1 - won)) / (1 - limit)


@pytest.mark.parametrize("rows", [1, 10, 60, 150, 350, 1300])
@pytest.mark.parametrize(("lost", "won"), [(0.02, 0), (0.3, 0), (0.1, 0.08), (0.5, 0.5)])
def test_a_mean_on_its_limit_seldom_passes_at_any_number_of_rows(rows, lost, won):
    assert within(betting.passes(on_the_limit(rows, lost, won), DELTA).mean(), 3000)


def test_a_t_bound_fails_that_test_where_the_cheap_model_is_never_the_better():
    slack = on_the_limit(150, 0.02, 0)
    low = slack.mean(axis=1) - stats.t.ppf(1 - DELTA, 149) * slack.std(axis=1, ddof=1) / 150**0.5
    assert not within((low > 0).mean(), 3000)


def test_a_clear_lead_passes_nearly_as_often_as_by_a_normal_bound():
    slack = on_the_limit(350, 0.08, 0.08) + 0.05
    normal = slack.mean(axis=1) > 1.645 * slack.std(axis=1) / 350**0.5
    assert betting.passes(slack, DELTA).mean() > 0.9 * normal.mean() > 0.6


def draws(values):
    return betting.Draws(values, np.ones(len(values)), [(-1, 1), (1, 1)], (-1, 1))


def test_each_end_of_a_range_covers_and_agrees_with_the_test_at_the_limit():
    luck = np.random.default_rng(0).random((600, 120))
    samples = list(map(draws, 1.0 * (luck > 0.98) - (luck < 0.06)))  # the mean is −0.04
    found = betting.ranges(samples, [-0.08] * 600, DELTA)
    low, high = np.transpose([(ends.low, ends.high) for ends in found])
    assert within((low > -0.04).mean(), 600) and within((high < -0.04).mean(), 600)
    passed = betting.passes(np.array([sample.slack(-0.08) for sample in samples]), DELTA)
    assert ((low >= -0.08) == passed).all() and 0.1 < passed.mean() < 0.9


def test_the_rows_needed_pass_about_four_times_in_five():
    random = np.random.default_rng(0)
    pilot = np.resize([-1, 0.25, 0.25, 0.25, 0.5], 100)
    rows = round(100 * betting.times_needed(pilot, DELTA))
    assert 0.75 < betting.passes(random.choice(pilot, (1000, rows)), DELTA).mean() < 0.9
    assert betting.times_needed(-pilot, DELTA) is None


ACTIONS = ("small", "medium", "large")
CASCADE = (
    Stage(
        run=("small",),
        stop_if=Condition(signal="small.margin", test=">", value=0.5),
        answer="small",
    ),
    Stage(answer="large"),
)


def policy(*stages, drawn=None, share=0.5):
    draw = [Stage(stop_if=Lottery(share=share), answer=drawn)] if drawn else []
    return Policy([*draw, *stages], ACTIONS, Weights(1, 0.7, 0.3))


def rows_of(table):
    outcomes = load_outcomes(table, abstain=False)
    return Rows(outcomes, readable_signals(outcomes))


@given(
    st.integers(0, 1000),
    st.sampled_from([CASCADE, (Stage(answer="small"),), (Stage(answer="large"),)]),
    st.sampled_from([None, *ACTIONS]),
    st.sampled_from(ACTIONS),
    st.floats(-1, 2),
)
def test_no_draw_within_the_caps_is_worse_than_its_worst_case(seed, stages, drawn, against, limit):
    """The one premise of the betting test, for every figure and from both sides."""
    random = np.random.default_rng(seed)
    extremes = {
        f"{a}.{f}": random.integers(2, size=200) for a in ACTIONS for f in ("correct", "risk")
    }
    costs = {f"{a}.cost": random.integers(2, size=200) * random.uniform(1, 9) for a in ACTIONS}
    known = {"small.margin": random.random(200), "group": random.integers(150, size=200)}
    rows = rows_of(pd.DataFrame(extremes | costs | known))
    worst = WorstCase.of(rows.outcomes, priced=rows.outcomes)
    evidence = Evidence.of(
        policy(*stages, drawn=drawn, share=random.uniform(0.1, 0.9)), rows, worst
    )
    for figure, floor in (("accuracy_change", limit), ("gain", limit), ("bill_share", -abs(limit))):
        found = evidence.draws(figure, against)
        assert min(found.slack(floor).min(), found.negated().slack(-floor).min()) >= -1 - 1e-6


@pytest.fixture(scope="module")
def sizes():
    rows = rows_of(
        simulated.three_sizes(600, 0)[[f"{a}.{f}" for a in ACTIONS for f in ("correct", "cost")]]
    )
    return rows, WorstCase.of(rows.outcomes, priced=rows.outcomes)


def test_the_first_rung_that_fails_ends_the_test(sizes):
    safe, unsafe = (
        policy(Stage(answer="medium"), drawn="large", share=0.8),
        policy(Stage(answer="small")),
    )
    goal = Goal.of("max_drop", 0.05, "large")
    assert rungs_passed([safe, safe, unsafe, safe], goal, *sizes, DELTA) == 2
    assert rungs_passed([unsafe, safe], goal, *sizes, DELTA) == 0


def test_a_second_constraint_is_one_more_entry(sizes):
    ladder = [policy(Stage(answer="medium"), drawn="large", share=s) for s in (0.3, 0.6, 0.9)]
    budget = Goal.of("budget", 0.8, "large")
    floor = Constraint(figure="accuracy_change", against="large", limit=-0.07)
    both = budget.model_copy(update={"constraints": (*budget.constraints, floor)})
    assert rungs_passed(ladder, budget, *sizes, DELTA) == 2
    assert [rungs_passed([rung], both, *sizes, DELTA) for rung in ladder] == [0, 1, 0]


def with_texts(table):
    """Its texts then settle the split, whatever else is changed."""
    return table.assign(**{"input.text": table.index.map("question {}".format)})


@pytest.mark.parametrize(
    "asked", [{"max_drop": 0.05, "baseline": "large"}, {"budget": 0.5, "baseline": "large"}, {}]
)
def test_nothing_in_a_held_out_row_moves_the_ladder_or_its_caps(asked):
    table = simulated.three_sizes(500, 0)
    before = harness.fit(with_texts(table), abstain=False)
    held_out = ~table.index.isin(before.learning)
    table.loc[held_out] = (simulated.three_sizes(500, 1) * 0.9)[held_out]
    after = harness.fit(with_texts(table), abstain=False)

    def frozen(split):
        rows, ladder = (
            split.shortlist(floor="large" if "max_drop" in asked else None).rows,
            harness.choose(split, **asked).ladder,
        )
        return [[stage.model_dump_json() for stage in rows.policy(rung).stages] for rung in ladder]

    assert frozen(before) == frozen(after) and before.worst == after.worst


def false_share(world, rows, runs):
    asked, table = certificate_worlds.WORLDS[world]
    false = 0
    for seed in range(runs):
        chosen = harness.choose(harness.fit(table(rows, seed), abstain=not asked), **asked)
        if chosen.certified:
            false += not asked or certificate_worlds.breaks(
                chosen.policy, chosen.goal, certificate_worlds.population(world)
            )
    return false / runs


def test_many_close_models_are_seldom_certified_falsely_unless_the_tested_rows_pick(monkeypatch):
    world = "20 models just miss the floor"
    assert within(false_share(world, 500, 100), 100)
    monkeypatch.setattr(
        choice.SplitTable, "held_out", property(lambda table: table.rows.take(table.learning))
    )
    assert false_share(world, 500, 20) > 0.2


def test_groups_are_seldom_certified_falsely_unless_their_rows_count_as_independent(monkeypatch):
    world = "groups, of which the large are hard"
    assert within(false_share(world, 300, 60), 60)
    asked, table = certificate_worlds.WORLDS[world]
    monkeypatch.setitem(
        certificate_worlds.WORLDS,
        world,
        certificate_worlds.World(asked, lambda *a, **k: table(*a, **k).drop(columns="group")),
    )
    assert not within(false_share(world, 300, 60), 60)


def test_a_gain_that_just_equals_its_price_is_seldom_certified_unless_the_test_is_lenient(
    monkeypatch,
):
    world = "a signal that just pays its price"
    assert within(false_share(world, 600, 30), 30)
    monkeypatch.setattr(betting, "passes", lambda slack, delta: slack.mean(axis=1) > -0.05)
    assert not within(false_share(world, 600, 30), 30)


def test_a_lucky_baseline_seldom_gives_a_false_budget_unless_each_spends_all_of_delta(monkeypatch):
    world = "eight, each dearer when it is right"
    assert within(false_share(world, 500, 80), 80)
    monkeypatch.setattr(choice, "chances_to_lead", lambda correct: np.ones(correct.shape[1]))
    assert not within(false_share(world, 500, 80), 80)


def test_long_tailed_costs_seldom_break_a_budget_unless_the_ladder_goes_untested(monkeypatch):
    world = "costs shared by a group"
    assert within(false_share(world, 500, 40), 40)
    monkeypatch.setattr(betting, "passes", lambda slack, delta: np.ones(len(slack), bool))
    assert not within(false_share(world, 500, 40), 40)


def test_a_model_that_was_free_in_the_learning_rows_is_not_taken_to_be_free():
    table = with_texts(simulated.long_tailed(500, 0, sigma=0)).assign(**{"small.cost": 0.0})
    table.loc[np.setdiff1d(table.index, harness.fit(table).learning)[:3], "small.cost"] = 500
    assert not regime.select(table, budget=0.4).certified


def test_a_mix_takes_turns_where_a_text_recurs_or_is_not_given_also_row_by_row():
    table = simulated.close(600, 0, models=1, behind=0.1)
    texts = table.index.map("question {}".format)
    keyed, turning = (
        regime.select(table.assign(**{"input.text": given}), max_drop=0.05).controller
        for given in (texts, texts.where(table.index % 20 > 0, "go on"))
    )
    assert (keyed.signals, turning.signals) == (("input.text",), ())
    for controller in (keyed, turning):
        whole = controller.decide(table).tolist()
        assert len(set(whole)) == 2 and whole == controller.decide(table).tolist()
        assert whole == [controller.decide(table[row : row + 1])[0] for row in table.index]
        assert whole == [controller.step({}).answer for _ in table.index]


def test_a_cost_above_its_cap_is_counted_in_full_and_said(cli, tmp_path):
    table = with_texts(simulated.long_tailed(600, 0, sigma=0.1))
    dear = np.setdiff1d(table.index, harness.fit(table).learning)[:3]
    plain = regime.select(table, budget=0.5)
    table.loc[dear, "small.cost"] = 30
    table.to_csv(tmp_path / "table.csv", index=False)
    _, printed, _ = cli("select", tmp_path / "table.csv", "--budget", "50%", "--out", tmp_path)
    before, after = (
        plain.controller.certificate,
        regime.Controller.load(tmp_path / "controller.json").certificate,
    )
    assert after.caps == pytest.approx(before.caps) and after.over_cap >= 3
    assert after.rows == 360
    assert f"{after.over_cap} of the {after.rows}" in printed


def test_by_weights_only_a_controller_that_never_saw_the_tested_rows_is_certified():
    clear, faint = (
        controller_of(harness.choose(harness.fit(simulated.cascade(rows, 0))))
        for rows in (1000, 100)
    )
    assert (clear.certificate.status, clear.certificate.rows) == ("holds", 600)
    assert [check.against for check in clear.certificate.checks] == list(clear.actions)
    assert faint.family != "fixed" and faint.certificate.rows_needed > 100
    assert (faint.certificate.status, faint.certificate.rows) == ("unknown", 0)
