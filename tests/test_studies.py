import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from openai.types.chat import ChatCompletion
from support.projects import ROOT, TO_OUTCOMES, TO_VERDICT, make_project, run_stages, shapes_project
from support.replay import replaying

import regime
from regime import InputError, storage
from regime.generation import features
from regime.generation.questions import load_questions
from regime.paper.families import instance
from regime.pipeline.replies import StageReplies
from regime.studies.hallusionbench import annotations
from regime.table.outcomes import load_outcomes
from regime.theory.measurements import feature_block


def through_replay(root, name, source, monkeypatch, **settings):
    """The study's own loader and features, with replayed replies and stand-in embeddings."""
    monkeypatch.setattr(features, "embed", lambda text: np.array([1.0, len(text) / 100]))

    def answer(choice, prompt):
        last = prompt.rsplit(": ", 1)[-1].split(" / ")[0] if " / " in prompt else "yes"
        choice["message"]["content"] = (
            "Claim: so.\nVerdict: grounded" if "Verdict:" in prompt else last
        )

    with replaying("m", edit=answer) as server:
        study = {
            "source": source,
            "models": dict.fromkeys(("direct", "defer", "judge"), "m"),
            **settings,
        }
        project = run_stages(
            make_project(
                root, name, study, serving={"endpoints": {"m": server.url}, "concurrency": 4}
            ),
            TO_OUTCOMES,
        )
    return project, load_outcomes(project.table(name, "outcomes"))


def test_folio_has_203_rows_in_73_stories_and_12_features(public_data, tmp_path, monkeypatch):
    source = public_data / "folio/v2_validation.jsonl"
    questions = load_questions(
        run_stages(make_project(tmp_path, "folio", {"source": source}), ["fetch"]).raw("folio")
    )
    assert (len(questions), len({question.group for question in questions})) == (203, 73)
    _, outcomes = through_replay(tmp_path, "folio", source, monkeypatch, limit=8)
    assert feature_block(outcomes.signals).shape == (8, 12)
    assert np.array_equal(outcomes.risk[:, :3], 0.5 * (1 - outcomes.correct[:, :3]))


def test_hallusionbench_has_951_rows_and_41_features(public_data, tmp_path, monkeypatch):
    rows = pd.DataFrame(annotations(str(public_data / "hallusionbench/HallusionBench.json")))
    assert (len(rows), rows["id"].nunique(), rows["filename"].nunique()) == (951, 951, 346)
    picture = {"bytes": next(public_data.glob("aokvqa/val2017/*")).read_bytes()}
    rows.groupby("category").head(2).assign(image=[picture] * 4).to_parquet(
        tmp_path / "few.parquet"
    )
    _, outcomes = through_replay(tmp_path, "hallusionbench", "few.parquet", monkeypatch)
    assert feature_block(outcomes.signals).shape == (4, 41)


def test_aokvqa_has_39_features_and_an_oracle_marked_not_deployable(
    public_data, tmp_path, monkeypatch
):
    shutil.copytree(public_data / "aokvqa/val2017", tmp_path / "val2017")
    rows = json.loads((public_data / "aokvqa/aokvqa_v1p0_val.json").read_text())
    (tmp_path / "few.json").write_text(
        json.dumps(
            [row for row in rows if (tmp_path / f"val2017/{row['image_id']:012d}.jpg").exists()]
        )
    )
    project, outcomes = through_replay(tmp_path, "aokvqa", "few.json", monkeypatch)
    assert feature_block(outcomes.signals.drop(columns="input.category")).shape == (23, 39 - 4)

    monkeypatch.setitem(instance._BOOSTING, "max_iter", 1)
    monkeypatch.setattr("regime.paper.validation.SEEDS", (42,))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    run_stages(project, ["losses", "paper"])
    verdict = storage.read_json(project.reports("aokvqa") / "paper/verdict.json")
    assert verdict["oracle"]["deployable"] is False and len(verdict["oracle"]["rows"]) == 4
    assert "rationale_gate" not in verdict["families"]


def test_textvqa_copies_from_ocr_and_has_its_own_pool(public_data, tmp_path, monkeypatch):
    pd.read_parquet(public_data / "textvqa/validation.parquet").head(500).to_parquet(
        tmp_path / "few.parquet"
    )
    monkeypatch.setattr("regime.paper.validation.SEEDS", (42,))
    project = run_stages(
        make_project(tmp_path, "textvqa", {"source": "few.parquet"}),
        (*TO_OUTCOMES, "losses", "paper"),
    )
    verdict = storage.read_json(project.reports("textvqa") / "paper/verdict.json")
    assert verdict["actions"] == ["direct", "ocr"] and verdict["families"]["gate"]["class"] == 3
    assert verdict["families"]["ocr"]["loss"] < 0.95 and "kmeans_4" not in verdict["families"]


