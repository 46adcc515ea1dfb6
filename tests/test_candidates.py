"""Studies of any number of hosted models, from the questions to the outcome table."""

import json

import pandas as pd
import pytest
from support.hosted import completion, hosting
from support.projects import ROOT, TO_OUTCOMES, make_project, run_stages

import regime
from regime import InputError
from regime.generation.prompts import RUBRIC
from regime.pipeline import expectations
from regime.table.outcomes import load_outcomes

NAMES = {"small": "gpt-mini", "local": "lax", "large": "o3", "checker": "gpt"}
PRICES = {"small": [1, 2], "local": [0, 0], "large": [10, 40, 5], "checker": [1, 1]}
ROWS = [{"question": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(6)]


def says(body):
    """Small is right on even numbers. The grader mumbles about what is said of 5."""
    prompt = str(body["messages"][-1]["content"])
    number = int(prompt.partition("What is ")[2].split()[0])
    if "Verdict:" in prompt:
        return json.dumps({"claim": "so", "verdict": "grounded"})
    if "<answer>" in prompt:
        right = f"makes {number + 1}." in prompt
        grade = {"reason": "so", "grade": "correct" if right else "incorrect"}
        return "hmm" if number == 5 and not right else json.dumps(grade)
    return f"That makes {number + (body['model'] != 'gpt-mini' or number % 2 == 0)}."


@pytest.fixture
def server():
    with hosting(*NAMES.values(), says=says) as server:
        yield server


def study(root, url, rows=ROWS, prices=PRICES, entries=None, **settings):
    (root / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    models = {
        key: {
            "name": name,
            "base_url": url,
            "price": prices.get(key),
            **(entries or {}).get(key, {}),
        }
        for key, name in NAMES.items()
    }
    block = {
        "kind": "questions",
        "source": "q.jsonl",
        "candidates": ["small", "local", "large"],
        "scorer": {"grader": "checker"},
        **settings,
    }
    return make_project(root, "own", {k: v for k, v in block.items() if v}, models=models)


def paid(server):
    return pd.Series([body["model"] for body in server.paid]).value_counts().to_dict()


def test_three_models_are_graded_and_priced_in_dollars(tmp_path, server, capsys):
    project = run_stages(study(tmp_path, server.url), TO_OUTCOMES)
    table, about = project.read("own", "outcomes"), project.about("own", "outcomes")
    assert table["small.correct"].tolist() == table["small+large.agree"].tolist() == [1, 0, 1, 0, 1]
    assert about["counts"]["answers with no usable grade"] == 1
    assert about["counts"]["questions left out for lack of a grade"] == 1
    assert paid(server) == {"gpt-mini": 6, "lax": 6, "o3": 6, "gpt": 9}  # equal answers once

    outcomes = load_outcomes(table)
    dollars = {
        "small": 120e-6,
        "local": 0,
        "large": (60 * 10 + 40 * 5 + 60 * 40) / 1e6,
        "abstain": 0,
    }
    costs = dict(zip(outcomes.actions, outcomes.cost[0] * outcomes.cost_unit, strict=True))
    assert costs == pytest.approx(dollars) and table["small.cost"].mean() == pytest.approx(1)
    assert "small.margin" in table and "large.margin" not in table and "large.chars" in table
    assert "replies of local, large" in " ".join(about["warnings"])
    total = 6 * (dollars["small"] + dollars["large"]) + 9 * 110e-6
    assert f"The study has cost ${total:.3f}" in capsys.readouterr().err

    checks = expectations.of_judgements(project.read("own", "judgements"))
    assert {check.name: check.values.mean() for check in checks} == {
        "graded": pytest.approx(17 / 18),
        "balance": pytest.approx(2 / 17),
    }


def test_cached_input_is_priced_by_the_list_or_else_counted(tmp_path, server):
    prices = PRICES | {"local": [1, 1], "large": [10, 40]}
    project = run_stages(study(tmp_path, server.url, prices=prices), TO_OUTCOMES)
    table = project.read("own", "outcomes")
    dollars = table["large.cost"].iloc[0] * table["cost_unit"].iloc[0]
    assert dollars == pytest.approx((60 * 10 + 40 * 2.5 + 60 * 40) / 1e6)  # o3's cache is a quarter
    warned = [line for line in project.about("own", "outcomes")["warnings"] if "cached" in line]
    assert any(line.startswith("local") and "240 of its input" in line for line in warned)
    assert not any(line.startswith("large") for line in warned)


def test_only_a_new_candidate_is_asked_whatever_else_has_changed(tmp_path, server):
    run_stages(study(tmp_path, server.url, candidates=["small", "large"]), TO_OUTCOMES)
    with hosting(*NAMES.values(), says=says) as moved:
        project = study(tmp_path, moved.url, prices=PRICES | {"small": [2, 4]})
        table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")
    assert paid(moved) == {"lax": 6} and table["cost_unit"].iloc[0] == pytest.approx(240e-6)


@pytest.mark.parametrize("broken", ["large", "checker"])
def test_every_model_is_tried_before_any_batch_is_paid_for(tmp_path, server, broken):
    with pytest.raises(InputError, match="`typo` does not exist"):
        run_stages(study(tmp_path, server.url, entries={broken: {"name": "typo"}}), TO_OUTCOMES)
    assert max(paid(server).values()) == 1


def test_max_spend_holds_for_answers_and_grades_together(tmp_path, server):
    limit = 6 * 120e-6 + 6 * 3200e-6 + 4.5 * 110e-6
    with pytest.raises(InputError, match="stopped at max_spend"):
        run_stages(study(tmp_path, server.url, max_spend=limit), TO_OUTCOMES)
    assert paid(server)["gpt"] == 4
    run_stages(study(tmp_path, server.url, max_spend=1), TO_OUTCOMES)
    assert paid(server) == {"gpt-mini": 6, "lax": 6, "o3": 6, "gpt": 9}


@pytest.mark.parametrize("column", ["messages", "question"])
def test_chats_are_sent_as_they_are_and_give_the_live_signals(tmp_path, server, column):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    chats = [
        [{"role": "system", "content": " Add. "}]
        + [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": None}] * n
        + [{"role": "user", "content": row["question"], "name": "ada"}]
        for n, row in enumerate(ROWS[:4])
    ]
    rows = [{column: chat, "tools": tools} for chat in chats]
    project = study(
        tmp_path,
        server.url,
        rows,
        candidates=["small", "local"],
        risk="judge",
        models={"judge": "checker"},
    )
    (tmp_path / "labeling/rubric-correctness.md").write_text("Sums must add up.")
    table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")

    sent = sorted((b for b in server.paid if b["model"] == "lax"), key=lambda b: len(b["messages"]))
    assert [(body["messages"], body["tools"]) for body in sent] == [(c, tools) for c in chats]
    assert sum("Sums must add up." in str(body) for body in server.paid) == 6
    assert table["small.risk"].eq(0).all() and table["small.correct"].tolist() == [1, 0, 1, 0]

    small, local = (
        completion(body, says(body))
        for body in ({**sent[1], "model": name} for name in ("gpt-mini", "lax"))
    )
    live = regime.signals("local", local, messages=chats[1], earlier={"small": small})
    stored = table.iloc[1][list(load_outcomes(table).signals)].to_dict()
    assert len(stored) == 11 and stored == {name: live[name] for name in stored}


def test_messages_in_parquet_lose_the_keys_that_parquet_filled_in(tmp_path, server):
    chat = [
        {"role": "user", "content": "Hi", "name": "ada"},
        {"role": "user", "content": "What is 2 + 1?"},
    ]
    pd.DataFrame({"messages": [chat]}).to_parquet(tmp_path / "q.parquet")
    run_stages(study(tmp_path, server.url, source="q.parquet"), ("fetch", "generate"))
    assert server.paid[0]["messages"] == chat


def test_without_prices_costs_are_tokens_and_the_report_is_told(tmp_path, server):
    project = run_stages(study(tmp_path, server.url, prices={}, scorer="number"), TO_OUTCOMES)
    table = project.read("own", "outcomes")
    assert "cost_unit" not in table and table["large.cost"].tolist() == pytest.approx(
        [160 / 110] * 6
    )
    assert "have no price" in project.about("own", "outcomes")["warnings"][-1]


def test_the_papers_roles_can_be_hosted_and_priced(tmp_path, server):
    roles = {"direct": "small", "defer": "large"}
    project = study(tmp_path, server.url, candidates=None, scorer="number", models=roles)
    table = run_stages(project, TO_OUTCOMES).read("own", "outcomes")
    costs = table[["direct.cost", "retrieve.cost", "defer.cost"]].mean().tolist()
    assert costs == pytest.approx([1, 2, 3200 / 120]) and "direct.margin" in table


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"candidates": ["small", "big"]}, "'big' is not an entry of `models:`, which has small"),
        ({"scorer": {"grader": "big"}}, "'big' is not an entry"),
        ({"candidates": {"samples": "m"}}, "'samples' means something else"),
        ({"answered_by": "checker"}, "answered_by: checker is not one of small"),
        ({"costs": {"small": 1}}, "costs lacks local, large"),
        ({"prices": {"small": [1, 1]}}, "local, large needs a price"),
        ({"prices": {}, "max_spend": 5}, "max_spend needs the price of small"),
        ({"entries": {"local": {"name": "o3", "base_url": "http://127.0.0.1:2"}}}, "both o3"),
        ({"entries": {"local": {"price": [1]}}}, "models.local.price"),
        ({"rows": [{"question": "Why?"}], "scorer": "exact"}, "question 1: has no `answer`"),
        (
            {"rows": [{"messages": [{"content": "Why?"}]}]},
            "question 1: each message needs a `role`",
        ),
        ({"rows": [{"messages": "Why?"}]}, "must be a JSON list"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_any_request(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        run_stages(study(tmp_path, "http://127.0.0.1:1", **settings), ["fetch"])


def test_the_checkouts_rubric_is_the_one_that_new_projects_get():
    assert (ROOT / "labeling/rubric-correctness.md").read_text().strip() == RUBRIC
