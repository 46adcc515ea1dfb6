"""The manual: its site, its generated pages, the names that it uses, and its examples."""

import ast
import json
import pkgutil
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openai
import pandas as pd
import pytest
from markdown.extensions.toc import slugify
from ruamel.yaml import YAML
from support.gateway_mock import Rig, cascade
from support.protocol_mock import Providers

from regime import studies
from regime.gateway.settings import Settings
from regime.pipeline.models import serving_of
from regime.pipeline.params import Params
from regime.pipeline.project import Project

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.S)
MOST_WORDS_TO_BEGIN = 9000  # in Start and the guides together
MOST_WORDS_IN_A_SENTENCE = 30


@pytest.fixture(scope="module")
def reference():
    """The script that writes the generated pages."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools/write_reference.py")))


def blocks(page, *languages):
    text = (DOCS / page).read_text("utf-8")
    return [code for language, code in FENCED.findall(text) if language in languages]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def inline_code(page):
    return re.findall(r"`([^`\n]+)`", prose(page))


def shell_lines(page):
    """Every line of a shell block, and every span of inline code, without comments."""
    scripts = "".join(blocks(page, "bash", "sh")).replace("\\\n", " ")
    return [line.partition(" #")[0] for line in [*scripts.splitlines(), *inline_code(page)]]


# The pages


def test_the_generated_pages_are_up_to_date(reference):
    for page, text in reference.pages().items():
        assert page.read_text("utf-8") == text, "run: python tools/write_reference.py"


def test_the_site_builds_with_no_broken_link_or_anchor(shell, tmp_path):
    shell(sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)
    assert (tmp_path / "search/search_index.json").exists()


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md", "labeling/README.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    page = ROOT / name
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", prose(page)):
        linked = page.parent / target
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(linked), re.M)
            assert anchor in [slugify(heading, "-") for heading in headings], target


def test_the_contents_list_every_page():
    contents = (DOCS / "README.md").read_text("utf-8")
    pages = [page.relative_to(DOCS).as_posix() for page in DOCS.glob("*/*.md")]
    assert [page for page in pages if f"({page})" not in contents] == []


def test_start_and_the_guides_are_short():
    pages = [*DOCS.glob("start/*.md"), *DOCS.glob("guides/*.md")]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) < MOST_WORDS_TO_BEGIN


def test_no_sentence_is_long():
    too_long = []
    for page in set(PAGES) - {DOCS / "why/benchmarks.md"}:
        text = re.sub(r"`[^`\n]+`", "code", prose(page))
        text = re.sub(r"\]\([^)]*\)", "", text)
        for sentence in re.split(r"[.?!:][*\")]*\s|\n\n|\n(?:- |\d+\. )|\|", text):
            words = [word for word in sentence.split() if re.search(r"\w", word)]
            if len(words) > MOST_WORDS_IN_A_SENTENCE:
                too_long.append(f"{page.relative_to(ROOT)}: {' '.join(words)}")
    assert not too_long, "\n".join(too_long)


# The names that they use


def test_every_command_and_option_exists(reference):
    commands = reference.commands()
    groups = {words.rpartition(" ")[0] for words in commands}
    for page in PAGES:
        for line in shell_lines(page):
            typed = re.search(r"(?:^|&& |exec gateway )(regime [^&|]*)", line)
            if not typed or typed[1] in groups:
                continue
            words = typed[1].split()
            command = commands.get(" ".join(words[:3])) or commands.get(" ".join(words[:2]))
            assert command, f"{page}: {line}"
            options = {word for word in words if word.startswith("--")}
            assert options <= options_of(command), f"{page}: {line}"


def test_every_option_that_stands_alone_exists(reference):
    ours = set().union(*map(options_of, reference.commands().values()))
    of_dvc = {"--temp", "--queue"}
    of_evaluation_tools = {"--no-cache", "--save-details"}
    of_vllm = {
        "--generation-config",
        "--limit-mm-per-prompt",
        "--max-model-len",
        "--max-num-seqs",
        "--mm-processor-kwargs",
        "--no-enable-chunked-prefill",
        "--quantization",
        "--trust-remote-code",
    }
    known = ours | of_dvc | of_vllm | of_evaluation_tools
    for page in set(PAGES) - {DOCS / "why/benchmarks.md"}:  # which has its scripts' options
        named = {code.split()[0] for code in inline_code(page) if code.startswith("--")}
        assert named <= known, page


def options_of(command):
    spellings = (parameter.opts + parameter.secondary_opts for parameter in command.params)
    return {"--help"}.union(*spellings)


def test_every_yaml_example_is_a_valid_part_of_its_file(tmp_path):
    checks = {
        "# gateway.yaml": check_gateway_file,
        "# models.yaml": check_models_file,
        "# examples/models.yaml": check_models_file,
        "# params.yaml": check_params_file,
        "# prometheus.yml": lambda example, folder: None,
    }
    for page in PAGES:
        for code in blocks(page, "yaml"):
            first_line = code.splitlines()[0]
            assert first_line in checks, f"{page}: name the file in a comment on the first line"
            checks[first_line](YAML(typ="safe").load(code), tmp_path)


def with_models(example):
    """An example may leave out the usual models."""
    names = ("small", "large", "judge")
    usual = {name: {"name": name, "base_url": "http://models", "price": [1, 1]} for name in names}
    return example | {"models": usual | example.get("models", {})}


def check_gateway_file(example, folder):
    Settings.model_validate({"controller": "controller.json"} | with_models(example))


def check_models_file(example, folder):
    assert example.pop("baseline", None) in (None, *example["models"])
    check_gateway_file(example, folder)


def check_params_file(example, folder):
    for name, study in example.get("studies", {}).items():
        if name == "boolq":  # the reader is adding this kind
            study["kind"] = "folio"
    document = {"run": [], "studies": {}} | with_models(example)
    (folder / "params.yaml").write_text(json.dumps(document))
    project = Project(folder)
    serving_of(project)
    assert project.params.entries
    for name in project.params.studies:
        project.params.study(name)


def test_every_dotted_key_exists():
    settings_page = (DOCS / "reference/settings.md").read_text("utf-8")
    keys_by_section = {
        section.split()[0]: re.findall(r"^\| \[?`(\w+)", section, re.M)
        for section in settings_page.split("\n### ")
    }
    sections = {*Params.model_fields, *Settings.model_fields} & set(keys_by_section)
    dotted = re.compile(rf"(?:^|-S '?\+?)({'|'.join(sections)})\.(?!json|html|py|j2)(\w+)")
    for page in PAGES:
        for section, key in (pair for line in shell_lines(page) for pair in dotted.findall(line)):
            assert key in keys_by_section[section], f"{page}: {section}.{key}"


def test_every_setting_is_described():
    page = (DOCS / "reference/settings.md").read_text("utf-8")
    assert re.findall(r"^\| (\S+) .*\|  \|$", page, re.M) == []


def test_every_file_that_contributors_are_sent_to_exists():
    bases = [ROOT, ROOT / "src/regime"]
    missing = [
        f"{page.name}: {path}"
        for page in [*DOCS.glob("contributing/*.md"), *DOCS.glob("why/*.md")]
        for path in inline_code(page)
        if re.fullmatch(r"[\w/]+/\w+\.py", path)
        and not any((base / path).exists() for base in bases)
    ]
    assert missing == []


def test_every_python_name_exists():
    for page in PAGES:
        names = re.findall(r"^regime(?:\.\w+)+", "\n".join(inline_code(page)), re.M)
        for code in blocks(page, "python"):
            names += re.findall(r"\bregime(?:\.\w+)+(?=\()", code)
            for node in ast.walk(ast.parse(code)):
                if isinstance(node, ast.ImportFrom):
                    names += [f"{node.module}.{alias.name}" for alias in node.names]
        for name in names:
            pkgutil.resolve_name(name)


# Their examples. Other guides are run by test_cli.py, test_loop.py and test_studies.py.


def run_python(page, gateway_url=None):
    """Run a page's Python blocks in order, and return the names that they define."""
    code = "\n".join(blocks(page, "python"))
    if gateway_url:
        code = code.replace("http://127.0.0.1:8080", gateway_url.removesuffix("/v1"))
    namespace = {"__name__": "example"}
    exec(compile(code, page, "exec"), namespace)
    return namespace


