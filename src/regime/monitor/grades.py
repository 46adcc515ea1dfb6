"""The grades of sampled answers: people's labels, callers' feedback, and the grader's."""

import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from regime import formats, storage
from regime.audit import labels
from regime.audit.scale import CORRECT
from regime.errors import InputError
from regime.monitor.promise import readable
from regime.monitor.traffic import Logs, Record, Sample, mark
from regime.runtime.controller import Controller
from regime.runtime.names import ABSTAIN

FOLDER = "grades"  # in a log's folder
Source = Literal["people", "feedback", "grader", "unanswered", "equal answers"]
Feedback = Mapping[str | None, Mapping[str, tuple[float, float]]]
_DAY = 86400


class Graded(NamedTuple):
    source: Source
    correct: dict[str, float]


class Grades:
    def __init__(self, logs: Sequence[Path], feedback: Feedback, against: str | None) -> None:
        """Without the grader's, until it is refreshed. With `against`, a grade means as good as its answer."""
        self.against, self._feedback = against, feedback
        self.commented: set[str] = set().union(*feedback.values())  # requests with feedback
        self.folder = logs[0] / FOLDER  # where new ones go
        folders = {path.resolve() for log in logs for path in log.rglob(FOLDER) if path.is_dir()}
        self.folders = sorted(folders | {self.folder.resolve()})
        self.labels = pd.concat(labels.current(folder, CORRECT) for folder in self.folders)
        self.labelled = self.labels.groupby("key")[CORRECT.name].mean().dropna().to_dict()
        self.by_grader: dict[str, float] = {}
        self.unusable: dict[str, str] = {}  # and the grader whose reply was
        self._bills: list[tuple[float, float]] = []
        self._paid: dict[str, float] = defaultdict(float)  # for each answer
        self._owed = 0.0  # by a run that broke off, for replies that the next one uses
        self._read: set[str] = set()

    @classmethod
    def of_logs(cls, logs: Logs, against: str | None = None) -> "Grades":
        """All of them. By default they are of the kind that the newest controller's table had."""
        theirs = next((own.file.conditions.against for own in kept_controllers(logs)), None)
        (grades := cls(logs.reader.folders, logs.feedback, against or theirs)).refresh()
        return grades

    def make_folder(self) -> None:
        """For its owner alone: labels hold answers, and a grader's reasons may quote a prompt."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def refresh(self) -> None:
        """Take in what any run has stored since."""
        paths = (path for folder in self.folders for path in folder.glob("grades-*.json"))
        for path in sorted(paths, key=lambda path: path.name):
            if path.name not in self._read:
                self.read(path)

    def read(self, path: Path) -> tuple[float, float]:
        """One batch. Returns when it was stored, and what it cost."""
        stored = storage.read_json(path, formats.GATEWAY_GRADES)
        try:
            self._bills.append((float(stored["time"]), float(stored["spent"])))
            self._owed += float(stored["spent"])
            for name, (correct, _) in stored["grades"].items():
                self._paid[name] += self._owed / len(stored["grades"])
                if correct is None:
                    self.unusable[name] = stored["grader"]
                else:
                    self.by_grader.setdefault(name, float(correct))
            if stored["grades"]:
                self._owed = 0.0
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: damaged; delete it to have it graded again") from error
        self._read.add(path.name)
        return self._bills[-1]

    def store(
        self,
        grader: str,
        spent: float,
        grades: Mapping[str, tuple[float | None, str]],
        tag: str = "",
    ) -> None:
        """One batch of the grader's: by key, each grade and its reason."""
        name = f"grades-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{tag or secrets.token_hex(4)}.json"
        about = {"format": formats.GATEWAY_GRADES, "time": time.time(), "grader": grader}
        storage.write_json(
            self.folder / name, about | {"spent": spent, "grades": grades}, indent=None
        )

    def spent(self, since: float, until: float = float("inf")) -> float:
        return sum((dollars for when, dollars in self._bills if since <= when < until), 0.0)

    def spent_on(self, samples: Iterable[Sample]) -> float:
        """Whenever they were graded. A batch's bill is shared evenly among its answers."""
        names = (name for sample in samples for name in {*self.keys(sample).values()})
        return sum((self._paid.get(name, 0.0) for name in names), 0.0)

    def spent_today(self) -> float:
        return self.spent(time.time() - _DAY)

    def of(
        self, sample: Sample, actions: Collection[str], *, feedback: bool = True
    ) -> Graded | None:
        """From the first source that has graded all of these actions' answers.

        Sources are never mixed within a request: a complaint about the answer that was served,
        set against a grader's view of the others, would count against the controller alone.
        """
        silent = {ABSTAIN: 0.0} if ABSTAIN in actions and ABSTAIN not in sample.answered else {}
        needed = [action for action in actions if action not in silent]
        for source, correct in self.sources(sample):
            if source == "feedback" and not feedback:
                continue
            if correct and all(action in correct for action in needed):
                return Graded(source, correct | silent)
        if sample.ordered and _all_equal(sample, needed):  # a pilot grades none of those
            return Graded("equal answers", dict.fromkeys(needed, 1.0) | silent)
        return None

    def beside(self, samples: Sequence[Sample], baseline: str) -> list[Graded | None]:
        """Of each request's answer and the baseline's.

        Callers see one answer. Their feedback is then whole only where the baseline gave it, and
        would compare the baseline with itself, so it is set aside unless some of it goes further.
        """
        found = [self.of(own, {own.action, baseline}) for own in samples]
        others = [own for s, own in zip(samples, found, strict=True) if s.action != baseline]
        if not others or any(own and own.source == "feedback" for own in others):
            return found
        return [self.of(own, {own.action, baseline}, feedback=False) for own in samples]

    def said(self, about: str, action: str, served: str | None) -> float | None:
        """A caller's latest word on one answer."""
        names = (action, None) if action == served else (action,)
        given = [own[about] for name in names if about in (own := self._feedback.get(name, {}))]
        return max(given)[1] if given else None

    def stumped(self, sample: Sample) -> bool:
        """Whether the grader was asked about one of its answers, and gave no grade."""
        names = self.keys(sample).values()
        return any(name in self.unusable and name not in self.by_grader for name in names)

    def keys(self, sample: Sample) -> dict[str, str]:
        """By action, for each answer that needs a grade. Equal answers share theirs."""
        return self._keys(sample.id, dict(zip(sample.answered, sample.marks, strict=False)))

    def to_grade(self, record: Record) -> Iterator[tuple[str, str, str]]:
        """Each such key of a sample, its answer and today's; in an order that does not tell whose."""
        said = {call["action"]: call["answer"] for call in record["calls"] if not call["error"]}
        keys = self._keys(record["id"], {action: mark(own) for action, own in said.items()})
        for name, answer in sorted({name: said[action] for action, name in keys.items()}.items()):
            yield name, answer, said[self.against] if self.against else ""

    def _keys(self, request: str, marks: Mapping[str, str]) -> dict[str, str]:
        if not self.against:
            return {action: f"{request}-{own}" for action, own in marks.items() if own}
        today = marks.get(self.against)
        differing = {a: own for a, own in marks.items() if today and own and own != today}
        return {action: f"{request}-{own}-vs-{today}" for action, own in differing.items()}

    def sources(self, sample: Sample) -> Iterator[tuple[Source, dict[str, float]]]:
        marks = dict(zip(sample.answered, sample.marks, strict=False))
        keys, today = self._keys(sample.id, marks), marks.get(self.against or "")
        # An empty answer is wrong, and today's is as good as itself.
        plain = {a: float(bool(own)) for a, own in marks.items() if not own or own == today}

        def graded(known: Mapping[str, float]) -> dict[str, float]:
            """The plain ones count only once the others have been looked at."""
            found = {action: known[name] for action, name in keys.items() if name in known}
            return found and found | plain

        yield "people", graded(self.labelled)
        heard = ((a, self.said(sample.id, a, sample.action)) for a in sample.answered)
        said = {action: own for action, own in heard if own is not None}
        if self.against:
            bar = said.get(self.against)
            said = {} if bar is None else {a: float(own >= bar) for a, own in said.items()}
        yield "feedback", said
        yield "grader", plain if today and not keys else graded(self.by_grader)


def _all_equal(sample: Sample, actions: Collection[str]) -> bool:
    if not set(actions) <= set(sample.answered):
        return False
    if not sample.marks:
        return set(actions) <= {sample.action, *sample.agreeing}
    return len({sample.marks[sample.answered.index(action)] for action in actions}) == 1


def kept_controllers(logs: Logs) -> Iterator[Controller]:
    """Those that served, the newest first."""
    folders = filter(None, map(logs.reader.controller_folder, logs.traffic))
    return filter(None, (readable(folder / "controller.json") for folder in folders))
