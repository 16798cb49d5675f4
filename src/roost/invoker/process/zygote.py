"""One zygote, as its invoker runs it: load an app, ask for forks, hear of exits."""

import asyncio
import marshal
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from roost.bus.supervision import is_internal, report, report_relayed, reported
from roost.host.files import file_in_memory
from roost.invoker.context import NodeContext
from roost.invoker.process.interpreter import Interpreter
from roost.invoker.process.zygote_output import ZygoteOutput
from roost.invoker.workers.failures import (
    IMPORT_TIMEOUT_S,
    NODE_STOPPED,
    SLOW_IMPORT,
    describe_exit,
    no_worker,
)
from roost.invoker.workers.fork_request import fork_request
from roost.invoker.workers.link import read_failure
from roost.invoker.workers.logs.redaction import Redactor
from roost.invoker.workers.worker import Worker
from roost.model.apps import Code, Manifest, image_name
from roost.model.calls import Failure
from roost.model.limits import KB
from roost.model.settings.variables import Variables
from roost.wire.workers import protocol
from roost.worker.linux import procfs
from roost.worker.linux.proctree import kill_tree

# A zygote that has not told of a worker's death by then is taken to have hung.
REPORT_WITHIN_S = 3.0


class Recipe(NamedTuple):
    """What a zygote does before it forks."""

    version: str
    secrets: tuple[tuple[str, str], ...] = ()
    # The function whose setup it calls, and so the only one that it forks for.
    setup_of: str | None = None
    preloads: bool = True
    # A function's `env=`.
    env: tuple[tuple[str, bytes], ...] = ()
    # If that function is sent by value: its setup is to import these.
    imports: tuple[str, ...] = ()

    @property
    def image(self) -> str:
        return image_name(self.version, (*dict(self.secrets), *dict(self.env)), self.setup_of)


