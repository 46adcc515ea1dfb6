"""The pilot's guarantee and its thrift, over simulated lives."""

from dataclasses import replace

import numpy as np
import pytest
from pilot import GOAL, fall, world
from pilot_world import change, live

from regime.gateway.settings import Pilot
from regime.pilot.learning import learn, outclassed
from regime.pilot.trial import Tally, Trial
from regime.runtime.policy import Stage

ASKED = Pilot(**GOAL)


def drawn(pool, random, rows, rate=1.0):
    samples = pool.take(random.integers(len(pool), size=rows))
    return replace(samples, ids=np.arange(rows).astype(str), rate=np.full(rows, rate))


@pytest.fixture(scope="module")
def ladder():
    """Its one rung is the cheap model."""
    learned = learn(drawn(world(0)[0], np.random.default_rng(0), 500), ASKED, 1)
    rung = learned.rungs[-1].model_copy(update={"stages": (Stage(answer="m0"),)})
    return type(learned)(**dict(learned) | {"rungs": (rung,)})


def passes(ladder, batches, delta=0.05):
    trial = Trial(ladder, Tally.empty(ladder), delta)
    return any(trial.add(batch) or trial.furthest is not None for batch in batches)


@pytest.mark.parametrize(("delta", "keeps"), [(0.05, True), (1.9, False)])
def test_a_rung_that_just_misses_seldom_passes_however_often_it_is_looked_at(ladder, delta, keeps):
    pool, random = world(0.0305)[0], np.random.default_rng(0)
    lives = [passes(ladder, (drawn(pool, random, 150) for _ in range(6)), delta) for _ in range(60)]
    assert (np.mean(lives) <= 0.05) == keeps


def test_all_ladders_together_spend_delta(ladder):
    def level(number):
        return Trial(
            ladder.model_copy(update={"number": number}), Tally.empty(ladder), 0.05
        )._shares.sum()

    assert 0.049 < sum(map(level, range(1, 200))) <= 0.05


def test_a_few_samples_that_stand_for_much_bad_traffic_outweigh_many_good_ones(ladder):
    good, bad, random = world(0)[0], world(0.3)[0], np.random.default_rng(0)

    def trial(rate):
        return passes(ladder, [drawn(bad, random, 60, rate), drawn(good, random, 3000, 0.5)])

    assert trial(0.5)
    assert not trial(0.001)


def test_missing_grades_and_one_long_conversation_earn_nothing(ladder):
    samples = drawn(world(0)[0], np.random.default_rng(0), 2000)
    assert passes(ladder, [samples])
    assert not passes(ladder, [replace(samples, session=np.full(2000, "one"))])
    samples.correct[::10] = np.nan
    assert not passes(ladder, [samples])


def test_the_bill_halves_soon_and_a_fall_is_ended_soon():
    halved, back = fall(15_000, seed=0)
    assert 0 < halved <= 15_000
    assert back <= 5000


def test_under_a_budget_it_serves_what_is_within_it():
    pool = world(0, hard=0.3)
    *_, last = live(
        lambda *_: pool, {"baseline": "large", "budget": 0.5}, iter(range(1000, 9000, 1000))
    )
    assert last.bill <= 0.5
    assert change(last.policy, pool[0], "large") > -0.05


def test_thin_traffic_stops_the_spending():
    pool = world(0, hard=0.3)
    looks = live(lambda *_: pool, GOAL, iter([100, 200, 300]))
    life = next(looks).life
    life.memory.daily = 1
    assert next(looks).checking == 0
    assert "too thin" in life.plan()[1]
    life.memory.daily = 1000
    assert next(looks).checking > 0


def test_a_model_that_is_dearer_and_worse_is_dropped_unless_time_matters():
    samples = drawn(world(0, models=3)[0], np.random.default_rng(0), 100)
    worse, dear = (samples.models.index(name) for name in ("m1", "m2"))
    samples.correct[::2, worse], samples.cost[:, dear] = 0, 20
    assert outclassed(samples, ASKED) == ["m1", "m2"]
    assert outclassed(samples, Pilot(**GOAL, max_latency="2s")) == []


def test_later_turns_that_go_wrong_keep_a_rung_from_passing(ladder):
    samples = drawn(world(0)[0], np.random.default_rng(0), 4000)
    samples = replace(samples, session=(np.arange(4000) // 5).astype(str))
    assert passes(ladder, [samples])
    samples.correct[4::5, samples.models.index("m0")] = 0
    assert not passes(ladder, [samples])


def test_a_cascade_is_not_credited_with_passing_on_a_tools_result():
    samples = drawn(world(0, hard=0.3)[0], np.random.default_rng(0), 2000)
    ladder = learn(samples.take(slice(500)), ASKED, 1)

    def bill(later):
        (trial := Trial(ladder, Tally.empty(ladder), 0.05)).add(later)
        return 1 if trial.furthest is None else trial.figures(trial.furthest).bill_share

    in_loops = replace(samples, tied=np.arange(2000) % 2 == 0)
    assert bill(samples) < 0.5 < 0.8 < bill(in_loops)
    assert not any(any(own.ran) for own in learn(in_loops.take(slice(500)), ASKED, 1).policies)


def test_under_a_budget_a_model_that_gets_worse_has_it_learn_again():
    def traffic(_, requests):
        return world(0.6 * (requests >= 8000), hard=0.3)

    *_, last = live(traffic, {"baseline": "large", "budget": 0.5}, iter(range(1000, 20_000, 1000)))
    assert "have got worse" in str(last.life.memory.events)
    assert last.life.memory.ladders == 2
    assert last.bill <= 0.5
