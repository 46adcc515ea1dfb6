"""Each stage depends on exactly the code and the prompts that it uses."""

import json
import re
import shutil
import site

import grimp
import pytest
from ruamel.yaml import YAML
from support.projects import ROOT, TO_OUTCOMES, make_project, run_stages
from support.replay import replaying

from regime import InputError
from regime.generation.prompts import Prompts
from regime.pipeline.imports import PACKAGE, files_used_by

DECLARED = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
STAGES = {name: entry.get("do", entry) for name, entry in DECLARED.items()}
STEPS = PACKAGE / "pipeline" / "stages"
KIND = "data/fingerprints/studies/${item}/code.json"


def steps_of(stage):
    return re.match(r"regime stage (\S+)", stage["cmd"])[1].split(",")


def fingerprints(project):
    run_stages(project, ["fingerprint"])
    paths = project.fingerprints.rglob("*.json")
    return {
        path.relative_to(project.fingerprints).with_suffix("").as_posix(): json.loads(
            path.read_text()
        )["sha256"]
        for path in paths
    }


# `check` has no output, and `fingerprint` depends on all the code.
@pytest.mark.parametrize("name", sorted(STAGES.keys() - {"check", "fingerprint"}))
def test_a_stage_lists_the_code_of_its_steps_and_no_other(name):
    steps = steps_of(STAGES[name])
    needed = {f"data/fingerprints/code/{step}.json" for step in steps}
    # Params.study imports a kind of study by its name, which no import statement shows.
    if any("params.study(" in (STEPS / f"{step}.py").read_text() for step in steps):
        needed.add(KIND)
    if name in ("generate", "judge"):
        needed.add(f"data/fingerprints/studies/${{item}}/{name}.json")
    if name == "outcomes":  # it records an edited prompt as a departure from the paper
        needed |= {f"data/fingerprints/studies/${{item}}/{s}.json" for s in ("generate", "judge")}
    if name == "index":  # it marks a sweep that other code made
        needed |= {f"data/fingerprints/code/{step}.json" for step in ("paper", "select")}
    deps = STAGES[name].get("deps", ())
    listed = {dep for dep in deps if dep.startswith(("src", "prompts", "data/fingerprints"))}
    advice = [f"add `- {dep}`" for dep in sorted(needed - listed)]
    advice += [f"remove `- {dep}`" for dep in sorted(listed - needed)]
    assert not advice, f"In dvc.yaml, in the deps of {name}: {'; '.join(advice)}"


