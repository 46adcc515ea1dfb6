"""Turns the graded sample into an outcome table, on which a new controller can be selected."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from regime.audit.judging.pairwise_scores import lost_credit, shares_in_words, with_scores
from regime.certification import missing_grades
from regime.errors import InputError
from regime.gateway.conditions import comparing
from regime.gateway.settings import Settings
from regime.importers.assembly import WARNING, assemble
from regime.importers.log import Log, as_text
from regime.live.grades import Grades, SampleGrades
from regime.live.outcomes import Effort, Progress, SampleComparison
from regime.live.period import dated, moment
from regime.live.sample import LoggedSample, Record, signal_columns
from regime.live.traffic import Logs, Traffic
from regime.runtime.conditions import Conditions, Measured
from regime.runtime.controller import Controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.names import CHANNELS, TEXT, split
from regime.table.cells import to_numbers
from regime.table.schema import clean

_SAMPLES_MEASURED = 2000  # for each model's mean tokens
_STRETCH = 100  # samples in a row with every grade, which are too many to have been picked
_FEW_MISSING = 0.005  # a share of ungraded samples that is too small to bias a table
# Advice that names the flags of other imports.
_OTHERS_FLAGS = re.compile(r" \(--no-dollars if not\)| Give --cost or --price\.")


class GradedSample(NamedTuple):
    sample: LoggedSample
    graded: SampleGrades | None  # None unless every action has a grade


def sample_table(
    logs: Logs,
    *,
    models: Mapping[str, ModelEntry] | None = None,
    without: Collection[str] = (),
    partial: bool = False,
) -> tuple[pd.DataFrame, list[str]]:
    """Make a table of the samples whose answers are all graded, and lines that say what was left out.

    A sample holds every action's outcome, whichever controller served it, so all controllers'
    samples are used. `partial` accepts a sample that was graded selectively. Calls that were logged
    at other prices than those of `models` are priced again.
    """
    samples = logs.samples
    if not samples:
        raise InputError(
            "the log has no sampled request in this period. Its other requests show one action each, "
            "and cannot rank actions: set `sample` above 0 in the gateway's file"
        )
    actions = _actions(logs, without)
    baseline = _baseline(logs, actions)
    rows = _fair_rows(samples, actions, baseline, logs.grades, partial=partial)
    kept = {row.sample.id: row for row in rows if row.graded}
    if not kept:
        raise InputError(
            f"none of the {len(rows):,} sampled requests has grades for all of {', '.join(actions)}. "
            "Name a `grader` in the gateway's file, or run `regime label`"
        )
    warnings = [*_check_selection(rows, actions, partial), *logs.gaps()]
    warnings += _caveats(list(kept.values()), actions, baseline, models or {})

    cells = [
        _cells(record, kept[record["id"]], actions, baseline, models or {})
        for record in logs.records(kept)
    ]
    frame = pd.DataFrame(cells).set_index("id")
    if not frame["group"].duplicated().any():
        frame = frame.drop(columns="group")
    frame, unpriced = _priced(frame, actions)
    shares = []
    if against := logs.grades.against:
        better_offsets = _better_offsets(logs, actions)
        if better_offsets:
            shares = list(shares_in_words(frame, against))
            warnings += lost_credit(frame)
        frame = with_scores(frame, better_offsets=better_offsets)
    table, remarks = _assembled(frame, actions)
    counts = _counts(rows, actions, unpriced, set_aside=len(samples) - len(rows))
    return table, [*counts, *shares, *remarks, *(WARNING + line for line in warnings)]


def _fair_rows(
    samples: list[LoggedSample],
    actions: list[str],
    baseline: str | None,
    grades: Grades,
    *,
    partial: bool,
) -> list[GradedSample]:
    """Pair each sample with its grades, leaving out samples and grades that would bias the table.

    A pilot's sample is left out unless it was ordered to run every action.
    """
    rows = [
        GradedSample(sample, _graded(sample, actions, baseline, grades))
        for sample in samples
        if not sample.ordered or set(actions) <= set(sample.ordered)
    ]
    if any(row.sample.ordered for row in rows):  # by a pilot
        return rows if partial else _unbroken(rows)
    fair = grades.without_head_start(samples, [row.graded for row in rows])
    return list(map(GradedSample, samples, fair))


def _assembled(frame: pd.DataFrame, actions: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """Make the table as any other import does, and add the signals. Returns the remarks that apply, too."""
    outcomes = [
        Log(action, _outcomes(frame, action), dollars=True, source="the log") for action in actions
    ]
    table, remarks = assemble(outcomes, {}, {})
    signals = frame.filter([name for name in frame if name not in table]).dropna(axis=1, how="all")
    table = clean(table.join(_words_as_levels(signals), on="id"))
    recounts = tuple(f"{action}: " for action in actions)  # `_counts` says those better
    remarks = [_OTHERS_FLAGS.sub("", line) for line in remarks if not line.startswith(recounts)]
    return table, remarks


def conditions(
    logs: Logs, gateway: Settings | None = None, without: Collection[str] = ()
) -> Conditions:
    """Describe how the table's samples were made and graded, so that a gateway can do the same.

    The models come from the `gateway`'s settings if given, and else from the newest controller.
    """
    against = logs.grades.against
    actions = _actions(logs, without)
    better_offsets = _better_offsets(logs, actions)
    baseline = _baseline(logs, actions)
    graded = (_graded(sample, actions, baseline, logs.grades) for sample in logs.samples)
    graded_by, grader = logs.grades.origin(graded)
    newest, controller = _newest_sampled(logs)
    served = controller.file.conditions if controller else Conditions()
    if gateway is None:
        # The log's costs may be at other prices than the controller's study had.
        unpriced = {action: model.unpriced() for action, model in served.models.items()}
        grading: dict[str, object] = {"against": against, "better_offsets": better_offsets}
        grading |= {"graded_by": graded_by, "grader": grader, "judge": None}
        return served.model_copy(update={"models": unpriced, "cut_short": {}, **grading})
    ordered = [sample for sample in logs.samples if sample.ordered][:_SAMPLES_MEASURED]
    measured = ordered or list(newest.samples.values())[-_SAMPLES_MEASURED:]
    scorer, choices = comparing(served, gateway)
    return Conditions(
        by_regime=True,
        models=_measured_models(gateway, measured),
        request=served.request,
        scorer=scorer,
        choices=choices,
        baseline=gateway.against or served.baseline,
        against=against,
        better_offsets=better_offsets,
        graded_by=graded_by,
        grader=grader,
    )


def _measured_models(gateway: Settings, samples: list[LoggedSample]) -> dict[str, Measured]:
    """Describe each of the gateway's models that these samples called, with its mean tokens."""
    calls = pd.DataFrame(call for sample in samples for call in sample.calls)
    tokens = calls[["input_tokens", "output_tokens"]].astype(float).groupby(calls["model"]).mean()
    return {
        action: Measured(
            **entry.model_dump(include={"name", "revision", "options", "price"}),
            tokens=None if tokens.loc[action].hasnans else tokens.loc[action].round(3).tolist(),
        )
        for action, entry in gateway.models.items()
        if action in tokens.index
    }


