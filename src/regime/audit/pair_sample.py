"""An audit's sample under a goal: pairs of answers, on held-out rows, in one random order.

A *pair* is the baseline's answer and another that differs from it. A *side* says whose the other
is: the candidate's or the verdict's. Most pairs are those of the *candidate*, the controller that
the labels certify. The verdict's own pairs follow at a slower pace, since they are often the same
ones, and can only overturn or confirm it.

Groups of rows are drawn in order, and a side's *reach* is how many have been drawn for it. A *look*
is a round that extends the reach; each spends a share of delta. A test *leans* on the grader when
it uses the grader's grades of unlabelled rows to narrow its range.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from regime import formats, storage
from regime.arrays import Floats
from regime.audit.items import share_changed
from regime.audit.labels import as_lines, read_lines
from regime.certification.results import Rows
from regime.errors import InputError
from regime.runtime.goal import Goal
from regime.runtime.pairwise import BETTER_GRADE, SAME_GRADE

Side = Literal["candidate", "verdict"]
SIDES: tuple[Side, ...] = ("candidate", "verdict")
_PACE: dict[Side, int] = {"candidate": 1, "verdict": 4}  # the verdict's reach a quarter as far
_REROUTED_DIGITS = 9  # so that unchanged decisions give exactly 0


class PairRow(BaseModel):
    """A line of pairs-<number>.jsonl. An answer that has no key needs no label: its grade stands."""

    format: int = Field(formats.AUDIT_SAMPLE, le=formats.AUDIT_SAMPLE)
    id: str
    group: int  # its place in the order of drawing
    baseline_key: str
    baseline_grade: float
    candidate_key: str
    candidate_grade: float
    verdict_key: str
    verdict_grade: float
    lean: float  # the candidate's change by a grader that no label has helped to choose; or else 0
    taken: dict[str, float]  # the verdict's share of the row, by action
    floors: list[int]  # the places of the goal's limits on accuracy that cover the row


class PairDesign(BaseModel):
    """The sample.json of a sample of pairs."""

    format: int = formats.AUDIT_SAMPLE
    design: Literal["pairs"] = "pairs"
    number: int  # of restarts; it names the files of the rows and of the candidate
    goal: Goal
    delta: float
    held_out: int  # rows
    chosen: str  # the verdict's family
    departs: float  # the share of requests that the verdict's draw does not give to the baseline
    compared: bool  # the grades say "as good as today's", not "right"
    better_offsets: bool = False  # and a better answer offsets a worse one
    looks_before: int = 0  # at earlier candidates, which have spent their shares of delta
    overturned_before: bool = False  # an earlier verdict
    new_grader: bool = False  # since that one
    rounds: list[int] = []  # the number of answers drawn by the end of each
    probabilities: dict[str, float] = {}  # of each drawn answer, in the order of showing


class AnswerPair(NamedTuple):
    """The answers that must be labelled to compare one side with the baseline on a group's rows."""

    group: int
    keys: list[str]  # of the answers to label


class Scores(NamedTuple):
    """Each row's change against the baseline, with missing labels counted against it and for it."""

    least: Floats
    most: Floats


