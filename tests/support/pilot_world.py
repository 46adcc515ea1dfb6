"""A pilot's life over a table, replayed as traffic. It is the pilot's own logic, without files or servers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.certification.results import Results
from regime.gateway.settings import Settings
from regime.live.pilot.life import Life, SamplingPlan
from regime.live.pilot.memory import Memory
from regime.live.pilot.rows import Requests, Samples
from regime.runtime.policy import Policy
from regime.table.agreement import with_agreements
from regime.table.columns import Columns


class Paths(NamedTuple):
    """What a policy does on each row of a pool, for each branch of its random draw."""

    shares: Floats  # (branches,)
    answering: Ints  # (branches, rows)
    called: Bools  # (branches, rows, models)
    paid: Floats  # (branches, rows)
    waited: Floats


@dataclass(frozen=True)
class Pool:
    """The rows that requests are drawn from, with every model's grade."""

    samples: Samples
    replies: Ints  # (rows, models): equal only where a gateway would find two replies equal
    _paths: dict[Policy | str, Paths] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Pool":
        table = with_agreements(table).reset_index(drop=True)
        columns = Columns.parse(table.columns)
        models = columns.actions
        rows = len(table)
        # A gateway runs no probe.
        signals = [s for s in columns.signals if not any(probe in s for probe in columns.probes)]
        samples = Samples(
            models=models,
            ids=np.arange(rows).astype(str),
            rate=np.ones(rows),
            conversation=np.arange(rows).astype(str),
            turn=np.zeros(rows, int),
            age=np.zeros(rows),
            tied=np.zeros(rows, bool),
            run=np.ones((rows, len(models)), bool),
            failed=np.zeros((rows, len(models)), bool),
            correct=_matrix(table, models, "correct").astype(float),
            cost=_matrix(table, models, "cost").astype(float),
            rewarming=np.zeros((rows, len(models))),
            seconds=np.nan_to_num(_matrix(table, models, "seconds").astype(float)),
            signals=table[signals],
            served=np.zeros(rows, int),
            paid=np.zeros(rows),
            waited=np.zeros(rows),
            watched=np.zeros(rows, bool),
            change=np.full(rows, np.nan),
            void=np.zeros(rows, bool),
        )
        return cls(samples, _replies(table, models))

    def __len__(self) -> int:
        return len(self.samples)

    def take(self, rows: slice) -> "Pool":
        return Pool(self.samples.take(rows), self.replies[rows])

    def paths(self, policy: Policy | str) -> Paths:
        """Of a policy, or of always taking one model."""
        if policy not in self._paths:
            self._paths[policy] = self._find_paths(policy)
        return self._paths[policy]

    def _find_paths(self, policy: Policy | str) -> Paths:
        samples = self.samples
        if isinstance(policy, str):
            shares = [1.0]
            answering = np.full((1, len(self)), samples.models.index(policy))
            read = np.zeros((1, *samples.run.shape), bool)
        else:
            batch = samples.rows(samples.models, policy.signals, ()).batch
            columns = np.array(samples.columns(policy.actions))
            shares = [share for share, _ in policy.branches]
            routes = [(branch, branch.route(batch)) for _, branch in policy.branches]
            answering = np.array([columns[route.action] for _, route in routes])
            read = np.array([branch.paid(samples.models)[route.stage] for branch, route in routes])
        called = read | (answering[..., None] == np.arange(len(samples.models)))
        paid = (called * samples.cost).sum(axis=2)
        waited = (called * samples.seconds).sum(axis=2)
        return Paths(np.array(shares), answering, called, paid, waited)

    def change(self, policy: Policy, baseline: str) -> float:
        """The policy's true change in accuracy on this traffic."""
        rows = self.samples.rows(policy.actions, policy.signals, ())
        ours = Results.of(policy, rows).correct
        return float((ours - Results.always(baseline, rows.outcomes).correct).mean())


def _matrix(table: pd.DataFrame, models: Sequence[str], figure: str) -> np.ndarray:
    return table.reindex(columns=[f"{model}.{figure}" for model in models]).to_numpy()


def _replies(table: pd.DataFrame, models: Sequence[str]) -> Ints:
    """A number for each distinct reply.

    A gateway compares whole replies. So an answer is like no other if the table lacks it, or shows
    that it was extracted from a reply of more tokens or characters than the answer has characters.
    """
    unlike = np.tile(-1 - np.arange(len(models)), (len(table), 1))
    if not all(f"{model}.answer" in table for model in models):
        return unlike
    answers = _matrix(table, models, "answer")
    numbers = pd.factorize(answers.ravel())[0].reshape(answers.shape)
    characters = np.char.str_len(answers.astype(str))
    whole = numbers >= 0
    for length in ("tokens", "chars"):
        whole &= ~(_matrix(table, models, length).astype(float) > characters)
    right = _matrix(table, models, "correct") > 0.5  # equal words may have had unequal grades
    return np.where(whole, 2 * numbers + right, unlike)


class Stretch(NamedTuple):
    """The requests between two looks. Money is a share of the baseline's bill."""

    requests: int
    bill: float
    checking: float  # samples and grades
    policy: Policy | None  # that served them
    shares: dict[str, float]  # that each model answered


