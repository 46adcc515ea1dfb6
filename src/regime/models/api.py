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
# The fields of a request that Regime reads, each with its type and the words for that.
_CHECKED_FIELDS = {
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
    """The result of taking in one event of a stream: what to send on, and what it held."""

    sent: bytes  # to the caller. The event that closes the stream is kept back
    has_output: bool  # it holds some of the answer, or of the reasoning
    is_ping: bool = False  # it only shows that the model is still at work


class Assembly(ABC):
    """Follows one stream as it passes, and puts its reply together."""

    def __init__(self, body: Json, *, text: bool) -> None:
        """Without `text`, it need keep only what `Api.made` and the bill read."""
        self._body = body
        self._keeps_text = text
        self.model: str | None = None
        self.usage: Reply | None = None  # as chat completions count it
        self.has_output = False  # whether any of the answer, or of the reasoning, has come
        self.last = b""  # the event that closes it, once that has come

    @abstractmethod
    def add(self, data: bytes) -> Passage:
        """Take in an event's data. Raises CallError if it is an error."""

    @property
    def finished(self) -> bool:
        """Whether the reply is whole."""
        return bool(self.last)

    def closing(self) -> bytes:
        """Return the event that ends the caller's stream."""
        return self.last

    @abstractmethod
    def reply(self) -> Json:
        """Return the reply so far, as if it had not been streamed."""

    @abstractmethod
    def broken(self, error: Json) -> bytes:
        """Return the event that makes a client raise this error."""


class Api(ABC):
    """The adapter of one protocol. It holds no state, so `apis.py` makes one of each."""

    name: ClassVar[str]
    path: ClassVar[str]
    conversation: ClassVar[tuple[str, ...]] = ("messages",)  # the fields that `messages` reads
    passed_on: ClassVar[tuple[str, ...]] = ()  # the caller's headers that go to the model
    # This protocol's place for a setting of chat completions, such as "text.format". "" drops it.
    renamed: ClassVar[Mapping[str, str]] = {}
    # How the types of the tools that a caller runs begin. A provider runs the others.
    callers_tools: ClassVar[tuple[str, ...]] = ("function", "custom")
    acting: ClassVar[tuple[str, ...]] = ()  # fields beside `tools` that make a provider act
    gives_logprobs: ClassVar[bool] = True
    assembly: ClassVar[type[Assembly]]
    fixed_headers: ClassVar[Mapping[str, str]] = {}
    key_header: ClassVar[str | None] = None  # for the key, if that is not a bearer token
    # Keeps a silent stream open. OpenAI's client takes no event before `response.created`.
    ping: ClassVar[bytes] = b": ping\n\n"

    # A caller's request.

    def check(self, body: Json) -> None:
        """Raise ValueError, in words for the caller, if a field that Regime reads is malformed."""
        for key, (kind, words) in _CHECKED_FIELDS.items():
            if key in body and not isinstance(body[key], kind | None):
                raise ValueError(f"`{key}` must be {words}.")
        for tool in body.get("tools") or ():
            if not isinstance(tool, dict):
                raise ValueError("`tools` must be a list of objects.")

    @abstractmethod
    def messages(self, body: Json, *, whole: bool = False) -> list[Json]:
        """Return the request's messages, as chat completions have them.

        With `whole`, the fields that have no place there are kept too.
        """

    def as_chat(self, body: Json) -> Json:
        """Return the whole request, to be logged, graded and labelled."""
        left_out = (*self.conversation, *self.acting)
        chat = self.settings({name: value for name, value in body.items() if name not in left_out})
        if tools := body.get("tools"):
            chat["tools"] = self._logged_tools(tools)
        unread = {name: fields for name, fields in self._unread_settings(body).items() if fields}
        if unread:
            chat[EXTRA] = unread
        return chat | {"messages": self.messages(body, whole=True)}

    def _logged_tools(self, tools: list[Json]) -> list[Json]:
        """Return tools as the log keeps them. A provider's may hold secrets, so are only named."""
        logged = []
        for tool in tools:
            if self._is_run_by_caller(tool):
                logged.append(as_tool(tool, whole=True))
            else:
                logged.append({"type": tool.get("type")})
        return logged

    def _unread_settings(self, body: Json) -> Json:
        """Return what `settings` leaves behind in each group of settings, such as `text`."""
        read_fields: dict[str, list[str]] = {}
        for place in self.renamed.values():
            group, _, field = place.rpartition(".")
            if group and group in body:
                read_fields.setdefault(group, []).append(field)
        return {
            group: other_fields(body[group], *fields)
            for group, fields in read_fields.items()
            if isinstance(body[group], Mapping)
        }

    def acts(self, body: Json) -> bool:
        """Return whether a request must go to one model, once.

        That is so if a provider would act on it, as by a search, or if it asks for no answer.
        """
        for name in self.acting:
            if body.get(name) is not None:
                return True
        return not all(map(self._is_run_by_caller, body.get("tools") or ()))

    def _is_run_by_caller(self, tool: Any) -> bool:
        if not isinstance(tool, dict):
            return False
        # Some kinds can run on either side, and say on which.
        if "execution" in tool and tool.get("type") not in (None, *self.callers_tools):
            return bool(tool["execution"] == "client")
        return str(tool.get("type") or "custom").startswith(self.callers_tools)

    def state(self, body: Json) -> list[str]:
        """Return the ids and signatures in a request that only one model knows, the newest first."""
        return []

    def may_leave_state(self, body: Json) -> bool:
        """Return whether another model could answer if the one with the request's `state` fails."""
        return False

    def with_defaults(self, body: Json, defaults: Mapping[str, Any]) -> Json:
        """Return the request with these values for the settings that it leaves out."""
        return body | {name: value for name, value in defaults.items() if body.get(name) is None}

    def with_logprobs(self, body: Json) -> Json:
        """Return the request so that it asks for the logprobs that signals need."""
        return body

    def counted(self, body: Json) -> Json:
        """Return the request so that its stream has token counts."""
        return body

    def unstored(self, body: Json) -> Json:
        """Return the request so that its provider stores nothing of it."""
        return body

    # Settings, between the two spellings. Those that neither knows stay as they are.

    def settings(self, native: Mapping[str, Any]) -> Json:
        """Return this protocol's settings in the spelling of chat completions."""
        renamed_fields = {place.partition(".")[0] for place in self.renamed.values()}
        chat = {name: value for name, value in native.items() if name not in renamed_fields}
        # Of two names for one place, the later wins.
        chat_names = {place: name for name, place in self.renamed.items() if place}
        for place, name in chat_names.items():
            group, _, field = place.rpartition(".")
            parent = native.get(group) if group else native
            if isinstance(parent, Mapping) and field in parent:
                chat[name] = parent[field] and self._in_chat(name, parent[field])
        return chat

    def respelt(self, settings: Mapping[str, Any]) -> Json:
        """Return settings in this protocol's spelling. One that is so spelt already wins."""
        native = {name: value for name, value in settings.items() if name not in self.renamed}
        for name, place in self.renamed.items():
            if name not in settings or not place:
                continue
            group, _, field = place.rpartition(".")
            value = settings[name] and self._native(name, settings[name])
            if not group:
                native.setdefault(field, value)
            elif value is not None:
                native[group] = {field: value} | (native.get(group) or {})
        return native

    def _in_chat(self, name: str, value: Any) -> Any:
        """Convert a value of this protocol's to one for the chat setting `name`."""
        return value

    def _native(self, name: str, value: Any) -> Any:
        """Convert the value of the chat setting `name` to one of this protocol's."""
        return value

    @abstractmethod
    def request(self, chat: Mapping[str, Any]) -> Json:
        """Convert a chat request that Regime makes itself, as for a study or a grader."""

    # A reply.

    @abstractmethod
    def completion(self, reply: Any) -> Completion:
        """Return a reply in the form of chat completions. Raises CallError if it is no answer."""

    def is_summary(self, reply: Json) -> bool:
        """Return whether a reply compacts the conversation, so that it is whole without an answer."""
        return False

    def made(self, reply: Json, body: Json) -> list[str]:
        """Return the ids and signatures by which a later request's `state` may refer to a reply."""
        return []

    def stored_at(self, reply: Json, body: Json) -> str | None:
        """Return the path at which the provider keeps a reply, if it does."""
        return None

    def as_asked(self, reply: Json, body: Json) -> Json:
        """Return a reply without the logprobs that the caller did not ask for.

        A reply that needs no change is returned itself, and not copied.
        """
        return reply

    @abstractmethod
    def replay(self, reply: Json, body: Json) -> bytes:
        """Return the stream that would have built a whole reply."""

    @abstractmethod
    def abstention(self, words: str, body: Json, about: Json) -> Json:
        """Make the reply with which the gateway abstains.

        It is a refusal where structured output was asked for, since a client would parse a text.
        `about` has an `id`, the `model` and the `time`.
        """

    def error(self, status: int, code: str, message: str) -> Json:
        """Make the body of an error, in this protocol's shape."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def is_error(self, body: str) -> bool:
        """Return whether this protocol's clients can read a server's error as it is."""
        return body.startswith("{")
