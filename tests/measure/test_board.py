import math
import os
import struct
import time

import pytest

from roost.host.boards import new_board
from roost.wire.workers.board import Board


@pytest.fixture
def page():
    board, fd = new_board()
    yield board, fd
    board.close()
    os.close(fd)


def test_the_invoker_sees_what_the_worker_writes(page):
    invoker, fd = page
    worker, call_id, started_s = Board(fd), 2**63 - 1, time.monotonic()
    assert (invoker.running(), invoker.last_started()) == ((0, 0.0), 0)
    assert invoker.inherited_bytes() is None
    worker.begin(call_id, started_s)
    assert invoker.running() == (call_id, started_s)
    assert invoker.start_counters(call_id) is None
    worker.set_start_counters(call_id, 1.5, 0.5, 10, 20)
    assert invoker.start_counters(call_id) == (1.5, 0.5, 10, 20)
    worker.end()
    worker.close()
    assert (invoker.running(), invoker.last_started()) == ((0, 0.0), call_id)
    assert invoker.start_counters(call_id) is None


@pytest.mark.parametrize("word", [math.nan, math.inf, -math.inf, -1.0, 1e300])
def test_nonsense_on_the_page_reads_as_unknown(page, word):
    board, fd = page
    os.pwrite(fd, struct.pack("d", word) * 512, 0)
    call_id, started_s = board.running()
    assert call_id >= 0
    assert 0 <= started_s <= time.monotonic()
    assert board.last_started() >= 0
    assert (board.start_counters(call_id) or (None, None))[:2] == (None, None)


def test_the_page_cannot_be_truncated_under_the_invoker(page):
    with pytest.raises(PermissionError):
        os.ftruncate(page[1], 0)


def test_a_closed_board_reads_as_idle_and_holds_no_descriptor():
    board, fd = new_board()
    inode = os.fstat(fd).st_ino
    os.close(fd)
    board.begin(1, time.monotonic())
    board.close()
    assert board.running() == (0, 0.0)
    with os.scandir("/proc/self/fd") as entries:
        boards = [entry for entry in entries if "roost-board" in os.readlink(entry)]
        assert inode not in [entry.stat().st_ino for entry in boards]


def test_the_worker_sees_the_latest_urls_that_fit(page):
    invoker, fd = page
    worker = Board(fd)
    for urls, seen in (("http://a,http://b",) * 2, ("http://c",) * 2, ("x" * 5000, "")):
        invoker.set_urls(urls)
        assert worker.urls() == seen
    worker.close()
