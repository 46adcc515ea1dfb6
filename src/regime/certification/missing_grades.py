"""Whether the sampled requests that have grades are still a random sample."""

import numpy as np

from regime.arrays import Bools, Floats, Ints

PARTIAL = 0.9  # a sample with a smaller share of it graded is said to be graded in part
NEGLIGIBLE = 0.02  # a share of missing grades that is too small to matter, unless a goal is tight
_NEIGHBOURS = 50  # requests in a row, within which the effort of grading is taken to be steady
_STANDARD_ERRORS = 4  # many, since every kind is tested at every look
_LEAST_VARIANCE = 1  # below this, the normal approximation does not hold
_FEWEST_FEEDBACKS = 20  # fewer may all agree by chance


def span(graded: Bools) -> slice:
    """Return the slice of requests from the first that is graded to the last.

    Requests outside it do not count as missing grades, since grading has not reached them.
    """
    places = np.flatnonzero(graded)
    if not len(places):
        return slice(0, 0)
    return slice(int(places[0]), int(places[-1]) + 1)


def depends(graded: Bools, kind: Ints, session: Ints, negligible: float = NEGLIGIBLE) -> bool:
    """Whether some kind of request is graded more or less often than chance explains.

    Requests are in order of time, and are compared only with their neighbours (Mantel and Haenszel's
    test), since traffic and the effort of grading may both change without one following the other.
    """
    within = span(graded)
    if not graded.any() or graded[within].mean() >= 1 - negligible:
        return False
    # Each session once, since its turns may be graded together.
    first = within.start + np.sort(np.unique(session[within], return_index=True)[1])
    graded = graded[first]
    kind = kind[first]
    block = np.arange(len(graded)) // _NEIGHBOURS
    size = np.bincount(block)
    rate = np.bincount(block, graded) / size
    for each_kind in np.unique(kind):
        of_this_kind = kind == each_kind
        count = np.bincount(block, of_this_kind)
        variance = (count * (size - count) / np.maximum(size - 1, 1) * rate * (1 - rate)).sum()
        excess = graded[of_this_kind].sum() - count @ rate
        if variance >= _LEAST_VARIANCE and excess**2 > _STANDARD_ERRORS**2 * variance:
            return True
    return False


def one_sided(served: Floats, offered: Bools) -> bool:
    """Whether feedback came for a part of the sample, and only to complain or only to praise.

    `served` is the grade of each caller's answer, or NaN; `offered` says which came as feedback.
    """
    if offered.sum() < _FEWEST_FEEDBACKS:
        return False
    graded = ~np.isnan(served)
    return bool(graded[span(graded)].mean() < PARTIAL and np.ptp(served[offered]) == 0)
