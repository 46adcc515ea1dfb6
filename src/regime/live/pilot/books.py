"""A pilot's figures over its whole life, from the ledger and from every request. Money is in dollars."""

import math
import time
from collections import Counter, defaultdict

import numpy as np
from pydantic import BaseModel, Field

from regime.arrays import Floats
from regime.gateway.cache_costs import unpriced_caches
from regime.gateway.settings import Settings
from regime.live.ledger import Account, Ledger, Usage
from regime.live.pilot.conversations import ConversationBook
from regime.live.pilot.rows import Requests
from regime.live.sample import Record
from regime.live.status import BillSpan, OnTime, ServedLatency

_HOUR = 3600
_DAY = 86400
_RECENT_DAYS = 30  # by which the traffic is judged
_HISTORY_POINTS = 200  # of the saving's chart
_SPANS = 50  # of the bill's chart, at least, once there are requests enough
_SHORTEST_SPAN = 200  # requests
_LATELY = 20_000  # requests, after which earlier ones count half, so that a late change shows
_BUCKET = 1.02  # the ratio of neighbouring times that a histogram tells apart
_INSTANT = 0.001  # seconds


class Totals(BaseModel):
    requests: int = 0
    spend: float = 0  # on callers' requests
    sampling: float = 0
    grading: float = 0
    baseline: float = 0  # what always calling it would have cost

    @property
    def net_saved(self) -> float:
        return self.baseline - self.spend - self.sampling - self.grading

    def plus(self, other: "Totals", times: int = 1) -> "Totals":
        """Return these totals with `times` the other's added. With -1, it subtracts."""
        return Totals(**{name: value + times * getattr(other, name) for name, value in self})


class Stretch(BaseModel):
    """Some requests in a row."""

    end: float  # seconds since 1970
    totals: Totals
    controller: str | None = None  # that the pilot had ordered


