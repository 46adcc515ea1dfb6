"""How often the pilot's test passes a rung that breaks the goal, and how often its alarms ring falsely."""

import math

import numpy as np
import pytest

from regime.certification import alarms, climbing
from regime.certification.climbing import Climb, RungRows
from regime.certification.constraints import Delivered
from regime.runtime.goal import Constraint, Goal

DELTA = 0.05
MAX_DROP = 0.03
(FLOOR,) = Goal.of("max_drop", MAX_DROP, "large").constraints


def slack_of(change):
    return (change + MAX_DROP) / (1 - MAX_DROP)


def rung_rows(change):
    ones = np.ones(len(change))
    delivered = Delivered(change, ones, ones, None)
    shortfall = alarms.shortfall(FLOOR, delivered)
    apart = np.arange(len(change))
    return RungRows(slack_of(change)[None], shortfall[None], delivered, ones, apart, ones, ones < 0)


@pytest.fixture(scope="module")
def worst_world():
    """Changes in accuracy of a rung that is exactly on its limit, and the chance of each life.

    It never wins, so its wealth rises in small steps and wastes none of delta by overshooting. A pass
    is too rare to count precisely, so lives are drawn where the rung is better, and weighted back.
    """
    random = np.random.default_rng(0)
    rates = MAX_DROP * (1 - climbing.STAKES)  # at which each bettor does best
    lost = random.random((600, 20_000)) < np.resize(rates, 600)[:, None]

    def likelihood_ratio(rows):
        losses = rows.sum()
        drawn = losses * np.log(rates) + (len(rows) - losses) * np.log1p(-rates)
        true = losses * math.log(MAX_DROP) + (len(rows) - losses) * math.log1p(-MAX_DROP)
        return 1 / np.exp(drawn - true).mean()

    return lost, likelihood_ratio


def chance_of_a_false_pass(worst_world, delta):
    """Of a life's first ladder, with one rung."""
    lives, likelihood_ratio = worst_world
    chance = 0.0
    for lost in lives[:300]:
        climb = Climb.empty(1, 1, climbing.ladder_share(1, unspent=1))
        seen = 0
        while seen < len(lost) and not climb.rungs[0].passed:
            batch = lost[seen : seen + max(seen // 4, 50)]
            seen += len(batch)
            climb.rungs[0].add(rung_rows(-1.0 * batch))
            climb.pass_rungs([0], delta)
        if climb.rungs[0].passed:
            # The life is weighted as of the row at which its wealth first sufficed.
            wealth = climbing.pooled(climbing.bets(slack_of(-1.0 * lost[:seen])).cumsum(-1), axis=0)
            enough = wealth >= -math.log(climb.rungs[0].share * delta)
            assert enough.any()
            chance += likelihood_ratio(lost[: enough.argmax() + 1]) / 300
    return chance


@pytest.mark.parametrize(("used", "keeps_the_promise"), [(DELTA, True), (2 * DELTA, False)])
def test_a_false_pass_is_rarer_than_delta_and_would_not_be_at_twice_that(
    worst_world, used, keeps_the_promise
):
    assert (chance_of_a_false_pass(worst_world, used) <= DELTA) == keeps_the_promise


def test_all_ladders_and_rungs_together_spend_delta():
    unspent = 1.0
    shares = []
    for number in range(1, 200):
        ladder = climbing.ladder_share(number, unspent)
        unspent -= ladder
        shares.append(sum(rung.share for rung in Climb.empty(number % 7 + 1, 1, ladder).rungs))
    assert 0.99 < sum(shares) <= 1
    assert shares[9] > 0.003  # a tenth ladder can still pass


def test_only_a_rung_that_passes_hands_its_share_on():
    def last_passes(first_change):
        climb = Climb.empty(30, 1, 1)
        for rung in climb.rungs[:-1]:
            rung.add(rung_rows(np.full(200, first_change)))
        climb.rungs[-1].add(rung_rows(np.zeros(200)))
        climb.pass_rungs(range(30), DELTA)
        return climb.rungs[-1].passed

    assert last_passes(0.0)
    assert not last_passes(-MAX_DROP)


def rows_between_alarms(shortfalls, threshold):
    """On average, for (streams, n) rows. An alarm that has rung starts afresh."""
    wealth = alarms.quiet(len(shortfalls))
    rung = 0
    for batch in np.array_split(shortfalls, shortfalls.shape[1] // 100, axis=1):
        wealth, highest = alarms.advance(wealth, batch)
        wealth[highest >= threshold] = 0
        rung += np.count_nonzero(highest >= threshold)
    return shortfalls.size / max(rung, 1)


@pytest.mark.parametrize("wins", [0, 0.1, 0.4])
def test_on_its_limit_the_alarm_rings_less_than_once_in_20000_samples(wins):
    chances = [wins + MAX_DROP, 1 - 2 * wins - MAX_DROP, wins]
    change = np.random.default_rng(0).choice([-1.0, 0, 1], 2_000_000, p=chances)
    delivered = Delivered(change, change, change, None)
    shortfalls = alarms.shortfall(FLOOR, delivered).reshape(50, -1)
    assert rows_between_alarms(shortfalls, alarms.SAMPLES_THRESHOLD) > 20_000
    assert rows_between_alarms(shortfalls[:10], alarms.SAMPLES_THRESHOLD / 3) < 20_000


def test_on_their_limits_a_million_requests_ring_nothing():
    random = np.random.default_rng(0)
    seconds = 4.0 * (random.random((1, 1_000_000)) < 0.05)
    baseline = random.lognormal(size=1_000_000)
    paid = baseline * np.where(random.random(1_000_000) < 1 / 3, 1, 0.1)
    on_time = Constraint(figure="on_time", against="large", limit=0.95, seconds=2)
    late = alarms.shortfall(on_time, Delivered(paid, paid, baseline, seconds))
    assert alarms.advance(alarms.quiet(1), late[None])[1] < alarms.REQUESTS_THRESHOLD

    (budget,) = Goal.of("budget", 0.4, "large").constraints
    account = alarms.BillAccount()
    for rows in np.split(np.arange(1_000_000), 2000):
        account.add(budget, Delivered(paid[rows], paid[rows], baseline[rows], None), cap=20)
        assert not account.breaks(budget)
    assert account.share == pytest.approx(0.4, abs=0.02)
