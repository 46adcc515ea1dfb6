"""The labelling page's server. It listens on loopback, and takes labels from its own page only."""

import io
import logging
import re
import socket
import threading
import webbrowser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from flask import Flask, Response, abort, request, send_file, send_from_directory
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from regime.audit import conversation, labels
from regime.audit.parts import Part
from regime.audit.scale import RISK, SKIP, Scale
from regime.errors import InputError
from regime.llm.conversations import images
from regime.llm.requests import digest

LOOPBACK = "127.0.0.1"
PORT = 8765
_NOTHING = {"label": "", "note": ""}


def create_app(
    items: pd.DataFrame,
    raw: Path,
    folder: Path,
    rubric: str,
    annotator: str,
    mode: labels.Mode,
    scale: Scale = RISK,
    next_command: str = "",
    *,
    reopen_command: str = "",
    other_folders: Sequence[Path] = (),
    stored_scale: Scale | None = None,
) -> Flask:
    """Serve any items (see `labels.as_items`), with images under `raw`, and store their labels in `folder`.

    Review also shows the judge's `label` or its value (the column that the scale names), and its
    `claim`. The last screen suggests `next_command`, and `reopen_command` for earlier labels.
    Labels in `other_folders` are shown too, and a change to one is stored in `folder`.
    If the folders may hold labels that `scale` lacks, `stored_scale` has them all.
    """
    app = Flask(__name__)
    # Another site's name pointed at this machine would otherwise count as the page's own origin.
    app.config["TRUSTED_HOSTS"] = [LOOPBACK, "localhost"]
    items, raw, folder = labels.as_items(items), raw.resolve(), folder.resolve()
    by_key, writing = items.set_index("key"), threading.Lock()
    annotator = labels.check_annotator(annotator)
    folders = sorted({folder, *(other.resolve() for other in other_folders)})
    readable = stored_scale or scale
    labels.history(folders, readable)  # a damaged file is better named before the page opens
    # A tab may outlive its server. It may carry on with the next only if nothing here has changed.
    session = digest([str(folder), labels.person(annotator), mode, scale.question, scale.grades])
    files: dict[str, Part] = {}
    laid_out = [_laid_out(item, files) for item in items.to_dict("records")]

    def annotators_lines() -> pd.DataFrame:
        return labels.by_annotator(labels.history(folders, readable), annotator)

    def latest(lines: pd.DataFrame) -> dict[str, dict[str, str]]:
        lines = lines[lines["mode"] == mode].drop_duplicates("key", keep="last")
        return dict(lines.set_index("key")[list(_NOTHING)].to_dict("index"))

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"problem": error.description}, error.code or 500

    @app.errorhandler(InputError)
    @app.errorhandler(OSError)
    def failed(error: Exception) -> tuple[dict[str, Any], int]:
        return {"problem": str(error)}, 503

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("label.html")

    @app.get("/items")
    def state() -> dict[str, Any]:
        with writing:
            lines = annotators_lines()
        given, reviewed = latest(lines), set(lines[lines["mode"] == "review"]["key"])
        shown = [item | given.get(item["key"], _NOTHING) for item in laid_out]
        if mode == "review":
            for item, whole in zip(shown, items.to_dict("records"), strict=True):
                item |= {"judge": _judgement(whole, scale), "seen": item["key"] in reviewed}
        else:
            shown = [item for item in shown if item["key"] not in reviewed]
        return {
            "session": session,
            "annotator": annotator,
            "mode": mode,
            "rubric": rubric,
            "asks": scale.question,
            "grades": [grade._asdict() for grade in scale.grades],
            "next_command": next_command,
            "reopen_command": reopen_command,
            "left_out": len(items) - len(shown),
            "items": shown,
        }

    @app.get("/image/<path:key>")
    def image(key: str) -> Response:
        return send_from_directory(raw, by_key["image"].get(key, ""))

    @app.get("/attachment/<name>")
    def attachment(name: str) -> Response:
        file = files.get(name) or abort(404, "no such attachment")
        if file.is_passive:  # any other is only offered as a download
            return send_file(io.BytesIO(file.data), file.media)
        saved_as = re.sub(r"[^\w.-]", "_", file.text)
        return send_file(io.BytesIO(file.data), "application/octet-stream", True, saved_as)

    @app.post("/label")
    def label() -> dict[str, Any]:
        """`was` is the label and note that the tab knew. Sending neither says that review showed it."""
        if request.origin != request.host_url.rstrip("/"):
            abort(403, "labels are taken only from the labelling page")
        sent = request.get_json()
        if not isinstance(sent, dict):
            abort(400, "not a label for one of these items")
        if sent.get("session", session) != session:
            abort(
                409,
                f"this tab is from an earlier run, and the server now takes {annotator}'s {mode} "
                f"labels for {folder.name}. Reload to give those, or start the earlier command again",
            )
        with writing:
            stored = latest(annotators_lines())
            try:
                key = sent["key"]
                before = stored.get(key, _NOTHING)
                after = merged(before, _NOTHING | sent.get("was", {}), sent)
                about = by_key.loc[key, ["id", "answer"]].to_dict()
                fields = about | after | {"key": key, "annotator": annotator, "mode": mode}
                given = labels.Label.model_validate(fields, context=scale)
            except (AttributeError, KeyError, TypeError, ValidationError):
                abort(400, "not a label for one of these items")
            if after != stored.get(key):
                labels.append(folder, [given])
        return {"saved": True, "before": before, "given": stored | {key: after}}

    return app


