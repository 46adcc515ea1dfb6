"""The paper's Tables 1 to 6, and the two results that it gives only in its text."""

from collections.abc import Iterator, Mapping, Sequence

from regime.report.paper.runs import SeedScore, StudyRun, weights_in_words
from regime.report.sentences import listed
from regime.report.table_files import PrintedCell, PrintedRow, PrintedTable, Value
from regime.report.units import number, signed

_CORE_LEVELS = (0, 1, 2)
_GATE_LEVEL = 3
_TIE_IN_SDS = 1  # a smaller difference is within the noise between seeds
_PROTOCOL = "5-fold cross-validation with 5 seeds"
_SPREAD = "Losses are mean ± standard deviation over the seeds; lower is better."
_REGIMES = {
    "residual": "residual-bounded",
    "marginless": "no margin",
    "variance": "variance-bounded",
    "viable": "viable",
}


def tables_of(runs: Sequence[StudyRun]) -> list[PrintedTable]:
    """Make every table of the paper. One that no study has results for has no rows."""
    core = [run for run in runs if run.is_core]
    return [
        _class_losses(core),
        _diagnostics(core),
        _prior_gates([run for run in runs if _GATE_LEVEL in run.levels]),
        _rationale_oracle([run for run in runs if run.verdict.oracle]),
        _baselines([run for run in runs if run.has_ablation("mozannar")]),
        _cart([run for run in runs if run.has_ablation("cart")]),
        _auto_pick([run for run in runs if run.verdict.auto_pick]),
        _coverages([run for run in core if run.verdict.coverages]),
    ]


def _identity(run: StudyRun) -> dict[str, Value]:
    """Return the first columns of every CSV."""
    return {
        "study": run.study,
        "benchmark": run.benchmark,
        "set_up": run.set_up,
        "departures": "; ".join(run.departures),
        "n": run.verdict.n,
    }


def stand_in_notes(runs: Sequence[StudyRun]) -> Iterator[str]:
    for run in runs:
        if run.departures:
            yield stand_in_note(run.study, run.benchmark, run.departures)


def stand_in_note(study: str, benchmark: str | None, departures: Sequence[str]) -> str:
    return f"{study} is not the paper's run of {benchmark}: it has {listed(departures)}."


def _notes(runs: Sequence[StudyRun]) -> list[str]:
    """Return a table's notes: the weights in use, and how any run differs from the paper's."""
    weights = (run.verdict.weights for run in runs if run.verdict.weights)
    distinct_weights = list(dict.fromkeys(map(weights_in_words, weights)))
    notes = list(stand_in_notes(runs))
    if distinct_weights:
        notes.insert(
            0, f"The weights of correctness, risk and cost are {listed(distinct_weights, 'or')}."
        )
    return notes


def _columns(prefix: str, score: SeedScore) -> dict[str, Value]:
    return {f"{prefix}family": score.family, f"{prefix}loss": score.loss, f"{prefix}sd": score.sd}


def _lowest_in_bold(scores: Sequence[SeedScore]) -> list[PrintedCell]:
    lowest = min(score.loss for score in scores)
    return [PrintedCell(str(score), bold=score.loss == lowest) for score in scores]


def _with_rows(run: StudyRun) -> str:
    return f"{run.label}, {run.verdict.n:,} rows"


def _class_losses(runs: Sequence[StudyRun]) -> PrintedTable:
    """Make Table 1: each class's best loss, and the class that the theory predicts."""
    rows = []
    for run in runs:
        scores = [run.best_of_class(level) for level in _CORE_LEVELS]
        record = _identity(run)
        for level, score in enumerate(scores):
            record |= _columns(f"pi{level}_", score)
        predicted = run.verdict.predicted_class
        record["winner"] = min(_CORE_LEVELS, key=lambda level: scores[level].loss)
        record["predicted"] = predicted
        cells = [
            PrintedCell(_with_rows(run)),
            *_lowest_in_bold(scores),
            PrintedCell(f"Π{predicted}"),
        ]
        rows.append(PrintedRow(cells, record))

    notes = _notes(runs)
    gate_wins = [run.label for run in runs if run.verdict.chosen.level == _GATE_LEVEL]
    if gate_wins:
        notes.append(f"On {listed(gate_wins)}, Π3 beats all three.")
    caption = (
        f"The best loss of each class, by {_PROTOCOL}. {_SPREAD} Bold marks the lowest. "
        "The last column is the class that the theory predicts. "
        "As in the paper, reading a signal is free, even one that takes another model's call."
    )
    headings = ["Benchmark", "Π0 best ↓", "Π1 best ↓", "Π2 best ↓", "predicted"]
    return PrintedTable("table-1", caption, headings, "lcccc", rows, notes)


