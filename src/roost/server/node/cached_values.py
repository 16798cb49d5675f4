"""Follows calls' large values through their node's cache, and tells the controller of them.

They are taken out as a call ends, for `keep_payloads=False` or for room.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from roost.bus.messages import Dispatch, Heartbeat, Outcome, Progress, ToController, ToNode
from roost.model.calls import Part, Transfer
from roost.model.latest import Latest
from roost.store.blobs.cache import BlobCache

# Far more than a node has at once. A worker's last outcome can come after the news of its end.
MAX_REMEMBERED_WORKERS = 65_536
# 66 KB of a heartbeat. The rest go with the next ones.
MAX_DROPS_PER_HEARTBEAT = 1024


class _Arguments(NamedTuple):
    """One attempt's distinct large values."""

    parts: list[Part]
    # Those that were neither here nor being fetched for another call when it came.
    missing: list[Part]


class CachedValues:
    """Follows the node's messages, which say when each call begins and ends there."""

    def __init__(self, cache: BlobCache, send: Callable[[ToController], None]) -> None:
        self._cache = cache
        self._send = send
        self._transient_workers: Latest[int, None] = Latest(MAX_REMEMBERED_WORKERS)
        # By worker and call.
        self._arguments: dict[tuple[int, int], _Arguments] = {}

    def note_received(self, message: ToNode) -> None:
        if not isinstance(message, Dispatch):
            return
        worker, spec = message.worker, message.spec
        if worker in self._transient_workers or (spec and not spec.function.keep_payloads):
            self._transient_workers.keep(worker, None)
        for attempt in message.attempts:
            if (blobs := attempt.arguments.blobs) and (worker, attempt.call) not in self._arguments:
                parts, missing = list(dict.fromkeys(blobs)), []
                for each in parts:
                    if self._cache.use(*each) and not self._cache.is_here(each.blob):
                        missing.append(each)
                self._arguments[worker, attempt.call] = _Arguments(parts, missing)

    def send(self, message: ToController) -> None:
        if isinstance(message, Progress) and self._arguments:
            outcomes = [self._with_transfer(message.worker, each) for each in message.outcomes]
            made = [self._with_transfer(message.worker, each) for each in message.provisional]
            message = replace(message, outcomes=outcomes, provisional=tuple(made))
        elif isinstance(message, Heartbeat):
            message = replace(message, dropped=self._cache.take_dropped(MAX_DROPS_PER_HEARTBEAT))
        self._send(message)
        if isinstance(message, Progress):
            self._end_calls(message)

    def _with_transfer(self, worker: int, outcome: Outcome) -> Outcome:
        if (arguments := self._arguments.get((worker, outcome.call))) is None:
            return outcome
        # A value that never arrived was neither moved nor avoided.
        here = {each for each in arguments.parts if self._cache.is_here(each.blob)}
        moved_bytes = sum(each.size_bytes for each in arguments.missing if each in here)
        avoided_bytes = sum(each.size_bytes for each in here) - moved_bytes
        return replace(outcome, transfer=Transfer(moved_bytes, avoided_bytes))

    def _end_calls(self, message: Progress) -> None:
        ended = [each.call for each in (*message.outcomes, *message.provisional)] + message.returned
        if message.aborted is not None:
            ended += [call for worker, call in self._arguments if worker == message.worker]
        arguments = [
            part.blob
            for call in ended
            if (held := self._arguments.pop((message.worker, call), None)) is not None
            for part in held.parts
        ]
        results = [each.value.blob for each in message.outcomes if each.value and each.value.blob]
        results += [each.provisional for each in message.outcomes if each.provisional]
        if not (results or arguments):
            return
        discard = message.worker in self._transient_workers or self._cache.is_short_of_room()
        for digest in arguments:
            self._cache.release(digest, discard=discard)
        for digest in results if discard else ():
            self._cache.use(digest)
            self._cache.release(digest, discard=True)
