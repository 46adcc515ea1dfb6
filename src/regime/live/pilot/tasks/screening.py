"""Finding the candidates that cannot work with a route's tools, before callers meet them.

A few opening requests that offer tools are also sent to the candidates, in the background. That can
show a model to be hopeless. It cannot show one to be good, so it is no part of any bound.
"""

from pydantic import BaseModel

from regime.gateway.records import choice_of
from regime.live.sample import Record

SAMPLES = 20  # for each candidate
_FEWEST = 10  # openings at which the baseline called a tool, before a candidate is judged
_HOPELESS = 0.1  # the share of those at which it called one too
_REFUSALS = ("http_400", "http_404", "http_422")  # any other failure may pass


class Screening(BaseModel):
    """How one candidate has done on the opening requests that it was sent in the background."""

    samples: int = 0
    tools_needed: int = 0
    tools_called: int = 0
    failed_at: float | None = None  # when it was found to be hopeless

    @property
    def is_hopeless(self) -> bool:
        return self.tools_needed >= _FEWEST and self.tools_called <= _HOPELESS * self.tools_needed

    def add(self, sample: Record, model: str, baseline: str) -> None:
        """Count a sample. It is evidence only if the baseline called a tool, and `model` answered or refused."""
        self.samples += 1
        calls = {call["action"]: call for call in sample["calls"]}
        if not (model in calls and baseline in calls and _calls_a_tool(calls[baseline])):
            return
        if "answer" in calls[model] or calls[model]["error"] in _REFUSALS:
            self.tools_needed += 1
            self.tools_called += _calls_a_tool(calls[model])


def _calls_a_tool(call: Record) -> bool:
    return "answer" in call and bool(choice_of(call)["message"].get("tool_calls"))
