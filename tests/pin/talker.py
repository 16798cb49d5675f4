"""Runs in containers: a server, and clients that count their own traffic.

A client talks each time it gets SIGUSR1, and then prints how much that was.
"""

import json
import signal
import socket
import socketserver
import sys
import threading
import time

# Above the ports that clients are given, so the lower port is the wrong guess for the server's.
TCP_PORT, UDP_PORT = 61001, 5300
REPLY = bytes(300)


class Stream(socketserver.StreamRequestHandler):
    def handle(self):
        while header := self.rfile.read(4):
            self.rfile.read(int.from_bytes(header, "big") - 4)
            self.wfile.write(REPLY)


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6


def serve():
    threading.Thread(target=Server(("::", TCP_PORT), Stream).serve_forever).start()
    udp = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    udp.bind(("::", UDP_PORT))
    print("ready", flush=True)
    while True:
        udp.sendto(REPLY, udp.recvfrom(65536)[1])


def connect(host, port=TCP_PORT, kind=socket.SOCK_STREAM):
    while True:
        try:
            family, _, _, _, address = socket.getaddrinfo(host, port, type=kind)[0]
            link = socket.socket(family, kind)
            link.connect(address)
            return link
        except OSError:
            time.sleep(0.05)


def talk(mode, host, calls, size_bytes):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    link = connect(host)
    if mode == "udp":
        link = connect(host, UDP_PORT, socket.SOCK_DGRAM)
    address = link.getpeername()[0]
    print("ready", flush=True)
    while signal.sigwait([signal.SIGUSR1]):
        moved_bytes = 0
        for _ in range(calls):
            if mode == "short":
                link.close()
                link = connect(address)
            link.sendall(size_bytes.to_bytes(4, "big") + bytes(size_bytes - 4))
            moved_bytes += size_bytes + len(link.recv(len(REPLY), socket.MSG_WAITALL))
        print(json.dumps({"bytes": moved_bytes, "messages": 2 * calls}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    else:
        talk(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
