"""The labelling page's server. It listens on loopback, and takes labels from its own page only."""

import threading
from pathlib import Path
from typing import Any

import pandas as pd
from flask import Flask, Response, abort, request, send_from_directory
from pydantic import ValidationError

from regime.audit import labels

LOOPBACK = "127.0.0.1"
_BLIND = ["key", "question", "answer", "image"]


def create_app(
    items: pd.DataFrame, raw: Path, folder: Path, rubric: str, annotator: str, mode: labels.Mode
) -> Flask:
    app = Flask(__name__)
    # Another site's name pointed at this machine would otherwise count as the page's own origin.
    app.config["TRUSTED_HOSTS"] = [LOOPBACK, "localhost"]
    by_key, writing = items.set_index("key"), threading.Lock()
    labels.check_annotator(annotator)

    @app.after_request
    def confine(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("label.html")

    @app.get("/items")
    def state() -> dict[str, Any]:
        given = labels.current(folder)
        own = given[(given["annotator"] == annotator) & (given["mode"] == mode)].set_index("key")
        shown = items[_BLIND].join(own[["label", "note"]], on="key").fillna("")
        shown["image"] = [
            f"/image/{key}" if image else ""
            for key, image in zip(items["key"], items["image"], strict=True)
        ]
        if mode == "review":
            shown = shown.assign(claim=items["claim"], judge=items["label"].replace("", "unscored"))
        return {
            "annotator": annotator,
            "mode": mode,
            "rubric": rubric,
            "items": shown.to_dict("records"),
        }

    @app.get("/image/<key>")
    def image(key: str) -> Response:
        return send_from_directory(raw, by_key["image"].get(key, ""))

    @app.post("/label")
    def label() -> dict[str, Any]:
        if request.origin != request.host_url.rstrip("/"):
            abort(403, "labels are taken only from the labelling page")
        sent = request.get_json()
        try:
            about = by_key.loc[sent["key"], ["id", "answer"]].to_dict()
            fields = {name: sent[name] for name in ("key", "label", "note")}
            given = labels.Label(annotator=annotator, mode=mode, **about, **fields)
        except (KeyError, TypeError, ValidationError):
            abort(400, "not a label for one of these items")
        with writing:
            labels.append(folder, [given])
        return {"saved": True}

    return app
