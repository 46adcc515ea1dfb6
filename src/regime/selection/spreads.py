"""Records how a controller's signals were spread in its table, so that the monitor can see drift."""

import numpy as np

from regime.arrays import Ints
from regime.certification.results import Rows
from regime.runtime.batch import Kind
from regime.runtime.figures import Spread
from regime.runtime.policy import Policy
from regime.selection.learning.vocabulary import common_levels

# Enough to show a shift, and few enough to keep the controller's file short.
_BINS = 10
_MOST_LEVELS = 30


def signal_spreads(policy: Policy, rows: Rows) -> dict[str, Spread]:
    """Return each signal's spread, on the rows that reach the first stage that reads it."""
    spreads: dict[str, Spread] = {}
    stopped_at = policy.route(rows.batch).stage
    for number, stage in enumerate(policy.stages):
        reached = stopped_at >= number
        if not reached.any():
            continue
        for name, kind in sorted(stage.reads):
            if name not in spreads:
                values = rows.batch.columns[name][reached]
                spreads[name] = _spread(kind, values, rows.outcomes.groups[reached])
    return spreads


def _spread(kind: Kind, values: np.ndarray, groups: Ints) -> Spread:
    """Bin a category by its commonest levels, a number by its quantiles, and a text by its length."""
    if kind == "text":
        values = np.array([len(text.split()) or np.nan for text in values], float)
    if kind == "category":
        counts = common_levels(values, groups)
        commonest = sorted(counts, key=lambda level: (-counts[level], level))[:_MOST_LEVELS]
        levels = tuple(level for level in commonest if level)
        bins = Spread(kind=kind, rows=len(values), levels=levels)
    else:
        bins = Spread(kind=kind, rows=len(values), edges=_quantile_edges(values))
    shares = (bins.count(values) / len(values)).round(6)
    return bins.model_copy(update={"shares": tuple(shares.tolist())})


def _quantile_edges(values: np.ndarray) -> tuple[float, ...]:
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return ()
    return tuple(np.unique(known[np.arange(1, _BINS) * len(known) // _BINS]).tolist())
