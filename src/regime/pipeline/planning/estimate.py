"""What a proposed study is likely to spend, and the cap that it gets."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from regime.audit.judging.judge import COMPARER, GRADER, Judge
from regime.audit.judging.judgements import answered
from regime.generation.questions import Question
from regime.generation.requests import BYTES_A_TOKEN
from regime.generation.settings import LONG_REPLY
from regime.models.conversation import Json
from regime.pipeline.planning.proposal import Proposal
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry, token_counts

_USUAL_ANSWER = 300  # tokens, where the file shows no answer
_USUAL_GRADE = 50  # tokens
_HEADROOM = 2  # the cap over the longest replies' bill, so that only a surprise reaches it
_LEAST_MAX_SPEND = 5  # dollars


class _ExpectedCall(NamedTuple):
    billed_to: str  # a candidate's key, or "grading"
    model: ModelEntry
    input_tokens: float
    output_tokens: float


def _is_priced(proposal: Proposal) -> bool:
    """Whether every model that the study calls has a price."""
    return all(model.price for model in proposal.study.used.values())


def max_spend(proposal: Proposal) -> int | None:
    """Return the study's cap in dollars, or None if a model has no price."""
    if not _is_priced(proposal):
        return None
    longest_bill = sum(bills(proposal, least_output_tokens=LONG_REPLY).values())
    return max(math.ceil(_HEADROOM * longest_bill), _LEAST_MAX_SPEND)


def bills(proposal: Proposal, least_output_tokens: int = 0) -> dict[str, float]:
    """Estimate the dollars for each candidate and for grading, if answers are as long as the file's."""
    dollars: dict[str, float] = defaultdict(float)
    for call in _expected_calls(proposal):
        usage = {
            "prompt_tokens": call.input_tokens,
            "completion_tokens": max(least_output_tokens, call.output_tokens),
        }
        dollars[call.billed_to] += call.model.cost(usage)
    return dict(dollars)


def _expected_calls(proposal: Proposal) -> Iterator[_ExpectedCall]:
    study = proposal.study
    grader = None
    if study.grader:
        grader = Judge(COMPARER if study.against else GRADER, study.grader)
    graded_answers = len(study.answerers)
    if study.against:
        graded_answers -= 1  # it is not compared with itself
    logged_replies = {entry.id: entry.reply for entry in proposal.reading.entries if entry.reply}

    for question in proposal.questions:
        reply = logged_replies.get(question.id)
        answer = _example_answer(question, reply)
        input_tokens, output_tokens = token_counts(reply and reply["usage"])
        if math.isnan(input_tokens + output_tokens):
            input_tokens = proposal.first_request(question).size / BYTES_A_TOKEN
            output_tokens = len(answer) / BYTES_A_TOKEN or _USUAL_ANSWER
        for key, model in study.answerers.items():
            is_in_file = key == study.answered_by and question.id in proposal.standing_replies
            if not is_in_file:
                yield _ExpectedCall(key, model, input_tokens, output_tokens)
        if grader:
            yield from _calls_to_grade(grader, question, len(answer)) * graded_answers


def _example_answer(question: Question, reply: Json | None) -> str:
    """Return the logged answer, or else the first reference, or else nothing."""
    if reply:
        return replies.answer(reply["choices"][0])
    return question.answers[0] if question.answers else ""


def _calls_to_grade(grader: Judge, question: Question, answer_length: int) -> list[_ExpectedCall]:
    """Return the calls that grade one answer of so many characters; if 0, of the usual length."""
    answer = "x" * (answer_length or _USUAL_ANSWER * BYTES_A_TOKEN)
    other_answer = answer.upper()  # equal answers would need no comparing
    requests = grader.requests(answered(grader.form, question, answer, Path(), other_answer))
    return [
        _ExpectedCall("grading", grader.model, request.size / BYTES_A_TOKEN, _USUAL_GRADE)
        for request in requests
    ]
