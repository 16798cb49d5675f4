"""The data port on real sockets, over bottlenecks whose speed it is not told. Needs root.

    python benchmarks/network.py [classes] [short] [paths] [router] [alone]

Each node is a process in a network namespace of its own, joined to a real controller. Every case
is run with pacing and without, and the bottlenecks have 200 ms of buffer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from network_rig import ROOST, Cluster, Machine, Network
from rig import describe_machine, percentile
from roost.policy.shares.solver import Demand, solve

LINK = 5e6
WEIGHTS = (1.0, 2.0, 3.0)
MINIMUM = LINK / 2
# It outlasts every measurement.
LONG_BYTES = 40_000_000
SETTLE_S, MEASURE_S = 1.5, 3.0
DIRECTIONS = {"down": False, "up": True}
MODES = {"paced": True, "unpaced": False}


class Peer:
    """Calls the methods of network_peer.Peer, on a machine."""

    def __init__(self, machine: Machine, cluster: Cluster) -> None:
        script = Path(__file__).with_name("network_peer.py")
        folder = tempfile.mkdtemp(dir=cluster.folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = machine.start(sys.executable, script, cluster.ticket, folder, **pipes)

    def __call__(self, do: str, **arguments: object):
        print(json.dumps({"do": do, **arguments}), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("a peer has failed"))


def blob(size_bytes: int, at_head: Peer, *peers: Peer) -> str:
    """One that the controller and these peers have."""
    for peer in peers:
        peer("make", size_bytes=size_bytes)
    digest = at_head("make", size_bytes=size_bytes)
    at_head("move", up=True, digest=digest)
    return digest


def rate(before: list[float], after: list[float]) -> float:
    return (after[1] - before[1]) / (after[0] - before[0])


def megabytes(*rates: float) -> str:
    return " ".join(f"{each / 1e6:5.2f}" for each in rates)


def classes(network: Network) -> None:
    head, machines = network.dumbbell(LINK, nodes=4)
    cluster = network.cluster(head)
    *peers, pinger = (Peer(machine, cluster) for machine in machines)
    digest = blob(LONG_BYTES, Peer(head, cluster), *peers)
    for minimums in ((0.0, 0.0, 0.0), (MINIMUM, 0.0, 0.0)):
        claims = list(zip(WEIGHTS, minimums, strict=True))
        best = [sum(r) for r in solve({0: LINK}, [Demand([[0]], *claim) for claim in claims])]
        print(f"\nThree nodes, weights 1:2:3, minimums {megabytes(*minimums)} MB/s")
        print(f"  {'optimum':13} {megabytes(*best)} MB/s")
        for direction, up in DIRECTIONS.items():
            for mode, paced in MODES.items():
                # They arrive one by one, so the later ones never see the link idle.
                for peer, (weight, minimum) in zip(peers, claims, strict=True):
                    peer("port", paced=paced)
                    peer("start", up=up, digest=digest, weight=weight, min_bytes_per_s=minimum)
                    time.sleep(0.1)
                time.sleep(SETTLE_S)
                before = [peer("delivered") for peer in peers]
                trips_s = pinger("ping", for_s=MEASURE_S)
                rates = [rate(b, peer("delivered")) for b, peer in zip(before, peers, strict=True)]
                for peer in peers:
                    peer("stop")
                error = max(abs(got / wanted - 1) for got, wanted in zip(rates, best, strict=True))
                print(
                    f"  {direction:5}{mode:8} {megabytes(*rates)} MB/s, off by {error:4.0%}, "
                    f"link {sum(rates) / LINK:4.0%} used, small request "
                    f"{median(trips_s) * 1e3:.0f} ms (p99 {percentile(trips_s, 99) * 1e3:.0f})"
                )


def short(network: Network) -> None:
    head, machines = network.dumbbell(LINK, nodes=2)
    cluster = network.cluster(head)
    at_head, peers = Peer(head, cluster), [Peer(machine, cluster) for machine in machines]
    long = blob(LONG_BYTES, at_head, *peers)
    sizes = {size: blob(size, at_head, peers[0]) for size in (250_000, 1_000_000)}
    print(f"\nShort transfers with a minimum of {MINIMUM / 1e6:g} MB/s, beside four long ones")
    print(f"  {'at minimum':13}", *(f"{s // 1000} kB: {s / MINIMUM * 1e3:.0f} ms;" for s in sizes))
    for direction, up in DIRECTIONS.items():
        for mode, paced in MODES.items():
            for peer in peers:
                peer("port", paced=paced)
                for _ in range(2):
                    peer("start", up=up, digest=long)
            time.sleep(SETTLE_S / 2)
            print(f"  {direction:5}{mode:8}", end="")
            for size, digest in sizes.items():
                took_s, ends_s = [], time.monotonic() + MEASURE_S / 2
                while time.monotonic() < ends_s:
                    took_s.append(peers[0]("move", up=up, digest=digest, min_bytes_per_s=MINIMUM))
                    time.sleep(0.05)
                figures = f"{median(took_s) * 1e3:.0f} ms (most {max(took_s) * 1e3:.0f})"
                print(f" {size // 1000} kB: {figures} of {len(took_s)};", end="")
            print()
            for peer in peers:
                peer("stop")


def paths(network: Network) -> None:
    router, node = network.router(), network.machine()
    head, addresses = network.behind(router), []
    for table in (1, 2):
        gateway, own = network.cable(router, node, LINK)
        node.ip(f"route add default via {gateway.address} table {table}")
        node.ip(f"route add default via {gateway.address} metric {table}")
        node.ip(f"rule add from {own.address} table {table}")
        addresses.append(own.address)
    cluster = network.cluster(head)
    peer, size_bytes = Peer(node, cluster), 6_000_000
    digest = blob(size_bytes, Peer(head, cluster), peer)
    print(f"\nOne transfer of 6 MB, over one and two paths of {LINK / 1e6:g} MB/s")
    for direction, up in DIRECTIONS.items():
        for mode, paced in MODES.items():
            rates = []
            for count in (1, 2):
                peer("port", paced=paced, addresses=addresses[:count])
                rates.append(size_bytes / peer("move", up=up, digest=digest))
            print(f"  {direction:5}{mode:8} {megabytes(*rates)} MB/s, {rates[1] / rates[0]:.2f}x")


def router(network: Network) -> None:
    near, far = network.router(), network.router()
    head, node = network.behind(near), network.behind(far)
    speeds = (LINK, LINK / 5)
    cables = [network.cable(near, far, speed) for speed in speeds]
    hops = " ".join(f"nexthop via {far_end.address}" for _, far_end in cables)
    near.ip(f"route add default {hops}")
    far.ip(f"route add default via {cables[0][0].address}")
    cluster = network.cluster(head)
    peer = Peer(node, cluster)
    digest = blob(200_000, Peer(head, cluster))

    def measure(paced: bool) -> float:
        peer("port", paced=paced)
        for _ in range(8):
            peer("start", up=False, digest=digest)
        time.sleep(2 * SETTLE_S)
        before = peer("downloaded")
        time.sleep(MEASURE_S)
        after = peer("downloaded")
        peer("stop")
        return rate(before, after)

    print(f"\nEight downloads of 200 kB at a time, by ECMP over {megabytes(*speeds)} MB/s")
    for mode, paced in MODES.items():
        equal = measure(paced)
        agent = near.start(
            *ROOST, "router", "default", "--json", env=cluster.env_of("router"),
            stdout=subprocess.PIPE,
        )  # fmt: skip
        agent.stdout.readline() or sys.exit("roost router has failed")
        balanced = measure(paced)
        agent.terminate()
        agent.communicate()
        print(
            f"  {mode:8} equal weights {megabytes(equal)} MB/s, with `roost router` "
            f"{megabytes(balanced)} MB/s, {balanced / equal:.2f}x"
        )


def alone(network: Network) -> None:
    head, (node,) = network.dumbbell(125e6, nodes=1)
    cluster = network.cluster(head)
    at_head = Peer(head, cluster)
    print("\nA lone transfer, median of 7 in turn")
    for name, machine in (("loopback", head), ("125 MB/s", node)):
        peers = {mode: Peer(machine, cluster) for mode in MODES}
        for mode, paced in MODES.items():
            peers[mode]("port", paced=paced)
        for size_bytes in (1_000_000, 20_000_000):
            digest = blob(size_bytes, at_head, *peers.values())
            for direction, up in DIRECTIONS.items():
                rounds = [
                    [peer("move", up=up, digest=digest) for peer in peers.values()]
                    for _ in range(7)
                ]
                paced_s, unpaced_s = map(median, zip(*rounds, strict=True))
                print(
                    f"  {name}, {size_bytes // 10**6:2} MB {direction:4}: "
                    f"paced {paced_s * 1e3:5.1f} ms, unpaced {unpaced_s * 1e3:5.1f} ms"
                )


def main() -> None:
    cases = {case.__name__: case for case in (classes, short, paths, router, alone)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    names = parser.parse_args().cases or list(cases)
    if unknown := set(names) - set(cases):
        parser.error(f"no case {', '.join(unknown)}")
    print(describe_machine())
    for name in names:
        with Network() as network:
            cases[name](network)


if __name__ == "__main__":
    main()
