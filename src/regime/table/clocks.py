"""Signals that only rise with time. A rule on one fits the past and can never fire again."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from regime.arrays import Floats
from regime.runtime.names import TEXT, split
from regime.table.distinct import Distinct

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"((19|20)\d\d([-/.]\d\d?[-/.]\d\d?|-(0[1-9]|1[0-2])|-w\d\d|-?q[1-4]|[01]\d[0-3]\d(?=t))"
    r"|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d"
    rf"|(\w{{3}},? )?(\d\d?[- ]{_MONTH}[- ]|{_MONTH} \d\d?,? )(19|20)\d\d)"
    r"(,?[ t]\d\d?:?\d\d.{0,25})?",
    re.IGNORECASE,
)
_CLOCK_NAME = re.compile(r"(.*_)?(timestamp|ts|date|datetime|unixtime|[a-z]+ed_at)(_(s|ms|utc))?")
_PERIOD_NAME = re.compile(r"(.*_)?(day|week|month|quarter|year|period)")
_SIZE_NAME = re.compile(r"length|tokens|words|chars|size")
_EPOCH = 1.1e9, 2.6e9  # seconds from 1970 to 2004 and to 2052
_TEN_YEARS = 3.2e8  # seconds
_TIES_MISSED = 12  # measured whole numbers would all differ once in e**12 tables
_LEAST_VALUES = 10  # fewer may be in order by design
_DATES_READ = 200
_MONTHS = set(range(1, 13))


@dataclass(frozen=True)
class Clocks:
    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def find_clocks(signals: Mapping[str, Distinct], declared: Collection[str] = ()) -> Clocks:
    """A signal is left out for its values or its name, never for the order of the rows.

    One that the user `declared` a category is only warned of.
    """
    varying = {name: own for name, own in signals.items() if name != TEXT and own.known > 1}
    times = {name: kind for name, own in varying.items() if (kind := _time(name, own))}
    found, doubted = dict(times), {}
    for name, own in varying.items():
        if name in times or not own.numeric:
            continue
        if counts_rows(own) and not _SIZE_NAME.search(split(name)[1]):
            found[name] = "a row counter"
        elif (many := own.known >= _LEAST_VALUES) or _PERIOD_NAME.fullmatch(split(name)[1]):
            if leader := next((t for t in times if many and _follows(own, signals[t])), None):
                found[name] = f"in step with {leader}"
            elif _one_way(own.cells):
                doubted[name] = "the rows are sorted by it"
    for name in declared:
        if name in found:
            doubted[name] = f"a category of {found.pop(name)}"

    notes = []
    if found:
        notes.append(
            f"Left out as rising with time: {_listed(found)}. New inputs will fall past every "
            "value in the table, so a rule on it could not carry over. If time matters, derive "
            "something that recurs, such as the hour or the weekday."
        )
    if doubted:
        notes.append(
            f"Kept, but may only rise with time: {_listed(doubted)}. If it is a clock or a "
            "running count, remove it: a rule on it would not carry over to new inputs."
        )
    return Clocks(tuple(found), tuple(notes))


def _listed(reasons: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({reason})" for name, reason in reasons.items())


def _time(name: str, signal: Distinct) -> str | None:
    values = signal.values
    if not signal.numeric:
        read = values[:: len(values) // _DATES_READ + 1]
        dates = sum(bool(_DATE.fullmatch(label)) for label in read)
        return "dates or times" if dates >= max(0.9 * len(read) - 1, 2) else None
    values = values[values > 0]  # 0 and -1 often stand for an unknown time
    if len(values) < 2:
        return None
    first, last = values[0], values[-1]
    for unit in (1, 1e3, 1e6, 1e9):
        if _EPOCH[0] * unit < first and last < min(_EPOCH[1] * unit, first + _TEN_YEARS * unit):
            return "time since 1970"
    if first > 1990_00_00 and last < 2100_00_00 and signal.whole:
        month, day = values // 100 % 100, values % 100
        if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all():
            return "dates"
    if first > 1990_00 and last < 2100_00 and signal.whole and set(values % 100) <= _MONTHS:
        return "months"
    named = len(values) >= _LEAST_VALUES and _CLOCK_NAME.fullmatch(split(name)[1])
    return "a time, by its name" if named else None


def counts_rows(signal: Distinct) -> bool:
    """Whole numbers that never repeat, though packed so closely that measured ones would."""
    if signal.known < 2 or signal.counts.max() > 1 or not signal.whole:
        return False
    gaps = np.diff(signal.values)
    step = gaps[0] if (gaps == gaps[0]).all() else 1
    return bool(signal.known / 2 * step / gaps.mean() >= _TIES_MISSED)


def _follows(signal: Distinct, clock: Distinct) -> bool:
    if clock.known < _LEAST_VALUES:
        return False
    rows = np.flatnonzero(clock.codes >= 0)[:5000]
    times = clock.values[clock.codes[rows]].astype(float if clock.numeric else str)
    cells = signal.cells[rows]
    return _one_way(cells[np.lexsort((cells, times))])


def _one_way(cells: Floats) -> bool:
    steps = np.diff(cells[~np.isnan(cells)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))
