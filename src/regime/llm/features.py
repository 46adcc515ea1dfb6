"""From generations to the signals and costs of the outcome table."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime.arrays import Floats
from regime.errors import InputError
from regime.llm import logged
from regime.llm.cache import Cache
from regime.llm.generation import agreement_scorer, answers, kept
from regime.llm.questions import Question
from regime.llm.requests import digest
from regime.llm.settings import Plan
from regime.llm.spending import usage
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
_PAPERS = {"direct": 1.0, "retrieve": 2.0, "defer": 2.3}


def features(
    questions: Sequence[Question],
    generations: pd.DataFrame,
    plan: Plan,
    flagged: Sequence[str],
    cache: Cache,
) -> pd.DataFrame:
    """One row for each question that was not dropped, in the paper's order: by id, as text."""
    stored: dict[str, dict[str, str]] = {}
    for generated in kept(generations).itertuples():
        stored.setdefault(generated.id, {})[generated.source] = generated.reply

    chats = any(q.messages for q in questions)
    general = bool(plan.candidates or chats or without_logprobs(generations, plan))
    scorer = agreement_scorer(generations, plan)
    rows: list[dict[str, Any]] = []
    pairs = []
    for q in sorted((q for q in questions if q.id in stored), key=lambda q: q.id):
        calls = {source: json.loads(reply) for source, reply in stored[q.id].items()}
        parser = partial(parse, scorer=scorer, choices=q.choices)
        known = {"id": q.id, "group": q.group, "input.category": q.category}
        signals = question_signals(q.question)
        if chats:
            signals = message_signals(q.conversation or [{"role": "user", "content": q.question}])
        probed = {name: call for name, call in calls.items() if name not in plan.answering}
        if not plan.candidates or probed:
            signals |= call_signals(calls, parser, flagged)
        if general:
            signals |= model_signals({name: calls[name] for name in plan.answering}, parser)
        rows.append(known | signals | costs(calls, plan) | seconds(calls, plan))
        asked = signals["input.text"]
        pairs.append(text_pairs(calls, parser, asked, q.context) if plan.similarity else {})
    vectors = embed_all(
        {text for row in pairs for pair in row.values() for text in pair if text}, cache
    )
    table = pd.DataFrame(
        row | cosines(own, vectors.__getitem__) for row, own in zip(rows, pairs, strict=True)
    )

    idle = [name for name in ("group", "input.category") if not table[name].any()]
    idle += [name for name in table.filter(regex=r"\.seconds$") if not table[name].any()]
    if general:  # leave out what no server gave, and what never happened
        rare = table.filter(regex=r"\.(cut_off|tool_calls)$|^input\.turns$")
        idle += [*rare.columns[rare.nunique() <= 1], *table.columns[table.isna().all()]]
    table = table.drop(columns=idle + logged.lacking_signals(generations, plan), errors="ignore")
    if "group" in table:  # a question with no group is a group of its own
        table["group"] = table["group"].mask(table["group"] == "", "id:" + table["id"])
    return table


def without_logprobs(generations: pd.DataFrame, plan: Plan) -> list[str]:
    """The actions for which no reply has any."""
    return [
        str(action)
        for action, own in answers(generations, plan).groupby("source", sort=False)
        if not any(replies.tokens(json.loads(reply)["choices"][0]) for reply in own["reply"])
    ]


def embed_all(texts: Iterable[str], store: Cache) -> dict[str, Floats]:
    """Each text's embedding. The model is fetched only if the cache lacks one."""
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


def costs(calls: Mapping[str, Reply], plan: Plan) -> dict[str, float]:
    if plan.in_dollars or (plan.candidates and not plan.costs):
        found = {
            name: plan.model_of(name).cost(usage(reply)) if plan.in_dollars else _tokens(reply)
            for name, reply in calls.items()
        }
        if "context" in found:
            found["retrieve"] += found["context"]
        found.setdefault("blind", 0.0)  # a question with no image needs no such call
    else:
        found = _stated(calls, plan)
    sources = plan.answering + plan.probes
    if unknown := [source for source in sources if math.isnan(found[source])]:
        raise InputError(
            f"replies of {', '.join(unknown)} have no token counts; state the study's `costs`"
        )
    return {f"{source}.cost": float(found[source]) for source in sources}


def seconds(calls: Mapping[str, Reply], plan: Plan) -> dict[str, float]:
    """NaN for a reply that an earlier release cached, or that a log holds without its time."""
    found = {"blind": 0.0} | {
        name: float(own.get("seconds", math.nan)) for name, own in calls.items()
    }
    if "context" in found:
        found["retrieve"] += found["context"]
    return {f"{source}.seconds": found[source] for source in plan.answering + plan.probes}


def _stated(calls: Mapping[str, Reply], plan: Plan) -> dict[str, float]:
    """A probe costs one call of its model; the samples cost their tokens, measured against its."""
    stated, first = _PAPERS | plan.costs, plan.checked_by("samples")
    probes = {probe: stated[plan.checked_by(probe)] for probe in plan.probes}
    if "samples" in calls:
        probes["samples"] *= _tokens(calls["samples"])
        probes["samples"] /= _tokens(calls[first])
    return probes | stated


def _tokens(reply: Reply) -> float:
    return sum(token_counts(usage(reply))) or math.nan
