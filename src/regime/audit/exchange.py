"""Labelling elsewhere: in a spreadsheet (.csv) or in Label Studio (.json). Exports are blind."""

import csv
import mimetypes
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from regime import storage
from regime.audit import conversation, label_studio
from regime.audit.labels import Label, as_items, check_annotator, joined_notes, person
from regime.audit.parts import Part, as_text, section
from regime.audit.scale import RISK, Scale
from regime.errors import InputError
from regime.runtime.names import match_key
from regime.spreadsheets import inert
from regime.table.reading import read_table

_Entry = tuple[str, str, str, str, str]  # where in the file, Label Studio's user, key, label, note
_DIGEST_CHARACTERS = 16  # of an attachment's file name


class _AttachmentFolder:
    """Beside an export, the files that its requests hold."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.used = False

    def save(self, file: Part) -> str:
        """Return where it lies, from beside the folder."""
        ending = mimetypes.guess_extension(file.media) if file.is_passive else None
        name = file.digest[:_DIGEST_CHARACTERS] + (ending or ".bin")
        with storage.atomic(self.path / name) as draft:
            draft.write_bytes(file.data)
        self.used = True
        return f"{self.path.name}/{name}, {file.media}"


def export(
    items: pd.DataFrame, raw: Path, rubric: str, path: Path, scale: Scale = RISK
) -> list[Path]:
    """Write the items, with their images, attachments and the rubric beside them. Returns what it wrote."""
    _check_ending(path, (".csv", ".json"))
    if path.exists():
        raise InputError(f"{path}: exists, and may hold labels; remove it or choose another name")
    items, folder = as_items(items), path.with_name(f"{path.stem}-images")
    copies = _copy_images(sorted(set(items["image"]) - {""}), raw, folder)
    images = [copies.get(image, "") for image in items["image"]]
    shown = items[["key", "question", "answer"]].assign(image=images)
    attachments = _AttachmentFolder(path.with_name(f"{path.stem}-attachments"))
    if any(chats := [_whole_chat(item, attachments) for item in items.to_dict("records")]):
        shown["conversation"] = chats

    if path.suffix.lower() == ".csv":
        guide = path.with_name(f"{path.stem}-rubric.txt")
        how = f"In the label column, write {', '.join(scale.choices)}."
        storage.write_text(guide, f"{scale.question}\n\n{rubric}\n\n{how}\n")
        sheet = shown.map(inert).assign(label="", note="")
        # The byte-order mark is what makes Excel read UTF-8.
        storage.write_text(path, "\ufeff" + sheet.to_csv(index=False, quoting=csv.QUOTE_ALL))
    else:
        guide = path.with_name(f"{path.stem}-config.xml")
        storage.write_text(
            guide, label_studio.config(rubric, scale, has_images=bool(copies), has_chats=any(chats))
        )
        storage.write_text(path, label_studio.tasks(shown))
    written = [path, guide]
    if copies:
        written.append(folder)
    if attachments.used:
        written.append(attachments.path)
    return written


def read_labels(
    path: Path,
    items: pd.DataFrame,
    annotator: str,
    scale: Scale = RISK,
    *,
    users: Mapping[str, str] | None = None,
    taken: Collection[str] = (),
) -> tuple[list[Label], int]:
    """The file's labels and its number of blank ones; or an error that names every bad row.

    A row with a note and no label counts as blank, and gives a `Label` whose label is empty.
    `users` names Label Studio's users by their numbers. `taken` is the names that have labels.
    """
    _check_ending(path, (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".json"))
    entries = list(label_studio.entries(path) if path.suffix.lower() == ".json" else _rows(path))
    counts = Counter(user for _, user, _, typed, note in entries if typed or note)
    names = _annotators(path, counts, annotator, users or {}, taken)
    known = as_items(items).set_index("key")[["id", "answer"]].to_dict("index")
    # A sheet has put `inert`'s quote before a key such as -1.
    keys = {inert(key): key for key in known}
    by_key = {grade.key: grade.label for grade in scale.grades}
    labels: dict[tuple[str, str], Label] = {}
    problems = []
    for where, user, written, typed, note in entries:
        key = keys.get(written, written)
        label = by_key.get(typed.lower().removesuffix(".0"), typed.lower())
        if not (label or note):
            continue
        whose = (key, person(names[user]))
        earlier = labels.get(whose)
        if key not in known:
            problems.append(
                f"{path}, {where}: {key!r} is no sampled answer, or that answer has changed"
            )
        elif label and label not in scale.choices:
            problems.append(f"{path}, {where}: {typed!r} is not one of {', '.join(scale.choices)}")
        elif earlier and label and earlier.label not in ("", label):
            problems.append(f"{path}, {where}: {key} is labelled both {earlier.label} and {label}")
        else:
            fields = {"key": key, "label": label, "note": note, "annotator": names[user]}
            if earlier:
                fields |= {
                    "label": label or earlier.label,
                    "note": joined_notes(earlier.note, note),
                }
            labels[whose] = Label.model_validate(known[key] | fields, context=scale)
    if problems:
        raise InputError(*problems)
    return list(labels.values()), sum(not typed for _, _, _, typed, _ in entries)


def remarks(read: Sequence[Label], stored: pd.DataFrame) -> Iterator[str]:
    """Whose labels were read and which of them do not count, by the history after storing them."""
    labelled = [label for label in read if label.label]
    if len(counts := Counter(label.annotator for label in labelled)) > 1:
        yield f"Labels by {', '.join(f'{name} ({n})' for name, n in sorted(counts.items()))}."
    if notes := len(read) - len(labelled):
        yield f"{notes} have a note and no label: the notes are kept."
    by_whom = [stored["key"], stored["annotator"].map(person), stored["mode"]]
    latest = stored.groupby(by_whom)["label"].last().to_dict()
    if corrected := sum(latest[n.key, person(n.annotator), n.mode] != n.label for n in labelled):
        yield f"{corrected} were corrected since, and the corrections stand; --overwrite undoes them."
    if reviewed := sum((n.key, person(n.annotator), "review") in latest for n in labelled):
        yield f"{reviewed} were seen in review: a label given after that enters no estimate."


def _annotators(
    path: Path, counts: Counter[str], name: str, users: Mapping[str, str], taken: Collection[str]
) -> dict[str, str]:
    """A name for each of the file's users: two people never share one by accident, nor one has two."""
    found = ", ".join(f"{user} ({n} labels)" for user, n in sorted(counts.items()) if user)
    if strangers := sorted(set(users) - set(counts)):
        raise InputError(
            f"{path}: has no labels by user {strangers[0]}; its users: {found or 'none'}"
        )
    people = set(map(person, taken))
    names = {}
    for user in counts:
        numbered = f"{name.strip()}-{user}"
        if user in users:
            names[user] = users[user]
        elif not name:
            ways = f", or with --user NUMBER=NAME for each of its users: {found}" if user else ""
            raise InputError(f"{path}: say who gave its labels, with --annotator NAME{ways}")
        elif not user or (len(counts) - len(users) == 1 and person(numbered) not in people):
            names[user] = name
        elif person(name) in people and person(numbered) not in people:
            raise InputError(
                f"{path}: {name} has labels already, and may be any of its users: {found}. "
                "Name each with --user NUMBER=NAME"
            )
        else:
            names[user] = numbered
    return {user: check_annotator(name) for user, name in names.items()}


