"""What is remembered of conversations: their draw in a random mix."""

import hashlib
import itertools
from collections.abc import Sequence

from cachetools import TTLCache

from regime.runtime import replies
from regime.runtime.cells import to_label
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
        texts = [replies.content(m) if m["role"] == "user" else m["role"] for m in messages]
        asked = [at for at, message in enumerate(messages) if message["role"] == "user"] or [0]
        *before, now = (digest(*texts[: at + 1]) for at in asked[-2:])
        if not before:
            text = lottery.key and to_label(texts[asked[0]])  # as `step` reads it
            ticket = ticket_of(text) if text else next(self._turns)
        # Many conversations may open alike. The first keeps its draw, and the rest draw again.
        elif before[0] in self._tickets and self._sequels.setdefault(before[0], now) == now:
            ticket = self._tickets.get(before[0], 0)
        else:
            ticket = ticket_of(digest(now, *map(replies.content, messages)))
        self._tickets[now] = ticket
        return ticket
