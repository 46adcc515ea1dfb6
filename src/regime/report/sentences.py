"""What controllers, traffic and goals are called, wherever they are mentioned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regime.report import units
from regime.report.certificate import claim
from regime.report.units import exact, in_whole_percents, percent
from regime.runtime.certificate import Check
from regime.runtime.names import ABSTAIN, split
from regime.runtime.rules import Condition

Document = Mapping[str, Any]

_CLASS_NAMES = ("fixed action", "partition router", "instance-level model", "prior gate")
_ROOM = 60  # letters; a headline counts models whose names would take more


def listed(names: Iterable[str], word: str = "and") -> str:
    *others, last = names
    return f"{', '.join(others)} {word} {last}" if others else last


def class_name(level: int) -> str:
    return f"Π{level} {_CLASS_NAMES[level]}"


def controller_name(chosen: Document) -> str:
    if chosen["action"] is not None:
        return f"always {chosen['action']}"
    if not chosen["class"]:
        pair = chosen["family"].partition("@")[2]
        return f"a random mix of {pair.replace('+', ' and ') if pair.count('+') == 1 else pair}"
    kind = "rule-based" if chosen["class"] == 1 else "learned"
    name = f"cascade that reads {listed(chosen['needs'])}" if chosen["needs"] else "router"
    drawn = chosen.get("drawn")
    return f"a {kind} {name}" + (f", mixed at random with {drawn['action']}" if drawn else "")


def family_name(chosen: Document) -> str:
    """In the paper's terms."""
    if chosen["action"] is not None:
        return f"always {chosen['action']}"
    kind = class_name(chosen["class"]) if chosen["class"] else "Π0 random mix"
    return f"{kind} ({chosen['family']})"


def used(shares: Mapping[str, float]) -> list[tuple[str, float]]:
    """The actions that get any traffic, the busiest first."""
    return sorted((pair for pair in shares.items() if pair[1]), key=lambda pair: -pair[1])


def traffic(shares: Mapping[str, float]) -> str:
    actions, own = zip(*used(shares), strict=True)
    pairs = zip(actions, in_whole_percents(own), strict=True)
    return listed(f"{percent(share)} to {action}" for action, share in pairs)


def rounded(paths: Sequence[Document]) -> list[Document]:
    """Once for every sentence and drawing, so that their percentages add up and agree."""
    shares = in_whole_percents([path["share"] for path in paths])
    return [{**path, "share": share} for path, share in zip(paths, shares, strict=True)]


def instruction(chosen: Document, point: Document) -> str:
    """What to do with a request, in one sentence. `point` has the controller's shares and paths."""
    paths = rounded(point["paths"])
    if chosen["action"] == ABSTAIN:
        return "Abstain on every request."
    if chosen["action"] is not None:
        return f"Send every request to {chosen['action']}."
    if not chosen["class"]:
        return f"Route each request at random{_split(paths)}."
    if not (called := [path for path in paths if path["ran"]]):
        return f"Route each request before any call{_split(paths)}."
    if not (straight := [path for path in paths if not path["ran"]]):
        return f"Call {_cascade(chosen, called, 'requests')}."

    drawn, rest = chosen.get("drawn"), sum(path["share"] for path in called)
    whom = list(dict.fromkeys(path["action"] for path in straight))
    start = f"Send {percent(1 - rest)} of requests straight to {_some(whom, 'models')}"
    if whom == [ABSTAIN]:
        start = f"Abstain on {percent(1 - rest)} of requests before any call"
    elif drawn and len(whom) == 1 and abs(1 - rest - drawn["share"]) < 0.005:
        start += ", at random"
    of_the_rest = [{**path, "share": path["share"] / rest} for path in called]
    return f"{start}. For the rest, call {_cascade(chosen, of_the_rest, 'them')}."


def _cascade(chosen: Document, paths: Sequence[Document], them: str) -> str:
    first = paths[0]["ran"]
    kept = sum(p["share"] for p in paths if p["action"] == first[0] and p["ran"] == first)
    if len(first) > 1 or kept < 0.01:  # then "pass them on" would say nothing
        return f"{listed(first)} first, then route each request{_split(rounded(paths))}"
    return (
        f"{first[0]} first, and {_threshold(chosen, first[0]) or _onwards(paths, first[0], them)}"
    )


def _some(names: Sequence[str], noun: str) -> str:
    return listed(names, "or") if _fit(names) else f"{len(names)} {noun}"


