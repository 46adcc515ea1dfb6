"""Whether an answer is as good as today's, by a grader that may favour a place or a length.

It is shown both orders, and a longer answer once more, against today's repeated to its length.
The answer passes only if today's is never preferred. So a taste for a place, or for
long answers, can cost a saving but not earn one.
"""

from collections.abc import Sequence

from regime.audit.scale import Grade, Scale

BETTER = Scale(
    "better",
    "Which answer is better?",
    (Grade("first", "1", 1.0), Grade("second", "2", 0.0), Grade("neither", "3", 0.5)),
    "grader",
)
BY_PLACE = "The grader chose the same place in both orders."
BY_LENGTH = "It passed until today's answer was made as long."
_TODAYS_PLACE = ("second", "first", "second")  # in each showing


def showings(answer: str, today: str) -> list[tuple[str, str]]:
    """The first and second answer of each request to the grader. An equal answer needs none."""
    if answer.strip() == today.strip():
        return []
    shown = [(answer, today), (today, answer)]
    if len(answer) > len(today) > 0:
        shown.append((answer, "\n\n".join([today] * (len(answer) // len(today) + 1))))
    return shown


def outcome(said: Sequence[tuple[str, str]]) -> tuple[str, str]:
    """A grade and its reason, from the grader's choice and reason in each showing."""
    lost = [at for at, (chosen, _) in enumerate(said) if chosen == _TODAYS_PLACE[at]]
    if not lost:
        return "correct", said[0][1] if said else "The two answers are the same."
    taste = BY_LENGTH if lost[0] == 2 else BY_PLACE if said[0][0] == said[1][0] else ""
    return "incorrect", f"{taste} {said[lost[0]][1]}".strip()
