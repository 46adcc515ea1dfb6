"""Does `regime audit compare` pick a good judge from 100 labels, and do its intervals cover?

python benchmarks/judges.py FOLDER of LLMBar's judges_*.csv [DRAWS]

The labels are those that people gave in LLMBar and MT-Bench. The judges' verdicts are real too.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from regime.audit.judge_comparison import TOLERANCE, Contender, LabelledAnswers, compare
from regime.audit.scale import CORRECT
from regime.audit.scoreboard import JudgeIdentity

LABELS = 100
CLOSE = 0.03
ACTIONS = ("a", "b")
# The files hold no costs. These stand-ins make the best model the dearest, which tempts a saving.
DOLLARS = {"GPT-4": 0.03, "ChatGPT": 0.0015, "PaLM2": 0.001, "LLaMA2": 0.0007, "Falcon": 0.0005}


def population(path: Path, suffix: str) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """Return the answers with their true values, and each judge's grades, by key.

    An answer is correct if the first output is the better. Rows with one input are one question.
    """
    table = pd.read_csv(path).set_index("id")
    answers = pd.DataFrame(
        {
            "key": table.index,
            "id": table["input"].factorize()[0],
            "action": np.resize(ACTIONS, len(table)),
            "value": (table["human_label"] == 1).astype(float),
        }
    )
    grades = {}
    for column in table.columns[table.columns.str.contains(suffix)]:
        values = (table[column] == 1).astype(float).where(table[column].notna())
        dollars = next(price for model, price in DOLLARS.items() if column.startswith(model))
        grades[column] = pd.DataFrame({"value": values, "reason": "", "dollars": dollars})
    return answers, grades


def at_random(answers: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the file's answers that are drawn, each with its `chance`."""
    return answers.sample(LABELS, random_state=seed).assign(chance=LABELS / len(answers))


def by_question(answers: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A harder draw: whole questions, some two or five times as likely, and with replacement.

    So the file stands for endless traffic, and the labels are no large share of it.
    """
    questions = answers["id"].nunique()
    favour = np.random.default_rng(0).choice([1.0, 2.0, 5.0], questions)
    chances = favour / favour.sum()
    count = round(LABELS * questions / len(answers))
    picked = pd.DataFrame({"id": np.random.default_rng(seed).choice(questions, count, p=chances)})
    drawn = picked.assign(draw=picked.index, chance=chances[picked["id"]])
    drawn = drawn.merge(answers.reset_index(names="row"), on="id").set_index("row")
    return drawn.assign(id=drawn["draw"], key=[f"k{place}" for place in range(len(drawn))])


def draws(
    answers: pd.DataFrame, grades: dict[str, pd.DataFrame], draw: Callable, count: int
) -> Iterator[dict[str, float]]:
    """Yield what came of each draw of labels. Each judge takes its turn as the one in use."""
    truth = pd.Series({name: (g["value"] == answers["value"]).mean() for name, g in grades.items()})
    errors = pd.DataFrame({name: answers["value"] - g["value"] for name, g in grades.items()})
    true_bias = errors.groupby(answers["action"]).mean()
    for seed in range(count):
        drawn = draw(answers, seed)
        by_key = drawn.set_index("key")
        labels = by_key.reset_index().assign(mode="blind")
        labelled = LabelledAnswers(CORRECT, labels, labels, by_key["chance"])
        in_use = truth.index[seed % len(truth)]
        contenders = [
            Contender(
                JudgeIdentity(id=name, name=name),
                graded.loc[drawn.index].set_axis(by_key.index),
                in_use=name == in_use,
            )
            for name, graded in grades.items()
        ]
        scores, recommended = compare(contenders, labelled)
        assert recommended
        loss = truth.max() - truth[recommended.judge]
        yield {
            "within 3 points": loss <= CLOSE,
            "points lost": 100 * loss,
            "sure, and over 5 worse": not recommended.may_be_better and loss > TOLERANCE,
            "agreement covered": np.mean(
                [s.agreement.low <= truth[s.id] <= s.agreement.high for s in scores]
            ),
            "bias covered": np.mean(
                [
                    of_action.bias.low <= true_bias[s.id][action] <= of_action.bias.high
                    for s in scores
                    for action, of_action in s.biases.items()
                ]
            ),
            "bound holds": np.mean(
                [
                    truth[s.shortfall.against] - truth[s.id] <= s.shortfall.at_most
                    for s in scores
                    if s.shortfall
                ]
            ),
        }


def main(folder: Path, count: int) -> None:
    rows = {}
    orders = {"first order": "__winner$", "swapped": "_swapped$", "each order a judge": "__winner"}
    for path in sorted(folder.glob("judges_*.csv")):
        for order, suffix in orders.items():
            answers, grades = population(path, suffix)
            for draw in (at_random, by_question):
                results = pd.DataFrame(draws(answers, grades, draw, count))
                rows[path.stem, order, len(grades), draw.__name__] = results.mean()
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 200)
