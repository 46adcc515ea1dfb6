"""What people's labels do to a pilot's life: they certify a share, or overturn its grader."""

from regime.pilot import promotion
from regime.pilot.labelled import LabelledSamples, grader_fingerprint
from regime.pilot.life import Life
from regime.pilot.pairing import SERVED, Subject
from regime.pilot.trial import LadderTrial
from regime.pilot.watch import breach
from regime.selection.dilution import floors_to_test


class LabelHearing:
    def __init__(self, life: Life) -> None:
        self._life = life
        self._route = life.route
        self._memory = life.memory

    @property
    def subjects(self) -> list[Subject]:
        """What people's labels are set against: any candidate under test, and then what callers get.

        Without a grader or a candidate, labels are among the only grades anyway.
        """
        era = self._memory.era
        trial = self._life.trial
        if not (trial and trial.ladder.percents):
            return [Subject(era, SERVED)] if self._route.grader else []
        candidate = Subject(era, trial.ladder.number)
        serves_another = (
            self._life.controller and promotion.serving_rung(self._memory, trial) is None
        )
        return [candidate, Subject(era, SERVED)] if serves_another else [candidate]

    def hear(self, subject: Subject, labelled: LabelledSamples) -> None:
        """Take in what people's labels show of one of the `subjects`, whatever the grader says."""
        memory = self._memory
        delta = self._route.asked.delta
        if subject not in self.subjects:  # the labels of another have just changed things
            return
        if subject == self.subjects[0]:
            serving = self._life.controller.id if self._life.controller else ""
            served = serving if subject.ladder == SERVED else None
            memory.labels = labelled.standing(memory.labels, served, delta)
        if self._life.trial and subject.ladder != SERVED:
            self._hear_of_the_candidate(self._life.trial, labelled)
        elif self._life.controller and self._life.controller.goal:
            floors = floors_to_test(self._life.controller.goal, self._life.controller.policy)
            if broken := labelled.broken(floors, 1, delta):
                self._life.go_back("alarm", f"People's labels show {breach(broken)}.")
                self.distrust_the_grader()

    def distrust_the_grader(self) -> None:
        """Labels have rung an alarm. The same grader would only certify the same mistake again."""
        route = self._route
        labels = self._memory.labels
        if route.grader and route.asked.budget is None and not labels.must_certify(route):
            labels.distrusts = grader_fingerprint(route)
            self._life.say(
                "change",
                "The grader had missed that. Until it is replaced, only labels certify what is served.",
            )

    def _hear_of_the_candidate(self, trial: LadderTrial, labelled: LabelledSamples) -> None:
        ladder = trial.ladder
        labels = self._memory.labels
        floors = floors_to_test(ladder.goal, ladder.candidate)
        turns = ladder.scope.turns
        labels.percent = labelled.certified(floors, ladder.percents, trial.level, turns)
        current = promotion.serving_rung(self._memory, trial)
        if current is None and labels.unlabelled and not labels.pairs:
            labels.percent = 0  # a small share would need no label, but nobody has looked yet
        labels.next_percent, labels.wanted = labelled.wanted(
            floors, ladder.percents, labels.percent, trial.level, turns
        )
        if current is not None and ladder.percents[current] > labels.percent:
            news = f"People's labels now certify only {labels.percent}% of the requests."
            self._life.step_back(trial, promotion.next_rung(self._memory, trial), news, "change")
        serving = self._memory.serving
        if current is None or not serving:
            return
        # A good past can hide a fall from the certificate, but not from the alarm.
        if broken := labelled.broken(floors, serving.percent / 100, self._route.asked.delta):
            self._life.go_back("alarm", f"People's latest labels show {breach(broken)}.")
