"""Values that are written without a copy, and whose arrays are read where they lie.

Version 2 of the envelope is `HEADER`, a count, that many lengths and then that many sections, each
at a multiple of 64 bytes. The first is a value of version 1, and the others are the buffers that
its pickle leaves out (PEP 574). A value without large buffers is written in version 1.
"""

from __future__ import annotations

import mmap
import os
import pickle
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from roost.model.limits import INLINE_RESULT_BYTES, KB, MB
from roost.wire import array_reducers, values

HEADER = b"RST\x02"
# A smaller array is copied, so that keeping it does not keep the whole value in memory.
OUT_OF_BAND_BYTES = 256 * KB
SLICE_BYTES = 4 * MB

_ALIGNMENT = 64
_COUNT = struct.Struct("<I")
# The same on every architecture that Python's wheels are built for.
_MAP_FIXED = 0x10


class Chunks:
    """An encoded value in pieces. They are the value's own memory, and change if it does."""

    def __init__(self) -> None:
        self._pieces: list[memoryview] = []
        self._size_bytes = 0

    def __len__(self) -> int:
        return self._size_bytes

    def __bytes__(self) -> bytes:
        return b"".join(self._pieces)

    def __iter__(self) -> Iterator[memoryview]:
        for piece in self._pieces:
            for start in range(0, len(piece), SLICE_BYTES):
                yield piece[start : start + SLICE_BYTES]

    def write(self, data: Any) -> None:
        self._pieces.append(piece := pickle.PickleBuffer(data).raw())
        self._size_bytes += len(piece)

    def detach(self) -> None:
        """Copy what may change, so that the value can be used before these have been sent."""
        self._pieces = [
            piece if type(piece.obj) is bytes else memoryview(bytes(piece))
            for piece in self._pieces
        ]


class _Pickler(values.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return array_reducers.reduce(value, OUT_OF_BAND_BYTES) or super().reducer_override(value)


def dumps(value: object, on_object: Callable[[object], None] | None = None) -> Chunks:
    """Encode a value of any size. `on_object` is called with each object that is pickled."""
    stream = Chunks()
    buffers: list[memoryview] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if len(raw := buffer.raw()) >= OUT_OF_BAND_BYTES:
            buffers.append(raw)
        return len(raw) < OUT_OF_BAND_BYTES

    stream.write(values.HEADER)
    pickler = _Pickler(stream, 5, buffer_callback=is_in_band)
    if on_object is not None:
        pickler.persistent_id = on_object  # type: ignore[method-assign]
    pickler.dump(value)
    stream.write(values.STAMP)
    if not buffers:
        return stream
    lengths, whole = [len(stream), *map(len, buffers)], Chunks()
    whole.write(HEADER + _COUNT.pack(len(lengths)) + struct.pack(f"<{len(lengths)}Q", *lengths))
    sections: list[Iterable[memoryview]] = [stream, *([buffer] for buffer in buffers)]
    for section in sections:
        whole.write(bytes(-len(whole) % _ALIGNMENT))
        for piece in section:
            whole.write(piece)
    return whole


def loads(data: values.Buffer) -> Any:
    """Decode a value of either version. Its arrays share `data`, if that can be written to."""
    if data[: len(HEADER)] != HEADER:
        return values.loads(data)
    view = memoryview(data)
    if view.readonly:
        view = memoryview(bytearray(view))
    (count,) = _COUNT.unpack_from(view, len(HEADER))
    lengths = struct.Struct(f"<{count}Q")
    start = len(HEADER) + _COUNT.size
    end, sections = start + lengths.size, []
    for length in lengths.unpack_from(view, start):
        start = end + -end % _ALIGNMENT
        sections.append(view[start : (end := start + length)])
    if end != len(view):
        raise pickle.UnpicklingError(f"the value has {len(view):,} bytes, and should have {end:,}")
    return values.loads(sections[0], sections[1:])


def read(path: bytes) -> bytes | memoryview:
    """A file's content. A large one is mapped copy-on-write, so its readers share its memory."""
    with open(path, "rb") as file:
        size_bytes = os.fstat(file.fileno()).st_size
        return file.read() if size_bytes <= INLINE_RESULT_BYTES else _map(file.fileno(), size_bytes)


def _map(fd: int, size_bytes: int) -> memoryview:
    # `mmap` keeps a descriptor for each file, and a function may keep thousands of arguments. So
    # it only owns the addresses, and the file is laid over them.
    import ctypes

    region = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(region))
    map_at = ctypes.CDLL(None, use_errno=True).mmap
    map_at.restype = ctypes.c_void_p
    map_at.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    if map_at(address, size_bytes, access, flags, fd, 0) != address:
        raise MemoryError(
            f"{size_bytes:,} bytes cannot be mapped: {os.strerror(ctypes.get_errno())}"
        )
    return memoryview(region)
