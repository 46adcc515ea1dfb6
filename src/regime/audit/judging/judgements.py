"""The table of judged answers, which an audit reads and corrects.

A row's `kind` names its scale, and so the column of the outcome table that its `value` decides.
Where a study has both kinds, the one that comes first is audited by default.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa

from regime.audit.judging.comparer import BY_LENGTH, BY_PLACE
from regime.audit.judging.judge import COMPARER, Answered, Form, Judge, Judgement
from regime.audit.judging.pairwise_scores import with_grades
from regime.audit.scale import AS_GOOD, CORRECT, RISK, SCALES, Scale
from regime.errors import InputError
from regime.generation.client import Client
from regime.generation.questions import Question
from regime.generation.settings import StudyPlan
from regime.runtime import replies
from regime.runtime.names import ABSTAIN, TEXT
from regime.runtime.pairwise import BETTER_GRADE
from regime.runtime.scoring import canonical
from regime.table.columns import Columns

_LABELS = [label for scale in SCALES.values() for label in scale.values]
_TEXT = ("id", "action", "kind", "question", "image", "reference", "answer")
_TEXT_OF_JUDGE = ("claim", "label", "reply")  # its claim is the grader's reason
_SHARES = ("value", "correct", *(f"p_{label}" for label in _LABELS))

# Text that does not apply is empty. An unscored answer has no label and no value. Beside a risk,
# `correct` is the answer's correctness.
JUDGEMENTS = pa.DataFrameSchema(
    {
        **{name: pa.Column(str) for name in (*_TEXT, *_TEXT_OF_JUDGE)},
        "kind": pa.Column(str, pa.Check.isin(list(SCALES))),
        "label": pa.Column(str, pa.Check.isin({*_LABELS, *AS_GOOD.values, ""})),
        **{name: pa.Column(float, pa.Check.between(0, 1), nullable=True) for name in _SHARES},
        "value": pa.Column(float, pa.Check.between(0, BETTER_GRADE), nullable=True),
    },
    unique=["id", "action", "kind"],
    strict=True,
)

_QUOTED_CHARACTERS = 200  # of an unusable reply, in an error


def judgements_frame(rows: Iterable[Mapping[str, Any]] | pd.DataFrame = ()) -> pd.DataFrame:
    """Return these rows with every column of JUDGEMENTS, in its type."""
    texts = [*_TEXT, *_TEXT_OF_JUDGE]
    frame = pd.DataFrame(rows).reindex(columns=[*texts, *_SHARES])
    text = {name: frame[name].astype("string").fillna("").astype(str) for name in texts}
    return frame.astype(dict.fromkeys(_SHARES, float)).assign(**text)


def to_judge(
    judge: Judge, questions: Sequence[Question], answers: pd.DataFrame, raw: Path, plan: StudyPlan
) -> tuple[list[Any], list[Answered]]:
    """Return the rows of `answers` that this judge must see, and each as it is shown.

    A grader sees no empty answer, which is wrong, and under `against` none that equals today's.
    It is shown a question's equal answers in one spelling, so that they are paid for once.
    """
    by_id = {question.id: question for question in questions}
    if judge.grades:
        answers = answers.dropna(subset="answer")
    rows = list(answers.itertuples())
    today = {}
    if judge.grades and plan.against:
        today = {row.id: row.answer for row in rows if row.source == plan.against}
        rows = [row for row in rows if row.id in today]
        rows = [row for row in rows if canonical(row.answer) != canonical(today[row.id])]
    first_spellings: dict[tuple[str, str], str] = {}
    items = []
    for row in rows:
        shown = _answer(row)
        if judge.grades:
            shown = first_spellings.setdefault((row.id, canonical(shown)), shown)
        items.append(answered(judge.form, by_id[row.id], shown, raw, today.get(row.id, "")))
    return rows, items


def by_model(
    judge: Judge,
    questions: Sequence[Question],
    answers: pd.DataFrame,
    raw: Path,
    client: Client,
    plan: StudyPlan,
) -> pd.DataFrame:
    """Ask the judge about the generations in `answers`, and return a row for each that it saw."""
    form = judge.form
    by_id = {question.id: question for question in questions}
    rows, items = to_judge(judge, questions, answers, raw, plan)
    judgements = judge.ask(items, client)
    _require_usable(judgements, form, plan.max_unparsed)
    return judgements_frame(
        {
            "id": row.id,
            "action": row.source,
            "kind": judge.scale.name,
            "question": _posed(form, by_id[row.id]),
            "image": by_id[row.id].image,
            "reference": item.today or "\nor: ".join(item.references),
            "answer": _answer(row),
            "correct": row.correct,
            "claim": judgement.reason,
            "label": judgement.label,
            "value": judge.scale.values.get(judgement.label),
            "reply": judgement.reply or judgement.reason,
            **{f"p_{label}": chance for label, chance in judgement.chances.items()},
        }
        for row, item, judgement in zip(rows, items, judgements, strict=True)
    )


def _require_usable(judgements: Sequence[Judgement], form: Form, max_unparsed: float) -> None:
    """Raise InputError if more than the share `max_unparsed` of the judgements have no label."""
    unusable = [judgement for judgement in judgements if not judgement.label]
    if len(unusable) <= max_unparsed * len(judgements):
        return
    what = "comparison" if form is COMPARER else form.label
    first = unusable[0]
    raise InputError(
        f"{len(unusable)} of the {form.scale.judge}'s {len(judgements)} {what}s are unusable, "
        f"over max_unparsed ({max_unparsed:g}). For the first, {first.reason}: "
        f"{first.reply[:_QUOTED_CHARACTERS]!r}. Replies are cached: to ask a mended model again, "
        "give it a new `revision`"
    )


def answered(form: Form, question: Question, answer: str, raw: Path, today: str = "") -> Answered:
    """Return an answer to a study's question, with as much of the question as this form may see."""
    image = raw / question.image if question.image else None
    if not form.sees_references:
        return Answered(question.question, answer, (), image)
    request = {"tools": json.loads(question.tools or "[]"), **json.loads(question.fields or "{}")}
    asked = question.conversation or _posed(form, question)
    return Answered(asked, answer, question.answers, image, today, terms_of(request))


