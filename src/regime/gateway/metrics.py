"""What /metrics shows, in Prometheus's text format. The counts follow from the log's records."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from regime.gateway.cache_costs import charged_in_full
from regime.gateway.records import Call, Request
from regime.gateway.settings import ROUTED

_BUCKET_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
# Each one's meaning, then its labels. No label's value comes from a caller, so they stay few.
_METRICS = {
    "requests_total": ("Requests for an answer.", "route", "action", "status"),
    "route_requests_total": ("Requests to each route.", "name", "action"),
    "route_cost_dollars_total": ("What callers' requests to each route cost.", "name"),
    "rejected_total": ("Requests turned away before any model was called.", "reason"),
    "fallbacks_total": ("Requests whose path failed.", "reason"),
    "calls_total": ("Calls to models.", "action", "purpose", "result"),
    "tokens_total": ("Tokens that models reported.", "action", "direction"),
    "cost_dollars_total": ("What the calls cost.", "action", "purpose"),
    "unpriced_calls_total": ("Replies with no token counts or no price.", "action"),
    "unpriced_cached_tokens_total": ("Cached input that the costs count at full price.", "action"),
    "missing_signals_total": ("Signals that the controller read with no value.", "signal"),
    "samples_total": ("Sampled requests.", "result"),
    "discarded_total": ("Stored answers that no caller got.", "action", "result"),
    "feedback_total": ("Grades received.",),
    "reloads_total": ("Changes to what serves, and files that were refused.", "result"),
    "upkeep_errors_total": ("Unforeseen errors in following files, orders and pins.",),
    "log_lost_total": ("Records that could not be written to the log.",),
    "log_failing": ("1 while the log cannot be written.",),
    "retention_failing": ("1 while files older than keep_logs cannot be deleted.",),
    "file_refused": ("1 while the gateway has refused the changes to its own file.",),
    "controller_refused": ("1 while a controller, orders or a pin cannot be followed.",),
    "signal_contradicted": ("1 once live values show a signal to be another than the table's.",),
    "controller_info": ("The controller that serves.", "id"),
    "resting": ("1 while callers are not made to wait for a model.", "action"),
    "requests_in_flight": ("Requests in hand.",),
    "pinned": ("1 while the route is pinned.", "route"),
    "pilot_stage": ("1 for the stage that callers meet.", "route", "stage"),
    "pilot_watching": ("1 while the pilot watches, and this gateway can log and sample.", "route"),
    "pilot_controller_serving": ("1 while the pilot's controller serves.", "route"),
    "pilot_over_budget": ("1 while the gateway has stopped a controller for its bill.", "route"),
    "pilot_alarms_total": ("Alarms in the pilot's life.", "route"),
    "pilot_spend_dollars": ("What samples and grades cost in the last 24 hours.", "route"),
    "pilot_max_spend_dollars": ("The limit on that.", "route"),
    "pilot_orders_age_seconds": ("Since the orders were written, or else the start.", "route"),
    "pilot_lease_seconds": ("The length of a lease.", "route"),
    "pilot_lease_left_seconds": ("For which the ordered controller may still serve.", "route"),
}


class Metrics:
    def __init__(self) -> None:
        self._counts: dict[tuple[object, ...], float] = defaultdict(int)
        self._buckets = [0] * (len(_BUCKET_SECONDS) + 1)
        self._seconds = 0.0
        self._present: Mapping[tuple[str, ...], float] = {}

    def count(self, *name_and_labels: object, by: float = 1) -> None:
        self._counts[name_and_labels] += by

    def request(self, record: Request) -> None:
        """Count a finished request, and its calls."""
        self.count("requests_total", record["route"], record["action"] or "", record["status"])
        if record["route"] != "direct":
            name = record.get("name", ROUTED)
            self.count("route_requests_total", name, record["action"] or "")
            self.count("route_cost_dollars_total", name, by=record["cost"])
        if record["fallback"]:
            self.count("fallbacks_total", record["fallback"])
        self._buckets[bisect_left(_BUCKET_SECONDS, record["seconds"])] += 1
        self._seconds += record["seconds"]
        self.calls(record["calls"], "serve")

    def calls(self, calls: list[Call], purpose: str) -> None:
        """Count calls to models. `purpose` is "serve", "sample" or "probe"."""
        for call in calls:
            action = call["action"]
            self.count("calls_total", action, purpose, call["error"] or "ok")
            self.count("tokens_total", action, "input", by=call["input_tokens"] or 0)
            self.count("tokens_total", action, "output", by=call["output_tokens"] or 0)
            self.count("cost_dollars_total", action, purpose, by=call["cost"] or 0)
            if call["cost"] is None and not call["error"]:
                self.count("unpriced_calls_total", action)
            unpriced_tokens = charged_in_full(call) if "cached" in call else 0
            if unpriced_tokens:
                self.count("unpriced_cached_tokens_total", action, by=unpriced_tokens)

    def text(self, present: Mapping[tuple[str, ...], float]) -> bytes:
        """Format all the metrics, with the `present` values of those that are kept elsewhere."""
        self._present = present
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics to prometheus-client, whose own counters would take a lock on each count."""
        all_values = dict(self._counts)
        all_values.update(self._present.items())
        for name, (meaning, *labels) in _METRICS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"regime_{name}", meaning, labels=labels)
            values = {key[1:]: value for key, value in all_values.items() if key[0] == name}
            if not labels and not values:
                values = {(): 0}
            for label_values, value in values.items():
                family.add_metric(list(map(str, label_values)), value)
            yield family
        bounds = map(str, (*_BUCKET_SECONDS, "+Inf"))
        buckets = list(zip(bounds, accumulate(self._buckets), strict=True))
        meaning = "From a request's arrival to its reply's end."
        yield HistogramMetricFamily("regime_request_seconds", meaning, buckets, self._seconds)
