"""From a model's words to an answer, and from an answer to right or wrong."""

import re
from collections.abc import Sequence
from typing import Literal

from regime.runtime.cells import answer_key

Scorer = Literal["choice", "exact", "caseless", "normalised", "number"]

_ARTICLES = frozenset(("a", "an", "the"))
_OTHER_WORDS_FOR = {"uncertain": ("unknown", "cannot", "insufficient")}
# A number with its sign and decimals, or a word with the marks that make C into C++ or C#.
_TERM = re.compile(
    r"(?:(?<![\w)-])[-−])?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)[^\W_]*"
    r"|[^\W_]+(?:\+\+|#)?"
)
_NUMBER = re.compile(r"(?:(?<![\w)-])[-−])?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)")
# Letters that are no option's name: "I'd", "e.g.", and "a" or "I" at the head of a phrase.
_PROSE = re.compile(
    r"\w+['’]\w+|\b(?:e\.g|i\.e)\b"
    r"|(?:\b[aI]|^A|(?<=[.!?]\s)A) (?=(?!(?:is|as|because|since|seems|and|or)\b)[a-z])",
    re.MULTILINE,
)
_PUNCTUATION = re.compile(r"[\s.,;:!?'\"*`]")


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def normalise(text: str) -> str:
    """Lower case, with no punctuation and no articles. Signs and decimal points stay."""
    terms = [_spelt(term) for term in _TERM.findall(text.lower())]
    if not terms:  # the answer may be a symbol, such as ≤
        return _PUNCTUATION.sub("", text)
    # An article comes before something, so the A of "vitamin A" is none.
    return " ".join([*(term for term in terms[:-1] if term not in _ARTICLES), terms[-1]])


def parse(text: str, scorer: Scorer, choices: Sequence[str] = ()) -> str | None:
    """The answer that a reply gives, or None if it gives none. Never a default.

    Two answers agree where this is equal: in a table, a study and a gateway alike.
    """
    if scorer == "choice":
        return _first_choice(text.strip(), choices)
    if scorer == "number":  # the last, since the working comes first
        numbers = _NUMBER.findall(text)
        return answer_key(_spelt(numbers[-1])) if numbers else None
    if scorer == "caseless":
        return answer_key(text) or None
    return (text.strip() if scorer == "exact" else normalise(text)) or None


def is_correct(answer: str | None, golds: Sequence[str], scorer: Scorer) -> bool:
    wanted = (gold.strip() if scorer == "choice" else parse(gold, scorer) for gold in golds)
    return answer is not None and answer.strip() in wanted


def _spelt(term: str) -> str:
    """One spelling for each number."""
    if term.isalnum():
        return term
    return re.sub(r"^(-?)\.", r"\g<1>0.", term.replace("−", "-").replace(",", ""))


def _first_choice(text: str, choices: Sequence[str]) -> str | None:
    """The option named first, as whole terms; of two that start together, the longer."""
    if text in choices:  # options may differ in punctuation alone
        return text
    said = _placed(text)
    letters = _placed(_PROSE.sub(lambda prose: " " * len(prose[0]), text))
    found = []
    for choice in choices:
        for name in (choice, *_OTHER_WORDS_FOR.get(choice.lower(), ())):
            wanted = list(_placed(name).values())
            among = letters if len(name) == 1 else said
            terms = list(among.values())
            found += [
                (start, -len(wanted), choice)
                for i, start in enumerate(among)
                if wanted and terms[i : i + len(wanted)] == wanted
            ]
    return min(found)[2] if found else None


def _placed(text: str) -> dict[int, str]:
    """The text's terms, by where each starts."""
    return {term.start(): _spelt(term[0].lower()) for term in _TERM.finditer(text)}
