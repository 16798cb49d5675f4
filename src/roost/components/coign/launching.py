"""Carrying out a run's orders, from a program's start to its end."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from roost.components.coign.native import guarded
from roost.components.coign.native.marking import FINISH, RECHECK, ask_guard
from roost.components.coign.remote import children, process_state, surroundings
from roost.components.coign.remote.files.opening import flush_all
from roost.components.coign.remote.requests import place, say_stop
from roost.components.nodes import site_for
from roost.model.components import CLIENT
from roost.model.errors import RoostError
from roost.model.split.orders import Orders, short_name
from roost.model.split.paths import EVERYTHING, site_of
from roost.model.text import one_line
from roost.sdk.context import context
from roost.sdk.run import calling, program
from roost.sdk.run.script import Script

if TYPE_CHECKING:
    from roost.components.coign.placing import Placer
    from roost.components.coign.profiling.recording import Recorder
    from roost.components.coign.profiling.tracing import Tracer


class Launcher:
    """The guide of a run that has orders. It imports only what those need."""

    def __init__(
        self, fields: Sequence[Any], script: Script | None = None, guard_fd: int | None = None
    ) -> None:
        """`guard_fd` is of the socket to `roost run`, which a detached run lacks."""
        self._orders, self._script = Orders(*fields), script
        self._guard = None if guard_fd is None else socket.socket(fileno=guard_fd)
        if self._guard is not None:
            self._guard.set_inheritable(False)
        # By path: a node's name. None if each site uses its own files.
        self._paths: dict[str, str] | None = None
        self._placer: Placer | None = None
        self._recorder: Recorder | None = None
        self._tracer: Tracer | None = None
        self._own_folder = ""

    def begin(self) -> None:
        orders, script = self._orders, self._script
        place.pid, self._own_folder = os.getpid(), sys.path[0]
        context.adapts = orders.adapts and (script is None or bool(orders.adopted))
        # An app that has components was written for sites with files of their own.
        is_own = context.components and set(orders.paths) == {EVERYTHING}
        if (orders.paths and not is_own) or orders.whole_at:
            self._paths = {path: site_for(where) for path, where in orders.paths.items()}
            if (cwd := os.getcwd()).startswith("/dev/shm/"):
                # It would be each site's own, as the rest of /dev is.
                self._paths[cwd] = site_of(cwd, self._paths) or CLIENT
            if script is not None and not script.is_module:
                file = os.path.abspath(script.target)
                self._paths[os.path.join(file, "__main__.py") if os.path.isdir(file) else file] = (
                    CLIENT
                )
        if orders.whole_at is not None:
            from roost.components.coign.remote import whole_script

            context.adapts, may_use_machine = False, orders.may_use_machine
            given = surroundings.of_client(script, self._paths, may_use_machine=may_use_machine)
            whole_script.run_at(site_for(orders.whole_at), given)
        if orders.record_to is not None:
            from roost.components.coign.profiling.recording import Recorder

            self._recorder = Recorder()
        journal = self._recorder.usage.journal.open() if self._recorder else None
        if self._paths is not None:
            surroundings.use_sites(self._paths, self._guard or _detached_guard(), journal)
        elif self._guard is not None and journal is not None and not context.components:
            guarded.start(self._guard, os.getcwd(), may_use_machine=True, journal=journal)
        if self._guard is not None:
            self._guard.close()
        if self._recorder is not None:
            self._recorder.watch_files()
            self._end_before_abrupt_exits()

    def _end_before_abrupt_exits(self) -> None:
        """Write the profile before `os._exit` or `os.exec*`, after which no exit handler runs."""

        def before_exit(call: process_state.Call) -> None:
            if call.setter.label == "os._exit":
                self.end()

        def before_exec(event: str, _: object) -> None:
            if event == "os.exec" and os.getpid() == place.pid:
                self.end()

        process_state.wrap([(os, "_exit")], is_repeatable=False)
        process_state.listeners.append(before_exit)
        sys.addaudithook(before_exec)

    def take_definitions(self) -> None:
        orders = self._orders
        if self._recorder is None and not (orders.placements or orders.functions):
            return
        from roost.components import runtime  # noqa: F401 - it joins the parts that a host needs
        from roost.components.coign import adopting
        from roost.components.coign.placing import Placer
        from roost.components.sites import sites

        adopting.declare_program(orders.modules, self._script)
        finder = adopting.PartFinder(orders)
        adopted = finder.adoptable(orders.adopted)
        functions = {
            kind: site_for(at) for kind, at in orders.functions.items() if finder.has(kind)
        }
        for kind, reason in finder.left_out.items():
            _say(f"{short_name(kind)} is left out: {reason}")
        orders = orders._replace(adopted=adopted, functions=functions)
        self._placer = Placer(orders, self._script, self._paths, self._recorder)
        self._placer.install()
        for node in list(sites.peers):
            self._placer.welcome(node)
        if self._recorder is not None:
            from roost.components.coign.profiling.tracing import Tracer

            self._tracer = Tracer(self._recorder, finder, orders.modules)
            self._tracer.start()

    def end(self) -> None:
        if self._tracer is not None:
            self._tracer.stop()
        flush_all()
        children.close_relay()
        # `roost run` outlasts the program, and a detached run's guard does not.
        ask_guard(FINISH if self._guard is None else RECHECK)
        if self._placer is None and self._recorder is None:
            return
        from roost.components.calls import spawning
        from roost.components.coign.placing import findings_here
        from roost.components.errors import Unsent
        from roost.components.sites import sites

        spawning.wait_for_all()
        records, unseen = [], Counter[str]()
        for where in (CLIENT, *sites.peers) if self._placer else ():
            # The program has outlived that host, so it need not fail for it now.
            with suppress(Unsent, RoostError):
                record, unseen_there = sites.run_at(where, findings_here)
                records.append(record)
                unseen += unseen_there
        # A script's streams are its own.
        if unseen and self._script is None:
            some = ", ".join(f"{n:,} {short_name(kind)}" for kind, n in unseen.most_common(5))
            _say(
                f"the plan has no classification for some instances ({some}); profile this scenario"
            )
        if self._recorder is not None and self._orders.record_to is not None:
            from roost.components.coign.profiling.loading import code_load
            from roost.components.coign.profiling.reporting import document

            found = self._tracer.findings() if self._tracer else {}
            if self._script is not None:
                found["code"] = code_load(self._script, self._own_folder, self._recorder.usage)
            with open(self._orders.record_to, "w") as file:
                json.dump(document(records or [self._recorder.finish()]) | found, file)


def main() -> None:
    """What `roost run` starts for a run that has orders."""
    program.main(Launcher)


def run_detached(module: str, argv: list[str], orders: Sequence[Any] | None = None) -> object:
    return calling.run_detached(module, argv, Launcher(orders) if orders else None)


def _detached_guard() -> socket.socket:
    def end(cause: str) -> None:
        say_stop(cause)
        os.kill(worker_pid, signal.SIGKILL)

    def prepare() -> None:
        context.adapts = False

    worker_pid = os.getpid()
    return guarded.fork_guard(guarded.scratch_folder(context.endings), end, prepare)


def _say(text: str) -> None:
    print(f"roost: {one_line(text)}", file=sys.stderr)
