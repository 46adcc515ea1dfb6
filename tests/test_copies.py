import numpy as np
import pandas as pd
import pytest
from support.printed import numbers_in

from regime.table.outcomes import load_outcomes


def scored(random, signals, ease=0.6):
    table = pd.DataFrame(signals).reset_index(drop=True)
    for action, cost in (("small", 1.0), ("large", 4.0)):
        table[f"{action}.correct"] = (random.random(len(table)) < ease) * 1.0
        if f"{action}.cost" not in table:
            table[f"{action}.cost"] = cost
    return table


def numbers(random, rows, count=3, owner="input"):
    return {f"{owner}.x{index}": random.normal(size=rows) for index in range(count)}


def texts(random, rows):
    return np.array([" ".join(f"w{w}" for w in random.integers(0, 999, 8)) for _ in range(rows)])


def copied(random, signals, times=5, resampled=False):
    """A table, and the original of each row."""
    table = scored(random, signals)
    origin = np.repeat(np.arange(len(table)), times)
    if resampled:
        return scored(random, table.iloc[origin], random.beta(0.5, 0.5, len(table))[origin]), origin
    return table.iloc[origin].reset_index(drop=True), origin


def uneven(random, rows=80):
    return random.integers(1, 7, rows)


def with_latency(random, signals, **how):
    table, origin = copied(random, signals, **how)
    return table.assign(**{"small.latency": random.random(len(table))}), origin


def jittered(random, scale):
    table, origin = copied(random, numbers(random, 80, 4, "small"), resampled=True)
    noisy = table.filter(like=".x").columns
    table[noisy] += scale * random.normal(size=(len(table), 4))
    return table, origin


def retyped(random):
    table, origin = copied(random, {"input.text": texts(random, 80)}, 3)
    table["input.text"] += np.tile(["", " ?", "."], 80)
    table.loc[::2, "input.text"] = table["input.text"].str.upper()
    return table, origin


def costs(random, rows):
    return {"small.cost": random.lognormal(size=rows), "large.cost": random.lognormal(size=rows)}


def digits(random, rows, count, levels):
    return {f"input.d{index}": random.integers(0, levels, rows) for index in range(count)}


COPIES = {
    "exact": lambda r: copied(r, numbers(r, 60), 10),
    "one signal": lambda r: copied(r, numbers(r, 80, 1), uneven(r)),
    "a few among many": lambda r: copied(r, numbers(r, 400), [2] * 3 + [1] * 397),
    "a few texts among many": lambda r: copied(r, {"input.text": texts(r, 99)}, [2] * 8 + [1] * 91),
    "sampled again": lambda r: copied(r, numbers(r, 80, 2), uneven(r), resampled=True),
    "with a latency": lambda r: with_latency(r, numbers(r, 80), times=uneven(r)),
    "with numerical noise": lambda r: jittered(r, 1e-6),
    "with more noise": lambda r: jittered(r, 3e-4),
    "retyped": retyped,
    "texts sampled again": lambda r: copied(r, {"input.text": texts(r, 80)}, uneven(r), True),
    "epochs": lambda r: with_latency(r, {"input.text": texts(r, 80)}, resampled=True),
    "by their costs": lambda r: copied(r, costs(r, 80), uneven(r)),
    "discrete": lambda r: copied(r, digits(r, 80, 6, 10), uneven(r)),
}


def from_tokens(random):
    tokens = random.integers(20, 200, 600)
    signals = {"input.tokens": tokens, "input.odd": np.sin(tokens), "small.cost": tokens / 97}
    return scored(random, signals | {"large.cost": tokens / 23}, 1 - tokens / 250)


def few_questions(random):
    asked = random.integers(0, 12, 600)
    signals = {"input.text": texts(random, 12)[asked], **numbers(random, 600, 2, "small")}
    return scored(random, signals, random.random(12)[asked])


def topics(random):
    topic = random.integers(0, 40, 1200)
    signals = {name: own[topic] for name, own in numbers(random, 40).items()}
    return scored(random, signals | numbers(random, 1200, 1, "small"), random.random(40)[topic])


def saturated(random):
    sure = random.random(600) < 0.3
    signals = {
        name: np.where(sure, 0, -abs(x)) for name, x in numbers(random, 600, 3, "small").items()
    }
    return scored(random, signals, np.where(sure, 1, 0.5))


def unanswered(random):
    failed = random.random(600) < 0.1
    signals = {name: np.where(failed, np.nan, x) for name, x in numbers(random, 600).items()}
    return scored(random, signals | {"input.text": np.where(failed, "", texts(random, 600))})


