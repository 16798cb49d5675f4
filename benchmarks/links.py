"""A data server behind one emulated link a node.

The nodes of a benchmark are slices of one machine and really share its network, where no choice of
node could matter. Here the bytes are real, and each node's downloads share a fixed rate.
"""

import asyncio
import time
from collections import defaultdict

CHUNK_BYTES = 256 * 1024


class Links:
    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._free_at_s: dict[bytes, float] = defaultdict(float)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        node, size = (await reader.readline()).split()
        left_bytes = int(size)
        due_s = time.monotonic()
        while left_bytes:
            chunk_bytes = min(left_bytes, CHUNK_BYTES)
            # From when the last chunk was due, so that a late wake-up does not slow the link.
            due_s = max(due_s, self._free_at_s[node]) + chunk_bytes / self._bytes_per_s
            self._free_at_s[node] = due_s
            await asyncio.sleep(due_s - time.monotonic())
            writer.write(bytes(chunk_bytes))
            await writer.drain()
            left_bytes -= chunk_bytes
        writer.close()
