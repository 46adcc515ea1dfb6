"""The one recommendation, in the words that the terminal, the report and the index all show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from regime.report import breakdown, by_labels, sentences, units
from regime.report.certificate import Assurance, assurance, rows_to_certify
from regime.report.sentences import Document
from regime.report.units import Money, Quality
from regime.runtime.certificate import Certificate
from regime.runtime.names import ABSTAIN, TEXT
from regime.runtime.pairwise import BetterAndWorse

_WORTH_MENTIONING = 0.01  # of accuracy, that another model would add
# By the endings of their columns.
_HELPFUL = {
    (".logprob", ".margin"): "the cheap model's logprob or margin",
    (".agree",): "agreement between two cheap models (their .answer columns)",
    (TEXT,): "the prompt (input.text)",
}
_GOALS = (
    "To ask in money and accuracy instead of weights, use --max-drop 1% (the least bill) "
    "or --budget 40% (the most accuracy)."
)


@dataclass(frozen=True)
class Card:
    label: str
    value: str
    interval: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Decision:
    headline: str
    asked: str
    against: str | None  # the action that the figures compare with, unless that is what is chosen
    figures: list[Card]
    basis: str  # where the figures come from
    standing: Assurance
    remarks: list[str]
    warnings: Sequence[str] = ()  # what the average hides
    by_a_grader: bool = False  # it is certified, and not by people's labels


def decide(verdict: Document) -> Decision:
    """From a verdict of the default protocol."""
    chosen, point = verdict["chosen"], verdict["controller"]
    baseline = verdict["against"]["baseline"]
    headline = sentences.instruction(chosen, point)
    if _keeps_baseline(verdict):
        headline = f"Keep sending every request to {baseline}."
    goal = verdict["goal"]
    return Decision(
        headline,
        sentences.asked(verdict),
        None if chosen["action"] == baseline else baseline,
        figures(point, verdict, compared=chosen["action"] != baseline),
        _basis(verdict),
        breakdown.qualified(_how_sure(verdict), verdict),
        [
            *breakdown.remarks(verdict),
            *(_beyond_the_goal if goal else _beyond_the_weights)(verdict),
        ],
        list(breakdown.warnings(verdict)),
        by_a_grader=verdict["certified"] and verdict["certificate"].get("graded_by") != "labels",
    )


def audits_of(audit: Document | None) -> list[Document]:
    """From audit.json: that of each kind of judgement that the study has had checked, or its first."""
    return [own for own in (audit, (audit or {}).get("other")) if own and own["judged"]]


def in_brief(audit: Document) -> Document:
    """What the top of a page says of an audit. It is `doubted` if its estimate breaks the goal."""
    sentence = audit["sentence"]
    if offer := audit.get("labels_certify"):
        sentence += f" {by_labels.offer(offer)}"
    goal = (audit["estimates"] or {}).get("goal") or {}
    beyond = goal.get("kind") == "max_drop" and goal["accuracy_change"]["estimate"] < -goal["limit"]
    overturned = audit.get("overturned", audit["verdict_survives"] is False)
    return {"sentence": sentence, "overturned": overturned, "doubted": beyond}


def audited(decision: Decision, audits: Sequence[Document]) -> Decision:
    """A grader's certificate is not shown as all clear while people's labels tell against it."""
    standing = decision.standing
    if not (decision.by_a_grader and any(audit["doubted"] for audit in audits)):
        return decision
    sentence = f"{standing.sentence} But by people's labels, it seems to lose more."
    return replace(decision, standing=replace(standing, sentence=sentence, tone="caution"))


def figures(point: Document, document: Document, *, compared: bool = True) -> list[Card]:
    """Bill, accuracy and any risk. `document` is a verdict or an evaluation."""
    against, money = document["against"], Money(document["cost_unit"])
    base, label = document["fixed"][against["baseline"]], "Bill" if money.cost_unit else "Cost"
    right, risk = units.accuracy(point["accuracy"]), units.number(point["risk"])
    quality = Quality.of(document)
    found = [
        Card(label, money(point["cost"]), detail=money.per),
        Card(quality.title, f"on {right}" if quality.is_share else right),
        Card("Risk", risk, detail="of an unsupported answer, from 0 to 1"),
    ]
    if compared:
        change = against["accuracy_change"]
        found[1:] = [
            Card(
                quality.title,
                f"{units.points(change['estimate'])} points",
                units.span(change, units.points),
                f"{right}, against {units.accuracy(base['accuracy'])}",
            ),
            Card("Risk", risk, detail=f"against {units.number(base['risk'])}"),
        ]
        if quality.is_share and quality.against == against["baseline"]:
            found[1] = as_good(change, quality)
        elif document.get("by_labels") and not quality.against:
            found[1] = replace(found[1], detail="by people's labels")
        elif shares := (document.get("certificate") or {}).get("better_and_worse"):
            both = units.better_and_worse(BetterAndWorse(**shares))
            found[1] = replace(found[1], detail=f"{both} of requests")
    if compared and (share := against["bill_share"]):
        found[0] = Card(
            label,
            units.bill_change(share["estimate"]),
            _bill_span(share),
            f"{money(point['cost'])} {money.per}, against {money(base['cost'])}",
        )
    found = found if has_risk(document) else found[:2]
    if latency := document.get("latency"):
        p50, p95, *theirs = map(units.seconds, latency.values())
        detail = "against p50 {}, p95 {}".format(*theirs) * compared
        found.append(Card("Latency", f"p50 {p50}, p95 {p95}", detail=detail))
    return found


def as_good(change: Document, quality: Quality, detail: str = "of requests") -> Card:
    """From the change against the model that the answers were compared with."""

    def share(change: float) -> str:
        return units.accuracy(min(1 + change, 1))

    return Card(quality.title, f"on {share(change['estimate'])}", units.span(change, share), detail)


def has_risk(document: Document) -> bool:
    return any(point["risk"] for point in document["fixed"].values())


def about_ranges(delta: float) -> str:
    return f"Each end of a range in brackets holds with {units.confidence(delta)} confidence."


def _basis(verdict: Document) -> str:
    """Which rows the figures come from, and what their ranges mean."""
    ranges, rows = about_ranges(verdict["delta"]), verdict["measured_on"]
    if not rows:  # an earlier release's
        return ranges
    certificate = verdict["certificate"]
    if verdict.get("by_labels"):
        labels = f"{units.counted(certificate.get('labels', 0), 'label')} on {certificate['rows']:,} of those"
        return (
            f"Learned from {verdict['learned_from']:,} rows. Its bill is from {rows:,} that it never saw, "
            f"and its {Quality.of(verdict)} from {labels}. {ranges}"
        )
    if not certificate["rows"]:
        return "Each row is scored by the controller as fitted without it, so the ranges in brackets are approximate."
    return f"Learned from {verdict['learned_from']:,} rows, and measured on {rows:,} that it never saw. {ranges}"


def _bill_span(share: Document) -> str:
    """The smaller saving first, with a word that both ends share said once."""
    if not units.span(share, units.bill_change):
        return ""
    low, high = (units.bill_change(share[end]) for end in ("low", "high"))
    if share["high"] < 1:
        return f"{high.removesuffix(' less')} to {low}"
    if share["estimate"] >= 2:
        return f"{units.plain(share['low'], 2)} to {units.plain(share['high'], 2)} times"
    if share["high"] >= 2:  # in the estimate's terms
        high = f"{share['high'] - 1:.0%} more"
    word = high.partition(" ")[2]
    return f"{low.removesuffix(f' {word}')} to {high}"


def _keeps_baseline(verdict: Document) -> bool:
    goal = verdict["goal"]
    return goal and goal["kind"] == "max_drop" and verdict["chosen"]["action"] == goal["baseline"]


def _how_sure(verdict: Document) -> Assurance:
    goal, guess, rows = verdict["goal"], verdict["best_guess"], verdict["n"]
    quality = Quality.of(verdict)
    if verdict.get("overturned") and not verdict["certified"]:
        return _after_an_audit(verdict)
    if _keeps_baseline(verdict):
        within = f"within {sentences.limit(goal)} of its {quality}"
        if quality.against == goal["baseline"]:
            within = quality.floor(goal["limit"])
        if len(verdict["certificate"]["checks"]) > 1:
            found = Certificate.model_validate(verdict["certificate"])
            sentence = f"On these {rows:,} rows, nothing cheaper surely meets the whole goal."
            if found.status == "fails":
                sentence += f" Nor does {goal['baseline']}. {assurance(found).sentence}"
            return Assurance(
                "No saving is certified", sentence, "bad" if found.status == "fails" else "plain"
            )
        sentence = f"On these {rows:,} rows, nothing cheaper surely stays {within}."
        return Assurance("No saving is certified", sentence, "plain")
    if not goal and verdict["chosen"]["action"] is not None:
        sentence = (
            "At your weights, no controller does reliably better once its calls are paid for."
        )
        return Assurance("Best single action", sentence, "plain")
    sure = assurance(Certificate.model_validate(verdict["certificate"]), rows)
    if verdict.get("overturned"):
        replaced = "It takes the place of the grader's own choice, which the audit has overturned."
        return replace(sure, sentence=f"{sure.sentence} {replaced}")
    if verdict["certified"] and goal and goal["kind"] == "budget":
        estimate = f"Its {quality} is an estimate; --max-drop certifies that instead."
        return replace(sure, sentence=f"{sure.sentence} {estimate}")
    if verdict["certified"] or (not goal and verdict["gain"]["estimate"] <= 0):
        return sure
    if goal and len(verdict["certificate"]["checks"]) > 1 and not (guess and guess["delivered"]):
        return replace(sure, sentence=f"This comes nearest to the goal. {sure.sentence}")
    if goal and not (guess and guess["delivered"]):
        return replace(sure, sentence=f"This is the cheapest action. {sure.sentence}")
    return replace(sure, label=f"{'Best guess' if goal else 'Likely better'}, not certified")


def _after_an_audit(verdict: Document) -> Assurance:
    """Of a verdict whose grades an audit has overturned, and that no labels certify."""
    refuted = "People's labels have overturned the grades"
    if _keeps_baseline(verdict):
        return Assurance(
            "No saving is certified", f"{refuted}, and certify nothing cheaper yet.", "plain"
        )
    if verdict["chosen"]["action"] is not None:
        sentence = f"{refuted}. This is delivered until a controller survives an audit."
        return Assurance("Best single action", sentence, "plain")
    sentence = f"{refuted} by which this was chosen. Audit it, or change the judge."
    return Assurance("Not certified", sentence, "bad")


def _unsure(verdict: Document) -> str:
    needed = verdict["best_guess"]["rows_needed"]
    return f"{rows_to_certify(needed, verdict['n'])} " if needed else ""


def _beyond_the_goal(verdict: Document) -> Iterator[str]:
    guess, money = verdict["best_guess"], Money(verdict["cost_unit"])
    quality = Quality.of(verdict)
    if verdict.get("overturned") or verdict.get("by_labels"):
        return
    if guess and guess["delivered"]:
        yield "You asked for the best guess. Without --best-guess you get the safe choice."
    elif guess:
        share, full = guess["bill_share"]["estimate"], verdict["fixed"][guess["baseline"]]["cost"]
        saving = (
            f", saving {money.rate((1 - share) * full)}" if money.cost_unit and share < 1 else ""
        )
        change = guess["accuracy_change"]
        ends = units.span(change, units.points)
        yield (
            f"{'A bolder' if verdict['certified'] else 'The best'} guess is "
            f"{sentences.controller_name(guess['chosen'])}. Against {guess['baseline']} it costs "
            f"{units.bill_change(share)}{saving}, and {'the ' * bool(quality.against)}{quality} changes by "
            f"{units.points(change['estimate'])} points{f' ({ends})' if ends else ''}. "
            f"{_unsure(verdict)}--best-guess delivers it, uncertified."
        )
    elif _keeps_baseline(verdict) and verdict["controller"]["cost"] <= min(
        own["cost"] for own in verdict["fixed"].values()
    ):
        yield "The baseline is the cheapest action already. To buy accuracy, ask for a --budget over 100%."
    elif _keeps_baseline(verdict) and not verdict.get("obstacles"):
        yield f"Nothing cheaper even seems to meet the goal, so allow a larger drop.{_signals_to_add(verdict)}"
    if verdict["chosen"]["action"] is None and not verdict["chosen"]["class"] and not guess:
        yield f"No controller that reads signals is certified to do better than this mix.{_signals_to_add(verdict)}"


def _signals_to_add(verdict: Document) -> str:
    columns = verdict.get("columns", ())
    lacking = [
        what for ends, what in _HELPFUL.items() if not any(c.endswith(ends) for c in columns)
    ]
    return f" Signals that often help: {sentences.listed(lacking)}." if lacking else ""


def _beyond_the_weights(verdict: Document) -> Iterator[str]:
    point, weights, money = verdict["controller"], verdict["weights"], Money(verdict["cost_unit"])
    if verdict["chosen"]["action"] is not None and not verdict.get("overturned"):
        if verdict["withheld"]:
            yield (
                f"A controller ({verdict['withheld']}) looked better on the table, but lost on "
                "rows that it was not fitted to, so it is not delivered."
            )
        if needed := verdict["rows_needed"]:
            yield f"A controller may yet do better. About {needed:,} rows should tell; the table has {verdict['n']:,}."
        else:
            yield f"Better signals would help more than more rows.{_signals_to_add(verdict)}"
    if weights["cost"] and weights["correct"]:
        worth = money.rate(0.01 * weights["correct"] / weights["cost"])
        yield f"Your weights say that one point of {Quality.of(verdict)} is worth {worth}.{_forgone(verdict, point)}"
    yield _GOALS


def _forgone(verdict: Document, point: Document) -> str:
    name, best = max(verdict["fixed"].items(), key=lambda pair: pair[1]["accuracy"])
    lead = best["accuracy"] - point["accuracy"]
    if lead < _WORTH_MENTIONING or name in (ABSTAIN, verdict["against"]["baseline"]):
        return ""
    rate = Money(verdict["cost_unit"]).rate(best["cost"])
    return f" The most accurate model, {name}, is {100 * lead:.1f} points better, at {rate}."
