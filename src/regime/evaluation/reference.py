"""How a controller's signals were spread in training, so that a drift from that can be seen."""

from collections import Counter

import numpy as np

from regime.runtime.batch import Batch, Kind
from regime.runtime.figures import Spread
from regime.runtime.policy import Policy

_BINS = 10
_LEVELS = 30


def reference(policy: Policy, batch: Batch) -> dict[str, Spread]:
    found: dict[str, Spread] = {}
    stopped = policy.route(batch).stage
    for at, stage in enumerate(policy.stages):
        if (reached := stopped >= at).any():
            for name, kind in sorted(stage.reads):
                if name not in found:
                    found[name] = _spread(kind, batch.columns[name][reached])
    return found


def _spread(kind: Kind, values: np.ndarray) -> Spread:
    if kind == "text":
        values = np.array([len(text.split()) or np.nan for text in values], float)
    if kind == "category":
        common = Counter(values).most_common(_LEVELS)
        bins = Spread(
            kind=kind, rows=len(values), levels=tuple(v for v, n in common if v and n > 1)
        )
    else:
        known = np.sort(values[~np.isnan(values)])
        edges = np.unique(known[np.arange(1, _BINS) * len(known) // _BINS]) if len(known) else known
        bins = Spread(kind=kind, rows=len(values), edges=tuple(edges.tolist()))
    return bins.model_copy(
        update={"shares": tuple((bins.count(values) / len(values)).round(6).tolist())}
    )