def _better_offsets(logs: Logs, actions: list[str]) -> bool:
    """Whether the table lets an answer that beats the reference's offset one that is worse.

    That is done by lowering the reference's score, so the reference must be one of the actions.
    """
    return logs.grades.better_offsets and logs.grades.against in actions


def _newest_sampled(logs: Logs) -> tuple[Traffic, Controller | None]:
    """Return the traffic of the newest controller that has samples, and that controller if it was kept."""
    name = next(name for name, traffic in logs.traffic.items() if traffic.samples)
    return logs.traffic[name], logs.controller(name)


def _baseline(logs: Logs, actions: list[str]) -> str | None:
    """Return the baseline of the newest controller that has samples, if it is among `actions`."""
    _, controller = _newest_sampled(logs)
    goal = controller.goal if controller else None
    return goal.baseline if goal and goal.baseline in actions else None


def _actions(logs: Logs, without: Collection[str]) -> list[str]:
    """List the actions of the newest controller that has samples, the cheapest first.

    A fallback that is not among its actions is never sampled, so it has no column.
    """
    newest, controller = _newest_sampled(logs)
    samples = list(newest.samples.values())
    if any(sample.ordered for sample in samples):  # a pilot runs every model only while it learns
        samples = [sample for sample in logs.samples if sample.ordered]
        controller = None
    cost: dict[str, float] = defaultdict(float)
    for sample in samples:
        for action, call in sample.answers.items():
            if not controller or action in controller.actions:
                cost[action] += call.cost if call.cost > 0 else 0
    if unknown := set(without) - set(cost):
        raise InputError(
            f"no action is named {', '.join(sorted(unknown))}; they are {', '.join(cost)}"
        )
    if not set(cost) - set(without):
        raise InputError("there is no action that is not left out")
    cheapest_first = sorted(cost, key=lambda action: (cost[action], action))
    return [action for action in cheapest_first if action not in without]


