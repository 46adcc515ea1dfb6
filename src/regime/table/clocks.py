"""Finds signals that only rise with time. A rule on one fits the past and can never fire again."""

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
_YEAR_2004 = 1.1e9  # in seconds since 1970
_YEAR_2052 = 2.6e9
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)  # seconds, milliseconds, microseconds, nanoseconds
_TEN_YEARS = 3.2e8  # seconds
_TIES_MISSED = 12  # measured whole numbers would all differ once in e**12 tables
_LEAST_VALUES = 10  # fewer may be in order by design
_DATES_READ = 200  # of a column's labels, for speed
_ROWS_COMPARED = 5000  # with a clock, for speed
_MOSTLY_DATES = 0.9  # of the labels; the rest may be words such as "unknown"
_MONTHS = set(range(1, 13))


@dataclass(frozen=True)
class Clocks:
    """The signals that are left out for rising with time, and what the user is told."""

    left_out: tuple[str, ...]
    notes: tuple[str, ...]


def find_clocks(signals: Mapping[str, Distinct], declared: Collection[str] = ()) -> Clocks:
    """Find the signals that are times, count the rows, or move in step with a time.

    A signal is left out for its values or its name, never for the order of the rows. One that the
    user `declared` a category is only warned of.
    """
    left_out, doubted = _reasons(signals)
    for name in declared:
        if name in left_out:
            doubted[name] = f"a category of {left_out.pop(name)}"

    notes = []
    if left_out:
        notes.append(
            f"Left out as rising with time: {_listed(left_out)}. New inputs will fall past every "
            "value in the table, so a rule on it could not carry over. If time matters, derive "
            "something that recurs, such as the hour or the weekday."
        )
    if doubted:
        notes.append(
            f"Kept, but may only rise with time: {_listed(doubted)}. If it is a clock or a "
            "running count, remove it: a rule on it would not carry over to new inputs."
        )
    return Clocks(tuple(left_out), tuple(notes))


def _reasons(signals: Mapping[str, Distinct]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the signals that are clocks, and those that may be, each with the reason."""
    varying = {name: signal for name, signal in signals.items() if signal.known > 1}
    varying.pop(TEXT, None)
    times = {}
    for name, signal in varying.items():
        if kind := _kind_of_time(name, signal):
            times[name] = kind

    clocks = dict(times)
    doubted = {}
    for name, signal in varying.items():
        if name in times or not signal.numeric:
            continue
        field = split(name)[1]
        if counts_rows(signal) and not _SIZE_NAME.search(field):
            clocks[name] = "a row counter"
            continue
        has_many_values = signal.known >= _LEAST_VALUES
        leader = None
        if has_many_values:
            leader = next((time for time in times if _follows(signal, signals[time])), None)
        if leader:
            clocks[name] = f"in step with {leader}"
        elif (has_many_values or _PERIOD_NAME.fullmatch(field)) and _one_way(signal.cells):
            doubted[name] = "the rows are sorted by it"
    return clocks, doubted


def _listed(reasons: Mapping[str, str]) -> str:
    return ", ".join(f"{name} ({reason})" for name, reason in reasons.items())


def _kind_of_time(name: str, signal: Distinct) -> str | None:
    """Say what kind of time a signal holds, or return None if it holds none."""
    if not signal.numeric:
        return "dates or times" if _are_dates(signal.values) else None
    values = signal.values[signal.values > 0]  # 0 and -1 often stand for an unknown time
    if len(values) < 2:
        return None
    first = values[0]
    last = values[-1]
    for ticks in _TICKS_A_SECOND:
        if _YEAR_2004 * ticks < first and last < min(
            _YEAR_2052 * ticks, first + _TEN_YEARS * ticks
        ):
            return "time since 1970"
    if first > 1990_00_00 and last < 2100_00_00 and signal.whole:  # as 20240131
        month = values // 100 % 100
        day = values % 100
        if ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all():
            return "dates"
    if first > 1990_00 and last < 2100_00 and signal.whole and set(values % 100) <= _MONTHS:
        return "months"  # as 202401
    if len(values) >= _LEAST_VALUES and _CLOCK_NAME.fullmatch(split(name)[1]):
        return "a time, by its name"
    return None


def _are_dates(labels: np.ndarray) -> bool:
    sampled = labels[:: len(labels) // _DATES_READ + 1]
    dates = sum(bool(_DATE.fullmatch(label)) for label in sampled)
    return dates >= max(_MOSTLY_DATES * len(sampled) - 1, 2)


def counts_rows(signal: Distinct) -> bool:
    """Whether a signal numbers the rows.

    Its whole numbers then never repeat, though they are packed so closely that measured ones would.
    """
    if signal.known < 2 or signal.counts.max() > 1 or not signal.whole:
        return False
    gaps = np.diff(signal.values)
    step = gaps[0] if (gaps == gaps[0]).all() else 1
    expected_ties = signal.known / 2 * step / gaps.mean()
    return bool(expected_ties >= _TIES_MISSED)


def _follows(signal: Distinct, clock: Distinct) -> bool:
    """Whether a signal only rises, or only falls, as the clock goes on."""
    if clock.known < _LEAST_VALUES:
        return False
    rows = np.flatnonzero(clock.codes >= 0)[:_ROWS_COMPARED]
    times = clock.values[clock.codes[rows]].astype(float if clock.numeric else str)
    cells = signal.cells[rows]
    return _one_way(cells[np.lexsort((cells, times))])


def _one_way(cells: Floats) -> bool:
    """Whether the cells only rise or only fall, missing ones aside."""
    steps = np.diff(cells[~np.isnan(cells)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))
