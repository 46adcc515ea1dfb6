"""`kind: table`: a user's own outcome table."""

from pathlib import Path

import pandas as pd

from regime.runtime.conditions import Conditions
from regime.studies.base import ReadyTable
from regime.studies.download import fetch_table
from regime.table.agreement import comparison, with_agreements
from regime.table.schema import clean


class OwnTable(ReadyTable):
    # Whether agreement between the actions' answers becomes a signal.
    compare_answers: bool = True

    def read(self, source: str | None) -> pd.DataFrame:
        table = clean(fetch_table(source))
        if "id" not in table:
            table.insert(0, "id", (table.index + 1).astype(str))
        return with_agreements(table) if self.compare_answers else table

    def conditions(self, table: pd.DataFrame, raw: Path) -> Conditions:
        return comparison(table) if self.compare_answers else Conditions()


STUDY = OwnTable
