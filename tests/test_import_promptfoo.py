import json
from pathlib import Path

import pytest
from support.import_fixtures import LARGE, LOGS, SMALL

pytest_plugins = ["support.import_fixtures"]

FOLDER = LOGS / "promptfoo"


def edited(change):
    document = json.loads((FOLDER / "results.json").read_text())
    for result in document["results"]["results"]:
        change(result)
    Path("edited.json").write_text(json.dumps(document))
    return "edited.json"


@pytest.mark.parametrize("name", ["results.json", "results.jsonl"])
def test_every_provider_is_an_action_at_its_own_dollars(name, imported):
    table, said = imported("promptfoo", FOLDER / name)
    assert (table["small.correct"].tolist(), table["large.correct"].tolist()) == (SMALL, LARGE)
    costs = table[["small.cost", "large.cost", "cost_unit"]].mean().tolist()
    assert costs == pytest.approx([1, 5, 120e-6])
    assert table["input.text"][0] == "How many legs have 2 stools?"
    assert table["small+large.agree"].tolist() == [1, 0, 1, 0, 1, 1]
    assert ("the one that the log states" in said) == (name == "results.json")


def test_the_score_may_be_the_weighted_one_or_an_assertions(imported, refused):
    path = FOLDER / "results.json"
    assert "from: pass, reasoned, right, score" in refused("promptfoo", path, "--metric", "x")
    assert imported("promptfoo", path, "--metric", "score")[0]["small.correct"].mean() == 0.75
    assert imported("promptfoo", path, "--metric", "reasoned")[0]["small.correct"].mean() == 1


def test_prompts_make_actions_repeats_are_averaged_and_a_failed_call_is_no_wrong_answer(imported):
    table, said = imported("promptfoo", FOLDER / "repeated.json")
    assert table.filter(like=".correct").to_dict("list") == {
        **{f"small#{prompt}.correct": [1, 0] for prompt in (1, 2)},
        **{f"large#{prompt}.correct": [1, 1] for prompt in (1, 2)},
    }
    assert "small#2: 2 calls failed" in said and "prompt 'Briefly: {{question}}'" in said
    assert "--without small#2, which keeps 3" in said and "differs" not in said


def test_replies_from_the_cache_are_not_free(refused):
    prices = ["--price", "small=1,2", "--price", "large=5,10"]
    errors = refused("promptfoo", FOLDER / "cached.json", *prices)
    assert "have no token counts" in errors and "--no-cache" in errors

    def replay_one(result):
        if result["testIdx"] == 2:
            result["cost"], result["response"]["cached"] = 0, True

    errors = refused("promptfoo", edited(replay_one))
    assert "1 inputs, such as '2', have no cost" in errors and "--no-cache" in errors


def test_a_provider_with_no_known_price_is_not_free(imported, refused):
    path = edited(lambda result: result.update(cost=result["cost"] * result["promptIdx"]))
    assert "--price small=IN,OUT" in refused("promptfoo", path)
    table, _ = imported("promptfoo", path, "--price", "small=0.5,1")
    assert table["large.cost"].mean() == pytest.approx(10)
