"""Every action and probe on every question, one model at a time."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pandera.pandas as pa

from regime.errors import InputError
from regime.llm import logged
from regime.llm.client import Client, Trial
from regime.llm.conversations import images
from regime.llm.prompts import Prompts
from regime.llm.questions import Question
from regime.llm.requests import Request
from regime.llm.settings import Plan
from regime.llm.spending import usage
from regime.models.dialect import NEUTRAL, TOKEN_LIMITS
from regime.runtime import replies
from regime.runtime.endpoints import token_counts
from regime.runtime.scoring import Scorer, mostly_json, parse, score
from regime.runtime.signals import parsed

Row = dict[str, Any]

# Black, 224 × 224. A file, because encoders differ and its bytes are in the cache's keys.
_BLANK = Path(__file__).with_name("blank.png")
_SAMPLES = {"n": 10, "temperature": 0.7, "top_p": 0.95, "top_k": 50}
_ALTERNATIVES = 5  # a margin needs two, and the twenty of the paper would swell a long answer
_OUR_SETTINGS = ("temperature", "seed", *NEUTRAL)

GENERATIONS = pa.DataFrameSchema(
    {
        "id": pa.Column(str),
        "source": pa.Column(str),
        "reply": pa.Column(str),  # the chat completion, as JSON
        "rejected": pa.Column(nullable=True),  # the server's reason
        "answer": pa.Column(nullable=True),  # of an action; null if it could not be parsed
        # Null for a probe, and if a grader decides.
        "correct": pa.Column(float, pa.Check.between(0, 1), nullable=True),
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
        self._logged = logged.standing(questions, plan)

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
            got = self._client.ask_json(requests, description)
            self._record(calls, self._finished(calls, requests, got))
            if self._plan.answered_by in sources:
                self._record_logged(self._plan.answered_by)
            if any(self._rows.values()):  # before the next model is paid
                _stop_if_too_many_failed(self._frame(), self._plan)
        _stop_if_nothing_matches(self._frame(), self._questions, self._plan)
        return self._frame()

    def stored(self) -> pd.DataFrame | None:
        """Return the generations that need no model, as they are cached or logged, if any."""
        for sources in self._rounds():
            calls, requests, _ = self._round(sources)
            self._record(calls, self._client.cached(requests))
            if self._plan.answered_by in sources:
                self._record_logged(self._plan.answered_by)
        return self._frame() if any(self._rows.values()) else None

    def _finished(
        self, calls: Sequence[tuple[Question, str]], requests: Sequence[Request], got: list[str]
    ) -> list[str]:
        """A gateway sets no token limit, so ours must not make a model look worse than it is.

        An answer that it cut off is asked for again with none, or else marked as `limited`.
        """
        plan = self._plan
        cut = [
            at
            for at, (q, source) in enumerate(calls)
            if source in plan.answering and not plan.is_benchmark and _cut_off(got[at])
            if not {*json.loads(q.fields or "{}"), *requests[at].model.options} & {*TOKEN_LIMITS}
        ]
        for at in cut:
            got[at] = json.dumps(json.loads(got[at]) | {"limited": True})
        if cut and plan.asks_again:
            again = [requests[at] for at in cut]
            again = [replace(own, sampling=own.sampling | {"max_tokens": None}) for own in again]
            whole = self._client.ask_json(again, f"{calls[cut[0]][1]}, with no token limit")
            for at, reply in zip(cut, whole, strict=True):
                got[at] = got[at] if replies.rejection(json.loads(reply)) else reply
        return got

    def _record_logged(self, action: str) -> None:
        for q in self._questions:
            if reply := self._logged.get(q.id):
                known = (
                    row for name, row in self._rows[q.id].items() if name in self._plan.answerers
                )
                read = [token_counts(usage(json.loads(row["reply"])))[0] for row in known]
                whole = logged.with_counts(reply, self._request(action, q).size, read)
                self._record([(q, action)], [whole])

    def _record(self, calls: Sequence[tuple[Question, str]], got: Sequence[str | None]) -> None:
        for (question, source), reply in zip(calls, got, strict=True):
            if reply:
                self._rows[question.id][source] = _row(question, source, reply, self._plan)

    def _frame(self) -> pd.DataFrame:
        rows = [row for own in self._rows.values() for row in own.values()]
        return pd.DataFrame(rows).astype({"correct": float})

    def _rounds(self) -> Sequence[tuple[str, ...]]:
        """Each needs only the replies of earlier ones. `context` is the first call of retrieve."""
        first, *others = self._plan.answerers
        after = ["retrieve"] * self._plan.retrieves + ["verify_direct"]
        return [(first, "context", "samples", "blind"), (*after,), *zip(others), ("verify_defer",)]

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
        if source == plan.answered_by and question.id in self._logged:
            return False
        needs = {probe: plan.checked_by(probe) for probe in ("verify_direct", "verify_defer")}
        needs |= {"retrieve": "context"} if plan.retrieves and not question.context else {}
        if source in needs and needs[source] not in known:
            return False
        if source == "context":
            return plan.retrieves and not question.context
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
    template = plan.answer_template
    sampling: dict[str, Any] = {"max_tokens": plan.answer_tokens}
    if source in plan.answering:
        sampling = _settings(
            q, sampling | ({"top_logprobs": _ALTERNATIVES} if plan.candidates else {})
        )
    if source == "context":
        template, sampling = "context", {"max_tokens": plan.tokens.context}
    elif source == "retrieve" and plan.retrieves:
        values["context"] = q.context or said("context")
    elif source in ("verify_direct", "verify_defer"):
        words = said(plan.checked_by(source))
        values["answer"] = parse(words, plan.matching, q.choices) or words
        template, sampling = "verify", {"max_tokens": 2}
    elif source in ("samples", "blind"):
        sampling = {"max_tokens": plan.tokens.probe} | (_SAMPLES if source == "samples" else {})
    if plan.candidates and not plan.retrieves:  # then the context is every model's
        values["context"] = q.context
    if q.tools and (template in ("ask", "answer") or not q.messages):
        sampling["tools"] = json.loads(q.tools)
    if q.messages and template in ("ask", "answer"):
        messages = _conversation(q, values["context"], blind=source == "blind")
        return Request(plan.model_of(source), "", messages=messages, sampling=sampling)
    image = raw / q.image if q.image else None
    return Request(
        model=plan.model_of(source),
        prompt=prompts.render(template, **values),
        system="" if template == "ask" else prompts.render("system", **values),
        image=_BLANK if source == "blind" else image,
        sampling=sampling,
    )


def _settings(q: Question, ours: dict[str, Any]) -> dict[str, Any]:
    """The question's own win. One that was logged goes as it was, but for logprobs and a limit."""
    own = json.loads(q.fields or "{}")
    unset = [*_OUR_SETTINGS] * q.logged + ["max_tokens"] * ("max_completion_tokens" in own)
    return ours | dict.fromkeys(unset) | own


