"""What a pilot does with its samples and requests, with no files or servers."""

import json
import math
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.pilot_lives import GOAL, fall, newcomer, world, world_table
from support.pilot_world import Pool, Simulation

from regime.certification import climbing
from regime.gateway.orders import baseline_controller
from regime.gateway.settings import Pilot, Settings
from regime.live.pilot import learning
from regime.live.pilot.format_1 import memory_of
from regime.live.pilot.ladder import Ladder, Rung
from regime.live.pilot.life import Life
from regime.live.pilot.memory import Memory
from regime.live.pilot.rows import Requests
from regime.runtime.goal import Constraint, Goal, Segment
from regime.runtime.policy import Lottery, Stage
from regime.runtime.pricing import Weights

ASKED = Pilot(**GOAL)
BUDGET = {"baseline": "large", "budget": 0.4}
LARGE, CHEAP = 0, 1  # the columns of `world`
ON_TIME = Constraint(figure="on_time", against="large", limit=0.95, seconds=2)
STORED = Path(__file__).parent / "stored" / "format-3" / "pilots"


def drawn(rows, loss=0.0, *, seed=0, rate=0.5, hard=0.0, models=1, **fields):
    """Samples on which callers had the baseline. It costs 10, and the cheap model 1."""
    pool = world(loss, hard, models=models).samples
    samples = pool.take(np.random.default_rng(seed).integers(len(pool), size=rows))
    ids = np.char.add(f"{loss}-{seed}-", np.arange(rows).astype(str))
    return replace(samples, ids=ids, conversation=ids, rate=np.full(rows, rate), **fields)


def served(samples):
    """The same samples, had the controller given them to the cheap model."""
    rows = len(samples)
    change = samples.correct[:, CHEAP] - samples.correct[:, LARGE]
    answering = np.full(rows, CHEAP)
    return replace(samples, served=answering, watched=np.ones(rows, bool), change=change)


def requests(count, *, paid=1.0, seconds=1.0, lost=False, **labels):
    def each(value):
        return np.resize(value, count)

    columns = {f"input.{name}": each(values) for name, values in labels.items()}
    return Requests(each(paid), each(10.0), each(seconds), each(lost), columns)


def ladder_of(goal, shares):
    """Mixes that give each of `shares` to the cheap model."""
    rungs = []
    for share in shares:
        stages = [Stage(answer="m0")]
        if share < 1:
            stages.insert(0, Stage(stop_if=Lottery(share=1 - share), answer="large"))
        rungs.append(Rung(family="mix", weights=Weights(1, 0, 0), stages=stages))
    caps = {"large": 10, "m0": 1}
    return Ladder(number=1, goal=goal, actions=("large", "m0"), caps=caps, rungs=rungs)


class Rig:
    """A pilot that has gathered 500 samples. Its ladder is of the given mixes, unless there are none."""

    def __init__(self, asked=GOAL, shares=(1,), more=()):
        models = {name: {"name": name, "price": [1, 1]} for name in ("large", "m0")}
        self.route = Settings.model_validate({"models": models, "pilot": asked})
        self.memory = Memory()
        self.life = Life(self.route, self.memory, lambda ids: drawn(len(ids)))
        self.life.notice()
        if shares:
            goal = Goal.of(*self.route.asked.limit, "large").adding(more)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(learning, "learn", lambda *_, **__: ladder_of(goal, shares))
                self.take(drawn(500))

    def take(self, samples):
        """Returns each batch with its receipt. A new era discards the rest."""
        taken = []
        start = 0
        era = self.memory.era
        while start < len(samples) and self.memory.era == era:
            batch = samples.take(slice(start, start + self.life.room))
            start += len(batch)
            taken.append((batch, self.life.take(batch, 0.0)))
        return taken

    def look(self, samples):
        taken = self.take(samples)
        self.life.decide()
        return taken

    def serving(self):
        self.look(drawn(500, seed=1))
        assert self.memory.stage == "serving"
        return self

    def restart(self):
        ladder = self.life.trial.ladder if self.life.trial else None
        self.memory = Memory.model_validate_json(self.memory.model_dump_json())
        self.life = Life(self.route, self.memory, drawn, ladder, self.life.controller)

    @property
    def news(self):
        return self.memory.events[-1].message


