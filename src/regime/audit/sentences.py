"""The sentence that an audit comes to."""

from typing import NamedTuple

from regime.audit.estimates import Look
from regime.llm.judgements import RISK
from regime.runtime.goal import Goal

RESTART = "`regime audit sample --restart` draws anew, and reuses the labels that still apply."
_HEADS = ("The verdict flips", "The verdict survives")


class Today(NamedTuple):
    """The verdict as it is now, which may not be the one that was sampled."""

    chosen: str
    goal: Goal | None
    rerouted: float  # the share of rows that it decides differently


def of_verdict(look: Look, needed: int | None, rerouted: float) -> str:
    survives, at_stake = look.survives(), look.sample.design.goal_at_stake
    if survives is not None:
        heads = ("The goal fails", "The goal still holds") if at_stake else _HEADS
        said = f"{heads[survives]}: {_finding(look)}."
    elif needed is None:
        said = f"The verdict is undecided with every answer sampled: {_finding(look)}."
    elif at_stake:
        said = f"The goal needs about {needed} more labels before it can be said to hold or fail: {_finding(look)}."
    else:
        said = f"The verdict needs about {needed} more labels before it can be said to survive or flip."
    if rerouted:
        said += f" The controller has been refitted since, and decides {rerouted:.1%} of the rows differently."
    return said


def of_earlier(look: Look, today: Today, *, finished: bool) -> str:
    was = look.sample.design.chosen
    now = f"is now {_named(today.chosen)}"
    if was == today.chosen:
        now = f"now decides {today.rerouted:.0%} of the rows differently"
    found = f" Of the earlier one: {_finding(look)}." if finished else ""
    return f"The audit is of an earlier controller, {_named(was)}: the verdict's controller {now}.{found} {RESTART}"


def _finding(look: Look) -> str:
    design, survives = look.sample.design, look.survives()
    if design.goal and design.kind == RISK:
        return "its goal is set in accuracy and money, which no label of risk can move"
    if design.goal:
        change = look.range(look.accuracy_change(), -design.goal.limit)
        value, low, high = (100 * end for _, end in change)
        figure = (
            f"by the audit's labels, accuracy on these rows changes by {value:+.1f} points "
            f"({low:+.1f} to {high:+.1f}) against always {design.goal.baseline}"
        )
        if design.goal_at_stake:
            return f"{figure}, and the goal allows a fall of {100 * design.goal.limit:g}"
        return f"no grade can break a budget, and {figure}"
    chosen = _named(design.chosen)
    if survives:
        return f"by the audit's labels, {chosen} is still ahead of every other fixed action"
    leader = min(look.checks, key=lambda check: check.found.high if check.found else 0).against
    if survives is False:
        return f"by the audit's labels, always {leader} is ahead of {chosen}"
    return f"{chosen} and always {leader} are too close"


def _named(family: str) -> str:
    return family.replace("always@", "always ")
