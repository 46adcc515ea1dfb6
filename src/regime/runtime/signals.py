"""Signals from chat completions. A study, a live cascade and the gateway run this same code.

The *paper's* calls are those with the names in `ACTIONS` and `PROBES`. They have signals of their
own. Models under any other names get `model_signals`.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import Any, Literal, get_args

from regime.errors import InputError
from regime.runtime import embeddings, replies
from regime.runtime.endpoints import token_counts
from regime.runtime.replies import Reply
from regime.runtime.scoring import Scorer, parse, words

# The paper's calls. `context` is the first of retrieve's two.
Action = Literal["direct", "retrieve", "defer"]
Probe = Literal["samples", "blind", "verify_direct", "verify_defer"]
ACTIONS: tuple[str, ...] = get_args(Action)
PROBES: tuple[str, ...] = (*get_args(Probe), "context")

INPUT_SIGNALS = ("input.text", "input.words", "input.turns")
# Each is a function of a whole reply and of its first choice.
REPLY_SIGNALS: dict[str, Callable[[Reply, Reply], float]] = {
    "margin": lambda _, first: replies.margin(first),
    "logprob": lambda _, first: replies.mean_logprob(first),
    "chars": lambda _, first: float(len(replies.answer(first))),
    "tokens": lambda reply, _: float(token_counts(reply.get("usage"))[1]),
    "cut_off": lambda _, first: float(first.get("finish_reason") == "length"),
    "tool_calls": lambda _, first: float(len(first["message"].get("tool_calls") or ())),
}
PAIR_SIGNALS = ("agree", "overlap")

Parser = Callable[[str], str | None]
_CONTEXT_CHARACTERS = 200  # of a retrieved context, that its cosine reads
_BLOCK_CHARACTERS = 16_384  # that are split into words at once


def signals(
    source: str,
    reply: Any,
    *,
    question: str | None = None,
    messages: Sequence[Reply] | None = None,
    choices: Sequence[str] = (),
    context: str = "",
    earlier: Mapping[str, Any] | None = None,
    scorer: Scorer | None = None,
    similarity: bool = False,
) -> dict[str, Any]:
    """Return the signals of one call to the model or probe `source`, ready for a `Controller`.

    `reply` is a chat completion or its dict. Its margin and logprob are NaN unless it was asked
    for with logprobs=True and top_logprobs=20.
    Some signals need more: `messages` or `question` gives the `input.*` ones, `choices` lets
    answers be parsed, `earlier` (a source's name to its reply) gives those of two calls, and
    `similarity` the embeddings' cosines, with `context` if retrieve read passages of yours.
    Use the `scorer` of the study if it was `exact`.
    """
    all_replies = {**(earlier or {}), source: reply}
    calls = {name: _plain(call) for name, call in all_replies.items()}
    for name, call in calls.items():
        if fault := replies.fault(call):
            raise InputError(f"the reply of {name} must be a chat completion, or its dict: {fault}")

    def parser(text: str) -> str | None:
        return parse(text, scorer or ("choice" if choices else "normalised"), choices)

    values: dict[str, Any] = {}
    if messages is not None:
        values |= message_signals([_plain(message) for message in messages])
    if question is not None:
        values |= question_signals(question)
    if any(name in ACTIONS + PROBES for name in calls):
        values |= call_signals(calls, parser, choices)
    if messages is not None or not _are_the_papers(calls):
        models = {name: call for name, call in calls.items() if name not in PROBES}
        values |= model_signals(models, parser, both_orders=True)
    if similarity:
        input_text = values.get("input.text", "")
        pairs = text_pairs(calls, parser, input_text, context, both_orders=True)
        values |= cosines(pairs, embeddings.embed)
    return values


def question_signals(question: str) -> dict[str, Any]:
    return {"input.text": question, "input.words": float(_word_count(question))}


def _word_count(text: str) -> int:
    """Count a block at a time, since a list of all the words of a long text takes ten times its memory."""
    count = 0
    for start in range(0, len(text), _BLOCK_CHARACTERS):
        count += len(text[start : start + _BLOCK_CHARACTERS].split())
        if start and not (text[start - 1].isspace() or text[start].isspace()):
            count -= 1  # a word that lies across two blocks
    return count


def message_signals(messages: Sequence[Reply]) -> dict[str, Any]:
    """Return a conversation's `input.*` signals. Its question is the last thing that its user said."""
    try:
        asked = [replies.content(message) for message in messages if message["role"] == "user"]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError("messages must be a list of chat messages, each with a role") from error
    return question_signals(asked[-1] if asked else "") | {"input.turns": float(len(asked))}


def model_signals(
    calls: Mapping[str, Reply], parser: Parser, *, both_orders: bool = False
) -> dict[str, float]:
    """Return the signals of models that each answered the same input, under the models' names."""
    values: dict[str, float] = {}
    first_choices = {name: reply["choices"][0] for name, reply in calls.items()}
    for name, choice in first_choices.items():
        for field, measure in REPLY_SIGNALS.items():
            values[f"{name}.{field}"] = measure(calls[name], choice)
    if len(calls) < 2:
        return values
    answers = _answers(calls, parser)
    word_sets = {name: set(words(replies.answer(choice))) for name, choice in first_choices.items()}
    pairs_of = permutations if both_orders else combinations
    for one, other in pairs_of(calls, 2):
        values[f"{one}+{other}.agree"] = _agreement(answers[one], answers[other])
        # Long answers are never equal, but may share more or fewer of their words.
        in_both = word_sets[one] & word_sets[other]
        in_either = word_sets[one] | word_sets[other]
        values[f"{one}+{other}.overlap"] = len(in_both) / max(len(in_either), 1)
    return values


def parsed(choice: Reply, parser: Parser) -> str | None:
    """Return a choice's answer. Calls of tools are compared exactly, whatever the scorer."""
    return "\n".join(replies.tool_calls(choice)) or parser(replies.text(choice))


def call_signals(
    calls: Mapping[str, Reply], parser: Parser, flagged: Sequence[str] = ()
) -> dict[str, float]:
    """Return the signals of the paper's actions and probes.

    Each of the `flagged` answers gets a signal of whether direct gave it.
    """
    models = [name for name in calls if name not in (*PROBES, "retrieve")]
    roles = {}
    if not set(models) <= set(ACTIONS):  # they have names of their own
        roles = {"direct": models[0], "defer": models[-1]}
    values: dict[str, float] = {}
    for source, reply in calls.items():
        values.update(_source_signals(source, reply, parser, roles))

    answers = _answers(calls, parser)
    for one, other in _action_pairs(answers):
        values[f"{one}+{other}.agree"] = _agreement(answers[one], answers[other])
    if "direct" in answers:
        for answer in flagged:
            values[f"direct.says_{'_'.join(words(answer))}"] = float(answers["direct"] == answer)
    direct = roles.get("direct", "direct")
    if "blind" in answers and direct in answers:
        values[f"{direct}+blind.differs"] = float(answers["blind"] != answers[direct])
    return values


def text_pairs(
    calls: Mapping[str, Reply],
    parser: Parser,
    question: str,
    context: str = "",
    *,
    both_orders: bool = False,
) -> dict[str, tuple[str, str]]:
    """Return, for each similarity signal, the two texts whose cosine it is."""
    answers = {
        source: text or ""
        for source, text in _answers(calls, parser).items()
        if source not in PROBES
    }
    pairs = {f"{action}.question_cosine": (question, text) for action, text in answers.items()}
    if answers.keys() <= set(ACTIONS):
        compared = _action_pairs(answers)
    elif both_orders:
        compared = list(permutations(answers, 2))
    else:
        compared = list(combinations(answers, 2))
    for one, other in compared:
        pairs[f"{one}+{other}.cosine"] = answers[one], answers[other]
    if "context" in calls:
        context = replies.text(calls["context"]["choices"][0]).strip()
    if context or "context" in calls:
        pairs["retrieve.context_cosine"] = question, context[:_CONTEXT_CHARACTERS]
    return pairs


def cosines(pairs: Mapping[str, tuple[str, str]], embed: Callable[[str], Any]) -> dict[str, float]:
    """Return each pair's cosine. It is NaN where a text is empty, as for an answer that could not be parsed."""
    return {
        name: round(float(embed(one) @ embed(other)), 6) if one and other else math.nan
        for name, (one, other) in pairs.items()
    }


def _plain(value: Any) -> Any:
    """Turn an object of a provider's client into its dictionary."""
    return value.model_dump() if hasattr(value, "model_dump") else value


def _agreement(one: str | None, other: str | None) -> float:
    """Return 1 if two answers are equal. Answers that could not be parsed never are."""
    return float(one is not None and one == other)


def _action_pairs(answers: Mapping[str, object]) -> list[tuple[str, str]]:
    """Return the pairs of the paper's actions that have answered, in the paper's order."""
    return list(combinations([action for action in ACTIONS if action in answers], 2))


def _are_the_papers(calls: Mapping[str, Reply]) -> bool:
    """Return whether every call is one of the paper's actions or probes, and has logprobs."""
    return all(
        name in ACTIONS + PROBES and reply["choices"][0].get("logprobs")
        for name, reply in calls.items()
    )


def _answers(calls: Mapping[str, Reply], parser: Parser) -> dict[str, str | None]:
    return {source: parsed(reply["choices"][0], parser) for source, reply in calls.items()}


def _source_signals(
    source: str, reply: Reply, parser: Parser, roles: Mapping[str, str]
) -> Iterator[tuple[str, float]]:
    """Return the paper's signals of one action or probe alone, each with its full name."""
    first = reply["choices"][0]
    yes = replies.word_probability(first, "yes")
    no = replies.word_probability(first, "no")
    values = {"margin": replies.margin(first), "logprob": replies.mean_logprob(first)}
    if source == "context":
        source = "retrieve"
        values = {"context_margin": values["margin"]}
    elif source == "samples":
        values = _sample_signals(reply["choices"], parser)
    elif source == "blind":
        values |= {"yes_minus_no": yes - no, "top": replies.top_two(first)[0]}
    elif source in get_args(Probe):
        # Verifying needs the answer first, so the signal's name charges for both calls.
        role = source.removeprefix("verify_")
        source = f"{roles.get(role, role)}+{source}"
        says_yes = float("yes" in words(replies.text(first)))
        values = {"p_yes": yes, "p_no": no, "yes_minus_no": yes - no, "says_yes": says_yes}
    return ((f"{source}.{name}", value) for name, value in values.items())


def _sample_signals(samples: Sequence[Reply], parser: Parser) -> dict[str, float]:
    """Return how much several sampled answers to one question differ."""
    counts = Counter(parser(replies.text(sample)) for sample in samples)
    shares = [count / len(samples) for count in counts.values()]
    values = {
        "modal_share": max(shares),
        "disagreement": 1 - max(shares),
        "answer_entropy": _entropy(shares),
        "token_entropy": _entropy(replies.top_two(samples[0])),
    }
    for name, measure in (("margin", replies.margin), ("logprob", replies.mean_logprob)):
        known = [value for value in map(measure, samples) if not math.isnan(value)]
        values[f"{name}_mean"] = statistics.fmean(known) if known else math.nan
        values[f"{name}_sd"] = statistics.pstdev(known) if known else math.nan
    return values


def _entropy(shares: Sequence[float]) -> float:
    # Subtracting from 0.0 gives 0.0 for a certain outcome, where negating would give -0.0.
    return 0.0 - sum(share * math.log(share) for share in shares if share != 0)
