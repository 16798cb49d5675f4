"""From the frames of taps to edges."""

import ipaddress
import struct
from socket import IPPROTO_TCP as TCP
from socket import IPPROTO_UDP as UDP

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.formats.graphs.history import Edge
from roost.host.network.packets import address_key, port_key, read_packets
from roost.host.network.tap import KEPT_BYTES, NETWORK_AT
from roost.pin.traffic import Tally

A, B = "10.0.0.1", "fd00::2"
PUSH, ACK, SYN_ACK = 0x18, 0x10, 0x12


def frame(source, ports, size_bytes, protocol=TCP, flags=PUSH, extended=False):
    """As the kernel leaves it in the ring, followed by what an earlier packet left there."""
    if protocol == TCP:
        transport, after_bytes = struct.pack(">HH8xBB", *ports, 8 << 4, flags), 32 + size_bytes
    else:
        transport, after_bytes = struct.pack(">HHH2x", *ports, 8 + size_bytes), 8 + size_bytes
    address, extra = ipaddress.ip_address(source), 8 * extended
    stated = extra + after_bytes + 20 * (address.version == 4)
    stated *= stated < 2**16
    if address.version == 4:
        ip = struct.pack(">BxH5xB2x4s4x", 0x45 + extra // 4, stated, protocol, address.packed)
    else:
        ip = struct.pack(">B3xHBx16s16x", 0x60, stated, 0 if extended else protocol, address.packed)
    ip += bytes([protocol]).ljust(8, b"\0") * extended
    head = struct.pack("III", 1, len(ip) + after_bytes, len(ip + transport))
    data = (head.ljust(NETWORK_AT, b"\0") + ip + transport).ljust(KEPT_BYTES, b"\xff")
    return np.frombuffer(data, np.uint8).reshape(1, -1)


PORT = st.integers(0, 65535)
PACKET = st.tuples(
    st.ip_addresses().map(str), st.tuples(PORT, PORT), st.integers(0, 65000),
    st.sampled_from([TCP, UDP]), st.just(PUSH), st.booleans(),
)  # fmt: skip


@given(st.lists(PACKET, min_size=1, max_size=5))
def test_headers_are_read_back(packets):
    read = read_packets(np.concatenate([frame(*each) for each in packets]))
    assert list(zip(*(column.tolist() for column in read[:4]), strict=True)) == [
        (address_key(source), *(port_key(protocol, port) for port in ports), size_bytes)
        for source, ports, size_bytes, protocol, *_ in packets
    ]


@pytest.mark.parametrize("source", [A, B])
def test_a_segment_too_large_to_state_its_length(source):
    assert read_packets(frame(source, (1, 2), 180_000, extended=True)).payload_bytes == [180_000]


@pytest.fixture
def tally():
    tally = Tally()
    tally.set_addresses("1", "a", [A])
    tally.set_addresses("2", "b", [B])
    return tally


def exchange(tally, ports, protocol=TCP):
    tally.receive("b", [frame(A, ports, 70, protocol, ACK), frame(A, ports, 30, protocol)], 0)
    tally.receive("a", [frame(B, ports[::-1], 5, protocol)], 0)


def test_the_callee_is_who_listens(tally):
    tally.add_ports("b", [(TCP, 60000)])
    exchange(tally, (40000, 60000))
    assert tally.edges() == [Edge("a", "b", 105, 2)]


def test_or_who_accepts(tally):
    tally.receive("a", [frame(B, (60000, 40000), 0, flags=SYN_ACK)], 0)
    exchange(tally, (40000, 60000))
    assert tally.edges() == [Edge("a", "b", 105, 2)]


def test_or_else_who_has_the_lower_port(tally):
    exchange(tally, (53, 40000), UDP)
    assert tally.edges() == [Edge("b", "a", 105, 3)]


def test_strangers_and_replicas_make_no_edge(tally):
    tally.set_addresses("3", "a", ["10.0.0.3"])
    tally.receive("a", [frame("10.0.0.3", (9, 1), 10), frame("10.9.9.9", (9, 1), 10)], 0)
    assert tally.edges() == []


def test_dropped_packets_are_estimated(tally):
    tally.receive("b", [frame(A, (9, 1), 100), frame(A, (9, 1), 300)], 6)
    assert (tally.edges(), tally.dropped_packets) == ([Edge("a", "b", 1600, 8)], 6)


def test_an_address_passes_to_a_container_that_sends_before_it_is_known(tally):
    tally.receive("b", [frame(A, (9, 1), 100)], 0)
    tally.set_addresses("1", "a", [])
    tally.receive("b", [frame(A, (9, 1), 7)], 0)
    tally.settle()
    tally.set_addresses("3", "c", [A])
    assert tally.edges() == [Edge("a", "b", 100, 1), Edge("c", "b", 7, 1)]