def _graded(
    sample: LoggedSample, actions: list[str], baseline: str | None, grades: Grades
) -> SampleGrades | None:
    """Give a sample's grade for every action, or None if it cannot be a row.

    Where the baseline answered, a model that failed or could not be graded keeps its row, as in a
    pilot.
    """
    if whole := grades.of(sample, actions):
        return whole
    if not (baseline and all(map(sample.call_to, actions))):
        return None
    comparison = SampleComparison(sample, baseline)
    if not comparison.comparable:
        return None
    answered = [action for action in actions if sample.has(action)]
    graded = grades.of(sample, answered)
    if not graded:
        if comparison.progress(actions, grades) is not Progress.UNGRADABLE:
            return None
        graded = comparison.correct(actions, grades)
    correct = {action: graded.correct.get(action, 0.0) for action in actions}
    handed_over = (action for action in actions if not sample.has(action))
    correct |= {
        action: correct[baseline] for action in handed_over if comparison.hands_over(action)
    }
    return SampleGrades(graded.source, correct)


def _unbroken(rows: list[GradedSample]) -> list[GradedSample]:
    """Keep the long stretches in which every sample has all its grades.

    While a pilot tests, it grades only the answers that it needs, so other graded rows are no fair
    sample. All the rows are kept if nearly all are graded, or if no stretch is long enough.
    """
    runs = [list(run) for graded, run in groupby(rows, lambda row: bool(row.graded)) if graded]
    kept = [row for run in runs if len(run) >= _STRETCH for row in run]
    nearly_all_graded = sum(map(len, runs)) > (1 - _FEW_MISSING) * len(rows)
    return rows if nearly_all_graded or not kept else kept


def _check_selection(rows: list[GradedSample], actions: list[str], partial: bool) -> list[str]:
    """Refuse a sample that was graded selectively, unless `partial`. Returns any warnings."""
    samples = [row.sample for row in rows]
    known = np.array([row.graded is not None for row in rows])
    kinds = [
        (sample.action, sum(sample.agree(sample.action, action) for action in actions))
        for sample in samples
    ]
    served = [
        graded.correct.get(sample.action, 0.0) if graded else math.nan for sample, graded in rows
    ]
    by_feedback = np.array([bool(graded and graded.source == "feedback") for _, graded in rows])
    sessions = pd.factorize(np.array([sample.session or sample.id for sample in samples], "O"))[0]
    share = known[missing_grades.span(known)].mean()
    depends = missing_grades.depends(known, pd.factorize(pd.Series(kinds, dtype="O"))[0], sessions)
    if depends or missing_grades.one_sided(np.array(served), by_feedback):
        bias = (
            f"the sample is graded selectively: {share:.0%} of it has grades for all of "
            f"{', '.join(actions)}, and which part depends on the answers. A verdict on it would not "
            "hold for all requests."
        )
        if not partial:
            raise InputError(bias, "To study the graded part alone, add --partial.")
        return [bias]
    if share < missing_grades.PARTIAL:
        return [
            f"only {share:.0%} of the sample is graded; its answers must have had no say in which."
        ]
    return []


