"""A controller keeps no rare word or level of its callers', and no identifier."""

import numpy as np
import pandas as pd
import pytest

import regime
from regime.selection.learning.training import fit_category, fit_text
from regime.selection.learning.vocabulary import FEWEST_GROUPS, common_levels

ROWS = 50


@pytest.mark.parametrize(
    "identifier",
    [
        "4111111111111111",
        "4111 1111 1111 1111 737",
        "jane.doe@example.com",
        "sk-live-Zq81xkw40-abcdef",
        "hunter2",
        "PATIENT-4711",
        "020-79-46",
        "https://example.com/reset/abcdef",
        "qwertzuiopasdfghjklyxcvbnmqwertz",
    ],
)
def test_an_identifier_is_not_kept_even_if_every_prompt_holds_it(identifier):
    texts = np.array([f"Refund 12 of them, {identifier} please"] * ROWS, object)
    assert fit_text(texts, np.arange(ROWS)).words == ("12", "of", "please", "refund", "them")


def test_a_word_or_a_level_needs_enough_groups_and_not_only_rows():
    labels = ["kept"] * FEWEST_GROUPS + ["rare"] * (FEWEST_GROUPS - 1) + ["talkative"] * ROWS
    groups = np.minimum(np.arange(len(labels)), 2 * FEWEST_GROUPS)  # the last are one conversation
    assert fit_text(np.array(labels, object), groups).words == ("kept",)
    assert fit_category(np.array(labels, object), groups).levels == ("kept",)


def test_a_level_may_hold_a_digit_but_may_not_be_an_identifier():
    names = ("", "2024-01-05", "tier1")
    identifiers = ("user_18273", "jane@example.com", "4111 1111 1111 1111", "sk-Zq81xkw40abcd")
    labels = np.repeat(np.array(names + identifiers, object), ROWS)
    assert fit_category(labels, np.arange(len(labels))).levels == names


def test_select_learns_from_common_words_and_keeps_no_private_one():
    random = np.random.default_rng(0)
    is_hard = random.random(1200) < 0.3
    filler = [f"{first}{second}word" for first in "abcdefgh" for second in "abcdefgh"]
    texts = [
        " ".join(["refund" if hard else "hours", *random.choice(filler, 8)]) for hard in is_hard
    ]
    for row in range(0, 1200, 50):
        texts[row] += " 4111111111111111 jane.doe@example.com"
    for row in range(1, 1200, 200):
        texts[row] += " Szymborska"
    table = pd.DataFrame(
        {
            "input.text": texts,
            "small.correct": ~is_hard,
            "small.cost": 1.0,
            "large.correct": random.random(1200) < 0.97,
            "large.cost": 10.0,
        }
    )
    stored = regime.select(table, max_drop=0.05).controller.to_json()
    assert '"refund"' in stored
    for private in ("4111111111111111", "jane", "szymborska"):
        assert private not in stored


def test_select_keeps_no_rare_level_anywhere_in_the_file():
    random = np.random.default_rng(0)
    topics = random.choice(["refunds", "hours"], 2000).astype(object)
    is_hard = topics == "refunds"
    topics[:60] = [f"private-{letter}" for letter in "abcdefghij" * 6]
    table = pd.DataFrame(
        {
            "input.topic": topics,
            "input.length": random.random(2000),
            "small.correct": random.random(2000) < np.where(is_hard, 0.3, 0.97),
            "small.cost": 1.0,
            "large.correct": random.random(2000) < 0.97,
            "large.cost": 10.0,
        }
    )
    stored = regime.select(table, max_drop=0.05).controller.to_json()
    assert '"refunds"' in stored
    assert "private" not in stored


def test_equally_common_levels_come_in_the_same_order_in_every_process():
    levels = list("hgfedcba")
    groups = np.repeat(range(FEWEST_GROUPS), len(levels))
    commonest = common_levels(levels * FEWEST_GROUPS, groups).most_common()
    assert [level for level, _ in commonest] == sorted(levels)
