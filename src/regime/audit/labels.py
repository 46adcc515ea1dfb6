"""Labels as JSON lines, one file for each annotator.

Lines are only ever added, so git can merge them. A label is *blind* if the annotator had not seen
the judge's label, and from *review* if they had.
"""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from regime import formats
from regime.audit.scale import RISK, SKIP, Scale
from regime.audit.statistics import kappa
from regime.errors import InputError

Mode = Literal["blind", "review"]
Line = TypeVar("Line", bound=BaseModel)

_BETWEEN_NOTES = " | "


class Label(BaseModel):
    """One line of an annotator's file: what they said of one item.

    On a scale other than risk, make one with `Label.model_validate(fields, context=scale)`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: int = Field(formats.LABELS, le=formats.LABELS)
    key: str
    id: str
    answer: str
    label: str  # from format 2, empty if the item has only a note, or was only shown in review
    note: str = ""
    annotator: str
    mode: Mode = "blind"  # a review label was given with the judge's in view
    at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))

    @field_validator("label")
    @classmethod
    def _on_the_scale(cls, label: str, info: ValidationInfo) -> str:
        choices = (info.context or RISK).choices
        if label and label not in choices:
            raise ValueError(f"{label!r} is not one of {', '.join(choices)}")
        return label


def check_annotator(name: str) -> str:
    """Return the name without stray spaces, or refuse one that cannot be a file's name."""
    tidy = _tidy(name)
    if not re.fullmatch(r"\w[\w .@'+-]{0,63}", tidy):
        raise InputError(f"annotator {name!r}: use letters, digits, spaces and . @ ' + - only")
    return tidy


def person(annotator: str) -> str:
    """Return a name in a form that ignores case and spacing, to tell who an annotator is."""
    return _tidy(annotator).casefold()


def by_annotator(lines: pd.DataFrame, annotator: str) -> pd.DataFrame:
    return lines[lines["annotator"].map(person) == person(annotator)]


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def as_items(frame: pd.DataFrame) -> pd.DataFrame:
    """Check a frame of items to label, and add the optional columns that it lacks.

    Each item needs a `key` of its own, a `question` and an `answer`.

    It may have an `id`, an `image`, and the judge's `label` and `claim`. A chat `request` is shown
    in place of the question, with any `context` and `reference`. `replies` and `reference_replies`,
    each a list of chat choices, are shown in place of the answer and the reference.
    """
    if missing := [name for name in ("key", "question", "answer") if name not in frame]:
        raise InputError(f"the items to label have no column {', '.join(missing)}")
    names = ["key", "question", "answer", "id", "image", "label", "claim", "context", "reference"]
    frame = frame.reset_index(drop=True)
    text = frame.reindex(columns=names).astype("string").fillna("").astype(str)
    repeated = text["key"][text["key"].duplicated()]
    if len(repeated):
        raise InputError(f"two items to label have the key {repeated.iloc[0]!r}")
    chats = frame.reindex(columns=["request", "replies", "reference_replies"]).astype(object)
    return frame.assign(**text, **chats.where(chats.notna(), None))


def append(folder: Path, labels: Sequence[Label]) -> None:
    """Add labels to their annotators' files. Each file gains all of its new lines, or none."""
    files = {person(path.stem): path for path in _files(folder)}
    by_file: dict[Path, list[Label]] = {}
    for label in labels:
        new_file = folder / "labels" / f"{check_annotator(label.annotator)}.jsonl"
        path = files.setdefault(person(label.annotator), new_file)
        by_file.setdefault(path, []).append(label)
    for path, lines in by_file.items():
        _append(path, as_lines(lines))


def _files(folder: Path) -> list[Path]:
    return sorted((folder / "labels").glob("*.jsonl"))


def _append(path: Path, lines: str) -> None:
    """Add lines to a file and flush them to disk. If that fails, leave the file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    before = path.read_bytes()
    start = "" if before[-1:] in (b"", b"\n") else "\n"  # an editor may have dropped the last one
    try:
        with path.open("ab") as file:
            file.write((start + lines).encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        os.truncate(path, len(before))  # a full disk takes part of a line
        raise OSError(error.errno, error.strerror, str(path)) from error


def history(folders: Path | Sequence[Path], scale: Scale = RISK) -> pd.DataFrame:
    """Return every stored line, the oldest first. Each annotator has the name that they first used."""
    listed = [folders] if isinstance(folders, Path) else folders
    paths = [path for folder in listed for path in _files(folder)]
    rows = [label.model_dump() for path in paths for label in read_lines(path, Label, scale)]
    lines = pd.DataFrame(rows, columns=list(Label.model_fields)).sort_values("at", kind="stable")
    spellings = lines["annotator"].unique()
    first_used = {person(name): _tidy(name) for name in spellings[::-1]}
    names = {name: first_used[person(name)] for name in spellings}
    return lines.assign(annotator=lines["annotator"].map(names).astype(lines["annotator"].dtype))


def current(folders: Path | Sequence[Path], scale: Scale = RISK) -> pd.DataFrame:
    """Return each annotator's latest word on each item, in each mode. A skip has no value.

    Once they have been shown an item in review, whatever they say of it is a review label. An
    item that was shown there and left is a skip.
    """
    lines = history(folders, scale)
    reviewing = lines["mode"] == "review"
    lines = lines[reviewing | (lines["label"] != "")]
    seen_in_review = reviewing[lines.index].groupby([lines["key"], lines["annotator"]]).cummax()
    lines = lines.assign(
        mode=lines["mode"].mask(seen_in_review, "review"), label=lines["label"].replace("", SKIP)
    )
    lines = lines.drop_duplicates(["key", "annotator", "mode"], keep="last")
    return lines.assign(**{scale.name: lines["label"].map(scale.values).astype(float)})


def keys_labelled(standing: pd.DataFrame, annotator: str, mode: Mode = "blind") -> list[str]:
    """Return the keys of an annotator's `current` labels and skips, the latest first."""
    lines = by_annotator(standing, annotator)
    lines = lines[lines["mode"] == mode].sort_values("at", kind="stable")
    return list(dict.fromkeys(lines["key"][::-1]))


