"""Whether the outcomes of tasks are still coming. Without them, the pilot would notice no fall."""

import pandas as pd
from pydantic import BaseModel

_UNUSUAL = 3  # times the tasks that one outcome usually takes, before silence means anything


class OutcomeFlow(BaseModel):
    """When a route, or one segment, last had an outcome.

    It is remembered, since the tasks that show it get sealed.
    """

    heard_until: float = 0
    silent_since: float | None = None  # when the first task ended, after the latest outcome

    def follow(self, tasks: pd.DataFrame) -> None:
        """Note the latest outcome, and whether unusually many tasks have since ended without one.

        `tasks` come from `with_outcomes`.
        """
        heard_until = tasks["heard_until"][tasks["heard"]].to_numpy().max(initial=0)
        if heard_until > self.heard_until:
            self.heard_until = float(heard_until)
            self.silent_since = None
        if self.silent_since is not None:
            return
        expected = tasks[tasks["expects_outcome"]]
        is_later = expected["last"] > self.heard_until
        unheard = expected["last"][is_later & ~expected["heard"]]
        tasks_for_an_outcome = ((~is_later).sum() + 1) / (expected["heard"].sum() + 1)
        if len(unheard) >= _UNUSUAL * max(tasks_for_an_outcome, 1):
            self.silent_since = float(unheard.min())

    def silent_seconds(self, now: float) -> float:
        return now - (self.silent_since or now)