def _conversation(q: Question, context: str, *, blind: bool) -> list[dict[str, Any]]:
    """Its messages: with any context before the user's last, and for `blind` with black images."""
    messages = q.conversation
    for part in images(messages) if blind else ():
        black = base64.b64encode(_BLANK.read_bytes()).decode()
        part["image_url"] = {"url": f"data:image/png;base64,{black}"}
    for message in [own for own in messages if context and own["role"] == "user"][-1:]:
        said, given = f"Context: {context}\n\n", message["content"] or ""
        whole = isinstance(given, str)
        message["content"] = said + given if whole else [{"type": "text", "text": said}, *given]
    return messages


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


def agreement_scorer(generations: pd.DataFrame, plan: Plan) -> Scorer:
    """By which two models' answers agree. Under a grader, that depends on what they wrote."""
    if plan.grader and mostly_json(answers(generations, plan)["answer"].dropna()):
        return "json"
    return plan.matching


def _row(question: Question, source: str, text: str, plan: Plan) -> Row:
    reply, answer, correct = json.loads(text), None, None
    if source in plan.answering and not replies.rejection(reply):
        choice = reply["choices"][0]
        if plan.grader:  # the judge stage grades it, unless there is nothing to grade
            answer = replies.answer_or_refusal(choice).strip() or None
            correct = None if answer else 0.0
        else:
            parser = partial(parse, scorer=plan.matching, choices=question.choices)
            answer = parsed(choice, parser)
            correct = score(
                replies.answer(choice), question.answers, plan.matching, question.choices
            )
    return {
        "id": question.id,
        "source": source,
        "reply": text,
        "rejected": replies.rejection(reply),
        "answer": answer,
        "correct": correct,
    }


def _cut_off(reply: str) -> bool:
    return any(own["finish_reason"] == "length" for own in json.loads(reply).get("choices", ()))


def _stop_if_nothing_matches(
    generations: pd.DataFrame, questions: Sequence[Question], plan: Plan
) -> None:
    """Then the scorer does not suit the references, and every figure would be of that."""
    given = answers(generations, plan)
    given = given[given["source"] != plan.answered_by]  # which may be the references themselves
    if plan.grader or given.empty or given["correct"].any():
        return
    row = given.iloc[-1]
    wanted = next(q.answers[0] for q in questions if q.id == row["id"])
    said = replies.answer(json.loads(row["reply"])["choices"][0])
    numeric = plan.scorer != "number" and all(parse(q.answers[0], "number") for q in questions)
    raise InputError(
        f"no candidate ever matches the references by `scorer: {plan.scorer}`. On question "
        f"{row['id']}, {row['source']} said {said[-200:]!r}, and the reference is {wanted[-200:]!r}. "
        f"Use {'`scorer: number` to compare the last numbers, or ' * numeric}"
        "`scorer: {grader: MODEL}` to have a model read them"
    )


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
