"""A language-model study's outcome table, and the counts of what went wrong on the way."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from regime.llm import logged
from regime.llm.features import without_logprobs
from regime.llm.generation import agreement_scorer, answers, kept
from regime.llm.questions import Question
from regime.llm.settings import Plan
from regime.llm.spending import usage
from regime.runtime.conditions import Conditions, Measured
from regime.runtime.endpoints import token_counts
from regime.runtime.names import COST_UNIT
from regime.runtime.price_notes import price_disagreements
from regime.runtime.rates import unpriced_cache
from regime.runtime.replies import answer
from regime.runtime.scoring import canonical

RISK_WHEN_WRONG = 0.5  # `risk: rule`, which is the paper's for FOLIO


def outcome_table(
    generations: pd.DataFrame, features: pd.DataFrame, plan: Plan, grades: pd.Series | None = None
) -> pd.DataFrame:
    """Judged risk is left for the caller to fill in.

    `grades` are correctness by id and action. A question that lacks one is left out for all.
    Pairwise grades go in as they are, for the caller to turn into scores.
    """
    table = features.set_index("id")
    columns = {}
    for action in plan.answering:
        own = generations[generations["source"] == action].set_index("id").loc[table.index]
        correct = own["correct"]
        if grades is not None:
            correct = correct.fillna(
                grades[grades.index.isin([action], "action")].droplevel("action")
            )
        if plan.against:  # an answer is as good as itself, and nothing compares with an empty one
            today = generations[generations["source"] == plan.against].set_index("id")["answer"]
            today = today.loc[table.index]
            equal = _canonical(own["answer"]) == _canonical(today)
            correct = correct.mask(equal, 1.0).where(today.notna())
        columns[f"{action}.correct"] = correct
        columns[f"{action}.answer"] = own["answer"]
        if plan.risk == "rule":
            columns[f"{action}.risk"] = RISK_WHEN_WRONG * (1 - correct.clip(upper=1))
    table = pd.DataFrame(columns).join(table)
    table = table.dropna(subset=[f"{action}.correct" for action in plan.answering]).reset_index()
    measured = plan.in_dollars or (plan.candidates and not plan.costs)
    return _scaled(table, plan) if measured else table


def _canonical(texts: pd.Series) -> pd.Series:
    return texts.map(canonical, na_action="ignore")


def _scaled(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """So that the cheapest action that is not free averages 1: the scale that the weights suit."""
    means = table[[f"{action}.cost" for action in plan.answering]].mean()
    if not (unit := means[means > 0].min()) > 0:
        return table
    names = [f"{source}.cost" for source in plan.answering + plan.probes]
    scaled = {name: table[name] / unit for name in names}
    return table.assign(**scaled, **({COST_UNIT: unit} if plan.in_dollars else {}))


def conditions(
    questions: Sequence[Question], generations: pd.DataFrame, table: pd.DataFrame, plan: Plan
) -> Conditions:
    models, given = {}, answers(generations, plan)
    for action, model in plan.answerers.items():
        replies = map(json.loads, given["reply"][given["source"] == action])
        tokens = np.mean([token_counts(usage(reply)) for reply in replies], axis=0).round(3)
        models[action] = Measured(
            name=model.name,
            revision=model.revision,
            options=model.options,
            price=model.price if plan.in_dollars else None,
            tokens=None if np.isnan(tokens).any() else tokens.tolist(),
        )
    own = [q.answers == (_said(q),) for q in questions if q.reply and q.answers]
    as_references = not plan.grader and bool(own) and all(own)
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
        cut_short=_cut_short(given, table, plan),
    )


def _said(question: Question) -> str:
    return answer(json.loads(question.reply)["choices"][0]).strip()


def _cut_short(given: pd.DataFrame, table: pd.DataFrame, plan: Plan) -> dict[str, int]:
    """Each action's answers that our token limit may have spoilt. An option once named stands."""
    limited = given[["limited" in json.loads(reply) for reply in given["reply"]]]
    if plan.scorer == "choice":
        limited = limited[limited["answer"].isna()]
    found = {}
    for action, own in limited.groupby("source", sort=False):
        right = table["id"][(table[f"{action}.correct"] >= 1) & (action != plan.against)]
        found[str(action)] = int((~own["id"].isin(right)).sum())
    return {action: count for action, count in found.items() if count}


def counts(generations: pd.DataFrame, plan: Plan) -> dict[str, int]:
    dropped = generations["id"].nunique() - kept(generations)["id"].nunique()
    found = {"questions dropped because the server rejected a request": int(dropped)}
    given = answers(generations, plan)
    for action in plan.answering:
        own = given[given["source"] == action]
        fault = "were empty" if plan.grader else "could not be parsed"
        fate = "leave nothing to compare with" if action == plan.against else "count as wrong"
        found[f"answers of {action} that {fault}, and {fate}"] = int(own["answer"].isna().sum())
        if plan.candidates or plan.grader:  # the paper's answers are cut short on purpose
            ends = [json.loads(reply)["choices"][0]["finish_reason"] for reply in own["reply"]]
            found[f"answers of {action} that were cut off at the token limit"] = ends.count(
                "length"
            )
    return found


def warnings(generations: pd.DataFrame, plan: Plan) -> list[str]:
    found = [*logged.notes(generations, plan), *family_warnings(plan)]
    if lacking := [a for a in without_logprobs(generations, plan) if a != plan.answered_by]:
        found.append(
            f"No logprobs came with the replies of {', '.join(lacking)}, "
            "so the signals there are length and agreement."
        )
    if plan.candidates and not plan.costs and not plan.in_dollars:
        found.append(
            "The models have no price, so a token of any of them is taken to cost the same. "
            "Give each a `price`; that asks no model again."
        )
    if plan.in_dollars:
        found += [*price_disagreements(plan.answerers), *_unpriced_caches(generations, plan)]
    return found


def _unpriced_caches(generations: pd.DataFrame, plan: Plan) -> Iterator[str]:
    answered = answers(generations, plan)
    for action, model in plan.answerers.items():
        assert model.rates
        replies = map(json.loads, answered["reply"][answered["source"] == action])
        details = (usage(reply).get("prompt_tokens_details") for reply in replies)
        if tokens := sum(map(model.rates.charged_in_full, details)):
            yield f"{unpriced_cache(action)} That applies to {tokens:,.0f} of its input tokens."


def family_warnings(plan: Plan) -> list[str]:
    """A judge tends to favour the answers of its own relatives."""

    def family(name: str) -> str:
        return re.split(r"[^a-z]", name.rstrip("/").rpartition("/")[2].lower())[0] or name

    found = []
    for role in ("judge", "grader"):
        own = plan.used[role].name if role in plan.used else None
        names = dict.fromkeys(model.name for model in plan.answerers.values())
        if own and (related := [name for name in names if family(name) == family(own)]):
            found.append(
                f"The {role}, {own}, is of the same family as {' and '.join(related)}, and may favour it."
            )
    return found
