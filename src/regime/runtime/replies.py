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
    """Why the server refused the request, if it did."""
    return reply.get("rejected")


def fault(reply: object) -> str | None:
    """Why a body that came with status 200 is no usable completion, if it is none."""
    if not isinstance(reply, _MAPPINGS):
        return "it is not a JSON object"
    choices = reply.get("choices")
    choices = choices if isinstance(choices, list) else []
    for part in (reply, *choices):
        if isinstance(part, _MAPPINGS) and (error := part.get("error")):
            return str(error.get("message", error) if isinstance(error, Mapping) else error)
    for choice in choices:
        if not isinstance(choice, _MAPPINGS) or not isinstance(choice.get("message"), _MAPPINGS):
            return "a choice has no message"
        if choice.get("finish_reason") in ("abort", "error"):
            return f"the server gave up on it ({choice['finish_reason']})"
    return None if choices else "it has no choices"


def billed(reply: Reply) -> Reply | None:
    """Its usage, with the tier of service that prices it."""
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
    """A message's text, whether it is given whole or in parts."""
    given = message.get("content") or ""
    if isinstance(given, str):
        return given
    # vLLM also takes a bare text as a part.
    texts = (part if isinstance(part, str) else part.get("text") for part in given)
    return "\n".join(text for text in texts if isinstance(text, str))


def text(choice: Reply) -> str:
    """What the model said after any reasoning; nothing if it was cut off while it reasoned."""
    message = choice["message"]
    written = content(message)
    if not _THINKING_TAG.search(written) or message.get(_REMOVED):
        return written
    opened = written.lstrip().startswith(_THINKING_STARTS)
    if _reasoned_apart(message) and not opened:
        return written
    if (end := _end_of_thinking(written)) is not None:
        return written[end:].lstrip()
    return "" if opened else written


def without_reasoning(choice: Reply) -> dict[str, Any]:
    """Return a message with only the choice's `text`, which reads the same when it is read again."""
    message: dict[str, Any] = {"content": _encodable(text(choice))}
    if text({"message": message}) != message["content"]:
        message[_REMOVED] = True
    return message


def tool_calls(choice: Reply) -> list[str]:
    """Each as `name(arguments)`, spelt so that equal calls are equal texts."""
    found = []
    for call in choice["message"].get("tool_calls") or ():
        called = call.get("function") or call.get("custom") or {}
        arguments = called.get("arguments", called.get("input", ""))
        try:
            given = json.loads(arguments) if isinstance(arguments, str) else arguments
            arguments = json.dumps(given, sort_keys=True, ensure_ascii=False)
        except (ValueError, RecursionError):
            pass  # a model may write what is not JSON, and that is then its call
        found.append(f"{called.get('name')}({arguments})")
    return found


def answer(choice: Reply) -> str:
    """The calls of tools, one a line, or else the text."""
    return "\n".join(tool_calls(choice)) or text(choice)


def answer_or_refusal(choice: Reply) -> str:
    """What a grader reads. Refusing may be right, so it is graded like any answer."""
    return answer(choice) or str(choice["message"].get("refusal") or "")


def tokens(choice: Reply) -> list[Reply]:
    """Those that follow any reasoning; none if the server gave no logprobs."""
    written = (choice.get("logprobs") or {}).get("content") or []
    message, said = choice["message"], text(choice)
    if not _reasoned_apart(message) and said == content(message):
        return list(written)
    # A server that takes the reasoning out of the text may still list its tokens.
    whole = "".join(token["token"] for token in written)
    start = _end_of_thinking(whole) or whole.rfind(said.strip())
    return _from_character(written, start) if said.strip() and start >= 0 else []


def alternatives(token: Reply) -> list[tuple[str, float]]:
    """Tokens with their probabilities, likeliest first. The server puts the sampled one first."""
    others = token.get("top_logprobs") or ()
    found = [(other["token"], math.exp(other["logprob"])) for other in others if _possible(other)]
    return sorted(found, key=lambda pair: -pair[1])


