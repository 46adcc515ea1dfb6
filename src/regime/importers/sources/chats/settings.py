"""A request's tools and settings, under the names of chat completions."""

import math
from collections.abc import Sequence
from typing import Any

from regime.importers.sources.chats import bedrock, gemini
from regime.importers.sources.chats.definitions import tools
from regime.importers.sources.otlp import plain_value
from regime.importers.sources.row import Row, decoded, joined
from regime.models.apis import MESSAGES, RESPONSES
from regime.models.conversation import Json

# The fields of a request that shape its reply. The others say how to deliver or to store it.
FORM = ("response_format", "tool_choice", "parallel_tool_calls")
_PASSED_ON = (
    "reasoning_effort",
    "verbosity",
    "logit_bias",
    "web_search_options",
    "thinking",
    "cache_control",
)
_LIMITS = ("max_tokens", "max_completion_tokens")
_NUMBERS = (*_LIMITS, "seed", "temperature", "top_p", "presence_penalty", "frequency_penalty")
_OTHER_NAMES = {
    "tools": ("functions", "tool_config.tools"),
    "tool_choice": ("function_call",),
    "reasoning_effort": ("reasoning.effort", "output_config.effort"),
    "verbosity": ("text.verbosity",),
    "stop": ("stop_sequences",),
    "max_tokens": ("max_output_tokens",),
    "n": ("candidate_count", "choice.count"),
}
_GROUPS = ("config", "generation_config", "inference_config")  # of Gemini and Bedrock
# What tracers write for a setting that was never set.
UNSET_WORDS = ("null", "None", "undefined", "NOT_GIVEN")
_UNSET_NUMBER = -1
_SIGNED = ("seed", "presence_penalty", "frequency_penalty")  # for which that is a real value


class _Places:
    """The objects of a record that may hold settings. The first that has a setting gives it."""

    def __init__(self, row: Row, places: Sequence[str]) -> None:
        self._row = row
        self._places: list[str] = []
        for place in places:
            if not place or isinstance(row.peek(place), dict):
                groups = [joined(place, group) for group in _GROUPS]
                self._places += [place, *(path for path in groups if row.peek(path))]

    def paths(self, name: str) -> list[str]:
        names = (name, *_OTHER_NAMES.get(name, ()))
        return [joined(place, spelling) for place in self._places for spelling in names]

    def get(self, name: str) -> Any:
        for path in self.paths(name):
            value = self._row.json(path)
            if value is None:
                continue
            value = plain_value(value)
            if value not in (None, [], *UNSET_WORDS):
                return value
        return None

    def verbatim(self, name: str) -> Any:
        return next(filter(None, map(self._row.verbatim, self.paths(name))), None)


def request(row: Row, *places: str, otherwise: Json | None = None) -> Json:
    """Return the tools and settings at any of these paths. The path "" is the record itself."""
    logged = _Places(row, places)
    settings = {
        "tools": tools(logged.get("tools")) or None,
        "response_format": _response_format(logged),
        "tool_choice": _tool_choice(logged),
        "parallel_tool_calls": _parallel_calls(logged),
        "stop": _stop(logged.verbatim("stop")),
    }
    settings |= {name: logged.get(name) for name in _PASSED_ON}
    settings |= {name: _number(name, logged.get(name)) for name in _NUMBERS}
    for name, value in (otherwise or {}).items():
        settings[name] = settings[name] or value or None
    if not settings["tools"]:  # servers refuse these alone
        settings |= dict.fromkeys(("tool_choice", "parallel_tool_calls"))
    return {name: value for name, value in settings.items() if value is not None}


def answers_asked_for(row: Row, *places: str) -> int:
    """Return how many alternative answers the request at these paths asked for."""
    return int(_number("n", _Places(row, places).get("n")) or 1)


def _number(name: str, logged: Any) -> float | None:
    if logged is None:
        return None
    try:
        number = float(logged)
    except (TypeError, ValueError):
        return None
    if not math.isfinite(number):  # Langfuse writes Infinity for no limit
        return None
    if (number == _UNSET_NUMBER and name not in _SIGNED) or (number == 0 and name in _LIMITS):
        return None
    if str(logged).isdecimal():
        return int(logged)  # a seed may have more digits than a float
    return int(number) if number.is_integer() else number


def _stop(logged: Any) -> Any:
    """Read the stop sequences with care, since one may be a line break, or only look like JSON."""
    parsed = plain_value(decoded(logged))
    if parsed in (None, "", [], {}, *UNSET_WORDS):
        return None
    are_texts = isinstance(parsed, list) and all(isinstance(stop, str) for stop in parsed)
    return parsed if are_texts else logged


def _parallel_calls(logged: _Places) -> Any:
    parallel = logged.get("parallel_tool_calls")
    if isinstance(parallel, str):
        return parallel.lower() == "true"
    return False if logged.get("tool_choice.disable_parallel_tool_use") is True else parallel


def _tool_choice(logged: _Places) -> Any:
    if calling_config := logged.get("tool_config.function_calling_config"):
        return gemini.tool_choice(calling_config)
    choice = logged.get("tool_choice")
    if converse_choice := logged.get("tool_config.tool_choice"):
        choice = bedrock.tool_choice(converse_choice)
    if not isinstance(choice, dict) or "function" in choice:
        return "required" if choice == "any" else choice
    if name := choice.get("name") or choice.get("toolName"):
        choice = {"name": name}
    elif choice.get("type") not in ("auto", "any", "required", "none"):
        return choice
    return MESSAGES.settings({"tool_choice": choice})["tool_choice"]


def _response_format(logged: _Places) -> Any:
    if form := logged.get("response_format"):
        return response_format(form)
    if form := logged.get("text.format"):
        return RESPONSES.settings({"text": {"format": form}})["response_format"]
    if schema := logged.get("output_config.format.schema") or logged.get("response_json_schema"):
        return schema_format(schema)
    if schema := logged.get("response_schema"):
        return schema_format(gemini.json_schema(schema))
    if logged.get("response_mime_type") == "application/json":
        return {"type": "json_object"}
    return None


def response_format(form: Any) -> Any:
    """Return the answer's format as chat completions has it.

    Frameworks log a bare schema, and Vercel's SDK has a type of its own.
    """
    if isinstance(form, dict) and "properties" in form:
        return schema_format(form)
    if isinstance(form, dict) and form.get("type") == "json":
        return schema_format(form["schema"]) if form.get("schema") else {"type": "json_object"}
    return form


def schema_format(schema: Any) -> Any:
    """Return the format that asks for JSON by this schema."""
    if not isinstance(schema, dict):
        return schema  # such as a class's name, which the checks refuse
    return MESSAGES.settings({"output_config": {"format": {"schema": schema}}})["response_format"]
