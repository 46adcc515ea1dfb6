"""One look at a route: read what is new in the log, grade it, let the pilot decide, and tell the gateways.

Everything is saved before the gateways are told, and a save is one atomic file. So a pilot that is
killed does that look again, with the same rows and grades.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from regime import formats, storage
from regime.errors import InputError
from regime.gateway import allowance
from regime.gateway.log import CONTROLLERS
from regime.gateway.orders import Orders, baseline_controller, folder_of, starting_controller
from regime.gateway.reading import Reader
from regime.gateway.settings import ROUTED, Settings
from regime.monitor.grades import Grades
from regime.monitor.traffic import Record
from regime.pilot import grading, words
from regime.pilot.books import Books, Served
from regime.pilot.life import Life
from regime.pilot.memory import Memory
from regime.pilot.rows import Samples
from regime.pilot.sampled import Drawn, as_samples, fill, named
from regime.pilot.status import RouteStatus
from regime.pilot.tail import Place, Tail
from regime.pilot.trial import Ladder
from regime.runtime.certificate import Range
from regime.runtime.controller import Controller

_PASSED_OVER = 100  # later samples that have their grades, after which one that has none never will
_BILLED = 300  # requests, from which a bill is what callers paid, and not what the test foresaw
_FAILING = 10  # requests in a row
_BACKLOG = 3000  # samples without grades, at which even watching stops
_PATIENCE = 3600  # seconds for which feedback waits for its sample


class Saved(BaseModel):
    format: int = formats.PILOT
    memory: Memory = Memory()
    books: Books = Books()
    offsets: dict[str, int] = {}
    waiting: dict[str, Place] = {}  # samples that have not been taken in, the oldest first
    expected: dict[str, float] = {}  # requests that were drawn, whose sample has not come
    feedback: dict[
        str, dict[str, tuple[float, float]]
    ] = {}  # on those two; "" is the served answer
    by_grader: dict[str, float | None] = {}  # for the waiting ones
    gathered: dict[str, tuple[Place, dict[str, float]]] = {}  # the learning rows, with their grades
    last_batch: str = ""  # of the grader's
    a_grade: float = 0  # dollars, in that batch
    ledger: dict[str, float] = {}
    for_samples: float = 0.5
    counts: Counter[str] = Counter()


class Look:
    def __init__(self, route: Settings, rubric: str) -> None:
        self.route, self.asked, self._rubric = route, route.asked, rubric
        self._folder, self._baseline = folder_of(route), baseline_controller(route)
        self.saved = saved = saved_for(route)
        memory, ladder, controller = saved.memory, None, None
        if memory.tally:
            ladder = Ladder.model_validate(
                storage.read_json(self._ladder(memory.ladders), formats.PILOT)
            )
        if memory.serving:
            controller = Controller.load(self._controller(memory.serving.controller))
        self._stored = ladder
        self.life = Life(route, memory, self._recall, ladder, controller)
        route.log.mkdir(parents=True, exist_ok=True)
        self._tail = Tail(Reader(route.log), saved.offsets)
        self.broken: InputError | None = None  # the grader, if it could not be reached

    def run(self) -> RouteStatus:
        saved, life = self.saved, self.life
        first = not saved.memory.models
        self._read()
        if life.notice():
            saved.books.lately = {}
        if first and self.route.controller:
            if start := starting_controller(self.route):
                life.begin_from(start)
            else:
                life.say(
                    "start",
                    f"{self.route.controller.name} is not certified for this goal, so it is not served.",
                )
        self._save()
        while saved.waiting and self._take_some():
            self._save()
        lately, books = self._lately(), saved.books
        if lately.requests >= _BILLED and books.baseline_of(lately):
            life.billed(lately.spend / books.baseline_of(lately))
        return self._tell()

    def _lately(self) -> Served:
        """What the controller that serves has served."""
        books, name = self.saved.books, self.life.controller and self.life.controller.id
        books.lately = {key: own for key, own in books.lately.items() if key == name}
        return next(iter(books.lately.values()), Served())

    def _read(self) -> None:
        saved, baseline, new = self.saved, self.asked.baseline, []
        entry, heard = self.route.models[baseline], defaultdict[str, dict](dict)
        for place, record in self._tail:
            kind = record["kind"]
            if kind == "feedback":
                heard[record["id"]][record["action"] or ""] = record["time"], record["correct"]
            elif kind == "lost":
                saved.counts["records were lost by a gateway"] += record["records"]
            elif record.get("name", ROUTED) != self.route.name or record["route"] == "direct":
                continue
            elif kind == "sample":
                new.append((record["time"], record["id"], place))
                if "run" in record:
                    saved.books.add_sample(record, baseline, entry)
            elif record.get("piloted"):
                saved.books.add_request(record, baseline, entry)
                if record["sampled"]:
                    saved.expected[record["id"]] = record["time"]
        saved.counts["lines of the log are damaged"] += self._tail.damaged
        saved.waiting |= {about: place for _, about, place in sorted(new)}
        now = time.time()
        saved.expected = {
            k: t
            for k, t in saved.expected.items()
            if k not in saved.waiting and t > now - _PATIENCE
        }
        for about, said in heard.items():
            # Another replica may have it before the one that served has written its line.
            if about in saved.waiting or about in saved.expected or max(said.values())[0] > now - 2:
                saved.feedback[about] = saved.feedback.get(about, {}) | said
        saved.memory.requests, saved.memory.daily = saved.books.requests, saved.books.daily

    def _take_some(self) -> bool:
        """Returns whether it got any further.

        Equal answers need no grade, so it stops at the first sample that waits for one. Taking those
        beyond it would favour the rows on which nothing is lost.
        """
        saved, life, drawn = self.saved, self.life, list[Drawn]()
        before, room = len(saved.waiting), life.room
        for about, place in list(saved.waiting.items()):
            if len(drawn) == room + (0 if self.route.grader else 5 * _PASSED_OVER):
                break
            if own := self._usable(self._tail.at(place)):
                drawn.append(own)
            else:
                del saved.waiting[about]
        if not drawn:
            return len(saved.waiting) < before
        samples = as_samples(drawn, self.route, self._baseline.id)
        wanted, paid = named(life.wanted(samples), samples.models), saved.books.grading
        found, final = self._grades(drawn, wanted)
        ready = min([*(at for at, done in enumerate(final) if not done), room, len(drawn)])
        if not ready:
            return len(saved.waiting) < before
        for own, grades in zip(drawn[:ready], found, strict=False):
            place = saved.waiting.pop(own.record["id"])
            saved.counts.update(own.failures)
            saved.counts["samples never got their grades, and count against what is tested"] += (
                grades is None
            )
            if life.memory.wanted and grades:
                saved.gathered[own.record["id"]] = place, grades
        spent = (
            sum(own.record["background_cost"] for own in drawn[:ready]) + saved.books.grading - paid
        )
        life.take(fill(samples, found).take(slice(ready)), spent)
        return True

    def _usable(self, record: Record | None) -> Drawn | None:
        memory, counts = self.saved.memory, self.saved.counts
        if not record:
            counts["samples were deleted before they were used"] += 1
            return None
        # One from before the pilot may be of other models, so it may teach but not test.
        if record["time"] < memory.since or (
            "run" not in record and (self.life.trial or not memory.wanted)
        ):
            return None
        if flaw := (drawn := Drawn(record, self.route)).flaw:
            counts[flaw] += 1
        return None if flaw else drawn

    def _grades(
        self, drawn: Sequence[Drawn], wanted: Sequence[Sequence[str]]
    ) -> tuple[list[dict[str, float] | None], list[bool]]:
        """Each sample's grades, if it has them; and whether there is any use in waiting."""
        saved, feedback = self.saved, defaultdict[str | None, dict](dict)
        for about, said in saved.feedback.items():
            for action, word in said.items():
                feedback[action or None][about] = word
        grades = Grades([self.route.log], feedback, self.life.conditions.against)
        grades.by_grader |= {key: own for key, own in saved.by_grader.items() if own is not None}
        grades.unusable |= {key: "" for key, own in saved.by_grader.items() if own is None}
        self._take_in(grades)
        pairs = list(zip(drawn, wanted, strict=True))
        if self.route.grader and not self.broken:
            lacking = [(own, models) for own, models in pairs if own.grades(models, grades) is None]
            try:
                grading.grade(lacking, self.route, grades, self._left_for_grades(), self._rubric)
            except InputError as error:
                self.broken = error
            self._take_in(grades)
        found = [own.grades(models, grades) for own, models in pairs]
        final, later, asked = [], 0, 0
        # It gives up on a grade once many later ones have come, or nearly all that are wanted.
        many = _PASSED_OVER / 10 if len(drawn) > 5 * _PASSED_OVER else _PASSED_OVER
        for (own, models), given in zip(pairs[::-1], found[::-1], strict=True):
            hopeless = grades.stumped(own.sample) or (
                self.route.grader and "prompt" not in own.record
            )
            final.append(
                bool(given is not None or hopeless or later >= min(many, max(0.8 * asked, 3)))
            )
            asked += bool(own.differing(models))
            later += given is not None and bool(own.differing(models))
        return found, final[::-1]

    def _take_in(self, grades: Grades) -> None:
        saved = self.saved
        for path in grading.own_files(self.route, grades, saved.last_batch):
            before = len(grades.by_grader)
            when, dollars = grades.read(path)
            saved.a_grade = dollars / max(len(grades.by_grader) - before, 1)
            saved.books.grading += dollars
            saved.ledger[allowance.expiry(when)] = (
                saved.ledger.get(allowance.expiry(when), 0) + dollars
            )
            saved.last_batch = path.name
        saved.by_grader = {**dict.fromkeys(grades.unusable), **grades.by_grader}

    def _left_for_grades(self) -> float:
        """Less two grades, since a batch's first is sent before its cost is known."""
        limit, own = self.asked.max_spend, sum(allowance.current(self.saved.ledger).values())
        return (
            min(limit * (1 - self.saved.for_samples), limit - self._on_samples())
            - own
            - 2 * self.saved.a_grade
        )

    def _on_samples(self) -> float:
        return sum(
            own
            for name, (own, _) in allowance.spent(self._folder).items()
            if name != allowance.GRADES
        )

    def _recall(self, ids: Sequence[str]) -> Samples:
        kept = [self.saved.gathered[about] for about in ids]
        found = [
            (Drawn(record, self.route), grades)
            for place, grades in kept
            if (record := self._tail.at(place))
        ]
        return fill(
            as_samples([own for own, _ in found], self.route, self._baseline.id),
            [own for _, own in found],
        )

    def _save(self) -> None:
        saved, life = self.saved, self.life
        if life.trial and (ladder := life.trial.ladder) is not self._stored:
            # Over any that a killed pilot left under this number.
            storage.write_json(
                self._ladder(ladder.number), ladder.model_dump(mode="json"), indent=None
            )
            self._stored = ladder
        if life.controller and not (path := self._controller(life.controller.id)).exists():
            life.controller.save(path)
        live, now = saved.waiting.keys() | saved.expected.keys(), time.time()
        saved.gathered = {about: saved.gathered[about] for about in saved.memory.gathered}
        saved.feedback = {
            k: own
            for k, own in saved.feedback.items()
            if k in live or max(own.values())[0] > now - 60
        }
        saved.by_grader = {
            key: own for key, own in saved.by_grader.items() if key.partition("-")[0] in live
        }
        saved.ledger, saved.counts = allowance.current(saved.ledger), +saved.counts
        storage.write_text(self._folder / "state.json", saved.model_dump_json())
        allowance.write(self._folder, allowance.GRADES, saved.ledger)

    def _tell(self) -> RouteStatus:
        saved, life, books, asked = self.saved, self.life, self.saved.books, self.asked
        orders, waiting = life.plan()
        ungraded, spent = (
            len(saved.waiting),
            self._on_samples() + sum(allowance.current(saved.ledger).values()),
        )
        if not self.route.grader:
            saved.for_samples = 1
        elif books.grading and not ungraded:
            saved.for_samples = min(
                max(books.sampling / (books.sampling + books.grading), 0.1), 0.9
            )
        elif books.grading:  # the grades are behind, so they get what the samples have not used
            saved.for_samples = min(
                saved.for_samples, max(self._on_samples() / (asked.max_spend or 1), 0.1)
            )
        elif saved.for_samples == 1:
            saved.for_samples = 0.5
        changes = {
            "quota": max(orders.quota - ungraded, 0),
            "after": orders.after * (ungraded < _BACKLOG),
        }
        orders = orders.model_copy(update=changes | {"for_samples": saved.for_samples})
        books.mark()
        self._save()
        orders.write(self.route)

        serving, controller = saved.memory.serving, life.controller or self._baseline
        change = serving.accuracy_change if serving else Range(estimate=0, low=0, high=0)
        if life.conditions.against:  # no answer is better than that
            change = change.model_copy(update={"high": min(change.high, 0)})
        answers = self._lately().answers
        status = RouteStatus(
            time=round(time.time(), 3),
            stage=life.stage,
            controller=controller.id,
            rules=controller.rules,
            shares={name: count / answers.total() for name, count in answers.most_common()},
            baseline=asked.baseline,
            goal=words.goal(asked, life.conditions.against),
            graded_against=life.conditions.against,
            bill_share=serving.bill_share if serving else 1,
            accuracy_change=change,
            **books.model_dump(include={"requests", "spend", "sampling", "grading", "history"}),
            baseline_bill=books.baseline,
            net_saved=books.net_saved,
            net_bill_share=1 - books.net_saved / books.baseline if books.baseline else None,
            untested_share=books.followed / max(books.requests, 1),
            spent_today=spent,
            max_spend=asked.max_spend,
            sample_rate=orders.rate if orders.quota else orders.after,
            sampled_models=orders.run,
            waiting_for=self._obstacle(orders, spent) or waiting,
            ungraded=ungraded,
            counts=dict(
                +saved.counts
                + Counter({"calls have no token counts, and are in no figure": books.unpriced})
            ),
            events=saved.memory.events,
        )
        storage.write_json(self._folder / "status.json", status.model_dump(mode="json"))
        return status

    def _obstacle(self, orders: Orders, spent: float) -> str | None:
        """What stands in the way of the samples that it wants."""
        count, limit = len(self.saved.waiting), self.asked.max_spend
        if self.broken:
            return f"the grader, which failed: {' '.join('; '.join(self.broken.problems).split())}"
        if (books := self.saved.books).failures >= _FAILING:
            return f"the models to answer: the last {books.failures:,} requests failed ({books.failure})"
        if count and not self.route.grader:
            return f"grades for {count:,} samples: name a `grader`, post them to /v1/feedback, or run `regime label`"
        if count or (
            (orders.quota or orders.after)
            and self._on_samples() >= 0.9 * limit * orders.for_samples
        ):
            return f"room under max_spend: it has spent ${spent:,.2f} of ${limit:,.2f} in 24 hours"
        return None

    def _ladder(self, number: int) -> Path:
        return self._folder / f"ladder-{number}.json"

    def _controller(self, name: str) -> Path:
        return self.route.log / CONTROLLERS / name / "controller.json"


def saved_for(route: Settings) -> Saved:
    if not (path := folder_of(route) / "state.json").exists():
        return Saved()
    try:
        return Saved.model_validate(storage.read_json(path, formats.PILOT))
    except ValidationError as error:
        raise InputError(
            f"{path}: damaged. Restore it, or delete its folder to begin a new life"
        ) from error
