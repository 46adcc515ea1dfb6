"""Reads one cell as a number, a label or an answer, however it was typed. Training and deciding share this."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

LONGEST_RESPELT = 40  # characters; no number, truth value or time is longer

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING = frozenset(("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>"))
_PRINTED_MISSING = frozenset(("None", "nan", "NaN", "NaT", "<NA>"))
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}(\s\d{3})+(\.\d+)?")
_BOOLEANS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+", re.ASCII)
_FLOAT = re.compile(r"-?\d(\.\d+)?e\+\d\d|-?\d+\.\d{9,}(e-\d\d)?", re.ASCII)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d", re.ASCII)
_DECIMAL = re.compile(r"([-+]?)(?=\.?\d)(\d*)(?:\.(\d*))?")


def to_number(cell: object) -> float:
    """Read a cell as a number: NaN if it is missing. Raises ValueError if it is no number or yes/no."""
    text = str(cell).strip().lower().replace("−", "-")
    if text in _MISSING:
        return math.nan
    if _SPACED_THOUSANDS.fullmatch(text):
        text = "".join(text.split())
    return _TRUTH[text] if text in _TRUTH else float(text)


def to_label(cell: object) -> str:
    """Read a cell as a category's name, whatever type or file carried it; empty if it is missing.

    1.0 is "1", "TRUE" is "True", and midnight is its date. "007" and "3.10" stay as they are.
    """
    if isinstance(cell, str):
        text = cell.strip()
    else:
        text = str(cell).strip()
        if text in _PRINTED_MISSING:
            return ""
    # Going by the text alone gives a value and its stored or printed form one spelling.
    if len(text) <= LONGEST_RESPELT and text[:1] in "-0123456789":
        return _respelt(text)
    return _BOOLEANS.get(text, text)


def _respelt(text: str) -> str:
    """Spell a time or a number in one way. Any other text stays as it is."""
    if _MOMENT.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            if moment.tzinfo:
                moment = moment.astimezone(UTC)
            return str(moment).removesuffix(" 00:00:00")
    elif whole := _WHOLE.fullmatch(text):
        return "0" if whole[1] == "-0" else whole[1]
    elif _FLOAT.fullmatch(text):
        number = float(text)
        if "+" in text and number.is_integer():
            return str(int(number))
        # A 32-bit 0.1 reads 0.10000000149011612 once it has been widened.
        if repr(number) == text:
            narrow = np.float32(number)
            if float(narrow) == number:
                return repr(float(str(narrow))).removesuffix(".0")
    return text


def same_answer(a: object, b: object) -> bool:
    """Whether two models gave one answer, whatever its case, spacing or trailing zeros.

    A missing or empty answer agrees with nothing.
    """
    return answer_key(a) == answer_key(b) != ""


def answer_key(answer: object) -> str:
    """Return an answer without its case, extra spaces or trailing zeros, as `same_answer` compares it."""
    text = " ".join(to_label(answer).casefold().replace("−", "-").split())
    number = _DECIMAL.fullmatch(text)
    if not number:
        return text
    sign, whole, fraction = number.groups("")
    digits = f"{whole or 0}.{fraction}".rstrip("0").rstrip(".")
    return f"-{digits}" if sign == "-" and digits != "0" else digits
