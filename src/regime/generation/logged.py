"""`answered_by`: the file's own answers stand for one candidate's, which is then not asked."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from regime.errors import InputError
from regime.generation.questions import Question
from regime.generation.requests import BYTES_A_TOKEN
from regime.generation.settings import StudyPlan
from regime.models.names import ModelName
from regime.runtime import replies
from regime.runtime.endpoints import ModelEntry

ALIAS_ADVICE = "If that is your name for a listed model, make it that model's key."


def authors(logged_name: str, models: Mapping[str, ModelEntry]) -> list[str]:
    """Return the keys of the models that a log may mean by this name.

    A snapshot counts as its family's model, unless it is listed itself.
    """
    logged = ModelName.of(logged_name)
    names = {key: {ModelName.of(key), ModelName.of(model.name)} for key, model in models.items()}
    if exact := [key for key in models if logged in names[key]]:
        return exact
    return [key for key in models if any(name.covers(logged) for name in names[key])]


def standing(questions: Sequence[Question], plan: StudyPlan) -> dict[str, str]:
    """Return the file's replies that stand for the `answered_by` model's, by the question's id.

    They are the ones that it gave, or all of them if the file names no model.
    """
    if not (action := plan.answered_by):
        return {}
    answered = [question for question in questions if question.reply]
    name_by_id = {question.id: json.loads(question.reply)["model"] for question in answered}
    names = set(filter(None, name_by_id.values()))
    models = {**plan.answerers, action: plan.model_of(action)}
    its_names = {name for name in names if action in authors(name, models)}
    if names and not its_names:
        raise InputError(
            f"answered_by: the file's answers are by {', '.join(sorted(names))}, and {action} is "
            f"{plan.model_of(action).name}. Name the candidate that gave them. {ALIAS_ADVICE}"
        )
    return {
        question.id: question.reply
        for question in answered
        if not names or name_by_id[question.id] in its_names
    }


def with_counts(reply: str, size: int, read_by_others: Sequence[float]) -> str:
    """Mark a reply as logged, and estimate its token counts if it has none.

    The input is the fewest tokens that another model counted, or else follows from the request's
    `size` in bytes.
    """
    marked = json.loads(reply) | {"logged": True}
    if not marked["usage"]:
        known_counts = [count for count in read_by_others if count > 0]
        input_tokens = min(known_counts, default=size / BYTES_A_TOKEN)
        answer = replies.answer_or_refusal(marked["choices"][0])
        output_tokens = len(answer.encode(errors="replace")) / BYTES_A_TOKEN
        marked["usage"] = {
            "prompt_tokens": math.ceil(input_tokens),
            "completion_tokens": math.ceil(output_tokens),
        }
        marked["estimated"] = True
    return json.dumps(marked)


@dataclass
class _Tally:
    """Counts of the replies of the `answered_by` model."""

    asked: int = 0
    logged: int = 0
    estimated: int = 0  # whose token counts are estimates
    timed: int = 0  # of the logged ones
    without_logprobs: int = 0  # of the logged ones


def _tally(generations: pd.DataFrame, plan: StudyPlan) -> _Tally:
    tally = _Tally()
    its_replies = generations["reply"][generations["source"] == plan.answered_by]
    for reply in map(json.loads, its_replies):
        tally.estimated += bool(reply.get("estimated"))
        if reply.get("logged"):
            tally.logged += 1
            tally.timed += "seconds" in reply
            tally.without_logprobs += not replies.tokens(reply["choices"][0])
        else:
            tally.asked += 1
    return tally


def lacking_signals(generations: pd.DataFrame, plan: StudyPlan) -> list[str]:
    """Return the signals that a live reply would have, and that some logged ones lack."""
    tally = _tally(generations, plan)
    fields = []
    if tally.without_logprobs:
        fields += ["margin", "logprob"]
    if tally.estimated:
        fields.append("tokens")
    return [f"{plan.answered_by}.{field}" for field in fields]


def notes(generations: pd.DataFrame, plan: StudyPlan) -> Iterator[str]:
    """Yield the report's note on how logged answers were used, if any were."""
    if not (action := plan.answered_by):
        return
    tally = _tally(generations, plan)
    sentences = [f"The file's own answers stand for {action}'s on {tally.logged:,} requests."]
    if tally.asked:
        sentences.append(
            f"It was asked the other {tally.asked:,}, which had failed or gone to another model."
        )
    if tally.estimated:
        sentences.append(
            f"{tally.estimated:,} have no token counts, so their cost is estimated: the input "
            f"as another candidate counted it, and the output at {BYTES_A_TOKEN} bytes a token. Any "
            "reasoning is missed, which understates the saving."
        )
    if tally.timed:
        sentences.append(
            "Their times are the log's, and the other models' were measured now, "
            "perhaps under another load."
        )
    if lacking := lacking_signals(generations, plan):
        sentences.append(f"Left out, as the file lacks them: {', '.join(lacking)}.")
    yield " ".join(sentences)
