"""What a route has spent, and what always calling one model would have cost. Money is in dollars.

The second is known only where that model answered. Elsewhere it is the answer's tokens at that
model's price, corrected by the samples on which both models ran.

An *opening* is a conversation's first request. A later turn has *moved* if another model answered
the turn before. It then finds the provider's prompt cache *cold*, without the conversation's
history, and costs more. That would not happen on one model, so the extra cost is taken out first.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from regime.gateway.cache_costs import READ, kept_warm
from regime.live.sample import Record
from regime.runtime.endpoints import ModelEntry

_ENOUGH_SAMPLES = 30  # samples of one kind, to correct a bill by them alone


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
        """Add one logged call, counted `weight` times."""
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
        """Price the mean call as if a model had made it. NaN without a price, or without calls.

        With `cached_like`, the call finds the same share of its input in the cache as those calls
        did.
        """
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
    """The usage of two models on the same samples, each weighted by the requests it stands for."""

    samples: int = 0
    served: Usage = field(default_factory=Usage)  # the one that answered the caller
    other: Usage = field(default_factory=Usage)
    # Those two are of openings. On later turns both models have had the whole conversation.
    later_served: Usage = field(default_factory=Usage)
    later_other: Usage = field(default_factory=Usage)


@dataclass
class Account:
    """The counts, spending and token usage of one controller's requests."""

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
        return "sample" if self.samples >= min(_ENOUGH_SAMPLES, self.answers.total()) else "tokens"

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
                moved = self.moved.setdefault(action, Usage())
                moved.add(call, history_tokens=record.get("history_tokens", 0))


@dataclass
class Ledger:
    """What each controller has spent, and what the samples show of one model's cost beside another's."""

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
        """Book a request to its controller, and note how much of its input was in the cache."""
        self.account(record["controller"]).add_request(record)
        if record["error"] or record.get("moved"):
            return
        call = answering_call(record)
        if not call:
            return
        by_model = self.kept_turns if "turn" in record else self.openings
        if call["action"] not in by_model:
            by_model[call["action"]] = Usage()
        by_model[call["action"]].add(call, history_tokens=record.get("history_tokens", 0))

    def add_sample(self, record: Record) -> None:
        """Book a sample's cost, and pair the call that answered the caller with each of the others."""
        account = self.account(record["controller"])
        account.sampling += record["background_cost"]
        if not record["skipped"]:
            account.samples += 1
        answered_calls = [call for call in record["calls"] if not call["error"]]
        account.unpriced.update(
            call["action"] for call in answered_calls if call["background"] and call["cost"] is None
        )
        served = answering_call(record)
        if not (served and record["sample_rate"]):
            return
        weight = 1 / record["sample_rate"]
        pairings = self.pairings.setdefault(served["action"], {})
        for call in answered_calls:
            if call is served or call["cost"] is None or call["input_tokens"] is None:
                continue
            pairing = pairings.setdefault(call["action"], Pairing())
            pairing.samples += 1
            if "turn" in record:
                if not record.get("moved"):  # or its cold cache would be taken out twice
                    pairing.later_served.add(served, weight)
                    pairing.later_other.add(call, weight)
                kept = self.kept_turns.setdefault(call["action"], Usage())
                kept.add(call, history_tokens=record.get("history_tokens", 0))
            else:
                pairing.served.add(served, weight)
                pairing.other.add(call, weight)

    def baseline_bill(
        self, account: Account, baseline: str, entry: ModelEntry | None
    ) -> float | None:
        """Estimate what always calling `baseline` would have cost, for the requests that were answered."""
        mean_costs = {}
        for action in account.answers:
            cost = self._mean_cost_instead(account, action, baseline, entry)
            if not math.isnan(cost):
                mean_costs[action] = cost
        if not mean_costs:
            return None
        bill = sum(cost * account.answers[action] for action, cost in mean_costs.items())
        # The others, such as abstentions, have no tokens, and are taken to be of the usual size.
        costed = sum(account.answers[action] for action in mean_costs)
        return bill * account.answers.total() / costed

    def correction(self, action: str, baseline: str, entry: ModelEntry | None) -> float:
        """Estimate the baseline's real cost, for each dollar of an action's tokens at its price.

        The baseline would have used other tokens for the same requests. The samples on which both
        ran show by how much. With no such sample, the factor is 1.
        """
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
        """Estimate the share of their cost that the baseline's sampled openings would cost callers.

        A background call may miss a prompt cache that callers' steady traffic keeps filled. The
        share is at most 1, and is 1 until the baseline has answered enough callers to tell.
        """
        sampled = (others.get(baseline, Pairing()).other for others in self.pairings.values())
        return self._warmth(sum(sampled, Usage()), baseline, entry)

    def unmoved_cost(self, call: Record, history_tokens: float, entry: ModelEntry) -> float:
        """Price a call's tokens at `entry`, as if its conversation had not changed model."""
        usage = Usage()
        usage.add(call, history_tokens=history_tokens)
        return self._unmoved(usage, usage, call["action"]).mean_cost_at(entry)

    def _warmth(self, sampled: Usage, baseline: str, entry: ModelEntry | None) -> float:
        """Return the share of these calls' cost that is left at callers' rate of cache hits."""
        callers = self.openings.get(baseline, Usage())
        cold = sampled.mean_cost_at(entry)
        if callers.calls < _ENOUGH_SAMPLES or not cold > 0:
            return 1.0
        return min(sampled.mean_cost_at(entry, cached_like=callers) / cold, 1)

    def _unmoved(self, usage: Usage, moved: Usage, model: str) -> Usage:
        """Return a model's usage, had its `moved` calls found as much in its cache as other later turns do."""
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
        """Add up the usage of all a model's calls, for callers and for samples."""
        answered = (account.usage.get(model, Usage()) for account in self.accounts.values())
        pairings = (others.get(model, Pairing()) for others in self.pairings.values())
        sampled = (pairing.other + pairing.later_other for pairing in pairings)
        return sum(answered, Usage()) + sum(sampled, Usage())

    def _mean_cost_instead(
        self, account: Account, action: str, baseline: str, entry: ModelEntry | None
    ) -> float:
        """Estimate the baseline's mean cost on the requests that an action answered.

        NaN if nothing shows it.
        """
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
        """Return the samples on which an action answered the caller and the baseline ran too.

        Until there are enough, those on which the baseline answered and the action ran count as
        well.
        """
        served = self.pairings.get(action, {}).get(baseline, Pairing())
        if served.samples >= _ENOUGH_SAMPLES:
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
    """Find the call whose answer the caller got, if it reported its tokens."""
    for call in record["calls"]:
        if call["action"] == record["action"] and not call["error"] and not call.get("background"):
            return call if call["input_tokens"] is not None else None
    return None
