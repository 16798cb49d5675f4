"""Values as they pass between components: copies, in which components are references."""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple, NoReturn

from roost.components.objects.cell import Cell
from roost.components.objects.site import site
from roost.components.objects.sizes import message_bytes
from roost.components.objects.upcalls import upcalls
from roost.components.outside import passed, variables
from roost.components.outside.ledger import Ledger
from roost.components.rules import is_adopted, rules_of
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MAX_PAYLOAD_BYTES, MAX_PICKLE_BYTES, MB, over_limit
from roost.wire.exceptions import Buffer, TooManyBytes
from roost.wire.values import STAMP, reduce_exception, unpickle

# Types whose instances need no copy. Each proxy class is added.
ATOMS: set[type] = {type(None), bool, int, float, complex, str, bytes, range}
VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_STREAMS = "roost.components.calls.streams"
_restoring = threading.local()


def is_immutable(value: object) -> bool:
    if type(value) is not tuple and type(value) is not frozenset:
        return type(value) in ATOMS
    for each in value:  # noqa: SIM110 - a generator would cost more than a quick call
        if type(each) not in ATOMS and not is_immutable(each):
            return False
    return True


class Pickler(pickle.Pickler):
    # The component whose state this is. Within that, it is itself and no reference.
    own: object = None
    # The value is for another component, which then has any stream in it.
    gives_away = False

    def __init__(self, file: io.BytesIO, refer: Callable[[Cell], tuple[Any, ...]]) -> None:
        super().__init__(file, 5)
        self._refer = refer

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS and hasattr(kind, "_roost_cell"):
            return self._refer(value._roost_cell)
        if kind is FunctionType and "_roost_method" in vars(value):
            cell, name = vars(value)["_roost_method"]
            return getattr, (cell, name)
        if kind is Cell:
            return self._refer(value)
        if rules_of(kind) is not None:
            # A method's own `self`.
            return (_being_restored, ()) if value is self.own else self._refer(site.cell_of(value))
        if site.observer is not None and (value is sys.stdout or value is sys.stderr):
            return _standard_stream, ("stdout" if value is sys.stdout else "stderr",)
        if callable(value):
            passed.note(value)
        if kind in VIEWS:
            return list, (list(value),)
        if issubclass(kind, BaseException):
            return reduce_exception(value, self._for_part)
        if self.gives_away and hasattr(kind, "give_away") and kind.__module__ == _STREAMS:
            value.give_away()
        return NotImplemented

    def _for_part(self, file: io.BytesIO) -> Pickler:
        pickler = Pickler(file, self._refer)
        pickler.own, pickler.gives_away = self.own, self.gives_away
        return pickler


class _StandInPickler(Pickler):
    # By the id of an object that the other site has too: what to send in its place.
    stand_ins: Mapping[int, object]

    def persistent_id(self, value: object) -> object:
        return self.stand_ins.get(id(value))


class _StandInUnpickler(pickle.Unpickler):
    resolve: Callable[[Any], object]

    def persistent_load(self, stand_in: Any) -> object:
        return self.resolve(stand_in)


class State(NamedTuple):
    data: bytes
    # The variables whose parts it refers to, and by id the objects that it copies.
    aliases: list[variables.Variable]
    copied: dict[int, object]


def dumps(value: object, what: str) -> bytes:
    """Pickle a value for another site. The components in it are kept from now on."""
    return _dumps(Pickler, value, what, _export, gives_away=True)[0]


def loads(data: bytes) -> Any:
    return unpickle(data)


def dumps_keeping_identity(
    value: object, what: str, where: str, parts: Sequence[object], arguments: Sequence[object] = ()
) -> bytes:
    """Pickle a value for another site's code, which was not written to get copies.

    Of the value's mutable `parts`, those that the other site has itself, in a variable, from an
    earlier call or among its `arguments`, go by name.
    """
    ids = set(map(id, parts))
    names: dict[int, object] = {}
    if parts:
        names |= site.observer.tokens_for(where, parts) if site.observer else {}
        names |= ledger.names_of(parts)
    names |= {id(each): place for place, each in enumerate(arguments) if id(each) in ids}
    if not names:
        return dumps(value, what)
    return _dumps(_StandInPickler, value, what, _export, gives_away=True, stand_ins=names)[0]


def loads_keeping_identity(data: bytes, arguments: Sequence[object] = ()) -> Any:
    def resolve(name: Any) -> object:
        if type(name) is bytes and site.observer is not None:
            return site.observer.value_of(name)
        return arguments[name] if type(name) is int else _part_of_variable(name)

    return _load_with(data, resolve)


def copy(value: object, what: str) -> tuple[Any, int]:
    """A copy of the value as another site would get it, and the bytes that it would take."""
    cells: list[Cell] = []

    def refer(cell: Cell) -> tuple[Any, ...]:
        cells.append(cell)
        return _look_up_here, (cell.id,)

    data = _dumps(Pickler, value, what, refer, gives_away=True)[0]
    return pickle.loads(data), len(data)


def as_reference(value: Any) -> Any:
    """A method's own `self` becomes a proxy, also as that of a callback."""
    if type(value) is MethodType and rules_of(type(value.__self__)) is not None:
        is_plain = getattr(type(value.__self__), value.__name__, None) is value.__func__
        return getattr(as_reference(value.__self__), value.__name__) if is_plain else value
    if rules_of(type(value)) is None:
        return value
    return upcalls.proxy_of(site.cell_of(value))


