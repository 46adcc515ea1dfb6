"""A piloted route inside a gateway: it follows the orders for as long as that is safe.

The pilot is *away* if it has written no orders within the length of a lease. `freshness` counts
down to that.
"""

import logging
import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from regime.errors import cause_of
from regime.gateway import clocks, lease
from regime.gateway.bill import BillWatch
from regime.gateway.deployment import Deployment
from regime.gateway.drawing import Drawer, DrawingPlan
from regime.gateway.lease import Countdown
from regime.gateway.orders import (
    Orders,
    baseline_controller,
    folder_of,
    needs_lease,
    orders_path,
    starting_controller,
)
from regime.gateway.records import Held, Request
from regime.gateway.settings import Settings
from regime.gateway.stamps import Changes
from regime.gateway.task_bill import TaskBillWatch
from regime.gateway.tasks import TaskDrawer

_MARKER = "first-start"  # an empty file, whose time is that of the starting controller's lease

_say = logging.getLogger("regime")


@dataclass
class Continuity:
    """All that a change to the gateway's file must not begin afresh."""

    drawer: Drawer
    lease: Countdown | None = None
    freshness: Countdown | None = None  # of the pilot's latest orders
    may_start: bool = True  # whether the route's own `controller` may yet serve
    unable_since: float = math.inf  # by the steady clock, since when it cannot log or sample
    bill: BillWatch = field(default_factory=BillWatch)
    billed: str | None = None  # the id of the controller that `bill` is about


class Standing(NamedTuple):
    """The orders in force, and their lease. A thread reads the files, so it is replaced whole."""

    orders: Orders
    deployment: Deployment  # that they name
    lease: Countdown | None = None
    freshness: Countdown | None = None  # None unless a pilot wrote them
    refusal: str | None = None  # why the pilot's orders are not followed


class Circumstances(NamedTuple):
    """What a route must know of the whole gateway."""

    log_failing: bool = False
    file_refused: bool = False
    replicas: int = 1