def top_two(choice: Reply) -> tuple[float, float]:
    """The probabilities of the two likeliest first tokens; NaN if the reply names none."""
    written = tokens(choice)
    others = (written[0].get("top_logprobs") or ()) if written else ()
    logprobs = sorted([other["logprob"] for other in others if _possible(other)], reverse=True)
    if not logprobs:
        return math.nan, math.nan
    second = math.exp(logprobs[1]) if len(logprobs) > 1 else 0.0
    return math.exp(logprobs[0]), second


def margin(choice: Reply) -> float:
    best, second = top_two(choice)
    return best - second


def mean_logprob(choice: Reply) -> float:
    """Over the tokens before the end-of-sequence one; NaN if there are none."""
    written = tokens(choice)
    # vLLM lists that token, though it is no part of the text. Other servers leave it out.
    ended = choice.get("finish_reason") == "stop" and written
    if ended and not text(choice).rstrip().endswith(written[-1]["token"].strip() or "\0"):
        written.pop()
    values = [token["logprob"] for token in written if _possible(token)]
    return sum(values) / len(values) if values else math.nan


def word_probability(choice: Reply, word: str) -> float:
    """The first token's mass on a word, in any letter case and with or without a space."""
    first = [pair for token in tokens(choice)[:1] for pair in alternatives(token)]
    masses = (p for token, p in first if token.strip().lower() == word)
    return sum(masses, 0.0) if first else math.nan


def trimmed(reply: Reply, *, every_position: bool) -> dict[str, Any]:
    """The reply in the same shape, less its timestamps and the logprobs that nothing reads.

    `seconds` is ours: how long the call took.
    """

    def token(entry: Reply, keep: bool) -> dict[str, Any]:
        others = (entry.get("top_logprobs") or ()) if keep else ()
        return {
            "token": entry["token"],
            "logprob": entry["logprob"],
            "top_logprobs": [
                {"token": other["token"], "logprob": other["logprob"]}
                for other in others
                if _possible(other)
            ],
        }

    def choice(whole: Reply) -> dict[str, Any]:
        message = without_reasoning(whole)
        if calls := whole["message"].get("tool_calls"):
            message["tool_calls"] = calls
        if refusal := whole["message"].get("refusal"):
            message["refusal"] = _encodable(str(refusal))
        kept = [token(t, every_position or i == 0) for i, t in enumerate(tokens(whole))]
        return {
            "message": message,
            "finish_reason": whole.get("finish_reason"),
            "logprobs": {"content": kept},
        }

    given = billed(reply) or {}
    usage = {name: given[name] for name in _USAGE if name in given}
    details = given.get("prompt_tokens_details") or {}
    if cached := {name: details[name] for name in CACHED if details.get(name)}:
        usage["prompt_tokens_details"] = cached
    choices = [choice(whole) for whole in reply["choices"]]
    timed = {} if reply.get("seconds") is None else {"seconds": reply["seconds"]}
    return {"model": reply.get("model"), "choices": choices, "usage": usage, **timed}


def _encodable(said: str) -> str:
    """A reply that is cut off inside an emoji may end in half of one, which no file can hold."""
    return said.encode(errors="replace").decode()


def _possible(token: Reply) -> bool:
    return token["logprob"] is not None and token["logprob"] > _IMPOSSIBLE


def _reasoned_apart(message: Reply) -> bool:
    """Whether the server has taken the reasoning out of the text."""
    return bool(message.get("reasoning_content") or message.get("reasoning"))


def _end_of_thinking(written: str) -> int | None:
    """Some chat templates open the reasoning in the prompt, so an end with no start may count."""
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
    """From the first token with anything but space at or after `start`."""
    for number, token in enumerate(written):
        if token["token"][max(start, 0) :].strip():
            return list(written[number:])
        start -= len(token["token"])
    return []
