"""An audit's sample, and the table and decisions as they stood when it was first drawn."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, field_validator

from regime import formats, storage
from regime.arrays import Floats
from regime.audit import statistics
from regime.audit.items import share_changed
from regime.audit.labels import as_lines, read_lines
from regime.audit.scale import AS_GOOD, CORRECT, RISK, SCALES, Scale
from regime.errors import InputError
from regime.runtime.goal import Goal
from regime.runtime.names import ABSTAIN
from regime.runtime.pairwise import as_scores
from regime.runtime.stored import unless_empty

CONTROLLER = ""  # no action has this name
_FAVOUR_NEAREST, _FAVOUR_OTHERS = 3, 1


class Answer(BaseModel):
    """A line of frame.jsonl: one action's judged answer on one row."""

    format: int = Field(formats.AUDIT_SAMPLE, le=formats.AUDIT_SAMPLE)
    key: str
    id: str
    action: str
    judge: float  # the loss of the judge's label, or of being unscored
    scored: bool
    taken: float  # 1 if the controller takes this action on this row; a share, for a random mix
    # From format 4, where an earlier sample's draw is kept.
    size: float | None = unless_empty()
    rank: float | None = unless_empty()


class Design(BaseModel):
    """sample.json, less the drawn items that it lists."""

    format: int = formats.AUDIT_SAMPLE
    seed: int
    rows: int
    weights: dict[str, float]
    chosen: str
    rivals: list[str]  # the fixed actions other than the chosen one
    losses: dict[str, float]  # by the judge's labels
    controller_loss: float
    rounds: list[int] = []  # the number of items drawn by the end of each
    # From format 2.
    kind: str = RISK.name  # the scale's
    risk_when_wrong: float = 0.0  # where risk follows from the grade by a rule
    goal: Goal | None = None
    compared: bool = unless_empty(False)  # the grades say "as good as today's", not "right"
    better_offsets: bool = unless_empty(False)  # and a better answer offsets a worse one
    accuracy_change: float | None = None  # against the goal's baseline, by the grader
    # From format 4: what is delivered until this verdict survives, as an earlier one was overturned.
    safe_action: str | None = unless_empty()
    earlier: dict[str, float] = unless_empty({})  # the chances of what earlier samples drew

    @field_validator("goal", mode="before")
    @classmethod
    def _of_format_2(cls, goal: Any) -> Any:
        return Goal.of(**goal) if isinstance(goal, dict) and "kind" in goal else goal

    @property
    def scale(self) -> Scale:
        if self.better_offsets and self.kind == CORRECT.name:
            return AS_GOOD
        return SCALES[self.kind]

    @property
    def least_loss(self) -> float:
        """That a label can count as."""
        return min(map(self.scale.loss, self.scale.values.values()))

    @property
    def weight(self) -> float:
        """What an error of 1 in one judgement adds to that row's loss."""
        return self.weights[self.kind] + self.risk_when_wrong * self.weights["risk"]

    def asks_as(self, other: "Design") -> bool:
        """Whether both are for the same goal, or the same weights."""
        return self.goal == other.goal and (bool(self.goal) or self.weights == other.weights)

    @property
    def goal_at_stake(self) -> bool:
        """Only grades can move accuracy, and no label moves a bill."""
        return self.kind == CORRECT.name and self.goal is not None and self.goal.kind == "max_drop"


@dataclass(frozen=True)
class Sample:
    design: Design
    answers: pd.DataFrame  # of Answer

    @cached_property
    def items(self) -> pd.DataFrame:
        """By key: each item's size, which favours those that move the verdict, and its rank."""
        if "rank" in self.answers and self.answers["rank"].notna().all():
            return self.answers.groupby("key")[["size", "rank"]].first()
        design = self.design
        nearest = min(design.rivals, key=lambda rival: design.losses[rival])
        nearest = design.goal.baseline if design.goal else nearest
        moves = {
            rival: self.by_item(self.signs(rival) - self.signs(CONTROLLER)) != 0
            for rival in (nearest, *design.rivals)
        }
        size = (
            1.0
            + _FAVOUR_NEAREST * moves[nearest]
            + _FAVOUR_OTHERS * pd.DataFrame(moves).any(axis=1)
        )
        return pd.DataFrame({"size": size, "rank": statistics.ranks(size.to_numpy(), design.seed)})

    def signs(self, action: str) -> pd.Series:
        """1 for each answer whose judgement is part of this action's loss, or of the CONTROLLER's."""
        answers = self.answers
        return (answers["taken"] if action == CONTROLLER else answers["action"] == action) * 1.0

    def by_item(self, values: pd.Series) -> pd.Series:
        return values.groupby(self.answers["key"]).sum(min_count=1)

    def rerouted(self, decisions: pd.DataFrame) -> float:
        """The share of rows on which these decisions are not the frozen ones."""
        moved = (_taken(self.answers, decisions) - self.answers["taken"]).abs()
        return float(moved.groupby(self.answers["id"]).max().sum() / self.design.rows)

    def regraded_share(self, judged: pd.DataFrame) -> float:
        """Of its answers that are still there, those that today's judge gives another label."""
        both = self.answers.merge(judged[["key", "action", "loss"]], on=["key", "action"])
        today = both["loss"].clip(lower=self.design.least_loss)
        return share_changed(both["judge"].where(both["scored"]), today)

    def drawn_as(self, earlier: "Sample") -> "Sample":
        """With the order and the chances of an earlier sample of the same answers."""
        return replace(self, answers=self.answers.join(earlier.items, on="key"))

    def with_design(self, **changes: Any) -> "Sample":
        return replace(self, design=self.design.model_copy(update=changes))

    def chances(self) -> pd.Series:
        """By key, of each item that this sample or an earlier one has drawn."""
        return self._drawn_chances().combine_first(pd.Series(self.design.earlier, dtype=float))

    def _drawn_chances(self) -> pd.Series:
        keys = self.keys()
        return pd.Series(self.probabilities(len(keys)), self.items.index)[keys]

    def probabilities(self, drawn: int) -> Floats:
        return statistics.probabilities(
            self.items["size"].to_numpy(), self.items["rank"].to_numpy(), drawn
        )

    def keys(self, drawn: int | None = None) -> list[str]:
        """The drawn items by round. Within one they are shuffled, so that order gives nothing away."""
        ordered, ends = self.items["rank"].sort_values().index, self.design.rounds
        return [
            key
            for start, end in zip([0, *ends], ends, strict=False)
            for key in sorted(ordered[start:end])
        ][:drawn]

    def extended(self, size: int) -> "Sample":
        drawn = len(self.keys())
        if drawn == len(self.items):
            raise InputError(f"all {drawn} judged answers are already in the sample")
        rounds = [*self.design.rounds, min(drawn + size, len(self.items))]
        return self.with_design(rounds=rounds)

    def save(self, folder: Path) -> None:
        lines = as_lines(
            Answer(**row)
            for row in self.answers.drop(columns="format", errors="ignore").to_dict("records")
        )
        storage.write_text(folder / f"frame-{self.design.seed}.jsonl", lines)
        # Written last: this file alone makes a sample, so a failure above changes nothing.
        drawn = {"format": formats.AUDIT_SAMPLE, "probabilities": self._drawn_chances().to_dict()}
        storage.write_json(folder / "sample.json", self.design.model_dump() | drawn)

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> "Sample":
        """`stored` is its sample.json."""
        design = Design.model_validate(stored)
        lines = read_lines(folder / f"frame-{design.seed}.jsonl", Answer)
        sample = cls(design, pd.DataFrame(line.model_dump() for line in lines))
        if sample.keys() != list(stored.get("probabilities", ())):
            raise InputError(
                f"{folder}: the sample does not match its frame; restore both from git"
            )
        return sample


