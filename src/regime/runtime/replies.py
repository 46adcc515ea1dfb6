"""Reading a chat completion, whether it comes live or from the cache."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Reply = Mapping[str, Any]
_IMPOSSIBLE = -9999.0  # how vLLM and OpenAI send minus infinity
_THINKING_STARTS = ("<think>", "[THINK]")
_THINKING_ENDS = ("</think>", "[/THINK]", "<|channel|>final<|message|>")
_THINKING_TAG = re.compile("|".join(map(re.escape, _THINKING_STARTS + _THINKING_ENDS)))
_MAPPINGS = (dict, Mapping)  # a test for `dict` is far quicker than one for `Mapping`
_QUOTES = ('""', "''", "()", "\u201c\u201d", "**")  # each an opening and a closing mark
_REMOVED = "reasoning_removed"  # marks a stored text, all of which is the answer
_USAGE = ("prompt_tokens", "completion_tokens", "total_tokens", "service_tier")
CACHED = ("cached_tokens", "cache_write_tokens", "cache_write_1h_tokens", "cache_write_12h_tokens")


def rejection(reply: Reply) -> str | None:
    """Return why the server refused the request, if it did."""
    return reply.get("rejected")


def fault(reply: object) -> str | None:
    """Return why a body that came with status 200 is no usable completion, or None if it is one."""
    if not isinstance(reply, _MAPPINGS):
        return "it is not a JSON object"
    choices = reply.get("choices")
    if not isinstance(choices, list):
        choices = []
    for part in (reply, *choices):
        if isinstance(part, _MAPPINGS) and part.get("error"):
            error = part["error"]
            return str(error.get("message", error) if isinstance(error, Mapping) else error)
    for choice in choices:
        if not isinstance(choice, _MAPPINGS) or not isinstance(choice.get("message"), _MAPPINGS):
            return "a choice has no message"
        if choice.get("finish_reason") in ("abort", "error"):
            return f"the server gave up on it ({choice['finish_reason']})"
    return None if choices else "it has no choices"


def billed(reply: Reply) -> Reply | None:
    """Return a reply's usage, with the tier of service that prices it."""
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return usage
    if details := usage.get("prompt_tokens_details"):
        usage = {**usage, "prompt_tokens_details": cache_counts(details)}
    if tier := reply.get("service_tier"):
        usage = {**usage, "service_tier": tier}
    return usage


def cache_counts(details: Any) -> Any:
    """Return OpenAI's details of the input, with its 12-hour writes under their name in `CACHED`."""
    writes = details.get("cache_write_tokens_details") if isinstance(details, dict) else None
    if not isinstance(writes, dict):
        return details
    return {**details, "cache_write_12h_tokens": writes.get("ttl_12h_tokens")}


