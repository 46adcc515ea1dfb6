"""The two ways in which a request goes wrong."""

from collections.abc import Mapping, Sequence

from aiohttp import web

from regime.models import wire
from regime.models.api import Api
from regime.models.conversation import Json

JSON = "application/json"
# What reading a reply of another shape may raise.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
CONTROLLER = "the controller"  # as the source of a failure
_STATUS_OF_REASON = {"timeout": 504, "http_504": 504, "http_429": 429, "http_529": 529}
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
        self.broke_off = False  # after its first words
        self.kind = ""  # its server's word for the error, if a caller's client can act on that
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
    status = _STATUS_OF_REASON.get(telling.reason, 502)
    headers = {"retry-after": telling.retry_after} if telling.retry_after else {}
    message = f"No model could answer ({'; '.join(map(str, failures))})."
    message += _HINTS.get(telling.reason, "")
    message += f" The refusal: {refusals[-1].message[:500]}" if refusals else ""
    return Refusal(status, telling.reason, message, headers, kind=telling.kind)


def broken_off(failure: Failure) -> "Refusal":
    """What the caller is told of a stream that fails after its first words."""
    message = f"The stream broke off ({failure})."
    if failure.refusal:
        message += f" {failure.refusal.message}"
    whole_failure = explained([failure])
    return Refusal(whole_failure.status, failure.reason, message, kind=whole_failure.kind)


class Refusal(Exception):
    """An error that goes back to the caller, in its protocol's shape.

    `code` is a word for the log. `body` and `kind` are a server's own.
    """

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] = {},
        *,
        body: str = "",
        kind: str = "",
    ) -> None:
        super().__init__(code)
        self.status = status
        self.code = code
        self.message = message
        self.headers = headers
        self.body = body
        self.kind = kind

    def document(self, api: Api) -> Json:
        """Return it in the gateway's own words."""
        return api.error(self.status, self.kind or self.code, self.message)

    def response(self, api: Api, headers: Mapping[str, str] = {}) -> web.Response:
        body = self.body.encode() if api.is_error(self.body) else wire.dumps(self.document(api))
        return web.Response(
            status=self.status,
            body=body,
            headers={"content-type": JSON, **self.headers, **headers},
        )
