"""Finds rows that are copies of one another, so that a split keeps them on one side.

A controller that is tested on copies of its training rows can be certified for noise. A table
seldom says which rows are copies, so they are inferred:

1. A *key* is a set of columns on which copies would agree (`exact_keys`, `near_keys`).
2. The rows that are equal in a key form a *class* (`Ties`).
3. A class counts as copies only if chance does not explain it (`_copies`, `_improbable`).

A *rerun* is one input that was run again. A column is *measured* if its numbers are so fine that
different inputs seldom share one. An *anchor* is such a column, or the text, from which a key is
grown.
"""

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

Key = Mapping[str, Distinct]  # some of a table's columns, by name

_FEWEST_GROUPS = 10  # what a verdict needs
_MANY = 30  # fewer different values may well be a category
_MOST_FLAG_VALUES = 10  # a reply's signal with no more values than this is a flag

# Joining is given up if one group would then hold most rows, and far more than any did before.
_LARGEST_SHARE = 0.5
_LARGEST_GROWTH = 1.5

# The evidence that tied rows are copies.
_IDENTICAL = 0.9  # a `Ties.likeness` from which tied rows are taken to share their outcomes
_EXCESS = 3  # times the ties that chance would give
_FEW_REPEATS = 0.05  # of the different texts; so few repeats are no question about many images
_FEW_TOLD_APART = 0.1  # of the repeats; if other columns tell more apart, the inputs differ
_FINER_THAN_TEXT = 1.2  # a column with this many times the texts' values is not derived from them
_MOST_RERUNS = 20  # rows a class, on average; more are inputs that share a topic or a user
_MOST_RERUNS_IN_PART = 5  # the same, where the key is only a part of the columns
_RARE_TWINS = 0.1  # a class is rare if chance would give it no more twins than this
_OVER_CHANCE = 4  # rare classes must be tied this many times more often than by chance
_LONG_ODDS = 1e6  # against all rows' counts having a common factor by chance
_NEGLIGIBLE_ONE_IN = 100  # rows; fewer repeats than that cannot move a verdict much

# The search for keys.
_MOST_ANCHORS = 4  # each costs a pass over all columns
_CLASSES_READ = 300  # of an anchor, for speed
_MOSTLY_STEADY = 0.1  # a steady column varies within at most this share of an anchor's classes
_MOST_ROUNDED = 6  # columns; with more, too many copies would fall on two sides of a boundary
_GRID_WIDTH = 0.01  # of a column's spread: wider than a rerun's numerical noise

_TEXTS_AT_ONCE = 2000  # bounds the memory that normalising takes
_WIDE_MARKS = "\u3002\uff01\uff0c\uff1f"  # Chinese and Japanese punctuation
_UNSPOKEN = b" \t\r\n.,;:!?'\"`"


@dataclass(frozen=True)
class Grouping:
    """Says which rows a split must keep together."""

    groups: Ints  # (n,) numbered in order of first appearance
    grouped: bool
    notes: tuple[str, ...] = ()


def group_copies(
    features: Key, outcomes: Floats, user_groups: Ints | None, ids: np.ndarray
) -> Grouping:
    """Return the user's groups, or else a group for each row, joined wherever rows are copies.

    `features` are the signals and costs, and `outcomes` is (n, actions).
    """
    has_groups = user_groups is not None
    varying = {name: column for name, column in features.items() if not column.constant}
    telling = _telling_features(varying)
    initial = np.arange(len(outcomes)) if user_groups is None else user_groups
    if len(outcomes) <= _FEWEST_GROUPS:
        return Grouping(initial, has_groups)

    groups, suspects = _join_copies(initial, telling, outcomes)
    if not has_groups and groups is initial:
        groups = _repeated_table(varying, outcomes, ids, initial)

    count = int(groups.max()) + 1
    joined = int(initial.max() - groups.max())
    if joined and (count < _FEWEST_GROUPS or _has_outsized_group(groups, initial)):
        note = (
            "Some rows are duplicates of one another, but keeping them together would leave too "
            "few groups to judge by. Remove the copies, or the gain will look surer than it is."
        )
        return Grouping(initial, has_groups, (note,))
    notes = []
    if joined:
        notes.append(_joined_note(joined, count, has_groups))
    if not has_groups:
        notes += _doubts(suspects, telling, groups)
    return Grouping(groups, has_groups or joined > 0, tuple(notes))


