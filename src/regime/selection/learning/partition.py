"""Π1: a few regions that a person can read, each with its rows' mean outcomes. Π3 gates by them.

A *region* is a list of conditions, and a row belongs to the first region whose conditions it meets.
A *gate* decides the rows at the extremes of a `prior.*` signal, and leaves the rest to a
*fallback*.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regime.arrays import Floats, Ints
from regime.memory import remembered
from regime.runtime.encodings import CategoryEncoding
from regime.runtime.predictors import Constant
from regime.runtime.rules import Condition, Predictor, Region, Rule, Rules, first_match
from regime.runtime.stored import compact
from regime.selection.learning.training import Training
from regime.selection.learning.trees import best_first_tree

_SHRINKAGE = 20  # a region starts as this many average rows, so a small one cannot stray far
# A leaf needs this many rows, and this part of all the rows, to be worth a rule.
_LEAF_ROWS = 10
_LEAF_ONE_IN = 400
_SEARCH_ROWS = 5000  # enough to place a few thresholds; every row still counts in its region
# As many rules as a person will read.
_THRESHOLD_REGIONS = 3
_TREE_REGIONS = 6
_FALLBACK_ROWS = 30  # with fewer ungated rows, the fallback learns from all


class _Splitter(NamedTuple):
    """A test that a tree may make. A number's threshold is set only once the tree has been grown."""

    condition: Condition
    column: np.ndarray  # on the search rows; it is high where the test holds


def fit_category(training: Training, names: Sequence[str]) -> Rules:
    """Make a region of each level, of the category that separates the actions best."""
    partitions = []
    for name in names:
        partitions.append([(level,) for level in _levels(training, name)])
    best = max(partitions, key=lambda regions: _separation(training, regions))
    return _partition(training, best)


def fit_threshold(training: Training, names: Sequence[str]) -> Rules:
    """Put one or two thresholds on the number that separates the actions best."""
    return _partition(training, _bands(training, names))


def fit_tree(training: Training, names: Sequence[str]) -> Rules:
    """Grow a small decision tree on these signals, and make a region of each leaf."""
    return _partition(training, _grow(training, names, _TREE_REGIONS))


def _bands(training: Training, names: Sequence[str]) -> list[Region]:
    """Return up to two regions that, with the rows left over, cut the most telling signal in three."""
    stump = _grow(training, names, leaves=2)
    if not stump:
        return []
    first_test = stump[0][0]
    return _grow(training, [first_test.signal], _THRESHOLD_REGIONS)


def _region_outcomes(training: Training, regions: Sequence[Region]) -> Floats:
    """(regions + 1, 3A): each region's shrunk mean outcomes, then those of the rows in no region."""
    region = first_match(regions, training.batch)
    mean = training.outcomes.mean(axis=0)
    return compact(mean + _shrunk_means(region, len(regions) + 1, training.outcomes - mean))


def _partition(training: Training, regions: Sequence[Region]) -> Rules:
    """Make rules that predict each region's mean outcomes, and those of the rows in no region."""
    *inside, outside = _region_outcomes(training, regions)
    rules = (
        Rule(when=region, outcomes=outcomes)
        for region, outcomes in zip(regions, inside, strict=True)
    )
    return Rules(rules=tuple(rules), otherwise=Constant(outcomes=outside))


def _shrunk_means(region: np.ndarray, regions: int, centred: Floats) -> Floats:
    """Return each region's mean of `centred`, pulled towards 0 the more, the fewer rows it has."""
    sums = np.column_stack([np.bincount(region, column, regions) for column in centred.T])
    return sums / (np.bincount(region, minlength=regions)[:, None] + _SHRINKAGE)


def _separation(training: Training, regions: Sequence[Region]) -> float:
    """Return the variance that the regions explain, less what as many random regions would."""
    region = first_match(regions, training.batch)
    centred = training.contrasts - training.contrasts.mean(axis=0)
    counts = np.bincount(region, minlength=len(regions) + 1)
    explained = (_shrunk_means(region, len(counts), centred)[region] * centred).sum()
    by_chance = centred.var(axis=0).sum() * (counts / (counts + _SHRINKAGE)).sum()
    return float(explained - by_chance)


def _levels(training: Training, name: str) -> list[Condition]:
    """Return a condition for each level that the category's encoding keeps."""
    encoding = training.encoding(name)
    assert isinstance(encoding, CategoryEncoding)
    return [Condition(signal=name, test="is", value=level) for level in encoding.levels]


