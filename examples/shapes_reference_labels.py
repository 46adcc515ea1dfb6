"""Fill in an exported audit sheet of `shapes` from the scenes' known truth.

These are reference labels, computed and not given by a person. Every question is yes/no and settled
by its scene, so a right answer is grounded, a wrong one contradicted, and any other unverifiable.

python examples/shapes_reference_labels.py SHEET.csv
"""

import sys
from pathlib import Path

import pandas as pd

from regime import storage
from regime.audit.items import with_keys
from regime.pipeline.project import Project


def main(path: Path) -> None:
    judged = with_keys(Project.here().read("shapes", "judgements"))
    labels = judged["correct"].map({1: "grounded", 0: "contradicted"})
    labels = labels.where(judged["answer"].isin(("yes", "no")), "unverifiable")
    sheet = pd.read_csv(path, dtype=str)
    sheet["label"] = sheet["key"].map(dict(zip(judged["key"], labels, strict=True)))
    storage.write_text(
        path, sheet.assign(note="reference label, from the scene's truth").to_csv(index=False)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
