"""Holds back a worker's messages while the large arguments of one of them are being fetched."""

from collections import deque
from collections.abc import Callable
from functools import partial

from roost.bus.messages import Cancel, Dispatch, Evict, Outcome, Progress
from roost.invoker.disk import why_full
from roost.invoker.site import Site
from roost.model.calls import Failure
from roost.model.errors import RoostError

ForWorker = Dispatch | Cancel | Evict


class Arrivals:
    def __init__(
        self, site: Site, act: Callable[[ForWorker], None], abort: Callable[[int, Failure], None]
    ) -> None:
        self.waiting: dict[int, deque[ForWorker]] = {}
        self._site = site
        self._act = act
        self._abort = abort

    def take(self, message: ForWorker) -> None:
        if (line := self.waiting.get(message.worker)) is not None:
            line.append(message)
        elif self._missing(message):
            self.waiting[message.worker] = line = deque([message])
            on_error = partial(self._abort, message.worker)
            self._site.start_task(self._fetch(message.worker, line), on_error)
        else:
            self._act(message)

    def drop(self, worker: int) -> None:
        for message in self.waiting.pop(worker, ()):
            if isinstance(message, Dispatch):
                calls = [attempt.call for attempt in message.attempts]
                self._site.send(Progress(self._site.info.name, worker, returned=calls))

    def _missing(self, message: ForWorker) -> list[tuple[int, str]]:
        if self._site.blobs.remote is None or not isinstance(message, Dispatch):
            return []
        blobs = ((attempt.call, attempt.arguments.blob) for attempt in message.attempts)
        return [(call, blob) for call, blob in blobs if blob and not self._site.blobs.is_here(blob)]

    async def _fetch(self, worker: int, line: deque[ForWorker]) -> None:
        while line:
            failed = {}
            for call, digest in self._missing(message := line[0]):
                assert isinstance(message, Dispatch)
                try:
                    await self._site.blobs.fetch(digest, message.claim)
                except RoostError as error:
                    failed[call] = Failure(
                        "crash", f"its arguments did not reach its node: {error}"
                    )
            if self.waiting.get(worker) is not line:
                return
            line.popleft()
            # On a full disk, the invoker gives the calls back.
            if failed and isinstance(message, Dispatch) and not why_full(self._site.scratch):
                message.attempts[:] = [each for each in message.attempts if each.call not in failed]
                outcomes = [Outcome(c, "warm", 0.0, 0.0, failure=why) for c, why in failed.items()]
                self._site.send(Progress(self._site.info.name, worker, outcomes))
            self._act(message)
        del self.waiting[worker]
