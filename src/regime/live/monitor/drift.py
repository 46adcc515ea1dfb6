"""Finds what has changed since the training table, as far as that shows without a grade."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise

import numpy as np
from scipy.special import chdtrc

from regime.arrays import Floats
from regime.errors import InputError
from regime.live.monitor.document import Bin, Compared, Drift, ModelSeen
from regime.live.monitor.promise import Promise
from regime.live.period import dated, moment
from regime.live.traffic import RecentRequest, Traffic
from regime.runtime.batch import Batch, Kind
from regime.runtime.controller import Controller
from regime.runtime.figures import Spread
from regime.runtime.inputs import Spelling, read_row
from regime.runtime.names import TEXT, split

PATHS = "paths"
# A difference is drift if chance would give it once in a thousand times, and it is large enough to matter.
_CHANCE = 0.001
_SIGNAL_MOVED = 0.1  # of the requests
_PATHS_MOVED = 0.05  # less, since the paths set the bill
_FEWEST_REQUESTS = 30  # for a chi-squared test to be trusted
_TROUBLED = 0.01  # of the latest requests, at which failures are worth reporting
_SPELLING = Spelling(())  # a controller that has a verdict spells its levels as they are read


def comparisons(traffic: Traffic, promise: Promise) -> list[Compared]:
    """Compare the paths, and each signal that the controller reads, with the training table's."""
    recent = [request for request in traffic.recent if request.decided]
    if not (promise.controller and "reference" in promise.verdict and recent):
        return []
    reference = promise.verdict["reference"]
    compared = {PATHS: _compare_paths(recent, promise)}
    for signal, values in _signals(recent, promise.controller).items():
        if signal not in reference or not len(values):
            continue
        spread = Spread.model_validate(reference[signal])
        name = "input.words" if spread.kind == "text" else signal
        if name not in compared:
            counts = spread.count(values)
            shares = np.array(spread.shares)
            compared[name] = _compare(name, _bin_labels(spread), counts, shares, spread.rows)
    return list(compared.values())


def models_seen(traffic: Traffic) -> list[ModelSeen]:
    """List the names under which each action's provider has answered, the earliest first."""
    earliest_first = sorted(traffic.models.items(), key=lambda entry: entry[1])
    models = [
        ModelSeen(
            action=action, model=name, calls=int(calls), first=moment(first), last=moment(last)
        )
        for (action, name), (first, last, calls) in earliest_first
    ]
    return sorted(models, key=lambda model: model.action)


def drift(traffic: Traffic, compared: list[Compared], models: list[ModelSeen]) -> Iterator[Drift]:
    """Report each model that changed its name, each comparison that drifted, and frequent failures."""
    for action, names in groupby(models, lambda model: model.action):
        for old, new in pairwise(names):
            message = (
                f"{action} answered as {old.model}, and from {dated(new.first)} as {new.model}."
            )
            yield Drift(kind="model", name=action, message=message)
    for comparison in compared:
        if comparison.drifted:
            yield _largest_move(comparison)
    troubled = sum(request.troubled for request in traffic.recent)
    recent = len(traffic.recent)
    if troubled and troubled >= _TROUBLED * recent:
        message = f"{troubled:,} of the latest {recent:,} requests fell back or got no answer."
        yield Drift(kind="failures", name="failures", message=message)


def _largest_move(comparison: Compared) -> Drift:
    """Describe a drift by the bin whose share has moved most."""
    moved = max(comparison.bins, key=lambda bin: abs(bin.share - bin.promised))
    now = f"{moved.share:.0%} of the latest {comparison.requests:,} requests"
    before = f"against {moved.promised:.0%} in the table."
    if comparison.name == PATHS:
        return Drift(kind="paths", name=PATHS, message=f"{now} went to {moved.label}, {before}")
    message = f"{comparison.name} is {moved.label} on {now} that read it, {before}"
    return Drift(kind="signal", name=comparison.name, message=message)


