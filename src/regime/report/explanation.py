"""Why one request went where it did, in sentences. They hold none of its text."""

import math
from collections.abc import Iterator

from regime.errors import InputError
from regime.generation.spending import money
from regime.live.lookup import Logged
from regime.live.outcomes import CANCELLED
from regime.live.sample import Record
from regime.live.traffic import route_of
from regime.report.units import timestamp
from regime.runtime.batch import Row
from regime.runtime.controller import Controller
from regime.runtime.inputs import Spelling, read_row
from regime.runtime.names import TEXT, match_key
from regime.runtime.policy import Guard, Policy, Stage
from regime.runtime.rules import Condition, Rules

_HELD = {
    "pinned": "An operator had pinned the route, so controller {id} served in place of the usual one.",
    "lapsed": "The pilot's lease had lapsed, since nobody was watching, so callers got the baseline.",
    "over_budget": "The pilot was away and the bill was over the budget, so callers got the baseline.",
}
_FALLBACKS = {
    "resting": "a model on its path had failed three times in a row, and was being rested",
    "empty_reply": "a model's reply was empty",
    "cut_off": "a model's reply was cut off, and so could not count as confident",
    "no_logprobs": "a model's reply had no logprobs, which the controller reads",
    "no_signal": "a model's reply lacked a signal that the controller reads",
    "side_effects": "a provider would act on it, as by searching the web, so only one model may be asked",
    "unknown_state": "it builds on stored state, and no model is known to hold that",
    "signal_contradicted": "live values have shown a signal to be another than the table's",
    "controller_error": "the controller could not decide",
}
_BYPASSING_THE_CONTROLLER = ("side_effects", "unknown_state", "signal_contradicted")


def explanation(logged: Logged) -> Iterator[str]:
    """Yield the lines that `regime explain` prints."""
    request = logged.request
    yield _outcome(request)
    yield ""
    yield "Why:"
    yield from (f"  {reason}" for reason in _reasons(logged))
    if request["calls"]:
        yield "Calls:"
        yield from (f"  {_call(call)}" for call in request["calls"])
    yield from _afterwards(logged)


def _outcome(request: Record) -> str:
    """Write the opening line: when the request came, how it ended, its time and its cost."""
    when = timestamp(request["time"])
    route = "" if request["route"] == "direct" else f", to the route {route_of(request)}"
    ending = f"was answered by {request['action']}"
    if request["error"]:
        ending = f"got no whole answer ({request['error']}, status {request['status']})"
    if request["error"] == CANCELLED:
        ending = "ended when its caller hung up"
    cost = money(request["cost"])
    if any(call["cost"] is None for call in request["calls"]):
        cost += ", beside any call that reported no cost"
    return (
        f"Request {request['id']}, at {when}{route}, {ending}. "
        f"It took {request['seconds']:.2f} s, and cost {cost}."
    )


def _reasons(logged: Logged) -> Iterator[str]:
    """Yield the sentences under "Why": what was serving, how it decided, and any fallback."""
    request = logged.request
    controller = logged.controller
    if request["route"] == "direct":
        yield "The caller named the model, so no controller was asked."
        return
    if not (request["calls"] or request["action"] or request["fallback"]):
        yield "The gateway turned it away before any model was called."
        return
    task = request.get("task")
    if task:
        yield _drawn(task)
    if request.get("held") or not task:
        yield _which_controller(request, controller)
    if request.get("state") and request["route"] == "session" and not request["fallback"]:
        yield "It builds on what one model has stored or signed, so only that model could take it."
    elif task:
        yield "A task stays on one model, unless that fails, or a pin or a long lapse moves it."
    elif controller is None:
        yield "That controller's file is no longer in the log's folder, so its steps are not known."
    elif request["fallback"] not in _BYPASSING_THE_CONTROLLER:
        yield from _Walk(logged, controller).sentences()
    if reason := request["fallback"]:
        cause = _FALLBACKS.get(reason, "a call failed")
        yield f"It left the controller's path ({reason}): {cause}."
        if request["action"]:
            yield f"{request['action']} was the first of the fallbacks to answer."


