"""One route of a running gateway: what serves it, by its controller, its pilot or a pin."""

import logging
from contextlib import suppress

from regime.errors import InputError, cause_of
from regime.gateway import pins
from regime.gateway.conversations import Conversation
from regime.gateway.deployment import Deployment
from regime.gateway.drawing import NO_OFFER, Offer
from regime.gateway.records import Held
from regime.gateway.settings import Settings
from regime.gateway.stamps import Changes
from regime.gateway.steering import Steering
from regime.runtime.scope import MOST_TURNS

_say = logging.getLogger("regime")


class FromFile:
    """The controller of a route that has no pilot."""

    def __init__(self, route: Settings, before: "FromFile | None" = None) -> None:
        assert route.controller
        self._route: Settings = route
        self.refused: bool = False  # whether the file holds a controller that cannot serve
        if before and before._route.controller == route.controller:
            # A change to the gateway's file must not let in a controller that was refused.
            self._files: Changes = before._files
            self.deployment: Deployment = Deployment(route, before.deployment.controller)
            self.refused = before.refused
        else:
            self._files = Changes(route.controller, route.controller.with_name("verdict.json"))
            self._files.changed()
            self.deployment = Deployment(route)
        self._callers_send: set[str] = set(self.deployment.from_callers)
        if before:
            self._callers_send |= before._callers_send

    def changed(self) -> Deployment | None:
        """Return what to serve instead, if the file has changed. Raises if that cannot be served."""
        if not self._files.changed():
            return None
        self.refused = True
        new = Deployment(self._route)
        if unsent := sorted(set(new.from_callers) - self._callers_send):
            raise InputError(
                f"it reads {', '.join(unsent)}, which callers have not had to send; "
                "restart the gateway once they do"
            )
        self.refused = False
        return new


class Route:
    """One route while it serves. `refresh` and `keep` use the disk, and so run in a thread."""

    def __init__(self, settings: Settings, source: FromFile | Steering) -> None:
        self.settings = settings
        self.name = settings.name
        self.source = source
        self.steering = source if isinstance(source, Steering) else None
        self.pinned: Deployment | None = None
        self.pin_refusal: str | None = None  # why the baseline serves in place of the pin's target
        self._pin_file = Changes(pins.pin_path(settings))
        self._unpiloted_offer = Offer(settings.sample)

    def serving(self) -> tuple[Deployment, Held | None]:
        """Return what serves the next request, and why if that is not the usual."""
        if pinned := self.pinned:
            return pinned, "pinned"
        if isinstance(self.source, Steering):
            return self.source.serving()
        return self.source.deployment, None

    @property
    def deployment(self) -> Deployment:
        return self.serving()[0]

    @property
    def safest(self) -> str:
        """The model for a request that no controller can take."""
        pinned = self.pinned
        return (pinned and pinned.only_model) or self.deployment.safest

    @property
    def refused(self) -> bool:
        """Whether its files name something that cannot serve."""
        if self.pin_refusal:
            return True
        if isinstance(self.source, Steering):
            return bool(self.source.standing.refusal)
        return self.source.refused

    def offer(self) -> Offer:
        """Return the chance that the next conversation is sampled, and on which models."""
        if not self.steering:
            return self._unpiloted_offer
        return NO_OFFER if self.pinned else self.steering.drawer.offer()

    def offer_to_go_on(self, conversation: Conversation, turn: int) -> Offer:
        """Return the offer for a later turn, which is that of its conversation's opening."""
        if not self.steering:
            return Offer(conversation.sample_rate)
        if self.pinned or turn >= MOST_TURNS or not conversation.sampled_models:
            return NO_OFFER
        drawer = self.steering.drawer
        return drawer.offer_to_go_on(conversation.sample_rate, conversation.sampled_models)

    def trouble(self) -> list[str]:
        """Return clauses for the heartbeat, on why this route does not follow its pilot or its pin."""
        clauses = self.steering.trouble() if self.steering else []
        if self.pin_refusal:
            clauses.append(f"a gateway cannot follow the pin: {self.pin_refusal}")
        return clauses

    def refresh(self) -> None:
        """Take up a new pin and new orders."""
        if self._pin_file.changed(retry=bool(self.pin_refusal)):
            self._read_pin()
        if self.steering:
            self.steering.refresh()
        self.keep()

    def keep(self) -> None:
        """Copy beside the log each controller that the next request may get."""
        with suppress(OSError):  # the log reports the disk, and we try again
            self.deployment.keep()
            if self.steering:
                self.steering.baseline.keep()

    def _read_pin(self) -> None:
        """Read the route's pin. If there is one that cannot be served, pin the baseline instead."""
        try:
            pin = pins.read_pin(self.settings)
            self.pinned = pins.pinned_deployment(self.settings, pin) if pin else None
            self.pin_refusal = None
        except Exception as error:  # whatever is in the file, someone wanted the usual stopped
            refusal = cause_of(error)
            if refusal != self.pin_refusal:
                _say.error("%s: the baseline serves in place of the pin: %s", self.name, refusal)
            self.pin_refusal = refusal
            self.pinned = self._baseline()

    def _baseline(self) -> Deployment:
        if isinstance(self.source, Steering):
            return self.source.baseline
        pin = pins.Pin(target=self.source.deployment.safest, time=0)
        return pins.pinned_deployment(self.settings, pin)