class Lately(BaseModel):
    """The latest requests of one controller."""

    paid: float = 0
    baseline: float = 0
    billed: float = 0  # the requests behind those two
    answers: Counter[str] = Counter()  # by model
    timed: int = 0  # requests, of which those without an answer are in no bucket
    buckets: Counter[int] = Counter()  # of their seconds
    on_time: Counter[float] = Counter()  # by a limit's seconds

    def add(self, requests: Requests, answers: Counter[str], limits: list[float]) -> None:
        """Add some requests' costs, answers and times. Older costs and answers fade by halving.

        `limits` are the seconds of each limit on latency.
        """
        while self.billed > _LATELY:
            self.paid /= 2
            self.baseline /= 2
            self.billed /= 2
            self.answers = Counter({model: count // 2 for model, count in self.answers.items()})
        self.paid += float(requests.paid.sum())
        self.baseline += float(requests.baseline.sum())
        self.billed += len(requests.paid)
        self.answers += answers
        self.timed += len(requests.seconds)
        seconds = requests.seconds[np.isfinite(requests.seconds)]
        buckets = np.ceil(np.log(np.maximum(seconds, _INSTANT)) / math.log(_BUCKET))
        self.buckets.update(buckets.astype(int).tolist())
        for limit in limits:
            self.on_time[limit] += int((seconds <= limit).sum())

    def latency(self, route: Settings) -> ServedLatency | None:
        """Summarise these requests' times for the status. None if there are no requests."""
        if not self.timed:
            return None
        limits = [
            OnTime(seconds=seconds, promised=share, share=self.on_time[seconds] / self.timed)
            for share, seconds in route.asked.deadlines
        ]
        return ServedLatency(
            requests=self.timed,
            unanswered=self.timed - self.buckets.total(),
            p50=self._quantile(0.5),
            p95=self._quantile(0.95),
            p99=self._quantile(0.99),
            limits=limits,
        )

    def _quantile(self, share: float) -> float | None:
        """Give the seconds within which this share of the requests were answered. None if too few were."""
        within = 0
        for bucket in sorted(self.buckets):
            within += self.buckets[bucket]
            if within >= share * self.timed:
                return _BUCKET**bucket
        return None


class Books(BaseModel):
    ledger: Ledger = Field(default_factory=Ledger)
    opening: Totals = Totals()  # from before the ledger, in a memory of format 1
    grading: float = 0
    lately: dict[str, Lately] = {}  # by the controller's id
    conversations: ConversationBook = Field(default_factory=ConversationBook)
    followed: int = 0  # requests that built on one model's state
    failures_in_a_row: int = 0  # of callers' requests
    last_failure: str = ""
    first_request: float | None = None
    last_request: float = 0
    days: Counter[int] = Counter()  # requests, by the day since 1970
    history: list[tuple[int, float]] = []  # requests, and the net saving by then
    stretches: list[Stretch] = []

    def add_request(self, record: Record) -> None:
        """Book a request's cost, count its turn, and keep count of the failures in a row."""
        self.ledger.add_request(record)
        self.conversations.count(record)
        if "state" in record:
            self.followed += 1
        if record["status"] >= 500:
            self.failures_in_a_row += 1
            failed = (call for call in record["calls"] if call["error"])
            self.last_failure = ", ".join(f"{call['action']}: {call['error']}" for call in failed)
        elif self.failures_in_a_row:
            self.failures_in_a_row = 0

    def add_times(self, times: Floats) -> None:
        """Note the times of the requests that have been added."""
        if not len(times):
            return
        self.days.update((times // _DAY).astype(int).tolist())
        self.first_request = min(float(times.min()), self.first_request or math.inf)
        self.last_request = float(times.max())

    def corrections(self, route: Settings) -> dict[str, float]:
        """Give, by model, the factor for estimating the baseline's cost from its tokens.

        See `Ledger.correction`.
        """
        baseline = route.asked.baseline
        others = (model for model in route.models if model != baseline)
        entry = route.models[baseline]
        return {model: self.ledger.correction(model, baseline, entry) for model in others}

    def usage_by_model(self) -> dict[str, Usage]:
        """Add up the calls that answered callers, under every controller."""
        answers: dict[str, Usage] = defaultdict(Usage)
        for account in self.ledger.accounts.values():
            for action, usage in account.usage.items():
                answers[action] += usage
        return answers

    def unpriced_caches(self, route: Settings) -> list[str]:
        """List the models whose cached input is charged in full, so that no saving is known."""
        return unpriced_caches(self.usage_by_model(), route.asked.baseline, route.models)

    def totals(self, route: Settings) -> Totals:
        """Add up the requests and the money of the pilot's whole life, grades included."""
        in_ledger = self.totals_of(self.ledger.accounts, route)
        return self.opening.plus(in_ledger).plus(Totals(grading=self.grading))

    def totals_of(self, accounts: dict[str, Account], route: Settings) -> Totals:
        """Add up these accounts. The cost of grades is not in them."""
        baseline = route.asked.baseline
        bills = (
            self.ledger.baseline_bill(account, baseline, route.models[baseline]) or 0
            for account in accounts.values()
        )
        return Totals(
            requests=sum(account.requests for account in accounts.values()),
            spend=math.fsum(account.spend for account in accounts.values()),
            sampling=math.fsum(account.sampling for account in accounts.values()),
            baseline=math.fsum(bills),
        )

    def usual_cost(self, route: Settings) -> float:
        """Give the mean cost of a call to the baseline. 0 until there has been one."""
        usage = self.ledger.usual_call(route.asked.baseline)
        return usage.dollars / usage.calls if usage.calls else 0.0

    @property
    def daily(self) -> float | None:
        """Requests a day, of late. None until an hour has shown it."""
        now = time.time()
        if self.first_request is None or now - self.first_request < _HOUR:
            return None
        first_day = now // _DAY - _RECENT_DAYS
        recent = sum(count for day, count in self.days.items() if day > first_day)
        return recent / min((now - self.first_request) / _DAY, _RECENT_DAYS)

    def extend_charts(self, new: Totals, route: Settings, controller: str | None) -> None:
        """Extend the charts of the net saving and of the bill.

        `new` holds the totals since the last call, and `controller` is the id of the one that was
        ordered. Points are spread evenly over the requests.
        """
        totals = self.totals(route)
        history = self.history
        spacing = totals.requests / _HISTORY_POINTS
        if len(history) > 1 and totals.requests - history[-2][0] <= spacing:
            history.pop()  # the new point takes the place of one that is too near its neighbour
        history.append((totals.requests, totals.net_saved))
        if len(history) > 2 * _HISTORY_POINTS:
            self.history = history[::-2][::-1]  # every other point, the newest included

        full = max(totals.requests / (2 * _SPANS), _SHORTEST_SPAN)
        self._extend(Stretch(end=self.last_request, totals=new, controller=controller), full)
        if len(self.stretches) > 4 * _SPANS:  # merge neighbours, up to today's length
            stretches = self.stretches
            self.stretches = []
            for stretch in stretches:
                self._extend(stretch, full)

    def bills(self) -> list[BillSpan]:
        """Give the points of the bill's chart."""
        spans = []
        requests = self.opening.requests
        for stretch in self.stretches:
            totals = stretch.totals
            requests += totals.requests
            if totals.baseline > 0:
                served = totals.spend / totals.baseline
                net = 1 - totals.net_saved / totals.baseline
                spans.append(BillSpan(time=stretch.end, requests=requests, served=served, net=net))
        return spans

    def _extend(self, stretch: Stretch, full: float) -> None:
        """Add a stretch to the last one, unless that has `full` requests or another controller serves."""
        last = self.stretches[-1] if self.stretches else None
        ended = last and (last.totals.requests >= full or last.controller != stretch.controller)
        if last is None or (ended and stretch.totals.requests):
            self.stretches.append(stretch)
        else:
            last.end = stretch.end
            last.totals = last.totals.plus(stretch.totals)
