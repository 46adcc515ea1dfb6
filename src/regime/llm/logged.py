"""`answered_by`: the file's own answers stand for one candidate's, which is then not asked."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from regime.errors import InputError
from regime.llm.questions import Question
from regime.llm.requests import BYTES_A_TOKEN
from regime.llm.settings import Plan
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


def standing(questions: Sequence[Question], plan: Plan) -> dict[str, str]:
    """By id, the replies that stand: those by that model, or all if the file names no model."""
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
    """Marked as logged. Missing token counts are estimated, from a request of `size` bytes."""
    whole = json.loads(reply) | {"logged": True}
    if not whole["usage"]:
        said = replies.answer_or_refusal(whole["choices"][0]).encode(errors="replace")
        known = [count for count in read_by_others if count > 0]
        read, written = min(known, default=size / BYTES_A_TOKEN), len(said) / BYTES_A_TOKEN
        counts = {"prompt_tokens": math.ceil(read), "completion_tokens": math.ceil(written)}
        whole |= {"usage": counts, "estimated": True}
    return json.dumps(whole)


def _tally(generations: pd.DataFrame, plan: Plan) -> Counter[str]:
    found = Counter[str]()
    for reply in map(json.loads, generations["reply"][generations["source"] == plan.answered_by]):
        logged = bool(reply.get("logged"))
        found["logged" if logged else "asked"] += 1
        found["timed"] += logged and "seconds" in reply
        found["estimated"] += bool(reply.get("estimated"))
        found["no logprobs"] += logged and not replies.tokens(reply["choices"][0])
    return found


def lacking_signals(generations: pd.DataFrame, plan: Plan) -> list[str]:
    """Those that a live reply would have, and some logged ones do not."""
    found = _tally(generations, plan)
    fields = ["margin", "logprob"] * bool(found["no logprobs"]) + ["tokens"] * bool(
        found["estimated"]
    )
    return [f"{plan.answered_by}.{field}" for field in fields]


def notes(generations: pd.DataFrame, plan: Plan) -> Iterator[str]:
    if not (action := plan.answered_by):
        return
    found, lacking = _tally(generations, plan), lacking_signals(generations, plan)
    said = f"The file's own answers stand for {action}'s on {found['logged']:,} requests."
    if found["asked"]:
        said += f" It was asked the other {found['asked']:,}, which had failed or gone to another model."
    if found["estimated"]:
        said += (
            f" {found['estimated']:,} have no token counts, so their cost is estimated: the input "
            f"as another candidate counted it, and the output at {BYTES_A_TOKEN} bytes a token. Any "
            "reasoning is missed, which understates the saving."
        )
    if found["timed"]:
        said += " Their times are the log's, and the other models' were measured now, perhaps under another load."
    yield said + f" Left out, as the file lacks them: {', '.join(lacking)}." * bool(lacking)
