"""What a worker measured of one call, in the form that it travels to the invoker."""

from __future__ import annotations

TYPE_CHECKING = False

USAGE_FIELDS = ("cpu_s", "cpu_wait_s", "io_bytes", "net_bytes", "peak_memory_bytes")

# The bits of `Reading.partial`: bit i says that USAGE_FIELDS[i] may fall short of the truth.
PARTIAL_CPU, PARTIAL_CPU_WAIT, PARTIAL_IO, PARTIAL_NET, PARTIAL_MEMORY = 1, 2, 4, 8, 16

# A reading is packed as plain numbers, which leaves no room for None.
UNKNOWN = -1

if TYPE_CHECKING:
    from typing import NamedTuple

    class Reading(NamedTuple):
        started_s: float  # on time.monotonic()
        run_s: float
        cpu_s: float
        cpu_wait_s: float
        io_bytes: int
        net_bytes: int
        peak_memory_bytes: int
        partial: int

    class Seen(NamedTuple):
        """What an invoker has seen of a running call, which its worker cannot see at the end."""

        # Of its child processes: the time on a CPU, and waiting for one.
        ran_s: float
        wait_s: float
        # Of those and the worker: the mean number of threads that wanted a CPU, and the most
        # memory at once.
        ready_threads: float
        peak_bytes: int

else:
    # Importing `typing` would add milliseconds to every cold start.
    from collections import namedtuple

    Reading = namedtuple("Reading", ("started_s", "run_s", *USAGE_FIELDS, "partial"))
    Seen = namedtuple("Seen", ("ran_s", "wait_s", "ready_threads", "peak_bytes"))
