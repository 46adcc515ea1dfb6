"""The time and memory of a pilot's look, by the real command. python benchmarks/pilot_look.py"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from support.monitor_logs import NAMES, PRICES, START, traffic, write

from regime.gateway.orders import baseline_controller, fingerprint
from regime.gateway.settings import Settings

GOAL = {"baseline": "large", "max_drop": 0.03}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10**6}}
WITH_A_PICTURE = {"messages": [{"role": "user", "content": [PICTURE]}]}


def new_route(folder: Path) -> Settings:
    models = {name: {"name": NAMES[name], "price": price} for name, price in PRICES.items()}
    path = folder / "gateway.yaml"
    path.write_text(json.dumps({"models": models, "pilot": GOAL}))
    return Settings.load(path)


def piloted(
    route: Settings, start: int, end: int, sample: float, *, pictures: bool = False
) -> Iterator[dict[str, Any]]:
    """Requests as a pilot's gateway logs them, a thousand a second."""
    ordered = {name: fingerprint(entry) for name, entry in route.models.items()}
    extra: dict[str, dict[str, Any]] = {"request": {"piloted": True}, "sample": {"run": ordered}}
    if pictures:
        extra["sample"]["prompt"] = WITH_A_PICTURE
    began = time.time() - 1100
    for record in traffic(baseline_controller(route).id, end - start, first=start, sample=sample):
        when = began + (record["time"] - START) / 1000
        yield record | extra.get(record["kind"], {}) | {"time": when}


def look(route: Settings, requests: int, news: str) -> None:
    folder = route.log.parent
    command = [sys.executable, "-m", "regime", "pilot", "gateway.yaml", "--once", "--out", "."]
    began = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, failed, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    status = json.loads((folder / "pilot.json").read_text())["routes"]["regime"]
    assert not failed and status["requests"] == requests
    print(f"{news}: {seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB, {status['stage']}")


def growing(route: Settings) -> None:
    start = 0
    for end in (10_000, 11_000, 10**6, 10**6 + 1000):
        write(route.log, piloted(route, start, end, sample=0.02 if start else 0.2))
        look(route, end, f"{end - start:,} new requests of {end:,}")
        start = end


def with_pictures(route: Settings) -> None:
    log = write(route.log, piloted(route, 0, 6000, sample=0.5, pictures=True))
    look(
        route,
        6000,
        f"6,000 requests, half sampled with a picture ({log.stat().st_size / 1e9:.1f} GB)",
    )


if __name__ == "__main__":
    for task in (growing, with_pictures):
        with TemporaryDirectory() as folder:
            task(new_route(Path(folder)))
