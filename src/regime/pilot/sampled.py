"""From the log's sample records to rows, and from their answers to the grades that are needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats
from regime.gateway.orders import fingerprint
from regime.gateway.settings import Settings
from regime.importers.log import as_text
from regime.monitor.grades import Grades
from regime.monitor.table import at_todays_price
from regime.monitor.traffic import Record, Sample, mark, sample_of
from regime.pilot.rows import Samples
from regime.runtime.names import CHANNELS, TEXT, match_key, sources_of, split
from regime.runtime.signals import PAIR_SIGNALS


@dataclass
class Drawn:
    """One sampled request. A model that failed it is taken as a gateway takes it: the baseline answers too."""

    record: Record
    route: Settings

    @property
    def baseline(self) -> str:
        return self.route.asked.baseline

    @cached_property
    def calls(self) -> dict[str, Record]:
        """At today's prices."""
        models, calls = self.route.models, self.record["calls"]
        return {call["action"]: at_todays_price(call, models.get(call["action"])) for call in calls}

    @cached_property
    def sample(self) -> Sample:
        return sample_of(self.record)

    @cached_property
    def run(self) -> set[str]:
        """The models that were ordered, and are still the same."""
        ordered, models = self.record.get("run"), self.route.models
        if ordered is None:  # from before the pilot
            return set(self.calls)
        return {
            key for key, own in ordered.items() if key in models and own == fingerprint(models[key])
        }

    @property
    def flaw(self) -> str | None:
        """Why it is of no use, in words that follow a count."""
        if skipped := self.record["skipped"]:
            return f"samples were skipped by the gateway ({skipped})"
        if self.baseline not in self.run:
            return f"samples are of an earlier {self.baseline}"
        if self.failed(self.baseline) or self.calls[self.baseline]["cost"] is None:
            return f"samples have no answer, or no token counts, from {self.baseline}"
        return None

    @property
    def failures(self) -> list[str]:
        return [
            f"sampled calls to {name} failed ({c['error']})"
            for name, c in self.calls.items()
            if c["error"]
        ]

    def failed(self, model: str) -> bool:
        call = self.calls.get(model)
        return not call or bool(call["error"]) or not call.get("answer", "kept elsewhere").strip()

    def answer(self, model: str) -> str:
        """The same for models whose answers are equal."""
        model, signals = self.baseline if self.failed(model) else model, self.record["signals"]
        if "answer" in self.calls[model]:
            return mark(self.calls[model]["answer"])
        agrees = signals.get(f"{model}+{self.baseline}.agree") or signals.get(
            f"{self.baseline}+{model}.agree"
        )
        return self.baseline if agrees else model

    def differing(self, wanted: Sequence[str]) -> list[str]:
        """Of these models, those whose grade tells anything; and then the baseline too."""
        found = [model for model in wanted if self.answer(model) != self.answer(self.baseline)]
        return [self.baseline, *found] if found else []

    def grades(self, wanted: Sequence[str], grades: Grades) -> dict[str, float] | None:
        """From the first source that has them all. Only changes count, so equal answers are all called right."""
        needed = {self.answer(model) for model in self.differing(wanted)}
        sources = [known for _, known in grades.sources(self.sample)] if needed else []
        for known in sources or [{self.baseline: 1.0}]:
            by_answer = {self.answer(m): own for m, own in known.items() if not self.failed(m)}
            if needed <= by_answer.keys():
                return {
                    m: by_answer[own] for m in self.calls if (own := self.answer(m)) in by_answer
                }
        return None

    def total(self, model: str, field: str) -> float:
        if model not in self.calls:
            return np.nan
        own, today = self.calls[model][field], self.calls[self.baseline][field]
        if self.failed(model):
            return float((own or 0) + today)
        return float(today if own is None else own)

    def signals(self, models: Sequence[str]) -> dict[str, Any]:
        found = {}
        for name, value in self.record["signals"].items():
            owner, field = split(name)
            if split(match_key(name))[0] in CHANNELS:
                found[match_key(name)] = as_text(value) if name == TEXT else value
            elif set(sources := sources_of(name, models)) <= set(models):
                ordered = (
                    "+".join(sorted(sources, key=models.index)) if field in PAIR_SIGNALS else owner
                )
                found[f"{ordered}.{field}"] = value
        return found


def as_samples(drawn: Sequence[Drawn], route: Settings, baseline_id: str) -> Samples:
    """With no grades yet."""
    models, records = route.candidates, [own.record for own in drawn]

    def matrix(field: str) -> Floats:
        return np.array([[own.total(m, field) for m in models] for own in drawn]).reshape(
            -1, len(models)
        )

    def served(field: str) -> Floats:
        return np.array(
            [sum(c[field] or 0 for c in own.calls.values() if not c["background"]) for own in drawn]
        )

    return Samples(
        models=models,
        ids=np.array([record["id"] for record in records]),
        rate=np.array([record["sample_rate"] for record in records]),
        session=np.array([record["session"] or "" for record in records]),
        run=np.array([[m in own.run for m in models] for own in drawn], bool).reshape(
            -1, len(models)
        ),
        tied=np.array([bool(record.get("tied")) for record in records], bool),
        failed=np.array(
            [[m in own.calls and own.failed(m) for m in models] for own in drawn], bool
        ),
        correct=np.full((len(drawn), len(models)), np.nan),
        cost=matrix("cost"),
        seconds=matrix("seconds"),
        signals=pd.DataFrame([own.signals(models) for own in drawn], range(len(drawn))),
        served=np.array(
            [models.index(r["action"]) if r["action"] in models else -1 for r in records], int
        ),
        paid=served("cost"),
        waited=served("seconds"),
        watched=np.array([r["controller"] != baseline_id and "run" in r for r in records], bool),
    )


def named(wanted: Bools, models: Sequence[str]) -> list[list[str]]:
    return [[model for model, own in zip(models, row, strict=True) if own] for row in wanted]


def fill(samples: Samples, grades: Sequence[Mapping[str, float] | None]) -> Samples:
    for row, own in enumerate(grades):
        samples.correct[row] = [(own or {}).get(model, np.nan) for model in samples.models]
    return samples
