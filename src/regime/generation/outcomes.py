"""Builds a language-model study's outcome table, and reports what went wrong on the way."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from regime.generation import logged
from regime.generation.features import without_logprobs
from regime.generation.generation import agreement_scorer, answers, kept
from regime.generation.questions import Question
from regime.generation.settings import StudyPlan
from regime.generation.spending import usage
from regime.runtime.conditions import Conditions, Measured
from regime.runtime.endpoints import token_counts
from regime.runtime.names import COST_UNIT
from regime.runtime.price_notes import price_disagreements
from regime.runtime.rates import unpriced_cache
from regime.runtime.replies import Reply, answer
from regime.runtime.scoring import canonical

RISK_WHEN_WRONG = 0.5  # `risk: rule`, which is the paper's for FOLIO


def outcome_table(
    generations: pd.DataFrame,
    features: pd.DataFrame,
    plan: StudyPlan,
    grades: pd.Series | None = None,
) -> pd.DataFrame:
    """Join each action's answers and scores to the features. The caller fills in judged risk.

    `grades` are correctness by id and action. A question that lacks one is left out for all.
    Pairwise grades go in as they are, for the caller to turn into scores.
    """
    table = features.set_index("id")

    def rows_of(action: str) -> pd.DataFrame:
        return generations[generations["source"] == action].set_index("id").loc[table.index]

    columns = {}
    for action in plan.answering:
        rows = rows_of(action)
        correct = rows["correct"]
        if grades is not None:
            graded = grades[grades.index.isin([action], "action")].droplevel("action")
            correct = correct.fillna(graded)
        if plan.against:  # an answer is as good as itself, and nothing compares with an empty one
            reference = rows_of(plan.against)["answer"]
            equal = _canonical(rows["answer"]) == _canonical(reference)
            correct = correct.mask(equal, 1.0).where(reference.notna())
        columns[f"{action}.correct"] = correct
        columns[f"{action}.answer"] = rows["answer"]
        if plan.risk == "rule":
            columns[f"{action}.risk"] = RISK_WHEN_WRONG * (1 - correct.clip(upper=1))
    joined = pd.DataFrame(columns).join(table)
    joined = joined.dropna(subset=[f"{action}.correct" for action in plan.answering]).reset_index()
    has_measured_costs = plan.in_dollars or (plan.candidates and not plan.costs)
    return _scaled(joined, plan) if has_measured_costs else joined


def _canonical(texts: pd.Series) -> pd.Series:
    return texts.map(canonical, na_action="ignore")


def _scaled(table: pd.DataFrame, plan: StudyPlan) -> pd.DataFrame:
    """Scale costs so that the cheapest action that is not free averages 1, which suits the weights."""
    means = table[[f"{action}.cost" for action in plan.answering]].mean()
    paid = means[means > 0]
    if paid.empty:
        return table
    unit = paid.min()
    names = [f"{source}.cost" for source in plan.answering + plan.probes]
    scaled = {name: table[name] / unit for name in names}
    if plan.in_dollars:
        scaled[COST_UNIT] = unit
    return table.assign(**scaled)


def conditions(
    questions: Sequence[Question], generations: pd.DataFrame, table: pd.DataFrame, plan: StudyPlan
) -> Conditions:
    """Record how the table was made, so that a gateway can do the same."""
    answered = answers(generations, plan)
    models = {}
    for action, model in plan.answerers.items():
        replies = _replies_of(action, answered)
        tokens = np.mean([token_counts(usage(reply)) for reply in replies], axis=0).round(3)
        models[action] = Measured(
            name=model.name,
            revision=model.revision,
            options=model.options,
            price=model.price if plan.in_dollars else None,
            tokens=None if np.isnan(tokens).any() else tokens.tolist(),
        )
    as_references = not plan.grader and _references_are_logged_replies(questions)
    choices = {question.choices for question in questions}
    return Conditions(
        by_regime=True,
        models=models,
        request={} if questions[0].logged else {"temperature": 0},
        scorer=agreement_scorer(generations, plan),
        choices=choices.pop() if plan.matching == "choice" and len(choices) == 1 else (),
        baseline=plan.against or plan.answered_by,
        against=plan.answered_by if as_references else plan.against,
        better_offsets=plan.better_offsets,
        graded_by="grader" if plan.grader else None,
        grader=plan.grader.name if plan.grader else None,
        judge=plan.models.judge.name if plan.risk == "judge" else None,
        cut_short=_cut_short(answered, table, plan),
    )


def _replies_of(action: str, answered: pd.DataFrame) -> Iterator[Reply]:
    return map(json.loads, answered["reply"][answered["source"] == action])


def _references_are_logged_replies(questions: Sequence[Question]) -> bool:
    """Whether the references are just what the logged model said, so that right means the same."""
    matches = [
        question.answers == (answer(json.loads(question.reply)["choices"][0]).strip(),)
        for question in questions
        if question.reply and question.answers
    ]
    return bool(matches) and all(matches)


def _cut_short(answered: pd.DataFrame, table: pd.DataFrame, plan: StudyPlan) -> dict[str, int]:
    """Count each action's answers that our token limit cut off, and that may have lost by it.

    One that was graded right anyway is not counted, nor one that had already named its option.
    """
    limited = answered[["limited" in json.loads(reply) for reply in answered["reply"]]]
    if plan.scorer == "choice":
        limited = limited[limited["answer"].isna()]
    spoilt = {}
    for action, rows in limited.groupby("source", sort=False):
        right = table["id"][(table[f"{action}.correct"] >= 1) & (action != plan.against)]
        spoilt[str(action)] = int((~rows["id"].isin(right)).sum())
    return {action: count for action, count in spoilt.items() if count}


def counts(generations: pd.DataFrame, plan: StudyPlan) -> dict[str, int]:
    """Count the dropped questions and the faulty answers, each under the words that are shown."""
    dropped = generations["id"].nunique() - kept(generations)["id"].nunique()
    tally = {"questions dropped because the server rejected a request": int(dropped)}
    answered = answers(generations, plan)
    fault = "were empty" if plan.grader else "could not be parsed"
    for action in plan.answering:
        rows = answered[answered["source"] == action]
        fate = "leave nothing to compare with" if action == plan.against else "count as wrong"
        tally[f"answers of {action} that {fault}, and {fate}"] = int(rows["answer"].isna().sum())
        if plan.candidates or plan.grader:  # the paper's answers are cut short on purpose
            ends = [json.loads(reply)["choices"][0]["finish_reason"] for reply in rows["reply"]]
            cut_off = ends.count("length")
            tally[f"answers of {action} that were cut off at the token limit"] = cut_off
    return tally


def warnings(generations: pd.DataFrame, plan: StudyPlan) -> list[str]:
    """Return what a reader of the study should know about its signals, prices and judges."""
    lines = [*logged.notes(generations, plan), *family_warnings(plan)]
    lacking = [name for name in without_logprobs(generations, plan) if name != plan.answered_by]
    if lacking:
        lines.append(
            f"No logprobs came with the replies of {', '.join(lacking)}, "
            "so the signals there are length and agreement."
        )
    if plan.candidates and not plan.costs and not plan.in_dollars:
        lines.append(
            "The models have no price, so a token of any of them is taken to cost the same. "
            "Give each a `price`; that asks no model again."
        )
    if plan.in_dollars:
        lines += [*price_disagreements(plan.answerers), *_unpriced_caches(generations, plan)]
    return lines


def _unpriced_caches(generations: pd.DataFrame, plan: StudyPlan) -> Iterator[str]:
    """Warn of each model that reported cached tokens for which its price has no rate."""
    answered = answers(generations, plan)
    for action, model in plan.answerers.items():
        assert model.rates
        replies = _replies_of(action, answered)
        details = (usage(reply).get("prompt_tokens_details") for reply in replies)
        if tokens := sum(map(model.rates.charged_in_full, details)):
            yield f"{unpriced_cache(action)} That applies to {tokens:,.0f} of its input tokens."


def family_warnings(plan: StudyPlan) -> list[str]:
    """Warn of a judge or a grader that is related to a model it scores, and so may favour it."""
    names = dict.fromkeys(model.name for model in plan.answerers.values())
    lines = []
    for role in ("judge", "grader"):
        if role not in plan.used:
            continue
        scoring = plan.used[role].name
        if related := [name for name in names if _family(name) == _family(scoring)]:
            lines.append(
                f"The {role}, {scoring}, is of the same family as {' and '.join(related)}, and may favour it."
            )
    return lines


def _family(name: str) -> str:
    """Return the letters that a model's name starts with: qwen for Qwen/Qwen2.5-VL-3B."""
    return re.split(r"[^a-z]", name.rstrip("/").rpartition("/")[2].lower())[0] or name
