"""The graded sample as an outcome table, on which a new controller can be selected."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import groupby, permutations, product
from typing import Any

import numpy as np
import pandas as pd

from regime.errors import InputError
from regime.gateway.conditions import comparing
from regime.gateway.settings import Settings
from regime.importers.assembly import WARNING, assemble
from regime.importers.log import Log, as_text
from regime.monitor import selective
from regime.monitor.document import dated, moment
from regime.monitor.grades import Graded, Grades
from regime.monitor.promise import readable
from regime.monitor.traffic import Logs, Record, Sample, Traffic
from regime.monitor.watch import gaps
from regime.runtime.conditions import Conditions, Measured
from regime.runtime.controller import Controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.names import CHANNELS, TEXT, match_key, sources_of, split
from regime.runtime.signals import PAIR_SIGNALS
from regime.table.cells import to_numbers
from regime.table.schema import clean

_CALLS_MEASURED = 2000
_STRETCH, _FEW_MISSING = 100, 0.005
# Advice that names the flags of other imports.
_OTHERS_FLAGS = re.compile(r" \(--no-dollars if not\)| Give --cost or --price\.")


def sample_table(
    logs: Logs,
    grades: Grades,
    *,
    models: Mapping[str, ModelEntry] | None = None,
    without: Collection[str] = (),
    partial: bool = False,
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each sampled request whose answers are all graded, and what was left out.

    A sample holds every action's outcome, whichever controller served it, so all controllers'
    samples are used. `partial` accepts a sample that was graded selectively. Calls
    that were logged at other prices than those of `models` are priced again.
    """
    samples = logs.samples
    if not samples:
        raise InputError(
            "the log has no sampled request in this period. Its other requests show one action each, "
            "and cannot rank actions: set `sample` above 0 in the gateway's file"
        )
    actions = _actions(logs, without)
    samples = [own for own in samples if not own.ordered or set(actions) <= set(own.ordered)]
    graded = [grades.of(sample, actions) for sample in samples]
    if not partial and any(own.ordered for own in samples):
        samples, graded = _unbroken(samples, graded)
    set_aside = len(logs.samples) - len(samples)
    kept = {sample.id: own for sample, own in zip(samples, graded, strict=True) if own}
    if not kept:
        raise InputError(
            f"none of the {len(samples):,} sampled requests has grades for all of {', '.join(actions)}. "
            "Name a `grader` in the gateway's file, or run `regime label`"
        )
    warnings = [*_check_selection(samples, graded, actions, partial), *gaps(logs)]

    if equal := sum(own.source == "equal answers" for own in kept.values()):
        warnings.append(
            f"on {equal:,} rows all answers were equal, so the pilot bought no grade. They count as right: "
            "changes in accuracy are exact, and accuracies themselves may be too high."
        )
    rows, repriced = [], 0
    for record in logs.records(kept):
        calls = [
            at_todays_price(call, (models or {}).get(call["action"])) for call in record["calls"]
        ]
        repriced += calls != record["calls"]
        rows.append(_row({**record, "calls": calls}, kept[record["id"]], actions))
    if repriced:
        warnings.append(
            f"{repriced:,} requests were logged at other prices, and are priced at today's."
        )
    frame = pd.DataFrame(rows).set_index("id").loc[list(kept)]
    frame = frame.drop(columns=[] if frame["group"].duplicated().any() else ["group"])
    frame, unpriced = _priced(_either_order(frame, actions), actions)
    outcomes = [
        Log(action, _outcomes(frame, action), dollars=True, source="the log") for action in actions
    ]
    table, said = assemble(outcomes, {}, {})
    signals = frame.filter([name for name in frame if name not in table]).dropna(axis=1, how="all")
    table = clean(table.join(_words_as_levels(signals), on="id"))

    times = [sample.time for sample in samples if sample.id in kept]
    sources = Counter(own.source for own in kept.values())
    lacking = sum(not all(map(sample.has, actions)) for sample in samples)
    counted = [
        f"Sampled from {dated(moment(times[0]))} to {dated(moment(times[-1]))}. Grades: "
        f"{', '.join(f'{count:,} from {source}' for source, count in sources.items())}.",
        f"Of {len(samples):,} sampled requests, {lacking:,} lack an answer, "
        f"{len(samples) - len(kept) - lacking:,} lack a grade and {unpriced:,} lack a cost.",
    ]
    if set_aside:
        counted.append(
            f"{set_aside:,} more are left out: the pilot ran or graded only some models there."
        )
    if len({sample.rate for sample in samples if sample.id in kept}) > 1:
        warnings.append(
            "`sample` was not always the same, so some traffic has more rows than its share."
        )
    recounts = tuple(f"{action}: " for action in actions)
    said = [_OTHERS_FLAGS.sub("", line) for line in said if not line.startswith(recounts)]
    return table, [*counted, *said, *(WARNING + line for line in warnings)]


