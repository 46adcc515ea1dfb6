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
    """A controller that is ready to serve on one route, with what each request needs to know of it."""

    def __init__(self, settings: Settings, controller: Controller | None = None) -> None:
        """Check a controller, by default the route's own, against the route's settings.

        Raises InputError, which lists each problem and how to mend it.
        """
        self.settings = settings
        self.controller = controller or Controller.load(settings.controller or "")
        self.id = self.controller.id
        self.verdict = summary_of(None if settings.pilot else settings.controller, self.controller)
        goal = self.controller.goal
        certificate = self.controller.certificate
        certified = self.controller.file.conditions
        self.has_budget = bool(goal and goal.kind == "budget")
        # A pilot's was tested on replies as they come, cut off or without logprobs, and is served so.
        self.tested_live = bool(certificate and certificate.anytime)
        self.scorer, self.choices = conditions.comparing(certified, settings)
        self.baseline = goal.baseline if goal else self.verdict.get("best_fixed")
        self._find_models()
        uncomputable = self._find_signals()

        # The computed signals that may have meant something else in a table that is not Regime's.
        doubted = []
        if not certified.by_regime:
            doubted = [name for name in self.reads if name not in settings.trust_signals]
        self.live = conditions.LiveCheck(doubted, self.verdict.get("reference", {}))
        self.unchecked = conditions.unchecked(doubted, self.verdict)
        problems = [
            *self._unserved(),
            *map(_why_uncomputable, uncomputable),
            *self._without_logprobs(),
            *conditions.differences(self.controller, settings),
            *conditions.doubts(doubted, self.controller.signals, self.verdict),
        ]
        self.over_budget = conditions.over_budget(self.controller, settings, self.verdict)
        if self.over_budget and certified.models and self.has_budget:
            problems.append(f"{self.over_budget}. Put those prices in the study, and run it again")
        if problems:
            whose = f"controller {self.id}" if settings.pilot else settings.controller
            raise InputError(*(f"{whose}: {problem}" for problem in problems))

    def _find_models(self) -> None:
        """Work out the models that it may use, their order of strength, and the safest one."""
        settings = self.settings
        reachable = self.controller.policy.reachable
        self.models = tuple(name for name in self.controller.actions if name in settings.models)
        if settings.pilot:  # which samples models that this controller has never met
            self.models = tuple(dict.fromkeys((*self.models, *settings.candidates)))
        self.ranked = sorted(self.models, key=self._strength)  # the weakest first
        # The strongest model that the controller can reach, if there is any.
        self.top = [name for name in self.ranked if name in reachable][-1:]
        self.only_model = next(iter(reachable)) if len(reachable) == 1 else None
        # The model for a request that the controller cannot take.
        preferred = (self.baseline, *settings.fallback, *reversed(self.ranked), *settings.models)
        self.safest = next(name for name in preferred if name and name in settings.models)

    def _find_signals(self) -> list[str]:
        """Work out where each of the controller's signals comes from. Returns those that have no source."""
        controller = self.controller
        # What can be computed is found by computing it, on empty replies.
        self._mirrored: set[str] = set()  # b+a.agree, where a+b.agree says the same
        blanks = {name: _BLANK for name in self.models if name not in PROBES}
        computable = {match_key(name): name for name in self.signals(blanks)} if blanks else {}
        computable |= {name: name for name in INPUT_SIGNALS}

        self.reads: list[str] = []  # those that the gateway computes, in its own spelling
        self.from_callers: list[str] = []
        uncomputable = []
        for name in controller.signals:
            if match_key(name) in computable:
                self.reads.append(computable[match_key(name)])
            elif split(name)[0] in CALLERS_CHANNELS:
                self.from_callers.append(name)
            else:
                uncomputable.append(name)

        self.needs_logprobs = {
            model for model, field in map(split, self.reads) if field in _FROM_LOGPROBS
        }
        self._single_reply_signals = self._list_single_reply_signals()
        self._mirrored = {
            f"{later}+{earlier}.{field}"
            for earlier, later in combinations(self.models, 2)
            for field in PAIR_SIGNALS
        } - set(self.reads)
        self.unread = set(controller.sources)  # the models whose replies give it no signal
        for name in controller.signals:
            self.unread.difference_update(sources_of(name, controller.actions))
        return uncomputable

    def signals(self, replies: Mapping[str, Json]) -> dict[str, Any]:
        """Compute the signals of these models' replies to one request, with the code that a study runs."""
        *_, last = replies
        values = signals(
            last,
            replies[last],
            earlier=replies,
            messages=(),
            scorer=self.scorer,
            choices=self.choices,
        )
        return {
            name: value
            for name, value in values.items()
            if name not in self._mirrored and not name.startswith("input.")
        }

    def signals_read(self, replies: Mapping[str, Json]) -> dict[str, Any]:
        """Compute the replies' signals that the controller reads, and perhaps others.

        A caller waits for this, so it does less work than `signals` where it can.
        """
        if self._single_reply_signals is None:
            return self.signals(replies)
        values = {}
        for name, model, field in self._single_reply_signals:
            if reply := replies.get(model):
                values[name] = REPLY_SIGNALS[field](reply, reply["choices"][0])
        return values

    def _list_single_reply_signals(self) -> list[tuple[str, str, str]] | None:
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
        """Return whether the controller's guard sends a request's segment to the baseline."""
        guard = self.controller.policy.guard
        if not guard:
            return False
        return bool(
            guard.holds_for({column: to_label(inputs.get(column)) for column in guard.free})
        )

    def may_lack(self, signal: str) -> bool:
        """Return whether a signal may be missing: it may, unless every row of the table is known to have had it."""
        shares = self.verdict.get("reference", {}).get(signal, {}).get("shares")
        return not shares or shares[-1] > 0

    def keep(self) -> None:
        """Copy the controller into the log's folder, so that it can be read after it is replaced.

        A controller from before format 3 has no certificate, so its verdict is copied too.
        """
        folder = self.settings.log / CONTROLLERS / self.id
        if not (folder / "controller.json").exists():
            # It may hold words of prompts.
            storage.write_text(folder / "controller.json", self.controller.to_json(), private=True)
        needs_verdict = self.verdict and not self.controller.certificate
        if needs_verdict and not (folder / "verdict.json").exists():
            storage.write_json(folder / "verdict.json", self.verdict, private=True)

    def _strength(self, action: str) -> tuple[float, float]:
        """Return a model's sort key: its accuracy in the table (0 if unknown), then its price."""
        accuracy = self.verdict.get("fixed", {}).get(action, {}).get("accuracy", 0)
        return accuracy, sum((self.settings.models[action].price or ())[:2])

    def _unserved(self) -> Iterator[str]:
        """Yield a problem for each action or probe that is needed, and that the gateway cannot run."""
        reachable = self.controller.policy.reachable
        goal = self.controller.goal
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

    def _without_logprobs(self) -> Iterator[str]:
        """Yield a problem for each model whose logprobs the controller reads, and that gives none."""
        for name in sorted(self.needs_logprobs):
            entry = self.settings.models[name]
            if entry.gives_logprobs:
                continue
            if entry.api == "messages":
                yield (
                    f"reads the logprobs of {name}, and `api: messages` has none; select again "
                    f"without {name}.margin and {name}.logprob"
                )
            else:
                yield f"reads the logprobs of {name}, which its `options` turn off"


def _why_uncomputable(signal: str) -> str:
    if signal.startswith("direct.says_"):
        return f"reads {signal}; list the study's answers under `choices`"
    return (
        f"reads {signal}, which the gateway cannot compute from these models' replies; "
        "select again on a table without that column"
    )
