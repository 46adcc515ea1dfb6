"""What an adapter of one protocol must do.

A caller's request is forwarded in its own protocol, and its reply comes back in it. Everything else
in Regime reads the form of chat completions, so an adapter also gives that view of both.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, NotRequired, TypedDict

from regime.models.conversation import EXTRA, Json, as_tool, other_fields
from regime.runtime.replies import Reply

# A margin needs the two likeliest tokens, behind the sampled one. Some hosts give at most five.
TOP_LOGPROBS = 5
_READ = {
    "stream": (bool, "true or false"),
    "stream_options": (dict, "an object"),
    "tools": (list, "a list"),
    "include": (list, "a list"),
    "logprobs": (bool, "true or false"),
    "top_logprobs": (int, "a whole number"),
}


class Choice(TypedDict):
    message: dict[str, Any]
    finish_reason: NotRequired[str | None]
    logprobs: NotRequired[dict[str, Any] | None]


class Completion(TypedDict):
    """What `Api.completion` vouches for. A server's further fields are kept."""

    choices: list[Choice]
    usage: NotRequired[dict[str, Any] | None]


class Passage(NamedTuple):
    """What one event of a stream comes to."""

    sent: bytes  # to the caller. The event that closes the stream is kept back
    says: bool  # something of the answer, or of the reasoning
    is_ping: bool = False  # it only shows that the model is still at work


class Assembly(ABC):
    """One stream, as it passes. Without `text`, it need keep only what `Api.made` and a bill read."""

    def __init__(self, body: Json, *, text: bool) -> None:
        self._body, self._text = body, text
        self.model: str | None = None
        self.usage: Reply | None = None  # as chat completions count it
        self.said = False
        self.last = b""  # the event that closes it, once that has come

    @abstractmethod
    def add(self, data: bytes) -> Passage:
        """Take in an event's data. Raises CallError if it is an error."""

    @property
    def finished(self) -> bool:
        return bool(self.last)

    def closing(self) -> bytes:
        return self.last

    @abstractmethod
    def reply(self) -> Json:
        """So far, as if it had not been streamed."""

    @abstractmethod
    def broken(self, error: Json) -> bytes:
        """The event that makes a client raise this error."""


