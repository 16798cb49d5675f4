"""Takes a call's large values out of its node's cache, for `keep_payloads=False` or for room."""

from collections.abc import Callable

from roost.bus.messages import Dispatch, Progress, ToController, ToNode
from roost.model.latest import Latest
from roost.store.blobs.cache import BlobCache

# Far more than a node has at once. A worker's last outcome can come after the news of its end.
MAX_REMEMBERED_WORKERS = 65_536


class CachedValues:
    """Follows the node's messages, which say when each call begins and ends there."""

    def __init__(self, cache: BlobCache, send: Callable[[ToController], None]) -> None:
        self._cache = cache
        self._send = send
        self._unkept_workers: Latest[int, None] = Latest(MAX_REMEMBERED_WORKERS)
        # The digests of large arguments, by worker and call.
        self._arguments: dict[tuple[int, int], list[str]] = {}

    def note_received(self, message: ToNode) -> None:
        if not isinstance(message, Dispatch):
            return
        worker, spec = message.worker, message.spec
        if worker in self._unkept_workers or (spec and not spec.function.keep_payloads):
            self._unkept_workers.keep(worker, None)
        for attempt in message.attempts:
            if (blobs := attempt.arguments.blobs) and (worker, attempt.call) not in self._arguments:
                self._arguments[worker, attempt.call] = [each.blob for each in blobs]
                for each in blobs:
                    self._cache.use(each.blob)

    def send(self, message: ToController) -> None:
        self._send(message)
        if isinstance(message, Progress):
            self._end_calls(message)

    def _end_calls(self, message: Progress) -> None:
        ended = [*message.returned, *(outcome.call for outcome in message.outcomes)]
        if message.aborted is not None:
            ended += [call for worker, call in self._arguments if worker == message.worker]
        arguments = [
            digest for call in ended for digest in self._arguments.pop((message.worker, call), ())
        ]
        results = [each.value.blob for each in message.outcomes if each.value and each.value.blob]
        if not (results or arguments):
            return
        discard = message.worker in self._unkept_workers or self._cache.is_short_of_room()
        for digest in arguments:
            self._cache.release(digest, discard=discard)
        for digest in results if discard else ():
            self._cache.use(digest)
            self._cache.release(digest, discard=True)
