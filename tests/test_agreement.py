import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regime import InputError
from regime.runtime.cells import same_answer
from regime.runtime.names import sources_of
from regime.studies.table import OwnTable
from regime.table.agreement import with_agreements
from regime.table.limits import LIMITS
from regime.table.outcomes import load_outcomes


def answered(answers):
    columns = {}
    for position, (action, own) in enumerate(answers.items()):
        columns[f"{action}.answer"] = own
        columns[f"{action}.correct"] = 1
        columns[f"{action}.cost"] = len(answers) - position
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    ("a", "b"), [(" New  York", "new york"), ("5", "5.0"), (5.0, "+5"), (".50", 0.5), ("-0.0", 0)]
)
def test_answers_agree_whatever_their_case_spacing_or_trailing_zeros(a, b):
    assert same_answer(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [("-5", "5"), ("50", "5"), ("0101", "101"), ("C", "C++"), ("", " "), (None, None), (".", "0")],
)
def test_different_or_missing_answers_do_not_agree(a, b):
    assert not same_answer(a, b)


ANSWERS = st.sampled_from([None, "", "a", " A", "5", "5.0", 5, 5.0, 1, True, "true", float("nan")])


@settings(max_examples=25)
@given(st.lists(st.tuples(ANSWERS, ANSWERS), min_size=1, max_size=8))
def test_the_column_follows_the_rule_that_a_controller_uses(pairs):
    table = answered(dict(zip("ab", map(list, zip(*pairs, strict=True)), strict=True)))
    expected = [
        same_answer(a, b) for a, b in zip(table["a.answer"], table["b.answer"], strict=True)
    ]
    assert with_agreements(table)["a+b.agree"].tolist() == expected


def test_names_with_dots_or_a_plus_are_paired_and_a_given_agreement_is_kept():
    table = answered({"Command-R+": ["x", "y"], "GPT-4.1": ["x", "z"], "c": ["z", "z"]})
    outcomes = load_outcomes(with_agreements(table.assign(**{"c+gpt-4.1.agree": [1, 0]})))
    assert outcomes.probes == ()
    assert {
        sources_of(name, outcomes.actions): column.tolist()
        for name, column in outcomes.signals.items()
    } == {("c", "GPT-4.1"): [1, 0], ("Command-R+", "GPT-4.1"): [1, 0], ("Command-R+", "c"): [0, 0]}


def test_past_the_column_limit_the_cheapest_pairs_are_kept(monkeypatch):
    monkeypatch.setitem(LIMITS, "columns", 17)
    table = answered({name: ["x", "y"] for name in "abcd"})
    with pytest.warns(UserWarning, match="2 of 6 pairs"):
        assert list(with_agreements(table).columns[12:]) == ["b+d.agree", "c+d.agree"]
    assert "2 of 6 pairs" in " ".join(load_outcomes(table, compare_answers=True).notes)


def test_comparing_answers_is_noted_and_if_asked_for_is_refused_without_answers():
    table = answered({"a": ["x", "y"], "b": ["x", "z"]})
    compared = load_outcomes(table, compare_answers=True)
    assert compared.signals["a+b.agree"].tolist() == [1, 0]
    assert "Added a+b.agree" in compared.notes[0]
    with pytest.raises(InputError, match=r"for two actions or more"):
        load_outcomes(table.drop(columns="b.answer"), compare_answers=True)
    assert load_outcomes(table.drop(columns="b.answer"), compare_answers=None).signals.empty


def test_a_study_of_a_table_compares_answers_unless_told_not_to(tmp_path):
    answered({"a": ["x", "y"], "b": ["x", "z"]}).to_csv(path := tmp_path / "t.csv", index=False)
    plain, compared = (
        OwnTable(**wish).read(str(path)) for wish in ({"compare_answers": False}, {})
    )
    assert "a+b.agree" not in plain and compared["a+b.agree"].tolist() == [1, 0]
