"""Buys grades for a pilot from its grader, within max_spend."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, Protocol

from regime.audit.judging.judge import Answered
from regime.errors import InputError
from regime.gateway.orders import folder_of
from regime.gateway.purse import Purse
from regime.gateway.settings import Settings
from regime.generation.requests import ModelRequest
from regime.generation.settings import Serving
from regime.generation.spending import Budget
from regime.live.grader import Grader
from regime.live.pilot.saved import GraderFailure
from regime.live.store import GradeStore
from regime.models import wire

_AT_ONCE = 8  # calls, which is also the most that a kill can cut off
_RETRIES = 2  # few, since the next look tries again
_LONGEST_REST = 30  # seconds, before a grader that has failed is asked again
_TRIES_A_LEASE = 10  # at least
# A batch's prompts and pictures are in memory together.
_MOST_ANSWERS = 100
_MOST_BYTES = 100_000_000
# One answer is not graded if it would take this much of max_spend, and many times the usual.
_TOO_DEAR = 1 / 3
_TIMES_THE_USUAL = 20


class _RemembersFailure(Protocol):
    grader_failure: GraderFailure | None


class _Payer(Protocol):
    """A route's pilot, of answers or of tasks."""

    @property
    def route(self) -> Settings: ...

    @property
    def saved(self) -> _RemembersFailure: ...


class _CarefulBudget(Budget):
    """A budget that counts a call which timed out, or reported no tokens, at an estimate."""

    def __init__(self, limit: float, estimate: float) -> None:
        super().__init__(limit, counts_cached=False)
        self.unreported = 0.0
        self._room = limit
        self._estimate = estimate

    def charge(self, request: ModelRequest, usage: Mapping[str, Any] | None) -> None:
        super().charge(request, usage)
        if math.isnan(request.model.cost(usage)):
            self.unreported += self._estimate
            self.limit = self._room - self.unreported


class Buyer:
    """Buys grades during one look. Once the grader fails or the money runs out, it buys no more."""

    def __init__(
        self, folder: _Payer, rubric: str, against: str | None, store: GradeStore, purse: Purse
    ) -> None:
        route = folder.route
        assert route.grader
        self._saved = folder.saved
        self._longest_rest = min(_LONGEST_REST, route.lease_seconds / _TRIES_A_LEASE)
        self.failure: str | None = None  # why the grader cannot be reached
        self.out_of_money = False
        self.may_rest = False  # whether a grader that has just failed is left alone for a while
        self._max_spend = route.asked.max_spend
        self._purse = purse
        self._grader = Grader(
            model=route.models[route.grader],
            rubric=rubric,
            against=against,
            route=route.name,
            store=store,
            journal=folder_of(route) / "journal",
            serving=Serving(concurrency=_AT_ONCE, retries=_RETRIES, timeout=route.limits.timeout),
            piloted=True,
        )

    @property
    def stopped(self) -> bool:
        return bool(self.failure or self.out_of_money)

    def buy(self, answers: Iterable[tuple[str, Answered]]) -> bool:
        """Grade one batch from the head of `answers`, which are pairs of a key and an answer.

        It buys only as many as max_spend allows, and stores the grades. If it cannot go on, it sets
        `failure` or `out_of_money`. Returns whether the grader was asked.
        """
        if self.stopped:
            return False
        items = dict(_one_batch(answers))
        if not items:
            return False
        last_failure = self._saved.grader_failure
        if last_failure and self.may_rest and self._is_resting(last_failure):
            self.failure = last_failure.cause
            return False
        estimates = {key: self._grader.estimate(item) for key, item in items.items()}
        too_dear = set(self._too_dear(estimates))
        room = self._max_spend - self._purse.spent()
        affordable = {}
        booked = 0.0
        for key in (key for key in items if key not in too_dear):
            if estimates[key] and booked + estimates[key] > room:
                break
            affordable[key] = items[key]
            booked += estimates[key]

        entry = f"grades/{secrets.token_hex(8)}"
        fits = not booked or self._purse.reserve(entry, booked, ceiling=self._max_spend)
        if not (fits and (affordable or too_dear)):
            self.out_of_money = True
            return False
        budget = _CarefulBudget(room, booked / max(len(affordable), 1))
        try:
            self._grader.grade(affordable, budget, passed_over=too_dear, doubted=bool(last_failure))
        except InputError as error:
            self.failure = str(error)
            in_a_row = last_failure.in_a_row + 1 if last_failure else 1
            self._saved.grader_failure = GraderFailure(self.failure, in_a_row, time.time())
        else:
            self._saved.grader_failure = None
        finally:
            self._purse.settle(entry, budget.spent + budget.unreported)
        return True

    def _is_resting(self, failure: GraderFailure) -> bool:
        """Whether it is too soon to ask the grader again after a failure.

        The wait, in seconds, is the square of the failures in a row, up to a limit.
        """
        rest = min(failure.in_a_row**2, self._longest_rest)
        return 0 <= time.time() - failure.time < rest

    def _too_dear(self, estimates: dict[str, float]) -> Iterator[str]:
        """Give the keys of the answers that cost too much to grade.

        Otherwise one long prompt at the head of the queue would hold up all that come after it.
        """
        usual = min(filter(None, estimates.values()), default=0)
        limit = max(_TOO_DEAR * self._max_spend, _TIMES_THE_USUAL * usual)
        return (key for key, estimate in estimates.items() if estimate > limit)


def _one_batch(answers: Iterable[tuple[str, Answered]]) -> Iterator[tuple[str, Answered]]:
    """Take as many answers as may be in memory together."""
    size = 0
    for key, item in islice(answers, _MOST_ANSWERS):
        yield key, item
        size += len(wire.dumps(item.question))
        if size > _MOST_BYTES:
            return
