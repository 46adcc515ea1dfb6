"""Runs every action and probe on every question, one model at a time."""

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
from regime.generation import logged
from regime.generation.client import Client, Trial
from regime.generation.conversations import images
from regime.generation.prompts import Prompts
from regime.generation.questions import Question
from regime.generation.requests import ModelRequest
from regime.generation.settings import StudyPlan
from regime.generation.spending import usage
from regime.models.dialect import NEUTRAL, TOKEN_LIMITS
from regime.runtime import replies
from regime.runtime.endpoints import token_counts
from regime.runtime.scoring import Scorer, mostly_json, parse, score
from regime.runtime.signals import parsed

Row = dict[str, Any]  # of GENERATIONS
_Call = tuple[Question, str]  # a question, and the source that is run on it

# Black, 224 × 224. A file, because encoders differ and its bytes are in the cache's keys.
_BLANK = Path(__file__).with_name("blank.png")
_SAMPLES = {"n": 10, "temperature": 0.7, "top_p": 0.95, "top_k": 50}  # of the probe `samples`
_VERIFY_TOKENS = 2  # enough for a yes or a no
_QUOTED = 200  # characters of an answer, in a message
_ALTERNATIVES = 5  # a margin needs two, and the twenty of the paper would swell a long answer
_OUR_SETTINGS = ("temperature", "seed", *NEUTRAL)  # a logged request goes without these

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
    questions: Sequence[Question], plan: StudyPlan, prompts: Prompts, raw: Path, client: Client
) -> pd.DataFrame:
    """Return a row of GENERATIONS for each call, asking the models for those that are not cached."""
    return Generation(questions, plan, prompts, raw, client).run()


class Generation:
    """A study's calls, made in rounds, since some of them quote earlier replies."""

    def __init__(
        self,
        questions: Sequence[Question],
        plan: StudyPlan,
        prompts: Prompts,
        raw: Path,
        client: Client,
    ) -> None:
        self._questions = questions
        self._plan = plan
        self._prompts = prompts
        self._raw = raw
        self._client = client
        # By question and source.
        self._rows: dict[str, dict[str, Row]] = {question.id: {} for question in questions}
        self._logged = logged.standing(questions, plan)

    def trials(self) -> list[tuple[Question, Trial]]:
        """Send one request to each model that has an address, before any batch is paid for."""
        tried: list[tuple[Question, Trial]] = []
        if not any(map(self._client.can_try, self._plan.answerers.values())):
            return tried
        for sources in self._rounds():
            calls, requests, description = self._round(sources)
            opens_a_model = sources[0] in self._plan.answerers
            trial = self._client.trial(requests, description) if opens_a_model else None
            if trial:
                question, _ = calls[requests.index(trial.request)]
                tried.append((question, trial))
            # What is known to be rejected must not be tried on the next model.
            self._record(calls, self._client.cached(requests))
        return tried

    def run(self) -> pd.DataFrame:
        """Make all the calls, and return their rows. Stops early if too many fail."""
        self._rows = {question.id: {} for question in self._questions}
        for sources in self._rounds():
            calls, requests, description = self._round(sources)
            texts = self._client.ask_json(requests, description)
            self._record(calls, self._finished(calls, requests, texts))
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
        self, calls: Sequence[_Call], requests: Sequence[ModelRequest], texts: list[str]
    ) -> list[str]:
        """Return the replies, having asked again for each answer that our token limit cut off.

        One that is not asked again, or is then rejected, is marked as `limited`. A gateway sets no
        token limit, so ours must not make a model look worse than it is. The paper's benchmarks are
        left alone.
        """
        if self._plan.is_benchmark:
            return texts
        cut = [
            position
            for position, (question, source) in enumerate(calls)
            if source in self._plan.answering
            and _cut_off(texts[position])
            and not _has_users_limit(question, requests[position])
        ]
        for position in cut:
            texts[position] = json.dumps(json.loads(texts[position]) | {"limited": True})
        if cut and self._plan.asks_again:
            _, source = calls[cut[0]]
            unlimited = [_without_limit(requests[position]) for position in cut]
            whole = self._client.ask_json(unlimited, f"{source}, with no token limit")
            for position, text in zip(cut, whole, strict=True):
                if not replies.rejection(json.loads(text)):
                    texts[position] = text
        return texts

    def _record_logged(self, action: str) -> None:
        """Record the replies that came with the study's file as this action's.

        Token counts are estimated where they lack them.
        """
        for question in self._questions:
            reply = self._logged.get(question.id)
            if not reply:
                continue
            input_tokens = [
                token_counts(usage(json.loads(row["reply"])))[0]
                for source, row in self._rows[question.id].items()
                if source in self._plan.answerers
            ]
            counted = logged.with_counts(reply, self._request(action, question).size, input_tokens)
            self._record([(question, action)], [counted])

    def _record(self, calls: Sequence[_Call], texts: Sequence[str | None]) -> None:
        """Store a row for each of these calls that has a reply."""
        for (question, source), reply in zip(calls, texts, strict=True):
            if reply:
                self._rows[question.id][source] = _row(question, source, reply, self._plan)

    def _frame(self) -> pd.DataFrame:
        rows = [row for by_source in self._rows.values() for row in by_source.values()]
        return pd.DataFrame(rows).astype({"correct": float})

    def _rounds(self) -> Sequence[tuple[str, ...]]:
        """Return the sources in rounds, each of one model and needing only earlier replies.

        `context` is the first call of retrieve.
        """
        first, *others = self._plan.answerers
        second = ("retrieve", "verify_direct") if self._plan.retrieves else ("verify_direct",)
        return [
            (first, "context", "samples", "blind"),
            second,
            *((model,) for model in others),
            ("verify_defer",),
        ]

    def _round(self, sources: Sequence[str]) -> tuple[list[_Call], list[ModelRequest], str]:
        """Return a round's calls, their requests, and its name for the progress bar."""
        # A question's calls go out together, so the server can reuse its work on the image.
        calls = [
            (question, source)
            for question in self._questions
            for source in sources
            if self._wanted(source, question)
        ]
        requests = [self._request(source, question) for question, source in calls]
        return calls, requests, ", ".join(dict.fromkeys(source for _, source in calls))

    def _wanted(self, source: str, question: Question) -> bool:
        """Whether this call is to be made, given the question's replies so far."""
        plan = self._plan
        so_far = self._rows[question.id]
        if any(row["rejected"] for row in so_far.values()):
            return False
        if source == plan.answered_by and question.id in self._logged:
            return False
        needs_context = plan.retrieves and not question.context
        if source == "context":
            return needs_context
        if source == "retrieve" and needs_context and "context" not in so_far:
            return False
        if source in ("verify_direct", "verify_defer") and plan.checked_by(source) not in so_far:
            return False
        if source == "blind" and not question.image:
            return False
        return source in plan.answering + plan.probes

    def _request(self, source: str, question: Question) -> ModelRequest:
        def reply_of(earlier_source: str) -> str:
            reply = json.loads(self._rows[question.id][earlier_source]["reply"])
            return replies.text(reply["choices"][0]).strip()

        return request(source, question, self._plan, self._prompts, self._raw, reply_of)


