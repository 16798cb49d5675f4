"""Large values in a cluster, whose machines are network namespaces around one router."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from contenders import Contender, roost_arrays
from network_rig import PAYLOAD, ROOST, Machine, Network
from values_machine import STAGE_MB
from values_rounds import Figures, Settings, column, print_alone, print_paired, take_turns

# 1 Gbit/s of Ethernet frames, each way.
LINK_BYTES_PER_S = 125e6 * PAYLOAD
LARGE_MB = 4000
# The maker's, the blob store's and the reader's, and one to spare.
LARGE_COPIES_ON_DISK = 4
# Heartbeats stay far below this, and any transfer of an array goes far above it.
QUIET_BYTES = 200_000
QUIET_S = 2.0


class Star(NamedTuple):
    router: Machine
    controller_pid: int
    client: Contender


@contextmanager
def star(nodes: int, *flags: object) -> Iterator[Star]:
    """Nodes, and a head with NATS, the controller and the client. `flags` are the controller's."""
    with Network() as network:
        router = network.router()
        head, *machines = (network.behind(router, LINK_BYTES_PER_S) for _ in range(1 + nodes))
        cluster = network.cluster(head, *flags)
        for number, machine in enumerate(machines):
            name = f"node-{number}"
            join = ["node", "--join", cluster.ticket, "--name", name, "--label", name, "--json"]
            join += ["--log-level", "warning"]
            node = machine.start(*ROOST, *join, env=cluster.env_of(name), stdout=subprocess.PIPE)
            assert node.stdout.readline(), f"{name} did not join"
        with roost_arrays(cluster.env_of("client"), head.prefix) as client:
            yield Star(router, cluster.controller_pid, client)


def link_bytes(router: Machine) -> int:
    """What all links have carried, both ways. From one machine to another is two links."""
    lines = Path(f"/proc/{router.pid}/net/dev").read_text().splitlines()
    counters = [line.partition(":")[2].split() for line in lines if "cable" in line]
    return sum(int(each[0]) + int(each[8]) for each in counters)


def turn_with_bytes(cluster: Star, name: str, size_mb: float) -> Figures:
    """A turn, and its bytes until the links are quiet, so that background copies count too."""
    before_bytes = link_bytes(cluster.router)
    figures = cluster.client.figures(name, size_mb)
    while True:
        earlier_bytes = link_bytes(cluster.router)
        time.sleep(QUIET_S)
        if (now_bytes := link_bytes(cluster.router)) - earlier_bytes < QUIET_BYTES:
            return figures | {"links_mb": (now_bytes - before_bytes) / 1e6}


def placement(settings: Settings) -> None:
    size_mb = STAGE_MB * settings.scale
    with star(3) as default, star(3, "--node-policy", "round-robin") as round_robin:
        clusters = {"default": default, "round-robin": round_robin}
        turns = {
            name: partial(turn_with_bytes, cluster, "pipeline", size_mb)
            for name, cluster in clusters.items()
        }
        taken = take_turns(turns, settings.rounds, warm_ups=1)
    for unit, figure, target in (("MB on links", "links_mb", "≤ 0.1"), ("s", "all_s", "≤ 0.5")):
        ours, theirs = (column(taken[name], figure) for name in clusters)
        print_paired(f"Pipeline on three nodes, {unit}", ours, "`round-robin`", theirs, target)


def peak_rss_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def large(settings: Settings) -> None:
    """One turn, whatever the number of rounds."""
    size_mb = LARGE_MB * settings.scale
    needed_mb = LARGE_COPIES_ON_DISK * size_mb
    if shutil.disk_usage("/var/tmp").free < needed_mb * 1e6:
        sys.exit(f"this part needs {needed_mb:,.0f} MB free in /var/tmp")
    label = f"A result of {size_mb:,.0f} MB to another node"
    with star(2) as cluster:
        figures = turn_with_bytes(cluster, "hand_over", size_mb)
        for name, pid in (("client", cluster.client.pid), ("controller", cluster.controller_pid)):
            print_alone(f"{label}, the {name}'s peak RSS, MB", [peak_rss_mb(pid)], "< 300")
    print_alone(f"{label}, s", [figures["all_s"]])
    print_alone(f"{label}, MB on links", [figures["links_mb"]])
