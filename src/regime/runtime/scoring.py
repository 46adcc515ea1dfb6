"""Reads the answer in a model's words, and scores it against references."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import pairwise, zip_longest
from typing import Literal

from regime.runtime import structured
from regime.runtime.cells import answer_key

Scorer = Literal["choice", "exact", "caseless", "normalised", "number", "json"]

_NEARLY_ALL = 0.9  # of the answers must be JSON; the rest may be refusals, or cut off

_ARTICLES = frozenset(("a", "an", "the"))
_OTHER_WORDS_FOR = {"uncertain": ("unknown", "cannot", "insufficient")}
_NUMBER = re.compile(r"(?:(?<![\w)-])[-−])?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)")
# A number with its sign and decimals, a word with the marks that make C into C++ or C#, or a sign.
_TERM = re.compile(rf"{_NUMBER.pattern}[^\W_]*|[^\W_]+(?:\+\+|#)?|\*\*|\S")
_JOINING = ("-", "−", "–", "/")  # between words they are punctuation, and elsewhere arithmetic
_INTERVAL = re.compile(r"\[.*,.*\)|\(.*,.*\]")
_BRACKETS = frozenset("()[]{}")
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
    """Return the form in which answers are compared: lower case, without punctuation or articles.

    Numbers are spelt one way, so .5 is 0.5. Marks, symbols, and the brackets of expressions and
    intervals stay.
    """
    terms = list(_placed(text).values())
    if not any(map(_is_word, terms)):
        return _PUNCTUATION.sub("", text)
    # An article comes before a word, so the A of "vitamin A" or of "A+" is none.
    pairs = zip_longest(terms, terms[1:], fillvalue="")
    kept = [term for term, after in pairs if not (term in _ARTICLES and _is_word(after))]
    return "".join(
        f" {term}" if _is_word(before) and _is_word(term) else term
        for before, term in pairwise(["", *kept])
    )


def canonical(answer: str) -> str:
    """Return an answer in one spelling: two are equal exactly when this is.

    JSON and tools' arguments are equal whatever their keys' order, spacing, escapes or code fence.
    Any other text is only stripped.
    """
    document = structured.read(answer)
    return document.text if document else answer.strip()


def mostly_json(answers: Collection[str]) -> bool:
    """Whether `json` is the scorer by which to compare these."""
    documents = sum(structured.read(answer) is not None for answer in answers)
    return documents > 0 and documents >= _NEARLY_ALL * len(answers)


def parse(text: str, scorer: Scorer, choices: Sequence[str] = ()) -> str | None:
    """Return the answer that a reply gives, or None if it gives none. Never a default.

    Two answers agree where this is equal: in a table, a study and a gateway alike.
    """
    if scorer == "choice":
        return _first_choice(text.strip(), choices)
    if scorer == "number":  # the last, since the working comes first
        numbers = _NUMBER.findall(text)
        return answer_key(_spelt(numbers[-1])) if numbers else None
    if scorer == "json":
        document = structured.read(text)
        return document.text if document else None
    if scorer == "caseless":
        return answer_key(text) or None
    if scorer == "exact":
        return text.strip() or None
    return normalise(text) or None


def is_correct(answer: str | None, golds: Sequence[str], scorer: Scorer) -> bool:
    """Return whether an answer that is already parsed equals any of the references, `golds`."""
    wanted = (gold.strip() if scorer == "choice" else parse(gold, scorer) for gold in golds)
    return answer is not None and answer.strip() in wanted


def score(text: str, golds: Sequence[str], scorer: Scorer, choices: Sequence[str] = ()) -> float:
    """Score a reply from 0 to 1, by the reference that suits it best. Only `json` gives part of a point."""
    if scorer == "json":
        return max((_share_of_fields(text, gold) for gold in golds), default=0.0)
    if scorer in ("caseless", "normalised") and is_correct(parse(text, "json"), golds, "json"):
        return 1.0
    return float(is_correct(parse(text, scorer, choices), golds, scorer))


def _share_of_fields(text: str, gold: str) -> float:
    """Return the share of equal fields, among those that either has. An invented one costs as a missing one does."""
    answer = structured.read(text)
    reference = structured.read(gold)
    if not (answer and reference):
        return 0.0
    answered = answer.fields()
    wanted = reference.fields()
    return len(answered.items() & wanted.items()) / len(answered.keys() | wanted.keys())


def _spelt(term: str) -> str:
    """Spell a number in one way: with a plain minus, a leading zero and no commas."""
    if term.isalnum():
        return term
    return re.sub(r"^(-?)\.", r"\g<1>0.", term.replace("−", "-").replace("–", "-").replace(",", ""))


def _first_choice(text: str, choices: Sequence[str]) -> str | None:
    """Return the option that is named first, as whole terms; of two that start together, the longer."""
    if text in choices:  # options may differ in punctuation alone
        return text
    all_terms = _placed(text)
    # An option of one letter is looked for with the prose blanked out.
    outside_prose = _placed(_PROSE.sub(lambda prose: " " * len(prose[0]), text))
    mentions = []
    for choice in choices:
        for name in (choice, *_OTHER_WORDS_FOR.get(choice.lower(), ())):
            wanted = list(_placed(name).values())
            among = outside_prose if len(name) == 1 else all_terms
            terms = list(among.values())
            mentions += [
                (start, -len(wanted), choice)
                for position, start in enumerate(among)
                if wanted and terms[position : position + len(wanted)] == wanted
            ]
    return min(mentions)[2] if mentions else None


def _placed(text: str) -> dict[int, str]:
    """Return the text's words, numbers and symbols, by where each starts."""
    text = unicodedata.normalize("NFC", text)
    # To Python's patterns, a vowel sign or a tone mark is no part of a word.
    plain = text
    if not text.isascii():
        plain = "".join("x" if _is_mark(character) else character for character in text)
    terms = [(term.start(), text[term.start() : term.end()]) for term in _TERM.finditer(plain)]
    kept = {start: term for at, (start, term) in enumerate(terms) if _counts(terms, at, text)}
    if not all(map(_is_word, kept.values())) or _INTERVAL.fullmatch(text):  # then brackets count
        kept |= {start: term for start, term in terms if term in _BRACKETS}
    return {start: _spelt(kept[start].lower()) for start in sorted(kept)}


def _counts(terms: Sequence[tuple[int, str]], at: int, text: str) -> bool:
    """Whether a term can change an answer, as the minus of x-1 does and that of well-known does not."""
    start, term = terms[at]
    if _is_word(term):
        return True
    beside = [neighbour for _, neighbour in (*terms[max(at - 1, 0) : at], *terms[at + 1 : at + 2])]
    before = text[start - 1 : start]
    after = text[start + len(term) :][:1]
    evenly_spaced = bool(before.strip()) == bool(after.strip())
    if term in _JOINING:
        return not (
            evenly_spaced
            and any(len(neighbour) > 1 and neighbour[0].isalpha() for neighbour in beside)
        )
    if term in ("*", "**"):  # or else it is Markdown's emphasis
        operands = (_is_word(neighbour) or neighbour in _BRACKETS for neighbour in beside)
        return evenly_spaced and len(beside) == 2 and all(operands)
    return term in "%‰" or (unicodedata.category(term)[0] == "S" and term != "`")


def _is_word(term: str) -> bool:
    return any(character.isalnum() or _is_mark(character) for character in term)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" and character != "\ufe0f"
