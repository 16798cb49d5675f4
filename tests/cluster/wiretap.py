"""A relay on loopback that records what passes through it."""

import socket
import threading
from contextlib import suppress


class Wiretap:
    """`sent` and `received` have each connection's bytes, as its client saw them."""

    def __init__(self, port):
        self.sent, self.received = [], []
        self._far = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def heard(self):
        return b"".join(map(bytes, self.sent + self.received))

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._far) as server:
            for link in (client, server):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.sent.append(sent := bytearray())
            self.received.append(received := bytearray())
            threading.Thread(target=_copy, args=[client, server, sent], daemon=True).start()
            _copy(server, client, received)


def _copy(source, sink, record):
    with suppress(OSError):
        while data := source.recv(2**16):
            record += data
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