def settled(random):
    signals = digits(random, 600, 2, 12)
    return scored(random, signals, (signals["input.d0"] + signals["input.d1"]) % 2)


def on_a_curve(random):
    x = random.normal(size=2000)
    return scored(random, {"small.x": x, "small.square": x * x, "small.wave": np.sin(5 * x)})


def agreeing(random):
    table = pd.DataFrame({"input.task": random.choice(list("abc"), 300)})
    right = random.random((6, 300)) < random.beta(0.4, 0.4, 300)
    for one in range(6):
        table[f"m{one}.correct"] = right[one]
        for other in range(one):
            table[f"m{one}+m{other}.agree"] = right[one] & right[other]
    return table


def stock_replies(random):
    asked = random.integers(0, 40, 2000)
    says_yes = random.random(2000) < 0.1 * (asked < 3)
    signals = {"input.text": texts(random, 40)[asked], "small.chars": 30 + asked + 50 * says_yes}
    signals["large.chars"] = asked + random.integers(0, 3, 2000)
    return scored(random, signals, random.random(40)[asked])


DIFFERENT = {
    "stock replies to a few questions": stock_replies,
    "agreements": agreeing,
    "no signals": lambda r: scored(r, pd.DataFrame(index=range(300))),
    "a few discrete signals": lambda r: scored(r, digits(r, 600, 3, 4)),
    "many discrete signals": lambda r: scored(r, digits(r, 600, 4, 10)),
    "rounded": lambda r: scored(r, pd.DataFrame(numbers(r, 2000, 2, "small")).round(2)),
    "costs that follow tokens": from_tokens,
    "few questions of many images": few_questions,
    "numbers that describe a topic": topics,
    "saturated": saturated,
    "missing": unanswered,
    "outcomes that the signals settle": settled,
    "signals that are functions of one": on_a_curve,
}


def same_partition(one, other):
    return np.array_equal(pd.factorize(np.asarray(one))[0], pd.factorize(np.asarray(other))[0])


@pytest.mark.parametrize("kind", COPIES)
def test_copies_share_a_group_in_any_order_and_are_counted(kind):
    random = np.random.default_rng(0)
    table, origin = COPIES[kind](random)
    for rows in (np.arange(len(table)), random.permutation(len(table))):
        outcomes = load_outcomes(table.iloc[rows])
        assert outcomes.grouped and same_partition(outcomes.groups, origin[rows])
        (note,) = outcomes.notes
        assert note.startswith(f"{len(table) - len(set(origin))} rows are duplicates")


@pytest.mark.parametrize("kind", DIFFERENT)
def test_rows_that_only_coincide_stay_apart(kind):
    outcomes = load_outcomes(DIFFERENT[kind](np.random.default_rng(0)))
    assert not outcomes.grouped and outcomes.groups.tolist() == list(range(len(outcomes)))


def test_a_table_repeated_whole_is_found_even_with_one_small_category():
    random = np.random.default_rng(0)
    table, _ = copied(random, digits(random, 100, 1, 6), 4)
    table["id"] = table.index
    outcomes, shuffled = load_outcomes(table), load_outcomes(table.sample(frac=1, random_state=0))
    assert set(np.bincount(outcomes.groups)) == {4}
    assert same_partition(shuffled.groups, outcomes.groups[shuffled.ids.astype(int)])


def test_copies_join_the_users_groups_unless_too_few_would_be_left():
    random = np.random.default_rng(0)
    table, _ = copied(random, numbers(random, 120), [2] * 20 + [1] * 100)
    outcomes = load_outcomes(table.assign(group=(table.index + 1) // 2))
    assert set(outcomes.groups[:41]) == {0} and len(set(outcomes.groups)) == 51
    assert "joined" in outcomes.notes[0] and numbers_in(outcomes.notes[0])[-2:] == [71, 51]

    assert load_outcomes(table.assign(group=table.index // 2)).notes == ()

    chained = load_outcomes(table.assign(group=(table.index + 1) // 2 % 12))
    assert chained.groups.max() == 11 and "too few groups" in chained.notes[0]


def test_what_cannot_be_settled_is_named_until_there_is_a_group_column():
    random = np.random.default_rng(0)
    table, origin = with_latency(
        random, {"input.text": texts(random, 80)}, times=uneven(random), resampled=True
    )
    outcomes = load_outcomes(table)
    assert not outcomes.grouped
    assert numbers_in(outcomes.notes[0])[0] == len(table) - 80
    assert "repeat" in outcomes.notes[0] and "input.text" in outcomes.notes[0]
    assert load_outcomes(table.assign(group=origin)).notes == ()
