"""An audit's sample of single answers, and the table and decisions as they stood when it began.

An *item* is one distinct answer to one question, whichever actions gave it. Its *size* is its
weight in the random draw, and items are drawn in order of *rank* (see `statistics`). A *rival* is a
fixed action that the controller is compared with.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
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
# An item's size starts at 1. The judge's error cancels where the controller and a rival take the
# same answer, so an item gains these where they differ: for the nearest rival, and for any.
_FAVOUR_NEAREST = 3
_FAVOUR_OTHERS = 1
_SHARE_DIGITS = 12  # so that shares which add up to 1 are stored as 1


class FrameLine(BaseModel):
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


class AnswerDesign(BaseModel):
    """The sample.json of a sample of single answers, less the drawn items that it lists."""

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
        """The lowest loss that a label can count as."""
        return min(map(self.scale.loss, self.scale.values.values()))

    @property
    def weight(self) -> float:
        """What an error of 1 in one judgement adds to that row's loss."""
        return self.weights[self.kind] + self.risk_when_wrong * self.weights["risk"]

    def asks_as(self, other: "AnswerDesign") -> bool:
        """Whether both samples have the same goal or, if neither has a goal, the same weights."""
        return self.goal == other.goal and (bool(self.goal) or self.weights == other.weights)

    @property
    def goal_at_stake(self) -> bool:
        """Whether labels can break the goal. Only grades move accuracy, and no label moves a bill."""
        return self.kind == CORRECT.name and self.goal is not None and self.goal.kind == "max_drop"


@dataclass(frozen=True)
class AnswerSample:
    """Every judged answer as it was frozen, and the rounds that have been drawn from them."""

    design: AnswerDesign
    answers: pd.DataFrame  # of FrameLine

    @cached_property
    def items(self) -> pd.DataFrame:
        """The `size` and `rank` of each item, by key.

        An item is larger, and so likelier to be drawn, where the controller and a rival differ.
        """
        if "rank" in self.answers and self.answers["rank"].notna().all():
            return self.answers.groupby("key")[["size", "rank"]].first()
        design = self.design
        nearest = min(design.rivals, key=lambda rival: design.losses[rival])
        if design.goal:
            nearest = design.goal.baseline
        moves = {
            rival: self.by_item(self.signs(rival) - self.signs(CONTROLLER)) != 0
            for rival in (nearest, *design.rivals)
        }
        moves_any = pd.DataFrame(moves).any(axis=1)
        size = 1.0 + _FAVOUR_NEAREST * moves[nearest] + _FAVOUR_OTHERS * moves_any
        return pd.DataFrame({"size": size, "rank": statistics.ranks(size.to_numpy(), design.seed)})

    def signs(self, action: str) -> pd.Series:
        """Return each answer's share in the loss of this action, or of the CONTROLLER."""
        if action == CONTROLLER:
            return self.answers["taken"].astype(float)
        return (self.answers["action"] == action).astype(float)

    def by_item(self, values: pd.Series) -> pd.Series:
        """Sum a value of each answer by key, since several actions may give the same answer."""
        return values.groupby(self.answers["key"]).sum(min_count=1)

    def rerouted(self, decisions: pd.DataFrame) -> float:
        """Return the share of rows on which these decisions are not the frozen ones."""
        moved = (_taken(self.answers, decisions) - self.answers["taken"]).abs()
        return float(moved.groupby(self.answers["id"]).max().sum() / self.design.rows)

    def regraded_share(self, judged: pd.DataFrame) -> float:
        """Return the share of its remaining answers to which today's judge gives another label."""
        both = self.answers.merge(judged[["key", "action", "loss"]], on=["key", "action"])
        today = both["loss"].clip(lower=self.design.least_loss)
        return share_changed(both["judge"].where(both["scored"]), today)

    def drawn_as(self, earlier: "AnswerSample") -> "AnswerSample":
        """Return the sample with the order and the chances of an earlier one of the same answers."""
        return replace(self, answers=self.answers.join(earlier.items, on="key"))

    def with_design(self, **changes: Any) -> "AnswerSample":
        return replace(self, design=self.design.model_copy(update=changes))

    def chances(self) -> pd.Series:
        """Return, by key, the chance of each item that this sample or an earlier one has drawn."""
        return self._drawn_chances().combine_first(pd.Series(self.design.earlier, dtype=float))

    def _drawn_chances(self) -> pd.Series:
        keys = self.keys()
        return pd.Series(self.probabilities(len(keys)), self.items.index)[keys]

    def probabilities(self, drawn: int) -> Floats:
        """Return each item's chance of being among the first `drawn`."""
        return statistics.probabilities(
            self.items["size"].to_numpy(), self.items["rank"].to_numpy(), drawn
        )

    def keys(self, drawn: int | None = None) -> list[str]:
        """Return the keys of the drawn items, by round.

        Within a round they are sorted by key, which is a hash, so their order gives nothing away.
        """
        by_rank = self.items["rank"].sort_values().index
        keys = []
        for start, end in pairwise([0, *self.design.rounds]):
            keys += sorted(by_rank[start:end])
        return keys[:drawn]

    def extended(self, size: int) -> "AnswerSample":
        """Return the sample with a further round of `size` items, or of all that are left."""
        drawn = len(self.keys())
        if drawn == len(self.items):
            raise InputError(f"all {drawn} judged answers are already in the sample")
        rounds = [*self.design.rounds, min(drawn + size, len(self.items))]
        return self.with_design(rounds=rounds)

    def save(self, folder: Path) -> None:
        rows = self.answers.drop(columns="format", errors="ignore").to_dict("records")
        lines = as_lines(FrameLine(**row) for row in rows)
        storage.write_text(folder / f"frame-{self.design.seed}.jsonl", lines)
        # Written last: this file alone makes a sample, so a failure above changes nothing.
        drawn = {"format": formats.AUDIT_SAMPLE, "probabilities": self._drawn_chances().to_dict()}
        storage.write_json(folder / "sample.json", self.design.model_dump() | drawn)

    @classmethod
    def load(cls, folder: Path, stored: dict[str, Any]) -> "AnswerSample":
        """Read the sample in `folder`, whose sample.json has been read as `stored`."""
        design = AnswerDesign.model_validate(stored)
        lines = read_lines(folder / f"frame-{design.seed}.jsonl", FrameLine)
        sample = cls(design, pd.DataFrame(line.model_dump() for line in lines))
        if sample.keys() != list(stored.get("probabilities", ())):
            raise InputError(
                f"{folder}: the sample does not match its frame; restore both from git"
            )
        return sample


