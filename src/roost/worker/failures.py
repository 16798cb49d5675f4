"""An exception as it leaves a worker, described for everyone."""

from __future__ import annotations

import json

from roost.model.limits import MAX_ERROR_CHARS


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


def _clip(text: str) -> str:
    if len(text) > MAX_ERROR_CHARS:
        half = MAX_ERROR_CHARS // 2
        text = f"{text[:half]}\n[roost: {len(text) - 2 * half:,} characters cut]\n{text[-half:]}"
    # A file name that is not UTF-8 leaves lone surrogates, which JSON cannot carry.
    return text.encode(errors="backslashreplace").decode()