def request(
    source: str,
    question: Question,
    plan: StudyPlan,
    prompts: Prompts,
    raw: Path,
    reply_of: Callable[[str], str],
) -> ModelRequest:
    """Build a source's request. `reply_of` gives the text of an earlier source's reply."""
    values: dict[str, Any] = {
        "question": question.question,
        "choices": question.choices,
        "context": "",
        "has_image": bool(question.image),
    }
    template = plan.answer_template
    sampling = _sampling(source, question, plan)
    if source == "context":
        template = "context"
    elif source == "retrieve" and plan.retrieves:
        values["context"] = question.context or reply_of("context")
    elif source in ("verify_direct", "verify_defer"):
        words = reply_of(plan.checked_by(source))
        values["answer"] = parse(words, plan.matching, question.choices) or words
        template = "verify"
    if plan.candidates and not plan.retrieves:  # then the context is every model's
        values["context"] = question.context

    asks_for_an_answer = template in ("ask", "answer")
    if question.tools and (asks_for_an_answer or not question.messages):
        sampling["tools"] = json.loads(question.tools)
    if question.messages and asks_for_an_answer:
        messages = _conversation(question, values["context"], blind=source == "blind")
        return ModelRequest(plan.model_of(source), "", messages=messages, sampling=sampling)
    image = raw / question.image if question.image else None
    return ModelRequest(
        model=plan.model_of(source),
        prompt=prompts.render(template, **values),
        system="" if template == "ask" else prompts.render("system", **values),
        image=_BLANK if source == "blind" else image,
        sampling=sampling,
    )


def _sampling(source: str, question: Question, plan: StudyPlan) -> dict[str, Any]:
    """Return the token limit and other settings of a source's request."""
    if source == "context":
        return {"max_tokens": plan.tokens.context}
    if source in ("verify_direct", "verify_defer"):
        return {"max_tokens": _VERIFY_TOKENS}
    if source == "samples":
        return {"max_tokens": plan.tokens.probe, **_SAMPLES}
    if source == "blind":
        return {"max_tokens": plan.tokens.probe}
    ours: dict[str, Any] = {"max_tokens": plan.answer_tokens}
    if source not in plan.answering:
        return ours
    if plan.candidates:
        ours["top_logprobs"] = _ALTERNATIVES
    # The question's own settings win, and None leaves one of ours out.
    theirs = json.loads(question.fields or "{}")
    if question.logged:  # it goes as it was, but for logprobs and a limit
        ours |= dict.fromkeys(_OUR_SETTINGS)
    if "max_completion_tokens" in theirs:
        ours["max_tokens"] = None
    return ours | theirs


def _has_users_limit(question: Question, sent: ModelRequest) -> bool:
    """Whether the question or the model's entry sets a token limit, which holds in production too."""
    fields = {*json.loads(question.fields or "{}"), *sent.model.options}
    return not fields.isdisjoint(TOKEN_LIMITS)


