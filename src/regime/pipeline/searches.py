"""What `crossfit` hands to `select`: the table's searches, and the measurements of its signals."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa

from regime import formats, storage
from regime.pipeline.params import named_as_parameters
from regime.pipeline.project import Project
from regime.runtime.conditions import Conditions
from regime.runtime.names import ABSTAIN
from regime.selection.candidates import Chain, SignalReader
from regime.selection.request import SelectionRequest
from regime.table.outcomes import Outcomes, load_outcomes
from regime.theory.diagnostics import Measurements

Searches = dict[str, tuple[Chain, ...]]

_SEARCHES = pa.DataFrameSchema({"search": pa.Column(str, unique=True), "chains": pa.Column(str)})
_MEASUREMENTS = pa.DataFrameSchema(
    {
        "score": pa.Column(float, pa.Check.between(0, 1), nullable=True),
        r"^cell_\d+$": pa.Column(int, pa.Check.ge(0), regex=True, required=False),
    },
    strict=True,
)


def outcomes_for(
    project: Project, study: str, request: SelectionRequest
) -> tuple[Outcomes, SelectionRequest]:
    """Return the table and the request as `select` takes them.

    It refuses parameters that ask for what this table cannot give.
    """
    outcomes = outcomes_of(project, study, goal=bool(request.limit))
    with named_as_parameters():
        return request.on(outcomes)


def outcomes_of(project: Project, study: str, *, goal: bool) -> Outcomes:
    """Read the study's outcome table. Under a goal nothing abstains, unless its own table did."""
    table = project.read(study, "outcomes")
    about = project.about(study, "outcomes")
    if goal and about.get("abstain_added", True):
        table = table.drop(columns=[name for name in table if name.startswith(f"{ABSTAIN}.")])
    conditions = Conditions.model_validate(about.get("conditions", {}))
    return replace(load_outcomes(table, abstain=False), conditions=conditions)


def save(
    project: Project, study: str, searches: Searches, measured: Measurements, rows: int
) -> None:
    """Store the searches and the signals' measurements. `rows` is the outcome table's length."""
    frame = pd.DataFrame({"search": list(searches), "chains": map(json.dumps, searches.values())})
    storage.write_parquet(
        project.table(study, "crossfit"), frame, _SEARCHES, None, formats.CROSSFIT
    )
    score = np.full(rows, np.nan) if measured.score is None else measured.score.astype(float)
    cells = {f"cell_{count}": cell.astype(int) for count, cell in measured.cells.items()}
    storage.write_parquet(
        project.table(study, "measurements"),
        pd.DataFrame({"score": score, **cells}),
        _MEASUREMENTS,
        {"alpha": measured.alpha},
        formats.MEASUREMENTS,
    )


def load(project: Project, study: str) -> tuple[Searches, Measurements | None]:
    """Read what `save` stored.

    A file of an earlier format gives no searches and no measurements, so `select` works them out
    again from the table.
    """
    path = project.table(study, "crossfit")
    if storage.read_meta(path, formats.CROSSFIT)["format"] < formats.CROSSFIT:
        return {}, None
    searches = {}
    for search, chains in storage.read_parquet(path, formats.CROSSFIT).itertuples(index=False):
        searches[search] = tuple(map(_chain, json.loads(chains)))
    return searches, _load_measurements(project.table(study, "measurements"))


def _chain(stored: list[Any]) -> Chain:
    return tuple(
        SignalReader(family, tuple(needs), tuple(names)) for family, needs, names in stored
    )


def _load_measurements(path: Path) -> Measurements:
    frame = storage.read_parquet(path, formats.MEASUREMENTS)
    score = frame.pop("score")
    return Measurements(
        alpha=storage.read_meta(path, formats.MEASUREMENTS)["alpha"],
        score=score.to_numpy() if score.notna().all() else None,
        cells={int(name.removeprefix("cell_")): frame[name].to_numpy() for name in frame},
    )