def by_value(cell: Cell, value: Any, what: str) -> tuple[Any, int]:
    """What the other end of a call within this site gets, and its size."""
    if is_immutable(value) or is_adopted(cell.cls):
        return as_reference(value), message_bytes(value)
    return copy(value, what)


def checkpoint(cell: Cell) -> State:
    """A component's state, for a move. Raises InvalidInput if that cannot travel."""
    state, what = _state_of(cell.obj)
    data, pickler = _dumps(Pickler, state, what, _export, own=cell.obj)
    if aliases := ledger.aliases(memo := pickler.memo.copy()):
        # As after `self.settings = SETTINGS`. Those parts stay the variable's at the new site.
        names = {key: (variable.key, token) for key, (variable, token) in aliases.items()}
        data, pickler = _dumps(_StandInPickler, state, what, _export, own=cell.obj, stand_ins=names)
        memo = pickler.memo.copy()
    copied = {key: each for key, (_, each) in memo.items()}
    return State(data, [variable for variable, _ in aliases.values()], copied)


def lasting_state(obj: object) -> bytes:
    """A checkpoint for `restore` that needs nothing else of this process, such as its variables."""

    def refuse(cell: Cell) -> NoReturn:
        raise TypeError(f"it holds {cell.name}, a component without a name")

    state, what = _state_of(obj)
    pickler = Pickler(buffer := Buffer(MAX_PICKLE_BYTES - len(STAMP)), refuse)
    pickler.own = obj
    try:
        pickler.dump(state)
    except TooManyBytes:
        raise TooLarge(f"{what} takes over {MAX_PAYLOAD_BYTES // MB} MB") from None
    except Exception as error:
        advice = "give its class checkpoint() and restore(state)"
        raise InvalidInput(f"{what} cannot be pickled: {error}; {advice}") from None
    return buffer.getvalue() + STAMP


def _state_of(obj: Any) -> tuple[object, str]:
    what = "its state"
    if has_own_checkpoint(type(obj)):
        return (obj.checkpoint(), None, None), "what checkpoint() returned"
    try:
        make, args, state, items, pairs = (*obj.__reduce_ex__(5), None, None, None)[:5]
    except Exception as error:
        raise InvalidInput(f"{what} cannot be sent: {error}") from None
    if (make, args) != (copyreg.__newobj__, (type(obj),)):  # type: ignore[attr-defined]
        raise InvalidInput("its class has a way of its own to be pickled")
    return (state, items and list(items), pairs and list(pairs)), what


def restore(obj: Any, data: bytes, *, has_aliases: bool) -> None:
    """Load a checkpoint into an instance whose `__init__` has not run."""
    _restoring.obj = obj
    try:
        state, items, pairs = _load_with(data, _part_of_variable) if has_aliases else loads(data)
    finally:
        _restoring.obj = None
    if has_own_checkpoint(type(obj)):
        obj.restore(state)
    elif state is not None and hasattr(obj, "__setstate__"):
        obj.__setstate__(state)
    elif state is not None:
        for part in state if isinstance(state, tuple) else (state,):
            for name, value in (part or {}).items():
                object.__setattr__(obj, name, value)
    for item in items or ():
        obj.append(item)
    for key, value in pairs or ():
        obj[key] = value


def has_own_checkpoint(cls: type) -> bool:
    rules = rules_of(cls)
    is_annotated = rules is not None and not rules.is_adopted
    return is_annotated and hasattr(cls, "checkpoint") and hasattr(cls, "restore")


def _standard_stream(name: str) -> Any:
    return getattr(sys, name)


def _being_restored() -> Any:
    return _restoring.obj


def _part_of_variable(stand_in: tuple[variables.Key, variables.Token | None]) -> object:
    key, token = stand_in
    variable = variables.find(key)
    if variable is None or not (token is None or token in variable.parts):
        raise InvalidInput(f"it holds a part of {'.'.join(key[:2])}, which differs here")
    return variable.get() if token is None else variable.parts[token]


def _dump_variable(value: object, stand_ins: Mapping[int, object]) -> bytes:
    return _dumps(_StandInPickler, value, "it", _export, stand_ins=stand_ins)[0]


def _load_with(data: bytes, resolve: Callable[[Any], object]) -> Any:
    unpickler = _StandInUnpickler(io.BytesIO(data))
    unpickler.resolve = resolve
    return unpickler.load()


def _export(cell: Cell) -> tuple[Any, ...]:
    return _look_up, site.export(cell)


def _dumps(
    kind: type[Pickler],
    value: object,
    what: str,
    refer: Callable[[Cell], tuple[Any, ...]],
    **settings: object,
) -> tuple[bytes, Pickler]:
    pickler = kind(buffer := io.BytesIO(), refer)
    vars(pickler).update(settings)
    try:
        pickler.dump(value)
    except (MemoryError, RecursionError):
        raise
    except Exception as error:
        raise InvalidInput(f"{what} cannot be sent: {error}") from None
    if buffer.tell() > MAX_PICKLE_BYTES:
        raise TooLarge(over_limit(f"{what} would take", buffer.tell()))
    buffer.write(STAMP)
    return buffer.getvalue(), pickler


def _look_up(*reference: Any) -> Any:
    return upcalls.proxy_of(site.look_up(*reference))


def _look_up_here(cell_id: str) -> Any:
    return upcalls.proxy_of(site.cells[cell_id])


ledger = Ledger(_dump_variable, _load_with, site.resident_classes)
