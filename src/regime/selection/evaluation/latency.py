"""How long callers wait under a controller, beside the baseline. No certificate rests on these figures."""

import numpy as np

from regime.arrays import Floats
from regime.certification.results import Results
from regime.runtime.stored import Stored
from regime.table.outcomes import Outcomes

_QUANTILES = (0.5, 0.95)
_LEAST_TIMED = 0.5  # of the rows. The percentiles of fewer would not stand for the table


class Percentiles(Stored):
    """Seconds."""

    p50: float
    p95: float


class Latency(Percentiles):
    baseline_p50: float
    baseline_p95: float


class FirstToken(Latency):
    """The wait for an answer to begin. One that the controller reads is made whole before it is sent."""

    # False if the table has no times of first tokens. Then it is the wait for the answering call to start.
    complete: bool


def latency_of(results: Results, baseline: Results) -> Latency | None:
    """Return the percentiles of the wait for a whole answer, or None if too few rows have times."""
    return _percentiles(results.shares, results.seconds, baseline.seconds)


def first_token_of(results: Results, baseline: Results) -> FirstToken | None:
    """Return the percentiles of the wait for the first token, or None if too few rows have times.

    Without times of first tokens, it measures the wait for the answering call to start.
    """
    if complete := _percentiles(results.shares, results.first_token, baseline.first_token):
        return FirstToken(**dict(complete), complete=True)
    if waits := _percentiles(results.shares, results.wait, baseline.wait):
        return FirstToken(**dict(waits), complete=False)
    return None


def fixed_latencies(outcomes: Outcomes) -> dict[str, Percentiles]:
    """Return the latency of always taking each action that the table has timed."""
    latencies = {}
    for action in outcomes.actions:
        always = Results.always(action, outcomes)
        if latency := latency_of(always, always):
            latencies[action] = Percentiles(p50=latency.p50, p95=latency.p95)
    return latencies


def _percentiles(
    shares: Floats, seconds: Floats | None, baseline_seconds: Floats | None
) -> Latency | None:
    """Return the percentiles of both times, or None if under half the rows have both.

    Times are (draws, n), and `shares` weighs the draws of a random mix.
    """
    if seconds is None or baseline_seconds is None:
        return None
    timed = ~np.isnan(seconds.sum(axis=0) + baseline_seconds[0])
    if timed.mean() < _LEAST_TIMED:
        return None
    weights = np.repeat(shares, timed.sum())
    p50, p95 = np.quantile(
        seconds[:, timed].ravel(), _QUANTILES, method="inverted_cdf", weights=weights
    )
    baseline_p50, baseline_p95 = np.quantile(
        baseline_seconds[0, timed], _QUANTILES, method="inverted_cdf"
    )
    return Latency(p50=p50, p95=p95, baseline_p50=baseline_p50, baseline_p95=baseline_p95)
