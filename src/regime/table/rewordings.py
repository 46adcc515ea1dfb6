"""Finds texts that ask one question in other words.

A model of words would learn their answers by heart.

A *family* here is a small set of similar texts. Texts *fare alike* if their outcomes are
correlated.
"""

from itertools import chain

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from regime.arrays import Floats, Ints
from regime.runtime.batch import words
from regime.table.distinct import Distinct

# The share of their words that similar texts have in common, each weighed by the square of its
# rarity. Where one level chains too many texts together, the next is tried.
_SIMILAR = (0.4, 0.6, 0.8)
_MOST_WORDINGS = 32  # more texts than this that resemble each other are a topic or a template
_SAMPLED_TEXTS = 50_000
_ROUNDS = 12  # of looking for similar texts; each finds a close pair about half of the time
_STANDARD_ERRORS = 3  # by which similar texts must fare alike, for that to be no chance
# It matters if they are strongly correlated, or if the table would look this much surer than it is.
_STRONG_CORRELATION = 0.5
_HIDDEN_VARIANCE = 0.2


def rewordings(text: Distinct, groups: Ints, outcomes: Floats) -> Ints:
    """Return a number for each row, shared by the wordings of one question; -1 if it has one only.

    Questions made from one template look alike too. So similar texts count as one question only
    if, over the whole table, they also fare alike.
    """
    rows = np.flatnonzero(text.codes >= 0)
    # A text that is asked of several inputs, such as images, does not tell which one is meant.
    inputs = pd.Series(groups[rows]).groupby(text.codes[rows]).nunique().to_numpy()
    telling = np.flatnonzero(inputs == 1)
    # Reading a million texts is slow, so a sample first says whether there is anything to find.
    for one_in in sorted({1 + len(telling) // _SAMPLED_TEXTS, 1}, reverse=True):
        sampled = telling[pd.util.hash_array(text.values[telling], categorize=False) % one_in == 0]
        sampled = sampled[np.argsort(text.values[sampled])]  # so that the rows' order plays no part
        family_of_text = np.full(text.known + 1, -1)  # the last entry is for a missing text
        family_of_text[sampled] = _families(text.values[sampled])
        family = family_of_text[text.codes]
        if not _fare_alike(family, groups, outcomes):
            return np.full(len(family), -1)
    return family


def _families(texts: np.ndarray) -> Ints:
    """Return a number for each text, shared by a few similar ones; -1 for the others."""
    family = np.full(len(texts), -1)
    pairs = _close_pairs(texts)
    if pairs is None:
        return family
    one, other, similarity = pairs
    for level in _SIMILAR:
        kept = similarity >= level
        graph = sparse.coo_array((similarity[kept], (one[kept], other[kept])), (len(texts),) * 2)
        component = connected_components(graph, directed=False)[1]
        members = np.bincount(component)[component]
        few = (family < 0) & (members > 1) & (members <= _MOST_WORDINGS)
        family[few] = family.max() + 1 + component[few]
    return family


def _close_pairs(texts: np.ndarray) -> tuple[Ints, Ints, Floats] | None:
    """Find pairs of texts that may be similar, by weighted MinHash.

    Returns each pair's two positions and its similarity, or None if no telling word is shared.
    """
    # `text` and `word` have an entry for each word of each text.
    bags = [tuple(words(text)) for text in texts]
    word, vocabulary = pd.factorize(np.fromiter(chain.from_iterable(bags), object), sort=True)
    text = np.repeat(np.arange(len(texts)), [len(bag) for bag in bags])
    counts = np.bincount(word)
    weight = np.log(len(texts) / counts) ** 2
    text_weight = np.bincount(text, weight[word], len(texts))
    shareable = (counts[word] > 1) & (weight[word] > 0)
    if not shareable.any():
        return None
    text = text[shareable]
    word = word[shareable]
    has_word = sparse.csr_array((np.ones(len(text)), (text, word)), (len(texts), len(vocabulary)))
    present, starts = np.unique(text, return_index=True)

    random = np.random.default_rng(0)
    links = []
    for _ in range(_ROUNDS):
        # Each text draws two of its words, rare ones more readily. Similar texts draw the same.
        luck = random.exponential(size=(2, len(weight)))[:, word] / weight[word]
        first, second = np.minimum.reduceat(luck, starts, axis=1)
        order = np.lexsort((second, first))
        beside = np.flatnonzero(np.diff(first[order]) == 0)
        one = present[order[beside]]
        other = present[order[beside + 1]]
        common = (has_word[one] * has_word[other]) @ weight
        links.append((one, other, 2 * common / (text_weight[one] + text_weight[other])))
    one, other, similarity = map(np.concatenate, zip(*links, strict=True))
    return one, other, similarity


def _fare_alike(family: Ints, groups: Ints, outcomes: Floats) -> bool:
    """Whether the outcomes of different groups in one family go together, surely and by enough to matter."""
    centred = pd.DataFrame(outcomes - outcomes.mean(axis=0))
    by_group = centred.groupby([family, groups]).sum()
    variance = (by_group**2).sum(axis=1)
    related = by_group.drop(index=-1, level=0, errors="ignore").groupby(level=0)
    alone = variance.groupby(level=0).sum().drop(index=-1, errors="ignore")
    together = (related.sum() ** 2).sum(axis=1) - alone  # each family's covariances
    if together.sum() <= _STANDARD_ERRORS * np.linalg.norm(together):
        return False
    correlation = together.sum() / (alone * (related.size() - 1)).sum()
    hidden_variance = together.sum() / variance.sum()
    return bool(correlation >= _STRONG_CORRELATION or hidden_variance >= _HIDDEN_VARIANCE)
