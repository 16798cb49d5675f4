"""Bounds the memory that requests' bodies take, and gives each tenant its part.

A body is charged as it arrives, and not by what it declares. So a client that stalls holds only
what it has sent, and of several that do not fit together, the last one left always gets through.
"""

import asyncio
import io

from starlette.requests import ClientDisconnect, Request

from roost.api.http.tenancy import tenant_of
from roost.model.errors import Busy, TooLarge
from roost.model.limits import KB, MAX_PAYLOAD_BYTES, MB, over_limit
from roost.policy.allotment import Allotment

MAX_HELD_BYTES = 2 * MAX_PAYLOAD_BYTES
# About what a connection buffers anyway. Small calls go on while large ones are refused.
UNCHARGED_BYTES = 64 * KB


class _Held:
    """By the task that serves the request, until that ends or lets go."""

    def __init__(self) -> None:
        self._by_task: dict[object, tuple[str, int]] = {}
        self._allotment = Allotment(MAX_HELD_BYTES)

    def charge(self, tenant: str, size_bytes: int) -> bool:
        """The whole of its body so far. False if that does not fit."""
        task = asyncio.current_task()
        assert task is not None
        if task not in self._by_task:
            task.add_done_callback(self.release)
        self.release(task)
        if size_bytes > self._allotment.room(tenant):
            return False
        self._by_task[task] = (tenant, size_bytes)
        self._allotment.add(tenant, size_bytes)
        return True

    def release(self, task: object) -> None:
        if task in self._by_task:
            tenant, size_bytes = self._by_task.pop(task)
            self._allotment.add(tenant, -size_bytes)


# Memory is the process's, however many controllers it runs one after another.
_held = _Held()


async def read_large_body(request: Request, begun: bytes, more: bool, limit_bytes: int) -> bytes:
    # It gives up its bytes without copying them, which a list of chunks cannot.
    with io.BytesIO() as buffer:
        buffer.write(begun)
        while True:
            if (size_bytes := buffer.tell()) > limit_bytes:
                raise TooLarge(over_limit("the body has at least", size_bytes, limit_bytes))
            if size_bytes > UNCHARGED_BYTES and not _held.charge(tenant_of(request), size_bytes):
                break
            if not more:
                return buffer.getvalue()
            message = await request.receive()
            if message["type"] != "http.request":
                raise ClientDisconnect
            buffer.write(message["body"])
            more = message["more_body"]
    # Such a connection closes with the reply, and a client that is still sending would not see it.
    while more and request.headers.get("connection", "").lower() == "close":
        more = (await request.receive()).get("more_body", False)
    limit = f"the server's limit of {MAX_HELD_BYTES // MB} MB of request bodies"
    raise Busy(f"{tenant_of(request)} has used its part of {limit}")


def release_body() -> None:
    """For a request that goes on after it has dropped its body."""
    _held.release(asyncio.current_task())
