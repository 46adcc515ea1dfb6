"""Where each convention keeps a call among a span's attributes.

They are OpenTelemetry's own, OpenLLMetry's, OpenInference's, Vercel's, Google ADK's and Pydantic
AI's. Other tracers keep these attributes too, in their metadata.
"""

from typing import Any

from regime.importers.sources import chats
from regime.importers.sources.chats.settings import schema_format
from regime.importers.sources.row import Row
from regime.models.conversation import Json

REQUESTS = (
    "gen_ai.input.messages",
    "ai.prompt.messages",
    "llm.input_messages",
    "gen_ai.prompt",
    "gcp.vertex.agent.llm_request",
    "llm.prompts",
    "input.value",
)
REPLIES = (
    "gen_ai.output.messages",
    "gcp.vertex.agent.llm_response",
    "output.value",  # often the provider's whole reply, which says more than the next
    "llm.output_messages",
    "gen_ai.completion",
    "ai.response.text",
    "ai.response.object",
)
SETTINGS = (
    "gen_ai.request",
    "llm.invocation_parameters",
    "llm.request",
    "ai.prompt",
    "ai.settings",
)
_TOOLS = ("gen_ai.tool.definitions", "llm.tools")
_PYDANTIC = "model_request_parameters"


class SpanAttributes:
    """The attributes at a path of a row. If there are none, each method finds nothing."""

    def __init__(self, row: Row, place: str) -> None:
        self._row = row
        self._place = place
        self.present = bool(place) and row.has(place)

    def paths(self, *names: str) -> list[str]:
        """Return the paths of those of these attributes that the span has."""
        if not self.present:
            return []
        paths = (f"{self._place}.{name}" for name in names)
        return [path for path in paths if self._row.peek(path) is not None]

    def json(self, *names: str) -> Any:
        return self._row.json(*self.paths(*names))

    def text(self, *names: str) -> str:
        return self._row.text(*self.paths(*names))

    @property
    def has_json_in_texts(self) -> bool:
        """Whether the turns were written as OpenLLMetry writes them."""
        return bool(self.paths("llm.request.type", "gen_ai.prompt.0"))

    def settings(self) -> Json:
        """Return the tools and the form of the answer, where they stand apart from other settings."""
        settings: Json = {}
        functions = chats.tools(self.json(f"{_PYDANTIC}.function_tools"))
        outputs = chats.tools(self.json(f"{_PYDANTIC}.output_tools"))
        if tools := [*functions, *outputs] or chats.tools(self.json(*_TOOLS)):
            settings["tools"] = tools
        if self.json(f"{_PYDANTIC}.allow_text_output") is False:
            settings["tool_choice"] = "required"
        schemas = ["gen_ai.request.structured_output_schema", "ai.schema"]
        if self.text(f"{_PYDANTIC}.output_mode") == "native":
            schemas.append(f"{_PYDANTIC}.output_object.json_schema")
        if schema := self.json(*schemas):
            settings["response_format"] = schema_format(schema)
        return settings

    def usage(self) -> Any:
        counts = self.json("ai.usage", "llm.token_count", "gen_ai.usage")
        if isinstance(counts, dict) and (total := self.json("llm.usage.total_tokens")):
            return counts | {"total_tokens": total}
        return counts

    def stop(self) -> str:
        return self.text(
            "gen_ai.response.finish_reasons.0", "ai.response.finishReason", "llm.finish_reason"
        )

    def model_asked(self) -> str:
        return self.text("gen_ai.request.model", "llm.invocation_parameters.model", "ai.model.id")

    def model_answering(self) -> str:
        return self.text("gen_ai.response.model", "ai.response.model", "llm.model_name")
