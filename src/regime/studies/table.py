"""`kind: table`: a user's own outcome table."""

import pandas as pd

from regime.studies.base import ReadyTable
from regime.studies.download import read_bytes
from regime.table.agreement import with_agreements
from regime.table.reading import parse_table
from regime.table.schema import clean


class OwnTable(ReadyTable):
    compare_answers: bool = True

    def read(self, source: str | None) -> pd.DataFrame:
        table = clean(parse_table(read_bytes(source), str(source)))
        if "id" not in table:
            table.insert(0, "id", (table.index + 1).astype(str))
        return with_agreements(table) if self.compare_answers else table


STUDY = OwnTable
