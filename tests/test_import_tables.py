from pathlib import Path

import pandas as pd
import pytest
from support.import_fixtures import write_lines

from regime.importers import long
from regime.table.outcomes import load_outcomes

pytest_plugins = ["support.import_fixtures"]

GOLD = ["6", "9", "12", "15"]
SAID = {"small": ["6", "10", "12", "16"], "large": ["6", "9", "12", "16"]}


def rows(model):
    return pd.DataFrame(
        {"index": range(4), "question": [f"{n} stools?" for n in range(2, 6)], "answer": GOLD}
    ).assign(
        prediction=SAID[model], hit=[int(a == b) for a, b in zip(GOLD, SAID[model], strict=True)]
    )


def both():
    return pd.concat([rows(model).assign(model=model) for model in SAID], ignore_index=True)


def assert_right(table):
    assert table["small.correct"].tolist() == [1, 0, 1, 0]
    assert table["large.correct"].tolist() == [1, 1, 1, 0]


def test_vlmevalkit_a_workbook_a_model_with_the_gold_answer_beside_the_prediction(
    imported, refused
):
    for model in SAID:
        rows(model).to_excel(f"{model}.xlsx", index=False)
    assert "--id index --correct hit" in refused("long", "small.xlsx", "large.xlsx")
    table, said = imported("long", "small.xlsx", "large.xlsx", "--id", "index", "--correct", "hit")
    assert_right(table)
    assert table["small.answer"].tolist() == SAID["small"] and "gold" in said
    assert table["small+large.agree"].tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("name", ["answer", "output"])
def test_a_gold_answer_with_no_other_is_left_out(name, imported):
    both().drop(columns="prediction").rename(columns={"answer": name}).to_csv("t.csv", index=False)
    table, said = imported("long", "t.csv", "--id", "index", "--correct", "hit")
    assert "small.answer" not in table and "gold" in said


def test_routerarena_nested_fields_and_its_own_dollars(imported, refused):
    write_lines(
        "t.jsonl",
        (
            {
                "global_index": f"Legs_{row['index']}",
                "llm_selected": row["model"],
                "generated_answer": row["prediction"],
                "usage": {"Output_Tokens": 7},
                "evaluation_result": {
                    "score": row["hit"],
                    "ground_truth": row["answer"],
                    "inference_cost": 0.001 if row["model"] == "small" else 0.005,
                },
            }
            for row in both().to_dict("records")
        ),
    )
    offered = refused("long", "t.jsonl").rpartition("regime import ")[2].split()
    table, said = imported(*offered, "--signal", "usage.output_tokens")
    assert_right(table)
    assert table.loc[0, ["small.cost", "large.cost", "cost_unit"]].tolist() == [1, 5, 0.001]
    assert "evaluation_result.ground_truth" in said.splitlines()[0]
    # A dot in a signal's name would make it a free probe's.
    assert table["small.usage_output_tokens"][0] == 7 and not load_outcomes(table).probes


def test_lighteval_a_folder_a_model_of_parquet_with_structs_and_lists(imported):
    for model in SAID:
        Path(model).mkdir()
        details = [
            {
                "doc": {"id": str(n % 2), "task_name": f"t{n // 2}", "query": row["question"]},
                "model_response": {"text": [row["prediction"]]},
                "metric": {"em": row["hit"]},
            }
            for n, row in enumerate(rows(model).to_dict("records"))
        ]
        pd.DataFrame(details[:2]).to_parquet(f"{model}/details_t0.parquet")
        pd.DataFrame(details[2:]).to_parquet(f"{model}/details_t1.parquet")
    flags = "--id doc.task_name,doc.id --correct metric.em --text doc.query"
    flags += " --answer model_response.text.0 --input doc.task_name"
    table, _ = imported("long", "small=small", "large=large", *flags.split())
    assert_right(table)
    assert table["id"].tolist() == ["t0/0", "t0/1", "t1/0", "t1/1"]
    assert table["small.answer"].tolist() == SAID["small"]
    assert table["input.doc_task_name"].tolist() == ["t0", "t0", "t1", "t1"]


