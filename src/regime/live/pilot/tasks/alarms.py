"""What takes tasks away from a candidate: more failures, slowness, or outcomes that stop coming."""

from collections.abc import Mapping

import pandas as pd

from regime.certification.slump import Slump
from regime.gateway.orders import needs_lease
from regime.gateway.task_segments import TaskSegment
from regime.live.pilot.tasks.limits import open_tests
from regime.live.pilot.tasks.outcome_flow import OutcomeFlow
from regime.live.pilot.tasks.plan import SegmentPlan
from regime.live.pilot.tasks.screening import Screening
from regime.live.pilot.tasks.store import TaskStore

_TIMED_ON = 100  # requests of a candidate, before it can be found too slow
_HOPELESS_SECONDS = 86_400  # for which a hopeless candidate gets no task


class TaskAlarms:
    """The checks of one look. Each writes what it finds in the pilot's memory, with an event."""

    def __init__(self, store: TaskStore, now: float) -> None:
        self._store = store
        self._route = store.route
        self._memory = store.saved
        self._now = now

    def wake_the_rested(self) -> None:
        """Let each candidate whose rest is over have tasks again."""
        memory = self._memory
        rested = [model for model, until in memory.resting.items() if until <= self._now]
        for model in rested:
            del memory.resting[model]
            memory.say("change", f"{model} has rested, and its test begins again.")

    def bar_the_slow(self) -> None:
        """Bar the candidates that miss a limit on latency, and more often than the baseline does."""
        memory = self._memory
        baseline = self._route.asked.baseline
        too_slow = set()
        for promised_share, seconds in self._route.asked.deadlines:
            timings = self._store.lateness(seconds, memory.since)
            of_baseline = [timing.late_share for timing in timings if timing.model == baseline]
            allowed = max([1 - promised_share, *of_baseline])
            for timing in timings:
                if timing.requests >= _TIMED_ON and timing.late_share > allowed:
                    too_slow.add(timing.model)
        for model in sorted(too_slow - set(memory.too_slow)):
            memory.alarms += 1
            memory.say("alarm", f"{model} is too slow for max_latency, so it gets no task.")
        memory.too_slow = sorted(too_slow)

    def judge_screenings(self) -> None:
        """Fail each candidate that called too few tools in the background, and retry it after a day."""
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

    def find_unwatched_segments(self, tasks_by_segment: Mapping[str, pd.DataFrame]) -> None:
        """Note the tested segments that have had no outcome for a lease.

        Outcomes in one segment renew the route's lease, but say nothing of another segment.
        """
        memory = self._memory
        lease_seconds = self._route.lease_seconds
        unwatched = []
        for name in tasks_by_segment.keys() & memory.trials.keys():
            flow = memory.segment_flows.setdefault(name, OutcomeFlow())
            flow.follow(tasks_by_segment[name])
            if flow.silent_seconds(self._now) > lease_seconds:
                unwatched.append(name)
        if memory.flow.silent_seconds(self._now) > lease_seconds:
            return  # the lease has lapsed for all of them
        for name in unwatched:
            if name not in memory.unwatched and needs_lease(self._route):
                memory.say(
                    "outage",
                    f"Some {TaskSegment.named(name).kind} have had no outcome for a lease. "
                    "Until they do, their segment has only the shares that need no evidence.",
                )
        memory.unwatched = sorted(unwatched)

    def announce_doubts(self, plans: Mapping[str, SegmentPlan]) -> None:
        """Record each candidate whose share the plans have newly cut, for a suspected slump."""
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

    def restart_the_slumped(self, plans: Mapping[str, SegmentPlan]) -> bool:
        """Sound the alarm for each certain slump, and reopen its test. Return whether there was any."""
        memory = self._memory
        slumped = set()
        for segment, plan in plans.items():
            slumped_here = [
                model
                for model, allotment in plan.allotted.items()
                if allotment.slump == Slump.CERTAIN
            ]
            if slumped_here:
                open_tests(self._route, memory, segment, slumped_here, self._now)
                slumped.update(slumped_here)
        for model in sorted(slumped):
            memory.alarms += 1
            sequel = "Its test begins again."
            if needs_lease(self._route):
                memory.resting[model] = self._now + self._route.lease_seconds
                sequel = "It gets no task for one lease, and then its test begins again."
            memory.say("alarm", f"The tasks on {model} have begun to fail more often. {sequel}")
        return bool(slumped)

    def rest_the_hopeless(self, plans: Mapping[str, SegmentPlan]) -> bool:
        """Take a segment from each candidate that is hopeless in it. Return whether there was any.

        Under a budget none is rested, since even a poor model may be needed.
        """
        memory = self._memory
        hopeless = [
            (segment, model)
            for segment, plan in plans.items()
            for model, allotment in plan.allotted.items()
            if allotment.is_hopeless and plan.goal.budget is None
        ]
        for segment, model in hopeless:
            memory.trials[segment].resting[model] = self._now + _HOPELESS_SECONDS
            open_tests(self._route, memory, segment, [model], self._now)
            memory.say(
                "pause",
                f"Far more {TaskSegment.named(segment).kind} fail on {model} than on "
                f"{self._route.asked.baseline}. It gets none of that segment for a day.",
            )
        return bool(hopeless)
