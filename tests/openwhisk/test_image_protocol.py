"""What the invoker makes of an image's replies and output, and the table of kinds."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.invoker.docker.actions.logs import SENTINEL, ActionLogs
from roost.invoker.docker.actions.requests import NoReply, Reply, post, read_run_reply
from roost.model.actions.code import APPLICATION_ERROR, MAX_RESULT_BYTES
from roost.model.actions.kinds import KINDS, resolve_kind, runs_in_process, runtime_image

OK = b"HTTP/1.1 200 OK\r\n"


class Sink:
    def writelines(self, parts):
        pass


def answered(data):
    async def ask():
        reader = asyncio.StreamReader()
        reader.feed_data(data)
        reader.feed_eof()
        return await post((reader, Sink()), "host", "/run", b"{}")

    return asyncio.run(ask())


@pytest.mark.parametrize(
    "data",
    [
        OK + b"Content-Length: 2\r\n\r\n{}",
        OK + b"Content-Length: 2\r\n\r\n{}\r\nmore",
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n{}",
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\n{}",
    ],
)
def test_a_reply_is_read_however_it_is_framed(data):
    assert answered(data) == Reply(200, b"{}")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "closed"),
        (OK + b"Content-Length: 9\r\n\r\n{}", "closed"),
        (b"SSH-2.0\r\n", "other than HTTP"),
        (OK + b"Name: value\r\n" * 200_000, "without end"),
    ],
    ids=["nothing", "cut", "other", "endless"],
)
def test_what_is_no_reply_is_named(data, cause):
    with pytest.raises(NoReply, match=cause):
        answered(data)


def test_a_result_may_reach_its_limit_and_no_more():
    fits = b"[%b]" % (b" " * (MAX_RESULT_BYTES - 2))
    assert read_run_reply(answered(OK + b"\r\n" + fits)) == (fits, None)
    value, failure = read_run_reply(answered(OK + b"\r\n " + fits))
    assert failure.type == APPLICATION_ERROR and "limit" in json.loads(value)["error"]


@pytest.mark.parametrize("body", [b"", b"7", b"{", b'["\xff"]', b"[" * 100_000], ids=len)
def test_only_an_object_or_array_is_a_result(body):
    value, failure = read_run_reply(Reply(200, body))
    assert (value, failure.kind) == (b"", "bad_result") and len(failure.message) < 3000
    assert "status 500" in read_run_reply(Reply(500, body)).failure.message


def logs_of(pieces, limit_bytes):
    texts = []
    logs = ActionLogs(limit_bytes, lambda: 1, lambda call, stream, text: texts.append(text))
    for piece in pieces:
        logs.take("stdout", piece)
    logs.flush()
    return "".join(texts)


@given(st.text("X_THE\né", max_size=20), st.integers(1, 50))
def test_the_sentinel_is_stripped_wherever_the_stream_is_cut(text, size):
    data = text.encode() + SENTINEL
    assert logs_of([data[at : at + size] for at in range(0, len(data), size)], 1000) == text


def test_a_log_is_cut_once_at_its_limit():
    text = logs_of([b"abc", b"def", b"ghi"], 3)
    assert text.startswith("abc") and text.count("limit of 3 bytes") == 1 and "def" not in text
    assert logs_of([b"abc"], 0) == ""


def test_kinds():
    assert all(resolve_kind(kind) == kind and runtime_image(kind) for kind in KINDS)
    assert resolve_kind("nodejs:default") == "nodejs:20" and resolve_kind("java") == "java:8"
    assert runtime_image("nodejs:18") == "openwhisk/action-nodejs-v18:nightly"
    assert runtime_image("nodejs:99") == runtime_image("nodejs:default")
    assert [resolve_kind(kind) for kind in ("python:2", "cobol:default", "", "go:9")] == [None] * 4
    assert runs_in_process("python:3.13") and not runs_in_process("go:1.20")
