"""Every action and probe on every question, one model at a time."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa

from regime.errors import InputError
from regime.llm.client import Client, Trial
from regime.llm.prompts import Prompts
from regime.llm.questions import Question
from regime.llm.requests import Request
from regime.llm.settings import Plan
from regime.runtime import replies
from regime.runtime.scoring import is_correct, parse
from regime.runtime.signals import parsed

Row = dict[str, Any]

# Black, 224 × 224. A file, because encoders differ and its bytes are in the cache's keys.
_BLANK = Path(__file__).with_name("blank.png")
_SAMPLES = {"n": 10, "temperature": 0.7, "top_p": 0.95, "top_k": 50}
_ALTERNATIVES = 5  # a margin needs two, and the twenty of the paper would swell a long answer
# A round needs only the replies of earlier ones. `context` is the first call of retrieve.
_ROUNDS = (
    ("direct", "context", "samples", "blind"),
    ("retrieve", "verify_direct"),
    ("defer",),
    ("verify_defer",),
)

GENERATIONS = pa.DataFrameSchema(
    {
        "id": pa.Column(str),
        "source": pa.Column(str),
        "reply": pa.Column(str),  # the chat completion, as JSON
        "rejected": pa.Column(nullable=True),  # the server's reason
        "answer": pa.Column(nullable=True),  # of an action; null if it could not be parsed
        "correct": pa.Column(
            float, pa.Check.isin((0, 1)), nullable=True
        ),  # null for a probe, and if a grader decides
    },
    unique=["id", "source"],
    strict=True,
)


def generate(
    questions: Sequence[Question], plan: Plan, prompts: Prompts, raw: Path, client: Client
) -> pd.DataFrame:
    return Generation(questions, plan, prompts, raw, client).run()


class Generation:
    def __init__(
        self, questions: Sequence[Question], plan: Plan, prompts: Prompts, raw: Path, client: Client
    ) -> None:
        self._questions, self._plan, self._client = questions, plan, client
        self._prompts, self._raw = prompts, raw
        self._rows: dict[str, dict[str, Row]] = {question.id: {} for question in questions}

    def trials(self) -> list[tuple[Question, Trial]]:
        """One request to each model that has an address, before any batch is paid for."""
        tried: list[tuple[Question, Trial]] = []
        if not any(map(self._client.can_try, self._plan.answerers.values())):
            return tried
        for sources in self._rounds():
            calls, requests, description = self._round(sources)
            first = sources[0] in self._plan.answerers
            if first and (trial := self._client.trial(requests, description)):
                tried.append((calls[requests.index(trial.request)][0], trial))
            # What is known to be rejected must not be tried on the next model.
            self._record(calls, self._client.cached(requests))
        return tried

    def run(self) -> pd.DataFrame:
        self._rows = {question.id: {} for question in self._questions}
        for sources in self._rounds():
            calls, requests, description = self._round(sources)
            self._record(calls, self._client.ask_json(requests, description))
            if calls:  # before the next model is paid
                _stop_if_too_many_failed(self._frame(), self._plan)
        return self._frame()

    def _record(self, calls: Sequence[tuple[Question, str]], got: Sequence[str | None]) -> None:
        for (question, source), reply in zip(calls, got, strict=True):
            if reply:
                self._rows[question.id][source] = _row(question, source, reply, self._plan)

    def _frame(self) -> pd.DataFrame:
        rows = [row for own in self._rows.values() for row in own.values()]
        return pd.DataFrame(rows).astype({"correct": float})

    def _rounds(self) -> Sequence[tuple[str, ...]]:
        return [(name,) for name in self._plan.candidates] or _ROUNDS

    def _round(
        self, sources: Sequence[str]
    ) -> tuple[list[tuple[Question, str]], list[Request], str]:
        # A question's calls go out together, so the server can reuse its work on the image.
        calls = [
            (q, source) for q in self._questions for source in sources if self._wanted(source, q)
        ]
        requests = [self._request(source, question) for question, source in calls]
        return calls, requests, ", ".join(dict.fromkeys(source for _, source in calls))

    def _wanted(self, source: str, question: Question) -> bool:
        plan, known = self._plan, self._rows[question.id]
        if any(row["rejected"] for row in known.values()):
            return False
        needs = {"verify_direct": "direct", "verify_defer": "defer"}
        needs |= {} if plan.candidates or question.context else {"retrieve": "context"}
        if source in needs and needs[source] not in known:
            return False
        if source == "context":
            return "retrieve" in plan.actions and not question.context
        return source in plan.answering + plan.probes and bool(source != "blind" or question.image)

    def _request(self, source: str, q: Question) -> Request:
        def said(name: str) -> str:
            return replies.text(json.loads(self._rows[q.id][name]["reply"])["choices"][0]).strip()

        return request(source, q, self._plan, self._prompts, self._raw, said)


def request(
    source: str, q: Question, plan: Plan, prompts: Prompts, raw: Path, said: Callable[[str], str]
) -> Request:
    """`said` gives the text of an earlier source's reply to the question."""
    values: dict[str, Any] = {"question": q.question, "choices": q.choices, "context": ""}
    values["has_image"] = bool(q.image)
    # A grader can read a long answer, so the question need not ask for a short one.
    template = "ask" if plan.grader else "answer"
    sampling: dict[str, Any] = {"max_tokens": plan.tokens.answer}
    if plan.candidates:
        values["context"], sampling["top_logprobs"] = q.context, _ALTERNATIVES
    elif source == "context":
        template, sampling = "context", {"max_tokens": plan.tokens.context}
    elif source == "retrieve":
        values["context"] = q.context or said("context")
    elif source.startswith("verify_"):
        words = said(source.removeprefix("verify_"))
        values["answer"] = parse(words, plan.matching, q.choices) or words
        template, sampling = "verify", {"max_tokens": 2}
    elif source in ("samples", "blind"):
        sampling = {"max_tokens": plan.tokens.probe} | (_SAMPLES if source == "samples" else {})
    if q.tools:
        sampling["tools"] = json.loads(q.tools)
    if q.messages:
        return Request(plan.model_of(source), "", messages=q.conversation, sampling=sampling)
    image = raw / q.image if q.image else None
    return Request(
        model=plan.model_of(source),
        prompt=prompts.render(template, **values),
        system="" if template == "ask" else prompts.render("system", **values),
        image=_BLANK if source == "blind" else image,
        sampling=sampling,
    )


