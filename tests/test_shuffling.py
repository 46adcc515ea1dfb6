"""No order of a table's rows biases the split or the bets, and grading it again moves no row."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom
from support import harness

import regime
from regime.table.outcomes import load_outcomes

ROWS = 200
NUMBERS = np.arange(ROWS)
TOPICS = np.where(NUMBERS < ROWS / 2, "law", "art")
GOAL = {"max_drop": 0.03, "baseline": "large"}


def graded(small):
    costs = {"small.cost": 1.0, "large.cost": 10.0}
    return pd.DataFrame({"small.correct": 1.0 * small, "large.correct": 1.0, **costs})


def drawn(seed):
    return graded(np.random.default_rng(seed).random(ROWS) < 0.7)


def sorted_scores(seed):
    """Soft grades, so that no two tables are the same."""
    return graded(np.sort(np.random.default_rng(seed).random(ROWS)))


def learned_ids(table):
    split = harness.fit(table)
    return set(split.outcomes.ids[split.learning])


@pytest.mark.parametrize(
    "added",
    [
        {},
        {"id": NUMBERS + 1000},
        {"id": [f"q{10 * number:05}-v2" for number in NUMBERS]},
        {"id": [f"{topic}-{at % 100}" for at, topic in enumerate(TOPICS)], "input.topic": TOPICS},
        {"group": [f"user {number // 2}" for number in NUMBERS]},
        {"input.row": NUMBERS},
    ],
)
def test_no_place_in_a_sorted_table_is_always_learned_from_or_bet_on_early(added):
    tables = [load_outcomes(sorted_scores(seed).assign(**added)).by_id() for seed in range(25)]
    for purpose in ("split", "bets"):
        ranks = np.array([table.shuffled(purpose) for table in tables])
        early = (ranks < ranks.max() / 2).mean(axis=0)
        assert early.min() > 0.1
        assert early.max() < 0.9


@pytest.mark.parametrize("rows", [200, pytest.param(650, marks=pytest.mark.slow)])
def test_a_sorted_table_of_right_and_wrong_keeps_the_guarantee(rows):
    """Such a table is one count, so the chance of a false certificate is a sum, with no sampling."""
    loss = 0.031
    false = 0.0
    for wrong in range(int(rows * loss) + 1):
        table = harness.fit(graded(np.arange(rows) >= wrong), abstain=False)
        choice = harness.choose(table, **GOAL)
        on_small = harness.point(choice).shares["small"]
        if choice.certified and on_small * loss > GOAL["max_drop"]:
            false += binom.pmf(wrong, rows, loss)
    assert false <= 0.05


def test_evaluating_a_table_whose_right_rows_would_be_bet_on_first_certifies_nothing():
    controller = regime.select(graded(np.ones(400)), **GOAL).controller
    fixed_order = np.random.default_rng(0).permutation(600)
    fresh = graded(fixed_order < 583).assign(id=np.arange(600) + 1000)
    assert not regime.evaluate(controller, fresh).to_dict()["certified"]


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "telling",
    [
        {"input.text": [f"Question {number}" for number in NUMBERS]},
        {"small.answer": [f"Answer {number}" for number in NUMBERS]},
        {"small.margin": RANDOM.random(ROWS)},
        {"small.cost": RANDOM.random(ROWS)},
        {"id": [RANDOM.bytes(8).hex() for _ in NUMBERS]},
        {"id": RANDOM.choice(10**9, ROWS, replace=False)},
        {"group": [RANDOM.bytes(8).hex() for _ in NUMBERS]},
    ],
)
def test_grading_again_moves_no_row_that_can_be_told_apart(telling):
    before = drawn(0).assign(**telling)
    after = drawn(1).assign(**telling, **{"small.risk": RANDOM.random(ROWS)})
    assert learned_ids(before) == learned_ids(after)


def test_rows_that_are_alike_trade_places_only_with_each_other():
    unique = NUMBERS[:120]
    answers = {"small.answer": [*(f"Answer {number}" for number in unique), *["No"] * 80]}
    moved = learned_ids(drawn(0).assign(**answers)) ^ learned_ids(drawn(1).assign(**answers))
    assert moved
    assert min(map(int, moved)) > len(unique)


def test_a_row_that_recurs_in_many_tables_is_not_always_learned_from():
    traffic = drawn(0).assign(id=NUMBERS, **{"small.margin": RANDOM.random(ROWS)})
    learned = [learned_ids(traffic.drop(index=left_out)) for left_out in range(12)]
    assert not set.intersection(*learned)
