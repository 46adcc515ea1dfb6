"""The limits with which the paper's models are served, so that they fit one GPU of 24 GB.

vLLM measures a model's memory on the largest input that it would accept, before it serves any.
The names here are those of vLLM 0.32: config/multimodal.py, and model_executor/models/qwen2_vl.py.
"""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regime.generation.conversations import images
from regime.generation.settings import Model

_TOKEN_SIDE = 28  # Qwen2.5-VL reads a square of this many pixels as one token
# A quarter of Qwen's own limit, which is what runs out of memory. It is 3.2 megapixels, so only a
# very large image is shrunk.
_MOST_PIXELS = 4096 * _TOKEN_SIDE**2
_QWENS_OWN_PIXELS = 16384 * _TOKEN_SIDE**2
_SIZE_OPTIONS = {"max_pixels", "size", "images_kwargs"}
_OPTIONS = {
    "--limit-mm-per-prompt": '{"video": 0}',  # no study sends one
    "--max-num-seqs": "128",  # vLLM's default is 256 or more, and it warms up on that many
}


@dataclass(frozen=True)
class KnownModel:
    weight_bytes: float  # roughly, for when the Hub cannot be asked
    most_pixels: int | None = None
    has_remote_code: bool = False


KNOWN = {
    "Qwen/Qwen2.5-VL-3B-Instruct": KnownModel(7.5e9, _MOST_PIXELS),
    "Qwen/Qwen2.5-VL-7B-Instruct": KnownModel(16.6e9, _MOST_PIXELS),
    "OpenGVLab/InternVL2_5-8B": KnownModel(16.2e9, has_remote_code=True),
}


def server_options(model: Model) -> dict[str, str]:
    """Return the limits that change no reply, as options of `vllm serve`."""
    # The longest context that fits, where the model's own may not.
    options = {"--max-model-len": "auto"}
    if model.name in KNOWN:
        options |= _OPTIONS
    return options


def image_options(model: Model) -> dict[str, Any]:
    """Return the entry's image options, with our limit on the size unless they have one."""
    if most_pixels := _most_pixels(model):
        return {"max_pixels": most_pixels, **model.image_options}
    return model.image_options


def is_set_up_as(model: Model, usual: Model) -> bool:
    """Whether it is the usual model with the usual options, under our limit on pixels or its own."""
    allowed = [image_options(usual)]
    if _most_pixels(usual):
        allowed.append({**usual.image_options, "max_pixels": _QWENS_OWN_PIXELS})
    is_same_model = model.name == usual.name and model.options == usual.options
    return is_same_model and image_options(model) in allowed


def shrunk_to(model: Model, image: Path | None, messages: Sequence[dict[str, Any]]) -> int | None:
    """Return our limit on pixels if it may shrink one of these images, and so change the reply."""
    most_pixels = _most_pixels(model)
    if most_pixels and any(pixels > most_pixels for pixels in _sizes(image, messages)):
        return most_pixels
    return None


def _most_pixels(model: Model) -> int | None:
    if model.name not in KNOWN or _SIZE_OPTIONS & model.image_options.keys():
        return None
    return KNOWN[model.name].most_pixels


def _sizes(image: Path | None, messages: Sequence[dict[str, Any]]) -> Iterator[float]:
    """Yield each image's pixels, in whole tokens. One that cannot be read here may be of any size."""
    from PIL import Image

    sources: list[Path | dict[str, Any]] = [*images(messages)]
    if image:
        sources.append(image)
    for source in sources:
        try:
            with Image.open(source if isinstance(source, Path) else _inline(source)) as opened:
                yield math.prod(math.ceil(side / _TOKEN_SIDE) * _TOKEN_SIDE for side in opened.size)
        except (OSError, ValueError, Image.DecompressionBombError):
            yield math.inf


def _inline(part: dict[str, Any]) -> io.BytesIO:
    """Decode a message's image from its base64 data URL. Any other address gives no bytes."""
    address = part.get("image_url")
    if isinstance(address, dict):
        address = address.get("url")
    return io.BytesIO(base64.b64decode(str(address).partition(";base64,")[2]))