def _caveats(
    kept: list[GradedSample],
    actions: list[str],
    baseline: str | None,
    models: Mapping[str, ModelEntry],
) -> Iterator[str]:
    """Warn of rows whose grades or costs were assumed, and not observed."""
    samples = [row.sample for row in kept]
    sources = Counter(row.graded.source for row in kept if row.graded)
    if sources["equal answers"]:
        yield (
            f"on {sources['equal answers']:,} rows all answers were equal, so the pilot bought no grade. They "
            "count as right: changes in accuracy are exact, and accuracies themselves may be too high."
        )
    if sources["missing"]:
        yield (
            f"on {sources['missing']:,} rows the grader could not grade an answer. It counts as wrong, or "
            f"as right if it is {baseline}'s."
        )
    if failed := sum(not all(map(sample.has, actions)) for sample in samples):
        yield (
            f"on {failed:,} rows a model gave no answer. It has {baseline}'s grade and pays for both calls, "
            "as in a gateway; a stream that broke off counts as wrong."
        )

    def is_repriced(sample: LoggedSample) -> bool:
        priced = (call for call in sample.calls if call.model in models)
        today = ((call.cost_today(models[call.model]), call.cost) for call in priced)
        return any(now != logged and not math.isnan(now) for now, logged in today)

    if repriced := sum(map(is_repriced, samples)):
        yield f"{repriced:,} requests were logged at other prices, and are priced at today's."
    if len({sample.rate for sample in samples}) > 1:
        yield "`sample` was not always the same, so some traffic has more rows than its share."


def _counts(
    rows: list[GradedSample], actions: list[str], unpriced: int, set_aside: int
) -> Iterator[str]:
    """Say when the rows were sampled, who graded them, and how many were left out."""
    times = [row.sample.time for row in rows if row.graded]
    sources = Counter(row.graded.source for row in rows if row.graded)
    left_out = [row.sample for row in rows if not row.graded]
    unanswered = sum(not all(map(sample.has, actions)) for sample in left_out)
    yield (
        f"Sampled from {dated(moment(times[0]))} to {dated(moment(times[-1]))}. Grades: "
        f"{', '.join(f'{count:,} from {source}' for source, count in sources.items())}."
    )
    yield (
        f"Of {len(rows):,} sampled requests, {unanswered:,} lack an answer, "
        f"{len(left_out) - unanswered:,} lack a grade and {unpriced:,} lack a cost."
    )
    if set_aside:
        yield f"{set_aside:,} more are left out: the pilot ran or graded only some models there."


def _cells(
    record: Record,
    row: GradedSample,
    actions: list[str],
    baseline: str | None,
    models: Mapping[str, ModelEntry],
) -> dict[str, Any]:
    """Make one row of the table."""
    sample, graded = row
    assert graded
    cells: dict[str, Any] = {"id": sample.id, "group": sample.session or sample.id}
    cells |= signal_columns(record, actions)
    texts = {call["action"]: call.get("answer") for call in record["calls"]}
    for action in actions:
        if call := sample.answers.get(action):
            effort = Effort(call.cost_today(models.get(action)), call.seconds)
        else:
            assert baseline
            effort = SampleComparison(sample, baseline).effort(action, models)
        cells |= {
            f"{action}.correct": graded.correct[action],
            f"{action}.cost": effort.dollars,
            f"{action}.seconds": effort.seconds,
            f"{action}.answer": as_text(texts[action]),
        }
    return cells


def _words_as_levels(signals: pd.DataFrame) -> pd.DataFrame:
    """Make a category of each caller's signal that has any value which is not a number.

    Other imports ask the user to mend such a value, but a log cannot be corrected.
    """
    callers = [name for name in signals if split(name)[0] in CHANNELS and name != TEXT]
    worded = [name for name in callers if len(to_numbers(signals[name])[1])]
    return signals.astype(dict.fromkeys(worded, "category"))


def _priced(frame: pd.DataFrame, actions: list[str]) -> tuple[pd.DataFrame, int]:
    """Drop the rows that lack a cost, and return the rest with the number dropped.

    Raises InputError if some actions have costs and others have none at all.
    """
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
    """Pick one action's grades and costs, and any groups, under the names that `assemble` takes."""
    fields = {f"{action}.{field}": field for field in ("correct", "cost")}
    return frame.filter(["group", *fields]).rename(columns=fields)
