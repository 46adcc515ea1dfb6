"""The paper's predictions and protocol in words, and how they compare with the verdict.

A class's *ceiling* is the theory's figure for what it can gain. `diagnostics` defines the other
quantities.
"""

from collections.abc import Iterator

from regime.report.documents.paper import PaperVerdict
from regime.report.documents.theory import TheoryVerdict
from regime.report.documents.verdict import ReportedVerdict
from regime.report.sentences import class_name, family_name, listed
from regime.report.tables import Table
from regime.report.units import number, percent, signed

_VISIBLE_GAIN = 0.0005  # a smaller one prints as 0.000


def prediction(verdict: TheoryVerdict) -> str:
    """Say which class the theory predicts, and why."""
    reason = _reason_for_prediction(verdict)
    if verdict.predicted_class == 1 and verdict.regime != "viable":
        reason += ", so it falls back on cells of similar inputs"
    predicted = class_name(verdict.predicted_class)
    return f"From its diagnostics alone, the theory predicts a {predicted}: {reason}."


def _reason_for_prediction(verdict: TheoryVerdict) -> str:
    if verdict.regime == "residual":
        return "almost no row has a better action than the best fixed one"
    if verdict.regime == "marginless":
        return (
            f"by its measure, no signal predicts {verdict.direct_name}'s mistakes well enough to "
            f"{_hand_over(verdict)}"
        )
    if verdict.regime == "variance":
        rows = verdict.diagnostics.n_min
        return f"by its measure, a model that decides input by input needs {rows:,} rows"
    return "there are rows enough for any class, so it takes the one with the higher ceiling"


def _hand_over(verdict: TheoryVerdict) -> str:
    """Say what the theory's controller does with doubtful rows."""
    fallback = verdict.diagnostics.fallback
    return "abstain on them" if fallback == "abstain" else f"hand them to {fallback}"


def against_the_verdict(verdict: ReportedVerdict) -> Iterator[str]:
    """Say whether the predicted class was chosen, and why a ceiling and the gain may seem at odds."""
    choice = family_name(verdict.chosen)
    if verdict.predicted_class == verdict.chosen.level:
        yield f"The choice, {choice}, is of that class."
    else:
        yield " ".join([f"The choice is {choice}.", *verdict.disagreement])
    yield from _about_ceilings(verdict)


def _about_ceilings(verdict: ReportedVerdict) -> Iterator[str]:
    """Explain why the measured gain may be above or below the theory's ceilings, where it is."""
    gain = verdict.gain.estimate
    direct = verdict.direct_name
    partition_ceiling = verdict.diagnostics.partition_ceiling
    instance_ceiling = verdict.diagnostics.instance_ceiling or 0.0
    lowest_shown = min(
        partition_ceiling,
        instance_ceiling,
        verdict.premises.partition_ceiling,
        verdict.premises.instance_ceiling or 0.0,
    )
    if verdict.chosen.level and (verdict.regime != "viable" or gain > lowest_shown):
        yield (
            f"The controller can gain {number(gain)} whatever the figures below say, because they "
            f"measure two narrow kinds of controller: KMeans cells, and one that picks {direct}'s "
            f"least trusted {percent(verdict.diagnostics.q)} of answers and can only "
            f"{_hand_over(verdict)}."
        )
    if max(partition_ceiling, instance_ceiling) > gain + _VISIBLE_GAIN:
        yield (
            "A ceiling does not mean that more could be gained. Both read every signal free of "
            "charge, and the Π1 ceiling is measured on the rows that chose it, where noise alone "
            "makes it positive."
        )
    if instance_ceiling > _VISIBLE_GAIN and direct != verdict.best_fixed:
        direct_loss = number(verdict.fixed[direct].loss)
        best_loss = number(verdict.fixed[verdict.best_fixed].loss)
        yield (
            f"The Π2 ceiling counts from always {direct}, whose loss is {direct_loss}; the "
            f"gains above count from always {verdict.best_fixed}, whose loss is {best_loss}."
        )


