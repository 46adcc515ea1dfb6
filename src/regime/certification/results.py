"""What a policy does on some rows, with every call paid for."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.batch import Batch
from regime.runtime.figures import Path, Point, Routed
from regime.runtime.policy import Policy
from regime.runtime.pricing import Weights, spent
from regime.table.outcomes import Outcomes


class Rows(NamedTuple):
    """Outcomes, with a policy's actions in its order, and the signals that it may read."""

    outcomes: Outcomes
    batch: Batch

    def take(self, rows: Ints) -> "Rows":
        return Rows(self.outcomes.take(rows), self.batch.take(rows))


Way = tuple[tuple[str, ...], str]
_WHOLE = np.ones(1)


class Results(NamedTuple):
    """A random mix counts as the average over its draws, so no figure has the luck of one."""

    correct: Floats  # (n,)
    risk: Floats
    cost: Floats
    paths: Counter[Way]  # rows, by the sources read and the action taken
    # Where the table has times, (draws, n) each. A percentile needs the draws of a mix apart.
    shares: Floats = _WHOLE
    seconds: Floats | None = None
    wait: Floats | None = None  # for the calls that are read, before which nothing can stream
    first_token: Floats | None = None

    @classmethod
    def of(cls, policy: Policy, rows: Rows) -> "Results":
        outcomes, actions = rows.outcomes, policy.actions
        totals, paths = np.zeros((3, len(outcomes))), Counter[Way]()
        times = []
        for share, branch in policy.branches:
            action, stage = branch.route(rows.batch)
            taken = np.arange(len(outcomes)), action
            ran = branch.paid(outcomes.sources)[stage]
            cost = spent(outcomes.source_cost, ran, action)
            times.append(_times(outcomes, ran, action))
            totals += share * np.array([outcomes.correct[taken], outcomes.risk[taken], cost])
            counts = np.bincount(stage * len(actions) + action)
            for way in np.flatnonzero(counts):
                path = branch.ran[way // len(actions)], actions[way % len(actions)]
                paths[path] += share * counts[way]
        shares = np.array([share for share, _ in policy.branches])
        return cls(totals[0], totals[1], totals[2], paths, shares, *np.stack(times, axis=1))

    @classmethod
    def always(cls, action: str, outcomes: Outcomes) -> "Results":
        at, paths = outcomes.actions.index(action), Counter[Way]({((), action): len(outcomes)})
        nothing = np.zeros(len(outcomes.sources), bool)
        times = _times(outcomes, nothing, np.full(len(outcomes), at))[:, None]
        return cls(
            outcomes.correct[:, at],
            outcomes.risk[:, at],
            outcomes.cost[:, at],
            paths,
            _WHOLE,
            *times,
        )

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        """Of policies that draw alike."""
        correct, risk, cost, paths, shares, *times = zip(*parts, strict=True)
        timed = (np.hstack(own) for own in times if own[0] is not None)
        whole = np.hstack(correct), np.hstack(risk), np.hstack(cost)
        return cls(*whole, sum(paths, Counter()), shares[0], *timed)

    def loss(self, weights: Weights) -> Floats:
        return weights.loss(self.correct, self.risk, self.cost)

    def point(self, weights: Weights, actions: Sequence[str]) -> Point:
        shares = dict.fromkeys(actions, 0.0)
        for (_, action), rows in self.paths.items():
            shares[action] += rows / len(self.cost)
        return Point(
            loss=self.loss(weights).mean(),
            accuracy=self.correct.mean(),
            risk=self.risk.mean(),
            cost=self.cost.mean(),
            shares={action: round(share, 12) for action, share in shares.items()},
        )

    def routed(self, weights: Weights, actions: Sequence[str]) -> Routed:
        """With every way through that some row took, the shortest first."""
        paths = [
            Path(ran=ran, action=action, share=round(rows / len(self.cost), 12))
            for (ran, action), rows in self.paths.items()
        ]
        paths.sort(key=lambda path: (len(path.ran), -path.share))
        return Routed(**dict(self.point(weights, actions)), paths=paths)


def _times(outcomes: Outcomes, ran: Bools, action: Ints) -> Floats:
    """(3, n): each row's `seconds`, `wait` and `first_token`. Nothing, for a table without times."""
    if outcomes.seconds is None:
        return np.empty((0, len(outcomes)))
    taken = np.arange(len(outcomes)), action
    wait = np.where(ran, outcomes.seconds, 0).sum(axis=1)
    read = np.broadcast_to(ran, outcomes.seconds.shape)[taken]
    begins = np.nan if outcomes.first_token is None else outcomes.first_token[taken]
    return wait + np.array([np.where(read, 0, own) for own in (outcomes.seconds[taken], 0, begins)])
