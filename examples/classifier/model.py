"""Sentence embeddings from all-MiniLM-L6-v2, on ONNX Runtime."""

import functools
import os

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"


@functools.cache
def load():
    """Download the model, unless it is in Hugging Face's cache, and open it."""
    # Otherwise importing ONNX Runtime starts a thread that reports to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # Imported here, so that the web app's workers do without them.
    import huggingface_hub
    import onnxruntime
    import tokenizers

    weights = huggingface_hub.hf_hub_download(MODEL, "onnx/model.onnx")
    vocabulary = huggingface_hub.hf_hub_download(MODEL, "tokenizer.json")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Under load, further workers take the other cores.
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    tokenizer.padding = tokenizers.Padding()  # To the longest text of each batch.
    return tokenizer.compile(), onnxruntime.InferenceSession(weights, options)


def embed(texts: list[str]) -> np.ndarray:
    """A row of length 1 for each text: the direction of the mean of its first 128 tokens."""
    tokenizer, session = load()
    encoded = tokenizer.encode_batch(texts)
    ids = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (tokens,) = session.run(None, inputs)
    sums = tokens.sum(axis=1, where=mask[:, :, None] == 1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
