"""audit.json, and the one sentence that it comes to."""

from typing import Any, NamedTuple

import pandas as pd

from regime import formats
from regime.audit import statistics
from regime.audit.estimates import Estimate, Look
from regime.audit.labels import agreement
from regime.audit.sample import CONTROLLER, Sample
from regime.audit.scale import RISK, SKIP, Scale
from regime.runtime.goal import Goal

# Labels that enter the table move a threshold a little. Past this share of rows, it is another controller.
_REFITTED = 0.05
_HEADS = ("The verdict flips", "The verdict survives")


class Today(NamedTuple):
    """The verdict as it is now, which may not be the one that was sampled."""

    chosen: str
    goal: Goal | None
    rerouted: float  # the share of rows that it decides differently


def findings(
    scale: Scale,
    judged: pd.DataFrame,
    labels: pd.DataFrame,
    sample: Sample | None,
    weights: dict[str, float],
    delta: float,
    today: Today | None,
    study: str,
) -> dict[str, Any]:
    """`judged` and `weights` are today's; the estimates are of the study as it was sampled.

    `study` is its name in a command, with any option.
    """
    restart = f"For a new sample, in which answers keep their labels, run: regime audit sample {study} --restart"
    fresh = labels[labels["key"].isin(judged["key"])]
    drawn = sample.keys() if sample else []
    seen = fresh[(fresh["mode"] == "blind") & fresh["key"].isin(drawn)]
    blind = seen[seen["label"] != SKIP]
    # Whoever saw these in review cannot label them blind, so the round does not wait for them.
    spoiled = set(drawn) & set(fresh["key"]) - set(seen["key"])
    pending = set(drawn) & set(judged["key"]) - set(seen["key"]) - spoiled
    found: dict[str, Any] = {
        "format": formats.AUDIT,
        "kind": scale.name,
        "judged": len(judged),
        "sampled": len(drawn),
        "labelled": blind["key"].nunique(),
        "skipped": seen["key"].nunique() - blind["key"].nunique() + len(spoiled),
        "seen_in_review": len(spoiled),
        "pending": len(pending),
        "stale": labels["key"].nunique() - fresh["key"].nunique(),
        "reviewed": fresh[(fresh["mode"] == "review") & (fresh["label"] != SKIP)]["key"].nunique(),
        "unlabelled": int((~judged["key"].isin(fresh["key"][fresh["label"] != SKIP])).sum()),
        "annotators": blind.groupby("annotator").size().to_dict(),
        "agreement": agreement(blind),
        "verdict_survives": None,
        "overturned": False,
        "labels_needed": None,
        "estimates": None,
    }
    if judged.empty:
        return found | {"sentence": "This study has no judge, so there is nothing to audit."}
    if sample is None or blind.empty:
        unaudited = f"The {scale.judge} is unaudited: no sampled answer has a label yet."
        return found | {"sentence": unaudited}

    # Only a finished round is a look. Deciding part-way would spend confidence unaccounted for.
    rounds = sample.design.rounds
    finished = [number for number, end in enumerate(rounds, 1) if not pending & set(drawn[:end])]
    truth = scale.loss(blind.groupby("key")[scale.name].mean())
    usable = [number for number in finished if truth.index.isin(drawn[: rounds[number - 1]]).any()]
    number = usable[-1] if usable else len(rounds)
    look = Look(sample, number, truth[truth.index.isin(drawn[: rounds[number - 1]])], delta)
    found["estimates"] = _estimates(look, blind)

    # Labels that overturn a verdict usually change it too, and that must not hide them.
    found["overturned"] = bool(usable) and look.survives() is False
    today = today or Today(sample.design.chosen, sample.design.goal, 0.0)
    if what := _changed(sample, judged, weights, today.goal):
        then = f" It overturned the verdict of that time: {_finding(look)}." * found["overturned"]
        sentence = (
            f"The audit is out of date: {what} changed since its sample was drawn.{then} {restart}"
        )
    elif today.chosen != sample.design.chosen or today.rerouted > _REFITTED:
        sentence = f"{of_earlier(look, today, finished=bool(usable))} {restart}"
    elif not usable or (pending and look.survives() is None):
        found["labels_needed"] = len(pending)
        sentence = f"The verdict needs {len(pending)} more labels or skips, to finish the round."
    else:
        found["verdict_survives"] = look.survives()
        found["labels_needed"] = look.labels_needed() if look.survives() is None else None
        sentence = of_verdict(look, found["labels_needed"], today.rerouted)
    if spoiled:
        sentence += (
            f" This leaves out {len(spoiled)} sampled answers that were first seen in review. The "
            f"{scale.judge} is likeliest to be wrong on those: have another annotator label them."
        )
    return found | {"sentence": sentence}


