"""A ladder under test: which answers its rungs need graded, and what samples show of each rung."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from regime.arrays import Bools, Floats
from regime.certification import alarms
from regime.certification.certifier import Evidence, WorstCase
from regime.certification.climbing import Climb, RungRows, WeightedSums
from regime.certification.constraints import Delivered, lower_limit
from regime.live.pilot.ladder import Ladder
from regime.live.pilot.replay import Replay
from regime.live.pilot.rows import Samples
from regime.runtime.goal import Constraint
from regime.runtime.policy import Policy


class Tally(BaseModel):
    """All that is kept of a ladder's test between two looks."""

    climb: Climb
    testing: list[int]  # the rungs that the next samples test. Each costs calls and grades
    callers: WeightedSums = WeightedSums()  # what a controller gave callers during this test
    samples: int = 0

    @classmethod
    def empty(cls, ladder: Ladder, share: float) -> Self:
        """Begin a ladder's tally. `share` is its part of the life's delta."""
        rungs = len(ladder.rungs)
        climb = Climb.empty(rungs, len(ladder.goal.constraints), share)
        return cls(climb=climb, testing=list(range(rungs)))


class Receipt(BaseModel):
    """What a batch of samples was used for, so that a later correction can be put in its place."""

    ladder: int = 0  # its number; 0 if none was being tested
    rungs: list[int] = []


class LadderTrial:
    """Tests a ladder's rungs on new samples, and keeps the evidence in its `Tally`."""

    def __init__(self, ladder: Ladder, tally: Tally, delta: float) -> None:
        """Go on with a ladder's test. `delta` is that of the whole life."""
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
        """Choose the rungs that the next samples will test.

        They are the undecided ones up to `target`, and any bolder one that needs no further grade.
        The rung that is `serving` and the furthest that has passed stay in, so that both can be
        refuted.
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

        for at in self.open:
            if all(is_free(branch) for _, branch in branches[at]):
                testing.add(at)
        self.tally.testing = sorted(testing)

    def wanted(self, samples: Samples) -> Bools:
        """Mark the answers that the rungs under test would give, as (samples, models)."""
        replay = self._replay(samples)
        testable = self._testable(samples)
        rows_by_branch: dict[Policy, Bools] = {}
        for at in self.tally.testing:
            covered = testable & samples.cover(self.ladder.models[at])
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
        """Mark the answers that the candidate of a ladder for labels would give, where a sample tests it."""
        candidate = self.ladder.candidate
        tests = samples.cover(candidate.reachable) & self._in_scope(samples) & samples.opened_here
        return self._replay(samples).answers(candidate) & tests[:, None]

    def add(self, samples: Samples) -> Receipt:
        """Test the rungs on these samples, and pass those that now have enough evidence.

        Each conversation must come whole, as far as the ladder's scope goes. The receipt says which
        rungs were tested.
        """
        tally = self.tally
        tested = []
        for at, rows in self._rung_rows(samples, tally.testing):
            self.climb.rungs[at].add(rows)
            tested.append(at)
        self.climb.pass_rungs(tested, self.delta)
        self._count_callers(samples, 1)
        tally.samples += len(samples)
        return Receipt(ladder=self.ladder.number, rungs=tested)

    def correct(self, before: Samples, after: Samples, receipt: Receipt) -> None:
        """Replace samples that were added with this receipt, and revoke any pass that no longer holds."""
        old_rows = dict(self._rung_rows(before, receipt.rungs))
        for at, new_rows in self._rung_rows(after, [*old_rows]):
            self.climb.rungs[at].replace(old_rows[at], new_rows)
        self._count_callers(before, -1)
        self._count_callers(after, 1)
        self.climb.revoke_passes()

    def _replay(self, samples: Samples) -> Replay:
        ladder = self.ladder
        goal = ladder.goal
        return Replay(samples, ladder.actions, ladder.habit, ladder.signals, goal.protected)

    def _rung_rows(self, samples: Samples, rungs: Sequence[int]) -> Iterator[tuple[int, RungRows]]:
        """Replay these rungs on the samples, and yield each one's position and its evidence.

        A rung is skipped if no sample was ordered to run all its models.
        """
        ladder = self.ladder
        constraints = ladder.goal.constraints
        replay = self._replay(samples)
        outcomes = replay.rows.outcomes
        worst = WorstCase(ladder.caps, largest_group=1, risk=0)
        cap = ladder.caps[ladder.goal.baseline]
        insides = [
            outcomes.inside(limit.segment) if limit.segment else None for limit in constraints
        ]
        groups = samples.groups
        testable = self._testable(samples)
        part = self._in_scope(samples) / ladder.scope.turns
        for at in rungs:
            covered = testable & samples.cover(ladder.models[at])
            if not covered.any():
                continue
            policy = ladder.policies[at]
            results = replay.results(ladder.branches[at])
            evidence = Evidence(policy, results, outcomes, worst, policy.weights)
            delivered = evidence.delivered(ladder.goal.baseline)
            slack = [self._slack(evidence, limit) for limit in constraints]
            shortfall = [
                alarms.shortfall(limit, delivered, inside, cap)
                for limit, inside in zip(constraints, insides, strict=True)
            ]
            weight = (covered & ~samples.void) / samples.rate
            void = covered & samples.void
            heard = alarms.by_conversation(
                np.array(shortfall) * (weight > 0), groups, ladder.scope.turns
            )
            yield at, RungRows(np.array(slack), heard, delivered, weight, groups, part, void)

    def _slack(self, evidence: Evidence, limit: Constraint) -> Floats:
        """Give each turn's lead over a limit, scaled so that the worst that it could be is −1."""
        draws = evidence.by_row(limit)
        policy = evidence.policy
        changes_model = any(len(branch.reachable) > 1 for _, branch in policy.branches)
        if limit.figure == "bill_share" and self.ladder.scope.turns > 1 and changes_model:
            # It may pay for a cold call to the baseline, where the baseline alone would pay little.
            coldest = (-policy.dearest(self.ladder.caps), 0)
            draws = draws._replace(corners=[*draws.corners, coldest])
        return draws.slack(lower_limit(limit))

    def _count_callers(self, samples: Samples, sign: int) -> None:
        """Add what callers got on these samples to the tally; or with a `sign` of −1, take it out."""
        baseline_cost = samples.cost[:, samples.models.index(self.ladder.goal.baseline)]
        change = np.nan_to_num(samples.change, nan=-1)
        delivered = Delivered(
            change, np.nan_to_num(samples.paid), np.nan_to_num(baseline_cost), None
        )
        weight = (samples.watched & ~samples.void) / samples.rate
        self.tally.callers.add(delivered, weight, samples.groups, sign)

    def _in_scope(self, samples: Samples) -> Bools:
        return np.asarray(self.ladder.scope.covers(samples.turn, samples.age))

    def _testable(self, samples: Samples) -> Bools:
        """Mark every turn but those of a conversation that opened before the test, which cannot be replayed."""
        return samples.opened_here | samples.void | ~self._in_scope(samples)
