"""Watches one route: opens its gateways' files and logs, has the sample graded, and assesses it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from regime.errors import InputError
from regime.gateway.cache_costs import unpriced_caches
from regime.gateway.reading import Reader
from regime.gateway.settings import Settings
from regime.generation.prompts import RUBRIC
from regime.live.grades import Grades
from regime.live.monitor.assessment import (
    AnyAssessment,
    Assessment,
    certificate,
    most_pressing,
    weakest,
)
from regime.live.monitor.caveats import FileGaps
from regime.live.monitor.document import LogTotals
from regime.live.monitor.grading import grade_what_is_new
from regime.live.monitor.latency import Timeliness
from regime.live.monitor.promise import Promise
from regime.live.monitor.section import SectionFindings, section
from regime.live.monitor.terms import WatchedTerms, watched_terms
from regime.live.period import ALWAYS, Period
from regime.live.traffic import Logs, Traffic, readable_controller
from regime.runtime.endpoints import ModelEntry
from regime.runtime.goal import Constraint, Goal
from regime.selection.request import SelectionRequest

# A window that slides starts a new test on each run, so a year of daily runs share delta.
_SLIDING_RUNS = 365


@dataclass(frozen=True)
class RouteFindings:
    """What a route's log shows. `report.notes.monitor` makes monitor.json from it."""

    route: str
    delta: float
    lead: SectionFindings  # the controller that serves; of several, one that fails
    others: list[SectionFindings]
    log: LogTotals
    idle_controllers: dict[str, Path]  # the files, by id, of those that have served no request
    log_gaps: list[str]  # `Logs.gaps`, which a table of the samples warns of too


