"""Drawing a round of a study's audit.

An audit of grades under a goal draws pairs of answers (see `audit.pair_sample`). Any other audit
draws single answers (see `audit.sample`).
"""

from regime.audit import findings
from regime.audit.items import ANOTHER_JUDGE
from regime.audit.judging.pairwise_scores import with_grades
from regime.audit.pair_checks import VerdictCheck
from regime.audit.pair_findings import is_overturned
from regime.audit.pair_rows import departing_share, pair_rows
from regime.audit.pair_sample import PairDesign, PairSample
from regime.audit.sample import AnswerSample, freeze
from regime.audit.scale import CORRECT
from regime.errors import InputError
from regime.generation.outcomes import RISK_WHEN_WRONG
from regime.pipeline import choosing, frozen_pairs
from regime.pipeline.auditing import Audit
from regime.runtime.names import ABSTAIN
from regime.selection.choice import ControllerChoice
from regime.selection.dilution import Candidate, best_candidate


def draw(audit: Audit, size: int, *, restart: bool = False) -> AnswerSample | PairSample:
    """Add a round to the audit's sample, and store it.

    The first round, or a restart, freezes today's verdict. Labels from before a restart still
    count.
    """
    audit.require_judge()
    sample = audit.sample
    if sample and not restart:
        sample = sample.extended(size)
    elif audit.scale is CORRECT and audit.searched["goal"]:
        with choosing.fitting(audit.project):
            sample = _first_pairs(audit, size)
    else:
        sample = _first_answers(audit, size)
    sample.save(audit.folder)
    return sample


def _first_answers(audit: Audit, size: int) -> AnswerSample:
    """Freeze today's verdict, and draw the first round of a sample of single answers."""
    project = audit.project
    earlier = audit.sample
    table = project.read(audit.study, "outcomes")
    if against := audit.searched.get("certificate", {}).get("graded_against"):
        table = with_grades(table, against)
    decisions = project.read(audit.study, "decisions")
    ungraded = audit.judged["id"][~audit.judged["sampleable"]]
    risk_by_rule = getattr(project.params.study(audit.study), "risk", None) == "rule"
    sample = freeze(
        audit.judged[audit.judged["sampleable"]],
        table[~table["id"].isin(ungraded)],
        decisions[~decisions["id"].isin(ungraded)],
        audit.searched,
        unscored=project.params.judge.unscored,
        seed=_next_number(earlier),
        scale=audit.scale,
        risk_when_wrong=RISK_WHEN_WRONG if risk_by_rule and audit.scale is CORRECT else 0.0,
    )
    if not isinstance(earlier, AnswerSample):
        return sample.extended(size)
    sample = sample.with_design(earlier=_labelled_chances(audit))
    regraded = earlier.regraded_share(audit.judged)
    if regraded <= ANOTHER_JUDGE and earlier.design.asks_as(sample.design):
        # Neither the judge nor the goal is new, so an overturned verdict stays overturned.
        safe = findings.safe_action(audit.coverage, earlier, project.params.select.delta)
        sample = sample.with_design(safe_action=safe)
    if regraded and earlier.items.index.equals(sample.items.index):
        # The labels are of answers, so the new judge is audited on the very same ones.
        return sample.drawn_as(earlier).extended(max(size, len(earlier.keys())))
    return sample.extended(size)


def _first_pairs(audit: Audit, size: int) -> PairSample:
    """Freeze today's verdict and a candidate, and draw the first round of a sample of pairs."""
    choice = choosing.choice_for(audit.project, audit.study)
    goal = choice.goal
    conditions = choice.table.outcomes.conditions
    earlier = audit.sample
    incumbent = _incumbent(audit, choice)
    candidate = None
    if goal.kind == "max_drop":
        candidate = best_candidate(
            choice.table,
            choice.shortlist.rows,
            choice.ladder,
            goal,
            _readable_actions(audit, choice),
            incumbent,
        )
    graded = frozen_pairs.graded_rows(audit, choice.table.held_out)
    policy = candidate.policy if candidate else None
    rows = pair_rows(graded, goal, policy, choice.policy, leans=_may_lean(audit))
    design = PairDesign(
        number=_next_number(earlier),
        goal=goal,
        delta=choice.delta,
        held_out=len(choice.table.held_out.outcomes),
        chosen=choice.pick.plan.name,
        departs=departing_share(choice.policy, goal.baseline),
        compared=bool(conditions.against),
        better_offsets=conditions.better_offsets,
        overturned_before=_overturned(audit),
        new_grader=_has_new_grader(audit),
        probabilities=_labelled_chances(audit),
    )
    sample = PairSample(design, rows)
    if isinstance(earlier, PairSample):
        unchanged = incumbent is not None and incumbent is candidate
        sample = sample.after(earlier, same_candidate=unchanged)
    sample = sample.extended(size, counting_drawn=True)
    if candidate:
        frozen_pairs.save_candidate(audit, design.number, candidate)
    return sample