def passes(*batches):
    rig = Rig()
    for batch in batches:
        rig.take(batch)
    rig.life.decide()
    return rig.memory.stage == "serving"


# The test.


@pytest.mark.parametrize("delta", [0.025, 0.05])
def test_a_rung_serves_at_the_very_sample_at_which_its_share_of_delta_allows(delta):
    def wealth(rows):
        return np.mean((1 + climbing.STAKES * 0.03 / 0.97) ** rows)

    enough = next(rows for rows in range(1000) if wealth(rows) >= 1 / (0.7 * delta))
    rig = Rig(GOAL | {"delta": delta})
    rig.look(drawn(enough - 1))
    assert rig.memory.stage == "testing"
    rig.restart()
    rig.take(drawn(1, seed=1))
    assert rig.life.controller is None  # only `decide` promotes
    rig.life.decide()
    assert rig.memory.stage == "serving"


def test_a_few_samples_that_stand_for_much_bad_traffic_outweigh_many_good_ones():
    def with_bad_rows_drawn_at(rate):
        return passes(drawn(100, 0.1, rate=rate), drawn(3000))

    assert with_bad_rows_drawn_at(0.5)
    assert not with_bad_rows_drawn_at(0.001)


def test_missing_grades_and_void_samples_earn_nothing():
    samples = drawn(1000)
    assert passes(samples)
    assert not passes(replace(samples, void=np.arange(1000) % 10 == 0))
    for column in (LARGE, CHEAP):
        ungraded = drawn(1000)
        ungraded.correct[::10, column] = np.nan
        assert not passes(ungraded)


def test_a_rung_that_its_later_samples_refute_never_serves():
    assert not passes(drawn(600), drawn(400, 0.99))
    assert not passes(drawn(5000), drawn(40, 0.99))  # though on average it meets the goal


def test_the_range_of_accuracy_is_not_cut_off_at_the_limit():
    rig = Rig().serving()
    while rig.memory.serving.accuracy_change.estimate > -0.02:
        rig.look(drawn(200, 0.04))
    change = rig.memory.serving.accuracy_change
    assert change.low < -0.03
    assert change.estimate - change.low == pytest.approx(change.high - change.estimate)


# The alarms.


def test_missing_grades_and_broken_answers_ring_the_alarm_even_in_thin_samples():
    for change in (-1.0, np.nan):
        rig = Rig().serving()
        thin = replace(served(drawn(30)), change=np.full(30, change), served=np.full(30, -1))
        thin.run[:, CHEAP] = False
        era = rig.memory.era
        rig.take(thin)
        assert (rig.memory.stage, rig.memory.alarms) == ("rolled_back", 1)
        assert rig.life.controller is None
        assert rig.memory.era > era


def test_void_samples_ring_nothing():
    rig = Rig().serving()
    void = drawn(200, void=np.ones(200, bool), correct=np.full((200, 2), np.nan))
    assert not rig.life.wanted(void).any()
    rig.look(void)
    assert rig.memory.stage == "serving"


def test_halfway_to_the_alarm_it_samples_urgently():
    rig = Rig().serving()
    assert not rig.life.plan().urgent
    rig.take(served(drawn(10, 0.999)))
    assert rig.life.plan().urgent


def test_samples_from_a_lapse_can_refute_what_would_resume():
    begun = Rig(shares=())
    begun.life.begin_from(Rig().serving().life.controller)
    for rig in (Rig().serving(), begun):
        rig.life.oversee(lapsed=True, pinned=None)
        assert rig.memory.stage == "lapsed"
        assert "m0" in rig.life.plan().run
        bad = drawn(40, 0.99)
        assert rig.life.wanted(bad)[:, CHEAP].all()
        rig.look(bad)
        assert rig.memory.stage == "rolled_back"


