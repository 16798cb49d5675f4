"""examples/classifier as its README uses it, with its real requirements and its real model."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import User
from web.visitor import fetch

# The first run on a machine downloads the packages and the model.
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

EXAMPLE = Path(__file__).parents[2] / "examples" / "classifier"
LABELS = {
    "Please give me my money back, you billed my card twice.": "billing",
    "The package has still not arrived!": "delivery",
    "How do I reset my password?": "account",
    "It shuts down with an exception whenever I open the settings.": "bug",
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The server, and the web app's URL."""
    user = User(tmp_path_factory.mktemp("classifier"))
    try:
        server = user.serve()
        printed, errors = user.start("deploy", "--json", EXAMPLE).communicate()
        assert printed, errors
        yield server, json.loads(printed)["urls"]["api"]
    finally:
        user.close()


def post(url, path, text):
    return fetch(
        url, path, "POST", json.dumps({"text": text}), {"Content-Type": "application/json"}
    )


def test_requests_share_batches_and_each_gets_its_own_label(served):
    server, url = served
    alone = {text: post(url, "/label", text).json for text in LABELS}
    assert {text: answer["label"] for text, answer in alone.items()} == LABELS

    texts = [*LABELS] * 50
    with ThreadPoolExecutor(40) as pool:
        answers = list(pool.map(lambda text: post(url, "/label", text).json, texts))
    # The padding that a batch adds must not count.
    assert answers == [pytest.approx(alone[text], abs=0.002) for text in texts]
    calls = server.get("/v1/calls?function=classifier.classify&limit=200")["calls"]
    assert max(call["batch"]["size"] for call in calls) > 1


def test_a_document_is_streamed_sentence_by_sentence(served):
    _, url = served
    reply = post(url, "/sentences", "\n".join([*LABELS] * 30))
    assert reply.headers["Transfer-Encoding"] == "chunked"
    lines = map(json.loads, reply.body.splitlines())
    assert [(line["text"], line["label"]) for line in lines] == [*LABELS.items()] * 30
    assert post(url, "/sentences", " ").body == b""


def test_a_request_without_a_text_is_refused(served):
    assert post(served[1], "/label", 7).status == 422


def test_main_labels_a_document(served):
    printed = served[0].user.roost("run", EXAMPLE, "--document", " ".join(LABELS)).stdout
    assert [line.split()[0] for line in printed.splitlines()] == [*LABELS.values()]
