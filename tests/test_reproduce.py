"""The road to the paper's rows: each model's settings, its server's limits, and the check."""

import hashlib
import json
import os
import shutil
from functools import partial
from types import SimpleNamespace

import huggingface_hub
import psutil
import pytest
from PIL import Image
from support.projects import ROOT, make_project, run_stages
from support.replay import Handler, Server, replaying, running
from support.small_study import ROLES, ROWS, STUDY, says, served_by, write_questions

from regime.generation.client import Client
from regime.generation.requests import _GREEDY, ModelRequest, digest
from regime.generation.server import command, option_value
from regime.generation.settings import Model, Models, Serving, identity
from regime.pipeline.departures import departures_of
from regime.pipeline.preflight import downloads
from regime.pipeline.preflight.survey import Survey
from regime.pipeline.preflight.workload import workload_of
from regime.studies.aokvqa import Aokvqa
from regime.studies.shapes import Shapes

QWEN = Models().defer
INTERNVL = Models().judge


def test_a_changed_setting_leaves_the_others_as_they_were():
    usual = Shapes()
    changed = Shapes.model_validate({"models": {"judge": "other"}, "tokens": {"answer": 8}})
    assert changed.answerers == usual.answerers
    assert changed.models.judge == Model(name="other")
    assert changed.tokens == usual.tokens.model_copy(update={"answer": 8})


@pytest.mark.parametrize(
    "entry", [{"revision": "abc"}, {"name": INTERNVL.name, "revision": "abc"}, "pinned"]
)
def test_pinning_a_revision_keeps_the_models_image_options(entry):
    entries = {"pinned": Model(name=INTERNVL.name, revision="abc")}
    study = Aokvqa.model_validate({"models": {"judge": entry}}, context=entries)
    assert study.models.judge == INTERNVL.model_copy(update={"revision": "abc"})
    assert study.models.judge.image_options == {"max_dynamic_patch": 6}


def test_an_image_option_is_added_or_removed_alone():
    def options(**changed):
        roles = {"judge": {"image_options": changed}}
        return Aokvqa.model_validate({"models": roles}).models.judge.image_options

    assert options(min_dynamic_patch=2) == {"max_dynamic_patch": 6, "min_dynamic_patch": 2}
    assert options(max_dynamic_patch=None) == {}


def test_the_papers_models_start_with_limits_that_the_user_can_replace():
    def option(model, name, *arguments):
        words = command(model, Serving(arguments={model.name: list(arguments)}), 1)
        assert sum(word.replace("_", "-").startswith(name) for word in words) == 1
        return json.loads(option_value(words, name))

    for _, model in Models():
        assert option(model, "--limit-mm-per-prompt") == {"video": 0}
    assert option(QWEN, "--mm-processor-kwargs") == {"max_pixels": 4096 * 28 * 28}
    assert option(INTERNVL, "--mm-processor-kwargs") == {"max_dynamic_patch": 6}
    assert option(QWEN, "--max-num-seqs", "--max_num_seqs=8") == 8
    smaller = Model(name=QWEN.name, image_options={"max_pixels": 1000})
    assert option(smaller, "--mm-processor-kwargs") == {"max_pixels": 1000}


def test_the_limit_on_pixels_asks_again_only_for_images_that_it_shrinks(tmp_path):
    def keeps_released_key(side, model=QWEN, **serving):
        Image.new("1", (side, side)).save(tmp_path / "image.png")
        request = ModelRequest(model, "q", image=tmp_path / "image.png")
        image = hashlib.sha256(request.image.read_bytes()).hexdigest()
        key = Client(None, Serving(**serving), tmp_path)._key(request)
        return key == digest([identity(QWEN), "", "q", image, _GREEDY])

    address = "https://never-asked.invalid/v1"
    assert keeps_released_key(64 * 28)
    assert not keeps_released_key(65 * 28)
    assert keeps_released_key(65 * 28, Model(name=QWEN.name, base_url=address))
    assert keeps_released_key(65 * 28, endpoints={QWEN.name: address})
    assert not keeps_released_key(28, arguments={QWEN.name: ["--mm_processor_kwargs={}"]})


