"""Sees the calls between a plain program's objects and functions, by the interpreter's trace hook.

None of them is wrapped or replaced, so the program has the very objects that it has without Roost.
"""

from __future__ import annotations

import dis
import gc
import inspect
import os
import pathlib
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import length_hint
from types import CodeType, FrameType, FunctionType, GeneratorType
from typing import Any

from roost.components.coign.adopting import PartFinder
from roost.components.coign.library_settings import LibrarySettings
from roost.components.coign.profiling.identity import identity
from roost.components.coign.profiling.recording import Recorder, next_birth
from roost.components.coign.profiling.variables import Variables
from roost.components.coign.profiling.weighing import Weight, weigh
from roost.components.coign.remote import process_state
from roost.components.coign.remote.requests import is_roosts
from roost.components.coign.stacks import current_stack
from roost.components.outside.origins import is_apps
from roost.model.components import MAIN
from roost.model.split.orders import MAX_INSTANCES, is_within, kind_of, short_name
from roost.model.split.paths import STREAMS

# Of a class, made by one function. Further ones count as the last of those.
MAX_ALIKE = 64
# Every call is weighed until this many objects have been. From then on each kind of call is
# weighed ever more rarely, and the others count with the mean.
FULL_WEIGHING_OBJECTS = 150_000
SAMPLE_GROWTH = 1.3
MAX_SHARED_VALUES = 1000

_LOOKS = (os.path.exists, os.path.isfile, os.path.isdir, os.path.getsize, os.path.getmtime)
_LOOK_CODES = {
    identity(each.__code__)
    for each in (*_LOOKS, os.path.islink, os.path.realpath, pathlib.Path.stat)
    if isinstance(each, FunctionType)
}
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# What a piece of code is to the tracer.
_OTHER, _LOOK, _THREAD, _OWN, _METHOD, _FUNCTION = range(6)
_LISTED = {identity(type(iter(each))) for each in ([0], (0,), {0}, {0: 0}, {0: 0}.items())}


@dataclass(slots=True)
class _Calls:
    """Counts of the calls of one piece of code by parts of one kind."""

    count: int = 0
    next_weighed: float = 0
    weighed: int = 0
    request_bytes: int = 0
    reply_bytes: int = 0


@dataclass(slots=True)
class _Call:
    caller: str
    callee: str
    calls: _Calls
    # Only if it is weighed.
    arguments: list[object] | None = None
    weight: Weight | None = None
    owner: object = None


