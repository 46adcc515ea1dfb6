"""Finds all that the log holds of one request, by its id."""

from typing import NamedTuple

from regime.errors import InputError
from regime.gateway.reading import Reader
from regime.live.sample import Record
from regime.live.traffic import readable_controller
from regime.runtime.controller import Controller


class Logged(NamedTuple):
    request: Record
    sample: Record | None
    feedback: list[Record]  # the oldest first
    controller: Controller | None  # None if its file is gone


def look_up(reader: Reader, request_id: str) -> Logged:
    """Find a request's records and its controller. Raises InputError if it is not in the log."""
    records = list(reader.mentioning(request_id))
    request = next((record for record in records if record["kind"] == "request"), None)
    if not request:
        raise InputError(
            f"the folder {reader.folders[0]} has no request {request_id}. Give the reply's x-regime-id header; "
            "if that is right, its log has been deleted, or is in another folder (--log)"
        )
    sample = next((record for record in records if record["kind"] == "sample"), None)
    feedback: list[Record] = [record for record in records if record["kind"] == "feedback"]
    folder = reader.controller_folder(request["controller"])
    controller = readable_controller(folder / "controller.json") if folder else None
    feedback.sort(key=lambda record: record["time"])
    return Logged(request, sample, feedback, controller)