def _incumbent(audit: Audit, choice: ControllerChoice) -> Candidate | None:
    """Return the earlier sample's candidate, if a restart may go on testing it.

    That needs the same baseline and the same held-out rows, which it never learned from.
    """
    test = frozen_pairs.label_test(audit, choice)
    if not test or test.goal.baseline != choice.goal.baseline:
        return None
    held_out = choice.table.held_out.outcomes.ids
    if test.sample.design.held_out == len(held_out) and test.sample.rows["id"].isin(held_out).all():
        return test.candidate
    return None


def _labelled_chances(audit: Audit) -> dict[str, float]:
    """Return the chance with which each labelled answer was drawn.

    A new sample keeps these, so that a restart takes no label away from the comparison of judges.
    """
    chances = audit.chances()
    return chances[chances.index.isin(audit.coverage.fresh["key"])].to_dict()


def _may_lean(audit: Audit) -> bool:
    """Whether the candidate's test may use the grader's grades to narrow its range.

    That is called leaning on the grader, and is valid only if no label helped to choose that
    grader. So it is allowed before there are labels. Later, the grades must be those of the stored
    sample, which must itself have leaned or, if it is of single answers, never have been restarted.
    """
    earlier = audit.sample
    if audit.coverage.fresh.empty:
        return True
    if earlier is None or earlier.regraded_share(audit.judged):
        return False
    if isinstance(earlier, PairSample):
        return bool(earlier.rows["lean"].any())
    return earlier.design.seed == 0  # it was never restarted


def _readable_actions(audit: Audit, choice: ControllerChoice) -> set[str]:
    """Return the actions whose answers people can label, or that need no label.

    Raise InputError if the baseline is not among them.
    """
    readable = {*audit.judged["action"], ABSTAIN}
    if against := choice.table.outcomes.conditions.against:
        readable.add(against)
    baseline = choice.goal.baseline
    if baseline not in readable:
        raise InputError(
            f"{audit.study} has no answer of the baseline, {baseline}, for people to read. "
            f"Add the column {baseline}.answer to its table"
        )
    return readable


def _overturned(audit: Audit) -> bool:
    """Whether the stored sample leaves a verdict overturned."""
    earlier = audit.sample
    if isinstance(earlier, PairSample):
        return is_overturned(audit.coverage, earlier)
    delta = audit.project.params.select.delta
    return earlier is not None and findings.safe_action(audit.coverage, earlier, delta) is not None


def _has_new_grader(audit: Audit) -> bool:
    """Whether the next sample audits another grader than the one whose verdict labels refuted.

    That is so if much of the stored sample has been regraded, or if that sample had a new grader
    which labels have not refuted. `pair_findings.is_overturned` then asks less of the new verdict.
    """
    earlier = audit.sample
    if isinstance(earlier, PairSample) and earlier.design.new_grader:
        verdict = VerdictCheck.latest(earlier, audit.coverage.truth, audit.coverage.pending)
        if verdict.survives() is not False:  # or else this grader has been overturned too
            return True
    return earlier is not None and earlier.regraded_share(audit.judged) > ANOTHER_JUDGE


def _next_number(earlier: AnswerSample | PairSample | None) -> int:
    """Number the next sample. Each has files of its own, so a restart that fails changes nothing."""
    if isinstance(earlier, PairSample):
        return earlier.design.number + 1
    return earlier.design.seed + 1 if earlier else 0
