"""Rows that are copies of one another. Split between folds, they would certify noise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from regime.arrays import Bools, Floats, Ints
from regime.runtime.names import TEXT, split
from regime.table.distinct import Distinct
from regime.table.rewordings import rewordings
from regime.table.ties import Ties, fingerprint

_FEWEST_GROUPS = 10  # what a verdict needs
_MANY = 30  # fewer different values may well be a category
_IDENTICAL = 0.9  # as Ties.likeness
_EXCESS = 3  # times the ties that chance would give
_FLAG = 10  # values at most
Key = Mapping[str, Distinct]

_ANCHORS = 4
_CLASSES_READ = 300
_ROUNDED = 6  # columns; with more, too many copies would fall on two sides of a boundary
_TEXTS_AT_ONCE = 2000
_WIDE_MARKS = "\u3002\uff01\uff0c\uff1f"  # Chinese and Japanese punctuation
_UNSPOKEN = b" \t\r\n.,;:!?'\"`"


@dataclass(frozen=True)
class Grouping:
    groups: Ints  # (n,) numbered in order of first appearance
    grouped: bool
    notes: tuple[str, ...] = ()


def group_copies(features: Key, outcomes: Floats, given: Ints | None, ids: np.ndarray) -> Grouping:
    """The user's groups, if `given`, joined wherever rows are copies.

    `features` are the signals and costs, and `outcomes` is (n, actions).
    """
    varying = {name: own for name, own in features.items() if not own.constant}
    # Rows that share flags such as agreements share their outcomes too, without being copies.
    features = {
        name: own for name, own in varying.items() if own.known > _FLAG or not _from_a_reply(name)
    }
    if TEXT in features:
        features[TEXT] = wording(features[TEXT])
    groups = start = np.arange(len(outcomes)) if given is None else given
    if len(outcomes) <= _FEWEST_GROUPS:
        return Grouping(start, given is not None)
    suspects = []
    for key in exact_keys(features):
        if TEXT in key or np.prod([own.known + 1.0 for own in key.values()]) > _FEWEST_GROUPS:
            ties = Ties(key, outcomes)
            groups = _join(groups, ties.among(_copies(ties, features)))
            suspects.append(ties)
    for key in near_keys(features):
        ties = Ties(key, outcomes)
        groups = _join(groups, ties.among(_improbable(ties, features)))
    if TEXT in features:
        groups = _join(groups, rewordings(features[TEXT], groups, outcomes))
    if given is None and groups is start:
        groups = _repeated_table(varying, outcomes, ids, start)

    count, joined = int(groups.max()) + 1, int(start.max() - groups.max())
    if joined and (count < _FEWEST_GROUPS or _largest(groups) > max(0.5, 1.5 * _largest(start))):
        note = (
            "Some rows are duplicates of one another, but keeping them together would leave too "
            "few groups to judge by. Remove the copies, or the gain will look surer than it is."
        )
        return Grouping(start, given is not None, (note,))
    notes = [_joined_note(joined, count, given is not None)] if joined else []
    if given is None:
        notes += _doubts(suspects, features, groups)
    return Grouping(groups, given is not None or joined > 0, tuple(notes))


def _copies(ties: Ties, features: Key) -> Bools:
    """Which of the classes are copies of one row."""
    if not ties.tied.any():
        return ties.tied
    key, copies = ties.columns, _improbable(ties, features)
    if TEXT in key:
        if _same_question(ties, features) or _rerun(ties, _FEWEST_GROUPS):
            copies = copies | (ties.tied & (key[TEXT].codes[ties.member] >= 0))
    elif measured := [key[name] for name in ties.fine if key[name].continuous]:
        if _rerun(ties, _MANY // 2):
            copies = copies | (ties.tied & (ties.sizes <= _largest_inside(ties, measured[0])))
    # Related signals tie more often than chance too, but on a few values, not on most.
    elif ties.tied.mean() > 0.5 and ties.excess >= _EXCESS and _rerun(ties, _MANY):
        copies = ties.tied
    return copies


def _same_question(ties: Ties, features: Key) -> bool:
    """Whether a repeated text is the whole input, rather than a question about some image."""
    text = features[TEXT]
    if len(ties.columns) < len(features) or text.known < _MANY:
        return False
    if text.repeats <= 0.05 * text.known:
        return True
    told_apart = len(np.unique(ties.classes[text.codes >= 0])) - text.known
    if told_apart > 0.1 * min(text.repeats, text.known):
        return False
    return text.known >= text.repeats or ties.even or ties.likeness > 0


def _largest_inside(ties: Ties, column: Distinct) -> int:
    """The size of the largest class away from the column's ends, where values pile up."""
    codes = column.codes[ties.member]
    return int(ties.sizes[(codes > 0) & (codes < column.known - 1)].max(initial=0))


