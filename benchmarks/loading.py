"""CPU time to check a table and look for copies, clocks and leaks in it."""

import time

import pandas as pd
from support import simulated

from regime.table.outcomes import load_outcomes

MILLION = 1_000_000


def with_texts(rows: int) -> pd.DataFrame:
    texts = [
        f"What is the answer to question {row}, given all that came before?" for row in range(rows)
    ]
    return simulated.cascade(rows, 0).assign(**{"input.text": texts})


TABLES = {
    "100 rows, 3 signals": lambda: simulated.cascade(100, 0),
    "5,000 rows, 3 signals": lambda: simulated.cascade(5000, 0),
    "920 rows, 41 signals": simulated.paper_sized,
    "a million rows, 3 signals": lambda: simulated.cascade(MILLION, 0),
    "a million rows, with texts": lambda: with_texts(MILLION),
    "a million rows, in five copies": lambda: simulated.duplicated(MILLION, 0).drop(
        columns="group"
    ),
    "a million rows, 20 actions": lambda: simulated.many_actions(MILLION),
}


def seconds(table: pd.DataFrame) -> float:
    start = time.process_time()
    load_outcomes(table)
    return time.process_time() - start


if __name__ == "__main__":
    for name, make in TABLES.items():
        table = make()
        print(f"{name}: {min(seconds(table) for _ in range(2)):.3f} s")
