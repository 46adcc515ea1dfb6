"""What a route's pilot holds while it runs, and the moves that all its decisions are made of."""

import time
from collections.abc import Callable, Sequence

from regime.gateway.orders import LEARNING_ROWS, conditions_of
from regime.gateway.settings import Settings
from regime.live.pilot import gathering, pacing, promotion
from regime.live.pilot.conversations import ConversationBook
from regime.live.pilot.labelled import LabelStanding
from regime.live.pilot.ladder import Ladder
from regime.live.pilot.memory import Gathering, Memory
from regime.live.pilot.rows import Samples
from regime.live.pilot.trial import LadderTrial
from regime.live.pilot.watch import ServingWatch
from regime.live.status import Event, EventKind
from regime.runtime.conditions import Conditions
from regime.runtime.controller import Controller

_EVENTS_KEPT = 300  # so that state.json and pilot.json stay small


class LifeState:
    """A pilot's memory, with the ladder that it is testing and the controller that it has ordered."""

    def __init__(
        self,
        route: Settings,
        memory: Memory,
        recall: Callable[[Sequence[str]], Samples],
        ladder: Ladder | None = None,
        controller: Controller | None = None,
        conversations: ConversationBook | None = None,
    ) -> None:
        """`recall` gives graded samples back by their ids, at today's prices."""
        self.route = route
        self.asked = route.asked
        self.memory = memory
        self.controller = controller
        self.conversations = conversations or ConversationBook()
        self.knows_prices = True  # or else it states no saving
        self.trial: LadderTrial | None = None
        if ladder and memory.tally:
            self.trial = LadderTrial(ladder, memory.tally, self.asked.delta)
        self._conditions = conditions_of(route)
        self._recall = recall

    @property
    def conditions(self) -> Conditions:
        """The conditions under which the pilot tests and watches now."""
        memory = self.memory
        graded_by = "feedback" if memory.heard_feedback else "labels"
        grader = None
        if memory.labels.must_certify(self.route):
            graded_by = "labels"
        elif self.route.grader:
            graded_by = "grader"
            grader = self.route.models[self.route.grader].name
        grading = {
            "better_offsets": memory.better_offsets,
            "graded_by": graded_by,
            "grader": grader,
        }
        return self._conditions.model_copy(update=grading)

    @property
    def would_offset(self) -> bool:
        """Whether a test that began now would let a better answer offset a worse one."""
        is_pairwise = self._conditions.against == self.asked.baseline
        return is_pairwise and self.route.better_offsets is not False

    @property
    def contenders(self) -> list[str]:
        """The baseline, and the models that the next ladder may use."""
        return gathering.contenders(self.memory.gathering, self.route)

    @property
    def serving_watch(self) -> ServingWatch | None:
        """The watch over the controller that it has ordered, if there is one."""
        if self.memory.serving and self.controller:
            return ServingWatch(self.memory.serving, self.controller)
        return None

    def gathered_samples(self) -> Samples:
        """Read back the samples that have been kept to learn from."""
        return self._recall(self.memory.gathered).only(self.contenders)

    def say(self, kind: EventKind, message: str) -> None:
        """Record an event. Events are shown to everyone, so `message` must hold no caller's words."""
        memory = self.memory
        now = round(time.time(), 3)
        event = Event(time=now, requests=memory.requests, kind=kind, message=message)
        memory.events = [*memory.events, event][-_EVENTS_KEPT:]
        if kind == "alarm":
            memory.alarms += 1

    def gather(self, rows: int = LEARNING_ROWS, newcomers: Sequence[str] = ()) -> None:
        """Begin to gather samples for a new ladder. With `newcomers`, only those models are tried."""
        self.memory.gathering = Gathering(wanted=rows, newcomers=list(newcomers))
        self.memory.turn("gather")

    def aim(self) -> None:
        """Choose the rungs that the next samples will test."""
        if trial := self.trial:
            target = pacing.target(self.memory, trial)
            trial.aim_at(target, promotion.serving_rung(self.memory, trial))

    def go_back(self, kind: EventKind, news: str) -> None:
        """Give callers the baseline, drop the controller and the ladder, and gather again.

        It records an event of this `kind`, in which `news` says why.
        """
        self.controller = None
        self.memory.serving = None
        self.memory.better_offsets = self.would_offset  # nothing is left that counted otherwise
        self.memory.turn("withdraw")
        self.drop_ladder()
        self.gather()
        self.say(kind, f"{news} Callers get {self.asked.baseline}, and it learns again.")

    def drop_ladder(self) -> None:
        """Give up the ladder and its test, and start a new era, which drops waiting samples."""
        self.trial = None
        self.memory.tally = None
        self.memory.era += 1
        self.forget_labels()

    def forget_labels(self) -> None:
        """Forget what people's labels have shown, except that a grader is not to be trusted."""
        self.memory.labels = LabelStanding(distrusts=self.memory.labels.distrusts)
