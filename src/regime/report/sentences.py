"""The verdict in plain words, for the terminal and for the page."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Document = Mapping[str, Any]

_CLASS_NAMES = ("fixed action", "partition router", "instance-level model", "prior gate")
_REGIMES = {
    "residual": "almost no row has a better action than the best fixed one",
    "marginless": "the signals do not pick out direct's errors well enough to pay for {fallback}",
    "variance": "an instance-level gain would take {n_min:,} rows to confirm",
    "viable": (
        "the rows suffice for a partition, which could gain {partition_ceiling:.3f}, "
        "or for a model, which could gain {instance_ceiling:.3f}"
    ),
}


def class_name(level: int) -> str:
    return f"Π{level} {_CLASS_NAMES[level]}"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def controller_name(chosen: Document) -> str:
    if chosen["action"] is not None:
        return f"always {chosen['action']}"
    return f"{class_name(chosen['class'])} ({chosen['family']})"


def headline(verdict: Document) -> str:
    chosen = verdict["chosen"]
    if chosen["action"] is not None:
        return f"Deploy a fixed action: always {chosen['action']}."
    name = controller_name(chosen)
    if verdict["protocol"] == "paper":
        return f"By the paper's protocol, the best controller is the {name}."
    return (
        f"Deploy the {name}."
        if verdict["certified"]
        else f"The best guess is the {name}, but it is not certified."
    )


def explanation(verdict: Document) -> list[str]:
    own = _paper(verdict) if verdict["protocol"] == "paper" else _default(verdict)
    reason = _REGIMES[verdict["regime"]].format(**verdict["diagnostics"])
    predicted = class_name(verdict["predicted_class"])
    return [*own, f"From its diagnostics alone, the theory predicts a {predicted}: {reason}."]


def _default(verdict: Document) -> Iterator[str]:
    chosen, gain, needed = verdict["chosen"], verdict["gain"], verdict["rows_needed"]
    confidence = f"{100 * (1 - verdict['delta']):.4g}%"
    interval = (
        f"{gain['estimate']:+.3f} ({confidence} interval {gain['low']:+.3f} to {gain['high']:+.3f})"
    )
    if chosen["action"] is None:
        start = (
            f"Run {listed(chosen['needs'])} first; it then sends"
            if chosen["needs"]
            else "It decides before any call, and sends"
        )
        yield f"{start} {traffic(verdict['controller']['shares'])}."
        yield f"With every call paid for, its gain over always {verdict['best_fixed']} is {interval}."
        if gain["estimate"] <= 0:
            yield f"Out of fold it gained nothing, so always {verdict['best_fixed']} is the safer choice."
    else:
        yield "Once every call that it reads is paid for, no controller is reliably ahead of that."
        if gain["low"] != gain["high"]:
            yield f"Choosing a controller anew in each fold gained {interval}."
    if verdict["certified"]:
        yield f"Certified: on these {verdict['n']:,} rows it is ahead of every fixed action."
    elif needed:
        yield f"Not certified: about {needed - verdict['n']:,} more rows ({needed:,} in all) would settle it."
    else:
        yield "Not certified, and no gain is in sight: better signals would help more than more rows."


def _paper(verdict: Document) -> Iterator[str]:
    if verdict["chosen"]["class"]:
        yield (
            f"Its loss is {verdict['chosen']['loss']:.4f}, which is {verdict['gain']['estimate']:.4f} "
            "below that of the best Π0 family."
        )
        yield (
            "This protocol charges nothing for the signals read, picks the winner on the test folds "
            "and gives no interval. Use the default protocol before deploying."
        )
    else:
        yield f"By the paper's protocol, no controller has a loss below its {verdict['chosen']['loss']:.4f}."


def traffic(shares: Mapping[str, float]) -> str:
    used = sorted((pair for pair in shares.items() if pair[1]), key=lambda pair: -pair[1])
    return listed(
        f"{share:.0%} to {action}" if share >= 0.005 else f"under 1% to {action}"
        for action, share in used
    )


def stability(curves: Document, weights: Mapping[str, float]) -> list[str]:
    """How far each weight can move before the verdict changes."""
    sentences = []
    for name, walks in curves["stability"].items():
        changes = [
            f"At {walk['changes_at']:g} it becomes {controller_name(walk['to']['chosen'])}, "
            f"{'certified' if walk['to']['certified'] else 'not certified'}."
            for walk in (walks["down"], walks["up"])
            if walk["to"]
        ]
        low, high = walks["down"]["holds_to"], walks["up"]["holds_to"]
        span = f"holds from {low:g} to {high:g}" if low < high else "holds at no other value tried"
        noun = "correctness" if name == "correct" else name
        ending = " ".join(changes) or "Nothing beyond that was tried."
        sentences.append(
            f"The {noun} weight is {weights[name]:g}, and the verdict {span}. {ending}"
        )
    return sentences


def difference(default: Document, paper: Document) -> list[str]:
    """Why the two protocols' figures differ on this table."""
    same = default["chosen"]["class"] == paper["chosen"]["class"]
    sentences = [
        f"The paper's protocol picks {'the same' if same else 'another'} class, "
        f"{controller_name(paper['chosen'])}, with a gain of {paper['gain']['estimate']:+.3f} "
        f"against the default protocol's {default['gain']['estimate']:+.3f}."
    ]
    if needs := paper["chosen"]["needs"]:
        sentences.append(
            f"Its controller reads the output of {listed(needs)}, yet pays only for the action that "
            "it takes. The default protocol pays for every call."
        )
    if paper["chosen"]["class"]:
        sentences.append(
            "It names the family that did best on the test folds, which flatters that family. The "
            "default protocol picks on training rows only, and asks for a lead of one standard error."
        )
    if default["groups"]:
        sentences.append(
            "It lets rows of one group fall in different folds; the default protocol does not."
        )
    if default["gain"]["estimate"] > paper["gain"]["estimate"]:
        sentences.append(
            "The default protocol has other families: they rank skewed signals, read text, and may be given the prior."
        )
    return sentences
