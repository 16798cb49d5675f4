"""What `roost doctor` finds out, by trying each thing where it can."""

import asyncio
import os
import platform
import resource
import socket
import sqlite3
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

from roost import __version__
from roost.cli.cluster.trial import try_a_call
from roost.cli.connection import get
from roost.cli.printing import size
from roost.host.cgroups.manager import Cgroups, total_memory_bytes
from roost.host.cgroups.quota import cpu_limit_cores
from roost.host.docker.engine import Engine
from roost.host.machine import MachineProbe, allowed_cpus
from roost.host.network.sockets import SocketTable
from roost.host.steering import least_nice
from roost.host.topology import this_machine
from roost.model.cpusets import format_cpuset
from roost.model.errors import Forbidden, RoostError
from roost.sdk.connection.home import find_address, home_path

MIN_SQLITE = (3, 32)
# Their locks and shared memory do not hold across machines, which SQLite's log relies on.
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "9p", "fuse.sshfs")


class Check(NamedTuple):
    name: str
    status: Literal["ok", "limited", "failed"]
    detail: str


def run_checks(call_timeout_s: float) -> list[Check]:
    cpus, quota = allowed_cpus(), cpu_limit_cores()
    machine = f"CPUs {format_cpuset(cpus)}, {size(total_memory_bytes())} of memory"
    software = f"{__version__} on Python {platform.python_version()}, Linux {platform.release()}"
    return [
        Check("roost", "ok", software),
        Check("machine", "ok", f"{machine}, a quota of {quota:g} cores" if quota else machine),
        _home(),
        _either(
            "store",
            sqlite3.sqlite_version_info >= MIN_SQLITE,
            f"SQLite {sqlite3.sqlite_version}",
            f"SQLite {sqlite3.sqlite_version} is older than 3.32",
            "failed",
        ),
        _server(),
        _call(call_timeout_s),
        _either(
            "CPU time",
            os.path.exists("/proc/self/stat"),
            "measured for each call, children included",
            "/proc is not mounted",
            "failed",
        ),
        _either(
            "CPU wait",
            os.path.exists("/proc/self/schedstat"),
            "measured, so desired CPU is known even on a full node",
            "unknown without /proc/PID/schedstat; desired CPU is inferred from use",
        ),
        _disk(),
        _network(),
        _either(
            "peak memory",
            os.access("/proc/self/clear_refs", os.W_OK),
            "measured for each call",
            "the peak of the worker's whole life, since /proc/PID/clear_refs is missing",
        ),
        _either(
            "other load",
            MachineProbe(cpus).sample().cpu_s is not None,
            "processes that are not Roost's are counted",
            "unknown, since /proc/stat cannot be read",
        ),
        *_enforcement(),
        Check("timeouts", "ok", "a timeout or a cancel kills the worker and all its descendants"),
        _descriptors(),
        Check("isolation", "limited", "without --sandbox docker, workers are no security boundary"),
        _docker(),
    ]


def _either(
    name: str, holds: bool, yes: str, no: str, otherwise: Literal["limited", "failed"] = "limited"
) -> Check:
    return Check(name, "ok", yes) if holds else Check(name, otherwise, no)


def _nearest_folder() -> Path:
    home = Path(home_path())
    return next(path for path in (home, *home.parents) if os.path.exists(path))


def _home() -> Check:
    home, folder = home_path(), _nearest_folder()
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        return Check("home", "failed", f"{home} cannot be written; set ROOST_HOME")
    mounts = [
        line.split() for line in Path("/proc/mounts").read_text(errors="replace").splitlines()
    ]
    above = [mount for mount in mounts if folder.resolve().is_relative_to(mount[1])]
    kind = max(reversed(above), key=lambda mount: len(mount[1]))[2] if above else ""
    if kind.startswith(_NETWORK_FILE_SYSTEMS):
        return Check("home", "limited", f"{home} is on {kind}; SQLite needs a local disk")
    usage = os.statvfs(folder)
    return Check("home", "ok", f"{home}, with {size(usage.f_bavail * usage.f_frsize)} free")