def test_a_rung_is_withdrawn_when_its_estimate_is_far_beyond_the_limit():
    rig = Rig().serving()
    slipping = drawn(1500, rate=0.004)
    slipping.correct[::16, CHEAP] = 0
    unseen_by_the_alarm = replace(served(slipping), change=np.zeros(1500))
    rig.look(unseen_by_the_alarm)
    assert rig.memory.stage == "rolled_back"


def test_requests_without_an_answer_ring_the_alarm():
    rig = Rig().serving()
    rig.life.watch(requests(20_000, lost=np.arange(50) == 0))
    assert rig.memory.stage == "serving"
    rig.life.watch(requests(300, lost=np.arange(5) == 0))
    assert rig.memory.stage == "rolled_back"


def test_failures_in_one_protected_segment_ring_the_alarm_without_naming_it():
    segment = Segment(column="input.tier", level="4111-secret")
    floor = Constraint(figure="accuracy_change", against="large", limit=-0.05, segment=segment)
    rig = Rig(more=[floor])
    samples = drawn(500)
    rig.look(replace(samples, signals=samples.signals.assign(**{"input.tier": segment.level})))
    one_in_a_hundred = np.arange(100) == 0
    tiers = np.where(one_in_a_hundred, segment.level, "other")
    rig.life.watch(requests(5000, lost=np.roll(one_in_a_hundred, 1), tier=tiers))
    assert rig.memory.stage == "serving"
    rig.life.watch(requests(5000, lost=one_in_a_hundred, tier=tiers))
    assert rig.memory.stage == "rolled_back"
    assert "input.tier" in rig.news
    assert "secret" not in rig.news


def test_a_latency_that_all_requests_miss_is_withdrawn_and_not_soon_tried_again():
    rig = Rig(GOAL | {"max_latency": "2s"}, more=[ON_TIME]).serving()
    rig.life.watch(requests(1000, seconds=np.where(np.arange(7) == 0, np.inf, 1)))
    assert rig.memory.stage == "rolled_back"
    assert "within 2 s" in rig.news
    assert rig.life.plan().quota == 0
    rig.take(drawn(500))  # which were on their way
    rig.look(drawn(500, seed=1))
    assert rig.life.controller is None
    rig.memory.requests += 10_000
    assert rig.life.plan().quota > 0


def test_runaway_calls_that_break_the_budget_step_back_and_then_withdraw():
    rig = Rig(BUDGET, shares=(1, 0.8))
    rig.look(drawn(2000))
    assert rig.memory.serving.rung == 1
    rig.life.watch(requests(600, paid=np.where(np.arange(600) == 0, 5000, 2.8)))
    assert rig.memory.serving.rung == 1  # one dear call breaks nothing

    runaways = requests(3000, paid=np.where(np.arange(500) == 0, 2000, 2.8))
    rig.life.watch(runaways)
    rig.look(drawn(500, seed=1))
    assert (rig.memory.serving.rung, rig.memory.alarms) == (0, 1)
    rig.life.watch(runaways)
    assert rig.memory.stage == "rolled_back"
    assert rig.life.plan().quota == 0


def test_a_controller_that_costs_more_than_the_baseline_is_given_up():
    rig = Rig().serving()
    rig.life.watch(requests(1000, paid=2.0))
    assert rig.memory.serving.bill_share == pytest.approx(0.2)
    rig.life.watch(requests(10_000, paid=15.0))
    assert rig.memory.stage == "rolled_back"


# Corrected grades.


def marked_wrong(samples, rows=slice(None)):
    correct = samples.correct.copy()
    correct[rows, CHEAP] = 0
    change = np.where(samples.watched, correct[:, CHEAP] - correct[:, LARGE], np.nan)
    return replace(samples, correct=correct, change=change)


def test_corrected_grades_undo_what_wrong_ones_earned():
    rig = Rig(shares=(0.1, 1))
    taken = rig.look(drawn(500))
    assert rig.memory.serving.rung == 1
    for batch, receipt in taken:
        rig.life.correct(batch, marked_wrong(batch, slice(0, None, 25)), receipt)
    rig.life.decide()
    assert (rig.memory.serving.rung, rig.memory.alarms) == (0, 1)