@pytest.mark.parametrize(
    ("roles", "is_papers"),
    [
        ({"judge": {"revision": "abc", "base_url": "https://never-asked.invalid"}}, True),
        ({"direct": {"image_options": {"max_pixels": 12845056}}}, True),
        ({"judge": {"image_options": {"max_dynamic_patch": 1}}}, False),
        ({"direct": {"image_options": {"max_pixels": 784}}}, False),
        ({"direct": {"options": {"top_k": 1}}}, False),
    ],
)
def test_a_model_with_other_options_is_not_the_papers(roles, is_papers):
    assert Aokvqa.model_validate({"models": roles}).has_paper_models == is_papers


def test_edited_texts_and_settings_outside_the_study_are_departures(tmp_path):
    def departures(project):
        (study,) = project.params.run
        return list(departures_of(project, study, project.params.study(study)))

    for study in ("folio", "hallusionbench", "aokvqa"):
        shipped = make_project(tmp_path, study, {})
        assert departures(shipped) == [], "update the hashes in pipeline/departures.py"
    serving = {"arguments": {QWEN.name: ["--quantization", "fp8", "--max-num-seqs", "8"]}}
    project = make_project(tmp_path, "aokvqa", {}, judge={"unscored": 1}, serving=serving)
    (tmp_path / "prompts/answer.j2").write_text("Guess.")
    (tmp_path / "labeling/rubric-image.md").write_text("Be kind.")
    assert departures(project) == [
        "an edited answer.j2",
        "an edited rubric",
        "a risk of 1 for unscored answers",
        "defer served with --quantization fp8",
    ]


class Hub(Handler):
    """Lists 16 GB of weights for any model, and lets nobody read one whose name has "gated"."""

    def do_GET(self):
        self.server.asked.append(self.path)
        files = [{"rfilename": name, "size": 16e9} for name in ("a.safetensors", "a.bin")]
        self.send(200, {"id": "any", "siblings": files})

    def do_HEAD(self):
        self.send_response(401 if "gated" in self.path else 200)
        for name in ("Content-Length", "ETag", "X-Repo-Commit"):
            self.send_header(name, "0")
        self.end_headers()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """One with all that is needed, and a Hub on loopback. Returns a way to change its GPU."""
    programs = tmp_path / "bin"
    programs.mkdir()

    def install(name, says=""):
        (programs / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (programs / name).chmod(0o755)

    install("vllm")
    install("nvidia-smi", "0, GPU-1, A100, 40960, 40500, 580.65.06, 8.0")
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64e9))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500e9))
    hub = Server([])
    hub.RequestHandlerClass = Hub
    api = huggingface_hub.HfApi(endpoint=hub.url, token=False)
    monkeypatch.setattr(downloads.hub, "model_info", api.model_info)
    monkeypatch.setattr(downloads.hub, "get_token", lambda: None)
    monkeypatch.setattr(
        downloads.hub,
        "get_hf_file_metadata",
        partial(huggingface_hub.get_hf_file_metadata, token=False),
    )
    monkeypatch.setattr(
        downloads.hub, "hf_hub_url", partial(huggingface_hub.hf_hub_url, endpoint=hub.url)
    )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with running(hub):
        yield SimpleNamespace(install=install, hub=hub)


def committed(root, shell, name, study, **params):
    project = make_project(root, name, study, **params)
    shell("sh", "-c", "git init -q && git commit -qm start --allow-empty", cwd=root)
    return project


def test_the_check_names_all_that_is_missing_at_once(machine, cli, shell, tmp_path, monkeypatch):
    study = {"source": "absent.parquet", "models": {"defer": "org/gated"}}
    committed(tmp_path, shell, "aokvqa", study)
    machine.install("nvidia-smi", "0, GPU-1, V100, 16384, 9000, 535.1, 7.0")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e9))
    monkeypatch.chdir(tmp_path)
    code, estimates, errors = cli("reproduce", "aokvqa")
    assert code == 2
    assert "at most 6,870 requests to Qwen/Qwen2.5-VL-3B-Instruct" in estimates
    for missing in (
        "driver is 535.1",
        "compute capability 7.0",
        "only 9.4 GB is free",
        "InternVL2_5-8B needs about 20.0 GB of GPU memory",
        "org/gated is gated, private or misspelt, and no token is set",
        "--trust-remote-code",
        "absent.parquet",
        "16 GB of RAM",
        "5.0 GB is free",
    ):
        assert missing in errors, errors
    assert all(path.startswith("/api/models/") for path in machine.hub.asked)
    assert not (tmp_path / "data").exists()


