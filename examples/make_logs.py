"""Write simulated lm-evaluation-harness logs of three models, for docs/guides/evaluation-logs.md.

python examples/make_logs.py FOLDER [SEED]
"""

import json
import sys
from pathlib import Path

import numpy as np

QUESTIONS, OPTIONS = 2000, 4
SKILLS = {"small": 2.2, "medium": 3.2, "large": 4.0}


def main(folder: Path, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    ease, targets = random.gamma(3, 1 / 3, QUESTIONS), random.integers(OPTIONS, size=QUESTIONS)
    folder.mkdir(parents=True, exist_ok=True)
    for model, skill in SKILLS.items():
        lines = []
        for number, target in enumerate(targets.tolist()):
            scores = random.normal(size=OPTIONS) + skill * ease[number] * np.eye(OPTIONS)[target]
            likelihoods = scores - np.logaddexp.reduce(scores)
            sample = {
                "doc_id": number,
                "doc": {"question": f"Simulated question {number}"},
                "target": str(target),
                "filtered_resps": [[f"{value:.4f}", "False"] for value in likelihoods],
                "filter": "none",
                "metrics": ["acc"],
                "acc": float(scores.argmax() == target),
            }
            lines.append(json.dumps(sample) + "\n")
        (folder / f"{model}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