class Simulation:
    """Gateways, a grader and a pilot. A grade costs as much as an average call to the baseline."""

    def __init__(
        self, goal: dict[str, Any], seed: int = 0, *, least_rate: float = 0, once: bool = False
    ) -> None:
        """With `once`, learning draws no row twice, and no row that it could have drawn tests."""
        self.memory = Memory()
        self.life: Life
        self._goal = goal
        self._baseline = goal["baseline"]
        self._random = np.random.default_rng(seed)
        self._least_rate = least_rate
        self._once = once
        self._models: tuple[str, ...] = ()
        self._batch_of: dict[str, Samples] = {}

    def run(self, pool: Pool, until: int) -> Stretch:
        """Serve requests from `pool` until there have been `until` in all, and then look."""
        if pool.samples.models != self._models:
            self._edit_the_file(pool.samples.models)
        life = self.life
        plan = life.plan()
        requests = until - self.memory.requests
        policy = life.controller.policy if life.controller else None
        paths = pool.paths(policy or self._baseline)
        baseline_cost = pool.samples.cost[:, self._models.index(self._baseline)]

        self.memory.requests = until
        if policy:
            rows, branches = self._draw(pool, paths, requests)
            lost = np.zeros(requests, bool)
            paid = paths.paid[branches, rows]
            life.watch(Requests(paid, baseline_cost[rows], paths.waited[branches, rows], lost))
        spent = 0.0
        if plan.rate or plan.after or self._least_rate:
            spent = self._sample(pool, paths, plan, requests, watched=policy is not None)
        life.decide()

        usual = baseline_cost.mean()
        shares = {
            model: float(paths.shares @ (paths.answering == at).mean(axis=1))
            for at, model in enumerate(self._models)
        }
        bill = paths.shares @ paths.paid.mean(axis=1) / usual
        return Stretch(requests, bill, spent / usual / requests, policy, shares)

    def _edit_the_file(self, models: tuple[str, ...]) -> None:
        entries = {name: {"name": name, "price": [1, 1]} for name in models}
        route = Settings.model_validate({"models": entries, "pilot": self._goal})
        ladder = controller = None
        if self._models:
            ladder = self.life.trial.ladder if self.life.trial else None
            controller = self.life.controller
        self._models = models
        self.life = Life(route, self.memory, self._recall, ladder, controller)
        self.life.notice()

    def _draw(self, pool: Pool, paths: Paths, count: int) -> tuple[Ints, Ints]:
        rows = self._random.integers(len(pool), size=count)
        return rows, self._random.choice(len(paths.shares), count, p=paths.shares)

    def _sample(
        self, pool: Pool, paths: Paths, plan: SamplingPlan, requests: int, *, watched: bool
    ) -> float:
        """Draw samples as the plan says, and let the pilot take them. Returns the dollars spent."""
        memory = self.memory
        fast_requests = min(requests, round(plan.quota / plan.rate)) if plan.rate else 0
        rates = [plan.rate, max(plan.after, self._least_rate)]
        counts = self._random.binomial([fast_requests, requests - fast_requests], rates)
        rows, branches = self._draw(pool, paths, counts.sum())
        learning = bool(memory.wanted)
        if self._once and learning:
            rows = (len(memory.gathered) + np.arange(len(rows))) % len(pool)
        run = np.isin(self._models, plan.run)
        called = paths.called[branches, rows]
        ids = np.char.add(f"{memory.requests}-", np.arange(len(rows)).astype(str))
        drawn = replace(
            pool.samples.take(rows),
            ids=ids,
            conversation=ids,
            rate=np.repeat(rates, counts),
            run=np.tile(run, (len(rows), 1)),
            served=paths.answering[branches, rows],
            paid=paths.paid[branches, rows],
            waited=paths.waited[branches, rows],
            watched=np.full(len(rows), watched),
        )
        background = (drawn.cost * (run & ~called)).sum(axis=1)
        a_grade = pool.samples.cost[:, self._models.index(self._baseline)].mean()

        spent = background.sum()
        era = memory.era
        start = 0
        while start < len(drawn) and memory.era == era:
            part = slice(start, start + self.life.room)
            start = part.stop
            batch, grades = self._grade(drawn.take(part), pool.replies[rows[part]])
            if memory.wanted:
                self._batch_of.update(dict.fromkeys(batch.ids, batch))
            self.life.take(batch, background[part].sum() + grades * a_grade)
            spent += grades * a_grade
            if self._once and learning and not memory.wanted:
                break
        return float(spent)

    def _grade(self, batch: Samples, replies: Ints) -> tuple[Samples, int]:
        """The batch with only the grades that the pilot buys, and their number.

        A reply that equals the baseline's needs none, and equal replies share one.
        """
        baseline = self._models.index(self._baseline)
        differs = replies != replies[:, [baseline]]
        bought = self.life.wanted(batch) & differs
        any_bought = bought.any(axis=1)
        bought[:, baseline] = any_bought
        equal = replies[:, :, None] == replies[:, None, :]
        equal_to_an_earlier = (np.tril(equal, -1) & bought[:, None, :]).any(axis=2)
        grades = int((bought & ~equal_to_an_earlier).sum())

        baseline_grade = np.where(any_bought, batch.correct[:, baseline], 1.0)
        correct = np.where(bought, batch.correct, np.nan)
        correct = np.where(differs, correct, baseline_grade[:, None])
        change = correct[np.arange(len(batch)), batch.served] - baseline_grade
        return replace(
            batch, correct=correct, change=np.where(batch.watched, change, np.nan)
        ), grades

    def _recall(self, ids: Sequence[str]) -> Samples:
        batches = {id(self._batch_of[name]): self._batch_of[name] for name in ids}
        parts = [batch.take(np.isin(batch.ids, ids)) for batch in batches.values()]
        arrays = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        return replace(parts[0], signals=pd.concat([part.signals for part in parts]), **arrays)
