"""The remarks under a decision: what else could be had, and what it would take."""

from collections.abc import Iterator

from regime.report import sentences, units
from regime.report.certificate import rows_to_certify
from regime.report.documents.verdict import BestGuess, ReportedVerdict
from regime.runtime.names import ABSTAIN, TEXT

_WORTH_MENTIONING = 0.01  # the accuracy that another model must add, to be named
# By the endings of their columns.
_HELPFUL_SIGNALS = {
    (".logprob", ".margin"): "the cheap model's logprob or margin",
    (".agree",): "agreement between two cheap models (their .answer columns)",
    (TEXT,): "the prompt (input.text)",
}
_TRY_A_GOAL = (
    "To ask in money and accuracy instead of weights, use --max-drop 1% (the least bill) "
    "or --budget 40% (the most accuracy)."
)


def remarks(verdict: ReportedVerdict) -> Iterator[str]:
    return _under_a_goal(verdict) if verdict.goal else _under_weights(verdict)


def _under_a_goal(verdict: ReportedVerdict) -> Iterator[str]:
    """Remark on the best guess, or on why the baseline or a mere random mix is delivered."""
    if verdict.overturned or verdict.by_labels:  # all that follows rests on the refuted grades
        return
    guess = verdict.best_guess
    if guess and guess.delivered:
        yield "You asked for the best guess. Without --best-guess you get the safe choice."
    elif guess:
        yield _offer_of_guess(verdict, guess)
    elif verdict.keeps_baseline:
        yield from _why_the_baseline_stays(verdict)
    elif verdict.chosen.is_random_mix:
        yield _with_helpful_signals(
            "No controller that reads signals is certified to do better than this mix.", verdict
        )


def _offer_of_guess(verdict: ReportedVerdict, guess: BestGuess) -> str:
    """Describe the controller that --best-guess would deliver."""
    assert guess.bill_share  # nothing is cheaper than a free baseline
    share = guess.bill_share.estimate
    bill = units.bill_change(share)
    if verdict.cost_unit and share < 1:
        saved = (1 - share) * verdict.fixed[guess.baseline].cost
        bill += f", saving {verdict.money.rate(saved)}"

    quality = f"the {verdict.quality}" if verdict.quality.against else str(verdict.quality)
    change = units.with_brackets(
        f"{units.points(guess.accuracy_change.estimate)} points",
        units.span(guess.accuracy_change, units.points),
    )
    subject = "A bolder guess" if verdict.certified else "The best guess"
    parts = [
        f"{subject} is {sentences.controller_name(guess.chosen)}.",
        f"Against {guess.baseline} it costs {bill}, and {quality} changes by {change}.",
    ]
    if guess.rows_needed:
        parts.append(rows_to_certify(guess.rows_needed, verdict.n))
    parts.append("--best-guess delivers it, uncertified.")
    return " ".join(parts)


def _why_the_baseline_stays(verdict: ReportedVerdict) -> Iterator[str]:
    least_cost = min(figures.cost for figures in verdict.fixed.values())
    if verdict.controller.cost <= least_cost:
        yield (
            "The baseline is the cheapest action already. To buy accuracy, ask for a --budget "
            "over 100%."
        )
    elif not verdict.obstacles:  # those have a remark of their own
        yield _with_helpful_signals(
            "Nothing cheaper even seems to meet the goal, so allow a larger drop.", verdict
        )


def _under_weights(verdict: ReportedVerdict) -> Iterator[str]:
    """Say why any fixed action won and what the weights imply, and suggest asking for a goal."""
    if verdict.chosen.is_fixed and not verdict.overturned:
        yield from _why_no_controller(verdict)
    if verdict.weights.cost and verdict.weights.correct:
        worth = sentences.worth_of_a_point(verdict.weights, verdict.money)
        sentence = f"Your weights say that one point of {verdict.quality} is worth {worth}."
        yield " ".join([sentence, *_accuracy_forgone(verdict)])
    yield _TRY_A_GOAL


def _why_no_controller(verdict: ReportedVerdict) -> Iterator[str]:
    if verdict.withheld:
        yield (
            f"A controller ({verdict.withheld}) looked better on the table, but lost on "
            "rows that it was not fitted to, so it is not delivered."
        )
    if verdict.rows_needed:
        yield (
            f"A controller may yet do better. About {verdict.rows_needed:,} rows should tell; "
            f"the table has {verdict.n:,}."
        )
    else:
        yield _with_helpful_signals("Better signals would help more than more rows.", verdict)


def _accuracy_forgone(verdict: ReportedVerdict) -> Iterator[str]:
    """Name the most accurate model, unless the figures compare with it already or it adds little."""
    name = max(verdict.fixed, key=lambda action: verdict.fixed[action].accuracy)
    most_accurate = verdict.fixed[name]
    lead = most_accurate.accuracy - verdict.controller.accuracy
    if lead >= _WORTH_MENTIONING and name not in (ABSTAIN, verdict.baseline):
        rate = verdict.money.rate(most_accurate.cost)
        yield f"The most accurate model, {name}, is {100 * lead:.1f} points better, at {rate}."


def _with_helpful_signals(sentence: str, verdict: ReportedVerdict) -> str:
    """Add the signals that often help and that the table lacks, if there are any."""
    lacking = []
    for endings, description in _HELPFUL_SIGNALS.items():
        if not any(column.endswith(endings) for column in verdict.columns):
            lacking.append(description)
    if not lacking:
        return sentence
    return f"{sentence} Signals that often help: {sentences.listed(lacking)}."
