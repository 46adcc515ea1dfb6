"""Where a decision should start and where it should go next: a beam search that knows no weights.

Logistic models are cheap enough to try at every source and at many pairs and triples. The chains
that lead at any of a wide range of prices are kept, and the other families join at the input,
the cheapest action and the best point.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

import numpy as np

from regime.arrays import Floats
from regime.learning.families import FAMILIES
from regime.runtime.pricing import Weights
from regime.selection.candidates import MOST_STEPS, Chain, LearningRows, Reader
from regime.selection.crossfit import CrossFit, Shortlist
from regime.selection.picking import best_fixed, scored
from regime.selection.split import whole_groups

# What a call to the most accurate action is worth, in wrong answers.
_PRICES = 4.0 ** np.arange(-4, 2)
_SEARCH_ROWS = 1500
_MOST_PAIRS, _MOST_TRIPLES = 36, 10
_KEPT = 2  # of each number of steps, at each price


def cost_weights(rows: LearningRows, prices: Floats) -> Floats:
    """Prices as cost weights, so that the unit of cost changes nothing."""
    correct, _, cost = rows.training.constant.outcomes.reshape(3, -1)
    return prices / (cost[correct.argmax()] or rows.outcomes.source_cost.mean(axis=0).max() or 1)


def search(rows: LearningRows) -> tuple[Chain, ...]:
    some = whole_groups(rows.outcomes.groups, _SEARCH_ROWS)
    scores = _explore(rows if len(some) == len(rows) else LearningRows(rows.outcomes, some))
    by_steps = [[chain for chain in scores if len(chain) == 1 + n] for n in range(MOST_STEPS)]
    kept = [chain for chains in by_steps for chain in _leaders(scores, chains, _KEPT)]
    outcomes, votes = rows.outcomes, Counter(c[0].needs for c in _leaders(scores, by_steps[0], 1))
    best = [needs for needs, _ in votes.most_common(1)]
    tried = [
        (f, point) for f in FAMILIES for point in ((), [outcomes.actions[outcomes.direct]], *best)
    ]
    tried += [("logistic", outcomes.sources), ("logistic_prior", outcomes.sources)]
    readers = filter(None, (rows.reader(*pair) for pair in tried))
    return tuple(dict.fromkeys([*kept, *((reader,) for reader in readers)]))


def _explore(rows: LearningRows) -> dict[Chain, Floats]:
    """The logistic chains tried, each with its score at every price."""
    sources = rows.outcomes.sources
    scores: dict[Chain, Floats] = {}
    weights = [Weights(1, 1, float(weight)) for weight in cost_weights(rows, _PRICES)]

    def readers(points: Iterable[Collection[str]]) -> list[Reader]:
        return list(dict.fromkeys(filter(None, (rows.reader("logistic", p) for p in points))))

    def score(chains: Iterable[Chain]) -> None:
        if new := [chain for chain in chains if chain not in scores]:
            shortlist = Shortlist.of(rows, new)
            fits = (CrossFit(shortlist, priced, best_fixed(rows, priced)) for priced in weights)
            found = np.array([scored(fit, fit.effects).score for fit in fits]).T
            scores.update(zip(shortlist.chains, found, strict=True))

    singles = readers([(), *([source] for source in sources)])
    score((reader,) for reader in singles)

    best = np.max(list(scores.values()), axis=0) if scores else 0
    alone = {chain[0].needs: (found - best).max() for chain, found in scores.items()}
    by_cost = [sources[at] for at in rows.outcomes.source_cost.mean(axis=0).argsort()]

    def likeliest(points: Iterable[Collection[str]], size: int, most: int) -> list[Reader]:
        """Of points not yet tried: by how their sources did alone, and then by their cheapness."""
        found = [reader for reader in readers(points) if len(reader.needs) == size]
        found.sort(
            key=lambda r: sum(1e-3 * by_cost.index(s) - alone.get((s,), -1) for s in r.needs)
        )
        return found[:most]

    pairs = likeliest(combinations(sources, 2), 2, _MOST_PAIRS)
    larger = readers(sorted(sorted(point) for point in rows.points if len(point) > 2))
    score([*zip(pairs + larger[:_MOST_TRIPLES]), *_extended(list(scores), singles + pairs)])

    beam = list(dict.fromkeys(_leaders(scores, [c for c in scores if len(c[-1].needs) == 2], 1)))
    points = dict.fromkeys(frozenset((*c[-1].needs, source)) for c in beam for source in sources)
    triples = likeliest(points, 3, _MOST_TRIPLES)
    routed = _leaders(scores, [c for c in scores if len(c) == 2 and not c[0].needs], 1)
    score([*zip(triples), *_extended(beam, triples), *_extended(routed, pairs)])
    return scores


def _extended(chains: Sequence[Chain], readers: Sequence[Reader]) -> list[Chain]:
    """Each chain followed by each reader that adds one source to it."""
    return [
        (*chain, reader)
        for chain in chains
        for reader in readers
        if len(chain) < MOST_STEPS
        and set(chain[-1].needs) < set(reader.needs)
        and len(reader.needs) == len(chain[-1].needs) + 1
    ]


def _leaders(scores: dict[Chain, Floats], chains: Sequence[Chain], count: int) -> list[Chain]:
    """The best few at each price, cheapest price first."""
    if not chains:
        return []
    ranked = np.argsort(-np.array([scores[chain] for chain in chains]), axis=0, kind="stable")
    return [chains[index] for index in ranked[:count].T.ravel().tolist()]
