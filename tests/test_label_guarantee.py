"""The certificates that people's labels give, in the worlds that are worst for them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regime.certification import betting
from regime.certification.labelled import LabelledChanges
from regime.pilot.labelled import LabelledSamples
from regime.pilot.pairing import PairedSample, SamplePair
from regime.runtime.goal import Goal

ROWS, PAIRS, DRAWS = 1000, 60, 300
LOSS = 0.1001  # so that a limit of 10 points is just broken


def changes(generator, differing, grader):
    """Each row's true change and the grader's, and which rows have a pair."""
    has_pair = generator.random(ROWS) < differing
    wins = (1 - LOSS / differing) / 4
    chances = [LOSS / differing + wins, 1 - LOSS / differing - 2 * wins, wins]
    true = generator.choice([-1.0, 0.0, 1.0], ROWS, p=chances) * has_pair
    graded = {
        "right": true,
        "flattering": 1.0 * has_pair,
        # It earns trust on the wins and the ties, and hides every loss.
        "misleading": np.abs(true),
    }[grader]
    return true, graded, has_pair


def false_share(differing, grader, delta):
    generator = np.random.default_rng(0)
    false = 0
    for _ in range(DRAWS):
        true, graded, has_pair = changes(generator, differing, grader)
        # As in an audit, the round reaches up to the first pair that it does not draw.
        reach = np.flatnonzero(has_pair)[PAIRS]
        draws = LabelledChanges(np.arange(ROWS), true, true, graded, reach, reach).draws()
        false += betting.passes(draws.slack(-0.1)[None], delta, draws.width)[0]
    return false / DRAWS


@pytest.mark.parametrize(
    ("differing", "grader"),
    [(1.0, "right"), (1.0, "misleading"), (0.5, "flattering"), (LOSS, "right")],
)
def test_labels_rarely_pass_a_limit_that_is_just_broken(differing, grader):
    assert false_share(differing, grader, 0.05) <= 0.05 + 2 * (0.05 / DRAWS) ** 0.5


def test_that_simulation_fails_a_bolder_test():
    assert false_share(1.0, "misleading", 0.2) > 0.05 + 2 * (0.05 / DRAWS) ** 0.5


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-1.0, 0.0, 1.0]), min_size=2, max_size=60), st.data())
def test_a_grader_who_says_one_thing_of_every_row_moves_no_estimate(true, data):
    drawn = data.draw(st.integers(1, len(true)))
    graded = np.full(len(true), data.draw(st.sampled_from([-1.0, 1.0])))
    rows = LabelledChanges(np.arange(len(true)), *[np.array(true)] * 2, graded, drawn, drawn)
    draws = rows.draws()
    assert draws.estimate == pytest.approx(np.mean(true[:drawn]))
    assert draws.slack(-0.1).min() >= -1 - 1e-9


def test_a_good_grader_narrows_the_range():
    true, _, _ = changes(np.random.default_rng(0), 1.0, "right")

    def width(graded):
        ends = LabelledChanges(np.arange(ROWS), true, true, graded, 150, 150).range(None, 0.05)
        return ends.high - ends.low

    assert width(true) < 0.8 * width(np.zeros(ROWS))


def pilots_labels(generator, differing):
    """People label the newest pairs first."""
    true, _, has_pair = changes(generator, differing, "right")
    samples = [
        PairedSample(
            str(at),
            at,
            None,
            "",
            {},
            SamplePair([f"{at}a"], f"{at}b", 1) if paired else SamplePair.fixed(0),
            0,
        )
        for at, paired in enumerate(has_pair[:400])
    ]
    labels = [
        {"key": f"{at}{side}", "correct": float(true[at] != wrong)}
        for at in np.flatnonzero(has_pair[:400])
        for side, wrong in (("a", -1), ("b", 1))
    ]
    newest_first = [sample.id for sample in reversed(samples) if sample.pairing.keys]
    return LabelledSamples(samples, pd.DataFrame(labels), [newest_first], highest=1)


def test_a_pilot_counts_a_pair_that_was_passed_over_and_keeps_the_rounds_order():
    life = pilots_labels(np.random.default_rng(0), 0.5)
    lost = {row.sample.id for row in life.counted if row.least < 0} - {life.rounds[0][-2]}
    blank = life.labels["key"].str[:-1].isin(lost)
    passed_over = replace(life, labels=life.labels[~blank].iloc[::-1])
    assert [row[:2] for row in passed_over.counted] == [row[:2] for row in life.counted]


@pytest.mark.parametrize(("delta", "rarely"), [(0.05, True), (0.9, False)])
def test_a_pilots_labels_rarely_certify_a_broken_limit_or_ring_for_a_kept_one(delta, rarely):
    generator = np.random.default_rng(0)
    lives = [pilots_labels(generator, 0.3) for _ in range(60)]
    floors = Goal.of("max_drop", 0.1, "large").constraints
    assert (sum(life.certified(floors, [100], delta, 1) > 0 for life in lives) <= 3) is rarely
    kept = Goal.of("max_drop", 0.101, "large").constraints
    assert (sum(bool(life.broken(kept, 1, delta)) for life in lives) <= 3) is rarely
