"""The loop of a worker whose function takes batches. Each item is a call with its own result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from roost.sdk.batches import Batcher, results_of
from roost.sdk.context import context
from roost.wire import frames
from roost.wire.workers import protocol
from roost.wire.workers.protocol import CALL, SUCCEEDED
from roost.wire.workers.reading import Reading
from roost.worker.event_loop import finished
from roost.worker.results import encode_result
from roost.worker.runner import Ending, Runner

if TYPE_CHECKING:
    from roost.worker.by_value import SentFunction


class BatchRunner(Runner):
    _takes_files = True

    def serve(self) -> None:
        self._batcher = Batcher(self.function)
        super().serve()

    def _run(self, message: bytes, flags: int = 0) -> bool:
        items = frames.unpack(message[CALL.size :], len(message))
        first_id, *_, attempt, index, job, threads = CALL.unpack_from(items[0])
        context.call_id, context.attempt = first_id, (attempt, index, job)
        self.meter.begin(first_id)
        if threads != self._granted.threads:
            self._granted.grant(threads)
        began_s, variables = monotonic(), self._new_context()
        endings = variables.run(self._run_items, items)
        self._end_if_copy(None)
        self._save(began_s)
        for _, _, value, _ in endings:
            # Clearing cancels the batch's tasks, which may then write to what it has returned.
            if not isinstance(value, bytes):
                value.detach()
        is_early = self._leftovers is not None and self._leftovers.is_urgent()
        if is_early and not self._clear(began_s, variables, first_id):
            context.is_last_call = True
        reading = _part_of(self.meter.end(), len(items))
        flags |= protocol.SHARED * (len(items) > 1) | protocol.WIDE * self._granted.was_wide
        context.call_id = None
        with self.channel.corked():
            sent = [
                self._send(CALL.unpack_from(item)[0], ending, reading, flags)
                for item, ending in zip(items, endings, strict=True)
            ]
        return (is_early or self._clear(began_s, variables)) and all(sent)

    def _run_items(self, items: list[bytes]) -> list[Ending]:
        """Run a batch. An item whose arguments do not fit is left out, and fails alone."""
        outcomes: dict[int, object] = {}
        rows: dict[Batcher, dict[int, Sequence[Any]]] = defaultdict(dict)
        for place, item in enumerate(items):
            _, encoding, _, files, *_ = CALL.unpack_from(item)
            try:
                arguments = self.decoder.decode(encoding, item[CALL.size :], files)
                batcher = self._current_batcher()
                row = batcher.row(*arguments)
                rows[batcher][place] = row
            except Exception as error:
                outcomes[place] = error
        for batcher, some in rows.items():
            try:
                returned = finished(batcher.call(list(some.values())))
                self._end_if_copy(None)
                outcomes.update(zip(some, results_of(returned, len(some)), strict=True))
            except BaseException as error:
                self._end_if_copy(error)
                outcomes.update(dict.fromkeys(some, error))
        replies = (CALL.unpack_from(item)[2] for item in items)
        endings = (self._ending(outcomes[place], reply) for place, reply in enumerate(replies))
        return [
            ending if ending[0] == SUCCEEDED else self._with_arguments(ending, item)
            for ending, item in zip(endings, items, strict=True)
        ]

    def _current_batcher(self) -> Batcher:
        """The batcher for the item just decoded. Items that bring different code are run apart."""
        if self._config["by_value"]:
            function = cast("SentFunction", self.function).current()
            if function is not self._batcher.function:
                self._batcher = Batcher(function)
        return self._batcher

    def _ending(self, outcome: object, reply: int) -> Ending:
        if isinstance(outcome, BaseException):
            return self._failed(outcome, reply)
        try:
            return SUCCEEDED, *encode_result(outcome, reply)
        except Exception as error:
            return self._failed(error, reply)


def _part_of(whole: Reading, items: int) -> Reading:
    """One item's equal part of the counters. The time and the peak are the whole batch's."""
    cpu_s, wait_s, io_bytes, net_bytes = (used / items if used > 0 else used for used in whole[2:6])
    return whole._replace(
        cpu_s=cpu_s, cpu_wait_s=wait_s, io_bytes=round(io_bytes), net_bytes=round(net_bytes)
    )
