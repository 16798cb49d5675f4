"""A worker's loop: take a call, run and measure it, send the result."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from contextvars import Context, copy_context
from time import monotonic
from types import CoroutineType
from typing import TYPE_CHECKING, Any, cast

from roost.model.internal_errors import frames_of
from roost.model.limits import INLINE_RESULT_BYTES, MB
from roost.sdk import hooks
from roost.sdk.context import context
from roost.wire.large_values import Chunks
from roost.wire.workers import protocol
from roost.wire.workers.protocol import CALL, FAILED, PICKLE, SUCCEEDED
from roost.wire.workers.reading import Reading
from roost.worker import failures
from roost.worker.arguments import ArgumentDecoder, Arguments, BadArguments
from roost.worker.channel import Channel
from roost.worker.event_loop import finished
from roost.worker.granted_threads import GrantedThreads
from roost.worker.measuring.meter import Meter
from roost.worker.resetting.leftovers import Leftovers, Spoiled
from roost.worker.resetting.open_files import open_files
from roost.worker.resetting.temporary_files import temporary_files
from roost.worker.results import BadResult, encode_result
from roost.worker.retiring import end_copy

if TYPE_CHECKING:
    from roost.worker.by_value import SentFunction

# The event, the value's encoding, the value and the note.
Ending = tuple[int, int, bytes | Chunks, bytes]


class Runner:
    """Runs one call at a time. Its variants share only its public fields, and never set them."""

    _encode = staticmethod(encode_result)
    # Whether a message may come with a file that holds the rest of it.
    _takes_files = False

    def __init__(
        self, function: Callable[..., Any], channel: Channel, meter: Meter, config: dict[str, Any]
    ) -> None:
        self.function = function
        self.decoder = ArgumentDecoder(
            None if config["is_action"] else function, per_item=config["batch"] is not None
        )
        self.channel = channel
        self.meter = meter
        self._config = config
        # The worker's own, by which a copy that the function has forked knows itself.
        self.pid = os.getpid()
        # Of the last call, if nothing can now turn it into a failure.
        self._result: bytes | None = None
        self._granted = GrantedThreads()
        if config["temporary_notes"]:
            temporary_files.begin(config["temporary_notes"])
        # An OpenWhisk action, or a web app, may count on finding its process as it left it.
        self._leftovers = (
            None
            if config["is_action"] or config["web"]
            else Leftovers(has_one_call=config["concurrency"] == 1)
        )
        if config["by_value"] and self._leftovers is not None:
            cast("SentFunction", function).keeping = self._leftovers.keeping

    def serve(self) -> None:
        """Run calls until the worker is to retire."""
        self.channel.announce()
        receive = self.channel.receive_with_file if self._takes_files else self.channel.receive
        while (message := receive()) and self._run(message):
            pass

    def _serve_line(self) -> bool:
        from roost.worker.fused import FusedCallee

        return FusedCallee(self.channel, self.meter.board, self._run_fused).serve()

    def _run_fused(self, message: bytes) -> tuple[bool, bytes | None]:
        # Only the invoker knows whether a cgroup has killed one of the call's children.
        limited = self._config["memory_mb"] and not self._config["polled_memory_mb"]
        goes_on = self._run(message, protocol.UNCONFIRMED if limited else 0)
        result, self._result = self._result, None
        return goes_on, result

    def _run(self, message: bytes, flags: int = 0) -> bool:
        call_id, encoding, reply, files, _, attempt, index, job, threads = CALL.unpack_from(message)
        if encoding >= protocol.FEED:
            # The other two are for a stream that has ended.
            return encoding != protocol.SERVE or self._serve_line()
        is_streamed, reply = reply & protocol.STREAMED, reply & ~protocol.STREAMED
        context.call_id, context.attempt = call_id, (attempt, index, job)
        # Unpickling can run user code, so the call has begun before it.
        self.meter.begin(call_id)
        if threads != self._granted.threads:
            self._granted.grant(threads)
        began_s = monotonic()
        variables = self._new_context()
        try:
            result = variables.run(self._call, message, encoding, files)
            if type(result) is CoroutineType:
                result = variables.run(finished, result)
            if is_streamed:
                ending = variables.run(self._stream, result, call_id, reply)
            else:
                ending = (SUCCEEDED, *self._encode(result, reply))
            del result
        except BaseException as error:
            self._end_if_copy(error)
            ending = self._with_arguments(self._failed(error, reply), message, error)
        self._end_if_copy(None)
        self._save(began_s)
        # As a rule the caller need not wait for that, but a fused one is answered only after this.
        is_urgent = self._leftovers is not None and self._leftovers.is_urgent()
        is_early = context.is_lent or is_urgent
        if is_urgent and isinstance(ending[2], Chunks):
            # Clearing cancels the call's tasks, which may then write to what it has returned.
            ending[2].detach()
        if is_early and not self._clear(began_s, variables, call_id):
            context.is_last_call = True
        reading = self.meter.end()
        # Child processes have no part in the grant, so what they use is the call's own demand.
        if self._granted.was_wide and self.meter.children_cpu_s() < reading.cpu_s / 2:
            flags |= protocol.WIDE
        context.call_id = None
        goes_on = self._send(call_id, ending, reading, flags)
        return (is_early or self._clear(began_s, variables)) and goes_on

    def _end_if_copy(self, error: BaseException | None) -> None:
        """End this process if it is the function's fork, since only the original answers."""
        if os.getpid() != self.pid:
            end_copy(error)

    def _new_context(self) -> Context:
        return self._leftovers.variables.copy() if self._leftovers else copy_context()

    def _save(self, began_s: float, others: Collection[int] = ()) -> None:
        """Put a call's work out of reach of a later kill. `others` are still running."""
        for hook in hooks.after_call:
            hook()
        open_files.flush(began_s)
        temporary_files.keep(others)

    def _clear(self, began_s: float, variables: Context, unsent: int = 0) -> bool:
        """Undo a call's changes, or return False. `unsent` is a call yet to be answered."""
        try:
            if self._leftovers is not None:
                self._leftovers.clear(began_s, variables)
        except Spoiled as spoiled:
            self.channel.tell(protocol.SPOILED, unsent, note=str(spoiled).encode(errors="replace"))
            return False
        return True

    def _call(self, message: bytes, encoding: int, files: int) -> Any:
        args, kwargs = self.decoder.decode(encoding, message[CALL.size :], files)
        return self.function(*args, **kwargs)

    def _stream(self, items: object, call_id: int, reply: int) -> Ending:
        from roost.worker.streams.generators import Stopped, send_items

        try:
            return SUCCEEDED, *encode_result(send_items(items, self.channel, call_id, reply), reply)
        except Stopped:
            return protocol.CANCELLED, PICKLE, b"", b""

    def _failed(self, error: BaseException, reply: int) -> Ending:
        if isinstance(error, BadResult):
            return FAILED, PICKLE, b"", failures.describe("bad_result", str(error))
        if isinstance(error, BadArguments):
            note = failures.describe("bad_arguments", str(error), is_retryable=False)
            return FAILED, PICKLE, b"", note
        described = failures.encode_exception(error, self._config, pickled=reply == PICKLE)
        return FAILED, PICKLE, *described

    def _with_arguments(
        self, ending: Ending, message: bytes, error: BaseException | None = None
    ) -> Ending:
        """Add a view of its arguments to a call's failure, where they may be kept."""
        config = self._config
        is_private = config["web"] or config["is_action"] or not config["keep_payloads"]
        if ending[0] != FAILED or is_private:
            return ending
        # The failure matters more than the view, whatever goes wrong with that.
        with suppress(Exception):
            from roost.worker.argument_view import view_arguments

            if (arguments := self._arguments_of(message, error)) is not None:
                secrets = dict(config["secrets"]).values()
                view = view_arguments(self.function, arguments, secrets)
                return *ending[:3], failures.amended(ending[3], arguments=view)
        return ending

    def _arguments_of(self, message: bytes, error: BaseException | None) -> Arguments | None:
        """Recover a failed call's arguments. Keeping them would hold their memory for longer."""
        _, encoding, _, files, *_ = CALL.unpack_from(message)
        if error is not None and (files or encoding == PICKLE):
            for frame, _ in frames_of(error):
                if frame.f_code is Runner._call.__code__:
                    return frame.f_locals["args"], frame.f_locals["kwargs"]
        # Decoding large ones again could take as long as the call did.
        return None if files else ArgumentDecoder(None).decode(encoding, message[CALL.size :])

    def _send(self, call_id: int, ending: Ending, reading: Reading, flags: int = 0) -> bool:
        """Send a call's outcome. Returns False if this worker must not run another call."""
        event, encoding, value, note = ending
        if context.is_last_call:
            flags |= protocol.LAST
        limit_mb = self._config["polled_memory_mb"]
        if limit_mb and reading.peak_memory_bytes > limit_mb * MB:
            # It rose and fell between two of the invoker's looks.
            used_mb = reading.peak_memory_bytes / MB
            text = f"used {used_mb:,.0f} MB, over its limit of {limit_mb:,} MB"
            event, value, note = FAILED, b"", failures.describe("memory", text)
            flags |= protocol.LAST
        elif isinstance(value, Chunks) or len(value) > INLINE_RESULT_BYTES:
            name = protocol.spool_name(self._config["worker"], call_id)
            path = os.path.join(self._config["spool"], name)
            try:
                with open(path, "wb") as file:
                    file.writelines(value if isinstance(value, Chunks) else [value])
                flags |= protocol.SPOOLED
            except OSError as error:
                # The part that fitted would keep the disk full.
                with suppress(OSError):
                    os.unlink(path)
                text = f"the result ({len(value):,} bytes) cannot be stored: {error.strerror}"
                event, note = FAILED, failures.describe("bad_result", text)
            value = b""
        stands = self.channel.send(call_id, event, flags, encoding, reading, value, note)
        if stands and event == SUCCEEDED and context.is_lent and not flags & protocol.SPOOLED:
            self._result = value
        return not flags & protocol.LAST
