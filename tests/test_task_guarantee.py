"""The bound on a task's loss, the shares that follow, and their alarms."""

import numpy as np
import pandas as pd
import pytest
from support import task_world

from regime.certification.slump import Slump, slump_of
from regime.certification.tasks import Comparison, DrawnTasks, LossTest, part_of_delta
from regime.gateway.task_bill import TaskBillWatch
from regime.live.pilot.tasks.outcomes import savings
from regime.live.pilot.tasks.trial import SegmentTasks, TaskGoal, TaskTrial


def compared(arm, outcome, pending=None, chance=0.5):
    count = len(arm)
    chances = np.column_stack([np.ones(count) - chance, np.zeros(count) + chance])
    pending = np.zeros(count, bool) if pending is None else pending
    tasks = DrawnTasks(arm, chances, outcome, pending, np.full((count, 2), 0.6))
    return Comparison.of(tasks, 1, np.ones(count, bool))


def drawn(count, loss, chance=0.5, success=0.7, seed=0):
    random = np.random.default_rng(seed)
    arm = (random.random(count) < chance).astype(int)
    return arm, (random.random(count) < success - loss * arm).astype(float)


def bound(*tasks, alpha=0.05, **more):
    return LossTest(alpha=alpha).loss(compared(*tasks, **more)).bound


def test_before_any_outcome_the_shares_keep_the_goal_even_if_all_their_tasks_fail():
    first = next(task_world.life(task_world.slipping((0, 1, 1)), 50, seed=0))
    assert 0.02 < first.shares[1:].sum() <= 0.03 + 1e-12


def test_the_bound_lies_above_the_loss_and_closes_in_on_it():
    assert 0.1 < bound(*drawn(20_000, 0.1)) < 0.14 < bound(*drawn(500, 0.1))
    misses = sum(bound(*drawn(400, 0.1, seed=seed), alpha=0.2) < 0.1 for seed in range(200))
    assert misses <= 0.2 * 200


def test_sealing_changes_no_bound():
    arm, outcome = drawn(3000, 0.05)
    outcome[::7] = np.nan
    test = LossTest(alpha=0.05)
    test.seal(compared(arm[:2000], outcome[:2000]))
    stored = LossTest.model_validate_json(test.model_dump_json())
    assert stored.loss(compared(arm[2000:], outcome[2000:])).bound == pytest.approx(
        bound(arm, outcome)
    )


def test_tasks_that_turn_easy_as_the_share_grows_do_not_flatter():
    chance = np.repeat([0.05, 0.9], 10_000)
    arm, outcome = drawn(20_000, 0.1, chance, success=np.repeat([0.5, 0.9], 10_000))
    assert outcome[arm == 1].mean() > outcome[arm == 0].mean()
    assert bound(arm, outcome, chance=chance) > 0.1


@pytest.mark.parametrize(
    "silent", ["its failures", "the baseline's successes", "most", "successes"]
)
def test_outcomes_that_never_come_do_not_flatter(silent):
    arm, outcome = drawn(40_000, 0.1)
    luck = np.random.default_rng(1).random(len(arm))
    missing = {
        "its failures": (arm == 1) & (outcome == 0),
        "the baseline's successes": (arm == 0) & (outcome == 1) & (luck < 0.3),
        "most": luck < 0.7,
        "successes": (outcome == 1) & (luck < 0.5),
    }[silent]
    assert 0.1 < bound(arm, np.where(missing, np.nan, outcome)) < 0.3


def test_a_pending_outcome_counts_as_the_worst_case():
    arm, outcome = drawn(20_000, 0.1)
    late = (outcome != arm) & (np.random.default_rng(1).random(len(arm)) < 0.3)
    assert bound(arm, np.where(late, np.nan, outcome), late) >= bound(arm, outcome)


def test_an_early_proof_does_not_stand_against_later_tasks():
    loss = np.repeat([0, 0.3], 5000)
    assert bound(*drawn(10_000, loss)) > 0.14


def test_the_newest_tasks_being_pending_costs_nothing():
    arm, outcome = drawn(5000, 0.02)
    newest = np.arange(5000) >= 4000
    assert bound(arm, outcome, newest) == pytest.approx(bound(arm[:4000], outcome[:4000]))


@pytest.mark.parametrize("first", [0.3, 0.9])
def test_all_openings_together_spend_delta_at_most(first):
    assert 0.99 < sum(part_of_delta(number, first) for number in range(1, 1000)) <= 1


