"""`kind: table`: a user's own outcome table."""

import pandas as pd

from regime.llm.judgements import RISKS, judgements_frame
from regime.runtime.names import ABSTAIN, TEXT
from regime.studies.base import ReadyTable
from regime.studies.download import read_bytes
from regime.table.agreement import with_agreements
from regime.table.columns import Columns
from regime.table.reading import parse_table
from regime.table.schema import clean


class OwnTable(ReadyTable):
    compare_answers: bool = True

    def read(self, source: str | None) -> pd.DataFrame:
        table = clean(parse_table(read_bytes(source), str(source)))
        if "id" not in table:
            table.insert(0, "id", (table.index + 1).astype(str))
        return with_agreements(table) if self.compare_answers else table


def risks_as_judgements(table: pd.DataFrame) -> pd.DataFrame:
    """A table's risk columns as some judge's labels, so that they can be audited."""
    judged = [
        pd.DataFrame(
            {
                "id": table["id"],
                "action": action,
                "question": table.get(TEXT, ""),
                "answer": table.get(f"{action}.answer", ""),
                "correct": table[f"{action}.correct"],
                "risk": table[f"{action}.risk"],
                "label": table[f"{action}.risk"].map({risk: name for name, risk in RISKS.items()}),
            }
        )
        for action in Columns.parse(table.columns).actions
        if action != ABSTAIN and f"{action}.risk" in table
    ]
    return judgements_frame(pd.concat(judged, ignore_index=True) if judged else ())


STUDY = OwnTable
