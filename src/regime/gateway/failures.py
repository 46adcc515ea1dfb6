"""The two ways in which a request goes wrong: one model fails, or the caller gets an error."""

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
_QUOTED_CHARACTERS = 500  # of a refusal, within another error
_HINTS = {
    "http_401": " That model's server refuses the gateway's key for it.",
    "http_404": " That model's server does not know its name, or does not speak this request's protocol.",
}


class Failure(Exception):
    """One model gave no answer, or the controller could not choose, so another model may try.

    `reason` is a word for the log. `refusal` is set if the server blamed the request, in words that
    the caller may read.
    """

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(f"{source}: {reason}")
        self.source = source
        self.reason = reason
        self.retry_after: str | None = None
        self.refusal: Refusal | None = None
        self.broke_off = False  # after its first words
        self.kind = ""  # its server's word for the error, if a caller's client can act on that
        self.never_began = (
            source == CONTROLLER or reason == "resting"
        )  # surely no model did any work


def explained(failures: Sequence[Failure]) -> "Refusal":
    """Return the error for a request that no model answered: the one that tells its caller most.

    A refusal goes back as it is only if every model refused, since otherwise trying again may work.
    Other words of a server's are never passed on: they may quote our key.
    """
    of_models = [failure for failure in failures if failure.source != CONTROLLER] or failures
    outages = [failure for failure in of_models if not failure.refusal]
    refusals = [failure.refusal for failure in failures if failure.refusal]
    if not outages:
        return refusals[-1]
    rate_limits = [failure for failure in outages if failure.reason == "http_429"]
    shown = rate_limits[0] if rate_limits else outages[-1]
    status = _STATUS_OF_REASON.get(shown.reason, 502)
    headers = {"retry-after": shown.retry_after} if shown.retry_after else {}
    message = f"No model could answer ({'; '.join(map(str, failures))})."
    message += _HINTS.get(shown.reason, "")
    if refusals:
        message += f" The refusal: {refusals[-1].message[:_QUOTED_CHARACTERS]}"
    return Refusal(status, shown.reason, message, headers, kind=shown.kind)


def broken_off(failure: Failure) -> "Refusal":
    """Return the error for a stream that fails after its first words."""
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
        """Return the error's JSON body in a protocol's shape, from `message` and not `body`."""
        return api.error(self.status, self.kind or self.code, self.message)

    def response(self, api: Api, headers: Mapping[str, str] = {}) -> web.Response:
        """Return it as a whole response, with the server's own body if a client can read that."""
        body = self.body.encode() if api.is_error(self.body) else wire.dumps(self.document(api))
        return web.Response(
            status=self.status,
            body=body,
            headers={"content-type": JSON, **self.headers, **headers},
        )
