"""LangSmith's runs."""

from regime.models.conversation import Json
from regime.sources.logs.call import LoggedCall, conversation_id
from regime.sources.logs.rebuilding import rebuilt
from regime.sources.row import Row
from regime.sources.shape import Entry, Nesting, Shape

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens", "prompt_token_details")


def runs(document: Json) -> list[Json]:
    """Return the runs of a page, or a run with all those within it."""
    within = document.get("child_runs") or document.get("runs")
    if not (
        isinstance(within, list)
        and all(isinstance(run, dict) and "run_type" in run for run in within)
    ):
        return []
    outer = {key: value for key, value in document.items() if key != "child_runs"}
    flattened = [outer] if "run_type" in document else []
    for run in within:
        flattened += runs(run) or [run]
    return flattened


def _run(row: Row) -> Entry:
    call = LoggedCall(
        row,
        request=("inputs",),
        settings=("extra.invocation_params",),
        reply=("outputs",),
        metadata="extra.metadata",
        usage={name: row.json(name) for name in _COUNTS},
        model=row.text(
            "extra.metadata.ls_model_name", "inputs.model", "extra.invocation_params.model"
        ),
        failed=bool(row.get("error")),
        id=row.text("id"),
        group=conversation_id(row, "extra.metadata"),  # a run's own `session_id` is its project's
        trace=row.text("trace_id"),
        start=row.get("start_time"),
        end=row.get("end_time"),
    )
    return rebuilt(call)


SHAPE = Shape(
    "a LangSmith export",
    lambda row: row.has("run_type", "inputs"),
    _run,
    logged=True,
    is_request=lambda row: row.text("run_type").lower() == "llm",
    nesting=Nesting(id=lambda run: run.get("id"), parent=lambda run: run.get("parent_run_id")),
)