def _diagnostics(runs: Sequence[StudyRun]) -> PrintedTable:
    """Make Table 2: the theory's quantities for each study."""
    caption = (
        "The theory's quantities. α_emp is the AUC of the signals against the direct answer's "
        "correctness, and β its margin over break-even. n_min is the Bernstein threshold at "
        "q = 0.3 and δ = 0.05, and needs β > 0. C_Π1 and C_Π2 are the classes' ceilings; bold marks "
        "that of the predicted class."
    )
    headings = ["Benchmark", "n", "α_emp", "β", "nβ²", "n_min", "C_Π1", "C_Π2", "predicted class"]
    rows = [_diagnostics_row(run) for run in runs]
    return PrintedTable("table-2", caption, headings, "lrrrrrrrl", rows, _notes(runs))


def _diagnostics_row(run: StudyRun) -> PrintedRow:
    diagnostics = run.verdict.diagnostics
    predicted = run.verdict.predicted_class
    regime = _REGIMES[run.verdict.regime]
    signal_strength = None
    instance_ceiling = None
    if diagnostics.n_min is not None and diagnostics.beta is not None:
        signal_strength = run.verdict.n * diagnostics.beta**2
        instance_ceiling = diagnostics.instance_ceiling
    cells = [
        PrintedCell(run.label),
        PrintedCell(number(run.verdict.n)),
        PrintedCell(number(diagnostics.alpha)),
        PrintedCell(number(diagnostics.beta)),
        PrintedCell(number(signal_strength, 2)),
        PrintedCell(number(diagnostics.n_min)),
        PrintedCell(number(diagnostics.partition_ceiling), bold=predicted == 1),
        PrintedCell(number(instance_ceiling), bold=predicted == 2),
        PrintedCell(f"Π{predicted} ({regime})"),
    ]
    record = _identity(run) | {
        "alpha": diagnostics.alpha,
        "beta": diagnostics.beta,
        "n_beta_squared": signal_strength,
        "n_min": diagnostics.n_min,
        "pi1_ceiling": diagnostics.partition_ceiling,
        "pi2_ceiling": instance_ceiling,
        "residual_mass": diagnostics.residual_mass,
        "predicted": predicted,
        "regime": regime,
    }
    return PrintedRow(cells, record)


def _prior_gates(runs: Sequence[StudyRun]) -> PrintedTable:
    """Make Table 3: the prior gate, Π3, against the lower classes."""
    rows = []
    for run in runs:
        scores = [run.best_of_class(level) for level in run.levels]
        gate = run.best_of_class(_GATE_LEVEL)
        for level, score, loss in zip(run.levels, scores, _lowest_in_bold(scores), strict=True):
            gap = score.loss - gate.loss
            cells = [
                PrintedCell(f"Π{level}"),
                PrintedCell(score.family),
                loss,
                PrintedCell(_gap(gap)),
            ]
            record = _identity(run) | {"row": f"Π{level}", **_columns("", score)}
            record |= {"above_pi3": gap, "above_pi3_in_sds": score.sds_above(gate)}
            rows.append(PrintedRow(cells, record, section=_with_rows(run)))
    caption = (
        f"The prior gate against the lower classes, by {_PROTOCOL}. Only Π3 reads the prior. "
        f"{_SPREAD} Bold marks the lowest."
    )
    headings = ["Class", "best family", "loss", "Δ vs Π3"]
    return PrintedTable("table-3", caption, headings, "llcr", rows, _notes(runs))


def _gap(difference: float, sds: float | None = None) -> str:
    if not difference:
        return "0"
    if sds is None:
        return signed(difference, 4)
    return f"{signed(difference, 4)} ({abs(sds):.1f} sd)"


