"""The marks by which a request is known to carry on a conversation. Each is a hash."""

import hashlib
from collections.abc import Sequence

from regime.gateway.settings import ROUTED
from regime.runtime import replies
from regime.runtime.replies import Reply

_INSTRUCTIONS = ("system", "developer")


def digest(*parts: str) -> str:
    """Short and of one size, and it keeps a name such as an email address out of the log."""
    joined = "\0".join(parts).encode(errors="surrogatepass")
    return hashlib.blake2b(joined, digest_size=10).hexdigest()


def session_of(name: str, route_name: str) -> str:
    """Return the log's `session` for a conversation that its caller has named."""
    if route_name == ROUTED:
        return digest(name)
    return digest(name, route_name)


class History:
    """A request's messages, beside those of the request that it would follow.

    A request follows another if it repeats that one's messages, then an answer, and then more.
    """

    def __init__(self, route_name: str, messages: Sequence[Reply]) -> None:
        self._route_name = route_name
        end = len(messages)
        while end and messages[end - 1].get("role") == "assistant":  # the start of its own answer
            end -= 1
        answer_end = end
        while answer_end and messages[answer_end - 1].get("role") != "assistant":
            answer_end -= 1
        answer_start = answer_end
        while answer_start and messages[answer_start - 1].get("role") == "assistant":
            answer_start -= 1

        running = hashlib.sha256(route_name.encode(errors="replace"))
        running.update(_spelt(messages[:answer_start]))
        earlier = running.hexdigest()[:20]
        running.update(_spelt(messages[answer_start:end]))
        self.mark = running.hexdigest()[:20]
        self._question = _question(messages[:end])
        # The marks that the request before it would have left, the surest first.
        self.follows: list[str] = []
        if answer_end:
            answer = messages[answer_start:answer_end]
            self.follows = self._marks(earlier, _question(messages[:answer_start]), answer)

    def leaves(self, answer: Reply) -> list[str]:
        """Return the marks that the next request will have, once this one has got that message."""
        return self._marks(self.mark, self._question, [answer])

    def _marks(self, history: str, question: str, answer: Sequence[Reply]) -> list[str]:
        """Clients trim old messages, change their instructions, and reword answers."""
        words = "".join("".join(map(replies.content, answer)).split())
        calls = (str(call.get("id")) for part in answer for call in part.get("tool_calls") or ())
        answer_mark = digest(words, *calls)
        last_exchange = digest(self._route_name, question, answer_mark)
        return [digest(history, answer_mark), last_exchange, history]


def _spelt(messages: Sequence[Reply]) -> bytes:
    """Without what clients add and move between turns, such as a mark for the cache."""
    parts = (
        f"\0{message.get('role')}\0{message.get('tool_call_id')}\0{replies.content(message)}"
        for message in messages
    )
    return "".join(parts).encode(errors="replace")


def _question(messages: Sequence[Reply]) -> str:
    asked = (message for message in reversed(messages) if message.get("role") not in _INSTRUCTIONS)
    return replies.content(next(asked, {}))
