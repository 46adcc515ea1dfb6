"""The marks by which a request is known to carry on a conversation.

A *mark* is a hash of some messages. An answer leaves several, and a later request that yields one
of them is taken for the next turn. A text is *telling* if it is long enough to identify its
conversation.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from regime.gateway.settings import ROUTED
from regime.runtime import replies
from regime.runtime.replies import Reply

_INSTRUCTIONS = ("system", "developer")
_TELLING_BYTES = 20  # with fewer, words such as "yes" and "Done." may be anyone's
_SPACES = b" \t\r\n"


def digest(*parts: str) -> str:
    """Hash texts to 20 characters, which keeps a name such as an email address out of the log."""
    joined = "\0".join(parts).encode(errors="surrogatepass")
    return hashlib.blake2b(joined, digest_size=10).hexdigest()


def session_of(name: str, route_name: str) -> str:
    """Return the log's `session` for a conversation that its caller has named."""
    if route_name == ROUTED:
        return digest(name)
    return digest(name, route_name)


class Trace(NamedTuple):
    """A mark that the request before would have left."""

    mark: str
    needs_one_owner: bool = False  # it shows nothing if several conversations have left it


class MessageHistory:
    """A request's messages, beside those of the request that it would follow.

    A request follows another if it repeats that one's messages, then its answer, and then more.
    But clients change their instructions, put retrieved text into the last question alone, trim
    old messages, and reword answers. So an answer leaves a mark that survives each of those.
    """

    def __init__(self, route_name: str, messages: Sequence[Reply]) -> None:
        self._route = route_name.encode(errors="replace") + b"\0"
        instructions, self._questions, self._answers = _split(messages)
        self._instructions = self._hash(instructions) if instructions else ""
        self._dialogue = self._dialogue_until(len(self._answers))
        self.mark = f"asked {self._dialogue}{self._instructions}"
        self.follows = self._traces() if self._answers else []  # the surest first

    def leaves(self, answer: Reply) -> list[str]:
        """Return the marks that this request and its `answer` leave for the next turn to match."""
        words = _words_of(answer)
        answered = self._hash(words)
        marks = [self.mark, self._dialogue + answered]
        if self._instructions:
            marks.append(self._dialogue + answered + self._instructions)
        lead_up = self._lead_up(len(self._answers))
        if len(lead_up) + len(words) >= _TELLING_BYTES:
            marks.append(self._after(lead_up, answered))
        if self._answers:
            marks.append(self._in_reply_to(self._questions[-1], answered))
        return marks

    def _traces(self) -> list[Trace]:
        """Return the marks that the request before would have left, the surest first."""
        turn = len(self._answers) - 1
        question = self._questions[turn]
        words = self._answers[turn]
        answered = self._hash(words)
        dialogue = self._dialogue_until(turn)
        lead_up = self._lead_up(turn)

        traces = [Trace(dialogue + answered + self._instructions)]
        if self._instructions:
            is_short = len(lead_up) + len(question) + len(words) < _TELLING_BYTES
            traces.append(Trace(dialogue + answered, needs_one_owner=is_short))
        if len(lead_up) + len(words) >= _TELLING_BYTES:
            traces.append(Trace(self._after(lead_up, answered), needs_one_owner=True))
        # With one exchange left of a trimmed history, there is no lead-up to go by.
        if not lead_up and len(question) + len(words) >= _TELLING_BYTES:
            traces.append(Trace(self._in_reply_to(question, answered), needs_one_owner=True))
        traces.append(Trace(f"asked {dialogue}{self._instructions}"))
        return traces

    def _dialogue_until(self, turn: int) -> str:
        """Hash the questions up to that turn's, and the answers between them."""
        return self._hash(b"\0".join(self._questions[: turn + 1] + self._answers[:turn]))

    def _lead_up(self, turn: int) -> bytes:
        """Return the exchanges before a turn, as far back as it takes to be telling."""
        lead_up = b""
        while turn and len(lead_up) < _TELLING_BYTES and self._questions[turn - 1]:
            turn -= 1
            lead_up = self._questions[turn] + self._answers[turn] + lead_up
        return lead_up

    def _after(self, lead_up: bytes, answered: str) -> str:
        """Make the mark of an answer and the exchanges before it, which leaves out its question."""
        if not lead_up:
            return answered
        return f"after {self._hash(lead_up)}{answered}"

    def _in_reply_to(self, question: bytes, answered: str) -> str:
        """Make the mark of an answer and its question alone, which survives a trimmed history."""
        return f"reply {self._hash(question)}{answered}"

    def _hash(self, text: bytes) -> str:
        return hashlib.sha256(self._route + text).hexdigest()[:16]


def _split(messages: Sequence[Reply]) -> tuple[bytes, list[bytes], list[bytes]]:
    """Return the instructions, the questions, and the answers between the questions.

    A question is all that comes between two answers, such as the results of tools. Only words are
    kept, since clients add and move other things between turns, such as a mark for the cache.
    """
    instructions = []
    questions: list[list[str]] = [[]]
    answers: list[bytes] = []
    for message in messages:
        role = message.get("role")
        if role in _INSTRUCTIONS:
            instructions.append(replies.content(message))
        elif role != "assistant":
            if len(answers) == len(questions):
                questions.append([])
            questions[-1].append(f"{message.get('tool_call_id', '')}{replies.content(message)}")
        elif len(answers) == len(questions):
            answers[-1] += _words_of(message)
        else:
            answers.append(_words_of(message))
    if len(answers) == len(questions):  # the start of its own answer
        answers.pop()
    return _joined(instructions), list(map(_joined, questions)), answers


def _joined(texts: list[str]) -> bytes:
    return "\n".join(texts).encode(errors="replace")


def _words_of(answer: Reply) -> bytes:
    """Return an answer's text and its calls' ids, without the spaces that clients change."""
    words = replies.content(answer)
    for call in answer.get("tool_calls") or ():
        words += str(call.get("id"))
    return words.encode(errors="replace").translate(None, _SPACES)