def test_repeats_and_a_scale_are_asked_for_once_each(imported, refused):
    scores = {"small": [10, 10, 2, 6], "large": [10] * 4}
    turns = [
        {"q": n // 2, "turn": n % 2, "model": model, "score": own[n]}
        for model, own in scores.items()
        for n in range(4)
    ]
    pd.DataFrame(turns).to_json("t.json", orient="records")
    (error,) = refused("long", "t.json", "--id", "q").splitlines()
    assert "t.json, rows 1, 2" in error and "--scale 10" in error
    (error,) = refused("long", "t.json", "--id", "q", "--scale", "10").splitlines()
    assert "row 2" in error and "turn would do" in error and "--average-repeats" in error
    table, _ = imported("long", "t.json", "--id", "q,turn", "--scale", "10", "--group", "q")
    assert table["small.correct"].tolist() == [1, 1, 0.2, 0.6] and table["group"].nunique() == 2
    table, _ = imported("long", "t.json", "--id", "q", "--scale", "2,10", "--average-repeats")
    assert table["small.correct"].tolist() == [1, 0.25]


def test_a_flag_wins_over_a_column_of_the_roles_name_and_ids_do_not_collide(tmp_path):
    (tmp_path / "t.csv").write_text(
        'id,a,b,model,score,ok,views\nr1,x/y,z,m,9,1,"1,234"\nr2,x,y/z,m,9,0,"2,000"\n'
    )
    (log,), ignored = long.read(tmp_path / "t.csv", {"id": "a,b", "correct": "ok"}, [])
    assert log.records.index.is_unique and log.records["correct"].tolist() == [1, 0]
    assert ignored == ["id", "score", "views"]


def test_a_long_table_says_what_it_dropped_and_keeps_text_inert(cli, tmp_path):
    (tmp_path / "long.csv").write_text(
        "Item,Model,Score,answer,gold,margin,cost\n01,a,yes,=1+1,x,0.9,2\n01,b,no,no,x,,8\n2,a,,,y,0.1,2\n2,b,1,y,y,,8\n"
    )
    flags = ["--id", "item", "--signal", "margin", "--out", tmp_path / "t.csv"]
    code, said, _ = cli("import", "long", tmp_path / "long.csv", *flags)
    assert code == 0 and "dropped 1 with no score" in said and "gold" in said
    assert pd.read_csv(tmp_path / "t.csv", dtype=str).iloc[0].to_dict() == {
        **{"id": "01", "a.correct": "1.0", "a.answer": "'=1+1", "a.margin": "0.9", "a.cost": "1.0"},
        **{"b.correct": "0.0", "b.answer": "no", "b.cost": "4.0", "a+b.agree": "0.0"},
    }


@pytest.mark.parametrize("line", ["a, b; c\n", "half \ud83d"])
def test_any_prompt_survives_the_way_through_csv(line, cli, tmp_path):
    records = [row | {"question": line * 40 + "?"} for row in both().to_dict("records")]
    write_lines(tmp_path / "t.jsonl", records)
    flags = ["--id", "index", "--correct", "hit", "--out", tmp_path / "o.csv"]
    assert cli("import", "long", tmp_path / "t.jsonl", *flags)[0] == 0
    texts = load_outcomes(tmp_path / "o.csv").signals["input.text"]
    assert texts.tolist() == [line.replace("\ud83d", "?") * 40 + "?"] * 4


@pytest.mark.parametrize(
    "content",
    [
        "id,model,correct\n1,a,1\n2,b,0\n3,a,1\n",
        "request_id,model,spend,status\nr1,a,0.1,ok\nr2,b,0.1,ok\nr3,a,0.1,ok\n",
    ],
)
def test_a_production_log_is_first_told_that_it_cannot_rank_actions(content, refused):
    Path("t.csv").write_text(content)
    first = refused("long", "t.csv").splitlines()[0]
    assert "t.csv" in first and "cannot rank actions" in first


def test_a_table_that_only_lacks_its_flags_is_not_called_a_production_log(refused):
    both().rename(columns={"hit": "ok"}).to_csv("t.csv", index_label="row")
    errors = refused("long", "t.csv")
    assert "--id, --correct" in errors and "cannot rank" not in errors


def test_routellm_a_column_a_model(imported, refused):
    columns = {f"acme/{model}": rows(model)["hit"] == 1 for model in SAID}
    pd.DataFrame({"prompt": "The same?", **columns}).to_csv("t.csv", index=False)
    assert "acme/small, acme/large" in refused("wide", "t.csv")
    table, _ = imported("wide", "t.csv", "--model", "small=acme/small", "large=acme/large")
    assert_right(table)


def test_routerbench_costs_are_dollars_and_its_oracle_is_no_signal(imported):
    table = pd.DataFrame({"sample_id": list("abcd"), "prompt": "['Why?', \"It's so.\"]"})
    for model, cost in {"small": 1e-4, "large": 5e-4}.items():
        table[model], table[f"{model}|total_cost"] = rows(model)["hit"], cost
        table[f"{model}|model_response"] = [str([answer]) for answer in SAID[model]]
    table.assign(oracle_model_to_route_to="small").to_csv("t.csv", index=False)
    table, said = imported("wide", "t.csv", "--model", "small", "--model", "large")
    assert_right(table)
    assert table.loc[0, ["small.cost", "large.cost", "cost_unit"]].tolist() == [1, 5, 1e-4]
    assert table.loc[1, ["input.text", "small.answer"]].tolist() == ["Why?\nIt's so.", "10"]
    assert list(load_outcomes(table).signals) == ["input.text", "small+large.agree"]
    assert "oracle_model_to_route_to" in said


def test_costs_that_are_not_numbers_matter_only_if_they_are_used(imported, refused):
    Path("t.csv").write_text("id,model,correct,cost,i,o\n1,a,1,$1,9,1\n1,b,0,$5,9,1\n")
    assert "a (t.csv): 1 inputs, such as '1', have no cost of 0 or more (it has '$1')" in refused(
        "long", "t.csv"
    )
    prices = ["--price", "a=1,1", "--price", "b=5,5"]
    assert "--tokens IN,OUT" in refused("long", "t.csv", *prices)
    table, _ = imported("long", "t.csv", *prices, "--tokens", "i,o")
    assert table.loc[0, ["b.cost", "cost_unit"]].tolist() == pytest.approx([5, 1e-5])


def test_files_of_one_name_and_scores_of_two_names_are_pointed_out(cli, tmp_path):
    files = [tmp_path / model / "results.csv" for model in ("small", "large")]
    for path, text in zip(files, ("id,correct,score\n1,1,0.2\n", "id,score\n1,0.3\n"), strict=True):
        path.parent.mkdir()
        path.write_text(text)
    code, _, error = cli("import", "long", *files)
    assert code == 2 and "different models, name them" in error
    named = (f"{path.parent.name}={path}" for path in files)
    code, said, _ = cli("import", "long", *named, "--out", tmp_path / "table.csv")
    assert code == 0 and f"scores are correct in {files[0]} and score in {files[1]}" in said
