"""How a pilot answers an edit of the gateway's file: a new goal, a new model or a new price."""

from typing import NamedTuple

from regime.gateway.conditions import measured
from regime.gateway.orders import LEARNING_ROWS, terms_of
from regime.live.pilot import learning_cycle
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.memory import Pause
from regime.runtime.conditions import Measured

_NEWCOMER_ROWS = 100  # enough to learn a new model's price, and whether it is hopeless


class _ModelEdits(NamedTuple):
    """The keys of the candidates that differ from those of the last look."""

    added: set[str]
    replaced: set[str]  # or removed
    repriced: set[str]

    @classmethod
    def between(cls, before: dict[str, Measured], now: dict[str, Measured]) -> "_ModelEdits":
        in_both = now.keys() & before.keys()
        kept = {key for key in in_both if before[key].unpriced() == now[key].unpriced()}
        return cls(
            added=now.keys() - before.keys(),
            replaced=before.keys() - kept,
            repriced={key for key in kept if before[key] != now[key]},
        )

    @property
    def clauses(self) -> list[str]:
        """The edits in words, a clause for each model."""
        return [
            *(f"{key} is new" for key in sorted(self.added)),
            *(f"{key} has changed or gone" for key in sorted(self.replaced)),
            *(f"{key} has a new price" for key in sorted(self.repriced)),
        ]


def take_in(life: LifeState) -> bool:
    """Act on any edit of the gateway's file since the last look. Returns whether a price changed.

    An edit that makes the tests so far invalid, such as a new goal, sends callers back to the
    baseline. After any other edit of the models, the pilot serves on and learns again.
    """
    memory = life.memory
    is_first_look = not memory.models
    models = {key: measured(life.route.models[key]) for key in life.route.candidates}
    terms = terms_of(life.route)
    edits = _ModelEdits.between(memory.models, models)
    tests_are_void = memory.terms != terms or _voids_the_tests(life, edits)
    memory.models = models
    memory.terms = terms

    news = f"In the file, {', '.join(edits.clauses) or 'the goal has changed'}."
    if is_first_look:
        memory.better_offsets = life.would_offset
        baseline = life.asked.baseline
        life.say("start", f"Started. Callers get {baseline} until something cheaper has passed.")
    elif tests_are_void:
        memory.pause = Pause()
        life.go_back("change", news)
    elif edits.clauses:
        life.say("change", f"{news} It learns again.")
        _learn_again(life, edits)
    return bool(edits.repriced)


def _voids_the_tests(life: LifeState, edits: _ModelEdits) -> bool:
    """Whether an edit makes the tests so far invalid.

    It does if a model that serves was replaced, or if `better_offsets` has changed.
    """
    if life.controller and edits.replaced & life.controller.policy.reachable:
        return True
    is_set = life.route.better_offsets is not None
    return is_set and life.memory.better_offsets != life.would_offset


def _learn_again(life: LifeState, edits: _ModelEdits) -> None:
    """Learn a ladder for the edited models, from as few new samples as will do."""
    memory = life.memory
    was_paused = memory.pause.announced
    memory.pause = Pause()
    if edits.replaced:
        life.drop_ladder()
    if edits.added and life.asked.budget is None:
        # A floor for each segment needs enough rows to have met the segments.
        rows = LEARNING_ROWS if life.asked.floors else _NEWCOMER_ROWS
        untried = set(memory.gathering.newcomers if memory.wanted else ())
        life.gather(rows, newcomers=sorted((edits.added | untried) & memory.models.keys()))
    elif edits.added or edits.replaced or was_paused:
        life.gather()
    elif memory.gathering.outclassed or memory.gathering.newcomers:
        life.gather()  # a model that was left out may be the cheap one now
    elif not memory.wanted:
        learning_cycle.learn(life)  # from the same samples, at today's prices
