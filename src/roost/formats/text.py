"""A user's file: opening it, and its text in UTF-8 or with the byte order mark of another UTF."""

import codecs
import errno
import io
import os
import select
import stat
from pathlib import Path

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_TEXT_BYTES = MB
# The shell may start a named pipe's writer a moment after its reader.
PIPE_WAIT_S = 2.0

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def open_input(path: Path | str) -> io.BufferedReader:
    """A pipe is read for as long as it has a writer, but one that gets none is an OSError."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    os.set_blocking(file.fileno(), True)
    if stat.S_ISFIFO(os.fstat(file.fileno()).st_mode):
        poller = select.poll()
        poller.register(file, select.POLLIN)
        # Reading waits for a slow writer, and ends at once without one.
        if not poller.poll(1000 * PIPE_WAIT_S) and not file.peek(1):
            file.close()
            raise OSError(errno.ENXIO, "Nothing writes to this pipe", str(path))
    return file


def marked_encoding(data: bytes) -> str | None:
    """The one that a byte order mark names, unless that is UTF-8."""
    return next((name for mark, name in _MARKS if data.startswith(mark)), None)


def decode_text(data: bytes) -> str:
    """With plain newlines. Raises UnicodeError."""
    text = data.decode(marked_encoding(data) or "utf-8-sig")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_saved(data: bytes) -> str:
    """What is no UTF is taken for Windows-1252. DOS tools end a file with Ctrl-Z."""
    try:
        text = decode_text(data)
    except UnicodeError:
        text = decode_text(data.decode("cp1252", errors="replace").encode())
    return text.rstrip("\x1a")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """For files of settings, in which text that is not UTF-8 is at worst a comment's."""
    with open_input(path) as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise TooLarge(f"{path.name} is over the limit of {max_bytes // MB} MB")
    if "\0" in (text := decode_saved(data)):
        raise InvalidInput(f"{path.name} is not text; save it as UTF-8")
    return text
