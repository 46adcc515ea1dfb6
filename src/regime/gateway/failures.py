"""The two ways in which a request goes wrong."""

from collections.abc import Mapping, Sequence

import orjson
from aiohttp import web

from regime.models.api import Api

JSON = "application/json"
# What reading a reply of another shape may raise.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
CONTROLLER = "the controller"  # as the source of a failure
_HINTS = {
    "http_401": " That model's server refuses the gateway's key for it.",
    "http_404": " That model's server does not know its name, or does not speak this request's protocol.",
}


class Failure(Exception):
    """One model gave no answer, so another may. `reason` is a word for the log.

    With a `refusal` it blamed the request, in words that the caller may read.
    """

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(f"{source}: {reason}")
        self.source, self.reason = source, reason
        self.retry_after: str | None = None
        self.refusal: Refusal | None = None
        self.never_began = source == CONTROLLER or reason == "resting"  # surely


def explained(failures: Sequence[Failure]) -> "Refusal":
    """What the caller gets if no model answers: what tells them most about what to do.

    A refusal goes back as it is only if every model refused, since otherwise trying again may work.
    Other words of a server's are never passed on: they may quote our key.
    """
    models = [failure for failure in failures if failure.source != CONTROLLER] or failures
    passing = [failure for failure in models if not failure.refusal]
    refusals = [failure.refusal for failure in failures if failure.refusal]
    if not passing:
        return refusals[-1]
    telling = next((failure for failure in passing if failure.reason == "http_429"), passing[-1])
    status = {"timeout": 504, "http_429": 429, "http_529": 529}.get(telling.reason, 502)
    headers = {"retry-after": telling.retry_after} if telling.retry_after else {}
    said = f"No model could answer ({'; '.join(map(str, failures))})."
    said += _HINTS.get(telling.reason, "")
    said += f" The refusal: {refusals[-1].message[:500]}" if refusals else ""
    return Refusal(status, telling.reason, said, headers)


class Refusal(Exception):
    """An error that goes back to the caller, in its protocol's shape. `body` is a server's own."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] = {}, body: str = ""
    ) -> None:
        super().__init__(code)
        self.status, self.code, self.message = status, code, message
        self.headers, self.body = headers, body

    def response(self, api: Api, headers: Mapping[str, str] = {}) -> web.Response:
        own = orjson.dumps(api.error(self.status, self.code, self.message))
        return web.Response(
            status=self.status,
            body=self.body.encode() if api.is_error(self.body) else own,
            headers={"content-type": JSON, **self.headers, **headers},
        )
