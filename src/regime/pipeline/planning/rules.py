"""Which rule, if any, can score answers against a file's references."""

import re

from regime.runtime.scoring import parse

_SHORT = 5  # words, up to which a rule can compare an answer with its reference
_NEARLY_ALL = 0.95  # of the references, so that a few long ones do not call for a grader


def rule_for(references: list[str]) -> str | None:
    """Return the name of the scorer that suits the references, or None if they need a grader."""
    if all(parse(reference, "json") and not _is_call(reference) for reference in references):
        return "json"
    if all(map(_is_number, references)):
        return "number"
    if sum(map(_is_short, references)) >= _NEARLY_ALL * len(references):
        return "normalised"
    return None


def _is_number(reference: str) -> bool:
    result = reference.rpartition("####")[2].strip()  # as GSM8K ends its working
    without_commas = re.sub(r",(?=\d{3}\b)", "", result)
    return parse(without_commas, "number") == parse(without_commas, "caseless")


def _is_call(reference: str) -> bool:
    """Whether it is a call of a tool, which is written as `name({...})`."""
    return reference.endswith("})") and "({" in reference


def _is_short(reference: str) -> bool:
    return len(reference.split()) <= _SHORT or _is_call(reference)
