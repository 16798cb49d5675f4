"""Traffic control: reading devices' queues, and limiting all of a container's traffic.

pyroute2 takes half a second to import, so import this late.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError

from roost.host.libc import enter_network

_ROOT, _INGRESS = 0xFFFFFFFF, 0xFFFF0000
_OUR_HANDLE = 0x10000
_ALL_PROTOCOLS = 3
_MIRROR = "roost-in"
# The most that a tbf's 32 bits hold.
MOST_BYTES_PER_S = 4e9
LEAST_BYTES_PER_S = 8000.0
# A queued packet of 64 KB would never leave a bucket that had since become smaller than that.
BURST_S, LEAST_BURST_BYTES = 0.005, 72_000
QUEUE_S, LEAST_QUEUE_BYTES = 0.02, 300_000


class Queue(NamedTuple):
    """A device's root qdisc. All but the backlog are counted from its creation."""

    kind: str
    sent_bytes: int
    backlog_bytes: int
    drops: int


NO_QUEUE = Queue("noqueue", 0, 0, 0)


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except NetlinkError as error:
        raise OSError(error.code, os.strerror(error.code)) from None


def read_queues(netlink: Any) -> dict[int, Queue]:
    """Read each device's root queue, by the device's index."""
    queues = {}
    with _as_os_error():
        for qdisc in list(netlink.get_qdiscs()):
            if qdisc["parent"] == _ROOT and (stats := qdisc.get_attr("TCA_STATS")):
                counts = stats["bytes"], stats["backlog"], stats["drop"]
                queues[qdisc["index"]] = Queue(qdisc.get_attr("TCA_KIND"), *counts)
    return queues


class Shaper:
    """A token bucket on the way out of another network namespace, and one on the way in.

    All that it makes is inside that namespace, and ends with it. Methods block, raise OSError, and
    must all be called on one thread, which visits the namespace.
    """

    def __init__(self, namespace: str) -> None:
        """`namespace` is a file such as /proc/PID/ns/net. It needs CAP_SYS_ADMIN and NET_ADMIN."""
        # Why what arrives is not limited, if it is not.
        self.inward_obstacle: str | None = None
        # That which sends, and then that through which arrivals are passed.
        self._devices: list[int] = []
        self._netlink: Any = None
        self._namespace = os.open(namespace, os.O_RDONLY)
        try:
            if os.path.samestat(os.fstat(self._namespace), os.stat("/proc/thread-self/ns/net")):
                raise OSError("it has no network of its own")
            with self._inside():
                self._netlink = IPRoute()
                self._install()
        except OSError:
            self.close()
            raise

    def queues(self) -> list[Queue]:
        """The outward queue, and then the inward one if that direction is limited."""
        with self._inside():
            queues = read_queues(self._netlink)
        return [queues.get(device, NO_QUEUE) for device in self._devices]

    def limit(self, direction: int, bytes_per_s: float) -> None:
        """Limit the rate of one direction, which is given as a position in `queues`."""
        with self._inside():
            self._limit(self._devices[direction], bytes_per_s)

    def close(self) -> None:
        """Lift the limits, and release the namespace."""
        if self._netlink is not None:
            with suppress(OSError), self._inside():
                for device in self._devices[:1]:
                    self._netlink.tc("del", index=device, handle=_OUR_HANDLE, parent=_ROOT)
                    self._remove_mirror()
            self._netlink.close()
        os.close(self._namespace)

    def _install(self) -> None:
        links = [each for each in self._netlink.get_links() if each.get_attr("IFLA_LINK")]
        if len(links) != 1:
            raise OSError(f"it has {len(links)} links to other networks, not one")
        self._limit(device := links[0]["index"], MOST_BYTES_PER_S)
        self._devices = [device]
        try:
            with _as_os_error():
                self._install_mirror()
        except OSError as error:
            self.inward_obstacle = f"the kernel lacks ifb, u32 or mirred ({error.strerror})"
            self._remove_mirror()

    def _install_mirror(self) -> None:
        """Redirect arriving packets through an ifb device, since Linux queues only what leaves."""
        netlink, device = self._netlink, self._devices[0]
        netlink.link("add", ifname=_MIRROR, kind="ifb")
        (mirror,) = netlink.link_lookup(ifname=_MIRROR)
        netlink.link("set", index=mirror, state="up")
        self._limit(mirror, MOST_BYTES_PER_S)
        netlink.tc("add", "ingress", device, _INGRESS)
        action = {"kind": "mirred", "direction": "egress", "action": "redirect", "ifindex": mirror}
        netlink.tc(
            "add-filter", "u32", device, parent=_INGRESS, protocol=_ALL_PROTOCOLS, prio=1,
            keys=["0x0/0x0+0"], target=_OUR_HANDLE, action=action,
        )  # fmt: skip
        self._devices.append(mirror)

    def _remove_mirror(self) -> None:
        with suppress(NetlinkError):
            self._netlink.tc("del", "ingress", self._devices[0], _INGRESS)
        for mirror in self._netlink.link_lookup(ifname=_MIRROR):
            self._netlink.link("del", index=mirror)

    def _limit(self, device: int, bytes_per_s: float) -> None:
        rate = int(min(max(bytes_per_s, LEAST_BYTES_PER_S), MOST_BYTES_PER_S))
        burst_bytes = max(int(rate * BURST_S), LEAST_BURST_BYTES)
        limit_bytes = max(int(rate * QUEUE_S), LEAST_QUEUE_BYTES)
        self._netlink.tc(
            "replace", "tbf", device, _OUR_HANDLE, rate=rate, burst=burst_bytes, limit=limit_bytes
        )

    @contextmanager
    def _inside(self) -> Iterator[None]:
        """Enter the namespace. Every netlink call needs this, as pyroute2 may open a socket."""
        with open("/proc/thread-self/ns/net") as outside, _as_os_error():
            enter_network(self._namespace)
            try:
                yield
            finally:
                enter_network(outside.fileno())
