"""What a route has spent, and what always calling one model would have cost. Money is in dollars.

The second is known only where that model answered. Elsewhere it is the answer's tokens at that
model's price, corrected by the samples on which both models ran. A conversation that changed model
met a cold cache, which it would not have on one model, so that is taken out first.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from regime.gateway.cache_costs import READ, kept_warm
from regime.live.sample import Record
from regime.runtime.endpoints import ModelEntry

_ENOUGH = 30  # samples of one kind, to correct a bill by them alone


@dataclass
class Usage:
    """Sums over calls that reported their tokens."""

    calls: float = 0
    dollars: float = 0
    seconds: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cached: dict[str, float] = field(default_factory=dict)  # of the input, by kind
    history_tokens: float = 0  # the input of the turns before, where that is counted

    def add(self, call: Record, weight: float = 1, history_tokens: float = 0) -> None:
        self.history_tokens += weight * history_tokens
        self.calls += weight
        self.dollars += weight * (call["cost"] or 0)
        self.seconds += weight * call["seconds"]
        self.input_tokens += weight * call["input_tokens"]
        self.output_tokens += weight * (call["output_tokens"] or 0)
        for kind, tokens in call.get("cached", {}).items():
            self.cached[kind] = self.cached.get(kind, 0) + weight * tokens

    def __add__(self, other: "Usage") -> "Usage":
        kinds = self.cached.keys() | other.cached.keys()
        return Usage(
            self.calls + other.calls,
            self.dollars + other.dollars,
            self.seconds + other.seconds,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            {kind: self.cached.get(kind, 0) + other.cached.get(kind, 0) for kind in kinds},
            self.history_tokens + other.history_tokens,
        )

    def mean_cost_at(self, entry: ModelEntry | None, cached_like: "Usage | None" = None) -> float:
        """What the mean call would cost at a model's price. NaN without a price, or without calls."""
        if not (entry and self.calls):
            return math.nan
        pattern = cached_like or self
        scale = self.input_tokens / self.calls / max(pattern.input_tokens, 1)
        return entry.cost(
            {
                "prompt_tokens": self.input_tokens / self.calls,
                "completion_tokens": self.output_tokens / self.calls,
                "prompt_tokens_details": {
                    kind: tokens * scale for kind, tokens in pattern.cached.items()
                },
            }
        )


@dataclass
class Pairing:
    """Two models on the same samples, each of which counts for the requests that it stands for."""

    samples: int = 0
    served: Usage = field(default_factory=Usage)  # the one that answered the caller
    other: Usage = field(default_factory=Usage)
    # Those two are of openings. On later turns both models have had the whole conversation.
    later_served: Usage = field(default_factory=Usage)
    later_other: Usage = field(default_factory=Usage)


@dataclass
class Account:
    """One controller's requests."""

    requests: int = 0
    spend: float = 0  # on callers' requests
    sampling: float = 0
    samples: int = 0  # that ran
    answers: Counter[str] = field(default_factory=Counter)  # by action
    usage: dict[str, Usage] = field(default_factory=dict)  # of the calls that answered
    moved: dict[str, Usage] = field(default_factory=dict)  # of those, after a change of model
    unpriced: Counter[str] = field(default_factory=Counter)  # calls without a cost, by model

    @property
    def basis(self) -> Literal["sample", "tokens"]:
        """What the baseline's bill for these requests chiefly rests on."""
        return "sample" if self.samples >= min(_ENOUGH, self.answers.total()) else "tokens"

    def add_request(self, record: Record) -> None:
        self.requests += 1
        self.spend += record["cost"]
        for call in record["calls"]:
            if call["cost"] is None and not call["error"]:
                self.unpriced[call["action"]] += 1
        if record["error"]:
            return
        action = record["action"]
        self.answers[action] += 1
        if call := answering_call(record):
            if action not in self.usage:
                self.usage[action] = Usage()
            self.usage[action].add(call)
            if record.get("moved"):
                self.moved.setdefault(action, Usage()).add(call, 1, record.get("history_tokens", 0))


