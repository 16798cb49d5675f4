"""The figures of a call's arguments from which its time and memory can be predicted.

The caller takes them, since it has the values, and writes them as one line between the pickle and
its stamp. Pickle ignores what follows its end, so they are optional to readers and writers alike.
A feature's name is its argument's place or keyword, and then one of the marks below.
"""

from __future__ import annotations

from contextlib import suppress

from roost.model.calls import Payload
from roost.wire import inputs
from roost.wire.values import CODE_HEADER, HEADER, STAMP

NUMBER, FILE_BYTES = "#", "@"
# The size of all arguments, with the values that they refer to. It needs no line.
TOTAL_BYTES = "bytes"

MAX_FEATURES = 8
MAX_VALUE = 1e18
_MAX_LINE_BYTES = 1024
_ENDING = b"\n" + STAMP


def attach(data: bytes, words: list[str]) -> bytes:
    """A pickled value with features, each given as NAME=VALUE."""
    return b"%b\n%b%b" % (data[: -len(STAMP)], " ".join(words).encode(), _ENDING)


def read(arguments: Payload) -> dict[str, float]:
    """The features of a call. Whatever a client has got wrong is left out."""
    found: dict[str, float] = {}
    data = arguments.data if arguments.encoding == "pickle" else b""
    if data.startswith(inputs.HEADER):
        data = _unbundled(data)
    # The stamp is that of the caller's Python.
    if data.startswith((HEADER, CODE_HEADER)) and data[-len(_ENDING) :].startswith(b"\n"):
        line = data[-_MAX_LINE_BYTES : -len(_ENDING)].rpartition(b"\n")[2]
        for word in line.split()[:MAX_FEATURES]:
            name, _, text = word.partition(b"=")
            with suppress(ValueError):
                if 0 <= (value := float(text)) <= MAX_VALUE:
                    found[name.decode("ascii")] = round(value, 9)
    # Last, so that it loses a tie: a larger number has a longer pickle too.
    found[TOTAL_BYTES] = arguments.size_bytes + sum(part.size_bytes for part in arguments.parts)
    return found


def _unbundled(data: bytes) -> bytes:
    # A call is bundled once for the inputs that are stored, and again for those that come later.
    for _ in range(3):
        if data.startswith(inputs.HEADER):
            try:
                data = inputs.unpack(data)[0].data
            except Exception:
                return b""
    return data


def describe(name: str) -> str:
    """A feature in words."""
    if name == TOTAL_BYTES:
        return "the size of its arguments"
    first, *inner = name[:-1].split(".")
    place = f"args[{first}]" if first.isdecimal() else first
    place += "".join(f"[{each}]" if each.isdecimal() else f"[{each!r}]" for each in inner)
    return f"the size of the files that {place} names" if name.endswith(FILE_BYTES) else place
