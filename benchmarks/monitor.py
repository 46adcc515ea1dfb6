"""The monitor's false alarms, delays and coverage in simulation, and its cost on a large log."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer
from support import monitor_logs
from support.monitor_logs import changes
from support.monitor_streams import (
    DELTA,
    HEALTHY,
    LENGTH,
    LIMIT,
    alarm,
    budget_alarm,
    ever_misses,
    naive_alarm,
    plain_rows,
    series,
)

from regime.certification.trend import Trend

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def alarms(streams: int = 1000) -> None:
    """False alarms on healthy streams, and delays after a fall."""
    random = np.random.default_rng(0)
    print("true change, differ: false alarms, naive ones, interval ever misses, holds at the end")
    for mean, differ in ((-LIMIT, 0.02), (-LIMIT, 0.1), (-LIMIT, 0.3), (0, 0.1)):
        found = []
        for _ in range(streams):
            own = series(values := changes(random, LENGTH, mean, differ))
            trial = Trend(own, own, -LIMIT, DELTA)
            checks = naive_alarm(values), ever_misses(values, mean), trial.status == "holds"
            found.append((trial.alarm is not None, *checks))
        print(f"{mean:+.0%}, {differ:.0%}:", *(f"{rate:.1%}" for rate in np.mean(found, axis=0)))
    rows = plain_rows(LENGTH)
    false = np.mean([budget_alarm(random, rows, 0.34) < np.inf for _ in range(streams)])
    print(f"a bill just on its budget: {false:.1%}")

    print("fall, healthy before, differ: median delay, 90th percentile, streams never caught")
    for fall, healthy, differ in (
        (0.1, HEALTHY, 0.1),
        (0.05, HEALTHY, 0.1),
        (0.1, HEALTHY, 0.3),
        (0.05, HEALTHY, 0.3),
        (0.1, 10 * HEALTHY, 0.1),
    ):
        delays = np.empty(streams)
        for at in range(streams):
            past = changes(random, healthy, 0, differ)
            since = changes(random, LENGTH - HEALTHY, -fall, differ + fall)
            delays[at] = alarm(np.append(past, since)) - healthy
        after = delays[delays > 0]
        middle, late = np.quantile(after, (0.5, 0.9), method="higher")
        print(
            f"{fall:.0%}, {healthy:,}, {differ:.0%}: {middle:,.0f} {late:,.0f} {np.isinf(after).sum()}"
            f" ({streams - len(after)} raised before the fall)"
        )


@app.command()
def reading(requests: int = 1_000_000, sample: float = 0.02) -> None:
    """CPU time and peak memory of the whole command, on such a log and on a tenth of it."""
    for count in (requests // 10, requests):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            records = monitor_logs.traffic(monitor_logs.deploy(folder), count, sample=sample)
            size = monitor_logs.write(folder / "log", records).stat().st_size
            command = [sys.executable, "-m", "regime", "monitor", "gateway.yaml", "--out", "."]
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, process.returncode, used = os.wait4(process.pid, 0)
            found = json.loads((folder / "monitor.json").read_text())
            assert (process.returncode, found["requests"]) == (0, count)
            print(
                f"{count:,} requests, {found['graded']:,} graded, {size / 1e6:,.0f} MB: "
                f"{used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss * 1024 / 1e6:,.0f} MB"
            )


if __name__ == "__main__":
    app()
