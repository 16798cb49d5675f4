import socket

from roost.wire.borrowing import borrow


def test_a_borrowed_descriptor_stays_open_when_the_object_is_dropped():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        borrow(ours.fileno())
        ours.send(b"x")
        assert theirs.recv(1) == b"x"
