"""Tool loops through a real gateway and pilot: the saving that is stated, against the provider's ledger.

python benchmarks/task_loops.py [--tasks 3000]

The provider is simulated, and keeps a prefix cache for each model. A task must take several steps
with a tool, and all must be right. A second meter is charged as if the baseline ran every task.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import aiohttp
from aiohttp import web
from support.caching_provider import Meter
from support.tool_loops import PRICES, Agent, charge_the_baseline, model_entries, run_task

from regime.gateway.orders import Orders
from regime.gateway.server import running
from regime.gateway.settings import Settings
from regime.live.pilot.running import Fleet

_PAUSE_SECONDS = 1000  # after each hundred tasks, so that those without feedback count as finished


class SkippingClock:
    def __init__(self) -> None:
        self.skipped = 0.0
        self._real = time.time

    def __call__(self) -> float:
        return self._real() + self.skipped


async def measure(folder: Path, tasks: int, graded: bool, clock: SkippingClock) -> str:
    agent = Agent({"small": 0.012, "large": 0.01})
    baseline = Meter(PRICES)
    lengths = random.Random(0)
    provider = web.AppRunner(agent.app())
    await provider.setup()
    await web.TCPSite(provider, "127.0.0.1", 0).start()
    path = folder / "gateway.yaml"
    settings = {
        "models": model_entries(f"http://127.0.0.1:{provider.addresses[0][1]}/v1"),
        "pilot": {"baseline": "large", "max_drop": "3%", "candidates": ["small"]},
        "grader": "judge" if graded else None,
    }
    path.write_text(json.dumps(settings))

    async def one(number: int) -> None:
        steps = lengths.randint(1, 7)
        charge_the_baseline(baseline, number, steps)
        name = f"task-{number}"
        succeeded = await run_task(http, url, number, steps, {"x-regime-session": name})
        if not graded:
            outcome = {"session": name, "correct": int(succeeded)}
            (await http.post(f"{url}/feedback", json=outcome)).release()

    async with running(Settings.load(path)) as (url, state), aiohttp.ClientSession() as http:
        route = state.routes["regime"]
        assert route.steering
        for first in range(0, tasks, 100):
            for batch in range(first, first + 100, 20):
                await asyncio.gather(*map(one, range(batch, batch + 20)))
            await asyncio.sleep(0.5)  # for the log to be written
            clock.skipped += _PAUSE_SECONDS
            report = await asyncio.to_thread(Fleet(path, [], "Was it done?").once)
            assert not report.problems, report.problems
            while route.steering.standing.orders != Orders.read(route.settings):
                await asyncio.sleep(0.05)
    await provider.cleanup()
    status = report.document.routes["regime"]
    return (
        f"outcomes from {status.graded_by}: per {status.per}, shares {status.shares}; the bill is stated "
        f"as {status.net_bill_share:.1%}, and the ledger's is {agent.meter.total / baseline.total:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=3000)
    options = parser.parse_args()
    for graded in (False, True):
        with tempfile.TemporaryDirectory() as folder, patch("time.time", SkippingClock()) as clock:
            print(asyncio.run(measure(Path(folder), options.tasks, graded, clock)), flush=True)


if __name__ == "__main__":
    main()
