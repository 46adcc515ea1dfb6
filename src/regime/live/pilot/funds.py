"""How max_spend is shared: watching is paid for first, and learning gets what is left. Money is in dollars."""

from dataclasses import dataclass

from regime.gateway import heartbeats
from regime.gateway.orders import FOR_WATCHING, careful_grading_ratio, needs_lease
from regime.gateway.purse import Purse
from regime.gateway.settings import Settings
from regime.generation.spending import money
from regime.live.pilot.saved import Saved

_WHEN_URGENT = 1 / 9  # of max_spend, still kept while samples are drawn fast for an alarm
_SPARE = 0.9  # of what watching may cost, since traffic and costs vary
_FEWEST_A_DAY = 10  # samples. Fewer would take days to show even a steep fall.
_MEASURED = 50  # samples, after which their grades' cost is known better than the prices tell it
_HEADROOM = 1.25  # on that cost
_LEAST_OF_CAREFUL = 0.25  # answers that are equal today may differ tomorrow


@dataclass(frozen=True)
class Funds:
    """What a pilot can afford at this look."""

    max_spend: float
    spent: float  # in the last 24 hours
    left: float  # beyond that and what is held for grades
    grading_ratio: float  # dollars of grades, for each dollar of the baseline's call on a sample
    a_sample: float  # with its grades
    daily_requests: float | None
    keeps_a_part: bool  # for watching
    watching_only: bool  # as a gateway has found, whose estimates are higher

    @classmethod
    def of(cls, route: Settings, saved: Saved, purse: Purse) -> "Funds":
        """Work out what has been spent, what is left, and what a sample costs with its grades."""
        with purse.account() as account:
            spent = account.spent()
            committed = account.committed()
        ratio = careful_grading_ratio(route)
        costs = saved.grading_costs
        if route.grader and costs.samples >= _MEASURED and costs.baseline:
            ratio = max(_HEADROOM * costs.grades / costs.baseline, _LEAST_OF_CAREFUL * ratio)
        return cls(
            max_spend=route.asked.max_spend,
            spent=spent,
            left=route.asked.max_spend - committed,
            grading_ratio=ratio,
            a_sample=saved.books.usual_cost(route) * (1 + ratio),
            daily_requests=saved.books.daily,
            keeps_a_part=needs_lease(route),
            watching_only=heartbeats.watching_only(route),
        )

    def kept_for_watching(self, *, urgent: bool = False) -> float:
        """Give the dollars that samples to learn from may not touch."""
        if not self.keeps_a_part:
            return 0
        return self.max_spend * (_WHEN_URGENT if urgent else FOR_WATCHING)

    @property
    def can_learn(self) -> bool:
        """Whether there is money for a sample to learn from, beyond what is kept for watching."""
        return not self.watching_only and self.left - self.kept_for_watching() > self.a_sample

    @property
    def shortage(self) -> str | None:
        """Why max_spend does not pay for watching, if it does not."""
        if self.left < self.a_sample:
            return (
                f"max_spend is used up: {money(self.spent)} of {money(self.max_spend)} in 24 hours"
            )
        if self.max_spend < _FEWEST_A_DAY * self.a_sample:
            return (
                f"max_spend, {money(self.max_spend)}, pays for under {_FEWEST_A_DAY} samples a day"
            )
        return None

    def affordable(self, rate: float) -> float:
        """Lower the rate of sampling to watch, if the money would not last 24 hours at it."""
        if not (self.daily_requests and self.a_sample):
            return rate
        dollars = _SPARE * max(self.left, self.kept_for_watching())
        return min(rate, dollars / (self.daily_requests * self.a_sample))
