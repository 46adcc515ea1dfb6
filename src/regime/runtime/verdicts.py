"""What a controller's verdict said of it."""

from pathlib import Path
from typing import Any

from regime import formats, storage
from regime.runtime.controller import Controller


def summary_of(
    path: Path | None, controller: Controller, *, unnamed: bool = False
) -> dict[str, Any]:
    """The keys of `Summary`. A controller of format 1 or 2 has them in its verdict, or not at all."""
    if table := controller.file.table:
        return table.model_dump(mode="json")
    return verdict_beside(path, controller, unnamed=unnamed) if path else {}


def verdict_beside(path: Path, controller: Controller, *, unnamed: bool = False) -> dict[str, Any]:
    """The verdict.json in the folder of the controller's file. Empty if none, or another's.

    The first release named no id. `unnamed` accepts such a verdict if it describes this controller.
    """
    beside = path.with_name("verdict.json")
    verdict = storage.read_json(beside, formats.VERDICT) if beside.exists() else {}
    if named := (verdict.get("controller") or {}).get("id"):
        return verdict if named == controller.id else {}
    return verdict if unnamed and _describes(verdict, controller) else {}


def _describes(verdict: dict[str, Any], controller: Controller) -> bool:
    chosen = verdict.get("chosen") or {}
    described = (
        (verdict.get("actions"), list(controller.actions)),
        (verdict.get("weights"), controller.weights._asdict()),
        (str(chosen.get("family")).partition("@")[0], controller.family),
        (chosen.get("signals"), list(controller.signals)),
        (chosen.get("rules"), controller.rules),
    )
    return not controller.goal and all(said == found for said, found in described)
