"""From a route's tasks to the shares of the next ones: segments, edits of the file, and alarms."""

import json
import math
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from regime.certification.allowance import CONTROL
from regime.certification.slump import Slump
from regime.certification.tasks import centres_after, part_of_delta
from regime.gateway.orders import fingerprint, needs_lease
from regime.gateway.sessions import digest
from regime.gateway.task_segments import TaskSegment
from regime.pilot.tasks import outcomes
from regime.pilot.tasks.hearing import OutcomeFlow
from regime.pilot.tasks.screening import Screening
from regime.pilot.tasks.store import TaskStore
from regime.pilot.tasks.trial import (
    FIRST_PART,
    FIRST_PART_WITH_FLOORS,
    WITH_TOOLS_PART,
    Allotment,
    SegmentTasks,
    TaskGoal,
    TaskTrial,
)

_MOST_SEGMENTS = 30  # that are tested. Any other keeps the shares that need no evidence.
_RECENT = 5000  # of the route's tasks, that show how the segments come
_TIMED_ON = 100  # requests of a candidate, before it can be found too slow
_HOPELESS_SECONDS = 86_400  # for which a hopeless candidate gets no task


class SegmentPlan(NamedTuple):
    tasks: pd.DataFrame  # that are not sealed
    goal: TaskGoal
    allotted: dict[str, Allotment]  # by candidate
    saved: float  # dollars, on those tasks
    saved_variance: float
    # Of its part of the route's latest tasks. Both are 0 for a segment that the file no longer has.
    recent_tasks: int
    recent_bill: float  # dollars, had they all run on the baseline

    @property
    def share(self) -> float:
        return sum(allotment.share for allotment in self.allotted.values())