def test_slips_that_compound_keep_the_goal_for_tasks():
    """A slip on 1.5% of steps is within 3 points a step, and loses 13 points of tasks."""
    world = task_world.slipping((0.002, 0.017))
    stretches = list(task_world.life(world, 20_000, seed=0, growth=0.2))
    assert not task_world.ever_breaks(world, stretches)
    assert 0.12 < stretches[-1].shares[1] < 0.24


def test_the_allowance_goes_where_it_saves_most():
    world = task_world.slipping((0.02, 0.02, 0.1))
    *_, last = task_world.life(world, 30_000, seed=0, growth=0.2)
    assert last.shares[1] > 0.7
    assert last.shares[0] >= 0.03 - 1e-9


@pytest.mark.parametrize(("flaw", "seed"), [("drops_silent", 3), ("no_margin", 0)])
def test_a_life_breaks_the_goal_if_the_pilot_is_flawed(flaw, seed):
    assert task_world.simulated_life(seed, flaw)["broke"]
    assert not task_world.simulated_life(seed)["broke"]


@pytest.mark.slow
def test_few_lives_ever_break_the_goal():
    assert sum(task_world.simulated_life(seed)["broke"] for seed in range(120)) <= 6


def test_a_candidate_that_turns_bad_rings_the_alarm_and_loses_its_share():
    good = task_world.slipping((0.02, 0.02))
    bad = task_world.slipping((0.02, 0.1))
    ran = []

    def run(random, arms):
        ran.append(len(arms))
        return (good if sum(ran) < 12_000 else bad).run(random, arms)

    stretches = list(
        task_world.life(task_world.World(good.success, good.cost, run), 14_000, 0, growth=0.05)
    )
    (alarm,) = (at for at, stretch in enumerate(stretches) if stretch.alarms)
    assert stretches[alarm - 1].tasks >= 12_000
    assert [stretch for stretch in stretches if stretch.tasks < 12_000][-1].shares[1] > 0.5
    assert stretches[alarm].shares[1] <= 0.03


def slumped(arm, outcome):
    return slump_of(outcome, arm == 1, arm == 0)


def test_a_young_candidate_that_slumps_rings_within_a_hundred_of_its_tasks():
    loss = np.repeat([0, 0.27], [400, 200])
    rings = [
        slumped(*drawn(600, loss, success=0.98, seed=seed)) > Slump.NONE for seed in range(100)
    ]
    assert np.mean(rings) > 0.8


@pytest.mark.parametrize("change", ["none", "all turn harder", "successes late", "more reports"])
def test_a_steady_candidate_does_not_seem_to_slump(change):
    recent = np.arange(3000) >= 2700
    for seed in range(30):
        success = 0.7 - 0.3 * recent * (change == "all turn harder")
        arm, outcome = drawn(3000, 0, chance=0.7, success=success, seed=seed)
        if change == "successes late":
            outcome[recent & (outcome == 1)] = np.nan
        if change == "more reports":
            outcome[~recent & (np.arange(3000) % 10 > 0)] = np.nan
        assert slumped(arm, outcome) == Slump.NONE


def test_tasks_that_all_turn_harder_may_cut_a_share_but_erase_no_evidence():
    easy = task_world.slipping((0.01, 0.01))
    hard = task_world.slipping((0.03, 0.03))
    ran = []

    def run(random, arms):
        ran.append(len(arms))
        return (easy if sum(ran) < 6000 else hard).run(random, arms)

    stretches = list(
        task_world.life(task_world.World(easy.success, easy.cost, run), 9000, 0, growth=0.02)
    )
    assert not any(stretch.alarms for stretch in stretches)
    assert stretches[-1].shares[1] > 0.5


def allotted(arm, outcome, *, pending=False, idle=False, counted=True, cost=1.0, ended=True):
    """What a trial makes of these tasks, under a budget. Each has its outcome as feedback too."""

    def each(value):
        return np.broadcast_to(value, len(arm))

    halves = np.full((len(arm), 2), 0.5)
    drawn = DrawnTasks(arm, halves, outcome, each(pending), np.full_like(halves, 0.9))
    began = np.arange(len(arm))
    tasks = SegmentTasks(drawn, began, *map(each, (counted, cost, ended, idle)), outcome)
    trial = TaskTrial()
    trial.open(["small"], 0.05, after=-1)
    return trial.allot(tasks, ["large", "small"], TaskGoal(None, 0.6), {"small": 0.2})["small"]


