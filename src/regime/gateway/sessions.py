"""What is remembered of conversations and tool loops: their model, and their draw in a random mix."""

import hashlib
import itertools
from collections.abc import Sequence

from cachetools import TTLCache

from regime.runtime import replies
from regime.runtime.policy import Lottery, ticket_of
from regime.runtime.replies import Reply


def digest(*parts: str) -> str:
    """Short and of one size, and it keeps a name such as an email address out of the log."""
    joined = "\0".join(parts).encode(errors="surrogatepass")
    return hashlib.blake2b(joined, digest_size=10).hexdigest()


class Draws:
    """One ticket for each conversation. A lone request gets the one that `step` would give it."""

    def __init__(self, most: int, idle_seconds: float) -> None:
        self._turns = itertools.count()
        self._tickets: TTLCache[str, int] = TTLCache(most, idle_seconds)
        self._sequels: TTLCache[str, str] = TTLCache(most, idle_seconds)

    def ticket(self, lottery: Lottery, messages: Sequence[Reply], session: str | None) -> int:
        if session:
            return ticket_of(session)
        asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
        opener = replies.content(messages[asked[0]]) if asked else ""
        name, by_text = digest(opener), bool(lottery.key and opener)
        if len(asked) < 2 and by_text:
            return ticket_of(opener)
        if len(asked) < 2:
            ticket = self._tickets[name] = next(self._turns)
            return ticket
        # Many conversations may open alike. The first keeps its draw, and the rest go by what follows.
        sequel = digest(*map(replies.content, messages[: asked[1] + 1]))
        first = self._sequels[name] = self._sequels.get(name, sequel)
        if first != sequel:
            return ticket_of(sequel)
        ticket = self._tickets[name] = self._tickets.get(name, ticket_of(opener))
        return ticket
