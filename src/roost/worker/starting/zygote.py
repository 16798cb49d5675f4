"""The process that imports one version of an app, perhaps calls a setup, and forks workers.

It adopts and reaps every orphan beneath it, and kills those whose worker has ended. When the
invoker hangs up, by choice or by dying, it kills everything beneath it. So nothing outlives Roost,
cgroups or not.

If forking after the import is unsafe, the invoker starts a zygote that does not import. Each of
its forks then imports the app for itself, as a new interpreter would.
"""

from __future__ import annotations

import _socket
import fcntl
import gc
import importlib
import marshal
import os
import signal
import struct
import sys
from contextlib import suppress

# By name, since gevent and eventlet replace these in `os`, `select` and `signal`.
from posix import close, fork, read, wait4, waitpid
from select import POLLIN, poll
from signal import signal as set_handler
from typing import Any

from roost.wire.workers import protocol
from roost.worker import failures
from roost.worker.channel import mark_setup_output
from roost.worker.forking.watch import ImportWatch
from roost.worker.linux import prctl
from roost.worker.linux.lineage import worker_of
from roost.worker.linux.proctree import children, kill_tree
from roost.worker.measuring.meter import install_hooks
from roost.worker.starting.startup import (
    Functions,
    describe_failed_load,
    enter_app,
    importer,
    load_app,
    run_worker,
    set_up,
)

_DESCRIPTORS = struct.Struct(f"{protocol.WORKER_DESCRIPTORS}i")


class Zygote:
    def __init__(self, control: _socket.socket, config: dict[str, Any]) -> None:
        self._control = control
        self._config = config
        self._functions: Functions | None = None
        self._watch: ImportWatch | None = None
        self._workers: dict[int, int] = {}

    def load(self) -> bool:
        """Import the app if asked to. False if this zygote is of no further use."""
        config = self._config
        enter_app(config)
        # This process may have been started long ago, and packages installed since.
        importlib.invalidate_caches()
        hazard = None
        try:
            os.sched_setaffinity(0, config["cpus"])
            os.chdir(config["cwd"])
            if config["preload"]:
                self._watch = ImportWatch(config["root"])
                hazard = self._preload(self._watch)
            if hazard or config["describe"]:
                self._write_report(self._manifest(hazard))
        except BaseException as error:
            failure = describe_failed_load(error, config)
            self._discard_import()
            self.give_up(failure)
            return False
        if hazard:
            self._discard_import()
        # The collector would touch every object, and so copy every page into every worker.
        gc.freeze()
        with open("/proc/self/statm", "rb") as statm:
            resident_bytes = int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")
        self._tell(protocol.LOADED, number=resident_bytes)
        return hazard is None

    def _preload(self, watch: ImportWatch) -> str | None:
        """Import the app, and perhaps call a setup. Returns why forking is then unsafe, if so."""
        try:
            self._functions = load_app(self._config)
            hazard = watch.hazard(self._functions.values())
            if hazard or not self._config["setup_of"]:
                return hazard
            name, imports = self._config["setup_of"], self._config["imports"]
            function = (
                importer(name, imports, watch.after_library_import)
                if imports
                else self._functions[name]
            )
            if function._teardown is not None:
                # The first worker to end would undo the setup for them all.
                return "it has a teardown"
            mark_setup_output()
            set_up(function)
            return watch.hazard(setup=function._setup)
        finally:
            watch.end()

    def _discard_import(self) -> None:
        """Call this before telling the invoker, which then kills this process."""
        if self._watch is not None:
            self._watch.discard_import()

    def serve(self) -> None:
        self._wake, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        self._app_handler = set_handler(signal.SIGCHLD, lambda *_: None)
        self._app_mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        events = poll()
        events.register(self._control, POLLIN)
        events.register(self._wake, POLLIN)
        while True:
            for fd, _ in events.poll():
                if fd == self._wake:
                    read(fd, 4096)
                    self._reap()
                elif not self._fork():
                    return

    def give_up(self, failure: bytes) -> None:
        self._write_report(failure)
        self._tell(protocol.LOAD_FAILED)

    def kill_strays(self, *, workers_too: bool = False) -> None:
        spared: set[int | None] = set() if workers_too else set(self._workers)
        if spared:
            # An orphan that has lost its mark may be any worker's.
            spared.add(None)
        while strays := [
            pid for pid in children(os.getpid()) if spared.isdisjoint((pid, worker_of(pid)))
        ]:
            for pid in strays:
                kill_tree(pid)
            for pid in strays:
                with suppress(ChildProcessError):
                    waitpid(pid, 0)

    def _fork(self) -> bool:
        message, ancillary, _, _ = self._control.recvmsg(
            protocol.MAX_DATAGRAM_BYTES,
            _socket.CMSG_SPACE(_DESCRIPTORS.size),
            _socket.MSG_CMSG_CLOEXEC,
        )
        if not message:
            return False
        config = {**self._config, **marshal.loads(message)}
        fds = list(_DESCRIPTORS.unpack(ancillary[0][2]))
        try:
            pid = fork()
        except OSError as error:
            self._tell(protocol.FORK_FAILED, config["worker"], error.errno or 0)
        else:
            if pid == 0:
                self._become_worker(config, fds)
            self._workers[pid] = config["worker"]
            self._tell(protocol.FORKED, config["worker"], pid)
        for fd in fds:
            close(fd)
        return True

    def _become_worker(self, config: dict[str, Any], fds: list[int]) -> None:
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            set_handler(signal.SIGCHLD, self._app_handler or signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._app_mask)
            self._control.close()
            close(self._wake)
            close(self._waker)
            reseed = self._watch.reseed if self._watch else lambda: None
            run_worker(config, fds, self._functions, reseed=reseed)
            code = 0
        except SystemExit:
            # It retires, and ends as any Python process does.
            raise
        except BaseException:
            with suppress(BaseException):
                sys.excepthook(*sys.exc_info())
        os._exit(code)

    def _reap(self) -> None:
        exits = []
        with suppress(ChildProcessError):
            while (ended := wait4(-1, os.WNOHANG))[0]:
                pid, status, used = ended
                if pid in self._workers:
                    exits.append((self._workers.pop(pid), status, used.ru_utime + used.ru_stime))
        # First, so that no descendant remains once a call is reported as ended.
        self.kill_strays()
        for each in exits:
            self._tell(protocol.EXITED, *each)

    def _manifest(self, hazard: str | None) -> bytes:
        from roost.worker.starting.manifest import describe_app

        described = {} if self._config["is_action"] else self._functions or {}
        is_deploy = self._config["describe"] and not self._config["origin"]
        return describe_app(described.values(), hazard, with_schemas=is_deploy)

    def _write_report(self, report: bytes) -> None:
        with open(self._config["report"], "wb") as file:
            file.write(report)

    def _tell(self, event: int, worker: int = 0, number: int = 0, cpu_s: float = 0.0) -> None:
        self._control.send(protocol.ZYGOTE_EVENT.pack(event, worker, number, cpu_s))


