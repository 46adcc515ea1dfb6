"""Joining logs into a table, whatever wrote them."""

import numpy as np
import pandas as pd
import pytest
from support.import_fixtures import LOGS
from support.printed import numbers_in

from regime.errors import InputError
from regime.importers.assembly import WARNING, Log, assemble
from regime.importers.coverage import check_coverage

pytest_plugins = ["support.import_fixtures"]


def log(name, correct=(1, 0), dollars=False, **columns):
    records = pd.DataFrame({"correct": correct, **columns}).rename(index=str)
    return Log(name, records, dollars=dollars)


TOKENS = {"input_tokens": 100, "output_tokens": 10}


@pytest.mark.parametrize(
    ("own", "costs", "prices", "dollars", "large", "unit"),
    [
        ({}, {"a": 2, "b": 10}, {}, None, 5, None),
        ({}, {"a": 2, "b": 10}, {}, True, 5, 2),
        (TOKENS, {}, {"a": (1, 10), "b": (5, 50)}, None, 5, 2e-4),
        (TOKENS, {}, {"a": (1, 10), "b": (5, 50)}, False, 5, None),
        (TOKENS, {"a": 0}, {"b": (5, 50)}, None, 1, 1e-3),
        (TOKENS, {"a": 200}, {"b": (5, 50)}, None, 5, None),
        (TOKENS, {"a": 2e-4}, {"b": (5, 50)}, True, 5, 2e-4),
        ({"cost": 3}, {}, {}, None, 1, None),
        ({"cost": 3}, {}, {}, True, 1, 3),
        ({"cost": 2e-4, "dollars": True, **TOKENS}, {}, {"b": (5, 50)}, None, 5, 2e-4),
        ({"cost": 2e-4, "dollars": True}, {"a": 1, "b": 5}, {}, None, 5, None),
    ],
)
def test_costs_are_scaled_and_a_unit_is_kept_only_for_dollars(
    own, costs, prices, dollars, large, unit
):
    table, said = assemble([log("a", **own), log("b", **own)], costs, prices, dollars=dollars)
    assert table["b.cost"].tolist() == pytest.approx([large] * 2)
    assert table.get("cost_unit", [None])[1 if unit else 0] == pytest.approx(unit)
    assert any("A cost of 1 is $" in line for line in said) == bool(unit)
    assert said[-1].startswith(WARNING) == (costs == {"a": 200})  # a price beside an unknown unit


def test_a_missing_cost_is_never_taken_for_free():
    with pytest.raises(InputError, match=r"b: has no cost.*--cost b=COST"):
        assemble([log("a", cost=1), log("b")], {}, {})
    with pytest.raises(InputError, match="b: 1 inputs, such as '1', have no cost"):
        assemble([log("a", cost=1), log("b", cost=[1, None])], {}, {})


def test_a_cascades_own_log_is_refused_unless_its_hard_inputs_are_the_subject():
    random = np.random.default_rng(0)
    confidence = random.random(300)
    small = log("small", 1.0 * (random.random(300) < confidence))
    large = log("large", np.where(confidence < 0.4, 1.0, np.nan))
    with pytest.raises(InputError, match=r"not missing by chance: small scores 0\.\d\d on"):
        assemble([small, large], {}, {})
    table, said = assemble([small, large], {}, {}, partial=True)
    assert len(table) == (confidence < 0.4).sum() and "not missing by chance" in said[-2]


def test_a_model_that_costs_the_others_their_rows_is_named_and_can_be_left_out():
    logs = [log("a", [1, 0] * 50), log("b", [1] * 100), log("c", [1] * 30)]
    table, said = assemble(logs, {}, {})
    assert len(table) == 30
    problem, _, remedy = said[-1].partition("--without c")
    assert "c has" in problem and numbers_in(problem)[:2] == [30, 100]
    assert numbers_in(remedy) == [100]
    assert len(assemble(logs, {}, {}, without=["c"])[0]) == 100


def test_rows_that_are_missing_by_chance_are_hardly_ever_refused():
    random, refusals = np.random.default_rng(0), 0
    for _ in range(200):
        scores = pd.DataFrame({"a": 1.0 * (random.random(200) < 0.8), "b": 1.0})
        scores.loc[random.random(200) < random.uniform(0.05, 0.8), "b"] = np.nan
        refusals += len(check_coverage(scores, {"b": "b"}, partial=True)) == 2
    assert refusals <= 2


@pytest.mark.parametrize(
    ("pattern", "right"),
    [
        ("lm-eval/choice/small/samples*", "lm-eval"),
        ("lm-eval/choice/small/results*", "lm-eval"),
        ("inspect/graded/*.eval", "inspect"),
        ("inspect/twice/*.json", "inspect"),
        ("lm-eval/group/small", "lm-eval"),
        ("promptfoo/results.json", "promptfoo"),
        ("promptfoo/results.jsonl", "promptfoo"),
    ],
)
def test_another_tools_file_is_named_with_the_command_that_reads_it(pattern, right, refused):
    path = next(LOGS.glob(pattern))
    for command in {"lm-eval", "inspect", "promptfoo", "long", "wide"} - {right}:
        (error,) = refused(command, path).splitlines()
        assert path.name in error and f"Read it with: regime import {right} " in error


def test_a_file_being_read_is_not_overwritten(cli, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,0\n")
    for command, source in (("wide", tmp_path / "t.csv"), ("long", tmp_path)):
        code, _, errors = cli("import", command, source, "--out", tmp_path / "t.csv")
        assert code == 2 and "another --out" in errors
