"""Our rows paired with the published ones, and what to run for those that we lack."""

from dataclasses import dataclass

from regime.report.paper import published
from regime.report.table_files import PrintedRow, PrintedTable


@dataclass(frozen=True)
class Contents:
    title: str
    needs: str  # what makes its results


_PROTOCOL = "a study in run, and paper.enabled: true"
CONTENTS = {
    "table-1": Contents("Table 1: each class's best loss", _PROTOCOL),
    "table-2": Contents("Table 2: the theory's quantities", _PROTOCOL),
    "table-3": Contents("Table 3: the prior gate", "textvqa, or a study with a prior, in run"),
    "table-4": Contents("Table 4: the rationale oracle", "aokvqa in run"),
    "table-5": Contents("Table 5: learning to defer", "paper.baselines: true"),
    "table-6": Contents("Table 6: CART routers", "paper.cart: true"),
    "table-7": Contents("Table 7: other weights", "regime sweep STUDY"),
    "table-auto-pick": Contents("Appendix F.3: the automatic pick", "paper.auto_pick: true"),
    "table-coverages": Contents("Section 3: other coverages", "paper.coverages: true"),
    "figure-1": Contents("Figure 1: the classes", _PROTOCOL),
    "figure-2": Contents("Figure 2: the viability threshold", "a study whose signals have an α"),
    "figure-3": Contents("Figure 3: the winning class", _PROTOCOL),
    "figure-4": Contents("Figure 4: the cells' anatomy", "a study whose signals vary"),
    "figure-5": Contents("Figure 5: crossing the threshold", "bernstein in synthetics"),
    "figure-6": Contents("Figure 6: Π1 against Π2", "phases in synthetics"),
    "figure-7": Contents("Figure 7: Π2 against Π3", "prior in synthetics"),
    "figure-weights": Contents("The winner against each weight", "regime sweep STUDY"),
}


@dataclass(frozen=True)
class Pair:
    """One row of a comparison. It lacks ours if we have not run it, and theirs if they have not."""

    ours: PrintedRow | None
    theirs: published.PublishedRow | None


def pairs(table: PrintedTable) -> list[Pair]:
    """Pair the paper's rows with ours, in its order, and then list our other rows.

    A stand-in, whose set-up differs from the paper's, is not paired. If a benchmark has only
    stand-ins, the paper's rows for it are also listed as not run.
    """
    paired: list[Pair] = []
    others = list(table.rows)
    published_rows = published.TABLES[table.name]
    for benchmark in dict.fromkeys(row.benchmark for row in published_rows):
        theirs = {row.key: row for row in published_rows if row.benchmark == benchmark}
        ours = [row for row in others if row.record["benchmark"] == benchmark]
        others = [row for row in others if row not in ours]
        if not any(map(_is_faithful, ours)):
            paired += [Pair(None, row) for row in theirs.values()]
        for row in ours:
            counterpart = theirs.get(str(row.record.get("row", "")))
            paired.append(Pair(row, counterpart if _is_faithful(row) else None))
    return paired + [Pair(row, None) for row in others]


def _is_faithful(row: PrintedRow) -> bool:
    return row.record["set_up"] == "the paper's"
