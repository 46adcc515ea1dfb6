"""Requests that need no answer from a model: a count of tokens, or something that a provider has stored.

Each goes to the model that holds what it is about, or else to the baseline.
"""

from aiohttp import web

from regime.gateway import asking, placement
from regime.gateway.failures import JSON
from regime.gateway.state import State
from regime.models.api import Api
from regime.models.conversation import Json

_ID = "[A-Za-z0-9_][A-Za-z0-9_=+:.-]*"  # never a step up the path
_NAME = f"{{name:{_ID}}}"
STORED = (
    f"/responses/{_NAME}",
    f"/responses/{_NAME}/input_items",
    f"/conversations/{_NAME}",
    f"/conversations/{_NAME}/items",
    f"/conversations/{_NAME}/items/{{item:{_ID}}}",
)


async def count(state: State, request: web.Request, api: Api, raw: bytes) -> web.Response:
    """Have a request's tokens counted by the model that it names, or that holds its state.

    Any other request is counted by its route's safest model, usually the baseline.
    """
    asked = asking.read(api, raw, request)
    if route := state.routes.get(asked.body["model"]):
        holder = await state.holder(asked.state) if asked.state else None
        action = holder or route.safest
    else:
        action = state.action_named(asked.body["model"])
    upstream = state.upstreams[action]
    body = asked.body | {"model": upstream.name}
    return _response(await upstream.pass_on(api, "POST", _path(request), body, asked.headers))


async def create_conversation(
    state: State, request: web.Request, api: Api, raw: bytes
) -> web.Response:
    return _response(await placement.create(state, _body(raw)))


async def stored(state: State, request: web.Request, api: Api, raw: bytes) -> web.Response:
    """Forward a request about a stored response or conversation to the provider that has it."""
    name = request.match_info["name"]
    path = _path(request)
    if path.startswith(placement.PATH):
        present_name, holder = await placement.located(state, name)
        path = path.replace(f"{placement.PATH}/{name}", f"{placement.PATH}/{present_name}", 1)
    else:
        holder = await state.holder([name])
    upstream = state.upstreams[holder or state.first.safest]
    return _response(await upstream.pass_on(api, request.method, path, _body(raw)))


def _body(raw: bytes) -> Json | None:
    return asking.json_object(raw) if raw else None


def _path(request: web.Request) -> str:
    return request.rel_url.raw_path_qs.removeprefix("/v1")


def _response(body: bytes) -> web.Response:
    return web.Response(body=body, content_type=JSON)
