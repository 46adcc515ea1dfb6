"""The pilot on simulated chats: whether it states the true bill, and whether it keeps its goal.

python benchmarks/conversations.py bill [--rounds 8] [--chats 300]
python benchmarks/conversations.py lives [--lives 1000] [--turn-by-turn]
"""

import argparse
import asyncio
import itertools
import json
import logging
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import aiohttp
import numpy as np
import pandas as pd
from aiohttp import web
from caching_provider import CachingProvider, Message, Meter, Price

from regime.arrays import Bools, Ints
from regime.gateway.purse import Purse
from regime.gateway.server import running
from regime.gateway.settings import Settings
from regime.gateway.state import State
from regime.live.status import RouteStatus
from regime.pilot.life import Life
from regime.pilot.look import look
from regime.pilot.memory import Memory
from regime.pilot.rows import Samples

MAX_DROP = 0.03
PRICES = {
    "small": Price(0.5, 2.5, 0.05, 0.625),
    "large": Price(2, 10, 0.2, 2.5),
    "judge": Price(0.01, 0.01, 0.01, 0.01),
}
AT_ONCE = 8  # chats
ROUND = 20  # minutes
PAUSES = {1: 0.6, 3: 0.2, 8: 0.15, 20: 0.05}  # minutes between two turns, with their chances
SETTLING = 1.2  # seconds, for the log to be written or the orders to be read


# The bill, through a real gateway.


class Chats(NamedTuple):
    goal: dict[str, Any]
    hard_turns: Callable[[random.Random], list[bool]]  # small is wrong on those
    shared_prompt: bool = False  # or else each chat has a file of its own
    named: bool = False  # with x-regime-session


def _turning_hard(luck: random.Random) -> list[bool]:
    """One to six turns. A third of the chats are hard from some later turn on."""
    turns = luck.randint(1, 6)
    hard_from = luck.randint(1, 5) if luck.random() < 1 / 3 else turns
    return [turn >= hard_from for turn in range(turns)]


CHATS = {
    "an easy turn, then a hard one": Chats(
        {"max_drop": MAX_DROP}, lambda _: [False, True], named=True
    ),
    "some chats turn hard": Chats({"max_drop": MAX_DROP}, _turning_hard),
    "the same, with one system prompt": Chats({"max_drop": MAX_DROP}, _turning_hard, True),
    "hard turns at random, on a budget": Chats(
        {"budget": 0.6}, lambda luck: [luck.random() < 0.3 for _ in range(4)]
    ),
}


def _behaviour(model: str, messages: list[Message]) -> str:
    question = messages[-1]["content"]
    if model == "judge":
        answer = question.rpartition("<answer>")[2]
        grade = "incorrect" if "WRONG" in answer else "correct"
        return json.dumps({"reason": "It is known.", "grade": grade})
    return "WRONG" if model == "small" and "dispute" in question else "RIGHT"


class Chat:
    def __init__(self, chats: Chats, number: int) -> None:
        self.number = number
        self.luck = random.Random(number)
        self.hard_turns = chats.hard_turns(self.luck)  # those that are still to come
        owner = "everyone" if chats.shared_prompt else number
        self.messages = [{"role": "system", "content": f"The file of {owner}. " + "line " * 4000}]
        self.headers = {"x-regime-session": str(number)} if chats.named else {}


class Callers:
    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self.always_large = Meter(PRICES)
        self.answers = 0
        self.wrong = 0
        self.due: dict[int, list[Chat]] = defaultdict(list)  # by the minute of their next turn
        self._http = http
        self._url = url

    async def talk(self, minute: int) -> None:
        chats = iter(self.due.pop(minute, []))

        async def one_by_one() -> None:
            for chat in chats:
                await self._take_turn(chat)
                if chat.hard_turns:
                    (pause,) = chat.luck.choices(list(PAUSES), list(PAUSES.values()))
                    self.due[minute + pause].append(chat)

        await asyncio.gather(*(one_by_one() for _ in range(AT_ONCE)))

    async def _take_turn(self, chat: Chat) -> None:
        is_hard = chat.hard_turns.pop(0)
        words = "I dispute the second charge on my card" if is_hard else "where is my parcel"
        chat.messages.append({"role": "user", "content": f"{words}, order {chat.number}"})
        self.always_large.charge("large", chat.messages)
        body = {"model": "regime", "messages": chat.messages}
        url = f"{self._url}/chat/completions"
        async with self._http.post(url, json=body, headers=chat.headers) as reply:
            answer = (await reply.json())["choices"][0]["message"]
        chat.messages.append(answer)
        self.answers += 1
        self.wrong += answer["content"] == "WRONG"


