"""`kind: gateway`: the graded sample in a gateway's log."""

import sys
from datetime import date
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import field_validator, model_validator

from regime import formats, storage
from regime.errors import InputError
from regime.gateway.reading import Reader
from regime.gateway.settings import ROUTED
from regime.live.period import Period
from regime.live.table import conditions, sample_table
from regime.live.traffic import Logs
from regime.runtime.conditions import Conditions
from regime.studies.base import TABLE, ReadyTable, save_table
from regime.table.columns import Columns


class GatewayLog(ReadyTable):
    """A study of a gateway's log. It uses the grades that are stored there, and never pays for one."""

    # The route whose samples make the table.
    route: str = ROUTED
    # Use only the requests from this time on, or from this long ago, such as `30d`. Quote a date.
    since: str | None = None
    # Use only the requests before this time. Quote a date.
    until: str | None = None
    # Models to leave out of the table.
    without: tuple[str, ...] = ()
    # Whether to accept a sample that was graded selectively.
    partial: bool = False
    # For pairwise grades, whether a better answer offsets a worse one. By default, as the log's
    # controller had it.
    better_offsets: bool | None = None

    @field_validator("since", "until", mode="before")
    @classmethod
    def _in_quotes(cls, value: object) -> object:
        if isinstance(value, date):
            raise ValueError("put the date in quotes, or DVC cannot read it")
        return value

    @model_validator(mode="after")
    def _a_period(self) -> Self:
        Period.parse(self.since, self.until)
        return self

    def read(self, source: str | None) -> pd.DataFrame:
        return self._table_of(self._logs(source))

    def fetch(self, source: str | None, raw: Path) -> None:
        logs = self._logs(source)
        table = self._table_of(logs)
        save_table(raw, table, _about(logs, table, self.without))

    def conditions(self, table: pd.DataFrame, raw: Path) -> Conditions:
        return Conditions.model_validate(self._stored_about(raw)["conditions"])

    def against(self, raw: Path) -> str | None:
        return Conditions.model_validate(self._stored_about(raw)["conditions"]).against

    def to_audit(self, table: pd.DataFrame, raw: Path) -> pd.DataFrame:
        """Leave out the rows that people graded, or that needed no grade."""
        return table[~table["id"].isin(self._stored_about(raw)["not_by_a_grader"])]

    def _stored_about(self, raw: Path) -> dict[str, Any]:
        """Return what `fetch` kept of the log, besides its table."""
        stored = storage.read_meta(raw / TABLE, formats.OUTCOMES)
        if "conditions" in stored:
            return stored
        # An earlier release stored the table alone. `locate` has left a link to the log beside it.
        return _about(self._logs(str(raw.with_name("source"))), self.table(raw), self.without)

    def _logs(self, source: str | None) -> Logs:
        if source is None or not Path(source).is_dir():
            raise InputError(f"source {source}: name the gateway's `log`, which is a folder")
        period = Period.parse(self.since, self.until)
        return Logs(Reader(Path(source)), period, self.route, better_offsets=self.better_offsets)

    def _table_of(self, logs: Logs) -> pd.DataFrame:
        table, notes = sample_table(logs, without=self.without, partial=self.partial)
        print(*notes, sep="\n", file=sys.stderr)
        return table


def _about(logs: Logs, table: pd.DataFrame, without: tuple[str, ...]) -> dict[str, Any]:
    """Return what later stages need of the log, besides its table."""
    actions = Columns.parse(table.columns).actions
    grades = {sample.id: logs.grades.of(sample, actions) for sample in logs.samples}
    return {
        "conditions": conditions(logs, without=without).model_dump(mode="json"),
        "not_by_a_grader": [
            sample_id
            for sample_id, grade in grades.items()
            if grade and grade.source in ("people", "equal answers")
        ],
    }


STUDY = GatewayLog
