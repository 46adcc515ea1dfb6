"""Training rows, and the targets that families learn from them.

Families predict outcomes, never losses. Weights enter only afterwards, so one fit serves them all.
A row's outcomes are a vector of 3A numbers: the correctness of each of the A actions, then the risks,
and then the costs.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtri

from regime.arrays import Floats, Ints
from regime.runtime.batch import Batch
from regime.runtime.encodings import CategoryEncoding, Encoding, NumberEncoding, TextEncoding
from regime.runtime.predictors import Constant, Readout
from regime.runtime.stored import compact
from regime.selection.learning.vocabulary import common_levels, common_words

Result = TypeVar("Result")

# The three fields of a vector of outcomes.
CORRECTNESS = 0
RISK = 1
COST = 2

INNER_FOLDS = 8
_COARSE_FOLDS = 4  # where each fold takes a fit of its own, the folds are merged to this many
_ROUNDING = 1e-9
# These bound the size of a controller's file.
_KNOTS = 32
_MOST_LEVELS = 200
_MOST_WORDS = 5000


class Targets(NamedTuple):
    """The T outcomes that vary between rows, as families learn them."""

    values: Floats  # (n, T) in [0, 1]
    readout: Readout  # from targets back to outcomes
    field: Ints  # (T,) CORRECTNESS, RISK or COST
    action: Ints  # (T,)


def to_targets(outcomes: Floats) -> Targets:
    """Scale what varies in the (n, 3A) outcomes to [0, 1].

    Risk mostly follows correctness, so only the part that does not is a target of its own.
    """
    width = outcomes.shape[1]
    actions = np.arange(width // 3)
    centred = outcomes - outcomes.mean(axis=0)
    risks = len(actions) + actions
    correct = centred[:, actions]
    risk = centred[:, risks]
    slope = (correct * risk).sum(axis=0) / np.maximum((correct**2).sum(axis=0), _ROUNDING)
    follows = np.zeros((width, width))
    follows[actions, risks] = slope

    residual = outcomes - outcomes @ follows
    low = residual.min(axis=0)
    span = np.ptp(residual, axis=0)
    varies = np.flatnonzero(span > _ROUNDING * outcomes.max(axis=0))
    restore = np.eye(width) + follows
    readout = Readout(offset=low @ restore, matrix=(span[:, None] * restore)[varies])
    field, action = divmod(varies, len(actions))
    return Targets((residual - low)[:, varies] / span[varies], readout, field, action)


class Training:
    """Training rows. What is learned from them once, every family and decision point shares."""

    def __init__(
        self, batch: Batch, outcomes: Floats, actions: Sequence[str], groups: Ints
    ) -> None:
        self.batch = batch
        self.outcomes = outcomes  # (n, 3A): correctnesses, risks and costs
        self.actions = actions
        self.groups = groups
        self._learned: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.outcomes)

    def take(self, rows: np.ndarray) -> "Training":
        return Training(self.batch.take(rows), self.outcomes[rows], self.actions, self.groups[rows])

    def once(self, key: Hashable, learn: Callable[[], Result]) -> Result:
        """Call `learn` the first time that `key` is asked for, and keep its result."""
        if key not in self._learned:
            self._learned[key] = learn()
        learned: Result = self._learned[key]
        return learned

    @cached_property
    def targets(self) -> Targets:
        return to_targets(self.outcomes)

    @cached_property
    def constant(self) -> Constant:
        """The predictor that reads nothing: the mean outcomes."""
        return Constant(outcomes=self.outcomes.mean(axis=0))

    @cached_property
    def folds(self) -> Ints:
        """Each row's inner fold. Groups stay whole."""
        distinct, group = np.unique(self.groups, return_inverse=True)
        return (np.random.default_rng(1).permutation(len(distinct)) % INNER_FOLDS)[group]

    @cached_property
    def coarse_folds(self) -> Ints:
        return self.folds % _COARSE_FOLDS

    @cached_property
    def splits(self) -> list[tuple["Training", Ints, Batch]]:
        """For each coarse fold: the other rows, its own rows, and their signals."""
        splits: list[tuple[Training, Ints, Batch]] = []
        for fold in np.unique(self.coarse_folds):
            inside = np.flatnonzero(self.coarse_folds == fold)
            outside = np.flatnonzero(self.coarse_folds != fold)
            splits.append((self.take(outside), inside, self.batch.take(inside)))
        return splits

    @cached_property
    def contrasts(self) -> Floats:
        """Each action's correctness and risk, less the row's mean over the actions.

        Trees split on these, to find where actions differ and not where all fail. Risk is left out
        if the table has none.
        """
        quality = self.outcomes.reshape(len(self), 3, -1)[:, :COST]
        contrasts = (quality - quality.mean(axis=2, keepdims=True)).reshape(len(self), -1)
        if quality[:, RISK].any():
            return contrasts
        return contrasts[:, : len(self.actions)].copy()

    def encoding(self, name: str) -> Encoding:
        """Return how the signal of this name becomes features, as fitted to these rows."""

        def fit() -> Encoding:
            kind = self.batch.kind(name)
            values = self.batch.columns[name]
            if kind == "text":
                return fit_text(values, self.groups)
            if kind == "category":
                return fit_category(values, self.groups)
            return fit_number(values)

        return self.once(("encoding", name), fit)

    def encodings(self, names: Iterable[str]) -> dict[str, Encoding]:
        return {name: self.encoding(name) for name in names}


def fit_number(values: Floats) -> NumberEncoding:
    """Map a number to the normal score of its rank, so that its scale and its outliers do not matter."""
    known = np.sort(values[~np.isnan(values)])
    flags_missing = len(known) < len(values)
    if not len(known):
        known = np.zeros(1)
    quantiles = (np.arange(_KNOTS) + 0.5) / _KNOTS
    knots = np.unique(known[(quantiles * len(known)).astype(int)])
    if len(knots) < _KNOTS / 2:  # mostly ties, so a rare value would fall outside every quantile
        knots = np.unique([known[0], *knots, known[-1]])
    below = np.searchsorted(known, knots, "left")
    up_to = np.searchsorted(known, knots, "right")
    scores = compact(ndtri((below + up_to) / (2 * len(known))))
    return NumberEncoding(knots=knots, scores=scores, flags_missing=flags_missing)


def fit_category(labels: np.ndarray, groups: Ints) -> CategoryEncoding:
    return CategoryEncoding(levels=_commonest(common_levels(labels, groups), _MOST_LEVELS))


def fit_text(texts: np.ndarray, groups: Ints) -> TextEncoding:
    """Keep the commonest words, each weighted by its inverse document frequency."""
    holders = common_words(texts, groups)
    words = _commonest(holders, _MOST_WORDS)
    counts = np.array([holders[word] for word in words], dtype=float)
    rarity = 1 + np.log(len(np.unique(groups)) / counts)
    return TextEncoding(words=words, rarity=compact(rarity))


def _commonest(counts: Counter[str], most: int) -> tuple[str, ...]:
    """Give the commonest names in alphabetical order, which also breaks ties."""
    by_count = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return tuple(sorted(by_count[:most]))
