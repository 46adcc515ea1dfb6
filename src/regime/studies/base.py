"""What every study is: a block of params.yaml that knows how to get its data."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

import pandas as pd
from pydantic import BaseModel, ConfigDict, PositiveInt

from regime import formats, storage
from regime.table.schema import outcome_schema


class Study(BaseModel, ABC):
    """The fields are the keys that `studies.<name>` accepts.

    A module of this package becomes a kind of study by naming its class `STUDY`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: str | None = None  # a download address or a local path
    limit: PositiveInt | None = None  # a trial run on this many rows
    abstain: bool = True

    pool: ClassVar[str] = "canonical"  # the families that the paper's protocol compares
    paper_name: ClassVar[str | None] = None  # the benchmark's row in the paper's tables

    @abstractmethod
    def fetch(self, source: str | None, raw: Path) -> None:
        """Fill the empty folder `raw`. A local `source` arrives as an absolute path."""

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
        """The outcome table, with an `id` column."""


class ReadyTable(TableStudy):
    """A study whose raw data is already its outcome table."""

    @abstractmethod
    def read(self, source: str | None) -> pd.DataFrame:
        """The cleaned table, with an `id` column."""

    def fetch(self, source: str | None, raw: Path) -> None:
        table = self.read(source)
        storage.write_parquet(
            raw / "table.parquet", table, outcome_schema(table), version=formats.OUTCOMES
        )

    def table(self, raw: Path) -> pd.DataFrame:
        return storage.read_parquet(raw / "table.parquet", formats.OUTCOMES)

    def to_audit(self, table: pd.DataFrame, source: Path) -> pd.DataFrame:
        """The rows whose risks and grades came from some judge."""
        return table
