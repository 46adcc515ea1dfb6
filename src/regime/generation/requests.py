"""One call to a model, and the key under which its reply is kept."""

import base64
import hashlib
import json
import math
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from regime.generation.limits import shrunk_to
from regime.generation.settings import Model, identity
from regime.models.dialect import NEUTRAL, VLLM_ONLY, Dialect, token_limit
from regime.runtime import replies

BYTES_A_TOKEN = 4  # roughly
_GREEDY = {"temperature": 0, **NEUTRAL, "logprobs": True, "top_logprobs": 20}


def digest(content: object) -> str:
    """Hash a JSON value. The cache's keys are made by this, so it must never change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class ModelRequest:
    """One call to a model: a `prompt` with its `system` text and `image`, or else `messages`.

    It holds its image's path and not its bytes, so memory does not grow with the images.
    """

    model: Model
    prompt: str
    system: str = ""
    image: Path | None = None
    sampling: dict[str, Any] = field(default_factory=dict)  # None leaves a field of ours out
    messages: Sequence[dict[str, Any]] = ()
    elsewhere: dict[str, Any] = field(default_factory=dict)  # `sampling` for servers but vLLM

    @cached_property
    def key(self) -> str:
        """The cache's key: a hash of what is asked, not of how one server wants it spelt."""
        image = hashlib.sha256(self.image.read_bytes()).hexdigest() if self.image else None
        asked = self.messages or self.prompt
        return digest([identity(self.model), self.system, asked, image, _GREEDY | self.sampling])

    @cached_property
    def pixel_limit(self) -> int | None:
        """The limit that may shrink one of its images, on a server that Regime starts."""
        return shrunk_to(self.model, self.image, self.messages)

    @cached_property
    def size(self) -> int:
        """The bytes of its text, of which a token holds one or more."""
        texts = [self.system, self.prompt, *map(replies.content, self.messages)]
        if "tools" in self.sampling:
            texts.append(json.dumps(self.sampling["tools"]))
        return len("".join(texts).encode(errors="replace"))

    @property
    def longest(self) -> float:
        """The most tokens that its reply may hold."""
        body = self.model.with_options(self.sampling)
        return (token_limit(body) or math.inf) * body.get("n", 1)

    def sent(self, dialect: Dialect) -> dict[str, Any]:
        """Return the body for a server of this dialect, without fields that it does not take."""
        body = self.body()
        if not dialect.vllm:
            body = {
                name: value
                for name, value in (body | self.elsewhere).items()
                if name not in VLLM_ONLY and (name, value) not in NEUTRAL.items()
            }
            if not self.messages and not self.image:
                body["messages"][-1]["content"] = self.prompt
        body = dialect.spelt(body, self.model)
        if not body.get("logprobs"):
            unused = ("logprobs", "top_logprobs")
            body = {name: value for name, value in body.items() if name not in unused}
        return body

    def body(self) -> dict[str, Any]:
        """Return its body as vLLM takes it, before the model's own options."""
        content: list[dict[str, Any]] = [{"type": "text", "text": self.prompt}]
        if self.image:
            kind = mimetypes.guess_type(self.image)[0] or "image/png"
            url = f"data:{kind};base64,{base64.b64encode(self.image.read_bytes()).decode()}"
            content.insert(0, {"type": "image_url", "image_url": {"url": url}})
        system = [{"role": "system", "content": self.system}] if self.system else []
        body = {
            "model": self.model.name,
            "messages": self.messages or [*system, {"role": "user", "content": content}],
            **_GREEDY,
            **self.sampling,
        }
        if body["temperature"] and "seed" not in body:
            # Sample i uses seed + i, so neighbouring seeds would share samples; hashes do not.
            body["seed"] = int(self.key[:7], 16)
        return {name: value for name, value in body.items() if value is not None}
