"""A pilot beside real gateways, with models that do as a test says and a clock that it can move."""

import asyncio
import json
import time
from collections import Counter

import aiohttp

import regime
from regime.gateway.orders import Orders
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.runtime import limits
from regime.runtime.certificate import Certificate, Check
from regime.runtime.files import ControllerFile
from regime.runtime.goal import Constraint, Goal
from support.gateway_mock import COSTS, asking, staged, until

GOAL = {"baseline": "large", "max_drop": "5%"}


class Flight:
    """Small knows when a question is hard, until it `lapses`. Medium grades."""

    def __init__(self, rig, cli):
        self.rig = rig
        self.cli = cli
        self.log = rig.folder / "log"
        self.path = rig.folder / "gateway.yaml"
        self.sent = 0
        self.hard_in_ten = 3
        self.lapses = False
        self.replies = []  # the headers of each
        rig.models.answer = self.answer

    def answer(self, model, question):
        if model == "medium":
            grade = "incorrect" if "Dijon" in question else "correct"
            return json.dumps({"reason": "It is known.", "grade": grade}), 0.9
        number = int(question.split()[-1]) if question[-1].isdigit() else 9
        hard = model == "small" and number % 10 < self.hard_in_ten
        wrong = hard or (model == "small" and self.lapses)
        return "Dijon" if wrong else "Paris", 0.1 if hard else 0.9

    def write(self, pilot=GOAL, **settings):
        models = {name: self.rig.entry(name) for name in COSTS}
        document = {"models": models, "grader": "medium", "pilot": pilot} | settings
        self.path.write_text(json.dumps({key: value for key, value in document.items() if value}))
        return self.path

    def start(self, pilot=GOAL, **settings):
        self.rig.serve(self.write(pilot, **settings))
        self.rig.state.random.seed(0)

    def start_on_small(self, pilot=GOAL, **settings):
        """Begin from a certified "always small", which is quicker than learning it. No question is hard."""
        self.hard_in_ten = 0
        goal = Goal.of("max_drop", 0.05, "large")
        if deadlines := limits.deadlines(pilot.get("max_latency")):
            share, seconds = deadlines[0]
            on_time = {"figure": "on_time", "against": "large", "limit": share, "seconds": seconds}
            goal = goal.adding([Constraint(**on_time)])
        checks = [Check(**dict(limit), status="holds", found=None) for limit in goal.constraints]
        certificate = Certificate(status="holds", delta=0.05, checks=checks, rows=500, anytime=True)
        path = self.rig.folder / "small.json"
        path.write_text(json.dumps(staged(((), None, "small"))))
        policy = regime.Controller.load(path).policy
        stored = ControllerFile.of(policy, "fixed", goal=goal, certificate=certificate)
        regime.Controller(stored).save(path)
        self.start(pilot, controller=path.name, **settings)

    def send(self, requests, prompt="Question", *, logged=True, **body):
        """Returns how many each model answered, once the log has them and their samples."""

        async def run():
            async with aiohttp.ClientSession() as http:
                for number in range(self.sent, self.sent + requests):
                    asked = asking(f"{prompt} {number}") | body
                    async with http.post(f"{self.rig.url}/chat/completions", json=asked) as reply:
                        await reply.read()
                        self.replies.append(reply.headers)

        self.rig.run(run())
        self.sent += requests
        if logged:
            self.settle()
        return Counter(reply.get("x-regime-action") for reply in self.replies[-requests:])

    def settle(self):
        """Wait until the gateway has nothing more to write."""
        state = self.rig.state
        until(lambda: not state.samples)

        async def finish():
            await asyncio.sleep(0)  # for the last sample's record
            for continuity in state.continuities.values():
                await continuity.drawer.sync()

        self.rig.run(finish())
        marker = f"{len(self.replies):016x}{time.monotonic_ns():016x}"
        state.log.write({"kind": "feedback", "id": marker, "time": 0, "action": None, "correct": 1})
        until(lambda: any(Reader(self.log).mentioning(marker)))

    def records(self, kind):
        return [record for record in Reader(self.log) if record["kind"] == kind]

    def tell(self, samples, **correct):
        """Post feedback: by default the truth about each answer, or else a grade for each named model."""

        async def run():
            async with aiohttp.ClientSession(raise_for_status=True) as http:
                for sample in samples:
                    truth = {c["action"]: c.get("answer") == "Paris" for c in sample["calls"]}
                    for action, grade in (correct or truth).items():
                        word = {"id": sample["id"], "action": action, "correct": float(grade)}
                        (await http.post(f"{self.rig.url}/feedback", json=word)).release()

        self.rig.run(run())
        self.settle()

    def look(self, name="regime", code=0):
        """Returns the route's part of pilot.json, once the gateway has its orders."""
        ended, _, errors = self.cli("pilot", self.path, "--once", "--out", self.rig.folder)
        assert (ended or 0) == code, errors
        self.follow(name)
        return json.loads((self.rig.folder / "pilot.json").read_text())["routes"][name]

    def follow(self, name="regime"):
        orders = Orders.read(Settings.load(self.path).each_route()[name])

        def is_followed():
            steering = self.rig.state.routes[name].steering
            plan = steering.drawer.plan
            return plan.name == f"{orders.terms}/{orders.written}"

        until(is_followed)

    def reach(self, stage, each=700, name="regime", before=lambda: None):
        for _ in range(8):
            self.send(each, model=name)
            before()
            if (status := self.look(name))["stage"] == stage:
                return status
        raise AssertionError(status)

    def paid(self):
        """By the provider's own count, of calls that it answered."""
        models = self.rig.models
        return sum(COSTS[name] for name in models.asked)