@dataclass(frozen=True)
class PairSample:
    """The frozen held-out rows, and how far the rounds have drawn into them."""

    design: PairDesign
    rows: pd.DataFrame  # of PairRow, in the order of their groups

    @property
    def groups(self) -> int:
        return int(self.rows["group"].iloc[-1]) + 1

    @property
    def best_grade(self) -> float:
        return BETTER_GRADE if self.design.better_offsets else SAME_GRADE

    def keys(self) -> list[str]:
        """Return the keys of the drawn answers, by round. Those of a pair are neighbours."""
        return list(self.design.probabilities)

    def chances(self) -> pd.Series:
        """Return, by key, the chance with which each answer was drawn."""
        return pd.Series(self.design.probabilities, dtype=float)

    @cached_property
    def pairs(self) -> dict[Side, list[AnswerPair]]:
        return {side: list(self._pairs(side)) for side in SIDES}

    @cached_property
    def needed(self) -> set[str]:
        """The key of every answer that could be drawn."""
        return {key for side in SIDES for pair in self.pairs[side] for key in pair.keys}

    def reach(self, side: Side, keys: Collection[str]) -> int:
        """Count the leading groups for which `keys` has every answer that this side needs."""
        among = set(keys)
        lacking = (pair.group for pair in self.pairs[side] if not among.issuperset(pair.keys))
        return next(lacking, self.groups)

    def looks(self, side: Side) -> list[int]:
        """Return the `reach` after each round that added to it."""
        keys = self.keys()
        return sorted({self.reach(side, keys[:drawn]) for drawn in self.design.rounds} - {0})

    def graded(self, side: Side) -> Floats:
        """Return each row's change against the baseline, by the grades that were frozen."""
        return (self.rows[f"{side}_grade"] - self.rows["baseline_grade"]).clip(-1, 1).to_numpy()

    def scores(self, side: Side, truth: pd.Series) -> Scores:
        """Bound each row's change by the labels. `truth` is their grade of each answer, by key."""
        best = self.best_grade
        ours = self._by_labels(side, truth).clip(upper=best)
        theirs = self._by_labels("baseline", truth).clip(upper=best)
        differs = self._differs(side).to_numpy()
        least = (ours.fillna(0) - theirs.fillna(best)).clip(-1, 1).to_numpy()
        most = (ours.fillna(best) - theirs.fillna(0)).clip(-1, 1).to_numpy()
        return Scores(np.where(differs, least, 0), np.where(differs, most, 0))

    def extended(self, size: int, *, counting_drawn: bool = False) -> "PairSample":
        """Return the sample with a further round of `size` answers at most, and one pair at least.

        With `counting_drawn`, as after a restart, answers drawn before count towards the size.
        """
        drawn = set(self.keys())
        if self.needed <= drawn and not counting_drawn:
            raise InputError(
                f"all {len(self.needed)} answers of the held-out pairs are already in the sample"
            )
        taken = self._next_keys(size, free=set() if counting_drawn else drawn)
        row_of: dict[str, int] = {}
        for whose in ("baseline", *SIDES):
            row_of |= {key: row for row, key in enumerate(self.rows[f"{whose}_key"])}
        # A key is a hash, so the order within a row does not tell whose answer is whose.
        fresh = sorted(taken - drawn, key=lambda key: (row_of[key], key))
        return self._with_round([*self.keys(), *fresh])

    def _next_keys(self, size: int, free: set[str]) -> set[str]:
        """Take whole pairs, each side at its pace, until they hold `size` keys that are not `free`."""
        queue = []
        for side in SIDES:
            queue += [(_PACE[side] * (pair.group + 1), pair) for pair in self.pairs[side]]
        taken: set[str] = set()
        for _, pair in sorted(queue):
            new = set(pair.keys) - free - taken
            if taken and len(taken) + len(new) > size:
                break
            taken |= new
        return taken

    def _with_round(self, keys: list[str]) -> "PairSample":
        """Return the sample with a round that ends at these keys, and with their chances updated."""
        chances = dict.fromkeys(keys, 0.0) | self.design.probabilities
        for side in SIDES:
            reach = self.reach(side, keys)
            for pair in self.pairs[side]:
                for key in chances.keys() & pair.keys:
                    chances[key] = max(chances[key], max(reach, 1) / self.groups)
        rounds = sorted({*self.design.rounds, len(keys)})
        design = self.design.model_copy(update={"rounds": rounds, "probabilities": chances})
        return replace(self, design=design)

    def after(self, earlier: "PairSample", *, same_candidate: bool) -> "PairSample":
        """Return this restarted sample, with what it must inherit from the `earlier` one.

        With the same candidate, the earlier rounds and test go on. With a new one, only the count
        of earlier looks is kept, since they have spent their shares of delta.
        """
        before = earlier.design
        if not same_candidate:
            looks = before.looks_before + len(earlier.looks("candidate"))
            return replace(self, design=self.design.model_copy(update={"looks_before": looks}))
        # Its test goes on, leaning on the grades that were frozen before any label.
        carried = before.model_dump(include={"rounds", "probabilities", "looks_before", "delta"})
        rows = self.rows.assign(lean=earlier.rows["lean"])
        return PairSample(self.design.model_copy(update=carried), rows)

    def regraded_share(self, judged: pd.DataFrame) -> float:
        """Return the share of its remaining answers to which today's grader gives another grade."""
        frozen = pd.concat(
            self.rows.set_index(f"{whose}_key")[f"{whose}_grade"] for whose in ("baseline", *SIDES)
        )
        today = judged.drop_duplicates("key").set_index("key")["value"].dropna()
        frozen = frozen[~frozen.index.duplicated() & frozen.index.isin(today.index)]
        return share_changed(frozen, today[frozen.index].clip(upper=self.best_grade))

    def fits(self, judged: pd.DataFrame) -> bool:
        """Whether all its answers are among today's."""
        return self.needed <= set(judged["key"])

    def rows_in(self, table: Rows) -> Rows:
        """Return its rows of today's table, in the order of drawing."""
        return table.take(pd.Index(table.outcomes.ids).get_indexer(self.rows["id"]))

    def rerouted(self, decisions: pd.DataFrame) -> float:
        """Return the share of its rows on which today's decisions are not the frozen ones."""
        frozen = pd.DataFrame(self.rows["taken"].tolist(), index=self.rows["id"])
        today = decisions.pivot_table("share", "id", "action", "sum").reindex(frozen.index)
        moved = frozen.fillna(0).sub(today.fillna(0), fill_value=0).abs().sum(axis=1) / 2
        return round(float(moved.mean()), _REROUTED_DIGITS)

    def save(self, folder: Path) -> None:
        lines = as_lines(PairRow(**row) for row in self.rows.to_dict("records"))
        storage.write_text(folder / f"pairs-{self.design.number}.jsonl", lines)
        # Written last: this file alone makes a sample, so a failure above changes nothing.
        storage.write_json(folder / "sample.json", self.design.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: Path, design: PairDesign) -> "PairSample":
        lines = read_lines(folder / f"pairs-{design.number}.jsonl", PairRow)
        return cls(design, pd.DataFrame(line.model_dump() for line in lines))

    def _differs(self, side: Side) -> pd.Series:
        """For each row, whether this side's answer may differ from the baseline's."""
        keys = self.rows[f"{side}_key"]
        return (keys != self.rows["baseline_key"]) | (keys == "")

    def _by_labels(self, whose: str, truth: pd.Series) -> pd.Series:
        """Return each row's grade by the labels: NaN until it has one, and as frozen if it needs none."""
        keys = self.rows[f"{whose}_key"]
        return keys.map(truth).astype(float).where(keys != "", self.rows[f"{whose}_grade"])

    def _pairs(self, side: Side) -> Iterator[AnswerPair]:
        """Yield a pair for each group that needs labels, with the answers of all its rows."""
        differing = self.rows[self._differs(side)]
        keys_by_group: dict[int, list[str]] = {}
        columns = (differing[name] for name in ("group", "baseline_key", f"{side}_key"))
        for group, *keys in zip(*columns, strict=True):
            keys_by_group.setdefault(group, []).extend(filter(None, keys))
        return (AnswerPair(group, keys) for group, keys in keys_by_group.items() if keys)
