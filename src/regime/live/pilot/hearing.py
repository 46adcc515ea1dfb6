"""What people's labels do to a pilot's life: they certify a share, or overturn its grader."""

from regime.live.pilot import promotion, rollout
from regime.live.pilot.labelled import LabelledSamples, grader_fingerprint
from regime.live.pilot.life_state import LifeState
from regime.live.pilot.pairing import SERVED, Subject
from regime.live.pilot.trial import LadderTrial
from regime.live.pilot.watch import breach
from regime.selection.dilution import floors_to_test


class LabelHearing:
    """Acts on people's labels: certifies a share of the requests, or withdraws a controller."""

    def __init__(self, life: LifeState) -> None:
        self._life = life
        self._route = life.route
        self._memory = life.memory

    @property
    def subjects(self) -> list[Subject]:
        """Whose answers people should label: any candidate under test, and then what callers get.

        The list is empty without a grader or a candidate, since labels then serve as ordinary
        grades.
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
        """Act on what people's labels show of one of the `subjects`, whatever the grader says.

        For a candidate, it updates the share that they certify. For what callers get, it goes back
        to the baseline and distrusts the grader if they show a limit on accuracy broken.
        """
        memory = self._memory
        controller = self._life.controller
        delta = self._route.asked.delta
        if subject not in self.subjects:  # the labels of another have just changed things
            return
        if subject == self.subjects[0]:
            served_by = None
            if subject.ladder == SERVED:
                served_by = controller.id if controller else ""
            memory.labels = labelled.standing(memory.labels, served_by, delta)
        if self._life.trial and subject.ladder != SERVED:
            self._hear_of_the_candidate(self._life.trial, labelled)
        elif controller and controller.goal:
            floors = floors_to_test(controller.goal, controller.policy)
            if broken := labelled.broken(floors, 1, delta):
                self._life.go_back("alarm", f"People's labels show {breach(broken)}.")
                self.distrust_the_grader()

    def distrust_the_grader(self) -> None:
        """Let only labels certify from now on, since they have rung an alarm that the grader did not.

        The same grader would only certify the same mistake again.
        """
        route = self._route
        labels = self._memory.labels
        if route.grader and route.asked.budget is None and not labels.must_certify(route):
            labels.distrusts = grader_fingerprint(route)
            self._life.say(
                "change",
                "The grader had missed that. Until it is replaced, only labels certify what is served.",
            )

    def _hear_of_the_candidate(self, trial: LadderTrial, labelled: LabelledSamples) -> None:
        """Work out the share that labels certify for the candidate, and how many more are wanted.

        If the rung that serves gives it more, the pilot steps back to a safer one. If the latest
        labels show a limit broken, it goes back to the baseline.
        """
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
            safer = promotion.next_rung(self._memory, trial)
            rollout.step_back(self._life, trial, safer, news, "change")
        serving = self._memory.serving
        if current is None or not serving:
            return
        # A good past can hide a fall from the certificate, but not from the alarm.
        if broken := labelled.broken(floors, serving.percent / 100, self._route.asked.delta):
            self._life.go_back("alarm", f"People's latest labels show {breach(broken)}.")
