"""all-MiniLM-L6-v2 sentence embeddings through ONNX Runtime, so that no PyTorch is needed."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from regime.arrays import Floats
from regime.errors import InputError
from regime.llm.cache import Cache
from regime.llm.requests import digest

_MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
_MOST_TOKENS = 256


def embed(text: str) -> Floats:
    """The mean of the tokens' vectors, at unit length. One text at a time: padding shifts digits."""
    tokenizer, session = _load()
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    mean = session.run(None, inputs)[0][0].mean(axis=0, dtype=float)
    return (mean / np.linalg.norm(mean)).round(4)


def embed_all(texts: Iterable[str], store: Cache) -> dict[str, Floats]:
    """Each text's embedding. The model is fetched only if the cache lacks one."""
    by_key = {digest([_MODEL, text]): text for text in texts}
    known = store.get(by_key)
    try:
        for key in by_key.keys() - known.keys():
            known[key] = {"embedding": embed(by_key[key]).tolist()}
            store.put(key, known[key])
            store.flush(only_if_due=True)
    finally:
        store.close()
    return {text: np.array(known[key]["embedding"]) for key, text in by_key.items()}


@cache
def _load() -> tuple[Any, Any]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        vocabulary, weights = (
            hf_hub_download(_MODEL, f) for f in ("tokenizer.json", "onnx/model.onnx")
        )
    except OSError as error:
        raise InputError(
            f"{_MODEL} cannot be downloaded; `similarity: false` does without"
        ) from error
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    onnxruntime.disable_telemetry_events()
    return tokenizer, onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
