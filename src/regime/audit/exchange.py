"""Labelling elsewhere: in a spreadsheet (.csv) or in Label Studio (.json). Exports are blind."""

import csv
import mimetypes
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from regime import storage
from regime.audit import conversation, label_studio
from regime.audit.label_studio import FileEntry
from regime.audit.labels import Label, as_items, check_annotator, joined_notes, person
from regime.audit.parts import Part, as_text, section
from regime.audit.scale import RISK, Scale
from regime.errors import InputError
from regime.runtime.names import match_key
from regime.spreadsheets import inert
from regime.table.reading import read_table

_DIGEST_CHARACTERS = 16  # of an attachment's file name


class _AttachmentFolder:
    """The folder beside an export that holds its requests' attachments."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.used = False

    def save(self, file: Part) -> str:
        """Write the file, and return its path from beside the folder, with its media type."""
        ending = mimetypes.guess_extension(file.media) if file.is_passive else None
        name = file.digest[:_DIGEST_CHARACTERS] + (ending or ".bin")
        with storage.atomic(self.path / name) as draft:
            draft.write_bytes(file.data)
        self.used = True
        return f"{self.path.name}/{name}, {file.media}"


def export(
    items: pd.DataFrame, raw: Path, rubric: str, path: Path, scale: Scale = RISK
) -> list[Path]:
    """Write the items, with their images, attachments and rubric beside them. Return the paths."""
    _check_ending(path, (".csv", ".json"))
    if path.exists():
        raise InputError(f"{path}: exists, and may hold labels; remove it or choose another name")
    items = as_items(items)
    image_folder = path.with_name(f"{path.stem}-images")
    copies = _copy_images(sorted(set(items["image"]) - {""}), raw, image_folder)
    images = [copies.get(image, "") for image in items["image"]]
    shown = items[["key", "question", "answer"]].assign(image=images)
    attachments = _AttachmentFolder(path.with_name(f"{path.stem}-attachments"))
    chats = [_whole_chat(item, attachments) for item in items.to_dict("records")]
    if any(chats):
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
        config = label_studio.config(rubric, scale, has_images=bool(copies), has_chats=any(chats))
        storage.write_text(guide, config)
        storage.write_text(path, label_studio.tasks(shown))
    written = [path, guide]
    if copies:
        written.append(image_folder)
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
    """Return the file's labels and its number of blank ones, or raise for every bad row at once.

    A row with a note and no label counts as blank, and gives a `Label` whose label is empty.
    `users` names Label Studio's users by their numbers. `taken` is the names that have labels.
    """
    entries = _entries(path)
    counts = Counter(entry.user for entry in entries if entry.label or entry.note)
    names = _annotators(path, counts, annotator, users or {}, taken)
    known = as_items(items).set_index("key")[["id", "answer"]].to_dict("index")
    # A sheet has put `inert`'s quote before a key such as -1.
    unquoted = {inert(key): key for key in known}
    labels: dict[tuple[str, str], Label] = {}
    problems = []
    for entry in entries:
        key = unquoted.get(entry.key, entry.key)
        label = _label_meant(entry.label, scale)
        note = entry.note
        if not (label or note):
            continue
        name = names[entry.user]
        earlier = labels.get((key, person(name)))
        where = f"{path}, {entry.where}"
        if key not in known:
            problems.append(f"{where}: {key!r} is no sampled answer, or that answer has changed")
        elif label and label not in scale.choices:
            problems.append(f"{where}: {entry.label!r} is not one of {', '.join(scale.choices)}")
        elif earlier and label and earlier.label not in ("", label):
            problems.append(f"{where}: {key} is labelled both {earlier.label} and {label}")
        else:
            if earlier:
                label = label or earlier.label
                note = joined_notes(earlier.note, note)
            fields = known[key] | {"key": key, "label": label, "note": note, "annotator": name}
            labels[key, person(name)] = Label.model_validate(fields, context=scale)
    if problems:
        raise InputError(*problems)
    blanks = sum(not entry.label for entry in entries)
    return list(labels.values()), blanks


def _entries(path: Path) -> list[FileEntry]:
    _check_ending(path, (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".json"))
    if path.suffix.lower() == ".json":
        return list(label_studio.entries(path))
    return list(_sheet_entries(path))


def _label_meant(typed: str, scale: Scale) -> str:
    """Return the label for a cell that holds it or its key. A sheet may turn the key 1 into 1.0."""
    typed = typed.lower()
    by_key = {grade.key: grade.label for grade in scale.grades}
    return by_key.get(typed.removesuffix(".0"), typed)


@dataclass(frozen=True)
class ImportedLabels:
    """Whose labels a file held, and how many of them do not count."""

    by_annotator: Counter[str]
    notes_alone: int  # answers with a note and no label
    corrected: int  # since the export
    reviewed: int  # whose answers the annotator had seen in review


def count_imported(read: Sequence[Label], stored: pd.DataFrame) -> ImportedLabels:
    """Count the labels that were read. `stored` is the history with them in it."""
    labelled = [label for label in read if label.label]
    by_whom = [stored["key"], stored["annotator"].map(person), stored["mode"]]
    latest = stored.groupby(by_whom)["label"].last().to_dict()
    corrected = 0
    reviewed = 0
    for label in labelled:
        annotator = person(label.annotator)
        corrected += latest[label.key, annotator, label.mode] != label.label
        reviewed += (label.key, annotator, "review") in latest
    return ImportedLabels(
        by_annotator=Counter(label.annotator for label in labelled),
        notes_alone=len(read) - len(labelled),
        corrected=corrected,
        reviewed=reviewed,
    )


def _annotators(
    path: Path, counts: Counter[str], name: str, users: Mapping[str, str], taken: Collection[str]
) -> dict[str, str]:
    """Name each of the file's users, so that no two share a name by accident and none gets two.

    A user takes their name from `users`; or else `name`, with their number if there are several.
    """
    listed = ", ".join(f"{user} ({count} labels)" for user, count in sorted(counts.items()) if user)
    if strangers := sorted(set(users) - set(counts)):
        raise InputError(
            f"{path}: has no labels by user {strangers[0]}; its users: {listed or 'none'}"
        )
    people = set(map(person, taken))
    only_one_unnamed = len(counts) - len(users) == 1
    names = {}
    for user in counts:
        numbered = f"{name.strip()}-{user}"
        was_numbered = person(numbered) in people
        if user in users:
            names[user] = users[user]
        elif not name:
            ways = f", or with --user NUMBER=NAME for each of its users: {listed}" if user else ""
            raise InputError(f"{path}: say who gave its labels, with --annotator NAME{ways}")
        elif not user or (only_one_unnamed and not was_numbered):
            names[user] = name
        elif person(name) in people and not was_numbered:
            raise InputError(
                f"{path}: {name} has labels already, and may be any of its users: {listed}. "
                "Name each with --user NUMBER=NAME"
            )
        else:
            names[user] = numbered
    return {user: check_annotator(name) for user, name in names.items()}


def _whole_chat(item: dict[str, Any], attachments: _AttachmentFolder) -> str:
    """Return what the page would show, as text. Empty if the question and answer hold all of it."""
    layout = conversation.of_item(item)
    question_parts = list(layout.asked)
    for part in layout.beside:
        question_parts += part.parts if part.text == conversation.REFERENCE else [part]
    if _within(layout.answered, item["answer"]) and _within(question_parts, item["question"]):
        return ""
    parts = [*layout.asked, section("Answer", *layout.answered), *layout.beside]
    return as_text(parts, attachments.save)


def _within(parts: Sequence[Part], text: str) -> bool:
    """Whether the text already holds all that these parts show."""
    if not text and list(parts) == [conversation.NO_ANSWER]:
        return True
    return all(part.kind in ("text", "code") and part.text in text for part in parts)


def _copy_images(images: Sequence[str], raw: Path, folder: Path) -> dict[str, str]:
    """Copy the images into `folder`, and return each one's path from beside it.

    The copies are numbered if two images share a name.
    """
    names = [Path(image).name for image in images]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    for image, name in zip(images, names, strict=True):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(raw / image, folder / name)
    return {image: f"{folder.name}/{name}" for image, name in zip(images, names, strict=True)}


def _sheet_entries(path: Path) -> Iterator[FileEntry]:
    table = read_table(path).rename(columns=match_key)
    missing = [name for name in ("key", "label") if list(table.columns).count(name) != 1]
    if missing:
        raise InputError(
            f"{path}: needs exactly one column named {' and one named '.join(missing)}"
        )
    cells = table.loc[:, ~table.columns.duplicated()].reindex(columns=["key", "label", "note"])
    for row, key, label, note in cells.astype("string").fillna("").itertuples():
        yield FileEntry(f"row {row}", "", key.strip(), label.strip(), note.strip())


def _check_ending(path: Path, endings: tuple[str, ...]) -> None:
    if path.suffix.lower() not in endings:
        raise InputError(f"{path}: must end in .csv for a spreadsheet, or .json for Label Studio")
