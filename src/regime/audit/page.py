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
from regime.generation.conversations import images
from regime.generation.requests import digest

LOOPBACK = "127.0.0.1"
PORT = 8765
_UNLABELLED = {"label": "", "note": ""}
_NOT_A_LABEL = "not a label for one of these items"


class _Desk:
    """One annotator's items and labels, in one mode. Several tabs may use it at once."""

    def __init__(
        self,
        items: pd.DataFrame,
        folder: Path,
        other_folders: Sequence[Path],
        annotator: str,
        mode: labels.Mode,
        scale: Scale,
        stored_scale: Scale,
    ) -> None:
        self.items = labels.as_items(items)
        self.by_key = self.items.set_index("key")
        self.folder = folder.resolve()
        self.annotator = labels.check_annotator(annotator)
        self.mode = mode
        self._scale = scale
        self._stored_scale = stored_scale
        self._folders = sorted({self.folder, *(other.resolve() for other in other_folders)})
        self._writing = threading.Lock()
        self._history()  # a damaged file is better named before the page opens
        # A tab may outlive its server. It may carry on with the next only if these are the same.
        self.session = digest(
            [str(self.folder), labels.person(self.annotator), mode, scale.question, scale.grades]
        )
        self.attachments: dict[str, Part] = {}  # by digest
        self._laid_out = [
            _laid_out(item, self.attachments) for item in self.items.to_dict("records")
        ]

    def shown_items(self) -> list[dict[str, Any]]:
        """Return the items with their labels so far. One seen in review is no longer shown blind."""
        with self._writing:
            lines = self._history()
        latest = self._latest(lines)
        reviewed = set(lines[lines["mode"] == "review"]["key"])
        shown = [item | latest.get(item["key"], _UNLABELLED) for item in self._laid_out]
        if self.mode != "review":
            return [item for item in shown if item["key"] not in reviewed]
        for item, whole in zip(shown, self.items.to_dict("records"), strict=True):
            item |= {"judge": _judgement(whole, self._scale), "seen": item["key"] in reviewed}
        return shown

    def store(self, sent: dict[str, Any]) -> dict[str, Any]:
        """Store what a tab sent, and return the reply to it.

        `was` is the label and note that the tab knew. To send neither a label nor a note says only
        that review has shown the item.
        """
        with self._writing:
            stored = self._latest(self._history())
            try:
                key = sent["key"]
                before = stored.get(key, _UNLABELLED)
                after = merged(before, _UNLABELLED | sent.get("was", {}), sent)
                label = self._label(key, after)
            except (AttributeError, KeyError, TypeError, ValidationError):
                abort(400, _NOT_A_LABEL)
            if after != stored.get(key):
                labels.append(self.folder, [label])
        return {"saved": True, "before": before, "given": stored | {key: after}}

    def _label(self, key: str, label_and_note: dict[str, str]) -> labels.Label:
        """Build the line to store for an item, and check that its label is on the scale."""
        fields = self.by_key.loc[key, ["id", "answer"]].to_dict() | label_and_note
        fields |= {"key": key, "annotator": self.annotator, "mode": self.mode}
        return labels.Label.model_validate(fields, context=self._scale)

    def _history(self) -> pd.DataFrame:
        lines = labels.history(self._folders, self._stored_scale)
        return labels.by_annotator(lines, self.annotator)

    def _latest(self, lines: pd.DataFrame) -> dict[str, dict[str, str]]:
        """Return each item's last label and note in this mode, by key."""
        lines = lines[lines["mode"] == self.mode].drop_duplicates("key", keep="last")
        return dict(lines.set_index("key")[["label", "note"]].to_dict("index"))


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
    desk = _Desk(items, folder, other_folders, annotator, mode, scale, stored_scale or scale)
    raw = raw.resolve()
    app = _confined_app()

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("label.html")

    @app.get("/items")
    def state() -> dict[str, Any]:
        shown = desk.shown_items()
        return {
            "session": desk.session,
            "annotator": desk.annotator,
            "mode": mode,
            "rubric": rubric,
            "asks": scale.question,
            "grades": [grade._asdict() for grade in scale.grades],
            "next_command": next_command,
            "reopen_command": reopen_command,
            "left_out": len(desk.items) - len(shown),
            "items": shown,
        }

    @app.get("/image/<path:key>")
    def image(key: str) -> Response:
        return send_from_directory(raw, desk.by_key["image"].get(key, ""))

    @app.get("/attachment/<name>")
    def attachment(name: str) -> Response:
        file = desk.attachments.get(name) or abort(404, "no such attachment")
        contents = io.BytesIO(file.data)
        if file.is_passive:  # any other is only offered as a download
            return send_file(contents, file.media)
        saved_as = re.sub(r"[^\w.-]", "_", file.text)
        return send_file(
            contents, "application/octet-stream", as_attachment=True, download_name=saved_as
        )

    @app.post("/label")
    def label() -> dict[str, Any]:
        if request.origin != request.host_url.rstrip("/"):
            abort(403, "labels are taken only from the labelling page")
        sent = request.get_json()
        if not isinstance(sent, dict):
            abort(400, _NOT_A_LABEL)
        if sent.get("session", desk.session) != desk.session:
            abort(
                409,
                f"this tab is from an earlier run, and the server now takes {desk.annotator}'s {mode} "
                f"labels for {desk.folder.name}. Reload to give those, or start the earlier command again",
            )
        return desk.store(sent)

    return app


def _confined_app() -> Flask:
    """Return an app that no other site can use or frame, and whose errors are JSON."""
    app = Flask(__name__)
    # Another site's name pointed at this machine would otherwise count as the page's own origin.
    app.config["TRUSTED_HOSTS"] = [LOOPBACK, "localhost"]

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

    return app


def merged(stored: dict[str, str], was: dict[str, str], sent: dict[str, Any]) -> dict[str, str]:
    """Return the label and note to store, when a tab that last saw `was` has sent a change.

    Another tab may have stored something since. Its note is then kept beside the new one, and its
    label is not replaced by a skip.
    """
    label = sent.get("label", stored["label"])
    if label == SKIP and stored["label"] not in ("", was["label"]):
        label = stored["label"]
    note = sent.get("note", was["note"])
    if note == was["note"]:
        return {"label": label, "note": stored["note"]}
    return {"label": label, "note": labels.joined_notes(stored["note"], note, replaced=was["note"])}


def serve(app: Flask, port: int | None, ready: Callable[[str], None], *, browser: bool) -> None:
    """Serve the page until Ctrl+C, and call `ready` with its address.

    With no `port` it takes the usual one, or any other if a second annotator has that.
    """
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
        address = f"http://{LOOPBACK}:{port}/"
        ready(address)
        if browser:
            webbrowser.open(address)
        server.serve_forever()


def _laid_out(item: dict[str, Any], files: dict[str, Part]) -> dict[str, Any]:
    """Return an item as the page draws it, and add its attachments to `files`."""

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
    """Word what the judge said of an item, for review."""
    label = item["label"]
    if not label:  # a table of the user's own may hold a value that no label has
        value = item.get(scale.name)
        label = "unscored" if pd.isna(value) else f"{scale.name} {value:.3g}"
    return f"The {scale.judge} said: {label}\n{item['claim']}"
