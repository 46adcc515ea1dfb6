"""What two equal models certify under pairwise grades, with and without better answers offsetting worse ones.

A local server replays two models' real answers from ZeroEval, and grades each pair perfectly by the
table's `correct`. The cheaper one is given a tenth of the other's price. A study's own stages do the rest.

python benchmarks/pairwise.py zeroeval.parquet [--seeds 0 1 2] [--max-drop 0.03]
"""

import argparse
import importlib
import json
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from regime.pipeline.project import Project

ROOT = Path(__file__).parent.parent
REPLAYED = {"small": "gpt-4o-2024-08-06", "large": "claude-3-5-sonnet-20241022"}
PRICES = {"small": 1, "large": 10, "judge": 1}
STAGES = (
    "fetch",
    "generate",
    "judge",
    "features",
    "labels",
    "outcomes",
    "crossfit",
    "losses",
    "select",
)
SCORERS: dict[str, dict[str, Any]] = {
    "true grades": {"grader": "judge"},
    "pairwise": {"grader": "judge", "against": "large"},
    "pairwise, losses alone": {"grader": "judge", "against": "large", "better_offsets": False},
}


def answer_of(row: pd.Series, model: str) -> str:
    return f"Answer: {row[f'{REPLAYED[model]}.answer']}".strip()


def reply_to(model: str, prompt: str, table: pd.DataFrame) -> str:
    row = table.iloc[int(re.findall(r"\[row (\d+)\]", prompt)[0])]
    if model != "judge":
        return answer_of(row, model)
    right = [answer_of(row, name) for name in REPLAYED if row[f"{REPLAYED[name]}.correct"]]
    shown = re.findall(r"<(first|second|answer)>\n(.*?)\n</\1>", prompt, re.DOTALL)
    # An answer that is repeated for its length says the same.
    is_right = [
        any(set(text.split("\n\n")) == set(answer.split("\n\n")) for answer in right)
        for _, text in shown
    ]
    if len(shown) == 1:
        return json.dumps({"reason": "Known.", "grade": "correct" if is_right[0] else "incorrect"})
    better = {(True, False): "first", (False, True): "second"}.get(tuple(is_right), "neither")
    return json.dumps({"reason": "Known.", "better": better})


@contextmanager
def replaying(table: pd.DataFrame) -> Iterator[str]:
    """Yields the server's address."""

    class Replayer(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send({"data": [{"id": name} for name in PRICES]})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            content = body["messages"][-1]["content"]
            prompt = content if isinstance(content, str) else content[-1]["text"]
            message = {"content": reply_to(body["model"], prompt, table)}
            choice = {"message": message, "finish_reason": "stop"}
            usage = {"prompt_tokens": 100, "completion_tokens": 10}
            self.send({"model": body["model"], "choices": [choice], "usage": usage})

        def send(self, document: dict[str, Any]) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Replayer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def write_questions(root: Path, table: pd.DataFrame, seed: int) -> None:
    """The ids decide which rows are learned from, so each seed deals them anew."""
    ids = np.random.default_rng(seed).permutation(len(table))
    questions = [
        {"id": str(ids[number]), "question": f"[row {number}] {text}"}
        for number, text in enumerate(table["input.text"])
    ]
    (root / "questions.jsonl").write_text("\n".join(map(json.dumps, questions)))


def certify(root: Path, url: str, scorer: dict[str, Any], max_drop: float) -> dict[str, Any]:
    models = {
        name: {"name": name, "base_url": url, "price": [price, price]}
        for name, price in PRICES.items()
    }
    study = {
        "kind": "questions",
        "source": "questions.jsonl",
        "candidates": list(REPLAYED),
        "scorer": scorer,
    }
    goal = {"max_drop": max_drop, "baseline": "large"}
    params = {"run": ["pairs"], "models": models, "studies": {"pairs": study}, "select": goal}
    (root / "params.yaml").write_text(json.dumps(params))
    project = Project(root)
    for stage in STAGES:
        importlib.import_module(f"regime.pipeline.stages.{stage}").run(project, "pairs")
    verdict = json.loads((project.reports("pairs") / "verdict.json").read_text())
    return {
        "certified": verdict["certified"],
        "bill": verdict["against"]["bill_share"]["estimate"],
        "change": verdict["against"]["accuracy_change"]["estimate"],
        **verdict["certificate"].get("better_and_worse", {}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--max-drop", type=float, default=0.03)
    options = parser.parse_args()
    table = pd.read_parquet(options.table)
    runs = []
    with TemporaryDirectory() as folder, replaying(table) as url:
        root = Path(folder)
        for name in ("prompts", "labeling"):
            shutil.copytree(ROOT / name, root / name)
        for seed in options.seeds:
            write_questions(root, table, seed)
            for name, scorer in SCORERS.items():
                figures = certify(root, url, scorer, options.max_drop)
                runs.append({"grades": name, "seed": seed, **figures})
    results = pd.DataFrame(runs)
    print(results.round(3).to_string(index=False))
    print(results.drop(columns="seed").groupby("grades").mean().round(3).to_string())


if __name__ == "__main__":
    main()