def _grow(training: Training, names: Sequence[str], leaves: int) -> list[Region]:
    """Grow a regression tree on the contrasts, and return its leaves as ordered regions.

    The last leaf is left out, since it is the rows that are in no other.
    """
    rows = _search_rows(training)
    splitters = [splitter for name in names for splitter in _splitters(training, name)]
    if not splitters:
        return []
    features = np.array([splitter.column for splitter in splitters], dtype=np.float32).T
    leaf_rows = max(_LEAF_ROWS, len(rows) // _LEAF_ONE_IN)
    tree = remembered(best_first_tree, features, training.contrasts[rows], leaves, leaf_rows)

    def regions(node: int, path: Region) -> list[Region]:
        if_holds = tree.children_right[node]
        otherwise = tree.children_left[node]
        if otherwise < 0:  # a leaf
            return [path]
        condition, column = splitters[tree.feature[node]]
        if condition.test in ("<=", ">"):
            values = training.batch.columns[condition.signal][rows]
            holds = column > tree.threshold[node]
            if np.isnan(values[~holds]).all():
                # The split only parts the missing values from the rest, so test for those instead.
                condition = Condition(signal=condition.signal, test="is missing")
                if_holds, otherwise = otherwise, if_holds
            else:
                condition = threshold(condition.signal, values[holds], values[~holds])
        # A later test of the same kind is tighter, and so replaces the earlier one.
        kind = condition.signal, condition.test
        still_needed = [earlier for earlier in path if (earlier.signal, earlier.test) != kind]
        # The first match wins, so the other branch need not repeat the test in the negative.
        return regions(if_holds, (*still_needed, condition)) + regions(otherwise, path)

    return regions(0, ())[:-1]


def _search_rows(training: Training) -> Ints:
    return training.once(
        "search rows", lambda: np.random.default_rng(0).permutation(len(training))[:_SEARCH_ROWS]
    )


def _splitters(training: Training, name: str) -> list[_Splitter]:
    """Return the tests that a tree may make of a signal."""

    def make() -> list[_Splitter]:
        values = training.batch.columns[name][_search_rows(training)]
        if training.batch.kind(name) != "number":
            return [_Splitter(level, level.holds_for(values)) for level in _levels(training, name)]
        # Trees work in float32, in which ranks stay distinct where large numbers would not.
        _, ranks = np.unique(values, return_inverse=True)
        missing = np.isnan(values)
        at_most = Condition(signal=name, test="<=", value=0)
        splitters = [_Splitter(at_most, np.where(missing, -len(values), -ranks))]
        # No threshold holds for a missing value, so only with those does its direction matter.
        if missing.any():
            above = Condition(signal=name, test=">", value=0)
            splitters.append(_Splitter(above, np.where(missing, -1, ranks)))
        return splitters

    return training.once(("splitters", name), make)


def threshold(name: str, inside: Floats, outside: Floats) -> Condition:
    """Return a test that holds for the values `inside`, which lie all on one side of those `outside`."""
    least_outside = float(np.nanmin(outside))
    if inside.max() < least_outside:
        return Condition(signal=name, test="<=", value=_roundest(inside.max(), least_outside))
    most_outside = float(np.nanmax(outside))
    return Condition(signal=name, test=">", value=_roundest(most_outside, inside.min()))


def _roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits that still has `low` at or below it and `high` above."""
    middle = float(low / 2 + high / 2)
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    inner = (cut for cut in itertools.chain([0.0], rounded) if low < cut < high)
    return next(inner, float(low))


def fit_gate(
    training: Training, priors: Sequence[str], fit_fallback: Callable[[Training], Predictor]
) -> Rules:
    """Gate the tails of the most telling prior, and fit the fallback on the rows between."""
    tails = _tails(training, _bands(training, priors))
    between = np.flatnonzero(first_match(tails, training.batch) == len(tails))
    rules = (
        Rule(when=tail, outcomes=outcomes)
        for tail, outcomes in zip(tails, _region_outcomes(training, tails)[:-1], strict=True)
    )
    fallback = fit_fallback(training.take(between) if len(between) >= _FALLBACK_ROWS else training)
    return Rules(rules=tuple(rules), otherwise=fallback)


def _tails(training: Training, regions: Sequence[Region]) -> list[Region]:
    """Return the regions beyond the outer thresholds; with one threshold, its smaller side."""
    tests = [condition for region in regions for condition in region]
    cuts = sorted({test.value for test in tests if isinstance(test.value, float)})
    if not cuts:  # the prior is a category, or it matters only whether it is missing
        return list(regions)
    low = Condition(signal=tests[0].signal, test="<=", value=cuts[0])
    high = Condition(signal=tests[0].signal, test=">", value=cuts[-1])
    if len(cuts) == 1:
        smaller = min(low, high, key=lambda tail: int(tail.holds(training.batch).sum()))
        return [(smaller,)]
    return [(low,), (high,)]