def _taken(answers: pd.DataFrame, decisions: pd.DataFrame) -> np.ndarray:
    shares = decisions.groupby(["id", "action"])["share"].sum().round(12)
    return shares.reindex(
        pd.MultiIndex.from_frame(answers[["id", "action"]]), fill_value=0
    ).to_numpy()


def goal_of(verdict: dict[str, Any]) -> Goal | None:
    """A verdict names only its first limit. The search's own record has them all."""
    if not (goal := verdict.get("goal")):
        return None
    if "constraints" in goal:
        return Goal.model_validate(goal)
    return Goal.of(goal["kind"], goal["limit"], goal["baseline"])


def freeze(
    judged: pd.DataFrame,
    table: pd.DataFrame,
    decisions: pd.DataFrame,
    verdict: dict[str, Any],
    unscored: float,
    seed: int,
    scale: Scale = RISK,
    risk_when_wrong: float = 0.0,
) -> Sample:
    """An empty sample of the judged answers, with the audit's own corrections taken back out."""
    from regime.runtime.pricing import Weights
    from regime.table.loss import Losses
    from regime.table.outcomes import load_outcomes

    better_offsets = verdict.get("certificate", {}).get("better_offsets", False)
    counted = judged["loss"].clip(lower=-1 if better_offsets else 0)
    judged = judged.assign(judge=counted.fillna(unscored), scored=counted.notna())
    original = judged.pivot(index="id", columns="action", values="judge").reindex(table["id"])
    table = table.reset_index(drop=True)
    for action, values in original.reset_index(drop=True).items():
        # An answer that is empty, or not on record, was not judged.
        wrong = values.fillna(scale.loss(table[f"{action}.{scale.name}"]))
        table[f"{action}.{scale.name}"] = scale.loss(wrong)  # which is its own inverse
        if risk_when_wrong:
            table[f"{action}.risk"] = risk_when_wrong * wrong.clip(lower=0)
    graded = [name for name in table if name.endswith(".correct") and name != f"{ABSTAIN}.correct"]
    table[graded] = as_scores(table[graded].to_numpy(float), better_offsets=better_offsets)
    outcomes, weights = load_outcomes(table, abstain=False), Weights(**verdict["weights"])
    losses = Losses.of(outcomes, weights).matrix

    row = pd.Index(outcomes.ids).get_indexer(decisions["id"])
    taken = row, pd.Index(outcomes.actions).get_indexer(decisions["action"])
    reading = weights.cost * (decisions["spent"] - outcomes.cost[taken])
    change = None
    if goal := goal_of(verdict):
        goal = goal.on_average  # which is all that this sample tests
        baseline = outcomes.correct[row, outcomes.actions.index(goal.baseline)]
        change = float(np.average(outcomes.correct[taken] - baseline, weights=decisions["share"]))
    design = Design(
        kind=scale.name,
        risk_when_wrong=risk_when_wrong,
        goal=goal,
        compared=bool(verdict.get("certificate", {}).get("graded_against")),
        better_offsets=better_offsets,
        accuracy_change=change,
        seed=seed,
        rows=len(outcomes),
        weights=weights._asdict(),
        chosen=verdict["chosen"]["family"],
        rivals=[action for action in outcomes.actions if action != verdict["chosen"]["action"]],
        losses=dict(zip(outcomes.actions, losses.mean(axis=0).tolist(), strict=True)),
        controller_loss=float(np.average(losses[taken] + reading, weights=decisions["share"])),
    )
    judged["taken"] = _taken(judged, decisions)
    return Sample(design, judged[["key", "id", "action", "judge", "scored", "taken"]])
