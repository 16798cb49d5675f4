"""Finds what an unreadable message was about, so that nothing waits for it for ever."""

import msgspec

from roost.bus.messages import Loaded, Progress
from roost.model.calls import Failure


class _Code(msgspec.Struct):
    version: str


class _Subject(msgspec.Struct):
    type: str
    worker: int = 0
    version: str = ""
    code: _Code | None = None


def failure_notice(node: str, data: bytes, failure: Failure) -> Progress | Loaded | None:
    """A message that fails the unreadable one's calls or import, or None if it had neither."""
    try:
        subject = msgspec.msgpack.decode(data, type=_Subject)
    except msgspec.MsgspecError:
        return None
    if subject.type in ("Dispatch", "Progress"):
        return Progress(node, subject.worker, worker_gone=True, failure=failure, aborted=failure)
    if subject.type in ("Load", "Loaded"):
        return Loaded(subject.code.version if subject.code else subject.version, failure=failure)
    return None