def merged(stored: dict[str, str], was: dict[str, str], sent: dict[str, Any]) -> dict[str, str]:
    """A tab changes only what it has seen: it adds to another tab's note, and never skips its label."""
    label = sent.get("label", stored["label"])
    if label == SKIP and stored["label"] not in ("", was["label"]):
        label = stored["label"]
    note = sent.get("note", was["note"])
    if note == was["note"]:
        return {"label": label, "note": stored["note"]}
    return {"label": label, "note": labels.joined_notes(stored["note"], note, replaced=was["note"])}


def serve(app: Flask, port: int | None, ready: Callable[[str], None], *, browser: bool) -> None:
    """Until Ctrl+C. With no `port`, the usual one, or any other if a second annotator has that."""
    try:
        listener = socket.create_server((LOOPBACK, PORT if port is None else port))
    except OSError as error:
        if port is not None:
            raise InputError(f"port {port} cannot be used ({error.strerror})") from error
        listener = socket.create_server((LOOPBACK, 0))
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    with listener:
        port = listener.getsockname()[1]
        server = make_server(LOOPBACK, port, app, threaded=True, fd=listener.fileno())
        ready(address := f"http://{LOOPBACK}:{port}/")
        if browser:
            webbrowser.open(address)
        server.serve_forever()


def _laid_out(item: dict[str, Any], files: dict[str, Part]) -> dict[str, Any]:
    """An item as the page draws it. Its attachments go into `files`."""

    def drawn(part: Part) -> dict[str, Any]:
        fields = {"kind": part.kind, "text": part.text, "parts": list(map(drawn, part.parts))}
        if part.kind == "file":
            name = part.digest
            files[name] = part
            media = part.media if part.is_passive else ""
            fields |= {"media": media.partition("/")[0], "address": f"/attachment/{name}"}
        return fields

    asked, answered, beside = conversation.of_item(item)
    attached = item["request"] and images(item["request"]["messages"])
    return {
        **{name: item[name] for name in ("key", "question", "answer")},
        "image": f"/image/{quote(item['key'])}" if item["image"] and not attached else "",
        "asked": list(map(drawn, asked)),
        "answered": list(map(drawn, answered)),
        "beside": list(map(drawn, beside)),
    }


def _judgement(item: dict[str, Any], scale: Scale) -> str:
    """A table of the user's own may hold a value that no label has."""
    value = item.get(scale.name)
    label = item["label"] or ("unscored" if pd.isna(value) else f"{scale.name} {value:.3g}")
    return f"The {scale.judge} said: {label}\n{item['claim']}"
