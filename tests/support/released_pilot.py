"""The archives that the third release stored, and its pilots in front of mock models."""

import json
import re
import tarfile
from pathlib import Path

from support.released import read

STORED = Path(__file__).parents[1] / "stored" / "format-3"
STORED_ADDRESS = "http://127.0.0.1:8081/v1"
RIGHT = "Paris"
WRONG = "Dijon"


def unpack(archive, folder):
    with tarfile.open(STORED / archive) as tar:
        tar.extractall(folder, filter="data")


def unpack_gateway(archive, rig):
    """Unpack a gateway's folder, and point its file at the rig's models. Returns the file."""
    unpack(archive, rig.folder)
    file = rig.folder / "gateway.yaml"
    file.write_text(file.read_text().replace(STORED_ADDRESS, rig.upstream))
    return file


class StoredPilot:
    """A released pilot's folder, in front of the models that it knew. Medium is the grader."""

    def __init__(self, name, rig, ok):
        self.rig = rig
        self.ok = ok
        self.file = unpack_gateway(f"pilots/{name}.tar.xz", rig)
        ((self.route, self.released),) = read("pilot.json")["routes"].items()
        self.graded_before = read("provider.json")["graded"]
        self.graded_now = []
        rig.models.answer = self.answer

    def answer(self, model, prompt):
        if model != "medium":
            return RIGHT, 0.9
        number = re.search(r"Question (\d+)", prompt)[1]
        answer, grade = (WRONG, "incorrect") if WRONG in prompt else (RIGHT, "correct")
        self.graded_now.append(f"{number} {answer}")
        return json.dumps({"reason": "It is known.", "grade": grade}), 0.9

    def look(self):
        self.ok("pilot", self.file, "--once", "--out", "today")
        return read("today/pilot.json")["routes"][self.route]

    def records(self, kind):
        """Read the log by its documented format, the oldest record first."""
        lines = [
            line
            for path in Path("log").glob("gateway-*.jsonl")
            for line in path.read_bytes().splitlines()
        ]
        records = [record for record in map(json.loads, lines) if record["kind"] == kind]
        return sorted(records, key=lambda record: record["time"])
