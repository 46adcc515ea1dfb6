"""All that some studies need, set against this machine."""

import shutil
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from urllib.error import HTTPError

import psutil

from regime.errors import InputError
from regime.generation.limits import KNOWN
from regime.generation.server import addresses, option_value
from regime.generation.settings import Model, Serving, StudyPlan
from regime.models.client import proxy_for
from regime.pipeline import models
from regime.pipeline.install import require_editable
from regime.pipeline.preflight import downloads, gpu
from regime.pipeline.preflight.gpu import GB
from regime.pipeline.preflight.workload import Work, Workload, workload_of
from regime.pipeline.project import Project
from regime.pipeline.tools import git
from regime.runtime import embeddings
from regime.studies.download import is_address

# A study's data is held while it is read, in data/work/, and in DVC's cache.
_COPIES_OF_DATA = 3
# A reply is in the workspace's cache, its stage's output and its table, and twice in DVC's cache.
_BYTES_A_REQUEST = 5 * 2000
_COMPILED_BYTES = 2 * GB  # the kernels that vLLM compiles and keeps
# vLLM's two processes each keep up to 4 GiB of prepared images, beside PyTorch itself.
_SERVER_RAM_BYTES = 12 * GB
_PIPELINE_RAM_BYTES = 4 * GB
_SECONDS = 10  # for a server to say that it is there


