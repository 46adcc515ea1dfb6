"""A ladder under test: which answers its rungs need graded, and what samples show of each rung."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools
from regime.certification import alarms
from regime.certification.certifier import Evidence, WorstCase
from regime.certification.climbing import Climb, RungRows, WeightedSums
from regime.certification.constraints import Delivered, floor
from regime.pilot.ladder import Ladder
from regime.pilot.replay import Replay
from regime.pilot.rows import Samples
from regime.runtime.policy import Policy

_SESSIONS_REMEMBERED = 20_000


class Tally(BaseModel):
    """All that is kept of a ladder's test between two looks."""

    climb: Climb
    testing: list[int]  # the rungs that the next samples test. Each costs calls and grades
    callers: WeightedSums = WeightedSums()  # what a controller gave callers during this test
    sessions: list[str] = []  # that have had their first sample
    samples: int = 0
    firsts: int = 0  # the samples that opened a conversation, or were of none

    @classmethod
    def empty(cls, ladder: Ladder, share: float) -> Self:
        """`share` is this ladder's part of the life's delta."""
        rungs = len(ladder.rungs)
        climb = Climb.empty(rungs, len(ladder.goal.constraints), share)
        return cls(climb=climb, testing=list(range(rungs)))


class Receipt(BaseModel):
    """What a batch of samples was used for, so that a later correction can be put in its place."""

    ladder: int = 0  # its number; 0 if none was being tested
    rungs: list[int] = []
    later_turns: list[str] = []  # the samples that were not their conversation's first


