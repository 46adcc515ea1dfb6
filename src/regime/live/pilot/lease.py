"""Whether a pilot is really watching, and so for how long its orders hold.

It is watching while it has read the log, has graded what was due, and can pay to go on.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from regime.gateway.orders import needs_lease
from regime.gateway.settings import Settings
from regime.live.period import dated, moment
from regime.live.pilot.funds import Funds
from regime.live.pilot.saved import Saved

_USELESS = 10  # samples in a row that show nothing, after which it is blind
_PATIENCE = 0.5  # of a lease, for which a sample may wait for feedback or labels


class Troubles(NamedTuple):
    """What has gone wrong in one look, as clauses that hold no caller's words."""

    reading: list[str]  # of the log, or at the gateways
    grading: str | None


class Lease(NamedTuple):
    """How far the pilot has watched, and until when its controller may serve."""

    watched_until: float  # all that came before has been read and graded
    until: float | None  # None if the goal needs no lease
    not_watching: str | None  # why not
    behind: float = 0  # the share of a lease for which the oldest sample has lacked its grades

    @property
    def overdue(self) -> bool:
        """Whether the oldest sample has lacked its grades for over half a lease."""
        return self.behind > _PATIENCE

    @property
    def lapsed(self) -> bool:
        return self.until is not None and self.until <= time.time()


def renew(route: Settings, saved: Saved, funds: Funds, troubles: Troubles) -> Lease:
    """Work out the lease, which runs from the last moment up to which everything has been watched."""
    now = time.time()
    waiting = (queued.time for queued in saved.waiting.values())
    oldest_waiting = min([now, saved.unseen_since or now, *waiting])
    blind = next(_why_blind(route, saved, funds, troubles), None)
    if not needs_lease(route):  # the bill is in every line of the log, and needs no grade
        watched_until = (saved.watched_until or now) if blind else now
        return Lease(watched_until, until=None, not_watching=blind)

    watched_until = oldest_waiting
    if blind:
        watched_until = min(oldest_waiting, saved.watched_until or now)
    behind = (now - oldest_waiting) / route.lease_seconds
    ungraded = troubles.grading if saved.waiting else None
    # While callers have the baseline, a long queue only delays the saving.
    if not ungraded and behind > _PATIENCE and saved.memory.serving:
        ungraded = f"samples have lacked their grades since {dated(moment(oldest_waiting))}"
    return Lease(watched_until, watched_until + route.lease_seconds, ungraded or blind, behind)


def _why_blind(route: Settings, saved: Saved, funds: Funds, troubles: Troubles) -> Iterator[str]:
    """Give each reason why new samples will not come, or will show nothing."""
    yield from troubles.reading
    if not (saved.memory.serving and needs_lease(route)):
        return
    if funds.shortage:
        yield funds.shortage
    if saved.useless_in_a_row >= _USELESS:
        yield (
            f"the last {saved.useless_in_a_row:,} samples were skipped, or have no answer from "
            f"{route.asked.baseline}"
        )
