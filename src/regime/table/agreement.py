"""Whether two models gave the same answer: a signal that needs no log-probabilities."""

import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from regime.runtime.conditions import Conditions
from regime.runtime.names import match_key
from regime.runtime.scoring import Scorer, mostly_json, parse
from regime.table.cells import to_labels, to_numbers
from regime.table.columns import Columns, canonical_names
from regime.table.limits import LIMITS

Pair = tuple[str, str]
_SAMPLED, _NEARLY_ALL = 2000, 0.95
_MOST_CHOICES = 26


def with_agreements(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with `a+b.agree` for each pair of actions that have answers and lack it.

    Warns if the limit on columns leaves some pairs out.
    """
    named = frame.set_axis(canonical_names(frame.columns), axis="columns")
    added, shortfall = agreements(named)
    if shortfall:
        warnings.warn(shortfall, stacklevel=2)
    return pd.concat([frame, added], axis="columns") if len(added.columns) else frame


def agreements(frame: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """The missing agreement columns of a frame with canonical names, and what did not fit."""
    actions = answering(frame, Columns.parse(frame.columns))
    pairs, shortfall = missing_pairs(frame, actions), None
    # The stages that follow may still add these.
    later = {"id", "cost_unit", "abstain.correct"}.difference(frame.columns)
    room = max(LIMITS["columns"] - len(frame.columns) - len(later), 0)
    if len(pairs) > room:
        shortfall = (
            f"Only {room:,} of {len(pairs):,} pairs of models were compared, those of the "
            f"cheapest, because a table holds at most {LIMITS['columns']:,} columns."
        )
        pairs = _cheapest(frame, actions, pairs, room)

    scorer: Scorer = "json" if pairs and mostly_json(_sampled_answers(frame)) else "caseless"
    numbers: dict[str, int] = {"": 0}  # one for each different answer
    said = {}
    for action in dict.fromkeys(action for pair in pairs for action in pair):
        codes, answers = pd.factorize(to_labels(frame[f"{action}.answer"]))
        own = [
            numbers.setdefault(parse(answer, scorer) or "", len(numbers))
            for answer in answers.tolist()
        ]
        said[action] = np.array(own, dtype=np.int32)[codes]
    agree = np.empty((len(pairs), len(frame)))
    for column, (a, b) in zip(agree, pairs, strict=True):
        column[:] = (said[a] == said[b]) & (said[a] > 0)
    names = [f"{a}+{b}.agree" for a, b in pairs]
    return pd.DataFrame(agree.T, index=frame.index, columns=names, copy=False), shortfall


def comparison(frame: pd.DataFrame) -> Conditions:
    """How to read a live reply so that it is like these answers, which were often extracted."""
    answers = _sampled_answers(frame)
    if answers.empty:
        return Conditions()
    if mostly_json(answers):
        return Conditions(scorer="json")
    counts = answers.value_counts()
    numbers = [parse(answer, "number") == parse(answer, "caseless") for answer in counts.index]
    if counts[numbers].sum() >= _NEARLY_ALL * counts.sum():
        return Conditions(scorer="number")
    words = counts[[len(answer.split()) == 1 for answer in counts.index]]
    if len(counts) <= _MOST_CHOICES and len(words) == len(counts):
        spelt = {parse(answer, "caseless"): answer for answer in counts.index[::-1]}
        return Conditions(scorer="choice", choices=tuple(sorted(spelt.values())))
    return Conditions(scorer="caseless")


def _sampled_answers(frame: pd.DataFrame) -> pd.Series:
    """Those of the first rows, but for empty ones."""
    columns = [to_labels(frame[name].head(_SAMPLED)) for name in frame if name.endswith(".answer")]
    answers = pd.Series(np.concatenate([np.array([], object), *columns]))
    return answers[answers != ""]


def answering(frame: pd.DataFrame, columns: Columns) -> list[str]:
    """The actions whose answers the table holds."""
    return [action for action in columns.actions if f"{action}.answer" in frame]


def missing_pairs(frame: pd.DataFrame, actions: Sequence[str]) -> list[Pair]:
    present = set(map(match_key, frame.columns))
    return [
        (a, b)
        for a, b in combinations(actions, 2)
        if present.isdisjoint(map(match_key, (f"{a}+{b}.agree", f"{b}+{a}.agree")))
    ]


def _cheapest(
    frame: pd.DataFrame, actions: Sequence[str], pairs: list[Pair], count: int
) -> list[Pair]:
    cost = {
        action: to_numbers(frame[f"{action}.cost"])[0].mean() if f"{action}.cost" in frame else 0.0
        for action in actions
    }
    kept = set(sorted(pairs, key=lambda pair: cost[pair[0]] + cost[pair[1]])[:count])
    return [pair for pair in pairs if pair in kept]
