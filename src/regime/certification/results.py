"""What a policy does on some rows, with every call paid for."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats, Ints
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


class Results(NamedTuple):
    """A random mix counts as the average over its draws, so no figure has the luck of one."""

    correct: Floats  # (n,)
    risk: Floats
    cost: Floats
    paths: Counter[tuple[tuple[str, ...], str]]  # rows, by the sources read and the action taken

    @classmethod
    def of(cls, policy: Policy, rows: Rows) -> "Results":
        outcomes, actions = rows.outcomes, policy.actions
        totals, paths = np.zeros((3, len(outcomes))), Counter[tuple[tuple[str, ...], str]]()
        for share, branch in policy.branches:
            action, stage = branch.route(rows.batch)
            taken = np.arange(len(outcomes)), action
            cost = spent(outcomes.source_cost, branch.paid(outcomes.sources)[stage], action)
            totals += share * np.array([outcomes.correct[taken], outcomes.risk[taken], cost])
            counts = np.bincount(stage * len(actions) + action)
            for way in np.flatnonzero(counts):
                path = branch.ran[way // len(actions)], actions[way % len(actions)]
                paths[path] += share * counts[way]
        return cls(totals[0], totals[1], totals[2], paths)

    @classmethod
    def always(cls, action: str, outcomes: Outcomes) -> "Results":
        at, paths = outcomes.actions.index(action), Counter({((), action): len(outcomes)})
        return cls(outcomes.correct[:, at], outcomes.risk[:, at], outcomes.cost[:, at], paths)  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        correct, risk, cost, paths = zip(*parts, strict=True)
        return cls(np.hstack(correct), np.hstack(risk), np.hstack(cost), sum(paths, Counter()))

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
