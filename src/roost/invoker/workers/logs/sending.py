"""Makes the log of each of a worker's calls, and sends what is logged to the controller."""

from roost.bus.messages import Output, WorkerSpec
from roost.invoker.context import NodeContext
from roost.invoker.workers.logs.output import ActionLog, CallLog, MaskedLog
from roost.invoker.workers.logs.redaction import Redactor
from roost.model import events
from roost.model.calls import Stream
from roost.model.text import one_line


class WorkerLogs:
    def __init__(self, node: NodeContext, spec: WorkerSpec, redactor: Redactor) -> None:
        # Printed before the worker had any call. The first call's log gets it.
        self.early: list[tuple[Stream, str]] = []
        # The end of what the worker has printed since it began to retire, or None before that.
        self.last_words: str | None = None
        self._node = node
        self._spec = spec
        self._redactor = redactor

    def new_log(self, call: int) -> CallLog:
        if (action := self._spec.code.action) is not None:
            return ActionLog(call, self.emit, action.log_bytes)
        is_masked = bool(self._spec.secrets)
        log = MaskedLog(call, self.emit, self._redactor) if is_masked else CallLog(call, self.emit)
        log.preview = self._preview
        return log

    def _preview(self, call: int, text: str) -> None:
        version, name = self._spec.code.version, self._spec.function.name
        self._node.send(Output(call, version, name, "stdout", text, is_preview=True))

    def emit(self, call: int, stream: Stream, text: str) -> None:
        if self.last_words is not None:
            self.last_words = (self.last_words + text)[-1024:]
        if call:
            version, name = self._spec.code.version, self._spec.function.name
            self._node.send(Output(call, version, name, stream, text))
        else:
            self.early.append((stream, text))

    def emit_early(self, call: int) -> None:
        early, self.early = self.early, []
        for stream, text in early:
            self.emit(call, stream, text)

    def warn_of_retiring(self, how: str) -> None:
        """Put a bad exit in the node's log too, since a worker that had no call has no log."""
        said = one_line((self.last_words or "").strip().rpartition("\n")[2], 200)
        events.warning(
            "retiring_failed",
            f"a retiring worker {how}" + (f"; its last output was: {said}" if said else ""),
            function=f"{self._spec.code.app}.{self._spec.function.name}",
            node=self._node.info.name,
        )
