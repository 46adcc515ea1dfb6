"""What a controller did on some rows, as controller.json, verdict.json and evaluation.json put it."""

import numpy as np

from regime.runtime.batch import Kind
from regime.runtime.certificate import Range
from regime.runtime.goal import Goal
from regime.runtime.stored import Stored


class Against(Stored):
    """How a controller compares with always taking `baseline`."""

    baseline: str
    accuracy_change: Range
    bill_share: Range | None  # None if the baseline is free

    def toward(self, goal: Goal | None) -> "GoalFigures | None":
        """Return these figures with the goal's limit beside them, if there is a goal."""
        if not goal:
            return None
        return GoalFigures(**dict(self), kind=goal.kind, limit=goal.limit)


class GoalFigures(Against):
    """That comparison, with the kind and size of the goal's limit."""

    kind: str
    limit: float


class Path(Stored):
    """One way through a controller, and the share of the rows that took it."""

    ran: tuple[str, ...]  # the sources read, in order
    action: str
    share: float


class Point(Stored):
    """Means over the rows, and the share of them that each action answers."""

    loss: float
    accuracy: float
    risk: float
    cost: float
    shares: dict[str, float]


class Routed(Point):
    """A controller's means, with the paths that the rows took."""

    paths: list[Path]


class Fixed(Point):
    """The means of always taking one action."""

    gain: Range  # the controller's, over this action


class Spread(Stored):
    """A signal's values, on the rows whose path read it. A text is measured in words.

    `shares` has one entry for each of `edges` (at most that, and above the one before) or `levels`,
    then one for all other values, then one for missing ones.
    """

    kind: Kind
    rows: int
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    shares: tuple[float, ...] = ()

    def count(self, values: np.ndarray) -> np.ndarray:
        """Count how many of these labels, or numbers, fall under each of `shares`."""
        if self.kind == "category":
            other = len(self.levels)
            bin_of = {level: position for position, level in enumerate(self.levels)}
            bin_of[""] = other + 1
            bins = np.array([bin_of.get(label, other) for label in values], dtype=int)
        else:
            known = np.searchsorted(self.edges, values)
            bins = np.where(np.isnan(values), len(self.edges) + 1, known)
        return np.bincount(bins, minlength=len(self.edges) + len(self.levels) + 2)


class Summary(Stored):
    """The part of a verdict that a gateway and its monitor need, so controller.json has it too."""

    n: int
    measured_on: int  # the rows behind the controller's figures
    certified: bool
    best_fixed: str
    controller: Routed
    against: Against
    fixed: dict[str, Fixed]
    reference: dict[str, Spread]
    columns: tuple[str, ...]  # all the table's signals, which tell the gateway how they were made


class Fingerprints(Stored):
    """Hashes by which `evaluate` recognises the rows that a controller was made from."""

    by: str  # "text", "numbers", "id" or "words"
    columns: tuple[str, ...]
    complete: bool  # of a large table, only the lowest hashes are kept
    hashes: str  # in base64, six bytes a row: five of those columns, and one of its outcomes
