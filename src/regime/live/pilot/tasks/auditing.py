"""Whether people's labels show that a grader, or callers' feedback, flatters a candidate."""

from dataclasses import replace

import numpy as np
import pandas as pd

from regime.certification.tasks import Comparison, loses_more_than
from regime.gateway.settings import Settings
from regime.live.pilot.tasks import outcomes

_TOLERATED_UNDER_A_BUDGET = 0.03  # of a task's outcome. Otherwise it is max_drop


def flattered_models(tasks: pd.DataFrame, route: Settings) -> list[str]:
    """Return the candidates whose outcomes the labels lower by clearly more than the baseline's.

    It is the usual alarm, run on the labels' corrections in place of the outcomes.
    """
    baseline = route.asked.baseline
    models = list(dict.fromkeys((baseline, *route.candidates)))
    audited = tasks[tasks["correction"].notna() & ~tasks["moved"]]
    drawn = outcomes.as_segment(audited, models, "labels").drawn
    corrections = replace(
        drawn, outcome=audited["correction"].to_numpy(float), centres=np.zeros_like(drawn.centres)
    )
    everything = np.ones(len(audited), bool)
    kind, limit = route.asked.limit
    tolerated = limit if kind == "max_drop" else _TOLERATED_UNDER_A_BUDGET
    return [
        model
        for arm, model in enumerate(models)
        if model != baseline
        and loses_more_than(Comparison.of(corrections, arm, everything), tolerated)
    ]
