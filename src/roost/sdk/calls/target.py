"""What a call is made to, and the key that names its submission."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from roost.sdk.definitions import Defined


class Target(NamedTuple):
    function: str
    # None for whichever version is current.
    version: str | None
    options: dict[str, Any]
    # The token may not send pickles, which could run any code in a worker.
    json_only: bool = False
    # Under `roost.inline()`, the function itself.
    inline: Defined | None = None
    # The caller's key for one call, and the digest of that call's arguments.
    once: tuple[str, str] | None = None
    # A method's instance or class, which goes before each call's arguments.
    bound: tuple[object, ...] = ()
    # For calls that may need code by value: is given what encodes their arguments, and adds that.
    ship: Callable[[Callable[[], Any]], Any] | None = None


def new_key() -> str:
    """Make a key that names a submission before the server answers, so Ctrl-C can cancel it."""
    return os.urandom(8).hex()
