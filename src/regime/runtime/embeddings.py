"""all-MiniLM-L6-v2 sentence embeddings through ONNX Runtime, so that no PyTorch is needed."""

from functools import cache
from typing import Any

import numpy as np

from regime.arrays import Floats
from regime.errors import InputError

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
_MOST_TOKENS = 256  # where sentence-transformers cuts a text for this model


def embed(text: str) -> Floats:
    """Return the mean of a text's token vectors, at unit length.

    It takes one text at a time, since a batch's padding would shift the last digits.
    """
    tokenizer, session = _load()
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    token_vectors = session.run(None, inputs)[0][0]
    mean = token_vectors.mean(axis=0, dtype=float)
    return (mean / np.linalg.norm(mean)).round(4)


@cache
def _load() -> tuple[Any, Any]:
    """Return the tokenizer and the model's session, and download their files if need be."""
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError as error:
        raise InputError(
            f"similarity signals need {error.name}: run pip install -e '.[similarity]' in the checkout, "
            "or pip install './slim[similarity]' for the slim install"
        ) from error
    try:
        vocabulary = hf_hub_download(MODEL, "tokenizer.json")
        weights = hf_hub_download(MODEL, "onnx/model.onnx")
    except OSError as error:
        raise InputError(
            f"{MODEL} cannot be downloaded; `similarity: false` does without"
        ) from error
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    onnxruntime.disable_telemetry_events()
    return tokenizer, onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
