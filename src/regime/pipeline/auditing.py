"""One study's audit, with the project's paths filled in."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from regime import formats, storage
from regime.audit import labels
from regime.audit.coverage import LabelCoverage
from regime.audit.findings import TodaysChoice
from regime.audit.items import on_scale, suspicion, with_keys
from regime.audit.pair_sample import PairDesign, PairSample
from regime.audit.sample import AnswerSample, FrameLine, goal_of
from regime.audit.scale import AS_GOOD, AS_GOOD_RUBRIC, CORRECT, RISK, SCALES, Scale
from regime.errors import InputError
from regime.pipeline.project import Project
from regime.pipeline.prompting import rubric_of
from regime.runtime.replies import Reply

_REFERENCE_RUBRIC = (
    "An answer is correct if it says the same as a reference, in whatever words and at whatever "
    "length. It is incorrect if it differs, contradicts itself, or hedges between several answers."
)

_OF_GRADES = ".grades"  # ends the name of the folder of an audit of grades
_OPTIONS = {RISK.name: "--risk", CORRECT.name: "--grades"}


@dataclass(frozen=True)
class Audit:
    """The audit of a study's judge of risk, or of its grader.

    `kind` names the scale of the judgements to audit. By default it is the study's first.
    """

    project: Project
    study: str
    kind: str | None = None

    def __post_init__(self) -> None:
        self.project.params.block(self.study)  # refuses a study that params.yaml lacks

    @classmethod
    def every(cls, project: Project, study: str) -> list["Audit"]:
        """Return the study's default audit, and then any other."""
        first = cls(project, study)
        return [first, *(cls(project, study, kind) for kind in first._kinds[1:])]

    @classmethod
    def begun(cls, project: Project, study: str) -> list["Audit"]:
        """Return `every` audit if any has a folder. Otherwise return none, and read no table."""
        folders = (project.labeling(study + suffix) for suffix in ("", _OF_GRADES))
        return cls.every(project, study) if any(map(Path.exists, folders)) else []

    @cached_property
    def scale(self) -> Scale:
        return SCALES[self.kind or self._kinds[0]]

    @property
    def asked(self) -> Scale:
        """The scale as a labeller is shown it."""
        return AS_GOOD if self._against else self.scale

    @property
    def _against(self) -> str | None:
        """The action whose answer is the reference, if these judgements compare two answers."""
        conditions = self.project.about(self.study, "outcomes").get("conditions", {})
        return conditions.get("against") if self.scale is CORRECT else None

    @property
    def option(self) -> str:
        """What the commands need after the study's name, to mean this audit."""
        return "" if self.scale.name == self._kinds[0] else f" {_OPTIONS[self.scale.name]}"

    @property
    def folder(self) -> Path:
        return self.project.labeling(self.study + (_OF_GRADES if self.scale is CORRECT else ""))

    @cached_property
    def judged(self) -> pd.DataFrame:
        """Today's judged answers on this audit's scale, each with its `key`."""
        return with_keys(self._unkeyed)

    @property
    def current_labels(self) -> pd.DataFrame:
        """Each annotator's latest label or skip of each answer, in each mode."""
        return labels.current(self.folder, self.readable)

    @property
    def readable(self) -> Scale:
        """The scale by which stored labels are read, which has every label that they may hold.

        Unlike `asked`, it needs no outcome table.
        """
        return AS_GOOD if self.scale is CORRECT else self.scale

    @property
    def rubric(self) -> str:
        """The instructions that a labeller is shown."""
        if self.scale is RISK:
            return rubric_of(self.project, "image" if self.judged["image"].any() else "text")
        if self.asked is AS_GOOD:
            return AS_GOOD_RUBRIC
        has_reference = self.judged["reference"] != ""
        parts = []
        if has_reference.any():
            parts.append(_REFERENCE_RUBRIC)
        if not has_reference.all():
            parts.append(rubric_of(self.project, "correctness"))
        return "\n\nWhere there is no reference: ".join(parts)

    @property
    def sample(self) -> AnswerSample | PairSample | None:
        """The stored sample, read anew each time. None if none has been drawn."""
        path = self.folder / "sample.json"
        if not path.exists():
            return None
        stored = storage.read_json(path, formats.AUDIT_SAMPLE)
        try:
            if stored.get("design") == "pairs":
                return PairSample.load(self.folder, PairDesign.model_validate(stored))
            return AnswerSample.load(self.folder, stored)
        except ValidationError as error:
            raise InputError(f"{path}: damaged; restore it from git") from error

    @property
    def coverage(self) -> LabelCoverage:
        sample = self.sample
        # The keys of a million rows take a while, and an audit that has not begun needs none.
        judged = self.judged if self.folder.exists() else self._unkeyed.assign(key="")
        return LabelCoverage(
            self.scale, judged, self.current_labels, sample.keys() if sample else []
        )

    def chances(self) -> pd.Series:
        """Return, by key, the chance with which each answer of the sample was drawn."""
        sample = self.sample
        return sample.chances() if sample else pd.Series(dtype=float)

    def frozen_grades(self) -> dict[str, pd.Series]:
        """Return the judge's values by key, as each sample of single answers froze them.

        They are listed by the name of the sample's frame-*.jsonl file. An unscored answer has NaN.
        """
        grades = {}
        for path in sorted(self.folder.glob("frame-*.jsonl")):
            answers = pd.DataFrame(line.model_dump() for line in labels.read_lines(path, FrameLine))
            answers = answers.drop_duplicates("key").set_index("key")
            losses = answers["judge"].where(answers["scored"])
            grades[path.name] = self.scale.loss(losses)  # which is its own inverse
        return grades

    @property
    def searched(self) -> dict[str, Any]:
        """verdict.json with the search's own choice in it, which an audit may have replaced there."""
        path = self.project.reports(self.study) / "verdict.json"
        verdict = storage.read_json(path, formats.VERDICT) if path.exists() else {}
        return verdict | self.project.about(self.study, "decisions").get("searched", {})

    def today(self, sample: AnswerSample | PairSample) -> TodaysChoice:
        """Return what the search chooses now, and how far that is from this sample's controller."""
        searched = self.searched
        rerouted = sample.rerouted(self.project.read(self.study, "decisions"))
        return TodaysChoice(
            searched["chosen"]["family"], goal_of(searched), searched["weights"], rerouted
        )

    def sampled_items(self) -> pd.DataFrame:
        """Return the sample's items to label, less those whose answers have changed since."""
        self.require_judge()
        sample = self.sample
        if sample is None:
            raise InputError(
                f"there is no sample yet: run `regime audit sample {self.study}{self.option} --size 100`"
            )
        return self._items(sample.keys())

    def labelled_items(self, annotator: str, mode: labels.Mode) -> tuple[pd.DataFrame, int]:
        """Return the items that an annotator labelled or skipped in this mode, in any sample.

        Also return how many are left out because their answers have changed since.
        """
        self.require_judge()
        keys = labels.keys_labelled(self.current_labels, annotator, mode)
        items = self._items(keys)
        return items, len(keys) - len(items)

    def suspicious_items(self, size: int) -> pd.DataFrame:
        """Return the items to review: those on which the judge is likeliest to be wrong.

        None of them awaits its blind label, since seeing the judge's would spoil that.
        """
        self.require_judge()
        sample = self.sample
        standing = self.current_labels
        labelled_blind = set(standing[standing["mode"] == "blind"]["key"])
        waiting = set(sample.keys() if sample else ()) - labelled_blind
        keys = [key for key in suspicion(self.judged).index if key not in waiting]
        return self._items(keys[:size])

    def add(self, new: list[labels.Label], *, overwrite: bool = False) -> int:
        """Store the labels that say something new, and return their number."""
        changed = labels.news(labels.history(self.folder, self.readable), new, overwrite=overwrite)
        labels.append(self.folder, changed)
        return len(changed)

    @cached_property
    def _judgements(self) -> pd.DataFrame:
        return self.project.read(self.study, "judgements")

    @property
    def _kinds(self) -> list[str]:
        """The names of the scales that the study has judgements on, the default first."""
        return list(self._judgements["kind"].unique()) or [RISK.name]

    @property
    def _unkeyed(self) -> pd.DataFrame:
        return on_scale(self._judgements, self.scale)

    def _items(self, keys: list[str]) -> pd.DataFrame:
        """Return these items, each with its request and the replies that gave its answer."""
        from regime.pipeline.chats import chats_of

        judged = pd.DataFrame({"key": keys}, dtype=str).merge(self.judged, on="key")
        chats = chats_of(self.project, self.study, set(judged["id"]))
        replies: dict[str, list[Reply]] = {key: [] for key in judged["key"]}
        for key, row_id, action in judged[["key", "id", "action"]].itertuples(index=False):
            if row_id in chats and action in chats[row_id].replies:
                replies[key].append(chats[row_id].replies[action])
        against = self._against
        references = {
            row_id: [chat.replies[against]]
            for row_id, chat in chats.items()
            if against in chat.replies
        }
        requests = {row_id: chat.request for row_id, chat in chats.items()}
        contexts = {row_id: chat.context for row_id, chat in chats.items()}
        items = judged.drop_duplicates("key", ignore_index=True)
        return items.assign(
            request=items["id"].map(requests.get),
            context=items["id"].map(contexts.get),
            replies=items["key"].map(replies.get),
            reference_replies=items["id"].map(references.get),
            **{self.scale.name: items["value"]},
        )

    def require_judge(self) -> None:
        """Refuse to go on if the study has no judgement on this scale."""
        if self.judged.empty and self.kind:
            raise InputError(f"{self.study} has nothing for {_OPTIONS[self.kind]} to audit")
        if self.judged.empty:
            raise InputError(
                f"{self.study} has no judge and no grader, so there is nothing to audit. A table needs "
                "<action>.answer or <action>.risk columns, and a gateway `keep_text: sampled`. "
                "If an earlier release ran it, change `version` in params.yaml and run `dvc repro`"
            )