def test_a_correction_leaves_the_tally_as_if_the_grades_had_been_right():
    corrected = Rig()
    ((batch, receipt),) = corrected.take(drawn(200))
    changed = batch.take(slice(1, 4))
    corrected.life.correct(changed, marked_wrong(changed), receipt)
    right = Rig()
    right.take(marked_wrong(batch, slice(1, 4)))
    ours, theirs = (rig.memory.tally.climb.rungs[0] for rig in (corrected, right))
    assert ours.wealth == pytest.approx(theirs.wealth)
    assert ours.weighted == pytest.approx(theirs.weighted)
    assert ours.estimate.change == pytest.approx(theirs.estimate.change)


def test_one_late_label_does_not_unseat_a_rung_that_has_only_just_passed():
    rig = Rig()
    while not rig.life.controller:
        ((batch, receipt),) = rig.look(drawn(10))
    rig.life.correct(batch, marked_wrong(batch, 0), receipt)
    rig.life.decide()
    assert (rig.memory.stage, rig.memory.alarms) == ("serving", 0)


@pytest.mark.parametrize(
    ("wrong", "stage"), [(slice(0, None, 40), "serving"), (slice(-30, None), "rolled_back")]
)
def test_corrected_grades_of_callers_answers_ring_the_alarm_if_they_would_have(wrong, stage):
    rig = Rig(shares=())
    rig.life.begin_from(Rig().serving().life.controller)
    samples = served(drawn(1000))
    samples.run[:, CHEAP] = False
    *_, (_, receipt) = rig.take(samples)
    before = samples.take(wrong)
    rig.life.correct(before, marked_wrong(before), receipt)
    assert rig.memory.stage == stage


def test_corrections_reach_a_rung_whose_ladder_has_been_replaced():
    rig = Rig()
    taken = rig.look(drawn(500))
    rig.memory.tally = rig.life.trial = None
    for batch, receipt in taken:
        rig.life.correct(batch, marked_wrong(batch), receipt)
    assert rig.memory.stage == "rolled_back"


# Stages, memory and learning.


def test_a_pin_and_a_lapse_lose_nothing():
    rig = Rig()
    stages = []
    for lapsed, pinned in [(True, None), (False, "large"), (False, "large")]:
        rig.life.oversee(lapsed=lapsed, pinned=pinned)
        stages.append(rig.memory.stage)
    rig.look(drawn(500))
    for lapsed, pinned in [(True, "large"), (True, None), (False, None)]:
        rig.life.oversee(lapsed=lapsed, pinned=pinned)
        stages.append(rig.memory.stage)
    assert stages == ["testing", "pinned", "pinned", "pinned", "lapsed", "serving"]
    kinds = [event.kind for event in rig.memory.events]
    assert kinds[-5:] == ["pin", "serve", "pin", "lapse", "resume"]


def test_it_does_not_begin_from_the_baselines_own_controller():
    rig = Rig(shares=())
    rig.life.begin_from(baseline_controller(rig.route))
    assert (rig.memory.stage, rig.life.controller) == ("learning", None)


def test_only_the_latest_events_are_kept():
    rig = Rig(shares=())
    for number in range(1000):
        rig.life.say("alarm", str(number))
    assert (len(rig.memory.events), rig.news, rig.memory.alarms) == (300, "999", 1000)


def test_an_error_in_learning_is_announced_and_does_not_go_on_for_ever(monkeypatch):
    def fail(*_, **__):
        raise ValueError("a caller's words")

    monkeypatch.setattr(learning, "learn", fail)
    rig = Rig(shares=())
    rig.take(drawn(500))
    assert "ValueError" in rig.news
    assert "words" not in rig.news
    assert (rig.memory.gathered, rig.memory.ladders) == ([], 0)
    assert rig.life.plan().quota > 0
    rig.take(drawn(500))
    assert rig.life.plan().quota == 0


