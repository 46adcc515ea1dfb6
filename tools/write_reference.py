"""Write the manual's reference of commands and settings from the code, so that it cannot drift.

    python tools/write_reference.py

A command's words are its help. A setting's words are its field's description, or the docstring
below the field, or the comments above and beside it.
"""

import ast
import importlib
import inspect
import io
import json
import pkgutil
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from regime import studies
from regime.cli import app
from regime.gateway.settings import Duration, RouteSettings, Settings
from regime.generation.settings import Serving, StudyPlan
from regime.pipeline.params import Params
from regime.runtime.endpoints import ModelEntry
from regime.studies.base import Study

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
NOTICE = "<!-- Written by tools/write_reference.py. Edit the code, and run that again. -->"

Block = type[BaseModel]  # a mapping in a YAML file

_WORDS_FOR_TYPES = {
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
    Path: "path",
    list: "list",
    tuple: "list",
    dict: "mapping",
}


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    parts_by_name = {"commands.md": _commands_page(), "settings.md": _settings_page()}
    return {FOLDER / name: "\n\n".join(parts) + "\n" for name, parts in parts_by_name.items()}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def _prose(text: str) -> str:
    """Put text on one line, and escape what Markdown would take for a tag, emphasis or a cell."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*|])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "`".join(parts)


# Commands


def commands(group: Any = None, prefix: str = "regime") -> dict[str, Any]:
    """Return every command, by the words that run it."""
    group = group or typer.main.get_command(app)
    by_words = {}
    for name, command in group.commands.items():
        words = f"{prefix} {name}"
        if hasattr(command, "commands"):
            by_words |= commands(command, words)
        else:
            by_words[words] = command
    return by_words


def _commands_page() -> Iterator[str]:
    yield "# Commands"
    yield NOTICE
    yield "Every command takes `--help`. Bad input exits with 2, and prints each problem on a line."
    overview = []
    for words, command in commands().items():
        link = f"[`{words}`](#{words.replace(' ', '-')})"
        summary = command.help.split("\n\n")[0]
        overview.append([link, _prose(summary)])
    yield _table(["command", "what it does"], overview)
    for words, command in commands().items():
        yield from _command_section(words, command)


def _command_section(words: str, command: Any) -> Iterator[str]:
    arguments = [parameter for parameter in command.params if _is_argument(parameter)]
    usage = [words, *map(_as_typed, arguments)]
    if len(arguments) < len(command.params):
        usage.append("[OPTIONS]")
    yield f"## {words}"
    yield f"```text\n{' '.join(usage)}\n```"
    yield from map(_prose, command.help.split("\n\n"))
    rows = [
        [f"`{_as_typed(parameter)}`", _parameter_default(parameter), _parameter_help(parameter)]
        for parameter in command.params
    ]
    if rows:
        yield _table(["argument or option", "default", "meaning"], rows)


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _as_typed(parameter: Any) -> str:
    placeholder = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        if placeholder.startswith("["):  # it shows already which part may be left out
            return placeholder
        if parameter.nargs == -1 and not placeholder.endswith("..."):
            placeholder += "..."
        return placeholder if parameter.required else f"[{placeholder}]"
    spellings = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return spellings if parameter.is_flag else f"{spellings} {placeholder}"


def _parameter_default(parameter: Any) -> str:
    default = parameter.default
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return _prose(parameter.show_default)
    if isinstance(default, bool):
        return "on" if default else "off"
    if default in (None, "") or not parameter.show_default:
        return ""
    if isinstance(default, Enum):
        default = default.value
    return f"`{default}`"


def _parameter_help(parameter: Any) -> str:
    text = _prose(parameter.help or "")
    if parameter.multiple and not re.search("Repeat|once for each", text):
        text += " You may repeat it."
    return text


# Settings


def study_kinds() -> dict[str, type[Study]]:
    """Return the class of each kind of study, by the kind's name."""
    kinds = {}
    for module in pkgutil.iter_modules(studies.__path__):
        imported = importlib.import_module(f"{studies.__name__}.{module.name}")
        if hasattr(imported, "STUDY"):
            kinds[module.name] = imported.STUDY
    return kinds


def _settings_page() -> Iterator[str]:
    yield "# Settings"
    yield NOTICE
    yield (
        "Regime refuses a key that is not listed here, and names it. "
        "A length of time is written as `90s`, `30m`, `12h` or `30d`."
    )

    yield "## gateway.yaml"
    yield (
        "The file needs `models`, and a `controller`, a `pilot` or `routes`. "
        "Paths are taken from the file's folder. [The gateway](gateway.md) describes its behaviour."
    )
    yield _keys(Settings, without=[RouteSettings], sections=["limits"])
    yield "### A route"
    yield "These keys stand at the file's top level, or under a name in `routes`."
    yield _keys(RouteSettings, sections=["pilot"])
    yield from _sections(Settings, ["pilot", "limits"])

    yield "## params.yaml"
    yield "This file configures [the pipeline](pipeline.md)."
    sections = ["loss", "select", "paper", "judge"]
    yield _keys(Params, sections=[*sections, "serving"])
    yield from _sections(Params, sections)
    yield "### serving"
    yield _keys(Serving)
    yield from _study_sections()

    yield "## models.yaml"
    yield (
        "`regime init --models` reads this file. It has the keys of [gateway.yaml](#gatewayyaml), "
        "without `controller`. It may also have `baseline`, which names "
        "[today's model](questions.md#modelsyaml)."
    )

    yield "## A model's entry"
    yield (
        "An entry under `models` has the same keys in all three files. "
        "See also [Models and servers](models.md) and [Prices](prices.md)."
    )
    yield _keys(ModelEntry)