def _without_limit(sent: ModelRequest) -> ModelRequest:
    return replace(sent, sampling=sent.sampling | {"max_tokens": None})


def _conversation(question: Question, context: str, *, blind: bool) -> list[dict[str, Any]]:
    """Return a question's messages, with any context before the user's last. `blind` blacks out images."""
    messages = question.conversation
    if blind:
        for part in images(messages):
            black = base64.b64encode(_BLANK.read_bytes()).decode()
            part["image_url"] = {"url": f"data:image/png;base64,{black}"}
    if not context:
        return messages
    from_user = [message for message in messages if message["role"] == "user"]
    if from_user:
        last = from_user[-1]
        preface = f"Context: {context}\n\n"
        content = last["content"] or ""
        if isinstance(content, str):
            last["content"] = preface + content
        else:
            last["content"] = [{"type": "text", "text": preface}, *content]
    return messages


def shared_request(
    question: Question, plan: StudyPlan, prompts: Prompts, raw: Path
) -> dict[str, Any]:
    """Return the fields of a question's request that were the same for every model.

    The result can then be shown without revealing which model gave an answer.
    """
    bodies = []
    for source in plan.answerers:
        asked = replace(request(source, question, plan, prompts, raw, str), image=None)
        bodies.append(asked.model.with_options(asked.body()))
    return {
        name: value
        for name, value in bodies[0].items()
        if all(body.get(name) == value for body in bodies)
    }


def kept(generations: pd.DataFrame) -> pd.DataFrame:
    """Drop the questions for which any request was rejected, since actions must share their rows."""
    rejected_ids = generations["id"][generations["rejected"].notna()]
    return generations[~generations["id"].isin(rejected_ids)]


def answers(generations: pd.DataFrame, plan: StudyPlan) -> pd.DataFrame:
    """Return the actions' rows, for the questions that are kept."""
    usable = kept(generations)
    return usable[usable["source"].isin(plan.answering)]


def agreement_scorer(generations: pd.DataFrame, plan: StudyPlan) -> Scorer:
    """Return the scorer by which two answers agree. Under a grader, it depends on what was written."""
    if plan.grader and mostly_json(answers(generations, plan)["answer"].dropna()):
        return "json"
    return plan.matching


def _row(question: Question, source: str, text: str, plan: StudyPlan) -> Row:
    """Return a call's row of GENERATIONS, with its answer and score if it is an action's."""
    reply = json.loads(text)
    answer = None
    correct = None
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
    choices = json.loads(reply).get("choices", ())
    return any(choice["finish_reason"] == "length" for choice in choices)


def _stop_if_nothing_matches(
    generations: pd.DataFrame, questions: Sequence[Question], plan: StudyPlan
) -> None:
    """Stop if no answer is ever right: the scorer then does not suit the references."""
    rows = answers(generations, plan)
    rows = rows[rows["source"] != plan.answered_by]  # which may be the references themselves
    if plan.grader or rows.empty or rows["correct"].any():
        return
    row = rows.iloc[-1]
    reference = next(question.answers[0] for question in questions if question.id == row["id"])
    answer = replies.answer(json.loads(row["reply"])["choices"][0])
    remedy = "`scorer: {grader: MODEL}` to have a model read them"
    first_references = (question.answers[0] for question in questions)
    if plan.scorer != "number" and all(parse(text, "number") for text in first_references):
        remedy = f"`scorer: number` to compare the last numbers, or {remedy}"
    raise InputError(
        f"no candidate ever matches the references by `scorer: {plan.scorer}`. On question "
        f"{row['id']}, {row['source']} said {answer[-_QUOTED:]!r}, and the reference is "
        f"{reference[-_QUOTED:]!r}. Use {remedy}"
    )


def _stop_if_too_many_failed(generations: pd.DataFrame, plan: StudyPlan) -> None:
    """Stop if more requests were rejected, or more answers unreadable, than the study allows."""
    usable = kept(generations)
    asked = generations["id"].nunique()
    dropped = asked - usable["id"].nunique()
    if dropped > plan.max_rejected * asked or usable.empty:
        raise InputError(
            f"the server rejected requests for {dropped} of {asked} questions, over max_rejected "
            f"({plan.max_rejected:g}). Its first reason: {generations['rejected'].dropna().iloc[0]}"
        )
    problems = []
    for action in plan.answering:
        rows = usable[usable["source"] == action]
        unparsed = rows[rows["answer"].isna()]
        if len(unparsed) > plan.max_unparsed * len(rows):
            example = json.loads(unparsed["reply"].iloc[0])["choices"][0]
            cut = ", cut off at tokens.answer" if example["finish_reason"] == "length" else ""
            problems.append(
                f"{len(unparsed)} of {len(rows)} answers of {action} cannot be parsed, over "
                f"max_unparsed ({plan.max_unparsed:g}). The first{cut}: {replies.text(example)[:_QUOTED]!r}"
            )
    if problems:
        raise InputError(*problems)
