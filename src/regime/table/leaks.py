"""Finds leaks: signals that predict the outcome too well to have been known in time."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.runtime.names import DIRECT, TEXT, sources_of, split
from regime.runtime.signals import PAIR_SIGNALS, REPLY_SIGNALS
from regime.table.distinct import Distinct

_LOOKED_AT = 5000  # rows, for speed
_RARER_OUTCOME = 15  # with fewer rows on either side, a near-perfect split may be luck
_SUSPICIOUS = 0.99  # an area under the ROC curve that no honest signal reaches
_NEARLY_ALL_GAIN = 0.9  # of what choosing with hindsight gains, which no honest signal finds
_ROWS_A_LEVEL = 5  # with fewer, a signal's many small categories would predict anything
_COMPARISONS = (".agree", ".overlap", ".cosine")  # signals that compare two answers
_HINDSIGHT = re.compile(r"(^|_)(best_(model|action)|winner|winning|oracle|gold|ground_?truth)(_|$)")
_REMOVE = (
    "If it is derived from the gold answer or the scores, no deployed controller could read it."
)


class _Events:
    """What a leak might give away about each row."""

    def __init__(self, actions: Sequence[str], right: Bools) -> None:
        pairs = _rivals(right)
        wins = [*pairs, *((b, a) for a, b in pairs)]
        self.actions = actions
        self.right = right  # (rows, actions)
        self.outcome_names = [f"{action}.correct" for action in actions]
        self.outcome_names += [f"where {actions[a]} beats {actions[b]}" for a, b in wins]
        self.rivals = [(actions[a], actions[b]) for a, b in pairs]
        # (rows, events): each of `outcome_names`, then whether each pair of `rivals` differs.
        self.matrix = np.column_stack(
            [
                right,
                *(right[:, a] & ~right[:, b] for a, b in wins),
                *(right[:, a] != right[:, b] for a, b in pairs),
            ]
        ).astype(float)


def find_leaks(
    signals: Mapping[str, Distinct], actions: Sequence[str], correct: Floats
) -> Iterator[tuple[str, str]]:
    """Yield each likely leak's name, with a warning. `correct` is (n, actions)."""
    rows = np.arange(len(correct))
    if len(rows) > _LOOKED_AT:
        rows = np.random.default_rng(0).choice(len(rows), _LOOKED_AT, replace=False)
    events = _Events(actions, right=correct[rows] >= 0.5)
    for name, signal in signals.items():
        if warning := _warning(name, signal, rows, events):
            yield name, warning


def _warning(name: str, signal: Distinct, rows: Ints, events: _Events) -> str | None:
    """Say why a signal looks like a leak, or return None if it does not."""
    paid = set(sources_of(name, events.actions))
    # Agreeing with a model that is nearly always right predicts the outcome honestly.
    if signal.known < 2 or (len(paid) > 1 and name.endswith(_COMPARISONS)):
        return None
    levels = _levels(signal, rows)
    predicted = np.flatnonzero(_given_away(levels, events.matrix, signal.numeric))
    outcomes = events.outcome_names
    if len(predicted) and predicted[0] < len(outcomes):
        return f"{name} predicts {outcomes[predicted[0]]} suspiciously well. {_REMOVE}"
    if _picks_winners(levels, events.right):
        return f"{name} predicts which action wins suspiciously well. {_REMOVE}"
    field = split(name)[1]
    for event in predicted:
        one, other = events.rivals[event - len(outcomes)]
        # Two answers may be compared honestly, by a signal that pays for both.
        if not paid >= {one, other}:
            return (
                f"{name} predicts suspiciously well whether {one} and {other} score the same. If it "
                f"needs both answers, name it {one}+{other}.{field}, so that both calls are "
                "paid for."
            )
    if name != TEXT and _HINDSIGHT.search(field):
        return f"{name} is named like something that is only known afterwards. {_REMOVE}"
    return None


def from_a_reply(name: str, actions: Sequence[str]) -> bool:
    """Whether a gateway computes this signal from models' replies, before any grade is known."""
    sources = sources_of(name, actions)
    field = split(name)[1]
    computed_fields = {1: REPLY_SIGNALS, 2: PAIR_SIGNALS}.get(len(sources), ())
    names_an_answer = sources == (DIRECT,) and field.startswith("says_")
    return set(sources) <= set(actions) and (field in computed_fields or names_an_answer)


def _rivals(right: Bools) -> list[tuple[int, int]]:
    """Pair the weakest and the strongest action with each other one. All pairs would be slow."""
    accuracy = right.mean(axis=0)
    ranked = [int(action) for action in np.argsort(accuracy) if accuracy[action] > 0]
    return [(ranked[0], other) for other in ranked[1:]] + [(a, ranked[-1]) for a in ranked[1:-1]]


def _levels(signal: Distinct, rows: Ints) -> Ints:
    """Return the rows' values, numbered from 0 in rising order; -1 for a missing number."""
    cells = signal.cells[rows]
    levels = np.unique(cells, return_inverse=True)[1]
    return np.where(np.isnan(cells), -1, levels)


def _given_away(levels: Ints, events: Floats, ordered: bool) -> Bools:
    """Say for each event whether the signal predicts it almost perfectly, by its AUC.

    Levels that are not `ordered` are ranked by how often the event happens at each. An event that
    is too rare to judge is never given away.
    """
    if levels.min() < 0:
        known = levels >= 0
        levels = levels[known]
        events = events[known]
    sizes = np.bincount(levels)
    hits = events.sum(axis=0)
    rarer = np.minimum(hits, len(levels) - hits)
    enough = rarer >= _RARER_OUTCOME
    if ordered:
        rank_sums = (sizes.cumsum() - sizes / 2)[levels] @ events
    else:
        enough &= len(sizes) <= rarer / _ROWS_A_LEVEL
        if not enough.any():
            return enough
        hits_by_level = _totals(levels, events)
        order = np.argsort(hits_by_level / sizes[:, None], axis=0)
        ranks = sizes[order].cumsum(axis=0) - sizes[order] / 2
        rank_sums = (ranks * np.take_along_axis(hits_by_level, order, axis=0)).sum(axis=0)
    auc = (rank_sums - hits**2 / 2) / np.maximum(hits * (len(levels) - hits), 1)
    return enough & (np.maximum(auc, 1 - auc) >= _SUSPICIOUS)


def _picks_winners(levels: Ints, right: Bools) -> bool:
    """Whether one action for each level gets nearly all that the best fixed action misses."""
    levels = levels + 1  # a missing number is a level too
    with_hindsight = right.any(axis=1).sum()
    by_best_fixed = right.sum(axis=0).max()
    possible_gain = with_hindsight - by_best_fixed
    if possible_gain < max(_RARER_OUTCOME, _ROWS_A_LEVEL * levels.max()):
        return False
    by_signal = _totals(levels, right).max(axis=1).sum()
    return bool(by_signal - by_best_fixed >= _NEARLY_ALL_GAIN * possible_gain)


def _totals(levels: Ints, events: np.ndarray) -> Floats:
    """Count the rows of each level on which each event happens: (levels, events)."""
    return np.column_stack([np.bincount(levels, event) for event in events.T])
