"""The exceptions that Roost raises. `roost` exports the ones that programs catch."""


class RoostError(Exception):
    """The base of Roost's own errors."""


class InvalidInput(RoostError, ValueError):
    """A value, name or file that Roost cannot accept. Nothing was run."""


class TooLarge(InvalidInput):
    """An input past its stated limit."""


class NotFound(RoostError, LookupError):
    """No such app, function or call."""


class Unauthorized(RoostError):
    """The token is missing or wrong."""


class Forbidden(Unauthorized):
    """The token is valid, but not for this."""


class Busy(RoostError):
    """A queue is full. The SDK waits and tries again by itself."""


class SloRefused(RoostError):
    """The job cannot meet its SLO and its function has `refuse_late=True`, so none of it was run.

    `would_fit` is an SLO that would have been accepted, or None.
    """

    def __init__(self, message: str, would_fit: str | None = None) -> None:
        super().__init__(message)
        self.would_fit = would_fit


class Unavailable(RoostError):
    """The server cannot be reached, is stopping, or cannot store anything."""


class Stopping(Unavailable):
    """The server is stopping. The request had no effect, and can be sent to the next server."""

    def __init__(self, message: str = "the server is stopping") -> None:
        super().__init__(message)


class StoreFull(Unavailable):
    """The namespace's part of the store is full of what cannot be deleted. Nothing was run."""


class DiskFull(Unavailable):
    """A value does not fit this machine's disk."""


class Deposed(Unavailable):
    """Another controller has taken the store over, so this one can no longer write."""


class LoadFailed(RoostError):
    """An app could not be built, imported or set up. The message holds the traceback."""


class Cancelled(RoostError):
    """The call was cancelled before it finished."""


class RemoteError(RoostError):
    """A call failed in a way that cannot be raised as the function's own exception.

    `type` and `traceback` describe the remote exception, if there was one. `kind` is one of:

    - `exception`: its type cannot be imported here, or it is one that would end your own program or
      loop (`SystemExit`, `KeyboardInterrupt` or `StopIteration`).
    - `timeout`: the call ran past `timeout_s`.
    - `memory`: it passed `memory_mb`, outgrew its node, or raised `MemoryError`.
    - `crash`: its worker died, as by a segmentation fault or `os._exit`.
    - `node_lost`: it was running when its node or the server stopped.
    - `bad_arguments`: its JSON arguments do not fit the function.
    - `bad_result`: its result is too large, or cannot be encoded for its caller. For a web app, it
      sent no whole reply, or a status of 500 or above.
    - `input`: it never ran, because a `Ref` among its arguments had no value.
    """

    def __init__(
        self,
        message: str,
        kind: str = "exception",
        type: str | None = None,
        traceback: str | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.type = type
        self.traceback = traceback


# How the server's refusals travel over HTTP.
ERRORS_BY_STATUS: dict[int, type[RoostError]] = {
    400: InvalidInput,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Cancelled,
    412: SloRefused,
    413: TooLarge,
    422: LoadFailed,
    429: Busy,
    503: Unavailable,
    507: StoreFull,
}


def not_callable(name: str, *, is_web: bool) -> InvalidInput:
    """The refusal of an ordinary call of a generator or of a web app."""
    if is_web:
        return InvalidInput(
            f"{name} is a web app; send requests to its URL, which `roost apps` shows"
        )
    return InvalidInput(
        f"{name} is a generator, so its items need a reader: use .stream(), .stream_async(), "
        "`roost call` or its /invoke route"
    )
