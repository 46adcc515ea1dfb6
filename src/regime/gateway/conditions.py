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
_REPORTING = (
    "stream_options",
    "logprobs",
    "top_logprobs",
    "service_tier",
    "store",
    "metadata",
    "user",
)
_ROUNDING = 1e-6
_READINGS = 200  # of a signal, before it is judged. Its meaning does not change, so once will do.
_FAR, _NEARER = 0.5, 0.3  # distances between two distributions, from 0 to 1
_OFTEN = 0.2
# A tenth of replies below it would be gibberish, so easier traffic is not the cause.
_RARE_MEAN = -3


def differences(controller: Controller, settings: Settings) -> Iterator[str]:
    """Between the recorded conditions and the gateway's file."""
    made, goal = controller.file.conditions, controller.goal
    used = controller.policy.reachable | ({goal.baseline} if goal else set())
    for action in sorted(
        used.intersection(made.models, settings.models) - {*settings.trust_models}
    ):
        for field in ("name", "revision", "options"):
            was, now = (_of(own[action], field) for own in (made.models, settings.models))
            if was != now:
                yield (
                    f"it was certified with models.{action}.{field} {was!r}, and the gateway has "
                    f"{now!r}. Select again with that, or if it answers the same, add "
                    f"`trust_models: [{action}]`"
                )
    if made.by_regime and (agreements := [s for s in controller.signals if s.endswith(".agree")]):
        if settings.scorer not in (None, made.scorer):
            yield (
                f"reads {agreements[0]}, by `scorer: {made.scorer}`, and the gateway has "
                f"`scorer: {settings.scorer}`; leave that out"
            )
        elif made.scorer == "choice" and not (settings.choices or made.choices):
            yield f"reads {agreements[0]}, by each question's own options; list them under `choices`"
    if retrieves_nothing(settings) and "retrieve" in controller.policy.reachable:
        yield (
            "takes the action retrieve, and a gateway retrieves nothing: that entry is another "
            "action's model. Point it at a service of yours that retrieves and then answers"
        )


def _of(model: Measured | ModelEntry, field: str) -> object:
    """Less the options that change no answer."""
    if field != "options":
        return getattr(model, field)
    return {name: value for name, value in model.options.items() if name not in _REPORTING}


def identity(model: ModelEntry) -> list[object]:
    return [_of(model, field) for field in ("name", "revision", "options")]


def measured(model: ModelEntry) -> Measured:
    options = _of(model, "options")
    return Measured.model_validate(
        model.model_dump(include={"name", "revision", "price"})
        | {"options": options, "tokens": None}
    )


def comparing(made: Conditions, settings: Settings) -> tuple[Scorer, tuple[str, ...]]:
    """The scorer and its choices. The file's replace those that were only inferred from a table."""
    if made.scorer and (made.by_regime or not (settings.scorer or settings.choices)):
        return made.scorer, settings.choices or made.choices
    return settings.scorer or ("choice" if settings.choices else "normalised"), settings.choices


def retrieves_nothing(settings: Settings) -> bool:
    places = {key: (entry.name, entry.base_url) for key, entry in settings.models.items()}
    return places.pop("retrieve", None) in places.values()


def over_budget(controller: Controller, settings: Settings, verdict: Json) -> str | None:
    """If the gateway's prices would break it, or end the saving.

    Without recorded tokens, all calls are taken to be as long.
    """
    goal, made = controller.goal, controller.file.conditions
    if not (goal and verdict.get("against", {}).get("bill_share")):
        return None
    paths, cost = (
        verdict["controller"]["paths"],
        {a: own["cost"] for a, own in verdict["fixed"].items()},
    )
    called = {goal.baseline}.union(*({*path["ran"], path["action"]} for path in paths))
    now = {action: _repriced(action, cost.get(action, 0), made, settings) for action in called}

    def share(costs: Mapping[str, float]) -> float:
        bill = sum(p["share"] * costs[a] for p in paths for a in {*p["ran"], p["action"]})
        return bill / costs[goal.baseline] if costs[goal.baseline] else math.inf

    if not called <= cost.keys() or not (rise := share(now) / (share(cost) or 1)) > 1 + _ROUNDING:
        return None
    # What was certified is the upper end. An estimate of ours must itself pass the limit.
    bill = verdict["against"]["bill_share"]["high" if made.models else "estimate"] * rise
    said = f"at the gateway's prices its bill may be {bill:.0%} of {goal.baseline}'s"
    if goal.kind == "budget":
        return f"{said}, over its budget of {goal.limit:.0%}" if bill > goal.limit else None
    return f"{said}, so it saves nothing" if bill > 1 else None


