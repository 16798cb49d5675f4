"""Slow replies, which begin before their outcome is known."""

import asyncio

import pytest

from roost.api.http import padding
from roost.api.http.handling import refusal
from roost.wire.padding import pack_ending, unpack_ending


def sent_for(answer, monkeypatch):
    """The padded body for an answer that comes after the second space, and what was raised."""
    monkeypatch.setattr(padding, "HEARTBEAT_S", 0.001)
    body = bytearray()

    async def send(message):
        body.extend(message.get("body", b""))

    async def slowly():
        while len(body) < 2:
            await asyncio.sleep(0)
        return answer()

    try:
        asyncio.run(padding.send_padded(slowly(), {}, None, send))
    except ZeroDivisionError as error:
        return bytes(body), error
    return bytes(body), None


def test_a_late_refusal_keeps_its_status_and_advice(monkeypatch):
    body, raised = sent_for(lambda: refusal(429, "full"), monkeypatch)
    assert body.startswith(b"  ") and raised is None
    assert unpack_ending(body) == (429, refusal(429, "full").body, "1")


def test_a_late_error_of_the_servers_own_reaches_both_the_client_and_the_log(monkeypatch):
    body, raised = sent_for(lambda: 1 / 0, monkeypatch)
    status, data, _ = unpack_ending(body)
    assert (status, b"its log says why" in data, type(raised)) == (500, True, ZeroDivisionError)


def test_a_reply_that_is_cut_anywhere_is_never_taken_for_a_whole_one():
    whole = b"  " + pack_ending(201, None, b'{"app": "a"}')
    assert unpack_ending(whole) == (201, b'{"app": "a"}', None)
    for size_bytes in range(len(whole)):
        with pytest.raises(ConnectionError):
            unpack_ending(whole[:size_bytes])
