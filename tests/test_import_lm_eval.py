import json
import math
import shutil
from pathlib import Path

import pytest
from support.import_fixtures import LARGE, LOGS, SMALL, read_lines, write_lines

from regime.importers import lm_eval

pytest_plugins = ["support.import_fixtures"]

GROUP, CHOICE = LOGS / "lm-eval" / "group", LOGS / "lm-eval" / "choice"


def samples(folder, task=""):
    return read_lines(next(folder.glob(f"samples_*{task}_*")))


def older(sample, **changes):
    """As releases up to 0.4.5 wrote it."""
    return {k: v for k, v in sample.items() if k not in ("filter", "metrics")} | changes


def test_a_group_of_tasks_is_one_table_with_the_task_as_a_category(imported):
    table, said = imported(
        "lm-eval", GROUP, "--filter", "flexible", "--cost", "small=2", "--cost", "large=10"
    )
    assert table["id"].tolist()[2:4] == ["stools_few/2", "stools_many/0"]
    assert table["input.task"].tolist() == ["stools_few"] * 3 + ["stools_many"] * 3
    assert table["input.text"][0] == "How many legs have 2 stools?"
    assert (table["small.correct"].tolist(), table["large.correct"].tolist()) == (SMALL, LARGE)
    assert table["small.answer"].tolist() == ["6", "10", "12", "16", "18", "22"]
    assert table["small.chars"].tolist() == [30, 43, 55, 67, 79, 91]  # of the whole reply
    assert table["large+small.agree"].tolist() == [1, 0, 1, 0, 1, 1]
    assert table[["small.cost", "large.cost"]].mean().tolist() == [1, 5]
    assert "cost_unit" not in table and "--max-drop 1%" in said
    assert "the one that the log states, in 2 of 2 tasks" in said and "Warning" not in said


def test_a_model_may_be_a_folder_a_wildcard_or_several_files():
    files = sorted(GROUP.glob("small/samples*"))
    ways = [[GROUP / "small"], [GROUP / "small" / "samples_*"], files]
    for paths in ways:
        (log,) = lm_eval.read_all([(path, "a") for path in paths], None, "other,flexible")
        assert log.name == "a" and log.records["correct"].tolist() == SMALL


def test_replies_with_no_answer_are_counted_and_do_not_agree(imported, refused):
    assert "choose --filter from: flexible, strict" in refused("lm-eval", GROUP)
    table, said = imported("lm-eval", GROUP, "--filter", "strict")
    assert "small: 6 replies held no answer" in said and "large+small.agree" not in table


@pytest.mark.parametrize("metric", ["acc", "acc_norm", "acc_mutual_info"])
@pytest.mark.parametrize("model", ["small", "large"])
def test_the_answer_is_the_option_that_the_metric_scored(metric, model):
    (log,) = lm_eval.read_all([(CHOICE / model, None)], metric, None)
    gold = [f"option {stools % 3 + 1}" for stools in range(2, 8)]
    assert (log.records["answer"] == gold).tolist() == (log.records["correct"] == 1).tolist()
    assert "the log states" in log.notes[-1] and not log.warnings


def test_margin_and_entropy_are_of_the_three_options_alone():
    (log,) = lm_eval.read_all([(CHOICE / "small", None)], "acc", None)
    weights = [math.exp(likelihood) for likelihood in (-4, -7, -17)]
    chances = [weight / sum(weights) for weight in weights]
    assert log.records["margin"].iloc[0] == pytest.approx(chances[0] - chances[1])
    assert log.records["entropy"].iloc[0] == pytest.approx(-sum(p * math.log(p) for p in chances))


def test_a_cut_log_is_told_from_its_stated_accuracy_and_a_second_run_is_refused(imported, refused):
    shutil.copytree(CHOICE, "logs")
    path = next(Path("logs/small").glob("samples*"))
    write_lines(path, read_lines(path)[:2])
    said = imported("lm-eval", "logs", "--metric", "acc")[1]
    assert "0.500 differs from the 0.333" in said and "had 6 samples; the file has 2" in said
    shutil.copy(path, "logs/small/samples_choice_2030-01-01T00-00-00.000000.jsonl")
    assert "both small on choice" in refused("lm-eval", "logs", "--metric", "acc")


def test_older_logs_have_unnamed_filters_and_may_be_arrays(imported, refused):
    write_lines("a.json", map(older, samples(GROUP / "small", "few")))
    Path("b.jsonl").write_text(
        json.dumps(list(map(older, samples(GROUP / "large", "few"))), indent=1)
    )
    assert "choose --filter from: 1, 2" in refused("lm-eval", "a.json", "b.jsonl")
    table, _ = imported("lm-eval", "a.json", "b.jsonl", "--filter", "2")
    assert (table["a.correct"].tolist(), table["b.correct"].tolist()) == (SMALL[:3], LARGE[:3])
    write_lines(
        "c.jsonl", map(older, samples(GROUP / "small", "few") + samples(GROUP / "small", "many"))
    )
    assert "c.jsonl, line 7: doc_id 0 has come before" in refused("lm-eval", "c.jsonl", "b.jsonl")


def test_one_likelihood_is_no_signal_and_a_stock_question_is_no_text(imported):
    changes = {"doc": {"question": "How many?"}, "filtered_resps": [["-0.5", "True"]]}
    write_lines("a.jsonl", [own | changes for own in samples(CHOICE / "small")])
    table, said = imported("lm-eval", "a.jsonl", "b=a.jsonl", "--metric", "acc")
    assert "the log has no signal" in said and table["input.text"].nunique() == 6
    assert list(table) == ["id", "input.text", "a.correct", "b.correct"]


def test_a_metric_over_the_whole_set_is_named_as_such(refused):
    rows = samples(CHOICE / "small")
    write_lines("a.jsonl", [own | {"metrics": ["f1"], "f1": [1, 0]} for own in rows])
    assert "f1 is computed over the whole set" in refused("lm-eval", "a.jsonl")
    write_lines("a.jsonl", [own | {"metrics": ["f1", "acc"], "f1": [1, 0]} for own in rows])
    assert "choose --metric from: acc" in refused("lm-eval", "a.jsonl", "--metric", "f1")
    write_lines("a.jsonl", [own | {"acc": 41.1} for own in rows])
    assert "line 1: acc is 41.1" in refused("lm-eval", "a.jsonl", "--metric", "acc")


def test_an_images_address_is_no_part_of_an_input_but_its_question_is(imported, refused):
    def write(name, address, question):
        image = f"<PIL.Image.Image image mode=RGB size=8x8 at {address}>"
        changes = {"doc": {"image": image, "question": question}, "doc_hash": address}
        write_lines(name, [own | changes for own in samples(CHOICE / "small")])

    write("a.jsonl", "0x7F00A0", "What?")
    write("b.jsonl", "0x7E11B0", "What?")
    write("c.jsonl", "0x7F00A0", "Where?")
    assert len(imported("lm-eval", "a.jsonl", "b.jsonl", "--metric", "acc")[0]) == 6
    errors = refused("lm-eval", "a.jsonl", "c.jsonl", "--metric", "acc")
    assert "different inputs in a (a.jsonl) and c (c.jsonl)" in errors
