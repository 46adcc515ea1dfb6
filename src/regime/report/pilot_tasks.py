"""What a pilot's page says where the promise is for whole tasks.

There each new task is drawn at random for one model, and a model's *share* is its chance. An *arm*
is the latest tasks of one segment on one model.
"""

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


def headline(status: RouteStatus) -> str:
    """Say what new tasks get, while a candidate has a share."""
    share = 1 - status.shares[status.baseline]
    return f"{share:.0%} of new tasks run on other models than {status.baseline}."


def saving_range(status: RouteStatus) -> str:
    """Spell the net saving's uncertainty, as two standard errors. Empty if there is none.

    The baseline's bill may be estimated from few tasks, so the saving is not exact.
    """
    if not (status.tasks and status.tasks.saving_error):
        return ""
    return f"give or take {units.dollars(2 * status.tasks.saving_error)}"


def bill_card(status: RouteStatus) -> Card:
    detail = f"of {status.baseline}'s, before grades: a forecast at today's shares"
    if status.net_bill_share is not None:
        detail += f". So far, the net bill is {status.net_bill_share:.0%}"
    return Card("Bill for new tasks", f"{status.bill_share:.0%}", detail=detail)


def assurance(status: RouteStatus) -> str:
    """Say on what grounds the models' shares of tasks meet the goal."""
    if status.budget is not None:
        return f"By what tasks have cost so far, the shares are set so that {status.goal}."
    if not status.graded:
        return f"So few tasks leave {status.baseline} that the goal holds even if they all fail."
    return f"No share is larger than the evidence proves safe: {status.goal}."


def doubts(status: RouteStatus) -> Iterator[str]:
    for model in status.tasks.doubted if status.tasks else ():
        yield f"More tasks fail on {model} than before, so its share is cut for now."


def success_card(status: RouteStatus) -> Card:
    title = "New tasks that succeed"
    change = status.accuracy_change
    if not (change and status.graded):
        return Card(title, "Unknown", detail="no outcome of a task speaks for what callers get")
    ends = units.span(change, units.points)
    basis = (
        f"against {status.baseline}: a forecast at today's shares, "
        f"from {units.counted(status.graded, 'outcome')}"
    )
    return Card(title, f"{units.points(change.estimate)} points", ends, basis)


def arms(status: RouteStatus) -> Table:
    """Tabulate each arm: its share, tasks, outcomes, success, cost and the bound on its loss."""
    assert status.tasks
    header = [
        "model",
        "share when it resumes" if status.stage in ("lapsed", "pinned") else "share",
        "tasks",
        "outcomes",
        "succeed",
        "cost a task",
        "loses at most",
    ]
    has_both_kinds = len({arm.with_tools for arm in status.tasks.arms}) > 1
    return [header, *(_arm_row(arm, has_both_kinds) for arm in status.tasks.arms)]


def about_tasks(status: RouteStatus) -> Iterator[str]:
    """Say which tasks the table of arms covers, and which outcomes are missing or overruled."""
    assert status.tasks
    tasks = status.tasks
    yield f"These are the latest {units.counted(tasks.latest, 'task')}."
    if tasks.pending:
        yield f"Outcomes that may yet come: {tasks.pending:,}. Each counts as the worst case."
    if tasks.missing:
        yield f"Outcomes that have not come in time: {tasks.missing:,}. They widen the bounds."
    if tasks.labelled:
        yield f"People have labelled {tasks.labelled:,}."
    if tasks.overruled:
        yield f"Their labels overrule the grade or the feedback on {tasks.overruled:,}."
    if tasks.undrawable_share >= _NOTABLE_SHARE:
        yield (
            f"{tasks.undrawable_share:.0%} of the tasks open on a stored prompt or conversation, "
            f"and so stay on {status.baseline}."
        )
    if status.untested_share >= _NOTABLE_SHARE:
        yield (
            f"No saving is counted on {status.untested_share:.0%} of the requests. "
            "Their tasks were not drawn, or began under a pin or before this promise."
        )


def _arm_row(arm: TaskArm, has_both_kinds: bool) -> list[str]:
    traits = [f"{column} = {level or 'none'}" for column, level in arm.levels.items()]
    if has_both_kinds:
        traits.insert(0, "with tools" if arm.with_tools else "without tools")
    return [
        f"{arm.model} ({', '.join(traits)})" if traits else arm.model,
        f"{arm.share:.1%}",
        f"{arm.tasks:,}",
        f"{arm.with_outcome:,}",
        "" if arm.success is None else f"{arm.success:.1%}",
        "" if arm.cost is None else units.dollars(arm.cost),
        "" if arm.most_lost is None else f"{100 * arm.most_lost:.1f} points",
    ]
