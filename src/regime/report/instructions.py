"""A controller as an instruction, such as "Call small first, and pass 20% of requests on"."""

from collections.abc import Sequence

from regime.report.documents.theory import ControllerOutline
from regime.report.flow import rounded
from regime.report.sentences import busiest_first, destinations, listed
from regime.report.units import percent
from regime.runtime.figures import Path
from regime.runtime.names import ABSTAIN, split
from regime.runtime.rules import Condition

# A headline counts the models instead of naming them, if their names would exceed either.
_MOST_NAMES = 3
_MOST_LETTERS = 60
_WHOLE_PERCENT = 0.01
_ROUNDING = 0.005  # two shares that differ by less are the same whole percent


def instruction(controller: ControllerOutline, paths: Sequence[Path]) -> str:
    """Say what to do with a request. `paths` are the ways that the controller's requests went."""
    if controller.action is not None:
        return fixed_instruction(controller.action)
    if controller.is_random_mix:
        return mix_instruction(paths)
    paths = rounded(paths)
    with_calls = [path for path in paths if path.ran]
    straight = [path for path in paths if not path.ran]
    if not with_calls:
        return f"Route each request before any call{_routing(paths)}."
    if not straight:
        return f"Call {_cascade(controller, with_calls, 'requests')}."

    called_share = sum(path.share for path in with_calls)
    opening = _early_exit(controller, straight, 1 - called_share)
    of_the_rest = [
        path.model_copy(update={"share": path.share / called_share}) for path in with_calls
    ]
    return f"{opening}. For the rest, call {_cascade(controller, of_the_rest, 'them')}."


def fixed_instruction(action: str) -> str:
    if action == ABSTAIN:
        return "Abstain on every request."
    return f"Send every request to {action}."


def mix_instruction(paths: Sequence[Path]) -> str:
    return f"Route each request at random{_routing(rounded(paths))}."


def escalation(first: str, cut: Condition, then: str, otherwise: str) -> str | None:
    """Say when a threshold passes over the answer of the model `first`.

    Returns None unless the threshold is on a number from that model, and may keep its answer.
    """
    owner, signal = split(cut.signal)
    if owner != first or first not in (then, otherwise) or cut.test not in (">", "<="):
        return None
    keeps_when_met = then == first
    keeps_high_values = (cut.test == ">") == keeps_when_met
    other = otherwise if keeps_when_met else then
    threshold = repr(cut.value).removesuffix(".0")
    when = f"{threshold} or less" if keeps_high_values else f"over {threshold}"
    verb = "abstain" if other == ABSTAIN else f"escalate to {other}"
    return f"{verb} when its {signal} is {when}"


def _early_exit(controller: ControllerOutline, straight: Sequence[Path], share: float) -> str:
    """Say what happens to the `share` of requests that are routed before any call."""
    actions = list(dict.fromkeys(path.action for path in straight))
    if actions == [ABSTAIN]:
        return f"Abstain on {percent(share)} of requests before any call"
    clause = f"Send {percent(share)} of requests straight to {_any_of(actions, 'models')}"
    drawn = controller.drawn
    if drawn and len(actions) == 1 and abs(share - drawn.share) < _ROUNDING:
        return f"{clause}, at random"
    return clause


def _cascade(controller: ControllerOutline, paths: Sequence[Path], requests: str) -> str:
    """Return the words after "call". `requests` is what to call those that take these paths."""
    first_calls = paths[0].ran
    first = first_calls[0]
    kept_share = sum(
        path.share for path in paths if path.action == first and path.ran == first_calls
    )
    if len(first_calls) > 1 or kept_share < _WHOLE_PERCENT:  # then "pass on" would say nothing
        return f"{listed(first_calls)} first, then route each request{_routing(rounded(paths))}"
    cut = controller.cut
    threshold = escalation(first, cut.when, cut.then, cut.otherwise) if cut else None
    return f"{first} first, and {threshold or _passing_on(paths, first, requests)}"


def _passing_on(paths: Sequence[Path], first: str, requests: str) -> str:
    """Say how many requests go beyond the model `first`, and on how many the cascade abstains."""

    def later_models(path: Path) -> list[str]:
        return [name for name in (*path.ran, path.action) if name not in (first, ABSTAIN)]

    clauses = []
    if passed := sum(path.share for path in paths if later_models(path)):
        models = list(dict.fromkeys(name for path in paths for name in later_models(path)))
        onto = _any_of(models, "other models")
        clauses.append(f"pass {percent(passed)} of {requests} on to {onto}")
    if abstained := sum(path.share for path in paths if path.action == ABSTAIN):
        clauses.append(f"abstain on {percent(abstained)}")
    return "; ".join(clauses) or "keep its answer"


def _routing(paths: Sequence[Path]) -> str:
    """Return the words after "route each request": each action's share, or a count of models."""
    shares = {}
    for action in dict.fromkeys(path.action for path in paths):
        shares[action] = sum(path.share for path in paths if path.action == action)
    if _fit_a_headline(list(shares)):
        return f": {destinations(busiest_first(shares))}"
    models = len(shares.keys() - {ABSTAIN})
    or_abstain = ", or abstain" if ABSTAIN in shares else ""
    return f" to one of {models} models{or_abstain}"


def _any_of(names: Sequence[str], noun: str) -> str:
    if _fit_a_headline(names):
        return listed(names, "or")
    return f"{len(names)} {noun}"


def _fit_a_headline(names: Sequence[str]) -> bool:
    if len(names) == 1:
        return True
    return len(names) <= _MOST_NAMES and sum(map(len, names)) <= _MOST_LETTERS
