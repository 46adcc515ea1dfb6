"""What the documents of this package share."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

Json = Mapping[str, Any]  # a stored file's contents, before they are read into a document


class Readable(BaseModel):
    """A stored document, or a part of one."""

    # A command reads few kinds of document, so each schema is built only when it is first used.
    model_config = ConfigDict(extra="ignore", frozen=True, defer_build=True, populate_by_name=True)


class ReportedRange(Readable):
    """An estimate, with the ends of its range if they were worked out."""

    estimate: float
    low: float | None = None
    high: float | None = None


class MeanFigures(Readable):
    """A controller's or an action's means over the rows."""

    loss: float
    accuracy: float
    risk: float
    cost: float
    shares: dict[str, float]  # of the rows, by the action that answers them
