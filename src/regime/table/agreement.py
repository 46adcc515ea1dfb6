"""Adds the signal of whether two models gave the same answer, which needs no log-probabilities."""

import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from regime.arrays import Ints
from regime.runtime.conditions import Conditions
from regime.runtime.names import match_key
from regime.runtime.scoring import Scorer, mostly_json, parse
from regime.table.cells import to_labels, to_numbers
from regime.table.columns import Columns, canonical_names
from regime.table.limits import LIMITS

Pair = tuple[str, str]
_SAMPLED = 2000  # rows, which are enough to tell what kind of answers a table has
_NEARLY_ALL = 0.95  # of the answers; the rest may be refusals
_MOST_CHOICES = 26  # as many as there are letters to name them


def with_agreements(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with `a+b.agree` for each pair of actions that have answers and lack it.

    Warns if the limit on columns leaves some pairs out.
    """
    named = frame.set_axis(canonical_names(frame.columns), axis="columns")
    added, shortfall = agreements(named)
    if shortfall:
        warnings.warn(shortfall, stacklevel=2)
    return pd.concat([frame, added], axis="columns") if len(added.columns) else frame


def agreements(frame: pd.DataFrame) -> tuple[pd.DataFrame, str | None]:
    """Return the agreement columns that a frame lacks, and a note if they did not all fit.

    The frame's columns must have canonical names.
    """
    actions = answering(frame, Columns.parse(frame.columns))
    pairs = missing_pairs(frame, actions)
    shortfall = None
    # The stages that follow may still add these.
    later = {"id", "cost_unit", "abstain.correct"}.difference(frame.columns)
    room = max(LIMITS["columns"] - len(frame.columns) - len(later), 0)
    if len(pairs) > room:
        shortfall = (
            f"Only {room:,} of {len(pairs):,} pairs of models were compared, those of the "
            f"cheapest, because a table holds at most {LIMITS['columns']:,} columns."
        )
        pairs = _cheapest(frame, actions, pairs, room)

    answers = _numbered_answers(frame, pairs)
    agree = np.empty((len(pairs), len(frame)))
    for column, (one, other) in zip(agree, pairs, strict=True):
        column[:] = (answers[one] == answers[other]) & (answers[one] > 0)
    names = [f"{one}+{other}.agree" for one, other in pairs]
    return pd.DataFrame(agree.T, index=frame.index, columns=names, copy=False), shortfall


def _numbered_answers(frame: pd.DataFrame, pairs: Sequence[Pair]) -> dict[str, Ints]:
    """Return each paired action's answers as numbers: equal where they agree, and 0 for none."""
    scorer: Scorer = "json" if pairs and mostly_json(_sampled_answers(frame)) else "caseless"
    number_of = {"": 0}
    numbered: dict[str, Ints] = {}
    for action in dict.fromkeys(action for pair in pairs for action in pair):
        codes, answers = pd.factorize(to_labels(frame[f"{action}.answer"]))
        parsed = (parse(answer, scorer) or "" for answer in answers.tolist())
        numbers = [number_of.setdefault(answer, len(number_of)) for answer in parsed]
        numbered[action] = np.array(numbers, dtype=np.int32)[codes]
    return numbered


def comparison(frame: pd.DataFrame) -> Conditions:
    """Choose the scorer by which a gateway will compare live replies, to suit these answers.

    A table's answers were often extracted from replies, so live ones must be read the same way.
    They may be JSON, numbers, a few choices, or other text.
    """
    answers = _sampled_answers(frame)
    if answers.empty:
        return Conditions()
    if mostly_json(answers):
        return Conditions(scorer="json")
    counts = answers.value_counts()
    is_number = [parse(answer, "number") == parse(answer, "caseless") for answer in counts.index]
    if counts[is_number].sum() >= _NEARLY_ALL * counts.sum():
        return Conditions(scorer="number")
    single_words = counts[[len(answer.split()) == 1 for answer in counts.index]]
    if len(counts) <= _MOST_CHOICES and len(single_words) == len(counts):
        commonest_spellings = {parse(answer, "caseless"): answer for answer in counts.index[::-1]}
        return Conditions(scorer="choice", choices=tuple(sorted(commonest_spellings.values())))
    return Conditions(scorer="caseless")


def _sampled_answers(frame: pd.DataFrame) -> pd.Series:
    """Return the answers in the first rows, without the empty ones."""
    columns = [to_labels(frame[name].head(_SAMPLED)) for name in frame if name.endswith(".answer")]
    answers = pd.Series(np.concatenate([np.array([], object), *columns]))
    return answers[answers != ""]


def answering(frame: pd.DataFrame, columns: Columns) -> list[str]:
    """Return the actions whose answers the table holds."""
    return [action for action in columns.actions if f"{action}.answer" in frame]


def missing_pairs(frame: pd.DataFrame, actions: Sequence[str]) -> list[Pair]:
    """Return the pairs of actions that have no agreement column, in either order."""
    present = set(map(match_key, frame.columns))
    return [
        (one, other)
        for one, other in combinations(actions, 2)
        if present.isdisjoint(map(match_key, (f"{one}+{other}.agree", f"{other}+{one}.agree")))
    ]


def _cheapest(
    frame: pd.DataFrame, actions: Sequence[str], pairs: list[Pair], count: int
) -> list[Pair]:
    """Return the `count` pairs that cost least to run, in their own order."""
    cost = dict.fromkeys(actions, 0.0)
    for action in actions:
        if f"{action}.cost" in frame:
            cost[action] = to_numbers(frame[f"{action}.cost"])[0].mean()
    kept = set(sorted(pairs, key=lambda pair: cost[pair[0]] + cost[pair[1]])[:count])
    return [pair for pair in pairs if pair in kept]
