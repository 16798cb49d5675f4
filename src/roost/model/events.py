"""Entries of a server's or a node's log. Each has a name and fields, which programs can rely on."""

import logging
from functools import partial

_log = logging.getLogger("roost")


def emit(
    level: int, event: str, message: str = "", /, *, trace: bool = False, **fields: object
) -> None:
    """Log an event. With `trace`, the exception that is being handled goes with it."""
    _log.log(level, "%s", message, exc_info=trace, extra={"event": event, "fields": fields})


debug = partial(emit, logging.DEBUG)
info = partial(emit, logging.INFO)
warning = partial(emit, logging.WARNING)
error = partial(emit, logging.ERROR)
