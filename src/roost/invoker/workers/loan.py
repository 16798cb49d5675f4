"""The invoker's hold on the line by which one worker calls another (see `wire.workers.line`).

It never carries a call. It can shut the line, and has the last word if the callee cannot.
"""

import socket
import struct
from contextlib import suppress

from roost.bus.messages import Begun, WorkerSpec
from roost.invoker.workers.link import Frame, ProtocolError
from roost.model.calls import Payload
from roost.model.errors import InvalidInput
from roost.model.limits import INLINE_ARGUMENT_BYTES, LEASED_IDS, MB
from roost.model.settings.options import check_option
from roost.wire.workers import line

# The node keeps what the controller has not confirmed. One that stops renewing the lease is away.
MAX_BYTES_PER_LEASE = 64 * MB


class Loan:
    def __init__(self, loan_id: int, caller: WorkerSpec, lease: int) -> None:
        """Raises OSError if descriptors have run out."""
        self.id = loan_id
        self.caller_name = f"{caller.code.app}.{caller.function.name}"
        self.callers_end, self.callees_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # The callee is to end once it is back.
        self.is_last = False
        self.last_call = 0
        self._last_number = 0
        self._leases = [lease]
        self._carried_bytes = 0

    @property
    def lease(self) -> int:
        return self._leases[-1]

    def renew(self, lease: int) -> None:
        self._leases.append(lease)
        self._carried_bytes = 0

    def shut(self) -> None:
        """Stop the caller from sending. The callee answers what it has, and then ends the loan."""
        with suppress(OSError):
            self.callees_end.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self.shut()
        with suppress(OSError):
            # Closing with anything unread would reset the line, and the last word would be lost.
            while self.callees_end.recv(1, socket.MSG_DONTWAIT):
                pass
        with suppress(OSError):
            # The buffer may be full of an answer that the callee did not finish.
            self.callees_end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MB)
            self.callees_end.send(line.gone(self._last_number, self.last_call), socket.MSG_DONTWAIT)
        self.callees_end.close()
        self.callers_end.close()

    def count(self, size_bytes: int) -> None:
        self._carried_bytes += size_bytes
        if self._carried_bytes > MAX_BYTES_PER_LEASE:
            self.shut()

    def begin(self, frame: Frame, callee: WorkerSpec, now_s: float) -> Begun:
        """Read a fused call's start. Raises ProtocolError for an id that is not in its lease."""
        while len(self._leases) > 1 and frame.call >= self._leases[1]:
            del self._leases[0]
        first = max(self._leases[0], self.last_call + 1)
        if not first <= frame.call < self._leases[0] + LEASED_IDS:
            raise ProtocolError
        spec = callee.function
        try:
            parent, *asked, key = line.OPTIONS.unpack(frame.note[8:])
            own = (spec.timeout_s, spec.retries, spec.retry_backoff_s)
            timeout_s, retries, backoff_s = (
                o if a < 0 else a for a, o in zip(asked, own, strict=True)
            )
            if asked != [-1, -1, -1]:
                check_option("timeout_s", timeout_s)
                check_option("retries", retries)
                check_option("retry_backoff_s", backoff_s)
        except (struct.error, InvalidInput):
            raise ProtocolError from None
        assert isinstance(retries, int) and backoff_s is not None
        if retries and len(frame.value) > INLINE_ARGUMENT_BYTES:
            raise ProtocolError
        self.last_call = frame.call
        self._last_number = int.from_bytes(frame.note[:8], "little", signed=True)
        self.count(len(frame.value))
        return Begun(
            frame.call, parent, callee.code.version, spec.name,
            Payload("pickle", len(frame.value), frame.value), timeout_s, retries, backoff_s,
            key.hex(), min(max(0.0, now_s - frame.started_s), 3600.0),
        )  # fmt: skip
