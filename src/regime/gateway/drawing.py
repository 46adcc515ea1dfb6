"""Which of a piloted route's conversations are sampled, within the pilot's quota and max_spend.

To *draw* a request is to pick it at random as a sample. A *full* sample runs all the ordered
models. A *watching* sample runs only the baseline, and is drawn when money is short. The *purse* is
the account of max_spend that all gateways share.

The rate depends only on earlier requests. A sample that is drawn and then skipped counts against
what is being tested, so drawing stops before the money does.
"""

import asyncio
import logging
import math
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from regime.gateway import clocks
from regime.gateway.asking import Asked
from regime.gateway.estimates import Estimator, Size
from regime.gateway.purse import Cost, Purse
from regime.gateway.records import Call
from regime.gateway.room import Room
from regime.gateway.settings import Settings

_SYNC_SECONDS = 0.25  # between looks at what other processes have spent
_REMEMBERED = 50  # requests. Drawing goes on only while the dearest of them would fit.
_FADES = 300  # seconds, after which only the usual one counts, since traffic may be thin
_BLIND = 4  # samples at once, until each model has shown how long its answers are

_say = logging.getLogger("regime")


class DrawingPlan(NamedTuple):
    """The orders, as far as this gateway can follow them now."""

    route: Settings
    name: str  # under which the quota is counted
    models: tuple[str, ...]
    rate: float
    quota: int
    after: float
    kept_for_watching: float
    grading_ratio: float
    replicas: int


class Offer(NamedTuple):
    """The chance that the next request is sampled, and the models that its sample would run."""

    rate: float
    models: tuple[str, ...] = ()
    ceiling: float = 0  # dollars that the day's total may reach with it
    of_the_quota: bool = False


NO_OFFER = Offer(0.0)


@dataclass(eq=False)
class Draw:
    """One sample, from the draw until its record."""

    drawer: "Drawer"
    id: str
    plan: DrawingPlan
    offer: Offer
    size: int  # of its body, in bytes
    reserved: Cost | None = None  # once the purse has been asked


class _Reservation(NamedTuple):
    draw: Draw
    cost: Cost
    granted: asyncio.Future[bool]


