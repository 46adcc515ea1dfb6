"""Where a project keeps each thing. dvc.yaml names the same paths."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from regime import formats, storage
from regime.errors import SourceUnavailableError
from regime.pipeline.params import Params

if TYPE_CHECKING:
    import pandas as pd
    from pandera.pandas import DataFrameSchema

Table = Literal[
    "generations",
    "judgements",
    "features",
    "labels",
    "outcomes",
    "crossfit",
    "measurements",
    "losses",
    "decisions",
]
AskingStage = Literal["generate", "judge", "features"]
_FORMATS: dict[Table, int] = {
    "generations": formats.GENERATIONS,
    "judgements": formats.JUDGEMENTS,
    "features": formats.FEATURES,
    "labels": formats.LABEL_TABLE,
    "outcomes": formats.OUTCOMES,
    "decisions": formats.DECISIONS,
}


@dataclass(frozen=True)
class Project:
    """A folder that has a params.yaml: its parameters, its paths, and its stages' tables."""

    root: Path

    @classmethod
    def here(cls) -> Project:
        """Return the project that holds the current folder."""
        folder = Path.cwd()
        roots = (root for root in (folder, *folder.parents) if (root / "params.yaml").exists())
        return cls(next(roots, folder))

    @cached_property
    def params(self) -> Params:
        return Params.load(self.root / "params.yaml")

    @property
    def workspace(self) -> Path:
        """The user's own checkout, also inside the copy that `dvc exp run --temp` works in."""
        return Path(os.environ.get("DVC_ROOT", self.root))

    @property
    def reply_cache(self) -> Path:
        return self.workspace / ".cache" / "replies"

    @property
    def logs(self) -> Path:
        """The folder for the logs of the servers that Regime starts."""
        return self.workspace / ".cache" / "logs"

    @property
    def fingerprints(self) -> Path:
        return self.root / "data" / "fingerprints"

    @property
    def summaries(self) -> Path:
        return self.root / "data" / "summary"

    @property
    def synthetics(self) -> Path:
        return self.root / "reports" / "synthetics"

    def bundled(self, study: str) -> Path:
        """Return the folder of the inputs and cached replies that ship in git."""
        return self.root / "data" / "bundled" / study

    def work(self, study: str) -> Path:
        return self.root / "data" / "work" / study

    def source(self, study: str) -> Path:
        """Return the link to the study's source, by which DVC notices an edit to it."""
        return self.work(study) / "source"

    def raw(self, study: str) -> Path:
        return self.work(study) / "raw"

    def replies(self, study: str, stage: AskingStage) -> Path:
        return self.work(study) / "replies" / stage

    def judges(self, study: str) -> Path:
        """Return the folder of the records of the judges that the study has used."""
        return self.work(study) / "judges"

    def judge_cache(self, study: str) -> Path:
        """Return the folder of those records from every commit and experiment on this machine."""
        return self.workspace / ".cache" / "judges" / study

    def scoreboard(self, study: str) -> Path:
        return self.reports(study) / "judges.json"

    def runs_step(self, step: str) -> bool:
        """Whether dvc.yaml has this step. That of an earlier release lacks the newer ones."""
        path = self.root / "dvc.yaml"
        return path.exists() and step in path.read_text(encoding="utf-8")

    def fetched(self, study: str) -> Path:
        """Return the file that records the settings by which the raw data was read."""
        return self.raw(study) / "fetched.json"

    def table(self, study: str, name: Table) -> Path:
        return self.work(study) / f"{name}.parquet"

    def read(self, study: str, name: Table) -> pd.DataFrame:
        """Read one of a study's tables, in today's format even if an earlier release wrote it."""
        frame = storage.read_parquet(self.table(study, name), _FORMATS[name])
        if name in ("judgements", "labels") and "value" not in frame:
            return _with_values(frame)
        if name == "decisions" and "share" not in frame:  # from before random mixes
            return frame.assign(share=1.0)
        return frame

    def about(self, study: str, name: Table) -> dict[str, Any]:
        """Return what the stage that wrote a table left in its footer."""
        return storage.read_meta(self.table(study, name), _FORMATS[name])

    def write(
        self,
        study: str,
        name: Table,
        frame: pd.DataFrame,
        schema: DataFrameSchema,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        """Check a table against its schema and store it, with `about` in its footer."""
        storage.write_parquet(self.table(study, name), frame, schema, about, _FORMATS[name])

    def document(self, study: str, name: Literal["curves", "quality"]) -> Path:
        return self.work(study) / f"{name}.json"

    def labeling(self, study: str) -> Path:
        return self.root / "labeling" / study

    def locate(self, study: str) -> str | None:
        """Return the study's source: an address as it is, a local path made absolute."""
        source = self.params.block(study).get("source")
        if source is None or "://" in str(source):
            return source
        path = self.workspace / Path(str(source)).expanduser()
        if not path.exists():
            raise SourceUnavailableError(f"params.yaml: studies.{study}.source: there is no {path}")
        return str(path.resolve())

    def reports(self, study: str = "") -> Path:
        return self.root / "reports" / study


def _with_values(frame: pd.DataFrame) -> pd.DataFrame:
    """Upgrade judgements or labels that have the column `risk` in place of `value`.

    Format 1 holds risks alone. Format 2 has grades in that column too, as 1 for incorrect.
    """
    frame = frame.assign(kind=frame.get("kind", "risk"), reference=frame.get("reference", ""))
    risk = frame.pop("risk")
    frame["value"] = risk.where(frame["kind"] == "risk", 1 - risk)
    return frame
