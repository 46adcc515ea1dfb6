"""`regime audit compare`: which judge agrees best with the labels, for its price."""

from pathlib import Path
from typing import Annotated

import typer

from regime.cli.audit import Grades, Risk, Study, app, open_audit
from regime.errors import InputError


@app.command()
def compare(
    study: Study,
    judge: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL", help="An entry of `models:` to try too; once for each."),
    ] = None,
    rubric: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A rubric to try, or its text; once for each."),
    ] = None,
    max_spend: Annotated[
        float | None,
        typer.Option(min=0, help="Dollars for this run; by default, what the study has left."),
    ] = None,
    mistakes: Annotated[
        int, typer.Option(min=0, help="How many to list for each judge or grader.")
    ] = 3,
    risk: Risk = False,
    grades: Grades = False,
) -> None:
    """Score every judge or grader on your labels, recommend one, and write judges.json."""
    from regime.pipeline.comparing import labels_of, write_scoreboard
    from regime.pipeline.named_judges import NamedJudges
    from regime.pipeline.prompting import TriedRubric
    from regime.report.judges_terminal import show_scoreboard

    audit = open_audit(study, risk, grades)
    if audit.judged.empty:
        raise InputError(f"{study} has no {audit.scale.judge}, so there is nothing to compare")
    if labels_of(audit).empty:
        raise InputError(
            f"none of today's answers of {study} has a label yet. Run `regime audit sample "
            f"{study}{audit.option}`, and then `regime audit label {study}{audit.option}`"
        )
    named = None
    if judge or rubric:
        rubrics = [TriedRubric.of(each, Path.cwd(), "--rubric") for each in rubric or ()]
        named = NamedJudges(audit, judge or (), rubrics, max_spend)
        named.ask()
    boards = write_scoreboard(audit.project, study).with_labels
    audited_board = next(board for board in boards if board.kind == audit.scale.name)
    show_scoreboard(audited_board, study, mistakes)
    path = audit.project.scoreboard(study).relative_to(audit.project.root)
    typer.echo(f"\nEvery mistake is in {path}, and `dvc repro` puts all this in the report.")
    if named and named.unasked:
        raise InputError(
            f"stopped at the spending limit, having spent {named.budget}; {named.unasked:,} grades "
            "are missing. Run it again with a larger --max-spend, and it asks only for those"
        )
