"""Files in memory, for secrets that are too large for a message and belong on no disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from roost.host.libc import memory_file


@contextmanager
def file_in_memory(name: str, data: bytes) -> Iterator[int]:
    """The descriptor of a new file with these bytes, for sending to another process."""
    with open(memory_file(name, len(data)), "r+b") as file:
        file.write(data)
        file.seek(0)
        yield file.fileno()
