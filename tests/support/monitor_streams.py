"""The monitor's alarms and intervals on simulated streams of grades and costs."""

import numpy as np
from scipy.stats import norm

from regime.certification.trend import Series, Trend
from regime.live.monitor.measures import RequestCosts, SampledRows, bill_share
from regime.live.sample import LoggedSample

DELTA, LIMIT = 0.05, 0.01
EVERY, LENGTH, HEALTHY = 20, 10_000, 5_000


def series(values: np.ndarray) -> Series:
    order = np.arange(len(values))
    return Series.of(order.astype(float), order, values, 1.0)


def seen_at(trial: Trend) -> float:
    """The first look that shows the alarm, which stays once it is raised. Infinite if none does."""
    return np.inf if trial.alarm is None else EVERY * (trial.alarm // EVERY + 1)


def alarm(values: np.ndarray) -> float:
    stream = series(values)
    return seen_at(Trend(stream, stream, -LIMIT, DELTA))


def naive_alarm(values: np.ndarray) -> bool:
    """Whether a one-sided normal test, made for one look, ever fails at these."""
    count = np.arange(EVERY, len(values) + 1, EVERY)
    mean = values.cumsum()[count - 1] / count
    square = (values**2).cumsum()[count - 1] / count
    error = np.sqrt((square - mean**2) / (count - 1))
    return bool((mean + norm.isf(DELTA) * error < -LIMIT).any())


def ever_misses(values: np.ndarray, truth: float | np.ndarray) -> bool:
    """`truth` is each request's expected change. The interval is for their mean so far."""
    at = np.arange(EVERY, len(values) + 1, EVERY) - 1
    band = series(values).band(DELTA, at)
    so_far = np.broadcast_to(truth, values.shape).cumsum()[at] / (at + 1)
    return bool(((so_far < band.low) | (so_far > band.high)).any())


def budget_alarm(random: np.random.Generator, rows: SampledRows, escalated: float) -> float:
    """Log-normal lengths, and a budget of 40% that a share of 0.34 `escalated` just meets."""
    large = random.lognormal(0, 1, len(rows.time))
    served = large * (0.06 + (random.random(len(large)) < escalated))
    return seen_at(
        bill_share(rows, RequestCosts(served, large, 1.06 * large), 0.4).trend(0.4, DELTA)
    )


def plain_rows(length: int) -> SampledRows:
    samples = [LoggedSample(n, str(n), action="small") for n in range(length)]
    return SampledRows(samples, "large")