class Drawer:
    """Draws one route's samples. It lives on the event loop, and uses the purse in batches, in a thread."""

    def __init__(self, route: Settings, room: Room) -> None:
        self.plan: DrawingPlan | None = None
        self.spent = 0.0  # as the purse last showed it
        self.failing = False  # whether the purse cannot be used
        self._purse = Purse(route)
        self._room = room
        self._estimator = Estimator()
        self._committed = math.inf  # so nothing is drawn before the first look at the purse
        self._claims: dict[Draw, float] = {}  # dollars, of draws that the purse does not yet show
        self._under_way = 0
        # What recent requests would need, as a full sample and as one that only watches.
        self._needs: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)
        self._full_need = 0.0
        self._watching_need = 0.0
        self._fades_at = math.inf
        self._drawn: Counter[str] = Counter()  # by all gateways, under each plan's name
        self._uncounted: Counter[str] = Counter()  # of those, what the purse has not been told
        self._reservations: list[_Reservation] = []
        self._settlements: dict[str, Cost] = {}
        self._has_work = asyncio.Event()
        self._syncing = asyncio.Lock()

    @property
    def can_watch(self) -> bool:
        """Whether there is money for a sample that runs the baseline."""
        if not self.plan:
            return False
        return self._committed + self._watching_need < self.plan.route.asked.max_spend

    @property
    def can_learn(self) -> bool:
        """Whether there is money for a full sample, beside what is kept for watching."""
        if not self.plan:
            return False
        ceiling = self.plan.route.asked.max_spend - self.plan.kept_for_watching
        return self._committed + self._full_need < ceiling

    def offer(self) -> Offer:
        """Return the chance that the next conversation is sampled, and which models it would run."""
        plan = self.plan
        if not (plan and self._room.allows_a_draw):
            return NO_OFFER
        if self._under_way >= _BLIND and not self._estimator.has_tried(plan.models):
            return NO_OFFER
        pilot = plan.route.asked
        ceiling = pilot.max_spend - plan.kept_for_watching
        if self._fits(self._full_need, ceiling, plan.replicas):
            if self._drawn[plan.name] < plan.quota:
                return Offer(plan.rate, plan.models, ceiling, of_the_quota=True)
            return Offer(plan.after, plan.models, ceiling)
        if self._fits(self._watching_need, pilot.max_spend, plan.replicas):
            return Offer(plan.after, (pilot.baseline,), pilot.max_spend)
        return NO_OFFER

    def offer_to_go_on(self, rate: float, models: Sequence[str]) -> Offer:
        """Return the offer for a later turn, given the rate and models of the conversation's draw.

        It may use all of max_spend, since a conversation that breaks off counts against the test.
        """
        plan = self.plan
        if not plan:
            return NO_OFFER
        in_the_file = tuple(model for model in models if model in plan.route.models)
        return Offer(rate, in_the_file, plan.route.asked.max_spend, rate > plan.after)

    def draw(self, sample_id: str, offer: Offer, asked: Asked, served_by: str | None) -> Draw:
        """Set aside memory and money for a request that was picked as a sample, and count it.

        `served_by` is the model that will answer the caller, if that is certain already.
        """
        plan = self.plan
        assert plan
        draw = Draw(self, sample_id, plan, offer, asked.size)
        others = [model for model in offer.models if model != served_by]
        # Its text says little about its answer, so it claims no less than recent ones needed.
        usual = self._full_need if offer.models == plan.models else self._watching_need
        self._claims[draw] = max(self._cost(plan, others, Size(asked)).total, usual)
        self._under_way += 1
        self._room.claim(draw.size)
        if offer.of_the_quota:
            self._drawn[plan.name] += 1
            self._uncounted[plan.name] += 1
        return draw

    def notice(self, asked: Asked, calls: Sequence[Call]) -> None:
        """Update what a sample is expected to cost, from a request that was not sampled.

        It does so only while money is short. Otherwise one costly sample would stop drawing for
        good.
        """
        plan = self.plan
        if not plan or asked.unrepeatable:
            return
        if not (self.can_learn and self.can_watch):
            self._remember(plan, Size(asked, calls), calls)

    async def reserve(
        self, draw: Draw, models: Sequence[str], asked: Asked, calls: Sequence[Call]
    ) -> dict[str, float] | None:
        """Book money in the purse for the background calls to these models, and for their grades.

        Returns each call's estimated dollars, or None if the money is refused.
        """
        size = Size(asked, calls)
        self._remember(draw.plan, size, calls)
        estimates = self._estimates(draw.plan, models, size)
        draw.reserved = self._cost(draw.plan, models, size)
        self._claims[draw] = draw.reserved.total
        granted: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._reservations.append(_Reservation(draw, draw.reserved, granted))
        self._has_work.set()
        return estimates if await granted else None

    def end(self, draw: Draw, calls: Sequence[Call], dollars: float, *, gradable: bool) -> None:
        """Release a finished sample's memory, and queue its real cost, `dollars`, for the purse.

        The money for its grades stays held only if it is `gradable`.
        """
        self._claims.pop(draw, None)
        self._under_way -= 1
        self._room.release(draw.size)
        self._estimator.learn(calls)
        if draw.reserved is None:
            return
        self._settlements[draw.id] = Cost(dollars, draw.reserved.grades if gradable else 0)
        self._has_work.set()

    async def keep_in_step(self) -> None:
        """Wait briefly for something to book, and then `sync` once in any case."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SYNC_SECONDS):
                await self._has_work.wait()
        # A batch is finished even at shutdown, or its settlements would be lost.
        await asyncio.shield(self.sync())

    async def sync(self) -> None:
        """Tell the purse all that is waiting, in one transaction, and read its totals."""
        async with self._syncing:
            self._has_work.clear()
            self._fade()
            reservations = self._reservations
            settlements = self._settlements
            draws = self._uncounted
            self._reservations = []
            self._settlements = {}
            self._uncounted = Counter()
            if self.plan:
                draws[self.plan.name] += (
                    0  # so that the others' count is read, even with none to add
                )
            grants = [False] * len(reservations)
            try:
                grants, drawn, self.spent, self._committed = await asyncio.to_thread(
                    self._transact, reservations, settlements, draws
                )
            except OSError as error:
                if not self.failing:
                    _say.error("Cannot count max_spend, so nothing is sampled: %s", error)
                self.failing = True
                self._committed = math.inf
                self._settlements |= settlements
                self._uncounted += draws
            else:
                self.failing = False
                self._drawn = drawn + self._uncounted
            finally:
                for reservation, granted in zip(reservations, grants, strict=True):
                    self._claims.pop(reservation.draw, None)
                    if not reservation.granted.done():
                        reservation.granted.set_result(granted)

    def _transact(
        self, reservations: list[_Reservation], settlements: dict[str, Cost], draws: Counter[str]
    ) -> tuple[list[bool], Counter[str], float, float]:
        """Return each reservation's grant, the counts of draws, and the dollars spent and committed."""
        with self._purse.account() as account:
            for sample_id, cost in settlements.items():
                account.settle_sample(sample_id, cost)
            grants = [
                draw.id not in settlements  # it was cut off while it waited
                and account.reserve_sample(draw.id, cost, draw.offer.ceiling)
                for draw, cost, _ in reservations
            ]
            drawn = Counter({name: account.count_draws(name, more) for name, more in draws.items()})
            return grants, drawn, account.spent(), account.committed()

    def _fits(self, need: float, ceiling: float, replicas: int) -> bool:
        """Return whether a sample that needs so many dollars would stay under a ceiling."""
        left = ceiling - self._committed
        if not self._claims:
            return need < left
        # Other replicas have claims too, which this one cannot see.
        return sum(self._claims.values()) + need < left / replicas

    def _remember(self, plan: DrawingPlan, size: Size, calls: Sequence[Call]) -> None:
        """Note what a sample of this request needs, to tell whether later ones will fit."""
        self._estimator.learn(calls)
        called = {call["action"] for call in calls if call["error"] != "cancelled"}
        full = self._cost(plan, [model for model in plan.models if model not in called], size)
        watching = self._cost(plan, [plan.route.asked.baseline], size)
        if full.total >= self._full_need or self._fades_at == math.inf:
            self._fades_at = clocks.steady() + _FADES
        self._needs.append((full.total, watching.total))
        self._find_the_dearest()

    def _fade(self) -> None:
        """Forget the dearest recent request after a while, and keep only the median one."""
        if clocks.steady() < self._fades_at:
            return
        self._fades_at = math.inf
        usual = sorted(self._needs)[(len(self._needs) - 1) // 2]
        self._needs.clear()
        self._needs.append(usual)
        self._find_the_dearest()

    def _find_the_dearest(self) -> None:
        self._full_need = max(need for need, _ in self._needs)
        self._watching_need = max(need for _, need in self._needs)

    def _estimates(self, plan: DrawingPlan, models: Iterable[str], size: Size) -> dict[str, float]:
        entries = plan.route.models
        return {model: self._estimator.at_most(model, entries[model], size) for model in models}

    def _cost(self, plan: DrawingPlan, models: Iterable[str], size: Size) -> Cost:
        """Estimate the dollars for a sample's calls to these models, and for its grades."""
        baseline = plan.route.models[plan.route.asked.baseline]
        calls = sum(self._estimates(plan, models, size).values())
        return Cost(calls, plan.grading_ratio * size.cost_at(baseline))
