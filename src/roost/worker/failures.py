"""An exception as it leaves a worker: a description for everyone, a pickle for SDK callers."""

from __future__ import annotations

import json

from roost.model.limits import INLINE_RESULT_BYTES, MAX_ERROR_CHARS
from roost.wire import values


def describe(kind: str, message: str, name: str | None = None, trace: str | None = None) -> bytes:
    fields = (kind, _clip(message), name and _clip(name), trace and _clip(trace))
    return json.dumps(fields, ensure_ascii=False).encode()


def describe_exception(error: BaseException, root: str, origin: str | None) -> bytes:
    """`root` is where the app was unpacked; tracebacks name the user's own files instead."""
    from roost.sdk.tracebacks import format_traceback

    trace = format_traceback(error).replace(f"{root}/", f"{origin}/" if origin else "")
    name = type(error).__qualname__
    if type(error).__module__ != "builtins":
        name = f"{type(error).__module__}.{name}"
    try:
        message = str(error)
    except Exception:
        message = "(its text could not be read)"
    return describe(
        "memory" if isinstance(error, MemoryError) else "exception", message, name, trace
    )


def pickle_exception(error: BaseException) -> bytes:
    """Empty if it cannot be pickled; the caller then has the description alone."""
    for form in (error, _WithoutInit(error)):
        try:
            data = values.dumps(form)
            if len(data) <= INLINE_RESULT_BYTES and str(values.loads(data)) == str(error):
                return data
        except Exception:
            continue
    return b""


class _WithoutInit:
    """Pickles an exception whose `__init__` takes other arguments than it passes to its base.

    Plain pickle calls such a class with the wrong arguments, which fails or garbles the message.
    """

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        return values.restore_exception, (type(self._error), self._error.args, vars(self._error))


def _clip(text: str) -> str:
    if len(text) > MAX_ERROR_CHARS:
        half = MAX_ERROR_CHARS // 2
        text = f"{text[:half]}\n[roost: {len(text) - 2 * half:,} characters cut]\n{text[-half:]}"
    # A file name that is not UTF-8 leaves lone surrogates, which JSON cannot carry.
    return text.encode(errors="backslashreplace").decode()