@dataclass
class Ledger:
    accounts: dict[str, Account] = field(default_factory=dict)  # by the controller's id
    # By the model that answered the caller, and then by the other.
    pairings: dict[str, dict[str, Pairing]] = field(default_factory=dict)
    # By model, the calls that show how its cache does: callers' openings, and later turns of
    # conversations that it has had from the start.
    openings: dict[str, Usage] = field(default_factory=dict)
    kept_turns: dict[str, Usage] = field(default_factory=dict)

    def account(self, controller: str) -> Account:
        if controller not in self.accounts:
            self.accounts[controller] = Account()
        return self.accounts[controller]

    def add_request(self, record: Record) -> None:
        self.account(record["controller"]).add_request(record)
        if record["error"] or record.get("moved") or not (call := answering_call(record)):
            return
        by_model = self.kept_turns if "turn" in record else self.openings
        if call["action"] not in by_model:
            by_model[call["action"]] = Usage()
        by_model[call["action"]].add(call, 1, record.get("history_tokens", 0))

    def add_sample(self, record: Record) -> None:
        account = self.account(record["controller"])
        account.sampling += record["background_cost"]
        account.samples += not record["skipped"]
        whole = [call for call in record["calls"] if not call["error"]]
        account.unpriced.update(
            call["action"] for call in whole if call["background"] and call["cost"] is None
        )
        served = answering_call(record)
        if not (served and record["sample_rate"]):
            return
        weight = 1 / record["sample_rate"]
        pairings = self.pairings.setdefault(served["action"], {})
        for call in whole:
            if call is served or call["cost"] is None or call["input_tokens"] is None:
                continue
            pairing = pairings.setdefault(call["action"], Pairing())
            pairing.samples += 1
            if "turn" in record:
                if not record.get("moved"):  # or its cold cache would be taken out twice
                    pairing.later_served.add(served, weight)
                    pairing.later_other.add(call, weight)
                kept = self.kept_turns.setdefault(call["action"], Usage())
                kept.add(call, 1, record.get("history_tokens", 0))
            else:
                pairing.served.add(served, weight)
                pairing.other.add(call, weight)

    def baseline_bill(
        self, account: Account, baseline: str, entry: ModelEntry | None
    ) -> float | None:
        """What always calling `baseline` would have cost, for the requests that were answered."""
        each = {
            action: self._mean_cost_instead(account, action, baseline, entry)
            for action in account.answers
        }
        known = {action: cost for action, cost in each.items() if not math.isnan(cost)}
        if not known:
            return None
        bill = sum(cost * account.answers[action] for action, cost in known.items())
        # The others, such as abstentions, have no tokens, and are taken to be of the usual size.
        return bill * account.answers.total() / sum(account.answers[action] for action in known)

    def correction(self, action: str, baseline: str, entry: ModelEntry | None) -> float:
        """What the baseline really costs, for each dollar that an action's tokens would cost at its price."""
        pairing = self._pairing(action, baseline)
        served = pairing.served + pairing.later_served
        by_tokens = served.mean_cost_at(entry) * served.calls
        if not by_tokens > 0:
            return 1.0
        # At an opening, a sample may find the baseline's cache cold, as callers would not.
        openings = pairing.other
        if pairing.served.cached:
            on_openings = openings.mean_cost_at(entry, cached_like=pairing.served) * openings.calls
        else:
            on_openings = openings.dollars * self._warmth(openings, baseline, entry)
        return (on_openings + pairing.later_other.dollars) / by_tokens

    def warmth(self, baseline: str, entry: ModelEntry) -> float:
        """What the baseline's openings in the background would cost with its callers' cache, as a share."""
        sampled = (others.get(baseline, Pairing()).other for others in self.pairings.values())
        return self._warmth(sum(sampled, Usage()), baseline, entry)

    def unmoved_cost(self, call: Record, history_tokens: float, entry: ModelEntry) -> float:
        """A call's tokens at this price, had its conversation not changed model."""
        usage = Usage()
        usage.add(call, 1, history_tokens)
        return self._unmoved(usage, usage, call["action"]).mean_cost_at(entry)

    def _warmth(self, sampled: Usage, baseline: str, entry: ModelEntry | None) -> float:
        callers = self.openings.get(baseline, Usage())
        cold = sampled.mean_cost_at(entry)
        if callers.calls < _ENOUGH or not cold > 0:
            return 1.0
        return min(sampled.mean_cost_at(entry, cached_like=callers) / cold, 1)

    def _unmoved(self, usage: Usage, moved: Usage, model: str) -> Usage:
        """A model's usage, had its `moved` calls found as much in its cache as other later turns do."""
        kept = self.kept_turns.get(model, Usage())
        if not kept.history_tokens:
            return usage
        would_find = kept.cached.get(READ, 0) / kept.history_tokens * moved.history_tokens
        warm = kept_warm(moved.cached, moved.input_tokens, would_find)
        cached = dict(usage.cached)
        for kind, tokens in warm.items():
            cached[kind] = cached.get(kind, 0) + tokens - moved.cached.get(kind, 0)
        return replace(usage, cached=cached)

    def usual_call(self, model: str) -> Usage:
        """All that is known of a model's calls, for callers and for samples."""
        answered = (account.usage.get(model, Usage()) for account in self.accounts.values())
        pairings = (others.get(model, Pairing()) for others in self.pairings.values())
        sampled = (pairing.other + pairing.later_other for pairing in pairings)
        return sum(answered, Usage()) + sum(sampled, Usage())

    def _mean_cost_instead(
        self, account: Account, action: str, baseline: str, entry: ModelEntry | None
    ) -> float:
        """Of the baseline, on the requests that an action answered."""
        usage = account.usage.get(action, Usage())
        unmoved = self._unmoved(usage, account.moved.get(action, Usage()), action)
        by_tokens = unmoved.mean_cost_at(entry)
        if action == baseline and usage.dollars:
            rewarming = usage.mean_cost_at(entry) - by_tokens
            return usage.dollars / usage.calls - (rewarming if rewarming > 0 else 0)
        if not math.isnan(by_tokens):
            return by_tokens * self.correction(action, baseline, entry)
        # The sample's own mean is the last resort, since it turns on which long requests were drawn.
        pairing = self._pairing(action, baseline)
        sampled = pairing.other + pairing.later_other
        return sampled.dollars / sampled.calls if sampled.calls else math.nan

    def _pairing(self, action: str, baseline: str) -> Pairing:
        """Until an action has served enough samples, those on which it ran beside the baseline count too."""
        served = self.pairings.get(action, {}).get(baseline, Pairing())
        if served.samples >= _ENOUGH:
            return served
        beside = self.pairings.get(baseline, {}).get(action, Pairing())
        return Pairing(
            served.samples + beside.samples,
            served.served + beside.other,
            served.other + beside.served,
            served.later_served + beside.later_other,
            served.later_other + beside.later_served,
        )


def answering_call(record: Record) -> Record | None:
    """The call whose answer the caller got, if it reported its tokens."""
    for call in record["calls"]:
        if call["action"] == record["action"] and not call["error"] and not call.get("background"):
            return call if call["input_tokens"] is not None else None
    return None
