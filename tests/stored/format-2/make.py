"""Write this folder with the release that made format 2. All its data and labels are invented.

From the repository's root, in its environment:

    git worktree add ../release 8075482
    PYTHONPATH=../release/src:../release/examples python tests/stored/format-2/make.py [PART...]

A part is one of the first five names below, and the default is all. Run it to add a case, never
to make a test pass: the files stand for what users have on disk.

    controllers/     what `select` delivered: chains, random mixes, and single steps for a goal
    verdicts/        `regime select` on table.csv, by weights, max_drop and budget and with a best
                     guess, each with its controller and its `regime evaluate` on fresh.csv
    gateway/         a gateway's file, its log and grades, and what `regime monitor` and
                     `regime import gateway` made of them. It served a controller made by weights,
                     and then one for a max_drop. Grades are of the grader, feedback and labels
    questions/       `regime init --questions`, with candidates, a grader and a max_drop: run, with
                     its reply cache, and then audited; without git, DVC and the pages. aside/ has
                     audit.json before the labels, and two stages' files once they take them in
    table/           `regime init --table`, by weights: run, audited for risk, and run again
    inputs.parquet   new rows for controllers/
    decisions.json   what each of those reads and says, and its action and path on each row
"""

import asyncio
import contextlib
import io
import itertools
import json
import math
import random
import re
import shutil
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import mock_world
import numpy as np
import pandas as pd
from aiohttp import ClientSession, web
from ruamel.yaml import YAML
from scipy.special import expit

import regime
from regime import storage
from regime.audit import labels
from regime.cli import app
from regime.gateway.server import running
from regime.gateway.settings import Settings
from regime.monitor.grades import CORRECTNESS
from regime.monitor.labelling import items_to_label
from regime.monitor.watch import Watch
from regime.pipeline.auditing import Audit
from regime.pipeline.project import Project

HERE = Path(__file__).resolve().parent
TO_OUTCOMES = ("locate", "fetch", "generate", "judge", "features", "labels", "outcomes")
TO_AUDIT = ("quality", "crossfit", "losses", "select", "paper", "audit")
COSTS = {"small": 1, "medium": 4, "large": 25}
PRICES = mock_world.PRICES | {"grader": (0.1, 0.4)}


