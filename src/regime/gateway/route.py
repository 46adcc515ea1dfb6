"""One route of a running gateway: its controller, and whether a request is sampled."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from regime.errors import InputError
from regime.gateway.allowance import Allowance
from regime.gateway.deployment import Deployment
from regime.gateway.orders import Orders, baseline_controller, folder_of
from regime.gateway.settings import Settings

Stamp = tuple[int, ...] | None

_say = logging.getLogger("regime")


class Draw(NamedTuple):
    models: tuple[str, ...]  # to run
    allowance: Allowance | None  # a pilot's, to be told the cost


class Route:
    """`keep` and `changed` use the disk, and so run in a thread."""

    def __init__(self, settings: Settings, before: "Route | None" = None) -> None:
        self.settings: Settings = settings
        self.name = settings.name
        self.refused: bool = False  # whether its files name a controller that cannot serve
        self.orders: Orders | None = None
        self.drawn = 0  # under those orders
        self._stamps: list[Stamp] = self._stamped()
        self.allowance: Allowance | None = None
        if settings.pilot:
            self.allowance = (before and before.allowance) or Allowance(folder_of(settings))
            self.deployment: Deployment = self._piloted(None)
        elif (
            before
            and not before.settings.pilot
            and before.settings.controller == settings.controller
        ):
            # A change to the gateway's file must not let in a controller that was refused.
            self.deployment = Deployment(settings, before.deployment.controller)
            self._stamps, self.refused = before._stamps, before.refused
        else:
            self.deployment = Deployment(settings)
        sent = before._callers_send if before and not before.settings.pilot else ()
        self._callers_send: set[str] = {*sent, *self.deployment.from_callers}
        self.keep()

    @property
    def rate(self) -> float:
        if not (self.orders and self.allowance):
            return self.settings.sample
        wanted = (
            self.orders.rate
            if self.drawn * self.allowance.replicas < self.orders.quota
            else self.orders.after
        )
        return wanted if self.allowance.open else 0.0

    def draw(self) -> Draw:
        """For a request that is sampled."""
        self.drawn += 1
        if not (self.orders and self.allowance):
            return Draw(self.deployment.models, None)
        self.allowance.begin()
        return Draw(
            tuple(own for own in self.settings.candidates if own in self.orders.run), self.allowance
        )

    def keep(self) -> None:
        """Its controller beside the log, and its spending."""
        if self.allowance and self.orders and self.settings.pilot:
            self.allowance.refresh(self.settings.pilot.max_spend, self.orders.for_samples)
        with suppress(OSError):  # the log reports the disk, and we try again
            self.deployment.keep()

    def changed(self) -> Deployment | None:
        """What to serve instead, if its files have changed. Raises if that cannot be served."""
        if (stamps := self._stamped()) == self._stamps:
            return None
        self._stamps = stamps
        if self.settings.pilot:
            return self._piloted(self.deployment)
        self.refused = True
        new = Deployment(self.settings)
        if unsent := sorted(set(new.from_callers) - self._callers_send):
            raise InputError(
                f"it reads {', '.join(unsent)}, which callers have not had to send; "
                "restart the gateway once they do"
            )
        self.refused = False
        return new

    def _piloted(self, serving: Deployment | None) -> Deployment:
        """The baseline is always allowed, so it serves if anything is amiss."""
        settings, baseline = self.settings, baseline_controller(self.settings)
        try:
            self.orders, self.drawn, self.refused = Orders.read(settings), 0, False
            if serving and serving.id == (self.orders.controller or baseline.id):
                return serving
            return Deployment(settings, self.orders.load(settings))
        except InputError as error:
            self.refused = True
            _say.error("%s: the baseline serves until the pilot's next look.", self.name)
            _say.error("Its controller cannot: %s", str(error).split(";")[0])
            return Deployment(settings, baseline)

    def _stamped(self) -> list[Stamp]:
        if self.settings.pilot:
            return [stamp(folder_of(self.settings) / "orders.json")]
        path = self.settings.controller
        assert path
        return [stamp(path), stamp(path.with_name("verdict.json"))]


def stamp(path: Path | None) -> Stamp:
    try:
        found = path.stat() if path else None
    except OSError:
        return None
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if found else None
