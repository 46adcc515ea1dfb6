"""The shuffle that splits a table and orders its bets. It is seeded by what the table holds.

One fixed shuffle would treat all sorted tables of one size alike, and so could hold out too few
of their wrong rows every time. Grades and risks only order rows that are alike in all else, so
grading a table again moves no row that can be told apart.
"""

from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regime.arrays import Bools, Floats, Ints
from regime.runtime.names import TEXT
from regime.table.clocks import counts_rows
from regime.table.columns import TIMES
from regime.table.distinct import Distinct

Hashes = NDArray[np.uint64]
Purpose = Literal["split", "bets"]

_FEW_ALIKE = 0.05  # of the rows; if no more are alike, the others keep their hashes
_FEW_RUNS = 3  # of equal rows; a table with no more is too poor a seed (see `_turns`)
_NAMES_READ = 2000  # of the ids, for speed
_SERIAL = 0.1  # of the steps from one name to the next are the same step, if the names count rows


def content_hashes(frame: pd.DataFrame, signals: Mapping[str, Distinct]) -> Hashes:
    """Hash each row by as little as tells it apart, and never by a grade, a risk or a row number.

    So where texts tell the rows apart, a new model or a new price changes no hash.
    """
    measured = [name for name, signal in signals.items() if not counts_rows(signal)]
    answers = [name for name in frame if name.endswith(".answer")]
    bills = [name for name in frame if name.rpartition(".")[2] in ("cost", *TIMES)]
    hashes = np.ones(len(frame), np.uint64)
    for columns in ([TEXT], measured + answers, bills):
        hashes = _told_apart(hashes, frame.filter(items=columns))
    names = [name for name in ("id", "group") if name in frame]
    if _alike(hashes).any():
        hashes = _told_apart(hashes, frame[[name for name in names if not _serial(frame[name])]])
    return hashes


def shuffled_groups(groups: Ints, content: Hashes, grades: Floats, purpose: Purpose) -> Ints:
    """Return each row's group, numbered from 0 in shuffled order. Each purpose has its own order."""
    group, distinct = pd.factorize(groups)
    hashes = np.zeros(len(distinct), np.uint64)
    np.add.at(hashes, group, content)
    hashes = _salted(_mixed(hashes, _digest(purpose.encode())))
    graded = hashes.copy()
    np.add.at(graded, group, _grade_hashes(grades))

    # Groups that are alike share a set of keys, and `_turns` says which of them gets which.
    place_among_alike = pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64)
    keys = _mixed(hashes, place_among_alike)
    keys[np.lexsort((_turns(graded), hashes))] = keys[np.lexsort((keys, hashes))]
    return keys.argsort().argsort()[group]


def _turns(graded: Hashes) -> Floats:
    """Return a sort key for each group, which orders the groups that differ in nothing but grades.

    The keys are random, seeded by `graded`: the hashes of all that the groups hold.

    A table such as 20 wrong rows and then 630 right ones is too poor a seed. So few such tables are
    likely that one lucky shuffle could use up delta. Each of its runs is spread evenly instead,
    which leaves no luck.
    """
    run = np.append(0, np.cumsum(graded[1:] != graded[:-1]))
    lengths = np.bincount(run)
    if len(lengths) > _FEW_RUNS:
        return np.random.default_rng(_digest(graded.tobytes())).random(len(graded))
    place_in_run = np.arange(len(run)) - np.searchsorted(run, run)
    return (place_in_run + 0.5) / lengths[run]


def _grade_hashes(grades: Floats) -> Hashes:
    return pd.util.hash_pandas_object(pd.DataFrame(grades, dtype="float32"), index=False).to_numpy()


def _told_apart(hashes: Hashes, columns: pd.DataFrame) -> Hashes:
    """Mix these columns into the hashes of the rows that are still alike, or of all if many are."""
    rows = _alike(hashes)
    if not rows.any():
        return hashes
    if rows.mean() > _FEW_ALIKE:
        rows = np.ones(len(hashes), bool)
    hashes = hashes.copy()
    for name in sorted(columns):
        cells = _cell_hashes(columns[name])
        if (cells != cells[0]).any():
            hashes[rows] = _mixed(hashes[rows], cells[rows])
    return hashes


def _salted(hashes: Hashes) -> Hashes:
    """Mix a digest of the whole table into each hash.

    A row may recur in the next table from the same traffic, and must not always be learned from.
    """
    return _mixed(hashes, _digest(np.sort(hashes).tobytes()))


def _serial(names: pd.Series) -> bool:
    """Whether these ids count up, as 1, 2, 3 or law-010, law-020 do.

    Such ids may have been given after sorting by grade, so they must not seed the shuffle.
    """
    distinct = pd.Series(names.unique()).astype(str).sort_values().head(_NAMES_READ)
    numbers = sorted(int.from_bytes(name.encode(errors="replace")) for name in distinct)
    steps = Counter(later - earlier for earlier, later in pairwise(numbers))
    return max(steps.values(), default=0) > max(_SERIAL * len(numbers), 1)


def _cell_hashes(column: pd.Series) -> Hashes:
    if column.dtype != float:
        return pd.util.hash_pandas_object(column.astype(str), index=False).to_numpy()
    # In single precision, so that a trip through a CSV file or a spreadsheet changes nothing.
    with np.errstate(over="ignore"):
        numbers = np.nan_to_num(column.to_numpy() + 0.0, nan=np.inf).astype("<f4")
    return pd.util.hash_array(numbers)


def _alike(hashes: Hashes) -> Bools:
    """Say for each row whether another has the same hash."""
    return pd.Series(hashes).duplicated(keep=False).to_numpy()


def _mixed(hashes: Hashes, more: Hashes | np.uint64) -> Hashes:
    return pd.util.hash_array(pd.util.hash_array(hashes) + more)


def _digest(data: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(blake2b(data, digest_size=8).digest()))
