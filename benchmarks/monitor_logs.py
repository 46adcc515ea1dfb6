"""Simulated traffic whose truth is known, and a gateway's log of it. The tests share them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from regime import Controller, formats

START = 1_772_323_200.0  # 2026-03-01
PRICES = {"small": [0.15, 0.6], "large": [2.5, 10]}
NAMES = {"small": "gpt-4o-mini-2024-07-18", "large": "gpt-4o-2024-08-06"}
COSTS = {"small": 0.00012, "large": 0.002}  # of 400 tokens in and 100 out
PROMPT = {"model": "regime", "messages": [{"role": "user", "content": "Why is that so? " * 100}]}


def changes(random: np.random.Generator, size: Any, mean: float, differ: float) -> np.ndarray:
    """Served grade less the baseline's. The two differ on the share `differ` of the requests."""
    chances = [(differ - mean) / 2, 1 - differ, (differ + mean) / 2]
    return random.choice([-1.0, 0.0, 1.0], size, p=chances)


def deploy(
    folder: Path, goal: tuple[str, float] | None = ("max_drop", 0.03), **settings: Any
) -> str:
    """Write gateway.yaml, for small where its margin is above 0.3. Returns the controller's id."""
    stop = {"signal": "small.margin", "test": ">", "value": 0.3}
    controller = {
        "format": 2,
        "family": "chain",
        "actions": list(PRICES),
        "weights": [1, 1, 0.05],
        "goal": goal and {"kind": goal[0], "limit": goal[1], "baseline": "large"},
        "needs": ["small"],
        "signals": {"small.margin": "number"},
        "stages": [
            {"run": ["small"], "stop_if": stop, "answer": "small"},
            {"run": [], "stop_if": None, "answer": "large"},
        ],
    }
    models = {name: {"name": NAMES[name], "price": price} for name, price in PRICES.items()}
    gateway = {"controller": "controller.json", "models": models} | settings
    (folder / "log").mkdir(parents=True, exist_ok=True)
    (folder / "controller.json").write_text(json.dumps(controller))
    (folder / "gateway.yaml").write_text(json.dumps(gateway))
    loaded = Controller.load(folder / "controller.json")
    loaded.save(folder / "log" / "controllers" / loaded.id / "controller.json")
    return loaded.id


def traffic(
    controller: str,
    requests: int,
    *,
    first: int = 0,
    sample: float = 1,
    fall: float = 0,
    easy: float = 1,
    turns: int = 1,
    seed: int = 0,
) -> Iterator[dict[str, Any]]:
    """A request a second, with feedback on both answers to each sampled one.

    Large is right on 90%. Where small answers it is as good, but for `fall` in all. Its margin is
    uniform from 0 to `easy`. A session's `turns` are all alike.
    """
    random = np.random.default_rng([seed, first])
    for number in range(first, first + requests):
        if (number - first) % turns == 0:
            margin, luck = easy * random.random(), random.random()
        action = "small" if margin > 0.3 else "large"
        path = ["small"] if action == "small" else ["small", "large"]
        about = {"id": f"{number:032x}", "time": START + number}
        served = about | {
            "controller": controller,
            "session": f"s{number // turns}" if turns > 1 else None,
            "route": "controller",
            "sample_rate": sample,
            "action": action,
            "fallback": None,
            "cost": sum(COSTS[name] for name in path),
            "signals": {"input.words": 400.0, "input.turns": 1.0, "small.margin": margin},
        }
        sampled = random.random() < sample
        ending = {"stream": False, "status": 200, "error": None, "seconds": 1.5}
        yield (
            served | ending | {"kind": "request", "sampled": sampled, "calls": [*map(_call, path)]}
        )
        if not sampled:
            continue
        small = luck < (0.9 - fall / 0.7 if action == "small" else 0.5)
        right = {"small": small, "large": luck < 0.9}
        calls = [
            _call(name) | {"background": name not in path, "answer": f"{name} is {right[name]}"}
            for name in COSTS
        ]
        extra = {"skipped": None, "background_cost": COSTS["large"] * (action == "small")}
        yield served | extra | {"kind": "sample", "calls": calls, "prompt": PROMPT}
        for name, correct in right.items():
            yield about | {"kind": "feedback", "action": name, "correct": float(correct)}


def write(log: Path, records: Any, name: str = "a") -> Path:
    """Append to one of a log's files."""
    log.mkdir(parents=True, exist_ok=True)
    with (path := log / f"gateway-{name}.jsonl").open("ab") as file:
        for record in records:
            file.write(msgspec.json.encode({"format": formats.GATEWAY_LOG} | record) + b"\n")
    return path


def _call(action: str) -> dict[str, Any]:
    tokens = {"input_tokens": 400, "output_tokens": 100, "cost": COSTS[action]}
    return {"action": action, "model": NAMES[action], "seconds": 0.7, "error": None} | tokens
