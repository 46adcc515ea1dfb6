"""A controller that has been checked against the gateway's file: all that it reads can be had."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

from regime import storage
from regime.errors import InputError
from regime.gateway import conditions
from regime.gateway.log import CONTROLLERS
from regime.gateway.settings import Settings
from regime.models.conversation import Json
from regime.runtime.cells import to_label
from regime.runtime.controller import Controller, summary_of
from regime.runtime.names import ABSTAIN, match_key, sources_of, split
from regime.runtime.signals import INPUT_SIGNALS, PAIR_SIGNALS, PROBES, REPLY_SIGNALS, signals

CALLERS_CHANNELS = ("input", "prior")
_FROM_LOGPROBS = ("margin", "logprob")
_BLANK = {"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}


class Deployment:
    def __init__(self, settings: Settings, controller: Controller | None = None) -> None:
        """Of the route's own controller by default. Raises InputError, with a way on for each problem."""
        self.settings = settings
        self.controller = controller = controller or Controller.load(settings.controller or "")
        self.id = controller.id
        self.verdict = summary_of(None if settings.pilot else settings.controller, controller)
        self.models = tuple(name for name in controller.actions if name in settings.models)
        if settings.pilot:  # which samples models that this controller has never met
            self.models = tuple(dict.fromkeys((*self.models, *settings.candidates)))

        made = controller.file.conditions
        self.scorer, self.choices = conditions.comparing(made, settings)

        # What can be computed is found by computing it, on empty replies.
        self._mirrored: set[str] = set()  # b+a.agree, where a+b.agree says the same
        blanks = {name: _BLANK for name in self.models if name not in PROBES}
        known = {match_key(name): name for name in self.signals(blanks)} if blanks else {}
        known |= {name: name for name in INPUT_SIGNALS}
        others = [name for name in controller.signals if match_key(name) not in known]

        self.reads = [known[key] for key in map(match_key, controller.signals) if key in known]
        self.from_callers = [name for name in others if _given(name)]
        self.needs_logprobs = {o for o, field in map(split, self.reads) if field in _FROM_LOGPROBS}
        self._wanted = self._wanted_of_each()
        self._mirrored = {
            f"{later}+{earlier}.{field}"
            for earlier, later in combinations(self.models, 2)
            for field in PAIR_SIGNALS
        } - set(self.reads)

        self.baseline = (
            controller.goal.baseline if controller.goal else self.verdict.get("best_fixed")
        )
        self.ranked = sorted(self.models, key=self._strength)  # the weakest first
        self.top = [name for name in self.ranked if name in controller.policy.reachable][-1:]
        read = {
            source for name in controller.signals for source in sources_of(name, controller.actions)
        }
        # A pilot's was tested on replies as they come, cut off or without logprobs, and is served so.
        self.tested_live = bool(controller.certificate and controller.certificate.anytime)
        # For a request that the controller cannot take.
        wanted = (self.baseline, *settings.fallback, *reversed(self.ranked), *settings.models)
        self.safest = next(name for name in wanted if name and name in settings.models)
        reachable = controller.policy.reachable
        self.only_model = next(iter(reachable)) if len(reachable) == 1 else None
        self.unread = set(controller.sources) - read

        doubted = [name for name in self.reads if name not in settings.trust_signals]
        doubted = [] if made.by_regime else doubted
        self.live = conditions.LiveCheck(doubted, self.verdict.get("reference", {}))
        self.unchecked = conditions.unchecked(doubted, self.verdict)
        problems = [
            *self._unserved(),
            *(self._why_not(name) for name in others if not _given(name)),
            *(
                f"reads the logprobs of {name}, which its `options` turn off"
                if settings.models[name].api != "messages"
                else f"reads the logprobs of {name}, and `api: messages` has none; select again "
                f"without {name}.margin and {name}.logprob"
                for name in sorted(self.needs_logprobs)
                if not settings.models[name].gives_logprobs
            ),
            *conditions.differences(controller, settings),
            *conditions.doubts(doubted, controller.signals, self.verdict),
        ]
        self.has_budget = bool(controller.goal and controller.goal.kind == "budget")
        self.over_budget = conditions.over_budget(controller, settings, self.verdict)
        if self.over_budget and made.models and self.has_budget:
            problems.append(f"{self.over_budget}. Put those prices in the study, and run it again")
        if problems:
            whose = f"controller {self.id}" if settings.pilot else settings.controller
            raise InputError(*(f"{whose}: {problem}" for problem in problems))

    def signals(self, replies: Mapping[str, Json]) -> dict[str, Any]:
        """Those of these models' replies to one request, by the code that a study runs."""
        *_, last = replies
        found = signals(
            last,
            replies[last],
            earlier=replies,
            messages=(),
            scorer=self.scorer,
            choices=self.choices,
        )
        return {
            name: value
            for name, value in found.items()
            if name not in self._mirrored and not name.startswith("input.")
        }

    def signals_read(self, replies: Mapping[str, Json]) -> dict[str, Any]:
        """Return at least those of `signals` that deciding needs. A caller waits for this."""
        if self._wanted is None:
            return self.signals(replies)
        values = {}
        for name, model, field in self._wanted:
            if reply := replies.get(model):
                values[name] = REPLY_SIGNALS[field](reply, reply["choices"][0])
        return values

    def _wanted_of_each(self) -> list[tuple[str, str, str]] | None:
        """Return each needed signal with its model and field. None if one is not of a single reply."""
        wanted = []
        for name in self.reads:
            model, field = split(name)
            if name in INPUT_SIGNALS:
                continue
            if model not in self.models or field not in REPLY_SIGNALS:
                return None
            wanted.append((name, model, field))
            if field == "logprob":  # `LiveCheck` tells a mean from a sum by the length
                wanted.append((f"{model}.tokens", model, "tokens"))
        return wanted

    def keeps_on_baseline(self, inputs: Mapping[str, Any]) -> bool:
        """Whether a request is of a protected segment that may not save."""
        guard = self.controller.policy.guard
        return bool(guard and guard.holds_for({k: to_label(inputs.get(k)) for k in guard.free}))

    def may_lack(self, signal: str) -> bool:
        """Unless it is on record that every row of the table had it."""
        shares = self.verdict.get("reference", {}).get(signal, {}).get("shares")
        return not shares or shares[-1] > 0

    def keep(self) -> None:
        """Copy the controller beside the log, to outlive a replacement; before format 3, with its verdict."""
        folder = self.settings.log / CONTROLLERS / self.id
        if not (folder / "controller.json").exists():
            # It may hold words of prompts.
            storage.write_text(folder / "controller.json", self.controller.to_json(), private=True)
        if (
            self.verdict
            and not self.controller.certificate
            and not (folder / "verdict.json").exists()
        ):
            storage.write_json(folder / "verdict.json", self.verdict, private=True)

    def _strength(self, action: str) -> tuple[float, float]:
        """Its accuracy in the table; where that is not on record, its price."""
        accuracy = self.verdict.get("fixed", {}).get(action, {}).get("accuracy", 0)
        return accuracy, sum((self.settings.models[action].price or ())[:2])

    def _unserved(self) -> Iterator[str]:
        reachable, goal = self.controller.policy.reachable, self.controller.goal
        for action in self.controller.actions:
            if action in self.models or action == ABSTAIN:
                continue
            if action in reachable:
                yield f"has the action {action}, and `models` does not; add it under that name"
            elif goal and action == goal.baseline and self.settings.sample:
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
