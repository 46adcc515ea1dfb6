"""A change of accuracy by people's labels, as draws for the betting test.

The first groups of a random order have labels. The grader's grades of the others may narrow the
range, but cannot move its centre. docs/why/certificate.md gives the argument.

To *lean* on the grader is to use its grades in that way. A labelled group's *lean*, from 0 to 1, is
the part of its grader's figure that is replaced by the figures of unlabelled groups, its
*partners*.
"""

import math
from dataclasses import dataclass

import numpy as np

from regime.arrays import Bools, Floats, Ints
from regime.certification import betting
from regime.certification.betting import Draws
from regime.runtime.certificate import Range

_MOST_PARTNERS = 20  # unlabelled groups for each labelled one; more would hardly narrow the range
# Until labels show how far the grader can be believed: half, as if by so many labelled groups.
_FIRST_BELIEF = 0.5
_FIRST_BELIEF_WEIGHT = 3


@dataclass(frozen=True)
class LabelledChanges:
    """Each row's score under a policy, less the baseline's."""

    group: Ints  # (rows,) numbered from 0, in the order in which groups are drawn
    least: Floats  # by the labels, with each missing one counted against the policy
    most: Floats  # and with each counted for it
    graded: Floats  # by the grader; all 0 if the test may not lean on it
    drawn: int  # groups, that the round has reached
    labelled: int  # groups, that people have reached. Nothing is staked on later ones

    def draws(self, inside: Bools | None = None) -> Draws:
        """Return the draws of the rows `inside` a segment, or of all rows.

        Each missing label counts against the policy.
        """
        return self._draws(self.least, inside)

    def range(self, limit: float | None, delta: float, inside: Bools | None = None) -> Range:
        """Return a range that agrees with the test of `limit`. Without any label, it is −1 to 1."""
        worst = self.draws(inside)
        if not worst.weight.any():
            return Range(estimate=-1, low=-1, high=1)
        best = self._draws(self.most, inside)
        from_below, from_above = betting.ranges([worst, best], [limit, None], delta)
        return from_below.model_copy(update={"high": from_above.high})

    def _draws(self, change: Floats, inside: Bools | None) -> Draws:
        """Sum each row's `change` by group, as draws that lean on the grader if there are grades.

        Groups that people have not reached yet count as 0.
        """
        counts = np.ones(len(change)) if inside is None else inside.astype(float)
        by_labels = self._sums(change * counts)[: self.drawn]
        terms = by_labels[:, None]
        lean: Floats = np.zeros(self.drawn)
        if self.graded.any():
            terms, lean = _leaning(by_labels, self._sums(self.graded * counts))
        weights = np.zeros(terms.shape)
        weights[:, 0] = self._sums(counts)[: self.drawn]
        staked = (np.arange(self.drawn) < self.labelled)[:, None]

        width = terms.shape[1]
        size = np.full(terms.size, float(np.bincount(self.group).max()))
        leaned = size * np.repeat(lean, width)
        corners = [(sign * (size + leaned), size) for sign in (-1, 1)]
        corners += [(sign * leaned, 0 * size) for sign in (-1, 1)]
        return Draws((terms * staked).ravel(), (weights * staked).ravel(), corners, (-1, 1), width)

    def _sums(self, values: Floats) -> Floats:
        return np.bincount(self.group, values).astype(float)


def _leaning(by_labels: Floats, by_grader: Floats) -> tuple[Floats, Floats]:
    """Use the grader to steady the labels' sums. Return the terms to bet on, and each group's lean.

    The terms are (drawn groups, 1 + partners). A labelled group gives up a part of the grader's
    figure for it, and gets that part back from its partners. On average the two cancel, whatever
    the grader does.
    """
    drawn = len(by_labels)
    graded = by_grader[:drawn]
    unlabelled = by_grader[drawn:][: _MOST_PARTNERS * drawn]
    places = math.ceil(len(unlabelled) / drawn) * drawn
    partners = np.pad(unlabelled, (0, places - len(unlabelled))).reshape(-1, drawn).T
    partner_count = np.bincount(np.arange(len(unlabelled)) % drawn, minlength=drawn)

    # The slope of labels on grades, from the earlier groups alone.
    agreed = _before(by_labels * graded) + _FIRST_BELIEF * _FIRST_BELIEF_WEIGHT
    claimed = _before(graded**2) + _FIRST_BELIEF_WEIGHT
    part = (agreed / claimed).clip(0, 1) / (partner_count + 1)
    lean = part * partner_count
    return np.column_stack([by_labels - lean * graded, part[:, None] * partners]), lean


def _before(values: Floats) -> Floats:
    """For each value, the sum of those before it."""
    return values.cumsum() - values