def _rationale_oracle(runs: Sequence[StudyRun]) -> PrintedTable:
    """Make Table 4: what reading the gold rationales would be worth."""
    caption = (
        f"What the gold rationales would be worth, by {_PROTOCOL}. They were written for the "
        "correct answer, so no row that reads them can be deployed. Each row is the best family "
        "for its inputs, and sd is the joint standard deviation over the seeds. Bold marks the lowest loss."
    )
    headings = ["Class and inputs", "best family", "loss", "std", "Δ vs Π3"]
    rows = [row for run in runs for row in _oracle_rows(run)]
    return PrintedTable("table-4", caption, headings, "llccl", rows, _notes(runs))


def _oracle_rows(run: StudyRun) -> Iterator[PrintedRow]:
    assert run.verdict.oracle
    by_inputs = {
        inputs: SeedScore(scores.family, scores.loss, scores.sd)
        for inputs, scores in run.verdict.oracle.rows.items()
    }
    gate = by_inputs.pop("rationale gate")
    blocks = {
        f"{_with_rows(run)}: without rationales": {
            f"Π{level}": run.best_of_class(level) for level in _CORE_LEVELS
        },
        "With ever more of the rationales (not deployable)": {
            f"Π2 + {inputs}": score for inputs, score in by_inputs.items()
        },
        "With a gate on the rationales (not deployable)": {"Π3 oracle": gate},
    }
    lowest = min(score.loss for block in blocks.values() for score in block.values())
    for position, (section, block) in enumerate(blocks.items()):
        for key, score in block.items():
            gap = score.loss - gate.loss
            cells = [
                PrintedCell(key),
                PrintedCell(score.family),
                PrintedCell(number(score.loss, 4), bold=score.loss == lowest),
                PrintedCell(number(score.sd, 4)),
                PrintedCell(_gap(gap, score.sds_above(gate))),
            ]
            record = _identity(run)
            record |= {"row": key, "deployable": position == 0}
            record |= _columns("", score)
            record |= {"above_pi3": gap, "above_pi3_in_sds": score.sds_above(gate)}
            yield PrintedRow(cells, record, section)


def _baselines(runs: Sequence[StudyRun]) -> PrintedTable:
    """Make Table 5: two learning-to-defer baselines against our winner."""
    rows = []
    for run in runs:
        mozannar = run.best_of_kind("mozannar")
        narasimhan = run.best_of_kind("narasimhan")
        level = run.verdict.chosen.level
        winner = run.best_of_class(level)
        cells = [
            PrintedCell(run.label),
            PrintedCell(str(mozannar)),
            PrintedCell(str(narasimhan)),
            PrintedCell(f"{winner} (Π{level})", bold=True),
            PrintedCell(f"{_standing(mozannar, winner)}; {_standing(narasimhan, winner)}"),
        ]
        record = _identity(run) | _columns("winner_", winner) | {"winner_class": level}
        for name, score in (("mozannar", mozannar), ("narasimhan", narasimhan)):
            record |= _columns(f"{name}_", score)
            record[f"{name}_above_winner_in_sds"] = score.sds_above(winner)
        rows.append(PrintedRow(cells, record))
    caption = (
        f"Two learning-to-defer baselines, both in Π2, by {_PROTOCOL}. {_SPREAD} Bold marks the "
        "winner of our pool. The verdict sets Mozannar and then Narasimhan against it, in joint "
        "standard deviations; less than one is a tie."
    )
    headings = ["Benchmark", "Mozannar (best)", "Narasimhan (best)", "Best (ours)", "Verdict"]
    return PrintedTable("table-5", caption, headings, "lcccl", rows, _notes(runs))


def _is_tie(first: SeedScore, second: SeedScore) -> bool:
    sds = first.sds_above(second)
    if sds is None:
        return first.loss == second.loss
    return abs(sds) < _TIE_IN_SDS


def _standing(score: SeedScore, winner: SeedScore) -> str:
    """Say whether a score ties, leads or trails the winner, and by how many standard deviations."""
    if _is_tie(score, winner):
        word = "ties"
    elif score.loss < winner.loss:
        word = "leads"
    else:
        word = "trails"
    sds = score.sds_above(winner)
    if sds is None:
        return word
    return f"{word} ({abs(sds):.1f})"