def test_the_example_of_a_new_benchmark_passes_its_own_test(tmp_path, monkeypatch):
    module, its_test = blocks("contributing/benchmark.md", "python")
    (tmp_path / "boolq.py").write_text(module)
    monkeypatch.setattr(studies, "__path__", [str(tmp_path), *studies.__path__])
    namespace = {}
    exec(its_test, namespace)
    try:
        namespace["test_boolq_groups_the_questions_on_one_passage"](tmp_path)
    finally:
        sys.modules.pop("regime.studies.boolq", None)


def test_the_example_of_an_import_from_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python("reference/importing.md")
    assert len(pd.read_parquet("imported.parquet")) == 20


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """Work in a folder with the outcome tables that the examples name."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["outcomes.parquet", "next-month.parquet"]):
        random = np.random.default_rng(seed)
        is_easy = random.random(1000) < 0.7
        margin = np.where(is_easy, 0.7, 0.1) + random.random(1000) / 4
        columns = {
            "input.topic": random.choice(["law", "history"], 1000),
            "input.tier": random.choice(["gold", "free"], 1000),
            "small.correct": is_easy | (random.random(1000) < 0.3),
            "small.margin": margin,
            "small.cost": 1,
            "small.seconds": 1,
            "large.correct": random.random(1000) < 0.98,
            "large.cost": 10,
            "large.seconds": 2,
        }
        pd.DataFrame(columns).to_parquet(name)


@pytest.mark.slow
def test_the_examples_of_goals_run(tables, shell, tmp_path):
    for script in blocks("guides/goals.md", "bash"):
        assert "Asked for" in shell("bash", "-ec", script, cwd=tmp_path)


@pytest.mark.slow
def test_the_examples_of_the_python_interface_run(tables, tmp_path):
    run_python("reference/python.md")
    answer = run_python("guides/python.md")["answer"]
    with Rig(tmp_path) as rig, openai.OpenAI(base_url=rig.upstream, api_key="unused") as client:
        reply = answer(client, [{"role": "user", "content": "easy"}])
    assert reply.choices[0].message.content.endswith("says so")


@pytest.mark.slow
def test_the_examples_of_clients_and_of_the_log_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Rig(tmp_path, Providers()) as rig:
        rig.start(cascade("small.chars", 5))
        run_python("reference/protocols.md", rig.url)
        assert [record["api"] for record in rig.log()] == ["responses", "messages"]
    assert run_python("reference/log.md")["spent"] > 0


@pytest.mark.slow
def test_the_example_of_feedback_on_a_task_runs(tmp_path):
    settings = YAML(typ="safe").load(blocks("guides/agents.md", "yaml")[0])
    with Rig(tmp_path) as rig:
        rig.start(**settings)
        run_python("guides/agents.md", rig.url)
        assert [record["correct"] for record in rig.log("feedback")] == [1]


@pytest.mark.slow
def test_the_example_of_another_scale_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flask.Flask.run", lambda app: None)  # it would wait for a person
    run_python("reference/labelling.md")


@pytest.mark.slow
def test_the_quickstart_for_live_traffic_runs(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    page = "start/live-traffic.md"
    settings = YAML(typ="safe").load(blocks(page, "yaml")[0])
    with Rig(tmp_path) as rig:
        rig.models.answer = lambda model, question: ("21", 0.9)  # equal answers need no grade
        for name, entry in settings["models"].items():
            entry |= rig.entry("small" if name == "small" else "large")
        (tmp_path / "gateway.yaml").write_text(json.dumps(settings))
        rig.serve(tmp_path / "gateway.yaml")
        assert run_python(page, rig.url)["reply"].choices[0].message.content == "21"
        rig.stop()
        shell("regime", "pilot", "gateway.yaml", "--once", cwd=tmp_path)
    status = json.loads((tmp_path / "regime-out/pilot.json").read_text())
    assert status["routes"]["regime"]["stage"] == "learning"
    assert (tmp_path / "regime-out/pilot.html").exists()


@pytest.mark.slow
def test_the_quickstart_for_researchers_and_the_experiments_run(shell, tmp_path):
    for name in shell("git", "ls-files", cwd=ROOT).splitlines():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    shell("sh", "-c", "git init -q && git add -A && git commit -qm start", cwd=tmp_path)

    output = shell("bash", "-ec", "".join(blocks("start/research.md", "bash")), cwd=tmp_path)
    assert "0.75" in output
    for report in ("index.html", "shapes/report.html", "paper/index.html"):
        assert (tmp_path / "reports" / report).exists()

    shell("git", "checkout", "params.yaml", cwd=tmp_path)
    shell("bash", "-ec", "".join(blocks("guides/experiments.md", "bash")), cwd=tmp_path)
