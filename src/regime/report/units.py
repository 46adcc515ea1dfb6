"""Numbers as a reader wants them: dollars, points and shares, never an exponent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Protocol

from regime.runtime.pairwise import BetterAndWorse

_MILLION = 1e6
_TRACE = 1e-6  # a share that is too small for a whole percent


def plain(value: float, digits: int = 3) -> str:
    """To so many significant digits, but with every digit before the point."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return f"{Decimal(f'{value + 0.0:.{digits}g}'):,f}"


def exact(value: float) -> str:
    """A weight or a limit, as one would type it."""
    return f"{Decimal(f'{value:.6g}'):f}"


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    # Or the last bit would print one and the same 0.4125 in two ways.
    return f"{round(value, 9):z.{digits}f}".replace("-", "−")


def signed(value: float, digits: int = 3) -> str:
    return f"{value:+z.{digits}f}".replace("-", "−")


def percent(share: float) -> str:
    """A whole percentage that rounds nothing to none or to all."""
    if 0 < share <= 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def in_whole_percents(shares: Sequence[float]) -> list[float]:
    """The shares of a whole, rounded so that they still add up to it. None is rounded to nothing."""
    wholes = [int(100 * share) for share in shares]
    by_remainder = sorted(range(len(shares)), key=lambda at: wholes[at] - 100 * shares[at])
    for at in by_remainder[: 100 - sum(wholes)]:
        wholes[at] += 1
    rounded = [whole / 100 or _TRACE for whole in wholes]
    rounded[wholes.index(max(wholes))] -= _TRACE * wholes.count(0)
    return rounded


def accuracy(share: float) -> str:
    return f"{share:.1%}"


def better_and_worse(shares: BetterAndWorse) -> str:
    return f"better on {accuracy(shares.better)} and worse on {accuracy(shares.worse)}"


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
    def of(cls, document: Mapping[str, Any]) -> "Quality":
        certificate = document.get("certificate") or {}
        return cls(certificate.get("graded_against"), certificate.get("better_offsets", False))

    @classmethod
    def stated_by(cls, holder: _StatesGrading) -> "Quality":
        """Of a certificate, or of a pilot's route."""
        return cls(holder.graded_against, holder.better_offsets)

    @property
    def is_share(self) -> bool:
        """Whether it is the share of answers that are as good as the reference, which has 100%."""
        return bool(self.against) and not self.better_offsets

    @property
    def heading(self) -> str:
        if self.better_offsets:
            return "pairwise score"
        return f"as good as {self.against}'s" if self.against else "accuracy"

    @property
    def title(self) -> str:
        return self.heading[0].upper() + self.heading[1:]

    def __str__(self) -> str:
        return f"share of answers {self.heading}" if self.is_share else self.heading

    def __call__(self, share: float) -> str:
        if self.is_share:
            return f"{self.title} on {accuracy(share)}"
        return f"{self.title} {accuracy(share)}"

    def floor(self, drop: float) -> str:
        """Against the model that it was graded against."""
        if self.better_offsets:
            margin = limit("max_drop", drop)
            return f"as good as {self.against}'s on balance, within {margin}"
        return f"{self.heading} on at least {exact(100 * (1 - drop))}% of requests"


def confidence(delta: float) -> str:
    return f"{exact(100 * (1 - delta))}%"


def points(change: float) -> str:
    """A change in accuracy, without its unit."""
    return signed(100 * change, 1)


def limit(kind: str, size: float) -> str:
    """A goal's limit, as it was asked for."""
    typed = exact(100 * size)
    return f"{typed}%" if kind == "budget" else f"{typed} point{'s' * (typed != '1')}"


def seconds(time: float) -> str:
    return f"{plain(time)} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def timestamp(time: float) -> str:
    """Spell a time that is in seconds since 1970."""
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if 0.1 <= amount < 100 else f"${plain(amount)}"


def saving(amount: float) -> str:
    return f"{dollars(abs(amount))} {'saved' if amount >= 0 else 'lost'}"


def bill_change(share: float) -> str:
    """A share of another bill, as a saving or a rise."""
    if share >= 2:
        return f"{plain(share, 2)} times as much"
    if abs(share - 1) < 1e-9:
        return "the same"
    return f"{percent(abs(1 - share))} {'less' if share < 1 else 'more'}"


def span(found: Mapping[str, Any], spell: Callable[[float], str]) -> str:
    """The ends of an interval; nothing if it has none, or if they read the same."""
    if found["low"] is None or spell(found["low"]) == spell(found["high"]):
        return ""
    return f"{spell(found['low'])} to {spell(found['high'])}"


def interval(found: Mapping[str, Any], spell: Callable[[float], str] = signed) -> str:
    ends = span(found, spell)
    return spell(found["estimate"]) + (f" ({ends})" if ends else "")


@dataclass(frozen=True)
class Money:
    """Spells a table's costs: in dollars a million requests, if it is known what they are worth."""

    cost_unit: float | None

    @property
    def per(self) -> str:
        return "a million requests" if self.cost_unit else "a request"

    @property
    def heading(self) -> str:
        return f"{'dollars' if self.cost_unit else 'cost'} {self.per}"

    def amount(self, cost: float) -> float:
        return cost * self.cost_unit * _MILLION if self.cost_unit else cost

    def tick(self, amount: float) -> str:
        return "$" * bool(self.cost_unit) + plain(amount)

    def __call__(self, cost: float) -> str:
        return dollars(self.amount(cost)) if self.cost_unit else plain(cost)

    def rate(self, cost: float) -> str:
        return f"{'' if self.cost_unit else 'a cost of '}{self(cost)} {self.per}"
