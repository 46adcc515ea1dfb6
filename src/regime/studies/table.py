"""`kind: table`: a user's own outcome table."""

from pathlib import Path

import pandas as pd

from regime import storage
from regime.llm.judgements import RISKS, judgements_frame
from regime.studies.base import TableStudy
from regime.studies.download import read_bytes
from regime.table.columns import ABSTAIN, TEXT, Columns
from regime.table.reading import parse_table
from regime.table.schema import clean, outcome_schema


class OwnTable(TableStudy):
    def fetch(self, source: str | None, raw: Path) -> None:
        table = clean(parse_table(read_bytes(source), str(source)))
        if "id" not in table:
            table.insert(0, "id", (table.index + 1).astype(str))
        storage.write_parquet(raw / "table.parquet", table, outcome_schema(table))

    def table(self, raw: Path) -> pd.DataFrame:
        return storage.read_parquet(raw / "table.parquet")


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
