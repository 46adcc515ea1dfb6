"""Whether `vllm serve` can start here: the package, the driver, and the GPU's memory."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from packaging.version import Version

from regime.generation.server import option_value
from regime.pipeline.tools import environment

GB = 1e9
_MIB = 2**20
# Beside the weights: one pass over the largest image, CUDA's graphs, and a cache for a few requests.
WORKING_BYTES = 4 * GB
_OLDEST_VLLM = Version("0.32")
# From vLLM 0.32: its wheels are built for CUDA 13 (envs.py), which needs this driver; the GPUs
# that they are built for (CMakeLists.txt); and the share of memory that it takes (config/cache.py).
_OLDEST_DRIVER = 580
_OLDEST_CAPABILITY = 7.5
_USUAL_SHARE = 0.92
# With one of these, a model no longer needs its whole weights on one GPU.
_SHRINKING = (
    "--tensor-parallel-size",
    "-tp",
    "--pipeline-parallel-size",
    "-pp",
    "--quantization",
    "-q",
    "--cpu-offload-gb",
)
_INSTALL = 'Run `pip install -e ".[gpu]"` in the checkout.'
_FIELDS = "index,uuid,name,memory.total,memory.free,driver_version,compute_cap"


@dataclass(frozen=True)
class Gpu:
    name: str
    total_bytes: float
    free_bytes: float
    driver: str
    capability: float


class NoGpuError(Exception):
    """Its message says why vLLM would find no GPU."""


def package_problems() -> Iterator[str]:
    installed = _version("vllm")
    if not shutil.which("vllm", path=environment()["PATH"]):
        yield f"vLLM is not installed. {_INSTALL}"
    elif installed and installed < _OLDEST_VLLM:
        yield f"vLLM is {installed}, and {_OLDEST_VLLM} or newer is needed. {_INSTALL}"


def tokenizer_problems() -> Iterator[str]:
    """Say if the installed sentencepiece is the release that cannot load InternVL's tokenizer."""
    if _version("sentencepiece") == Version("0.2.2"):
        yield f"sentencepiece 0.2.2 cannot load InternVL's tokenizer. {_INSTALL}"


def first_gpu() -> Gpu:
    """Return the GPU that vLLM would use."""
    command = ["nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise NoGpuError("nvidia-smi is not installed") from None
    if listed.returncode:
        raise NoGpuError(f"nvidia-smi says: {' '.join((listed.stdout + listed.stderr).split())}")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    for line in listed.stdout.strip().splitlines():
        index, uuid, name, total, free, driver, capability = line.split(", ")
        if visible == index or (visible.startswith("GPU-") and uuid.startswith(visible)):
            try:
                return Gpu(name, float(total) * _MIB, float(free) * _MIB, driver, float(capability))
            except ValueError:
                raise NoGpuError(f"nvidia-smi cannot tell the memory of {name}") from None
    raise NoGpuError(f"nvidia-smi lists no device {visible!r}; see CUDA_VISIBLE_DEVICES")


def absence(error: NoGpuError) -> str:
    """Word the lack of a GPU, with its remedies."""
    return (
        f"No NVIDIA GPU was found ({error}). It needs CUDA 13, which is driver {_OLDEST_DRIVER} or "
        "newer. For models that run elsewhere, set serving.endpoints or serving.command."
    )


def cuda_problems(gpu: Gpu) -> Iterator[str]:
    if int(gpu.driver.partition(".")[0]) < _OLDEST_DRIVER:
        yield f"The driver is {gpu.driver}, and vLLM's CUDA 13 needs {_OLDEST_DRIVER} or newer."
    if gpu.capability < _OLDEST_CAPABILITY:
        yield (
            f"{gpu.name} has compute capability {gpu.capability}, and vLLM needs "
            f"{_OLDEST_CAPABILITY} or more."
        )


def memory_problems(
    gpu: Gpu, model: str, weight_bytes: float | None, arguments: list[str]
) -> Iterator[str]:
    """Say if too little of the GPU is free, or if vLLM's share of it cannot hold this model."""
    share = float(option_value(arguments, "--gpu-memory-utilization") or _USUAL_SHARE)
    taken = share * gpu.total_bytes
    if gpu.free_bytes < taken:
        yield (
            f"vLLM takes {taken / GB:.1f} GB of {gpu.name}, and only {gpu.free_bytes / GB:.1f} GB "
            "is free. Stop what else uses it, or lower --gpu-memory-utilization in serving.arguments."
        )
    is_whole = all(option_value(arguments, name) is None for name in _SHRINKING)
    if is_whole and weight_bytes and weight_bytes + WORKING_BYTES > taken:
        yield (
            f"{model} needs about {(weight_bytes + WORKING_BYTES) / GB:.1f} GB of GPU memory, and "
            f"vLLM may take {taken / GB:.1f} GB of {gpu.name}."
        )


def _version(package: str) -> Version | None:
    try:
        return Version(metadata.version(package))
    except metadata.PackageNotFoundError:
        return None
