"""Simulated outcome tables whose truth is known."""

import numpy as np
import pandas as pd
from scipy.special import expit

# The paper's HallusionBench block: 41 signals, by the sources that they need.
_SIGNALS = {
    "input": 3,
    "direct": 3,
    "retrieve": 5,
    "defer": 3,
    "direct+retrieve": 2,
    "direct+defer": 2,
    "retrieve+defer": 2,
    "samples": 8,
    "blind": 5,
    "verify_direct": 4,
    "verify_defer": 4,
}
_COSTS = {
    "direct": 1.0,
    "retrieve": 2.0,
    "defer": 2.3,
    "samples": 2.0,
    "blind": 1.0,
    "verify_direct": 1.0,
    "verify_defer": 2.3,
}


def paper_sized(rows: int = 920, seed: int = 0) -> pd.DataFrame:
    """Three actions (four with abstain), judged risk, and 41 signals of mixed worth."""
    random = np.random.default_rng(seed)
    ease = random.normal(size=rows)
    table: dict[str, object] = {f"{source}.cost": cost for source, cost in _COSTS.items()}
    for action, skill in (("direct", 0.6), ("retrieve", 0.7), ("defer", 1.1)):
        correct = random.random(rows) < expit(skill + 1.5 * ease)
        table[f"{action}.correct"] = correct.astype(float)
        table[f"{action}.risk"] = random.binomial(2, np.where(correct, 0.15, 0.6)) / 2
    for source, count in _SIGNALS.items():
        for index in range(count):
            strength = (0.2 if source == "input" else 1.0) / (1 + index)
            table[f"{source}.s{index}"] = strength * ease + random.normal(size=rows)
    return pd.DataFrame(table)


def many_actions(rows: int, actions: int = 20, seed: int = 0) -> pd.DataFrame:
    """Models of rising skill and price, each with a margin."""
    random = np.random.default_rng(seed)
    ease = random.normal(size=rows)
    table: dict[str, object] = {"input.length": random.normal(size=rows) - ease}
    for model in range(actions):
        log_odds = 2 * ease + 0.15 * model
        table[f"m{model}.correct"] = (random.random(rows) < expit(log_odds)).astype(float)
        table[f"m{model}.cost"] = 1 + 0.5 * model
        table[f"m{model}.margin"] = log_odds + random.normal(size=rows)
    return pd.DataFrame(table)


def cascade(rows: int, seed: int, strength: float = 2.5) -> pd.DataFrame:
    """A clear gain: direct's margin says when it is wrong, and a dearer model is mostly right."""
    random = np.random.default_rng(seed)
    margin = random.normal(size=rows)
    direct = random.random(rows) < expit(1 + strength * margin)
    return _two_models(direct, random.random(rows) < 0.85, 5.0, margin, random)


def noise(rows: int, seed: int) -> pd.DataFrame:
    """No gain: direct is the best action, and no signal says anything."""
    random = np.random.default_rng(seed)
    direct, defer = random.random((2, rows)) < [[0.75], [0.78]]
    return _two_models(direct, defer, 2.3, random.normal(size=rows), random)


def tied(rows: int, seed: int) -> pd.DataFrame:
    """No gain: direct, defer and abstain all have an expected loss of 1."""
    random = np.random.default_rng(seed)
    direct, defer = random.random((2, rows)) < [[0.55 / 1.5], [0.615 / 1.5]]
    return _two_models(direct, defer, 2.3, random.normal(size=rows), random)


