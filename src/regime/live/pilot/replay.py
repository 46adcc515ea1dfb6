"""What policies would have done on samples, served as a gateway serves a conversation."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.certification.results import Results
from regime.live.pilot.rows import Samples
from regime.runtime.batch import Kind
from regime.runtime.policy import Policy
from regime.runtime.scope import Habit

_FREE = -1  # in place of a model, where the controller chooses


class _Walk(NamedTuple):
    """What one branch does on each sample."""

    action: Ints
    correct: Floats
    cost: Floats
    seconds: Floats


class Replay:
    """Replays policies on one batch of samples.

    An answer without a grade counts as wrong, and the baseline's without one as right.

    A *branch* is a policy with no random draw. A conversation follows one branch throughout. Each
    is worked out once, however many mixes share it.
    """

    def __init__(
        self,
        samples: Samples,
        actions: Sequence[str],
        habit: Habit,
        signals: Mapping[str, Kind],
        protected: Collection[str] = (),
    ) -> None:
        self.samples = samples
        self.rows = samples.rows(actions, signals, protected)
        self._actions = actions
        self._habit = habit
        self._baseline = list(actions).index(habit.baseline)
        correct = self.rows.outcomes.correct
        # Where the baseline has no grade, it alone is right.
        correct[np.isnan(correct[:, self._baseline])] = np.array(actions) == habit.baseline
        np.nan_to_num(correct, copy=False)
        self._failed = samples.by_action(samples.failed, actions) == 1
        self._rewarming = np.nan_to_num(samples.by_action(samples.rewarming, actions))
        self._later_turns = samples.later_turns()
        self._walks: dict[Policy, _Walk] = {}

    def answers(self, branch: Policy) -> Bools:
        """Mark the answer that this branch gives on each sample, as (samples, their models)."""
        chosen = np.array(self._actions)[self._walk(branch).action]
        return np.asarray(chosen[:, None] == np.array(self.samples.models))

    def results(self, branches: Sequence[tuple[float, Policy]]) -> Results:
        """Average the results of a mix's branches, by their shares."""
        shares = np.array([share for share, _ in branches])
        walks = [self._walk(branch) for _, branch in branches]
        correct = shares @ np.array([walk.correct for walk in walks])
        cost = shares @ np.array([walk.cost for walk in walks])
        seconds = np.array([walk.seconds for walk in walks])
        return Results(correct, np.zeros(len(cost)), cost, Counter(), shares, seconds)

    def _walk(self, branch: Policy) -> _Walk:
        """Work out a branch's action, grade, cost and time on each sample, and cache that."""
        if branch in self._walks:
            return self._walks[branch]
        outcomes = self.rows.outcomes
        assert outcomes.seconds is not None
        chosen, stage = branch.route(self.rows.batch)
        guarded = (stage == 0) & bool(branch.guard)
        bound_to = self._bound_to(chosen, guarded)
        free = bound_to == _FREE
        action = np.where(free, chosen, bound_to)
        called = branch.paid(self._actions)[stage] & free[:, None]
        called[np.arange(len(action)), action] = True

        # A sample runs every model on every turn, and so finds caches warm that callers would not.
        cold = np.zeros(called.shape, bool)
        for rows, before in self._later_turns:
            cold[rows] = called[rows] & ~called[before]
        self._walks[branch] = _Walk(
            action=action,
            correct=outcomes.correct[np.arange(len(action)), action],
            cost=(called * outcomes.source_cost + cold * self._rewarming).sum(axis=1),
            seconds=np.where(called, outcomes.seconds, 0).sum(axis=1),
        )
        return self._walks[branch]

    def _bound_to(self, chosen: Ints, guarded: Bools) -> Ints:
        """Give the model that each turn must go to whatever the policy has `chosen`, or else _FREE.

        A tool's result returns to the model that called the tool. The baseline gets the rows that
        the policy's guard caught, and those that the ladder's `Habit` gives it.

        This mirrors what the gateway does.
        """
        samples = self.samples
        baseline = self._baseline
        bound_to = np.where(guarded, baseline, _FREE)
        if limit := self._habit.limit:
            bound_to[~limit.covers(samples.turn, samples.age)] = baseline

        # By row: the model that answered, and the one that the conversation is then on.
        fell_back = self._failed[np.arange(len(chosen)), chosen]
        answered = np.where(fell_back, baseline, chosen)
        now_on = np.where(fell_back, _FREE, chosen)
        for rows, before in self._later_turns:
            stays = self._habit.stays & (now_on[before] == baseline)
            bound_to[rows] = np.select(
                [bound_to[rows] != _FREE, samples.tied[rows], stays],
                [bound_to[rows], answered[before], baseline],
                _FREE,
            )
            action = np.where(bound_to[rows] == _FREE, chosen[rows], bound_to[rows])
            fell_back = self._failed[rows, action]
            answered[rows] = np.where(fell_back, baseline, action)
            now_on[rows] = np.where(fell_back, now_on[before], action)
        return bound_to
