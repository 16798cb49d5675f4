"""The first process of a container. It forks the one that does the job, and watches over it.

Users' code cannot be the first process itself: the kernel would spare it its own signals, and
nothing would notice the invoker's death while it is busy.
"""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import site
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from roost.sdk.context import context
from roost.wire.workers import container, protocol
from roost.worker import failures
from roost.worker.measuring.counters import ContainerMeter, Counters
from roost.worker.measuring.meter import install_hooks
from roost.worker.starting.startup import enter_app, load_app, run_worker
from roost.worker.starting.thread_pools import THREAD_VARIABLES

_SIGNALS = {container.PAUSE: signal.SIGSTOP, container.RESUME: signal.SIGCONT}


def main() -> None:
    if os.getpid() != 1:
        sys.exit("it does not start Python as the container's first process")
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    control.connect(f"{container.LINK}/{container.CONTROL}")
    _, fds, _, _ = socket.recv_fds(control, 1, 1 + protocol.WORKER_DESCRIPTORS)
    if not fds:
        return
    with open(fds.pop(0), "rb") as file:
        config = json.load(file)
    install_hooks()
    # The collector would touch every object, and so copy every page into the fork.
    gc.freeze()
    if (pid := os.fork()) == 0:
        control.close()
        _run_job(config, fds)
    for fd in fds:
        os.close(fd)
    counters = Counters.open(pid, config["own_cgroup"]).fds
    with suppress(ConnectionError):
        names = " ".join(counters).encode()
        socket.send_fds(control, [container.STARTED + names], list(counters.values()))
        control.send(container.EXITED + b"%d" % _supervise(pid, control))
        # The cgroup goes with this process, and the invoker has yet to read it.
        while control.recv(1):
            pass
    os._exit(0)


def _supervise(job: int, control: socket.socket) -> int:
    """Relay the invoker's signals, and return the job's exit code once no process is left."""
    wake, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    status = _reap(job, os.WNOHANG)
    while status is None:
        if select.select([control.fileno(), wake], [], [])[0] == [wake]:
            os.read(wake, 4096)
            status = _reap(job, os.WNOHANG)
        elif (number := _SIGNALS.get(control.recv(1))) is not None:
            _signal_others(number)
        else:
            break
    _signal_others(signal.SIGKILL)
    killed = _reap(job, 0)
    return os.waitstatus_to_exitcode((killed or 0) if status is None else status)


def _signal_others(number: int) -> None:
    with suppress(ProcessLookupError):
        # From the first process, this reaches all the others in the container and no more.
        os.kill(-1, number)


def _reap(job: int, flags: int) -> int | None:
    found = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, flags))[0]:
            found = ended[1] if ended[0] == job else found
    return found


def _run_job(config: dict[str, Any], fds: list[int]) -> None:
    code = 1
    try:
        for fd in fds:
            os.set_inheritable(fd, False)
        # When memory runs out, the first process must be left to tell of it.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("500")
        scratch = _choose_scratch()
        if config["job"] == "install":
            from roost.worker.starting.installing import install

            code = install(config, scratch)
        elif config["job"] == "describe":
            _settle(config, scratch)
            code = _describe(config)
        else:
            _settle(config, scratch)
            run_worker(config, fds, None, lambda board: ContainerMeter(board, config["own_cgroup"]))
            code = 0
    except BaseException as error:
        if isinstance(error, SystemExit) and config["job"] == "work":
            # A worker retires, and ends as any Python process does.
            raise
        with suppress(BaseException):
            sys.excepthook(*sys.exc_info())
    os._exit(code)


def _choose_scratch() -> str:
    scratch = "/tmp"
    if not os.access(scratch, os.W_OK):
        scratch = os.environ["TMPDIR"] = "/dev/shm"
    if not os.access(os.environ.get("HOME", ""), os.W_OK):
        os.environ["HOME"] = scratch
    # The image need not know this user, and `getpass.getuser` would fail.
    os.environ.setdefault("USER", "roost")
    return scratch


def _settle(config: dict[str, Any], scratch: str) -> None:
    for name, value in config["default_variables"].items():
        # A path of the node's means nothing here, unless it is mounted.
        if not value.startswith("/") or os.path.exists(value):
            os.environ.setdefault(name, value)
    os.environ.update(config["variables"])
    time.tzset()
    # The image may have its own.
    config["sets_threads"] = any(name in os.environ for name in THREAD_VARIABLES)
    enter_app(config)
    context.relay = f"{container.LINK}/{container.RELAY}"
    with suppress(OSError):
        # For engines that cannot set a container's CPUs.
        os.sched_setaffinity(0, config["cpus"])
    paths = [container.LIBRARY]
    if os.path.isdir(container.ENVIRONMENT):
        paths.append(container.ENVIRONMENT)
        sys.path.insert(1, container.ENVIRONMENT)
        site.addsitedir(container.ENVIRONMENT)
        os.environ["PATH"] = f"{container.ENVIRONMENT}/bin:{os.environ.get('PATH', os.defpath)}"
    os.environ["PYTHONPATH"] = ":".join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))
    if os.path.isdir(container.WORK):
        os.chdir(container.WORK)
        return
    # The app's folder is read-only. In this one, relative paths can be both read and written.
    # Its name is new each time, since a function may have mounted a shared folder at /tmp.
    cwd = f"{scratch}/roost-{os.urandom(4).hex()}"
    os.mkdir(cwd)
    os.chdir(cwd)
    for entry in os.scandir(os.path.join(container.APP, config["folder"])):
        os.symlink(entry.path, entry.name)


def _describe(config: dict[str, Any]) -> int:
    from roost.worker.forking.watch import ImportWatch
    from roost.worker.starting.manifest import describe_app

    watch = ImportWatch(config["root"])
    try:
        functions = load_app(config).values()
        # Nothing is forked here, but the cluster's other nodes may want to.
        hazard = watch.hazard(functions)
        report, code = describe_app(functions, hazard, with_schemas=not config["origin"]), 0
    except BaseException as error:
        report = failures.describe_exception(error, config["root"], config["origin"])
        code = container.IMPORT_FAILED_CODE
    with open(f"{container.SPOOL}/{container.REPORT}", "wb") as file:
        file.write(report)
    watch.end()
    watch.discard_import()
    return code
