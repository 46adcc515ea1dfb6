"""What a pilot's page says where the promise is for whole tasks."""

from collections.abc import Iterator

from regime.live.status import RouteStatus, TaskArm
from regime.report import units
from regime.report.decision import Card
from regime.report.tables import Table

_NOTABLE_SHARE = 0.005  # of the requests; less would be printed as 0%


def promise(status: RouteStatus) -> str:
    if status.per == "task":
        return "The promise is for whole tasks."
    return "The promise is for each answer, and not for whole tasks."


def assurance(status: RouteStatus) -> str:
    if status.budget is not None:
        return f"By what tasks have cost so far, the shares are set so that {status.goal}."
    if not status.graded:
        return f"So few tasks leave {status.baseline} that the goal holds even if they all fail."
    return f"No share is larger than the evidence proves safe: {status.goal}."


def success_card(status: RouteStatus) -> Card:
    title = "Tasks that succeed"
    change = status.accuracy_change
    if not (change and status.graded):
        return Card(title, "Unknown", detail="no outcome of a task speaks for what callers get")
    ends = units.span(dict(change), units.points)
    basis = f"against {status.baseline}, on {units.counted(status.graded, 'outcome')}"
    return Card(title, f"{units.points(change.estimate)} points", ends, basis)


def arms(status: RouteStatus) -> Table:
    """Make a table with its header."""
    assert status.tasks
    header = [
        "model",
        "share ordered",
        "tasks",
        "outcomes",
        "succeed",
        "cost a task",
        "loses at most",
    ]
    return [header, *map(_arm_row, status.tasks.arms)]


def about_tasks(status: RouteStatus) -> Iterator[str]:
    assert status.tasks
    tasks = status.tasks
    yield f"These are the latest {units.counted(tasks.latest, 'task')}."
    if tasks.pending:
        yield f"Outcomes that may yet come: {tasks.pending:,}. Each counts as the worst case."
    if tasks.missing:
        yield f"Outcomes that have not come in time: {tasks.missing:,}. They widen the bounds."
    if status.untested_share >= _NOTABLE_SHARE:
        yield (
            f"{status.untested_share:.0%} of the requests were in no drawn task, as under a pin, "
            "and no saving is counted on them."
        )


def _arm_row(arm: TaskArm) -> list[str]:
    levels = ", ".join(f"{column} = {level or 'none'}" for column, level in arm.levels.items())
    return [
        f"{arm.model} ({levels})" if levels else arm.model,
        f"{arm.share:.1%}",
        f"{arm.tasks:,}",
        f"{arm.with_outcome:,}",
        "" if arm.success is None else f"{arm.success:.1%}",
        "" if arm.cost is None else units.dollars(arm.cost),
        "" if arm.most_lost is None else f"{100 * arm.most_lost:.1f} points",
    ]