def _whole_chat(item: dict[str, Any], attachments: _AttachmentFolder) -> str:
    """What the page would show, if the item's question and answer do not hold all of that."""
    layout = conversation.of_item(item)
    if _within(layout.answered, item["answer"]):
        reference = [part for part in layout.beside if part.text == conversation.REFERENCE]
        others = [part for part in layout.beside if part not in reference]
        expected = [*layout.asked, *(inner for part in reference for inner in part.parts), *others]
        if _within(expected, item["question"]):
            return ""
    parts = [*layout.asked, section("Answer", *layout.answered), *layout.beside]
    return as_text(parts, attachments.save)


def _within(parts: Sequence[Part], text: str) -> bool:
    if not text and list(parts) == [conversation.NO_ANSWER]:
        return True
    return all(part.kind in ("text", "code") and part.text in text for part in parts)


def _copy_images(images: Sequence[str], raw: Path, folder: Path) -> dict[str, str]:
    """Where each now lies, from beside `folder`. Those of two folders may share a name."""
    names = [Path(image).name for image in images]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    for image, name in zip(images, names, strict=True):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(raw / image, folder / name)
    return {image: f"{folder.name}/{name}" for image, name in zip(images, names, strict=True)}


def _rows(path: Path) -> Iterator[_Entry]:
    table = read_table(path).rename(columns=match_key)
    if missing := [name for name in ("key", "label") if list(table.columns).count(name) != 1]:
        raise InputError(
            f"{path}: needs exactly one column named {' and one named '.join(missing)}"
        )
    cells = table.loc[:, ~table.columns.duplicated()].reindex(columns=["key", "label", "note"])
    for row, key, label, note in cells.astype("string").fillna("").itertuples():
        yield f"row {row}", "", key.strip(), label.strip(), note.strip()


def _check_ending(path: Path, endings: tuple[str, ...]) -> None:
    if path.suffix.lower() not in endings:
        raise InputError(f"{path}: must end in .csv for a spreadsheet, or .json for Label Studio")
