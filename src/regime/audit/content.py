"""A message's content as parts: its texts, documents and attachments.

An attachment that the request holds is shown. One elsewhere is never fetched for the reader.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from regime.audit.parts import Part, pretty, prose, remaining, section
from regime.models.conversation import REASONING, Json

_DATA_URL = re.compile(r"data:([^;,]*)(;[^,]*|),(.*)", re.S)
_WEB_URL = re.compile("https?://", re.I)
_ATTACHMENTS = ("file", "input_audio", "input_video")  # and any type that ends in `_url`


def content_parts(content: Any) -> Iterator[Part]:
    """Lay out a message's `content`, which is a text, one block or a list of blocks."""
    if not content:
        return
    blocks = content if isinstance(content, list) else [content]
    for block in blocks:
        if isinstance(block, Mapping):
            yield from _block(dict(block))
        else:
            yield from prose(str(block))


def _block(block: Json) -> Iterator[Part]:
    """Lay out one block of content by its type. Reasoning is left out; an unknown type is JSON."""
    kind = str(block.get("type", ""))
    if kind in REASONING:
        return
    if kind == "refusal":
        yield section("Refuses", *prose(str(block.get("refusal"))), *remaining(block, "refusal"))
    elif isinstance(block.get("text"), str):
        yield from prose(block["text"])
        yield from remaining(block, "text")
    elif kind in ("document", "image") and isinstance(block.get("source"), Mapping):
        yield _sourced(block, kind)
    elif kind == "search_result":
        passages = content_parts(block.get("content"))
        yield section("Search result", *remaining(block, "content"), *passages)
    elif kind in _ATTACHMENTS or kind.endswith("_url"):
        yield from _attachment(block, kind)
    else:
        yield Part("code", pretty(block))


def _sourced(block: Json, kind: str) -> Part:
    """Lay out a document or an image of the Messages protocol, whose data is in `source`."""
    source = block["source"]
    name = str(block.get("title") or kind)
    if source.get("type") == "text":
        body = [*prose(source["data"]), *remaining(source, "data", "media_type")]
    elif source.get("type") == "content":
        body = [*content_parts(source["content"]), *remaining(source, "content")]
    elif source.get("type") == "base64":
        address = f"data:{source.get('media_type')};base64,{source['data']}"
        body = [_at_address(name, address), *remaining(source, "data", "media_type")]
    elif source.get("type") == "url":
        body = [_at_address(name, source["url"]), *remaining(source, "url")]
    else:
        body = [Part("remark", "The request only names it."), *remaining(source)]
    return section(f"Attached {name}", *remaining(block, "source", "title"), *body)


def _attachment(block: Json, kind: str) -> Iterator[Part]:
    """Lay out an attachment of chat completions, whose fields lie under the name of its type."""
    fields = block.get(kind)
    if not isinstance(fields, Mapping):
        fields = {"url": fields}
    name = str(fields.get("filename") or kind.removesuffix("_url").removeprefix("input_"))
    holder = next((key for key in ("data", "file_data", "url", "file_url") if fields.get(key)), "")
    address = str(fields.get(holder, ""))
    shown = ["filename", holder]
    if holder == "data":
        address = f"data:{kind.removeprefix('input_')}/{fields.get('format')};base64,{address}"
        shown.append("format")
    elif holder == "file_data" and not (_DATA_URL.match(address) or _WEB_URL.match(address)):
        address = f"data:application/octet-stream;base64,{address}"
    yield _at_address(name, address)
    yield from remaining(fields, *shown)
    yield from remaining(block, kind)


def _at_address(name: str, address: str) -> Part:
    """Lay out an attachment: a link if it is on the web, and its contents if the URL holds them."""
    if _WEB_URL.match(address):
        return section(f"Attached {name}, kept elsewhere", Part("link", address))
    data_url = _DATA_URL.fullmatch(address)
    if not data_url:
        return section(f"Attached {name}, which the request only names", *prose(address))
    media, parameters, encoded = data_url.groups()
    try:
        data = base64.b64decode(encoded) if "base64" in parameters else unquote_to_bytes(encoded)
    except ValueError:
        return Part("remark", f"Attached {name}, which is damaged.")
    if media.startswith("text/") or media == "application/json":
        return section(f"Attached {name}", Part("code", data.decode(errors="replace")))
    return Part("file", name, media=media.lower(), data=data)
