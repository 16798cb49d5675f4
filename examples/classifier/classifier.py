"""An inference endpoint: bytes in, a label out, and one copy of the model for all its workers.

The weights are random numbers from a fixed seed, so the labels are repeatable and mean nothing.
Put your own model in `load_model` and `classify`.
"""

import functools
from pathlib import Path

import numpy as np

import roost

MODEL_MB = 8
SEED = 0
LABELS = ("bird", "cat", "dog", "fish")
# The model has a row of weights for each feature, and a request has at most this many features.
MAX_FEATURES = 4096


@functools.cache
def load_model() -> np.ndarray:
    rows = MODEL_MB * 2**20 // (len(LABELS) * np.dtype(np.float32).itemsize)
    weights = np.random.default_rng(SEED).random((rows, len(LABELS)), dtype=np.float32)
    weights -= 0.5
    # Workers share its memory for as long as none of them writes to it.
    weights.flags.writeable = False
    return weights


@roost.function(
    setup=load_model,  # Runs once, and the workers are forked afterwards.
    min_warm=2,  # No request waits for the model to load, however quiet it has been.
    max_workers=4,  # Further requests queue.
    keep_payloads=False,  # Requests and answers leave the store when the call ends.
)
def classify(data: bytes) -> dict[str, str | float]:
    """Label a file of any kind."""
    if len(data) < 4:
        raise ValueError(f"need at least 4 bytes to classify, and got {len(data)}")
    weights = load_model()
    features = np.frombuffer(data, "<u4", count=min(len(data) // 4, MAX_FEATURES))
    odds = np.exp(weights[features % len(weights)].mean(axis=0))
    best = int(odds.argmax())
    return {"label": LABELS[best], "confidence": round(float(odds[best] / odds.sum()), 4)}


def main(*files: Path) -> None:
    """Label the files, or this one if none is named."""
    files = files or (Path(__file__),)
    answers = classify.map(file.read_bytes() for file in files)
    for file, answer in zip(files, answers, strict=True):
        print(f"{file.name}: {answer['label']} ({answer['confidence']:.0%})")
