"""Turns a study's generations into the signals, costs and times of its outcome table."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime.arrays import Floats
from regime.errors import InputError
from regime.generation import logged
from regime.generation.cache import Cache
from regime.generation.generation import agreement_scorer, answers, kept
from regime.generation.questions import Question
from regime.generation.requests import digest
from regime.generation.settings import StudyPlan
from regime.generation.spending import usage
from regime.runtime import replies
from regime.runtime.embeddings import MODEL, embed
from regime.runtime.endpoints import token_counts
from regime.runtime.replies import Reply
from regime.runtime.scoring import parse
from regime.runtime.signals import (
    call_signals,
    cosines,
    message_signals,
    model_signals,
    question_signals,
    text_pairs,
)

FEATURES = pa.DataFrameSchema(
    {
        "id": pa.Column(str, unique=True),
        r"^(?!input\.|oracle\.|id$|group$)": pa.Column(
            float, nullable=True, regex=True, required=False
        ),
    }
)
_PAPERS_COSTS = {"direct": 1.0, "retrieve": 2.0, "defer": 2.3}


def features(
    questions: Sequence[Question],
    generations: pd.DataFrame,
    plan: StudyPlan,
    flagged: Sequence[str],
    cache: Cache,
) -> pd.DataFrame:
    """Return a row of signals, costs and times for each question that was not dropped.

    The rows are in the paper's order: by id, as text.
    """
    stored: dict[str, dict[str, str]] = {}  # each reply, by question and source
    for generated in kept(generations).itertuples():
        stored.setdefault(generated.id, {})[generated.source] = generated.reply

    has_chats = any(question.messages for question in questions)
    # A study that is unlike the paper's gets the signals that any model's reply has.
    is_general = bool(plan.candidates or has_chats or without_logprobs(generations, plan))
    scorer = agreement_scorer(generations, plan)
    answered = [question for question in questions if question.id in stored]
    rows: list[dict[str, Any]] = []
    pairs_by_row = []  # the texts whose similarity is a signal
    for question in sorted(answered, key=lambda question: question.id):
        calls = {source: json.loads(reply) for source, reply in stored[question.id].items()}
        parser = partial(parse, scorer=scorer, choices=question.choices)
        about = {"id": question.id, "group": question.group, "input.category": question.category}
        signals = _input_signals(question, has_chats)
        is_probed = any(name not in plan.answering for name in calls)
        if not plan.candidates or is_probed:
            signals |= call_signals(calls, parser, flagged)
        if is_general:
            signals |= model_signals({name: calls[name] for name in plan.answering}, parser)
        rows.append(about | signals | costs(calls, plan) | seconds(calls, plan))
        pairs = {}
        if plan.similarity:
            pairs = text_pairs(calls, parser, signals["input.text"], question.context)
        pairs_by_row.append(pairs)

    texts = {text for pairs in pairs_by_row for text in chain(*pairs.values()) if text}
    vectors = embed_all(texts, cache)
    table = pd.DataFrame(
        row | cosines(pairs, vectors.__getitem__)
        for row, pairs in zip(rows, pairs_by_row, strict=True)
    )
    idle = _idle_columns(table, is_general) + logged.lacking_signals(generations, plan)
    table = table.drop(columns=idle, errors="ignore")
    if "group" in table:  # a question with no group is a group of its own
        table["group"] = table["group"].mask(table["group"] == "", "id:" + table["id"])
    return table


def _input_signals(question: Question, as_chat: bool) -> dict[str, Any]:
    """Return the signals known before any call. Among chats, a lone question is read as one too."""
    if as_chat:
        alone = [{"role": "user", "content": question.question}]
        return message_signals(question.conversation or alone)
    return question_signals(question.question)


def _idle_columns(table: pd.DataFrame, is_general: bool) -> list[str]:
    """List the columns to drop since they say nothing, being empty or never varying."""
    idle = [name for name in ("group", "input.category") if not table[name].any()]
    idle += [name for name in table.filter(regex=r"\.seconds$") if not table[name].any()]
    if is_general:
        rare = table.filter(regex=r"\.(cut_off|tool_calls)$|^input\.turns$")
        idle += [*rare.columns[rare.nunique() <= 1], *table.columns[table.isna().all()]]
    return idle


def without_logprobs(generations: pd.DataFrame, plan: StudyPlan) -> list[str]:
    """Return the actions for which no reply has log-probabilities."""
    return [
        str(action)
        for action, rows in answers(generations, plan).groupby("source", sort=False)
        if not any(replies.tokens(json.loads(reply)["choices"][0]) for reply in rows["reply"])
    ]


def embed_all(texts: Iterable[str], store: Cache) -> dict[str, Floats]:
    """Return each text's embedding. The model is fetched only if the cache lacks one."""
    by_key = {digest([MODEL, text]): text for text in texts}
    known = store.get(by_key)
    try:
        for key in by_key.keys() - known.keys():
            known[key] = {"embedding": embed(by_key[key]).tolist()}
            store.put(key, known[key])
            store.flush(only_if_due=True)
    finally:
        store.close()
    return {text: np.array(known[key]["embedding"]) for key, text in by_key.items()}


def costs(calls: Mapping[str, Reply], plan: StudyPlan) -> dict[str, float]:
    """Return the cost of each source on one question: in dollars, in tokens, or as the study states."""
    if plan.in_dollars:
        dollars = {name: plan.model_of(name).cost(usage(reply)) for name, reply in calls.items()}
        cost = _by_source(dollars)
    elif plan.candidates and not plan.costs:
        cost = _by_source({name: _tokens(reply) for name, reply in calls.items()})
    else:
        cost = _stated(calls, plan)
    sources = plan.answering + plan.probes
    if unknown := [source for source in sources if math.isnan(cost[source])]:
        raise InputError(
            f"replies of {', '.join(unknown)} have no token counts; state the study's `costs`"
        )
    return {f"{source}.cost": float(cost[source]) for source in sources}


def seconds(calls: Mapping[str, Reply], plan: StudyPlan) -> dict[str, float]:
    """Return the time of each source on one question.

    It is NaN for a reply that an earlier release cached, or that a log holds without its time.
    """
    by_call = {name: float(reply.get("seconds", math.nan)) for name, reply in calls.items()}
    times = _by_source(by_call)
    return {f"{source}.seconds": times[source] for source in plan.answering + plan.probes}


def _by_source(by_call: dict[str, float]) -> dict[str, float]:
    """Turn what each call took into what each source took. Retrieval may be two calls."""
    taken = {"blind": 0.0} | by_call  # a question with no image needs no such call
    if "context" in taken:
        taken["retrieve"] += taken["context"]
    return taken


def _stated(calls: Mapping[str, Reply], plan: StudyPlan) -> dict[str, float]:
    """Return the costs that the study states, or else the paper's, with those of the probes.

    A probe costs one call of its model. The samples cost their tokens, measured against that call's.
    """
    stated = _PAPERS_COSTS | plan.costs
    probes = {probe: stated[plan.checked_by(probe)] for probe in plan.probes}
    if "samples" in calls:
        probes["samples"] *= _tokens(calls["samples"])
        probes["samples"] /= _tokens(calls[plan.checked_by("samples")])
    return probes | stated


def _tokens(reply: Reply) -> float:
    return sum(token_counts(usage(reply))) or math.nan