def _study_sections() -> Iterator[str]:
    yield "### Every study"
    yield (
        "These keys stand under a name in `studies`. "
        "The key `kind` says [which kind of study](studies.md) it is, and defaults to that name."
    )
    yield _keys(Study)
    yield "### A study that asks models"
    yield (
        "`kind: questions` takes these keys too. So do the benchmarks that call a language model, "
        "which have some defaults of their own."
    )
    yield _keys(StudyPlan)
    for kind, study in study_kinds().items():
        if set(study.model_fields) - set(Study.model_fields) - set(StudyPlan.model_fields):
            yield f"### kind: {kind}"
            yield _keys(study, without=[Study, StudyPlan])


def _sections(block: Block, keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        yield f"### {key}"
        yield _keys(inner_block(block.model_fields[key].annotation))


def _keys(block: Block, without: Sequence[Block] = (), sections: Sequence[str] = ()) -> str:
    """Tabulate a block's keys, less those of `without`. `sections` have tables of their own."""
    listed_elsewhere = {key for other in without for key in other.model_fields}
    rows = []
    for key in block.model_fields:
        if key in sections:
            rows.append([f"[`{key}`](#{key})", "mapping", "", description(block, key)])
        elif key not in listed_elsewhere:
            rows.extend(_rows(block, key))
    return _table(["key", "value", "default", "meaning"], rows)


def _rows(block: Block, key: str, prefix: str = "") -> Iterator[list[str]]:
    """Yield the row of one key, and then the rows of the keys under it."""
    field = block.model_fields[key]
    value = " or ".join(dict.fromkeys(_value_words(field.annotation)))
    yield [f"`{prefix}{key}`", value, _setting_default(field), description(block, key)]
    inner = inner_block(field.annotation)
    if inner in (None, ModelEntry, RouteSettings):  # the last two have tables of their own
        return
    is_by_name = get_origin(field.annotation) is dict
    inner_prefix = f"{prefix}{key}.NAME." if is_by_name else f"{prefix}{key}."
    for inner_key in inner.model_fields:
        yield from _rows(inner, inner_key, inner_prefix)


def inner_block(annotation: Any) -> Block | None:
    """Return the block that a field holds, if it holds one."""
    if get_origin(annotation) is None:
        is_block = isinstance(annotation, type) and issubclass(annotation, BaseModel)
        return annotation if is_block else None
    return next(filter(None, map(inner_block, get_args(annotation))), None)


def _value_words(annotation: Any) -> Iterator[str]:
    """Yield each form that a value may take."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if annotation == Duration:
        yield "length of time"
    elif origin is Annotated:
        yield from _value_words(arguments[0])
    elif origin in (Union, UnionType):
        for member in arguments:
            yield from _value_words(member)
    elif origin is Literal:
        yield ", ".join(f"`{choice}`" for choice in arguments)
    elif origin in (list, tuple) and get_origin(arguments[0]) is Literal:
        yield f"list of {next(_value_words(arguments[0]))}"
    elif annotation is ModelEntry:
        yield "[a model](#a-models-entry)"
    elif annotation is not NoneType:
        yield _WORDS_FOR_TYPES.get(origin or annotation, "mapping")


def _setting_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, ModelEntry):
        return f"`{default.name}`"
    if default in (None, (), [], {}) or isinstance(default, BaseModel):
        return ""
    if isinstance(default, str | Path):
        return f"`{default}`"
    return f"`{json.dumps(default)}`"


def description(block: Block, key: str) -> str:
    """Return what the code says of a setting, as sentences. It is empty if the code is silent."""
    text = block.model_fields[key].description
    for defining_class in block.__mro__:
        if not text and key in vars(defining_class).get("__annotations__", {}):
            notes = _notes_on_fields(inspect.getfile(defining_class))
            text = notes.get((defining_class.__name__, key))
    return _prose(text or "")


@cache
def _notes_on_fields(path: str) -> dict[tuple[str, str], str]:
    """Return the docstring or the comments of each field in a file, by its class and its name."""
    source = Path(path).read_text("utf-8")
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {token.start[0]: token for token in tokens if token.type == tokenize.COMMENT}
    notes = {}
    for definition in ast.parse(source).body:
        if not isinstance(definition, ast.ClassDef):
            continue
        for field, following in zip(definition.body, [*definition.body[1:], None], strict=True):
            if isinstance(field, ast.AnnAssign):
                note = _docstring(following) or _comments_on(field, comments)
                notes[definition.name, ast.unparse(field.target)] = note
    return notes


def _docstring(statement: ast.stmt | None) -> str:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return str(statement.value.value)
    return ""


def _comments_on(field: ast.AnnAssign, comments: Mapping[int, tokenize.TokenInfo]) -> str:
    """Join the comment above a field and the comment beside it. `comments` are by line."""
    first_line = field.lineno
    while first_line - 1 in comments and comments[first_line - 1].line.lstrip().startswith("#"):
        first_line -= 1
    above = range(first_line, field.lineno)
    beside = range(field.lineno, field.end_lineno + 1)
    sentences = []
    for lines in (above, beside):
        text = " ".join(comments[line].string.lstrip("# ") for line in lines if line in comments)
        if text:
            sentences.append(_as_sentence(text))
    return " ".join(sentences)


def _as_sentence(comment: str) -> str:
    if comment.split()[0].rstrip(",;:").isalpha() and comment.split()[0].islower():
        comment = comment[0].upper() + comment[1:]
    return comment.removesuffix(".") + "."


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8", newline="\n")
