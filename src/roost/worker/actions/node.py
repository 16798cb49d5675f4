"""A Node action, which runs in a child that its worker keeps.

As the worker's descendant it is measured, limited and killed with it, and writes to the same logs.
Requests and replies are lines of JSON on a socket of their own. launcher.cjs is the other end.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from typing import Any

from roost.model.actions.code import CODE_FILE, ActionCode
from roost.sdk.context import context
from roost.wire.workers.reading import UNKNOWN, Reading
from roost.worker.actions.results import ActionFailed, ApplicationError
from roost.worker.linux import procfs
from roost.worker.results import BadResult

_LAUNCHER = os.path.join(os.path.dirname(__file__), "launcher.cjs")
# Node has said its last words by then, or is stuck in a handler of the action's.
_EXIT_WAIT_S = 1.0


class NodeAction:
    def __init__(self, action: ActionCode, root: str) -> None:
        self._root = root
        file = None if action.packing == "zip" else os.path.join(root, CODE_FILE)
        self._init = {"root": root, "file": file, "main": action.main}
        self._net_bytes = 0

    def start(self, memory_mb: int | None) -> None:
        node = shutil.which("node")
        if node is None:
            raise ActionFailed("there is no `node` on its node's PATH; install Node.js 18 or later")
        self._memory_mb = memory_mb
        # V8 would size its heap for the whole machine, and collect garbage too late.
        heap = [f"--max-old-space-size={memory_mb}"] if memory_mb else []
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [node, *heap, _LAUNCHER, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, "NODE_PATH": module_folders(node)},
            )
        self._replies = self._socket.makefile("rb")
        self._ask(self._init)
        self._net_bytes = 0

    def run(self, value: object, variables: dict[str, str | None]) -> object:
        # It cannot be reaped until its last thread has gone, which is a moment after its first.
        if self._process.poll() is not None or _is_zombie(self._process.pid):
            # Something that an earlier call left running has ended it.
            self._process.wait()
            self._replies.close()
            self._socket.close()
            try:
                self.start(self._memory_mb)
            except ActionFailed:
                context.is_last_call = True
                raise
        with suppress(OSError), open(f"/proc/{self._process.pid}/clear_refs", "wb") as counters:
            # Resets its peak resident size.
            counters.write(b"5")
        reply = self._ask({"value": value, "variables": variables})
        if "rejected" in reply:
            raise ApplicationError(reply["rejected"], reply.get("trace"))
        if "invalid" in reply:
            raise BadResult(f"the action's result is not valid JSON: {reply['invalid']}")
        return reply.get("result")

    def complete(self, reading: Reading) -> Reading:
        """Of a child, the meter sees no traffic, and only the memory that it ends with."""
        peak_bytes, net_bytes = reading.peak_memory_bytes, reading.net_bytes
        if peak_bytes != UNKNOWN and self._process.returncode is None:
            status = procfs.read(f"/proc/{self._process.pid}/status")
            peak_kb, now_kb = (procfs.field(status, name) or 0 for name in (b"VmHWM:", b"VmRSS:"))
            peak_bytes += max(peak_kb - now_kb, 0) * 1024
        net_bytes, self._net_bytes = net_bytes + self._net_bytes, 0
        return reading._replace(peak_memory_bytes=peak_bytes, net_bytes=net_bytes)

    def _ask(self, request: object) -> dict[str, Any]:
        line = b""
        with suppress(ConnectionError):
            self._socket.sendall(json.dumps(request).encode() + b"\n", socket.MSG_NOSIGNAL)
            line = self._replies.readline()
        try:
            reply: dict[str, Any] = json.loads(line)
        except RecursionError:
            raise BadResult("the action's result is nested too deeply") from None
        except ValueError:
            raise ActionFailed(f"the action's process {self._end()}") from None
        self._net_bytes = max(reply.get("net_bytes", 0), 0)
        if "failed" not in reply:
            return reply
        if reply.get("fatal"):
            self._end()
        raise ActionFailed(reply["failed"], reply.get("trace"))

    def _end(self) -> str:
        """Says how it ended. The worker goes too, and with it whatever Node had started."""
        context.is_last_call = True
        try:
            code = self._process.wait(_EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if code >= 0:
            return f"exited with status {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def _is_zombie(pid: int) -> bool:
    return (stat := procfs.stat(pid)) is not None and stat.state == "Z"


def module_folders(node: str) -> str:
    """NODE_PATH, and then where `npm install -g` puts packages."""
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(node)))
    folders = [f"{each}/lib/node_modules" for each in (prefix, "/usr/local")]
    return os.pathsep.join(filter(None, [os.environ.get("NODE_PATH"), *folders]))
