"""Renders prompts from the Jinja templates in the project's prompts/ folder."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
import jinja2.meta

from regime.errors import InputError

DEFAULTS = Path(__file__).with_name("defaults")
RUBRIC = (DEFAULTS / "rubric-correctness.md").read_text(encoding="utf-8").strip()
_ADDED_RUBRIC = (
    "Follow this rubric, also where the instructions below differ from it:\n\n{rubric}\n\n{prompt}"
)


class Prompts:
    """Finds and fills templates.

    It looks in each folder in turn, so that a study's own template hides the shared one. Last come
    those of the package, which a project need not have.
    """

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.adds_rubric = False
        self._loader = jinja2.FileSystemLoader([*folders, DEFAULTS], encoding="utf-8-sig")
        self._templates = jinja2.Environment(
            loader=self._loader,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            auto_reload=False,
        )

    def adding_rubric(self) -> "Prompts":
        """Return a copy that puts the rubric before any prompt whose template does not show it.

        Otherwise a user's own rubric could be ignored without a word.
        """
        prompts = copy.copy(self)
        prompts.adds_rubric = True
        return prompts

    def render(self, name: str, **values: object) -> str:
        prompt = self._filled(name, values)
        if self.adds_rubric and prompt == self._filled(name, values | {"rubric": ""}):
            return _ADDED_RUBRIC.format(rubric=values["rubric"], prompt=prompt)
        return prompt

    def _filled(self, name: str, values: dict[str, object]) -> str:
        try:
            return self._templates.get_template(f"{name}.j2").render(values).strip()
        except jinja2.TemplateNotFound as error:
            raise InputError(f"there is no prompt template prompts/{name}.j2") from error
        except jinja2.TemplateError as error:
            raise InputError(f"prompt template {name}.j2: {error}") from error

    def sources(self, names: Iterable[str]) -> dict[str, str]:
        """Return the text of these templates and of all that they include, by file name.

        One that is absent or malformed is left for `render` to report.
        """
        sources = {}
        waiting = {f"{name}.j2" for name in names}
        seen: set[str] = set()
        while waiting - seen:
            name = min(waiting - seen)
            seen.add(name)
            try:
                sources[name] = self._loader.get_source(self._templates, name)[0]
                parsed = self._templates.parse(sources[name])
            except (jinja2.TemplateError, UnicodeDecodeError):
                continue
            for included in jinja2.meta.find_referenced_templates(parsed):
                # A name that is computed could be any.
                waiting.update([included] if included else self._loader.list_templates())
        return sources
