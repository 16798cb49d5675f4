"""An exception as it leaves a worker, described for everyone."""

from __future__ import annotations

import json
import os
from pickle import UnpicklingError
from typing import Any

from roost.model.errors import RoostError
from roost.model.internal_errors import PACKAGE_FOLDER, describe_internal_error, frames_of
from roost.model.limits import MAX_ERROR_CHARS, MAX_VIEW_CHARS
from roost.model.settings.retry_on import is_retried
from roost.wire import values
from roost.wire.exceptions import clipped, name_of, text_of

_OWN_FOLDERS = tuple(f"{PACKAGE_FOLDER}{name}/" for name in ("worker", "wire", "model"))
_ACTIONS_FOLDER = f"{PACKAGE_FOLDER}worker/actions/"
# What is raised in these with no frame of the app's is still the app's: arguments that do not fit
# its function, a pickle of a class that it lacks, a function that it did not define.
_ACTING_FOR_THE_APP = {"_call", "_run_task", "_awaited", "set_up", "_find_function"}
_UNPICKLING = {"_unpickle", "loads_plain"}
_NEVER_INTERNAL = (RoostError, OSError, MemoryError, UnpicklingError)
# Shorter ones are not masked.
_MIN_SECRET_CHARS = 4


def describe(
    kind: str,
    message: str,
    name: str | None = None,
    trace: str | None = None,
    is_retryable: bool = True,
) -> bytes:
    """The fields of a `Failure`, as JSON."""
    fields = (kind, _clip(message), name and _clip(name), trace and _clip(trace))
    return json.dumps(fields if is_retryable else (*fields, False), ensure_ascii=False).encode()


def amended(note: bytes, *, arguments: str | None = None, is_from_loading: bool = False) -> bytes:
    """A failure's description with the fields that `describe` leaves out."""
    fields = [*json.loads(note), True][:5]
    shown = arguments and _clip(arguments)[:MAX_VIEW_CHARS]
    return json.dumps([*fields, shown, is_from_loading], ensure_ascii=False).encode()


def encode_exception(
    error: BaseException, config: dict[str, Any], *, pickled: bool
) -> tuple[bytes, bytes]:
    """What a call raised: the exception itself if its caller takes pickles, and its description."""
    is_retryable = is_retried(error, config.get("retry_on"))
    note = describe_exception(error, config["root"], config["origin"], is_retryable=is_retryable)
    # The invoker would drop a whole pickle that holds a secret, where here only a part is lost.
    given = dict(config["secrets"]).values()
    secrets = [os.fsencode(each) for each in given if len(each) >= _MIN_SECRET_CHARS]
    return values.dumps_raised(error, secrets) if pickled else b"", note


def describe_exception(
    error: BaseException, root: str, origin: str | None, *, is_retryable: bool = True
) -> bytes:
    """Describe an exception of the app's, or of Roost's own, as the JSON of a `Failure`."""
    if _is_internal(error):
        return describe_internal(error)
    trace = traceback_of(root, origin, error)
    message, name = text_of(error), name_of(type(error))
    if isinstance(error, MemoryError):
        return describe("memory", message, name, trace)
    return describe("exception", message, name, trace, is_retryable)


def traceback_of(root: str, origin: str | None, error: BaseException) -> str:
    """Format a traceback, with the paths under `root`, the unpacked app, shown under `origin`."""
    from roost.sdk.tracebacks import format_traceback

    return format_traceback(error).replace(f"{root}/", f"{origin}/" if origin else "")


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
    if not isinstance(error, Exception) or isinstance(error, _NEVER_INTERNAL):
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
    text = clipped(text, MAX_ERROR_CHARS)
    # A file name that is not UTF-8 leaves lone surrogates, which JSON cannot carry.
    return text.encode(errors="backslashreplace").decode()