def conditions(logs: Logs, gateway: Settings | None = None) -> Conditions:
    """Those of the newest samples, which the next controller must be served under too."""
    newest, controller = _newest_sampled(logs)
    served = controller.file.conditions if controller else Conditions()
    if gateway is None:
        # The log's costs may be at other prices than the controller's study had.
        unpriced = {a: own.unpriced() for a, own in served.models.items()}
        return served.model_copy(update={"models": unpriced, "cut_short": {}})
    ordered = [own.id for own in logs.samples if own.ordered][:_CALLS_MEASURED]
    records = logs.records(ordered or list(newest.samples)[-_CALLS_MEASURED:])
    calls = pd.DataFrame(call for record in records for call in record["calls"])
    tokens = calls[["input_tokens", "output_tokens"]].astype(float).groupby(calls["action"]).mean()
    models = {
        action: Measured(
            **entry.model_dump(include={"name", "revision", "options", "price"}),
            tokens=None if tokens.loc[action].hasnans else tokens.loc[action].round(3).tolist(),
        )
        for action, entry in gateway.models.items()
        if action in tokens.index
    }
    scorer, choices = comparing(served, gateway)
    return Conditions(
        by_regime=True,
        models=models,
        request=served.request,
        scorer=scorer,
        choices=choices,
        baseline=gateway.against or served.baseline,
        against=gateway.against or served.against,
    )


def _newest_sampled(logs: Logs) -> tuple[Traffic, Controller | None]:
    """The traffic of the newest controller that has samples, and that controller if it was kept."""
    name, newest = next(pair for pair in logs.traffic.items() if pair[1].samples)
    kept = logs.reader.controller_folder(name)
    return newest, readable(kept / "controller.json") if kept else None


def _actions(logs: Logs, without: Collection[str]) -> list[str]:
    """Those of the newest controller that has samples, the cheapest first.

    A fallback that is not among its actions is never sampled, so it has no column.
    """
    newest, controller = _newest_sampled(logs)
    cost: dict[str, float] = defaultdict(float)
    samples = list(newest.samples.values())
    if any(own.ordered for own in samples):  # a pilot runs every model only while it learns
        samples, controller = [own for own in logs.samples if own.ordered], None
    for sample in samples:
        for action, paid in zip(sample.answered, sample.costs, strict=True):
            if not controller or action in controller.actions:
                cost[action] += paid if paid > 0 else 0
    if unknown := set(without) - set(cost):
        raise InputError(
            f"no action is named {', '.join(sorted(unknown))}; they are {', '.join(cost)}"
        )
    if not set(cost) - set(without):
        raise InputError("there is no action that is not left out")
    return [action for action in sorted(cost, key=lambda a: (cost[a], a)) if action not in without]


def _unbroken(
    samples: list[Sample], graded: list[Graded | None]
) -> tuple[list[Sample], list[Graded | None]]:
    """A pilot that tests grades only what it needs. Long stretches with every grade are fair samples."""
    runs = [
        list(run)
        for known, run in groupby(range(len(graded)), lambda at: bool(graded[at]))
        if known
    ]
    kept = [at for run in runs if len(run) >= _STRETCH for at in run]
    if not kept or sum(map(len, runs)) > (1 - _FEW_MISSING) * len(samples):
        return samples, graded
    return [samples[at] for at in kept], [graded[at] for at in kept]


