"""How one model wants a request spelt, learnt from what it refuses. A refusal costs nothing.

A study and a gateway both learn it, so that a request is mended alike in both.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from regime.runtime.endpoints import ModelEntry

VLLM_ONLY = ("top_k", "min_p", "repetition_penalty", "structured_outputs")
# vLLM fills whatever a request omits from the checkpoint's own generation config, so it is told these.
NEUTRAL = {
    "top_p": 1,
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
# A model that lacks one of these still answers the question that was asked.
SAMPLING = ("top_p", "presence_penalty", "frequency_penalty", "temperature", "seed")
TOKEN_LIMITS = ("max_output_tokens", "max_completion_tokens", "max_tokens")
_FEW_ALTERNATIVES = 5  # the most `top_logprobs` that some hosts give


def token_limit(body: Mapping[str, Any]) -> Any:
    """Return a request's limit on output tokens, in whichever spelling, or None."""
    return next(filter(None, map(body.get, TOKEN_LIMITS)), None)


@dataclass(frozen=True)
class Dialect:
    """What has been learnt of one model."""

    vllm: bool = False  # whether it takes vLLM's own fields
    refused: frozenset[str] = frozenset()  # the fields that it has refused

    def spelt(self, body: Mapping[str, Any], model: ModelEntry) -> dict[str, Any]:
        """Return the body as the model is sent it, with its entry's options."""
        if not (self.refused or model.options):
            return {**body, "model": model.name}
        body = dict(body)
        # The older name goes first, because Ollama would ignore the newer and write without limit.
        renamed = "max_tokens" in self.refused or "max_completion_tokens" in model.options
        if renamed and "max_tokens" in body:
            body["max_completion_tokens"] = body.pop("max_tokens")
        if "top_logprobs" in self.refused:
            body["top_logprobs"] = _FEW_ALTERNATIVES
        for name in self.refused - {"top_logprobs"}:
            body.pop(name, None)
        return model.with_options(body)

    def mended(
        self, sent: Mapping[str, Any], model: ModelEntry, complaint: str, spare: Collection[str]
    ) -> "Dialect | None":
        """Return a dialect that avoids the fields in a server's complaint, or None if none can.

        `spare` are the fields that may be left out. An entry's own options always stay.
        """
        changeable = sent.keys() - model.options.keys()
        named = changeable.intersection(re.findall(r"\w+", complaint.lower()))
        if self.vllm and named.intersection(VLLM_ONLY):
            return replace(self, vllm=False)
        refused = named.intersection(spare)
        if "max_tokens" in named and re.search("support.*max_completion_tokens", complaint):
            refused.add("max_tokens")
        if "top_logprobs" in named and "logprobs" in spare:
            if sent["top_logprobs"] > _FEW_ALTERNATIVES:
                refused = (refused | {"top_logprobs"}) - {"logprobs"}
            elif "logprobs" in changeable:
                refused.add("logprobs")
        if refused <= self.refused:
            return None
        return replace(self, refused=self.refused | refused)

    def changes(self) -> list[str]:
        """Describe, for the user, what the model is sent in place of each refused field."""
        instead = {
            "max_tokens": "max_completion_tokens for max_tokens",
            "top_logprobs": f"{_FEW_ALTERNATIVES} top_logprobs",
            "n": "a request for each sample",
        }
        moot = {"top_logprobs"} if "logprobs" in self.refused else set()
        return [instead.get(name, f"no {name}") for name in sorted(self.refused - moot)]
