"""What every study is: a block of params.yaml that knows how to get its data."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from pydantic import BaseModel, ConfigDict, PositiveInt

from regime import formats, storage
from regime.runtime.conditions import Conditions
from regime.table.schema import outcome_schema

TABLE = "table.parquet"


class Study(BaseModel, ABC):
    """The fields are the keys that `studies.<name>` accepts.

    A module of this package becomes a kind of study by naming its class `STUDY`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    # A download address, or a local path that is absolute or relative to the project.
    source: str | None = None
    # Use only this many rows, as for a trial run.
    limit: PositiveInt | None = None
    # Whether to add the action that answers nothing.
    abstain: bool = True

    pool: ClassVar[str] = "canonical"  # the families that the paper's protocol compares
    paper_name: ClassVar[str | None] = None  # the benchmark's row in the paper's tables
    # For the estimates that come before any download. A user's own source has none.
    published_rows: ClassVar[int | None] = None
    source_bytes: ClassVar[float] = 0  # roughly

    @abstractmethod
    def fetch(self, source: str | None, raw: Path) -> None:
        """Fill the empty folder `raw`. A local `source` arrives as an absolute path."""

    @property
    def source_files(self) -> list[str]:
        """The addresses or paths that `fetch` reads."""
        return [self.source] if self.source else []

    @property
    def reading_settings(self) -> dict[str, Any]:
        """The settings that decide what `fetch` writes, as JSON."""
        return self.model_dump(mode="json", exclude={"limit", "abstain"})

    def check_raw(self, raw: Path) -> None:
        """Refuse stored raw data that does not suit the other settings."""

    @property
    def has_paper_models(self) -> bool:
        """Whether the actions come from the models that the paper used."""
        return False

    @property
    def model_names(self) -> dict[str, str]:
        """The model behind each role, for reports."""
        return {}


class TableStudy(Study):
    """A study that reaches its outcome table without a language model."""

    @abstractmethod
    def table(self, raw: Path) -> pd.DataFrame:
        """Return the outcome table, with an `id` column."""

    def conditions(self, table: pd.DataFrame, raw: Path) -> Conditions:
        """Return what a controller must know of how the table was made."""
        return Conditions()


class ReadyTable(TableStudy):
    """A study whose raw data is already its outcome table."""

    @abstractmethod
    def read(self, source: str | None) -> pd.DataFrame:
        """Read the source, and return its cleaned table with an `id` column."""

    def fetch(self, source: str | None, raw: Path) -> None:
        save_table(raw, self.read(source), about={})

    def table(self, raw: Path) -> pd.DataFrame:
        return storage.read_parquet(raw / TABLE, formats.OUTCOMES)

    def to_audit(self, table: pd.DataFrame, raw: Path) -> pd.DataFrame:
        """Return the rows whose risks and grades came from some judge."""
        return table

    def against(self, raw: Path) -> str | None:
        """Return the action with whose answers the others' were compared, if any."""
        return None


def save_table(raw: Path, table: pd.DataFrame, about: dict[str, Any]) -> None:
    """Store a ready table. `about` is what later stages need of its source, besides the table."""
    storage.write_parquet(raw / TABLE, table, outcome_schema(table), about, formats.OUTCOMES)