def content(message: Reply) -> str:
    """Return a message's text, whether it is given whole or in parts."""
    text_or_parts = message.get("content") or ""
    if isinstance(text_or_parts, str):
        return text_or_parts
    # vLLM also takes a bare text as a part.
    texts = (part if isinstance(part, str) else part.get("text") for part in text_or_parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def text(choice: Reply) -> str:
    """Return what the model wrote after any reasoning: nothing, if it was cut off while it reasoned."""
    message = choice["message"]
    written = content(message)
    if not _THINKING_TAG.search(written) or message.get(_REMOVED):
        return written
    opened = written.lstrip().startswith(_THINKING_STARTS)
    if _reasoned_apart(message) and not opened:
        return written
    end = _end_of_thinking(written)
    if end is not None:
        return written[end:].lstrip()
    return "" if opened else written


def without_reasoning(choice: Reply) -> dict[str, Any]:
    """Return a message with only the choice's `text`, which reads the same when it is read again."""
    message: dict[str, Any] = {"content": _encodable(text(choice))}
    if text({"message": message}) != message["content"]:
        message[_REMOVED] = True
    return message


def tool_calls(choice: Reply) -> list[str]:
    """Return each call of a tool as `name(arguments)`, spelt so that equal calls are equal texts."""
    spelt_calls = []
    for call in choice["message"].get("tool_calls") or ():
        called = call.get("function") or call.get("custom") or {}
        arguments = called.get("arguments", called.get("input", ""))
        try:
            parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
            arguments = json.dumps(parsed, sort_keys=True, ensure_ascii=False)
        except (ValueError, RecursionError):
            pass  # a model may write what is not JSON, and that is then its call
        spelt_calls.append(f"{called.get('name')}({arguments})")
    return spelt_calls


def answer(choice: Reply) -> str:
    """Return the calls of tools, one a line, or else the text."""
    return "\n".join(tool_calls(choice)) or text(choice)


def answer_or_refusal(choice: Reply) -> str:
    """Return what a grader reads. Refusing may be right, so it is graded like any answer."""
    return answer(choice) or str(choice["message"].get("refusal") or "")


def tokens(choice: Reply) -> list[Reply]:
    """Return the logprobs' entries for the tokens after any reasoning: none, if the server gave none."""
    written = (choice.get("logprobs") or {}).get("content") or []
    message = choice["message"]
    answer_text = text(choice)
    if not _reasoned_apart(message) and answer_text == content(message):
        return list(written)
    # A server that takes the reasoning out of the text may still list its tokens.
    all_text = "".join(token["token"] for token in written)
    answer_text = answer_text.strip()
    start = _end_of_thinking(all_text) or all_text.rfind(answer_text)
    if not answer_text or start < 0:
        return []
    return _from_character(written, start)


def alternatives(token: Reply) -> list[tuple[str, float]]:
    """Return a position's tokens with their probabilities, the likeliest first."""
    others = token.get("top_logprobs") or ()
    pairs = [(other["token"], math.exp(other["logprob"])) for other in others if _possible(other)]
    return sorted(pairs, key=lambda pair: -pair[1])  # a server may put the sampled one first


def top_two(choice: Reply) -> tuple[float, float]:
    """Return the probabilities of the two likeliest first tokens: NaN, if the reply names none."""
    written = tokens(choice)
    others = (written[0].get("top_logprobs") or ()) if written else ()
    logprobs = sorted([other["logprob"] for other in others if _possible(other)], reverse=True)
    if not logprobs:
        return math.nan, math.nan
    second = math.exp(logprobs[1]) if len(logprobs) > 1 else 0.0
    return math.exp(logprobs[0]), second


def margin(choice: Reply) -> float:
    """Return how much likelier the likeliest first token is than the next."""
    best, second = top_two(choice)
    return best - second


def mean_logprob(choice: Reply) -> float:
    """Return the mean logprob of the tokens before the end-of-sequence one: NaN, if there are none."""
    written = tokens(choice)
    # vLLM lists that token, though it is no part of the text. Other servers leave it out.
    if written and choice.get("finish_reason") == "stop":
        last_token = written[-1]["token"].strip() or "\0"  # a blank one ends no text
        if not text(choice).rstrip().endswith(last_token):
            written.pop()
    values = [token["logprob"] for token in written if _possible(token)]
    return sum(values) / len(values) if values else math.nan


def word_probability(choice: Reply, word: str) -> float:
    """Return the first token's mass on a word, in any letter case and with or without a space."""
    first = [pair for token in tokens(choice)[:1] for pair in alternatives(token)]
    masses = (mass for token, mass in first if token.strip().lower() == word)
    return sum(masses, 0.0) if first else math.nan


def trimmed(reply: Reply, *, every_position: bool) -> dict[str, Any]:
    """Return the reply in the same shape, less its timestamps and the logprobs that nothing reads.

    Alternatives are kept for the first token alone, unless they are wanted at `every_position`.
    """
    usage = _trimmed_usage(billed(reply) or {})
    choices = [_trimmed_choice(choice, every_position) for choice in reply["choices"]]
    kept = {"model": reply.get("model"), "choices": choices, "usage": usage}
    if reply.get("seconds") is not None:  # this field is ours: how long the call took
        kept["seconds"] = reply["seconds"]
    return kept


def _trimmed_usage(usage: Reply) -> dict[str, Any]:
    kept = {name: usage[name] for name in _USAGE if name in usage}
    details = usage.get("prompt_tokens_details") or {}
    if cached := {name: details[name] for name in CACHED if details.get(name)}:
        kept["prompt_tokens_details"] = cached
    return kept


def _trimmed_choice(choice: Reply, every_position: bool) -> dict[str, Any]:
    message = without_reasoning(choice)
    if calls := choice["message"].get("tool_calls"):
        message["tool_calls"] = calls
    if refusal := choice["message"].get("refusal"):
        message["refusal"] = _encodable(str(refusal))
    kept_tokens = [
        _trimmed_token(token, with_alternatives=every_position or position == 0)
        for position, token in enumerate(tokens(choice))
    ]
    return {
        "message": message,
        "finish_reason": choice.get("finish_reason"),
        "logprobs": {"content": kept_tokens},
    }


def _trimmed_token(token: Reply, *, with_alternatives: bool) -> dict[str, Any]:
    others = (token.get("top_logprobs") or ()) if with_alternatives else ()
    return {
        "token": token["token"],
        "logprob": token["logprob"],
        "top_logprobs": [
            {"token": other["token"], "logprob": other["logprob"]}
            for other in others
            if _possible(other)
        ],
    }


def _encodable(written: str) -> str:
    """Replace half an emoji, which a reply that is cut off may end in, and no file can hold."""
    return written.encode(errors="replace").decode()


def _possible(token: Reply) -> bool:
    """Return whether a token has a logprob that does not stand for a probability of 0."""
    return token["logprob"] is not None and token["logprob"] > _IMPOSSIBLE


def _reasoned_apart(message: Reply) -> bool:
    """Whether the server has taken the reasoning out of the text."""
    return bool(message.get("reasoning_content") or message.get("reasoning"))


def _end_of_thinking(written: str) -> int | None:
    """Return the position just after the tag that ends the reasoning, if there is one.

    Some chat templates open the reasoning in the prompt, so an end with no start may count.
    """
    opened = written.lstrip().startswith(_THINKING_STARTS)
    for tag in _THINKING_ENDS:
        before, present, after = written.partition(tag)
        if present and (opened or not _is_mentioned(before, after)):
            return len(before) + len(tag)
    return None


def _is_mentioned(before: str, after: str) -> bool:
    """Whether the closing tag between these texts is part of an answer, as in one about such tags."""
    in_code = before.count("```") % 2 == 1 or before.rpartition("\n")[2].count("`") % 2 == 1
    closes_a_mention = any(start in before for start in _THINKING_STARTS)
    quoted = (before[-1:] + after[:1]) in _QUOTES
    in_a_sentence = before.endswith(" ") and not after.startswith("\n\n")
    sentence_goes_on = after.startswith((" ", ".", ",", ":", ";")) and not before.endswith("\n")
    return any((in_code, closes_a_mention, quoted, in_a_sentence, sentence_goes_on))


def _from_character(written: Sequence[Reply], start: int) -> list[Reply]:
    """Return the tokens from the first with anything but space at or after `start`."""
    for number, token in enumerate(written):
        if token["token"][max(start, 0) :].strip():
            return list(written[number:])
        start -= len(token["token"])
    return []