def test_a_candidate_whose_tasks_fall_silent_rings_once_they_are_idle():
    arm, outcome = drawn(1200, 0, success=0.9)
    silent = (arm == 1) & (np.arange(1200) >= 1000)
    outcome[silent] = np.nan
    assert allotted(arm, outcome, pending=silent).slump == Slump.NONE
    assert allotted(arm, outcome, pending=silent, idle=True).slump == Slump.CERTAIN


def test_feedback_on_tasks_that_the_grader_does_not_read_rings_the_alarm():
    arm, outcome = drawn(1100, np.repeat([0, 0.9], [1000, 100]), success=0.9)
    assert allotted(arm, outcome, counted=np.arange(1100) < 1000).slump == Slump.CERTAIN


def test_a_task_that_runs_away_counts_before_it_ends():
    arm, outcome = drawn(400, 0)
    runaway = (arm == 1) & (np.arange(400) % 4 == 0)
    cost = np.select([runaway, arm == 1], [6, 0.2], 1)
    allotment = allotted(arm, outcome, cost=cost, ended=~runaway)
    assert allotment.cost > 1
    assert allotment.share == 0


@pytest.mark.parametrize(("steps", "dearer"), [(3, set()), (30, {"small"})])
def test_a_gateway_sees_by_itself_that_cheap_calls_make_dear_tasks(steps, dearer):
    watch = TaskBillWatch("large", since=0)
    for number in range(100):
        model, requests, cost = ("small", steps, 0.2) if number % 2 else ("large", 2, 1)
        task = {"id": f"{number}-0", "model": model, "began": 1}
        for step in range(requests):
            watch.add({"id": f"{number}-{step}", "task": task, "cost": cost})
    assert watch.dearer == dearer


def test_a_savings_range_covers_the_truth():
    random = np.random.default_rng(0)
    errors = []
    for _ in range(200):
        size = random.exponential(1, 2000)
        on_baseline = random.random(2000) < 0.05
        cost = np.where(on_baseline, size, size / 2)
        tasks = {"cost": cost, "on_baseline": on_baseline, "unpriced": 0, "moved": False}
        saved = savings(pd.DataFrame(tasks))
        errors.append((saved.dollars.sum() - (size - cost).sum()) / saved.variance.sum() ** 0.5)
    assert 0.8 < np.std(errors) < 1.25


def test_a_budget_is_kept_by_the_mix_that_succeeds_most():
    world = task_world.slipping((0.01, 0.015, 0.08))
    stretches = list(task_world.life(world, 10_000, 0, goal=TaskGoal(None, 0.5), growth=0.2))
    assert 0.4 < sum(stretch.paid for stretch in stretches) / (10_000 * world.cost[0]) <= 0.5
    assert stretches[-1].shares[1] > 0.6


def test_a_floor_comes_before_a_budget():
    world = task_world.slipping((0.002, 0.05))
    stretches = list(task_world.life(world, 5000, 0, goal=TaskGoal(0.03, 0.5), growth=0.2))
    assert not task_world.ever_breaks(world, stretches)


def test_a_saving_is_against_the_baselines_tasks_of_the_same_time():
    size = np.repeat([1.0, 10.0], 4000)
    on_baseline = np.random.default_rng(0).random(8000) < np.repeat([0.9, 0.2], 4000)
    cost = np.where(on_baseline, size, size / 2)
    tasks = pd.DataFrame({"cost": cost, "on_baseline": on_baseline, "unpriced": 0, "moved": False})
    assert savings(tasks).dollars.sum() == pytest.approx((size - cost).sum(), rel=0.1)
    assert not savings(tasks.assign(unpriced=(~on_baseline).astype(int))).dollars.any()


@pytest.mark.slow
def test_the_tasks_benchmark_saves(public_data):
    path = public_data / "agents" / "swebench.parquet"
    if not path.exists():
        pytest.skip("needs agents/swebench.parquet")
    cases = [(lineup, seed) for lineup in task_world.LINEUPS for seed in range(5)]
    bills = pd.DataFrame([task_world.bills(case, path) for case in cases])
    assert bills[20_000].mean() <= 0.79
    assert not bills["broke"].any()
