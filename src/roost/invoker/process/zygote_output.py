"""What a zygote prints: its last words, and its setup's output for the log of a call."""

import asyncio
import os
from collections.abc import Callable, Mapping
from typing import IO

from roost.invoker.workers.logs.output import CallLog, MaskedLog
from roost.invoker.workers.logs.redaction import Redactor
from roost.model.calls import Stream
from roost.model.limits import MB
from roost.worker.channel import SETUP_MARK


class ZygoteOutput:
    def __init__(self, kept_bytes: int, secrets: dict[str, str]) -> None:
        # The end of both streams together.
        self.tail = b""
        self._kept_bytes = kept_bytes
        self._fds: dict[Stream, int] = {}
        self._in_setup: set[Stream] = set()
        self._of_setup: list[tuple[Stream, bytes]] = []
        # Bounded as a call's log is, and masked before it is cut.
        self._log = (
            MaskedLog(0, self._keep, Redactor(secrets)) if secrets else CallLog(0, self._keep)
        )

    def follow(self, pipes: Mapping[Stream, IO[bytes]], guarded: Callable[..., None]) -> None:
        self._loop = asyncio.get_running_loop()
        for stream, pipe in pipes.items():
            self._fds[stream] = pipe.fileno()
            self._loop.add_reader(pipe.fileno(), guarded, self.read)

    def read(self) -> None:
        for stream, fd in list(self._fds.items()):
            try:
                # All that a pipe can hold, so that the mark is never split.
                data = os.read(fd, MB)
            except BlockingIOError:
                continue
            if not data:
                self._loop.remove_reader(self._fds.pop(stream))
            before, mark, after = data.partition(SETUP_MARK)
            self.tail = (self.tail + before + after)[-self._kept_bytes :]
            if mark:
                self._in_setup.add(stream)
            if stream in self._in_setup:
                self._log.add(stream, after if mark else before)

    def take_setups(self) -> list[tuple[Stream, bytes]]:
        """What the setup has printed, the first time that this is asked."""
        if not self._in_setup:
            return []
        self._in_setup.clear()
        self._log.flush()
        taken, self._of_setup = self._of_setup, []
        return taken

    def stop(self) -> None:
        while self._fds:
            self._loop.remove_reader(self._fds.popitem()[1])

    def _keep(self, _: int, stream: Stream, text: str) -> None:
        self._of_setup.append((stream, text.encode()))