def _changed(
    sample: Sample, judged: pd.DataFrame, weights: dict[str, float], goal: Goal | None
) -> str:
    if set(sample.answers["key"]) != set(judged["key"][judged["sampleable"]]):
        return "answers have"
    if goal != sample.design.goal:
        return "the goal has"
    # Under a goal, the weights are only the search's own means of reaching it.
    return "the weights have" if goal is None and weights != sample.design.weights else ""


def _estimates(look: Look, blind: pd.DataFrame) -> dict[str, Any]:
    design = look.sample.design

    def shown(estimate: Estimate, limit: float | None = None, **more: float) -> dict[str, float]:
        return more | look.range(estimate, limit).model_dump()

    confusion, names = look.confusion(blind), list(design.scale.values)
    goal = None
    if design.goal and design.accuracy_change is not None:
        change = shown(look.accuracy_change(), -design.goal.limit, judge=design.accuracy_change)
        asked = {name: getattr(design.goal, name) for name in ("kind", "limit", "baseline")}
        goal = asked | {"accuracy_change": change}
    return {
        "round": look.number,
        "labels": len(look.truth),
        "confidence": 1 - look.delta,
        "chosen": design.chosen,
        "weights": design.weights,
        "goal": goal,
        "confusion": {
            judge: dict(zip(names, shares.tolist(), strict=True))
            for judge, shares in zip((*names, "unscored"), confusion, strict=True)
        },
        "kappa": statistics.kappa(confusion[:-1]) if confusion[:-1].any() else None,
        "bias": {
            action: shown(look.bias(action)) for action in look.sample.answers["action"].unique()
        },
        "controller_loss": shown(look.loss(CONTROLLER), judge=design.controller_loss),
        "loss": {
            action: shown(look.loss(action), judge=loss) for action, loss in design.losses.items()
        },
        "gain": {
            rival: shown(look.gain(rival), 0, judge=design.losses[rival] - design.controller_loss)
            for rival in design.rivals
        },
    }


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
    now = f"decides {today.rerouted:.0%} of the rows differently"
    if was != today.chosen and today.rerouted <= _REFITTED:
        now = "is of another kind"
    if finished and look.survives() is False:
        return (
            f"The audit overturned the verdict: {_finding(look)}. The controller has been chosen again "
            f"since, and {now}; no audit vouches for that one."
        )
    found = f" Of the earlier one: {_finding(look)}." if finished else ""
    return f"The audit is of an earlier controller. Today's, chosen again with any labels, {now}.{found}"


def _finding(look: Look) -> str:
    design, survives = look.sample.design, look.survives()
    if design.goal and design.scale is RISK:
        return "its goal is set in accuracy and money, which no label of risk can move"
    if design.goal:
        change = look.range(look.accuracy_change(), -design.goal.limit)
        value, low, high = (100 * end for _, end in change)
        ends = f" ({low:+.1f} to {high:+.1f})" * (high - low > 0.05)
        quality = "the share of answers as good as today's" if design.compared else "accuracy"
        figure = (
            f"by the audit's labels, {quality} on these rows changes by {value:+.1f} points{ends} "
            f"against always {design.goal.baseline}"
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
    return family.replace("@", " ") if family.startswith("always@") else "the controller"
