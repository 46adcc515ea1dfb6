"""A controller that has been checked against the gateway's file: all that it reads can be had."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any

from regime import storage
from regime.errors import InputError
from regime.gateway.log import CONTROLLERS
from regime.gateway.settings import Settings
from regime.gateway.streams import Json
from regime.runtime.controller import Controller, summary_of
from regime.runtime.names import ABSTAIN, match_key, split
from regime.runtime.signals import INPUT_SIGNALS, PAIR_SIGNALS, PROBES, signals

CALLERS_CHANNELS = ("input", "prior")
_FROM_LOGPROBS = ("margin", "logprob")
_BLANK = {"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}
_RANGES = {"margin": (0, 1), "logprob": (-math.inf, 0)}
_ROUNDING = 1e-6


class Deployment:
    def __init__(self, settings: Settings) -> None:
        """Raises InputError, with a way on for each problem, if the controller cannot be served."""
        self._settings = settings
        self.controller = controller = Controller.load(settings.controller)
        self.id = controller.id
        self.verdict = summary_of(settings.controller, controller)
        self.models = tuple(name for name in controller.actions if name in settings.models)

        # What can be computed is found by computing it, on empty replies.
        self._mirrored: set[str] = set()  # b+a.agree, where a+b.agree says the same
        blanks = {name: _BLANK for name in self.models if name not in PROBES}
        known = {match_key(name): name for name in self.signals(blanks)} if blanks else {}
        known |= {name: name for name in INPUT_SIGNALS}
        others = [name for name in controller.signals if match_key(name) not in known]

        self.reads = [known[key] for key in map(match_key, controller.signals) if key in known]
        self.from_callers = [name for name in others if _given(name)]
        self.needs_logprobs = {o for o, field in map(split, self.reads) if field in _FROM_LOGPROBS}
        self._mirrored = {
            f"{later}+{earlier}.{field}"
            for earlier, later in combinations(self.models, 2)
            for field in PAIR_SIGNALS
        } - set(self.reads)

        doubted = [name for name in self.reads if name not in settings.trust_signals]
        self.unchecked = unchecked(doubted, self.verdict)
        problems = [
            *self._unserved(),
            *(self._why_not(name) for name in others if not _given(name)),
            *doubts(doubted, controller.signals, self.verdict),
        ]
        if problems:
            raise InputError(*(f"{settings.controller}: {problem}" for problem in problems))

    def signals(self, replies: Mapping[str, Json]) -> dict[str, Any]:
        """Those of these models' replies to one request, by the code that a study runs."""
        *_, last = replies
        scorer, choices = self._settings.scorer, self._settings.choices
        found = signals(
            last, replies[last], earlier=replies, messages=(), scorer=scorer, choices=choices
        )
        return {
            name: value
            for name, value in found.items()
            if name not in self._mirrored and not name.startswith("input.")
        }

    def keep(self) -> None:
        """Copy the controller beside the log, to outlive a replacement; before format 3, with its verdict."""
        folder = self._settings.log / CONTROLLERS / self.id
        if not (folder / "controller.json").exists():
            self.controller.save(folder / "controller.json")
        if (
            self.verdict
            and not self.controller.certificate
            and not (folder / "verdict.json").exists()
        ):
            storage.write_json(folder / "verdict.json", self.verdict)

    def _unserved(self) -> Iterator[str]:
        reachable, goal = self.controller.policy.reachable, self.controller.goal
        for action in self.controller.actions:
            if action in self.models or action == ABSTAIN:
                continue
            if action in reachable:
                yield f"has the action {action}, and `models` does not; add it under that name"
            elif goal and action == goal.baseline and self._settings.sample:
                yield (
                    f"its goal is set against {action}, which `sample` must run; add it to `models` "
                    "under that name"
                )
        for source in self.controller.sources:
            if source not in self.controller.actions:
                yield f"runs the probe {source}, which a gateway cannot; select again without it"

    @staticmethod
    def _why_not(signal: str) -> str:
        if signal.startswith("direct.says_"):
            return f"reads {signal}; list the study's answers under `choices`"
        return (
            f"reads {signal}, which the gateway cannot compute from these models' replies; "
            "select again on a table without that column"
        )


def _given(signal: str) -> bool:
    return split(signal)[0] in CALLERS_CHANNELS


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
        yield (
            f"reads {signal}, which {why}. Select again on a study's table, or without that "
            f"column; if you know that the two are the same, add `trust_signals: [{signal}]`"
        )


def unchecked(computed: Iterable[str], verdict: Json) -> list[str]:
    """The margins whose origin nothing records."""
    return [] if "columns" in verdict else [s for s in computed if split(s)[1] == "margin"]
