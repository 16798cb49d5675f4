"""Opens a user's file, and turns its bytes into text."""

import errno
import io
import os
import select
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB

MAX_TEXT_BYTES = MB
# The shell may start a named pipe's writer a moment after its reader.
PIPE_WAIT_S = 2.0

# In order of preference. UTF-16 and UTF-32 are found only by their byte order marks.
UNICODE = ("utf_32", "utf_16", "utf_8")
ENCODINGS = (*UNICODE, "cp1252", "latin_1")


def open_input(path: Path | str) -> io.BufferedReader:
    """Open a file or a pipe. Raises OSError for a pipe that gets no writer."""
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


@contextmanager
def unreadable_reported(path: Path | str | None) -> Iterator[None]:
    """Turn a failure to read `path`, or a file within it, into bad input."""
    try:
        yield
    except OSError as error:
        raise InvalidInput(
            f"cannot read {str(error.filename or path)!r}: {error.strerror}"
        ) from None


def encoding_of(data: bytes, encodings: Sequence[str] = ENCODINGS) -> str:
    """Name the first of `encodings` that fits the data. Raises UnicodeError if none does."""
    # Imported late, since most commands read no file.
    from charset_normalizer import from_bytes

    # The library's scores are for prose. They would rank UTF-8 that is full of symbols last.
    matches = from_bytes(
        data, cp_isolation=list(encodings), threshold=float("inf"), preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError("the data is not text")
    name = min((match.encoding for match in matches), key=encodings.index)
    return name.replace("utf_8", "utf_8_sig")


def decode_text(data: bytes, encodings: Sequence[str] = UNICODE) -> str:
    """Decode text and make its line ends newlines. Raises UnicodeError."""
    return io.TextIOWrapper(io.BytesIO(data), encoding_of(data, encodings)).read()


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a small file of settings, such as a requirements.txt."""
    with open_input(path) as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise TooLarge(f"{path.name} is over the limit of {max_bytes // MB} MB")
    if "\0" in (text := decode_text(data, ENCODINGS)):
        raise InvalidInput(f"{path.name} is not text; save it as UTF-8")
    return text
