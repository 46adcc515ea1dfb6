"""Deleting what is older than `keep_logs` from the log's folder."""

import json
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path

from regime import storage
from regime.gateway import clocks
from regime.gateway.log import PREFIX

# A file takes lines for this share of keep_logs, and sweeps are as frequent, so that no line
# outlives the limit by much.
SLACK = 0.05
_DAY = 86400
_STEP = 5  # seconds by which two clocks must part, for one of them to have been set

_say = logging.getLogger("regime")


class Sweeper:
    """Deletes old files. Any number of gateways may sweep one folder."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._offset = math.inf  # of the disk's clock from the steady one, as far as it is trusted
        self._trusted_at = 0.0
        self.failing = False

    def sweep(self, keep_seconds: float) -> None:
        """Delete the logs and grades older than `keep_seconds`, but never people's labels."""
        now = self._now(keep_seconds)
        errors = []
        for path in self._files():
            try:
                age = now - path.stat().st_mtime
                if age <= keep_seconds:
                    continue
                if age < _DAY and path.match("grades-*.json"):
                    _empty_grades(path)
                else:
                    path.unlink()
            except FileNotFoundError:  # another gateway was quicker
                continue
            except OSError as error:
                errors.append(error)
        if errors and not self.failing:
            _say.error("Cannot delete all that is older than keep_logs: %s", errors[0])
        self.failing = bool(errors)

    def _now(self, keep_seconds: float) -> float:
        """Return the disk's time, ignoring a jump forward until `keep_seconds` have passed.

        Otherwise a clock that is set wrongly would delete files that are still young.
        """
        steady = clocks.steady()
        offset = clocks.disk_now(self._log) - steady
        if offset < self._offset + _STEP or steady - self._trusted_at > keep_seconds:
            self._offset = offset
            self._trusted_at = steady
        return steady + self._offset

    def _files(self) -> Iterator[Path]:
        yield from self._log.glob(f"{PREFIX}*.jsonl")
        yield from self._log.glob("pilot/**/journal/*.jsonl")  # of a grading that was broken off
        grades = self._log / "grades"
        for path in grades.rglob("*"):
            is_label = path.is_relative_to(grades / "labels")  # people's work cannot be made again
            if path.is_file() and not is_label and not path.name.endswith(".lock"):
                yield path


def _empty_grades(path: Path) -> None:
    """Remove the grades from a batch's file, but keep its cost and its time.

    The cost counts against max_grading_spend for a day. A damaged file is deleted.
    """
    status = path.stat()
    try:
        batch = json.loads(path.read_bytes())
        if not batch["grades"]:
            return
    except (ValueError, LookupError, TypeError):
        path.unlink()
        return
    storage.write_json(path, batch | {"grades": {}}, indent=None, private=True)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
