"""Reads a pilot's samples back from the log, at today's prices."""

from collections.abc import Sequence

from regime.gateway.cache_costs import with_cache_priced
from regime.gateway.orders import fingerprint
from regime.gateway.reading import Place, Reader
from regime.live.pilot.folder import Folder
from regime.live.pilot.index import Taken
from regime.live.pilot.rows import Samples
from regime.live.pilot.sampled import SampleRow, as_samples, with_grades


class SampleReader:
    def __init__(self, folder: Folder, log: Reader) -> None:
        self.log = log
        self._route = folder.route
        self._saved = folder.saved
        self._index = folder.index
        models = self._route.models
        self._fingerprints = {key: fingerprint(models[key]) for key in self._route.candidates}

    def read(self, place: Place) -> SampleRow | None:
        """Read the sample at this place in the log. None if it has been deleted."""
        record = self.log.at(place)
        if not record or record["kind"] not in ("sample", "request"):
            return None
        priced = with_cache_priced(record, self._route.models)
        return SampleRow.of(priced, place, self._route, self._fingerprints)

    def recall(self, requests: Sequence[str]) -> Samples:
        """Read back the samples of these ids that are still in the log, graded as they were counted."""
        counted = self._index.taken(requests)
        rows = []
        kept = []
        for taken in (counted[request] for request in requests if request in counted):
            if row := self.read(taken.place):
                rows.append(row)
                kept.append(taken)
        return self.graded(rows, kept)

    def ungraded(self, rows: Sequence[SampleRow]) -> Samples:
        """Turn rows into a table with no grades."""
        route = self._route
        books = self._saved.books
        baseline = route.asked.baseline
        warmth = books.ledger.warmth(baseline, route.models[baseline])
        return as_samples(rows, route, books.usual_cost(route), warmth)

    def graded(self, rows: Sequence[SampleRow], counted: Sequence[Taken]) -> Samples:
        """Turn rows into a table, with the grades in `counted`."""
        # What an earlier era's controller served says nothing of the one that serves now.
        served = self._saved.served
        changes = [taken.change if taken.controller in served else None for taken in counted]
        return with_grades(self.ungraded(rows), [taken.correct for taken in counted], changes)
