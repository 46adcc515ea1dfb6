"""Label Studio's files: the config and the tasks that it takes, and the export that it gives."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import pandas as pd

from regime.audit.scale import SKIP, Scale
from regime.errors import InputError


def config(rubric: str, scale: Scale, *, has_images: bool, has_chats: bool) -> str:
    keys = {grade.label: grade.key for grade in scale.grades}
    keys[SKIP] = next(key for key in "1234567890s" if key not in keys.values())
    chat = '<Header value="Conversation"/><Text name="conversation" value="$conversation"/>'
    lines = [
        *(['<Image name="image" value="$image" maxWidth="480px"/>'] if has_images else []),
        *([chat] if has_chats else []),
        '<Header value="Question"/><Text name="question" value="$question"/>',
        '<Header value="Answer"/><Text name="answer" value="$answer"/>',
        f"<Header value={_literal(scale.question)}/>",
        '<Choices name="label" toName="answer" choice="single" required="true">',
        *(f'  <Choice value={quoteattr(label)} hotkey="{key}"/>' for label, key in keys.items()),
        "</Choices>",
        '<TextArea name="note" toName="answer" maxSubmissions="1" placeholder="Note"/>',
        *(f'<Header size="5" value={_literal(line)}/>' for line in rubric.splitlines() if line),
    ]
    return "<View>\n" + "".join(f"  {line}\n" for line in lines) + "</View>\n"


def tasks(shown: pd.DataFrame) -> str:
    links = [f"/data/local-files/?d={quote(image)}" if image else "" for image in shown["image"]]
    rows = shown.assign(image=links).to_dict("records")
    return json.dumps([{"data": row} for row in rows], indent=2, ensure_ascii=False) + "\n"


def entries(path: Path) -> Iterator[tuple[str, str, str, str, str]]:
    """Where in the file, user, key, label and note: each user's latest, or a blank for a task.

    Label Studio renumbers tasks, so they are known by the key in their data.
    """
    try:
        for number, task in enumerate(json.loads(path.read_bytes()), start=1):
            done = [a for a in task.get("annotations", []) if not a.get("was_cancelled")]
            done.sort(key=lambda annotation: annotation.get("updated_at") or "")
            latest = {_user(annotation) or n: annotation for n, annotation in enumerate(done)}
            for annotation in list(latest.values()) or [{"result": []}]:
                values = {r["from_name"]: r["value"] for r in annotation["result"]}
                label = "".join(values.get("label", {}).get("choices", [])[:1])
                note = " ".join(values.get("note", {}).get("text", []))
                yield f"task {number}", _user(annotation), str(task["data"]["key"]), label, note
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is not a JSON export of Label Studio ({error!r}); there, export as JSON, not JSON-MIN"
        ) from error


def _user(annotation: dict[str, Any]) -> str:
    """Their number. An export holds that alone, or their whole record."""
    user = annotation.get("completed_by")
    return str((user["id"] if isinstance(user, dict) else user) or "")


def _literal(text: str) -> str:
    """Label Studio would take a plain dollar sign for a variable."""
    return quoteattr(text.replace("$", "＄"))
