"""Simulated chats through a real gateway and pilot, to hold the stated bill against the provider's."""

import asyncio
import itertools
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import aiohttp
from aiohttp import web

from regime.gateway.purse import Purse
from regime.gateway.server import running
from regime.gateway.settings import Settings
from regime.gateway.state import State
from regime.live.pilot.look import look
from regime.live.status import RouteStatus
from support.caching_provider import CachingProvider, Message, Meter, Price
from support.long_conversations import MAX_DROP

PRICES = {
    "small": Price(0.5, 2.5, 0.05, 0.625),
    "large": Price(2, 10, 0.2, 2.5),
    "judge": Price(0.01, 0.01, 0.01, 0.01),
}
AT_ONCE = 8  # chats
ROUND = 20  # minutes
PAUSES = {1: 0.6, 3: 0.2, 8: 0.15, 20: 0.05}  # minutes between two turns, with their chances
SETTLING = 1.2  # seconds, for the log to be written or the orders to be read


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