def duplicated(rows: int, seed: int) -> pd.DataFrame:
    """No gain, but a model that met a row's four copies in training would seem to find one."""
    originals = tied(rows // 5, seed)
    return (
        originals.assign(group=originals.index)
        .loc[originals.index.repeat(5)]
        .reset_index(drop=True)
    )


def copied(rows: int, seed: int) -> pd.DataFrame:
    """The same, with no column that says which rows are copies."""
    return duplicated(rows, seed).drop(columns="group").sample(frac=1, random_state=seed)


def break_even(rows: int, seed: int, sigma: float = 0) -> pd.DataFrame:
    """No gain: a probe does say which model is right, but costs exactly what knowing that saves."""
    random = np.random.default_rng(seed)
    side = random.choice([-1.0, 1.0], rows)
    direct, defer = random.random((2, rows)) < np.where(side > 0, [[0.9], [0.2]], [[0.5], [0.8]])
    table = _two_models(direct, defer, 1.0, side, random).rename(
        columns={"direct.margin": "probe.side"}
    )
    saved = 0.5 * (0.8 - 0.5) * 1.5  # on half of the rows; an error loses 1, and 0.5 for its risk
    price = saved / 0.05 * random.lognormal(-(sigma**2) / 2, sigma, rows)
    return table.assign(**{"probe.cost": price}).drop(columns="input.topic")


def many_tied(rows: int, seed: int, models: int = 5) -> pd.DataFrame:
    """No gain: models whose skill just pays for their price, each with a margin that is noise."""
    random, table = np.random.default_rng(seed), {}
    for model in range(models):
        table[f"m{model}.correct"] = (random.random(rows) < 0.6 + 0.01 * model) * 1.0
        table[f"m{model}.cost"] = 0.2 * (1 + model)
        table[f"m{model}.margin"] = random.normal(size=rows)
    return pd.DataFrame(table)


def three_sizes(rows: int, seed: int) -> pd.DataFrame:
    """Small, medium and large, where each of the first two knows well when it is wrong."""
    random = np.random.default_rng(seed)
    hardness = random.random(rows)
    table: dict[str, object] = {"large.correct": np.ones(rows), "large.cost": 10.0}
    for model, skill, cost in (("small", 0.6, 1.0), ("medium", 0.88, 4.0)):
        table[f"{model}.correct"], table[f"{model}.cost"] = (hardness < skill) * 1.0, cost
        table[f"{model}.margin"] = (hardness < skill) + 0.2 * random.normal(size=rows)
    return pd.DataFrame(table)


def priced(rows: int, seed: int, gap: float, telling: float, *, drawn: bool = True) -> pd.DataFrame:
    """Small is `gap` less accurate than large, and its margin says this much about when.

    Costs have a long tail, and hard inputs are the long ones. Unless `drawn`, correctness is its chance.
    """
    random = np.random.default_rng(seed)
    ease = random.random(rows)
    length = random.lognormal(-ease, 0.5)
    table = {"small.margin": telling * ease + (1 - telling) * random.random(rows)}
    for model, chance, cost in (
        ("small", 0.85 - 2 * gap * (1 - ease), 1),
        ("large", np.full(rows, 0.85), 10),
    ):
        table[f"{model}.correct"] = _draw(random, chance, drawn)
        table[f"{model}.cost"] = cost * length
    return pd.DataFrame(table)


def topical(rows: int, seed: int, gap: float, *, drawn: bool = True) -> pd.DataFrame:
    """Small is as good as large but on one topic, which costs it `gap` over all."""
    random = np.random.default_rng(seed)
    hard, luck = random.random(rows) < 0.4, random.random(rows)
    table: dict[str, object] = {"input.topic": np.where(hard, "maths", "chat")}
    for model, chance, cost in (
        ("small", 0.9 - gap / 0.4 * hard, 1),
        ("large", np.full(rows, 0.9), 10),
    ):
        table[f"{model}.correct"] = (luck < chance) * 1.0 if drawn else chance
        table[f"{model}.cost"] = cost * random.lognormal(0, 0.3, rows)
    return pd.DataFrame(table)


def close(
    rows: int, seed: int, models: int, behind: float = 0.0205, *, drawn: bool = True
) -> pd.DataFrame:
    """Cheap models that are each so far `behind` a large one that is always right."""
    random = np.random.default_rng(seed)
    table: dict[str, object] = {"large.correct": np.ones(rows), "large.cost": 20.0}
    for model in range(models):
        table[f"m{model}.correct"] = _draw(random, np.full(rows, 1 - behind), drawn)
        table[f"m{model}.cost"] = 1 + model / 100
    return pd.DataFrame(table)


def tied_baselines(rows: int, seed: int, *, drawn: bool = True) -> pd.DataFrame:
    """Luck decides which of four large models is the most accurate in a table."""
    random, table = np.random.default_rng(seed), {}
    for name, chance, cost in [("small", 0.9595, 1), *((f"large{k}", 0.98, 10) for k in range(4))]:
        table |= {
            f"{name}.correct": _draw(random, np.full(rows, chance), drawn),
            f"{name}.cost": cost,
        }
    return pd.DataFrame(table)


def twins(rows: int, seed: int, *, drawn: bool = True) -> pd.DataFrame:
    """Luck makes one large model the most accurate, by a hair, and the same luck flatters its twin."""
    random, table = np.random.default_rng(seed), {}
    for k in range(8):
        luck = _draw(random, np.full(rows, 0.9795), drawn)
        table |= {f"large{k}.correct": 0.9999 + 0.0001 * luck, f"large{k}.cost": 20.0}
        table |= {f"small{k}.correct": luck, f"small{k}.cost": 1.0}
    return pd.DataFrame(table)


def dear_when_right(rows: int, seed: int, *, drawn: bool = True) -> pd.DataFrame:
    """Wrong answers are short, so the luckiest large model seems the dearest. Small just misses 40%."""
    random = np.random.default_rng(seed)
    table = {"small.correct": _draw(random, np.full(rows, 0.5), drawn), "small.cost": 0.4004 * 0.76}
    for k in range(8):
        right = _draw(random, np.full(rows, 0.7), drawn)
        table |= {f"large{k}.correct": right, f"large{k}.cost": 0.2 + 0.8 * right}
    return pd.DataFrame(table)


def grouped(rows: int, seed: int, *, drawn: bool = True) -> pd.DataFrame:
    """A tenth of the groups have five rows. Small fails only on those, and on all five at once."""
    random = np.random.default_rng(seed)
    sizes = np.where(random.random(round(rows / 1.4)) < 0.1, 5, 1)
    chance = np.where(sizes > 1, 1 - 0.1 * 1.4 / 0.5, 1)  # ten points over all
    group = np.arange(len(sizes)).repeat(sizes)
    costs = {"small.cost": 1.0, "large.cost": 10.0, "large.correct": 1.0}
    return pd.DataFrame(
        {"group": group, "small.correct": _draw(random, chance, drawn)[group]} | costs
    )


def reworded(rows: int, seed: int, *, drawn: bool = True) -> pd.DataFrame:
    """Each question comes in four wordings. Its words say nothing of any other question."""
    random, openings = (
        np.random.default_rng(seed),
        ("Tell me", "Quick question", "Explain", "What about"),
    )
    questions = rows // len(openings) if drawn else 5000
    table = pd.DataFrame(
        {
            f"{m}.correct": _draw(random, np.full(questions, p), drawn)
            for m, p in (("small", 0.7), ("large", 0.85))
        }
    ).assign(
        words=list(random.integers(3000, size=(questions, 8))),
        **{"small.cost": 1.0, "large.cost": 10.0},
    )
    table = table.merge(pd.Series(openings, name="opening"), how="cross")
    pairs = zip(table.pop("opening"), table.pop("words"), strict=True)
    texts = [
        f"{opening} w{' w'.join(map(str, random.permutation(words)))}" for opening, words in pairs
    ]
    return table.assign(**{"input.text": texts})


def dear(rows: int, seed: int, models: int, *, drawn: bool = True) -> pd.DataFrame:
    """Models that each cost 40.2% as much as large, on average."""
    random = np.random.default_rng(seed)
    table = {"large.correct": np.ones(rows), "large.cost": np.full(rows, 10.0)}
    for model in range(models):
        table[f"m{model}.correct"] = _draw(random, np.full(rows, 0.8), drawn)
        table[f"m{model}.cost"] = 4.02 * (random.uniform(0, 2, rows) if drawn else 1)
    return pd.DataFrame(table)


def long_tailed(
    rows: int, seed: int, sigma: float, group: int = 1, *, drawn: bool = True
) -> pd.DataFrame:
    """Each model's cost has a tail of its own, and small is most of what the budget buys."""
    random, member = np.random.default_rng(seed), np.arange(rows) // group
    table: dict[str, object] = {"group": member} if group > 1 else {}
    for model, chance, cost in (("small", 0.7, 3), ("large", 0.9, 10)):
        table[f"{model}.correct"] = _draw(random, np.full(rows, chance), drawn)
        table[f"{model}.cost"] = cost * random.lognormal(0, sigma, rows)[member]
    return pd.DataFrame(table)


def _draw(random: np.random.Generator, chance: np.ndarray, drawn: bool) -> np.ndarray:
    return (random.random(len(chance)) < chance) * 1.0 if drawn else chance


def _two_models(
    direct: np.ndarray,
    defer: np.ndarray,
    price: float,
    margin: np.ndarray,
    random: np.random.Generator,
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "direct.correct": direct * 1.0,
            "direct.risk": ~direct * 0.5,
            "direct.cost": 1.0,
            "defer.correct": defer * 1.0,
            "defer.risk": ~defer * 0.5,
            "defer.cost": price,
            "direct.margin": margin,
            "input.length": random.normal(size=len(margin)),
            "input.topic": random.choice(list("abcdef"), len(margin)),
        }
    )
