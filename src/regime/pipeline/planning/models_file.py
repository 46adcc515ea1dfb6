"""The file of `regime init --models`, which is a gateway's file with `baseline` and no controller."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from regime.errors import InputError
from regime.gateway.settings import Settings, read_document
from regime.runtime.endpoints import ModelEntry

# They are local, so that nothing is spent before the user has chosen.
_STARTING_MODELS = {
    "models": {
        "small": {"name": "Qwen/Qwen2.5-3B-Instruct"},
        "large": {"name": "Qwen/Qwen2.5-7B-Instruct"},
    },
    "grader": "large",
}
_FIRST_LOCAL_PORT = 8001  # of the models that have no address


@dataclass(frozen=True)
class ModelsFile:
    """The models to choose between, with the grader and the baseline if they are named."""

    document: dict[str, Any]  # as it was written, to be copied into the project's files
    is_users: bool  # or else it holds the starting models

    @classmethod
    def read(cls, path: Path | None) -> Self:
        """Read and check the user's file. Without one, return the starting models."""
        if not path:
            return cls(_STARTING_MODELS, is_users=False)
        document = read_document(path)
        models = Settings.checked({"controller": "", **_gateway_settings(document)}, path).models
        if document.get("baseline") not in (None, *models):
            raise InputError(
                f"{path}: baseline: {document['baseline']} is not one of {', '.join(models)}"
            )
        if len(models) < 2:
            raise InputError(f"{path}: models: give at least two, to choose between")
        return cls(document, is_users=True)

    @cached_property
    def models(self) -> dict[str, ModelEntry]:
        entries = self.document["models"]
        return {key: ModelEntry.model_validate(entry) for key, entry in entries.items()}

    @property
    def grader(self) -> str | None:
        return self.document.get("grader")

    @property
    def baseline(self) -> str | None:
        return self.document.get("baseline")

    def gateway(self, study: str) -> dict[str, Any]:
        """Return a gateway's file that serves the study's controller, and has a sample graded."""
        models = {}
        entries = self.document["models"]
        for port, (key, entry) in enumerate(entries.items(), start=_FIRST_LOCAL_PORT):
            model = self.models[key]
            if model.base_url:
                models[key] = entry
            else:
                address = {"name": model.name, "base_url": f"http://127.0.0.1:{port}/v1"}
                models[key] = address | _filled_fields(entry)
        sample = {"sample": "2%"} if self.grader else {}
        return {
            "format": 1,
            **sample,
            **_gateway_settings(self.document),
            "controller": f"reports/{study}/controller.json",
            "models": models,
        }


def _gateway_settings(document: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key != "baseline"}


def _filled_fields(entry: Any) -> dict[str, Any]:
    """Return the fields that a model's entry sets. One that is only a name sets none."""
    if not isinstance(entry, dict):
        return {}
    return {field: value for field, value in entry.items() if value}