def _split(paths: Sequence[Document]) -> str:
    shares = {
        action: sum(path["share"] for path in paths if path["action"] == action)
        for action in dict.fromkeys(path["action"] for path in paths)
    }
    if _fit(list(shares)):
        return f": {listed(f'{percent(share)} to {action}' for action, share in used(shares))}"
    models = len(shares.keys() - {ABSTAIN})
    return f" to one of {models} models{', or abstain' * (ABSTAIN in shares)}"


def _fit(names: Sequence[str]) -> bool:
    return len(names) == 1 or (len(names) <= 3 and sum(map(len, names)) <= _ROOM)


def _threshold(chosen: Document, first: str) -> str | None:
    if not (cut := chosen.get("cut")):
        return None
    return escalation(first, Condition(**cut["when"]), cut["then"], cut["otherwise"])


def escalation(first: str, cut: Condition, then: str, otherwise: str) -> str | None:
    """Say when a single cut passes over the answer of `first`. None unless it cuts a number of that model's."""
    owner, signal = split(cut.signal)
    if owner != first or first not in (then, otherwise) or cut.test not in (">", "<="):
        return None
    keeps = then == first
    other = otherwise if keeps else then
    value = repr(cut.value).removesuffix(".0")
    when = f"{value} or less" if (cut.test == ">") == keeps else f"over {value}"
    verb = "abstain" if other == ABSTAIN else f"escalate to {other}"
    return f"{verb} when its {signal} is {when}"


def _onwards(paths: Sequence[Document], first: str, them: str) -> str:
    def further(path: Document) -> list[str]:
        return [name for name in (*path["ran"], path["action"]) if name not in (first, ABSTAIN)]

    others = list(dict.fromkeys(name for path in paths for name in further(path)))
    passed = sum(path["share"] for path in paths if further(path))
    abstained = sum(path["share"] for path in paths if path["action"] == ABSTAIN)
    onto = _some(others, "other models") if others else None
    parts = [f"pass {percent(passed)} of {them} on to {onto}"] * bool(passed)
    parts += [f"abstain on {percent(abstained)}"] * bool(abstained)
    return "; ".join(parts) or "keep its answer"


def limit(goal: Document) -> str:
    return units.limit(goal["kind"], goal["limit"])


def asked(document: Document) -> str:
    """The goal, or else the weights."""
    checks = (document.get("certificate") or {}).get("checks", ())
    more = [Check.model_validate(own) for own in checks if own.keys() & {"segment", "seconds"}]
    return _on_average(document) + (
        f", such that {claim(more, units.Quality.of(document))}" if more else ""
    )


def _on_average(document: Document) -> str:
    if not (goal := document["goal"]):
        return f"the least loss at weights {weights(document['weights'])}"
    quality = units.Quality.of(document)
    if goal["kind"] == "budget":
        most = f"answers {quality.heading}" if quality.is_share else quality.heading
        return f"the most {most} within {limit(goal)} of {goal['baseline']}'s bill"
    if quality.against == goal["baseline"]:
        return f"the least bill, with answers {quality.floor(goal['limit'])}"
    return f"the least bill within {limit(goal)} of {goal['baseline']}'s {quality}"


def weights(given: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {exact(value)}" for name, value in given.items())


@dataclass(frozen=True)
class Turn:
    verb: str
    name: str
    share: float  # of all requests
    left: float  # the share still unanswered after it
    action: str | None = None  # None for a call that is made in order to read it


def flow(paths: Sequence[Document]) -> list[Turn]:
    """A controller is a chain, so the sources of each path begin with those of the shorter ones."""
    turns: list[Turn] = []
    ran, left = 0, 1.0
    for path in sorted(rounded(paths), key=lambda path: (len(path["ran"]), -path["share"])):
        if calls := path["ran"][ran:]:
            turns.append(Turn("Then call" if turns else "Call", listed(calls), left, left))
        ran, left, action = len(path["ran"]), max(left - path["share"], 0.0), path["action"]
        verb = "answered by" if action in path["ran"] else "handed to" if ran else "sent to"
        verb, name = ("not answered", "(abstain)") if action == ABSTAIN else (verb, action)
        if verb == "handed to" and any(action in other["ran"] for other in paths):
            name += ", unchecked"  # elsewhere its reply is read, and may be passed over
        turns.append(Turn(verb, name, path["share"], left, action))
    return turns
