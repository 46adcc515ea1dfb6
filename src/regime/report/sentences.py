"""What controllers, traffic and goals are called, wherever they are mentioned."""

from collections.abc import Iterable, Mapping

from regime.report import units
from regime.report.certificate import claim
from regime.report.documents.theory import ControllerOutline
from regime.report.documents.verdict import MeasuredController
from regime.runtime.pricing import Weights

_CLASS_NAMES = ("fixed action", "partition router", "instance-level model", "prior gate")
_POINT = 0.01  # of accuracy


def listed(names: Iterable[str], word: str = "and") -> str:
    """Join names as in "a, b and c"."""
    *others, last = names
    if not others:
        return last
    return f"{', '.join(others)} {word} {last}"


def class_name(level: int) -> str:
    return f"Π{level} {_CLASS_NAMES[level]}"


def controller_name(controller: ControllerOutline) -> str:
    """Name a controller in everyday words, such as "a learned cascade that reads small"."""
    if controller.is_fixed:
        return f"always {controller.action}"
    if controller.is_random_mix:
        actions = controller.family.partition("@")[2]  # the family is named mix@first+second
        if actions.count("+") == 1:  # with more, one is part of an action's own name
            actions = actions.replace("+", " and ")
        return f"a random mix of {actions}"
    method = "rule-based" if controller.level == 1 else "learned"
    name = f"a {method} router"
    if controller.needs:
        name = f"a {method} cascade that reads {listed(controller.needs)}"
    if controller.drawn:
        name += f", mixed at random with {controller.drawn.action}"
    return name


def family_name(controller: ControllerOutline) -> str:
    """Name a controller in the paper's terms: its class, and its family."""
    if controller.is_fixed:
        return f"always {controller.action}"
    kind = "Π0 random mix" if controller.is_random_mix else class_name(controller.level)
    return f"{kind} ({controller.family})"


def busiest_first(shares: Mapping[str, float]) -> dict[str, float]:
    """Return the shares of the actions that get any traffic, from the largest down."""
    actions = sorted(shares, key=lambda action: -shares[action])
    return {action: shares[action] for action in actions if shares[action]}


def rounded_shares(shares: Mapping[str, float]) -> dict[str, float]:
    """Return `busiest_first`, in whole percents that add up."""
    used = busiest_first(shares)
    if not used:
        return {}
    return dict(zip(used, units.in_whole_percents(list(used.values())), strict=True))


def destinations(shares: Mapping[str, float]) -> str:
    """Spell shares as they are, as in "70% to small and 30% to large"."""
    return listed(f"{units.percent(share)} to {action}" for action, share in shares.items())


def traffic(shares: Mapping[str, float]) -> str:
    """Say where requests go, in percentages that add up."""
    return destinations(rounded_shares(shares))


def asked(measured: MeasuredController) -> str:
    """Say what was asked for: the goal with all its constraints, or else the weights."""
    on_average = _asked_on_average(measured)
    further = [check for check in measured.certificate.checks if check.segment or check.seconds]
    if not further:
        return on_average
    return f"{on_average}, such that {claim(further, measured.quality)}"


def _asked_on_average(measured: MeasuredController) -> str:
    goal = measured.goal
    if not goal:
        weights = measured.weights._asdict().items()
        spelt = ", ".join(f"{name} {units.exact(weight)}" for name, weight in weights)
        return f"the least loss at weights {spelt}"
    quality = measured.quality
    limit = units.limit(goal.kind, goal.limit)
    if goal.kind == "budget":
        wanted = f"answers {quality.heading}" if quality.is_share else quality.heading
        return f"the most {wanted} within {limit} of {goal.baseline}'s bill"
    if quality.against == goal.baseline:
        return f"the least bill, with answers {quality.floor(goal.limit)}"
    return f"the least bill within {limit} of {goal.baseline}'s {quality}"


def worth_of_a_point(weights: Weights, money: units.CostFormat) -> str:
    """Spell the cost that weighs as much as one point of accuracy. The cost weight must not be 0."""
    return money.rate(_POINT * weights.correct / weights.cost)
