"""A pilot's life over a table, replayed as traffic. It is the pilot's own logic, without files or servers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from regime.certification.results import Results
from regime.gateway.settings import Settings
from regime.pilot.life import Life
from regime.pilot.memory import Memory
from regime.pilot.rows import Samples
from regime.runtime.policy import Policy
from regime.table.agreement import with_agreements
from regime.table.columns import Columns


def as_samples(table: pd.DataFrame) -> tuple[Samples, np.ndarray]:
    """Every row, with every grade; and its answers, numbered. Without answers, all are taken to differ."""
    table = with_agreements(table).reset_index(drop=True)
    columns, count = Columns.parse(table.columns), len(table)
    models = columns.actions

    def matrix(field: str) -> np.ndarray:
        return table.reindex(columns=[f"{name}.{field}" for name in models]).to_numpy()

    answers = np.tile(np.arange(len(models)), (count, 1))
    if all(f"{name}.answer" in table for name in models):
        given = pd.factorize(matrix("answer").ravel())[0].reshape(answers.shape)
        same_grade = 2 * given + (
            matrix("correct") > 0.5
        )  # equal words may have had unequal grades
        answers = np.where(given < 0, -1 - answers, same_grade)
    # A gateway runs no probe, and callers send no signals here but those of the table's input.
    read = [name for name in columns.signals if not any(probe in name for probe in columns.probes)]
    nothing = np.zeros(count)
    samples = Samples(
        models, np.arange(count).astype(str), nothing + 1, np.full(count, ""), nothing > 0,
        np.ones(answers.shape, bool), np.zeros(answers.shape, bool),
        matrix("correct").astype(float), matrix("cost").astype(float), np.nan_to_num(matrix("seconds").astype(float)),
        table[read], np.zeros(count, int), nothing, nothing, nothing > 0,
    )  # fmt: skip
    return samples, answers


@dataclass
class Look:
    requests: int
    bill: float  # of the requests since the last look, as a share of the baseline's
    checking: float  # samples and grades, the same way
    policy: Policy | None
    life: Life


def live(
    traffic: Callable[[Life, int], tuple[Samples, np.ndarray]],
    goal: dict[str, Any],
    looks: Iterator[int],
    seed: int = 0,
    *,
    least: float = 0,
    once: bool = False,
) -> Iterator[Look]:
    """`traffic` gives the rows that requests are now drawn from. A grade costs one call to the baseline.

    `least` is a rate that it must sample at. With `once`, a look ends as soon as a ladder has been learned.
    """
    random, known = np.random.default_rng(seed), {}
    models = traffic(None, 0)[0].models
    entries = {name: {"name": name, "price": [1, 1]} for name in models}
    route = Settings.model_validate({"models": entries, "pilot": goal})
    baseline = models.index(goal["baseline"])

    def recall(ids: list[str]) -> Samples:
        return joined([known[own] for own in ids])

    life = Life(route, Memory(), recall)
    life.notice()
    served: dict[tuple[int, int], tuple[Any, ...]] = {}
    for requests in looks:
        orders, _ = life.plan()
        orders = orders.model_copy(update={"after": max(orders.after, least)})
        pool, answers = traffic(life, life.memory.requests)
        count, policy = requests - life.memory.requests, life.controller and life.controller.policy
        if (key := (id(pool), id(policy))) not in served:
            served[key] = (policy, *paths(policy, pool, goal["baseline"]))
        _, shares, action, called = served[key]
        fast = min(count, round(orders.quota / orders.rate)) if orders.rate else 0
        rate = np.repeat(
            [orders.rate, orders.after],
            random.binomial([fast, count - fast], [orders.rate, orders.after]),
        )
        rows, branch = (
            random.integers(len(pool), size=len(rate)),
            random.choice(len(shares), len(rate), p=shares),
        )
        if once and life.memory.wanted:  # each row once
            rows = (len(life.memory.gathered) + np.arange(len(rate))) % len(pool)
        path, run = called[branch, rows], np.isin(models, orders.run)
        drawn = replace(
            pool.take(rows),
            ids=np.char.add(f"{requests}-", np.arange(len(rows)).astype(str)),
            rate=rate,
            run=np.tile(run, (len(rows), 1)),
            served=action[branch, rows],
            paid=(pool.cost[rows] * path).sum(axis=1),
            waited=(pool.seconds[rows] * path).sum(axis=1),
            watched=np.full(len(rows), policy is not None),
        )
        background, full = (drawn.cost * (run & ~path)).sum(axis=1), pool.cost[:, baseline].mean()
        life.memory.requests, spent, start, since = requests, background.sum(), 0, life.memory.since
        while start < len(drawn) and life.memory.since == since:
            part = slice(start, start := start + life.room)
            batch, grades = graded(
                drawn.take(part), answers[rows[part]], life.wanted(drawn.take(part)), baseline
            )
            if learning := life.memory.wanted:
                known |= {own: (batch, at) for at, own in enumerate(batch.ids)}
            life.take(batch, background[part].sum() + grades * full)
            spent += grades * full
            if once and learning and not life.memory.wanted:
                break
        bill = shares @ (called * pool.cost).sum(axis=2).mean(axis=1) / full
        yield Look(requests, bill, spent / full / count, policy, life)


def graded(
    batch: Samples, answers: np.ndarray, wanted: np.ndarray, baseline: int
) -> tuple[Samples, int]:
    """With only the grades that the pilot would have bought, and their number."""
    differs = answers != answers[:, [baseline]]
    bought = wanted & differs
    bought[:, baseline] = any_ = bought.any(axis=1)
    grades = sum(len(set(row[own])) for row, own in zip(answers[any_], bought[any_], strict=True))
    correct = np.where(
        differs, np.where(bought, batch.correct, np.nan), batch.correct[:, [baseline]]
    )
    return replace(batch, correct=np.where(any_[:, None] | differs, correct, 1.0)), grades


def paths(policy: Policy | None, pool: Samples, baseline: str) -> tuple[np.ndarray, ...]:
    """For each draw of a mix: its share, each row's answering model, and all the models that the row calls."""
    if policy is None:
        action = np.full((1, len(pool)), pool.models.index(baseline))
        return np.ones(1), action, action[..., None] == np.arange(len(pool.models))
    batch = pool.rows(pool.models, policy.signals, ()).batch
    routes = [(own, own.route(batch)) for _, own in policy.branches]
    columns = np.array([pool.models.index(name) for name in policy.actions])
    action = np.array([columns[found.action] for _, found in routes])
    ran = np.array([own.paid(pool.models)[found.stage] for own, found in routes])
    return (
        np.array([share for share, _ in policy.branches]),
        action,
        ran | (action[..., None] == np.arange(len(pool.models))),
    )


def change(policy: Policy, pool: Samples, baseline: str) -> float:
    rows = pool.rows(policy.actions, policy.signals, ())
    return float(
        (Results.of(policy, rows).correct - Results.always(baseline, rows.outcomes).correct).mean()
    )


def joined(rows: list[tuple[Samples, int]]) -> Samples:
    batches = {id(batch): batch for batch, _ in rows}
    parts = [
        batch.take(np.array([at for own, at in rows if own is batch])) for batch in batches.values()
    ]
    arrays = {
        k: np.concatenate([getattr(p, k) for p in parts])
        for k, v in vars(parts[0]).items()
        if isinstance(v, np.ndarray)
    }
    return replace(parts[0], signals=pd.concat([own.signals for own in parts]), **arrays)
