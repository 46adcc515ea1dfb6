"""Gateways whose pilot's part is played by the test."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from regime import Controller
from regime.gateway import clocks
from regime.gateway.orders import Orders, kept_path, terms_of
from regime.gateway.settings import Settings
from support.gateway_mock import PRICES, Rig, staged, until

GOAL = {"baseline": "large", "max_drop": "5%", "candidates": ["small"], "lease": "1h"}
BUDGET = {"baseline": "large", "budget": "50%", "candidates": ["small"], "lease": "1h"}
HOUR = 3600
DAY = 86400
ALWAYS_SMALL = staged(((), None, "small"))


class Clock:
    """Moves this process's clocks. The disk's stays as it is."""

    def __init__(self, monkeypatch):
        self.wall = 0
        self.steady = 0
        real_wall = time.time
        real_steady = clocks.steady
        monkeypatch.setattr(time, "time", lambda: real_wall() + self.wall)
        monkeypatch.setattr(clocks, "steady", lambda: real_steady() + self.steady)

    def wait(self, seconds):
        self.wall += seconds
        self.steady += seconds

    def step(self, seconds):
        """Set the wall clock, though no time passes."""
        self.wall += seconds


class Piloted(Rig):
    def configure(self, pilot=GOAL, **settings):
        models = {name: self.entry(name) for name in PRICES}
        self.path = self.folder / "gateway.yaml"
        scratch = self.folder / "scratch.yaml"
        scratch.write_text(json.dumps({"models": models, "pilot": pilot} | settings))
        scratch.replace(self.path)
        self.route = next(iter(Settings.load(self.path).each_route().values()))

    def launch(self, pilot=GOAL, **settings):
        self.configure(pilot, **settings)
        self.serve(self.path)

    def restart(self):
        self.stop()
        self.serve(self.path)

    def keep(self, document):
        """Put a controller beside the log, and return its id."""
        path = self.folder / "ordered.json"
        path.write_text(json.dumps(document))
        controller = Controller.load(path)
        controller.save(kept_path(self.route, controller.id))
        return controller.id

    def order(self, controller=ALWAYS_SMALL, **changes):
        """Write orders, and wait until the latest gateway follows them."""
        now = time.time()
        usual = {
            "terms": terms_of(self.route),
            "controller": controller and self.keep(controller),
            "run": ("small", "large"),
            "rate": 0,
            "written": now,
            "lease_until": now + self.route.lease_seconds,
            "stage": "serving",
            "watching": True,
        }
        orders = Orders(**usual | changes)
        orders.write(self.route)
        until(lambda: self.steering.standing.orders == orders)
        self.tick()
        return orders

    @property
    def steering(self):
        return self.state.routes[self.route.name].steering

    def tick(self):
        """Wait until the gateway has planned its sampling afresh."""
        plan = self.steering.drawer.plan
        until(lambda: self.steering.drawer.plan is not plan)

    def answerer(self, question="easy", headers=None, **body):
        return self.chat(question, headers, **body).headers["x-regime-action"]

    def draws(self, requests, question="easy", at_once=1, **body):
        """Send requests, and return how many were sampled."""

        def sampled(_):
            reply = self.chat(question, **body)
            if at_once == 1:
                until(lambda: not self.state.samples)
            return "x-regime-sampled" in reply.headers

        with ThreadPoolExecutor(at_once) as pool:
            return sum(pool.map(sampled, range(requests)))

    def gauge(self, name):
        return self.metrics()[f'{name}{{route="{self.route.name}"}}']

    def stage(self):
        stages = {name: on for name, on in self.metrics().items() if name.startswith("pilot_stage")}
        (current,) = (name for name, on in stages.items() if on)
        return current.split('"')[-2]


@pytest.fixture
def rig(tmp_path):
    with Piloted(tmp_path) as rig:
        yield rig


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)