def _drawn(task: Record) -> str:
    """Say which task the request belongs to, and which model that task drew at random."""
    model = task["model"]
    return (
        f"It belongs to the task that began with request {task['id']}. "
        f"That task drew {model}, which had a chance of {task['chances'][model]:.1%}."
    )


def _which_controller(request: Record, controller: Controller | None) -> str:
    """Say which controller was serving, and why: the gateway's file, the pilot or an override."""
    name = request["controller"]
    if held := request.get("held"):
        return _HELD[held].format(id=name)
    if not request.get("piloted"):
        return f"Controller {name}, from the gateway's file, was serving."
    if controller and not controller.certificate:
        return "The pilot had no cheaper controller that had passed its test, so callers got the baseline."
    return f"The pilot had ordered controller {name}, which had passed its test."


class _Walk:
    """A controller's stages, followed again on the signals that the gateway logged."""

    def __init__(self, logged: Logged, controller: Controller) -> None:
        self._request = logged.request
        self._sample = logged.sample
        self._policy = controller.policy
        self._called = [call["action"] for call in self._request["calls"]]
        signals = dict(self._request["signals"])
        if logged.sample and TEXT in logged.sample["signals"]:
            signals[TEXT] = logged.sample["signals"][TEXT]
        self._signals = {match_key(name): value for name, value in signals.items()}

    def sentences(self) -> Iterator[str]:
        """Say how the controller routed the request, or what overrode its stages.

        That may be a protected segment, a turn that the pilot has not tested, an earlier turn's
        model, or a random draw.
        """
        request = self._request
        guard = self._policy.guard
        guarded_values = self._row(self._policy.stages[0]) if guard else None
        if guard and guarded_values and guard.holds_for(guarded_values):
            yield self._guarded(guard, guarded_values)
            return
        policy = self._policy.unguarded
        steps, action = self._steps(policy.branches[-1][1])
        taken = request["action"] or (self._called[-1] if self._called else None)
        if request.get("beyond_scope"):
            yield f"It comes later in its conversation than the pilot has tested, so it went to {taken}."
            return
        if request["route"] == "session" and action != taken and not request["fallback"]:
            if action:
                yield from steps
            yield self._why_it_stayed(taken)
            return
        if policy.lottery:
            drawn = policy.stages[0].answer
            draw = f"A random {100 * policy.lottery.share:.3g}% of requests go straight to {drawn}"
            could_be_drawn = self._called[:1] == [drawn] and not self._was_read(drawn)
            if could_be_drawn and action != drawn:
                yield f"{draw}, and this was one of them."
                return
            if could_be_drawn:
                yield f"{draw}. This one may have been drawn, or else:"
            else:
                yield f"{draw}, and this was not one of them."
        yield from steps

    def _why_it_stayed(self, model: str | None) -> str:
        """Say why the request went to the model of an earlier turn, and not where the stages lead."""
        is_tool_result = self._sample and self._sample.get("tied")
        if self._request["session"] and not is_tool_result:
            return f"It carries on a conversation or a tool loop, which stayed with {model}."
        return f"It brings a tool's result, which goes to {model}, the model that called the tool."

    def _steps(self, policy: Policy) -> tuple[list[str], str | None]:
        """Say what each stage did. Also return the action, if the stages were followed to the end."""
        steps = []
        for position, stage in enumerate(policy.stages):
            if not all(source in self._called for source in stage.run):
                break
            row = self._row(stage)
            if row is None and stage.run and not all(map(self._was_read, stage.run)):
                break
            if stage.run:
                steps.append(f"It called {' and '.join(stage.run)}, to read the reply.")
            if row is None:
                later = (source for after in policy.stages[position + 1 :] for source in after.run)
                if any(source in self._called for source in later):
                    steps.append("Its model of the request's words expected another call to pay.")
                    continue
                action = self._request["action"]
                steps.append(
                    f"Its model of the request's words chose {action}. The log does not keep them."
                )
                return steps, action
            action = policy.answer(position, row, None)
            steps.append(self._decision(policy, position, row, action))
            if action:
                return steps, action
        return steps, None

    def _decision(self, policy: Policy, position: int, row: Row, action: str | None) -> str:
        """Say what one stage read, and why it chose `action` or, if that is None, went on."""
        stage = policy.stages[position]
        outcome = f"so it chose {action}" if action else "so it went on"
        if isinstance(stage.stop_if, Condition):
            met = "meets" if action else "does not meet"
            return (
                f"{_values(row, stage.stop_if.signal)}, which {met} `{stage.stop_if}`, {outcome}."
            )
        if isinstance(stage.answer, str):
            return f"What is left goes to {action}." if position else f"That leaves only {action}."
        if not action:
            return f"{_values(row, *row)}. Another call was expected to pay, {outcome}."
        if isinstance(stage.answer, Rules):
            for rule in stage.answer.rules:
                if all(condition.holds_for(row[condition.signal]) for condition in rule.when):
                    conditions = " and ".join(map(str, rule.when))
                    return f"{_values(row, *row)}, which meets `{conditions}`, {outcome}."
        return (
            f"{_values(row, *row)}. On such requests {action} does best for its price, {outcome}."
        )

    def _guarded(self, guard: Guard, row: Row) -> str:
        protected = [column for column, levels in guard.free.items() if row[column] not in levels]
        baseline = self._policy.stages[0].answer
        return f"{_values(row, *protected)}. That segment is protected, and stays on {baseline}."

    def _row(self, stage: Stage) -> Row | None:
        """Return the values that a stage reads, or None if the log lacks one."""
        kinds = dict(sorted(stage.reads))
        if not all(match_key(name) in self._signals for name in kinds):
            return None
        try:
            values = {name: self._signals[match_key(name)] for name in kinds}
            return read_row(values, kinds, Spelling(()))
        except InputError:
            return None

    def _was_read(self, source: object) -> bool:
        """Whether the log has any signal from this model's reply."""
        owners = (name.rpartition(".")[0].split("+") for name in self._signals)
        return any(match_key(str(source)) in sources for sources in owners)


