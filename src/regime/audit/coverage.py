"""Which of a sample's answers have labels, and whose labels those are.

A label is *blind* if the annotator had not seen the judge's, and from *review* if they had. Only
blind labels enter the estimates. A *key* identifies one exact answer to one question.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from regime import formats
from regime.audit.labels import agreement
from regime.audit.scale import SKIP, Scale


@dataclass(frozen=True)
class LabelCoverage:
    """Sorts an audit's labels by whether they may enter its estimates."""

    scale: Scale
    judged: pd.DataFrame  # today's answers, each with its `key`
    labels: pd.DataFrame  # each annotator's latest word on each answer
    drawn: list[str]  # the sample's keys

    @cached_property
    def fresh(self) -> pd.DataFrame:
        """The labels and skips whose answers have not changed since. The others are stale."""
        return self.labels[self.labels["key"].isin(self.judged["key"])]

    @cached_property
    def seen_blind(self) -> pd.DataFrame:
        """The blind labels and skips of the sample's answers, less any that are stale."""
        return self.fresh[(self.fresh["mode"] == "blind") & self.fresh["key"].isin(self.drawn)]

    @cached_property
    def blind(self) -> pd.DataFrame:
        """The labels that enter the estimates: `seen_blind` without the skips."""
        return self.seen_blind[self.seen_blind["label"] != SKIP]

    @cached_property
    def truth(self) -> pd.Series:
        """By key, the mean value of the blind labels."""
        return self.blind.groupby("key")[self.scale.name].mean()

    @cached_property
    def spoiled(self) -> set[str]:
        """The drawn keys that were first seen in review.

        Whoever saw them there cannot label them blind, so no round waits for them.
        """
        return set(self.drawn) & set(self.fresh["key"]) - set(self.seen_blind["key"])

    @cached_property
    def pending(self) -> set[str]:
        """The drawn keys that await a label or a skip."""
        return set(self.drawn) & set(self.judged["key"]) - set(self.fresh["key"])

    @property
    def unlabelled(self) -> int:
        """The number of judged answers whose judgement no label has replaced."""
        labelled = self.fresh["key"][self.fresh["label"] != SKIP]
        return int((~self.judged["key"].isin(labelled)).sum())

    def document(self) -> dict[str, Any]:
        """Return audit.json with its counts, and with no finding yet."""
        reviews = self.fresh[(self.fresh["mode"] == "review") & (self.fresh["label"] != SKIP)]
        return {
            "format": formats.AUDIT,
            "kind": self.scale.name,
            "judged": len(self.judged),
            "sampled": len(self.drawn),
            "labelled": len(self.truth),
            "skipped": self.seen_blind["key"].nunique() - len(self.truth) + len(self.spoiled),
            "seen_in_review": len(self.spoiled),
            "pending": len(self.pending),
            "stale": self.labels["key"].nunique() - self.fresh["key"].nunique(),
            "reviewed": reviews["key"].nunique(),
            "unlabelled": self.unlabelled,
            "annotators": self.blind.groupby("annotator").size().to_dict(),
            "agreement": agreement(self.blind),
            "verdict_survives": None,
            "overturned": False,
            "labels_needed": None,
            "estimates": None,
        }
