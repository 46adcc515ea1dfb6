"""Recognises the rows that a controller was made from, so that they certify nothing.

A controller stores six bytes for each row: a five-byte *key*, which is a hash of the row's input, and a
one-byte *check*, which is a hash of its scores. It does so for each way of telling the rows apart.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain

import numpy as np
import pandas as pd

from regime.arrays import Bools, Floats, Ints
from regime.runtime.batch import words
from regime.runtime.figures import Fingerprints
from regime.runtime.names import TEXT, match_key
from regime.table.copies import normalised
from regime.table.outcomes import Outcomes

# Stored controllers depend on these, so they cannot change.
_KEY_BYTES = 5
_HASH_BYTES = _KEY_BYTES + 1
_CHECK_BITS = 8
_CHECK_VALUES = 2**_CHECK_BITS
_CHECK_PRIME = 251  # the largest that fits the byte
_SCORE_STEPS = 5  # a check rounds scores to fifths
_KEY_WORDS = 3
_COMMON_ONE_IN = 20  # a word that more of the texts have is no key word

_MOST_HASHES = 20_000  # this bounds the size of a controller's file
_MOST_COLUMNS = 4  # of numbers, that make a key
_FEW_VALUES = 10  # a column with no more distinct numbers than this tells few rows apart
_TELLS_APART = 0.9  # of the groups, for texts or numbers to stand for a row
_BEYOND_CHANCE = 5  # matches; in large tables, a few rows share their numbers by accident
_STANDARD_ERRORS = 3  # by which checks must agree more often than by chance


def fingerprints(outcomes: Outcomes) -> tuple[Fingerprints, ...]:
    """Hash the rows by each of text, measured numbers, id and key words that tells them apart."""
    # A sample of key words would tell nothing, so a table that is too large gets none.
    for_key_words = (TEXT,) if len(outcomes) <= _MOST_HASHES else ()
    ways = (
        ("text", (TEXT,)),
        ("numbers", _most_varied_numbers(outcomes)),
        ("id", ()),
        ("words", for_key_words),
    )
    checks = _checks(outcomes)
    groups = outcomes.groups.max() + 1
    stored = []
    for by, columns in ways:
        keys = _keys(outcomes, by, columns)
        if keys is None or len(pd.unique(keys)) < _TELLS_APART * groups:
            continue
        hashes = np.sort(pd.unique(keys << _CHECK_BITS | checks))
        complete = len(hashes) <= _MOST_HASHES
        packed = _packed(hashes[:_MOST_HASHES])
        stored.append(Fingerprints(by=by, columns=columns, complete=complete, hashes=packed))
    return tuple(stored)


def seen_rows(stored: Sequence[Fingerprints], outcomes: Outcomes) -> Bools:
    """Mark the rows that may be from the stored table, and their groups. `outcomes` has its actions.

    A row is recognised by its input alone: going by its outcome would bias the rows that are left.
    """
    seen = np.zeros(len(outcomes), bool)
    checks = _checks(outcomes)
    for fingerprint in stored:
        keys = _keys(outcomes, fingerprint.by, fingerprint.columns)
        if keys is None:
            continue
        stored_keys, stored_checks = np.divmod(_unpacked(fingerprint.hashes), _CHECK_VALUES)
        nearest = np.searchsorted(stored_keys, keys).clip(max=len(stored_keys) - 1)
        matched = stored_keys[nearest] == keys
        newly_matched = matched & ~seen
        if not newly_matched.any():
            continue
        if not _are_same_rows(checks[newly_matched], stored_checks[nearest][newly_matched]):
            continue

        # Key words miss some rewordings. Where most rows are such, no other is surely new.
        if fingerprint.by == "words" and newly_matched.sum() > (~seen).sum() / 2:
            seen[:] = True
        seen |= matched
        if not fingerprint.complete:  # only below the last key kept is a row known to be new
            seen |= keys > stored_keys[-1]
            break
    return np.isin(outcomes.groups, outcomes.groups[seen])


def _are_same_rows(checks: Ints, stored_checks: Ints) -> bool:
    """Whether matched rows share their scores too. New rows may reuse ids, but share those only by chance."""
    agree = checks == stored_checks
    if agree.all():
        return len(checks) >= _BEYOND_CHANCE
    counts = np.bincount(checks, minlength=_CHECK_VALUES)
    stored_counts = np.bincount(stored_checks, minlength=_CHECK_VALUES)
    chance = counts @ stored_counts / len(checks) ** 2
    error = np.sqrt(chance * (1 - chance) / len(checks))
    return bool(agree.mean() - chance > _STANDARD_ERRORS * error)


def _most_varied_numbers(outcomes: Outcomes) -> tuple[str, ...]:
    """Name the few numeric signals with the most distinct values, which tell rows apart best."""
    numbers = outcomes.signals.head(_MOST_HASHES).select_dtypes(float)
    distinct = numbers.nunique().sort_values(ascending=False, kind="stable")
    return tuple(distinct.index[distinct > _FEW_VALUES][:_MOST_COLUMNS])


def _keys(outcomes: Outcomes, by: str, columns: Sequence[str]) -> Ints | None:
    """Return each row's key, or None if the table lacks the columns."""
    if by == "id":
        return _hashed(str(name).encode(errors="replace") for name in outcomes.ids.tolist())
    signals = outcomes.signals.rename(columns=match_key)
    names = [match_key(column) for column in columns]
    usable = signals.select_dtypes(float) if by == "numbers" else signals
    if not names or not set(names) <= set(usable):
        return None
    if by == "numbers":
        return _hashed(_as_bytes(signals[names].to_numpy()))
    texts = signals[TEXT].fillna("").to_numpy(object)
    return _hashed(normalised(texts) if by == "text" else _key_words(texts))


