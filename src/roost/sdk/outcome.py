"""A finished call as the caller meets it: a value to return or an exception to raise."""

import json
import sys
from typing import Any, NamedTuple

from roost.model.errors import Cancelled, RemoteError
from roost.sdk.transport import request
from roost.wire import values

# Raised in the caller, these would end its program or its loop without a word.
_NOT_RERAISED = (StopIteration, StopAsyncIteration)


class RemoteTraceback(Exception):
    """The cause of a remote exception, so that Python prints the remote frames above it."""


class Outcome(NamedTuple):
    id: str
    status: str
    error: dict[str, Any] | None
    encoding: str | None
    # None for a large value, which is fetched only when it is needed.
    data: bytes | None
    # What a call under `roost.inline()` raised.
    raised: Exception | None = None

    def result(self) -> Any:
        if self.status != "succeeded":
            raise self.raised or self._exception()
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
            return values.loads(data)
        return json.loads(data) if self.encoding == "json" else data

    def _exception(self) -> Exception:
        if self.error is None:
            return Cancelled(f"call {self.id} was cancelled")
        kind, name, message = self.error["kind"], self.error["type"], self.error["message"]
        try:
            exception = self._original(name, message) if kind == "exception" else None
        except values.OtherPython as failure:
            exception, message = None, f"{message} ({failure})"
        except Exception:
            exception = None
        if exception is None:
            text = f"{name}: {message}" if name else message
            exception = RemoteError(text, kind, name, self.error["traceback"])
        if self.error["traceback"]:
            remote = RemoteTraceback(f"in call {self.id}\n{self.error['traceback'].rstrip()}")
            # Not by assignment, which a frozen dataclass refuses.
            object.__setattr__(exception, "__cause__", remote)
        return exception

    def _original(self, name: str | None, message: str) -> Exception | None:
        found = values.loads(self.data) if self.data else _rebuild(name or "", message)
        if isinstance(found, Exception) and not isinstance(found, _NOT_RERAISED):
            return found
        return None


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
