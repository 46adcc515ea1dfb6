"""At which provider each `conversation` of Responses lives.

A client creates one without naming a model, so the gateway cannot tell whose it will be. Its first
turn tells. If that route's baseline has another provider, the conversation moves there, and its
caller goes on using the id that it has.
"""

from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, urlencode

from regime.gateway.asking import Asked
from regime.gateway.failures import MISSHAPEN, Refusal
from regime.gateway.sessions import digest
from regime.gateway.state import State
from regime.gateway.upstream import Upstream
from regime.models import wire
from regime.models.apis import RESPONSES
from regime.models.conversation import Json

PATH = "/conversations"
_ITEMS_A_CALL = 20  # that OpenAI lets one add
_MOST_PAGES = 100
_NOT_SPOKEN = (404, 405)
_PROVIDERS_FIELDS = ("id", "status")  # of a stored item


async def create(state: State, body: Json | None) -> bytes:
    """Create a conversation, and note at which model. Returns the provider's reply.

    Each route's safest model is tried in turn, until one's provider supports conversations.
    """
    *earlier, last = dict.fromkeys(route.safest for route in state.routes.values())
    for model in earlier:
        try:
            return await _create_at(state, model, body)
        except Refusal as refusal:
            if refusal.status not in _NOT_SPOKEN:
                raise
    return await _create_at(state, last, body)


async def located(state: State, name: str) -> tuple[str, str | None]:
    """Return a conversation's id at its provider, and the model that holds it if that is known."""
    creator = await _creator(state, name)
    if creator:
        name = await state.holders.find([_settled_key(name)]) or name
    return name, await state.holder([name]) or creator


async def settled(state: State, asked: Asked) -> Asked:
    """Return the request with the id that its conversation has at the answering provider.

    On its first turn, the conversation is moved there if it was created at another provider.
    """
    conversation = asked.body["conversation"]
    name = str(conversation.get("id") if isinstance(conversation, dict) else conversation)
    creator = await _creator(state, name)
    if not creator:
        return asked
    present_name = await state.holders.find([_settled_key(name)])
    if not present_name:
        route = state.routes.get(asked.body["model"])
        model = route.safest if route else state.action_named(asked.body["model"])
        present_name = name
        if state.upstreams[model].account != state.upstreams[creator].account:
            present_name = await _move(state, name, creator, model)
    # Written at each turn, so that they last as long as the conversation goes on.
    state.holders.add([_created_key(name)], creator)
    state.holders.add([_settled_key(name)], present_name)
    renamed = [present_name if held == name else held for held in asked.state]
    return replace(asked, body=asked.body | {"conversation": present_name}, state=renamed)


async def _create_at(state: State, model: str, body: Json | None) -> bytes:
    created = await state.upstreams[model].pass_on(RESPONSES, "POST", PATH, body)
    with suppress(*MISSHAPEN):  # its caller will find it as unreadable as we do
        state.holders.add([_created_key(wire.loads(created)["id"])], model)
    await state.publish(conversations=False)
    return created


async def _creator(state: State, name: str) -> str | None:
    """Return the model at which a conversation was created.

    Returns None if that is unknown, or if all models share one account, so that nothing can move.
    """
    if len({upstream.account for upstream in state.upstreams.values()}) == 1:
        return None
    creator = await state.holders.find([_created_key(name)])
    return creator if creator in state.upstreams else None


async def _move(state: State, name: str, creator: str, model: str) -> str:
    """Copy a conversation to a model's provider, delete the original, and return the new id."""
    origin = state.upstreams[creator]
    target = state.upstreams[model]
    try:
        metadata = (await _call(origin, "GET", _path(name))).get("metadata")
        items = await _items(origin, name)
        copy = await _call(target, "POST", PATH, {"metadata": metadata} if metadata else {})
        new_name = str(copy["id"])
        for start in range(0, len(items), _ITEMS_A_CALL):
            some_items = items[start : start + _ITEMS_A_CALL]
            await _call(target, "POST", f"{_path(new_name)}/items", {"items": some_items})
    except MISSHAPEN as error:
        message = f"The conversation could not be moved from {creator} to {model}."
        raise Refusal(502, "broken_reply", message) from error
    state.holders.add([digest(new_name)], model)
    state.discard(creator, RESPONSES, _path(name))
    return new_name


async def _items(upstream: Upstream, name: str) -> list[Json]:
    """Fetch all of a conversation's items, oldest first, without the provider's own fields."""
    items: list[Json] = []
    query = {"order": "asc", "limit": "100", "include[]": "message.input_image.image_url"}
    for _ in range(_MOST_PAGES):
        page = await _call(upstream, "GET", f"{_path(name)}/items?{urlencode(query)}")
        for item in page.get("data") or ():
            items.append(
                {key: value for key, value in item.items() if key not in _PROVIDERS_FIELDS}
            )
        if not page.get("has_more"):
            return items
        query["after"] = page["last_id"]
    raise ValueError("its items never end")


async def _call(upstream: Upstream, method: str, path: str, body: Json | None = None) -> Json:
    document: Json = wire.loads(await upstream.pass_on(RESPONSES, method, path, body))
    return document


def _path(name: str) -> str:
    return f"{PATH}/{quote(name, safe='')}"


def _created_key(name: str) -> str:
    """Return the key under which `Holders` keeps the model that created a conversation."""
    return digest("created", name)


def _settled_key(name: str) -> str:
    """Return the key under which `Holders` keeps a conversation's id at its present provider."""
    return digest("settled", name)
