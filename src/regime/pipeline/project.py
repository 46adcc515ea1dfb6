"""Where a project keeps each thing. dvc.yaml names the same paths."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from regime.pipeline.params import Params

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


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def here(cls) -> "Project":
        """The project that holds the current folder."""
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
    def summaries(self) -> Path:
        return self.root / "data" / "summary"

    def bundled(self, study: str) -> Path:
        """Inputs and cached replies that ship in git."""
        return self.root / "data" / "bundled" / study

    def work(self, study: str) -> Path:
        return self.root / "data" / "work" / study

    def source(self, study: str) -> Path:
        return self.work(study) / "source"

    def raw(self, study: str) -> Path:
        return self.work(study) / "raw"

    def table(self, study: str, name: Table) -> Path:
        return self.work(study) / f"{name}.parquet"

    def document(self, study: str, name: Literal["curves", "quality"]) -> Path:
        return self.work(study) / f"{name}.json"

    def labeling(self, study: str) -> Path:
        return self.root / "labeling" / study

    def reports(self, study: str = "") -> Path:
        return self.root / "reports" / study
