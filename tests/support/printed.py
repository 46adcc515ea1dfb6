"""Reading the figures out of a message, where they are shown nowhere else.

A test can then hold the figures to their values, and leave the sentence around them free to change.
"""

import re

# Digits that are part of a name, as in "m1" or "small#2", are no figure.
_NUMBER = re.compile(r"(?<![\w#.])\d+(?:,\d{3})*(?:\.\d+)?")


def numbers_in(text):
    """Return each number in the text, in order, without its sign or unit."""
    return [float(number.replace(",", "")) for number in _NUMBER.findall(text)]


def line_with(words, text):
    """Return the one line of the text that has these words."""
    lines = [line for line in text.splitlines() if words in line]
    assert len(lines) == 1, f"{len(lines)} lines have {words!r}:\n{text}"
    return lines[0]
