"""The lines of the gateway's log. docs/gateway.md says what each field means."""

from typing import Any, Literal, NotRequired, TypedDict

Route = Literal["controller", "session", "direct"]


class Call(TypedDict):
    action: str
    model: str | None  # as the upstream reported it
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None  # dollars; None where the upstream gave no token counts
    seconds: float
    error: str | None
    background: NotRequired[bool]
    answer: NotRequired[str]
    reply: NotRequired[dict[str, Any]]  # its choice, where that says more than the answer


class _Served(TypedDict):
    """What a sample repeats from its request, so that it can be read alone."""

    id: str
    time: float
    controller: str
    session: str | None
    route: Route
    action: str | None
    fallback: str | None
    cost: float
    sample_rate: float
    signals: dict[str, Any]
    calls: list[Call]
    prompt: NotRequired[dict[str, Any]]


class Request(_Served):
    kind: Literal["request"]
    sampled: bool
    stream: bool
    status: int
    error: str | None
    seconds: float


class Sample(_Served):
    kind: Literal["sample"]
    skipped: str | None
    background_cost: float


class Feedback(TypedDict):
    kind: Literal["feedback"]
    time: float
    id: str
    action: str | None
    correct: float


class Lost(TypedDict):
    kind: Literal["lost"]
    time: float
    records: int


Record = Request | Sample | Feedback | Lost


def bill(calls: list[Call]) -> float:
    """Dollars, for the calls whose cost is known."""
    return sum((call["cost"] or 0.0 for call in calls), 0.0)
