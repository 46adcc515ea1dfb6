"""One frozen ladder, and its test on the samples that come after. docs/pilot.md has the argument."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from regime import formats
from regime.arrays import Bools, Floats
from regime.certification import sequential
from regime.certification.certifier import Evidence, WorstCase, floor
from regime.certification.results import Results, Rows
from regime.pilot.rows import Samples
from regime.runtime.certificate import Range
from regime.runtime.goal import Goal
from regime.runtime.policy import Policy, Stage
from regime.runtime.pricing import Weights
from regime.runtime.stored import Matrix, Stored

_FIRST = 0.8  # of a ladder's delta, that its first rung starts with. The others share the rest.
_SEEMS = 2  # standard errors
_ENOUGH = 200  # rows, before a rung is given up
_SESSIONS = 20_000  # that are remembered


class Rung(Stored):
    family: str
    weights: Weights
    stages: tuple[Stage, ...]


class Ladder(Stored):
    format: int = formats.PILOT
    number: int  # in the pilot's life, from 1
    goal: Goal
    actions: tuple[str, ...]
    caps: dict[str, float]
    rungs: tuple[Rung, ...]

    @cached_property
    def policies(self) -> list[Policy]:
        """Rungs that share a model are given the same object, so that it predicts once for all."""
        models: dict[str, object] = {}

        def shared(stage: Stage) -> Stage:
            if isinstance(stage.answer, str):
                return stage
            model = models.setdefault(stage.answer.model_dump_json(), stage.answer)
            return stage.model_copy(update={"answer": model})

        return [Policy([*map(shared, own.stages)], self.actions, own.weights) for own in self.rungs]

    def rows(self, samples: Samples) -> Rows:
        kinds = {name: kind for own in self.policies for name, kind in own.signals.items()}
        return samples.rows(self.actions, kinds, self.goal.protected)


class Figures(NamedTuple):
    """Each sample counts for as many requests as it stands for: one over its rate."""

    rows: int
    accuracy_change: Range
    bill_share: float


class Tally(BaseModel):
    """Sums over the rows that have tested each rung. They are all that the test needs."""

    # (rungs, 2 × constraints): over all rows, and over each session's first. A row's is held within ±1.
    slack: Matrix
    squares: Matrix
    weighted: Matrix  # the slacks as they are, over their rates
    weighted_squares: Matrix
    totals: Matrix  # (rungs + 1, 6), as in `_totals`; the last is of what callers got
    heaviest: float = 1  # one over the least rate
    passed: list[bool]
    sessions: list[str] = []  # that have had their first row
    firsts: int = 0

    @classmethod
    def empty(cls, ladder: Ladder) -> "Tally":
        rungs, sums = (
            len(ladder.rungs),
            np.zeros((len(ladder.rungs), 2 * len(ladder.goal.constraints))),
        )
        totals, passed = np.zeros((rungs + 1, 6)), [False] * rungs
        return cls(
            slack=sums,
            squares=sums,
            weighted=sums,
            weighted_squares=sums,
            totals=totals,
            passed=passed,
        )


class Trial:
    def __init__(self, ladder: Ladder, tally: Tally, delta: float) -> None:
        """`delta` is the whole life's. The k-th ladder gets 1/(k(k+1)) of it, which adds up to 1."""
        self.ladder, self.tally, self.life_delta = ladder, tally, delta
        count = len(ladder.rungs)
        self._shares = np.append(_FIRST, np.full(count - 1, (1 - _FIRST) / max(count - 1, 1)))
        self._shares *= delta / (ladder.number * (ladder.number + 1)) / self._shares.sum()

    @property
    def furthest(self) -> int | None:
        return max(np.flatnonzero(self.tally.passed).tolist(), default=None)

    @property
    def seen(self) -> Floats:
        return self.tally.totals[:-1, 0]

    @property
    def open(self) -> list[int]:
        """The rungs that are being tested: those beyond the furthest that passed, unless they look hopeless."""
        return [at for at in self._undecided if self.furthest is None or at > self.furthest]

    @property
    def models(self) -> set[str]:
        return set().union(*(self.ladder.policies[at].reachable for at in self._tallied))

    def wanted(self, samples: Samples) -> Bools:
        """(n, models): the answers that these rungs would give."""
        found, batch = np.zeros(samples.run.shape, bool), self.ladder.rows(samples).batch
        columns = np.array([samples.models.index(name) for name in self.ladder.actions])
        for at, rows in self._covered(samples):
            for _, branch in self.ladder.policies[at].branches:
                found[rows, columns[branch.route(batch).action[rows]]] = True
                if any(branch.ran):
                    found |= np.outer(
                        rows & samples.tied, np.isin(samples.models, [*branch.reachable])
                    )
        return found

    def add(self, samples: Samples) -> None:
        """An answer without a grade counts as wrong, and the baseline's beside it as right."""
        ladder, tally, rows = self.ladder, self.tally, self.ladder.rows(samples)
        outcomes, baseline = rows.outcomes, ladder.actions.index(ladder.goal.baseline)
        outcomes.correct[np.isnan(outcomes.correct[:, baseline])] = (
            np.arange(len(ladder.actions)) == baseline
        )
        np.nan_to_num(outcomes.correct, copy=False)
        theirs, worst = Results.always(ladder.goal.baseline, outcomes), WorstCase(ladder.caps, 1, 0)
        weight, first = 1 / samples.rate, self._firsts(samples)
        for at, covered in list(self._covered(samples)):
            policy = ladder.policies[at]
            evidence = Evidence(
                policy, _results(policy, rows, samples.tied), outcomes, worst, policy.weights
            )
            slack = np.array(
                [evidence.by_row(own).slack(floor(own)) for own in ladder.goal.constraints]
            )
            slack = np.vstack([slack, np.where(first, slack, 0)])[:, covered]
            held = slack.clip(-1, 1)
            weighted = np.where(np.isfinite(slack), slack, held) * weight[covered]
            tally.slack[at] += held.sum(axis=1)
            tally.squares[at] += (held**2).sum(axis=1)
            tally.weighted[at] += weighted.sum(axis=1)
            tally.weighted_squares[at] += (weighted**2).sum(axis=1)
            ours = evidence.results
            tally.totals[at] += _totals(
                ours.correct - theirs.correct, ours.cost, theirs.cost, weight
            )[:, covered].sum(axis=1)
        served = np.nan_to_num(samples.correct[np.arange(len(samples)), samples.served])
        tally.totals[-1] += _totals(served - theirs.correct, samples.paid, theirs.cost, weight).sum(
            axis=1
        )
        tally.firsts += int(first.sum())
        tally.heaviest = max(tally.heaviest, weight.max())
        tally.sessions = list(dict.fromkeys([*tally.sessions, *filter(None, samples.session)]))[
            -_SESSIONS:
        ]
        self._climb()

    def figures(self, at: int) -> Figures:
        """Of a rung; or with -1, of what callers got during this test."""
        rows, weight, change, squares, cost, full = self.tally.totals[at]
        if not rows:
            return Figures(0, Range(estimate=0, low=-1, high=1), 1.0)
        scale, mean = self.tally.heaviest, change / weight
        half = (
            float(sequential.radius(np.array(squares / scale**2), self.life_delta)) * scale / weight
        )
        goal, least = self.ladder.goal, -1.0
        if at >= 0 and self.tally.passed[at] and goal.kind == "max_drop":  # the test has shown more
            least = min(-goal.limit, mean)
        found = Range(estimate=mean, low=max(mean - half, least), high=min(mean + half, 1))
        return Figures(int(rows), found, float(cost / full) if full else 1.0)

    def rows_to_pass(self, at: int) -> float:
        """About how many more, if the open ones before it pass too. Infinite if it seems to break the goal."""
        if self._doubted[at]:
            return np.inf
        rows, undecided = max(self.seen[at], 1), self._undecided
        barred = [own for own in range(at) if not self.tally.passed[own] and own not in undecided]
        level = self._shares[max(barred, default=-1) + 1 : at + 1].sum()
        mean, square = self.tally.slack[at] / rows, self.tally.squares[at] / rows
        return max(float(sequential.rows_to_reach(mean, square, level).max()) - rows, 1)

    def _climb(self) -> None:
        """A rung that passes hands its share of delta to the next. One that does not keeps only that one back."""
        tally, doubted, handed = self.tally, self._doubted, 0.0
        wealth = sequential.log_wealth(tally.slack, tally.squares).min(axis=1)
        for at, share in enumerate(self._shares):
            level = share + handed
            tally.passed[at] |= bool(wealth[at] >= -np.log(level) and not doubted[at])
            handed = level * tally.passed[at]

    @property
    def _doubted(self) -> Bools:
        """The rungs that seem to break the goal on the traffic that their samples stand for."""
        return _behind(self.tally.weighted, self.tally.weighted_squares)

    @property
    def _undecided(self) -> list[int]:
        hopeless = _behind(self.tally.slack, self.tally.squares) & (self.seen >= _ENOUGH)
        return np.flatnonzero(~(self.tally.passed | hopeless)).tolist()

    @property
    def _tallied(self) -> Sequence[int]:
        """One that has been overtaken still has a share of delta to hand on."""
        return [
            *([] if self.furthest is None else [self.furthest]),
            *(self._undecided if self.open else []),
        ]

    def _covered(self, samples: Samples) -> Iterator[tuple[int, Bools]]:
        for at in self._tallied:
            yield at, samples.cover(self.ladder.policies[at].reachable)

    def _firsts(self, samples: Samples) -> Bools:
        """A conversation's turns are alike, so a few long ones must not pass a rung by themselves."""
        known, first = set(self.tally.sessions), np.ones(len(samples), bool)
        for row in np.flatnonzero(samples.session != ""):
            first[row] = samples.session[row] not in known
            known.add(samples.session[row])
        return first


