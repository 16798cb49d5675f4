"""A text classifier behind FastAPI. A text gets the label whose description is most like it."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np
from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse

import model
import roost

LABELS = {
    "billing": "A question about an invoice, a payment, a charge or a refund.",
    "delivery": "A parcel or an order is late, lost or still being shipped.",
    "account": "Trouble with logging in, a password or a user account.",
    "bug": "The app crashes, freezes or shows an error.",
}


@dataclass
class Labelled:
    text: str
    label: str
    similarity: float


@functools.cache
def label_vectors() -> np.ndarray:
    return model.embed(list(LABELS.values()))


@roost.function(
    batch=64,  # Callers send one text each. Roost chooses how many go together, up to this.
    setup=label_vectors,  # Loads the model before a worker's first batch.
    min_warm=1,  # No request waits for that, however quiet it has been.
)
def classify(text: list[str]) -> list[Labelled]:
    """Label a text."""
    similarities = model.embed(text) @ label_vectors().T
    return [
        Labelled(each, list(LABELS)[row.argmax()], round(float(row.max()), 3))
        for each, row in zip(text, similarities, strict=True)
    ]


@roost.function
def classify_sentences(document: str) -> Iterator[Labelled]:
    """Label each sentence of a document, in order."""
    sentences = re.split(r"(?<=[.!?])\s+", document.strip())
    yield from classify.map(filter(None, sentences))


app = FastAPI(title="Classifier")
Text = Annotated[str, Body(embed=True, max_length=100_000)]


@app.post("/label")
async def label(text: Text) -> Labelled:
    return await classify.remote_async(text)


@app.post("/sentences")
async def sentences(text: Text) -> StreamingResponse:
    lines = (
        json.dumps(asdict(each)) + "\n" async for each in classify_sentences.stream_async(text)
    )
    return StreamingResponse(lines, media_type="application/x-ndjson")


api = roost.web(app, public=True)


def main(document: str = "My parcel never came. I was charged twice. I cannot sign in.") -> None:
    """Label each sentence of the document."""
    for each in classify_sentences.stream(document):
        print(f"{each.label:8}  {each.similarity:.2f}  {each.text}")