class TaskDecider:
    def __init__(self, store: TaskStore, now: float) -> None:
        self._store = store
        self._route = store.route
        self._memory = store.saved
        self._now = now
        baseline = self._route.asked.baseline
        self._candidates = [model for model in self._route.candidates if model != baseline]
        self._models = [baseline, *self._candidates]
        self._recent_since = 0.0
        self.source = outcomes.source_of(self._route, self._memory)

    def notice(self) -> None:
        """Take in what has changed in the gateway's file. A new limit or price voids no evidence."""
        memory = self._memory
        route = self._route
        graded = route.grader and fingerprint(route.models[route.grader])
        protected = sorted(f"{floor.column}={floor.level}" for floor in route.asked.floors)
        baseline = (route.asked.baseline, fingerprint(route.models[route.asked.baseline]))
        setting = json.dumps([baseline, graded, protected, route.asked.delta])
        terms = digest(setting, self.source)
        fingerprints = {model: fingerprint(route.models[model]) for model in self._candidates}
        changed = [key for key in fingerprints if fingerprints[key] != memory.fingerprints.get(key)]
        # The first feedback changes the source, but nothing has rested on another yet.
        only_the_source = not memory.has_outcomes and memory.terms == digest(setting, "labels")
        if terms != memory.terms and not only_the_source:
            if memory.terms:
                news = "The baseline, the floors, delta or the source of outcomes has changed."
                memory.say("change", f"{news} Every test begins again.")
            memory.trials = {}
            memory.since = self._now
        elif changed:
            memory.say("change", f"In the file, {', '.join(changed)} is new or has changed.")
            memory.since = self._now
            for segment, trial in memory.trials.items():
                self._open(segment, changed, self._now)
                trial.resting = {
                    key: end for key, end in trial.resting.items() if key not in changed
                }
        for trial in memory.trials.values():
            trial.tests = {key: test for key, test in trial.tests.items() if key in fingerprints}
        memory.screenings = {
            model: Screening() if model in changed else memory.screenings[model]
            for model in fingerprints
        }
        memory.resting = {key: end for key, end in memory.resting.items() if key not in changed}
        memory.terms = terms
        memory.fingerprints = fingerprints

    def decide(self, tasks: pd.DataFrame) -> dict[str, SegmentPlan]:
        """`tasks` have their outcomes."""
        memory = self._memory
        memory.has_outcomes |= bool(tasks["heard"].any())
        for model in [model for model, end in memory.resting.items() if end <= self._now]:
            del memory.resting[model]
            memory.say("change", f"{model} has rested, and its test begins again.")
        self._time_the_candidates()
        self._screen()
        by_segment = {str(name): group for name, group in tasks.groupby("segment", sort=False)}
        self._recent_since = tasks["began"].to_numpy()[-_RECENT:].min(initial=self._now)
        self._find_the_unwatched(by_segment)
        if not by_segment:
            by_segment[TaskSegment.of(self._route, {}, with_tools=True).name] = tasks
        plans = {name: self._plan(name, group) for name, group in by_segment.items()}
        self._tell_of_doubts(plans)
        rang = self._sound_alarms(plans)
        if not (rang or self._rest_the_hopeless(plans)):
            return plans
        return {name: self._plan(name, plan.tasks) for name, plan in plans.items()}

    def unproved_shares(self) -> dict[str, float]:
        """Return shares that keep every limit even if all their tasks fail, and a budget by its prices."""
        asked = self._route.asked
        kind, limit = asked.limit
        drops = [floor.drop for floor in asked.floors]
        if kind == "max_drop":
            drops.append(limit)
        ratios = self._price_ratios(with_tools=True)
        cheaper = [model for model in ratios if ratios[model] < 1]
        allowed = min([*drops, 1 - CONTROL])
        if kind == "budget" and cheaper:
            saving = 1 - fmean(ratios[model] for model in cheaper)
            allowed = min(allowed, max(1 - limit, 0) / saving)
        return {model: allowed / len(cheaper) for model in cheaper}

    def _plan(self, name: str, tasks: pd.DataFrame) -> SegmentPlan:
        memory = self._memory
        segment = TaskSegment.named(name)
        if name not in memory.trials and self._may_test(segment, len(tasks)):
            memory.trials[name] = TaskTrial()
            self._open(name, self._candidates, memory.since)
        trial = memory.trials.get(name, TaskTrial())
        arrays = outcomes.as_segment(tasks, self._models, self.source)
        saved, variance = outcomes.savings(tasks)
        if due := trial.sealable(arrays):
            self._seal(trial, name, tasks[:due], arrays[:due])
            memory.books.saved += float(saved[:due].sum())
            memory.books.saved_variance += float(variance[:due].sum())
        arrays = arrays[due:]
        settled = arrays.counted & ~arrays.drawn.pending
        memory.centres[name] = centres_after(arrays.drawn.outcome[settled]).tolist()
        goal = self._goal(segment.levels)
        price_ratios = self._price_ratios(with_tools=segment.with_tools)
        if name in memory.trials:
            trial.resting = {key: end for key, end in trial.resting.items() if end > self._now}
            awake = {key: ratio for key, ratio in price_ratios.items() if key not in trial.resting}
            watched = name not in memory.unwatched
            allotted = trial.allot(arrays, self._models, goal, awake, watched=watched)
        else:
            allotted = {
                model: Allotment(share, 1, 0, math.inf, price_ratios[model])
                for model, share in self.unproved_shares().items()
            }
        recent = (tasks["began"] >= self._recent_since).to_numpy() & self._is_current(segment)
        return SegmentPlan(
            tasks=tasks[due:],
            goal=goal,
            allotted=allotted,
            saved=float(saved[due:].sum()),
            saved_variance=float(variance[due:].sum()),
            recent_tasks=int(recent.sum()),
            recent_bill=float((tasks["cost"] + saved)[recent].sum()),
        )

    def _is_current(self, segment: TaskSegment) -> bool:
        return segment == TaskSegment.of(self._route, segment.levels, with_tools=segment.with_tools)

    def _may_test(self, segment: TaskSegment, tasks: int) -> bool:
        """A test spends some of delta, so none is opened for a segment that may never have tasks."""
        if not self._is_current(segment) or len(self._memory.trials) >= _MOST_SEGMENTS:
            return False
        return bool(tasks or not self._route.asked.floors)

    def _find_the_unwatched(self, by_segment: Mapping[str, pd.DataFrame]) -> None:
        """Outcomes in one segment renew the route's lease, and say nothing of another."""
        memory = self._memory
        unwatched = []
        for name in by_segment.keys() & memory.trials.keys():
            flow = memory.segment_flows.setdefault(name, OutcomeFlow())
            flow.follow(by_segment[name])
            if flow.silent_seconds(self._now) > self._route.lease_seconds:
                unwatched.append(name)
        if memory.flow.silent_seconds(self._now) > self._route.lease_seconds:
            return  # the lease has lapsed for all of them
        for name in unwatched:
            if name not in memory.unwatched and needs_lease(self._route):
                memory.say(
                    "outage",
                    f"Some {TaskSegment.named(name).kind} have had no outcome for a lease. "
                    "Until they do, their segment has only the shares that need no evidence.",
                )
        memory.unwatched = sorted(unwatched)

    def _tell_of_doubts(self, plans: Mapping[str, SegmentPlan]) -> None:
        memory = self._memory
        doubted = {
            model
            for plan in plans.values()
            for model, allotment in plan.allotted.items()
            if allotment.slump == Slump.SUSPECTED and plan.goal.max_drop is not None
        }
        for model in sorted(doubted - set(memory.doubted)):
            memory.say(
                "pause",
                f"More tasks fail on {model} than before. Its share is cut until "
                f"{self._route.asked.baseline} shows whether the tasks have turned harder.",
            )
        memory.doubted = sorted(doubted)

    def _seal(
        self, trial: TaskTrial, segment: str, tasks: pd.DataFrame, arrays: SegmentTasks
    ) -> None:
        trial.seal(arrays, self._models)
        self._store.forget(list(tasks["id"]))
        self._memory.sealed_until[segment] = float(tasks["began"].max())

    def _goal(self, levels: Mapping[str, str]) -> TaskGoal:
        """Each segment keeps the overall goal by itself, so any mix of segments does."""
        asked = self._route.asked
        kind, limit = asked.limit
        drops = [
            floor.drop
            for floor in asked.floors
            if floor.column in levels and floor.level in (None, levels[floor.column])
        ]
        if kind == "budget":
            return TaskGoal(min(drops, default=None), limit)
        return TaskGoal(min([limit, *drops]))

    def _open(self, segment: str, candidates: Collection[str], after: float) -> None:
        memory = self._memory
        if TaskSegment.named(segment).with_tools:
            spent = memory.with_tools
            delta = WITH_TOOLS_PART * self._route.asked.delta
        else:
            spent = memory.without_tools
            delta = (1 - WITH_TOOLS_PART) * self._route.asked.delta
        if not spent.openings:
            spent.first_part = FIRST_PART_WITH_FLOORS if self._route.asked.floors else FIRST_PART
        spent.openings += 1
        alpha = part_of_delta(spent.openings, spent.first_part) * delta
        memory.trials[segment].open(candidates, alpha, after)

    def _sound_alarms(self, plans: Mapping[str, SegmentPlan]) -> bool:
        """Returns whether any rang."""
        memory = self._memory
        fallen = set()
        for segment, plan in plans.items():
            if models := [
                model for model in plan.allotted if plan.allotted[model].slump == Slump.CERTAIN
            ]:
                self._open(segment, models, self._now)
                fallen.update(models)
        for model in sorted(fallen):
            memory.alarms += 1
            sequel = "Its test begins again."
            if needs_lease(self._route):
                memory.resting[model] = self._now + self._route.lease_seconds
                sequel = "It gets no task for one lease, and then its test begins again."
            memory.say("alarm", f"The tasks on {model} have begun to fail more often. {sequel}")
        return bool(fallen)

    def _rest_the_hopeless(self, plans: Mapping[str, SegmentPlan]) -> bool:
        """Returns whether there were any. Under a budget, even a poor model may be needed."""
        memory = self._memory
        hopeless = [
            (segment, model)
            for segment, plan in plans.items()
            for model, allotment in plan.allotted.items()
            if allotment.is_hopeless and plan.goal.budget is None
        ]
        for segment, model in hopeless:
            memory.trials[segment].resting[model] = self._now + _HOPELESS_SECONDS
            self._open(segment, [model], self._now)
            memory.say(
                "pause",
                f"Far more {TaskSegment.named(segment).kind} fail on {model} than on "
                f"{self._route.asked.baseline}. It gets none of that segment for a day.",
            )
        return bool(hopeless)

    def _screen(self) -> None:
        memory = self._memory
        for model, screening in memory.screenings.items():
            if screening.failed_at is None and screening.is_hopeless:
                screening.failed_at = self._now
                memory.say(
                    "pause",
                    f"In the background, {model} called a tool for {screening.tools_called} of the "
                    f"{screening.tools_needed} requests that needed one. "
                    "It gets no task with tools for a day, and is then tried again.",
                )
            elif screening.failed_at and self._now > screening.failed_at + _HOPELESS_SECONDS:
                memory.screenings[model] = Screening()

    def _time_the_candidates(self) -> None:
        """Bar those that miss a limit on latency, and by more than the baseline does."""
        too_slow = set()
        for promised, seconds in self._route.asked.deadlines:
            timed = list(self._store.lateness(seconds, self._memory.since))
            usual = [late for model, _, late in timed if model == self._route.asked.baseline]
            allowed = max([1 - promised, *usual])
            too_slow |= {
                model for model, requests, late in timed if requests >= _TIMED_ON and late > allowed
            }
        for model in sorted(too_slow - set(self._memory.too_slow)):
            self._memory.alarms += 1
            self._memory.say("alarm", f"{model} is too slow for max_latency, so it gets no task.")
        self._memory.too_slow = sorted(too_slow)

    def _price_ratios(self, *, with_tools: bool) -> dict[str, float]:
        """Give each candidate that may have tasks now, with its price over the baseline's."""
        prices = {model: sum((self._route.models[model].price or ())[:2]) for model in self._models}
        baseline_price = prices[self._route.asked.baseline]
        barred = {*self._memory.resting, *self._memory.too_slow}
        if with_tools:
            barred |= {key for key, tried in self._memory.screenings.items() if tried.failed_at}
        return {
            model: prices[model] / baseline_price if baseline_price else 1.0
            for model in self._candidates
            if model not in barred
        }
