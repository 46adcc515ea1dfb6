"""How long selecting and deciding take.

python benchmarks/speed.py [--table TABLE] [--paper]

TABLE is a real one of many models, such as zeroeval.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import paper_loop
import scale
from sklearn.model_selection import KFold
from support import harness, simulated

import regime
from regime.runtime.pricing import Weights
from regime.selection.curves import curves
from regime.selection.diagnostics import measure_signals
from regime.selection.verdict import conclude, controller_of
from regime.table.loss import Losses
from regime.table.outcomes import load_outcomes

OUTER_FOLDS = 25
NEW_WEIGHTS = (1, 0.75, 0.05)
FIRST_DECISION = """
import re, sys, time, regime
controller = regime.Controller.load(sys.argv[1])
controller.decide_one(dict.fromkeys(controller.signals))
peak = re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
print(f"{time.process_time():.2f} s of CPU, {int(peak) / 1024:.0f} MB")
"""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def select(table: Path, out: str, *flags: str) -> str:
    times, peaks = zip(*(scale.run(table, out, *flags) for _ in range(3)), strict=True)
    return f"{statistics.median(times):.1f} s, {max(peaks):.2f} GB"


def the_papers_loop() -> float:
    outcomes = load_outcomes(simulated.paper_sized())
    x, losses = outcomes.signals.to_numpy(), Losses.of(outcomes, Weights()).matrix
    train, test = next(KFold(5, shuffle=True, random_state=42).split(x))
    seen = x[train], losses[train], outcomes.correct[train]
    return OUTER_FOLDS * seconds(lambda: paper_loop.auto_pick(*seen, seed=43)(*seen, x[test]))


def within_a_process() -> None:
    table = simulated.paper_sized()
    split = harness.fit(table)
    measured = measure_signals(split.outcomes)
    took = seconds(lambda: conclude(harness.choose(split, NEW_WEIGHTS), measured), 5)
    print(f"a verdict for new weights: {took:.3f} s")
    choice = harness.choose(split, NEW_WEIGHTS)
    print(f"its report's curves: {seconds(lambda: curves(choice, measured.score)):.2f} s")

    sizes = simulated.three_sizes(500, 0)
    for controller, own in (
        (controller_of(choice), table),
        (controller_of(harness.choose(harness.fit(sizes))), sizes),
    ):
        print(f"the longest step of {controller!r}: {1000 * longest_step(controller, own):.3f} ms")


def longest_step(controller: regime.Controller, table: pd.DataFrame) -> float:
    row = table.iloc[harness.walk(controller, table)["ran"].map(len).argmax()]
    signals = row[list(controller.signals)].to_dict()
    return seconds(lambda: controller.step(signals, controller.sources), 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--paper", action="store_true", help="time the paper's nested loop too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        simulated.paper_sized().to_parquet(simulated_table := Path(out, "table.parquet"))
        for table in filter(None, (simulated_table, options.table)):
            print(f"select on {table.name}, for a goal: {select(table, out, '--max-drop', '3%')}")
            weights = ["--weights", "1,1,30", "--no-abstain"] if table == options.table else []
            print(f"the same by weights: {select(table, out, *weights)}")
        print("a first decision:", end=" ", flush=True)
        subprocess.run(
            [sys.executable, "-c", FIRST_DECISION, Path(out, "controller.json")], check=True
        )
    within_a_process()
    if options.paper:
        print(f"the paper's loop: {the_papers_loop():.0f} s")


if __name__ == "__main__":
    main()
