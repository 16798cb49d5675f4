"""Machines made of network namespaces, with no way out, and cables of a set speed between them.

    with Network() as network:
        head, (node,) = network.dumbbell(5e6, nodes=1)
        cluster = network.cluster(head)
        node.start(*ROOST, "node", "--join", cluster.ticket, env=cluster.env_of("node"))

It needs root, iproute2 and, for a cluster, nats-server. Leaving the block removes everything.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from rig import TOKEN, environment

ROOST = (sys.executable, "-m", "roost")
# Of a full Ethernet frame, with TCP's timestamps.
PAYLOAD = 1448 / 1514
# As on many switches and home routers: far more than a control message can afford.
BUFFER_S = 0.2
_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"


def program(name: str) -> str:
    return shutil.which(name, path=_PATH) or sys.exit(f"this benchmark needs {name}")


class End(NamedTuple):
    device: str
    address: str


class Machine:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        # It ends when its input closes, also if the benchmark is killed.
        command = [program("unshare"), "--net", "sh", "-c", "echo; exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not stack.enter_context(holder).stdout.readline():
            sys.exit("this benchmark needs root, to make network namespaces")
        self.pid = holder.pid
        self.prefix = [program("nsenter"), f"--net=/proc/{holder.pid}/ns/net"]
        # That of its first cable.
        self.address = ""
        self.ip("link set lo up")

    def run(self, *command: object, **options) -> str:
        return subprocess.check_output([*self.prefix, *map(str, command)], text=True, **options)

    def start(self, *command: object, **options) -> subprocess.Popen:
        """It is stopped with the network."""
        process = subprocess.Popen([*self.prefix, *map(str, command)], text=True, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def ip(self, words: str) -> str:
        return self.run(program("ip"), *words.split())

    def sysctl(self, name: str, value: int) -> None:
        self.run("sh", "-c", f"echo {value} > /proc/sys/net/{name.replace('.', '/')}")

    def limit(self, end: End, bytes_per_s: float, buffer_s: float = BUFFER_S) -> None:
        """What leaves by that end. The rate is of TCP's payload."""
        rate = int(bytes_per_s / PAYLOAD)
        # A bucket of a millisecond or so forgives a late timer.
        bucket = f"burst {max(rate // 500, 4000)} limit {int(rate * buffer_s)}"
        words = f"qdisc replace dev {end.device} root tbf rate {rate}bps {bucket}"
        self.run(program("tc"), *words.split())


class Cluster(NamedTuple):
    url: str
    ticket: str
    folder: Path
    controller_pid: int = 0

    def env_of(self, name: str) -> dict[str, str]:
        """For a client or a node, with a home of its own."""
        home = str(self.folder / name)
        return environment() | {"ROOST_HOME": home, "ROOST_URL": self.url, "ROOST_TOKEN": TOKEN}


class Network(ExitStack):
    def __enter__(self) -> "Network":
        self._cables = 0
        # /var/tmp is on a disk, and /tmp may be memory.
        folder = tempfile.TemporaryDirectory(prefix="roost-bench-", dir="/var/tmp")
        self.folder = Path(self.enter_context(folder))
        return self

    def machine(self) -> Machine:
        return Machine(self)

    def router(self) -> Machine:
        router = self.machine()
        router.sysctl("ipv4.ip_forward", 1)
        router.sysctl("ipv4.fib_multipath_hash_policy", 1)
        for devices in ("all", "default"):
            router.sysctl(f"ipv4.conf.{devices}.rp_filter", 0)
        return router

    def cable(self, a: Machine, b: Machine, bytes_per_s: float | None = None) -> tuple[End, End]:
        self._cables += 1
        ends = [End(f"cable{self._cables}", f"10.77.{self._cables}.{n}") for n in (1, 2)]
        a.ip(f"link add {ends[0].device} type veth peer {ends[1].device} netns {b.pid}")
        for machine, end in zip((a, b), ends, strict=True):
            machine.ip(f"address add {end.address}/24 dev {end.device}")
            machine.ip(f"link set {end.device} up")
            machine.address = machine.address or end.address
            if bytes_per_s is not None:
                machine.limit(end, bytes_per_s)
        return ends[0], ends[1]

    def behind(self, router: Machine, bytes_per_s: float | None = None) -> Machine:
        """A new machine that sends everything through that router."""
        machine = self.machine()
        gateway, _ = self.cable(router, machine, bytes_per_s)
        machine.ip(f"route add default via {gateway.address}")
        return machine

    def dumbbell(self, bytes_per_s: float | None, nodes: int) -> tuple[Machine, list[Machine]]:
        """A head, and nodes that share one bottleneck to it, which is on none of their machines."""
        near, far = self.router(), self.router()
        near_end, far_end = self.cable(near, far, bytes_per_s)
        near.ip(f"route add default via {far_end.address}")
        far.ip(f"route add default via {near_end.address}")
        return self.behind(near), [self.behind(far) for _ in range(nodes)]

    def cluster(self, head: Machine, *flags: object) -> Cluster:
        """NATS, and a controller that runs no calls. `flags` are for `roost serve`."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        log = folder / "nats.log"
        head.start(program("nats-server"), "-js", "-sd", folder / "nats", "-l", log)
        while not (log.exists() and "Server is ready" in log.read_text()):
            time.sleep(0.02)
        cluster = Cluster(f"http://{head.address}:7667", "", folder)
        env = cluster.env_of("head")
        serve = ["serve", "--host", "0.0.0.0", "--port", 7667, "--nodes", 0, "--json"]
        serve += ["--advertise", cluster.url, "--bus", f"nats://{head.address}:4222", *flags]
        with (folder / "head.log").open("w") as said:
            server = head.start(*ROOST, *serve, env=env, stdout=subprocess.PIPE, stderr=said)
        if not server.stdout.readline():
            sys.exit(f"the controller did not start: {(folder / 'head.log').read_text()}")
        ticket = json.loads(head.run(*ROOST, "nodes", "ticket", "--json", env=env))["ticket"]
        return cluster._replace(ticket=ticket, controller_pid=server.pid)
