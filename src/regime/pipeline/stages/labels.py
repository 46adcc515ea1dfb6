"""Store the audits' labels that still fit their answers, as a table that may be empty."""

import sys

import pandas as pd
import pandera.pandas as pa

from regime.audit import labels
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project
from regime.runtime.pairwise import BETTER_GRADE

_SCHEMA = pa.DataFrameSchema(
    {
        "id": pa.Column(str),
        "action": pa.Column(str),
        "kind": pa.Column(str),
        "value": pa.Column(float, pa.Check.between(0, BETTER_GRADE)),
    },
    unique=["id", "action", "kind"],
)


def run(project: Project, study: str) -> None:
    audits = Audit.every(project, study)
    project.write(study, "labels", pd.concat(map(_corrections, audits)), _SCHEMA)


def _corrections(audit: Audit) -> pd.DataFrame:
    """Return the value that the audit's labels give to each answer that has any."""
    _warn_of_untracked_labels(audit)
    values = labels.corrections(audit.current_labels, audit.scale)
    if values.empty:
        return pd.DataFrame(columns=list(_SCHEMA.columns), dtype=str).astype({"value": float})
    judged = audit.judged
    stale = set(values.index) - set(judged["key"])
    if stale:
        print(
            f"warning: {len(stale)} labels are stale, and unused: their answers have changed",
            file=sys.stderr,
        )
    labelled = judged["key"].map(values).astype(float)
    return judged[["id", "action", "kind"]].assign(value=labelled).dropna()


def _warn_of_untracked_labels(audit: Audit) -> None:
    """Name each file of labels that DVC left out of an experiment's copy of the project."""
    for path in audit.project.workspace.glob(f"labeling/{audit.folder.name}/labels/*"):
        if not (audit.folder / "labels" / path.name).exists():
            print(f"warning: this experiment lacks {path.name}; `git add` it", file=sys.stderr)
