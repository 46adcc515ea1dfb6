"""What a policy does on some rows, with every call paid for."""

from collections import Counter
from collections.abc import Iterator, Sequence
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


Way = tuple[tuple[str, ...], str]  # the sources that a row read, and the action that it took
_ONE_DRAW = np.ones(1)


class Results(NamedTuple):
    """What a policy gave each row.

    A random mix counts as the average over its draws, so no figure has the luck of one.
    """

    correct: Floats  # (n,)
    risk: Floats
    cost: Floats
    paths: Counter[Way]  # the rows that went each way
    shares: Floats = _ONE_DRAW  # (draws,) of a random mix
    # Where the table has times, (draws, n) each. A percentile needs the draws of a mix apart.
    seconds: Floats | None = None
    wait: Floats | None = None  # for the calls that are read, before which nothing can stream
    first_token: Floats | None = None

    @classmethod
    def of(cls, policy: Policy, rows: Rows) -> "Results":
        """Run the policy on the rows, and look up each row's grade, risk, cost and time."""
        outcomes = rows.outcomes
        totals = np.zeros((3, len(outcomes)))
        paths = Counter[Way]()
        times = []
        for share, branch in policy.branches:
            action, stage = branch.route(rows.batch)
            taken = np.arange(len(outcomes)), action
            ran = branch.paid(outcomes.sources)[stage]
            cost = spent(outcomes.source_cost, ran, action)
            times.append(_times(outcomes, ran, action))
            totals += share * np.array([outcomes.correct[taken], outcomes.risk[taken], cost])
            for way, count in _ways(branch, stage, action):
                paths[way] += share * count  # type: ignore[assignment]  # a mix has parts of rows
        correct, risk, cost = totals
        shares = np.array([share for share, _ in policy.branches])
        return cls(correct, risk, cost, paths, shares, *np.stack(times, axis=1))

    @classmethod
    def always(cls, action: str, outcomes: Outcomes) -> "Results":
        """Return the results of taking one action on every row."""
        column = outcomes.actions.index(action)
        nothing_read = np.zeros(len(outcomes.sources), bool)
        times = _times(outcomes, nothing_read, np.full(len(outcomes), column))[:, None]
        return cls(
            outcomes.correct[:, column],
            outcomes.risk[:, column],
            outcomes.cost[:, column],
            Counter[Way]({((), action): len(outcomes)}),
            _ONE_DRAW,
            *times,
        )

    @classmethod
    def joined(cls, parts: Sequence["Results"]) -> "Results":
        """Put results on different rows end to end. Their policies must draw with the same shares."""
        correct, risk, cost, paths, shares, *kinds_of_time = zip(*parts, strict=True)
        times = [np.hstack(by_part) for by_part in kinds_of_time if by_part[0] is not None]
        return cls(
            np.hstack(correct),
            np.hstack(risk),
            np.hstack(cost),
            sum(paths, Counter()),
            shares[0],
            *times,
        )

    def loss(self, weights: Weights) -> Floats:
        return weights.loss(self.correct, self.risk, self.cost)

    def point(self, weights: Weights, actions: Sequence[str]) -> Point:
        """Return the means, and the share of the rows that each action gets."""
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
        """Return the `point`, with every way through that some row took, the shortest first."""
        paths = [
            Path(ran=ran, action=action, share=round(rows / len(self.cost), 12))
            for (ran, action), rows in self.paths.items()
        ]
        paths.sort(key=lambda path: (len(path.ran), -path.share))
        return Routed(**dict(self.point(weights, actions)), paths=paths)


def _ways(policy: Policy, stage: Ints, action: Ints) -> Iterator[tuple[Way, int]]:
    """Count the rows that went each way, from the stage at which each stopped and its action."""
    counts = np.bincount(stage * len(policy.actions) + action)
    for number in np.flatnonzero(counts):
        its_stage, its_action = divmod(number, len(policy.actions))
        yield (policy.ran[its_stage], policy.actions[its_action]), counts[number]


def _times(outcomes: Outcomes, ran: Bools, action: Ints) -> Floats:
    """(3, n): each row's `seconds`, `wait` and `first_token`. It is (0, n) for a table without times."""
    if outcomes.seconds is None:
        return np.empty((0, len(outcomes)))
    taken = np.arange(len(outcomes)), action
    wait = np.where(ran, outcomes.seconds, 0).sum(axis=1)
    to_begin = np.nan if outcomes.first_token is None else outcomes.first_token[taken]
    # An answer that has been read is there already, and takes no more time.
    was_read = np.broadcast_to(ran, outcomes.seconds.shape)[taken]
    seconds = wait + np.where(was_read, 0, outcomes.seconds[taken])
    first_token = wait + np.where(was_read, 0, to_begin)
    return np.array([seconds, wait, first_token])