class LadderTrial:
    def __init__(self, ladder: Ladder, tally: Tally, delta: float) -> None:
        """`delta` is that of the whole life."""
        self.delta = delta
        self.ladder = ladder
        self.tally = tally
        self.climb = tally.climb

    @property
    def open(self) -> list[int]:
        """The rungs beyond the furthest that has passed, unless they look hopeless."""
        furthest = self.climb.furthest
        start = 0 if furthest is None else furthest + 1
        rungs = self.climb.rungs
        return [at for at in range(start, len(rungs)) if rungs[at].undecided]

    @property
    def models(self) -> set[str]:
        """The models that the next samples must run."""
        return set().union(*(self.ladder.models[at] for at in self.tally.testing))

    def aim_at(self, target: int | None, serving: int | None) -> None:
        """Test the rungs up to `target`, and the bolder ones that need no further grade.

        The rung that serves stays in the test, and so does the next to, so that both can be refuted.
        """
        testing = {at for at in (serving, self.climb.furthest) if at is not None}
        if target is not None:
            # A rung that has been overtaken still has its part of delta to hand on.
            undecided = [at for at, rung in enumerate(self.climb.rungs) if rung.undecided]
            testing.update(at for at in undecided if at <= target)
        branches = self.ladder.branches
        paid_for = {branch for at in testing for _, branch in branches[at]}

        def is_free(branch: Policy) -> bool:
            return branch in paid_for or branch.reachable == {self.ladder.goal.baseline}

        testing.update(at for at in self.open if all(is_free(b) for _, b in branches[at]))
        self.tally.testing = sorted(testing)

    def wanted(self, samples: Samples) -> Bools:
        """(n, models): the answers that the rungs under test would give."""
        replay = self._replay(samples)
        rows_by_branch: dict[Policy, Bools] = {}
        for at in self.tally.testing:
            covered = samples.cover(self.ladder.models[at])
            for _, branch in self.ladder.branches[at]:
                rows_by_branch[branch] = covered | rows_by_branch.get(branch, False)
        wanted = np.zeros(samples.run.shape, bool)
        for branch, rows in rows_by_branch.items():
            wanted |= replay.answers(branch) & rows[:, None]
        return wanted

    @property
    def level(self) -> float:
        """The part of delta that this ladder may spend."""
        return self.delta * sum(rung.share for rung in self.climb.rungs)

    def candidates_answers(self, samples: Samples) -> Bools:
        """(n, models): what the candidate of a ladder for labels would answer; none if it did not run."""
        candidate = self.ladder.candidate
        return (
            self._replay(samples).answers(candidate) & samples.cover(candidate.reachable)[:, None]
        )

    def add(self, samples: Samples) -> Receipt:
        tally = self.tally
        first = self._note_sessions(samples)
        tested = []
        for at, rows in self._rung_rows(samples, tally.testing, first):
            self.climb.rungs[at].add(rows)
            tested.append(at)
        self.climb.pass_rungs(tested, self.delta)
        self._count_callers(samples, 1)
        tally.samples += len(samples)
        tally.firsts += int(first.sum())
        later_turns = samples.ids[~first].tolist()
        return Receipt(ladder=self.ladder.number, rungs=tested, later_turns=later_turns)

    def correct(self, before: Samples, after: Samples, receipt: Receipt) -> None:
        first = ~np.isin(before.ids, receipt.later_turns)
        old_rows = dict(self._rung_rows(before, receipt.rungs, first))
        for at, new_rows in self._rung_rows(after, [*old_rows], first):
            self.climb.rungs[at].replace(old_rows[at], new_rows)
        self._count_callers(before, -1)
        self._count_callers(after, 1)
        self.climb.revoke_passes()

    def _replay(self, samples: Samples) -> Replay:
        ladder = self.ladder
        goal = ladder.goal
        return Replay(samples, ladder.actions, goal.baseline, ladder.signals, goal.protected)

    def _rung_rows(
        self, samples: Samples, rungs: Sequence[int], first: Bools
    ) -> Iterator[tuple[int, RungRows]]:
        """What each of these rungs did, if any of the samples was ordered to run its models."""
        ladder = self.ladder
        constraints = ladder.goal.constraints
        replay = self._replay(samples)
        outcomes = replay.rows.outcomes
        worst = WorstCase(ladder.caps, largest_group=1, risk=0)
        cap = ladder.caps[ladder.goal.baseline]
        insides = [outcomes.inside(c.segment) if c.segment else None for c in constraints]
        for at in rungs:
            covered = samples.cover(ladder.models[at])
            if not covered.any():
                continue
            policy = ladder.policies[at]
            results = replay.results(ladder.branches[at])
            evidence = Evidence(policy, results, outcomes, worst, policy.weights)
            delivered = evidence.delivered(ladder.goal.baseline)
            slack = [evidence.by_row(limit).slack(floor(limit)) for limit in constraints]
            shortfall = [
                alarms.shortfall(limit, delivered, inside, cap)
                for limit, inside in zip(constraints, insides, strict=True)
            ]
            weight = (covered & ~samples.void) / samples.rate
            void = covered & samples.void
            yield at, RungRows(np.array(slack), np.array(shortfall), delivered, weight, first, void)

    def _count_callers(self, samples: Samples, sign: int) -> None:
        baseline_cost = samples.cost[:, samples.models.index(self.ladder.goal.baseline)]
        change = np.nan_to_num(samples.change, nan=-1)
        delivered = Delivered(
            change, np.nan_to_num(samples.paid), np.nan_to_num(baseline_cost), None
        )
        weight = (samples.watched & ~samples.void) / samples.rate
        self.tally.callers.add(delivered, weight, sign)

    def _note_sessions(self, samples: Samples) -> Bools:
        """Remember these samples' conversations, and mark each one's first sample.

        A conversation's turns are alike, so a few long ones must not pass a rung by themselves.
        """
        first = np.ones(len(samples), bool)
        sessions = dict.fromkeys(self.tally.sessions)
        for row in np.flatnonzero(samples.session != ""):
            session = str(samples.session[row])
            first[row] = session not in sessions
            sessions[session] = None
        self.tally.sessions = list(sessions)[-_SESSIONS_REMEMBERED:]
        return first