def test_a_fingerprint_holds_the_modules_that_another_tool_finds_imported():
    graph = grimp.build_graph("regime", exclude_type_checking_imports=True, cache_dir=None)
    starts = graph.find_children("regime.pipeline.stages") | graph.find_children("regime.studies")
    for start in starts:
        imported = set()
        waiting = {start}
        while waiting:
            module = waiting.pop()
            imported.add(module)
            package = module.rpartition(".")[0] or module
            waiting |= {package, *graph.find_modules_directly_imported_by(module)} - imported
        files = (path for path in files_used_by(start) if path.suffix == ".py")
        names = (".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in files)
        assert {name.removesuffix(".__init__") for name in names} == imported, start


def test_no_import_and_no_data_file_escapes_the_fingerprints():
    used = set().union(
        *(files_used_by(f"regime.pipeline.stages.{s.stem}") for s in STEPS.glob("*.py"))
    )
    sources = {path.name: path.read_text("utf-8") for path in used if path.suffix == ".py"}
    by_name = {
        name for name, text in sources.items() if "import_module(" in text and '"regime.' in text
    }
    # regime/__init__.py loads the public names, and params.py a kind of study.
    assert by_name <= {"__init__.py", "params.py"}, "import Regime's modules with a statement"
    data = {path for path in PACKAGE.rglob("*.*") if path.suffix not in (".py", ".pyc", ".typed")}
    # The labelling page is no stage's, and the built-in prompts are in a study's fingerprint.
    missed = {path for path in data - used if path.parent.name not in ("static", "defaults")}
    assert not missed, "name each file, or its folder, in quotes in a module beside it"


def test_asking_a_model_depends_on_no_other_study_and_no_selection():
    used = files_used_by("regime.pipeline.stages.generate") | files_used_by("regime.studies.folio")
    studies = {path.stem for path in used if path.parent.name == "studies"}
    assert studies == {"__init__", "base", "download", "questions", "folio"}
    assert not {path.parent.name for path in used} & {"selection", "report", "gateway", "live"}


def test_an_edit_to_a_prompt_changes_only_the_fingerprints_of_its_users(tmp_path):
    studies = {"folio": {}, "hallusionbench": {}, "synthetic": {}}
    project = make_project(tmp_path, "folio", {}, run=list(studies), studies=studies)
    (tmp_path / "prompts/folio/system.j2").write_text("{% include 'tone.j2' %}")
    edits = {
        "prompts/judge.j2": {"hallusionbench/judge"},
        "labeling/rubric-image.md": {"hallusionbench/judge"},
        "prompts/answer.j2": {"folio/generate", "hallusionbench/generate"},
        "prompts/verify.j2": {"hallusionbench/generate"},
        "prompts/tone.j2": {"folio/generate"},
        "prompts/folio/answer.j2": {"folio/generate"},
        "prompts/context.j2": set(),  # both have their own
        "prompts/shapes/context.j2": set(),
    }
    before = fingerprints(project)
    for path, users in edits.items():
        with (tmp_path / path).open("a") as prompt:
            prompt.write("Take care.\n")
        after = fingerprints(project)
        changed = {name.removeprefix("studies/") for name in after if after[name] != before[name]}
        assert changed == users, path
        before = after


@pytest.mark.parametrize(
    "settings",
    [
        {"probes": ["samples", "verify_direct"], "risk": "judge"},
        {"candidates": ["m"], "scorer": {"grader": "m"}, "max_unparsed": 1},
    ],
)
def test_a_fingerprint_holds_the_prompts_that_are_rendered(settings, tmp_path, monkeypatch):
    rendered = set()
    render = Prompts.render

    def noting(self, name, **values):
        rendered.update(self.sources([name]))  # with what it includes
        return render(self, name, **values)

    def says(choice, prompt):
        verdict = "Claim: so.\nVerdict: grounded" if "Verdict:" in prompt else "correct"
        choice["message"]["content"] = verdict

    monkeypatch.setattr(Prompts, "render", noting)
    row = {"question": "Is it?", "answer": "correct", "choices": ["correct", "wrong"]}
    (tmp_path / "q.jsonl").write_text(json.dumps(row))
    roles = ("judge",) if "candidates" in settings else ("direct", "defer", "judge")
    study = {"kind": "questions", "source": "q.jsonl", "models": dict.fromkeys(roles, "m")}
    with replaying("m", edit=says) as server:
        serving = {"endpoints": {"m": server.url}}
        project = make_project(
            tmp_path, "own", study | settings, serving=serving, models={"m": "m"}
        )
        run_stages(project, TO_OUTCOMES[:3])
    prints = fingerprints(project)
    parts = [*prints["studies/own/generate"], *prints["studies/own/judge"]]
    assert {part for part in parts if " " not in part} == rendered


def test_code_that_dvc_hashes_must_be_the_code_that_runs(tmp_path, monkeypatch):
    project = make_project(tmp_path, "synthetic", {})
    (tmp_path / "src/regime").mkdir(parents=True)
    hashed = tmp_path / "src/regime/storage.py"
    shutil.copy(PACKAGE / "storage.py", hashed)
    run_stages(project, ["check", "fingerprint"])

    hashed.write_text("# edited\n")
    with pytest.raises(InputError, match=r"differs from src/regime/storage\.py.*pip install -e"):
        run_stages(project, ["fingerprint"])
    monkeypatch.setattr(site, "getsitepackages", lambda: [PACKAGE.parent])
    with pytest.raises(InputError, match=r"ignore edits to src/regime.*pip install -e"):
        run_stages(project, ["check"])


def test_no_page_installs_an_extra_over_the_editable_install():
    texts = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *PACKAGE.rglob("*.py")]
    replacing = re.compile(r"""pip install ["']?\.\[""")
    assert [path.name for path in texts if replacing.search(path.read_text("utf-8"))] == []


def test_no_step_depends_on_bytecode_which_differs_in_every_clone():
    used = [files_used_by(f"regime.pipeline.stages.{step.stem}") for step in STEPS.glob("*.py")]
    assert [path for files in used for path in files if path.suffix == ".pyc"] == []


def test_the_index_depends_on_the_settings_that_outdate_a_sweep():
    assert "families" in STAGES["index"]["deps"]
    assert {"paper", "select"} <= set(STAGES["index"]["params"])


@pytest.mark.parametrize("edited", ["pipeline/stages/paper.py", "report/templates/comparison.html"])
def test_a_queued_experiment_refuses_code_that_was_edited_since(edited, cli, tmp_path, monkeypatch):
    make_project(tmp_path, "synthetic", {}, paper={"enabled": False})
    queued = tmp_path / "src/regime" / edited
    queued.parent.mkdir(parents=True)
    shutil.copy(PACKAGE / edited, queued)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path / "workspace"))
    assert cli("stage", "paper", "synthetic")[0] == 0
    queued.write_text("# as it was when queued\n")
    code, _, errors = cli("stage", "paper", "synthetic")
    assert code == 2
    assert "has changed since this experiment was queued" in errors
