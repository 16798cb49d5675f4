"""A function's `retry_on`: which of its exceptions are worth another attempt."""

from roost.model.errors import InvalidInput

RetryOn = tuple[type[BaseException], ...]

MAX_RETRY_ON = 100


def check_retry_on(given: object) -> RetryOn | None:
    if given is None:
        return None
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InvalidInput(
            "retry_on must be an exception class or a tuple of them, such as "
            f"(ConnectionError, TimeoutError), not {given!r:.60}"
        )
    if len(kinds) > MAX_RETRY_ON:
        raise InvalidInput(f"retry_on can have {MAX_RETRY_ON} classes, and no more")
    return kinds


def is_retried(error: BaseException, retry_on: RetryOn | None) -> bool:
    """Whether an error is worth another attempt. A group is if all its members are."""
    if retry_on is None or isinstance(error, retry_on):
        return True
    return isinstance(error, BaseExceptionGroup) and all(
        is_retried(member, retry_on) for member in error.exceptions
    )