def _taken(answers: pd.DataFrame, decisions: pd.DataFrame) -> np.ndarray:
    """Return, for each answer, the share of its row that the decisions give to its action."""
    shares = decisions.groupby(["id", "action"])["share"].sum().round(_SHARE_DIGITS)
    wanted = pd.MultiIndex.from_frame(answers[["id", "action"]])
    return shares.reindex(wanted, fill_value=0).to_numpy()


def goal_of(verdict: dict[str, Any]) -> Goal | None:
    """Return a verdict's goal, or None if it has none.

    verdict.json names only the goal's first limit. The record that `select` keeps for the audit has
    all its constraints.
    """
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
) -> AnswerSample:
    """Return a sample of the judged answers that has no round yet.

    Its figures are the judge's alone: corrections from earlier labels are taken out of the table.
    `unscored` is the loss of an answer that the judge left unscored.
    """
    from regime.runtime.pricing import Weights
    from regime.table.loss import Losses
    from regime.table.outcomes import load_outcomes

    certificate = verdict.get("certificate", {})
    better_offsets = certificate.get("better_offsets", False)
    counted = judged["loss"].clip(lower=-1 if better_offsets else 0)
    judged = judged.assign(judge=counted.fillna(unscored), scored=counted.notna())
    table = _as_judged(table, judged, scale, risk_when_wrong, better_offsets=better_offsets)
    outcomes = load_outcomes(table, abstain=False)
    weights = Weights(**verdict["weights"])
    losses = Losses.of(outcomes, weights).matrix

    rows = pd.Index(outcomes.ids).get_indexer(decisions["id"])
    actions = pd.Index(outcomes.actions).get_indexer(decisions["action"])
    cost_of_signals = weights.cost * (decisions["spent"] - outcomes.cost[rows, actions])
    controller_loss = np.average(
        losses[rows, actions] + cost_of_signals, weights=decisions["share"]
    )
    accuracy_change = None
    if goal := goal_of(verdict):
        goal = goal.on_average  # which is all that this sample tests
        baseline = outcomes.actions.index(goal.baseline)
        changes = outcomes.correct[rows, actions] - outcomes.correct[rows, baseline]
        accuracy_change = float(np.average(changes, weights=decisions["share"]))
    design = AnswerDesign(
        kind=scale.name,
        risk_when_wrong=risk_when_wrong,
        goal=goal,
        compared=bool(certificate.get("graded_against")),
        better_offsets=better_offsets,
        accuracy_change=accuracy_change,
        seed=seed,
        rows=len(outcomes),
        weights=weights._asdict(),
        chosen=verdict["chosen"]["family"],
        rivals=[action for action in outcomes.actions if action != verdict["chosen"]["action"]],
        losses=dict(zip(outcomes.actions, losses.mean(axis=0).tolist(), strict=True)),
        controller_loss=float(controller_loss),
    )
    judged["taken"] = _taken(judged, decisions)
    return AnswerSample(design, judged[["key", "id", "action", "judge", "scored", "taken"]])


def _as_judged(
    table: pd.DataFrame,
    judged: pd.DataFrame,
    scale: Scale,
    risk_when_wrong: float,
    *,
    better_offsets: bool,
) -> pd.DataFrame:
    """Return the outcome table with the judge's own values, in place of any that labels gave."""
    by_judge = judged.pivot(index="id", columns="action", values="judge").reindex(table["id"])
    table = table.reset_index(drop=True)
    for action, judged_losses in by_judge.reset_index(drop=True).items():
        column = f"{action}.{scale.name}"
        # An answer that is empty, or not on record, was not judged.
        losses = judged_losses.fillna(scale.loss(table[column]))
        table[column] = scale.loss(losses)  # which is its own inverse
        if risk_when_wrong:
            table[f"{action}.risk"] = risk_when_wrong * losses.clip(lower=0)
    graded = [name for name in table if name.endswith(".correct") and name != f"{ABSTAIN}.correct"]
    table[graded] = as_scores(table[graded].to_numpy(float), better_offsets=better_offsets)
    return table
