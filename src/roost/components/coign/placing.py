"""The observer of a run that follows a plan, or is profiled, or both."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from roost.components.calls import threads
from roost.components.calls.calling import caller_at
from roost.components.classes import adopt
from roost.components.coign import functions, import_values, lifetimes
from roost.components.coign.adopting import declare_program, find
from roost.components.coign.library_settings import LibrarySettings
from roost.components.coign.native import guarded, host_guard
from roost.components.coign.native.marking import FINISH, RECHECK, SEND, ask_guard
from roost.components.coign.profiling.recording import Record, Recorder, next_birth
from roost.components.coign.remote import output, process_state, settings, surroundings
from roost.components.coign.remote.files.opening import flush_all
from roost.components.coign.remote.handles import collect_writes, traffic
from roost.components.coign.remote.machines import mounts_id
from roost.components.coign.remote.requests import REMEDY, stop
from roost.components.coign.split_values import SplitValues, shares_state
from roost.components.coign.stacks import current_stack
from roost.components.objects import copying
from roost.components.objects.cell import Cell
from roost.components.objects.site import site
from roost.components.outside import variables
from roost.components.rules import is_adopted, rules_of
from roost.components.sites import hosting, sites
from roost.model.components import CLIENT, Node
from roost.model.split.classifiers import Frame, classification_of, describe, needed_of
from roost.model.split.orders import Orders, is_named, kind_of, short_name
from roost.sdk.context import context
from roost.sdk.run import script
from roost.sdk.run.script import Script

# That a call through the runtime takes, at most, where the program had one.
FRAMES_PER_CALL = 10


class Placer:
    def __init__(
        self,
        orders: Orders,
        given: Script | None,
        paths: Mapping[str, str] | None,
        recorder: Recorder | None = None,
    ) -> None:
        """The orders' `adopted` have been checked, and their functions' sites are nodes' names."""
        self.orders, self._script, self._paths = orders, given, paths
        self.watches_calls = orders.record_to is not None
        self._recorder = recorder or Recorder()
        self._split_values = SplitValues()
        # By class, the instances that the plan has no classification for.
        self._unseen: Counter[str] = Counter()
        # Whether any part was not written for Roost, and so must see no sign of its site.
        self._is_plain = bool(orders.adopted or orders.functions)
        # By site: the number of the client's settings that it has been sent.
        self._settings: dict[str, int] = {}
        self._libraries: LibrarySettings | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Placer, (self.orders, self._script, self._paths)

    def install(self, library_names: set[str] | None = None) -> None:
        """Apply the plan at this site, once the program's classes and functions are defined."""
        for kind in self.orders.adopted:
            adopt(find(kind))
        for kind, where in self.orders.functions.items():
            functions.place(kind, where)
        if self._is_plain:
            if site.name == CLIENT:
                process_state.listeners.append(settings.note_for_nodes)
            process_state.wrap_setters(only_repeatable=site.name == CLIENT)
            self._libraries = LibrarySettings(library_names)
            if site.name == CLIENT:
                variables.remember_import()
            # Libraries read it too, unseen.
            copying.ledger.follow(variables.in_process("os.environ"))
            sys.setrecursionlimit(FRAMES_PER_CALL * sys.getrecursionlimit())
        context.adapts = self.orders.adapts
        site.observer = self

    def welcome(self, node: str) -> None:
        may_use_machine = self.orders.may_use_machine or self.watches_calls
        given = surroundings.of_client(self._script, self._paths, may_use_machine=may_use_machine)
        main, arrival = threading.main_thread().ident, given if self._is_plain else None
        more = output.is_merged(), self._libraries and self._libraries.names
        sites.run_at(node, threads.run_for, main, self._arrive, arrival, *more)
        if self._is_plain:
            import_values.prefer_the_clients(node)

    def _arrive(
        self,
        given: surroundings.Surroundings | None,
        is_output_merged: bool,
        library_names: set[str] | None,
    ) -> None:
        if given is not None:
            scratch = guarded.scratch_folder(hosting.endings)
            guard = host_guard.start(scratch) if given.mounts_id != mounts_id() else None
            surroundings.take_on(given, site.name, scratch, guard)
            output.install(given, is_merged=is_output_merged)
            settings.hash_as_the_client()
            declare_program(self.orders.modules, given.script)
            process_state.listeners.append(settings.check_on_node)
            process_state.wrap_setters()
            with output.dropped():
                try:
                    if given.script is not None:
                        script.define(given.script)
                except (Exception, SystemExit) as error:
                    stop(f"the program's import fails on {site.name}, with {error!r:.300}")
            variables.start_afresh()
        if self.watches_calls:
            self._recorder.watch_files()
        self.install(library_names)

    def place(self, cell: Cell, caller: Cell | None, anchor: str | Node | None) -> str | None:
        if cell.cls is functions.Functions:
            return None
        orders, kind, named = self.orders, kind_of(cell.cls), _name_of(anchor)
        stack = current_stack(orders.modules, self._recorder.entered)
        order = 0
        if self.watches_calls or orders.classifier == "incremental":
            order = sites.run_at(CLIENT, next_birth)
        if self.watches_calls:
            self._recorder.born(cell.id, order, kind, named, stack)
        cell.tag = kind
        if orders.classifier is not None:
            descriptor = describe(orders.classifier, orders.depth, kind, order, stack)
            cell.tag = classification_of(descriptor, named)
            if cell.tag in orders.placements:
                where, cell.stuck = orders.placements[cell.tag]
                return where
        return self._place_unseen(cell, caller, kind)

    def _place_unseen(self, cell: Cell, caller: Cell | None, kind: str) -> str | None:
        for name, where in self.orders.class_sites.items():
            if is_named(kind, name):
                cell.stuck = f"its class is pinned at {where}"
                return where
        self._unseen[kind] += self.orders.classifier is not None
        rules = rules_of(cell.cls)
        if rules is not None and rules.is_adopted:
            # Nothing is known of what the two share.
            cell.stuck = "it was not profiled, so it stays with its creator"
            if caller is not None and caller.stuck is None:
                caller.stuck = f"it made a {short_name(kind)} that was not profiled"
        return None

    def trail(self) -> object:
        if site.name != CLIENT and (cell := caller_at(sys._getframe())) and is_adopted(cell.cls):
            settings.refuse_assignments()
        stack: Sequence[Frame] = current_stack(self.orders.modules, self._recorder.entered)
        if not self.watches_calls and self.orders.classifier is not None:
            stack = needed_of(self.orders.classifier, self.orders.depth, stack)
        return [tuple(frame) for frame in stack]

    def call(
        self,
        caller: Cell | None,
        cell: Cell,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[[], Any],
    ) -> Any:
        return self._recorder.call(caller, cell, name, args, kwargs, run)

    def serve(
        self,
        where: str,
        cell: Cell,
        name: str,
        given: list[Any],
        sent: list[Any],
        run: Callable[[], Any],
    ) -> tuple[Any, object]:
        if site.name != CLIENT:
            settings.begin_call()
        try:
            result, kept = self._split_values.serve(where, _method(cell, name), given, sent, run)
            return result, (kept, where == CLIENT and lifetimes.has_finalizers(cell.obj))
        finally:
            if site.name != CLIENT:
                settings.refuse_assignments()

    def note_kept(self, where: str, cell: Cell, name: str, sent: list[Any], kept: Any) -> None:
        self._split_values.note(where, _method(cell, name), sent, kept[0])
        lifetimes.free_with_proxy(cell, is_needed=kept[1])

    def tokens_for(self, where: str, parts: Sequence[object]) -> dict[int, bytes]:
        return self._split_values.tokens_for(where, parts)

    def value_of(self, token: bytes) -> object:
        return self._split_values.value_of(token)

    def changes_for(self, where: str) -> object:
        surrounding: object = None
        if self._libraries and (change := self._libraries.change()):
            stop(f"the program {change} on {site.name}, which {where} would not see; {REMEDY}")
        if where == CLIENT:
            surrounding = output.take()
        elif self._is_plain:
            output.flush()
            if (latest := settings.latest())[0] != self._settings.get(where):
                surrounding, self._settings[where] = latest, latest[0]
        collect_writes()
        ask_guard(SEND)
        changes = surrounding, self._split_values.news_for(where)
        # That site has to learn that this one has run, and may have changed a file.
        return changes if any(changes) or self._paths else None

    def take_changes(self, where: str, changes: Any) -> None:
        surrounding, split_values = changes
        traffic.expect_changes()
        if surrounding and site.name == CLIENT:
            output.deliver(surrounding)
        elif surrounding:
            settings.apply(*surrounding)
        if split_values:
            self._split_values.take(where, split_values)

    def fail(self, cause: str) -> NoReturn:
        stop(cause)

    def shares_state(self, cell: Cell) -> bool:
        return kind_of(cell.cls) in self.orders.adopted and shares_state(cell.obj)

    def findings(self) -> tuple[Record, Counter[str]]:
        if site.name != CLIENT and self._is_plain:
            lifetimes.end_parts()
        output.flush()
        flush_all()
        for variable in variables.known() if self._is_plain else ():
            if variable.has_missed_change():
                what = f"{variable.label} was changed on {site.name}"
                stop(f"{what}, and is too large to send; {REMEDY}")
        ask_guard(RECHECK if site.name == CLIENT else FINISH)
        return self._recorder.finish(), +self._unseen


def findings_here() -> tuple[Record, Counter[str]]:
    assert isinstance(site.observer, Placer)
    return site.observer.findings()


def _method(cell: Cell, name: str) -> str:
    if cell.cls is functions.Functions:
        return short_name(name)
    return cell.cls.__name__ + ("" if name.startswith(".") else f".{name}")


def _name_of(anchor: str | Node | None) -> str | None:
    if not isinstance(anchor, Node):
        return anchor
    # With no cluster, `roost.nodes(label)` gives this process, under that label.
    return anchor.labels[0] if anchor.name == CLIENT and anchor.labels else anchor.name
