"""One service of the pinning benchmark's own stack: a store, a relay in front of it, or its load.

chatty.py store | relay NEXT | load NEXT SECONDS PAYLOAD_BYTES
"""

import json
import socket
import socketserver
import sys
import time
import zlib

PORT = 7000


def connect(host):
    deadline_s = time.monotonic() + 60
    while True:
        try:
            link = socket.create_connection((host, PORT))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return link
        except OSError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.1)


def send(link, payload):
    link.sendall(len(payload).to_bytes(4, "big") + payload)


def receive(link):
    size_bytes = int.from_bytes(link.recv(4, socket.MSG_WAITALL), "big")
    return link.recv(size_bytes, socket.MSG_WAITALL) if size_bytes else b""


def serve(onward_host=None):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            onward = connect(onward_host) if onward_host else None
            while payload := receive(self.request):
                # A real service reads what it is sent, which is where a shared cache can help.
                zlib.crc32(payload)
                if onward:
                    send(onward, payload)
                    payload = receive(onward)
                send(self.request, payload)

    socketserver.ThreadingTCPServer(("", PORT), Handler).serve_forever()


def load(host, duration_s, size_bytes):
    link, payload, times_s = connect(host), bytes(int(size_bytes)), []
    # The first reply means that the whole chain is up.
    send(link, payload)
    receive(link)
    began_s = time.perf_counter()
    while (sent_s := time.perf_counter()) < began_s + float(duration_s):
        send(link, payload)
        if receive(link) != payload:
            sys.exit("the chain broke")
        times_s.append(time.perf_counter() - sent_s)
    p99_ms = 1000 * sorted(times_s)[int(len(times_s) * 0.99)]
    print(json.dumps({"throughput": len(times_s) / (sent_s - began_s), "p99_ms": p99_ms}))


if __name__ == "__main__":
    (load if sys.argv[1] == "load" else serve)(*sys.argv[2:])
