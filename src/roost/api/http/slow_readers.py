"""What /healthz and /metrics say of clients that do not read their replies.

The HTTP server keeps it up to date. Like the log, it belongs to the whole process.
"""

from dataclasses import dataclass


@dataclass
class SlowReaders:
    # Clients that took nothing between the server's last two looks.
    stalled: int = 0
    dropped: int = 0
    # Of replies that wait for their clients, in memory and on disk.
    unsent_bytes: int = 0


slow_readers = SlowReaders()