def _compare_paths(recent: Sequence[RecentRequest], promise: Promise) -> Compared:
    promised: dict[str, float] = {}
    for path in promise.verdict["controller"]["paths"]:
        label = _path_label(path["ran"], path["action"])
        promised[label] = promised.get(label, 0) + path["share"]
    taken = Counter(_path_label(request.called, str(request.action)) for request in recent)
    labels = list(dict.fromkeys((*promised, *taken)))
    counts = np.array([taken[label] for label in labels])
    shares = np.array([promised.get(label, 0) for label in labels])
    return _compare(PATHS, labels, counts, shares, promise.measured_rows)


def _path_label(called: Sequence[str], action: str) -> str:
    others = [source for source in called if source != action]
    return f"{action} after {' and '.join(others)}" if others else action


def _signals(recent: Sequence[RecentRequest], controller: Controller) -> dict[str, np.ndarray]:
    """Read each signal on the requests that reached the first stage to use it, as the reference did."""
    _, policy = controller.policy.branches[-1]
    # A model that was drawn at random, or handed a request, was called but not read.
    sources_read = [_sources_read(request) for request in recent]
    kinds = {name: kind for stage in policy.stages for name, kind in stage.reads}
    columns = {name: _column(recent, name, kind) for name, kind in kinds.items()}
    # Without the text, the route cannot be taken again, and only the signals tell how far it went.
    last_stage = None if TEXT in kinds else policy.route(Batch(columns, len(recent))).stage
    signals: dict[str, np.ndarray] = {}
    for number, stage in enumerate(policy.stages):
        reached = np.array([set(policy.ran[number]) <= sources for sources in sources_read])
        if last_stage is not None:
            reached &= last_stage >= number
        for name, _ in sorted(stage.reads):
            signals.setdefault(name, columns[name][reached])
    return signals


def _sources_read(request: RecentRequest) -> set[str]:
    return {split(name)[0] for name in request.signals}


def _column(recent: Sequence[RecentRequest], name: str, kind: Kind) -> np.ndarray:
    """Read one signal from each request, as the controller would."""
    if kind == "text":  # which the reference measures in words, an empty one being missing
        words = _column(recent, "input.words", "number")
        return np.where(words > 0, words, math.nan)
    values = np.full(len(recent), math.nan) if kind == "number" else np.full(len(recent), "", "O")
    for row, request in enumerate(recent):
        with suppress(InputError):  # not on this request's path, so it stays missing
            values[row] = read_row(request.signals, {name: kind}, _SPELLING)[name]
    return values


def _bin_labels(spread: Spread) -> list[str]:
    if spread.kind == "category":
        return [*spread.levels, "some other value", "missing"]
    if not spread.edges:
        return ["given", "missing"]
    edges = [f"{edge:.3g}" for edge in spread.edges]
    between = (f"above {low}, up to {high}" for low, high in pairwise(edges))
    return [f"{edges[0]} or less", *between, f"above {edges[-1]}", "missing"]


def _compare(
    name: str, labels: list[str], counts: np.ndarray, promised: Floats, rows: int
) -> Compared:
    """Test the latest requests' counts against the shares among a table's `rows`.

    It is a chi-squared test of two samples, since the table's shares have their own noise.
    """
    requests = int(counts.sum())
    shares = counts / requests
    pooled = (counts + promised * rows) / (requests + rows)
    used = pooled > 0
    squares = np.square(shares - promised)[used] / pooled[used]
    chi_squared = squares.sum() / (1 / requests + 1 / rows)
    degrees_of_freedom = max(used.sum() - 1, 1)
    unlikely = requests >= _FEWEST_REQUESTS and chdtrc(degrees_of_freedom, chi_squared) < _CHANCE
    distance = float(np.abs(shares - promised).sum() / 2)
    matters = distance >= (_PATHS_MOVED if name == PATHS else _SIGNAL_MOVED)
    return Compared(
        name=name,
        requests=requests,
        distance=distance,
        drifted=bool(unlikely and matters),
        bins=[
            Bin(label=labels[at], share=shares[at], promised=promised[at])
            for at in np.flatnonzero(used)
        ],
    )