class Tracer:
    def __init__(self, recorder: Recorder, finder: PartFinder, modules: Sequence[str]) -> None:
        self._recorder, self._finder, self._modules = recorder, finder, modules
        self._kinds = {MAIN: MAIN}
        # These go by id, since the program's own `__hash__` must not run. Code and classes are
        # kept, so that their ids stay their own. Instances are not.
        self._roles: dict[int, tuple[int, CodeType]] = {}
        self._classes: dict[int, tuple[str | None, type]] = {}
        self._parts: dict[int, tuple[int, str]] = {}
        self._functions: dict[int, str] = {}
        self._alike: dict[tuple[str, str, int], list[str]] = {}
        self._calls: defaultdict[tuple[str, str, int], _Calls] = defaultdict(_Calls)
        self._running: dict[int, _Call] = {}
        # The code that the parts of each kind have run.
        self._ran: set[tuple[str, int]] = set()
        # By the kinds of a caller and a callee: why they stay together.
        self._bonds: dict[tuple[str, str], str] = {}
        # Values that two parts hold, with their state when they came to.
        self._shared: list[tuple[tuple[str, str], str, list[object], int]] = []
        # By code: its lines that call `hash`. And the kinds of the parts that have run such a line.
        self._hash_lines: dict[int, set[int]] = {}
        self._hashing: set[str] = set()
        self._weighed_objects = 0
        self._early_files: list[list[Any]] = []
        # A host runs the part before the main guard again, which must then do no harm.
        self._has_early_work = recorder.usage.has_effects or bool(recorder.usage.needs)
        self._variables = Variables(modules)
        self._assignments = process_state.Assignments()
        self._on_return = self._return

    def start(self) -> None:
        self._recorder.usage.settle(MAIN)
        loads = self._recorder.usage.loads.items()
        self._early_files = [[0, path, *load] for (_, path), load in loads if path != STREAMS]
        process_state.listeners.append(self._note_setter)
        process_state.wrap_setters()
        self._libraries = LibrarySettings()
        threading.settrace(self._call)
        sys.settrace(self._call)
        os.register_at_fork(after_in_child=self._leave_child_alone)

    def _note_setter(self, call: process_state.Call) -> None:
        module = call.importing
        if not call.is_incidental and (module is None or is_apps(module)):
            self._hold(self._recorder.part_at(sys._getframe()), f"it calls {call.setter.label}")

    def _note_assignments(self, part: str) -> None:
        if changed := self._assignments.take_change():
            self._hold(part, f"it changes {changed}")

    def _hold(self, part: str, why: str) -> None:
        """Keep a plain part in the client's process."""
        if self._kinds.get(part, MAIN) != MAIN:
            self._recorder.usage.needs[part, why] = None, False

    def _leave_child_alone(self) -> None:
        """A fork's calls reach no profile."""
        if sys.gettrace() == self._call:
            sys.settrace(None)
            threading.settrace(None)

    def stop(self) -> None:
        """Stop tracing, and give the recorder the bonds and needs that the run has shown."""
        sys.settrace(None)
        threading.settrace(None)
        for kinds, what, values, state in self._shared:
            if weigh(values, lambda _: None).state != state:
                self._bonds.setdefault(kinds, f"they share {what}, which is changed later")
        own, foreign = self._attributes()
        # Copying or pickling an instance leaves this mark on its class.
        copied = {kind for kind, cls in self._classes.values() if "__slotnames__" in vars(cls)}
        record = self._recorder.record
        for pair in list(record.traffic):
            kinds = self._kind(pair[0]), self._kind(pair[1])
            why = self._bonds.get(kinds)
            for user, owner in (kinds, kinds[::-1]):
                if not why and (names := foreign[user] & own[owner]):
                    why = f"{short_name(user)} uses {short_name(owner)}.{min(names)} directly"
                if not why and owner in copied:
                    why = f"the program copies or pickles {short_name(owner)}"
            if why:
                record.bonds.setdefault((min(pair), max(pair)), why)
        held = self._variables.holding(set(self._kinds.values()) - {MAIN})
        change = self._libraries.change()
        for part, kind in self._kinds.items():
            if kind in self._hashing:
                self._hold(part, "it calls hash(), whose values differ between processes")
            elif kind in held:
                self._hold(part, f"it can use {held[kind]}, whose changes cannot be sent")
            elif change:
                self._hold(part, f"the program {change}, which another site would not see")
            elif kind in copied:
                self._hold(part, "the program copies or pickles it")
            elif self._has_early_work:
                why = "the program changes files or uses the machine before its main guard"
                self._hold(part, why)

    def findings(self) -> dict[str, Any]:
        plain = {*self._kinds.values(), *self._finder.adopted} - {MAIN}
        return {
            "adopted": self._finder.instrumented,
            "plain": sorted(plain),
            "unborn": sorted(
                kind
                for kind, cls in self._classes.values()
                if kind and not isinstance(inspect.getattr_static(cls, "__init__"), FunctionType)
            ),
            "left_out": self._finder.left_out,
            "early_files": self._early_files,
        }

    def _call(self, frame: FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        role = (self._roles.get(identity(code)) or self._learn(frame))[0]
        if role == _OTHER:
            return None
        try:
            on_return = self._enter(frame, code, role)
            if identity(code) in self._hash_lines:
                frame.f_trace_lines, on_return = True, self._on_return
            return on_return
        except RecursionError:
            # The program is near its limit, which the tracer must not reach for it.
            return None

    def _learn(self, frame: FrameType) -> tuple[int, CodeType]:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        role = _LOOK if identity(code) in _LOOK_CODES else _OTHER
        if module == "threading" and code.co_qualname == "Thread.start":
            role = _THREAD
        elif type(module) is str and is_within(module, self._modules):
            role, function = _OWN, frame.f_globals.get(code.co_qualname)
            if code.co_argcount and code.co_varnames[0] == "self":
                role = _METHOD
            elif type(function) is FunctionType and function.__code__ is code:
                is_plain = not (code.co_flags & _ASYNC or code.co_freevars)
                role = _FUNCTION if is_plain and self._finder.takes(function) else _OWN
            if lines := _lines_with_hash(code):
                self._hash_lines[identity(code)] = lines
        self._roles[identity(code)] = role, code
        return role, code

    def _enter(self, frame: FrameType, code: CodeType, role: int) -> Any:
        recorder, owner = self._recorder, None
        caller = callee = recorder.part_at(frame)
        if role == _LOOK:
            if not is_roosts(frame):
                path = frame.f_locals.get(code.co_varnames[0])
                recorder.usage.note_look(caller, path, with_parents=code.co_name == "realpath")
            return None
        if role == _THREAD:
            if not is_roosts(frame):
                self._hold(caller, "it starts a thread")
            return None
        if role == _METHOD:
            is_new = code.co_name == "__init__"
            owner = frame.f_locals.get("self")
            callee = self._part_of(owner, frame.f_back, caller if is_new else None) or caller
        elif role == _FUNCTION:
            callee = self._functions.get(identity(code)) or self._new_function(frame)
        self._ran.add((self._kind(callee), identity(code)))
        if callee == caller:
            return None
        calls = self._calls[self._kind(caller), self._kinds[callee], identity(code)]
        calls.count += 1
        call = self._running[identity(frame)] = _Call(caller, callee, calls)
        if self._weighed_objects < FULL_WEIGHING_OBJECTS or calls.count >= calls.next_weighed:
            calls.next_weighed = calls.count * SAMPLE_GROWTH
            call.arguments, call.owner = _arguments(frame, role == _METHOD), owner
            call.weight = self._weigh(call.arguments)
            self._libraries.change()
        self._note_assignments(caller)
        recorder.enter(frame, caller, callee)
        frame.f_trace_lines = False
        return self._on_return

    def _return(self, frame: FrameType, event: str, result: object) -> Any:
        if event == "return" and (call := self._running.pop(identity(frame), None)) is not None:
            try:
                self._recorder.leave(frame, call.callee)
                self._note_assignments(call.callee)
                self._count(call, frame.f_code, result)
            except RecursionError:
                pass
        elif event == "line" and frame.f_lineno in self._hash_lines.get(identity(frame.f_code), ()):
            self._hashing.add(self._kind(self._recorder.part_at(frame)))
        return self._on_return

    def _count(self, call: _Call, code: CodeType, result: object) -> None:
        calls, pair = call.calls, (call.caller, call.callee)
        if call.weight is None:
            weighed = max(1, calls.weighed)
            sizes_bytes = calls.request_bytes // weighed, calls.reply_bytes // weighed
        else:
            sizes_bytes = call.weight.size_bytes, self._check(call, code, result)
            calls.weighed += 1
            calls.request_bytes += sizes_bytes[0]
            calls.reply_bytes += sizes_bytes[1]
        # From another site each item of an iterator takes a round trip, as does a blank instance.
        trips = (
            length_hint(result) + 1
            if identity(type(result)) in _LISTED
            else code.co_name == "__init__"
        )
        self._recorder.count(pair, *sizes_bytes, trips=trips)

    def _check(self, call: _Call, code: CodeType, result: object) -> int:
        """Bond the two parts if copies of the values would not serve. Returns the reply's size."""
        assert call.weight is not None and call.arguments is not None
        kinds, name = (self._kind(call.caller), self._kinds[call.callee]), code.co_qualname
        if identity(type(result)) in _LISTED:
            result = gc.get_referents(result)
        elif type(result) is GeneratorType and not result.gi_code.co_name.startswith("<"):
            result = None
        given, returned = call.weight, self._weigh([result])
        for receiver, weight in ((call.callee, given), (call.caller, returned)):
            for part in weight.references - {receiver}:
                self._recorder.count((receiver, part))
        if kinds in self._bonds:
            return returned.size_bytes
        kept: set[int] = set()
        if call.owner is not None and (given.mutable or returned.mutable):
            kept = set(self._weigh(gc.get_referents(call.owner)).mutable)
        if code.co_flags & inspect.CO_GENERATOR:
            # Its frame lives on with its arguments.
            kept |= given.mutable.keys()
        if given.mutable and self._weigh(call.arguments).state != given.state:
            self._bonds[kinds] = f"{name} changes an argument"
        for what, weight in (
            (f"an argument of {name}", given),
            (f"the result of {name}", returned),
        ):
            if weight.obstacle is not None:
                self._bonds.setdefault(kinds, f"{what} cannot travel: it has a {weight.obstacle}")
            elif shared := [weight.mutable[key] for key in kept & weight.mutable.keys()]:
                self._watch(kinds, what, shared)
        return returned.size_bytes

    def _watch(self, kinds: tuple[str, str], what: str, values: list[object]) -> None:
        weight = weigh(values, lambda _: None)
        if weight.is_inert and len(self._shared) < MAX_SHARED_VALUES:
            self._shared.append((kinds, what, values, weight.state))
        else:
            self._bonds.setdefault(kinds, f"they share {what}")

    def _weigh(self, values: list[object]) -> Weight:
        weight = weigh(values, self._part_of)
        self._weighed_objects += weight.objects + 10
        return weight

    def _kind(self, part: str) -> str:
        return self._kinds.get(part) or self._recorder.kind_of(part)

    def _part_of(
        self, obj: object, frame: FrameType | None = None, maker: str | None = None
    ) -> str | None:
        """The part that an object is, or None for a value.

        An id may be used again, so an `__init__` that a `maker` calls counts as a birth.
        """
        cls = type(obj)
        if identity(cls) not in self._classes:
            self._classes[identity(cls)] = (kind_of(cls) if self._finder.takes(cls) else None), cls
        if (kind := self._classes[identity(cls)][0]) is None:
            return None
        known = self._parts.get(identity(obj))
        if known is not None and known[0] == identity(cls) and maker in (None, known[1]):
            return known[1]
        frame = frame or sys._getframe()
        alike = self._alike.setdefault(
            (kind, self._kind(self._recorder.part_at(frame)), identity(frame.f_code)), []
        )
        if not alike or (len(alike) < MAX_ALIKE and len(self._kinds) < MAX_INSTANCES // 2):
            stack = current_stack(self._modules, self._recorder.entered, frame)
            alike.append(self._new_part(kind, stack))
        self._parts[identity(obj)] = identity(cls), alike[-1]
        return alike[-1]

    def _new_function(self, frame: FrameType) -> str:
        kind = kind_of(frame.f_globals[frame.f_code.co_qualname])
        part = self._functions[identity(frame.f_code)] = self._new_part(kind, [])
        return part

    def _new_part(self, kind: str, stack: Sequence[Any]) -> str:
        part = f"#{(order := next_birth())}"
        self._kinds[part] = kind
        self._recorder.born(part, order, kind, None, stack)
        return part

    def _attributes(self) -> tuple[defaultdict[str, set[str]], defaultdict[str, set[str]]]:
        """For each kind, the attributes that it sets on itself and those that it uses of others.

        No event shows the use of an attribute, so this reads the code that each has run.
        """
        own: defaultdict[str, set[str]] = defaultdict(set)
        foreign: defaultdict[str, set[str]] = defaultdict(set)
        found = {key: _attributes_in(self._roles[key][1]) for key in {key for _, key in self._ran}}
        for kind, key in list(self._ran):
            own[kind] |= found[key][0]
            foreign[kind] |= found[key][1]
        return own, foreign


def _lines_with_hash(code: CodeType) -> set[int]:
    if code.co_name == "__hash__" or "hash" not in code.co_names:
        return set()
    return {
        step.positions.lineno or 0
        for step in dis.get_instructions(code)
        if (step.opname, step.argval) == ("LOAD_GLOBAL", "hash") and step.positions
    }


def _attributes_in(code: CodeType) -> tuple[set[str], set[str]]:
    own, foreign, is_on_self = set[str](), set[str](), False
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step in steps:
        if step.opname == "STORE_ATTR" and is_on_self:
            own.add(step.argval)
        elif not is_on_self and (step.opname == "STORE_ATTR" or _loads_data(step)):
            foreign.add(step.argval)
        name = step.argval[-1] if isinstance(step.argval, tuple) and step.argval else step.argval
        if step.opname not in ("COPY", "SWAP"):
            is_on_self = (
                step.opname.startswith("LOAD_") and step.opname != "LOAD_ATTR" and name == "self"
            )
    return own, foreign


def _loads_data(step: dis.Instruction) -> bool:
    # From Python 3.12 the lowest bit marks a method.
    return step.opname == "LOAD_ATTR" and (sys.version_info < (3, 12) or not (step.arg or 0) & 1)


def _arguments(frame: FrameType, is_method: bool) -> list[object]:
    """The arguments in a frame. A generator has them only as it starts."""
    code, variables = frame.f_code, frame.f_locals
    if code.co_flags & inspect.CO_GENERATOR and frame.f_lineno != code.co_firstlineno:
        return []
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    values = [variables.get(name) for name in code.co_varnames[is_method:count]]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        values += variables.get(code.co_varnames[count], {}).values()
    return values
