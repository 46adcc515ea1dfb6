"""Signals that know the outcome too well to have been known in time."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.names import DIRECT, TEXT, sources_of, split
from regime.runtime.signals import PAIR_SIGNALS, REPLY_SIGNALS
from regime.table.distinct import Distinct

_LOOKED_AT = 5000  # rows
_RARER_OUTCOME = 15  # with fewer rows on either side, a near-perfect split may be luck
_SUSPICIOUS = 0.99
_HINDSIGHT = re.compile(r"(^|_)(best_(model|action)|winner|winning|oracle|gold|ground_?truth)(_|$)")
_REMOVE = (
    "If it is derived from the gold answer or the scores, no deployed controller could read it."
)


def find_leaks(
    signals: Mapping[str, Distinct], actions: Sequence[str], correct: Floats
) -> Iterator[tuple[str, str]]:
    """Each likely leak's name, and a warning. `correct` is (n, actions)."""
    rows = np.arange(len(correct))
    if len(rows) > _LOOKED_AT:
        rows = np.random.default_rng(0).choice(len(rows), _LOOKED_AT, replace=False)
    right = correct[rows] >= 0.5
    pairs = _rivals(right)
    wins = [*pairs, *((b, a) for a, b in pairs)]
    events = np.column_stack(
        [
            right,
            *(right[:, a] & ~right[:, b] for a, b in wins),
            *(right[:, a] != right[:, b] for a, b in pairs),
        ]
    ).astype(float)
    told = [
        *(f"{action}.correct" for action in actions),
        *(f"where {actions[a]} beats {actions[b]}" for a, b in wins),
    ]

    for name, signal in signals.items():
        paid = set(sources_of(name, actions))
        # Agreeing with a model that is nearly always right predicts the outcome honestly.
        if signal.known < 2 or (len(paid) > 1 and name.endswith((".agree", ".overlap", ".cosine"))):
            continue
        levels = _levels(signal, rows)
        given = np.flatnonzero(_given_away(levels, events, signal.numeric))
        if len(given) and given[0] < len(told):
            yield name, f"{name} predicts {told[given[0]]} suspiciously well. {_REMOVE}"
        elif _picks_winners(levels, right):
            yield name, f"{name} predicts which action wins suspiciously well. {_REMOVE}"
        # Two answers may be compared honestly, by a signal that pays for both.
        elif unpaid := [
            (actions[a], actions[b])
            for a, b in (pairs[event - len(told)] for event in given)
            if not paid >= {actions[a], actions[b]}
        ]:
            a, b = unpaid[0]
            yield (
                name,
                (
                    f"{name} predicts suspiciously well whether {a} and {b} score the same. If it "
                    f"needs both answers, name it {a}+{b}.{split(name)[1]}, so that both calls are "
                    "paid for."
                ),
            )
        elif name != TEXT and _HINDSIGHT.search(split(name)[1]):
            yield name, f"{name} is named like something that is only known afterwards. {_REMOVE}"


def from_a_reply(name: str, actions: Sequence[str]) -> bool:
    """Whether a gateway computes this signal from models' replies, before any grade is known."""
    sources, field = sources_of(name, actions), split(name)[1]
    fields = {1: REPLY_SIGNALS, 2: PAIR_SIGNALS}.get(len(sources), ())
    says = sources == (DIRECT,) and field.startswith("says_")
    return set(sources) <= set(actions) and (field in fields or says)


def _rivals(right: Bools) -> list[tuple[int, int]]:
    """The weakest and the strongest action against each other one: all pairs would be slow."""
    accuracy = right.mean(axis=0)
    ranked = [int(action) for action in np.argsort(accuracy) if accuracy[action] > 0]
    return [(ranked[0], other) for other in ranked[1:]] + [(a, ranked[-1]) for a in ranked[1:-1]]


def _levels(signal: Distinct, rows: Ints) -> Ints:
    """The rows' values, numbered from 0 in rising order; -1 for a missing number."""
    cells = signal.cells[rows]
    levels = np.unique(cells, return_inverse=True)[1]
    return np.where(np.isnan(cells), -1, levels)


def _given_away(levels: Ints, events: Floats, ordered: bool) -> Bools:
    """For each event, whether the signal ranks its rows all but perfectly."""
    if levels.min() < 0:
        levels, events = levels[levels >= 0], events[levels >= 0]
    sizes, hits = np.bincount(levels), events.sum(axis=0)
    rarer = np.minimum(hits, len(levels) - hits)
    enough = rarer >= _RARER_OUTCOME
    if ordered:
        rank_sums = (sizes.cumsum() - sizes / 2)[levels] @ events
    else:
        # Many small categories would predict anything.
        enough &= len(sizes) <= rarer / 5
        if not enough.any():
            return enough
        own = _totals(levels, events)
        order = np.argsort(own / sizes[:, None], axis=0)
        ranks = sizes[order].cumsum(axis=0) - sizes[order] / 2
        rank_sums = (ranks * np.take_along_axis(own, order, axis=0)).sum(axis=0)
    auc = (rank_sums - hits**2 / 2) / np.maximum(hits * (len(levels) - hits), 1)
    return enough & (np.maximum(auc, 1 - auc) >= _SUSPICIOUS)


def _picks_winners(levels: Ints, right: Bools) -> bool:
    """Whether one action for each value finds nearly all that the best fixed action misses."""
    levels = levels + 1
    possible, fixed = right.any(axis=1).sum(), right.sum(axis=0).max()
    if possible - fixed < max(_RARER_OUTCOME, 5 * levels.max()):
        return False
    found = _totals(levels, right).max(axis=1).sum()
    return bool(found - fixed >= 0.9 * (possible - fixed))


def _totals(levels: Ints, events: np.ndarray) -> Floats:
    """(levels, events)"""
    return np.column_stack([np.bincount(levels, event) for event in events.T])
