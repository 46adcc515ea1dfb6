"""Controllers of several steps."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import harness, simulated

from regime import Controller, InputError
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Goal
from regime.runtime.pricing import Weights, spent
from regime.selection.candidates import Pick
from regime.selection.crossfit import CrossFit
from regime.selection.verdict import controller_of

FRESH = simulated.three_sizes(400, 1)


@pytest.fixture(scope="module")
def split():
    return harness.fit(simulated.three_sizes(700, 1))


@pytest.fixture(scope="module")
def thresholds(split):
    return controller_of(harness.choose(split))


@pytest.fixture(scope="module")
def learned(split):
    shortlist = split.shortlist()
    chain = [[r.needs for r in own] for own in shortlist.chains].index(
        [("small",), ("small", "medium")]
    )
    plan = CrossFit(shortlist, Weights(), 0).plan(chain)
    return Controller(ControllerFile.of(shortlist.rows.policy(Pick(plan, Weights())), plan.family))


@pytest.fixture(params=["thresholds", "learned"])
def chain(request):
    return request.getfixturevalue(request.param)


def test_small_then_medium_then_large_is_found_and_printed_as_rules(split, thresholds):
    choice = harness.choose(split)
    assert (choice.pick.plan.name, choice.certified) == (
        "threshold_chain@small>medium",
        True,
    )
    assert [rule.split(" > ")[0] for rule in thresholds.rules] == [
        "run small",
        "if small.margin",
        "run medium",
        "if medium.margin",
        "otherwise: large",
    ]


def test_each_row_pays_only_for_its_own_path(chain):
    walked = harness.walk(chain, FRESH)
    assert (
        set(walked["cost"]) >= {1, 5, 15} and harness.mean_loss(walked) < 0.23
    )  # one step loses 0.25


def test_stepping_deciding_and_loading_agree_even_with_missing_values(chain, tmp_path):
    chain.save(tmp_path / "controller.json")
    loaded, holed = Controller.load(tmp_path / "controller.json"), FRESH.copy()
    holed.loc[::7, "small.margin"], holed.loc[::5, "medium.margin"] = np.nan, np.inf
    decided = chain.decide(holed).tolist()
    assert (
        harness.walk(loaded, holed)["action"].tolist() == loaded.decide(holed).tolist() == decided
    )
    assert [
        loaded.decide_one(row) for row in holed.to_dict("records")
    ] == decided and loaded.id == chain.id


def test_step_ignores_the_signals_of_a_source_that_has_not_run(thresholds):
    signals = {"small.margin": 0, "medium.margin": "unreadable"}
    assert thresholds.step(signals, []) == ("small", None)
    assert thresholds.step(signals, ["small"]) == ("medium", None)
    assert thresholds.step({"small.margin": 1}, ["small"]) == (None, "small")
    with pytest.raises(InputError, match=r"medium\.margin: missing"):
        thresholds.step({"small.margin": 0}, ["small", "medium"])


def test_steps_limits_the_decisions(split, thresholds):
    assert (controller_of(harness.choose(split, steps=1)).steps, thresholds.steps) == (1, 2)


def test_a_decision_may_start_from_two_models_that_agree():
    random = np.random.default_rng(0)
    one, other = random.random((2, 700)) < 0.8
    table = pd.DataFrame(
        {"tiny.correct": 0.1, "a.correct": one, "b.correct": other, "large.correct": 0.97}
    )
    costs = {"tiny.cost": 0.4, "a.cost": 0.5, "b.cost": 0.5, "large.cost": 4}
    choice = harness.choose(harness.fit(table.assign(**costs, **{"a+b.agree": one & other})))
    assert controller_of(choice).sources == ("a", "b") and choice.certified


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: stored["stages"].pop(),
        lambda stored: stored["stages"][0].update(run=[]),
        lambda stored: stored["stages"][0].update(answer="nobody"),
        lambda stored: stored["stages"][0].update(stop_if=stored["stages"][1]["stop_if"]),
        lambda stored: stored.update(goal=Goal.of("budget", 0.4, "nobody").model_dump()),
        lambda stored: stored["stages"][1].update(stop_if={"share": 0.5}),
        lambda stored: stored["certificate"].update(status="surely"),
    ],
)
def test_a_damaged_chain_is_refused(thresholds, damage, tmp_path):
    damage(stored := thresholds.to_dict())
    (path := tmp_path / "controller.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="damaged"):
        Controller.load(path)


@given(st.lists(st.tuples(st.floats(0, 100), st.booleans()), min_size=1, max_size=6), st.data())
def test_every_source_is_paid_for_once(sources, data):
    cost, ran = map(np.array, zip(*sources, strict=True))
    action = data.draw(st.integers(0, len(cost) - 1))
    expected = sum(cost[source] for source in {action, *np.flatnonzero(ran)})
    assert spent(cost[None], ran, np.array([action]))[0] == pytest.approx(expected)