def shared_request(q: Question, plan: Plan, prompts: Prompts, raw: Path) -> dict[str, Any]:
    """The part of a question's request that every model got, so that it names none of them."""
    bodies = []
    for source in plan.answerers:
        asked = replace(request(source, q, plan, prompts, raw, str), image=None)
        bodies.append(asked.model.with_options(asked.body()))
    return {k: v for k, v in bodies[0].items() if all(body.get(k) == v for body in bodies)}


def kept(generations: pd.DataFrame) -> pd.DataFrame:
    """Without the questions for which any request was rejected: actions must share their rows."""
    return generations[~generations["id"].isin(generations["id"][generations["rejected"].notna()])]


def answers(generations: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """The actions' rows, for the questions that are kept."""
    usable = kept(generations)
    return usable[usable["source"].isin(plan.answering)]


def _row(question: Question, source: str, text: str, plan: Plan) -> Row:
    reply, answer, correct = json.loads(text), None, None
    if source in plan.answering and not replies.rejection(reply):
        choice = reply["choices"][0]
        if plan.grader:  # the judge stage grades it, unless there is nothing to grade
            answer = replies.answer_or_refusal(choice).strip() or None
            correct = None if answer else False
        else:
            parser = partial(parse, scorer=plan.matching, choices=question.choices)
            answer = parsed(choice, parser)
            correct = is_correct(parser(replies.answer(choice)), question.answers, plan.matching)
    return {
        "id": question.id,
        "source": source,
        "reply": text,
        "rejected": replies.rejection(reply),
        "answer": answer,
        "correct": correct,
    }


def _stop_if_too_many_failed(generations: pd.DataFrame, plan: Plan) -> None:
    usable, asked = kept(generations), generations["id"].nunique()
    dropped = asked - usable["id"].nunique()
    if dropped > plan.max_rejected * asked or usable.empty:
        raise InputError(
            f"the server rejected requests for {dropped} of {asked} questions, over max_rejected "
            f"({plan.max_rejected:g}). Its first reason: {generations['rejected'].dropna().iloc[0]}"
        )
    problems = []
    for action in plan.answering:
        own = usable[usable["source"] == action]
        unparsed = own[own["answer"].isna()]
        if len(unparsed) > plan.max_unparsed * len(own):
            example = json.loads(unparsed["reply"].iloc[0])["choices"][0]
            cut = ", cut off at tokens.answer" if example["finish_reason"] == "length" else ""
            problems.append(
                f"{len(unparsed)} of {len(own)} answers of {action} cannot be parsed, over "
                f"max_unparsed ({plan.max_unparsed:g}). The first{cut}: {replies.text(example)[:200]!r}"
            )
    if problems:
        raise InputError(*problems)
