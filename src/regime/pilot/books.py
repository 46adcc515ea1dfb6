"""What a pilot has saved and spent, in dollars, from the log's records."""

import math
import time
from collections import Counter

from pydantic import BaseModel

from regime.monitor.traffic import Record
from regime.runtime.endpoints import ModelEntry

_DAY, _RECENT = 86400, 30  # days by which the traffic is judged
_POINTS = 200
_LATELY = 20_000  # requests


class Served(BaseModel):
    requests: int = 0
    answers: Counter[str] = Counter()  # by model
    spend: float = 0  # on callers' requests
    on_baseline: float = 0  # its calls, where it answered
    guessed: float = 0  # elsewhere, the answer's tokens at its price

    def add(self, record: Record, baseline: str, entry: ModelEntry) -> None:
        self.requests += 1
        self.spend += record["cost"]
        self.answers.update(filter(None, [record["action"]]))
        if record["action"] == baseline:
            self.on_baseline += _cost(record, baseline)
        else:
            self.guessed += _guess(record, entry)

    def fade(self) -> None:
        """So that a late change shows."""
        if self.requests > _LATELY:
            for name in ("spend", "on_baseline", "guessed"):
                setattr(self, name, getattr(self, name) / 2)
            self.requests //= 2
            self.answers = Counter({name: count // 2 for name, count in self.answers.items()})


class Books(Served):
    lately: dict[str, Served] = {}  # by the controller, at today's prices
    sampling: float = 0
    grading: float = 0
    # In the sample, that guess and the truth, over their rates.
    sample_guessed: float = 0
    sample_true: float = 0
    failures: int = 0  # of callers' requests, in a row
    failure: str = ""  # the last call that failed
    followed: int = 0  # requests whose state is with one model
    unpriced: int = 0  # calls without token counts
    first: float | None = None
    days: Counter[int] = Counter()
    history: list[tuple[int, float]] = []  # requests, and the net saving by then

    @property
    def baseline(self) -> float:
        return self.baseline_of(self)

    def baseline_of(self, served: Served) -> float:
        """What always calling it would have cost."""
        correction = self.sample_true / self.sample_guessed if self.sample_guessed else 1
        return served.on_baseline + served.guessed * correction

    @property
    def net_saved(self) -> float:
        return self.baseline - self.spend - self.sampling - self.grading

    @property
    def daily(self) -> float | None:
        """Requests, of late. None until an hour has shown it."""
        now = time.time()
        if self.first is None or now - self.first < _DAY / 24:
            return None
        recent = sum(count for day, count in self.days.items() if day > now // _DAY - _RECENT)
        return recent / min((now - self.first) / _DAY, _RECENT)

    def add_request(self, record: Record, baseline: str, entry: ModelEntry) -> None:
        if record["controller"] not in self.lately:
            self.lately[record["controller"]] = Served()
        for own in (self, self.lately[record["controller"]]):
            own.add(record, baseline, entry)
        self.lately[record["controller"]].fade()
        self.followed += "state" in record
        self.failures = (self.failures + 1) * (record["status"] >= 500)
        for call in filter(lambda own: own["error"], record["calls"]):
            self.failure = f"{call['action']}: {call['error']}"
        self.first = min(self.first or math.inf, record["time"])
        self.days[int(record["time"] // _DAY)] += 1
        self.unpriced += sum(call["cost"] is None and not call["error"] for call in record["calls"])

    def add_sample(self, record: Record, baseline: str, entry: ModelEntry) -> None:
        self.sampling += record["background_cost"]
        true, guess = _cost(record, baseline), _guess(record, entry)
        if any("cached" in call for call in record["calls"]):
            # A sample finds the baseline's cache cold.
            true = _guess(record, entry, baseline)
        if record["action"] != baseline and true and guess:
            self.sample_true += true / record["sample_rate"]
            self.sample_guessed += guess / record["sample_rate"]

    def mark(self) -> None:
        """For the page's chart. Points are spread evenly over the requests."""
        if len(self.history) > 1 and self.requests - self.history[-2][0] < self.requests / _POINTS:
            self.history.pop()
        self.history.append((self.requests, self.net_saved))
        if len(self.history) > 2 * _POINTS:
            self.history = self.history[::-2][::-1]


def _cost(record: Record, action: str) -> float:
    return sum(
        call["cost"] or 0
        for call in record["calls"]
        if call["action"] == action and not call["error"]
    )


def _guess(record: Record, entry: ModelEntry, action: str | None = None) -> float:
    """An action's tokens at the baseline's price, with as much of them cached as the answer's were."""
    calls = {
        own["action"]: own
        for own in record["calls"]
        if own["cost"] is not None and not own["error"]
    }
    if not (
        (served := calls.get(record["action"])) and (call := calls.get(action or record["action"]))
    ):
        return 0.0
    scale = call["input_tokens"] / max(served["input_tokens"], 1)
    cached = {name: count * scale for name, count in served.get("cached", {}).items()}
    counts = {"prompt_tokens": call["input_tokens"], "completion_tokens": call["output_tokens"]}
    return entry.cost(counts | {"prompt_tokens_details": cached})
