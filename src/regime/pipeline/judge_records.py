"""What each judge of a study has said, kept so that labels can score it at any later time.

A record is one judge's grades, by the answer's key. It stands in up to three places:

    data/work/STUDY/judges/     for a judge that the pipeline used; DVC pushes and pulls it
    .cache/judges/STUDY/        the same, where no checkout or temporary experiment loses it
    labeling/STUDY/judges/      for a judge that was named; git holds it, beside the labels
"""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd
import pandera.pandas as pa

from regime import formats, storage
from regime.audit.scale import Scale
from regime.audit.scoreboard import JudgeIdentity
from regime.pipeline.project import Project
from regime.runtime.stored import Stored

ID_LENGTH = 8
GRADE_COLUMNS = ["value", "reason", "dollars"]
_SCHEMA = pa.DataFrameSchema(
    {
        "key": pa.Column(str, unique=True),
        "value": pa.Column(float, nullable=True),  # NaN if the reply was unusable
        "reason": pa.Column(str),
        "dollars": pa.Column(float, nullable=True),  # NaN if the cost is unknown
    },
    strict=True,
)


class JudgeInUse(Stored):
    """Who gave a study's judgements of one kind. judgements.parquet has it in its footer."""

    id: str
    name: str
    spent: float = 0.0  # dollars, on all the study's answers


def judge_in_use(project: Project, study: str, scale: Scale) -> JudgeInUse:
    """Return whose judgements the study holds now, even if params.yaml has since been edited."""
    stated = project.about(study, "judgements").get("judges", {})
    if scale.name in stated:
        return JudgeInUse.model_validate(stated[scale.name])
    # An earlier release did not say, but the outcome table names the model.
    judgements = project.read(study, "judgements")
    models = {}
    if project.table(study, "outcomes").exists():
        models = project.about(study, "outcomes").get("models", {})
    return JudgeInUse(
        id=id_of_grades(judgements["value"][judgements["kind"] == scale.name]),
        name=models.get(scale.judge, f"the table's {scale.judge}"),
    )


def id_of_grades(values: pd.Series) -> str:
    """Return the id of a judge of which nothing is known but its grades."""
    numbers = values.fillna(-1.0).to_numpy("<f8")
    return hashlib.sha256(numbers.tobytes()).hexdigest()[:ID_LENGTH]


def add_record(folder: Path, scale: Scale, judge: JudgeIdentity, grades: pd.DataFrame) -> None:
    """Add grades, by key, to the judge's record in this folder. A later grade replaces an earlier."""
    path = folder / f"{scale.name}-{judge.id}.parquet"
    rows = grades[GRADE_COLUMNS].rename_axis("key").reset_index()
    if path.exists():
        rows = pd.concat([rows, storage.read_parquet(path, formats.JUDGE_RECORD)])
    rows = rows.drop_duplicates("key").sort_values("key")
    rows = rows.astype({"key": str, "value": float, "reason": str, "dollars": float})
    footer = {"judge": judge.model_dump(mode="json")}
    storage.write_parquet(path, rows, _SCHEMA, footer, formats.JUDGE_RECORD)


def read_records(
    folders: Iterable[Path], scale: Scale, keys: Collection[str]
) -> list[tuple[JudgeIdentity, pd.DataFrame]]:
    """Return each judge with its grades of these keys. Where folders differ, the first counts."""
    judges: dict[str, JudgeIdentity] = {}
    parts: dict[str, list[pd.DataFrame]] = {}
    for folder in folders:
        for path in sorted(folder.glob(f"{scale.name}-*.parquet")):
            footer = storage.read_meta(path, formats.JUDGE_RECORD)
            judge = JudgeIdentity.model_validate(footer["judge"])
            judges.setdefault(judge.id, judge)
            rows = pd.read_parquet(path, filters=[("key", "in", list(keys))])
            parts.setdefault(judge.id, []).append(rows)
    return [
        (judge, pd.concat(parts[judge.id]).drop_duplicates("key").set_index("key"))
        for judge in judges.values()
    ]


def dollars_in(folder: Path) -> float:
    """Return what all the grades in this folder have cost."""
    paths = folder.glob("*.parquet")
    records = (storage.read_parquet(path, formats.JUDGE_RECORD) for path in paths)
    return float(sum(record["dollars"].sum() for record in records))
