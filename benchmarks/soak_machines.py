"""The soak's cluster: its daemons, controllers and nodes, how each is killed, and what each uses.

It needs root, nats-server and PostgreSQL, and runs in a network namespace with only loopback.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rig import TOKEN, Roost, environment
from roost.worker.linux.proctree import descendants
from soak import MB, Figures, cgroups, marked_processes, status

TESTS = Path(__file__).parents[1] / "tests"
sys.path += [str(TESTS), str(TESTS / "cluster")]
from machines import Machines, leads, statuses, wait_until_ready  # noqa: E402

from daemons import Nats, Postgres, free_port, own_network  # noqa: E402
from harness import Server, wait_for  # noqa: E402

CONTROLLERS = ("first", "second")
# Each node has its name as a label. The first is never killed.
NODES = ("steady", KILLED := "killed")
# These two are far below the defaults, so that the soak reaches them.
RETENTION_S = 120
CACHE_GB = 0.1


class Cluster:
    def __init__(self, folder: Path, nats: Nats, postgres: Postgres) -> None:
        self.folder = folder
        self.controllers: dict[str, Server] = {}
        self.nodes: dict[str, subprocess.Popen[str]] = {}
        self.leader, self.standby = CONTROLLERS
        self._nats, self._postgres = nats, postgres
        self._ports = {name: free_port() for name in CONTROLLERS}
        self._machines = Machines(
            folder,
            *("--bus", nats.url, "--store", postgres.url),
            *("--retention-days", RETENTION_S / 86400, "--cache-gb", CACHE_GB),
        )
        # It also marks every process that they start.
        self._temporary = folder / "tmp"
        self._temporary.mkdir()
        self.users = {name: self._machines.user(name) for name in (*CONTROLLERS, *NODES)}
        for user in self.users.values():
            user.env |= {"ROOST_TOKEN": TOKEN, "TMPDIR": str(self._temporary)}

    @property
    def front(self) -> Roost:
        """The leader, with an environment in which commands know both controllers."""
        server = self.controllers[self.leader]
        urls = ",".join(f"http://127.0.0.1:{port}" for port in self._ports.values())
        env = environment() | {"ROOST_URL": urls, "ROOST_TOKEN": TOKEN}
        env["ROOST_HOME"] = str(self.folder / "client")
        return Roost(server.url, server.process.pid, self.folder, env)

    def serve(self, name: str) -> None:
        self.controllers[name] = self._machines.serve(name, "--port", self._ports[name])

    def join(self, name: str) -> None:
        flags = ("--label", name, "--label", "storage", "--cache-gb", CACHE_GB)
        if name in self.nodes:
            node = self._machines.joined(name, self._machines.start_node(name, *flags))
        else:
            node = self._machines.join(self.controllers[self.leader], name, *flags)
        self.nodes[name] = node
        wait_until_ready(self.controllers[self.leader], name)

    def kill_leader(self) -> None:
        """It comes back as the standby."""
        self.controllers[self.leader].stop(signal.SIGKILL)
        self.leader, self.standby = self.standby, self.leader
        wait_for(lambda: leads(self.controllers[self.leader]))
        self.serve(self.standby)
        wait_until_ready(self.controllers[self.leader], *NODES)

    def kill_standby(self) -> None:
        self.controllers[self.standby].stop(signal.SIGKILL)
        self.serve(self.standby)

    def kill_node(self) -> None:
        """It comes back once the leader has found it lost."""
        self.nodes[KILLED].kill()
        self.nodes[KILLED].wait()
        wait_for(lambda: statuses(self.controllers[self.leader]).get(KILLED) != "ready")
        self.join(KILLED)

    def workers(self) -> list[int]:
        """With the zygotes and spare interpreters."""
        return [pid for node in self.nodes.values() for pid in descendants(node.pid)]

    def sample(self, veterans: list[int]) -> Figures:
        groups = {
            "leader": [self.controllers[self.leader].process.pid],
            "standby": [self.controllers[self.standby].process.pid],
            **{f"{name} node": [node.pid] for name, node in self.nodes.items()},
            "oldest worker and zygote": veterans,
        }
        everyone = {*self.workers(), *marked_processes(str(self._temporary))}
        groups["other workers"] = list(everyone.difference(*groups.values()))
        figures: Figures = {"other workers, processes": len(groups["other workers"])}
        groups["NATS"] = [self._nats.process.pid]
        groups["PostgreSQL"] = [pid := self._postgres.process.pid, *descendants(pid)]
        for name, pids in groups.items():
            memory_kb = descriptors = 0
            for pid in pids:
                with suppress(FileNotFoundError, ProcessLookupError):
                    memory_kb += status(pid, "RssAnon")
                    descriptors += len(os.listdir(f"/proc/{pid}/fd"))
            figures[f"{name}, memory MB"] = memory_kb / 1024
            figures[f"{name}, descriptors"] = descriptors
        return figures | self._disk()

    def left_behind(self) -> list[object]:
        homes = [user.home for user in self.users.values()]
        return [*marked_processes(str(self._temporary)), *(c for h in homes for c in cgroups(h))]

    def _disk(self) -> Figures:
        data = Path(f"/proc/{self._postgres.process.pid}/cwd")
        folders = {
            "controllers' homes": [self.users[name].home for name in CONTROLLERS],
            **{f"{name} node's home": [self.users[name].home] for name in NODES},
            "temporary files": [self._temporary],
            "NATS with blobs": [self._nats.store],
            "PostgreSQL's tables": [data / "base"],
            "PostgreSQL's log": [data / "pg_wal"],
        }
        return {f"{name}, disk MB": sum(map(disk_mb, each)) for name, each in folders.items()}


def disk_mb(folder: Path) -> float:
    blocks = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                blocks += os.lstat(os.path.join(parent, name)).st_blocks
    return blocks * 512 / MB


@contextmanager
def running_cluster(folder: Path) -> Iterator[Cluster]:
    os.environ["REQUIRE_DAEMONS"] = "1"
    with ExitStack() as stack:
        stack.enter_context(own_network())
        nats = stack.enter_context(Nats(folder / "nats"))
        cluster = Cluster(folder, nats, stack.enter_context(Postgres(fsync=True)))
        # One by one, since each raises if its log has a traceback.
        for user in cluster.users.values():
            stack.callback(user.close)
        for name in CONTROLLERS:
            cluster.serve(name)
        for name in NODES:
            cluster.join(name)
        yield cluster