def _cart(runs: Sequence[StudyRun]) -> PrintedTable:
    """Make Table 6: CART routers against KMeans routers."""
    rows = []
    for run in runs:
        fixed = run.best_of_class(0)
        routers = {"KMeans": run.best_of_kind("kmeans"), "CART": run.best_of_kind("cart")}
        verdict = _routers_in_words(routers, fixed)
        losses = _lowest_in_bold(list(routers.values()))
        if _is_tie(*routers.values()):
            losses = [PrintedCell(cell.text) for cell in losses]
        cells = [
            PrintedCell(run.label),
            PrintedCell(number(fixed.loss, 4)),
            *losses,
            PrintedCell(verdict),
        ]
        record = _identity(run) | _columns("pi0_", fixed)
        for name, score in routers.items():
            record |= _columns(f"{name.lower()}_", score)
        rows.append(PrintedRow(cells, record | {"verdict": verdict}))
    caption = (
        f"Shallow CART routers against KMeans routers, by {_PROTOCOL}. {_SPREAD} Bold marks the "
        "better router, unless they are within one joint standard deviation."
    )
    headings = ["Benchmark", "Π0 best", "KMeans Π1 best", "CART Π1 best", "verdict"]
    return PrintedTable("table-6", caption, headings, "lcccl", rows, _notes(runs))


def _routers_in_words(routers: Mapping[str, SeedScore], fixed: SeedScore) -> str:
    gainers = [name for name, score in routers.items() if score.loss < fixed.loss]
    if len(gainers) == len(routers):
        against_fixed = "both beat Π0"
    elif gainers:
        against_fixed = f"only {gainers[0]} beats Π0"
    else:
        against_fixed = "neither beats Π0"
    if _is_tie(*routers.values()):
        return f"{against_fixed}; tied within noise"
    return f"{against_fixed}; {min(routers, key=lambda name: routers[name].loss)} better"


def _auto_pick(runs: Sequence[StudyRun]) -> PrintedTable:
    """Tabulate Appendix F.3: the classes that an inner cross-validation picks, and their loss."""
    rows = []
    for run in runs:
        direct_loss = run.score("direct").loss
        cells = [PrintedCell(run.label)]
        record = _identity(run) | {"direct_loss": direct_loss}
        assert run.verdict.auto_pick
        for kind, picks in run.verdict.auto_pick.by_kind.items():
            cells += [
                PrintedCell(_class_counts(picks.classes)),
                PrintedCell(signed(picks.loss - direct_loss)),
            ]
            record |= {f"{kind}_loss": picks.loss, f"{kind}_sd": picks.sd}
            for level in (*_CORE_LEVELS, _GATE_LEVEL):
                record[f"{kind}_pi{level}_folds"] = picks.classes.get(level, 0)
        record["winner_loss"] = run.verdict.chosen.loss
        cells.append(PrintedCell(signed(run.verdict.chosen.loss - direct_loss)))
        rows.append(PrintedRow(cells, record))
    caption = (
        "The class that an inner cross-validation picks in each of 25 training sets. The restricted "
        "pick leaves Π2 out where those rows give β ≤ 0 or n < n_min. Δ is the loss less that of "
        "always answering directly. The winner is the best family on the test folds."
    )
    headings = ["Benchmark", "picks", "Δ", "restricted picks", "restricted Δ", "winner's Δ"]
    return PrintedTable("table-auto-pick", caption, headings, "llrlrr", rows, _notes(runs))


def _class_counts(counts: Mapping[int, int]) -> str:
    return ", ".join(f"Π{level}: {count}" for level, count in counts.items())


def _coverages(runs: Sequence[StudyRun]) -> PrintedTable:
    """Tabulate the predicted class at each share q of the rows that is handed over."""
    coverages = ("0.2", "0.3", "0.4")
    rows = []
    for run in runs:
        predicted = run.verdict.coverages
        assert predicted
        cells = [PrintedCell(run.label), *(PrintedCell(f"Π{predicted[q]}") for q in coverages)]
        record = _identity(run) | {f"predicted_at_{q}": predicted[q] for q in coverages}
        rows.append(PrintedRow(cells, record))
    caption = (
        "The class that the theory predicts, as the share q of rows that are handed over varies."
    )
    headings = ["Benchmark", *(f"q = {q}" for q in coverages)]
    return PrintedTable("table-coverages", caption, headings, "lccc", rows, _notes(runs))
