"""One call to a model, and the key under which its reply is kept."""

import base64
import hashlib
import json
import mimetypes
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from regime.llm.settings import Model

# Sent in full: vLLM fills whatever a request omits from the checkpoint's own generation config.
_GREEDY = {
    "temperature": 0,
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "logprobs": True,
    "top_logprobs": 20,
}


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Request:
    """Holds its image's path and not its bytes, so memory does not grow with the images."""

    model: Model
    prompt: str
    system: str = ""
    image: Path | None = None
    sampling: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        image = hashlib.sha256(self.image.read_bytes()).hexdigest() if self.image else None
        model = [self.model.name, self.model.revision, self.model.image_options]
        return digest([model, self.system, self.prompt, image, _GREEDY | self.sampling])

    def body(self) -> dict[str, Any]:
        content: list[dict[str, Any]] = [{"type": "text", "text": self.prompt}]
        if self.image:
            kind = mimetypes.guess_type(self.image)[0] or "image/png"
            url = f"data:{kind};base64,{base64.b64encode(self.image.read_bytes()).decode()}"
            content.insert(0, {"type": "image_url", "image_url": {"url": url}})
        system = [{"role": "system", "content": self.system}] if self.system else []
        body = {
            "model": self.model.name,
            "messages": [*system, {"role": "user", "content": content}],
            **_GREEDY,
            **self.sampling,
        }
        if body["temperature"]:
            # Sample i uses seed + i, so neighbouring seeds would share samples; hashes do not.
            body["seed"] = int(self.key[:7], 16)
        return body
