"""`grades/` in a log's folder: the grader's batches, and people's labels."""

import secrets
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from regime import formats, storage
from regime.audit import labels
from regime.audit.scale import AS_GOOD, CORRECT
from regime.errors import InputError
from regime.gateway.sessions import digest

FOLDER = "grades"


class GradeBatch(NamedTuple):
    """One run of the grader."""

    name: str  # of its file
    time: float
    grader: str
    spent: float  # dollars
    grades: Mapping[str, float | None]  # by an answer's key. None if the grader gave it no grade.
    route: str | None  # whose samples it graded, if that is on record

    def paid_by_pilot_of(self, route: str) -> bool:
        return self.name.endswith(f"-{digest(route)}.json")

    @property
    def paid_by_a_pilot(self) -> bool:
        """Whether it counts against a pilot's max_spend, and not against max_grading_spend."""
        # A route's digest is longer than the random part that ends any other name.
        _, _, last_part = self.name.removesuffix(".json").rpartition("-")
        return len(last_part) == len(digest(""))


class GradeStore:
    """Reads the labels and the grader's batches of one or more logs, and stores new batches."""

    def __init__(self, logs: Sequence[Path]) -> None:
        """Open the grades of all these logs, and of those below them. New grades go with the first."""
        self.folder = logs[0] / FOLDER
        below = {path.resolve() for log in logs for path in log.rglob(FOLDER) if path.is_dir()}
        self.folders = sorted(below | {self.folder.resolve()})
        self.damaged: list[InputError] = []  # for each batch that the latest pass could not read

    def make_folder(self) -> None:
        """Create the folder, for its owner alone: labels hold answers, and a grader's reasons may quote a
        prompt.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def labels(self) -> pd.DataFrame:
        """Read each annotator's latest label of each answer.

        AS_GOOD has the labels of both kinds of grade.
        """
        return labels.current(self.folders, AS_GOOD)

    def label_files(self) -> list[Path]:
        return sorted(path for folder in self.folders for path in folder.glob("labels/*.jsonl"))

    def batches(self, but: Collection[str] = ()) -> Iterator[GradeBatch]:
        """Read all the batches `but` those of these names, the oldest first. Bad ones go to `damaged`."""
        self.damaged = []
        paths = (path for folder in self.folders for path in folder.glob("grades-*.json"))
        unread = [path for path in paths if path.name not in but]
        for path in sorted(unread, key=lambda path: path.name):
            try:
                yield _read(path)
            except InputError as error:
                self.damaged.append(error)

    def add(
        self,
        name: str,
        grader: str,
        spent: float,
        grades: Mapping[str, tuple[float | None, str]],
        route: str | None = None,
    ) -> None:
        """Store one batch. `grades` has, by key, each grade and its reason."""
        document = {
            "format": formats.GATEWAY_GRADES,
            "time": time.time(),
            "grader": grader,
            "route": route,
            "spent": spent,
            "grades": grades,
        }
        self.make_folder()
        storage.write_json(self.folder / name, document, indent=None, private=True)


def batch_name(pilot_of: str | None = None) -> str:
    """Name a new batch. One that a route's pilot pays for ends in that route's digest."""
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
    payer = f"-{digest(pilot_of)}" if pilot_of else ""
    return f"grades-{stamp}-{secrets.token_hex(4)}{payer}.json"


def mean_labels(current: pd.DataFrame) -> dict[str, float]:
    """Average the labels of each answer, by its key. A skip is no label."""
    return current.groupby("key")[CORRECT.name].mean().dropna().to_dict()


def _read(path: Path) -> GradeBatch:
    stored = storage.read_json(path, formats.GATEWAY_GRADES)
    try:
        grades = {
            key: None if correct is None else float(correct)
            for key, (correct, _) in stored["grades"].items()
        }
        return GradeBatch(
            name=path.name,
            time=float(stored["time"]),
            grader=str(stored["grader"]),
            spent=float(stored["spent"]),
            grades=grades,
            route=stored.get("route"),
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: damaged; delete it to have it graded again") from error
