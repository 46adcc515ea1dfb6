"""One study's audit, with the project's paths filled in."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from regime import formats, storage
from regime.audit import labels
from regime.audit.findings import Today, findings
from regime.audit.items import SCALES, of_kind, suspicion
from regime.audit.sample import Sample, freeze, goal_of
from regime.audit.scale import Scale
from regime.errors import InputError
from regime.llm.judgements import CORRECT, RISK, RISK_WHEN_WRONG
from regime.llm.prompts import RUBRIC
from regime.pipeline.project import Project

_BY_REFERENCE = (
    "An answer is correct if it says the same as a reference, in whatever words and at whatever "
    "length. It is incorrect if it differs, contradicts itself, or hedges between several answers."
)


@dataclass(frozen=True)
class Audit:
    """Of the study's grades if it has any, and otherwise of its risks. `of_risk` chooses those."""

    project: Project
    study: str
    of_risk: bool = False

    def __post_init__(self) -> None:
        self.project.params.block(self.study)

    @property
    def folder(self) -> Path:
        return self.project.labeling(self.study + (".grades" if self.kind == CORRECT else ""))

    @cached_property
    def has_grades(self) -> bool:
        return bool((self._judgements["kind"] == CORRECT).any())

    @property
    def kind(self) -> str:
        return CORRECT if self.has_grades and not self.of_risk else RISK

    @property
    def scale(self) -> Scale:
        return SCALES[self.kind]

    @cached_property
    def judged(self) -> pd.DataFrame:
        return of_kind(self._judgements, self.kind)

    @property
    def given(self) -> pd.DataFrame:
        """The labels that stand."""
        return labels.current(self.folder, self.scale)

    @property
    def rubric(self) -> str:
        if self.kind == RISK:
            return self.project.rubrics()["image" if self.judged["image"].any() else "text"]
        referenced = self.judged["reference"] != ""
        parts = [_BY_REFERENCE] if referenced.any() else []
        parts += [] if referenced.all() else [self.project.grading_rubric() or RUBRIC]
        return "\n\nWhere there is no reference: ".join(parts)

    def draw(self, size: int, *, restart: bool = False) -> Sample:
        """Add a round. A restart freezes the study anew, with a new seed."""
        self._require_judge()
        sample = Sample.load(self.folder)
        if sample is None or restart:
            table, decisions = (
                self.project.read(self.study, name) for name in ("outcomes", "decisions")
            )
            seed = sample.design.seed + 1 if sample else 0
            ungraded = self.judged["id"][~self.judged["sampleable"]]
            by_rule = getattr(self.project.params.study(self.study), "risk", None) == "rule"
            sample = freeze(
                self.judged[self.judged["sampleable"]],
                table[~table["id"].isin(ungraded)],
                decisions[~decisions["id"].isin(ungraded)],
                self._verdict,
                self.project.params.judge.unscored,
                seed,
                self.kind,
                RISK_WHEN_WRONG if by_rule and self.kind == CORRECT else 0.0,
            )
        sample = sample.extended(size)
        sample.save(self.folder)
        return sample

    def sampled_items(self) -> pd.DataFrame:
        """Those of the sample whose answers have not changed since."""
        self._require_judge()
        if (sample := Sample.load(self.folder)) is None:
            raise InputError(
                f"there is no sample yet: run `regime audit sample {self.study} --size 100`"
            )
        return self._items(sample.keys())

    def suspicious_items(self, size: int) -> pd.DataFrame:
        """Never one that awaits its blind label: seeing the judge's would spoil that."""
        self._require_judge()
        sample, given = Sample.load(self.folder), self.given
        waiting = set(sample.keys() if sample else ()) - set(given[given["mode"] == "blind"]["key"])
        return self._items(
            [key for key in suspicion(self.judged).index if key not in waiting][:size]
        )

    def add(self, new: list[labels.Label], *, overwrite: bool = False) -> int:
        """Store the labels that say something new, and return their number."""
        changed = labels.news(labels.history(self.folder, self.scale), new, overwrite=overwrite)
        labels.append(self.folder, changed)
        return len(changed)

    def report(self) -> dict[str, Any]:
        """Write audit.json, or audit-risk.json for the risks of a study that has grades too."""
        sample, verdict, today = Sample.load(self.folder), self._verdict, None
        if sample:
            rerouted = sample.rerouted(self.project.read(self.study, "decisions"))
            today = Today(verdict["chosen"]["family"], goal_of(verdict), rerouted)
        delta = self.project.params.select.delta
        found = findings(self.judged, self.given, sample, verdict["weights"], delta, today)
        name = "audit-risk.json" if self.has_grades and self.of_risk else "audit.json"
        storage.write_json(self.project.reports(self.study) / name, found)
        return found

    @cached_property
    def _judgements(self) -> pd.DataFrame:
        return self.project.read(self.study, "judgements")

    @property
    def _verdict(self) -> dict[str, Any]:
        return storage.read_json(self.project.reports(self.study) / "verdict.json", formats.VERDICT)

    def _items(self, keys: list[str]) -> pd.DataFrame:
        wanted = pd.DataFrame({"key": keys}, dtype=str)
        return wanted.merge(self.judged.drop_duplicates("key"), on="key")

    def _require_judge(self) -> None:
        if self.judged.empty:
            raise InputError(
                f"{self.study} has no judge, no grader and no risk column of your own, so there is nothing to audit"
            )
