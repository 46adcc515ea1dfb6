"""Whether a gateway would run the experiment that was certified, by its file and by live signals."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from regime.gateway.settings import Settings
from regime.models.conversation import Json
from regime.runtime.conditions import Conditions, Measured
from regime.runtime.controller import Controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.names import split
from regime.runtime.scoring import Scorer

# A mean log-probability under -12 is worse than drawing each token at random.
_RANGES = {"margin": (0, 1), "logprob": (-12, 0)}
# The options that change no answer.
_REPORTING = (
    "stream_options",
    "logprobs",
    "top_logprobs",
    "service_tier",
    "store",
    "metadata",
    "user",
)
_IDENTITY_FIELDS = ("name", "revision", "options")  # of an entry, which bear on its answers
_ROUNDING = 1e-6
_READINGS = 200  # of a signal, before it is judged. Its meaning does not change, so once will do.
# Distances between two distributions, from 0 to 1. Live logprobs contradict the table's if they
# are far from them as means, and nearer by this much as sums.
_FAR = 0.5
_NEARER = 0.3
_OFTEN = 0.2  # models that agreed on this share of the table will not miss on all the readings
# A tenth of replies below it would be gibberish, so easier traffic is not the cause.
_RARE_MEAN = -3


def differences(controller: Controller, settings: Settings) -> Iterator[str]:
    """Yield a problem for each difference between the recorded conditions and the gateway's file."""
    certified = controller.file.conditions
    used = set(controller.policy.reachable)
    if controller.goal:
        used.add(controller.goal.baseline)
    compared = used.intersection(certified.models, settings.models) - set(settings.trust_models)
    for action in sorted(compared):
        for field in _IDENTITY_FIELDS:
            before = _identity_field(certified.models[action], field)
            now = _identity_field(settings.models[action], field)
            if before != now:
                yield (
                    f"it was certified with models.{action}.{field} {before!r}, and the gateway has "
                    f"{now!r}. Select again with that, or if it answers the same, add "
                    f"`trust_models: [{action}]`"
                )
    agreements = [name for name in controller.signals if name.endswith(".agree")]
    if certified.by_regime and agreements:
        if settings.scorer not in (None, certified.scorer):
            yield (
                f"reads {agreements[0]}, by `scorer: {certified.scorer}`, and the gateway has "
                f"`scorer: {settings.scorer}`; leave that out"
            )
        elif certified.scorer == "choice" and not (settings.choices or certified.choices):
            yield f"reads {agreements[0]}, by each question's own options; list them under `choices`"
    if retrieves_nothing(settings) and "retrieve" in controller.policy.reachable:
        yield (
            "takes the action retrieve, and a gateway retrieves nothing: that entry is another "
            "action's model. Point it at a service of yours that retrieves and then answers"
        )


def _identity_field(model: Measured | ModelEntry, field: str) -> object:
    """Return a field of an entry. Of its options, those that change no answer are left out."""
    if field != "options":
        return getattr(model, field)
    return {name: value for name, value in model.options.items() if name not in _REPORTING}


def identity(model: ModelEntry) -> list[object]:
    """Return the parts of an entry that bear on its answers."""
    return [_identity_field(model, field) for field in _IDENTITY_FIELDS]


def measured(model: ModelEntry) -> Measured:
    """Return an entry as a controller's conditions record it, with no token counts."""
    fields = model.model_dump(include={"name", "revision", "price"})
    options = _identity_field(model, "options")
    return Measured.model_validate(fields | {"options": options, "tokens": None})


def comparing(certified: Conditions, settings: Settings) -> tuple[Scorer, tuple[str, ...]]:
    """Return the scorer by which answers are compared, and the choices that it looks for.

    The certified scorer is used. If Regime did not make the table, the gateway's file may override
    it.
    """
    file_has_a_say = settings.scorer or settings.choices
    if certified.scorer and (certified.by_regime or not file_has_a_say):
        return certified.scorer, settings.choices or certified.choices
    default: Scorer = "choice" if settings.choices else "normalised"
    return settings.scorer or default, settings.choices


def retrieves_nothing(settings: Settings) -> bool:
    """Return whether the entry `retrieve` has the same name and address as another entry."""
    places = {key: (entry.name, entry.base_url) for key, entry in settings.models.items()}
    return places.pop("retrieve", None) in places.values()


def over_budget(controller: Controller, settings: Settings, verdict: Json) -> str | None:
    """Return a warning if the gateway's prices would break the budget, or end the saving."""
    goal = controller.goal
    certified = controller.file.conditions
    if not (goal and verdict.get("against", {}).get("bill_share")):
        return None
    paths = verdict["controller"]["paths"]
    costs_then = {action: figures["cost"] for action, figures in verdict["fixed"].items()}
    called = {goal.baseline}.union(*map(_actions_on, paths))
    if not called <= costs_then.keys():
        return None
    costs_now = {
        action: _repriced(action, costs_then[action], certified, settings) for action in called
    }
    share_then = _bill_share(paths, costs_then, goal.baseline)
    rise = _bill_share(paths, costs_now, goal.baseline) / (share_then or 1)
    if not rise > 1 + _ROUNDING:  # nor if it is NaN, for want of a price
        return None

    # What was certified is the upper end. An estimate of ours must itself pass the limit.
    figure = "high" if certified.models else "estimate"
    bill = verdict["against"]["bill_share"][figure] * rise
    warning = f"at the gateway's prices its bill may be {bill:.0%} of {goal.baseline}'s"
    if goal.kind == "budget":
        return f"{warning}, over its budget of {goal.limit:.0%}" if bill > goal.limit else None
    return f"{warning}, so it saves nothing" if bill > 1 else None


