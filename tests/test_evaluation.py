"""A stored controller on a new table, and on rows that it was made from."""

import json

import numpy as np
import pandas as pd
import pytest
from support import harness, simulated
from support.printed import numbers_in

import regime
from regime.selection.evaluation import fingerprints
from regime.selection.verdict import controller_of

TABLE, FRESH = simulated.priced(1500, 0, 0.15, 0.9), simulated.priced(4000, 1, 0.1, 0.9)


def selected(table, **asked):
    return controller_of(harness.choose(harness.fit(table, abstain=not asked), **asked))


@pytest.fixture(scope="module")
def controller():
    return selected(TABLE, max_drop=0.08, cost_unit=1e-4)


def test_evaluating_gives_the_bill_of_a_walk_and_checks_the_stored_goal(controller, cli, tmp_path):
    controller.save(path := tmp_path / "controller.json")
    shuffled = FRESH[FRESH.columns[::-1]].assign(**{"other.correct": 1, "other.cost": 1})
    found, walked = regime.evaluate(path, shuffled).to_dict(), harness.walk(controller, FRESH)
    assert (found["accuracy"], found["cost"]) == pytest.approx(
        walked[["correct", "cost"]].mean().tolist(), rel=0.02
    )
    assert found["certified"] and found["goal"]["limit"] == 0.08 and found["cost_unit"] == 1e-4
    assert (found["n"], found["seen"], found["certificate"]["status"]) == (4000, 0, "holds")
    assert any("other" in note for note in found["notes"])

    FRESH.assign(**{"small.correct": 0}).to_csv(tmp_path / "worse.csv", index=False)
    code, printed, _ = cli(
        "evaluate", path, tmp_path / "worse.csv", "--out", tmp_path, "--require-certified"
    )
    written = json.loads((tmp_path / "evaluation.json").read_text())
    assert (code, written["certificate"]["status"]) == (1, "fails") and "misses its goal" in printed
    with pytest.raises(regime.InputError, match=r"large\.correct: missing"):
        regime.evaluate(path, shuffled.drop(columns="large.correct"))


def test_evaluating_under_weights_converts_between_the_tables_cost_units():
    controller = controller_of(
        harness.choose(harness.fit(simulated.three_sizes(300, 0)), cost_unit=0.001)
    )
    fresh = simulated.three_sizes(500, 1)
    in_dollars = fresh.assign(**(fresh.filter(like=".cost") / 1000), cost_unit=1)
    one, other = (regime.evaluate(controller, own).to_dict() for own in (fresh, in_dollars))
    assert one["certified"] and one["goal"] is None and other["gain"] == pytest.approx(one["gain"])
    assert one["loss"] == pytest.approx(harness.mean_loss(harness.walk(controller, fresh)))


def test_no_difference_on_a_few_rows_is_no_proof_of_none(controller):
    alike = FRESH.head(40).assign(**{"small.correct": FRESH["large.correct"]})
    found = regime.evaluate(controller, alike).to_dict()["goal"]["accuracy_change"]
    assert found["low"] < found["estimate"] == 0 < found["high"]


def test_a_mix_is_described_by_its_shares_and_not_by_one_draw():
    flat = {"small.cost": 1, "large.cost": 10}
    seen, new = (own.assign(**flat).drop(columns="small.margin") for own in (TABLE, FRESH))
    mix = selected(seen, budget=0.4)
    found, draw = regime.evaluate(mix, new.head(1007)).to_dict(), mix.policy.lottery.share
    assert mix.family == "mix" and found["certified"]
    assert sorted(found["shares"].values()) == pytest.approx(sorted([draw, 1 - draw]))
    assert found["cost"] == pytest.approx(found["shares"]["small"] + 10 * found["shares"]["large"])


def test_a_tables_own_abstain_is_not_replaced_when_evaluating():
    own = TABLE.head(300).assign(**{"abstain.correct": 0.8, "abstain.cost": 1.0})
    with pytest.raises(regime.InputError, match=r"abstain\.correct: missing"):
        regime.evaluate(selected(own, budget=0.4), FRESH)


def told_by(by, rows, seed):
    """A table whose rows only one thing tells apart. A new one reuses the ids."""
    random = np.random.default_rng(seed)
    table = simulated.topical(rows, seed, 0.01).assign(**{"small.cost": 1, "large.cost": 10})
    text = [f"question {number}" for number in random.integers(10**9, size=rows)]
    named = {
        "id": [f"q{row}" for row in range(rows)],
        "text": text,
        "numbers": random.random(rows),
    }[by]
    return table.assign(
        **{{"id": "id", "text": "input.text", "numbers": "small.margin"}[by]: named}
    )


@pytest.fixture(scope="module", params=["id", "text", "numbers"])
def made(request):
    table = told_by(request.param, 600, 0)
    return request.param, table, selected(table, max_drop=0.08, baseline="large")


def test_its_own_rows_certify_nothing_however_they_are_saved(made, cli, tmp_path):
    _, table, controller = made
    controller.save(path := tmp_path / "controller.json")
    for rows in (table, table.sample(450, random_state=0)[table.columns[::-1]]):
        rows.to_csv(tmp_path / "own.csv", index=False)
        code, printed, _ = cli(
            "evaluate", path, tmp_path / "own.csv", "--out", tmp_path, "--require-certified"
        )
        assert code == 1 and "certify nothing" in printed and "Certified." not in printed


def test_new_rows_are_not_taken_for_its_own(made):
    by, _, controller = made
    found = regime.evaluate(controller, told_by(by, 600, 1)).to_dict()
    assert (found["n"], found["seen"], found["certified"]) == (600, 0, True)


def test_of_a_table_that_has_grown_only_the_new_rows_count(made):
    by, table, controller = made
    new = told_by(by, 1000, 1).tail(400)
    found = regime.evaluate(controller, pd.concat([new, table])).to_dict()
    assert (found["n"], found["seen"]) == (400, 600)
    assert numbers_in(found["notes"][0])[:2] == [600, 1000]
    assert found["accuracy"] == pytest.approx(
        regime.evaluate(controller, new).to_dict()["accuracy"]
    )


def test_its_own_questions_in_other_words_certify_nothing():
    table, new = (told_by("text", 600, seed) for seed in (0, 1))
    controller = selected(table, max_drop=0.08, baseline="large")

    def reworded(rows):
        asked = (
            "Quick "
            + rows["input.text"]
            + np.where(rows.index % 10, "?", rows.index.map(" no{}".format))
        )
        return regime.evaluate(controller, rows.assign(**{"input.text": asked, "id": -rows.index}))

    assert reworded(table).to_dict()["seen"] == 600 and not reworded(table).certified
    assert reworded(new).certified


def test_a_table_too_large_to_remember_whole_is_still_recognised(monkeypatch):
    monkeypatch.setattr(fingerprints, "_MOST_HASHES", 100)
    table, new = (told_by("numbers", 600, seed) for seed in (0, 1))
    controller = selected(table, max_drop=0.08, baseline="large")
    assert not regime.evaluate(controller, table.sample(300, random_state=0)).certified
    assert regime.evaluate(controller, new).to_dict()["n"] == 600
    assert 50 < regime.evaluate(controller, pd.concat([table, new])).to_dict()["n"] < 150
