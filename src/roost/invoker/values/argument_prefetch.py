"""Holds back a worker's messages while the large arguments of one of them are being fetched."""

from collections import deque
from collections.abc import Callable
from functools import partial

from roost.bus.messages import Cancel, Dispatch, Evict, NoRoom, Outcome, Progress
from roost.invoker.context import NodeContext
from roost.invoker.values.disk import ArgumentRoom, why_full
from roost.model.calls import PROVISIONAL_PREFIX, Failure
from roost.model.errors import DiskFull, RoostError
from roost.model.shares import Claim

ForWorker = Dispatch | Cancel | Evict


class ArgumentPrefetch:
    def __init__(
        self,
        node: NodeContext,
        act: Callable[[ForWorker], None],
        abort: Callable[[int, Failure], None],
    ) -> None:
        self.waiting: dict[int, deque[ForWorker]] = {}
        self.room = ArgumentRoom(node.blobs.incoming)
        # The sizes of the blobs that are being fetched, by digest.
        self._arriving: dict[str, int] = {}
        self._node = node
        self._act = act
        self._abort = abort

    def holds(self, message: ForWorker) -> bool:
        """Whether the message must wait. If so it is acted on when its turn comes."""
        if message.worker in self.waiting:
            self.waiting[message.worker].append(message)
            return True
        if self._node.blobs.remote is None or not self._missing(message):
            return False
        self.waiting[message.worker] = queue = deque([message])
        self._node.start_task(
            self._fetch(message.worker, queue), partial(self._abort, message.worker)
        )
        return True

    def drop(self, worker: int) -> None:
        for message in self.waiting.pop(worker, ()):
            if isinstance(message, Dispatch):
                calls = [attempt.call for attempt in message.attempts]
                self._node.send(Progress(self._node.info.name, worker, returned=calls))

    def _missing(self, message: ForWorker) -> list[tuple[int, str, int]]:
        """The calls' blobs that are not here, each with its call, digest and size."""
        if not isinstance(message, Dispatch):
            return []
        return [
            (attempt.call, digest, size_bytes)
            for attempt in message.attempts
            for digest, size_bytes in attempt.arguments.blobs
            if not self._node.blobs.is_here(digest)
        ]

    async def _fetch(self, worker: int, queue: deque[ForWorker]) -> None:
        while queue:
            failed: dict[int, Outcome] = {}
            no_room: dict[int, NoRoom] = {}
            lacking: list[int] = []
            for call, digest, size_bytes in self._missing(message := queue[0]):
                assert isinstance(message, Dispatch)
                if call in failed or call in no_room or call in lacking:
                    continue
                try:
                    if refusal := await self._fetch_one(digest, size_bytes, message.claim):
                        no_room[call] = refusal
                except RoostError as error:
                    why = Failure("crash", f"its arguments did not reach its node: {error}")
                    if digest.startswith(PROVISIONAL_PREFIX):
                        lacking.append(call)
                    else:
                        failed[call] = Outcome(call, "warm", 0.0, 0.0, failure=why)
            if self.waiting.get(worker) is not queue:
                return
            queue.popleft()
            # On a disk that is full for any call, the invoker gives them all back.
            if (
                isinstance(message, Dispatch)
                and (failed or no_room or lacking)
                and not why_full(self._node.scratch)
            ):
                ended = {*no_room, *failed, *lacking}
                message.attempts[:] = [each for each in message.attempts if each.call not in ended]
                self._node.send(
                    Progress(
                        self._node.info.name, worker, list(failed.values()), [*no_room, *lacking],
                        no_room=no_room, lacking=tuple(lacking),
                    )
                )  # fmt: skip
            self._act(message)
        del self.waiting[worker]

    async def _fetch_one(self, digest: str, size_bytes: int, claim: Claim) -> NoRoom | None:
        # A fetch that cannot fit is not begun, since it would fill the disk under other calls.
        is_first = digest not in self._arriving and not self._node.blobs.is_here(digest)
        if is_first:
            if refusal := self.room.check(size_bytes, sum(self._arriving.values())):
                return refusal
            self._arriving[digest] = size_bytes
        try:
            await self._node.blobs.fetch(digest, claim)
        except DiskFull:
            return self.room.refuse(size_bytes)
        finally:
            if is_first:
                del self._arriving[digest]
        self.room.note_stored(size_bytes)
        return None
