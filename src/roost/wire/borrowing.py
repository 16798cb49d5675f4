"""Using a socket's descriptor out of reach of what the app has done to `socket`."""

from _socket import AF_UNIX, SOCK_NONBLOCK, SOCK_STREAM, socket


def borrow(fd: int) -> socket:
    """A socket object for the descriptor, which the caller detaches.

    It is not gevent's or a mock, and it blocks only as the descriptor does.
    """
    # Python takes the family and type on trust. Claiming SOCK_NONBLOCK stops it from applying
    # the app's default timeout, which would also make the descriptor non-blocking.
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fd)
