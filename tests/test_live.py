"""Against a real vLLM server: REGIME_LIVE_SERVER=http://127.0.0.1:8000 pytest -m live"""

import json
import os

import openai
import pytest
from support.gateway_mock import Rig, cascade
from support.projects import TO_OUTCOMES, make_project, run_stages

import regime
from regime import storage

ADDRESS = os.environ.get("REGIME_LIVE_SERVER")
pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not ADDRESS, reason="REGIME_LIVE_SERVER is not set"),
]


@pytest.fixture
def server():
    client = openai.OpenAI(base_url=f"{ADDRESS}/v1", api_key=os.environ.get("VLLM_API_KEY", "none"))
    return client, client.models.list().data[0].id


def test_a_live_completion_gives_signals(server):
    client, model = server
    messages = [{"role": "user", "content": "Is the sky blue? Answer yes or no."}]
    reply = client.chat.completions.create(
        model=model, messages=messages, max_tokens=4, temperature=0, logprobs=True, top_logprobs=20
    )
    signals = regime.signals("direct", reply)
    assert 0 <= signals["direct.margin"] <= 1 and signals["direct.logprob"] < 0


def test_candidates_are_asked_graded_and_priced(server, tmp_path):
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    (tmp_path / "q.jsonl").write_text(json.dumps({"messages": asked, "answer": "Paris"}))
    entry = {"name": server[1], "base_url": ADDRESS, "price": [1, 2]}
    if "VLLM_API_KEY" in os.environ:
        entry["api_key_env"] = "VLLM_API_KEY"
    models = {"curt": entry | {"options": {"max_tokens": 2}}, "full": entry}
    study = {
        **{"kind": "questions", "source": "q.jsonl", "candidates": list(models), "max_spend": 0.01},
        **{"scorer": {"grader": "full"}, "tokens": {"answer": 12, "grade": 64}, "max_unparsed": 1},
    }
    project = make_project(tmp_path, "own", study, models=models)
    run_stages(project, ("fetch", "generate", "judge", "features"))
    signals = project.read("own", "features").iloc[0]
    assert 0 < signals["curt.cost"] < signals["full.cost"] and 0 <= signals["full.margin"] <= 1
    assert project.read("own", "judgements")["reply"].str.match(r'\s*{\s*"reason"').all()


def test_the_gateway_reads_the_signals_that_a_study_did(server, tmp_path):
    client, model = server
    asked = [{"role": "user", "content": "What is the capital of France?"}]
    (tmp_path / "q.jsonl").write_text(json.dumps({"messages": asked, "answer": "Paris"}))
    entry = {"name": model, "base_url": ADDRESS, "price": [1, 2]}
    if "VLLM_API_KEY" in os.environ:
        entry["api_key_env"] = "VLLM_API_KEY"
    models = {"small": entry | {"options": {"max_tokens": 3}}, "large": entry}
    study = {"kind": "questions", "source": "q.jsonl", "candidates": list(models)}
    study |= {"scorer": "normalised", "tokens": {"answer": 8}}
    project = make_project(tmp_path, "own", study, models=models)
    studied = run_stages(project, ("fetch", "generate", "features")).read("own", "features").iloc[0]

    with Rig(tmp_path) as rig:
        rig.start(cascade(above=1), models=models, sample=1)  # no margin is above 1
        create = client.with_options(base_url=rig.url).chat.completions.create
        body = {"model": "regime", "messages": asked, "temperature": 0, "max_tokens": 8}
        whole = create(**body).choices[0].message.content
        pieces = [chunk.choices[0].delta.content or "" for chunk in create(**body, stream=True)]
        samples = rig.log("sample")
    assert "".join(pieces) == whole and len(samples) == 2
    for sample in samples:
        live = sample["signals"] | {f"{c['action']}.cost": c["cost"] for c in sample["calls"]}
        shared = studied[studied.index.isin(live)].to_dict()
        assert {"small.margin", "large.logprob", "small+large.overlap"} < shared.keys()
        # A server's logprobs move a little with its batches and its cache.
        costs = {name: shared.pop(name) for name in ("small.cost", "large.cost")}
        assert {name: live[name] for name in shared} == pytest.approx(shared, abs=0.05)
        assert {name: live[name] for name in costs} == pytest.approx(costs)


def test_questions_reach_the_outcome_table_and_an_overlong_one_is_dropped(server, tmp_path):
    client, model = server
    overlong = "why " * client.models.list().data[0].max_model_len
    rows = [
        {"question": text, "answer": "Paris"}
        for text in ("What is the capital of France?", overlong)
    ]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {
        **{
            "kind": "questions",
            "source": "q.jsonl",
            "scorer": "normalised",
            "risk": "judge",
            "max_rejected": 0.5,
        },
        "models": dict.fromkeys(("direct", "defer", "judge"), model),
        "probes": ["samples", "verify_direct"],
        "tokens": {"answer": 6, "context": 8, "judge": 36},
    }
    project = run_stages(
        make_project(tmp_path, "own", study, serving={"endpoints": {model: ADDRESS}}), TO_OUTCOMES
    )
    table, judged = (
        storage.read_parquet(project.table("own", name)) for name in ("outcomes", "judgements")
    )
    assert table["id"].tolist() == ["1"] and table.loc[0, "samples.cost"] > 1
    assert judged.filter(like="p_").sum(axis=1).tolist() == pytest.approx([1, 1, 1])
