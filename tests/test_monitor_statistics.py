"""The alarm and the interval, on simulated streams whose truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.monitor_logs import changes
from support.monitor_streams import (
    DELTA,
    LIMIT,
    alarm,
    budget_alarm,
    ever_misses,
    naive_alarm,
    plain_rows,
    series,
)

from regime.certification import missing_grades
from regime.certification.trend import Series, Trend


@pytest.fixture
def random():
    return np.random.default_rng(1)


def trial(own):
    own = own if isinstance(own, Series) else series(own)
    return Trend(own, own, -LIMIT, DELTA)


@pytest.mark.parametrize("differ", [0.02, 0.3])
def test_looking_often_raises_few_false_alarms_where_a_fixed_size_test_raises_many(random, differ):
    streams = changes(random, (300, 3000), -LIMIT, differ)  # just on the limit
    assert np.mean([alarm(own) < np.inf for own in streams]) <= DELTA
    assert np.mean([naive_alarm(own) for own in streams]) > 3 * DELTA


def test_the_interval_holds_at_every_look_at_once_even_as_the_truth_moves(random):
    truth = np.repeat([0.05, -0.1], 1000)
    streams = np.hstack([changes(random, (200, 1000), mean, 0.2) for mean in (0.05, -0.1)])
    assert np.mean([ever_misses(own, truth) for own in streams]) <= DELTA
    assert np.mean([ever_misses(own, truth + 0.05) for own in streams]) > 0.5


def test_a_goal_that_is_just_missed_is_seldom_said_to_hold(random):
    looks = np.arange(19, 3000, 20)
    streams = changes(random, (200, 3000), -1.01 * LIMIT, 0.05)
    lows = [series(own).band(DELTA, looks).low.max() for own in streams]
    assert np.mean(np.array(lows) >= -LIMIT) <= DELTA


def test_a_long_good_past_hides_no_fall(random):
    past, since = changes(random, (60, 5000), 0.02, 0.1), changes(random, (60, 1000), -0.1, 0.2)
    streams = np.hstack([past, since])
    assert streams.mean() > -LIMIT  # so the running mean shows nothing
    assert 0 < np.median([alarm(own) - 5000 for own in streams]) <= 500
    starts = [found.fall for found in map(trial, streams) if found.status == "fails"]
    assert np.median(starts) == pytest.approx(5000, abs=50)


def test_a_bill_with_a_long_tail_raises_the_alarm_only_above_its_budget(random):
    rows = plain_rows(3000)
    assert np.mean([budget_alarm(random, rows, 0.34) < np.inf for _ in range(100)]) <= DELTA
    assert np.mean([budget_alarm(random, rows, 0.6) < np.inf for _ in range(20)]) >= 0.9


def test_turns_that_go_together_count_once(random):
    order = np.arange(3000)
    streams = np.repeat(changes(random, (100, 150), -LIMIT, 0.3), 20, axis=1)
    grouped = (Series.of(order.astype(float), order // 20, own, 1.0) for own in streams)
    assert np.mean([trial(own).status == "fails" for own in grouped]) <= DELTA
    assert np.mean([trial(own).status == "fails" for own in streams]) > 0.5


@pytest.mark.parametrize(("mean", "status"), [(0.015, "holds"), (-0.04, "fails")])
def test_the_further_requests_that_it_asks_for_are_about_enough(random, mean, status):
    streams = changes(random, (40, 8000), mean, 0.1)
    unsure = [found for found in map(trial, streams[:, :600]) if found.status == "unknown"]
    asked = int(np.median([found.more_needed() or 10**6 for found in unsure]))
    settled = [
        np.mean([trial(own[: 600 + more]).status == status for own in streams])
        for more in (asked // 4, 3 * asked)
    ]
    assert settled[0] < 0.5 < 0.8 <= settled[1]


@given(st.lists(st.sampled_from([-1.0, -0.5, 0.0, 1.0]), min_size=1, max_size=300), st.data())
def test_an_alarm_never_depends_on_what_came_after_it(values, data):
    seen = data.draw(st.integers(1, len(values)))
    whole, part = (trial(np.array(own)).alarm for own in (values, values[:seen]))
    assert part == (whole if whole is not None and whole < seen else None)


def test_the_bettors_share_no_more_than_one_unit_of_wealth():
    assert 0.9 < np.exp(trial(np.full(100_000, -LIMIT))._wealth).max() <= 1


def test_grading_is_called_selective_only_when_the_answers_have_a_say(random):
    order, when = np.arange(2000), np.linspace(0.1, 0.9, 2000)

    def flagged(chance):
        kinds = (random.random((50, 2000)) < when).astype(int)
        graded = random.random(kinds.shape) < chance(kinds)
        return np.mean(
            [missing_grades.depends(*own, order) for own in zip(graded, kinds, strict=True)]
        )

    assert flagged(lambda kinds: when) <= 0.02  # effort and traffic both change with time
    assert flagged(lambda kinds: 0.4 + 0.2 * kinds) >= 0.98
