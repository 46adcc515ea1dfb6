"""The definitions of tools, in any dialect."""

from itertools import filterfalse
from typing import Any

from regime.models.conversation import Json, as_tool
from regime.sources.chats import bedrock, gemini, numbered
from regime.sources.row import Row, decoded

_SCHEMAS = ("parameters", "input_schema", "parameters_json_schema")
_NOT_A_LIST = "its `tools` must be a JSON list of objects"


def tools(logged: Any) -> list[Json]:
    """Return them as chat completions have them. Raises ValueError for anything else."""
    if logged is None:
        return []
    definitions = filterfalse(bedrock.is_cache_point, map(decoded, _listed(logged)))
    return [tool for definition in definitions for tool in _tools(definition)]


def is_definition(value: Any) -> bool:
    """Whether this defines a function, as a tool's result would not."""
    if not isinstance(value, dict):
        return False
    is_named = "name" in value and any(map(Row(value).has, _SCHEMAS))
    is_wrapped = isinstance(value.get("function"), dict) and "name" in value["function"]
    return is_named or is_wrapped or Row(value).has("function_declarations")


def _listed(logged: Any) -> list[Any]:
    if isinstance(logged, list) or numbered.is_numbered(logged):
        return numbered.in_order(logged)
    if not isinstance(logged, dict):
        raise ValueError(_NOT_A_LIST)
    by_name = {name: decoded(definition) for name, definition in logged.items()}
    if is_definition(logged) or not all(isinstance(tool, dict) for tool in by_name.values()):
        raise ValueError(_NOT_A_LIST)
    return [{"name": name, **definition} for name, definition in by_name.items()]


def _tools(definition: Any) -> list[Json]:
    if not isinstance(definition, dict):
        raise ValueError(_NOT_A_LIST)
    if not isinstance(definition.get("type"), str | None):
        raise ValueError("a tool's `type` must be a text")
    if "function" in definition:
        if not is_definition(definition):
            raise ValueError("a tool's definition has no name")
        return [definition]
    row = Row(definition)
    if wrapped := row.json("tool.json_schema"):  # by OpenInference
        return _tools(wrapped)
    if tool_spec := row.json("tool_spec"):
        return _tools(bedrock.definition(tool_spec))
    if declared := gemini.declarations(definition):
        return tools(declared)
    if not row.get("name", "type"):
        raise ValueError("a tool's definition has no name")
    if schema := row.json(*_SCHEMAS):
        field = "input_schema" if "input_schema" in definition else "parameters"
        definition = definition | {field: schema}
    return [as_tool(definition)]