def _key_words(texts: np.ndarray) -> Iterator[bytes]:
    """Yield each text's longest words, of those that few others have. A rewording tends to keep them."""
    bags = [words(text) for text in texts]
    holders = Counter(chain.from_iterable(bags))
    common = {word for word, count in holders.items() if count > 1 + len(bags) / _COMMON_ONE_IN}
    for bag in bags:
        by_length = sorted(sorted(bag - common), key=len)
        yield " ".join(by_length[-_KEY_WORDS:]).encode()


def _checks(outcomes: Outcomes) -> Ints:
    """Hash each row's scores coarsely, so that those which were rounded or graded again still match."""
    digits = (_SCORE_STEPS * outcomes.correct).round()
    places = [pow(_SCORE_STEPS + 1, place, _CHECK_PRIME) for place in range(len(outcomes.actions))]
    return (digits @ places % _CHECK_PRIME).astype(np.int64)


def _as_bytes(values: Floats) -> Iterator[bytes]:
    """Yield each row in single precision, so that a trip through a CSV file changes nothing."""
    canonical = np.nan_to_num(values + 0.0, nan=np.inf)  # −0 and NaN each have several spellings
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(canonical, "<f4")
    return iter(rows.view(f"V{rows.itemsize * rows.shape[1]}").ravel().tolist())


def _hashed(rows: Iterable[bytes]) -> Ints:
    digests = (int.from_bytes(blake2b(row, digest_size=_KEY_BYTES).digest()) for row in rows)
    return np.fromiter(digests, np.int64)


def _packed(hashes: Ints) -> str:
    as_bytes = hashes.astype("<u8").view(np.uint8).reshape(-1, 8)
    return b64encode(as_bytes[:, :_HASH_BYTES].tobytes()).decode()


def _unpacked(packed: str) -> Ints:
    as_bytes = np.frombuffer(b64decode(packed), np.uint8).reshape(-1, _HASH_BYTES)
    padded = np.pad(as_bytes, ((0, 0), (0, 8 - _HASH_BYTES)))
    return padded.view("<u8").ravel().astype(np.int64)
