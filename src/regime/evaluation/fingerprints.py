"""Recognising the rows that a controller was made from, so that they certify nothing."""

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

_MOST_HASHES = 20_000
_MOST_COLUMNS = 4
_BEYOND_CHANCE = 5  # matches; in large tables, a few rows share their numbers by accident
_TELLS_APART = 0.9  # of the groups, for texts or numbers to stand for a row


def fingerprints(outcomes: Outcomes) -> tuple[Fingerprints, ...]:
    """By each of the text, the measured numbers, the id and the key words that tells the rows apart."""
    measured = outcomes.signals.head(_MOST_HASHES).select_dtypes(float)
    distinct = measured.nunique().sort_values(ascending=False, kind="stable")
    numbers = tuple(distinct.index[distinct > 10][:_MOST_COLUMNS])
    found, checks = [], _checks(outcomes)
    texts = (TEXT,) * (len(outcomes) <= _MOST_HASHES)  # a sample of key words would tell nothing
    for by, columns in (("text", (TEXT,)), ("numbers", numbers), ("id", ()), ("words", texts)):
        keys = _keys(outcomes, by, columns)
        if keys is not None and len(pd.unique(keys)) >= _TELLS_APART * (outcomes.groups.max() + 1):
            hashes = np.sort(pd.unique(keys << 8 | checks))
            packed = hashes[:_MOST_HASHES].astype("<u8").view(np.uint8).reshape(-1, 8)[:, :6]
            text, complete = b64encode(packed.tobytes()).decode(), len(hashes) <= _MOST_HASHES
            found.append(Fingerprints(by=by, columns=columns, complete=complete, hashes=text))
    return tuple(found)


def seen(stored: Sequence[Fingerprints], outcomes: Outcomes) -> Bools:
    """The rows that may be from that table, or copies of those. `outcomes` has the same actions.

    A row is recognised by its input alone: going by its outcome would bias the rows that are left.
    """
    found, checks = np.zeros(len(outcomes), bool), _checks(outcomes)
    for own in stored:
        if (keys := _keys(outcomes, own.by, own.columns)) is None:
            continue
        packed = np.frombuffer(b64decode(own.hashes), np.uint8).reshape(-1, 6)
        hashes = np.pad(packed, ((0, 0), (0, 2))).view("<u8").ravel().astype(np.int64)
        known, at = hashes >> 8, np.searchsorted(hashes >> 8, keys).clip(max=len(hashes) - 1)
        matched = known[at] == keys
        new = matched & ~found
        if new.any() and _same_rows(checks[new], hashes[at][new] & 255):
            # Key words miss some rewordings. Where most rows are such, no other is surely new.
            found |= matched | (own.by == "words" and new.sum() > (~found).sum() / 2)
            if not own.complete:  # only below the last hash kept is a row known to be new
                found |= keys > known[-1]
                break
    return np.isin(outcomes.groups, outcomes.groups[found])


def _same_rows(now: Ints, then: Ints) -> bool:
    """Whether matched rows share their outcomes too. New rows may reuse ids, but only by chance do that."""
    if (now == then).all():
        return len(now) >= _BEYOND_CHANCE
    chance = np.bincount(now, minlength=256) @ np.bincount(then, minlength=256) / len(now) ** 2
    return bool((now == then).mean() - chance > 3 * np.sqrt(chance * (1 - chance) / len(now)))


def _keys(outcomes: Outcomes, by: str, columns: Sequence[str]) -> Ints | None:
    """None if the table lacks those columns."""
    if by == "id":
        return _hashed(str(name).encode(errors="replace") for name in outcomes.ids.tolist())
    signals = outcomes.signals.rename(columns=match_key)
    names = list(map(match_key, columns))
    usable = signals.select_dtypes(float) if by == "numbers" else signals
    if not names or not set(names) <= set(usable):
        return None
    if by == "numbers":
        return _hashed(_as_bytes(signals[names].to_numpy()))
    texts = signals[TEXT].fillna("").to_numpy(object)
    return _hashed(normalised(texts) if by == "text" else _key_words(texts))


def _key_words(texts: np.ndarray) -> Iterator[bytes]:
    """Each text's three longest words, of those that few others have. A rewording tends to keep them."""
    bags = list(map(words, texts))
    common = {word for word, n in Counter(chain(*bags)).items() if n > 1 + len(bags) / 20}
    for rare in (sorted(bag - common) for bag in bags):
        yield " ".join(sorted(rare, key=len)[-3:]).encode()


def _checks(outcomes: Outcomes) -> Ints:
    """Coarse, so that scores which were rounded or graded again still match."""
    places = [pow(6, at, 251) for at in range(len(outcomes.actions))]
    return ((5 * outcomes.correct).round() @ places % 251).astype(np.int64)


def _as_bytes(values: Floats) -> Iterator[bytes]:
    """In single precision, so that a trip through a CSV file or a spreadsheet changes nothing."""
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(np.nan_to_num(values + 0.0, nan=np.inf), "<f4")
    return iter(rows.view(f"V{4 * rows.shape[1]}").ravel().tolist())


def _hashed(rows: Iterable[bytes]) -> Ints:
    digests = (int.from_bytes(blake2b(row, digest_size=5).digest()) for row in rows)
    return np.fromiter(digests, np.int64)
