"""Which of the callers' words and levels a controller may keep.

A controller's file is copied far more freely than the prompts that it was learned from. So it keeps
only what many independent inputs share, and nothing that looks like an identifier, however common.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from regime.runtime.batch import words

# Groups of rows that must hold a word or a level. Copies of a prompt are one group, and so are the
# turns of a conversation. Fewer would say little about the outcomes anyway.
FEWEST_GROUPS = 10
_IDENTIFYING_DIGITS = 4  # as in a PIN, or one block of a card's number
_LONGEST_WORD = 24  # letters; a longer run is a key or a hash
_LONGEST_NUMBER = 2  # digits; a card's security code has three

# What addresses, keys and ids are written with. Their parts go together, or "jane.doe@example.com"
# would leave "jane" and "doe".
_RUN = re.compile(r"[\w.@+/:=%~-]+")
_SUSPECT = re.compile(r"[\d@]|://")
_ADDRESS = re.compile(r"\w@\w|://")
_DIGIT = re.compile(r"\d")
# A team chose its categories, so a level may be "tier1", a version or a date. But not one of these.
_SERIAL_NUMBER = re.compile(r"\d{5}")
_CARD_NUMBER = re.compile(r"(\d{4}[ -]){3}")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")  # which is a key or a hash if it has a digit


def common_words(texts: Iterable[str], groups: Iterable[int]) -> Counter[str]:
    """Count the groups that hold each word which may be kept."""
    holders = _holders((words(_without_identifiers(text)) for text in texts), groups)
    return Counter({word: count for word, count in holders.items() if _is_plain(word)})


def common_levels(labels: Iterable[str], groups: Iterable[int]) -> Counter[str]:
    """Count the groups that hold each level which may be kept."""
    holders = _holders(({label} for label in labels), groups)
    # Sorted, or levels with equal counts would come in another order in each process.
    return Counter({level: holders[level] for level in sorted(holders) if _is_label(level)})


def _holders(rows: Iterable[set[str]], groups: Iterable[int]) -> dict[str, int]:
    """Count the groups that hold each token, and leave out the tokens that too few hold."""
    tokens_by_group: defaultdict[int, set[str]] = defaultdict(set)
    for tokens, group in zip(rows, groups, strict=True):
        tokens_by_group[group] |= tokens
    counts = Counter(chain.from_iterable(tokens_by_group.values()))
    return {token: count for token, count in counts.items() if count >= FEWEST_GROUPS}


def _without_identifiers(text: str) -> str:
    """Blank out email addresses, URLs, and runs of characters with enough digits to be an id."""
    if not _SUSPECT.search(text):  # which is far quicker than the rest
        return text
    return _RUN.sub(lambda run: " " if _is_identifier(run[0]) else run[0], text)


def _is_identifier(run: str) -> bool:
    if run.isalpha():
        return False
    return bool(_ADDRESS.search(run)) or len(_DIGIT.findall(run)) >= _IDENTIFYING_DIGITS


def _is_label(level: str) -> bool:
    """Whether a level is safe to keep: unlike an address, a serial or card number, or a key."""
    if any(pattern.search(level) for pattern in (_ADDRESS, _SERIAL_NUMBER, _CARD_NUMBER)):
        return False
    return all(run.isalpha() for run in _LONG_RUN.findall(level))


def _is_plain(word: str) -> bool:
    """Whether a word is safe to keep: a short number, or digit-free and not very long."""
    if _DIGIT.search(word):
        return word.isdigit() and len(word) <= _LONGEST_NUMBER
    return len(word) <= _LONGEST_WORD
