"""A finished call as the caller meets it: a value to return or an exception to raise."""

import json
import re
import sys
from typing import Any, NamedTuple, NoReturn

from roost.model.errors import Cancelled, RemoteError
from roost.sdk.context import context
from roost.sdk.transport import request
from roost.wire import large_values, values
from roost.wire.exceptions import name_of, text_of

# Raised in the caller, these would end its program or its loop without a word.
_NOT_RERAISED = (StopIteration, StopAsyncIteration)
_ERROR_FIELDS = ("kind", "type", "message", "traceback")


class RemoteTraceback(Exception):
    """The last cause of a remote exception, so that Python prints the remote frames above it."""


def raise_remote(error: BaseException, trace: str | None) -> NoReturn:
    """Raise an exception from another process with its own causes and context, and a traceback."""
    if trace:
        _add_traceback(error, trace)
    own = error.__context__
    try:
        raise error
    finally:
        if own is not None and error.__context__ is not own:
            # Raising has put there what the caller is handling, which a local call puts last.
            handled = error.__context__
            set_link(error, "__context__", own)
            chain = _chain(error, "__context__")
            if chain[-1].__context__ is None and all(each is not handled for each in chain):
                set_link(chain[-1], "__context__", handled)
        # Or this frame and the exception would keep each other, and the caller's frames, alive.
        del error


def _add_traceback(error: BaseException, trace: str) -> None:
    # That of a nested call gives way, since the new one has its text.
    chain = [each for each in _chain(error, "__cause__") if type(each) is not RemoteTraceback]
    last = chain[-1] if chain else error
    if last.__cause__ is None or type(last.__cause__) is RemoteTraceback:
        suppressed = last.__suppress_context__
        set_link(last, "__cause__", RemoteTraceback(trace.rstrip()))
        set_link(last, "__suppress_context__", suppressed)
    else:
        # Its causes form a circle.
        vars(error).setdefault("__notes__", []).append(trace.rstrip())


def _chain(error: BaseException, link: str) -> list[BaseException]:
    found = {id(error): error}
    while (error := getattr(error, link)) is not None and id(error) not in found:
        found[id(error)] = error
    return list(found.values())


def set_link(error: BaseException, name: str, value: object) -> None:
    # Not by assignment, which a frozen dataclass refuses.
    vars(BaseException)[name].__set__(error, value)


class Outcome(NamedTuple):
    id: str
    status: str
    error: dict[str, Any] | None
    encoding: str | None
    # None for a large value, which is fetched only when it is needed.
    data: bytes | None
    # What a call under `roost.inline()` raised.
    raised: BaseException | None = None

    def result(self) -> Any:
        if self.status != "succeeded":
            trace = self.error["traceback"] if self.error else None
            raise_remote(self._exception(), trace and f"in call {self.id}\n{_with_source(trace)}")
        data = self._fetch()
        try:
            return self._decode(data)
        except Exception as error:
            raise RemoteError(
                f"call {self.id} succeeded, but its result cannot be loaded here: {error!r}",
                kind="bad_result",
            ) from error

    def _fetch(self) -> bytes:
        if self.data is not None:
            return self.data
        return request("GET", f"/v1/calls/{self.id}/result", patient=True)

    def _decode(self, data: bytes) -> object:
        if self.encoding == "pickle":
            return large_values.loads(data)
        return json.loads(data) if self.encoding == "json" else data

    def _exception(self) -> Exception:
        found: object
        if self.raised is not None:
            found, kind, trace = self.raised, "exception", None
            name, message = name_of(type(self.raised)), text_of(self.raised)
        elif self.error is None:
            return Cancelled(f"call {self.id} was cancelled")
        else:
            kind, name, message, trace = map(self.error.get, _ERROR_FIELDS)  # type: ignore[assignment]
            try:
                found = self._original(name, message) if kind == "exception" else None
            except values.OtherPython as failure:
                found, message = None, f"{message} ({failure})"
            except Exception:
                found = None
        if isinstance(found, RemoteError) and found.type == name:
            # It stands in for an exception whose class is unknown here.
            found.traceback = trace
        if isinstance(found, Exception) and not isinstance(found, _NOT_RERAISED):
            return found
        exception = RemoteError(f"{name}: {message}" if name else message, kind, name, trace)
        if isinstance(found, BaseException):
            exception.__cause__ = found
        return exception

    def _original(self, name: str | None, message: str) -> object:
        return values.loads_raised(self.data) if self.data else _rebuild(name or "", message)


def _with_source(trace: str) -> str:
    """Add the lines of code that was sent by value, of which its worker may have no file."""
    if not context.is_script:
        return trace
    import linecache

    from roost.wire.code.rules import sent_files

    def add(frame: re.Match[str]) -> str:
        line = linecache.getline(frame[2], int(frame[3])) if frame[2] in sent_files else ""
        return f"{frame[0]}{frame[1]}  {line.strip()}\n" if line else frame[0]

    return re.sub(r'(?m)^([ |]+)File "(.+)", line (\d+), in .+\n(?!\1  )', add, trace)


def _rebuild(name: str, message: str) -> Exception | None:
    """An exception that came without its pickle, from its type's name, if that is loaded here."""
    module, _, attribute = name.rpartition(".")
    kind = getattr(sys.modules[module or "builtins"], attribute)
    if not issubclass(kind, Exception):
        return None
    exception: Exception = kind.__new__(kind)
    exception.args = (message,)
    # One whose text needs attributes that it now lacks raises here, and is not used.
    return exception if message in str(exception) or message in repr(exception) else None
