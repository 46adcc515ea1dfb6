"""Time and peak memory of the whole `regime select`, with its worker processes.

python benchmarks/scale.py 10000 100000 1000000 [--actions 20] [--max-drop 3%]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from support import simulated


def run(table: Path, out: str, *flags: str) -> tuple[float, float]:
    """Seconds, and gigabytes with shared pages counted once."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "regime", "select", str(table), "--out", out, *flags]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.1)
    if process.returncode:
        sys.exit("regime select failed")
    return time.perf_counter() - start, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument(
        "--actions", type=int, help="this many models, instead of the 41-signal table"
    )
    parser.add_argument("--max-drop", help="ask for this goal, instead of weights")
    options = parser.parse_args()
    flags = ["--max-drop", options.max_drop] if options.max_drop else []
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.parquet")
            (
                simulated.many_actions(rows, options.actions)
                if options.actions
                else simulated.paper_sized(rows)
            ).to_parquet(path)
            seconds, gigabytes = run(path, folder, *flags)
            print(f"{rows:,} rows: {seconds:.0f} s, {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