def _results(policy: Policy, rows: Rows, tied: Bools) -> Results:
    """On a tied row a cascade's model was chosen on an earlier turn, so it is taken to be the worst."""
    found, outcomes = Results.of(policy, rows), rows.outcomes
    for draw, (share, branch) in enumerate(policy.branches):
        if not (any(branch.ran) and tied.any()):
            continue
        own, may = Results.of(branch, rows), np.isin(outcomes.actions, [*branch.reachable])
        unknown = tied & branch.paid(outcomes.sources)[branch.route(rows.batch).stage].any(axis=1)
        found.correct[unknown] += (
            share * (outcomes.correct[:, may].min(axis=1) - own.correct)[unknown]
        )
        found.cost[unknown] += share * (outcomes.cost[:, may].max(axis=1) - own.cost)[unknown]
        assert found.seconds is not None and outcomes.seconds is not None
        found.seconds[draw, unknown] = outcomes.seconds[:, may].max(axis=1)[unknown]
    return found


def _behind(slack: Floats, squares: Floats) -> Bools:
    return np.asarray((slack + _SEEMS * np.sqrt(squares) < 0).any(axis=1))


def _totals(change: Floats, cost: Floats, full: Floats, weight: Floats) -> Floats:
    ones = np.ones(len(weight))
    return np.array(
        [ones, weight, weight * change, (weight * change) ** 2, weight * cost, weight * full]
    )