def diagnostics(verdict: TheoryVerdict) -> Table:
    """Tabulate the theory's quantities, each with its meaning."""
    quantities = verdict.diagnostics
    direct = verdict.direct_name
    return [
        ["", "value", "meaning"],
        [
            "P(R)",
            number(quantities.residual_mass),
            "the share of rows on which some action beats the best fixed one",
        ],
        [
            "oracle gain",
            number(quantities.oracle_gain),
            "the gain of knowing each row's best action; no controller gains more",
        ],
        [
            "α",
            number(quantities.alpha),
            f"how well the signals tell {direct}'s right answers from its wrong ones (AUC: 0.5 is chance)",
        ],
        [
            "α_min",
            number(quantities.alpha_min),
            f"the α at which it pays to pick doubtful rows and {_hand_over(verdict)}",
        ],
        ["β", number(quantities.beta), "the margin, α − α_min"],
        [
            "n_min",
            number(quantities.n_min),
            "the rows needed to confirm an instance-level gain at that margin",
        ],
        [
            "tail precision",
            number(quantities.tail_precision),
            f"the share wrong among {direct}'s least trusted {percent(quantities.q)} of answers; "
            "the theory takes it to be at least α",
        ],
        [
            "Π1 ceiling",
            number(quantities.partition_ceiling),
            "what KMeans cells gain over the best fixed action, on their own rows",
        ],
        [
            "Π2 ceiling",
            number(quantities.instance_ceiling),
            f"the scale of an instance-level gain over always {direct}",
        ],
    ]


def fallbacks(verdict: ReportedVerdict) -> Table:
    """Tabulate, for each other action, whether it pays to hand it the least trusted answers."""
    rows = [
        ["hand the least trusted to", "tail precision", "break-even", "clears it", "measured gain"]
    ]
    for fallback in verdict.premises.fallbacks:
        rows.append(
            [
                fallback.action,
                number(fallback.tail_precision),
                number(fallback.break_even),
                "yes" if fallback.clears else "no",
                signed(fallback.gain_over_direct),
            ]
        )
    return rows


def paper_headline(verdict: PaperVerdict) -> str:
    name = family_name(verdict.chosen)
    if verdict.chosen.is_fixed:
        return f"By the paper's protocol, the best choice is a fixed action: {name}."
    return f"By the paper's protocol, the best controller is the {name}."


def paper_explanation(verdict: PaperVerdict) -> Iterator[str]:
    """Say by how much the winner wins, how far to trust that, and what the theory predicts."""
    chosen = verdict.chosen
    if chosen.level:
        yield (
            f"Its loss is {chosen.loss:.4f}, which is {verdict.gain.estimate:.4f} below that of "
            "the best Π0 family."
        )
        yield (
            "This protocol charges nothing for the signals read, picks the winner on the test folds "
            "and gives no interval. Use the default protocol before deploying."
        )
    else:
        yield f"No controller has a loss below its {chosen.loss:.4f}."
    yield prediction(verdict)
    predicted_family = verdict.classes.get(verdict.predicted_class)
    if predicted_family and verdict.predicted_class != chosen.level:
        behind = verdict.families[predicted_family].loss - chosen.loss
        yield f"Measured, the best family of that class is {behind:.4f} behind the winner."


def difference(default: ReportedVerdict, paper: PaperVerdict) -> Iterator[str]:
    """Say why the two protocols' figures differ on this table."""
    which = "the same" if default.chosen.level == paper.chosen.level else "another"
    opening = (
        f"The paper's protocol picks {which} class, {family_name(paper.chosen)}, with a gain of "
        f"{signed(paper.gain.estimate)}"
    )
    if default.goal:
        yield (
            f"{opening}. It knows nothing of your goal and goes by the weights, so the two do not "
            "compare."
        )
    else:
        yield f"{opening} against the default protocol's {signed(default.gain.estimate)}."
    if paper.chosen.needs:
        yield (
            f"Its controller reads the output of {listed(paper.chosen.needs)}, yet pays only for "
            "the action that it takes. The default protocol pays for every call."
        )
    if paper.chosen.level:
        yield (
            "It names the family that did best on the test folds, which flatters that family. The "
            "default protocol picks on training rows only."
        )
    if default.groups:
        yield "It lets rows of one group fall in different folds; the default protocol does not."
    if not default.goal and default.gain.estimate > paper.gain.estimate:
        yield (
            "The default protocol has other families: they take several steps, rank skewed signals "
            "and read text."
        )
