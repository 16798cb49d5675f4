"""Keeps large results on their node until the controller says whether they are to be stored."""

import asyncio
import math
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from roost.bus.messages import Outcome, Progress
from roost.invoker.context import NodeContext
from roost.model.calls import Encoding, Failure, Payload
from roost.model.errors import RoostError
from roost.model.limits import MB
from roost.model.shares import Claim

# Past these a result is stored before its worker gets another call, which slows the makers down.
MAX_BYTES = 2048 * MB
MAX_PART_OF_FREE_DISK = 0.25

_DROPPED = Failure("bad_result", "its result was dropped")


class ProvisionalResults:
    def __init__(self, node: NodeContext) -> None:
        # Until their calls' outcomes have been sent.
        self.size_bytes = 0
        self._node = node
        # By name: whether it is to be stored.
        self._undecided: dict[str, asyncio.Future[bool]] = {}
        self._is_closed = False

    def offer(
        self, worker: int, outcome: Outcome, encoding: Encoding, file: Path, claim: Claim
    ) -> bool:
        """Take over a call and its result, if there is room. Returns whether there was."""
        node = self._node
        if self._is_closed or (self.size_bytes and not self._has_room(file)):
            return False
        name, size_bytes = node.blobs.adopt_provisional(file)
        value = Payload(encoding, size_bytes, b"", name)
        outcome = replace(outcome, value=value, provisional=name)
        node.send(Progress(node.info.name, worker, provisional=(outcome,)))
        self.size_bytes += size_bytes
        decision = self._undecided[name] = node.loop.create_future()
        end = partial(self._end, worker, outcome)
        node.start_task(self._follow(worker, outcome, decision, claim), partial(end, None))
        return True

    def save(self, name: str) -> None:
        if (decision := self._undecided.pop(name, None)) is not None:
            decision.set_result(True)

    def save_all(self, *, for_good: bool = False) -> None:
        """Store every result, as the controller may be gone. With `for_good`, accept no more."""
        self._is_closed |= for_good
        for name in list(self._undecided):
            self.save(name)

    def drop(self, name: str) -> None:
        if (decision := self._undecided.pop(name, None)) is not None:
            decision.set_result(False)
        else:
            self._delete(name)

    def _has_room(self, file: Path) -> bool:
        most_bytes = min(MAX_BYTES, MAX_PART_OF_FREE_DISK * self._node.blobs.free_bytes())
        return self.size_bytes + file.stat().st_size <= most_bytes

    async def _follow(
        self, worker: int, outcome: Outcome, decision: asyncio.Future[bool], claim: Claim
    ) -> None:
        blobs, name = self._node.blobs, outcome.provisional
        assert name is not None
        if not await decision:
            # The controller ignores this outcome, but it closes the attempt.
            self._end(worker, outcome, None, _DROPPED)
            self._delete(name)
            return
        try:
            await blobs.share(digest := await asyncio.to_thread(blobs.adopt_copy, name), claim)
        except RoostError as error:
            self._end(worker, outcome, None, Failure("bad_result", str(error)))
        else:
            self._end(worker, outcome, digest, None)

    def _end(
        self, worker: int, outcome: Outcome, digest: str | None, failure: Failure | None
    ) -> None:
        node, value = self._node, outcome.value
        assert value is not None and value.blob is not None
        self.size_bytes -= value.size_bytes
        node.blobs.end_provisional(value.blob)
        outcome = replace(outcome, value=digest and value._replace(blob=digest), failure=failure)
        node.send(Progress(node.info.name, worker, [outcome]))

    def _delete(self, name: str) -> None:
        # Freeing a large file's pages takes time.
        self._node.start_task(asyncio.to_thread(self._node.blobs.delete, name, math.inf))
