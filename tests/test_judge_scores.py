"""The statistics of comparing judges."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from regime.audit.judge_comparison import Contender, LabelledAnswers, compare
from regime.audit.scale import CORRECT, Grade, Scale
from regime.audit.scoreboard import JudgeIdentity
from regime.audit.weighted import QuestionMeans


def labelled(count, chances=0.1, scale=CORRECT, **columns):
    """Every answer is labelled 1, and is to a question of its own."""
    keys = [f"k{number:04}" for number in range(count)]
    rows = {"key": keys, "id": keys, "action": "small", "mode": "blind", "value": 1.0}
    frame = pd.DataFrame(rows | columns)
    return LabelledAnswers(scale, frame, frame, pd.Series(chances, keys))


def judge(name, labels, wrong=(), dollars=np.nan, in_use=False, wrongly=0.0):
    values = labels.labels.set_index("key")["value"].copy()
    values.iloc[list(wrong)] = wrongly
    grades = pd.DataFrame({"value": values, "reason": "so", "dollars": dollars})
    return Contender(JudgeIdentity(id=name, name=name), grades, in_use)


def score(labels, **options):
    return compare([judge("only", labels, **options)], labels)[0][0]


@pytest.mark.parametrize("right", [0, 1, 17, 40])
def test_plain_labels_get_clopper_and_pearsons_interval(right):
    values = (np.arange(40) < right).astype(float)
    interval = QuestionMeans(values, np.ones(40)).interval(0, 1)
    exact = binomtest(right, 40).proportion_ci()
    assert (interval.low, interval.high) == pytest.approx(tuple(exact))


def test_a_label_counts_by_the_inverse_of_its_chance():
    scored = score(labelled(20, chances=[0.1] * 10 + [0.4] * 10), wrong=range(10))
    assert scored.agreement.estimate == pytest.approx(0.2)
    assert scored.biases["small"].bias.estimate == pytest.approx(0.8)


def test_two_answers_to_a_question_that_go_together_count_as_one():
    pairs = score(labelled(40, id=np.arange(40) // 2), wrong=range(10))
    assert pairs.agreement == score(labelled(20), wrong=range(5)).agreement


def test_intervals_cover_where_the_rarely_drawn_answers_hold_the_mistakes():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(1000):
        rare = random.random(100) < 1 / 6  # half of all answers, at a fifth of the chance
        right = random.random(100) > np.where(rare, 0.2, 0.0)
        interval = QuestionMeans(right * 1.0, np.where(rare, 5.0, 1.0)).interval(0, 1)
        covered.append(interval.low <= 0.9 <= interval.high)
    assert np.mean(covered) >= 0.95


def test_a_review_label_lists_a_mistake_and_moves_no_figure():
    scored = score(labelled(20, mode=["review"] * 5 + ["blind"] * 15), wrong=range(5))
    assert (scored.scored, scored.agreement.estimate, len(scored.mistakes)) == (15, 1, 5)
    bias = scored.biases["small"].bias
    assert bias.low < 0 < bias.high and scored.agreement.low < 1


def test_an_unusable_reply_is_a_disagreement():
    scored = score(labelled(20), wrong=range(5), wrongly=np.nan)
    assert (scored.agreement.estimate, scored.unusable) == (0.75, 5)
    assert [mistake.grade for mistake in scored.mistakes] == [None] * 5


def test_an_action_with_few_labels_has_no_bias():
    biases = score(labelled(20, action=["rare"] * 2 + ["small"] * 18)).biases
    assert (biases["rare"].labelled, biases["rare"].bias) == (2, None)


def test_a_scale_may_have_any_grades():
    grades = (Grade("better", "1", 2.0), Grade("same", "2", 1.0), Grade("worse", "3", 0.0))
    scored = score(labelled(20, scale=Scale("correct", "?", grades)), wrong=range(10), wrongly=2.0)
    assert scored.biases["small"].bias.estimate == -0.5
    assert (scored.agreement.estimate, scored.mistakes[0].grade) == (0.5, "better")


@pytest.mark.parametrize(
    ("count", "cheap_is_wrong_on", "expected"),
    [
        (200, range(31), ("cheap", None)),  # only pairing can show that little is lost
        (200, range(30, 61), ("dear", None)),  # as often right, but on other answers
        (200, range(60), ("dear", None)),
        (40, range(30), ("dear", None)),  # a tie on few labels shows nothing
        (40, range(1, 30), ("dear", "cheap")),  # nor does a lead of one
        (40, (), ("cheap", None)),
    ],
)
def test_a_cheaper_judge_is_recommended_only_if_the_labels_show_that_it_loses_little(
    count, cheap_is_wrong_on, expected
):
    labels = labelled(count)
    dear = judge("dear", labels, range(30), dollars=0.01, in_use=True)
    cheap = judge("cheap", labels, cheap_is_wrong_on, dollars=0.001)
    _, recommended = compare([cheap, dear], labels)
    assert (recommended.judge, recommended.passed_over) == expected


@pytest.mark.parametrize(("lead", "is_shown"), [(1, False), (15, True)])
def test_a_lead_that_may_be_luck_is_not_said_to_beat_the_judge_in_use(lead, is_shown):
    labels = labelled(100)
    _, recommended = compare(
        [judge("new", labels), judge("old", labels, range(lead), in_use=True)], labels
    )
    assert (recommended.judge, recommended.beats_in_use) == ("new", is_shown)


def test_a_judge_that_was_asked_about_only_some_answers_is_not_recommended():
    labels = labelled(40)
    partial = judge("partial", labels)
    partial = Contender(partial.identity, partial.grades.iloc[10:])
    scores, recommended = compare([partial, judge("whole", labels, range(10))], labels)
    assert (scores[0].id, scores[0].missing, recommended.judge) == ("partial", 10, "whole")