def _repriced(action: str, cost: float, made: Conditions, settings: Settings) -> float:
    """NaN if it cannot be known."""
    entry, was = settings.models.get(action), made.models.get(action)
    if not cost or not (entry and entry.price):
        return cost and math.nan
    if not made.models:
        return sum(entry.price[:2])
    if not (was and was.price and was.tokens):
        return math.nan
    before, after = (np.dot(price[:2], was.tokens) for price in (was.price, entry.price))
    return float(cost * after / before)


def doubts(computed: Iterable[str], read: Iterable[str], verdict: Json) -> Iterator[str]:
    """A problem for each of the `computed` signals that the training table shows to be another."""
    columns = {*read, *verdict.get("columns", ())}
    for signal in computed:
        owner, field = split(signal)
        low, high = _RANGES.get(field, (-math.inf, math.inf))
        deciles = verdict.get("reference", {}).get(signal, {}).get("edges", ())
        # `regime import lm-eval` writes these two together, and a study writes no entropy.
        if field == "margin" and f"{owner}.entropy" in columns:
            why = "is an imported margin over options, where a live one is over first tokens"
        elif odd := [v for v in deciles if not low - _ROUNDING <= v <= high + _ROUNDING]:
            why = f"had values such as {odd[0]:g} in training, which a live one cannot have"
        else:
            continue
        yield f"reads {signal}, which {why}. {_way_on(signal)}"


def unchecked(computed: Iterable[str], verdict: Json) -> list[str]:
    """The margins whose origin nothing records."""
    return [] if "columns" in verdict else [s for s in computed if split(s)[1] == "margin"]


class LiveCheck:
    """For signals of unrecorded origin: do their first live values show the table's to be another?"""

    def __init__(self, signals: Iterable[str], reference: Mapping[str, Json]) -> None:
        self._reference = reference
        self._readings: dict[str, list[tuple[float, float]]] = {
            name: []
            for name in signals
            if name in reference and split(name)[1] in ("logprob", "agree")
        }
        self.contradiction: str | None = None

    def add(self, signals: Mapping[str, Any]) -> str | None:
        """One request's signals. Returns the contradiction, if these have just shown it."""
        for name in [name for name in self._readings if name in signals]:
            length = signals.get(f"{split(name)[0]}.tokens", math.nan)
            self._readings[name].append((signals[name], length))
            if len(self._readings[name]) == _READINGS and (why := self._judge(name)):
                self.contradiction = f"{name} {why}. {_way_on(name)}"
                return self.contradiction
        return None

    def _judge(self, name: str) -> str | None:
        values, lengths = np.array(self._readings.pop(name)).T
        edges, shares = (self._reference[name][key] for key in ("edges", "shares"))
        if split(name)[1] == "agree":
            agreed = sum(
                share for edge, share in zip([*edges, 1], shares, strict=False) if edge > 0
            )
            if agreed >= _OFTEN and not values.any():
                return f"was 1 on {agreed:.0%} of the table's rows, and is on none of the live ones"
            return None
        as_means, as_sums = (_distance(own, edges, shares) for own in (values, values * lengths))
        if edges and edges[0] < _RARE_MEAN and as_means > _FAR and as_sums < as_means - _NEARER:
            return "is a mean over the tokens here, and the table's values are those of a sum"
        return None


def _distance(values: np.ndarray, edges: Sequence[float], shares: Sequence[float]) -> float:
    """Kolmogorov's, at the table's deciles. NaN if no value is known."""
    if not len(known := values[~np.isnan(values)]) or not edges:
        return math.nan
    below = (known[:, None] <= np.array(edges)).mean(axis=0)
    return float(np.abs(below - np.cumsum(shares[: len(edges)]) / sum(shares[:-1])).max())


def _way_on(signal: str) -> str:
    return (
        "Select again on a study's table, or without that column; if you know that the two are the "
        f"same, add `trust_signals: [{signal}]`"
    )
