"""judges.json in words and tables, for the terminal and the report alike."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from regime.audit.judge_comparison import is_cheaper
from regime.audit.scoreboard import ActionBias, JudgeScore, Mistake, Scoreboard, Shortfall
from regime.report import units
from regime.report.sentences import listed
from regime.report.tables import Table
from regime.report.units import ABSENT

_MOST_NAMED = 3  # judges in one sentence
_PARTS = {
    "model": "model",
    "prompt": "prompt",
    "rubric": "rubric",
    "image_rubric": "rubric",
    "rubric_is_added": "rubric",
    "settings": "settings",
}


class MistakeInWords(NamedTuple):
    heading: str
    parts: list[tuple[str, str]]  # each a caption and a user's text


def name(board: Scoreboard, judge: JudgeScore) -> str:
    """Return the judge's name, with its id if another has the same name."""
    namesakes = Counter(each.name for each in board.judges)[judge.name]
    return judge.name if namesakes == 1 else f"{judge.name} [{judge.id}]"


def headline(board: Scoreboard) -> str:
    """Say which judge to use, and why."""
    recommended = board.recommended
    if recommended is None:
        return f"No {board.role} can be scored yet: that needs blind labels of a sample."
    choice = board.judge(recommended.judge)
    chosen = name(board, choice)
    leader = board.judge(recommended.leader)
    if sum(not judge.missing for judge in board.judges) == 1:
        others = f"There is no other {board.role} to compare it with."
        if len(board.judges) > 1:
            others = f"No other {board.role} has been asked about every labelled answer."
        return (
            f"{_capital(chosen, choice)} agrees with the labels on {_agreement(choice)} of answers. "
            f"{others}"
        )
    advice = f"Keep {chosen}" if choice.in_use else f"Use {chosen}"
    if choice is not leader:
        assert choice.shortfall
        return (
            f"{advice}: it costs {_cost(choice)} for 1,000 answers where {name(board, leader)} costs "
            f"{_cost(leader)}, and is at most {_bound(choice.shortfall)} points worse."
        )
    if recommended.passed_over:
        cheaper = name(board, board.judge(recommended.passed_over))
        return f"{advice} for now: the labels cannot tell whether {cheaper}, which costs less, is as good."
    if not (choice.in_use or recommended.beats_in_use):
        in_use = name(board, board.in_use)
        return f"{advice} for now: it leads, but the labels cannot tell that it is better than {in_use}."
    if recommended.may_be_better:
        return f"{advice} for now: no other is right more often, but the labels cannot tell which is best."
    return f"{advice}: no other agrees with the labels more often."


def remarks(board: Scoreboard, study: str) -> Iterator[str]:
    """Yield what the labels leave open, and what each cheaper judge may lose."""
    recommended = board.recommended
    if recommended is None:
        return
    choice = board.judge(recommended.judge)
    in_use = board.in_use
    if in_use.shortfall and in_use.shortfall.estimate > 0 and not choice.in_use:
        yield (
            f"Its agreement is {100 * in_use.shortfall.estimate:.1f} points above that of "
            f"{name(board, in_use)}, which is in use."
        )
    if recommended.may_be_better:
        rivals = _any_of([name(board, board.judge(rival)) for rival in recommended.may_be_better])
        yield (
            f"For all that {units.counted(board.labelled, 'label')} can show, {rivals} may be more "
            f"than {100 * recommended.tolerance:g} points better than {name(board, choice)}."
        )
    for judge in board.judges:
        if judge.shortfall and is_cheaper(judge, choice):
            yield _of_cheaper(board, judge, choice)
    if differences := _differences(choice, in_use):
        yield _how_to_change(board, study, differences)
    if recommended.may_be_better and not board.all_drawn:
        yield f"To add labels: regime audit sample {study}{board.option} --size 100"


def _how_to_change(board: Scoreboard, study: str, differences: Sequence[str]) -> str:
    """Say which settings to edit in order to switch to the recommended judge."""
    places = {
        "model": "judge.model in params.yaml",
        "settings": "its entry in params.yaml",
        "rubric": "judge.rubric in params.yaml",
        "prompt": "its template in prompts/",
    }
    if board.option:  # the study's second judge
        places["model"] = f"studies.{study}.models.judge in params.yaml"
        places["rubric"] = "judge.risk_rubric in params.yaml"
    if "model" in differences:  # whose entry brings its settings
        differences = [part for part in differences if part != "settings"]
    to_set = " and ".join(places[part] for part in differences)
    return f"To use the recommended {board.role}, set {to_set}. Every label is kept."


def _of_cheaper(board: Scoreboard, judge: JudgeScore, choice: JudgeScore) -> str:
    """Say what a judge that is cheaper than the recommended one saves, and what it may lose."""
    assert judge.shortfall
    share = (judge.dollars_a_thousand or 0) / (choice.dollars_a_thousand or 1)
    sentence = (
        f"{name(board, judge)} costs {units.bill_change(share)}, and may be up to "
        f"{_bound(judge.shortfall)} points worse."
    )
    if judge.shortfall.labels_needed and not judge.missing:
        sentence += (
            f" About {judge.shortfall.labels_needed:,} more labels could show that it loses little."
        )
    return sentence