def _values(row: Row, *names: str) -> str:
    """Say what these signals were, but never the request's text."""

    def spelt(name: str) -> str:
        value = row[name]
        if name == TEXT:
            return "it read the request's words"
        if value == "" or (isinstance(value, float) and math.isnan(value)):
            return f"{name} was missing"
        return f"{name} was {value:.6g}" if isinstance(value, float) else f"{name} was {value!r}"

    return ", ".join(map(spelt, names)) or "It read no signal"


def _call(call: Record) -> str:
    cost = "at an unknown cost" if call["cost"] is None else f"for {money(call['cost'])}"
    ending = f"failed ({call['error']})" if call["error"] else f"answered {cost}"
    if call["error"] == CANCELLED:
        ending = "was cancelled"
    return f"{call['action']} {ending}, in {call['seconds']:.2f} s"


def _afterwards(logged: Logged) -> Iterator[str]:
    """Say whether the request was sampled, which other models then ran, and what feedback came."""
    request = logged.request
    sample = logged.sample
    if sample and sample["skipped"]:
        yield f"It was drawn for the sample, but no other model ran ({sample['skipped']})."
    elif sample:
        yield f"It was drawn for the sample, at a rate of {100 * request['sample_rate']:.2g}%."
        yield from (f"  {_call(call)}" for call in sample["calls"] if call["background"])
    for feedback in logged.feedback:
        model = feedback["action"] or request["action"]
        yield f"Feedback gave {model}'s answer {feedback['correct']:g}."