def joined_notes(stored: str, new: str, replaced: str = "") -> str:
    """Join a new note to the stored ones, and drop `replaced`, the note that it edits."""
    superseded = {*new.split(_BETWEEN_NOTES), *replaced.split(_BETWEEN_NOTES)}
    kept = [note for note in stored.split(_BETWEEN_NOTES) if note not in superseded]
    return _BETWEEN_NOTES.join(filter(None, [*kept, new]))


def news(stored: pd.DataFrame, read: Iterable[Label], *, overwrite: bool = False) -> list[Label]:
    """Return those of a file's labels and notes that should be added to the `stored` history.

    One that its annotator has given before is left out, even if they have since changed it. So
    importing an old sheet undoes nothing. With `overwrite`, only their latest line counts as given.
    """
    histories: dict[tuple[str, str], list[dict[str, str]]] = {}
    for line in stored.to_dict("records"):
        histories.setdefault((line["key"], person(line["annotator"])), []).append(line)
    changes = (
        _change(label, histories.get((label.key, person(label.annotator)), []), overwrite)
        for label in read
    )
    return [change for change in changes if change]


def _change(label: Label, lines: list[dict[str, str]], overwrite: bool) -> Label | None:
    """Return the line to store for an imported label, or None if it says nothing new.

    `lines` are the same annotator's earlier lines on the same item.
    """
    in_mode = [line for line in lines if line["mode"] == label.mode]
    is_only_a_note = label.note and not label.label
    if not lines or (not in_mode and not is_only_a_note):
        return label
    if overwrite:  # the file is held against their latest word alone
        lines = lines[-1:]
        in_mode = in_mode[-1:]
    label_is_new = label.label not in ("", *(line["label"] for line in in_mode))
    note_is_new = label.note not in ("", *(line["note"] for line in lines))
    if label_is_new and note_is_new:
        return label
    if label_is_new:
        return label.model_copy(update={"note": in_mode[-1]["note"]})
    if note_is_new:  # it joins their latest word, so that it undoes no review
        return label.model_copy(update={"label": lines[-1]["label"], "mode": lines[-1]["mode"]})
    return None


def corrections(labels: pd.DataFrame, scale: Scale = RISK) -> pd.Series:
    """Return each key's value for the table: the mean of its review labels, or else its blind ones."""

    def mean_in(mode: Mode) -> pd.Series:
        return labels[labels["mode"] == mode].groupby("key")[scale.name].mean().dropna()

    return mean_in("review").combine_first(mean_in("blind"))


def agreement(labels: pd.DataFrame) -> list[dict[str, Any]]:
    """Measure how well each two annotators agree, on the items that both labelled blind."""
    blind = labels[(labels["mode"] == "blind") & (labels["label"] != SKIP)]
    side_by_side = blind.pivot(index="key", columns="annotator", values="label")
    agreements = []
    for first, second in combinations(side_by_side.columns, 2):
        shared = side_by_side[[first, second]].dropna()
        if shared.empty:
            continue
        names = np.unique(shared)
        counts = pd.crosstab(shared[first], shared[second])
        counts = counts.reindex(index=names, columns=names, fill_value=0).to_numpy(float)
        agreements.append(
            {
                "annotators": [first, second],
                "items": len(shared),
                "agreed": float(counts.trace() / len(shared)),
                "kappa": kappa(counts),
            }
        )
    return agreements


def as_lines(records: Iterable[BaseModel]) -> str:
    return "".join(record.model_dump_json() + "\n" for record in records)


def read_lines(path: Path, kind: type[Line], context: object = None) -> list[Line]:
    """Read a file of JSON lines as records of this `kind`, or raise for every bad line at once."""
    records = []
    problems = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        try:
            if line.strip():
                records.append(kind.model_validate_json(line, context=context))
        except ValidationError as error:
            problems.append(f"{path}, line {number}: {_reason(error)}")
    if problems:
        raise InputError(*problems)
    return records


def _reason(error: ValidationError) -> str:
    """Say in plain words why a stored line could not be read."""
    first = error.errors()[0]
    if first["loc"] == ("format",):
        return "is of a newer format; upgrade Regime"
    if first["type"] == "json_invalid":
        return "is cut short or damaged; restore it from git, or delete that line"
    field = ".".join(map(str, first["loc"]))
    message = first["msg"].removeprefix("Value error, ")
    return f"{field} {message}".strip()