def test_a_model_that_a_mix_of_two_others_beats_at_its_price_is_dropped():
    samples = drawn(500, 0.6, models=2)
    samples.correct[:, 2] = samples.correct[:, 1]
    assert learning.outclassed(samples, ASKED) == []
    samples.cost[:, 2] = 4
    assert learning.outclassed(samples, ASKED) == ["m1"]


def test_a_model_that_is_dearer_and_worse_is_dropped_unless_time_matters():
    samples = drawn(100, models=3)
    worse, dear = samples.columns(["m1", "m2"])
    samples.correct[::2, worse] = 0
    samples.cost[:, dear] = 20
    assert learning.outclassed(samples, ASKED) == ["m1", "m2"]
    assert learning.outclassed(samples, Pilot(**GOAL, max_latency="2s")) == []


@pytest.mark.parametrize("stage", ["learning", "testing", "serving", "rolled_back"])
def test_a_memory_of_format_1_keeps_what_it_knew(stage):
    with tarfile.open(STORED / f"{stage}.tar.xz") as archive:
        (state,) = (member for member in archive if member.name.endswith("state.json"))
        old = json.load(archive.extractfile(state))["memory"]
    memory = Memory.model_validate_json(memory_of(old).model_dump_json())
    assert (memory.stage, memory.ladders) == (stage, old["ladders"])
    assert (memory.gathered, memory.wanted) == (old["gathered"], old["wanted"])
    spent = sum(1 / (k * (k + 1)) for k in range(1, old["ladders"] + 1))
    assert math.isclose(memory.history.unspent, 1 - spent)
    if stage in ("testing", "serving"):
        assert [rung.passed for rung in memory.tally.climb.rungs] == old["tally"]["passed"]
    if stage == "serving":
        assert memory.serving.controller == old["serving"]["controller"]


# Whole lives.


def test_the_bill_halves_soon_and_a_fall_is_ended_soon():
    halved, delay = fall(15_000, seed=0)
    assert 0 < halved <= 5000
    assert delay <= 5000


@pytest.mark.parametrize("before", ["a cascade serves", "only the baseline serves"])
def test_a_cheap_new_model_soon_has_half_of_the_traffic(before):
    delay, calls = newcomer(before, loss=0.01, seed=0, added_at=6000)
    assert delay <= 10_000
    assert calls <= 10_000


def test_a_new_model_that_is_of_no_use_does_not_stop_the_pilot():
    table = world_table(0, hard=0.3)
    with_dear = Pool.of(table.assign(**{"new.correct": table["m0.correct"], "new.cost": 30.0}))
    simulation = Simulation(GOAL)
    for end in range(1000, 5000, 1000):
        simulation.run(world(0, hard=0.3), end)
    for end in range(4500, 9000, 500):
        stretch = simulation.run(with_dear, end)
    assert stretch.bill < 0.5
    assert (simulation.memory.wanted, simulation.memory.alarms) == (0, 0)
    assert "new" not in simulation.life.plan().run


def test_under_a_budget_it_serves_within_it_and_learns_again_if_answers_get_worse():
    simulation = Simulation(BUDGET | {"budget": 0.5})
    for end in range(1000, 9000, 1000):
        stretch = simulation.run(world(0, hard=0.3), end)
    assert stretch.bill <= 0.5
    assert world(0, hard=0.3).change(stretch.policy, "large") > -0.05
    for end in range(9000, 20_000, 1000):
        stretch = simulation.run(world(0.6, hard=0.3), end)
    assert "have got worse" in str(simulation.memory.events)
    assert simulation.memory.ladders == 2
    assert stretch.bill <= 0.5


def test_thin_traffic_stops_the_spending():
    pool = world(0, hard=0.3)
    simulation = Simulation(GOAL)
    simulation.run(pool, 100)
    simulation.memory.daily = 1
    assert simulation.run(pool, 200).checking == 0
    assert "too thin" in simulation.life.plan().waiting
    simulation.memory.daily = 1000
    assert simulation.run(pool, 300).checking > 0