def _telling_features(varying: Key) -> Key:
    """Return the features that can show rows to be copies, with each text in one spelling."""
    # Rows that share flags such as agreements share their outcomes too, without being copies.
    features = {
        name: column
        for name, column in varying.items()
        if column.known > _MOST_FLAG_VALUES or not _from_a_reply(name)
    }
    if TEXT in features:
        features[TEXT] = wording(features[TEXT])
    return features


def _join_copies(groups: Ints, features: Key, outcomes: Floats) -> tuple[Ints, list[Ties]]:
    """Join the groups of exact copies, near copies and rewordings.

    Returns the groups, and the ties of each exact key that was tried.
    """
    suspects = []
    for key in exact_keys(features):
        if TEXT in key or np.prod([column.known + 1.0 for column in key.values()]) > _FEWEST_GROUPS:
            ties = Ties(key, outcomes)
            groups = _join(groups, ties.among(_copies(ties, features)))
            suspects.append(ties)
    for key in near_keys(features):
        ties = Ties(key, outcomes)
        groups = _join(groups, ties.among(_improbable(ties, features)))
    if TEXT in features:
        groups = _join(groups, rewordings(features[TEXT], groups, outcomes))
    return groups, suspects


def _copies(ties: Ties, features: Key) -> Bools:
    """Say for each class whether its rows are copies of one row.

    They are if chance cannot explain their tie. They also are if the key's ties, taken together,
    look like reruns or repeated questions.
    """
    if not ties.tied.any():
        return ties.tied
    key = ties.columns
    improbable = _improbable(ties, features)
    if TEXT in key:
        if _same_question(ties, features) or _looks_rerun(ties, _FEWEST_GROUPS):
            has_text = key[TEXT].codes[ties.member] >= 0
            return improbable | (ties.tied & has_text)
        return improbable
    measured = [key[name] for name in ties.fine if key[name].continuous]
    if measured:
        if _looks_rerun(ties, _MANY // 2):
            no_pile = ties.sizes <= _largest_inside(ties, measured[0])
            return improbable | (ties.tied & no_pile)
        return improbable
    # Related signals tie more often than chance too, but on a few values, not on most.
    if ties.tied.mean() > 0.5 and ties.excess >= _EXCESS and _looks_rerun(ties, _MANY):
        return ties.tied
    return improbable


def _same_question(ties: Ties, features: Key) -> bool:
    """Whether a repeated text is the whole input, rather than a question about some image."""
    text = features[TEXT]
    if len(ties.columns) < len(features) or text.known < _MANY:
        return False
    if text.repeats <= _FEW_REPEATS * text.known:
        return True
    told_apart = len(np.unique(ties.classes[text.codes >= 0])) - text.known
    if told_apart > _FEW_TOLD_APART * min(text.repeats, text.known):
        return False
    return text.known >= text.repeats or ties.even or ties.likeness > 0


def _largest_inside(ties: Ties, column: Distinct) -> int:
    """Return the size of the largest class away from the column's ends, where values pile up."""
    codes = column.codes[ties.member]
    return int(ties.sizes[(codes > 0) & (codes < column.known - 1)].max(initial=0))


def _looks_rerun(ties: Ties, fewest_classes: int) -> bool:
    """Whether tied rows share their outcomes, or come equally often with related outcomes."""
    if len(ties) < fewest_classes:
        return False
    return ties.likeness >= _IDENTICAL or (len(ties) >= _MANY and ties.even and ties.likeness > 0)


def _improbable(ties: Ties, features: Key) -> Bools:
    """Say for each class whether its rows share more measured numbers than chance allows."""
    no_class = np.zeros(len(ties), dtype=bool)
    evidence = _columns_of_evidence(ties, features)
    if not evidence:
        return no_class
    chance, unrelated_columns = ties.chance(evidence)
    expected_twins = chance * len(ties)
    rare = expected_twins <= _RARE_TWINS
    rare_ties = rare & ties.tied
    if unrelated_columns < 2 or not rare_ties.any():
        return no_class
    if rare_ties.sum() < _OVER_CHANCE * expected_twins[rare].sum():
        return no_class
    if rare_ties.sum() < ties.tied.sum() / 2:
        return rare_ties
    # Most ties are copies, so the others are taken to be too, unless they are larger.
    return ties.tied & (ties.sizes <= ties.sizes[rare_ties].max())


def _columns_of_evidence(ties: Ties, features: Key) -> list[str]:
    """Return the key's columns in which a tie would be a coincidence: two or more, or none."""
    key = ties.columns
    if any(column.on_a_grid and column.known == len(ties) for column in key.values()):
        return []  # the other columns may be worked out from this one, as costs are from tokens
    of_replies = [name for name in ties.fine if _from_a_reply(name) and not key[name].whole]
    names = ties.fine
    if TEXT in features:  # what could be worked out from the text adds nothing to it
        finer = _FINER_THAN_TEXT * features[TEXT].known if TEXT in key else np.inf
        names = [name for name in names if name in of_replies or key[name].known > finer]
    if len(names) < 2:
        return []
    if not of_replies:
        # Numbers that describe a topic or a user are shared by many different inputs.
        most_reruns = _MOST_RERUNS if len(key) == len(features) else _MOST_RERUNS_IN_PART
        has_large_classes = len(ties.classes) > most_reruns * len(ties)
        if len(ties) < _MANY or (has_large_classes and not ties.even):
            return []
    return names


def _from_a_reply(name: str) -> bool:
    """Whether a column is a signal of some call, and not an input, a prior or a cost."""
    owner, field = split(name)
    return owner not in ("input", "prior") and field != "cost"


def _repeated_table(features: Key, outcomes: Floats, ids: np.ndarray, alone: Ints) -> Ints:
    """Detect a table whose rows were all repeated k times, and return groups of k equal rows.

    This finds copies where the signals are too few to tell them from coincidences. For any other
    table it returns `alone`, which gives each row its own group.
    """
    if not features or any(column.known > len(ids) / 2 for column in features.values()):
        return alone
    cells = [column.cells for column in features.values()]
    classes = pd.factorize(fingerprint([*cells, *outcomes.T]))[0]
    sizes = np.bincount(classes)
    times = int(np.gcd.reduce(sizes))
    # Equal sizes may be a balanced design. Chance gives a common factor once in times**len(sizes).
    balanced = sizes.min() == sizes.max()
    may_be_chance = len(sizes) * np.log(times) < np.log(_LONG_ODDS)
    if balanced or may_be_chance or len(ids) < _MANY * times:
        return alone
    groups = np.empty_like(alone)
    groups[np.lexsort((ids, classes))] = alone // times
    return pd.factorize(groups)[0]


def _join(groups: Ints, copies: Ints) -> Ints:
    """Merge the groups that hold copies of one row. With none, return the very same array.

    `copies` has a number for each set of rows that belong together, and -1 for the other rows.
    """
    rows = np.flatnonzero(copies >= 0)
    if not len(rows):
        return groups
    # The nodes are the groups and then the sets of copies. Each row links its group to its set.
    group_count = groups.max() + 1
    nodes = group_count + copies.max() + 1
    links = (groups[rows], group_count + copies[rows])
    graph = coo_array((np.ones(len(rows)), links), (nodes, nodes))
    components = csgraph.connected_components(graph, directed=False)[1]
    return pd.factorize(components[groups])[0]


def _has_outsized_group(groups: Ints, initial: Ints) -> bool:
    """Whether joining made one group hold most rows, and far more than any `initial` group did."""
    return _largest_share(groups) > max(_LARGEST_SHARE, _LARGEST_GROWTH * _largest_share(initial))


def _largest_share(groups: Ints) -> float:
    return float(np.bincount(groups).max() / len(groups))


def _joined_note(joined: int, count: int, has_groups: bool) -> str:
    if has_groups:
        return (
            f"Some rows are duplicates of rows in another group, so {count + joined:,} groups were "
            f"joined into {count:,}: no copy is tested on a controller that was fitted on another."
        )
    rows = f"{joined:,} rows are duplicates or rewordings"
    if joined == 1:
        rows = "1 row is a duplicate"
    return (
        f"{rows} of other rows. Copies were kept together, so the table counts as {count:,} "
        "different inputs, and none is tested on a controller that was fitted on its copy."
    )


def _doubts(suspects: list[Ties], features: Key, groups: Ints) -> list[str]:
    """Return a note on the largest set of rows that were left apart and yet may be copies."""
    doubts = [_left_apart(ties, groups) for ties in suspects if _may_be_copies(ties, features)]
    apart, names = max(doubts, default=(0, []))
    if apart <= len(groups) / _NEGLIGIBLE_ONE_IN:
        return []
    shared = ", ".join(names[:3])
    if len(names) > 3:
        shared += " and more"
    return [
        f"{apart:,} rows repeat another's {shared}, but nothing shows that they are the same input, "
        "so they count as different ones. If they are duplicates or reruns, give them one value "
        "in a group column, or the gain will look surer than it is."
    ]


def _may_be_copies(ties: Ties, features: Key) -> bool:
    """Whether the ties deserve a warning, which takes less evidence than joining them."""
    key = ties.columns
    if TEXT in key:
        return key[TEXT].known >= _MANY or len(key) == len(features) or ties.likeness > 0
    if len(ties) < _FEWEST_GROUPS:
        return False
    if any(key[name].continuous for name in ties.fine) or ties.excess >= _EXCESS:
        return ties.likeness > 0
    return ties.likeness >= _IDENTICAL


def _left_apart(ties: Ties, groups: Ints) -> tuple[int, list[str]]:
    """Count the groups that tie with another and were not joined, and name what they share."""
    classes = ties.classes
    names = list(ties.columns)
    stride = len(groups)
    if TEXT in ties.columns:
        has_text = ties.columns[TEXT].codes >= 0
        classes = classes[has_text]
        groups = groups[has_text]
        names = [TEXT]
    return len(pd.unique(classes * stride + groups)) - len(pd.unique(classes)), names


def wording(text: Distinct) -> Distinct:
    """Merge the texts that differ only in case, spacing and punctuation into one value."""
    codes, different = pd.factorize(np.fromiter(map(hash, normalised(text.values)), np.int64))
    if len(different) == text.known:
        return text
    # Each is spelt as the greatest of its texts. The spare last entry serves the missing cells.
    spellings = np.full(codes.max() + 2, "", dtype=object)
    np.maximum.at(spellings, codes, text.values)
    return Distinct(spellings[np.append(codes, -1)[text.codes]])


def normalised(texts: np.ndarray) -> Iterator[bytes]:
    """Yield each text without case, spacing and punctuation. Stored fingerprints depend on this."""
    for batch in np.array_split(texts, len(texts) // _TEXTS_AT_ONCE + 1):
        # One long string is quick to go through, and UTF-8 never holds the byte that parts it.
        joined = b"\xff".join(text.lower().encode() for text in batch).translate(None, _UNSPOKEN)
        if not joined.replace(b"\xff", b"").isascii():
            for mark in _WIDE_MARKS:
                joined = joined.replace(mark.encode(), b"")
        yield from joined.split(b"\xff")


def exact_keys(features: Key) -> Iterator[Key]:
    """Yield the sets of columns in which copies may be exactly equal.

    First come all that can tie. The others leave out what a rerun changes, such as its latency or
    its sampled reply.
    """
    repeating = {name: column for name, column in features.items() if column.repeats}
    can_tie = [name for name, column in features.items() if column.known < len(column.cells)]
    mostly_repeats = [name for name, column in repeating.items() if column.repeats >= column.known]
    of_the_input = [name for name in repeating if split(name)[0] == "input"]
    keys = [can_tie, mostly_repeats, of_the_input]
    # A value that few rows share points to those rows; see what else they have in common.
    anchors = [name for name, column in repeating.items() if name == TEXT or column.continuous]
    anchors.sort(key=lambda name: (name != TEXT, -features[name].known))
    keys += [_steady(features[name], repeating) for name in anchors[:_MOST_ANCHORS]]
    for names in dict.fromkeys(map(tuple, keys)):
        if names:
            yield {name: features[name] for name in names}


def near_keys(features: Key) -> Iterator[Key]:
    """Yield the measured columns rounded to a grid, if copies may differ by numerical noise."""
    measured = [
        name
        for name, column in features.items()
        if column.numeric and column.known > column.repeats and not column.whole
    ]
    names = measured[:_MOST_ROUNDED]
    if len(names) < 2:
        return
    cells = np.array([features[name].cells / _spread(features[name]) for name in names])
    if not _lie_in_clusters(cells):
        return
    for shift in (0, 1 / 3, 2 / 3):  # copies that one grid parts, another joins
        rounded = np.floor(cells / _GRID_WIDTH + shift) + 0.5
        key = dict(zip(names, map(Distinct, rounded), strict=True))
        if TEXT in features:
            key[TEXT] = features[TEXT]
        yield key


def _lie_in_clusters(cells: Floats) -> bool:
    """Whether the rows of `cells` (columns, rows) lie in tight clusters, as reruns do."""
    pairs = _pairs_on_grid(cells, _GRID_WIDTH)
    if pairs < cells.shape[1] / _NEGLIGIBLE_ONE_IN:
        return False
    # Among unrelated rows, a grid ten times finer leaves a tenth of the pairs or fewer.
    # Clusters keep a third of them on a finer grid, or gain little on a coarser one.
    if _pairs_on_grid(cells, _GRID_WIDTH / 10) >= pairs / 3:
        return True
    return _pairs_on_grid(cells, _GRID_WIDTH * 10) <= 3 * pairs


def _spread(column: Distinct) -> float:
    """Return half the width of the middle two thirds of the values: about one standard deviation."""
    low, high = column.values[[column.known // 6, -1 - column.known // 6]]
    return float(high - low) / 2 or 1.0


def _pairs_on_grid(cells: Floats, width: float) -> int:
    """Count the pairs of rows that fall in one box of a grid."""
    sizes: Ints = np.unique(fingerprint(np.floor(cells / width)), return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum()) // 2


def _steady(anchor: Distinct, features: Key) -> list[str]:
    """Return the columns that are nearly always equal where `anchor` is."""
    tied = np.flatnonzero(anchor.counts > 1)
    if len(tied) > _CLASSES_READ:
        tied = tied[np.argsort(pd.util.hash_array(anchor.values[tied]))[:_CLASSES_READ]]
    rows = np.flatnonzero(np.isin(anchor.codes, tied))
    _, first, classes = np.unique(anchor.codes[rows], return_index=True, return_inverse=True)

    def share_varying(column: Distinct) -> float:
        hashes = fingerprint([column.cells[rows]])
        unlike_first = hashes != hashes[first][classes]
        return float((np.bincount(classes, unlike_first) > 0).mean())

    return [name for name, column in features.items() if share_varying(column) <= _MOSTLY_STEADY]