def scores(board: Scoreboard) -> Table:
    """Tabulate each judge's agreement with the labels, unusable replies, cost and mistakes."""
    header = [
        board.role,
        "agreement",
        "worse by at most",
        "unusable",
        "1,000 answers cost",
        "wrong",
    ]
    rows = [header]
    for judge in board.judges:
        rows.append(
            [
                name(board, judge) + _marks(board, judge),
                _agreement(judge),
                _worse_by(board, judge),
                f"{judge.unusable:,} of {judge.scored:,}",
                _cost(judge),
                f"{len(judge.mistakes):,}",
            ]
        )
    return rows


def biases(board: Scoreboard) -> Table:
    """Tabulate each judge's bias on each action, whichever way round is narrower."""
    actions = list(board.judges[0].biases)
    rows = [["bias, in points", *actions]]
    for judge in board.judges:
        rows.append([name(board, judge), *(_bias(judge.biases[action]) for action in actions)])
    if len(actions) > len(board.judges):
        return [list(column) for column in zip(*rows, strict=True)]
    return rows


def notes(board: Scoreboard) -> Iterator[str]:
    """Yield what the figures rest on, and all that they leave out."""
    if board.labelled:
        yield (
            f"From blind labels of {units.counted(board.labelled, 'answer')} to "
            f"{units.counted(board.questions, 'question')}, weighted by their chances of being drawn. "
            f"Intervals and bounds are at 95%, and a bound is against the recommended {board.role}. "
            "An unusable reply counts as a disagreement. A bias above 0 is harsher than the labels."
        )
    if board.listed_only:
        yield (
            f"Labels from review or from outside the sample ({board.listed_only:,}) "
            "show mistakes, but enter no other figure."
        )
    if board.stale:
        yield f"Labels of answers that have since changed ({board.stale:,}) are not used."
    if board.unscored:
        yield f"Not listed, for having graded no labelled answer: {', '.join(board.unscored)}."
    in_use = board.in_use
    for judge in board.judges:
        if judge.missing:
            yield (
                f"{name(board, judge)} was not asked about {judge.missing:,} of the labelled answers, so "
                "it cannot be recommended. Name its model and rubric again, to ask about those."
            )
        if judge.name == in_use.name and (parts := _differences(judge, in_use)):
            yield f"{name(board, judge)} differs from the one in use in its {' and '.join(parts)}."


def mistake_in_words(board: Scoreboard, mistake: Mistake) -> MistakeInWords:
    answer = board.answers[mistake.key]
    grade = f"said {mistake.grade}" if mistake.grade else "gave no usable reply"
    heading = (
        f"Question {answer.id}, answered by {', '.join(answer.actions)}: "
        f"the {board.role} {grade}; labelled {', '.join(answer.labels)}"
    )
    if not answer.estimates:
        heading += " (in no estimate)"
    parts = [("question", answer.question), ("answer", answer.answer)]
    parts.append(("its reason", mistake.reason))
    parts += [("note", note) for note in answer.notes]
    return MistakeInWords(heading, [(caption, text) for caption, text in parts if text])


def _marks(board: Scoreboard, judge: JudgeScore) -> str:
    marks = []
    if judge.in_use:
        marks.append("in use")
    if board.recommended and board.recommended.judge == judge.id and len(board.judges) > 1:
        marks.append("recommended")
    return f" ({', '.join(marks)})" if marks else ""


def _capital(text: str, judge: JudgeScore) -> str:
    """Begin a sentence with the judge's name, which keeps its case if it is a model's."""
    return text if judge.setup else units.capitalised(text)


def _agreement(judge: JudgeScore) -> str:
    if judge.agreement is None:
        return ABSENT
    return units.interval(judge.agreement, units.accuracy)


def _worse_by(board: Scoreboard, judge: JudgeScore) -> str:
    if not (judge.shortfall and board.recommended) or board.recommended.judge == judge.id:
        return ABSENT
    return f"{_bound(judge.shortfall)} points"


def _bound(shortfall: Shortfall) -> str:
    """Spell the most that a judge may be worse, in points, rounded up so that it stays a bound."""
    return units.number(math.ceil(1000 * shortfall.at_most) / 10, 1)


def _cost(judge: JudgeScore) -> str:
    if judge.dollars_a_thousand is not None:
        return units.dollars(judge.dollars_a_thousand)
    return "unpriced" if judge.setup and judge.scored else "not known"


def _bias(of_action: ActionBias) -> str:
    if of_action.bias:
        return units.interval(of_action.bias, units.points)
    if not of_action.labelled:
        return "no labels"
    if of_action.graded < of_action.labelled:
        return f"too few grades ({of_action.graded})"
    return f"too few labels ({of_action.labelled})"


def _differences(judge: JudgeScore, other: JudgeScore) -> list[str]:
    """Name the parts of two judges' set-ups that differ. Empty if either set-up is unknown."""
    if not (judge.setup and other.setup):
        return []
    differing = (
        part
        for field, part in _PARTS.items()
        if getattr(judge.setup, field) != getattr(other.setup, field)
    )
    return list(dict.fromkeys(differing))


def _any_of(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED + 1:
        names = [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} others"]
    return listed(names, "or")