def _server() -> Check:
    try:
        url = find_address().url
    except RoostError:
        return Check("server", "ok", "none is running; `roost run` starts its own")
    try:
        get("/healthz")
        nodes = get("/v1/nodes")["nodes"]
    except Forbidden:
        return Check("server", "ok", f"{url}; this token cannot see its nodes")
    except RoostError as error:
        return Check("server", "limited", str(error))
    ready = [node for node in nodes if node["status"] == "ready"]
    limits = f", memory limits by {ready[0]['memory_limits_by']}" if ready else ""
    detail = f"{url}, {len(ready)} of {len(nodes)} nodes ready{limits}"
    return Check("server", "ok" if ready and ready == nodes else "limited", detail)


def _call(timeout_s: float) -> Check:
    # Beside the home if possible, since its file system may be what stops calls.
    folder = _nearest_folder()
    scratch = folder if folder.is_dir() and os.access(folder, os.W_OK | os.X_OK) else None
    try:
        worked, detail = try_a_call(timeout_s, scratch)
    except OSError as error:
        return Check("call", "failed", f"could not be tried: {error}")
    return Check("call", "ok" if worked else "failed", detail)


def _disk() -> Check:
    before = resource.getrusage(resource.RUSAGE_SELF).ru_oublock
    try:
        with tempfile.TemporaryFile(dir=_nearest_folder()) as file:
            file.write(bytes(64 * 1024))
    except OSError as error:
        return Check("disk bytes", "limited", f"could not be tried: {error.strerror}")
    return _either(
        "disk bytes",
        resource.getrusage(resource.RUSAGE_SELF).ru_oublock > before,
        "measured; reads from the page cache count as none",
        "the kernel counts none on the home's file system",
    )


def _network() -> Check:
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            socket.create_connection(listener.getsockname(), 1) as client,
        ):
            seen = SocketTable().total_bytes({os.fstat(client.fileno()).st_ino})
    except OSError as error:
        return Check("network bytes", "failed", f"loopback does not work: {error}")
    return _either(
        "network bytes",
        seen is not None,
        "TCP from Python is measured; a child's or a C library's marks the figure partial",
        "measured when a call ends, but not while it runs: sock_diag is unavailable",
    )


def _enforcement() -> list[Check]:
    cgroups = Cgroups.open(f"roost-doctor-{os.getpid()}")
    try:
        return [_memory_limits(cgroups), _pinning(cgroups), _weights(cgroups)]
    finally:
        cgroups.close()


def _memory_limits(cgroups: Cgroups) -> Check:
    reason = cgroups.lacks("memory")
    return _either(
        "memory limits",
        reason is None,
        f"this host lets a server enforce them by cgroup v{cgroups.version('memory')}",
        f"polled every 10 ms, so a call can overshoot by some 40 MB. No cgroups: {reason}",
    )


def _pinning(cgroups: Cgroups) -> Check:
    reason, domains = cgroups.lacks("cpuset"), len(this_machine().domains)
    where = f"{domains} domains" if domains > 1 else "one domain, so nothing needs pinning"
    return _either(
        "pinning",
        reason is None,
        f"{where}; CPUs are set by cgroup v{cgroups.version('cpuset')}",
        f"{where}; CPUs are set by affinity, which a function can change. No cpusets: {reason}",
    )


def _weights(cgroups: Cgroups) -> Check:
    reason = cgroups.lacks("cpu")
    may_raise = least_nice() < os.getpriority(os.PRIO_PROCESS, 0)
    how = "nice values" if may_raise else "nice values, which this user can never turn back"
    return _either(
        "CPU weights",
        reason is None,
        f"set by cgroup v{cgroups.version('cpu')}",
        f"set by {how}; a child that starts a session may escape them. No cgroups: {reason}",
    )


def _docker() -> Check:
    try:
        info = asyncio.run(Engine.from_environment().info())
    except RoostError as error:
        return Check("docker", "limited", f"--sandbox docker cannot be used: {error}")
    engine = f"engine {info.get('ServerVersion')} on cgroup v{info.get('CgroupVersion', 1)}"
    limits = {
        "MemoryLimit": "memory",
        "PidsLimit": "processes",
        "CPUSet": "CPUs",
        "CPUShares": "CPU weight",
    }
    lacking = [what for key, what in limits.items() if not info.get(key)]
    return _either(
        "docker",
        not lacking,
        f"{engine}; --sandbox docker can be used",
        f"{engine}, which cannot limit a container's {' or '.join(lacking)}",
    )


def _descriptors() -> Check:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    workers = min(most, 65536) // 10
    return _either(
        "open files",
        workers >= 256,
        f"enough for about {workers:,} workers",
        f"enough for only about {workers:,} workers; raise the hard limit (ulimit -Hn)",
    )