def terms_of(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request's tools and response format, which a grader is shown too."""
    names = ("tools", "functions", "tool_choice", "response_format")
    return {name: request[name] for name in names if request.get(name)}


def biases(judgements: pd.DataFrame, against: str | None) -> list[str]:
    """Return a warning if the comparer's taste for a place or a length decided any grade."""
    reasons = judgements["claim"][judgements["kind"] == CORRECT.name]
    # The stored table records these causes only at the start of the reason.
    place = int(reasons.str.startswith(BY_PLACE).sum())
    length = int(reasons.str.startswith(BY_LENGTH).sum())
    if not (against and place + length):
        return []
    return [
        f"Of {len(reasons):,} answers that differ from {against}'s, the grader chose by place on "
        f"{place:,} and by length on {length:,}. Those count as worse, so a better grader may find "
        "a larger saving."
    ]


def _posed(form: Form, question: Question) -> str:
    """Return the question as this form is shown it: a grader also sees its context and options."""
    if not form.sees_references:
        return question.question
    context = f"Context: {question.context}\n\n" if question.context else ""
    options = f"\nThe options are: {' / '.join(question.choices)}" if question.choices else ""
    return context + question.question + options


def _answer(generation: Any) -> str:
    """Return a generation's answer, or the reply's own words if no answer could be read in them."""
    if pd.notna(generation.answer):
        return str(generation.answer)
    return replies.text(json.loads(generation.reply)["choices"][0]).strip()


def of_table(table: pd.DataFrame, against: str | None = None) -> pd.DataFrame:
    """Return an outcome table's risks, and the grades of the answers that it holds, as judgements."""
    if against:
        table = with_grades(table, against)
    frames = [*_by_action(table, RISK, against), *_by_action(table, CORRECT, against)]
    frames = [frame for frame in frames if len(frame)]
    return judgements_frame(pd.concat(frames, ignore_index=True) if frames else ())


def _by_action(table: pd.DataFrame, scale: Scale, against: str | None) -> Iterator[pd.DataFrame]:
    """Yield the judgements of each action that has a column on this scale."""
    labelled_on = AS_GOOD if against and scale is CORRECT else scale
    labels = {value: label for label, value in labelled_on.values.items()}
    for action in Columns.parse(table.columns).actions:
        values = table.get(f"{action}.{scale.name}")
        if action == ABSTAIN or values is None:
            continue
        judged = pd.DataFrame(
            {
                "id": table["id"],
                "action": action,
                "kind": scale.name,
                "question": table.get(TEXT, ""),
                "answer": table.get(f"{action}.answer", ""),
                "correct": table[f"{action}.correct"] if scale is RISK else None,
                "value": values,
                "label": values.map(labels),
            }
        )
        if scale is CORRECT:  # with no answer to read, a grade stands
            judged["answer"] = _stripped(judged["answer"])
            today = table.get(f"{against}.answer", pd.Series("", table.index))
            judged["reference"] = _stripped(today)
            differs = judged["answer"].map(canonical) != judged["reference"].map(canonical)
            judged = judged[(judged["answer"] != "") & differs]
        yield judged


def _stripped(texts: pd.Series) -> pd.Series:
    return texts.astype("string").fillna("").str.strip()
