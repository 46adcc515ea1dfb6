import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import simulated

from regime import InputError
from regime.runtime.pricing import Weights
from regime.table.columns import Columns
from regime.table.loss import Losses
from regime.table.outcomes import CostImbalance, cost_imbalance, load_outcomes

CLEAN = pd.DataFrame(
    {
        "id": ["007", "1.10", "NA", "1,5"],
        "direct.correct": [1, 0, 1, 0],
        "direct.cost": [1.0, 1.25, 1.0, 0.5],
        "defer.correct": [1, 1, 0, 1],
        "direct.margin": [0.125, np.nan, -0.5, 0.75],
        "input.text": ["café; crème", 'a "quoted", line\nbreak', "naïve – so", "plain"],
    }
)
CSV = CLEAN.to_csv(index=False)


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        CLEAN.to_excel(writer, index=False, startrow=2, startcol=1)
        writer.sheets["Sheet1"]["A1"] = "Results"
    return buffer.getvalue()


SAVED = {
    "plain.csv": CSV.encode(),
    "tabs.tsv": CLEAN.to_csv(index=False, sep="\t").encode(),
    "german.csv": CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode(
        "cp1252"
    ),
    "bom.csv": CSV.encode("utf-8-sig"),
    "wide.txt": CLEAN.to_csv(index=False, sep="\t").encode("utf-16"),
    "title.csv": ("Results, March\n\n" + CSV + ",,,,,\n\n").encode(),
    "shouted.CSV": CLEAN.rename(columns=lambda name: f" {name.upper()} ")
    .to_csv(index=False)
    .encode(),
    "words.csv": CLEAN.assign(**{"direct.correct": ["TRUE", "no", " Yes", "False"]})
    .to_csv(index=False)
    .encode(),
    "lines.jsonl": CLEAN.to_json(orient="records", lines=True).encode(),
    "sheet.xlsx": workbook(),
    "indexed.parquet": CLEAN.set_index("id").to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED[name])
    read, clean = load_outcomes(tmp_path / name), load_outcomes(CLEAN)
    assert (read.ids.tolist(), read.actions) == (CLEAN["id"].tolist(), clean.actions)
    assert np.array_equal(read.correct, clean.correct) and np.array_equal(read.cost, clean.cost)
    pd.testing.assert_frame_equal(read.signals, clean.signals, check_column_type=False)


@pytest.mark.parametrize("typed", ["1 200.5", "1\u00a0200,5", "1.200,5"])
def test_grouped_thousands_are_numbers(typed, tmp_path):
    (tmp_path / "t.csv").write_text(f"a.correct;input.size\n1;{typed}\n0;3\n", encoding="utf-8")
    assert load_outcomes(tmp_path / "t.csv").signals["input.size"].tolist() == [1200.5, 3]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('a.correct,a.cost\n1,"1,234"\n0,"2,000"\n', "thousands separator"),
        ("a.correct;a.cost\n1;1,5\n0;1.234\n", "row 3 has '1.234'"),
        ("a.correct,a.cost\n1,1\n0,1,5\n1,1\n", "row 3 has more cells"),
        ("a.correct,A.Correct\n1,1\n", "more than once"),
        ("a.correct,a.margin\n1,0.5\n0,(0.25)\n", "row 3: '.0.25.' is text in a column of numbers"),
        ("a.correct,b.risk\n1,0\n", "no b.correct"),
        ("a.correct,b.correct\n", "no rows"),
        ("score,model\n1,a\n", "no action"),
        ("", "is empty"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        load_outcomes(tmp_path / "t.csv")


def test_every_problem_is_reported_at_once_with_its_column_and_row(tmp_path):
    (tmp_path / "t.csv").write_text(
        "id,a.correct,a.risk,a.cost\nx,maybe,0,1\ny,,2,1\n\nx,1,0,inf\n"
    )
    with pytest.raises(InputError) as refused:
        load_outcomes(tmp_path / "t.csv")
    assert {problem.split(":")[0].split(" (")[0] for problem in refused.value.problems} == {
        "column a.correct, row 2",
        "column a.correct, row 3",
        "column a.risk, row 3",
        "column a.cost, row 5",
        "column id, row 2",
        "column id, row 5",
    }


def test_a_name_says_what_a_column_is():
    names = [
        "gpt-4.1.correct",
        "gpt-4.1.answer",
        "gpt-4.1+blind.same",
        "blind.cost",
        "prior.z",
        "oracle.y",
        "gold",
    ]
    expected = Columns(
        ("gpt-4.1",), ("blind",), ("gpt-4.1+blind.same",), ("prior.z",), ("oracle.y",), ("gold",)
    )
    assert Columns.parse(names) == expected


def test_the_cheapest_action_is_direct_and_keeps_its_spelling():
    table = pd.DataFrame(
        {"Big.correct": [1], "big.cost": [5], "Small.correct": [0], "SMALL.cost": [1]}
    )
    outcomes = load_outcomes(table)
    assert (outcomes.actions, outcomes.direct) == (("Big", "Small", "abstain"), 1)
    assert load_outcomes(table, abstain=False).actions == ("Big", "Small")


@given(st.tuples(*[st.floats(0.01, 10)] * 3))
def test_loss_is_the_weighted_sum_and_abstaining_loses_the_correctness_weight(weights):
    losses = Losses.of(load_outcomes(CLEAN), Weights(*weights)).matrix
    assert losses[1].tolist() == pytest.approx([weights[0] + 1.25 * weights[2], 0, weights[0]])


@pytest.mark.parametrize("weights", ["1,1", "1,x,1", "-1,1,1", "0,0,0", "nan,1,1", "inf,1,1"])
def test_bad_weights_are_refused(weights):
    with pytest.raises(InputError, match="weights"):
        Weights.parse(weights)


def test_leaks_duplicates_and_cost_scales_are_warned_of_and_a_sound_table_is_not():
    table = simulated.cascade(200, 0)
    assert load_outcomes(table).notes == ()
    assert cost_imbalance(load_outcomes(table), Weights()) is None
    assert (
        "suspiciously"
        in load_outcomes(table.assign(**{"input.x": table["direct.correct"]})).notes[0]
    )
    assert "200 rows are duplicates" in load_outcomes(pd.concat([table, table])).notes[0]
    assert cost_imbalance(load_outcomes(table), Weights(cost=1e-5)) is CostImbalance.IRRELEVANT
    assert cost_imbalance(load_outcomes(table), Weights(cost=50)) is CostImbalance.DOMINANT


def test_a_table_past_the_limits_is_refused():
    with pytest.raises(InputError, match="65 actions, and the limit is 64"):
        load_outcomes(pd.DataFrame({f"m{number}.correct": [1] for number in range(65)}))


def test_a_cost_unit_is_read_and_is_not_an_ignored_column():
    outcomes = load_outcomes(CLEAN.assign(Cost_Unit="2.5e-4"))
    assert (outcomes.cost_unit, outcomes.notes) == (2.5e-4, load_outcomes(CLEAN).notes)
    assert load_outcomes(CLEAN).cost_unit is None


@pytest.mark.parametrize(
    ("last", "cause"), [(0, "above 0"), (None, "missing"), ("$2", "not a number"), (3, "differs")]
)
def test_a_cost_unit_must_be_one_positive_number(last, cause):
    with pytest.raises(InputError, match=f"column cost_unit, row 3.*{cause}") as refused:
        load_outcomes(CLEAN.assign(cost_unit=[2, 2, 2, last]))
    assert len(refused.value.problems) == 1