def run(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        assert not app(list(map(str, arguments)), standalone_mode=False)


def stages(*names):
    for name in names:
        run("stage", name, "mine")


def draw_table(rows, seed, *signals):
    """Outcomes of three models, with the named kinds of signal. All but the text tell who is right."""
    draw = np.random.default_rng(seed)

    def numbers():
        return draw.random(rows).round(2)

    table = pd.DataFrame({"id": [f"{row:03}" for row in range(rows)]})
    length, topic = numbers(), draw.choice(["law", "art", "géométrie"], rows)
    hard = (length + 0.3 * (topic == "law") > 0.7) & ("length" in signals)
    if "length" in signals:
        table["input.length"], table["input.topic"] = length, topic
    if "text" in signals:
        table["input.text"] = [f"Où est n{number}?" for number in draw.permutation(10**5)[:rows]]
    for model, ease in (("small", 0.45), ("medium", 0.35)):
        margin, second = numbers(), numbers()
        sure = (margin + second) / 2 if "logprob" in signals else margin
        right = (draw.random(rows) < 0.98 * expit(40 * (sure - ease))) & ~hard
        if {"margin", f"{model}.margin"} & set(signals):
            table[f"{model}.margin"] = margin
        if "logprob" in signals:
            table[f"{model}.logprob"] = (second - 1).round(2)
        table[f"{model}.correct"] = right.astype(int)
    table["large.correct"] = (draw.random(rows) < 0.96).astype(int)
    for model, cost in COSTS.items():
        table[f"{model}.cost"] = cost
        if "answer" in signals:
            wrong = draw.integers(5, 40, rows).astype(str)
            table[f"{model}.answer"] = np.where(table[f"{model}.correct"], "4", wrong)
    return table


# The signals of its table, what `select` is asked, and the family and the format that come of it.
CONTROLLERS = {
    "logistic_chain": ("margin logprob", {"weights": (1, 0, 0.02)}, "logistic_chain", 2),
    "logistic_chain-max_drop": ("margin logprob", {"max_drop": 0.08}, "logistic_chain", 2),
    "threshold_chain": ("margin", {"max_drop": 0.05, "cost_unit": 8e-5}, "threshold_chain", 2),
    "routes-first": ("length margin logprob", {"weights": (1, 0, 0.025)}, "logistic_chain", 2),
    "agree": ("answer", {"weights": (1, 0, 0.015), "compare_answers": True}, "logistic_chain", 2),
    "mix-by-text": ("text", {"budget": 0.5}, "mix", 2),
    "mix-by-turns": ("", {"budget": 0.6, "cost_unit": 1}, "mix", 2),
    "one-step-max_drop": ("small.margin", {"max_drop": 0.05, "cost_unit": 8e-5}, "threshold", 1),
    "one-step-budget": ("margin logprob", {"budget": 0.5, "steps": 1}, "logistic", 1),
    "baseline-only": ("", {"max_drop": 0.01, "baseline": "large"}, "fixed", 1),
}


def path_of(controller, row):
    """The sources that `step` runs, and then its answer, as `small medium > large`."""
    ran = []
    while (step := controller.step(row, ran)).run:
        ran.append(step.run)
    return " ".join([*ran, ">", step.answer])


def draw_inputs(cuts):
    inputs = draw_table(80, 1, "length", "text", "margin", "logprob", "answer")
    inputs = inputs.drop(columns=inputs.filter(regex=r"\.(correct|cost)$"))
    for one, other in itertools.combinations(COSTS, 2):
        same = inputs[f"{one}.answer"] == inputs[f"{other}.answer"]
        inputs[f"{one}+{other}.agree"] = same.astype(float)
    gaps = np.random.default_rng(2)
    for name in inputs.filter(regex=r"^input|margin|logprob"):
        inputs[name] = inputs[name].mask(gaps.random(len(inputs)) < 0.06)
    inputs.loc[0, ["input.topic", "input.text"]] = "unseen", "证明 l'égalité"
    inputs.loc[1, ["input.length", "small.margin"]] = math.inf, -math.inf
    inputs.loc[2, ["input.length", "small.margin", "medium.margin"]] = -1e9, -1e9, 1e9
    inputs.loc[3, "input.text"] = ""
    # Exactly on a cut, where `>` and `>=` differ.
    for row, cut in enumerate(cuts, start=4):
        inputs.loc[row, "small.margin"] = 0.0
        inputs.loc[row, cut["signal"]] = cut["value"]
    return inputs


def write_controllers():
    paths = {name: HERE / "controllers" / f"{name}.json" for name in CONTROLLERS}
    files = {}
    for name, (signals, options, *expected) in CONTROLLERS.items():
        made = regime.select(draw_table(600, 0, *signals.split()), jobs=1, **options).controller
        made.save(paths[name])
        files[name] = made.to_dict()
        assert [made.family, files[name]["format"]] == expected, (name, made)
    assert files["routes-first"]["stages"][0]["run"] == []
    assert files["mix-by-text"]["signals"] and not files["mix-by-turns"]["signals"]

    cuts = [stage["stop_if"] for stage in files["threshold_chain"]["stages"][:-1]]
    cuts += files["one-step-max_drop"]["model"]["rules"][0]["when"]
    draw_inputs(cuts).to_parquet(HERE / "inputs.parquet")
    inputs = pd.read_parquet(HERE / "inputs.parquet")

    found = {}
    for name, path in paths.items():
        loaded = regime.Controller.load(path)
        decisions = list(loaded.decide(inputs))
        steps = [path_of(loaded, row) for row in inputs.to_dict("records")]
        # Keep only what the release did alike by both routes, and what a wrong reading would change.
        assert decisions == [own.split()[-1] for own in steps], name
        assert len(set(decisions)) > 1 or name == "baseline-only", name
        keys = ("id", "family", "actions", "sources", "signals", "rules", "steps", "cost_unit")
        found[name] = {key: getattr(loaded, key) for key in keys} | {
            "goal": loaded.goal and loaded.goal.model_dump(),
            "weights": loaded.weights._asdict(),
            "decisions": " ".join(decisions),
            "paths": ", ".join(steps),
        }
    storage.write_json(HERE / "decisions.json", found, indent=1)


VERDICTS = {
    "weights": ("--weights", "1,0,0.02"),
    "max_drop": ("--max-drop", "8%", "--cost-unit", 8e-5),
    "budget": ("--budget", "30%", "--baseline", "large"),
    "best_guess": ("--max-drop", "0.5%", "--best-guess"),
}


def write_verdicts():
    kept = HERE / "verdicts"
    kept.mkdir()
    draw_table(300, 3, "margin").to_csv(kept / "table.csv", index=False)
    draw_table(150, 4, "margin").to_csv(kept / "fresh.csv", index=False)
    with contextlib.chdir(kept):
        for name, options in VERDICTS.items():
            run("select", "table.csv", *options, "--jobs", 1, "--out", name)
            Path(name, "report.html").unlink()
            against = ("--against", "weights/controller.json") if name == "max_drop" else ()
            run("evaluate", f"{name}/controller.json", "fresh.csv", *against, "--out", name)
    assert json.loads((kept / "best_guess/verdict.json").read_text())["best_guess"]["delivered"]


BROKEN, UNGRADABLE = mock_world.question(1), mock_world.question(2)


async def chat(request):
    """The models of mock_world.py, and a grader that is wrong about one answer in eight."""
    body = await request.json()
    model, asked, logprobs = body["model"], body["messages"][-1]["content"], None
    asked = asked if isinstance(asked, str) else asked[-1]["text"]
    if model == "small" and asked == BROKEN:
        return web.json_response({"error": {"message": "overloaded"}}, status=503)
    if model == "grader":
        right = re.findall(r"<answer>\s*(\d+)", asked) == [str(mock_world.truth(asked))]
        right ^= random.Random(asked).random() < 1 / 8
        text = json.dumps({"reason": "Added up.", "grade": "correct" if right else "incorrect"})
        text = "I would rather not say." if UNGRADABLE in asked else text
    else:
        given, margin = mock_world.answer(model, asked)
        text, chances = str(given), ((1 + margin) / 2, (1 - margin) / 2)
        pairs = zip((text, "0"), chances, strict=True)
        top = [{"token": token, "logprob": math.log(chance)} for token, chance in pairs]
        logprobs = {"content": [top[0] | {"top_logprobs": top}]}
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": "stop"}
    usage = {"prompt_tokens": 380 + len(asked) % 40, "completion_tokens": 96 + len(text) % 8}
    return web.json_response({"model": f"{model}-1", "choices": [choice], "usage": usage})


async def listing(_):
    return web.json_response({"object": "list", "data": [{"id": name} for name in PRICES]})


@contextlib.contextmanager
def serving_models():
    """On a free port of loopback. Gives the address."""
    server = web.Application()
    server.add_routes([web.post("/v1/chat/completions", chat), web.get("/v1/models", listing)])
    loop, runner = asyncio.new_event_loop(), web.AppRunner(server)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


def give(folder, scale, items, annotator, said, mode="blind", note=""):
    """Simulated labels: `said` gives one for each item."""
    for item in items.itertuples():
        fields = {name: getattr(item, name) for name in ("key", "id", "answer")}
        fields |= {"label": said(item), "note": note, "annotator": annotator, "mode": mode}
        labels.append(folder, [labels.Label.model_validate(fields, context=scale)])


def by_adding_up(item):
    return "correct" if item.answer == str(mock_world.truth(item.question)) else "incorrect"


GATEWAY = """\
controller: live/controller.json
models:
  small: {name: small, base_url: "ADDRESS", price: [0.1, 0.4]}
  medium: {name: medium, base_url: "ADDRESS", price: [0.4, 1.6]}
  large: {name: large, base_url: "ADDRESS", price: [2.5, 10]}
  grader: {name: grader, base_url: "ADDRESS", price: [0.1, 0.4]}
fallback: large
log: log/
sample: 70%
keep_text: sampled
grader: grader
max_grading_spend: 2
limits: {timeout: 30}
"""


async def send_traffic(numbers):
    """One run of the gateway: these questions, feedback, a conversation and a named model."""
    gateway = running(Settings.load(Path("gateway.yaml")))
    async with gateway as (url, state), ClientSession() as http:
        state.random.seed(numbers[0])

        async def post(route, body, headers=None):
            async with http.post(f"{url}/{route}", json=body, headers=headers) as reply:
                assert reply.ok, await reply.text()
                return reply.headers

        def ask(text, model="regime", headers=None):
            body = {"model": model, "messages": [{"role": "user", "content": text}]}
            return post("chat/completions", body, headers)

        for number in numbers:
            told = await ask(asked := mock_world.question(number))
            if number % 5:
                continue
            # Of a sampled request, every answer gets feedback. Of another, the one that was served.
            for action in COSTS if told.get("x-regime-sampled") == "true" else [None]:
                given, _ = mock_world.answer(action or told["x-regime-action"], asked)
                said = {"id": told["x-regime-id"], "correct": int(given == mock_world.truth(asked))}
                await post("feedback", said | ({"action": action} if action else {}))
        for number in numbers[-3:]:
            await ask(
                mock_world.question(1000 + number), headers={"x-regime-session": str(numbers)}
            )
        await ask(mock_world.question(2000), "medium")


def write_gateway():
    mock_world.table(table := Path("outcomes.csv").resolve())
    (kept := HERE / "gateway").mkdir()
    with contextlib.chdir(kept), serving_models() as address:
        Path("gateway.yaml").write_text(GATEWAY.replace("ADDRESS", address))
        for options, numbers in (
            (("--weights", "1,0,100"), range(100, 125)),
            (("--max-drop", "5%"), range(60)),
        ):
            run("select", table, *options, "--cost-unit", 1, "--jobs", 1, "--out", "live")
            asyncio.run(send_traffic(numbers))
        run("monitor", "gateway.yaml", "--out", "watch")
        # What `regime label` puts on its page, and where that stores the labels.
        watch = Watch.open([Path("gateway.yaml")])
        items = items_to_label(watch.logs, watch.grades, 12, table.parent)
        give(watch.grades.folder, CORRECTNESS, items, "simulated-a", by_adding_up)
        run("monitor", "gateway.yaml", "--out", "watch")
        run("import", "gateway", "gateway.yaml", "--out", "imported.parquet")
        Path("gateway.yaml").write_text(GATEWAY.replace("ADDRESS", "http://127.0.0.1:8081"))
    for path in [*kept.rglob("*.html"), *kept.rglob(".lock")]:
        path.unlink()


def write_audit(said, sizes):
    """Two rounds and two annotators, with a skip, notes, a change of mind and a review."""
    for size in sizes:
        run("audit", "sample", "mine", "--size", size)
    audit = Audit(Project.here(), "mine")
    label, sampled = partial(give, audit.folder, audit.scale), audit.sampled_items()
    label(sampled[:-1], "simulated-a", said)
    label(sampled[-1:], "simulated-a", lambda _: "skip", note="cannot tell")
    other = next(name for name in audit.scale.values if name != said(sampled.iloc[0]))
    label(sampled[:1], "simulated-a", lambda _: other, note='on a second look, "peut-être"\n=1+1')
    label(sampled[:8], "simulated-b", said)
    label(audit.suspicious_items(3), "simulated-b", said, "review")


@contextlib.contextmanager
def project(name, *source):
    run("init", name, *source)
    with contextlib.chdir(name):
        yield
    # `source` is a link to an absolute path, and the dot files would act on this repository.
    shutil.copytree(name, HERE / name, ignore=shutil.ignore_patterns(".*", "source", "*.html"))


def write_questions():
    with Path("questions.jsonl").open("w") as file:
        for number in range(2, 102):
            asked = mock_world.question(number)
            row = {"id": f"q{number}", "question": asked, "answer": str(mock_world.truth(asked))}
            print(json.dumps(row), file=file)

    with project("questions", "--questions", "questions.jsonl"):
        shutil.copy("../questions.jsonl", ".")
        params = YAML().load(Path("params.yaml"))
        params["select"]["max_drop"] = 0.15
        params["models"] = {name: {"name": name, "price": [*own]} for name, own in PRICES.items()}
        params["studies"]["mine"] |= {
            "source": "questions.jsonl",
            "candidates": ["small", "large"],
            "scorer": {"grader": "grader"},
            "max_spend": 20,
        }
        params["serving"] = {"command": ["no-such-server", "{model}", "{port}"]}
        with serving_models() as address:
            for endpoints in (dict.fromkeys(PRICES, address), {}):
                params["serving"]["endpoints"] = endpoints
                YAML().dump(params, Path("params.yaml"))
                stages(*TO_OUTCOMES)
        stages(*TO_AUDIT, "report")
        # The release's `report` fails on an audit of grades that has labels, so it ran on this one.
        Path("aside").mkdir()
        shutil.copy("reports/mine/audit.json", "aside/audit-unlabelled.json")
        write_audit(by_adding_up, (25, 10))
        stages("audit")
    # Refitted to the labels, it is another controller, of which the audit would say nothing.
    with contextlib.chdir("questions"):
        stages("labels", "outcomes")
        for name in ("labels", "outcomes"):
            kept = HERE / f"questions/aside/{name}-labelled.parquet"
            shutil.copy(f"data/work/mine/{name}.parquet", kept)
    cache = Path("questions/.cache/replies")
    shutil.copytree(cache, HERE / cache, ignore=shutil.ignore_patterns(".lock"))


def write_table():
    draw, rows = np.random.default_rng(5), 80
    margin = draw.random(rows).round(2)
    table = pd.DataFrame({"id": [f"q{row}" for row in range(rows)], "direct.margin": margin})
    table["input.text"] = [f"What is in box {row}?" for row in range(rows)]
    for action, chance, cost in (("direct", expit(20 * margin - 7), 1), ("defer", 0.9, 6)):
        right = draw.random(rows) < chance
        table[f"{action}.correct"] = right.astype(int)
        table[f"{action}.risk"] = np.where(right, 0, draw.choice([0.5, 1], rows))
        table[f"{action}.cost"] = cost
        table[f"{action}.answer"] = np.where(right, "a key", f"a guess by {action}")
    table.to_csv("table.csv", index=False)

    def with_slips(item):
        slip = random.Random(item.key)
        return slip.choice(labels.CHOICES[:3]) if slip.random() < 0.15 else item.label

    with project("table", "--table", "table.csv"):
        stages(*TO_OUTCOMES, *TO_AUDIT)
        write_audit(with_slips, (20, 10))
        stages("labels", "outcomes", *TO_AUDIT, "report")


PARTS = {
    "controllers": write_controllers,
    "verdicts": write_verdicts,
    "gateway": write_gateway,
    "questions": write_questions,
    "table": write_table,
}

if __name__ == "__main__":
    if Path(regime.__file__).is_relative_to(HERE.parents[2] / "src"):
        sys.exit(f"This is today's code, and not the release.\n\n{__doc__}")
    for part, write in [(part, PARTS[part]) for part in sys.argv[1:] or PARTS]:
        shutil.rmtree(HERE / part, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            write()
