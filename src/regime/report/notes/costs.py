"""The warning that the weights do not suit a table's costs, which both protocols' verdicts store."""

from regime.table.outcomes import CostImbalance

_PROBLEMS = {
    CostImbalance.IRRELEVANT: (
        "Cost is all but irrelevant: no call loses a thousandth of what a wrong answer does."
    ),
    CostImbalance.DOMINANT: "Cost is all that matters: a call loses more than a wrong answer does.",
}


def cost_warning(imbalance: CostImbalance) -> str:
    return (
        f"{_PROBLEMS[imbalance]} Ask with --max-drop or --budget instead, scale costs so that the "
        "cheapest action averages 1, or change the cost weight."
    )
