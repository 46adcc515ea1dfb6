"""A gateway's own watch on a budget, for when the pilot is away."""

import math
from collections import Counter, deque
from collections.abc import Mapping

import numpy as np

from regime.gateway.cache_costs import READ, kept_warm
from regime.gateway.records import Call, Request, usage_of
from regime.runtime.endpoints import ModelEntry

_RECENT = 1000  # requests
_FEWEST = 100  # requests, before the bill is judged
_LEFT_OUT = 0.01  # the share with the largest sums, so that no one request decides
_MARGIN = 1.1  # times the budget, since the baseline's bill is only an estimate
_STANDARD_ERRORS = 4  # it is asked again and again, so chance must be far off


class BillWatch:
    """Compares what callers paid under one controller with what the baseline would have cost.

    The baseline's cost is estimated from the answers' tokens. A conversation that changes model
    meets a cold cache, which it would not have on the baseline, so the estimate corrects for that.
    """

    def __init__(self) -> None:
        self._requests: deque[tuple[float, float]] = deque(maxlen=_RECENT)
        # By model, of the turns that stayed on it: the input of the turns before, and what was read.
        self._kept_history: Counter[str] = Counter()
        self._kept_read: Counter[str] = Counter()
        self._unjudged = False
        self.over_budget = False  # it stays so, since the baseline's bill then tells nothing more

    def add(
        self, record: Request, baseline: str, entry: ModelEntry, corrections: Mapping[str, float]
    ) -> None:
        """Note what a request cost, and what it would have on the baseline, whose `entry` prices it."""
        answered = {call["action"]: call for call in record["calls"] if not call["error"]}
        call = answered.get(baseline) or answered.get(record["action"] or "")
        if not call or call["cost"] is None:
            return
        baseline_cost = call["cost"]
        history_tokens = record.get("history_tokens", 0)
        if record.get("moved"):
            baseline_cost = entry.cost(usage_of(self._unmoved(call, history_tokens)))
        elif call["action"] != baseline:
            baseline_cost = entry.cost(usage_of(call))
        if call["action"] != baseline:
            baseline_cost *= corrections.get(call["action"], 1)
        if history_tokens and not record.get("moved"):
            self._kept_history[call["action"]] += int(history_tokens)
            self._kept_read[call["action"]] += call.get("cached", {}).get(READ, 0)
        self._requests.append((record["cost"], baseline_cost))
        self._unjudged = True

    def _unmoved(self, call: Call, history_tokens: float) -> dict[str, object]:
        """Return a call with the cached tokens that it would have had without a change of model.

        The share that is found in the cache is that of the turns which stayed on their model.
        """
        cached = call.get("cached", {})
        # With no such turn to go by, a cache that is in use counts as warm.
        hit_share = 1.0 if cached else 0.0
        if on_its_model := self._kept_history[call["action"]]:
            hit_share = self._kept_read[call["action"]] / on_its_model
        elif self._kept_history:
            hit_share = self._kept_read.total() / self._kept_history.total()
        warm = kept_warm(cached, call["input_tokens"] or 0, hit_share * history_tokens)
        return {**call, "cached": warm}

    def judge(self, budget: float) -> None:
        """Set `over_budget` if the bill is clearly more than that share of the baseline's."""
        if not self._unjudged or len(self._requests) < _FEWEST:
            return
        self._unjudged = False
        paid, baseline_costs = np.array(self._requests).T
        excess = paid - _MARGIN * budget * baseline_costs
        left_out = math.ceil(_LEFT_OUT * len(excess))
        usual = np.argsort(np.maximum(paid, baseline_costs))[:-left_out]
        standard_error = excess[usual].std() / math.sqrt(len(usual))
        if excess[usual].mean() > _STANDARD_ERRORS * standard_error:
            self.over_budget = True
