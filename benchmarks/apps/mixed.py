"""The functions of the node-policy benchmark. Each does exactly the work that it is told to."""

import os
import socket
import tempfile
import time

import roost

BLOCK_BYTES = 256 * 1024


def _spin(cpu_s: float) -> None:
    until_s = time.thread_time() + cpu_s
    while time.thread_time() < until_s:
        sum(range(200))


@roost.function
def short(amount: float) -> None:
    _spin(amount)


@roost.function
def long(amount: float) -> None:
    _spin(amount)


@roost.function
def sleep(amount: float) -> None:
    time.sleep(amount)


@roost.function
def write(amount: float, folder: str) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(round(amount / BLOCK_BYTES)):
            file.write(bytes(BLOCK_BYTES))
        os.fsync(file.fileno())


@roost.function
def fetch(amount: float, port: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as link:
        # The first CPU stands for the node, and so says which link to use.
        link.sendall(f"{min(os.sched_getaffinity(0))} {round(amount)}\n".encode())
        buffer = bytearray(BLOCK_BYTES)
        while link.recv_into(buffer):
            pass
