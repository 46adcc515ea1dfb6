"""`answered_by`: the file's own answers stand for one candidate's, which is then not asked."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import pandas as pd

from regime.errors import InputError
from regime.llm.questions import Question
from regime.llm.requests import BYTES_A_TOKEN
from regime.llm.settings import Model, Plan
from regime.runtime import replies

_SNAPSHOT = re.compile(r"-(\d{4}-?\d\d-?\d\d|\d{4}|latest)$")


def is_named(logged: str, key: str, model: Model) -> bool:
    """A log may put a provider before a model's name, and a date after it."""

    def bare(name: str) -> str:
        return name.lower().rpartition("/")[2]

    return not {bare(logged), _SNAPSHOT.sub("", bare(logged))}.isdisjoint(
        map(bare, (key, model.name))
    )


def standing(questions: Sequence[Question], plan: Plan) -> dict[str, str]:
    """By id, the replies that stand. Where the file has several models', only that one's do."""
    if not (action := plan.answered_by):
        return {}
    named = {q.id: json.loads(q.reply)["model"] or "" for q in questions if q.reply}
    models = set(named.values()) - {""}
    own = {name for name in models if is_named(name, action, plan.model_of(action))}
    others = [key for key, m in plan.answerers.items() if any(is_named(n, key, m) for n in models)]
    if not own and (len(models) > 1 or others):
        raise InputError(
            f"answered_by: the file's answers are by {', '.join(sorted(models))}, and {action} is "
            f"{plan.model_of(action).name}. Name the candidate that gave them"
        )
    return {q.id: q.reply for q in questions if q.reply and (not own or named[q.id] in own)}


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
