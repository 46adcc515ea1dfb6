"""The two ways in which a request goes wrong."""

from collections.abc import Mapping, Sequence

import orjson
from aiohttp import web

JSON = "application/json"
# What reading a reply of another shape may raise.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


class Failure(Exception):
    """One model gave no answer, so another may. `reason` is a word for the log.

    With a `refusal` it blamed the request, in words that the caller may read.
    """

    def __init__(self, source: str, reason: str) -> None:
        super().__init__(f"{source}: {reason}")
        self.reason = reason
        self.retry_after: str | None = None
        self.refusal: Refusal | None = None


def explained(failures: Sequence[Failure]) -> "Refusal":
    """What the caller gets if no model answers: what tells them most about what to do.

    A refusal goes back as it is only if every model refused, since otherwise trying again may work.
    Other words of a server's are never passed on: they may quote our key.
    """
    passing = [failure for failure in failures if not failure.refusal]
    refusals = [failure.refusal for failure in failures if failure.refusal]
    if not passing:
        return refusals[-1]
    telling = next((failure for failure in passing if failure.reason == "http_429"), passing[-1])
    status = {"timeout": 504, "http_429": 429}.get(telling.reason, 502)
    headers = {"retry-after": telling.retry_after} if telling.retry_after else {}
    said = f"No model could answer ({'; '.join(map(str, failures))})."
    said += f" The refusal: {refusals[-1].body[:500].decode(errors='replace')}" if refusals else ""
    return Refusal.of(status, telling.reason, said, headers)


class Refusal(Exception):
    """An error that goes back to the caller."""

    def __init__(self, status: int, code: str, body: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(code)
        self.status, self.code, self.body, self.headers = status, code, body, headers

    @classmethod
    def of(
        cls, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> "Refusal":
        """One of our own, in OpenAI's shape."""
        kind = "invalid_request_error" if status < 500 else "server_error"
        error = {"message": message, "type": kind, "param": None, "code": code}
        body = orjson.dumps({"error": error})
        return cls(status, code, body, {"content-type": JSON, **(headers or {})})

    def response(self, headers: Mapping[str, str] | None = None) -> web.Response:
        return web.Response(
            status=self.status, body=self.body, headers={**self.headers, **(headers or {})}
        )
