"""The pilot over its whole life. python benchmarks/pilot.py bills TABLE... | false [LIVES] | falls | look"""

import json
import os
import subprocess
import sys
import time
from functools import cache, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from monitor_logs import NAMES, PRICES, START, traffic, write
from pilot_world import as_samples, change, live

from regime.gateway.orders import fingerprint
from regime.gateway.settings import Settings
from regime.parallel import run_jobs
from regime.pilot import pacing
from regime.pilot.life import Life

GOAL = {"baseline": "large", "max_drop": 0.03}


def looks(last: int) -> chain[int]:
    """Every 200 requests at first, and less often later, to spare time."""
    return chain(
        range(200, 3000, 200),
        range(3000, min(last, 20_000), 500),
        range(20_000, min(last, 100_000), 2000),
        range(100_000, last, 20_000),
        [last],
    )


def bills(case: tuple[Path, int]) -> dict[str, object]:
    """It learns on 500 of the table's rows at most, and all later traffic is drawn from the others."""
    path, seed = case
    pacing.affords = lambda _: 0  # or it would learn the others by heart
    table = pd.read_parquet(path)
    samples, answers = as_samples(table.iloc[np.random.default_rng(seed).permutation(len(table))])
    first, later = ((samples.take(part), answers[part]) for part in (slice(500), slice(500, None)))
    baseline = samples.models[samples.correct.mean(axis=0).argmax()]

    def rows(life: Life | None, _: int) -> tuple:
        return first if not life or life.memory.wanted else later

    found = list(live(rows, GOAL | {"baseline": baseline}, looks(10**6), seed, once=True))
    requests = np.diff([0, *(own.requests for own in found)])
    served, net = (
        np.cumsum(requests * [own.bill + part * own.checking for own in found]) / requests.cumsum()
        for part in (0, 1)
    )
    early, last = [own.requests for own in found].index(100_000), found[-1]
    return {
        "table": path.stem,
        "net, 100,000": net[early],
        "checking, 100,000": net[early] - served[early],
        "net, a million": net[-1],
        "served at the end": last.bill,
        "change at the end": change(last.policy, later[0], baseline) if last.policy else 0,
        "alarms": sum(event.kind == "alarm" for event in last.life.memory.events),
    }


@cache
def world(
    loss: float, hard: float = 0.0, wins: float = 0.0, models: int = 1, rows: int = 20_000
) -> tuple:
    """Cheap models lose `loss` on the easy rows, which a signal marks, and all of the `hard` ones."""
    random, easy = np.random.default_rng(0), np.arange(rows) >= hard * rows
    spread = np.arange(rows) * 0.618034 % 1
    table = {"large.correct": spread >= wins, "large.cost": 10.0}
    for model in range(models):
        place = (spread - wins) / (1 - wins)
        lost = (spread >= wins) & ((place + model / models) % 1 < (loss + wins) / (1 - wins))
        table |= {
            f"m{model}.correct": easy & ~lost,
            f"m{model}.cost": 1.0,
            f"m{model}.margin": easy + random.random(rows) / 2,
        }
    samples, _ = as_samples(pd.DataFrame(table).astype(float))
    return samples, samples.correct.astype(int)


WORLDS = {
    "the cheap model loses 3.1 points, and never wins": {"loss": 0.031},
    "it loses 3.1 points, and wins on a tenth": {"loss": 0.031, "wins": 0.1},
    "it loses 6 points": {"loss": 0.06},
    "five models each lose 3.1 points": {"loss": 0.031, "models": 5},
}


def ever_false(name: str, seed: int, rate: float = 0.1, requests: int = 100_000) -> bool:
    """It is made to sample far more than it would choose to, so that the test has every chance to err."""
    pool = world(**WORLDS[name])
    found = live(
        lambda *_: pool, GOAL, iter(np.geomspace(1500, requests, 12).astype(int)), seed, least=rate
    )
    policies = {id(own.policy): own.policy for own in found if own.policy}
    return any(change(own, pool[0], "large") < -0.03 for own in policies.values())


def fall(at: int, seed: int) -> tuple[int, int]:
    """The requests until the bill is under half; and from a fall at `at` until callers have the baseline."""

    def rows(_: object, requests: int) -> tuple:
        return world(0.5 * (requests >= at), hard=0.3)

    often = chain(range(500, 15_000, 500), range(15_000, at, 25_000), range(at, at + 50_000, 250))
    halved = 0
    for look in live(rows, GOAL, often, seed):
        halved = halved or look.requests * (look.bill < 0.5)
        if look.requests > at and not look.life.controller:
            return halved, look.requests - at
    return halved, 50_000


def look(folder: Path, requests: int = 10**6) -> None:
    """The real command, on a log that grows: its seconds and its memory, at each size."""
    base = {name: {"name": NAMES[name], "price": price} for name, price in PRICES.items()}
    (path := folder / "gateway.yaml").write_text(json.dumps({"models": base, "pilot": GOAL}))
    route = Settings.load(path)
    ordered = {name: fingerprint(entry) for name, entry in route.models.items()}
    more = {"request": {"piloted": True}, "sample": {"run": ordered}}
    start, later = 0, time.time() - START
    for end in (10_000, 11_000, requests, requests + 1000):
        records = traffic("0" * 12, end - start, first=start, sample=0.02 if start else 0.2)
        write(
            route.log,
            (own | more.get(own["kind"], {}) | {"time": own["time"] + later} for own in records),
        )
        command = [sys.executable, "-m", "regime", "pilot", path, "--once", "--out", folder]
        began, process = time.time(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        found = json.loads((folder / "pilot.json").read_text())["routes"]["regime"]
        assert not status and found["requests"] == end
        took = f"{time.time() - began:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"
        print(f"{end - start:,} new requests of {end:,}: {took}, {found['stage']}")
        start = end


def main(task: str, *more: str) -> None:
    if task == "bills":
        cases = [(Path(path), seed) for path in more for seed in range(10, 15)]
        found = pd.DataFrame(run_jobs(bills, cases, jobs=-1, description=task)).set_index("table")
        print(
            found.groupby("table").mean().round(3).to_string(),
            found.mean().round(3).to_string(),
            sep="\n",
        )
    elif task == "false":
        for name in WORLDS:
            lives = range(int([*more, "1000"][0]) // len(WORLDS))
            print(
                f"{name}: {sum(run_jobs(partial(ever_false, name), lives, jobs=-1, description=task))} of {len(lives)}"
            )
    elif task == "look":
        with TemporaryDirectory() as folder:
            look(Path(folder))
    elif task == "falls":
        for at in (15_000, 500_000):
            halved, back = np.array(
                [*run_jobs(partial(fall, at), range(20), jobs=-1, description=task)]
            ).T
            print(f"under half by {np.median(halved):,.0f} requests ({halved.max():,} at worst); a fall at {at:,} "
                  f"is ended in {np.median(back):,.0f} ({back.max():,} at worst)")  # fmt: skip


if __name__ == "__main__":
    import pilot  # by its name, so that workers can find what they are sent

    pilot.main(*sys.argv[1:])
