"""Gateways' files and logs, to monitor.json."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from regime.errors import InputError
from regime.gateway.cache_costs import unpriced_caches
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.live.grades import Grades
from regime.live.period import ALWAYS, Period
from regime.live.traffic import Logs, Traffic, readable
from regime.llm.prompts import RUBRIC
from regime.monitor.assessment import Assessment, Watching, certificate, weakest
from regime.monitor.document import LogFigures, MonitorFile, Section
from regime.monitor.grading import grade_what_is_new
from regime.monitor.latency import Timeliness
from regime.monitor.promise import Promise
from regime.monitor.section import section
from regime.runtime.certificate import worst
from regime.runtime.endpoints import ModelEntry
from regime.runtime.goal import Goal
from regime.runtime.names import ABSTAIN, match_key
from regime.selection.request import Request

_DAYS = 365


@dataclass
class Watch:
    gateways: list[Settings]
    period: Period
    logs: Logs

    @classmethod
    def open(
        cls,
        files: Sequence[Path],
        folders: Sequence[Path] = (),
        period: Period = ALWAYS,
        route: str | None = None,
    ) -> "Watch":
        """One route, in the logs that these gateways' files name and those in any further `folders`."""
        routes = routes_of(files)
        if route not in routes and (route or len(routes) > 1):
            raise InputError(f"give --route, with one of {', '.join(routes)}")
        gateways = routes[route or next(iter(routes))]
        named = [own.log for own in gateways if not folders or own.log.is_dir()]
        reader = Reader(*dict.fromkeys((*named, *folders)))
        against = next((own.against for own in gateways if own.against), None)
        first = gateways[0]
        logs = Logs(reader, period, first.name, against, _better_offsets(gateways), first.models)
        return cls(gateways, period, logs)

    def grade(self, rubric: str = RUBRIC, *, piloted: bool = False) -> list[str]:
        """With the first grader that a file names. A pilot buys its own grades, unless `piloted`. Returns warnings."""
        for own in self.gateways:
            if own.grader and (piloted or not own.pilot):
                model, cap = own.models[own.grader], own.max_grading_spend
                if model.price is None and "max_grading_spend" in own.model_fields_set:
                    raise InputError(
                        f"max_grading_spend needs the price of {own.grader}; [0, 0] is free"
                    )
                return grade_what_is_new(self.logs, model, cap, rubric)
        return []

    def report(self, asked: Request | None = None, warnings: Sequence[str] = ()) -> MonitorFile:
        """A goal in `asked` is watched in place of each controller's own."""
        asked, traffic = asked or Request.parse(), dict(self.logs.traffic)
        files = [own.controller for own in self.gateways if own.controller and not own.pilot]
        named = {controller.id: path for path in files if (controller := readable(path))}
        if not (traffic or named):
            raise InputError(
                f"{self.logs.reader.folders[0]}: holds no request"
                + (
                    f", and {files[0]} is no controller"
                    if files
                    else f" to {self.gateways[0].name}"
                )
            )
        traffic = traffic or {next(iter(named)): Traffic()}
        newest = next(iter(traffic))
        sections = [
            self._section(name, own, asked, serving=name == newest or name in named)
            for name, own in traffic.items()
        ]
        lead = next((own for own in sections if own.serving and own.status == "fails"), sections[0])
        idle = [
            f"{path} holds the controller {name}, which has served no request yet."
            for name, path in named.items()
            if name not in traffic
        ]
        return MonitorFile(
            **dict(lead),
            route=self.gateways[0].name,
            delta=asked.delta,
            others=[own for own in sections if own is not lead],
            log=self._figures(sections, [*warnings, *idle]),
        )

    @property
    def models(self) -> dict[str, ModelEntry]:
        return {key: entry for own in self.gateways[::-1] for key, entry in own.models.items()}

    @property
    def goal(self) -> Goal | None:
        """That of the controller which served last."""
        if pilot := self.gateways[0].pilot:  # its baseline's own is to lose nothing
            return Goal.of(*pilot.limit, pilot.baseline)
        return next((self.promise(name).goal for name in self.logs.traffic), None)

    def promise(self, controller: str) -> Promise:
        kept = self.logs.reader.controller_folder(controller)
        paths = [kept / "controller.json"] if kept else []
        return Promise.find(
            controller, paths + [own.controller for own in self.gateways if own.controller]
        )

    def _section(self, name: str, traffic: Traffic, asked: Request, serving: bool) -> Section:
        promise = self.promise(name)
        models = self.models
        actions = list(promise.controller.actions if promise.controller else models)
        # A gateway needs no model for an action that the controller never takes.
        at_hand = {ABSTAIN, *models}.union(*(sample.answers for sample in traffic.samples.values()))
        beaten = [action for action in (promise.baseline, *promise.other_rivals) if action]
        baseline = max(
            (action for action in actions[::-1] if action in models),
            key=lambda action: sum((models[action].price or ())[:2]),
            default=actions[-1],
        )
        if promise.baseline and (promise.goal or promise.baseline in at_hand):
            baseline = promise.baseline
        if asked.baseline:
            wanted = [
                action for action in actions if match_key(action) == match_key(asked.baseline)
            ]
            if serving and not wanted:
                raise InputError(
                    f"baseline {asked.baseline!r}: the actions are {', '.join(actions)}"
                )
            baseline = wanted[0] if wanted else baseline
        goal, more = promise.goal, promise.goal.beyond_the_average if promise.goal else ()
        pilot = self.gateways[0].pilot
        if pilot and traffic.piloted and pilot.budget is None and promise.always_takes(baseline):
            goal = Goal.of(*pilot.limit, pilot.baseline)  # the baseline's own is to lose nothing
        if goal and baseline != goal.baseline:
            goal = Goal.of(goal.kind, goal.limit, baseline)
        if asked.limit:
            goal = Goal.of(*asked.limit, baseline)
        beaten = [] if goal or asked.baseline else beaten
        rivals = [baseline, *(own for own in beaten if own in at_hand and own != baseline)]
        constraints = [own for own in (goal or Goal.beating(rivals)).constraints if own not in more]
        # A window that slides starts a new test on each run, so a year of daily ones share delta.
        alarms = (len(constraints) + len(more)) * (_DAYS if self.period.slides else 1)
        grades = self._grades_for(promise)
        lease = self.gateways[0].lease_seconds if pilot else math.inf
        priced = not unpriced_caches(self.logs.ledger.account(name).usage, baseline, models)
        assessments = [
            Assessment(
                traffic,
                grades,
                promise,
                constraint,
                asked.delta,
                alarms,
                lease,
                knows_prices=priced,
            )
            for constraint in constraints
        ]
        deciding = weakest(assessments)
        if absent := [action for action in beaten if action not in at_hand]:
            deciding.notes.append(
                f"Its gain over {', '.join(absent)} is not watched, for want of an entry in `models`."
            )
        if any(own.grader and own.models[own.grader].price is None for own in self.gateways):
            deciding.notes.append("The grader has no price, so its cost is in no figure.")
        others: list[Watching] = [
            Timeliness(traffic, own, asked.delta, alarms)
            if own.seconds
            else Assessment(traffic, grades, promise, own, asked.delta, alarms, lease)
            for own in more
        ]
        status = worst(own.status for own in (deciding, *others))
        alike = [own for own in (deciding, *others) if own.status == status]
        weak = next((own for own in alike if own.fall), alike[0])
        found = certificate([*assessments, *others], deciding, weak)
        return section(name, traffic, deciding, weak, found, self.logs, models, serving)

    def _grades_for(self, promise: Promise) -> Grades:
        """A controller that promised to count losses alone is held to that, whatever the file says."""
        grades = self.logs.grades
        allowed = bool(grades.against) and _better_offsets(self.gateways) is not False
        return replace(grades, better_offsets=allowed and not promise.counts_losses_alone)

    def _figures(self, sections: list[Section], warnings: list[str]) -> LogFigures:
        logs = self.logs
        unmatched = logs.grades.feedback.requests - logs.elsewhere
        for own in logs.traffic.values():
            unmatched = unmatched.difference(own.unsampled, own.drawn)
        return LogFigures(
            files=len(logs.reader.files),
            requests=sum(own.requests for own in sections),
            spend=math.fsum(own.spend for own in sections),
            direct_requests=logs.direct,
            direct_spend=logs.direct_spend,
            grading_spend=logs.grading_spend(self.period),
            unmatched_feedback=len(unmatched),
            lost_records=logs.lost,
            damaged_lines=logs.damaged,
            warnings=[*warnings, *logs.gaps()],
        )


def _better_offsets(gateways: Sequence[Settings]) -> bool | None:
    """As the first file that says so has it."""
    settings = (gateway.better_offsets for gateway in gateways)
    return next((setting for setting in settings if setting is not None), None)


def routes_of(files: Sequence[Path]) -> dict[str, list[Settings]]:
    """Each route's settings, in every file that has it."""
    found: dict[str, list[Settings]] = {}
    for file in files:
        for name, own in Settings.load(file).each_route().items():
            found.setdefault(name, []).append(own)
    return found