class Api(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    conversation: ClassVar[tuple[str, ...]] = ("messages",)  # the fields that `messages` reads
    passed_on: ClassVar[tuple[str, ...]] = ()  # of a caller's headers
    # Where each setting of chat completions goes, if it has another name; nowhere, if that is empty.
    renamed: ClassVar[Mapping[str, str]] = {}
    callers_tools: ClassVar[tuple[str, ...]] = ("function", "custom")  # a provider runs the others
    acting: ClassVar[tuple[str, ...]] = ()  # further fields on which it acts
    gives_logprobs: ClassVar[bool] = True
    assembly: ClassVar[type[Assembly]]
    fixed_headers: ClassVar[Mapping[str, str]] = {}
    key_header: ClassVar[str | None] = None  # its own, if it has one beside the bearer token
    # Keeps a silent stream open. OpenAI's client takes no event before `response.created`.
    ping: ClassVar[bytes] = b": ping\n\n"

    # A caller's request.

    def check(self, body: Json) -> None:
        """Raises ValueError, in words for the caller. What Regime does not read is the model's to refuse."""
        for key, (kind, words) in _READ.items():
            if key in body and not isinstance(body[key], kind | None):
                raise ValueError(f"`{key}` must be {words}.")
        for tool in body.get("tools") or ():
            if not isinstance(tool, dict):
                raise ValueError("`tools` must be a list of objects.")

    @abstractmethod
    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        """As chat completions have them; if `whole`, with the fields that have no place there."""

    def as_chat(self, body: Json) -> Json:
        """Return the whole request, to be logged, graded and labelled."""
        left_out = (*self.conversation, *self.acting)
        chat = self.settings({k: v for k, v in body.items() if k not in left_out})
        if tools := body.get("tools"):
            chat["tools"] = self._logged_tools(tools)
        if unread := {name: fields for name, fields in self._unread(body).items() if fields}:
            chat[EXTRA] = unread
        return chat | {"messages": self.messages(body, whole=True)}

    def _logged_tools(self, tools: list[Json]) -> list[Json]:
        """A provider's own tools may hold the caller's tokens, so they are only named."""
        return [
            as_tool(tool, whole=True) if self._callers(tool) else {"type": tool.get("type")}
            for tool in tools
        ]

    def _unread(self, body: Json) -> Json:
        """Return what `settings` leaves behind in each group of settings, such as `text`."""
        read: dict[str, list[str]] = {}
        for place in self.renamed.values():
            group, _, field = place.rpartition(".")
            if group and group in body:
                read.setdefault(group, []).append(field)
        return {
            group: other_fields(body[group], *fields)
            for group, fields in read.items()
            if isinstance(body[group], Mapping)
        }

    def acts(self, body: Json) -> bool:
        """Whether it must go to one model, once: a provider would act on it, or it asks for no answer."""
        for name in self.acting:
            if body.get(name) is not None:
                return True
        return not all(map(self._callers, body.get("tools") or ()))

    def state(self, body: Json) -> list[str]:
        """The names of what it builds on that only one model has, the newest first."""
        return []

    def may_leave_state(self, body: Json) -> bool:
        """Whether another model could answer in spite of its `state`, should the holder fail."""
        return False

    def with_defaults(self, body: Json, defaults: Mapping[str, Any]) -> Json:
        return body | {k: v for k, v in defaults.items() if body.get(k) is None}

    def with_logprobs(self, body: Json) -> Json:
        return body

    def counted(self, body: Json) -> Json:
        """So that its stream has token counts."""
        return body

    def unstored(self, body: Json) -> Json:
        return body

    # Settings, between the two spellings. Those that neither knows stay as they are.

    def settings(self, native: Mapping[str, Any]) -> Json:
        groups = {place.partition(".")[0] for place in self.renamed.values()}
        found = {name: own for name, own in native.items() if name not in groups}
        for place, name in {place: name for name, place in self.renamed.items() if place}.items():
            group, _, field = place.rpartition(".")
            within = native.get(group) if group else native
            if isinstance(within, Mapping) and field in within:
                found[name] = within[field] and self._in_chat(name, within[field])
        return found

    def respelt(self, settings: Mapping[str, Any]) -> Json:
        """One that is in this protocol's spelling already wins."""
        found = {name: own for name, own in settings.items() if name not in self.renamed}
        for name, place in self.renamed.items():
            if name not in settings or not place:
                continue
            group, _, field = place.rpartition(".")
            value = settings[name] and self._native(name, settings[name])
            if not group:
                found.setdefault(field, value)
            elif value is not None:
                found[group] = {field: value} | (found.get(group) or {})
        return found

    def _in_chat(self, name: str, value: Any) -> Any:
        return value

    def _native(self, name: str, value: Any) -> Any:
        return value

    @abstractmethod
    def request(self, chat: Mapping[str, Any]) -> Json:
        """A call that Regime makes itself, as for a study or a grader."""

    # A reply.

    @abstractmethod
    def completion(self, reply: Any) -> Completion:
        """Raises CallError for a body that came with status 200 and is no answer."""

    def is_summary(self, reply: Json) -> bool:
        """Whether a reply compacts the conversation, so that it is whole without an answer."""
        return False

    def made(self, reply: Json, body: Json) -> list[str]:
        """The names by which a later request's `state` may refer to it."""
        return []

    def stored_at(self, reply: Json, body: Json) -> str | None:
        """The path at which its provider keeps it, if it does."""
        return None

    def as_asked(self, reply: Json, body: Json) -> Json:
        """With only the logprobs that the caller asked for; itself if it has no more."""
        return reply

    @abstractmethod
    def replay(self, reply: Json, body: Json) -> bytes:
        """The events that would have built it."""

    @abstractmethod
    def abstention(self, said: str, body: Json, about: Json) -> Json:
        """A refusal where structured output was asked for, since a client would parse the text.

        `about` has an `id`, the `model` and the `time`.
        """

    def error(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def is_error(self, body: str) -> bool:
        """Whether its clients can read a server's error as it is."""
        return body.startswith("{")

    def _callers(self, tool: Any) -> bool:
        """Whether the caller runs this tool. Some kinds can run on either side, and say on which."""
        if not isinstance(tool, dict):
            return False
        if "execution" in tool and tool.get("type") not in (None, *self.callers_tools):
            return bool(tool["execution"] == "client")
        return str(tool.get("type") or "custom").startswith(self.callers_tools)
