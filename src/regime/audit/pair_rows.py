"""Freezing the held-out rows for a sample of pairs: which answers are compared, and in what order.

A policy *departs* on a request when its random draw does not give that request to the baseline.
`pair_sample` defines the other terms.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.certification.results import Rows
from regime.generation.requests import digest
from regime.runtime.goal import Goal
from regime.runtime.pairwise import SAME_GRADE, as_grades
from regime.runtime.policy import Policy
from regime.runtime.scoring import canonical

_MOST_GROUPS = 20_000  # far more than people will label, and enough for the grader's part
_LOT_DIGITS = 8  # of a hash in hexadecimal, that make one random number
_SHARE_DIGITS = 12  # so that shares which add up to 1 are stored as 1


@dataclass(frozen=True)
class GradedRows:
    """Held-out rows, beside what the grader saw and said of their answers."""

    rows: Rows
    judged: pd.DataFrame  # a line for each id and action, with its `key`, `answer` and `value`
    standing: Collection[str]  # the ids of rows whose grades came from no grader

    @cached_property
    def keys(self) -> np.ndarray:
        """(rows, actions): empty for an answer that nobody can label."""
        return self._matrix("key").astype(object).fillna("").to_numpy(str)

    @cached_property
    def texts(self) -> np.ndarray:
        return self._matrix("answer").astype(object).fillna("").to_numpy(object)

    @cached_property
    def grades(self) -> Floats:
        """(rows, actions): the grader's own, and the table's where it gave none."""
        outcomes = self.rows.outcomes
        in_table = outcomes.correct
        if against := outcomes.conditions.against:
            in_table = as_grades(in_table, in_table[:, [outcomes.actions.index(against)]])
        by_grader = self._matrix("value").to_numpy(float)
        if not outcomes.conditions.better_offsets:
            by_grader = by_grader.clip(max=SAME_GRADE)
        return np.where(np.isnan(by_grader), in_table, by_grader)

    @cached_property
    def unverifiable(self) -> Bools:
        """(rows, actions): the answers that a grader passed, and that are not on record."""
        outcomes = self.rows.outcomes
        if outcomes.conditions.against:  # such an answer equals the reference
            return np.zeros(self.keys.shape, bool)
        by_a_grader = ~np.isin(outcomes.ids, list(self.standing))
        return np.asarray((self.keys == "") & (self.grades > 0) & by_a_grader[:, None])

    def _matrix(self, column: str) -> pd.DataFrame:
        """Spread a column of `judged` to (rows, actions)."""
        outcomes = self.rows.outcomes
        wide = self.judged.pivot(index="id", columns="action", values=column)
        return wide.reindex(index=outcomes.ids, columns=list(outcomes.actions))


def departing_share(policy: Policy, baseline: str) -> float:
    """Return the share of requests that the policy's random draw does not give to the baseline."""
    return sum(share for share, branch in policy.branches if branch.reachable != {baseline})


def pair_rows(
    graded: GradedRows, goal: Goal, candidate: Policy | None, verdict: Policy, *, leans: bool
) -> pd.DataFrame:
    """Return a `PairRow` for each held-out row, in the order of drawing.

    `leans` says whether the candidate's test may use the grader's grades to narrow its range. If
    not, the column `lean` is 0.
    """
    outcomes = graded.rows.outcomes
    every_row = np.arange(len(outcomes))
    baseline = outcomes.actions.index(goal.baseline)
    order_lots, branch_lots = _lots(graded, baseline)
    group_lot = pd.Series(order_lots).groupby(outcomes.groups).transform("first")
    order = pd.DataFrame({"lot": group_lot, "group": outcomes.groups}).groupby(["lot", "group"])

    frame = pd.DataFrame({"id": outcomes.ids, "group": order.ngroup()})
    on_baseline = np.full(len(outcomes), baseline)
    taken_by = {
        "baseline": on_baseline,
        "candidate": candidate.route(graded.rows.batch).action if candidate else on_baseline,
        "verdict": _departing_actions(verdict, graded.rows, goal.baseline, branch_lots),
    }
    for whose, actions in taken_by.items():
        actions = np.where(_same_answer(graded, actions, baseline), baseline, actions)
        grades = graded.grades[every_row, actions]
        if whose == "candidate":  # an answer that nobody can check counts as wrong
            grades[graded.unverifiable[every_row, actions] & (actions != baseline)] = 0
        frame[f"{whose}_key"] = graded.keys[every_row, actions]
        frame[f"{whose}_grade"] = grades
    by_grader = (frame["candidate_grade"] - frame["baseline_grade"]).clip(-1, 1)
    frame["lean"] = by_grader if leans else 0.0
    frame["taken"] = _shares(verdict, graded.rows)
    frame["floors"] = _floors(goal, graded.rows)
    frame = frame[frame["group"] < _MOST_GROUPS]
    return frame.sort_values("group", kind="stable", ignore_index=True)


def _lots(graded: GradedRows, baseline: int) -> tuple[Floats, Floats]:
    """Return two lots from 0 to 1 for each row, by hashing its id and the baseline's answer.

    The first orders the drawing. The second picks among the verdict's branches that leave the
    baseline. No grade has a say in them, so another grader leaves the order as it is.
    """
    identities = zip(graded.rows.outcomes.ids, graded.keys[:, baseline], strict=True)
    hashes = [digest(identity) for identity in identities]
    first = np.array([int(hashed[:_LOT_DIGITS], 16) for hashed in hashes])
    second = np.array([int(hashed[_LOT_DIGITS : 2 * _LOT_DIGITS], 16) for hashed in hashes])
    return first / 16**_LOT_DIGITS, second / 16**_LOT_DIGITS


def _departing_actions(policy: Policy, rows: Rows, baseline: str, lots: Floats) -> Ints:
    """Return each row's action, supposing that the policy's draw does not give it to the baseline."""
    branches = [
        (share, branch) for share, branch in policy.branches if branch.reachable != {baseline}
    ]
    if not branches:
        return np.full(len(lots), policy.actions.index(baseline))
    first_share, first = branches[0]
    _, last = branches[-1]
    to_first = lots * departing_share(policy, baseline) < first_share
    return np.where(to_first, first.route(rows.batch).action, last.route(rows.batch).action)


def _same_answer(graded: GradedRows, actions: Ints, baseline: int) -> Bools:
    """For each row, whether its action's answer is on record and equals the baseline's."""
    ours = graded.texts[np.arange(len(actions)), actions]
    pairs = zip(ours, graded.texts[:, baseline], strict=True)
    return np.array([bool(one) and canonical(one) == canonical(other) for one, other in pairs])


def _shares(policy: Policy, rows: Rows) -> list[dict[str, float]]:
    """Return, for each row, the policy's chance of taking each action."""
    shares: list[dict[str, float]] = [{} for _ in range(len(rows.outcomes))]
    for share, branch in policy.branches:
        for by_action, action in zip(shares, branch.route(rows.batch).action, strict=True):
            name = policy.actions[action]
            by_action[name] = round(by_action.get(name, 0) + share, _SHARE_DIGITS)
    return shares


def _floors(goal: Goal, rows: Rows) -> list[list[int]]:
    """Return, for each row, the places in the goal of the limits on accuracy that cover it."""
    covered = np.zeros((len(rows.outcomes), len(goal.constraints)), bool)
    for place, limit in enumerate(goal.constraints):
        if limit.figure == "accuracy_change":
            covered[:, place] = rows.outcomes.inside(limit.segment) if limit.segment else True
    return [np.flatnonzero(row).tolist() for row in covered]
