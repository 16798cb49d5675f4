"""Using a socket's descriptor out of reach of what the app has done to `socket`."""

from _socket import AF_UNIX, SOCK_NONBLOCK, SOCK_STREAM, socket


class _Borrowed(socket):
    __slots__ = ()
    # Not Python code, so that no Ctrl-C can come between and leave the descriptor to be closed.
    __del__ = socket.detach


def borrow(fd: int) -> socket:
    """A socket object for the descriptor, which stays open when the object goes.

    It is not gevent's or a mock, and it blocks only as the descriptor does.
    """
    # Python takes the family and type on trust. Claiming SOCK_NONBLOCK stops it from applying
    # the app's default timeout, which would also make the descriptor non-blocking.
    return _Borrowed(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fd)
