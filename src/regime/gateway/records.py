"""The lines of the gateway's log, as they are written and as they are checked on reading.

docs/reference/log.md says what each field means.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict  # pydantic takes the standard one only from Python 3.12

RoutedBy = Literal["controller", "session", "direct"]
Held = Literal["lapsed", "pinned", "over_budget"]
Amount = Annotated[float, Field(ge=0, le=1e10)]  # dollars, tokens, or seconds
Share = Annotated[float, Field(ge=0, le=1)]
HUNG_UP = 499  # nginx's status for it


class Call(TypedDict):
    """One call to a model."""

    action: str
    model: str | None  # as the upstream reported it
    input_tokens: Amount | None
    output_tokens: Amount | None
    cost: Amount | None  # dollars; None where the upstream gave no token counts
    seconds: float
    error: str | None
    price: NotRequired[list[float] | None]  # at the time
    cached: NotRequired[dict[str, int]]  # of the input tokens, by the names in `replies.CACHED`
    background: NotRequired[bool]
    broke_off: NotRequired[bool]  # a stream that failed, or gave no answer, after its first words
    answer: NotRequired[str]
    reply: NotRequired[dict[str, Any]]  # its choice, where that says more than the answer


class _Prompt(TypedDict):
    """What is read of a request, which is kept whole, in the form of chat completions."""

    messages: list[dict[str, Any]]


class _Served(TypedDict):
    """What a sample repeats from its request, so that it can be read alone."""

    id: str
    time: Amount
    controller: str
    session: str | None
    route: RoutedBy
    action: str | None
    fallback: str | None
    cost: Amount
    sample_rate: Share
    signals: dict[Any, Any]
    calls: list[Call]
    prompt: NotRequired[_Prompt]
    # Of a later turn of a conversation.
    opening: NotRequired[str]  # the id of its first request
    turn: NotRequired[Annotated[int, Field(ge=1, le=10**9)]]  # the requests of it that came before
    age: NotRequired[Amount]  # seconds since it opened
    history_tokens: NotRequired[Amount]  # the input of the turn before, which a cache could hold
    moved: NotRequired[bool]  # another model answered the turn before
    api: NotRequired[str]  # the caller's protocol, unless it is chat
    name: NotRequired[str]  # the route's, unless it is `regime`


class TaskDraw(TypedDict):
    """Made at a task's first request, and repeated on each."""

    id: str  # of that request
    began: Amount
    segment: str
    baseline: str
    model: str
    chances: dict[str, Share]  # of each model
    reading: dict[str, Share]  # the chance that its transcript is kept, on each model
    read: bool


class TaskStep(TypedDict):
    """Of a task's request that was answered."""

    opens: bool  # no request of the task had been answered before
    calls_a_tool: bool
    # If the task is read: what is new in the request, and then the answer.
    messages: NotRequired[list[dict[str, Any]]]
    tools: NotRequired[list[Any]]


class Request(_Served):
    """The line for a caller's request."""

    kind: Literal["request"]
    sampled: bool
    piloted: NotRequired[bool]
    held: NotRequired[Held]  # why the route's own controller, or its pilot's, did not serve
    state: NotRequired[bool]  # it builds on what one model has
    beyond_scope: NotRequired[bool]  # later than a pilot has tested, so it went to the baseline
    task: NotRequired[TaskDraw]
    step: NotRequired[TaskStep]
    stream: bool
    status: int
    error: str | None
    seconds: float


class Sample(_Served):
    """The line for a sampled request, with a call for each model that was run on it."""

    kind: Literal["sample"]
    skipped: str | None
    background_cost: Amount
    # Under a pilot: the models that it ordered, each with a hash of its entry.
    run: NotRequired[dict[str, str]]
    tied: NotRequired[bool]  # it brought a tool's result
    error: NotRequired[str | None]  # the request's, if its caller got no whole answer
    seconds: NotRequired[float]  # that its caller waited


class Feedback(TypedDict):
    """The line for a caller's grade."""

    kind: Literal["feedback"]
    time: Amount
    id: str  # of a request; or a task's `session`, as the log has it
    action: str | None
    correct: Share


class Lost(TypedDict):
    """The line that says how many records before it could not be written."""

    kind: Literal["lost"]
    time: Amount
    records: int


Record = Request | Sample | Feedback | Lost


def usage_of(call: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's tokens, in the form that `ModelEntry.cost` prices."""
    return {
        "prompt_tokens": call["input_tokens"],
        "completion_tokens": call["output_tokens"] or 0,
        "prompt_tokens_details": call.get("cached", {}),
    }


def choice_of(call: Mapping[str, Any]) -> dict[str, Any]:
    """Return the whole reply of a call that has an `answer`, as a choice of chat completions."""
    choice: dict[str, Any] = call.get("reply") or {"message": {"content": call["answer"]}}
    return choice


def bill(calls: list[Call]) -> float:
    """Add up, in dollars, the calls whose cost is known."""
    return sum((call["cost"] or 0.0 for call in calls), 0.0)
