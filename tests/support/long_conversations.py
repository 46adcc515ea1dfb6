"""Worlds in which the cheap model goes wrong only in long conversations, which are rare.

The pilot's own logic lives through them, without files or servers, to show whether it keeps its goal.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime.arrays import Bools, Ints
from regime.gateway.settings import Settings
from regime.live.pilot.life import Life
from regime.live.pilot.memory import Memory
from regime.live.pilot.rows import Samples

MAX_DROP = 0.03


class RareAndLong(NamedTuple):
    """Small is right on single requests. In some of the long conversations it goes wrong."""

    share: float  # of the conversations, that are long
    turns: int
    troubled: float  # the share of the long ones
    slips: float  # the share of a troubled one's later turns

    def loss(self, turns_on_small: int) -> float:
        """For each answer, if small has so many turns of every conversation."""
        later_turns = min(turns_on_small, self.turns) - 1
        mean_turns = 1 + self.share * (self.turns - 1)
        return self.share * self.troubled * self.slips * later_turns / mean_turns

    def draw(self, conversations: int, luck: np.random.Generator) -> tuple[Ints, Bools]:
        """Each request's turn, and whether small is wrong on it."""
        lengths = np.where(luck.random(conversations) < self.share, self.turns, 1)
        turn = np.concatenate([np.arange(length) for length in lengths])
        troubled = np.repeat(luck.random(conversations) < self.troubled, lengths)
        return turn, troubled & (turn > 0) & (luck.random(len(turn)) < self.slips)


LIVES = {
    "1 in 500 has 60 turns": RareAndLong(1 / 500, 60, troubled=1, slips=0.6),
    "1 in 25 has 10 turns": RareAndLong(1 / 25, 10, troubled=0.125, slips=1),
    "the same, within the goal": RareAndLong(1 / 25, 10, troubled=0.02, slips=1),
}


def as_samples(turn: Ints, small_is_wrong: Bools) -> Samples:
    """Conversations one after another, with no signals. Small costs 1, and large 10."""
    rows = len(turn)
    ids = np.arange(rows).astype(str)
    return Samples(
        models=("small", "large"),
        ids=ids,
        rate=np.full(rows, 0.5),
        conversation=ids[np.arange(rows) - turn],
        turn=turn,
        age=np.zeros(rows),
        tied=np.zeros(rows, bool),
        run=np.ones((rows, 2), bool),
        failed=np.zeros((rows, 2), bool),
        correct=np.column_stack([~small_is_wrong, np.ones(rows)]),
        cost=np.tile([1.0, 10.0], (rows, 1)),
        rewarming=np.zeros((rows, 2)),
        seconds=np.ones((rows, 2)),
        signals=pd.DataFrame(index=range(rows)),
        served=np.ones(rows, int),
        paid=np.full(rows, 10.0),
        waited=np.ones(rows),
        watched=np.zeros(rows, bool),
        change=np.full(rows, np.nan),
        void=np.zeros(rows, bool),
    )


def losses_served(
    world: RareAndLong, seed: int, conversations: int, *, turn_by_turn: bool = False
) -> list[float]:
    """The true loss of what serves after each look, while anything does.

    With `turn_by_turn`, the pilot takes every turn for a request of its own, which is not valid.
    """
    samples = as_samples(*world.draw(conversations, np.random.default_rng(seed)))
    if turn_by_turn:
        samples = replace(samples, conversation=samples.ids, turn=np.zeros(len(samples), int))
    models = {name: {"name": name, "price": [1, 1]} for name in samples.models}
    pilot = {"baseline": "large", "max_drop": MAX_DROP}
    route = Settings.model_validate({"models": models, "pilot": pilot})

    def recall(ids: Sequence[str]) -> Samples:
        return samples.take(np.array(ids, int))

    life = Life(route, Memory(), recall)
    life.notice()
    ends = np.append(np.flatnonzero(samples.turn == 0), len(samples))
    losses = []
    start = 0
    while start < len(samples):
        end = ends[np.searchsorted(ends, min(start + life.room, len(samples)))]
        batch = samples.take(slice(start, end))
        start = end
        for turn in batch.turn.tolist():
            life.conversations.count({"turn": turn, "age": 0})
        life.take(batch, 0.0)
        life.decide()
        life.plan()
        if controller := life.controller:
            scope = controller.file.conditions.scope
            assert scope
            branches = controller.policy.branches
            share = sum(share for share, branch in branches if branch.reachable == {"small"})
            losses.append(share * world.loss(world.turns if turn_by_turn else scope.turns))
    return losses