@contextmanager
def world_clock() -> Iterator[Callable[[float], None]]:
    """Yield a function that lets seconds pass, for the provider, the gateway and the pilot alike."""
    real_time = time.time
    ahead = 0.0

    def wait(seconds: float) -> None:
        nonlocal ahead
        ahead += seconds

    with patch("time.time", lambda: real_time() + ahead):
        yield wait


class Bills(NamedTuple):
    """The savings are shares of what always calling large would have cost."""

    stated_saving: float
    true_saving: float
    loss: float
    status: RouteStatus


async def bills(chats: Chats, rounds: int, each: int) -> Bills:
    provider = CachingProvider(PRICES, _behaviour)
    runner = web.AppRunner(provider.app())
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    upstream = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    models = {
        name: {"name": name, "base_url": upstream, "price": price} for name, price in PRICES.items()
    }
    pilot = {"baseline": "large", "max_spend": 10_000} | chats.goal
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "gateway.yaml")
        path.write_text(json.dumps({"models": models, "grader": "judge", "pilot": pilot}))
        (route,) = Settings.load(path).each_route().values()
        async with running(Settings.load(path)) as (url, state), aiohttp.ClientSession() as http:
            state.random.seed(0)
            callers = Callers(http, url)
            for number in range(rounds * each):
                callers.due[number * ROUND // each].append(Chat(chats, number))
            status = await _live_through(callers, route, state)
    await runner.cleanup()
    baseline = callers.always_large.total
    return Bills(
        stated_saving=status.net_saved / status.baseline_bill,
        true_saving=1 - provider.meter.total / baseline,
        loss=callers.wrong / callers.answers,
        status=status,
    )


async def _live_through(callers: Callers, route: Settings, state: State) -> RouteStatus:
    """Minute by minute until the last chat has ended, with a look after each round."""
    with world_clock() as wait:
        for minute in itertools.count():
            await callers.talk(minute)
            while state.samples:
                await asyncio.sleep(0.01)
            if not callers.due:
                break
            wait(60)
            if (minute + 1) % ROUND == 0:
                await _look(route)
        return await _look(route)


async def _look(route: Settings) -> RouteStatus:
    await asyncio.sleep(SETTLING)
    result = await asyncio.to_thread(look, route, "Is the answer right?", Purse(route))
    await asyncio.sleep(SETTLING)
    return result.status


# The goal, over many lives of the pilot's own logic.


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["bill", "lives"])
    parser.add_argument("--rounds", type=int, default=8, help="each ends with a look")
    parser.add_argument("--chats", type=int, default=300, help="in each round")
    parser.add_argument("--lives", type=int, default=1000)
    parser.add_argument("--conversations", type=int, default=3000, help="sampled in each life")
    parser.add_argument("--turn-by-turn", action="store_true", help="as a control, which fails")
    parser.add_argument("--only", default="", help="the cases whose name has these words")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name, chats in CHATS.items():
        if options.what == "bill" and options.only in name:
            result = asyncio.run(bills(chats, options.rounds, options.chats))
            print(
                f"{name}: net saving {result.stated_saving:.1%} stated, {result.true_saving:.1%} true; "
                f"loss {result.loss:.1%}; {result.status.requests:,} requests; "
                f"{result.status.stage}, at a bill of {result.status.bill_share:.0%}",
                flush=True,
            )
    for name, world in LIVES.items():
        if options.what == "lives" and options.only in name:
            lives = [
                losses_served(world, seed, options.conversations, turn_by_turn=options.turn_by_turn)
                for seed in range(options.lives)
            ]
            broken = sum(max(losses, default=0) > MAX_DROP for losses in lives)
            served = sum(map(bool, lives))
            print(
                f"{name}: {broken} of {len(lives)} lives broke the goal; {served} served",
                flush=True,
            )


if __name__ == "__main__":
    main()