@dataclass
class Watch:
    """One route's log within a period, with that route's settings in each gateway's file."""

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
        """Read one route from the logs that these gateways' files name, and from any further `folders`."""
        routes = routes_of(files)
        if route not in routes and (route or len(routes) > 1):
            raise InputError(f"give --route, with one of {', '.join(routes)}")
        gateways = routes[route or next(iter(routes))]
        # With further folders, a file's own log may be on another machine.
        own_logs = [gateway.log for gateway in gateways if not folders or gateway.log.is_dir()]
        reader = Reader(*dict.fromkeys((*own_logs, *folders)))
        against = next((gateway.against for gateway in gateways if gateway.against), None)
        first = gateways[0]
        logs = Logs(reader, period, first.name, against, _better_offsets(gateways), first.models)
        return cls(gateways, period, logs)

    def grade(self, rubric: str = RUBRIC, *, piloted: bool = False) -> list[str]:
        """Have the first grader that a file names grade what is new, and return any warnings.

        A pilot buys its own grades, so its route is left alone unless `piloted` is set.
        """
        for gateway in self.gateways:
            if not gateway.grader or (gateway.pilot and not piloted):
                continue
            grader = gateway.models[gateway.grader]
            if grader.price is None and "max_grading_spend" in gateway.model_fields_set:
                raise InputError(
                    f"max_grading_spend needs the price of {gateway.grader}; [0, 0] is free"
                )
            return grade_what_is_new(self.logs, grader, gateway.max_grading_spend, rubric)
        return []

    def assess(self, asked: SelectionRequest | None = None) -> RouteFindings:
        """Assess every controller in the log. A goal in `asked` is watched in place of each one's own."""
        asked = asked or SelectionRequest.parse()
        deployed = self._deployed_controllers()
        traffic = self.logs.traffic
        if not traffic:
            if not deployed:
                raise self._nothing_to_watch()
            traffic = {next(iter(deployed)): Traffic()}
        newest = next(iter(traffic))
        sections = [
            self._section(name, served, asked, serving=name == newest or name in deployed)
            for name, served in traffic.items()
        ]
        serving = (part for part in sections if part.figures.serving)
        lead = next((part for part in serving if part.figures.status == "fails"), sections[0])
        return RouteFindings(
            route=self.gateways[0].name,
            delta=asked.delta,
            lead=lead,
            others=[part for part in sections if part is not lead],
            log=self._log_totals(sections),
            idle_controllers={name: path for name, path in deployed.items() if name not in traffic},
            log_gaps=list(self.logs.gaps()),
        )

    @property
    def models(self) -> dict[str, ModelEntry]:
        """The models of all the files. Where two have the same key, the first file's stands."""
        models: dict[str, ModelEntry] = {}
        for gateway in reversed(self.gateways):
            models |= gateway.models
        return models

    @property
    def goal(self) -> Goal | None:
        """The pilot's goal; or without a pilot, that of the controller which served last."""
        if pilot := self.gateways[0].pilot:
            return Goal.of(*pilot.limit, pilot.baseline)
        return next((self.promise(name).goal for name in self.logs.traffic), None)

    def promise(self, controller: str) -> Promise:
        """Find what the controller of this id promised, in the log's copy of it or in a gateway's."""
        folder = self.logs.reader.controller_folder(controller)
        paths = [folder / "controller.json"] if folder else []
        paths += [gateway.controller for gateway in self.gateways if gateway.controller]
        return Promise.find(controller, paths)

    @property
    def _controller_files(self) -> list[Path]:
        """The files that gateways serve. Under a pilot, the file is only where it began."""
        unpiloted = (gateway for gateway in self.gateways if not gateway.pilot)
        return [gateway.controller for gateway in unpiloted if gateway.controller]

    def _deployed_controllers(self) -> dict[str, Path]:
        """Map the id of each readable controller among those files to its path."""
        deployed = {}
        for path in self._controller_files:
            if controller := readable_controller(path):
                deployed[controller.id] = path
        return deployed

    def _nothing_to_watch(self) -> InputError:
        problem = f"{self.logs.reader.folders[0]}: holds no request"
        if files := self._controller_files:
            return InputError(f"{problem}, and {files[0]} is no controller")
        return InputError(f"{problem} to {self.gateways[0].name}")

    def _section(
        self, name: str, traffic: Traffic, asked: SelectionRequest, *, serving: bool
    ) -> SectionFindings:
        """Assess the controller of this id on its own traffic."""
        promise = self.promise(name)
        models = self.models
        pilot = self.gateways[0].pilot
        terms = watched_terms(promise, traffic, asked, models, pilot, serving=serving)
        alarms = len(terms.on_average) + len(terms.beyond_the_average)
        if self.period.slides:
            alarms *= _SLIDING_RUNS
        grades = self._grades_for(promise)
        lease = self.gateways[0].lease_seconds if pilot else math.inf
        usage = self.logs.ledger.account(name).usage
        knows_prices = not unpriced_caches(usage, terms.baseline, models)

        def assess(constraint: Constraint) -> Assessment:
            return Assessment(
                traffic,
                grades,
                promise,
                constraint,
                asked.delta,
                alarms,
                lease,
                knows_prices=knows_prices,
            )

        on_average = [assess(constraint) for constraint in terms.on_average]
        overall = weakest(on_average)
        beyond: list[AnyAssessment] = []
        for constraint in terms.beyond_the_average:
            if constraint.seconds:
                beyond.append(Timeliness(traffic, constraint, asked.delta, alarms))
            else:
                beyond.append(assess(constraint))
        deciding = most_pressing([overall, *beyond])
        certified = certificate([*on_average, *beyond], overall, deciding)
        gaps = self._file_gaps(terms)
        return section(name, overall, deciding, certified, self.logs, models, gaps, serving=serving)

    def _file_gaps(self, terms: WatchedTerms) -> FileGaps:
        graders = (gateway.models[gateway.grader] for gateway in self.gateways if gateway.grader)
        unpriced_grader = any(grader.price is None for grader in graders)
        return FileGaps(list(terms.absent_rivals), unpriced_grader)

    def _grades_for(self, promise: Promise) -> Grades:
        """Return the grades as this controller's promise counts them.

        One that promised to count losses alone is held to that, whatever the gateway's file says.
        """
        grades = self.logs.grades
        allowed = bool(grades.against) and _better_offsets(self.gateways) is not False
        return replace(grades, better_offsets=allowed and not promise.counts_losses_alone)

    def _log_totals(self, sections: list[SectionFindings]) -> LogTotals:
        logs = self.logs
        unmatched = logs.grades.feedback.requests - logs.elsewhere
        for traffic in logs.traffic.values():
            unmatched = unmatched.difference(traffic.unsampled, traffic.drawn)
        return LogTotals(
            files=len(logs.reader.files),
            requests=sum(part.figures.requests for part in sections),
            spend=math.fsum(part.figures.spend for part in sections),
            direct_requests=logs.direct,
            direct_spend=logs.direct_spend,
            grading_spend=logs.grading_spend(self.period),
            unmatched_feedback=len(unmatched),
            lost_records=logs.lost,
            damaged_lines=logs.damaged,
        )


def _better_offsets(gateways: Sequence[Settings]) -> bool | None:
    """Return `better_offsets` from the first file that sets it."""
    settings = (gateway.better_offsets for gateway in gateways)
    return next((setting for setting in settings if setting is not None), None)


def routes_of(files: Sequence[Path]) -> dict[str, list[Settings]]:
    """Collect each route's settings from every file that has that route."""
    routes: dict[str, list[Settings]] = {}
    for file in files:
        for name, settings in Settings.load(file).each_route().items():
            routes.setdefault(name, []).append(settings)
    return routes
