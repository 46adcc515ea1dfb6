"""Whether an answer is worse than today's, as good or better, by a grader that may be biased.

*Today's* answer is that of the action which the others are compared with. A *showing* is one
request to the grader. It is shown both orders, and a longer answer once more, against today's
repeated to its length.

The answer is worse if today's is ever preferred, and better only if it is itself preferred every
time. So a taste for a place, or for long answers, can cost a saving but not earn one.
"""

from collections.abc import Sequence

from regime.audit.scale import Grade, Scale
from regime.runtime.scoring import canonical

BETTER = Scale(
    "better",
    "Which answer is better?",
    (Grade("first", "1", 1.0), Grade("second", "2", 0.0), Grade("neither", "3", 0.5)),
    "grader",
)
BY_PLACE = "The grader chose the same place in both orders."
BY_LENGTH = "It passed until today's answer was made as long."
_TODAYS_PLACE = ("second", "first", "second")  # in each showing
_PADDED = 2  # the showing in which today's is repeated


def showings(answer: str, today: str) -> list[tuple[str, str]]:
    """Return the first and second answer of each request to the grader. An equal answer needs none."""
    if canonical(answer) == canonical(today):
        return []
    shown = [(answer, today), (today, answer)]
    if len(answer) > len(today) > 0:
        copies = len(answer) // len(today) + 1
        shown.append((answer, "\n\n".join([today] * copies)))
    return shown


def outcome(choices: Sequence[tuple[str, str]]) -> tuple[str, str]:
    """Return a grade and its reason, from the grader's choice and reason in each showing."""
    if not choices:
        return "correct", "The two answers are the same."
    places = [place for place, _ in choices]
    reasons = [reason for _, reason in choices]
    lost = [showing for showing, place in enumerate(places) if place == _TODAYS_PLACE[showing]]
    if not lost:
        if "neither" in places:
            return "correct", reasons[places.index("neither")]
        return "better", reasons[0]
    reason = reasons[lost[0]]
    if lost[0] == _PADDED:
        reason = f"{BY_LENGTH} {reason}"
    elif places[0] == places[1]:
        reason = f"{BY_PLACE} {reason}"
    return "incorrect", reason.strip()