@dataclass(frozen=True)
class Survey:
    """What running these studies will take, and the `problems` that would stop it here."""

    project: Project
    studies: Sequence[str]

    @cached_property
    def workloads(self) -> list[Workload]:
        return [workload_of(self.project, study) for study in self.studies]

    @cached_property
    def weights(self) -> dict[str, downloads.Download]:
        """The weights of each model that must be started, by its name."""
        started = [model for model in self._asked if not addresses(model, self._serving)]
        return {model.name: downloads.weights_of(model) for model in started}

    @property
    def gpu_bytes(self) -> float:
        """The memory that the largest model needs, since one runs at a time."""
        sizes = [weights.whole_bytes for weights in self.weights.values() if weights.whole_bytes]
        return max(sizes) + gpu.WORKING_BYTES if sizes else 0

    @property
    def ram_bytes(self) -> float:
        return _PIPELINE_RAM_BYTES + (_SERVER_RAM_BYTES if self._starts_vllm_here else 0)

    @property
    def disk_bytes(self) -> dict[Path, float]:
        """What will be added to the project, and to Hugging Face's cache."""
        source_bytes = sum(
            self.project.params.study(workload.study).source_bytes
            for workload in self.workloads
            if not workload.has_raw
        )
        requests = sum(work.requests or 0 for work in self._work)
        cache_bytes = sum(weights.lacking_bytes or 0 for weights in self.weights.values())
        if self._starts_vllm_here:
            cache_bytes += _COMPILED_BYTES
        return {
            self.project.root: _COPIES_OF_DATA * source_bytes + _BYTES_A_REQUEST * requests,
            downloads.cache_folder(): cache_bytes,
        }

    @property
    def has_own_command(self) -> bool:
        """Whether models are started in a way of the user's, perhaps on another machine."""
        return bool(self.weights) and self._serving.command[0] != "vllm"

    def problems(self) -> list[str]:
        """Return all that is missing, each with its remedy."""
        problems = [
            *self._checkout_problems(),
            *self._vllm_problems(),
            *self._model_problems(),
            *self._similarity_problems(),
            *self._source_problems(),
            *self._room_problems(),
        ]
        return list(dict.fromkeys(problems))

    @cached_property
    def _serving(self) -> Serving:
        return models.serving_of(self.project)

    @property
    def _work(self) -> list[Work]:
        return [work for workload in self.workloads for work in workload.work]

    @property
    def _asked(self) -> list[Model]:
        """The models that have requests left, each once."""
        left = (work.model for work in self._work if work.requests != 0)
        return list({model.model_dump_json(): model for model in left}.values())

    @property
    def _starts_vllm_here(self) -> bool:
        return bool(self.weights) and not self.has_own_command

    def _arguments(self, model: str) -> list[str]:
        return [*self._serving.command, *self._serving.arguments.get(model, [])]

    def _checkout_problems(self) -> Iterator[str]:
        """Say if the stages would run an installed copy of Regime, or git is not ready for DVC."""
        try:
            require_editable(self.project)
        except InputError as error:
            yield from error.problems
        try:
            git(self.project.root, "rev-parse", "HEAD")
            git(self.project.root, "var", "GIT_COMMITTER_IDENT")
        except InputError:
            yield "A DVC experiment needs a git commit, and git's user.name and user.email."

    def _vllm_problems(self) -> Iterator[str]:
        """Say what would keep the models' server from starting: its command, vLLM or the GPU."""
        if self.has_own_command and not shutil.which(self._serving.command[0]):
            yield f"serving.command starts with {self._serving.command[0]}, which is not installed."
        if not self._starts_vllm_here:
            return
        yield from gpu.package_problems()
        if any("InternVL" in name for name in self.weights):
            yield from gpu.tokenizer_problems()
        try:
            device = gpu.first_gpu()
        except gpu.NoGpuError as error:
            yield gpu.absence(error)
            return
        yield from gpu.cuda_problems(device)
        for name, weights in self.weights.items():
            yield from gpu.memory_problems(device, name, weights.whole_bytes, self._arguments(name))

    def _model_problems(self) -> Iterator[str]:
        """Say which models lack weights, a needed flag, an API key or a server that answers."""
        for name, weights in self.weights.items():
            if weights.problem:
                yield weights.problem
            is_trusted = option_value(self._arguments(name), "--trust-remote-code") is not None
            if name in KNOWN and KNOWN[name].has_remote_code and not is_trusted:
                yield f"{name} runs code of its own. Add --trust-remote-code to its serving.arguments."
        for model in self._asked:
            try:
                model.api_key()
            except InputError as error:
                yield from error.problems
            for address in addresses(model, self._serving):
                if not _is_reachable(address):
                    yield f"The server of {model.name} at {address} does not answer."

    def _similarity_problems(self) -> Iterator[str]:
        """Say if a study needs similarity signals, and their packages or model cannot be had."""
        plans = (
            self.project.params.study(workload.study)
            for workload in self.workloads
            if any(work.requests != 0 for work in workload.work)
        )
        if not any(isinstance(plan, StudyPlan) and plan.similarity for plan in plans):
            return
        absent = [name for name in ("onnxruntime", "tokenizers") if not find_spec(name)]
        if absent:
            yield f'Similarity signals need {" and ".join(absent)}. Run `pip install -e ".[similarity]"`.'
        if problem := downloads.file_problem(embeddings.MODEL, "onnx/model.onnx"):
            yield problem

    def _source_problems(self) -> Iterator[str]:
        for workload in self.workloads:
            if workload.has_raw:
                continue
            for source in self.project.params.study(workload.study).source_files:
                if problem := self._source_problem(source):
                    yield f"{workload.study}: {problem}"
                    break

    def _source_problem(self, source: str) -> str | None:
        if is_address(source):
            return downloads.address_problem(source)
        path = self.project.workspace / Path(source).expanduser()
        if not path.exists():
            return f"there is no {path}. Mend its `source`, or run `dvc pull`."
        return None

    def _room_problems(self) -> Iterator[str]:
        """Say if there is too little RAM, or too little space on a disk that the run writes to."""
        ram = psutil.virtual_memory().total
        if ram < self.ram_bytes:
            yield f"About {self.ram_bytes / GB:.0f} GB of RAM is needed, and there is {ram / GB:.1f} GB."
        by_disk: dict[int, list[Path]] = {}
        for folder in self.disk_bytes:
            by_disk.setdefault(_nearest(folder).stat().st_dev, []).append(folder)
        for folders in by_disk.values():
            needed = sum(self.disk_bytes[folder] for folder in folders)
            free = shutil.disk_usage(_nearest(folders[0])).free
            if free < needed:
                yield (
                    f"About {needed / GB:.1f} GB is needed for {' and '.join(map(str, folders))}, "
                    f"and {free / GB:.1f} GB is free. HF_HOME moves the weights to another disk."
                )


def _nearest(folder: Path) -> Path:
    """Return the folder, or the nearest one above it that exists."""
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def _is_reachable(address: str) -> bool:
    proxy = proxy_for(address)
    proxies = {"http": proxy, "https": proxy} if proxy else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    try:
        opener.open(f"{address}/models", timeout=_SECONDS).close()
    except HTTPError:  # it may want a key, which the first request will try
        return True
    except OSError:
        return False
    return True