def _rerun(ties: Ties, fewest: int) -> bool:
    """Whether tied rows share their outcomes, or come equally often with related outcomes."""
    if len(ties) < fewest:
        return False
    return ties.likeness >= _IDENTICAL or (len(ties) >= _MANY and ties.even and ties.likeness > 0)


def _improbable(ties: Ties, features: Key) -> Bools:
    """The classes whose rows share more measured numbers than chance allows."""
    key, none = ties.columns, np.zeros(len(ties), dtype=bool)
    if any(own.on_a_grid and own.known == len(ties) for own in key.values()):
        return none  # the other columns may be worked out from this one, as costs are from tokens
    replies = [name for name in ties.fine if _from_a_reply(name) and not key[name].whole]
    names = ties.fine
    if TEXT in features:  # what could be worked out from the text adds nothing to it
        finer = 1.2 * features[TEXT].known if TEXT in key else np.inf
        names = [name for name in names if name in replies or key[name].known > finer]
    if len(names) < 2:
        return none
    if not replies:
        # Numbers that describe a topic or a user are shared by many different inputs.
        usual = 20 if len(key) == len(features) else 5
        if len(ties) < _MANY or (len(ties.classes) > usual * len(ties) and not ties.even):
            return none
    chance, counted = ties.chance(names)
    twins = chance * len(ties)  # expected by chance
    rare = twins <= 0.1
    found = rare & ties.tied
    if counted < 2 or not found.any() or found.sum() < 4 * twins[rare].sum():
        return none
    if found.sum() < ties.tied.sum() / 2:
        return found
    return ties.tied & (ties.sizes <= ties.sizes[found].max())


def _from_a_reply(name: str) -> bool:
    owner, field = split(name)
    return owner not in ("input", "prior") and field != "cost"


def _repeated_table(features: Key, outcomes: Floats, ids: np.ndarray, alone: Ints) -> Ints:
    """Groups of k equal rows, if every different row comes a multiple of k times.

    This finds copies where the signals are too few to tell them from coincidences.
    """
    if not features or any(own.known > len(ids) / 2 for own in features.values()):
        return alone
    rows = pd.factorize(fingerprint([*(own.cells for own in features.values()), *outcomes.T]))[0]
    sizes = np.bincount(rows)
    times = int(np.gcd.reduce(sizes))
    # Equal sizes may be a balanced design. Chance gives a common factor once in times**len(sizes).
    balanced = sizes.min() == sizes.max()
    if balanced or len(sizes) * np.log(times) < np.log(1e6) or len(ids) < _MANY * times:
        return alone
    groups = np.empty_like(alone)
    groups[np.lexsort((ids, rows))] = alone // times
    return pd.factorize(groups)[0]


def _join(groups: Ints, copies: Ints) -> Ints:
    """`copies` has a number for each set of rows that belong together, and -1 for the other rows."""
    if not len(rows := np.flatnonzero(copies >= 0)):
        return groups
    count = groups.max() + 1
    size = count + copies.max() + 1
    graph = coo_array((np.ones(len(rows)), (groups[rows], count + copies[rows])), (size, size))
    return pd.factorize(csgraph.connected_components(graph, directed=False)[1][groups])[0]


def _largest(groups: Ints) -> float:
    return float(np.bincount(groups).max() / len(groups))


def _joined_note(joined: int, count: int, given: bool) -> str:
    if given:
        return (
            f"Some rows are duplicates of rows in another group, so {count + joined:,} groups were "
            f"joined into {count:,}: no copy is tested on a controller that was fitted on another."
        )
    rows = (
        "1 row is a duplicate" if joined == 1 else f"{joined:,} rows are duplicates or rewordings"
    )
    return (
        f"{rows} of other rows. Copies were kept together, so the table counts as {count:,} "
        "different inputs, and none is tested on a controller that was fitted on its copy."
    )


def _doubts(suspects: list[Ties], features: Key, groups: Ints) -> list[str]:
    """The largest set of rows that were left apart, and yet may be copies."""
    found = []
    for ties in suspects:
        key = ties.columns
        if TEXT in key:
            doubted = key[TEXT].known >= _MANY or len(key) == len(features) or ties.likeness > 0
        elif len(ties) < _FEWEST_GROUPS:
            doubted = False
        elif any(key[name].continuous for name in ties.fine) or ties.excess >= _EXCESS:
            doubted = ties.likeness > 0
        else:
            doubted = ties.likeness >= _IDENTICAL
        if doubted:
            rows = key[TEXT].codes >= 0 if TEXT in key else slice(None)
            classes = ties.classes[rows]
            apart = len(pd.unique(classes * len(groups) + groups[rows])) - len(pd.unique(classes))
            found.append((apart, [TEXT] if TEXT in key else list(key)))
    apart, names = max(found, default=(0, []))
    if apart <= len(groups) / 100:
        return []
    shared = ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")
    return [
        f"{apart:,} rows repeat another's {shared}, but nothing shows that they are the same input, "
        "so they count as different ones. If they are duplicates or reruns, give them one value "
        "in a group column, or the gain will look surer than it is."
    ]


