"""A worker's usage, divided among calls that overlap."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.wire.workers.reading import UNKNOWN, Reading
from roost.worker.measuring.overlap import Overlap

STRETCH = st.tuples(st.floats(0, 1), st.integers(-1, 5), st.integers(0, 9), st.integers(0, 31))


class Told:
    """A meter that reads what the test has set."""

    def begin(self, call_id):
        pass

    def end(self):
        return self.reading


@given(st.lists(st.tuples(st.integers(1, 4), STRETCH), max_size=40))
def test_each_call_gets_an_equal_part_of_every_stretch_that_it_ran_in(steps):
    overlap, seen = Overlap(meter := Told()), {}
    for call, (cpu_s, io_bytes, peak_bytes, partial) in steps:
        meter.reading = Reading(0, 0, cpu_s, 0, io_bytes, 0, peak_bytes, partial)
        for stretches in seen.values():
            stretches.append((meter.reading, len(seen)))
        if call not in seen:
            seen[call] = []
            overlap.begin(call)
            continue
        (reading, was_shared), own = overlap.end(call), seen.pop(call)
        assert reading.cpu_s == pytest.approx(sum(each.cpu_s / n for each, n in own), abs=1e-9)
        assert (reading.io_bytes == UNKNOWN) == any(each.io_bytes < 0 for each, _ in own)
        assert reading.peak_memory_bytes == max(each.peak_memory_bytes for each, _ in own)
        assert reading.partial == sum({each.partial & 1 << b for each, _ in own for b in range(5)})
        assert was_shared == any(n > 1 for _, n in own)


POOL = """
    import socket
    from roost.host.boards import new_board
    from roost.worker.measuring import meter, traffic
    from roost.worker.measuring.overlap import Overlap

    meter._SOCKET_PAUSE_S = 3600
    overlap, reads, read = Overlap(meter.Meter(new_board()[0])), [], traffic._read_tcp_bytes
    traffic._read_tcp_bytes = lambda fd: reads.append(fd) or read(fd)
    listener = socket.create_server(("127.0.0.1", 0))
    pool = [socket.create_connection(listener.getsockname()) for _ in range(20)]
    overlap.begin(1)
    counted = 0
    for call in range(2, 102):
        overlap.begin(call)
        pool[call % 20].send(bytes(100))
        counted += overlap.end(call)[0].net_bytes
    print(counted + overlap.end(1)[0].net_bytes, len(reads))
"""


def test_a_pool_of_sockets_is_not_read_for_each_call_and_no_byte_is_lost(user):
    # In a process of its own, since a meter patches the socket module.
    printed = user.python(POOL).stdout
    assert printed.split() == ["10000", "42"]
