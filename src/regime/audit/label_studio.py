"""Label Studio's files: the config and the tasks that it takes, and the export that it gives."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import pandas as pd

from regime.audit.scale import SKIP, Scale
from regime.errors import InputError


class FileEntry(NamedTuple):
    """What someone wrote about one item, in a sheet or in Label Studio. It is not yet checked."""

    where: str  # in the file, for messages
    user: str  # Label Studio's number for them; empty in a sheet
    key: str
    label: str
    note: str


def config(rubric: str, scale: Scale, *, has_images: bool, has_chats: bool) -> str:
    """Return the XML of a project's labelling interface."""
    hotkeys = {grade.label: grade.key for grade in scale.grades}
    hotkeys[SKIP] = next(key for key in "1234567890s" if key not in hotkeys.values())
    lines = []
    if has_images:
        lines.append('<Image name="image" value="$image" maxWidth="480px"/>')
    if has_chats:
        lines.append(
            '<Header value="Conversation"/><Text name="conversation" value="$conversation"/>'
        )
    lines += [
        '<Header value="Question"/><Text name="question" value="$question"/>',
        '<Header value="Answer"/><Text name="answer" value="$answer"/>',
        f"<Header value={_literal(scale.question)}/>",
        '<Choices name="label" toName="answer" choice="single" required="true">',
        *(f'  <Choice value={quoteattr(label)} hotkey="{key}"/>' for label, key in hotkeys.items()),
        "</Choices>",
        '<TextArea name="note" toName="answer" maxSubmissions="1" placeholder="Note"/>',
        *(f'<Header size="5" value={_literal(line)}/>' for line in rubric.splitlines() if line),
    ]
    return "<View>\n" + "".join(f"  {line}\n" for line in lines) + "</View>\n"


def tasks(shown: pd.DataFrame) -> str:
    """Return the JSON that imports these items as tasks."""
    links = [f"/data/local-files/?d={quote(image)}" if image else "" for image in shown["image"]]
    rows = shown.assign(image=links).to_dict("records")
    return json.dumps([{"data": row} for row in rows], indent=2, ensure_ascii=False) + "\n"


def entries(path: Path) -> Iterator[FileEntry]:
    """Yield each user's latest entry on each task of an export, or a blank for a task with none.

    Label Studio renumbers tasks, so they are known by the key in their data.
    """
    try:
        for number, task in enumerate(json.loads(path.read_bytes()), start=1):
            for annotation in _latest_annotations(task) or [{"result": []}]:
                values = {field["from_name"]: field["value"] for field in annotation["result"]}
                label = "".join(values.get("label", {}).get("choices", [])[:1])
                note = " ".join(values.get("note", {}).get("text", []))
                key = str(task["data"]["key"])
                yield FileEntry(f"task {number}", _user(annotation), key, label, note)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path}: is not a JSON export of Label Studio ({error!r}); there, export as JSON, not JSON-MIN"
        ) from error


def _latest_annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each user's last annotation that was not cancelled, and all that name no user."""
    annotations = task.get("annotations", [])
    done = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    done.sort(key=lambda annotation: annotation.get("updated_at") or "")
    latest = {_user(annotation) or place: annotation for place, annotation in enumerate(done)}
    return list(latest.values())


def _user(annotation: dict[str, Any]) -> str:
    """Return the annotator's number. An export holds that alone, or their whole record."""
    user = annotation.get("completed_by")
    return str((user["id"] if isinstance(user, dict) else user) or "")


def _literal(text: str) -> str:
    """Quote a text for XML. Label Studio would take a plain dollar sign for a variable."""
    return quoteattr(text.replace("$", "＄"))