class Steering:
    """Supplies a piloted route's controller, and its plan for sampling.

    `refresh` uses the disk, and so runs in a thread. The rest is for the event loop.
    """

    def __init__(self, route: Settings, continuity: Continuity) -> None:
        self._route = route
        self._continuity = continuity
        self.drawer = continuity.drawer
        self.tasks = TaskDrawer(route)
        self.lease_seconds = route.lease_seconds
        self._needs_lease = needs_lease(route)
        self._first_orders = Orders.first(route)
        self._starting = starting_controller(route)
        self.baseline = Deployment(route, baseline_controller(route))
        self.standing = Standing(self._first_orders, self.baseline)
        self._orders_file = Changes(orders_path(route))

    def serving(self) -> tuple[Deployment, Held | None]:
        """Return what serves the next request, and why if that is not what was ordered."""
        standing = self.standing
        if not self._departs(standing):
            return self.baseline, None
        if self._needs_lease and self._seconds_left(standing) <= 0:
            return self.baseline, "lapsed"
        if self.tasks.active:  # each task has its own draw
            return self.baseline, None
        if self._continuity.bill.over_budget:
            return self.baseline, "over_budget"
        return standing.deployment, None

    @property
    def lease_left(self) -> float | None:
        """Seconds for which the ordered controller may still serve. None if it needs no lease."""
        standing = self.standing
        if not (self._departs(standing) and self._needs_lease):
            return None
        return max(self._seconds_left(standing), 0)

    @property
    def pilot_is_away(self) -> bool:
        freshness = self.standing.freshness
        return not freshness or freshness.seconds_left(self.lease_seconds) <= 0

    @property
    def watching(self) -> bool:
        """Whether the pilot is present and watching, and this gateway can log and sample for it."""
        able = self._continuity.unable_since == math.inf
        return self.standing.orders.watching and able and not self.pilot_is_away

    def trouble(self) -> list[str]:
        """Return clauses for the pilot, on why this route does not follow it."""
        clauses = []
        if self.standing.refusal:
            clauses.append(f"a gateway cannot follow its orders: {self.standing.refusal}")
        if self.drawer.failing:
            clauses.append("a gateway cannot count what it spends, and so draws no samples")
        elif self.standing.orders.controller and not self.drawer.can_watch:
            clauses.append("a gateway has too little left of max_spend for a sample")
        return clauses

    def observe(self, record: Request) -> None:
        """Count a request towards the bill, if the gateway is watching that."""
        if self.tasks.bill:
            self.tasks.bill.add(record)
        elif record["controller"] == self._continuity.billed:
            baseline = self._route.asked.baseline
            corrections = self.standing.orders.corrections
            self._continuity.bill.add(record, baseline, self._route.models[baseline], corrections)

    def steer(self, circumstances: Circumstances) -> None:
        """Update the plan for sampling, note if it cannot log or sample, and watch the bill."""
        self.drawer.plan = self._plan(circumstances)
        continuity = self._continuity
        if circumstances.log_failing or not (self.drawer.can_watch or self.tasks.active):
            continuity.unable_since = min(continuity.unable_since, clocks.steady())
        else:
            continuity.unable_since = math.inf
        self._watch_the_bill()

    def refresh(self) -> None:
        """Read the orders, if they have changed. The baseline serves if anything is amiss."""
        before = self.standing
        self.tasks.refresh()
        if self._continuity.may_start and self._pilot_has_lived():
            self._continuity.may_start = False
            self._orders_file.forget()
        if not self._orders_file.changed(retry=bool(before.refusal)):
            return
        try:
            self.standing = self._read()
        except Exception as error:  # whatever is in the files
            refusal = cause_of(error)
            idle = self._first_orders.model_copy(update={"quota": 0})
            self.standing = Standing(idle, self.baseline, refusal=refusal)
            if refusal != before.refusal:
                _say.error("%s: the baseline serves, since %s", self._route.name, refusal)

    def _read(self) -> Standing:
        """Read the orders, and renew the countdowns. Orders for another goal give the baseline."""
        continuity = self._continuity
        orders = Orders.read(self._route)
        if orders is None:
            return self._before_the_pilot()
        continuity.may_start = False
        if orders.terms != self._first_orders.terms:
            return Standing(self._first_orders, self.baseline)
        path = orders_path(self._route)
        stale_at = orders.written + self.lease_seconds
        continuity.freshness = lease.renewed(continuity.freshness, stale_at, path)
        granted = None
        if orders.lease_until is not None:
            granted = lease.renewed(continuity.lease, orders.lease_until, path)
            continuity.lease = granted
        return Standing(orders, self._deployment(orders), granted, continuity.freshness)

    def _before_the_pilot(self) -> Standing:
        """Return what stands while there are no orders.

        The route's own controller serves for one lease from any gateway's first start, if it is
        certified for the goal. Otherwise the baseline serves.
        """
        continuity = self._continuity
        if not (self._starting and continuity.may_start):
            return Standing(self._first_orders, self.baseline)
        marker = folder_of(self._route) / _MARKER
        if continuity.lease is None:
            _create(marker)
        elif not marker.exists():
            return Standing(self._first_orders, self.baseline)
        until = marker.stat().st_mtime + self.lease_seconds
        continuity.lease = lease.renewed(continuity.lease, until, marker)
        orders = self._first_orders.model_copy(
            update={"controller": self._starting.id, "stage": "serving"}
        )
        return Standing(orders, Deployment(self._route, self._starting), continuity.lease)

    def _pilot_has_lived(self) -> bool:
        """Return whether a pilot has ever saved its state for this route."""
        folder = folder_of(self._route)
        return (folder / "state.json").exists() or any(folder.glob("state.json.damaged*"))

    def _deployment(self, orders: Orders) -> Deployment:
        if orders.controller in (None, self.baseline.id):
            return self.baseline
        if orders.controller == self.standing.deployment.id:
            return self.standing.deployment
        return Deployment(self._route, orders.load(self._route))

    def _departs(self, standing: Standing) -> bool:
        """Whether the orders give callers anything but the baseline."""
        if self.tasks.active:
            return bool(standing.orders.tasks)
        return standing.deployment is not self.baseline

    def _seconds_left(self, standing: Standing) -> float:
        """Return what is left of the lease. It also ends if the gateway cannot log or sample for that long."""
        if not standing.lease:
            return 0
        while_unable = self._continuity.unable_since + self.lease_seconds - clocks.steady()
        return min(standing.lease.seconds_left(self.lease_seconds), while_unable)

    def _plan(self, circumstances: Circumstances) -> DrawingPlan:
        """Turn the orders into a plan for sampling, less any that the pilot could not use."""
        standing = self.standing
        orders = standing.orders
        models = tuple(model for model in self._route.candidates if model in orders.run)
        lacks_a_model = len(models) < len(set(orders.run))
        # The pilot may have taken up an edit that was refused here, and then has no use for these.
        out_of_step = circumstances.file_refused and not standing.freshness
        useless = lacks_a_model or out_of_step or circumstances.log_failing
        return DrawingPlan(
            route=self._route,
            name=f"{orders.terms}/{orders.written}",
            models=models,
            rate=orders.rate,
            quota=0 if useless else orders.quota,
            after=0 if self.pilot_is_away or circumstances.log_failing else orders.after,
            kept_for_watching=orders.kept_for_watching,
            grading_ratio=orders.grading_ratio,
            replicas=circumstances.replicas,
        )

    def _watch_the_bill(self) -> None:
        """Watch a budget here while the pilot is away, since no lease then stops its controller."""
        continuity = self._continuity
        is_ours_to_watch = not self._needs_lease and self.pilot_is_away
        if not (is_ours_to_watch and self.tasks.active):
            self.tasks.bill = None
        elif not self.tasks.bill:
            self.tasks.bill = TaskBillWatch(self._route.asked.baseline, since=time.time())
        controller = self.standing.orders.controller if is_ours_to_watch else None
        if controller != continuity.billed:
            continuity.billed = controller
            continuity.bill = BillWatch()
        if controller:
            _, budget = self._route.asked.limit
            continuity.bill.judge(budget)


def _create(marker: Path) -> None:
    marker.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL, 0o666))