class Zygote:
    # What an import printed last helps to explain why it died.
    KEPT_OUTPUT_BYTES = 4 * KB

    def __init__(
        self,
        node: NodeContext,
        recipe: Recipe,
        code: Code,
        credential: str,
        variables: Variables,
        on_change: Callable[["Zygote"], None],
    ) -> None:
        """`on_change` hears when it has loaded and when it has ended."""
        self.code = code
        self.credential = credential
        self.variables = replace(variables, named=variables.named | dict(recipe.env))
        self.recipe = recipe
        # Its environment had to be built.
        self.built = False
        self.import_s: float | None = None
        # It goes once it is unused, since a secret has changed or its memory is needed.
        self.outdated = False
        self.loaded = False
        self.ended = False
        self.manifest: Manifest | None = None
        self.failure: Failure | None = None
        self.resident_bytes = 0
        self.used_at_s = time.monotonic()
        # Without workers it stays while it is held for the controller, or until this instant.
        self.held = False
        self.stay_until_s = 0.0
        self.has_served = False
        # Those waiting for a fork, and those for which it has been asked.
        self.waiting: deque[Worker] = deque()
        self.workers: dict[int, Worker] = {}
        self.node = node
        self._on_change = on_change
        self._interpreter: Interpreter | None = None
        self._report = node.spool / f"load-{os.urandom(8).hex()}"
        self.output = ZygoteOutput(self.KEPT_OUTPUT_BYTES, dict(recipe.secrets))
        # When each worker that it has yet to report was first seen dead.
        self._dead_since_s: dict[int, float] = {}
        self._timeout: asyncio.TimerHandle | None = None
        self._killed = False

    @property
    def pid(self) -> int | None:
        return self._interpreter.process.pid if self._interpreter else None

    @property
    def is_unused(self) -> bool:
        return not self.workers and not self.waiting

    @property
    def has_expired(self) -> bool:
        return self.is_unused and not self.held and time.monotonic() >= self.stay_until_s

    def launch(self, interpreter: Interpreter, root: Path, *, describe: bool) -> None:
        code, node = self.code, self.node
        self._interpreter = interpreter
        self.launched_s = time.monotonic()
        node.loop.add_reader(interpreter.control.fileno(), self.guarded, self._on_events)
        self.output.follow(interpreter.pipes, self.guarded)
        self._timeout = node.loop.call_later(IMPORT_TIMEOUT_S, self.guarded, self.end, SLOW_IMPORT)
        config = {
            **node.app_settings(code, self.credential, self.variables),
            "root": str(root),
            "cwd": code.cwd if code.cwd and os.path.isdir(code.cwd) else str(root / code.folder),
            "search_path": code.interpreter.search_path if code.interpreter else (),
            "spool": str(node.spool),
            "report": str(self._report),
            "preload": self.recipe.preloads,
            "secrets": self.recipe.secrets,
            "setup_of": self.recipe.setup_of,
            "imports": self.recipe.imports,
            "describe": describe,
        }
        # An action's settings can outgrow a message.
        with file_in_memory("roost-config", marshal.dumps(config)) as fd:
            socket.send_fds(interpreter.control, [b"."], [fd])

    def fork(self, worker: Worker) -> None:
        self.waiting.append(worker)
        self._send_forks()

    def check(self) -> None:
        """Notice a death that a child of the import hides by holding the control socket open."""
        if self._interpreter is not None and self._interpreter.process.poll() is not None:
            self._on_events()
            self._died()
        elif self.pid is not None and self.workers:
            self._check_reports(self.pid)

    def _check_reports(self, pid: int) -> None:
        """End the calls of dead workers, even if the app has stopped or stalled the zygote."""
        if _state(pid) == "T":
            os.kill(pid, signal.SIGCONT)
        now_s = time.monotonic()
        self._dead_since_s = {
            worker.id: self._dead_since_s.get(worker.id, now_s)
            for worker in self.workers.values()
            if worker.ending and worker.pid and _state(worker.pid) == "Z"
        }
        for worker_id, since_s in self._dead_since_s.items():
            if now_s - since_s > REPORT_WITHIN_S and (worker := self.workers.pop(worker_id, None)):
                self.outdated = True
                worker.guarded(worker.end, Failure("crash", "the worker has ended"))

    def end(self, failure: Failure | None = None) -> None:
        """Kill the zygote and its workers. `on_change` deals with those that wait for a fork."""
        if self.ended:
            return
        self.ended = True
        if failure is not None and self.waiting:
            failure = self._with_setup_output(failure, self.waiting[0])
        self.failure = failure
        self._kill()
        for worker in list(self.workers.values()):
            worker.guarded(worker.stop)
            worker.guarded(worker.end, failure or NODE_STOPPED)
        self.workers.clear()
        self._report.unlink(missing_ok=True)
        self._on_change(self)

    def guarded(self, action: Callable[..., object], *args: object) -> None:
        """Do something for this zygote, and abort the zygote if that raises."""
        try:
            action(*args)
        except Exception as error:
            self.abort(report("invoker", error))

    def abort(self, failure: Failure) -> None:
        """End the zygote and its workers after an error in Roost, even an error in `end`."""
        self.ended, self.failure = True, failure
        workers = [*self.workers.values(), *self.waiting]
        self.workers.clear()
        self.waiting.clear()
        with reported("invoker"):
            self._kill()
        for worker in workers:
            worker.abort(failure)
        with reported("invoker"):
            self._on_change(self)

    def _kill(self) -> None:
        if (interpreter := self._interpreter) is None or self._killed:
            return
        self._killed = True
        self._cancel_timeout()
        self.node.loop.remove_reader(interpreter.control.fileno())
        self.node.loop.remove_writer(interpreter.control.fileno())
        self.output.stop()
        try:
            if interpreter.process.returncode is None:
                kill_tree(interpreter.process.pid)
        finally:
            interpreter.close()
            self.node.loop.run_in_executor(None, interpreter.process.wait)

    def _cancel_timeout(self) -> None:
        if self._timeout is not None:
            self._timeout.cancel()

    def _send_forks(self) -> None:
        if not self.loaded or self.ended or self._interpreter is None:
            return
        control = self._interpreter.control
        while self.waiting:
            worker = self.waiting[0]
            if worker.has_ended:
                self.waiting.popleft()
                continue
            self._pass_setup_output(worker)
            config, fds = fork_request(worker)
            try:
                socket.send_fds(control, [marshal.dumps(config)], fds)
            except BlockingIOError:
                self.node.loop.add_writer(control.fileno(), self.guarded, self._on_writable)
                return
            except ConnectionError:
                # It has just died. The end of its socket is read next, which sees to all who wait.
                return
            except OSError as error:
                self.waiting.popleft()
                worker.guarded(worker.end, no_worker(error.errno))
            else:
                self.workers[worker.id] = self.waiting.popleft()

    def _on_writable(self) -> None:
        assert self._interpreter is not None
        self.node.loop.remove_writer(self._interpreter.control.fileno())
        self._send_forks()

    def _on_events(self) -> None:
        assert self._interpreter is not None
        while not self.ended:
            try:
                message = self._interpreter.control.recv(protocol.ZYGOTE_EVENT.size)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if len(message) == protocol.ZYGOTE_EVENT.size:
                self._on_event(*protocol.ZYGOTE_EVENT.unpack(message))
            else:
                self._died()

    def _on_event(self, event: int, worker_id: int, number: int, cpu_s: float) -> None:
        if event == protocol.LOADED:
            self.on_loaded(number)
        elif event == protocol.LOAD_FAILED:
            self._on_failed(read_failure(self._take_report()))
        elif (worker := self.workers.get(worker_id)) is None:
            return
        elif event == protocol.FORKED:
            worker.guarded(worker.on_forked, number)
        else:
            del self.workers[worker_id]
            self.used_at_s = max(self.used_at_s, worker.used_at_s)
            if (keep_alive_s := worker.spec.keep_alive_s) is not None:
                self.stay_until_s = max(self.stay_until_s, worker.used_at_s + keep_alive_s)
            if event == protocol.EXITED:
                worker.guarded(worker.on_exit, os.waitstatus_to_exitcode(number), cpu_s)
            else:
                worker.guarded(worker.end, no_worker(number))
            if self.has_expired:
                self.end()

    def _on_failed(self, failure: Failure) -> None:
        if is_internal(failure):
            report_relayed(Redactor(dict(self.recipe.secrets)).failure(failure))
        self.end(failure)

    def on_loaded(self, resident_bytes: int) -> None:
        self._cancel_timeout()
        self.import_s = time.monotonic() - self.launched_s
        if described := self._take_report():
            try:
                self.manifest = msgspec.json.decode(described, type=Manifest)
            except msgspec.MsgspecError as error:
                self.end(Failure("crash", f"the app's description cannot be read: {error}"))
                return
        if self.manifest is not None and self.manifest.fork_hazard:
            self.end()
            return
        self.output.read()
        self.loaded = True
        self.resident_bytes = resident_bytes
        self.used_at_s = time.monotonic()
        self._send_forks()
        self._on_change(self)

    def _with_setup_output(self, failure: Failure, worker: Worker) -> Failure:
        """What a failed setup printed goes to the call's log or, as at a deploy, with the error."""
        self.output.read()
        if not worker.is_idle:
            self._pass_setup_output(worker)
        elif failure.traceback and (parts := self.output.take_setups()):
            printed = b"".join(data for _, data in parts)[-self.KEPT_OUTPUT_BYTES :]
            text = f"{printed.decode(errors='ignore').rstrip()}\n{failure.traceback}"
            return failure._replace(traceback=text)
        return failure

    def _pass_setup_output(self, worker: Worker) -> None:
        for stream, data in self.output.take_setups():
            worker.guarded(worker.output.add, stream, data)

    def _died(self) -> None:
        if self.ended or self._interpreter is None:
            return
        if self.loaded and (account := self._take_report()):
            # It gave up with a request unread, which resets its socket and loses its last event.
            self._on_failed(read_failure(account))
            return
        self.output.read()
        process = self._interpreter.process
        if process.returncode is None:
            # It closed its socket, so it is dying; this keeps the wait short if it is not.
            kill_tree(process.pid)
        how = describe_exit(process.wait())
        who = "the worker's zygote" if self.loaded else "the process that imports the app"
        self.end(Failure("crash", f"{who} {how}", None, self.last_words()))

    def last_words(self) -> str | None:
        return self.output.tail.decode(errors="replace").strip() or None

    def _take_report(self) -> bytes:
        try:
            return self._report.read_bytes()
        except OSError:
            return b""
        finally:
            self._report.unlink(missing_ok=True)


def _state(pid: int) -> str:
    """The letter that /proc has for a process, and a zombie's for one that is gone."""
    return stat.state if (stat := procfs.stat(pid)) else "Z"
