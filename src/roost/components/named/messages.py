"""What passes on a link to a named component: a method with its arguments, and a tagged reply."""

from collections.abc import Callable
from typing import Any

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MAX_PICKLE_BYTES, over_limit
from roost.wire import values

# A reply's first byte. A call that was not run may be sent again.
RETURNED, RAISED, NOT_RUN = b"v", b"e", b"n"

# In place of a method's name. None is an identifier.
GET, SET, DELETE = ".get", ".set", ".delete"
ATTRIBUTE_CALLS: dict[str, Callable[..., Any]] = {GET: getattr, SET: setattr, DELETE: delattr}


def dumps(value: object, what: str) -> bytes:
    try:
        data = values.dumps(value)
    except Exception as error:
        raise InvalidInput(f"{what} cannot be sent: {error}") from None
    if len(data) > MAX_PICKLE_BYTES:
        raise TooLarge(over_limit(f"{what} would take", len(data)))
    return data