def test_a_context_column_is_what_retrieve_reads(tmp_path):
    (tmp_path / "q.jsonl").write_text(
        '{"question": "Who?", "answer": ["A", "The sky is blue."], "context": "It was A."}'
    )
    with replaying("m") as server:
        study = {
            "kind": "questions",
            "source": "q.jsonl",
            "scorer": "exact",
            "actions": ["direct", "retrieve"],
            "models": {"direct": "m"},
        }
        run_stages(
            make_project(tmp_path, "own", study, serving={"endpoints": {"m": server.url}}),
            TO_OUTCOMES,
        )
    assert ["It was A." in json.dumps(body) for body in server.asked] == [False, True]


def test_a_source_can_be_downloaded_and_a_wrong_one_is_named(tmp_path):
    with (
        replaying() as server,
        pytest.raises(InputError, match="has 1 lines, and should have 5,574"),
    ):
        run_stages(
            make_project(tmp_path, "sms_spam", {"source": f"{server.url}/sms.zip"}), ["fetch"]
        )


def test_live_signals_include_the_cosine_of_the_users_own_passages(monkeypatch):
    monkeypatch.setattr("regime.runtime.embeddings.embed", lambda text: np.array([len(text) / 10]))
    reply = json.loads((ROOT / "tests/recorded/chat.json").read_text())
    found = regime.signals("retrieve", reply, question="Why?", context="Sunny", similarity=True)
    assert found["retrieve.context_cosine"] == pytest.approx(0.4 * 0.5)


def test_the_walk_through_an_audit_of_shapes_runs_as_written(cli, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_stages(shapes_project(tmp_path), TO_VERDICT)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    walk = (ROOT / "docs/guides/audit.md").read_text().partition("## Label in a spreadsheet")[2]
    commands, shown = re.findall(r"```\w+\n(.*?)```", walk, re.S)[:2]
    said = ""
    for program, *arguments in map(shlex.split, commands.splitlines()):
        if program == "regime":
            code, output, errors = cli(*arguments)
            assert code == 0, errors
        else:
            output = shell(program, *arguments, cwd=tmp_path)
        said += output
    assert set(shown.splitlines()) <= {line.rstrip() for line in said.splitlines()}, said


def test_shapes_needs_no_server_and_a_live_cascade_decides_as_the_table_does(tmp_path, monkeypatch):
    monkeypatch.setattr("regime.runtime.embeddings._load", None)  # nor any download
    project = run_stages(shapes_project(tmp_path), (*TO_OUTCOMES, "quality"))
    table = storage.read_parquet(project.table("shapes", "outcomes"))
    findings = storage.read_json(project.document("shapes", "quality"))["findings"]
    assert (
        len(table) == 300
        and "same family" in storage.read_meta(project.table("shapes", "outcomes"))["warnings"][0]
    )
    assert "separation" in [finding["check"] for finding in findings if not finding["passed"]]
    assert (tmp_path / ".cache/data-docs/shapes/index.html").exists()

    cascade = table.filter(
        regex=r"^(id$|group$|direct\.|input\.(text|words))|(defer|abstain)\.(correct|cost)"
    )
    controller = regime.select(cascade, (1, 0, 0.1), jobs=1).controller
    generations = storage.read_parquet(project.table("shapes", "generations")).set_index(
        ["source", "id"]
    )
    asked = dict(zip(table["id"], table["input.text"], strict=True))
    vectors = features.embed_all(
        {*asked.values(), "yes", "no"}, StageReplies(project, "shapes", "features")
    )
    monkeypatch.setattr("regime.runtime.embeddings.embed", vectors.__getitem__)
    live = []
    for row, question in asked.items():
        reply = ChatCompletion.construct(**json.loads(generations.loc[("direct", row), "reply"]))
        live.append(
            regime.signals(
                "direct", reply, question=question, choices=["yes", "no"], similarity=True
            )
        )
    names = list(cascade.filter(regex="margin|logprob|cosine|input"))
    pd.testing.assert_frame_equal(
        pd.DataFrame(live)[names], cascade[names], check_column_type=False
    )
    assert [controller.decide_one(signals) for signals in live] == controller.decide(table).tolist()
    assert len(set(controller.decide(table))) > 1
