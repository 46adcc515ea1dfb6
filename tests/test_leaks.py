import numpy as np
import pandas as pd
import pytest
from support import simulated

from regime.report.notes.costs import cost_warning
from regime.runtime.pricing import Weights
from regime.table.outcomes import cost_imbalance, load_outcomes

ROWS = 400
TABLE = simulated.noise(ROWS, 0)
RANDOM = np.random.default_rng(1)
DIRECT, DEFER = TABLE["direct.correct"], TABLE["defer.correct"]
SECONDS = 1.7e9 + RANDOM.integers(1, 9000, ROWS).cumsum()
TIMES = pd.to_datetime(SECONDS, unit="s")


def loaded(columns, shuffled=True):
    table = TABLE.assign(**columns)
    return load_outcomes(table.sample(frac=1, random_state=0) if shuffled else table)


CLOCKS = {
    "timestamps": TIMES,
    "zoned": TIMES.tz_localize("UTC"),
    "dates": TIMES.date,
    "american": TIMES.strftime("%m/%d/%Y %I:%M %p"),
    "http": TIMES.strftime("%a, %d %b %Y %H:%M:%S GMT"),
    "digits": TIMES.strftime("%Y%m%d").astype(int),
    "seconds, some unknown": np.where(np.arange(ROWS) % 9, SECONDS, 0),
    "milliseconds": SECONDS * 1000,
    "counter": np.arange(ROWS),
    "counter in tens": 1000 + 10 * np.arange(ROWS),
    "sampled counter": RANDOM.choice(5 * ROWS, ROWS, replace=False),
}


@pytest.mark.parametrize("kind", CLOCKS)
def test_a_clock_is_left_out_of_a_shuffled_table(kind):
    outcomes = loaded({"input.when": CLOCKS[kind]})
    (note,) = outcomes.notes
    assert "input.when" not in outcomes.signals and "input.when" in note and "hour" in note


def test_a_clock_is_known_by_its_name_or_by_keeping_step_with_another():
    outcomes = loaded({"prior.created_at": SECONDS - SECONDS[0], "input.spent": np.sqrt(SECONDS)})
    assert outcomes.priors.columns.empty and "input.spent" not in outcomes.signals


ORDINARY = {
    "hour": TIMES.hour,
    "weekday": TIMES.day_name(),
    "tokens": RANDOM.integers(0, 10**6, ROWS),
    "bytes": RANDOM.integers(10**9, 3 * 10**9, ROWS),
    "version": RANDOM.choice(["1.2.10", "2.0.11", "gpt-4o-2024-08-06"], ROWS),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_signal_is_kept_beside_a_clock(name):
    outcomes = loaded({f"input.{name}": ORDINARY[name], "input.when": TIMES})
    assert f"input.{name}" in outcomes.signals and f"input.{name}" not in " ".join(outcomes.notes)


def test_a_coarse_clock_is_left_out_or_named():
    month = np.arange(120) // 20 + 1
    table = pd.DataFrame({"a.correct": 1, "b.correct": 1, "id": range(120)})
    outcomes = load_outcomes(table.assign(**{"input.cohort": 2024_00 + month, "input.week": month}))
    notes = " ".join(outcomes.notes)
    assert list(outcomes.signals) == ["input.week"]
    assert "input.cohort (months)" in notes and "input.week (the rows are sorted by it)" in notes


def test_a_signal_that_sorts_the_table_and_a_declared_category_are_kept_and_named():
    outcomes = load_outcomes(TABLE.sort_values("input.length").assign(**{"input.row": range(ROWS)}))
    assert "input.length" in outcomes.signals and "input.length (the rows are" in outcomes.notes[1]
    outcomes = loaded({"input.day": pd.Categorical(TIMES.date)})
    assert "input.day" in outcomes.signals and "Kept" in outcomes.notes[0]


WINNER = np.where(DIRECT == DEFER, RANDOM.integers(0, 2, ROWS), DEFER)
LEAKS = {
    "input.pick": (np.where(DIRECT >= DEFER, "direct", "defer"), "where defer beats direct"),
    "input.choice": (WINNER, "which action wins"),
    "input.gap": (DEFER - DIRECT + 0.1 * RANDOM.normal(size=ROWS), "beats"),
    "input.grade": (np.where(DEFER, "pass", "fail"), "defer.correct"),
    "direct.matches": (DIRECT == DEFER, "score the same"),
    "input.best_model": (RANDOM.choice(["direct", "defer"], ROWS), "is named like"),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_signal_that_gives_the_outcome_away_is_named_once(name):
    values, cause = LEAKS[name]
    (note,) = loaded({name: values}).notes
    assert note.startswith(name) and cause in note


def test_an_agreement_that_pays_for_both_calls_is_no_leak():
    assert loaded({"defer+direct.agree": DIRECT == DEFER}).notes == ()


@pytest.mark.parametrize("name", ["gpt-3.5-turbo", "vendor.big-2.1", "qwen2.5-7b_score"])
def test_a_models_name_is_no_free_probe(name):
    outcomes = loaded({name: DEFER})
    (note,) = outcomes.notes
    assert outcomes.probes == () and name not in outcomes.signals and name in note


def test_a_declared_source_keeps_a_signal_that_starts_with_a_digit():
    columns = {
        "gpt-4.cost": 2,
        "gpt-4.5shot": RANDOM.random(ROWS),
        "gpt-4.1.margin": RANDOM.random(ROWS),
    }
    outcomes = loaded(columns)
    assert outcomes.probes == ("gpt-4", "gpt-4.1") and "gpt-4.5shot" in outcomes.signals
    assert outcomes.source_cost[0, -2:].tolist() == [2, 0]


def test_a_nested_signal_costs_what_its_source_does_unless_it_has_its_own_cost():
    nested = {"defer.eval.score": RANDOM.random(ROWS)}
    outcomes = loaded(nested)
    assert outcomes.source_cost[0, -1] == 2.3 and "defer.eval_score" in outcomes.notes[0]
    outcomes = loaded(nested | {"defer.eval.cost": 0.1})
    assert outcomes.source_cost[0, -1] == 0.1 and outcomes.notes == ()


def test_a_warning_about_the_scale_of_costs_offers_the_goals():
    warning = cost_warning(cost_imbalance(load_outcomes(TABLE), Weights(cost=1e-5)))
    assert "--max-drop" in warning and "--budget" in warning
