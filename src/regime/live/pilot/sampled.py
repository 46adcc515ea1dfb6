"""Turns the log's samples into the rows that a pilot reasons about."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from regime.gateway.reading import Place
from regime.gateway.settings import Settings
from regime.live.outcomes import Effort, SampleComparison
from regime.live.pilot.rows import Samples
from regime.live.sample import UNANSWERED, LoggedSample, Record, rewarming, signal_columns

_NEVER_CAME = "its record never came"


@dataclass(frozen=True)
class SampleRow:
    """One sample with its signals. It holds no prompt and no picture, so thousands fit in memory."""

    comparison: SampleComparison
    signals: Mapping[str, Any]
    run: frozenset[str]  # the models that were ordered, and are still the same
    has_prompt: bool

    @classmethod
    def of(
        cls, record: Record, place: Place, route: Settings, fingerprints: Mapping[str, str]
    ) -> "SampleRow":
        """Read a sample's record. `fingerprints` are those of today's candidates."""
        sample = LoggedSample.of(record, place)
        if record["kind"] == "request":
            sample = sample._replace(skipped=_NEVER_CAME, ordered=fingerprints)
        if sample.ordered:
            run = {
                model for model, then in sample.ordered.items() if fingerprints.get(model) == then
            }
        else:
            run = {call.model for call in sample.calls}
        return cls(
            SampleComparison(sample, route.asked.baseline),
            signal_columns(record, route.candidates),
            frozenset(run),
            has_prompt="prompt" in record,
        )

    @property
    def sample(self) -> LoggedSample:
        return self.comparison.sample

    @property
    def flaw(self) -> str | None:
        """Why the sample cannot compare other models with the baseline; None if it can.

        The words are shown after a count, as in "3 samples were skipped".
        """
        baseline = self.comparison.baseline
        if self.sample.skipped:
            return f"samples were skipped by the gateway ({self.sample.skipped})"
        if baseline not in self.run:
            return f"samples are of an earlier {baseline}"
        if not self.comparison.comparable:
            return f"samples have no answer from {baseline}"
        return None

    def is_void(self, route: Settings) -> bool:
        """Whether a flawed sample must count as the worst case, and not just be left out.

        That is so where leaving it out could flatter a rung, as when the gateway skipped it.
        """
        if self.comparison.outside_the_promise or self.comparison.baseline not in self.run:
            return False
        if self.sample.skipped:
            return True
        # No model can be less accurate than a baseline that failed, but the caller was kept waiting.
        unanswered = self.sample.action == UNANSWERED and not self.comparison.comparable
        return unanswered and bool(route.asked.deadlines)


def as_samples(
    drawn: Sequence[SampleRow], route: Settings, usual_cost: float, warmth: float
) -> Samples:
    """Make a table of the rows, with no grades yet.

    `usual_cost` is that of a call to the baseline, and `warmth` is as `Ledger.warmth` gives it.
    """
    models = route.candidates
    samples = [row.sample for row in drawn]
    shape = (len(drawn), len(models))
    efforts = np.array([_efforts(row, route, usual_cost) for row in drawn]).reshape(*shape, 2)
    run = []
    failed = []
    for row in drawn:
        run.append([model in row.run for model in models])
        failed.append([not row.flaw and row.comparison.hands_over(model) for model in models])
    baseline = route.asked.baseline
    cost = efforts[..., 0]
    opened_cold = [_opened_in_background(sample, baseline) for sample in samples]
    cost[opened_cold, models.index(baseline)] *= warmth
    dearer_by = rewarming(samples)
    shares = np.array([[share.get(model, 0) for model in models] for share in dearer_by])
    return Samples(
        models=models,
        ids=np.array([sample.id for sample in samples]),
        rate=np.array([sample.rate or 1 for sample in samples]),
        conversation=np.array([sample.conversation for sample in samples]),
        turn=np.array([sample.turn for sample in samples], int),
        age=np.array([sample.age for sample in samples], float),
        tied=np.array([sample.tied for sample in samples], bool),
        void=np.array([bool(row.flaw) for row in drawn], bool),
        run=np.array(run, bool).reshape(shape),
        failed=np.array(failed, bool).reshape(shape),
        correct=np.full(shape, np.nan),
        cost=cost,
        rewarming=cost * shares.reshape(shape),
        seconds=efforts[..., 1],
        signals=pd.DataFrame([row.signals for row in drawn], range(len(drawn))),
        served=np.array([_position(sample.action, models) for sample in samples], int),
        paid=np.array([_paid(*pair, route) for pair in zip(samples, dearer_by, strict=True)]),
        waited=np.array([sample.waited for sample in samples]),
        watched=np.zeros(len(drawn), bool),
        change=np.full(len(drawn), np.nan),
    )


def with_grades(
    samples: Samples, correct: Sequence[Mapping[str, float]], changes: Sequence[float | None]
) -> Samples:
    """Add each row's grades by model; and its caller's change, if the pilot's controller served it."""
    matrix = [[grades.get(model, np.nan) for model in samples.models] for grades in correct]
    change = np.array(changes, float)
    return replace(
        samples,
        correct=np.array(matrix, float).reshape(samples.run.shape),
        change=change,
        watched=~np.isnan(change),
    )


def _efforts(row: SampleRow, route: Settings, usual_cost: float) -> list[Effort]:
    """Give each candidate's cost and time on a sample. A call of unknown cost counts as `usual_cost`."""
    if row.flaw:
        return [Effort(usual_cost, 0)] * len(route.candidates)
    efforts = []
    for model in route.candidates:
        effort = row.comparison.effort(model, route.models)
        unpriced = math.isnan(effort.dollars) and not math.isnan(effort.seconds)
        efforts.append(effort._replace(dollars=usual_cost) if unpriced else effort)
    return efforts


def _position(action: str, models: Sequence[str]) -> int:
    return models.index(action) if action in models else -1


def _opened_in_background(sample: LoggedSample, model: str) -> bool:
    """Whether this is a conversation's first turn, and the model was called only for the sample."""
    call = sample.call_to(model)
    return bool(call and call.background and not sample.turn)


def _paid(sample: LoggedSample, dearer_by: Mapping[str, float], route: Settings) -> float:
    """Give what the caller's path would have cost at today's prices, without sampling."""
    costs = [call.cost_today(route.models.get(call.model)) for call in sample.path]
    return float(np.nansum(sample.unsampled(costs, dearer_by)))
