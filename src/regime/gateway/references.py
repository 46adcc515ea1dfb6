"""Responses' `item_reference`, by which a client names an earlier item that its provider has stored."""

from collections.abc import Iterable
from dataclasses import replace

from regime.gateway.asking import Asked
from regime.models.conversation import Json
from regime.runtime.endpoints import ModelEntry

_MESSAGE = "msg_"  # as the id of a plain answer begins


def freed(asked: Asked, holder: ModelEntry, models: Iterable[ModelEntry]) -> Asked:
    """Return the request with its `state` cleared, if it only refers to answers that all can read.

    All these models can read a stored answer if they share the `holder`'s account at its provider.
    Reasoning belongs to one model, so a request that builds on any is returned as it is.
    """
    if not all(_account(model) == _account(holder) for model in models):
        return asked
    items = _items(asked.body)
    others = [item for item in items if not _names_an_answer(item)]
    if len(others) == len(items) or asked.api.state(asked.body | {"input": others}):
        return asked
    return replace(asked, state=())


def since_the_last_reference(body: Json) -> Json:
    """Return the request with only the items that follow its last reference."""
    items = _items(body)
    references = [index for index, item in enumerate(items) if _is_reference(item)]
    if not references:
        return body
    return body | {"input": items[references[-1] + 1 :]}


def _items(body: Json) -> list[Json]:
    items = body.get("input")
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or not (item.get("type") or "role" in item)


def _names_an_answer(item: Json) -> bool:
    return _is_reference(item) and str(item.get("id")).startswith(_MESSAGE)


def _account(model: ModelEntry) -> tuple[str | None, str | None]:
    return model.base_url, model.api_key_env
