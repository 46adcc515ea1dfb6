"""Searches for where a decision should start, and where it should go next.

It is a beam search that depends on no weight. Logistic models are cheap enough to try at every source,
and at many pairs and triples. The chains that lead at any of a wide range of prices are kept. The other
families join at the input, at the cheapest action and at the best point.

A *point* is a set of sources that have run when a decision is made. A *price* is what a call to the
most accurate action is worth, in wrong answers. candidates.py defines readers and chains.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

import numpy as np

from regime.arrays import Floats
from regime.runtime.pricing import Weights
from regime.selection.candidates import MOST_STEPS, Chain, LearningRows, SignalReader
from regime.selection.crossfit import CrossFit, Shortlist
from regime.selection.learning.families import FAMILIES
from regime.selection.picking import best_fixed, gains_of
from regime.selection.split import whole_groups

# What a call to the most accurate action is worth, in wrong answers.
_PRICES = 4.0 ** np.arange(-4, 2)
_KEPT = 2  # chains of each number of steps, at each price
# These bound the time that a search takes.
_SEARCH_ROWS = 1500
_MOST_PAIRS = 36
_MOST_TRIPLES = 10
# In ranking sources by their gain alone.
_UNREADABLE_ALONE = -1  # the gain of a source that has no signal by itself
_PER_PLACE_IN_COST = 1e-3  # small, so that cheapness only breaks near ties


def cost_weights(rows: LearningRows, prices: Floats) -> Floats:
    """Convert prices to cost weights, so that the table's unit of cost changes nothing."""
    correct, _, cost = rows.training.constant.outcomes.reshape(3, -1)
    unit = cost[correct.argmax()] or rows.outcomes.source_cost.mean(axis=0).max() or 1
    return prices / unit


def search(rows: LearningRows) -> tuple[Chain, ...]:
    """Return the candidates that are worth fitting to these rows."""
    outcomes = rows.outcomes
    sample = whole_groups(outcomes.groups, _SEARCH_ROWS)
    beam = _Beam(rows if len(sample) == len(rows) else LearningRows(outcomes, sample))
    beam.explore()

    kept = []
    for steps in range(1, MOST_STEPS + 1):
        kept += beam.leaders(beam.of_length(steps), _KEPT)

    points: list[Collection[str]] = [(), [outcomes.actions[outcomes.direct]]]
    wins = Counter(chain[0].needs for chain in beam.leaders(beam.of_length(1)))
    points += [needs for needs, _ in wins.most_common(1)]
    readers = [rows.reader(family, point) for family in FAMILIES for point in points]
    readers += [rows.reader(family, outcomes.sources) for family in ("logistic", "logistic_prior")]
    return tuple(dict.fromkeys([*kept, *_one_step(filter(None, readers))]))


class _Beam:
    """The logistic chains tried so far, each with its cautious gain at every price."""

    def __init__(self, rows: LearningRows) -> None:
        self._rows = rows
        self._weights = [Weights(1, 1, float(weight)) for weight in cost_weights(rows, _PRICES)]
        self._gains: dict[Chain, Floats] = {}

    def explore(self) -> None:
        """Try every single source, then the likeliest pairs, and then triples that extend the leaders."""
        sources = self._rows.outcomes.sources
        singles = self._readers([(), *([source] for source in sources)])
        self._try(_one_step(singles))
        handicaps = self._handicaps()

        pairs = self._likeliest(combinations(sources, 2), 2, handicaps)[:_MOST_PAIRS]
        # A signal that compares three or more sources exists only once they have all run.
        wide_points = sorted(sorted(point) for point in self._rows.points if len(point) > 2)
        wide = self._readers(wide_points)[:_MOST_TRIPLES]
        self._try([*_one_step(pairs + wide), *_extended(list(self._gains), singles + pairs)])

        with_two_sources = [chain for chain in self._gains if len(chain[-1].needs) == 2]
        leaders = list(dict.fromkeys(self.leaders(with_two_sources)))
        points = dict.fromkeys(
            frozenset((*chain[-1].needs, source)) for chain in leaders for source in sources
        )
        triples = self._likeliest(points, 3, handicaps)[:_MOST_TRIPLES]
        from_input = self.leaders([chain for chain in self.of_length(2) if not chain[0].needs])
        self._try(
            [*_one_step(triples), *_extended(leaders, triples), *_extended(from_input, pairs)]
        )

    def of_length(self, steps: int) -> list[Chain]:
        return [chain for chain in self._gains if len(chain) == steps]

    def leaders(self, chains: Sequence[Chain], count: int = 1) -> list[Chain]:
        """Return the best `count` of these chains at each price, the lowest price first."""
        if not chains:
            return []
        gains = np.array([self._gains[chain] for chain in chains])
        ranked = np.argsort(-gains, axis=0, kind="stable")
        return [chains[index] for index in ranked[:count].T.ravel().tolist()]

    def _try(self, chains: Iterable[Chain]) -> None:
        """Measure each new chain out of fold, and record its cautious gain at every price."""
        untried = [chain for chain in chains if chain not in self._gains]
        if not untried:
            return
        shortlist = Shortlist.of(self._rows, untried)
        by_price = []
        for weights in self._weights:
            crossfit = CrossFit(shortlist, weights, best_fixed(self._rows, weights))
            by_price.append(gains_of(crossfit, crossfit.effects).cautious)
        self._gains.update(zip(shortlist.chains, np.array(by_price).T, strict=True))

    def _readers(self, points: Iterable[Collection[str]]) -> list[SignalReader]:
        """Return the distinct logistic readers at these points, where there is any signal."""
        readers = (self._rows.reader("logistic", point) for point in points)
        return list(dict.fromkeys(filter(None, readers)))

    def _handicaps(self) -> dict[str, float]:
        """Score each source by how far it trails the best when read alone. Lower is more promising.

        Each is judged at the price that suits it most, and the cheaper source wins a near tie.
        """
        best = np.max(list(self._gains.values()), axis=0) if self._gains else 0
        alone = {chain[0].needs: (gains - best).max() for chain, gains in self._gains.items()}
        outcomes = self._rows.outcomes
        by_cost = [outcomes.sources[index] for index in outcomes.source_cost.mean(axis=0).argsort()]
        return {
            source: _PER_PLACE_IN_COST * place - alone.get((source,), _UNREADABLE_ALONE)
            for place, source in enumerate(by_cost)
        }

    def _likeliest(
        self, points: Iterable[Collection[str]], size: int, handicaps: dict[str, float]
    ) -> list[SignalReader]:
        """Return the readers at these points that need `size` sources, the most promising first."""
        readers = [reader for reader in self._readers(points) if len(reader.needs) == size]
        return sorted(readers, key=lambda reader: sum(handicaps[name] for name in reader.needs))


def _one_step(readers: Iterable[SignalReader]) -> list[Chain]:
    return [(reader,) for reader in readers]


def _extended(chains: Sequence[Chain], readers: Sequence[SignalReader]) -> list[Chain]:
    """Follow each chain by each reader that adds one source to it."""
    return [
        (*chain, reader)
        for chain in chains
        for reader in readers
        if len(chain) < MOST_STEPS
        and set(chain[-1].needs) < set(reader.needs)
        and len(reader.needs) == len(chain[-1].needs) + 1
    ]
