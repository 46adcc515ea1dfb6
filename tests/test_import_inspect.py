import json
from pathlib import Path

import pytest
from import_support import LARGE, LOGS, SMALL

from regime.importers import inspect
from regime.importers.inspect import spending

pytest_plugins = ["import_support"]

GRADED, TWICE, CRASHED = (LOGS / "inspect" / name for name in ("graded", "twice", "crashed"))
S, L = "openai-api/acme/small", "openai-api/acme/large"


def usage(read, written, total=None, **others):
    counts = {"input_tokens": read, "output_tokens": written}
    return counts | {"total_tokens": total or read + written, **others}


def call(model, spent, **others):
    return {"event": "model", "model": model, "output": {"usage": spent}, **others}


def dollars(table):
    return [(table[f"{name}.cost"] * table["cost_unit"]).mean() for name in (S, L)]


def test_the_logs_own_dollars_count_both_calls_and_no_grading(imported):
    table, said = imported("inspect", GRADED)
    assert (table[f"{S}.correct"].tolist(), table[f"{L}.correct"].tolist()) == (SMALL, LARGE)
    # Each call reads 100 tokens and writes 10. The large model finds 80 in its cache.
    assert dollars(table) == pytest.approx([2 * 120e-6, 2 * (20 * 5 + 80 * 0.5 + 10 * 10) * 1e-6])
    assert said.count("the one that the log states") == 2 and "Warning" not in said


def test_cached_tokens_are_billed_as_input_unless_they_have_a_price(imported):
    table, said = imported("inspect", GRADED, "--price", f"{S}=1,1", "--price", f"{L}=5,5")
    assert table[[f"{S}.cost", f"{L}.cost"]].mean().tolist() == pytest.approx([1, 5])
    assert dollars(table)[0] == pytest.approx(220e-6) and "80% of its input tokens" in said
    table, said = imported("inspect", GRADED, "--price", f"{S}=1,1", "--price", f"{L}=5,5,1,6")
    assert dollars(table)[1] == pytest.approx(2 * (30 * 5 + 80) * 1e-6) and "cache" not in said


def test_a_dictionary_of_scores_is_offered_by_key_and_the_best_of_two_is_not_ours(
    imported, refused
):
    assert "choose --scorer from: rubric.brief, rubric.right" in refused("inspect", TWICE)
    table, said = imported("inspect", TWICE, "--scorer", "rubric.right")
    assert table[f"{S}.correct"].tolist() == [0.5, 0]
    assert "0.250 differs from the 0.500 that the log states. It reduces epochs by max" in said


def test_a_crashed_run_gives_what_it_finished_and_says_so():
    log = inspect.read(next(CRASHED.iterdir()), None, None)
    assert log.name == S and log.records["correct"].tolist() == SMALL[:4]
    assert "may be incomplete" in log.warnings[0]


def test_several_tasks_of_a_model_are_one_log():
    sources = [(CRASHED, "a"), (next(GRADED.iterdir()), "a")]
    (log,) = inspect.read_all(sources, None)
    assert log.records["input.task"].value_counts().to_dict() == {"graded": 6, "crashed": 4}
    assert "crashed/2" in log.records.index


def test_a_damaged_or_unscored_log_is_refused_with_the_way_on(refused):
    Path("cut.eval").write_bytes(next(GRADED.iterdir()).read_bytes()[:2000])
    assert "cut.eval: the archive is damaged" in refused("inspect", "cut.eval")
    log = json.loads(next(TWICE.iterdir()).read_text())
    log["samples"] = [sample | {"scores": {}} for sample in log["samples"]]
    Path("plain.json").write_text(json.dumps(log))
    assert "plain.json: holds no scored samples; run `inspect score`" in refused(
        "inspect", "plain.json"
    )


@pytest.mark.parametrize(
    "grading",
    [
        [
            {"event": "step", "type": "scorer", "action": "begin"},
            call("judge", usage(900, 90)),
            {"event": "step", "type": "scorer", "action": "end"},
        ],
        [
            {"event": "span_begin", "type": "scorer", "id": "a"},
            {"event": "span_begin", "type": "agent", "id": "b", "parent_id": "a"},
            call("judge", usage(900, 90), span_id="b"),
        ],
    ],
)
def test_grading_is_left_out_in_older_logs_and_in_nested_spans(grading):
    events = [call("m", usage(10, 1)), *grading, call("m", usage(20, 2))]
    spent = spending({"events": events}, "m")
    assert (spent["input_tokens"], spent["output_tokens"], spent["others"]) == (30, 3, False)


def test_without_events_a_separate_graders_tokens_are_left_out_and_the_doubt_is_flagged():
    sample = {"model_usage": {"m": usage(30, 3), "judge": usage(900, 90)}}
    spent = spending(sample | {"output": {"usage": usage(20, 2)}}, "m")
    assert (spent["input_tokens"], spent["unsure"]) == (30, True)


@pytest.mark.parametrize(
    "counted",
    [
        usage(10, 50, 150, input_tokens_cache_read=60, input_tokens_cache_write=30),
        usage(100, 50, input_tokens_cache_read=60, reasoning_tokens=40),
        usage(100, 10, 150, reasoning_tokens=40),
    ],
)
def test_every_token_is_counted_once_however_the_provider_splits_them(counted):
    spent = spending({"events": [call("m", counted)]}, "m")
    assert (spent["input_tokens"], spent["output_tokens"]) == (100, 50)


def test_a_stated_score_that_is_no_number_is_not_checked(tmp_path):
    log = json.loads(next((LOGS / "inspect" / "twice").iterdir()).read_text())
    for score in log["results"]["scores"]:
        score["metrics"] = {"mean": {"value": "N/A"}}
    (tmp_path / "log.json").write_text(json.dumps(log))
    read = inspect.read(tmp_path / "log.json", None, "rubric.right")
    assert not read.warnings and not any("states" in line for line in read.said)
