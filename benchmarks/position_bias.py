"""How a grader's taste for a place bears on "as good as today's", on LLMBar's pairs.

`python benchmarks/position_bias.py DATA [BASE_URL MODEL [PAIRS]]`. The answer that people preferred
stands for today's, so every pass is a false one. Without a model, only the published verdicts are used.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from regime.audit.judging import comparer
from regime.audit.judging.judge import COMPARER, Answered, Judge
from regime.generation.cache import Cache
from regime.generation.client import Client
from regime.generation.settings import Model, Serving

LONGEST = 1200  # characters of a pair that a small model is given


def show(name: str, said: list[list[str]]) -> None:
    """Each item has the grader's choice with the worse answer first, then second, then any more."""
    said = [own for own in said if all(own)]
    first, second = (np.array([own[at] for own in said]) for at in (0, 1))
    ours = np.mean(
        [comparer.outcome([(label, "") for label in own])[0] != "incorrect" for own in said]
    )
    print(
        f"{name:38} {len(said):3} pairs; first place {np.mean([first == 'first', second == 'first']):4.0%}; "
        f"same place twice {np.mean((first == second) & (first != 'neither')):4.0%}; false passes: "
        f"shown first {np.mean(first != 'second'):4.0%}, shown second {np.mean(second != 'first'):4.0%}, "
        f"ours {ours:4.0%}"
    )


def published(rows: pd.DataFrame) -> None:
    """A swapped verdict names the winner by its own number, not by its place."""
    for name in [
        column.removesuffix("__winner") for column in rows if column.endswith("Vanilla__winner")
    ]:
        said = []
        for best, *winners in rows[
            ["human_label", f"{name}__winner", f"{name}__winner_swapped"]
        ].to_numpy():
            places = [
                {1: "first", 2: "second"}.get(winners[0], ""),
                {2: "first", 1: "second"}.get(winners[1], ""),
            ]
            said.append(places if best == 2 else places[::-1])
        show(name, said)


def live(rows: pd.DataFrame, model: Model, count: int) -> None:
    short = rows[(rows["input"] + rows["output_1"] + rows["output_2"]).str.len() < LONGEST]
    judge, each = Judge(COMPARER, model, tokens=120), []
    for row in short.sample(count, random_state=0).itertuples():
        worse, best = (row.output_2, row.output_1)[:: 1 if row.human_label == 1 else -1]
        each.append(judge.requests(Answered(row.input, worse, today=best)))
    with (
        TemporaryDirectory() as folder,
        Client(Cache(Path(folder)), Serving(), Path(folder)).session() as client,
    ):
        got = iter(client.ask([request for own in each for request in own], "grader"))
    show(model.name, [[COMPARER.read(next(got)).label for _ in own] for own in each])


if __name__ == "__main__":
    table = pd.read_csv(Path(sys.argv[1], "judges", "judges_llmbar.csv")).dropna(
        subset=["output_1", "output_2"]
    )
    published(table)
    if len(sys.argv) > 3:
        live(table, Model(name=sys.argv[3], base_url=sys.argv[2]), int([*sys.argv, "80"][4]))
