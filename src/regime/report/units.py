"""Numbers as a reader wants them: dollars, points and shares, never an exponent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Protocol

from regime.runtime.pairwise import BetterAndWorse

ABSENT = "–"  # stands for a figure that is not known
MANY_TIMES = 2  # a bill of so many times another's reads better as a multiple than as a rise

_MILLION = 1e6
_TRACE = 1e-6  # stands for a share that is too small for a whole percent
_ROUNDING_ERROR = 1e-9


def plain(value: float, digits: int = 3) -> str:
    """Spell a number to so many significant digits, but with every digit before the point."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    significant = f"{value + 0.0:.{digits}g}"  # adding 0.0 turns −0 into 0
    return f"{Decimal(significant):,f}"


def exact(value: float) -> str:
    """Spell a weight or a limit as one would type it."""
    significant = f"{value:.6g}"
    return f"{Decimal(significant):f}"


def number(value: float | None, digits: int = 3) -> str:
    """Spell a count in full, and any other number to so many decimals."""
    if value is None:
        return ABSENT
    if isinstance(value, int):
        return f"{value:,}"
    # Round first, or the last bit would print one and the same 0.4125 in two ways.
    return f"{round(value, 9):z.{digits}f}".replace("-", "−")


def signed(value: float, digits: int = 3) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def percent(share: float) -> str:
    """Spell a share as a whole percentage. Only none is 0%, and only all is 100%."""
    if 0 < share <= 0.005:
        return "under 1%"
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.0%}"


def in_whole_percents(shares: Sequence[float]) -> list[float]:
    """Round the shares of a whole to whole percents that still add up to it.

    A share that would round to nothing keeps a trace, so that it is spelt "under 1%".
    """
    percents = [int(100 * share) for share in shares]
    largest_remainder_first = sorted(
        range(len(shares)), key=lambda index: percents[index] - 100 * shares[index]
    )
    missing_percents = 100 - sum(percents)
    for index in largest_remainder_first[:missing_percents]:
        percents[index] += 1
    rounded = [whole / 100 or _TRACE for whole in percents]
    largest = percents.index(max(percents))
    rounded[largest] -= _TRACE * percents.count(0)
    return rounded


def accuracy(share: float) -> str:
    return f"{share:.1%}"


def better_and_worse(shares: BetterAndWorse) -> str:
    return f"better on {accuracy(shares.better)} and worse on {accuracy(shares.worse)}"


def capitalised(text: str) -> str:
    """Raise the first letter alone, so that a model's name keeps its case."""
    return text[0].upper() + text[1:]


class _StatesGrading(Protocol):
    @property
    def graded_against(self) -> str | None: ...

    @property
    def better_offsets(self) -> bool: ...


@dataclass(frozen=True)
class Quality:
    """What right answers are called: accuracy, unless they were graded against one model's."""

    against: str | None
    better_offsets: bool = False

    @classmethod
    def stated_by(cls, holder: _StatesGrading) -> "Quality":
        """Read how answers were graded from a certificate, or from a pilot's route."""
        return cls(holder.graded_against, holder.better_offsets)

    @property
    def is_share(self) -> bool:
        """Whether it is the share of answers that are as good as the reference, which has 100%."""
        return bool(self.against) and not self.better_offsets

    @property
    def heading(self) -> str:
        """Its name above a column or beside an axis."""
        if self.better_offsets:
            return "pairwise score"
        return f"as good as {self.against}'s" if self.against else "accuracy"

    @property
    def title(self) -> str:
        return capitalised(self.heading)

    def __str__(self) -> str:
        """Its name within a sentence."""
        return f"share of answers {self.heading}" if self.is_share else self.heading

    def __call__(self, share: float) -> str:
        """Spell a value with its name, as in "Accuracy 81.0%"."""
        if self.is_share:
            return f"{self.title} on {accuracy(share)}"
        return f"{self.title} {accuracy(share)}"

    def floor(self, drop: float) -> str:
        """Word a limit on quality, for answers that may fall `drop` below the reference's."""
        if self.better_offsets:
            margin = limit("max_drop", drop)
            return f"as good as {self.against}'s on balance, within {margin}"
        return f"{self.heading} on at least {exact(100 * (1 - drop))}% of requests"


def confidence(delta: float) -> str:
    return f"{exact(100 * (1 - delta))}%"


def points(change: float) -> str:
    """Spell a change in accuracy in percentage points, without the unit."""
    return signed(100 * change, 1)


def limit(kind: str, size: float) -> str:
    """Spell a goal's limit as it was asked for: a share of the bill, or points of accuracy."""
    percentage = exact(100 * size)
    if kind == "budget":
        return f"{percentage}%"
    return "1 point" if percentage == "1" else f"{percentage} points"


def seconds(time: float) -> str:
    return f"{plain(time)} s"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def timestamp(time: float) -> str:
    """Spell a time that is in seconds since 1970."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def dollars(amount: float) -> str:
    """Spell an amount with cents, unless they would say too little or too much."""
    if 0.1 <= amount < 100:
        return f"${amount:,.2f}"
    return f"${plain(amount)}"


def saving(amount: float) -> str:
    outcome = "saved" if amount >= 0 else "lost"
    return f"{dollars(abs(amount))} {outcome}"


def bill_change(share: float) -> str:
    """Spell a share of another bill as a saving or a rise."""
    if share >= MANY_TIMES:
        return f"{plain(share, 2)} times as much"
    if abs(share - 1) < _ROUNDING_ERROR:
        return "the same"
    direction = "less" if share < 1 else "more"
    return f"{percent(abs(1 - share))} {direction}"


class Ranged(Protocol):
    """An estimate, with the ends of its range if it has one."""

    @property
    def estimate(self) -> float: ...

    @property
    def low(self) -> float | None: ...

    @property
    def high(self) -> float | None: ...


def span(figure: Ranged, spell: Callable[[float], str]) -> str:
    """Spell the ends of a range. Empty if there are none, or if they would read the same."""
    if figure.low is None or figure.high is None:
        return ""
    low = spell(figure.low)
    high = spell(figure.high)
    return "" if low == high else f"{low} to {high}"


def interval(figure: Ranged, spell: Callable[[float], str] = signed) -> str:
    """Spell an estimate, with its range in brackets."""
    return with_brackets(spell(figure.estimate), span(figure, spell))


def with_brackets(text: str, aside: str) -> str:
    return f"{text} ({aside})" if aside else text


@dataclass(frozen=True)
class CostFormat:
    """Spells a table's costs: in dollars a million requests, if it is known what they are worth."""

    cost_unit: float | None  # the dollars that a cost of 1 stands for

    @property
    def per(self) -> str:
        return "a million requests" if self.cost_unit else "a request"

    @property
    def heading(self) -> str:
        unit = "dollars" if self.cost_unit else "cost"
        return f"{unit} {self.per}"

    def amount(self, cost: float) -> float:
        """Convert one request's cost to the unit of `heading`."""
        return cost * self.cost_unit * _MILLION if self.cost_unit else cost

    def tick(self, amount: float) -> str:
        """Spell an `amount` for an axis."""
        return f"${plain(amount)}" if self.cost_unit else plain(amount)

    def __call__(self, cost: float) -> str:
        """Spell one request's cost, for a place that has the `heading`."""
        return dollars(self.amount(cost)) if self.cost_unit else plain(cost)

    def rate(self, cost: float) -> str:
        """Spell one request's cost with its unit, for a sentence."""
        rate = f"{self(cost)} {self.per}"
        return rate if self.cost_unit else f"a cost of {rate}"
