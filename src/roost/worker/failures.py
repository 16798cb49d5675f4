"""An exception as it leaves a worker, described for everyone."""

from __future__ import annotations

import json

from roost.model.errors import RoostError
from roost.model.internal_errors import PACKAGE_FOLDER, describe_internal_error, frames_of
from roost.model.limits import MAX_ERROR_CHARS

_OWN_FOLDERS = tuple(f"{PACKAGE_FOLDER}{name}/" for name in ("worker", "wire", "model"))
_ACTIONS_FOLDER = f"{PACKAGE_FOLDER}worker/actions/"
# What is raised in these with no frame of the app's is still the app's: arguments that do not fit
# its function, a pickle of a class that it lacks, a function that it did not define.
_ACTING_FOR_THE_APP = {"_call", "_run_task", "set_up", "_find_function"}
_UNPICKLING = {"unpickle", "loads_plain"}


def describe(kind: str, message: str, name: str | None = None, trace: str | None = None) -> bytes:
    fields = (kind, _clip(message), name and _clip(name), trace and _clip(trace))
    return json.dumps(fields, ensure_ascii=False).encode()


def describe_exception(error: BaseException, root: str, origin: str | None) -> bytes:
    """`root` is where the app was unpacked; tracebacks name the user's own files instead."""
    from roost.sdk.tracebacks import format_traceback

    if _is_internal(error):
        return describe_internal(error)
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


def describe_internal(error: BaseException) -> bytes:
    """An error in Roost's own code, whose frames the traceback therefore keeps."""
    from traceback import format_exception

    message = describe_internal_error("worker", error)
    return describe("crash", message, None, "".join(format_exception(error)))


def passed_through(error: BaseException, folder: str) -> bool:
    """Whether any code in that folder is in an error's traceback."""
    return any(frame.f_code.co_filename.startswith(f"{folder}/") for frame, _ in frames_of(error))


def _is_internal(error: BaseException) -> bool:
    """Whether an error from around the app's code is surely Roost's. In doubt it is the app's."""
    if not isinstance(error, Exception) or isinstance(error, RoostError | OSError | MemoryError):
        return False
    codes = [frame.f_code for frame, _ in frames_of(error)]
    return (
        bool(codes)
        and codes[-1].co_name not in _ACTING_FOR_THE_APP
        and all(
            code.co_filename.startswith(_OWN_FOLDERS)
            and not code.co_filename.startswith(_ACTIONS_FOLDER)
            and code.co_name not in _UNPICKLING
            for code in codes
        )
    )


def _clip(text: str) -> str:
    if len(text) > MAX_ERROR_CHARS:
        half = MAX_ERROR_CHARS // 2
        text = f"{text[:half]}\n[roost: {len(text) - 2 * half:,} characters cut]\n{text[-half:]}"
    # A file name that is not UTF-8 leaves lone surrogates, which JSON cannot carry.
    return text.encode(errors="backslashreplace").decode()