def _check_selection(
    samples: list[Sample], graded: list[Graded | None], actions: list[str], partial: bool
) -> list[str]:
    known = np.array([own is not None for own in graded])
    kinds = pd.Series([(sample.action, len(sample.agreeing)) for sample in samples], dtype="O")
    served = [
        own.correct.get(sample.action, 0.0) if own else math.nan
        for sample, own in zip(samples, graded, strict=True)
    ]
    offered = np.array([bool(own and own.source == "feedback") for own in graded])
    sessions = pd.factorize(np.array([sample.session or sample.id for sample in samples], "O"))[0]
    share = known[selective.span(known)].mean()
    if selective.depends(known, pd.factorize(kinds)[0], sessions) or selective.one_sided(
        np.array(served), offered
    ):
        bias = (
            f"the sample is graded selectively: {share:.0%} of it has grades for all of "
            f"{', '.join(actions)}, and which part depends on the answers. A verdict on it would not "
            "hold for all requests."
        )
        if not partial:
            raise InputError(bias, "To study the graded part alone, add --partial.")
        return [bias]
    if share < selective.PARTIAL:
        return [
            f"only {share:.0%} of the sample is graded; its answers must have had no say in which."
        ]
    return []


def at_todays_price(call: Record, model: ModelEntry | None) -> Record:
    read, written = call["input_tokens"], call["output_tokens"]
    if not (model and model.price) or read is None or written is None:
        return call
    usage = {"prompt_tokens": read, "completion_tokens": written}
    if (was := call.get("price")) and call["cost"]:  # in proportion, which keeps a cache's discount
        before, now = (read * price[0] + written * price[1] for price in (was, model.price))
        return {**call, "cost": call["cost"] * now / before} if before and before != now else call
    # An earlier release logged no price, nor what was cached. Any cost that today's price allows stands.
    least = model.cost(usage | {"prompt_tokens_details": {"cached_tokens": read}})
    allowed = (
        call["cost"] is not None and least * 0.999 <= call["cost"] <= model.cost(usage) * 1.001
    )
    return call if allowed else {**call, "cost": model.cost(usage)}


def _row(record: Record, graded: Graded, actions: list[str]) -> dict[str, Any]:
    row = {"id": record["id"], "group": record["session"] or record["id"]}
    for name, value in record["signals"].items():
        if split(match_key(name))[0] in CHANNELS:  # callers spell their own signals as they like
            name = match_key(name)
        if set(sources_of(name, actions)) <= set(actions):
            row[name] = as_text(value) if name == TEXT else value
    for call in record["calls"]:
        if (action := call["action"]) in actions and not call["error"]:
            row[f"{action}.correct"] = graded.correct[action]
            row[f"{action}.cost"] = math.nan if call["cost"] is None else call["cost"]
            row[f"{action}.seconds"] = float(call["seconds"])
            row[f"{action}.answer"] = as_text(call.get("answer"))
    return row


def _words_as_levels(signals: pd.DataFrame) -> pd.DataFrame:
    """A log cannot be corrected, so a caller's word among numbers makes its signal a category."""
    given = [name for name in signals if split(name)[0] in CHANNELS and name != TEXT]
    worded = [name for name in given if len(to_numbers(signals[name])[1])]
    return signals.astype(dict.fromkeys(worded, "category"))


def _either_order(frame: pd.DataFrame, actions: list[str]) -> pd.DataFrame:
    """One controller may have logged `a+b.agree`, and the next `b+a.agree`."""
    for (one, other), field in product(permutations(actions, 2), PAIR_SIGNALS):
        name, mirrored = f"{one}+{other}.{field}", f"{other}+{one}.{field}"
        if name in frame and mirrored in frame:
            frame = frame.assign(**{name: frame[name].fillna(frame[mirrored])})
    return frame


def _priced(frame: pd.DataFrame, actions: list[str]) -> tuple[pd.DataFrame, int]:
    """Without the rows where a model that has a price gave no token counts, and how many they are."""
    costs = frame[[f"{action}.cost" for action in actions]]
    priced = costs.dropna(axis="columns", how="all")
    if 0 < len(priced.columns) < len(actions):
        free = [name.removesuffix(".cost") for name in costs if name not in priced]
        raise InputError(
            f"the log has no costs for {', '.join(free)}, and has for other models. Give each a `price` "
            "in the gateway's file, [0, 0] if it is free; or leave it out with --without"
        )
    whole = priced.notna().all(axis="columns")
    return frame[whole], int((~whole).sum())


def _outcomes(frame: pd.DataFrame, action: str) -> pd.DataFrame:
    fields = {f"{action}.{field}": field for field in ("correct", "cost")}
    return frame.filter(["group", *fields]).rename(columns=fields)
