"""The traffic on the devices by which this machine reaches the world."""

from contextlib import suppress
from pathlib import Path

_NET = Path("/proc/thread-self/net")


def uplink_bytes() -> tuple[int, int]:
    """The bytes sent and received by the devices of IPv4's default routes."""
    sent = received = 0
    with suppress(OSError):
        routes = (line.split() for line in (_NET / "route").read_text().splitlines()[1:])
        devices = {row[0] for row in routes if row[1] == row[7] == "00000000"}
        for line in (_NET / "dev").read_text().splitlines()[2:]:
            name, _, counters = line.rpartition(":")
            if name.strip() in devices:
                columns = counters.split()
                sent, received = sent + int(columns[8]), received + int(columns[0])
    return sent, received