def test_a_machine_with_all_that_is_needed_passes_and_runs(
    machine, cli, shell, tmp_path, monkeypatch
):
    (tmp_path / "folio.jsonl").touch()
    committed(tmp_path, shell, "folio", {"source": "folio.jsonl"})
    commands = []
    monkeypatch.setattr("regime.pipeline.tools.dvc", lambda _, *words, echo: commands.append(words))
    monkeypatch.chdir(tmp_path)
    code, estimates, errors = cli("reproduce", "folio", "--check")
    assert (code, errors, commands) == (0, "", [])
    assert "16.0 GB of weights, 16.0 GB to download" in estimates
    assert cli("reproduce", "folio")[0] == 0
    assert commands[0][:3] == ("exp", "run", "--set-param=run=[folio]")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "No NVIDIA GPU" in cli("reproduce", "folio", "--check")[2]


def test_reproducing_a_study_keeps_those_in_run(machine, cli, shell, tmp_path, monkeypatch):
    (tmp_path / "rows").touch()
    studies = {name: {"source": "rows"} for name in ("folio", "sms_spam")}
    studies |= {"synthetic": {}, "shapes": {"source": "data/bundled/shapes/questions.jsonl"}}
    shutil.copytree(ROOT / "data/bundled/shapes", tmp_path / "data/bundled/shapes")
    committed(tmp_path, shell, "folio", {}, run=["synthetic", "shapes", "folio"], studies=studies)
    commands = []
    monkeypatch.setattr("regime.pipeline.tools.dvc", lambda _, *words, echo: commands.append(words))
    monkeypatch.chdir(tmp_path)
    code, estimates, errors = cli("reproduce", "sms_spam")
    assert (code, errors) == (0, "")
    assert "folio: up to" in estimates
    assert commands[0][2] == "--set-param=run=[folio,sms_spam]"


def test_the_estimate_is_what_is_sent_and_stored_replies_need_no_gpu(machine, shell, tmp_path):
    def left(project):
        return sum(work.requests for work in workload_of(project, "mine").work)

    write_questions(tmp_path / "q.jsonl")
    study = STUDY | {"source": "q.jsonl", "actions": ["direct", "retrieve", "defer"]}
    study |= {"probes": ["samples", "blind", "verify_defer"]}
    with replaying(*ROLES.values(), edit=says) as server:
        project = committed(tmp_path, shell, "mine", study, serving=served_by(server))
        estimate = left(run_stages(project, ["fetch"]))
        to_judge = left(run_stages(project, ["generate"]))
        assert to_judge == 3 * ROWS
        # This server gives three samples where ten are asked for, so the rest are asked singly.
        singly = [body for body in server.asked if "seed" in body and "n" not in body]
        assert estimate - to_judge == len(server.asked) - len(singly)
        run_stages(project, ["judge"])
    assert left(project) == 0
    write_questions(tmp_path / "q.jsonl", "Is this new?")
    assert not workload_of(project, "mine").has_raw
    (tmp_path / "q.jsonl").unlink()
    machine.install("nvidia-smi")
    assert Survey(make_project(tmp_path, "mine", study), ["mine"]).problems() == []
    other_judge = study | {"models": ROLES | {"judge": "org/new"}}
    survey = Survey(make_project(tmp_path, "mine", other_judge), ["mine"])
    assert list(survey.weights) == ["org/new"]
    assert "No NVIDIA GPU" in survey.problems()[0]


def test_offline_a_model_is_there_only_if_all_its_parts_are(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    model = Model(name="org/m", revision="a" * 40)
    snapshot = tmp_path / "hub/models--org--m/snapshots" / model.revision
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (snapshot / "model-00001-of-00002.safetensors").write_text("123")
    assert "cannot be downloaded" in downloads.weights_of(model).problem
    (snapshot / "model-00002-of-00002.safetensors").write_text("45")
    assert downloads.weights_of(model) == downloads.Download(whole_bytes=5, lacking_bytes=0)
