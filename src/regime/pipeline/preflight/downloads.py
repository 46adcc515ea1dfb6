"""Whether weights and data can be downloaded, and their sizes. Only their metadata is fetched."""

import re
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError

from regime.generation.limits import KNOWN
from regime.generation.settings import Model
from regime.studies.download import remote_file

_SECONDS = 20  # for one question to the Hub
_WEIGHTS = (".safetensors", ".bin")  # in the order in which vLLM prefers them
_UNAUTHORISED = (401, 403)


@dataclass(frozen=True)
class Download:
    """The size of a model's weights, how much of them is not here yet, and why that cannot be had."""

    whole_bytes: float | None
    lacking_bytes: float | None
    problem: str | None = None


def weights_of(model: Model) -> Download:
    """Size up a model's weights: in a local folder, on the Hub, or else in the Hub's cache."""
    if Path(model.name).is_dir():
        return Download(_weight_bytes(_sizes_in(Path(model.name))), 0)
    cached = _cached_sizes(model.name, model.revision)
    try:
        info = hub.model_info(
            model.name, revision=model.revision, files_metadata=True, timeout=_SECONDS
        )
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        lacking = sum(size for name, size in _weights(sizes).items() if name not in cached)
        if lacking:  # anyone may list a gated model, but not read it
            _ask_for(hub.hf_hub_url(model.name, "config.json", revision=model.revision))
    except Exception as error:  # the Hub's library has changed its HTTP client, and so its errors
        if _is_whole(_weights(cached)):
            return Download(_weight_bytes(cached), 0)
        usual = KNOWN[model.name].weight_bytes if model.name in KNOWN else None
        return Download(usual, usual, _problem(model.name, error))
    return Download(_weight_bytes(sizes), lacking)


def file_problem(repository: str, name: str) -> str | None:
    """Return why one file of a model can be neither found here nor downloaded."""
    if name in _cached_sizes(repository, "main"):
        return None
    try:
        _ask_for(hub.hf_hub_url(repository, name))
    except Exception as error:
        return _problem(repository, error)
    return None


def address_problem(address: str) -> str | None:
    """Return why a study's source cannot be downloaded."""
    try:
        filesystem, path = remote_file(address)
        filesystem.info(path)
        if address.startswith("hf://"):
            _ask_for(filesystem.url(path))
    except Exception as error:  # each protocol's library has errors of its own
        return f"{_problem(address, error)} Or set the study's `source` to a local copy."
    return None


def cache_folder() -> Path:
    return Path(constants.HF_HUB_CACHE)


def _ask_for(url: str) -> None:
    """Raise unless this file may be downloaded. Only its metadata is fetched."""
    hub.get_hf_file_metadata(url, timeout=_SECONDS)


def _problem(what: str, error: BaseException) -> str:
    """Word why something cannot be downloaded."""
    # The Hub's file system raises a FileNotFoundError from the error of its request.
    refused = (
        cause.response.status_code in _UNAUTHORISED
        for cause in (error, error.__cause__)
        if isinstance(cause, HfHubHTTPError) and cause.response is not None
    )
    if any(refused):
        token = "the token that is set has no access" if hub.get_token() else "no token is set"
        return (
            f"{what} is gated, private or misspelt, and {token}. Accept its terms on "
            "Hugging Face, and then run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, FileNotFoundError) and error.__cause__:
        error = error.__cause__  # fsspec calls an address that it cannot reach a missing file
    reason = str(error).strip().partition("\n")[0]
    return f"{what} cannot be downloaded ({type(error).__name__}: {reason})."


def _cached_sizes(repository: str, revision: str) -> dict[str, int]:
    """Return the size of each of a model's files in the Hub's local cache, by name."""
    config = hub.try_to_load_from_cache(repository, "config.json", revision=revision)
    tokenizer = hub.try_to_load_from_cache(repository, "tokenizer.json", revision=revision)
    for path in (config, tokenizer):
        if isinstance(path, str):
            return _sizes_in(Path(path).parent)
    return {}


def _sizes_in(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _weights(sizes: dict[str, int]) -> dict[str, int]:
    """Return the files that vLLM would load: those of one format, in the top folder."""
    at_top = {name: size for name, size in sizes.items() if "/" not in name}
    for suffix in _WEIGHTS:
        weights = {name: size for name, size in at_top.items() if name.endswith(suffix)}
        if weights:
            return weights
    return {}


def _is_whole(weights: dict[str, int]) -> bool:
    """Whether no part is missing. Parts are named as in model-00001-of-00005.safetensors."""
    matches = (re.search(r"-of-(\d+)\.", name) for name in weights)
    parts = max((int(match[1]) for match in matches if match), default=1)
    return len(weights) >= parts


def _weight_bytes(sizes: dict[str, int]) -> int | None:
    return sum(_weights(sizes).values()) or None
