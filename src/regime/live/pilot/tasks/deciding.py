"""From a route's tasks so far to a plan for each segment: the candidates' shares of the next ones."""

import math

import pandas as pd

from regime.certification.tasks import centres_after
from regime.gateway.task_segments import TaskSegment
from regime.live.pilot.tasks import limits, outcomes
from regime.live.pilot.tasks.alarms import TaskAlarms
from regime.live.pilot.tasks.plan import SegmentPlan
from regime.live.pilot.tasks.store import TaskStore
from regime.live.pilot.tasks.trial import Allotment, SegmentTasks, TaskGoal, TaskTrial

_MOST_SEGMENTS = 30  # that are tested. Any other keeps the shares that need no evidence.
_RECENT = 5000  # of the route's tasks, that show how the segments come


def decide(store: TaskStore, tasks: pd.DataFrame, now: float) -> dict[str, SegmentPlan]:
    """Run the alarms, and return a plan for each segment. `tasks` come from `with_outcomes`."""
    store.saved.has_outcomes |= bool(tasks["heard"].any())
    tasks_by_segment = {str(name): group for name, group in tasks.groupby("segment", sort=False)}
    alarms = TaskAlarms(store, now)
    alarms.wake_the_rested()
    alarms.bar_the_slow()
    alarms.judge_screenings()
    alarms.find_unwatched_segments(tasks_by_segment)

    if not tasks_by_segment:  # plan for the segment that the first task is likeliest to be in
        tasks_by_segment[TaskSegment.of(store.route, {}, with_tools=True).name] = tasks
    recent_since = tasks["began"].to_numpy()[-_RECENT:].min(initial=now)
    planner = _SegmentPlanner(store, now, recent_since)
    plans = {name: planner.plan(name, group) for name, group in tasks_by_segment.items()}

    alarms.announce_doubts(plans)
    if alarms.restart_the_slumped(plans) or alarms.rest_the_hopeless(plans):
        # Some tests have begun again, so the shares that they had proved are void.
        return {name: planner.plan(name, plan.tasks) for name, plan in plans.items()}
    return plans


class _SegmentPlanner:
    """Plans one segment at a time. Tasks that began since `recent_since` count as recent."""

    def __init__(self, store: TaskStore, now: float, recent_since: float) -> None:
        self._store = store
        self._route = store.route
        self._memory = store.saved
        self._now = now
        self._recent_since = recent_since
        self._candidates = limits.candidates_of(self._route)
        self._models = [self._route.asked.baseline, *self._candidates]
        self._source = outcomes.source_of(self._route, self._memory)

    def plan(self, name: str, tasks: pd.DataFrame) -> SegmentPlan:
        """Open the segment's tests if it is new, seal its oldest tasks, and share out its next ones."""
        memory = self._memory
        segment = TaskSegment.named(name)
        if name not in memory.trials and self._may_test(segment, len(tasks)):
            memory.trials[name] = TaskTrial()
            limits.open_tests(self._route, memory, name, self._candidates, memory.since)

        arrays = outcomes.as_segment(tasks, self._models, self._source)
        savings = outcomes.savings(tasks)
        sealed = self._seal_the_oldest(name, tasks, arrays, savings)
        unsealed = arrays[sealed:]
        is_settled = unsealed.counted & ~unsealed.drawn.pending
        memory.centres[name] = centres_after(unsealed.drawn.outcome[is_settled]).tolist()

        goal = limits.segment_goal(self._route, segment.levels)
        is_recent = (tasks["began"] >= self._recent_since).to_numpy() & self._is_current(segment)
        cost_on_baseline = tasks["cost"] + savings.dollars
        return SegmentPlan(
            tasks=tasks[sealed:],
            goal=goal,
            allotted=self._allot(name, unsealed, goal),
            saved=float(savings.dollars[sealed:].sum()),
            saved_variance=float(savings.variance[sealed:].sum()),
            recent_tasks=int(is_recent.sum()),
            recent_bill=float(cost_on_baseline[is_recent].sum()),
        )

    def _is_current(self, segment: TaskSegment) -> bool:
        """Whether new tasks can still fall into the segment, under the floors that the file has now."""
        return segment == TaskSegment.of(self._route, segment.levels, with_tools=segment.with_tools)

    def _may_test(self, segment: TaskSegment, task_count: int) -> bool:
        """Whether to open tests in a segment. They spend delta, so it must be sure to have tasks."""
        if not self._is_current(segment) or len(self._memory.trials) >= _MOST_SEGMENTS:
            return False
        return task_count > 0 or not self._route.asked.floors

    def _seal_the_oldest(
        self, name: str, tasks: pd.DataFrame, arrays: SegmentTasks, savings: outcomes.Savings
    ) -> int:
        """Fold the tasks that are due into the tests and the books, and forget them. Return how many."""
        memory = self._memory
        trial = memory.trials.get(name, TaskTrial())  # an untested segment's tasks are sealed too
        due = trial.sealable(arrays)
        if not due:
            return 0
        oldest = tasks[:due]
        trial.seal(arrays[:due], self._models)
        self._store.forget(list(oldest["id"]))
        memory.sealed_until[name] = float(oldest["began"].max())
        memory.books.saved += float(savings.dollars[:due].sum())
        memory.books.saved_variance += float(savings.variance[:due].sum())
        return due

    def _allot(self, name: str, tasks: SegmentTasks, goal: TaskGoal) -> dict[str, Allotment]:
        """Give each candidate the share that its test proves, or else one that needs no evidence."""
        memory = self._memory
        with_tools = TaskSegment.named(name).with_tools
        ratios = limits.price_ratios(self._route, memory, with_tools=with_tools)
        if name not in memory.trials:
            return {
                model: Allotment(share, bound=1, loss=0, error=math.inf, cost=ratios[model])
                for model, share in limits.unproved_shares(self._route, memory).items()
            }
        trial = memory.trials[name]
        trial.resting = {
            model: until for model, until in trial.resting.items() if until > self._now
        }
        awake = {model: ratio for model, ratio in ratios.items() if model not in trial.resting}
        return trial.allot(tasks, self._models, goal, awake, watched=name not in memory.unwatched)
