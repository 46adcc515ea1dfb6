"""What one look decides for one segment of a route's tasks."""

from typing import NamedTuple

import pandas as pd

from regime.live.pilot.tasks.trial import Allotment, TaskGoal


class SegmentPlan(NamedTuple):
    """The candidates' shares of a segment's next tasks, and the tasks that those rest on."""

    tasks: pd.DataFrame  # that are not sealed
    goal: TaskGoal
    allotted: dict[str, Allotment]  # by candidate
    saved: float  # dollars, on those tasks
    saved_variance: float
    # Of its part of the route's latest tasks. Both are 0 for a segment that the file no longer has.
    recent_tasks: int
    recent_bill: float  # dollars, had they all run on the baseline

    @property
    def shares(self) -> dict[str, float]:
        return {model: allotment.share for model, allotment in self.allotted.items()}

    @property
    def candidate_share(self) -> float:
        """The share of the tasks that the baseline does not get."""
        return sum(self.shares.values())
