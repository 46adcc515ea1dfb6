"""A gateway's own watch on a budget for tasks, for when the pilot is away.

A cheap model that runs away in a loop looks cheap on every call. So this compares whole tasks.
"""

import math
from collections import Counter, defaultdict

from regime.gateway.records import Request

_FEWEST = 20  # tasks on each of two models, before they are compared
# Standard errors, if the cost of a task varies by as much as its mean. It is asked again and again.
_STANDARD_ERRORS = 4


class TaskBillWatch:
    """What the tasks that began after `since` have cost, on each model."""

    def __init__(self, baseline: str, since: float) -> None:
        self._baseline = baseline
        self._since = since
        self._tasks: Counter[str] = Counter()
        self._dollars: dict[str, float] = defaultdict(float)
        self.dearer: set[str] = set()  # candidates. They stay here, since they get no more tasks

    def add(self, record: Request) -> None:
        task = record.get("task")
        if not task or task["began"] < self._since:
            return
        model = task["model"]
        self._tasks[model] += task["id"] == record["id"]
        self._dollars[model] += record["cost"]
        if self._is_dearer(model):
            self.dearer.add(model)

    def _is_dearer(self, model: str) -> bool:
        """Whether a task clearly costs more on this model than on the baseline."""
        tasks = self._tasks[model]
        controls = self._tasks[self._baseline]
        if min(tasks, controls) < _FEWEST:
            return False
        margin = 1 + _STANDARD_ERRORS * math.sqrt(1 / tasks + 1 / controls)
        return self._dollars[model] / tasks > margin * self._dollars[self._baseline] / controls
