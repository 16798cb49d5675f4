"""The guard: another process, which answers the system calls of a planned run's native code.

It cannot be a thread of the program, since a library may hold the GIL while it waits. For the
same reason it has links of its own to the other sites.
"""

from __future__ import annotations

import errno
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from roost.components.coign.native import machine, seccomp
from roost.components.coign.native.files import Files
from roost.components.coign.native.locating import Locator
from roost.components.coign.native.marking import FINISH, RECHECK, SEND, is_marked
from roost.components.coign.native.mirror import Mirror
from roost.components.coign.native.seccomp import HeldCall
from roost.components.coign.native.syscalls import Use
from roost.components.coign.native.terms import Terms
from roost.components.coign.profiling.journal import Journal
from roost.components.coign.remote.requests import REMEDY, place, stop
from roost.components.coign.remote.view import view
from roost.components.sites.exchange import in_a_thread
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.split.paths import site_of
from roost.sdk import boot

_ALWAYS_CHECKED = (Use.GETCWD, Use.RUN, Use.CONNECT)
# The program would take these for something that is wrong with its own file.
_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Guard:
    def __init__(self, link: socket.socket, scratch: str, on_stop: Callable[[str], object]) -> None:
        """Guard the process at the link's other end. `on_stop` ends the program for a cause."""
        self._link, self._scratch, self._on_stop = link, scratch, on_stop
        self._has_stopped = threading.Lock()
        # Those that are being answered in threads of their own.
        self._unanswered: set[HeldCall] = set()

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Serve in a thread, until the block ends. By then the guarded process must have ended."""
        over = os.eventfd(0)
        thread = threading.Thread(target=self.serve, args=(over,), name="roost-guard", daemon=True)
        thread.start()
        try:
            yield
        finally:
            os.eventfd_write(over, 1)
            with suppress(OSError):
                self._link.shutdown(socket.SHUT_RD)
            thread.join()
            os.close(over)

    def serve(self, until_fd: int | None = None) -> None:
        """Answer until no guarded process is left, or until that descriptor can be read."""
        with self._link:
            if (fd := self._agree()) is None:
                return
        for call in seccomp.held_calls(fd, until_fd):
            self._run(call, self._answer)
        self._files.remove_folders()
        with self._stopping():
            self._files.send_outputs()
            self._files.recheck()
        if seccomp.has_processes(fd) and not self._has_stopped.locked():
            self._leave_unguarded(fd)

    def _agree(self) -> int | None:
        """The other side of `guarded.start`. Returns the descriptor of the held calls."""
        with self._link.makefile("rb") as stream:
            if not (line := stream.readline()):
                return None
        pid, address, fields = json.loads(line)
        self._terms = terms = Terms(*fields)
        try:
            seccomp.read_memory(pid, address, 1)
        except OSError:
            return None
        place.name, place.pid, place.is_guard = terms.site, os.getpid(), True
        view.reset(terms.sites | {self._scratch: None}, terms.copies)
        mirror = Mirror(os.path.join(self._scratch, "root"))
        self._locator = Locator(terms, mirror.root)
        self._files = Files(self._locator, mirror)
        self._link.sendall(os.fsencode(mirror.root) + b"\n")
        return next(iter(socket.recv_fds(self._link, 1, 1)[1]), None)

    def _run(self, call: HeldCall, answer: Callable[[HeldCall], None]) -> None:
        # After a stop the call stays unanswered, so the program gets no further.
        with self._stopping():
            try:
                answer(call)
            except OSError as error:
                if error.errno in _SHORTAGES:
                    stop(f"native code's files cannot be copied, as to {self._scratch}: {error}")
                call.fail(error.errno or errno.EIO)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._has_stopped.acquire(blocking=False):
                self._files.remove_folders()
                with suppress(Exception):
                    self._files.send_outputs()
                is_ours = isinstance(error, RoostError)
                self._on_stop(str(error) if is_ours else f"the guard has failed: {error!r}")

    def _answer(self, call: HeldCall) -> None:
        terms = self._terms
        try:
            is_routed = call.use not in _ALWAYS_CHECKED and is_marked(call.thread_id)
            # Most calls are Python's own, and the program waits while their paths are read.
            is_new = call.use == Use.CREATE or call.open_flags & os.O_EXCL
            if is_routed and not is_new and terms.journal is None:
                call.allow()
                return
            paths = call.paths()
            what = machine.machine_use(call, paths, terms)
        except (OSError, OverflowError) as error:
            if isinstance(error, PermissionError) and terms.checks_children:
                stop(
                    f"the program has started a process on {place.name} whose files cannot be "
                    "checked, since the kernel lets no other process read it; see ptrace_scope"
                )
            # The kernel has the better error for a bad address.
            call.allow()
            return
        self._observe(call, paths, what)
        is_request = any(path.startswith((SEND, RECHECK)) for path in paths)
        if terms.is_profile_only:
            call.allow()
        elif call.use == Use.GETCWD:
            self._answer_getcwd(call)
        elif paths == [FINISH] or (is_request and self._files.has_copies):
            self._answer_slowly(call, lambda _: self._carry_out(paths[0], call))
        elif is_routed:
            for path in paths if is_new else ():
                self._locator.note_temporary(path)
            call.allow()
        elif self._locator.walks_into_mirror(call, paths):
            call.fail(errno.EACCES)
        elif self._locator.is_answered_here(call, paths):
            call.allow()
        else:
            self._answer_slowly(call, lambda _: self._files.answer(call, paths))

    def _answer_slowly(self, call: HeldCall, answer: Callable[[HeldCall], None]) -> None:
        """Other calls go on meanwhile. One may be what the site that is asked is waiting for."""

        def run() -> None:
            self._run(call, answer)
            self._unanswered.discard(call)

        self._unanswered.add(call)
        in_a_thread(run)

    def _carry_out(self, request: str, call: HeldCall) -> None:
        if request.startswith(SEND):
            self._files.send_outputs(request.removeprefix(SEND) or None)
        elif request == RECHECK:
            # No path is about to be used, so large open copies may wait.
            self._files.send_outputs(about_to_use="")
            self._files.recheck()
        else:
            unclosed = self._files.send_outputs()
            self._files.recheck()
            self._files.remove_folders()
            for path in unclosed:
                stop(f"native code on {place.name} still has {path} open as the program ends")
        call.allow()

    def _answer_getcwd(self, call: HeldCall) -> None:
        if (meant := self._locator.meant(real := call.folder())) == real:
            call.allow()
        elif len(text := os.fsencode(meant) + b"\0") > call.argument("n"):
            call.fail(errno.ERANGE)
        else:
            call.give(text, len(text))

    def _observe(self, call: HeldCall, paths: list[str], what: str | None) -> None:
        """Stop what may not happen here. Tell the profiler, which knows what was Python's doing."""
        if what and not self._terms.may_use_machine:
            stop(f"native code {what} on {place.name}, and not at the client; {REMEDY}")
        for path in paths:
            if machine.opens_clients_input(call, path):
                stop(f"native code on {place.name} opens {path}, which only Python can read there")
            if machine.needs_privileges(call, path):
                stop(f"{path} needs privileges, which no profiled or planned run can give it")
        if self._terms.journal is None:
            return
        journal = Journal(self._terms.journal)
        if what:
            journal.tell("native", what)
        for path in map(os.path.normpath, map(self._locator.meant, paths)):
            if call.use == Use.OPEN and site_of(path, view.sites) is not None:
                journal.tell("native-open", path, call.open_flags)

    def _leave_unguarded(self, fd: int) -> None:
        """A process that outlives the run would find all of these calls failing."""
        for call in list(self._unanswered):
            call.allow()
        if place.name == CLIENT:
            quiet = subprocess.DEVNULL
            command = [sys.executable, "-E", boot.__file__, seccomp.__name__, str(fd)]
            subprocess.Popen(
                command, -1, None, quiet, quiet, quiet, cwd="/", pass_fds=[fd],
                start_new_session=True,
            )  # fmt: skip
