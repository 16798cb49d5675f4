"""Sends files at the rates that their claims are given. A node and a controller both use it."""

import asyncio
import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from roost.host import libc
from roost.host.network import tcp
from roost.model.limits import MB
from roost.policy.shares.flows.rates import node_weights
from roost.policy.shares.flows.routes import Route
from roost.policy.shares.flows.sending import Signal, Transfer

BLOCK_BYTES = MB
MAX_ROUTES = 256


class Outlet(NamedTuple):
    transport: asyncio.WriteTransport
    # Waits while the transport's buffer is full.
    write: Callable[[memoryview], Awaitable[None]]

    def signal(self) -> Signal | None:
        if self.transport.is_closing():
            raise ConnectionResetError("the connection was closed")
        signal = tcp.read_signal(self.transport.get_extra_info("socket"))
        if signal and (held_bytes := self.transport.get_write_buffer_size()):
            return signal._replace(waiting_bytes=signal.waiting_bytes + held_bytes)
        return signal


class Pacer:
    """The transfers of one node in one direction, and what they have learned of their routes."""

    def __init__(self) -> None:
        self._sending: Counter[Transfer] = Counter()
        self._route = lru_cache(MAX_ROUTES)(lambda *ends: Route(time.time() - time.monotonic()))

    def reweigh(self) -> None:
        """Divide the link's weight among the transfers anew, as after a change to a claim."""
        weights = node_weights([transfer.claim for transfer in self._sending])
        for transfer, weight in zip(self._sending, weights, strict=True):
            transfer.weight = weight

    async def send(self, transfer: Transfer | None, outlet: Outlet, fd: int, span: range) -> None:
        """Send a span of a file at the transfer's rate, or unpaced without one. Raises OSError."""
        signal, link = outlet.signal(), outlet.transport.get_extra_info("socket")
        own, peer = link.getsockname(), link.getpeername()
        # Within one machine there is no link to share, and any delay is that of a busy core.
        if signal is None or transfer is None or own[0] == peer[0]:
            async for block in _blocks(fd, span):
                outlet.signal()
                await outlet.write(block)
            return
        tcp.leave_rate_to_sender(link)
        with self._counting(transfer):
            route = self._route(own[0], peer[0])
            subflow = transfer.open((own, peer), route, signal, time.monotonic())
            try:
                async for block in _blocks(fd, span):
                    while block:
                        signal = outlet.signal() or signal
                        if room_bytes := transfer.allowance(subflow, signal, time.monotonic()):
                            tcp.limit_rate(link, transfer.burst_bytes_per_s(subflow))
                            part, block = block[:room_bytes], block[room_bytes:]
                            transfer.wrote(subflow, len(part))
                            await outlet.write(part)
                        # A large write on a fast path may have been acknowledged already.
                        if block and room_bytes < BLOCK_BYTES / 32:
                            await asyncio.sleep(subflow.wait_s)
            finally:
                subflow.sending = False

    @contextmanager
    def _counting(self, transfer: Transfer) -> Iterator[None]:
        self._sending += Counter([transfer])
        self.reweigh()
        try:
            yield
        finally:
            self._sending -= Counter([transfer])
            self.reweigh()


async def _blocks(fd: int, span: range) -> AsyncIterator[memoryview]:
    at = span.start
    while at < span.stop:
        block = bytearray(min(BLOCK_BYTES, span.stop - at))
        # What is cached needs no thread, which might have to wait for a core.
        size_bytes = libc.read_cached(fd, block, at)
        if not (size_bytes := size_bytes or await asyncio.to_thread(os.preadv, fd, [block], at)):
            raise OSError("the file has become shorter")
        at += size_bytes
        yield memoryview(block)[:size_bytes]
        await asyncio.sleep(0)