def _kill_group_on_hangup(fd: int) -> None:
    """Have the kernel kill this process's group when the other end closes.

    A parent-death signal would spare the import's children, and a handler would not run while
    the import is busy in C.
    """
    os.set_inheritable(fd, False)
    fcntl.fcntl(fd, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    control, lifeline = _socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    os.set_inheritable(control.fileno(), False)
    prctl.adopt_orphans()
    # While the app imports, nothing here is watching the invoker.
    _kill_group_on_hangup(lifeline)
    install_hooks()
    if not (ancillary := control.recvmsg(1, _socket.CMSG_SPACE(4))[1]):
        return
    with open(struct.unpack("i", ancillary[0][2])[0], "rb") as file:
        zygote = Zygote(control, config := marshal.loads(file.read()))
    pid = os.getpid()
    try:
        if zygote.load():
            # From here on it notices for itself, and must live to kill its workers.
            fcntl.fcntl(lifeline, fcntl.F_SETFL, 0)
            close(lifeline)
            zygote.serve()
    except ConnectionError:
        pass
    except BaseException as error:
        if os.getpid() != pid:
            raise
        sys.excepthook(*sys.exc_info())
        if isinstance(error, Exception) and not failures.passed_through(error, config["root"]):
            zygote.give_up(failures.describe_internal(error))
    finally:
        if os.getpid() == pid:
            zygote.kill_strays(workers_too=True)
            # Threads that the import started must not keep the process alive.
            os._exit(0)