def wording(text: Distinct) -> Distinct:
    """Texts that differ only in case, spacing and punctuation, as one value."""
    codes, different = pd.factorize(np.fromiter(map(hash, normalised(text.values)), np.int64))
    if len(different) == text.known:
        return text
    names = np.full(codes.max() + 2, "", dtype=object)
    np.maximum.at(names, codes, text.values)
    return Distinct(names[np.append(codes, -1)[text.codes]])


def normalised(texts: np.ndarray) -> Iterator[bytes]:
    """Without case, spacing and punctuation. Stored fingerprints depend on this."""
    for batch in np.array_split(texts, len(texts) // _TEXTS_AT_ONCE + 1):
        # One long string is quick to go through, and UTF-8 never holds the byte that parts it.
        joined = b"\xff".join(own.lower().encode() for own in batch).translate(None, _UNSPOKEN)
        if not joined.replace(b"\xff", b"").isascii():
            for mark in _WIDE_MARKS:
                joined = joined.replace(mark.encode(), b"")
        yield from joined.split(b"\xff")


def exact_keys(features: Key) -> Iterator[Key]:
    """Everything; then what a rerun leaves alone, without its latency or its sampled reply."""
    repeating = {name: own for name, own in features.items() if own.repeats}
    tried = [
        [name for name, own in features.items() if own.known < len(own.cells)],
        [name for name, own in repeating.items() if own.repeats >= own.known],
        [name for name in repeating if split(name)[0] == "input"],
    ]
    # A value that few rows share points to those rows; see what else they have in common.
    anchors = [name for name, own in repeating.items() if name == TEXT or own.continuous]
    anchors.sort(key=lambda name: (name != TEXT, -features[name].known))
    tried += [_steady(features[name], repeating) for name in anchors[:_ANCHORS]]
    for names in dict.fromkeys(map(tuple, tried)):
        if names:
            yield {name: features[name] for name in names}


def near_keys(features: Key) -> Iterator[Key]:
    """Measured columns rounded, where rows lie in tight clusters: a rerun's numerical noise."""
    measured = [name for name, own in features.items() if own.known > own.repeats and not own.whole]
    names = [name for name in measured if features[name].numeric][:_ROUNDED]
    if len(names) < 2:
        return
    cells = np.array([features[name].cells / _spread(features[name]) for name in names])
    width = 0.01
    if (pairs := _pairs(np.floor(cells / width))) < cells.shape[1] / 100:
        return
    # Among unrelated rows, a grid ten times finer leaves a tenth of the pairs or fewer.
    if (
        _pairs(np.floor(cells / (width / 10))) < pairs / 3
        and _pairs(np.floor(cells / (width * 10))) > 3 * pairs
    ):
        return
    for shift in (0, 1 / 3, 2 / 3):  # copies that one grid parts, another joins
        key = dict(zip(names, map(Distinct, np.floor(cells / width + shift) + 0.5), strict=True))
        yield key | ({TEXT: features[TEXT]} if TEXT in features else {})


def _spread(column: Distinct) -> float:
    low, high = column.values[[column.known // 6, -1 - column.known // 6]]
    return float(high - low) / 2 or 1.0


def _pairs(cells: np.ndarray) -> int:
    sizes: Ints = np.unique(fingerprint(cells), return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum()) // 2


def _steady(anchor: Distinct, features: Key) -> list[str]:
    """The columns that are nearly always equal where `anchor` is."""
    tied = np.flatnonzero(anchor.counts > 1)
    if len(tied) > _CLASSES_READ:
        tied = tied[np.argsort(pd.util.hash_array(anchor.values[tied]))[:_CLASSES_READ]]
    rows = np.flatnonzero(np.isin(anchor.codes, tied))
    _, first, classes = np.unique(anchor.codes[rows], return_index=True, return_inverse=True)

    def varies(column: Distinct) -> float:
        own = fingerprint([column.cells[rows]])
        return float((np.bincount(classes, own != own[first][classes]) > 0).mean())

    return [name for name, column in features.items() if varies(column) <= 0.1]
