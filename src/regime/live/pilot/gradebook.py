"""Gathers the grades that one look may use: people's labels, callers' feedback and the grader's batches."""

from collections.abc import Collection
from functools import cached_property

import pandas as pd

from regime.audit.scale import CORRECT
from regime.errors import InputError
from regime.gateway.sessions import digest
from regime.live.grades import Grades
from regime.live.pilot.folder import Folder
from regime.live.pilot.index import request_of
from regime.live.store import GradeStore, mean_labels
from regime.runtime.conditions import Conditions


class Gradebook:
    """Gives one look its grades from all three sources.

    It reads the labels once, when they are first needed. A damaged file is a warning, not an error.
    """

    def __init__(self, folder: Folder) -> None:
        self.store = GradeStore([folder.route.log])
        self.warnings: set[str] = set()
        self.labels_are_damaged = False  # known only once they have been read
        self._folder = folder

    def grades(self, requests: Collection[str], conditions: Conditions) -> Grades:
        """Return all the labels, with these requests' feedback and their grades from the grader."""
        grades = Grades(
            conditions.against, self._mean_labels, better_offsets=conditions.better_offsets
        )
        self._folder.index.fill(grades, requests)
        return grades

    def read_batches(self) -> set[str]:
        """Index the grader's new batches and book their cost. Returns the requests that they graded."""
        route = self._folder.route.name
        index = self._folder.index
        graded: set[str] = set()
        for batch in self.store.batches(but=index.batch_names()):
            ours = batch.route == route or batch.paid_by_pilot_of(route)
            index.add_batch(batch, batch.spent if ours else 0)
            graded.update(map(request_of, batch.grades))
        self._folder.saved.books.grading = index.grading_spend()
        self.warnings.update(map(str, self.store.damaged))
        return graded

    def labels_digest(self) -> str:
        """Return a digest that changes whenever a file of labels does."""
        stamps = (f"{path} {path.stat().st_mtime_ns}" for path in self.store.label_files())
        return digest(*stamps)

    def labelled_requests(self) -> set[str]:
        return set(map(request_of, self._mean_labels))

    @cached_property
    def labels(self) -> pd.DataFrame:
        """Each annotator's latest label of each answer. Empty if a file is damaged."""
        try:
            return self.store.labels()
        except InputError as error:
            self.labels_are_damaged = True
            self.warnings.add(f"no label counts until this is mended: {error.problems[0]}")
            return pd.DataFrame(columns=["key", CORRECT.name])

    @cached_property
    def _mean_labels(self) -> dict[str, float]:
        return mean_labels(self.labels) if self.store.label_files() else {}