def _actions_on(path: Json) -> set[str]:
    return {*path["ran"], path["action"]}


def _bill_share(paths: Sequence[Json], costs: Mapping[str, float], baseline: str) -> float:
    """Return what a controller's paths cost, as a share of the baseline's bill."""
    bill = sum(path["share"] * costs[action] for path in paths for action in _actions_on(path))
    return bill / costs[baseline] if costs[baseline] else math.inf


def _repriced(action: str, cost: float, certified: Conditions, settings: Settings) -> float:
    """Return an action's `cost` in the table at the gateway's price, or NaN if that cannot be known."""
    if not cost:
        return cost
    entry = settings.models.get(action)
    if not (entry and entry.price):
        return math.nan
    if not certified.models:  # with no recorded tokens, all calls are taken to be as long
        return sum(entry.price[:2])
    recorded = certified.models.get(action)
    if not (recorded and recorded.price and recorded.tokens):
        return math.nan
    before = np.dot(recorded.price[:2], recorded.tokens)
    after = np.dot(entry.price[:2], recorded.tokens)
    return float(cost * after / before)


def doubts(computed: Iterable[str], read: Iterable[str], verdict: Json) -> Iterator[str]:
    """Yield a problem for each `computed` signal that meant something else in the table.

    `computed` are signals that the gateway works out itself. `read` are all the controller's.
    """
    columns = {*read, *verdict.get("columns", ())}
    for signal in computed:
        owner, field = split(signal)
        low, high = _RANGES.get(field, (-math.inf, math.inf))
        deciles = verdict.get("reference", {}).get(signal, {}).get("edges", ())
        impossible = [edge for edge in deciles if not low - _ROUNDING <= edge <= high + _ROUNDING]
        # `regime import lm-eval` writes these two together, and a study writes no entropy.
        if field == "margin" and f"{owner}.entropy" in columns:
            why = "is an imported margin over options, where a live one is over first tokens"
        elif impossible:
            why = f"had values such as {impossible[0]:g} in training, which a live one cannot have"
        else:
            continue
        yield f"reads {signal}, which {why}. {_way_on(signal)}"


def unchecked(computed: Iterable[str], verdict: Json) -> list[str]:
    """Return the margins whose origin nothing records."""
    if "columns" in verdict:
        return []
    return [signal for signal in computed if split(signal)[1] == "margin"]


class LiveCheck:
    """Checks whether the first live values of a signal show that it meant something else in the table."""

    def __init__(self, signals: Iterable[str], reference: Mapping[str, Json]) -> None:
        self._reference = reference
        self._readings: dict[str, list[tuple[float, float]]] = {
            name: []
            for name in signals
            if name in reference and split(name)[1] in ("logprob", "agree")
        }
        self.contradiction: str | None = None

    def add(self, signals: Mapping[str, Any]) -> str | None:
        """Take in one request's signals. Returns the contradiction, if these have just shown it."""
        for name in [name for name in self._readings if name in signals]:
            length = signals.get(f"{split(name)[0]}.tokens", math.nan)
            self._readings[name].append((signals[name], length))
            if len(self._readings[name]) != _READINGS:
                continue
            if why := self._judge(name):
                self.contradiction = f"{name} {why}. {_way_on(name)}"
                return self.contradiction
        return None

    def _judge(self, name: str) -> str | None:
        """Return how a signal's readings contradict the table, if they do, and stop collecting them."""
        values, lengths = np.array(self._readings.pop(name)).T
        edges = self._reference[name]["edges"]
        shares = self._reference[name]["shares"]
        if split(name)[1] == "agree":
            agreed = sum(
                share for edge, share in zip([*edges, 1], shares, strict=False) if edge > 0
            )
            if agreed >= _OFTEN and not values.any():
                return f"was 1 on {agreed:.0%} of the table's rows, and is on none of the live ones"
            return None
        as_means = _distance(values, edges, shares)
        as_sums = _distance(values * lengths, edges, shares)
        if edges and edges[0] < _RARE_MEAN and as_means > _FAR and as_sums < as_means - _NEARER:
            return "is a mean over the tokens here, and the table's values are those of a sum"
        return None


def _distance(values: np.ndarray, edges: Sequence[float], shares: Sequence[float]) -> float:
    """Return Kolmogorov's distance from the table, at its deciles, or NaN if no value is known."""
    known = values[~np.isnan(values)]
    if not len(known) or not edges:
        return math.nan
    live_below = (known[:, None] <= np.array(edges)).mean(axis=0)
    table_below = np.cumsum(shares[: len(edges)]) / sum(shares[:-1])  # the last share has no value
    return float(np.abs(live_below - table_below).max())


def _way_on(signal: str) -> str:
    """Tell the user what to do about a signal that meant something else in the table."""
    return (
        "Select again on a study's table, or without that column; if you know that the two are the "
        f"same, add `trust_signals: [{signal}]`"
    )
